"""Elementwise functions: one partial for each argument, for both modes, scalars and arrays."""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import declare, definition, elementwise, linear, loops, result
from ast_xform.core.types import FLOAT, Array, NotStaticError, broadcast, numeric, sample
from ast_xform.runtime.arithmetic import cast, chain, stop_gradient, unbroadcast

LN2, LN10 = math.log(2.0), math.log(10.0)


# Arithmetic


@elementwise(np.add, op.add, singular=False)
def add(y: Any, a: Any, b: Any) -> Any:
    return 1, 1


@elementwise(np.subtract, op.sub, singular=False)
def subtract(y: Any, a: Any, b: Any) -> Any:
    return 1, -1


@elementwise(np.multiply, op.mul, singular=False)
def multiply(y: Any, a: Any, b: Any) -> Any:
    return b, a


@linear(chain, wrt=0, elementwise=True)
def _chain_derivative(dy: Any, derivative: Any, partial: Any) -> Any:
    return unbroadcast(chain(dy, partial), np.shape(derivative))


@linear(chain, wrt=1)
def _chain_partial(dy: Any, derivative: Any, partial: Any) -> Any:
    """The same zero stays zero at the next order."""
    return unbroadcast(chain(derivative, dy), np.shape(partial))


@elementwise(np.divide, op.truediv)
def divide(y: Any, a: Any, b: Any) -> Any:
    inverse = 1 / b
    return inverse, -y * inverse


@elementwise(np.negative, op.neg, singular=False)
def negative(y: Any, a: Any) -> Any:
    return -1


@elementwise(np.positive, op.pos, singular=False)
def positive(y: Any, a: Any) -> Any:
    return 1


@elementwise(np.power, np.float_power, op.pow, math.pow)
def power(y: Any, a: Any, b: Any) -> Any:
    # Both stay at zero, to every order, where `a ** 0` and `0 ** b` are constant.
    return chain(b, a ** (b - 1)), chain(y, np.log(a + (a == 0)))


@elementwise(np.square, singular=False)
def square(y: Any, a: Any) -> Any:
    return 2 * a


@elementwise(np.sqrt, math.sqrt)
def sqrt(y: Any, a: Any) -> Any:
    return 0.5 / y


@elementwise(np.cbrt, math.cbrt)
def cbrt(y: Any, a: Any) -> Any:
    return 1 / (3 * y * y)


@elementwise(np.reciprocal)
def reciprocal(y: Any, a: Any) -> Any:
    return -y * y


@elementwise(np.hypot)
def hypot(y: Any, a: Any, b: Any) -> Any:
    inverse = 1 / y
    return chain(a, inverse), chain(b, inverse)


@elementwise(np.remainder, op.mod)
def remainder(y: Any, a: Any, b: Any) -> Any:
    return 1, -(a // b)


@elementwise(np.fmod, math.fmod, math.remainder)
def fmod(y: Any, a: Any, b: Any) -> Any:
    return 1, -np.rint((a - y) / b)


# Kinks and selections


@elementwise(np.absolute, np.fabs, abs, op.abs, math.fabs, singular=False)
def absolute(y: Any, a: Any) -> Any:
    return chain(np.conjugate(a), 1 / y) if np.iscomplexobj(a) else np.sign(a)


@elementwise(np.sign, singular=False)
def sign(y: Any, a: Any) -> Any:
    return NotImplemented if np.iscomplexobj(a) else None


@elementwise(np.copysign, math.copysign, singular=False)
def copysign(y: Any, a: Any, b: Any) -> Any:
    return np.sign(a) * np.copysign(1.0, b), None


@elementwise(np.maximum, np.minimum, np.fmax, np.fmin, singular=False, selects=True)
def extreme(y: Any, a: Any, b: Any) -> Any:
    share = np.where(a == b, 0.5, 1.0)
    return np.where(a == y, share, 0.0), np.where(b == y, share, 0.0)


@elementwise(np.where, singular=False, selects=True)
def where(y: Any, condition: Any, a: Any, b: Any) -> Any:
    """A boolean partial selects: it gives zero even for a derivative that is not finite."""
    return None, np.not_equal(condition, False), np.logical_not(condition)


@result(np.where)
def _where_type(condition: Any, a: Any, b: Any) -> Any:
    shape = broadcast([numeric(operand).shape for operand in (condition, a, b)])
    return Array(np.result_type(sample(a), sample(b)), shape, len(shape) < 2)


# Exponentials and logarithms


@elementwise(np.exp, math.exp)
def exp(y: Any, a: Any) -> Any:
    return y


@elementwise(np.exp2, math.exp2)
def exp2(y: Any, a: Any) -> Any:
    return LN2 * y


@elementwise(np.expm1, math.expm1)
def expm1(y: Any, a: Any) -> Any:
    return np.exp(a)


@elementwise(np.log, math.log)
def log(y: Any, a: Any) -> Any:
    return 1 / a


@elementwise(np.log2, math.log2)
def log2(y: Any, a: Any) -> Any:
    return 1 / (LN2 * a)


@elementwise(np.log10, math.log10)
def log10(y: Any, a: Any) -> Any:
    return 1 / (LN10 * a)


@elementwise(np.log1p, math.log1p)
def log1p(y: Any, a: Any) -> Any:
    return 1 / (1 + a)


@elementwise(np.logaddexp)
def logaddexp(y: Any, a: Any, b: Any) -> Any:
    return 1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))


@loops(np.logaddexp)
def _logaddexp_loops(a: Any, b: Any) -> Any:
    gap = np.where(a == b, 0.0, -np.absolute(a - b))  # equal infinities have no difference
    return np.maximum(a, b) + np.log1p(np.exp(gap))


# Circular and hyperbolic functions


@elementwise(np.sin, math.sin, singular=False)
def sin(y: Any, a: Any) -> Any:
    return np.cos(a)


@elementwise(np.cos, math.cos, singular=False)
def cos(y: Any, a: Any) -> Any:
    return -np.sin(a)


@elementwise(np.tan, math.tan, singular=False)
def tan(y: Any, a: Any) -> Any:
    return 1 + y * y


@elementwise(np.arcsin, math.asin)
def arcsin(y: Any, a: Any) -> Any:
    return 1 / np.sqrt((1 - a) * (1 + a))


@elementwise(np.arccos, math.acos)
def arccos(y: Any, a: Any) -> Any:
    return -1 / np.sqrt((1 - a) * (1 + a))


@elementwise(np.arctan, math.atan, singular=False)
def arctan(y: Any, a: Any) -> Any:
    return 1 / (1 + a * a)


@elementwise(np.arctan2, math.atan2)
def arctan2(y: Any, a: Any, b: Any) -> Any:
    inverse = 1 / (a * a + b * b)
    return b * inverse, -a * inverse


@elementwise(np.sinh, math.sinh)
def sinh(y: Any, a: Any) -> Any:
    return np.cosh(a)


@elementwise(np.cosh, math.cosh)
def cosh(y: Any, a: Any) -> Any:
    return np.sinh(a)


@elementwise(np.tanh, math.tanh, singular=False)
def tanh(y: Any, a: Any) -> Any:
    return 1 - y * y


@elementwise(np.arcsinh, math.asinh, singular=False)
def arcsinh(y: Any, a: Any) -> Any:
    return 1 / np.sqrt(a * a + 1)


@elementwise(np.arccosh, math.acosh)
def arccosh(y: Any, a: Any) -> Any:
    return 1 / (np.sqrt(a - 1) * np.sqrt(a + 1))


@elementwise(np.arctanh, math.atanh)
def arctanh(y: Any, a: Any) -> Any:
    return 1 / ((1 - a) * (1 + a))


@result(math.atanh)
def _atanh_type(a: Any) -> Any:
    """One, the sample that other results are typed by, is outside its domain."""
    if numeric(a).shape or numeric(a).dtype.kind == "c":
        raise NotStaticError("math.atanh needs a real number")
    return FLOAT


@elementwise(math.erf, singular=False)
def erf(y: Any, a: Any) -> Any:
    return 2 / math.sqrt(math.pi) * np.exp(-a * a)


@elementwise(math.erfc, singular=False)
def erfc(y: Any, a: Any) -> Any:
    return -erf(y, a)


# Conversions


@elementwise(cast, singular=False)
def _cast(y: Any, value: Any, dtype: Any) -> Any:
    return 1, None


@elementwise(float, singular=False)
def _float(y: Any, a: Any) -> Any:
    return 1


@definition(math.log)
def _log_to_base(x: Any, base: Any) -> Any:
    return math.log(x) / math.log(base)


# Functions with no derivative to give


def _unary(a: Any, /) -> None: ...
def _binary(a: Any, b: Any, /) -> None: ...


_CONSTANT: dict[Any, list[Any]] = {
    _unary: [
        *(np.signbit, np.floor, np.ceil, np.trunc, np.rint, np.round, np.around),
        *(np.isnan, np.isinf, np.isfinite, np.logical_not, np.invert, op.invert, op.not_),
        *(math.isnan, math.isinf, math.isfinite, math.floor, math.ceil, math.trunc),
        *(int, bool, round, op.index, op.truth),
    ],
    _binary: [
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        *(op.lt, op.le, op.gt, op.ge, op.eq, op.ne, np.floor_divide, op.floordiv),
        *(np.logical_and, np.logical_or, np.logical_xor, op.and_, op.or_, op.xor),
        *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
        *(np.left_shift, np.right_shift, op.lshift, op.rshift),
    ],
}
for _spelling, _fns in _CONSTANT.items():
    for _fn in _fns:
        declare(_fn, elementwise=True, constant=True).cover(_spelling, 0)


@result(stop_gradient, constant=True, view=True, safe=lambda value: True)
def _stop_gradient_type(value: Any) -> Any:
    return numeric(value)
