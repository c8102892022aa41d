"""Private Numba contexts that know the instructions, so that users' own Numba code is untouched.

An instruction is a plain function from `Value`s to a `Value`. Its result type is found by
running it on a scratch function, so typing and lowering cannot disagree.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cpu, datamodel, errors, types, typing
from numba.core.types import containers, misc

from .datatypes import Global, Type, Vector, llvm_type
from .entry import FRAME
from .library import engine
from .syntax import SYNTAX, get_attribute, get_item, set_item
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


class Named(types.Dummy):
    """The type of a name that refers to a `Global`."""

    def __init__(self, item: Global) -> None:
        self.item = item
        super().__init__(f"named({id(item)})")


datamodel.register_default(Instruction)(datamodel.models.OpaqueModel)
datamodel.register_default(Named)(datamodel.models.OpaqueModel)
_STATIC = (Instruction, Named, types.NumberClass, misc.Module, types.Literal)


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
    if isinstance(type_, Named):
        return type_.item
    if isinstance(type_, misc.StringLiteral):
        return type_.literal_value
    if isinstance(type_, types.IntegerLiteral | types.BooleanLiteral):
        if type_.literal_type == types.uint64:
            return Value(llvm_type(types.uint64)(type_.literal_value), types.uint64)
        return value(type_.literal_value)
    if isinstance(type_, containers.BaseTuple):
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


def attribute(owner: Type, name: str) -> Use | None:
    """The instruction that reads an attribute. A module's attributes are constants instead."""
    return (
        None if isinstance(owner, misc.Module) else _use(get_attribute, owner, misc.literal(name))
    )


class TypingContext(typing.BaseContext):
    """Knows the instructions and the syntax, and nothing of Numba's library."""

    widens = False  # whether one variable may be given values of several types

    def refresh(self) -> None:
        """Numba's registries take longer to load than most kernels take to compile."""

    def resolve_value_type(self, item: Any) -> Type:
        if inspect.isfunction(item) and item.__module__.startswith(f"{__package__}."):
            return Instruction(item)
        if isinstance(item, Global):
            return Named(item)
        if callable(item) and item in SYNTAX:
            return Instruction(SYNTAX[item])
        return super().resolve_value_type(item)

    def resolve_function_type(self, function: Any, args: Sequence[Type], kws: Any) -> Use:
        if isinstance(function, types.NumberClass):
            function = Instruction(_conversion(function.instance_type))
        emit = function.emit if isinstance(function, Instruction) else SYNTAX.get(function)
        if emit is None or kws:
            raise errors.TypingError(f"a kernel cannot make this call to {function}")
        return _use(emit, *args)

    def resolve_getattr(self, owner: Type, name: str) -> Type | None:
        use = attribute(owner, name)
        return self.resolve_module_constants(owner, name) if use is None else use.return_type

    def resolve_static_getitem(self, value: Type, index: int) -> Use:
        return _use(get_item, value, misc.literal(index))

    def resolve_setitem(self, target: Type, index: Type, item: Type) -> Use:
        return _use(set_item, target, index, item)

    def unify_pairs(self, first: Type, second: Type) -> Type | None:
        if first == second or not (isinstance(first, _NUMBERS) and isinstance(second, _NUMBERS)):
            return super().unify_pairs(first, second)
        if misc.unliteral(first) == misc.unliteral(second):
            return misc.unliteral(first)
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
        for name in ("cpython.builtins", "cpython.numbers", "cpython.tupleobj", "core.optional"):
            importlib.import_module(f"numba.{name}")  # for constants, and casts of results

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
