"""Lists whose length is known only at run time. Their items are kept as the rows of an array."""

from __future__ import annotations

import operator as op
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, next_serial, typed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.core.types import Array, NotStaticError, Scalar, is_number, numeric, same_shape
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.specialise.builder import without_symbols_after
from ast_xform.specialise.values import Ref, Rows, common_kind

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
_FIRST_CAPACITY = 16


def _kind(s: Specialiser, item: Any) -> str:
    if isinstance(item, (list, tuple)):
        return "nested"
    python = getattr(numeric(typed(item)), "python", False)
    if python is not None:
        return "python" if python else "numpy"
    made = s.definitions.get(item)
    if made and made.fn in (larger, smaller):  # perhaps of an int and a float
        return common_kind(*[_kind(s, operand) for operand in made.args]) or "mixed"
    return "mixed"


def sketch(s: Specialiser, item: Any) -> Any:
    """An item with its short lists written out, so that it outlives the current state."""
    if isinstance(item, Ref) and isinstance(s.state.get(item), tuple):
        return [sketch(s, part) for part in s.state[item]]
    return tuple([sketch(s, part) for part in item]) if isinstance(item, tuple) else item


def row_type(
    s: Specialiser, items: Sequence[Any], more: Sequence[Any], older: int
) -> tuple[Array, str]:
    """The type of a row for these items, in terms of variables up to `older`; and their kind."""
    sketches = [*(sketch(s, item) for item in items), *more]
    with s.nested():
        types = [s.emit(np.array, item).type for item in sketches]
    kind = common_kind(*[_kind(s, item) for item in sketches])
    shapes = [without_symbols_after(type_, older).shape for type_ in types]
    known = [shape for shape in shapes if same_shape(shape, shape)]
    if not (known and kind):
        raise NotStaticError("the items of a list of unknown length are not alike")
    dtype = np.result_type(*[type_.dtype for type_ in types])
    return Array(dtype, known[0]), kind


def as_rows(s: Specialiser, items: Sequence[Any], row: Any, kind: str, expected: Any) -> Rows:
    """Rows that hold these operands, with room for `expected` more."""
    room = _FIRST_CAPACITY if expected is None else expected
    shape = [s.extent_of(size) for size in row.shape]
    capacity = s.call(op.add, room, len(items) + 1)
    rows = Rows(s.emit(np.empty, (capacity, *shape), row.dtype.type), 0, kind)
    for item in items:
        _store(s, rows, rows.array, rows.count, item)
        rows = replace(rows, count=rows.count + 1)
    return rows


def _store(s: Specialiser, rows: Rows, array: Var, position: Any, item: Any) -> str:
    """Put an item in a row, and return the kind that the rows then have."""
    value = s.emit(np.array, item) if isinstance(item, (list, tuple)) else item
    type_, dtype = numeric(typed(value)), array.type.dtype
    widens = isinstance(type_, Scalar) and type_.dtype.kind == "i" and dtype == np.float64
    is_rounded = widens and is_number(item) and abs(item) > 2**53
    kind = common_kind(rows.kind, _kind(s, item))
    if is_rounded or not (kind and (type_.dtype == dtype or widens)):
        raise NotStaticError("the items of a list of unknown length are not alike")
    if len(type_.shape) + 1 != len(array.type.shape) or (
        isinstance(type_, Array) and not type_.shape
    ):
        raise NotStaticError("the items of a list of unknown length have different ranks")
    for own, wanted in zip(s.shape(value), s.shape(array)[1:], strict=True):
        if s.call(op.ne, own, wanted) is not False:
            raise NotStaticError("the items of a list of unknown length may differ in shape")
    s.emit(op.setitem, array, position, s.emit(unchanged, value) if type_.shape else value)
    return kind


def _with_room(array: Any, count: int) -> Any:
    if count == len(array):
        array = np.concatenate([array, np.empty((count + 1, *array.shape[1:]), array.dtype)])
    return array


def appended(s: Specialiser, rows: Rows, item: Any) -> Rows:
    if rows.kind == "tuples":
        raise NotStaticError("a long list of tuples is appended to")
    rows = replace(rows, count=length(s, rows))
    array = s.call(_with_room, rows.array, rows.count)
    kind = _store(s, rows, array, rows.count, item)
    return Rows(array, s.call(op.add, rows.count, 1), kind)


def filled(s: Specialiser, item: Any, count: Var) -> Rows:
    """`[item] * count`."""
    if not (is_number(item) or isinstance(getattr(item, "type", None), Scalar)):
        raise NotStaticError("a list of objects is repeated an unknown number of times")
    return Rows(s.call(np.full, s.call(max, count, 0), item), None, _kind(s, item))


def table(s: Specialiser, items: list[Any]) -> Rows:
    """Rows for looking up one of some numbers at run time."""
    types = {(type_.dtype.kind, type_.shape) for type_ in map(numeric, typed(items))}
    if len(types) != 1 or any(isinstance(item, Var) and item.is_array for item in items):
        raise NotStaticError("a position in a container of unlike items is not a constant")
    return Rows(s.emit(np.array, items), None, row_type(s, items, (), next_serial())[1])


def length(s: Specialiser, rows: Rows) -> Any:
    array = rows.array[0] if rows.kind == "tuples" else rows.array
    return s.extent(array, 0) if rows.count is None else rows.count


def used(s: Specialiser, rows: Rows) -> Var:
    """A view of the items."""
    array: Var = s.call(np.stack, rows.array, 1) if rows.kind == "tuples" else rows.array
    return array if rows.count is None else s.emit(op.getitem, array, slice(None, rows.count))


def as_array(s: Specialiser, rows: Rows) -> Any:
    """The items in a new array. Of no items NumPy makes one axis only, so a kernel gives up."""
    if s.native and rows.kind != "tuples" and len(rows.array.type.shape) > 1:
        s.branch(s.call(op.eq, length(s, rows), 0), lambda: s.fail(ValueError), lambda: None)
    return s.emit(np.copy, used(s, rows))


def _position(index: Any) -> Any:
    if not isinstance(index, slice) and numeric(typed(index)).shape:
        raise NotStaticError("a list is indexed by an array")
    return index


def item(s: Specialiser, rows: Rows, index: Any) -> Any:
    """One item, or the contents of a new list for a slice."""
    if rows.kind == "tuples":
        parts = tuple(item(s, Rows(column, None, "python"), index) for column in rows.array)
        return (
            replace(rows, array=tuple(p.array for p in parts))
            if isinstance(index, slice)
            else parts
        )
    found = s.emit(op.getitem, used(s, rows), _position(index))
    if isinstance(index, slice):
        return Rows(s.emit(np.copy, found), None, rows.kind)
    if rows.kind == "nested":
        raise NotStaticError("a list of unknown length that holds sequences is indexed")
    if found.is_array:
        return s.emit(unchanged, s.emit(np.copy, found))
    python_type = _PYTHON_TYPES.get(found.type.dtype.kind, int)
    if rows.kind == "mixed" and (s.native or python_type is not float):
        # Typed as either class, it gets Python's checks, and no promotion rests on its class.
        return s.emit(select, True, found, s.call(python_type, found))
    return s.call(python_type, found) if rows.kind == "python" else found


def replaced(s: Specialiser, rows: Rows, index: Any, value: Any) -> Rows:
    if isinstance(index, slice) or rows.kind == "tuples":
        raise NotStaticError("a slice of a list of unknown length is assigned")
    kind = _store(s, rows, used(s, rows), _position(index), value)
    return rows if kind == rows.kind else replace(rows, kind=kind)
