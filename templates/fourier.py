"""Discrete Fourier transforms. Each is linear, and its matrix is symmetric."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, loops, result
from ast_xform.core.types import Array, NotStaticError, Size, as_axes, as_extent, least, sample

from .support import along, array_type, part, positions, real, spread, with_extent


def _resized(values: Any, length: Any, axis: int) -> Any:
    """Cut or padded with zeros along an axis."""
    out = np.zeros(with_extent(values.shape, axis, length), values.dtype)
    shared = min(length, values.shape[axis])
    out[along(axis, slice(None, shared))] = part(values, axis, None, shared)
    return out


def _one_axis(fn: Any, kind: str, transform: Any) -> None:
    """Register a transform, whose transpose applies the complex `transform`."""

    @result(fn)
    def type_(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        shape = array_type(a, 1).shape
        (at,) = as_axes(axis, len(shape))
        if kind == "from real" and a.dtype.kind == "c":
            raise NotStaticError("a real transform is given complex values")
        size: Any = shape[at] if n is None else as_extent(n)
        if kind == "from real" or (kind == "to real" and n is None):
            bound = least(size) // 2 + 1 if kind == "from real" else max(2 * least(size) - 2, 0)
            size = bound if isinstance(size, int) else Size(bound)
        return Array(fn(sample(a), 2).dtype, with_extent(shape, at, size), len(shape) < 2)

    @linear(fn)
    def transpose(dy: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        at = axis % dy.ndim
        given = np.shape(a)[at]
        if kind == "to real":  # each bin but the first and the middle stands for two
            bins, length = np.arange(given), dy.shape[at]
            count = np.where(bins == 0, 1, 1 + np.sign(length - 2 * bins))
            return _resized(transform(dy, None, at, norm), given, at) * spread(count, at, dy.ndim)
        found = transform(dy, given if n is None else n, at, norm)
        found = found if n is None else _resized(found, given, at)
        return real(found) if kind == "from real" else found


def _many_axes(fn: Any, last: Any, others: Any, default_axes: Any, last_goes_last: bool) -> None:
    @definition(fn)
    def transform(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Any:
        a = np.asarray(a)
        if axes is None:
            axes = tuple(range(-(a.ndim if s is None else len(s)), 0))
        if s is not None and len(s) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        sizes = [None] * len(axes) if s is None else s
        steps = [(others, n, axis) for n, axis in zip(sizes[:-1], axes[:-1])]
        final = [(last, sizes[-1], axes[-1])]
        for step, n, axis in steps + final if last_goes_last else final + steps[::-1]:
            a = step(a, a.shape[axis] if n is not None and n == -1 else n, axis, norm)
        return a


def register(module: Any) -> None:
    """The transforms of `np.fft`, or of a module with the same functions."""
    forward, back = module.fft, module.ifft
    _one_axis(forward, "complex", forward)
    _one_axis(back, "complex", back)
    _one_axis(module.rfft, "from real", forward)
    _one_axis(module.irfft, "to real", back)
    for name, others in (("fft", forward), ("ifft", back), ("rfft", forward), ("irfft", back)):
        for suffix, axes in (("2", (-2, -1)), ("n", None)):
            fn = getattr(module, name + suffix)
            _many_axes(fn, getattr(module, name), others, axes, last_goes_last=name == "irfft")


register(np.fft)


def _centring(fn: Any, sign: int) -> None:
    @definition(fn)
    def shifted(x: Any, axes: Any = None) -> Any:
        x = np.asarray(x)
        chosen = tuple(positions(axes, x.ndim))
        return np.roll(x, tuple([sign * (x.shape[k] // 2) for k in chosen]), chosen)


_centring(np.fft.fftshift, 1)
_centring(np.fft.ifftshift, -1)


@loops(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    return ((np.arange(n) + n // 2) % n - n // 2) * (1.0 / (n * d))


@loops(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
