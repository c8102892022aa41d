"""Vector forms of the functions that scalar code leaves to libm, within 3 ulp (`erfc` within 7)."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable
from decimal import Decimal

from numba.core import types

from . import arithmetic, c_maths
from .arithmetic import absolute, copysign, floor, fma, isfinite, maximum, minimum, rint, sqrt
from .control import either
from .maths import (
    at_least,
    at_most,
    cos,
    economised,
    exact_fma,
    exact_product,
    exp,
    exp_of_reduced,
    extended_log,
    in_float64,
    log,
    log1p,
    polynomial,
    sin,
    unless_rare,
)
from .values import Operand, Value, constant, select, unify
from .vectors import reduce_any

_PI_ERROR = 1.2246467991473532e-16  # of `math.pi`
_SAFE = 1e150  # its square is finite, and its reciprocal's is normal
_ERFC_PIVOT, _ERFC_END, _ERFC_TERMS = 4, 28, 23
_ATAN = economised(lambda n: -((-1) ** n) / (2 * n + 3), 13, 0, 0.25, spare=16)
_ERF = economised(
    lambda n: 2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) - (n == 0),
    13,
    0,
    1,
    spare=8,
)


def _is_negative(x: Value) -> Value:
    return x.view(types.int64) < 0


def _angle(y: Value, x: Value) -> Value:
    """atan2, from the series about zero or about an eighth of a turn. The sum must be finite."""
    is_steep = absolute(y) > absolute(x)
    near, far = minimum(absolute(y), absolute(x)), maximum(absolute(y), absolute(x))
    is_wide = near * 2.0 > far
    t = select(is_wide, near - far, near) / select(is_wide, near + far, select(far == 0, 1.0, far))
    z = t * t
    rest, eighths = fma(t * z, polynomial(z, _ATAN), t), select(is_wide, constant(1, x.type), 0.0)
    for mirrors, axis in ((is_steep, 2.0), (_is_negative(x), 4.0)):
        rest, eighths = select(mirrors, -rest, rest), select(mirrors, -eighths + axis, eighths)
    return copysign(fma(eighths, math.pi / 4, fma(eighths, _PI_ERROR / 4, rest)), y)


def _atan2(y: Value, x: Value) -> Value:
    return unless_rare(~isfinite(absolute(y) + absolute(x)), _angle(y, x), "atan2", y, x)


def _other_side(x: Value) -> Value:
    return sqrt(exact_fma(-x, x, 1.0))


def _hypot(a: Value, b: Value) -> Value:
    far = maximum(absolute(a), absolute(b))
    is_usual = (far < _SAFE) & ((far > 1 / _SAFE) | (far == 0))
    return unless_rare(~is_usual, sqrt(fma(a, a, b * b)), "hypot", a, b)


def _logarithm(base: int) -> Callable[[Value], Value]:
    """It is carried beyond double precision, so that a power of the base gives a whole number."""
    exact = decimal.Context(40).divide(1, decimal.Context(40).ln(base))
    scale, error = float(exact), float(decimal.Context(40).subtract(exact, Decimal(float(exact))))

    def logarithm(x: Value) -> Value:
        high, low = extended_log(x)
        special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
        usual = exact_fma(high, scale, fma(high, error, low * scale))
        return select((x > 0) & (x < math.inf), usual, special)

    return logarithm


def _exp2(x: Value) -> Value:
    bounded = at_least(at_most(x, 1025.0), -1076.0)
    return exp_of_reduced(rint(bounded), (bounded - rint(bounded)) * math.log(2))


def _asinh(x: Value) -> Value:
    size = absolute(x)
    usual = copysign(log1p(size + size * size / (sqrt(fma(size, size, 1.0)) + 1.0)), x)
    return unless_rare(size > _SAFE, usual, "asinh", x)


def _atanh(x: Value) -> Value:
    size = absolute(x)
    return copysign(log1p(size * 2.0 / (-size + 1.0)) * 0.5, x)


def _scaled_erfc(x: Decimal) -> Decimal:
    """exp(x²) erfc(x), by its series or by its continued fraction."""
    root_pi = (Decimal(math.pi) + Decimal(_PI_ERROR)).sqrt()
    if x < 3:
        terms = [x]
        for n in range(1, 100):
            terms.append(terms[-1] * 2 * x * x / (2 * n + 1))
        return (x * x).exp() - 2 * sum(terms) / root_pi
    tail = x
    for n in range(150, 0, -1):
        tail = x + n / (2 * tail)
    return 1 / (root_pi * tail)


@functools.cache
def _erfc_coefficients() -> list[float]:
    """(1 + 2x) exp(x²) erfc(x), interpolated as a polynomial in (x - pivot) / (x + pivot)."""
    last = (_ERFC_END - _ERFC_PIVOT) / (_ERFC_END + _ERFC_PIVOT)
    waves = [math.cos(math.pi * (k + 0.5) / _ERFC_TERMS) for k in range(_ERFC_TERMS)]
    nodes = [Decimal((last - 1 + (last + 1) * wave) / 2) for wave in waves]
    with decimal.localcontext(decimal.Context(50)):
        points = [_ERFC_PIVOT * (1 + t) / (1 - t) for t in nodes]
        slopes = [(1 + 2 * x) * _scaled_erfc(x) for x in points]
        for order in range(1, _ERFC_TERMS):  # divided differences
            for k in reversed(range(order, _ERFC_TERMS)):
                slopes[k] = (slopes[k] - slopes[k - 1]) / (nodes[k] - nodes[k - order])
        powers: list[Decimal] = []
        for slope, node in zip(slopes[::-1], nodes[::-1], strict=True):
            powers = [
                a - node * b for a, b in zip([slope, *powers], [*powers, Decimal(0)], strict=True)
            ]
    return list(map(float, powers))


def _erfc_of_size(x: Value) -> Value:
    size = at_most(absolute(x), float(_ERFC_END))
    first, *rest = _erfc_coefficients()
    t = (size - float(_ERFC_PIVOT)) / (size + float(_ERFC_PIVOT))
    square, error = exact_product(size, size)
    scaled = fma(t, polynomial(t, rest), first) / fma(size, 2.0, 1.0)
    return fma(scaled, -error, scaled) * exp(-square)


def _erfc(x: Value) -> Value:
    tail = _erfc_of_size(x)
    return select(absolute(x) < 0.5, -_small_erf(x) + 1.0, select(x < 0, -tail + 2.0, tail))


def _small_erf(x: Value) -> Value:
    return fma(x, polynomial(x * x, _ERF), x)


def _erf(x: Value) -> Value:
    return select(absolute(x) < 1, _small_erf(x), copysign(-_erfc_of_size(x) + 1.0, x))


def _cbrt(x: Value) -> Value:
    """A step of Newton's method, from a root that is good to 13 digits."""
    rough = copysign(exp(log(absolute(x)) * (1 / 3)), x)
    root = fma(x / (rough * rough) - rough, 1 / 3, rough)
    return select((x == 0) | ~isfinite(x), x, root)


_FORMS: dict[str, Callable[..., Value]] = {
    "tan": lambda x: sin(x) / cos(x),
    "atan": lambda x: _angle(at_least(at_most(x, _SAFE), -_SAFE), constant(1, x.type)),
    "asin": lambda x: _angle(x, _other_side(x)),
    "acos": lambda x: _angle(_other_side(x), x),
    "atan2": _atan2,
    "hypot": _hypot,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "exp2": _exp2,
    "cbrt": _cbrt,
    "asinh": _asinh,
    "atanh": _atanh,
    "erf": _erf,
    "erfc": _erfc,
}


def libm(name: str, *operands: Operand) -> Value:
    """The C function of that name."""
    if name in _FORMS and any(x.is_vector for x in unify(*operands)):
        return in_float64(_FORMS[name])(*operands)
    return c_maths.libm(name, *operands)


def remainder(a: Operand, b: Operand) -> Value:
    """Python's `a % b`. A rounded quotient is at most one too large, and the product is exact."""
    a, b = unify(a, b)
    if not (a.is_vector and a.dtype == types.float64):
        return arithmetic.remainder(a, b)
    rest = exact_fma(-floor(a / b), b, a)
    usual = copysign(select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)
    is_rare = reduce_any(~((absolute(a / b) < 2.0**52) & isfinite(b)))
    return either(is_rare, lambda: arithmetic.remainder(a, b), lambda: usual, likely=False)
