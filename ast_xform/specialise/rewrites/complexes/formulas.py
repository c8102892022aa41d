"""Elementwise functions of complex values, in real arithmetic. A value is a pair of its parts.

They are differentiated as they stand, so none has a kink where its function is smooth.
"""

from __future__ import annotations

import math
import operator as op
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.core.pairs import pick
from ast_xform.runtime.arithmetic import cast, chain
from ast_xform.runtime.pairs import modulus

Formula = Callable[..., Any]
FORMULAS: dict[Any, Formula] = {}
LARGEST_WHOLE_POWER = 100  # below it, Python and NumPy multiply


def formula(*fns: Any) -> Callable[[Formula], Formula]:
    def register(rule: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(fns, rule))
        return rule

    return register


def _either(condition: Any, z: Any, w: Any) -> Any:
    return pick(condition, z[0], w[0]), pick(condition, z[1], w[1])


# Arithmetic


@formula(op.add, np.add)
def add(z: Any, w: Any) -> Any:
    return z[0] + w[0], z[1] + w[1]


@formula(op.sub, np.subtract)
def subtract(z: Any, w: Any) -> Any:
    return z[0] - w[0], z[1] - w[1]


@formula(op.neg, np.negative)
def negative(z: Any) -> Any:
    return -z[0], -z[1]


@formula(op.pos, np.positive)
def positive(z: Any) -> Any:
    return z


@formula(np.conjugate)
def conjugate(z: Any) -> Any:
    return z[0], -z[1]


@formula(op.mul, np.multiply)
def multiply(z: Any, w: Any) -> Any:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


@formula(chain)
def chained(z: Any, w: Any) -> Any:
    (a, b), (c, d) = z, w
    return chain(a, c) - chain(b, d), chain(a, d) + chain(b, c)


@formula(np.square)
def square(z: Any) -> Any:
    return multiply(z, z)


def _quotient(z: Any, w: Any) -> Any:
    """Smith's method: two numerators and their denominator, none of which overflows early."""
    (a, b), (c, d) = z, w
    is_wide = np.absolute(c) >= np.absolute(d)
    long, short = _either(is_wide, (c, d), (d, c))
    ratio = short / pick(long == 0, 1.0, long)
    real, imag = _either(is_wide, (a + b * ratio, b - a * ratio), (a * ratio + b, b * ratio - a))
    return real, imag, pick(long == 0, 0.0, long + short * ratio)


@formula(op.truediv, np.divide)
def divide(z: Any, w: Any) -> Any:
    real, imag, denominator = _quotient(z, w)
    scale = 1 / denominator
    return real * scale, imag * scale


def divide_as_python(z: Any, w: Any) -> Any:
    real, imag, denominator = _quotient(z, w)
    return real / denominator, imag / denominator


def _one(z: Any) -> Any:
    kind = np.result_type(z[0]).type
    return kind(1), kind(0)


@formula(np.reciprocal)
def reciprocal(z: Any) -> Any:
    return divide_as_python(_one(z), z)


@formula(abs, op.abs, np.absolute)
def absolute(z: Any) -> Any:
    return modulus(*z)


# Tests


@formula(op.eq, np.equal)
def equal(z: Any, w: Any) -> Any:
    return (z[0] == w[0]) & (z[1] == w[1])


@formula(op.ne, np.not_equal)
def not_equal(z: Any, w: Any) -> Any:
    return (z[0] != w[0]) | (z[1] != w[1])


@formula(bool)
def is_nonzero(z: Any) -> Any:
    return (z[0] != 0) | (z[1] != 0)


@formula(np.isnan)
def isnan(z: Any) -> Any:
    return np.isnan(z[0]) | np.isnan(z[1])


@formula(np.isinf)
def isinf(z: Any) -> Any:
    return np.isinf(z[0]) | np.isinf(z[1])


@formula(np.isfinite)
def isfinite(z: Any) -> Any:
    return np.isfinite(z[0]) & np.isfinite(z[1])


# Powers and logarithms


@formula(np.sqrt)
def sqrt(z: Any) -> Any:
    a, b = z
    long = np.sqrt(0.5 * pick(a < 0, -a, a) + 0.5 * modulus(a, b))
    short, side = b / pick(long == 0, 1.0, 2 * long), np.copysign(_one(z)[0], b)
    root = _either(a < 0, (side * short, side * long), (long, short))
    return _either(np.isinf(b), (side * b, b), root)


@formula(np.exp)
def exp(z: Any) -> Any:
    size = np.exp(z[0])
    angle = pick((z[0] == -np.inf) & ~np.isfinite(z[1]), 0.0, z[1])
    return size * np.cos(angle), chain(np.sin(angle), size)


@formula(np.log)
def log(z: Any) -> Any:
    a, b = z
    size = modulus(a, b)
    # Near the unit circle, the size has rounded away what its logarithm needs.
    is_near = np.absolute(size - 1) < 0.25
    long, short = _either(np.absolute(a) > np.absolute(b), (a, b), (b, a))
    excess = pick(is_near, (long - 1) * (long + 1) + short * short, 0.0)
    return pick(is_near, 0.5 * np.log1p(excess), np.log(size)), np.arctan2(b, a)


def _to_base(fn: Any, base: float) -> None:
    factor = 1 / math.log(base)

    @formula(fn)
    def scaled(z: Any) -> Any:
        real, imag = log(z)
        return real * factor, imag * factor


_to_base(np.log2, 2)
_to_base(np.log10, 10)


def constant_power(z: Any, n: int) -> Any:
    if n == 0:
        return tuple([np.full_like(z[0], part) if np.ndim(z[0]) else part for part in _one(z)])
    total, count = None, abs(n)
    for bit in range(count.bit_length()):
        z = multiply(z, z) if bit else z
        if count >> bit & 1:
            total = z if total is None else multiply(total, z)
    return total if n > 0 else reciprocal(total)


def _polar_power(z: Any, w: Any) -> Any:
    (a, b), (c, d) = z, w
    size, angle = modulus(a, b), np.arctan2(b, a)
    length, phase = size**c * np.exp(-(angle * d)), angle * c + chain(d, np.log(size))
    vanishes = (size == 0) & (c > 0)
    return _either(vanishes, (0.0, 0.0), (length * np.cos(phase), length * np.sin(phase)))


def whole_power(z: Any, n: Any) -> Any:
    """For an exponent of an integer type."""
    exponent = cast(n, np.result_type(z[0]).type)
    count, total, factor = np.absolute(np.int64(n)), _one(z), z
    for bit in range(LARGEST_WHOLE_POWER.bit_length()):
        if bit:  # no further than is needed, or its derivative might overflow
            factor = _either(count >> bit > 0, factor, _one(z))
            factor = multiply(factor, factor)
        total = _either(count >> bit & 1 == 1, multiply(total, factor), total)
    total = _either(n < 0, reciprocal(_either(n < 0, total, _one(z))), total)
    is_small = count < LARGEST_WHOLE_POWER
    return _either(is_small, total, power(_either(is_small, _one(z), z), (exponent, _one(z)[1])))


@formula(op.pow, np.power)
def power(z: Any, w: Any) -> Any:
    real, imag = _polar_power(z, w)
    is_undefined = (z[0] == 0) & (z[1] == 0) & ((w[0] < 0) | ((w[0] == 0) & (w[1] != 0)))
    return _either(is_undefined, (np.nan, np.nan), (real, imag))


# Circular and hyperbolic functions


def _rotated(fn: Any, z: Any) -> Any:
    """`fn(1j * z) / 1j`."""
    real, imag = fn((-z[1], z[0]))
    return imag, -real


@formula(np.sinh)
def sinh(z: Any) -> Any:
    a, b = z
    return chain(np.sinh(a), np.cos(b)), chain(np.sin(b), np.cosh(a))


@formula(np.cosh)
def cosh(z: Any) -> Any:
    a, b = z
    return np.cosh(a) * np.cos(b), chain(np.sin(b), np.sinh(a))


@formula(np.tanh)
def tanh(z: Any) -> Any:
    a, b = z
    is_flat = np.absolute(a) > 30
    height, sine, cosine = np.sinh(pick(is_flat, 0.0, a)), np.sin(b), np.cos(b)
    denominator = pick(is_flat, 1.0, height * height + cosine * cosine)
    real = height * np.sqrt(1 + height * height) / denominator
    fading = pick(is_flat, 4 * np.exp(-2 * np.absolute(a)), 1.0)
    return pick(is_flat, np.sign(a), real), chain(fading, sine * cosine / denominator)


@formula(np.sin)
def sin(z: Any) -> Any:
    return _rotated(sinh, z)


@formula(np.cos)
def cos(z: Any) -> Any:
    return cosh((-z[1], z[0]))


@formula(np.tan)
def tan(z: Any) -> Any:
    return _rotated(tanh, z)
