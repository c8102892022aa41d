"""Calling Python from a kernel, with the GIL taken for the length of the call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from .arrays import HELD, OBJECT, acquire_gil, make_array, python_api, release_gil, unbox_array
from .control import either
from .datatypes import Global, itemsize
from .entry import box_number, pack
from .memory import as_pointer, as_word, null
from .values import Value, call, emitter, value

_TUPLE_ITEMS = tuple.__basicsize__ // 8


class Callee(Global):
    """A Python function that a kernel names as a global. It lives as long as the machine code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


@functools.cache
def _pinned(callee: Callee) -> int:
    return id(callee.function)


def _boxed(operand: Any) -> Value:
    if not isinstance(operand, tuple):
        return box_number(operand)
    data, *numbers = operand
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    return make_array(shape, data.dtype, data, [n * itemsize(data.dtype) for n in strides])


def call_out(callee: Callee, *operands: Any) -> Value:
    """Whether the callee gave a tuple of C-contiguous arrays, which is held until the next call.

    An operand is a scalar, or `(pointer, *shape, *strides)` for a read-only array. If the callee
    raises, the kernel must return, and its entry point passes the exception on.
    """
    frame, function = emitter().frame, as_pointer(_pinned(callee), types.uint8)
    acquire_gil(frame)
    python_api("Py_DecRef", types.none, as_pointer(frame[HELD], types.uint8))
    arguments = pack([_boxed(operand) for operand in operands])
    results = either(
        as_word(arguments) != 0,
        lambda: python_api("PyObject_CallObject", OBJECT, function, arguments),
        lambda: null(types.uint8),
    )
    python_api("Py_DecRef", types.none, arguments)
    frame[HELD] = as_word(results)
    release_gil(frame)
    return (as_word(results) != 0) & (as_word(results) != id(None))


def held(position: Value, ndim: Value, dtype: Any) -> Value:
    """One of the arrays that the last call-out gave."""
    items = as_pointer(emitter().frame[HELD], types.int64)
    array = as_pointer(items[position + _TUPLE_ITEMS], types.uint8)
    return unbox_array(array, types.Array(dtype, ndim.literal, "C"))


def copy_elements(target: Value, source: Value, count: Value) -> None:
    size = count * itemsize(target.dtype)
    ends = (as_pointer(as_word(pointer), types.uint8).ir for pointer in (target, source))
    call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *ends, size.ir, value(False).ir)
