"""The NumPy arrays that cross a kernel's boundary, handled through NumPy's C interface."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from ast_xform.native.loader.symbols import numpy_api

from .control import address_of, require_memory, stack_slot, when
from .datatypes import Pointer, Type, itemsize, llvm_type
from .library import symbol_of
from .memory import as_pointer, as_word, null
from .values import Value, builder, call, cast, emitter, value

OBJECT = Pointer(types.uint8)
# The words of the frame that a kernel's entry gives it.
THREAD_STATE, NEW_ARRAYS, HELD, BINDING = FRAME_WORDS = range(4)
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ // 8 + field for field in (0, 2, 3))


def python_api(name: str, result: Type, *arguments: Value) -> Value:
    returned = ir.VoidType() if result == types.none else llvm_type(result)
    return Value(call(name, returned, *(x.ir for x in arguments)), result)


def release_gil(frame: Value) -> None:
    frame[THREAD_STATE] = as_word(python_api("PyEval_SaveThread", OBJECT))


def acquire_gil(frame: Value) -> None:
    python_api("PyEval_RestoreThread", types.none, as_pointer(frame[THREAD_STATE], types.uint8))


def _position(type_: Type, field: str) -> int:
    return int(emitter().context.data_model_manager[type_].get_field_position(field))


def field(array: Value, name: str) -> Any:
    return builder().extract_value(array.ir, _position(array.type, name))


def unbox_array(array_object: Value, type_: Type) -> Value:
    """Numba's view of an ndarray, which borrows the reference."""
    words = as_pointer(as_word(array_object), types.int64)
    shape, strides = (
        [as_pointer(words[table], types.int64)[axis] for axis in range(type_.ndim)]
        for table in (_SHAPE, _STRIDES)
    )
    fields = {
        "parent": array_object.ir,
        "nitems": math.prod(shape, start=value(1)).ir,
        "itemsize": value(itemsize(type_.dtype)).ir,
        "data": as_pointer(words[_DATA], type_.dtype).ir,
        "shape": cgutils.pack_array(builder(), [x.ir for x in shape], llvm_type(types.int64)),
        "strides": cgutils.pack_array(builder(), [x.ir for x in strides], llvm_type(types.int64)),
    }
    array = emitter().context.get_constant_null(type_)
    for name, item in fields.items():
        array = builder().insert_value(array, item, _position(type_, name))
    return Value(array, type_)


def _words(numbers: Sequence[Value]) -> Value:
    words = Value(stack_slot(llvm_type(types.int64), len(numbers) + 1), Pointer(types.int64))
    for position, number in enumerate(numbers):
        words[position] = number
    return words


def make_array(
    shape: Sequence[Value], dtype: Type, data: Value | None = None, strides: Sequence[Value] = ()
) -> Value:
    """A new reference to an ndarray, or null. With `data` it is a read-only view of that memory."""
    ndarray, nothing = (
        as_pointer(address_of(numpy_api("PyArray_Type")), types.uint8),
        null(types.uint8),
    )
    ndim, code, zero = (cast(n, types.int32) for n in (len(shape), np.dtype(str(dtype)).num, 0))
    steps = null(types.int64) if data is None else _words(strides)
    start = nothing if data is None else as_pointer(as_word(data), types.uint8)
    arguments = (ndarray, ndim, _words(shape), code, steps, start, zero, zero)
    return python_api(symbol_of(numpy_api("PyArray_New")), OBJECT, *arguments, nothing)


def new_array(shape: tuple[Value, ...], dtype: Type) -> Value:
    """An uninitialised C-contiguous ndarray, which lives at least until the kernel returns."""
    frame = emitter().frame
    acquire_gil(frame)
    array = make_array(shape, dtype)
    owner = as_pointer(frame[NEW_ARRAYS], types.uint8)
    failed = python_api("PyList_Append", types.int32, owner, array)  # fails on a null array too
    python_api("Py_DecRef", types.none, array)
    with when(failed != 0, likely=False):
        python_api("PyErr_Clear", types.none)
    release_gil(frame)
    require_memory(failed == 0)
    return unbox_array(array, types.Array(dtype, len(shape), "C"))


def address(array: Value) -> Value:
    """A pointer to an array's first element."""
    return Value(field(array, "data"), Pointer(array.dtype))


def stride(array: Value, axis: Value) -> Value:
    """The step along an axis, in elements."""
    position = range(array.type.ndim)[axis.literal]
    if array.type.layout == "C":
        later = cgutils.unpack_tuple(builder(), field(array, "shape"))[position + 1 :]
        return math.prod((Value(extent, types.int64) for extent in later), start=value(1))
    step = builder().extract_value(field(array, "strides"), position)
    return Value(step, types.int64) >> (itemsize(array.dtype).bit_length() - 1)
