"""Functions of real arrays that C has and NumPy lacks. Loop forms use them, so that they fuse."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _each(fn: Callable[[Any], float], x: Any) -> Any:
    return np.vectorize(fn, [np.result_type(x, 1.0)])(x)[()]


def erf(x: Any) -> Any:
    return _each(math.erf, x)


def erfc(x: Any) -> Any:
    return _each(math.erfc, x)


def log_gamma(x: Any) -> Any:
    def one(v: Any) -> float:
        return math.inf if (v <= 0 and v == np.floor(v)) or v > 1e305 else math.lgamma(v)

    return _each(one, x)
