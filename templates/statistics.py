"""Moments and quantiles, and the reductions that pass over NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import declare, definition
from ast_xform.runtime.arithmetic import stop_gradient

from .reductions import count_selected, is_set
from .support import (
    ABSENT,
    as_rows,
    conj,
    count_along,
    delivered,
    inexact,
    keeping_axes,
    of_dtype,
    own_source,
    permuted,
    positions,
    squared_size,
    unwrapped,
)

# Moments


@definition(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = ABSENT,
    correction: Any = ABSENT,
) -> Any:
    if correction is not ABSENT and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    a = inexact(of_dtype(np.asarray(a), dtype))
    if mean is ABSENT or mean is None:
        mean = np.mean(a, axis, keepdims=axis is not None, where=where)
    squares = squared_size(a - mean)
    total = np.sum(squares, axis, keepdims=is_set(keepdims), where=where)
    freedom = count_selected(a, axis, keepdims, where)
    freedom = freedom - (ddof if correction is ABSENT else correction)
    freedom = max(freedom, 0) if np.ndim(freedom) == 0 else np.maximum(freedom, 0)
    return delivered(of_dtype(total / freedom, dtype), out)


def _root_of(fn: Any, variance: Any) -> None:
    def squared(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **options: Any
    ) -> Any:
        return variance(a, axis, dtype, None, *rest, **options)

    def deviation(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **options: Any
    ) -> Any:
        return delivered(_root(squared(a, axis, dtype, None, *rest, **options)), out)

    declare(fn, definition=deviation, squared=squared)


def _root(square: Any) -> Any:
    """The square root of a sum of squares, whose slope at zero is taken as zero, as for `abs`."""
    is_zero = square == 0
    return np.sqrt(square + is_zero) - is_zero


_root_of(np.std, np.var)
_root_of(np.nanstd, np.nanvar)


@definition(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        scale = mean.dtype.type(count_along(a, axis))
    else:
        a, weights = inexact(a), _laid_along(np.asarray(weights), a, axis)
        weights = of_dtype(weights, np.result_type(a, weights))
        scale = np.sum(weights, axis, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (mean, unwrapped(np.full(np.shape(mean), scale))) if returned else mean


def _laid_along(weights: Any, a: Any, axis: Any) -> Any:
    axes = positions(axis, a.ndim)
    if weights.ndim == a.ndim and (len(axes) < a.ndim or axes == sorted(axes)):
        axes = list(range(a.ndim))
    if weights.shape != tuple([a.shape[k] for k in axes]):
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
    ordered = permuted(weights, [axes.index(k) for k in sorted(axes)])
    index = tuple([slice(None) if k in axes else None for k in range(a.ndim)])
    return ordered if len(axes) == a.ndim else ordered[index]


def _variables(m: Any, rowvar: bool) -> Any:
    if np.ndim(m) > 2:
        raise ValueError("the input has more than 2 dimensions")
    rows = np.atleast_2d(m)
    rows = of_dtype(rows, np.result_type(rows, np.float64))
    return rows if rowvar or np.ndim(m) == 1 else rows.T


@definition(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        rows = np.concatenate([rows, _variables(y, rowvar or np.shape(y)[0] == 1)])
    centred = rows - np.mean(rows, 1, keepdims=True)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    return np.squeeze(centred @ conj(centred.T) / max(freedom, 0))


@definition(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = np.cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(np.real(np.diag(c)))
    c = c / deviations[:, None] / deviations
    return c if c.dtype.kind == "c" else c + stop_gradient(np.clip(c, -1, 1) - c)


# Quantiles

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _quantiles(rows: Any, q: Any, method: str, skips_nan: bool) -> Any:
    """The quantiles of each row, along a new first axis."""
    ordered = np.sort(rows)
    last = rows.shape[-1] - 1
    if skips_nan:
        last = np.maximum(last - np.sum(np.isnan(rows), -1, keepdims=True), 0)
    place = np.broadcast_to(q * last, (*rows.shape[:-1], len(q)))
    below = np.rint(place) if method == "nearest" else np.floor(place)
    if method == "linear":  # a quantile at a sample has the slope of the gap above it
        above = np.minimum(below + 1, last)
    else:
        above = below if method in ("lower", "nearest") else np.ceil(place)
    low = np.take_along_axis(ordered, below.astype(np.intp), -1)
    found = np.take_along_axis(ordered, above.astype(np.intp), -1)
    if method in ("linear", "midpoint"):
        low, high = inexact(low), inexact(found)
        share = of_dtype(place - below, low.dtype) if method == "linear" else 0.5
        found = low + (high - low) * share
    if not skips_nan and rows.dtype.kind == "f":
        found = np.where(np.isnan(ordered[..., -1:]), np.nan, found)
    return np.moveaxis(found, -1, 0)


def _quantile(fn: Any, whole: int, skips_nan: bool) -> None:
    in_numpy = own_source(fn)

    @definition(fn)
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        if method not in _METHODS:
            return in_numpy(a, q, axis, method=method, keepdims=keepdims)
        a, shares = np.asarray(a), np.ravel(q) / whole
        if not np.all((shares >= 0) & (shares <= 1)):
            raise ValueError("the quantiles are out of range")
        found = _quantiles(as_rows(a, axis), shares, method, skips_nan)
        if method in ("linear", "midpoint") and type(q) not in (int, float):
            found = of_dtype(found, np.result_type(found, np.asarray(q)))
        found = np.reshape(found, (*np.shape(q), *found.shape[1:]))
        return keeping_axes(unwrapped(found), a, axis, keepdims)


_quantile(np.quantile, 1, skips_nan=False)
_quantile(np.percentile, 100, skips_nan=False)
_quantile(np.nanquantile, 1, skips_nan=True)
_quantile(np.nanpercentile, 100, skips_nan=True)


@definition(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = inexact(a)
    ordered = np.sort(as_rows(a, axis))
    n = ordered.shape[-1]
    middle = np.mean(ordered[..., (n - 1) // 2 : n // 2 + 1], -1)
    middle = np.where(np.any(np.isnan(ordered[..., -1:]), -1), np.nan, middle)
    return keeping_axes(unwrapped(middle), a, axis, keepdims)


@definition(np.nanmedian)
def _nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.nanquantile(a, 0.5, axis, method="midpoint", keepdims=keepdims)


# Passing over NaN


def _replacing_nan(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _with_neutral(fn: Any, plain: Any, neutral: int) -> None:
    @definition(fn)
    def skipping(a: Any, *rest: Any, **options: Any) -> Any:
        return plain(_replacing_nan(a, neutral), *rest, **options)


_with_neutral(np.nansum, np.sum, 0)
_with_neutral(np.nanprod, np.prod, 1)
_with_neutral(np.nancumsum, np.cumsum, 0)
_with_neutral(np.nancumprod, np.cumprod, 1)


def _with_worst(fn: Any, plain: Any, worst: float) -> None:
    @definition(fn)
    def skipping(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = plain(_replacing_nan(a, worst), axis, keepdims=keepdims)
        if found.dtype.kind not in "fc":
            return found
        return unwrapped(np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, found))


_with_worst(np.nanmax, np.max, -np.inf)
_with_worst(np.nanmin, np.min, np.inf)


@definition(np.nanmean)
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    return np.mean(a, axis, dtype, out, keepdims, where=~np.isnan(a))


@definition(np.nanvar)
def _nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    known = ~np.isnan(a)
    found = np.var(_replacing_nan(a, 0), axis, dtype, None, ddof, keepdims, where=known)
    enough = np.sum(known, axis, keepdims=is_set(keepdims)) > ddof
    return delivered(unwrapped(np.where(enough, found, np.nan)), out)
