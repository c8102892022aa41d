"""Convolution in any number of dimensions, and linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from ast_xform.core.records import adjoint, definition, linear, result
from ast_xform.core.types import Array, NotStaticError, Size

from .support import array_type, conj, part, position


@result(signal.convolve)
def _convolve_type(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    shape, dtype = array_type(in1, 1).shape, np.result_type(in1.dtype, array_type(in2, 1).dtype)
    if not in1.dtype == in2.dtype == np.float64:
        raise NotStaticError("the dtype of a convolution depends on its method")
    return Array(dtype, shape if mode == "same" else (Size(),) * len(shape), False)


def _transposed(dy: Any, shape: Any, other: Any) -> Any:
    """Lay the cotangent in the full convolution, of which each mode is the middle."""
    other = np.asarray(other)
    full = np.zeros([m + n - 1 for m, n in zip(shape, other.shape)], dy.dtype)
    starts = [(whole - kept) // 2 for whole, kept in zip(full.shape, dy.shape)]
    full[tuple([slice(start, start + n) for start, n in zip(starts, dy.shape)])] = dy
    return signal.convolve(full, np.flip(other), "valid")


@linear(signal.convolve, wrt=0)
def _first(dy: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _transposed(dy, np.shape(in1), in2)


@linear(signal.convolve, wrt=1)
def _second(dy: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _transposed(dy, np.shape(in2), in1)


@definition(signal.fftconvolve, signal.oaconvolve)
def _by_transform(in1: Any, in2: Any, mode: str = "full") -> Any:
    return signal.convolve(in1, in2, mode, "fft")


@definition(signal.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return signal.convolve(in1, np.flip(conj(np.asarray(in2))), mode, method)


_BOUNDARIES: dict[str, Any] = {
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}


def _planar(fn: Any, correlates: bool) -> None:
    @definition(fn)
    def planar(
        in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Any:
        image, kernel = np.asarray(in1), np.asarray(in2)
        if image.ndim != 2 or kernel.ndim != 2 or mode not in ("full", "same", "valid"):
            raise ValueError("the inputs must be 2-D, and the mode 'full', 'same' or 'valid'")
        if mode != "valid":
            widths = [
                (n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in kernel.shape
            ]
            widths = [pair[::-1] for pair in widths] if correlates else widths
            if boundary in ("fill", "pad"):
                image = np.pad(image, widths, constant_values=fillvalue)
            else:
                image = np.pad(image, widths, _BOUNDARIES[boundary])
        return (signal.correlate if correlates else signal.convolve)(image, kernel, "valid")


_planar(signal.convolve2d, correlates=False)
_planar(signal.correlate2d, correlates=True)


@result(signal.lfilter)
def _lfilter_type(b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    if np.result_type(*[array_type(part, 1).dtype for part in (b, a, x)]) != np.float64:
        raise NotStaticError("a filter is not of float64")
    return Array(np.dtype(np.float64), x.shape, False)


@adjoint(signal.lfilter)
def _lfilter(dy: Any, y: Any, b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    """From `a * y = b * x`, where `*` is causal convolution."""
    at, backward = position(axis, y.ndim), np.flip(dy, axis)
    residual = np.flip(signal.lfilter([1.0], a, backward, at), at)

    def against(values: Any, taps: Any) -> Any:
        n = y.shape[at]
        lags = [min(k, n) for k in range(np.size(taps))]
        sums = [np.sum(part(residual, at, k, None) * part(values, at, None, n - k)) for k in lags]
        return np.reshape(np.array(sums), np.shape(taps))

    dx = np.flip(signal.lfilter(b, a, backward, at), at)
    return against(np.asarray(x), b), -against(y, a), dx


@definition(signal.lfilter)
def _with_state(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The state is what earlier samples still add to `b * x - a * y`, once `a[0]` is one."""
    if zi is None:
        return signal.lfilter(b, a, x, axis)
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    b, a, x = b / a[0], a / a[0], np.moveaxis(np.asarray(x), axis, -1)
    count, order = x.shape[-1], max(len(a), len(b)) - 1
    state = np.broadcast_to(np.moveaxis(np.asarray(zi), axis, -1), (*x.shape[:-1], order))

    def extended(values: Any) -> Any:
        return np.pad(values, [(0, 0)] * (x.ndim - 1) + [(0, count + order - values.shape[-1])])

    driven = signal.lfilter(b, [1.0], extended(x)) + extended(state)
    y = signal.lfilter([1.0], a, driven[..., :count])
    final = (driven - signal.lfilter(a, [1.0], extended(y)))[..., count:]
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@definition(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for k, section in enumerate(np.atleast_2d(sos)):
        x = signal.lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[k])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))
