"""What lists, dicts and instances hold, and how values become the operands of statements."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Var
from ast_xform.core.types import NotStaticError
from ast_xform.specialise.containers import hashing, lists
from ast_xform.specialise.policy import is_library
from ast_xform.specialise.values import (
    Conflict,
    Frozen,
    Optional,
    Outside,
    Range,
    Ref,
    Row,
    Rows,
    children,
    is_constant,
    leaves,
    with_children,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def kind(value: Any) -> type | None:
    """The class of a list, a dict or an instance."""
    if isinstance(value, Outside):
        return type(value.value)
    cls = value.kind if isinstance(value, (Ref, Frozen)) else None
    return list if cls is deque or isinstance(value, Row) else cls


def is_deque(value: Any) -> bool:
    return isinstance(value, (Ref, Frozen)) and value.kind is deque


def is_instance(value: Any) -> bool:
    """Whether it is an object of one of the user's classes."""
    cls = kind(value)
    return bool(cls and not is_library(cls.__module__))


def usable(value: Any) -> Any:
    if isinstance(value, Conflict):
        raise NotStaticError(f"a value {value.reason}")
    return value


def present(s: Specialiser, value: Any) -> Any:
    """A value that is about to be used as a number or an array, which None cannot be."""
    if not isinstance(value, Optional):
        return value
    if not (s.native or s.batches):  # those give up, and Python does whatever None calls for
        raise NotStaticError("a value is None on some paths")
    s.branch(value.present, lambda: None, lambda: s.fail(ArithmeticError, "a value is None"))
    return value.value


def expect(s: Specialiser, holder: Any, *sketches: Any) -> None:
    """Note that a list needs rows, in case the loop around this has to be tried again."""
    if isinstance(holder, Ref):
        s.appended.setdefault(holder, []).extend(sketches)


def contents(s: Specialiser, value: Any) -> Any:
    if isinstance(value, Row):
        return lists.row(s, contents(s, value.table), value.position)
    return value.contents if isinstance(value, Frozen) else usable(s.state[value])


def rows_of(s: Specialiser, value: Any) -> Rows | None:
    """The contents of a list, if its length is known only at run time."""
    found = contents(s, value) if kind(value) is list else None
    return found if isinstance(found, Rows) else None


def change(s: Specialiser, value: Any, new: Any) -> None:
    if not isinstance(value, Ref) or value.sealed:
        raise NotStaticError("an object that the function did not just make is changed")
    s.state[value] = new


def key(value: Any) -> Any:
    if not is_constant(value):
        raise NotStaticError("a key or a position in a container is not a constant")
    return value


def entries(s: Specialiser, value: Any) -> dict[Any, Any]:
    if kind(value) is not dict:
        raise NotStaticError("a dict is needed")
    if hashing.table_of(s, value):
        raise NotStaticError("the keys of a dict are not constants")
    return dict(contents(s, value))


def operand(s: Specialiser, value: Any) -> Any:
    """A value as an operand of a statement: variables and constants in tuples and lists."""
    value = present(s, value)
    if rows := rows_of(s, value):
        return lists.as_array(s, rows)
    if kind(value) is list:
        return [operand(s, item) for item in s.items(value)]
    if isinstance(value, Range):
        return s.items(value)
    if isinstance(value, (tuple, list, slice, dict)):
        parts = [operand(s, part) for part in children(value) or ()]
        return tuple(parts) if isinstance(value, tuple) else with_children(value, parts)
    if not (isinstance(usable(value), Var) or is_constant(value)):
        raise NotStaticError("an object is passed where numbers or arrays are expected")
    return value


def printable(s: Specialiser, value: Any) -> Any:
    """An operand whose text is that of the value."""
    if isinstance(value, Optional) or any(isinstance(x, Optional) for x in children(value) or ()):
        raise NotStaticError("a value that may be None is turned into text")
    if any(
        isinstance(leaf, (Ref, Range)) and not _is_short_list(s, leaf) for leaf in leaves(value)
    ):
        raise NotStaticError("an object is turned into text")
    return operand(s, value)


def _is_short_list(s: Specialiser, value: Any) -> bool:
    return kind(value) is list and not rows_of(s, value)


def from_operand(s: Specialiser, value: Any) -> Any:
    if type(value) not in (list, tuple):
        return value
    items = tuple([from_operand(s, item) for item in value])
    return s.new(list, items) if isinstance(value, list) else items
