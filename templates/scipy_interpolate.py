"""Splines and other interpolants, at active points and through active values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate

from ast_xform.core.records import definition
from ast_xform.dispatch.solvers import running_orders, variation, varies
from ast_xform.runtime.arithmetic import stop_gradient

from .support import inexact, own_source, spread

_PIECEWISE = own_source(interpolate.PPoly.__call__)
_BERNSTEIN = own_source(interpolate.BPoly.__call__)
_BASIS_SPLINE = own_source(interpolate.BSpline.__call__)
_THROUGH_POINTS = own_source(interpolate.make_interp_spline)
_SPLEV = own_source(interpolate.splev)
_SURFACE = own_source(interpolate.BivariateSpline.__call__)
_OUTSIDE = ("extrapolate", "zeros", "raise", "const")


def _expanded(derivative: Any, x: Any, axis: int = 0, most: Any = math.inf) -> Any:
    """`derivative(x, 0)`, by as many terms of its Taylor series as there are derivatives running.

    The axes of `x` start at `axis` in the result. Derivatives after the first `most` are zero.
    """
    x = inexact(x)
    point, step = stop_gradient(x), variation(x)
    total = derivative(point, 0)
    step = np.reshape(step, x.shape + (1,) * (np.ndim(total) - axis - x.ndim))
    power = step
    for order in range(1, min(running_orders(), most) + 1 if varies(x) else 0):
        total = total + derivative(point, order) * power
        power = power * step / (order + 1)
    return np.asarray(total)


def _combined(weights: Any, coefficients: Any, axis: int) -> Any:
    """Sum coefficients along their first axis, and put the points' axes at `axis`."""
    total = np.tensordot(weights, coefficients, 1)
    axes = np.arange(weights.ndim - 1)
    return np.moveaxis(total, axes.tolist(), (axes + axis).tolist())


@definition(interpolate.PPoly.__call__)
def _piecewise(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not (isinstance(self, interpolate.PPoly) and (varies(self.c) or varies(self.x))):
        return _expanded(lambda at, k: _PIECEWISE(self, at, nu + k, extrapolate), x, self.axis)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x, breaks, c = inexact(x), self.x, self.c
    points, sign = np.ravel(x), np.sign(breaks[-1] - breaks[0])
    if extrapolate == "periodic":
        points = breaks[0] + (points - breaks[0]) % (breaks[-1] - breaks[0])
    pieces = np.searchsorted(sign * breaks[1:-1], sign * points, "right")
    offsets = spread(points - breaks[pieces], 0, c.ndim - 1)
    total = np.zeros((x.size, *c.shape[2:]), c.dtype)
    for k in range(len(c) - nu):
        total = total * offsets + math.perm(len(c) - 1 - k, nu) * c[k, pieces]
    if not extrapolate:
        total[(points < np.min(breaks)) | (points > np.max(breaks))] = np.nan
    total = np.moveaxis(total, 0, self.axis)
    return np.reshape(total, total.shape[: self.axis] + x.shape + total.shape[self.axis + 1 :])


def _bernstein(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    return _expanded(lambda at, k: _BERNSTEIN(self, at, nu + k, extrapolate), x, self.axis)


if interpolate.BPoly.__call__ is not interpolate.PPoly.__call__:  # from SciPy 1.18
    definition(interpolate.BPoly.__call__)(_bernstein)


@definition(interpolate.BSpline.__call__)
def _basis_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if varies(self.c):
        basis = interpolate.BSpline(self.t, np.eye(len(self.c)), self.k, self.extrapolate)
        return _combined(basis(x, nu, extrapolate), self.c, self.axis)
    return _expanded(
        lambda at, k: _BASIS_SPLINE(self, at, nu + k, extrapolate), x, self.axis, self.k - nu
    )


@definition(interpolate.make_interp_spline)
def _through_points(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    """The coefficients are linear in `y`, unless the ends are given slopes or must agree."""
    y = np.asarray(y)
    if bc_type not in (None, "not-a-knot", "natural", "clamped") or not varies(y):
        return _THROUGH_POINTS(x, y, k, t, bc_type, axis, check_finite)
    spline = _THROUGH_POINTS(x, stop_gradient(y), k, t, bc_type, axis, check_finite)
    units = _THROUGH_POINTS(x, np.eye(len(x)), k, t, bc_type)
    spline.c = spline.c + np.tensordot(units.c, variation(np.moveaxis(y, axis, 0)), 1)
    return spline


@definition(interpolate.splev)
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return _SPLEV(x, tck, der, ext)
    knots, c, degree = tck
    if np.ndim(c[0]):
        return [_splev(x, (knots, row, degree), der, ext) for row in c]

    def derivative(at: Any, k: int) -> Any:
        return _SPLEV(at, tck, der + k, 1 if k and ext == 3 else ext)  # 3 holds the end values

    return _expanded(derivative, x, 0, degree - der)


@definition(interpolate.UnivariateSpline.__call__)
def _univariate(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    ext = self.ext if ext is None else _OUTSIDE.index(ext) if isinstance(ext, str) else ext
    return _splev(x, self._eval_args, nu, ext)


@definition(interpolate.BivariateSpline.__call__)
def _surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    if not any(map(varies, [np.asarray(x), np.asarray(y)])):
        return _SURFACE(self, x, y, dx, dy, grid)
    return _on_surface(x, y, (*self.tck, *self.degrees), (dx, dy), grid)


@definition(interpolate.bisplev)
def _bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    values = _on_surface(np.asarray(x), np.asarray(y), tck, (dx, dy), True)
    return values if len(values) > 1 else values[0] if values.size > 1 else values[0, 0]


def _on_surface(x: Any, y: Any, tck: Any, orders: Any, grid: bool) -> Any:
    """Points outside the knots are moved to the edge."""
    bases = []
    for points, knots, degree, order in zip((x, y), tck, tck[3:], orders):
        points = np.ravel(points) if grid else inexact(points)
        points = np.where(
            points < knots[0], knots[0], np.where(points > knots[-1], knots[-1], points)
        )
        basis = interpolate.BSpline(knots, np.eye(len(knots) - degree - 1), degree)
        bases.append(basis(points, order))
    rows = bases[0] @ np.reshape(tck[2], (bases[0].shape[-1], -1))
    return rows @ bases[1].T if grid else np.asarray(np.sum(rows * bases[1], -1))


@definition(interpolate.RegularGridInterpolator.__call__)
def _on_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    general = own_source(interpolate.RegularGridInterpolator.__call__)
    if (method or self.method) != "linear" or nu is not None:
        return general(self, xi, method, nu=nu)
    if isinstance(xi, tuple) and len(xi) > 1:
        xi = np.stack(np.broadcast_arrays(*xi), -1)
    xi = inexact(xi[0] if isinstance(xi, tuple) else xi)
    xi = np.reshape(xi, (-1, len(self.grid))) if xi.ndim == 1 else xi
    points, values = np.reshape(xi, (-1, xi.shape[-1])), np.asarray(self.values)
    corners: Any = [((), 1.0)]
    outside = np.zeros(len(points), bool)
    for grid, column in zip(self.grid, points.T, strict=True):
        outside |= (column < grid[0]) | (column > grid[-1])
        low = np.searchsorted(grid[1:-1], column, "right")
        share = (column - grid[low]) / (grid[low + 1] - grid[low]) if len(grid) > 1 else 0 * low
        sides = (low, 1 - share), (np.minimum(low + 1, len(grid) - 1), share)
        corners = [((*at, k), weight * part) for at, weight in corners for k, part in sides]
    if self.bounds_error and outside.any():
        raise ValueError("One of the requested xi is out of bounds")
    rank = values.ndim - len(self.grid) + 1
    total = sum(spread(weight, 0, rank) * values[at] for at, weight in corners)
    if self.fill_value is not None:
        total = np.where(spread(outside, 0, rank), self.fill_value, total)
    return np.reshape(total, xi.shape[:-1] + values.shape[len(self.grid) :])
