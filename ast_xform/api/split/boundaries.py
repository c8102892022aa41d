"""The specialiser's forms of the calls at the edges of a region."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import types
from typing import Any

from ast_xform.api.split.work import count_work, may_pay
from ast_xform.core.types import NotStaticError
from ast_xform.frontend.quoting import quote_expr
from ast_xform.specialise import attributes, objects, subscripts
from ast_xform.specialise.builtins import handles
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import (
    NOTHING,
    UNBOUND,
    Closure,
    Frozen,
    Maybe,
    Outside,
    Ref,
    children,
)
from ast_xform.splitting import boundary
from ast_xform.splitting.flow import read_names


class TooSmallError(NotStaticError):
    """Native code would work, but would not pay."""


@handles(boundary.maybe)
def _maybe(s: Specialiser, read: Closure) -> tuple[Any, Any]:
    (identifier,) = read_names(read.code.tree.body)
    value = s.state.get((read.frame.owner(identifier), identifier), UNBOUND)
    if not isinstance(value, Maybe):
        return True, value
    return (False, None) if value.value is NOTHING else (value.bound, value.value)


def _path(s: Specialiser, owner: Any, attribute: str) -> Any:
    """Where a plain attribute is, which only the region's variable may stand for from now on."""
    if not (isinstance(owner, Outside) and attributes.is_stored(owner.value, attribute)):
        raise NotStaticError(f"{attribute!r} is not a plain attribute of an object")
    path = quote_expr("owner.attribute", owner=owner.path)
    path.attr = attribute
    return path


@handles(boundary.borrowed)
def _borrowed(s: Specialiser, owner: Any, attribute: str) -> Any:
    _path(s, owner, attribute)
    cls: Any = type(owner.value)
    found = inspect.getattr_static(cls, attribute, None)
    is_managed = hasattr(found, "__set__") and type(found) is not types.MemberDescriptorType
    if is_managed or (
        cls.__setattr__ is not object.__setattr__ and cls is not types.SimpleNamespace
    ):
        raise NotStaticError(f"assigning {cls.__name__}.{attribute} runs code of its own")
    value = attributes.get_attribute(s, owner, attribute)
    s.reader.withhold(owner, attribute)
    s.reader.changed.append(owner)
    return value


@handles(boundary.entry)
def _entry(s: Specialiser, table: Any, key: str) -> Any:
    if not (isinstance(table, Frozen) and table.kind is dict and s.reader.made(table)):
        raise NotStaticError("an item of something other than a dict is assigned")
    s.reader.changed += s.reader.objects(table)
    return subscripts.get_item(s, table, key)


@handles(boundary.shared)
def _shared(s: Specialiser, value: Any, identifier: str) -> Any:
    s.reader.withheld.add(identifier)
    return value


@handles(boundary.extension)
def _extension(s: Specialiser, owner: Any, attribute: str) -> Any:
    path = _path(s, owner, attribute)
    is_list = type(items := getattr(owner.value, attribute)) is list
    s.reader.require(
        f"type(path) {'is' if is_list else 'is not'} list", path=path, type=type, list=list
    )
    if not is_list:
        raise NotStaticError(f"a {type(items).__name__} from outside the loop is changed")
    s.reader.changed.append(Outside(items, path))
    return s.new(list, ())


@handles(boundary.leaving)
def _leaving(s: Specialiser, values: Any, captured: Any) -> Any:
    for variable in filter(s.reader.has_read_cell, captured):
        raise NotStaticError(f"{variable!r} is assigned here and read by an inner function")
    _keep_apart(s)
    _check_identities(s, values, set())
    if not may_pay(s.block, s.native):
        raise TooSmallError("it does too little to pay for a call into native code")
    return (values, count_work(s.block)) if s.native else values


def _keep_apart(s: Specialiser) -> None:
    """Guard that an object which the caller will change is reached in no other way."""
    changed, read = s.reader.changed, s.reader.objects()
    if any(type(a.value) is dict and id(a.value) in s.reader.reached_twice for a in changed):
        raise NotStaticError("a dict that the loop changes has two names")
    pairs = [*itertools.product(changed, read), *itertools.combinations(changed, 2)]
    for a, b in pairs:
        if type(a.value) is not type(b.value):
            continue
        is_same = a.value is b.value
        s.reader.require(f"a {'is' if is_same else 'is not'} b", a=a.path, b=b.path)
        if is_same and type(a.value) is list:
            raise NotStaticError("a list from outside the loop is both read and changed")


def _check_identities(s: Specialiser, value: Any, seen: set[Ref]) -> None:
    """Results are built anew, which must not part two names for one object."""
    if isinstance(value, Outside) and dataclasses.is_dataclass(value.value):
        raise NotStaticError("an object from outside is given another name")
    if isinstance(value, Frozen) and (s.reader.made(value) or value.kind not in (list, dict)):
        raise NotStaticError("an object from outside is given another name")
    if isinstance(value, Ref):
        if value in seen or value.sealed:
            raise NotStaticError("an object that is made here leaves under two names")
        seen.add(value)
        if value.kind not in (list, dict):
            raise NotStaticError(f"a {value.kind.__name__} that is made here is used later")
        value = objects.contents(s, value)
    for part in children(value) or ():
        _check_identities(s, part, seen)
