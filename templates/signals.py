"""Interpolation, convolution and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, linear, loops
from ast_xform.runtime.arithmetic import add_at

from .support import conj, of_dtype, own_source, unflattened, unwrapped

# Interpolation


def _segments(x: Any, xp: Any) -> Any:
    """For each point: the knots around it, how far it lies between them, and one over their gap.

    Beyond the ends, both knots are the nearest one.
    """
    after = np.searchsorted(xp, x, "right")
    low, high = np.maximum(after - 1, 0), np.minimum(after, len(xp) - 1)
    inverse = np.where(low == high, 0.0, 1.0 / np.where(low == high, 1, xp[high] - xp[low]))
    return low, high, np.where(low == high, 0.0, (x - xp[low]) * inverse), inverse


@loops(np.interp)
def _interp_loops(x: Any, xp: Any, fp: Any) -> Any:
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) == 0:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    fp = of_dtype(fp, np.result_type(fp, float))
    low, high, share, _ = _segments(unwrapped(x), xp)
    between = np.where(share == 0, fp[low], fp[low] + share * (fp[high] - fp[low]))
    return unwrapped(np.where(np.isnan(x), np.nan, between))


@adjoint(np.interp, selects=True)
def _interp(dy: Any, y: Any, x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asarray(xp), np.asarray(fp)
    low, high, share, inverse = _segments(unwrapped(np.asarray(x)), xp)
    dx = dy * (fp[high] - fp[low]) * inverse
    dxp, dfp = np.zeros(len(xp), dx.dtype), np.zeros(len(xp), dx.dtype)
    for knots, weight in ((low, 1 - share), (high, unwrapped(share))):
        add_at(dxp, knots, -dx * weight)
        add_at(dfp, knots, dy * weight)
    return dx, dxp, dfp


@definition(np.interp)
def _interp_with_options(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = np.asarray(x), np.asarray(xp), np.asarray(fp)
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period = abs(period)
        order = np.argsort(xp % period)
        knots, fp = (xp % period)[order], fp[order]
        knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        return np.interp(x % period, knots, np.concatenate([fp[-1:], fp, fp[:1]]))
    y = np.interp(x, xp, fp)
    y = y if left is None else np.where(x < xp[0], left, y)
    return unwrapped(y if right is None else np.where(x > xp[-1], right, y))


# Convolution


def _window(n: Any, m: Any, mode: str) -> Any:
    """Where a mode's result starts in the full convolution, and its length."""
    short, long = min(n, m), max(n, m)
    if mode == "full":
        return 0, n + m - 1
    if mode not in ("same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    return ((short - 1) // 2, long) if mode == "same" else (short - 1, long - short + 1)


@loops(np.convolve)
def _convolve_loops(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim > 1 or v.ndim > 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("the arguments must be vectors, and not empty")
    start, length = _window(len(a), len(v), mode)
    out = np.zeros(length, np.result_type(a, v))
    if length < min(len(a), len(v)):
        backward = v[::-1].copy()
        for k in range(length):  # only in "valid" mode, where the shorter one overlaps wholly
            i, j = max(start + k - len(v) + 1, 0), max(len(v) - 1 - start - k, 0)
            out[k] = a[i : i + start + 1] @ backward[j : j + start + 1]
    elif len(v) <= len(a):
        _add_shifts(out, a, v, start)
    else:
        _add_shifts(out, v, a, start)
    return out


def _add_shifts(out: Any, signal: Any, taps: Any, start: Any) -> None:
    for k in range(len(taps)):
        low, high = max(k - start, 0), min(k - start + len(signal), len(out))
        out[low:high] += taps[k] * signal[low + start - k : high + start - k]


def _through_convolution(dy: Any, n: Any, other: Any, mode: str) -> Any:
    other = np.atleast_1d(other)
    start, length = _window(n, len(other), mode)
    if mode == "valid" and len(other) <= n:
        return np.convolve(dy, other[::-1])
    if mode == "valid":
        return np.convolve(dy, other[::-1], "valid")
    full = np.zeros(n + len(other) - 1, dy.dtype)
    full[start : start + length] = dy
    return np.convolve(full, other[::-1], "valid")


@linear(np.convolve, wrt=0)
def _convolve_first(dy: Any, a: Any, v: Any, mode: str = "full") -> Any:
    return unflattened(_through_convolution(dy, np.size(a), v, mode), a)


@linear(np.convolve, wrt=1)
def _convolve_second(dy: Any, a: Any, v: Any, mode: str = "full") -> Any:
    return unflattened(_through_convolution(dy, np.size(v), a, mode), v)


@definition(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.asarray(a), conj(np.asarray(v))
    if mode == "same" and len(a) < len(v):  # the window is centred from the other end
        return np.convolve(a[::-1], v, mode)[::-1].copy()
    return np.convolve(a, v[::-1], mode)


# Polynomials

_numpy_polyval = own_source(np.polyval)


@definition(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        return _numpy_polyval(p, x)
    p, x = np.asarray(p), np.asarray(x)
    y = unwrapped(np.zeros(x.shape, np.result_type(p, x)))
    for coefficient in p:
        y = y * x + coefficient
    return y


@definition(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    out = np.empty((len(x), count), np.result_type(x, np.intp))
    power = np.ones(len(x), out.dtype)
    for k in range(count):
        out[:, k if increasing else count - 1 - k] = power
        power = power * x
    return out
