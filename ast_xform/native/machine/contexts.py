"""Private Numba contexts that know the instructions, so that users' own Numba code is untouched.

An instruction is a plain function from `Value`s to a `Value`. Its result type is found by
running it on a scratch function, so typing and lowering cannot disagree.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cpu, datamodel, errors, types, typing

from .datatypes import Pointer, Range, Type, Vector, llvm_type
from .entry import FRAME
from .library import engine
from .syntax import SYNTAX, tuple_item
from .values import Emitter, Value, builder, cast, emitting, splat, value

_NUMBERS = (types.Integer, types.Float, types.Boolean, Vector)


class Instruction(types.Dummy):
    """The type of a name that refers to an instruction."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.emit = emit
        super().__init__(f"instruction({emit.__name__})")

    @property
    def key(self) -> Any:
        return self.emit


datamodel.register_default(Instruction)(datamodel.models.OpaqueModel)
_STATIC = (Instruction, types.Function, types.NumberClass, types.Module, types.Literal)


class Use(typing.Signature):
    """The signature of an instruction at one call."""

    emit: Callable[..., Any]


def is_static(type_: Type) -> bool:
    """Whether the type says all there is to know about a value."""
    return isinstance(type_, _STATIC)


def operand(type_: Type, llvm: Callable[[], Any]) -> Any:
    """What an instruction is given for an argument. `llvm` fetches its run-time value."""
    if isinstance(type_, types.NumberClass):
        return type_.instance_type
    if isinstance(type_, types.StringLiteral):
        return type_.literal_value
    if isinstance(type_, types.IntegerLiteral | types.BooleanLiteral):
        if type_.literal_type == types.uint64:
            return Value(llvm_type(types.uint64)(type_.literal_value), types.uint64)
        return value(type_.literal_value)
    if isinstance(type_, types.BaseTuple):
        items = llvm()
        fetch = functools.partial(functools.partial, builder().extract_value, items)
        return tuple(operand(item, fetch(index)) for index, item in enumerate(type_))
    return Value(llvm(), type_)


@functools.cache
def _use(emit: Callable[..., Any], *arguments: Type) -> Use:
    context, parameters = target_context(), (*arguments, FRAME)
    prototype = context.call_conv.get_function_type(types.none, ())
    function = ir.Function(context.create_module("scratch"), prototype, "scratch")
    first, start = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(first).branch(start)
    unknowns = [functools.partial(_unknown, context, function, type_) for type_ in parameters]
    with emitting(Emitter(ir.IRBuilder(start), context, Value(unknowns[-1](), FRAME))):
        try:
            result = emit(*map(operand, arguments, unknowns))
        except (TypeError, AttributeError, IndexError) as error:
            shown = ", ".join(map(str, arguments))
            raise errors.TypingError(f"{emit.__name__}({shown}): {error}") from error
    use = Use(types.none if result is None else result.type, arguments, None)
    use.emit = emit
    return use


def _unknown(context: Any, function: ir.Function, type_: Type) -> ir.Value:
    return ir.Argument(function, context.get_value_type(type_))


@functools.cache
def _conversion(dtype: Type) -> Callable[[Value], Value]:
    return lambda x: cast(x, dtype)


class TypingContext(typing.Context):
    """Types the instructions and the syntax itself, and leaves the rest to Numba."""

    widens = False  # whether one variable may be given values of several types

    def resolve_value_type(self, item: Any) -> Type:
        if inspect.isfunction(item) and item.__module__.startswith(f"{__package__}."):
            return Instruction(item)
        return super().resolve_value_type(item)

    def resolve_function_type(self, function: Any, args: Sequence[Type], kws: Any) -> Any:
        if kws:
            raise errors.TypingError("calls in a kernel take no keywords")
        if isinstance(function, Instruction):
            return _use(function.emit, *args)
        if isinstance(function, types.NumberClass):
            return _use(_conversion(function.instance_type), *args)
        emit = SYNTAX.get(getattr(function, "typing_key", function))
        if emit is operator.getitem and isinstance(args[0], types.BaseTuple):
            return _use(tuple_item, *args)
        if emit and all(isinstance(type_, (*_NUMBERS, Pointer, Range)) for type_ in args):
            return _use(emit, *args)
        signature = super().resolve_function_type(function, args, kws)
        if signature is not None and isinstance(signature.return_type, types.Array):
            raise errors.TypingError("a kernel's arrays are its arguments and `new_array`s")
        return signature

    def resolve_setitem(self, target: Type, index: Type, item: Type) -> Any:
        if isinstance(target, Pointer):
            return _use(Value.__setitem__, target, index, item)
        return super().resolve_setitem(target, index, item)

    def unify_pairs(self, first: Type, second: Type) -> Type | None:
        if first == second or not (isinstance(first, _NUMBERS) and isinstance(second, _NUMBERS)):
            return super().unify_pairs(first, second)
        if types.unliteral(first) == types.unliteral(second):
            return types.unliteral(first)
        return _use(_merge, first, second).return_type if self.widens else None


def _merge(first: Value, second: Value) -> Value:
    """A value that could be either, which never loses precision."""
    dtype = super(TypingContext, typing_context()).unify_pairs(first.dtype, second.dtype)
    return splat(cast(first, dtype)) if second.is_vector else cast(first, dtype)


class TargetContext(cpu.CPUContext):
    """Numba's CPU target without reference counting, and with the few registries kernels use."""

    enable_nrt = False

    def init(self) -> None:
        self.is32bit, self._internal_codegen = False, engine()
        cpu.externals.c_math_functions.install(self)

    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "tupleobj"):
            importlib.import_module(f"numba.cpython.{name}")
        for name in ("core.optional", "np.arrayobj"):
            importlib.import_module(f"numba.{name}")
        self.install_registry(importlib.import_module("numba.cpython.mathimpl").registry)

    def post_lowering(self, module: Any, library: Any) -> None:
        """There is no runtime library to link."""

    def cast(self, emit: ir.IRBuilder, item: Any, source: Type, target: Type) -> Any:
        if source == target or not (isinstance(source, _NUMBERS) and isinstance(target, _NUMBERS)):
            return super().cast(emit, item, source, target)
        with emitting(Emitter(emit)):
            number = cast(operand(source, lambda: item), getattr(target, "dtype", target))
            return (splat(number) if isinstance(target, Vector) else number).ir


@functools.cache
def typing_context() -> TypingContext:
    return TypingContext()


@functools.cache
def target_context() -> TargetContext:
    context = TargetContext(typing_context())
    context.error_model = cpu.callconv.create_error_model("numpy", context)
    context.refresh()
    return context
