"""Builtins and `math` functions that are not elementwise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import cast, stop_gradient

from .integers import modular_power


@definition(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@definition(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    total = start
    for item in iterable:
        total = total * item
    return total


@definition(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return a // b, a % b


@definition(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else modular_power(base, exp, mod)


@definition(math.fsum)
def _fsum(seq: Any, /) -> Any:
    """Twice-compensated, which rounds as the exact sum does unless cancellation is extreme."""
    plain = total = error = residue = 0.0
    for item in seq:
        plain += float(item)
        total, lost = _two_sum(total, stop_gradient(float(item)))
        error, lost = _two_sum(error, lost)
        residue += lost
    if not math.isfinite(plain):
        return plain
    total, error = _two_sum(total, error)
    return (total + (error + residue)) + (plain - stop_gradient(plain))


def _two_sum(a: float, b: float) -> Any:
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


@definition(math.hypot)
def _hypot(*coordinates: Any) -> Any:
    length = abs(float(coordinates[0])) if coordinates else 0.0
    for coordinate in coordinates[1:]:
        length = float(np.hypot(length, float(coordinate)))
    return length


@definition(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    length = 0.0
    for a, b in zip(p, q):
        length = float(np.hypot(length, float(a) - float(b)))
    return length


@definition(math.modf)
def _modf(x: Any, /) -> Any:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@definition(math.frexp)
def _frexp(x: Any, /) -> Any:
    mantissa, exponent = np.frexp(float(x))
    return float(mantissa), int(exponent)


def _scalar_type(kind: type) -> None:
    @definition(kind)
    def convert(value: Any, /) -> Any:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, np.ndarray) and value.dtype == kind:
            return value
        return cast(np.array(value) if isinstance(value, (list, tuple)) else value, kind)


for _code in "?bhilBHILefdFD":
    _scalar_type(np.dtype(_code).type)
