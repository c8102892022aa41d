"""Compile a kernel with three of Numba's stages: bytecode to IR, type inference and lowering."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite.ir import MDValue
from numba.core import compiler, errors, funcdesc, ir, lowering, targetconfig, types
from numba.core.bytecode import ByteCode, FunctionIdentity
from numba.core.compiler_lock import global_compiler_lock
from numba.core.interpreter import Interpreter, peep_hole_list_to_tuple
from numba.core.ssa import reconstruct_ssa
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage
from numba.np.numpy_support import from_dtype

from ast_xform.frontend.collector import collector_paused
from ast_xform.native.loader.linking import Unit, builtin

from .contexts import Use, attribute, is_static, operand, target_context, typing_context
from .control import add_subroutine
from .datatypes import Type
from .entry import FRAME, add_entry
from .library import EXPORTED, engine, unit_of
from .memory import null
from .pool import unpacked
from .python import bound_callees
from .values import Emitter, Value, builder, cast, emitting

ArgumentType = tuple[Any, int | None, bool, bool]  # dtype, ndim, contiguous, writable


@global_compiler_lock
@collector_paused()
def _compile(
    function: Callable[..., Any], arguments: Sequence[Type], entry: Callable[..., None]
) -> Unit:
    return unit_of(lowered_module(function, arguments, entry))


@global_compiler_lock
def lowered_module(
    function: Callable[..., Any], arguments: Sequence[Type], entry: Callable[..., None]
) -> Any:
    """An LLVM module with the function, and the way in to it that `entry` adds."""
    context, library = target_context(), engine().create_library(function.__name__)
    flags = compiler.Flags()
    flags.error_model = "numpy"
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        body, inferred = _infer(function, arguments)
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            body, *inferred, mangler=_name_alone, inline=False, noalias=False, abi_tags=()
        )
        description.args = (*description.args, "frame")
        description.argtypes = (*description.argtypes, FRAME)
        lower = _Lower(context, library, description, body, metadata={})
        lower.lower_normal_function(description)
        entry(lower.context, lower.function, description)
    return lower.module


def _name_alone(qualified_name: str, *signature: Any, **serial_numbers: Any) -> str:
    """Numba's own symbols differ from run to run."""
    return f"body.{qualified_name.rpartition('.')[2].encode('punycode').decode()}"


def compile_kernel(
    function: Callable[..., Any], argument_types: Sequence[ArgumentType]
) -> Callable[..., Any]:
    """A builtin function that runs `function` without the GIL. It does not check its arguments."""
    arguments = [numba_type(*argument) for argument in argument_types]
    callees = bound_callees(function)
    return builtin(_compile(function, arguments, add_entry), callees)


def compile_part(function: Callable[..., Any], operands: Sequence[Type]) -> Unit:
    """A job for the pool, which calls `function(chunk, *operands)`."""
    return _compile(function, [types.int64, *operands], _add_job)


def _add_job(context: Any, part: Any, description: Any) -> None:
    def run(words: Value, chunk: Value) -> Value:
        operands = [chunk, *unpacked(words, description.argtypes[1:-1]), null(types.int64)]
        status, _ = context.call_conv.call_function(
            builder(), part, description.restype, description.argtypes, [x.ir for x in operands]
        )
        return cast(
            ~(Value(status.is_none, types.boolean) | Value(status.is_error, types.boolean)),
            types.int64,
        )

    part.linkage = "internal"
    part.attributes.add("noinline")
    add_subroutine(part.module, EXPORTED, [types.int64] * 2, run)


def numba_type(dtype: Any, ndim: int | None, contiguous: bool, writable: bool) -> Type:
    scalar = from_dtype(np.dtype(dtype))
    if ndim is None:
        return scalar
    return types.Array(scalar, ndim, "C" if contiguous else "A", readonly=not writable)


class _Interpreter(Interpreter):
    def post_process(self, peepholes: Any, body: Any) -> Any:
        """Of Numba's clean-ups, kernels need only the one for long tuples and argument lists."""
        return peep_hole_list_to_tuple(body)


def _infer(function: Callable[..., Any], arguments: Sequence[Type]) -> tuple[Any, tuple[Any, ...]]:
    """Numba's IR, with its variables' types, result type and call signatures."""
    identity = FunctionIdentity.from_function(function)
    bytecode = ByteCode(identity)
    bytecode.labels = frozenset(bytecode.labels)  # searched once for each instruction
    body, context = _Interpreter(identity).interpret(bytecode), typing_context()
    infer = functools.partial(type_inference_stage, context, target_context())
    context.widens = False
    try:
        return body, tuple(infer(body, arguments, None)[:3])
    except errors.TypingError:  # a name may have several types, which needs the slow SSA pass
        context.widens = True
    body = reconstruct_ssa(body)
    inferred = tuple(infer(body, arguments, None)[:3])
    return PreLowerStripPhis()._strip_phi_nodes(body), inferred


class _Lower(lowering.Lower):
    """Emits the instructions, and leaves other statements to Numba."""

    def lower_function_body(self) -> Any:
        target = Emitter(self.builder, self.context, Value(self.fnargs[-1], FRAME))
        with emitting(target):
            tail = super().lower_function_body()
        if target.out_of_memory is not None:
            self.builder.position_at_end(target.out_of_memory)
            self.call_conv.return_exc(self.builder)
        return tail

    def pre_block(self, block: Any) -> None:
        """Kernels have no `del` and no `try` to prepare for."""

    def decref(self, type_: Type, item: Any) -> None:
        """Nothing is reference counted."""

    def alloca(self, name: str, type_: Type) -> Any:
        """A variable starts at zero, so that reading one that was never set is harmless."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(self.context.get_value_type(type_))
            self.builder.store(slot.allocated_type(None), slot)
        return slot

    def storevar(self, item: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = item
        else:
            self.builder.store(item, self.getvar(name))

    def loadvar(self, name: str) -> Any:
        type_ = self.typeof(name)
        if isinstance(type_, types.IntegerLiteral | types.BooleanLiteral):
            return operand(type_, self.context.get_dummy_value).ir
        if is_static(type_):
            return self.context.get_constant_null(type_)
        return super().loadvar(name)

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign) and is_static(self.typeof(statement.target.name)):
            return
        if isinstance(statement, ir.SetItem):
            variables = [statement.target, statement.index, statement.value]
            self._emit(self.fndesc.calltypes[statement], variables)
        else:
            super().lower_inst(statement)
        if isinstance(statement, ir.Jump | ir.Branch):
            self._unroll_only_whole(self.builder.block.terminator)

    def _unroll_only_whole(self, jump: Any) -> None:
        """Unrolling a loop of unknown length takes long to compile, and slows down short loops."""
        module = self.module
        hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, hint)
        jump.set_metadata("llvm.loop", loop)

    def lower_expr(self, result_type: Type, expression: Any) -> Any:
        if expression.op in ("pair_first", "pair_second"):
            pair = self.loadvar(expression.value.name)
            return self.builder.extract_value(pair, int(expression.op == "pair_second"))
        use = self.fndesc.calltypes.get(expression)
        if expression.op == "getattr":
            use = attribute(self.typeof(expression.value.name), expression.attr)
        if use is None:
            return super().lower_expr(result_type, expression)
        spread = expression.vararg if expression.op == "call" else None  # as in a long call
        result = self._emit(use, _arguments(expression), spread)
        llvm = self.context.get_dummy_value() if result is None else result.ir
        return self.context.cast(self.builder, llvm, use.return_type, result_type)

    def _load(self, variable: Any) -> Any:
        return self.loadvar(variable.name)

    def _emit(self, use: Use, variables: Sequence[Any], spread: Any = None) -> Value | None:
        fetchers = [functools.partial(self._load, variable) for variable in variables]
        operands = list(map(operand, use.args, fetchers))
        if spread is not None:
            operands += operand(self.typeof(spread.name), functools.partial(self._load, spread))
        return use.emit(*operands)


def _arguments(expression: Any) -> list[Any]:
    match expression.op:
        case "call":
            return list(expression.args)
        case "binop" | "inplace_binop":
            return [expression.lhs, expression.rhs]
        case "getitem":
            return [expression.value, expression.index]
        case "static_getitem" | "getattr":
            return [expression.value, None]  # the index or the name is in the signature
    return [expression.value]
