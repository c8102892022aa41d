"""Squares of sizes, such as `norm(r) ** 2`, which are smooth although the size has a kink at zero.

The chain rule gives the right slope there and the wrong curvature, so derivatives of the second
order and above take the square from the sum of squares.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def _is_plain(x: Any) -> bool:
    return isinstance(x, (float, complex, np.inexact)) or type(x) is np.ndarray


def _squares(x: Any) -> Any:
    return np.real(x * np.conj(x)) if np.iscomplexobj(x) else x * x


def _of_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, **_: Any) -> Any:
    x = np.asarray(x)
    is_vector = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == ("fro" if isinstance(ord, str) else 2 if is_vector else None):
        return np.sum(_squares(x), axis, keepdims=keepdims)
    return None


def _smooth_square(fn: Any, /, *args: Any, **keywords: Any) -> Any:
    if fn is abs or fn is np.absolute or fn is np.fabs or fn is math.fabs:
        return None if keywords or len(args) != 1 else _squares(args[0])
    if fn is np.hypot or fn is math.hypot:
        return None if keywords or len(args) != 2 else _squares(args[0]) + _squares(args[1])
    if fn is np.std:
        return np.var(*args, **keywords)
    return _of_norm(*args, **keywords) if fn is np.linalg.norm else None


def squared(power: Any, fn: Any, /, *args: Any, **keywords: Any) -> Any:
    """`fn(*args, **keywords) ** power`, where `power` is two."""
    size = fn(*args, **keywords)
    is_plain = len(args) > 0 and _is_plain(args[0]) and _is_plain(size)
    smooth = _smooth_square(fn, *args, **keywords) if is_plain else None
    if smooth is None:
        return size**power
    if np.ndim(size):
        return np.where(size == 0, smooth, size**power)
    return smooth if size == 0 else size**power
