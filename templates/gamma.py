"""The gamma function and its logarithm's derivatives, in plain arithmetic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import elementwise

from .support import real

_SHIFT = 10  # the asymptotic series reach double precision from here on
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_DIGAMMA_TERMS = tuple(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))


def _series(terms: Any, t: Any) -> Any:
    """`terms[0] * t + terms[1] * t**2 + ...`"""
    total = 0.0
    for term in terms[::-1]:
        total = (total + term) * t
    return total


def _reflected(x: Any) -> Any:
    """Which arguments are reflected, the argument to use, and the angle of the correction."""
    is_left = real(x) < 0
    angle = np.pi * np.where(is_left, x - np.rint(real(x)), 0.5)
    return is_left, np.where(is_left, 1 - x, x), angle


def digamma(x: Any) -> Any:
    is_left, z, angle = _reflected(x)
    far = z + _SHIFT
    near = sum([1 / (z + k) for k in tuple(range(_SHIFT))])
    right = np.log(far) - 0.5 / far - _series(_DIGAMMA_TERMS, 1 / (far * far)) - near
    return right - np.where(is_left, np.where(angle == 0, np.nan, np.pi / np.tan(angle)), 0)


def trigamma(x: Any) -> Any:
    is_left, z, angle = _reflected(x)
    far = z + _SHIFT
    near = sum([1 / ((z + k) * (z + k)) for k in tuple(range(_SHIFT))])
    right = (1 + 0.5 / far + _series(_BERNOULLI, 1 / (far * far))) / far + near
    return np.where(is_left, np.square(np.pi / np.sin(angle)) - right, right)[()]


def gamma_sign(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)


@elementwise(math.lgamma)
def _lgamma(y: Any, a: Any) -> Any:
    return digamma(a)


@elementwise(math.gamma)
def _gamma(y: Any, a: Any) -> Any:
    return y * digamma(a)
