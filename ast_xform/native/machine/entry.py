"""A kernel's entry point: a CPython fast-call function that trusts its caller about types."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types import containers, misc

from .arrays import (
    BINDING,
    FRAME_WORDS,
    HELD,
    NEW_ARRAYS,
    OBJECT,
    acquire_gil,
    field,
    python_api,
    release_gil,
    unbox_array,
)
from .control import either, give, stack_slot, when
from .datatypes import Pointer, Type, is_bool, is_float, llvm_type
from .library import EXPORTED
from .memory import as_pointer, as_word, null
from .trials import on_trial
from .values import Emitter, Value, builder, cast, emitter, emitting, value

FRAME = Pointer(types.int64)
_METH_FASTCALL = 0x80


def add_entry(context: Any, kernel: ir.Function, description: Any) -> None:
    """Add the entry point to the kernel's module."""
    kernel.linkage = "internal"
    kernel.attributes.add("noinline")  # or LLVM would optimise it a second time
    body = functools.partial(_call, kernel, description)
    add_builtin(kernel.module, description.qualname, body, context)


def add_builtin(
    module: ir.Module, title: str, body: Callable[..., None], context: Any = None
) -> None:
    """Export the `PyMethodDef` of `body(binding, arguments, count)`, which gives an object."""
    parameters = (OBJECT, FRAME, types.int64)
    prototype = ir.FunctionType(pointer := llvm_type(OBJECT), map(llvm_type, parameters))
    entry = ir.Function(module, prototype, "entry")
    first, start = entry.append_basic_block("entry"), entry.append_basic_block("start")
    ir.IRBuilder(first).branch(start)
    with emitting(Emitter(ir.IRBuilder(start), context)):
        body(*map(Value, entry.args, parameters))
    name = cgutils.global_constant(module, "title", cgutils.make_bytearray(f"{title}\0".encode()))
    method = ir.Constant.literal_struct(
        [name, entry, ir.IntType(32)(_METH_FASTCALL), pointer(None)]
    )
    ir.GlobalVariable(module, method.type, EXPORTED).initializer = method


def _call(
    kernel: ir.Function, description: Any, binding: Value, objects: Value, count: Value
) -> None:
    context, parameters = emitter().context, description.argtypes[:-1]
    api, nothing = context.get_python_api(builder()), null(types.uint8)
    with when(count != len(parameters), likely=False):
        api.err_set_string("PyExc_TypeError", f"the kernel takes {len(parameters)} arguments")
        give(nothing)
    arguments = [_unbox(as_pointer(objects[i], types.uint8), t) for i, t in enumerate(parameters)]
    frame = Value(stack_slot(llvm_type(types.int64), len(FRAME_WORDS)), FRAME)
    allocates = "PyList_Append" in kernel.module.globals
    owner = python_api("PyList_New", OBJECT, value(0)) if allocates else nothing
    frame[NEW_ARRAYS], frame[HELD], frame[BINDING] = as_word(owner), 0, as_word(binding)

    def pass_on_exception() -> None:
        with when(as_word(python_api("PyErr_Occurred", OBJECT)) != 0, likely=False):
            python_api("Py_DecRef", types.none, owner)
            give(nothing)

    pass_on_exception()
    release_gil(frame)
    result_type = description.restype
    operands = [x.ir for x in (*arguments, frame)]
    with on_trial():
        status, result = context.call_conv.call_function(
            builder(), kernel, result_type, description.argtypes, operands
        )
    acquire_gil(frame)
    python_api("Py_DecRef", types.none, as_pointer(frame[HELD], types.uint8))
    pass_on_exception()

    def raised() -> Value:
        python_api("PyErr_NoMemory", OBJECT)  # a kernel raises nothing else of its own
        return nothing

    def returned() -> Value:
        return either(
            Value(status.is_none, types.boolean),
            lambda: _box(Value(None, types.none)),
            lambda: _box(Value(result, getattr(result_type, "type", result_type))),  # if optional
        )

    boxed = either(Value(status.is_error, types.boolean), raised, returned, likely=False)
    python_api("Py_DecRef", types.none, owner)
    give(boxed)


def _unbox(item: Value, type_: Type) -> Value:
    if isinstance(type_, types.Array):
        return unbox_array(item, type_)
    if is_float(type_):
        return cast(python_api("PyFloat_AsDouble", types.float64, item), type_)
    if is_bool(type_):
        return python_api("PyObject_IsTrue", types.int32, item) != 0
    if type_ == types.uint64:
        return python_api("PyLong_AsUnsignedLongLongMask", type_, item)
    return cast(python_api("PyLong_AsLongLong", types.int64, item), type_)


def _box(item: Value) -> Value:
    """A new reference to the Python object for a result."""
    context, type_ = emitter().context, misc.unliteral(item.type)
    api = context.get_python_api(builder())
    if type_ == types.none:
        return Value(api.make_none(), OBJECT)
    if isinstance(type_, types.Array):
        array = Value(field(item, "parent"), OBJECT)
        python_api("Py_IncRef", types.none, array)
        return array
    if isinstance(type_, containers.BaseTuple):
        parts = [builder().extract_value(item.ir, index) for index in range(len(type_))]
        return pack([_box(Value(*part)) for part in zip(parts, item.type, strict=True)])
    return box_number(Value(item.ir, type_))


def pack(boxes: list[Value]) -> Value:
    """A tuple that takes over these references, or null if one of them is."""
    api, complete = emitter().context.get_python_api(builder()), value(True)
    for box in boxes:
        complete &= as_word(box) != 0
    packed = either(
        complete,
        lambda: Value(api.tuple_pack([box.ir for box in boxes]), OBJECT),
        lambda: null(types.uint8),
    )
    for box in boxes:
        python_api("Py_DecRef", types.none, box)
    return packed


def box_number(number: Value) -> Value:
    if is_float(number.type):
        return python_api("PyFloat_FromDouble", OBJECT, cast(number, types.float64))
    if is_bool(number.type):
        return python_api("PyBool_FromLong", OBJECT, cast(number, types.long_))
    if number.type == types.uint64:
        return python_api("PyLong_FromUnsignedLongLong", OBJECT, number)
    if not isinstance(number.type, types.Integer):
        raise TypeError(f"a kernel cannot return {number.type}")
    return python_api("PyLong_FromLongLong", OBJECT, cast(number, types.int64))
