"""Elementwise functions that are short formulas in simpler ones, and the parts of a complex."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.core.records import definition, elementwise, linear, loops, result
from ast_xform.core.types import Array, numeric, sample
from ast_xform.runtime.arithmetic import cast, stop_gradient

from .support import ABSENT, always, delivered, inexact, operand, unwrapped

DEGREE, RADIAN, LN2 = math.pi / 180, 180 / math.pi, math.log(2.0)


# Angles


def _scaling(factor: float, in_math: Any, *ufuncs: Any) -> None:
    @elementwise(in_math, *ufuncs, singular=False)
    def partial(y: Any, a: Any) -> Any:
        return factor

    @loops(*ufuncs)
    def scaled(a: Any) -> Any:
        return np.multiply(a, factor)

    @loops(in_math)
    def scaled_float(a: Any) -> Any:
        return float(a) * factor


_scaling(DEGREE, math.radians, np.radians, np.deg2rad)
_scaling(RADIAN, math.degrees, np.degrees, np.rad2deg)


@elementwise(np.sinc, singular=False)
def _sinc(y: Any, x: Any) -> Any:
    # The quotient cancels near zero, where the series takes over.
    near, t = np.absolute(x) < 0.02, np.pi * x
    series = np.pi * t * (-1 / 3 + t * t * (1 / 30 + t * t * (-1 / 840 + t * t / 45360)))
    return np.where(near, series, (np.cos(t) - y) / np.where(near, 1.0, x))


@loops(np.sinc)
def _sinc_loops(x: Any) -> Any:
    t = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(t) / t


# Complex numbers


@result(np.real, np.imag, view=True, safe=always)
def _part_type(val: Any) -> Any:
    whole = numeric(val)
    found: Any = replace(whole, dtype=np.asarray(np.real(sample(whole))).dtype)
    is_strided = isinstance(found, Array) and found.dtype != whole.dtype
    return replace(found, contiguous=False) if is_strided else found


@linear(np.real)
def _real(dy: Any, val: Any) -> Any:
    return dy + 0j if np.iscomplexobj(val) else dy


@linear(np.imag)
def _imag(dy: Any, val: Any) -> Any:
    return -1j * dy if np.iscomplexobj(val) else 0 * dy


@loops(np.real)
def _real_loops(val: Any) -> Any:
    return val.view(np.finfo(val.dtype).dtype)[..., ::2] if np.iscomplexobj(val) else val


@loops(np.imag)
def _imag_loops(val: Any) -> Any:
    return np.real(-1j * val) if np.iscomplexobj(val) else unwrapped(np.zeros_like(val))


@linear(np.conjugate, elementwise=True)
def _conjugate(dy: Any, a: Any) -> Any:
    return np.conjugate(dy)


@loops(np.conjugate)
def _conjugate_loops(a: Any) -> Any:
    return np.real(a) - 1j * np.imag(a) if np.iscomplexobj(a) else np.multiply(a, 1)


@definition(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = operand(z)
    is_complex = np.iscomplexobj(z)
    angle = np.arctan2(np.imag(z), np.real(z)) if is_complex else np.arctan2(0, stop_gradient(z))
    return angle * RADIAN if deg else angle


@definition(np.real_if_close)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return np.real(a) if np.all(np.absolute(np.imag(a)) < limit) else a


# Steps and bounds


@definition(np.clip)
def _clip(
    a: Any,
    a_min: Any = ABSENT,
    a_max: Any = ABSENT,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (a_min is ABSENT) != (a_max is ABSENT):
        raise TypeError("clip() needs both of 'a_min' and 'a_max', or neither")
    if a_min is not ABSENT and (min is not None or max is not None):
        raise ValueError("passing `min` or `max` along with `a_min` and `a_max` is forbidden")
    low, high = (min, max) if a_min is ABSENT else (a_min, a_max)
    a = unwrapped(np.asarray(a))
    raised = np.positive(a) if low is None else np.maximum(a, low)
    return delivered(raised if high is None else np.minimum(raised, high), out)


@elementwise(np.heaviside, singular=False, selects=True)
def _heaviside(y: Any, a: Any, b: Any) -> Any:
    return None, a == 0


@loops(np.heaviside)
def _heaviside_loops(a: Any, b: Any) -> Any:
    return unwrapped(np.where(a == 0, b, np.maximum(np.sign(a * 1.0), 0.0)))


@definition(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.array(x) if copy else np.asarray(x)
    if x.dtype.kind == "c":
        for half in (np.real(x), np.imag(x)):
            np.nan_to_num(half, False, nan, posinf, neginf)
    elif x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        special = np.where(np.isnan(x), nan, np.where(x > 0, high, low))
        x[...] = np.where(np.isfinite(x), x, special)
    return unwrapped(x)


# Powers of two


@elementwise(np.logaddexp2)
def _logaddexp2(y: Any, a: Any, b: Any) -> Any:
    return 1 / (1 + np.exp2(b - a)), 1 / (1 + np.exp2(a - b))


@loops(np.logaddexp2)
def _logaddexp2_loops(a: Any, b: Any) -> Any:
    return np.logaddexp(a * LN2, b * LN2) / LN2


@elementwise(np.ldexp, math.ldexp)
def _ldexp(y: Any, a: Any, b: Any) -> Any:
    return np.exp2(b * 1.0), None


@elementwise(np.nextafter, math.nextafter, singular=False)
def _nextafter(y: Any, a: Any, b: Any) -> Any:
    return 1, None


@definition(np.frexp)
def _frexp(a: Any, /) -> Any:
    exponent = np.frexp(stop_gradient(a), order="K")[1]
    return np.ldexp(a, -exponent), exponent


@definition(np.modf)
def _modf(a: Any, /) -> Any:
    a = unwrapped(inexact(a))
    whole = np.trunc(a)
    return np.copysign(np.where(np.isinf(a), 0, a - whole), a), whole


@definition(np.divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@definition(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return cast(x, dtype) if copy or x.dtype != dtype else x
