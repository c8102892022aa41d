"""Running totals, differences and sums over samples."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, linear, loops

from .support import (
    ABSENT,
    along,
    along_lanes,
    delivered,
    inexact,
    of_dtype,
    on_axis,
    part,
    position,
    positions,
    spread,
    unflattened,
    with_extent,
)


def scanned(step: Any, a: Any, axis: int, dtype: Any) -> Any:
    """The running results of a binary function along an axis."""

    def lane(totals: Any, values: Any) -> None:
        if len(values):
            total = totals[0]
            for i in range(1, len(values)):
                total = step(total, values[i])
                totals[i] = total

    out = a.astype(dtype)
    if axis % out.ndim == out.ndim - 1:
        along_lanes(lane, axis, out, out)
    else:  # whole rows at a time
        for i in range(1, out.shape[axis]):
            out[along(axis, i)] = step(out[along(axis, i - 1)], out[along(axis, i)])
    return out


def widened(dtype: Any) -> Any:
    """The dtype in which NumPy sums and multiplies."""
    return np.dtype(np.int64 if dtype.kind in "bi" else np.uint64 if dtype.kind == "u" else dtype)


def _running(fn: Any, step: Any) -> None:
    @loops(fn)
    def running(a: Any, axis: Any = None) -> Any:
        a, at = on_axis(a, axis)
        return scanned(step, a, at, widened(a.dtype))

    @definition(fn)
    def with_options(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return delivered(of_dtype(fn(of_dtype(np.asarray(a), dtype), axis), dtype), out)


_running(np.cumsum, op.add)
_running(np.cumprod, op.mul)


def _from_the_end(fn: Any, a: Any, axis: int) -> Any:
    return np.flip(fn(np.flip(a, axis), axis), axis)


@linear(np.cumsum)
def _cumsum(dy: Any, a: Any, axis: Any = None) -> Any:
    return unflattened(_from_the_end(np.cumsum, dy, axis or 0), a)


def products_before(a: Any, axis: int) -> Any:
    """For each element, the product of those that come before it along an axis."""
    out = np.ones(a.shape, a.dtype)
    out[along(axis, slice(1, None))] = np.cumprod(part(a, axis, None, -1), axis)
    return out


@adjoint(np.cumprod)
def _cumprod(dy: Any, y: Any, a: Any, axis: Any = None) -> Any:
    factors, at = on_axis(a, axis)
    if np.all(np.absolute(y) > np.finfo(y.dtype).tiny) and np.all(np.isfinite(y)):
        found = _from_the_end(np.cumsum, dy * y, at) / factors
    else:  # without dividing by a factor
        carried = np.array(dy)
        for i in range(factors.shape[at] - 1, 0, -1):
            carried[along(at, i - 1)] += carried[along(at, i)] * factors[along(at, i)]
        found = carried * products_before(factors, at)
    return unflattened(found, a)


def _cumulative(fn: Any, plain: Any, initial: int) -> None:
    @definition(fn)
    def running(x: Any, /, *, axis: Any = None, include_initial: bool = False) -> Any:
        x = np.atleast_1d(x)
        if axis is None and x.ndim > 1:
            raise ValueError("for arrays with more than one dimension `axis` is required")
        at = position(axis or 0, x.ndim)
        totals = plain(x, at)
        if not include_initial:
            return totals
        first = np.full(with_extent(x.shape, at, 1), initial, totals.dtype)
        return np.concatenate([first, totals], at)


_cumulative(np.cumulative_sum, np.cumsum, 0)
_cumulative(np.cumulative_prod, np.cumprod, 1)


@definition(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or a.ndim == 0:
        raise ValueError("diff needs a non-negative order, and at least one dimension")
    at = position(axis, a.ndim)
    if prepend is not ABSENT or append is not ABSENT:
        pieces = [np.asarray(piece) for piece in (prepend, a, append) if piece is not ABSENT]
        edge = with_extent(a.shape, at, 1)
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in pieces], at)
    for _ in range(n):
        later, earlier = part(a, at, 1, None), part(a, at, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@definition(np.ediff1d)
def _ediff1d(ary: Any) -> Any:
    flat = np.ravel(ary)
    return flat[1:] - flat[:-1]


def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """The slope at each sample of the parabola through it and its neighbours."""
    if f.shape[axis] < edge_order + 1:
        raise ValueError("the array is too small to calculate a numerical gradient")
    rises, out = np.diff(f, 1, axis), np.empty(f.shape, f.dtype)
    if np.ndim(spacing) == 0:
        chords, first, last = rises / spacing, 0.5, 0.5
        inner = (part(f, axis, 2, None) - part(f, axis, None, -2)) / (2.0 * spacing)
    else:
        if np.shape(spacing) != (f.shape[axis],):
            raise ValueError("distances must be scalars, or match the length of their dimension")
        steps = np.diff(inexact(spacing))
        share = steps[:-1] / (steps[:-1] + steps[1:])
        chords = rises / spread(steps, axis, f.ndim)
        inner = part(chords, axis, None, -1) + spread(share, axis, f.ndim) * np.diff(
            chords, 1, axis
        )
        first, last = (share[0], 1 - share[-1]) if edge_order == 2 else (0.5, 0.5)
    out[along(axis, slice(1, -1))] = inner
    for end, beside, weight in ((0, 1, first), (-1, -2, last)):
        chord = chords[along(axis, end)]
        if edge_order == 2:
            chord = chord + weight * (chord - chords[along(axis, beside)])
        out[along(axis, end)] = chord
    return out


@definition(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = inexact(f)
    axes, spacings = positions(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    found = [_slopes(f, spacing, k, edge_order) for k, spacing in zip(axes, spacings)]
    return found[0] if len(found) == 1 else tuple(found)


def trapezia(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """The area under each pair of neighbouring samples."""
    at = position(axis, y.ndim)
    if x is not None:
        dx = spread(np.diff(x), at, y.ndim) if np.ndim(x) == 1 else np.diff(x, 1, axis)
    return dx * (part(y, at, 1, None) + part(y, at, None, -1)) / 2.0


@definition(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(trapezia(np.asarray(y), x, dx, axis), axis)


@definition(np.unwrap)
def _unwrap(p: Any, *, axis: int = -1) -> Any:
    out = np.array(inexact(p))
    steps = np.diff(out, 1, axis)
    turns = np.sign(steps) * np.ceil(np.absolute(steps) / (2 * np.pi) - 0.5)
    out[along(axis % out.ndim, slice(1, None))] -= 2 * np.pi * np.cumsum(turns, axis)
    return out
