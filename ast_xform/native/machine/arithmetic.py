"""Elementwise arithmetic with NumPy's results, on scalars and vectors alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from llvmlite import ir
from numba.core import types

from .c_maths import libm
from .control import Variable, either, loop
from .datatypes import Vector, is_bool, is_float, is_signed, llvm_type, mangled
from .values import (
    Operand,
    Value,
    builder,
    call,
    cast,
    constant,
    floating,
    intrinsic,
    select,
    unify,
)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once where the processor can do that."""
    a, b, c = unify(a, b, c)
    return intrinsic("fmuladd", a, b, c) if is_float(a.dtype) else a * b + c


def chain(gradient: Operand, partial: Operand) -> Value:
    """`gradient * partial`, but zero where the gradient is, even against an infinity or NaN."""
    gradient, partial = unify(gradient, partial)
    product = gradient * partial
    return _unless_nan(product, lambda: select(gradient != 0, product, 0))


def chain_add(gradient: Operand, partial: Operand, total: Operand) -> Value:
    """`chain(gradient, partial) + total`, perhaps rounded once."""
    gradient, partial, total = unify(gradient, partial, total)
    fused = fma(gradient, partial, total)
    return _unless_nan(fused, lambda: select(gradient != 0, fused, total))


def _unless_nan(quick: Value, careful: Callable[[], Value]) -> Value:
    """For a scalar, a branch that is never taken keeps the test off the critical path."""
    if isinstance(quick.type, Vector) or not is_float(quick.dtype):
        return careful()
    return either(quick != quick, careful, lambda: quick, likely=False)


def absolute(x: Value) -> Value:
    if is_float(x.dtype):
        return intrinsic("fabs", x)
    return select(x < 0, -x, x) if is_signed(x.dtype) else x


def maximum(a: Operand, b: Operand) -> Value:
    a, b = unify(a, b)
    return _keeping_nan(a, b, select(a > b, a, b))


def minimum(a: Operand, b: Operand) -> Value:
    a, b = unify(a, b)
    return _keeping_nan(a, b, select(a < b, a, b))


def _keeping_nan(a: Value, b: Value, chosen: Value) -> Value:
    return select(a != a, a, chosen) if is_float(a.dtype) else chosen


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: intrinsic(name, x) if is_float(x.dtype) else x


floor, ceil, trunc, rint = map(_rounding, ("floor", "ceil", "trunc", "rint"))


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", floating(x))


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return intrinsic("copysign", *map(floating, unify(magnitude, sign)))


def isnan(x: Value) -> Value:
    return x != x


def isinf(x: Value) -> Value:
    return absolute(floating(x)) == math.inf


def isfinite(x: Value) -> Value:
    return absolute(floating(x)) < math.inf


def is_outside(index: Operand, extent: Operand) -> Value:
    """Whether an index is negative or too large, by one comparison."""
    index, extent = unify(index, extent)
    return cast(index, types.uint64) >= cast(extent, types.uint64)


def from_front(index: Operand, extent: Operand) -> Value:
    """An index that may count from the end. That is rare, so a scalar's load need not wait."""
    index, extent = unify(index, extent)
    wrapped = functools.partial(select, index < 0, index + extent, index)
    if index.is_vector:
        return wrapped()
    return either(is_outside(index, extent), wrapped, lambda: index, likely=False)


def floor_divide(a: Operand, b: Operand) -> Value:
    return _divmod(a, b)[0]


def remainder(a: Operand, b: Operand) -> Value:
    return _divmod(a, b)[1]


def _divmod(a: Operand, b: Operand) -> tuple[Value, Value]:
    a, b = unify(a, b)
    return _float_divmod(a, b) if is_float(a.dtype) else _integer_divmod(a, b)


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    signed = is_signed(a.dtype)
    traps = (b == 0) | (b == -1) if signed else b == 0
    divisor = select(traps, 1, b)
    quotient = Value((builder().sdiv if signed else builder().udiv)(a.ir, divisor.ir), a.type)
    rest = a - quotient * divisor
    borrows = (rest != 0) & ((rest ^ b) < 0)
    quotient = select(traps, a * b, quotient - cast(borrows, a.dtype))
    return quotient, select(borrows, rest + b, rest)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = libm("fmod", a, b)
    borrows = (rest != 0) & ((rest < 0) != (b < 0))
    nearly_whole = (a - rest) / b - cast(borrows, a.dtype)
    quotient = floor(nearly_whole)
    quotient = select(nearly_whole - quotient > 0.5, quotient + 1, quotient)
    quotient = select(b == 0, a / b, copysign(quotient, a / b))
    return quotient, copysign(select(borrows, rest + b, rest), b)


def integer_power(base: Value, exponent: Value, largest: Value) -> Value:
    """Square and multiply, for exponents from zero to `largest`. Wraps, as NumPy does."""
    result, square, bits = Variable(constant(1, base.type)), Variable(base), Variable(exponent)
    leading_zeros = builder().ctlz(cast(largest, types.int64).ir, constant(0, types.boolean).ir)
    with loop(Value(leading_zeros, types.int64), 64):
        result.set(select(bits.get() & 1, result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()


def shift_left(a: Operand, count: Operand) -> Value:
    a, count = _shift_operands(a, count)
    return select(_shifts_within(count), a << count, 0)


def shift_right(a: Operand, count: Operand) -> Value:
    a, count = _shift_operands(a, count)
    emptied = a >> (a.dtype.bitwidth - 1) if is_signed(a.dtype) else 0
    return select(_shifts_within(count), a >> count, emptied)


def _shift_operands(a: Operand, count: Operand) -> list[Value]:
    return [cast(x, types.int8) if is_bool(x.dtype) else x for x in unify(a, count)]


def _shifts_within(count: Value) -> Value:
    return (count >= 0) & (count < count.dtype.bitwidth)


def _overflow_test(name: str) -> Callable[[Operand, Operand], Value]:
    def overflows(a: Operand, b: Operand) -> Value:
        x, y = unify(cast(a, types.int64), cast(b, types.int64))
        flag = x.shaped(types.boolean)
        if x.is_vector and name == "smul":  # no processor tests this in lanes
            return absolute(floating(x) * floating(y)) > 9e18
        pair = ir.LiteralStructType([x.ir.type, llvm_type(flag)])
        outcome = call(f"llvm.{name}.with.overflow.{mangled(x.ir.type)}", pair, x.ir, y.ir)
        return Value(builder().extract_value(outcome, 1), flag)

    return overflows


add_overflows, subtract_overflows, multiply_overflows = map(
    _overflow_test, ("sadd", "ssub", "smul")
)
