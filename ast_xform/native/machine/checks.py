"""Guards in machine code, for what Python is slow to ask: arrays' layouts and long lists' items."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader.linking import Unit, builtin
from ast_xform.native.loader.tables import ROW, SHAPE, Table

from .arrays import OBJECT, python_api
from .control import Variable, give, loop, when
from .entry import add_builtin
from .library import unit_of
from .memory import as_pointer, as_word
from .python import tuple_item
from .values import Value, advance, value

_LENGTH = object.__basicsize__ // 8  # the word of a list, a tuple or bytes
_BYTES = bytes.__basicsize__ - 1


def array_check(facts: Sequence[tuple[Any, ...]]) -> Callable[..., bool]:
    """A builtin function that tells whether the facts hold of its arguments (see `Table`)."""
    return builtin(_compiled(_check_arrays), Table(facts))


@functools.cache
def _compiled(body: Callable[..., None]) -> Unit:
    add_builtin(module := ir.Module(body.__name__), body.__name__.strip("_"), body)
    return unit_of(module, unroll=False)


def _words(address: Value) -> Value:
    return as_pointer(address, types.int64)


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
