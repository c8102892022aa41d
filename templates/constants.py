"""Functions whose results have no derivative: tests, counts, rounding and integer work."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import declare, definition, loops

from .support import operand, unwrapped

_IN_NUMPY = """
    array_equiv iscomplex isreal nanargmax nanargmin ravel_multi_index spacing
"""
for _fn in (math.ulp, *[getattr(np, name) for name in _IN_NUMPY.split()]):
    declare(_fn, constant=True)


@loops(np.isclose, constant=True)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operand(a), operand(b) * 1.0
    close = (np.absolute(a - b) <= atol + rtol * np.absolute(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@loops(np.allclose, constant=True)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@loops(math.isclose, constant=True)
def _is_near(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    gap = abs(a - b)
    return a == b or (gap < math.inf and bool(gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


@loops(np.array_equal, constant=True)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


@loops(np.isposinf, constant=True)
def _isposinf(x: Any) -> Any:
    return np.equal(x, np.inf)


@loops(np.isneginf, constant=True)
def _isneginf(x: Any) -> Any:
    return np.equal(x, -np.inf)


@loops(np.count_nonzero, constant=True)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.not_equal(a, 0), axis=axis, keepdims=keepdims)


@loops(np.flatnonzero, constant=True)
def _flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@definition(np.where)
def _where(condition: Any, /) -> Any:
    return np.nonzero(condition)


@loops(np.unravel_index, constant=True)
def _unravel_index(indices: Any, shape: Any) -> Any:
    rest, found = unwrapped(np.asarray(indices, np.intp)), []
    if np.any((rest < 0) | (rest >= math.prod(shape))):
        raise ValueError("an index is out of bounds for an array of that size")
    for extent in shape[::-1]:
        found.append(rest % extent)
        rest = rest // extent
    return tuple(found[::-1])


@loops(np.fix, constant=True)
def _fix(x: Any) -> Any:
    return np.trunc(x)


@definition(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    a = unwrapped(np.asarray(a))
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype, copy=False)


def _halves(x: float) -> Any:
    """Two floats of 26 bits that sum to `x`, so that their products are exact."""
    stretched = x * 134217728.0 + x
    high = stretched - (stretched - x)
    return high, x - high


@definition(round)
def _round_to_digits(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return round(number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if not (isinstance(number, float) and 0 <= ndigits <= 22):
        return number.__round__(ndigits)
    scale = 10.0**ndigits
    scaled = number * scale
    nearest = float(np.rint(scaled))
    if abs(scaled - nearest) == 0.5:  # Python rounds the exact product, which may be no tie
        (a, b), (c, d) = _halves(number), _halves(scale)
        error = ((a * c - scaled) + a * d + b * c) + b * d
        if error != 0:
            nearest = math.copysign(scaled + math.copysign(0.5, error), number)
    return nearest / scale if abs(scaled) < 2.0**53 else number
