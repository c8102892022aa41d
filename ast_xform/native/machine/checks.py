"""Guards in machine code, for what Python is slow to ask: arrays' layouts and long lists' items."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader.linking import Unit, builtin
from ast_xform.native.loader.tables import DATA, ROW, SHAPE, Table

from .arrays import OBJECT, python_api
from .control import Variable, either, give, loop, when
from .entry import add_builtin
from .library import unit_of
from .memory import as_pointer, as_word, null, stack_buffer
from .python import tuple_item
from .values import Value, advance, builder, value

_LENGTH = object.__basicsize__ // 8  # the word of a list, a tuple or bytes
_CLASS, _LIST_ITEMS = _LENGTH - 1, _LENGTH + 1
_BYTES = bytes.__basicsize__ - 1


def array_check(facts: Sequence[tuple[Any, ...]]) -> Callable[..., bool]:
    """A builtin function that tells whether the facts hold of its arguments (see `Table`)."""
    return builtin(_compiled(_check_arrays), Table(facts))


def list_check() -> Callable[..., bool]:
    """`check(items, layout, least)`: whether a list that long has that `list_layout`."""
    return builtin(_compiled(_check_list), None)


def column_filler(of_floats: bool) -> Callable[..., Any]:
    """`fill(array, items, k)`: the array, filled with the items, or unless `k < 0` with item `k`
    of each."""
    return builtin(_compiled(_fill_floats if of_floats else _fill_integers), None)


@functools.cache
def _compiled(body: Callable[..., None]) -> Unit:
    add_builtin(module := ir.Module(body.__name__), body.__name__.strip("_"), body)
    return unit_of(module, unroll=False)


def _words(start: Value) -> Value:
    return as_pointer(start, types.int64)


def _answer(truth: bool) -> None:
    give(python_api("PyBool_FromLong", OBJECT, value(int(truth))))


def _check_arrays(binding: Value, arguments: Value, count: Value) -> None:
    table = tuple_item(as_word(binding), 1)
    with loop(0, _words(table)[_LENGTH] >> 3, len(ROW)) as start:
        words = advance(_words(table + _BYTES), start)
        row = {name: words[position] for position, name in enumerate(ROW)}
        word = Variable(_words(arguments[row["argument"]])[row["field"]])
        with when(row["index"] >= 0):
            word.set(_words(word.get())[row["index"]])
        word.set((word.get() & row["mask"]) - row["least"])
        with when(row["other"] >= 0):
            word.set(
                word.get() - _words(_words(arguments[row["other"]])[SHAPE])[row["other_index"]]
            )
        with when(word.get().view(types.uint64) > row["span"].view(types.uint64)):
            _answer(False)
    _answer(True)


def _object(word: Value) -> Value:
    return as_pointer(word, types.uint8)


def _is_a(item: Value, class_symbol: str) -> Value:
    module = builder().module
    cls = module.globals.get(class_symbol) or ir.GlobalVariable(module, ir.IntType(8), class_symbol)
    return _words(item)[_CLASS] == as_word(Value(cls, OBJECT))


def _check_list(binding: Value, arguments: Value, count: Value) -> None:
    items, layout, length = arguments[0], arguments[1], _words(arguments[0])[_LENGTH]
    overflow = stack_buffer(value(1), types.int32)

    def check_number(number: Value, cls: Value) -> None:
        with when(_words(number)[_CLASS] != cls):
            _answer(False)
        with when(_is_a(number, "PyLong_Type")):
            python_api("PyLong_AsLongLongAndOverflow", types.int64, _object(number), overflow)
            with when(overflow[0] != 0):
                _answer(False)

    def check_row(row: Value) -> None:
        width = _words(layout)[_LENGTH]
        with when(~_is_a(row, "PyTuple_Type")):
            _answer(False)
        with when(_words(row)[_LENGTH] != width):
            _answer(False)
        with loop(0, width) as k:
            check_number(tuple_item(row, k), tuple_item(layout, k))

    with when(length < python_api("PyLong_AsLongLong", types.int64, _object(arguments[2]))):
        _answer(False)
    with loop(0, length) as position:
        item = _words(_words(items)[_LIST_ITEMS])[position]
        is_nested = _is_a(layout, "PyTuple_Type")
        either(is_nested, lambda: check_row(item), lambda: check_number(item, layout))
    _answer(True)


def _fill(arguments: Value, reader: str, dtype: Any) -> None:
    """It checks each step, since no guard comes before a function from `specialize`."""
    array, items, position = (_object(arguments[k]) for k in range(3))
    k = python_api("PyLong_AsLongLong", types.int64, position)
    target = as_pointer(_words(arguments[0])[DATA], dtype)

    def fetched(item: Value) -> Value:
        with when(as_word(item) == 0, likely=False):
            give(item)
        return item

    with loop(0, _words(_words(arguments[0])[SHAPE])[0]) as row:
        item = fetched(python_api("PyList_GetItem", OBJECT, items, row))
        number = either(k < 0, lambda: item, lambda: python_api("PyTuple_GetItem", OBJECT, item, k))
        target[row] = python_api(reader, dtype, fetched(number))
    with when(as_word(python_api("PyErr_Occurred", OBJECT)) != 0):
        give(null(types.uint8))
    python_api("Py_IncRef", types.none, array)
    give(array)


def _fill_floats(binding: Value, arguments: Value, count: Value) -> None:
    _fill(arguments, "PyFloat_AsDouble", types.float64)


def _fill_integers(binding: Value, arguments: Value, count: Value) -> None:
    _fill(arguments, "PyLong_AsLongLong", types.int64)
