"""Calling Python from a kernel, with the GIL taken for the length of the call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from .arrays import (
    BINDING,
    HELD,
    OBJECT,
    acquire_gil,
    make_array,
    python_api,
    release_gil,
    unbox_array,
)
from .control import either
from .datatypes import Global, itemsize
from .entry import box_number, pack
from .memory import as_pointer, as_word, null
from .values import Operand, Value, builder, call, emitter, value

_TUPLE_ITEMS = tuple.__basicsize__ // 8


class Callee(Global):
    """A Python function that a kernel names as a global. It must pickle, for the disk cache."""

    position = 0  # among the callees that the kernel is bound to

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def bound_callees(kernel: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """Number the callees among a kernel's globals, and give their functions."""
    callees = [item for item in kernel.__globals__.values() if isinstance(item, Callee)]
    for position, callee in enumerate(callees):
        callee.position = position
    return tuple(callee.function for callee in callees)


def tuple_item(items: Value, position: Operand) -> Value:
    """The address of an item, in the tuple at that address."""
    return as_pointer(items, types.int64)[position + _TUPLE_ITEMS]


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
    frame = emitter().frame
    function = as_pointer(tuple_item(tuple_item(frame[BINDING], 1), callee.position), types.uint8)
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
    none = Value(emitter().context.get_python_api(builder()).borrow_none(), OBJECT)
    return (as_word(results) != 0) & (as_word(results) != as_word(none))


def held(position: Value, ndim: Value, dtype: Any) -> Value:
    """One of the arrays that the last call-out gave."""
    array = as_pointer(tuple_item(emitter().frame[HELD], position), types.uint8)
    return unbox_array(array, types.Array(dtype, ndim.literal, "C"))


def copy_elements(target: Value, source: Value, count: Value) -> None:
    size = count * itemsize(target.dtype)
    ends = (as_pointer(as_word(pointer), types.uint8).ir for pointer in (target, source))
    call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *ends, size.ir, value(False).ir)
