"""Reading and writing the items of arrays, containers and instances."""

from __future__ import annotations

import functools
import operator as op
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var
from ast_xform.core.indexing import items_of
from ast_xform.core.records import lookup
from ast_xform.core.types import FaultyCallError, NotStaticError, Scalar
from ast_xform.specialise.attributes import special_method
from ast_xform.specialise.containers import hashing, labelled, layouts, lists, texts
from ast_xform.specialise.objects import (
    change,
    contents,
    entries,
    expect,
    is_deque,
    is_instance,
    key,
    kind,
    operand,
    present,
    rows_of,
    usable,
)
from ast_xform.specialise.values import (
    Character,
    Flat,
    Frozen,
    Labelled,
    Positions,
    Range,
    Row,
    Rows,
    Text,
    is_constant,
    is_looked_up,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def array_index(s: Specialiser, index: Any) -> Any:
    def item(part: Any) -> Any:
        if isinstance(part, Range):
            return s.call(np.arange, part.start, part.stop, part.step)
        if (rows := rows_of(s, part)) and lists.holds_integers(rows):
            return lists.as_array(s, rows, np.intp)  # which it is as an index, even if empty
        part = operand(s, labelled.unlabelled(part))
        return s.emit(np.array, part) if isinstance(part, (list, tuple)) else part

    parts = tuple(map(item, items_of(index)))
    return parts if isinstance(index, tuple) else parts[0]


def _look_up(table: Any, position: Any) -> Any:
    try:
        return usable(table[key(position)])
    except (LookupError, TypeError) as error:
        raise FaultyCallError(f"a look-up raises {type(error).__name__}") from error


def _row(s: Specialiser, table: Any, rows: Rows, index: Any) -> Row:
    s.emit(op.getitem, lists.used(s, rows), index := s.call(op.index, index))  # it may raise
    wrapped = functools.partial(s.call, op.add, index, lists.length(s, rows))
    return Row(table, s.branch(s.call(op.lt, index, 0), wrapped, lambda: index))


def _is_fixed_list(value: Any) -> bool:
    return isinstance(value, Frozen) and value.kind is list and type(value.contents) is tuple


def get_item(s: Specialiser, holder: Any, index: Any) -> Any:
    holder, index = present(s, holder), present(s, index)
    if isinstance(index, slice) and is_deque(holder):
        raise FaultyCallError("a deque is sliced")
    if isinstance(holder, Text):
        return texts.item(s, holder, index)
    if isinstance(holder, str):
        texts.note_walk(s, holder)
    if is_looked_up(holder, index):
        if not holder.has(index):
            raise FaultyCallError("a look-up raises KeyError")
        return usable(holder.entry(index))
    if isinstance(index, Character):
        return texts.looked_up(s, entries(s, holder), index)
    if kind(holder) is dict and (table := hashing.for_key(s, holder, index)):
        return hashing.get(s, table, index)
    if isinstance(holder, Flat):
        return s.call(_flat_item, holder.array, index)
    if isinstance(holder, Var):
        array = holder if holder.is_array else s.emit(np.array, holder)
        if not holder.is_array and holder.type.python is not False:
            raise NotStaticError("a Python number is indexed")
        return s.emit(op.getitem, array, array_index(s, index))
    if isinstance(holder, (Labelled, Positions)):
        return labelled.item(s, holder, index)
    if labelled.is_frame(holder):
        return labelled.column(s, holder, index)
    if is_instance(holder):
        return s.call(special_method(s, holder, "__getitem__"), index)
    if lookup(method := getattr(kind(holder) or type(holder), "__getitem__", None)):
        return s.call(method, holder, index)  # as for `np.r_`
    if rows := rows_of(s, holder):
        if rows.kind == "lists" and not isinstance(index, slice):
            return _row(s, holder, rows, index)
        found = lists.item(s, rows, index)
        return s.new(list, found) if isinstance(found, Rows) else found
    if isinstance(index, Var) and (isinstance(holder, tuple) or kind(holder) is list):
        if s.native and (lines := s.items(holder)) and all(map(_is_fixed_list, lines)):
            rows = lists.table(s, [line.contents for line in lines])
            return Frozen(list, lists.item(s, rows, index))
        if any(kind(item) for item in s.items(holder)):
            expect(s, holder)
            if (rows := lists.in_memory(s, tuple(s.items(holder)))).kind != "lists":
                raise NotStaticError("a position in a container of objects is not a constant")
            change(s, holder, rows)
            return _row(s, holder, rows, index)
        return lists.item(s, lists.table(s, s.items(holder)), index)
    if kind(holder) is list and isinstance(index, slice) and not is_constant(index):
        return s.new(list, lists.copied(s, lists.table(s, s.items(holder)), index))
    if isinstance(holder, (tuple, str)):
        return _look_up(holder, index)
    if kind(holder) not in (list, dict):
        raise NotStaticError("this kind of value cannot be indexed")
    found = _look_up(contents(s, holder), index)
    return s.new(list, found) if isinstance(index, slice) else found


def _check_range(s: Specialiser, number: Any, array: Var) -> None:
    """An integer that is too large for an array raises, though an array of them would wrap."""
    if not (isinstance(number, Var) and isinstance(own := number.type, Scalar) and array.is_array):
        return
    dtype = array.type.dtype
    is_checked = dtype.kind == "i" or (dtype.kind == "u" and own.python is not False)
    if is_checked and own.dtype.kind in "iu" and not np.can_cast(own.dtype, dtype):
        (low, high), held = (np.iinfo(dtype).min, np.iinfo(dtype).max), np.iinfo(own.dtype)
        for test, limit in ((op.lt, max(low, held.min)), (op.gt, min(high, held.max))):
            s.give_up_if(s.call(test, number, limit))


def set_item(s: Specialiser, holder: Any, index: Any, value: Any) -> None:
    if isinstance(holder, Var):
        value = operand(s, value)
        stored = s.emit(np.array, value) if isinstance(value, (list, tuple)) else value
        if s.native or s.batches:
            _check_range(s, stored, holder)
        s.emit(op.setitem, holder, array_index(s, index), stored)
    elif kind(holder) is dict and (table := hashing.for_key(s, holder, index)):
        hashing.store(s, table, index, value)
    elif isinstance(holder, Flat):
        s.call(_set_flat_item, holder.array, index, value)
    elif isinstance(holder, Row):
        expect(s, holder.table, layouts.Cell(value))
        cells = contents(s, holder.table)
        change(s, holder.table, lists.with_cell(s, cells, (holder.position, index), value))
    elif rows_of(s, holder) or (s.native and kind(holder) is list and isinstance(index, Var)):
        expect(s, holder, sketch := layouts.sketch(s, value))
        old = contents(s, holder)
        new = lists.replaced(s, lists.in_memory(s, old, sketch), index, sketch)
        if not (new is old and new.classes):  # every name for the list sees a store in its rows
            change(s, holder, new)
    elif kind(holder) is dict:
        change(s, holder, {**contents(s, holder), key(index): value})
    elif kind(holder) is list:
        items = list(contents(s, holder))
        _look_up(items, index)
        items[index] = s.items(value) if isinstance(index, slice) else value
        change(s, holder, tuple(items))
    else:
        s.call(special_method(s, holder, "__setitem__"), index, value)


def _flat_position(array: Any, position: Any) -> Any:
    if isinstance(position, slice):
        return np.unravel_index(np.arange(array.size)[position], array.shape)
    position = op.index(position)
    return np.unravel_index(position + array.size if position < 0 else position, array.shape)


def _flat_item(array: Any, position: Any) -> Any:
    return array[_flat_position(array, position)]


def _set_flat_item(array: Any, position: Any, value: Any) -> None:
    array[_flat_position(array, position)] = value
