"""Elementary functions as straight-line IR, within 3 ulp.

Related functions begin with the same steps, so LLVM computes those once for `sinh(x)` and
`cosh(x)`, or for `sin(x)` and `cos(x)`. Scalar `exp`, logarithms and powers are left to libm,
whose tables give them a shorter latency.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba.core import types

from .arithmetic import absolute, copysign, fma, integer_power, isfinite, minimum, trunc
from .c_maths import libm
from .control import either
from .datatypes import is_float
from .host import HAS_AVX512, LANES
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
from .vectors import reduce_all, reduce_any, reduce_max

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the low bits
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)  # its small multiples are exact
_LN2_LOW = (math.log(2) - _LN2_HIGH) + 2.3190468138462996e-17
_HALF_PI_PARTS = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCIBLE_ANGLE = 2.0**30
_SMALLEST_NORMAL = 2.0**-1022


def economised(
    taylor: Callable[[int], float], count: int, low: float, high: float, spare: int = 6
) -> list[float]:
    """`count` near-minimax coefficients on an interval, by Chebyshev economisation."""
    series = np.array([taylor(power) for power in range(count + spare)])
    for degree in reversed(range(count, len(series))):
        angles = np.pi * (np.arange(degree) + 0.5) / degree
        monic = np.poly((high + low) / 2 + (high - low) / 2 * np.cos(angles))[::-1]
        series = (series - series[degree] * monic)[:degree]
    return [float(coefficient) for coefficient in series]


_R, _Z, _S = 0.3466, (math.pi / 4) ** 2, 0.0295  # bounds on the reduced arguments
_EXP, _EXPM1 = (economised(lambda n: 1 / math.factorial(n + 2), size, -_R, _R) for size in (10, 11))
_SINH = economised(lambda n: 1 / math.factorial(2 * n + 3), 5, 0, _R**2)
_COSH = economised(lambda n: 1 / math.factorial(2 * n + 2), 5, 0, _R**2)
_SIN = economised(lambda n: -((-1) ** n) / math.factorial(2 * n + 3), 6, 0, _Z)
_COS = economised(lambda n: -((-1) ** n) / math.factorial(2 * n + 2), 7, 0, _Z)
_ATANH = economised(lambda n: 2 / (2 * n + 3), 7, 0, _S)
_ATANH_TAIL = economised(lambda n: 2 / (2 * n + 5), 8, 0, _S)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, lowest power first."""
    terms = [constant(coefficient, x.type) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [fma(terms[i + 1], x, terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def exact_fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(function)
    def widened(*operands: Operand) -> Value:
        values = [floating(x) for x in unify(*operands)]
        return cast(function(*(cast(x, types.float64) for x in values)), values[0].dtype)

    return widened


def at_most(x: Value, limit: float) -> Value:
    return select(x > limit, limit, x)  # NaN passes through


def at_least(x: Value, limit: float) -> Value:
    return select(x < limit, limit, x)


def _power_of_two(k: Value) -> Value:
    """2**k, for a whole float64 `k` from -1022 to 1023."""
    return ((k + (_ROUNDER + 1023)).view(types.uint64) << 52).view(types.float64)


def _scaled(x: Value, k: Value) -> Value:
    """x * 2**k, rounded once even where it overflows or is subnormal."""
    emit, current_rounding = builder(), ir.IntType(32)(4)
    if HAS_AVX512 and x.is_vector and LANES == 8:
        name, every_lane = "llvm.x86.avx512.mask.scalef.pd.512", ir.IntType(8)(-1)
        return Value(call(name, x.ir.type, x.ir, k.ir, x.ir, every_lane, current_rounding), x.type)
    if HAS_AVX512 and not x.is_vector:
        pair, first = ir.VectorType(x.ir.type, 2), ir.IntType(32)(0)
        a, b = (emit.insert_element(pair(ir.Undefined), y.ir, first) for y in (x, k))
        name, every_lane = "llvm.x86.avx512.mask.scalef.sd", ir.IntType(8)(-1)
        scaled = call(name, pair, a, b, a, every_lane, current_rounding)
        return Value(emit.extract_element(scaled, first), x.type)
    half = fma(k, 0.5, _ROUNDER) - _ROUNDER
    return x * _power_of_two(half) * _power_of_two(k - half)


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """Whole `k` and small `r` with x = k ln 2 + r."""
    k = fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    return k, fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))


def exp_of_reduced(k: Value, r: Value) -> Value:
    return _scaled(fma(r * r, polynomial(r, _EXP), r + 1.0), k)


def _expm1_of_bounded(x: Value) -> Value:
    k, r = _reduce_by_ln2(x)
    offset = 1.0 - _power_of_two(-at_most(k, 60.0))
    return _scaled(fma(r * r, polynomial(r, _EXPM1), r + offset), k)


@in_float64
def exp(x: Value) -> Value:
    if not x.is_vector:
        return libm("exp", x)
    return exp_of_reduced(*_reduce_by_ln2(at_least(at_most(x, 710.0), -746.0)))


@in_float64
def expm1(x: Value) -> Value:
    return copysign(_expm1_of_bounded(at_least(at_most(x, 710.0), -40.0)), x)


@in_float64
def tanh(x: Value) -> Value:
    k, r = _reduce_by_ln2(at_most(absolute(x), 20.0) * 2.0)
    small = _power_of_two(-k)
    grown = fma(r * r, polynomial(r, _EXPM1), r + (1.0 - small))  # expm1(2|x|) / 2**k
    return copysign(grown / fma(small, 2.0, grown), x)


def _hyperbolic(x: Value, sign: float) -> Value:
    """(exp|x| + sign * exp(-|x|)) / 2, by the addition formulas around k ln 2."""
    k, r = _reduce_by_ln2(at_most(absolute(x), 711.0))
    small, z = _power_of_two(at_most(k, 40.0) * -2.0), r * r
    even, odd = (1.0 + small, 1.0 - small) if sign > 0 else (1.0 - small, 1.0 + small)
    total = fma(even * z, polynomial(z, _COSH), fma(odd, r, even))
    return _scaled(fma(odd * r * z, polynomial(z, _SINH), total), k - 1.0)


@in_float64
def sinh(x: Value) -> Value:
    return copysign(_hyperbolic(x, -1.0), x)


@in_float64
def cosh(x: Value) -> Value:
    return _hyperbolic(x, 1.0)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """Whole `k` and `f` with x = 2**k (1 + f), and 1 + f within a factor of √2 of one."""
    subnormal = x < _SMALLEST_NORMAL
    root_half, one, two_52 = (int(np.float64(y).view(np.int64)) for y in (0.5**0.5, 1, 2**52))
    bits = select(subnormal, x * 2.0**54, x).view(types.uint64) + (one - root_half)
    bias = select(subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    k = ((bits >> 52) | two_52).view(types.float64) - bias
    return k, ((bits & (2**52 - 1)) + root_half).view(types.float64) - 1.0


def _log_plus(x: Value, correction: Operand) -> Value:
    """log(x) plus a correction below its last place, from log(1 + f) = 2 atanh(f / (2 + f))."""
    k, f = _split_exponent(x)
    s = f / (f + 2.0)
    z = s * s
    low = fma(s, fma(z, polynomial(z, _ATANH), -f), fma(k, _LN2_LOW, correction))
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), fma(k, _LN2_HIGH, f + low), special)


@in_float64
def log(x: Value) -> Value:
    return _log_plus(x, -0.0) if x.is_vector else libm("log", x)


@in_float64
def log1p(x: Value) -> Value:
    if not x.is_vector:
        return libm("log1p", x)
    rounded = x + 1.0
    return copysign(_log_plus(rounded, (x - (rounded - 1.0)) / rounded), x)


def unless_rare(rare: Value, usual: Value, name: str, *operands: Value) -> Value:
    """`usual`, except in the rare lanes, which libm computes."""
    return either(
        reduce_any(rare), lambda: select(rare, libm(name, *operands), usual), lambda: usual, False
    )


def _circular(x: Value, name: str) -> Value:
    angle = absolute(x)
    shifted = fma(angle, 2 / math.pi, _ROUNDER)
    k, r = shifted - _ROUNDER, angle
    for part in _HALF_PI_PARTS:
        r = exact_fma(k, -part, r)
    z = r * r
    sine, cosine = fma(r * z, polynomial(z, _SIN), r), fma(z, polynomial(z, _COS), 1.0)
    quadrant = shifted.view(types.uint64) + int(name == "cos")
    sign = quadrant << 62 if name == "cos" else (quadrant << 62) ^ x.view(types.uint64)
    bits = select(quadrant & 1, cosine, sine).view(types.uint64) ^ (sign >> 63 << 63)
    return unless_rare(angle > _LARGEST_REDUCIBLE_ANGLE, bits.view(types.float64), name, x)


@in_float64
def sin(x: Value) -> Value:
    return _circular(x, "sin")


@in_float64
def cos(x: Value) -> Value:
    return _circular(x, "cos")


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """A product and its rounding error."""
    rounded = a * b
    return rounded, exact_fma(a, b, -rounded)


def _sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """A sum and its rounding error."""
    rounded = larger + smaller
    return rounded, smaller - (rounded - larger)


def extended_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum of two floats, to about 65 bits: k ln 2 + 2s + 2s³/3 + ..."""
    k, f = _split_exponent(x)
    reciprocal = constant(1, x.type) / (f + 2.0)
    s = f * reciprocal
    s_error = exact_fma(-s, f, fma(s, -2.0, f)) * reciprocal
    z, z_error = exact_product(s, s)
    cube, cube_error = exact_product(z, s)
    term, term_error = exact_product(cube, 2 / 3)
    rest = fma(z, polynomial(z, _ATANH_TAIL), 2.0**-53 / 3)  # the constant is 2/3's rounding error
    low = fma(
        fma(z_error, s, cube_error), 2 / 3, fma(s_error * 2.0, fma(z, z, z + 1.0), term_error)
    )
    leading, first_error = _sum(k * _LN2_HIGH, s * 2.0)
    high, second_error = _sum(leading, term)
    return _sum(high, fma(cube, rest, fma(k, _LN2_LOW, low + first_error + second_error)))


@in_float64
def _float_power(x: Value, y: Value) -> Value:
    if not x.is_vector:
        return libm("pow", x, y)
    high, low = extended_log(absolute(x))
    exponent, error = exact_product(high, y)
    bounded = at_least(at_most(exponent, 711.0), -747.0)
    k, r = _reduce_by_ln2(bounded)
    size = exp_of_reduced(k, r + select(bounded == exponent, fma(low, y, error), 0.0))
    size = select(x == 0, select(y > 0, 0.0, select(y < 0, math.inf, 1.0)), size)
    whole, half = trunc(y) == y, y * 0.5
    result = select(whole & (trunc(half) != half), copysign(size, x), size)
    result = select((x < 0) & ~whole, math.nan, result)
    return unless_rare(~(isfinite(x) & isfinite(y)), result, "pow", x, y)


def power_below(raised: Value, base: Value, exponent: Value) -> Value:
    """`base ** exponent`, given the power whose exponent is one more."""
    quotient = raised / base
    size = minimum(absolute(raised), absolute(quotient))
    is_usual = (size >= _SMALLEST_NORMAL) & isfinite(quotient)
    return either(reduce_all(is_usual), lambda: quotient, lambda: power(base, exponent), True)


def power(base: Value, exponent: Value) -> Value:
    """For floats, and for integers with an exponent of zero or more."""
    x, y = unify(base, exponent)
    if not is_float(x.dtype):
        return integer_power(x, y, reduce_max(y))
    return x * x if exponent.literal == 2 else _float_power(x, y)
