"""Kernels for NVIDIA's GPUs, from the same scalar instructions, through LLVM's PTX back end."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from ast_xform.core.types import NotStaticError
from ast_xform.errors import UnsupportedError

from . import c_maths
from .compiler import ArgumentType, lowered_module, numba_type
from .control import either, require_memory, when
from .datatypes import Type, is_bool, itemsize, llvm_type, stored
from .memory import as_pointer, as_word, null, put_word, stack_buffer
from .values import Emitter, Value, advance, builder, call, cast, emitting, value

KERNEL = "members"
GAVE_UP, TAPE_IS_FULL = 1, 2  # what a thread may store in the status word
_TRIPLE, _OLDEST_PROCESSOR = "nvptx64-nvidia-cuda", "sm_75"  # the driver compiles for later ones
_MATHS = ("exp", "expm1", "log", "log1p", "sin", "cos", "sinh", "cosh", "tanh")


@functools.cache
def instructions(tape_words: int) -> dict[str, Callable[..., Any]]:
    """Those that a thread does in its own way. Its `work` is its tape."""

    def push(work: Value, top: Value, *items: Value) -> Value:
        require_memory(as_word(advance(top, len(items))) <= as_word(advance(work, tape_words)))
        for index, item in enumerate(items):
            put_word(top, index, item)
        return advance(top, len(items))

    def library(name: str) -> Callable[[Value], Value]:
        return lambda x: c_maths.libm(name, x)

    return {
        "push": push,
        "buffer": lambda work, slot, count, dtype: stack_buffer(count, dtype),
        "is_interrupted": lambda clock: value(False),
        **{name: library(name) for name in _MATHS},
    }


def module_of(function: Callable[..., Any], argument_types: Sequence[ArgumentType]) -> str:
    """LLVM's text for a kernel that calls `function(member, *arguments)` in each thread.

    It takes the address of the status, the range of members, and then each scalar, and each
    array's address, extents and strides.
    """
    arguments = [types.int64, *(numba_type(*argument) for argument in argument_types)]
    text = str(lowered_module(function, arguments, _add_kernel))
    if found := re.search(r'declare .*@"?((llvm\.x86|ast_xform)[\w.]*)', text):
        raise NotStaticError(f"{found[1]} cannot run on a GPU")
    return re.sub(r", align 1$", "", text, flags=re.MULTILINE)  # CuPy's arrays are aligned


def _words(type_: Type) -> list[Type]:
    return (
        [types.int64] * (1 + 2 * type_.ndim) if isinstance(type_, types.Array) else [stored(type_)]
    )


def _array(context: Any, type_: Type, words: Sequence[Value]) -> ir.Value:
    array, extents = context.make_array(type_)(context, builder()), words[1 : 1 + type_.ndim]
    array.data = builder().bitcast(as_pointer(words[0], type_.dtype).ir, array.data.type)
    array.itemsize = value(itemsize(type_.dtype)).ir
    for field, items in (("shape", extents), ("strides", words[1 + type_.ndim :])):
        setattr(array, field, cgutils.pack_array(builder(), [x.ir for x in items], ir.IntType(64)))
    return array._getvalue()


def _register(name: str) -> Value:
    return cast(
        Value(call(f"llvm.nvvm.read.ptx.sreg.{name}.x", ir.IntType(32)), types.int32), types.int64
    )


def _add_kernel(context: Any, member: ir.Function, description: Any) -> None:
    own = description.argtypes[1:-1]
    parameters = [types.int64] * 3 + [word for type_ in own for word in _words(type_)]
    prototype = ir.FunctionType(ir.VoidType(), list(map(llvm_type, parameters)))
    kernel = ir.Function(member.module, prototype, KERNEL)
    kernel.calling_convention, member.linkage = "ptx_kernel", "internal"
    entry, first = kernel.append_basic_block("entry"), kernel.append_basic_block("start")
    ir.IRBuilder(entry).branch(first)
    with emitting(Emitter(ir.IRBuilder(first), context)):
        status, start, stop, *words = map(Value, kernel.args, parameters)
        index = start + _register("ctaid") * _register("ntid") + _register("tid")
        with when(index < stop):
            operands = [index.ir]
            for type_ in own:
                taken, words = words[: len(_words(type_))], words[len(_words(type_)) :]
                is_array = isinstance(type_, types.Array)
                scalar = cast(taken[0], type_) if is_bool(type_) else taken[0]
                operands.append(_array(context, type_, taken) if is_array else scalar.ir)
            outcome, _ = context.call_conv.call_function(
                builder(),
                member,
                description.restype,
                description.argtypes,
                [*operands, null(types.int64).ir],
            )
            is_full, gave_up = (
                Value(x, types.boolean) for x in (outcome.is_error, outcome.is_none)
            )
            with when(is_full | gave_up, likely=False):
                code = either(is_full, lambda: value(TAPE_IS_FULL), lambda: value(GAVE_UP))
                as_pointer(status, types.int64)[0] = code
        builder().ret_void()


def _device_maths() -> Any:
    try:
        from cuda import pathfinder

        return binding.parse_bitcode(Path(pathfinder.find_bitcode_lib("device")).read_bytes())
    except (ImportError, RuntimeError) as error:
        advice = "Install ast_xform's gpu extra, or set CUDA_HOME to a CUDA toolkit."
        raise UnsupportedError(
            "CUDA's maths library, libdevice, is missing", None, advice
        ) from error


def assembly(text: str) -> str:
    """The PTX of a module, with CUDA's maths library in place of C's."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_PROCESSOR, opt=3)
    module = binding.parse_assembly(text)
    wanted = [f for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    for function in wanted:
        function.name = f"__nv_{function.name}"
    module.triple, module.data_layout = _TRIPLE, str(target.target_data)
    if wanted:
        maths = _device_maths()
        maths.triple, maths.data_layout = module.triple, module.data_layout
        module.link_in(maths)
    for item in (*module.functions, *module.global_variables):
        if not (item.is_declaration or item.name == KERNEL):
            item.linkage = "internal"
    passes = binding.create_pass_builder(
        target, binding.create_pipeline_tuning_options(speed_level=2)
    )
    passes.getModulePassManager().run(module, passes)
    return str(target.emit_assembly(module))
