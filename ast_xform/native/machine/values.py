"""Typed LLVM values with Python's operators, so that one formula serves scalars and vectors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import types

from .datatypes import (
    Pointer,
    Type,
    Vector,
    is_bool,
    is_float,
    is_signed,
    llvm_type,
    mangled,
    stored,
)
from .host import LANES

Operand: TypeAlias = "Value | int | float"


@dataclass
class Emitter:
    """The function being written."""

    builder: ir.IRBuilder
    context: Any = None  # Numba's, inside a kernel
    frame: Any = None  # what a kernel shares with its entry point
    out_of_memory: ir.Block | None = None  # made on first use; the function's owner fills it


_emitter: ContextVar[Emitter] = ContextVar("emitter")
emitter = _emitter.get


@contextlib.contextmanager
def emitting(target: Emitter) -> Iterator[Emitter]:
    token = _emitter.set(target)
    try:
        yield target
    finally:
        _emitter.reset(token)


def builder() -> ir.IRBuilder:
    return emitter().builder


def _arithmetic(on_ints: str, on_floats: str = "", flip: bool = False) -> Callable[..., Value]:
    def method(left: Value, right: Operand) -> Value:
        a, b = unify(right, left) if flip else unify(left, right)
        name = on_floats if is_float(a.dtype) else on_ints
        if is_bool(a.dtype):
            name = {"add": "or_", "mul": "and_", "sub": ""}.get(name, name)
        if not name:
            raise TypeError(f"'{on_ints}' is not defined on {a.type}")
        return Value(getattr(builder(), name)(a.ir, b.ir), a.type)

    return method


def _comparison(symbol: str) -> Callable[..., Value]:
    def method(left: Value, right: Operand) -> Value:
        a, b = unify(left, right)
        if is_float(a.dtype):
            compare = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            compare = builder().icmp_signed if is_signed(a.dtype) else builder().icmp_unsigned
        return Value(compare(symbol, a.ir, b.ir), a.shaped(types.boolean))

    return method


class Value:
    """An LLVM value and its Numba type. `literal` is the Python number, where that is known."""

    __slots__ = ("ir", "literal", "type")

    def __init__(self, llvm: Any, type_: Type, literal: Any = None) -> None:
        self.ir, self.type, self.literal = llvm, type_, literal

    @property
    def is_vector(self) -> bool:
        return isinstance(self.type, Vector)

    @property
    def dtype(self) -> Type:
        return getattr(self.type, "dtype", self.type)

    def shaped(self, dtype: Type) -> Type:
        """The type of as many `dtype` values as this holds."""
        return Vector(dtype) if self.is_vector else dtype

    def view(self, dtype: Type) -> Value:
        """The same bits as another dtype."""
        type_ = self.shaped(dtype)
        return Value(builder().bitcast(self.ir, llvm_type(type_)), type_)

    def lane(self, index: Operand) -> Value:
        return Value(builder().extract_element(self.ir, value(index).ir), self.dtype)

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", flip=True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", flip=True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", flip=True)
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __lshift__ = _arithmetic("shl")

    def __rshift__(self, count: Operand) -> Value:
        return _arithmetic("ashr" if is_signed(self.dtype) else "lshr")(self, count)

    def __truediv__(self, other: Operand) -> Value:
        a, b = map(floating, unify(self, other))
        return Value(builder().fdiv(a.ir, b.ir), a.type)

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.ir), self.type) if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Value:
        return self ^ constant(-1, self.type)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time")

    def __getitem__(self, offset: Operand) -> Value:
        loaded = builder().load(advance(self, offset).ir, align=1)
        return cast(Value(loaded, stored(self.dtype)), self.dtype)

    def __setitem__(self, offset: Operand, item: Operand) -> None:
        item = cast(cast(item, self.dtype), stored(self.dtype))
        builder().store(item.ir, advance(self, offset).ir, align=1)


def constant(number: float, type_: Type) -> Value:
    """`number` as a scalar, or in every lane."""
    if isinstance(type_, Vector):
        return splat(constant(number, type_.dtype))
    llvm = llvm_type(type_)
    return Value(llvm(float(number) if is_float(type_) else int(number) % 2**llvm.width), type_)


def value(x: Operand) -> Value:
    if isinstance(x, Value):
        return x
    dtype = {bool: types.boolean, int: types.int64}.get(type(x), types.float64)
    return Value(constant(x, dtype).ir, dtype, x)


def advance(pointer: Value, offset: Operand) -> Value:
    """The pointer `offset` elements on."""
    offset = cast(offset, types.int64)
    if offset.is_vector or not isinstance(pointer.type, Pointer):
        raise TypeError(f"cannot offset {pointer.type} by {offset.type}")
    return Value(builder().gep(pointer.ir, [offset.ir]), pointer.type)


@functools.cache
def constant_vector(bits: int, numbers: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(bits), len(numbers)), list(numbers))


def shuffle(first: ir.Value, second: ir.Value, picks: Sequence[int]) -> ir.Value:
    return builder().shuffle_vector(first, second, constant_vector(32, tuple(picks)))


@functools.lru_cache(maxsize=1024)
def _constant_splat(lane: ir.Constant) -> ir.Constant:
    """Cached, because a constant remembers its text."""
    return ir.Constant(ir.VectorType(lane.type, LANES), [lane] * LANES)


def splat(x: Operand) -> Value:
    """`x` in every lane."""
    x = value(x)
    if x.is_vector:
        return x
    type_ = Vector(x.type)
    if isinstance(x.ir, ir.Constant):
        return Value(_constant_splat(x.ir), type_)
    undefined = llvm_type(type_)(ir.Undefined)
    first = builder().insert_element(undefined, x.ir, ir.IntType(32)(0))
    return Value(shuffle(first, undefined, [0] * LANES), type_)


def cast(x: Operand, dtype: Type) -> Value:
    """Convert as `astype` does. A float that fits no integer gives an unspecified one."""
    x = value(x)
    source, type_ = x.dtype, x.shaped(dtype)
    if isinstance(x.type, Pointer):
        raise TypeError("a pointer is not a number")
    if source == dtype:
        return x
    if is_bool(dtype):
        return x != constant(0, x.type)
    if isinstance(x.literal, int):
        return constant(x.literal, dtype)
    emit, target = builder(), llvm_type(type_)
    if is_float(source) and not is_float(dtype):
        convert = emit.fptoui if dtype == types.uint64 else emit.fptosi
        whole = convert(x.ir, llvm_type(x.shaped(types.int64)))
        return cast(Value(_frozen(whole), x.shaped(types.int64)), dtype)
    wider = is_bool(source) or dtype.bitwidth > source.bitwidth
    if is_float(source):
        convert = emit.fpext if wider else emit.fptrunc
    elif is_float(dtype):
        convert = emit.sitofp if is_signed(source) else emit.uitofp
    else:
        convert = (emit.sext if is_signed(source) else emit.zext) if wider else emit.trunc
    return Value(convert(x.ir, target), type_)


class _Freeze(ir.Instruction):
    def descr(self, text: list[str]) -> None:
        text.append(f"freeze {self.type} {self.operands[0].get_reference()}\n")


def _frozen(maybe_poison: ir.Value) -> ir.Value:
    """Pin an undefined result to one value, so that a later range check on it holds."""
    frozen = _Freeze(builder().block, maybe_poison.type, "freeze", [maybe_poison])
    builder()._insert(frozen)
    return frozen


def floating(x: Operand) -> Value:
    x = value(x)
    return x if is_float(x.dtype) else cast(x, types.float64)


def _common_dtype(operands: Sequence[Value]) -> Type:
    """Literals adapt. Numba does not mark float literals, so any float64 scalar counts as one."""
    if floats := [x for x in operands if is_float(x.dtype)]:
        firm = [x.dtype for x in floats if x.type != types.float64]
        return max(firm, default=types.float64)
    integers = [x for x in operands if not is_bool(x.dtype)]
    if not integers:
        return types.boolean
    dtypes = {x.dtype for x in integers if x.literal is None} or {x.dtype for x in integers}
    dtype = getattr(
        types, functools.reduce(np.promote_types, map(str, dtypes), np.dtype(bool)).name
    )
    literals = [x.literal for x in integers if x.literal is not None]
    fits = is_float(dtype) or all(dtype.minval <= n <= dtype.maxval for n in literals)
    return dtype if fits or dtype.bitwidth == 64 else types.int64


def unify(*operands: Operand) -> list[Value]:
    """The operands in one dtype, and all vectors if any is."""
    values = [value(x) for x in operands]
    if any(isinstance(x.type, Pointer) for x in values):
        raise TypeError("a pointer is not a number")
    if any(x.dtype != values[0].dtype for x in values):
        dtype = _common_dtype(values)
        values = [cast(x, dtype) for x in values]
    return [splat(x) for x in values] if any(x.is_vector for x in values) else values


def select(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the condition holds and `b` elsewhere. Also chooses between two pointers."""
    condition, a, b = cast(condition, types.boolean), value(a), value(b)
    if a.type != b.type:
        a, b = unify(a, b)
    if condition.is_vector:
        a, b = splat(a), splat(b)
    return Value(builder().select(condition.ir, a.ir, b.ir), a.type)


def declare(name: str, result: ir.Type, parameters: Sequence[ir.Type]) -> ir.Function:
    module = builder().module
    return module.globals.get(name) or ir.Function(
        module, ir.FunctionType(result, parameters), name
    )


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    return builder().call(declare(name, result, [x.type for x in arguments]), arguments)


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call an LLVM intrinsic whose operands and result have one type."""
    values = unify(*operands)
    llvm = values[0].ir.type
    result = call(f"llvm.{name}.{mangled(llvm)}", llvm, *(x.ir for x in values))
    return Value(result, values[0].type)
