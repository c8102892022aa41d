"""The operators for subscripts, and for stores that may outlive a traced condition."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.staging import library, protocols
from ast_xform.staging.indexing import select, write_outside
from ast_xform.staging.masks import Selection
from ast_xform.staging.objects import bound, class_member, compared, is_users, special
from ast_xform.staging.protocols import Updated
from ast_xform.staging.purity import vouched
from ast_xform.staging.session import Place, running, variables
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    adopted,
    holds_traced,
    is_plain_array,
    is_traced,
    mapped,
    read,
    refuse_write,
    staged,
)

_IMMUTABLE = NUMBERS | {str, bytes, tuple, frozenset}


def own(new: Any) -> Any:
    """Take a value that an expression has just created, and that therefore has no aliases."""
    kind = type(new)
    if kind in _IMMUTABLE or kind is Staged or running.session is None:
        return new
    if (is_plain_array(new) and new.base is None) or is_traced(new):
        return staged(new)
    return new if isinstance(new, np.generic) else running.session.own(new)


def items(holder: Any) -> Any:
    """What a subscript is read from."""
    if type(holder) is Staged or type(holder) is str or running.session is None:
        return holder
    return _Items(holder, "")


def store(holder: Any, name: str) -> Any:
    """What a subscript is assigned to, or deleted from."""
    if (session := running.session) is None:
        return holder
    session.subject = f"`{name}`"
    return _Items(holder, name)


def attributes(holder: Any, name: str) -> Any:
    """What an attribute is assigned to, or deleted from."""
    return holder if running.session is None else _Attributes(holder, name)


def rebinding_global(name: str, namespace: Callable[[], None]) -> None:
    if (session := running.session) is not None:
        session.changing(namespace.__globals__, f"assigning to the global `{name}`")


def rebinding(nonlocals: Callable[[], Any]) -> None:
    """Precede an assignment to the variables that `nonlocals` closes over."""
    if running.session is not None:
        for place in variables(nonlocals).values():
            running.session.journal(place)


def sharing(variables_: Callable[[], Any]) -> None:
    """Start a function whose inner functions rebind the variables that this closes over."""
    if running.session is not None:
        for place in variables(variables_).values():
            running.session.own(place.holder)


class _Items:
    __slots__ = ("holder", "name")

    def __init__(self, holder: Any, name: str) -> None:
        self.holder, self.name = holder, name

    def __getitem__(self, index: Any) -> Any:
        holder = self.holder
        kind = type(holder)
        if kind is list or kind is tuple or kind is range:
            item = select(holder, index) if is_traced(index) else holder[index]
        elif kind is dict:
            item = holder[compared(vouched(index))]
        elif kind is Staged or kind is Selection:
            item = holder[index]
        elif method := special(holder, "__getitem__"):
            item = method(index)
        elif is_traced(holder) or (kind is np.ndarray and _is_traced_index(index)):
            item = adopted(holder)[index]
        elif (holder is np.r_ or holder is np.c_) and holds_traced(index):
            item = library.joined(holder, index)
        elif kind.__module__.partition(".")[0] in ("numpy", *running.session.backend.modules):
            item = holder[mapped(read, index)]
        else:
            if isinstance(holder, dict) and hasattr(kind, "__missing__") and index not in holder:
                running.session.changing(holder, "adding a key to a dict")
            item = holder[index]
        return Updated(item, f"{self.name}[...]") if self.name else item

    def __setitem__(self, index: Any, value: Any) -> None:
        holder, session = self.holder, running.session
        what = f"assigning to an item of `{self.name}`"
        if method := special(holder, "__setitem__"):
            method(index, value)
            return
        if type(holder) in (Staged, Selection):
            session.subject = f"`{self.name}`"
        elif isinstance(holder, np.ndarray) or is_traced(holder):
            if _is_traced_index(index):
                refuse_write()
            write_outside(holder, what, value)
            index, value = mapped(read, index), mapped(read, value)
        elif type(holder) is dict:
            session.journal(Place(holder, compared(index), f"{self.name}[{index!r}]", is_item=True))
        elif type(holder) is list and type(index) is not slice:
            position = range(len(holder))[operator.index(index)]
            session.journal(Place(holder, position, f"{self.name}[{position}]", is_item=True))
        else:
            session.changing(holder, what)
        holder[index] = value

    def __delitem__(self, index: Any) -> None:
        if method := special(self.holder, "__delitem__"):
            method(index)
            return
        running.session.changing(self.holder, f"deleting from `{self.name}`")
        del self.holder[index]


def _is_traced_index(index: Any) -> bool:
    if type(index) is tuple:
        return any(map(_is_traced_index, index))
    if type(index) is slice:
        return any(map(is_traced, (index.start, index.stop, index.step)))
    return type(index) is Selection or (type(index) is not int and holds_traced(index))


class _Attributes:
    __slots__ = ("target",)

    def __init__(self, holder: Any, name: str) -> None:
        object.__setattr__(self, "target", (holder, name))

    def __getattribute__(self, attribute: str) -> Any:
        holder, name = object.__getattribute__(self, "target")
        return Updated(protocols.attribute(holder, attribute), f"{name}.{attribute}")

    def __setattr__(self, attribute: str, value: Any) -> None:
        holder, name = object.__getattribute__(self, "target")
        member = class_member(type(holder), attribute)
        if method := special(holder, "__setattr__"):
            method(attribute, value)
        elif type(member) is property and is_users(member.fset):
            bound(member.fset, holder)(value)
        elif method := special(member, "__set__"):
            method(holder, value)
        else:
            _prepare(holder, attribute, f"{name}.{attribute}")
            setattr(holder, attribute, value)

    def __delattr__(self, attribute: str) -> None:
        holder, name = object.__getattribute__(self, "target")
        _prepare(holder, attribute, f"{name}.{attribute}")
        delattr(holder, attribute)


def _prepare(holder: Any, attribute: str, name: str) -> None:
    """A store can be undone, and so made conditional, only if it runs none of the user's code."""
    kind: Any = type(holder)
    session = running.session
    if kind is Staged:
        session.subject = f"`{name}`"
        refuse_write()
    descriptor = inspect.getattr_static(kind, attribute, None)
    is_plain = type(descriptor) is types.MemberDescriptorType or not hasattr(descriptor, "__set__")
    if is_plain and kind.__setattr__ is object.__setattr__:
        session.journal(Place(holder, attribute, name))
    else:
        session.changing(holder, f"assigning to `{name}`")
