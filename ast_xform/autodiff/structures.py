"""Tuples, lists, dicts and dataclasses of numbers, as the specialiser sees them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from ast_xform.core.form import Var, typed
from ast_xform.core.types import NotStaticError, Opaque, is_number, numeric
from ast_xform.runtime.results import as_dict
from ast_xform.specialise import attributes, objects
from ast_xform.specialise.containers import hashing, lists
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import (
    Afterwards,
    Frozen,
    Outside,
    Ref,
    Rows,
    children,
    mapped,
    with_children,
)


def settled(s: Specialiser, value: Any, *, lent: dict[Ref, Outside] | None = None) -> Any:
    """A structure whose lists, dicts and dataclasses are `Frozen`, so that it can be mapped.

    For the result of a kernel, `lent` has the lists that were passed in.
    """

    def settle(leaf: Any) -> Any:
        cls: Any = objects.kind(objects.usable(leaf))
        if isinstance(leaf, Outside) and dataclasses.is_dataclass(cls):
            names = [field.name for field in dataclasses.fields(cls)]
            fields = {name: attributes.get_attribute(s, leaf, name) for name in names}
            return Frozen(type(leaf.value), settled(s, fields))
        if not isinstance(leaf, Ref):
            return leaf
        if table := hashing.table_of(s, leaf):
            if lent is None:
                raise NotStaticError("a derivative is asked of a dict whose keys are not constants")
            columns = settled(s, (table.keys, table.values), lent=lent)
            return (
                Afterwards(as_dict, columns, {})
                if cls is dict
                else Afterwards(set, columns[:1], {})
            )
        if lent and leaf in lent:
            return lent[leaf]
        if rows := objects.rows_of(s, leaf):
            if leaf.kind is not list:
                raise NotStaticError("a deque is returned")
            if lent is not None:
                return lists.returned(s, rows)
            if rows.kind in ("nested", "tuples") or len(rows.array.type.shape) > 1:
                raise NotStaticError("a list of unknown length holds more than numbers")
            return Frozen(list, Rows(s.emit(np.copy, lists.used(s, rows)), None, rows.kind))
        if leaf.kind in (list, dict) or dataclasses.is_dataclass(cls):
            return Frozen(leaf.kind, settled(s, objects.contents(s, leaf), lent=lent))
        return leaf

    return mapped(value if lent is None else _thawed(s, value), settle)


def check_named_once(s: Specialiser, value: Any, lent: Container[Ref], seen: set[Any]) -> None:
    """A result is built anew, which must not part two names for one object."""
    if isinstance(value, (Ref, Frozen)):
        if value in seen and value not in lent:
            raise NotStaticError(f"the result holds one {value.kind.__name__} in two places")
        if value in seen:
            return
        seen.add(value)
        value = s.state.get(value) if isinstance(value, Ref) else value
    for part in children(value) or ():
        check_named_once(s, part, lent, seen)


def _thawed(s: Specialiser, value: Any) -> Any:
    """The value with a list of its own in place of each long one that paths have merged."""
    if isinstance(value, Frozen) and s.reader.made(value):
        return value
    if isinstance(value, Frozen) and isinstance(value.contents, Rows):
        return s.new(value.kind, value.contents)
    parts = children(value)
    return value if parts is None else with_children(value, [_thawed(s, part) for part in parts])


def is_numeric(leaf: Any) -> bool:
    is_value = is_number(leaf) or (isinstance(leaf, Var) and not isinstance(leaf.type, Opaque))
    return is_value and numeric(typed(leaf)).dtype.kind != "b"


def _inert(leaf: Any) -> Any:
    if not isinstance(leaf, (str, bool, type(None))):
        raise NotStaticError("a derivative is asked of, or for, something that is not a number")
    return leaf


def map_numbers(
    value: Any, change: Callable[[Any], Any], other: Callable[[Any], Any] = _inert
) -> Any:
    """Map the leaves of a settled structure."""
    if isinstance(value, Frozen):
        return Frozen(value.kind, map_numbers(value.contents, change, other))
    if isinstance(value, Rows):
        if value.kind == "tuples":
            raise NotStaticError("a derivative is asked for a long list of tuples")
        return dataclasses.replace(value, array=change(value.array))
    if isinstance(value, dict):
        return {key: map_numbers(item, change, other) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [map_numbers(item, change, other) for item in value])
    return change(value) if is_numeric(value) else other(value)


def numbers(value: Any) -> list[Any]:
    found: list[Any] = []
    map_numbers(value, found.append)
    return found


def holds_rows(value: Any) -> bool:
    """Whether a settled structure has a list of unknown length in it."""
    return isinstance(value, Rows) or any(map(holds_rows, children(value) or ()))


def with_numbers(value: Any, new: Iterable[Any]) -> Any:
    remaining = iter(new)
    return map_numbers(value, lambda _: next(remaining))


def derivative_like(value: Any, new: Iterable[Any]) -> Any:
    """As `with_numbers`, with None for the leaves that are not numbers."""
    remaining = iter(new)
    return map_numbers(value, lambda _: next(remaining), lambda _: None)


def skeleton(value: Any) -> Any:
    """What two structures must share for one to be a derivative of the other."""
    if isinstance(value, Frozen):
        return value.kind, skeleton(value.contents)
    if isinstance(value, dict):
        return [(key, skeleton(item)) for key, item in value.items()]
    if isinstance(value, tuple):
        return tuple(map(skeleton, value))
    if isinstance(value, Rows):
        return Rows
    return len(numeric(typed(value)).shape) if is_numeric(value) else None
