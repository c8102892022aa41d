"""Lists whose length is known only at run time. Their items are kept as the rows of an array."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, next_serial, typed
from ast_xform.core.intrinsics import larger, select
from ast_xform.core.tags import class_of, may_be_narrow, of_class
from ast_xform.core.types import (
    Array,
    NotStaticError,
    Scalar,
    as_extent,
    is_number,
    numeric,
    same_extent,
)
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.runtime.results import CLASSES, as_arrays, as_list, as_tuples
from ast_xform.specialise.containers import layouts
from ast_xform.specialise.containers.layouts import Layout, Owned, columns, unchecked
from ast_xform.specialise.outside import list_layout
from ast_xform.specialise.values import Afterwards, Rows, common_kind

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_FIRST_CAPACITY = 16


def _each(s: Specialiser, rows: Rows, change: Callable[[Var], Var], count: Any) -> Rows:
    """The rows with one change made to each of their arrays."""
    if rows.kind == "tuples":
        return replace(rows, array=tuple(_each(s, part, change, count) for part in columns(rows)))
    array = change(rows.array)
    with unchecked(s):
        return replace(rows, array=array, count=count, tags=rows.tags and change(rows.tags))


def blank(s: Specialiser, layout: Layout, capacity: Any, count: Any) -> Rows:
    if isinstance(layout.row, tuple):
        parts = tuple(blank(s, part, capacity, count) for part in layout.row)
        return Rows(parts, None, "tuples", form=layout.form)
    shape = (capacity, *map(s.extent_of, layout.row.shape))
    array = s.emit(np.empty, shape, layout.row.dtype.type)
    tags = s.emit(np.empty, shape, np.int8) if layout.is_tagged else None
    return Rows(array, count, layout.kind, layout.classes, tags)


def as_rows(s: Specialiser, contents: Any, layout: Layout, expected: Any = None) -> Rows:
    """A list's contents in that layout. New rows have room for `expected` more items."""
    if isinstance(contents, Rows):
        return layouts.widened(s, contents, layout)
    room = _FIRST_CAPACITY if expected is None else expected
    rows = blank(s, layout, s.call(op.add, room, len(contents)), len(contents))
    for position, value in enumerate(contents):
        rows = stored(s, rows, position, layouts.sketch(s, value, holders=1))
    return rows


def in_memory(s: Specialiser, contents: Any, *coming: Any) -> Rows:
    """A list's contents as rows, which can also take these sketches."""
    if isinstance(contents, Rows) and not (s.native and coming):
        return contents
    return as_rows(s, contents, layouts.common(s, contents, coming, next_serial()), 1)


def _operand(s: Specialiser, sketch: Any) -> Any:
    if isinstance(sketch, Owned):
        return _operand(s, sketch.contents)
    if isinstance(sketch, Rows):
        _each(s, sketch, lambda array: s.emit(unchanged, array), None)
        return as_array(s, sketch)
    is_sequence = isinstance(sketch, (list, tuple))
    return s.emit(np.array, [_operand(s, part) for part in sketch]) if is_sequence else sketch


def stored(s: Specialiser, rows: Rows, position: Any, sketch: Any) -> Rows:
    """Put an item in a row. The rows may then be of another kind."""
    if rows.kind == "tuples":
        form: Any = type(sketch)
        if form is not rows.form or len(sketch) != len(rows.array):
            raise NotStaticError("the items of a list of unknown length are not alike")
        pairs = zip(columns(rows), sketch, strict=True)
        return replace(rows, array=tuple(stored(s, c, position, x) for c, x in pairs))
    if isinstance(sketch, Owned) and rows.kind == "lists":
        return _stored_list(s, rows, position, sketch.contents)
    value, place = _operand(s, sketch), _used(s, rows, rows.array)
    type_, dtype = numeric(typed(value)), rows.array.type.dtype
    if rows.classes:
        s.emit(op.setitem, place, position, value)
        if rows.tags:
            with unchecked(s):
                tag = s.emit(class_of, value, dtype)
                s.emit(op.setitem, _used(s, rows, rows.tags), position, tag)
        return rows
    widens = isinstance(type_, Scalar) and type_.dtype.kind == "i" and dtype == np.float64
    is_rounded = widens and is_number(value) and abs(value) > 2**53
    kind = common_kind(rows.kind, layouts.kind_of(s, sketch))
    if is_rounded or not (kind and (type_.dtype == dtype or widens)):
        raise NotStaticError("the items of a list of unknown length are not alike")
    is_boxed = isinstance(type_, Array) and not type_.shape
    if is_boxed or len(type_.shape) + 1 != len(place.type.shape):
        raise NotStaticError("the items of a list of unknown length have different ranks")
    for own, wanted in zip(s.shape(value), s.shape(place)[1:], strict=True):
        if s.call(op.ne, own, wanted) is not False:
            raise NotStaticError("the items of a list of unknown length may differ in shape")
    s.emit(op.setitem, place, position, s.emit(unchanged, value) if type_.shape else value)
    return rows if kind == rows.kind else replace(rows, kind=kind)


def _stored_list(s: Specialiser, rows: Rows, position: Any, contents: Any) -> Rows:
    inner = Layout(Array(rows.array.type.dtype, ()), "mixed", rows.classes)
    given = as_rows(s, contents, inner, 0)
    _give_up_if(s, s.call(op.ne, length(s, given), s.extent(rows.array, 1)))
    s.emit(op.setitem, rows.array, position, used(s, given))
    if rows.tags:
        with unchecked(s):
            s.emit(op.setitem, rows.tags, position, _used(s, given, given.tags))
    return rows


def _give_up_if(s: Specialiser, test: Any) -> None:
    if test is True:
        raise NotStaticError("the items of a list of unknown length are not alike")
    s.give_up_if(test)


def arrays(rows: Rows) -> list[Var]:
    if rows.kind == "tuples":
        return [array for part in columns(rows) for array in arrays(part)]
    return [rows.array, rows.tags] if rows.tags else [rows.array]


def with_count(s: Specialiser, rows: Rows, count: Any) -> Rows:
    return _each(s, rows, lambda array: array, count)


def _grown(array: Any, needed: int) -> Any:
    if needed > len(array):
        array = np.concatenate([array, np.empty((needed, *array.shape[1:]), array.dtype)])
    return array


def with_room(s: Specialiser, rows: Rows, needed: Any) -> Rows:
    """The rows with no count, in arrays that can hold that many."""

    def grown(array: Var) -> Any:
        fits = array in s.room and s.call(op.le, needed, s.room[array]) is True
        return array if fits else s.call(_grown, array, needed)

    return _each(s, rows, grown, None)


def appended(s: Specialiser, rows: Rows, sketch: Any) -> Rows:
    rows, count = in_memory(s, rows, sketch), length(s, rows)
    rows = with_room(s, rows, needed := s.call(op.add, count, 1))
    with unchecked(s, s.native and rows.kind not in ("lists", "nested")):
        rows = stored(s, rows, count, sketch)
    return with_count(s, rows, needed)


def replaced(s: Specialiser, rows: Rows, index: Any, sketch: Any) -> Rows:
    if isinstance(index, slice) or rows.kind == "lists":
        raise NotStaticError("a slice or a row of a list of unknown length is assigned")
    return stored(s, in_memory(s, rows, sketch), _position(index), sketch)


def with_cell(s: Specialiser, rows: Rows, index: tuple[Any, Any], value: Any) -> Rows:
    """`table[i][j] = value`."""
    if isinstance(index[1], slice) or not layouts.is_scalar(value):
        raise NotStaticError("a row of a table is given something other than a number")
    return stored(s, in_memory(s, rows, layouts.Cell(value)), tuple(map(_position, index)), value)


def shortened(s: Specialiser, rows: Rows, *, at_front: bool) -> Rows:
    """Without the first item or the last, which must exist."""
    if rows.kind == "lists":
        raise NotStaticError("a row is taken out of a table")
    count = s.call(larger, s.call(op.sub, length(s, rows), 1), 0)
    rest = slice(1, None)
    return _each(
        s, rows, lambda array: s.emit(op.getitem, array, rest) if at_front else array, count
    )


def filled(s: Specialiser, value: Any, count: Any) -> Rows:
    """`[value] * count`."""
    if not layouts.is_scalar(value):
        raise NotStaticError("a list of objects is repeated an unknown number of times")
    layout = layouts.common(s, (value,), (), next_serial())
    count = count if s.call(op.ge, count, 0) is True else s.call(max, count, 0)
    rows = stored(s, blank(s, layout, count, None), slice(None), value)
    return _counted(s, rows)


def _counted(s: Specialiser, rows: Rows) -> Rows:
    """Rows with a count, which can be merged with those that have been appended to."""
    return with_count(s, rows, length(s, rows)) if s.native else rows


def _ready_made(s: Specialiser, items: list[Any]) -> Rows | None:
    """A long table of constants as inputs, so that the kernel need not fill it."""
    layout = None if s.reader.policy.device else list_layout(items)
    if layout in (int, float):
        return Rows(s.reader.fixed_array(items), None, "python")
    if isinstance(layout, tuple):
        return Rows(tuple(map(s.reader.fixed_array, zip(*items, strict=True))), None, "tuples")
    return None


def table(s: Specialiser, items: Sequence[Any]) -> Rows:
    """Rows for looking up one of some numbers at run time."""
    if s.native and s.has_fallback and (ready := _ready_made(s, list(items))):
        return ready
    if s.native and items:
        rows = in_memory(s, tuple(items))
        if rows.classes or rows.kind == "tuples":
            return rows
    elif (
        all(map(layouts.is_scalar, items))
        and len({numeric(x).dtype.kind for x in typed(items)}) == 1
    ):
        return Rows(s.emit(np.array, items), None, layouts.common(s, items, (), next_serial()).kind)
    raise NotStaticError("a position in a container of unlike items is not a constant")


def length(s: Specialiser, rows: Rows) -> Any:
    if rows.kind == "tuples":
        return length(s, columns(rows)[0])
    return s.extent(rows.array, 0) if rows.count is None else rows.count


def _used(s: Specialiser, rows: Rows, array: Var) -> Var:
    if rows.count is None or same_extent(as_extent(typed(rows.count)), array.type.shape[0]):
        return array
    return s.emit(op.getitem, array, slice(None, rows.count))


def used(s: Specialiser, rows: Rows) -> Var:
    """The items as an array, which is a view where it can be."""
    if rows.kind == "tuples":
        return s.call(np.stack, tuple(as_array(s, part) for part in columns(rows)), 1)
    return _used(s, rows, rows.array)


def holds_integers(rows: Rows) -> bool:
    return rows.kind != "tuples" and rows.array.type.dtype.kind == "i" and not rows.tags


def as_array(s: Specialiser, rows: Rows, dtype: Any = None) -> Any:
    """The items in a new array. The code gives up where NumPy's has another dtype or rank."""
    array = used(s, rows)
    own = array.type.dtype
    is_nested = len(array.type.shape) > 1
    needs_items = is_nested or (dtype is None and own != np.float64)
    if needs_items and (s.native or not (rows.kind == "tuples" or s.has_items(rows))):
        if is_nested and not s.native:
            raise NotStaticError("the array of a list's rows has one axis if the list stays empty")
        _give_up_if(s, s.call(op.eq, length(s, rows), 0))
    if rows.tags and dtype is None:
        wide = tuple(k for k, cls in enumerate(CLASSES) if np.dtype(cls) == own)
        is_widest = own in (np.float64, np.complex128)
        flags = [s.emit(may_be_narrow, own, rows.classes, x) for x in (True, not is_widest)]
        s.call(_check_dtype, array, _used(s, rows, rows.tags), wide, is_widest, *flags)
    return s.emit(np.copy, array) if dtype is None else s.emit(np.array, array, dtype)


def _check_dtype(
    array: Any, tags: Any, wide: tuple[int, ...], one_will_do: bool, is_open: bool, by_tag: bool
) -> None:
    """Where only zeros can be of another dtype, as sums of no terms are, no tags are needed."""
    if is_open:
        is_wide = tags == wide[0] if by_tag else array != 0
        if by_tag:
            for tag in wide[1:]:
                is_wide = is_wide | (tags == tag)
        if array.size > 0 and not (np.any(is_wide) if one_will_do else np.all(is_wide)):
            raise TypeError


def copied(s: Specialiser, rows: Rows, index: Any = slice(None)) -> Rows:
    """The contents of a new list, of the items at a slice or at an array of positions."""
    if rows.kind == "lists":
        raise NotStaticError("a table's rows are put in another list")
    count = slice(None, length(s, rows))

    def picked(array: Var) -> Any:
        return s.emit(np.copy, s.emit(op.getitem, s.emit(op.getitem, array, count), index))

    return _counted(s, _each(s, rows, picked, None))


def returned(s: Specialiser, rows: Rows) -> Afterwards:
    """How Python makes the list, once the rows have been computed."""
    if rows.kind == "tuples":
        return Afterwards(as_tuples, (rows.form, *[returned(s, x) for x in columns(rows)]), {})
    if len(rows.array.type.shape) > 1 and rows.kind == "numpy":
        return Afterwards(as_arrays, (s.emit(np.copy, used(s, rows)),), {})
    if len(rows.array.type.shape) > 1 and rows.kind != "lists":
        raise NotStaticError("a list of unknown length holds more than numbers")
    tags = rows.tags and s.emit(np.copy, _used(s, rows, rows.tags))
    is_python = layouts.element_kind(rows) == "python"
    return Afterwards(as_list, (s.emit(np.copy, used(s, rows)), tags, is_python), {})


def _position(index: Any) -> Any:
    if not isinstance(index, slice) and numeric(typed(index)).shape:
        raise NotStaticError("a list is indexed by an array")
    return index


def row(s: Specialiser, rows: Rows, position: Any) -> Rows:
    """A view of one row of a table."""
    with unchecked(s):
        array, tags = (x and s.emit(op.getitem, x, position) for x in (rows.array, rows.tags))
    return Rows(array, None, layouts.element_kind(rows), rows.classes, tags)


def _past_the_count(s: Specialiser, rows: Rows, index: Any) -> tuple[Rows, Any]:
    """The same item as one of all the rows, which spares a view whose length varies."""
    if not getattr(numeric(typed(index)), "size", None):
        return rows, index
    if isinstance(index, int) and index < 0:
        index = s.call(op.add, rows.count, index)
        s.give_up_if(s.call(op.lt, index, 0))
    elif s.call(op.ge, index, 0) is True:
        s.give_up_if(s.call(op.ge, index, rows.count))
    else:
        return rows, index
    return replace(rows, count=None), index


def item(s: Specialiser, rows: Rows, index: Any) -> Any:
    """One item, or the contents of a new list for a slice."""
    if isinstance(index, slice):
        return copied(s, rows, index)
    if rows.kind == "tuples":
        return tuple.__new__(rows.form, [item(s, part, index) for part in columns(rows)])
    if rows.array in s.room and rows.count is not None:
        rows, index = _past_the_count(s, rows, _position(index))
    found = s.emit(op.getitem, used(s, rows), _position(index))
    if rows.kind in ("nested", "lists"):
        raise NotStaticError("a list of unknown length that holds sequences is indexed")
    if found.is_array:
        return s.emit(unchanged, s.emit(np.copy, found))
    if rows.tags:
        with unchecked(s):
            tag = s.emit(op.getitem, _used(s, rows, rows.tags), index)
        return s.emit(of_class, found, tag, rows.classes)
    python_type = layouts.python_class(found.type.dtype)
    if rows.kind == "mixed" and s.native:
        raise NotStaticError("the class of a list's items depends on the path taken")
    if rows.kind == "mixed" and python_type is not float:
        # Typed as either class, it gets Python's checks, and no promotion rests on its class.
        return s.emit(select, True, found, s.call(python_type, found))
    return s.call(python_type, found) if rows.kind == "python" else found
