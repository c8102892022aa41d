"""Functions whose source is copied into exported modules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def check_array(value: Any, name: str, dtype: Any, ndim: int) -> None:
    if type(value) is not np.ndarray or value.dtype != dtype or value.ndim != ndim:
        raise TypeError(f"{name} must be a {ndim}-d array of {np.dtype(dtype)}")


def as_float(value: Any, name: str) -> float:
    if type(value) not in (float, int, np.float64, np.int64):
        raise TypeError(f"{name} must be of type float, not {type(value).__name__}")
    return float(value)


def as_number(value: Any, name: str, kind: type, *alike: type) -> Any:
    if type(value) is not kind and type(value) not in alike:
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return kind(value)


# For kernels, which raise wherever Numba's result might not be Python's.


def scaled(derivative: Any, partial: Any) -> Any:
    """The product, except that a zero derivative stays zero through inf and NaN."""
    return derivative * partial if derivative != 0 else 0.0


def finite(x: Any) -> Any:
    if not math.isfinite(x):
        raise ArithmeticError
    return x


def bounded(n: Any) -> Any:
    """Integers stay below 2**62, so that one sum cannot wrap."""
    if not -(2**62) < n < 2**62:
        raise OverflowError
    return n


def times(a: Any, b: Any) -> Any:
    bounded(float(a) * float(b))
    return a * b


def power(a: Any, b: Any) -> Any:
    if b < 0:
        raise ArithmeticError
    bounded(float(a) ** float(b))
    return a**b


def larger(a: Any, b: Any) -> Any:
    return b if b > a else a


def smaller(a: Any, b: Any) -> Any:
    return b if b < a else a


COMPILED = (scaled, finite, bounded, times, power, larger, smaller)
