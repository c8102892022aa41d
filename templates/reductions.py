"""Reductions along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, linear, loops, result
from ast_xform.core.types import NotStaticError, as_axes, least, numeric, sample, value_of

from .scans import products_before, widened
from .support import (
    ABSENT,
    along,
    as_rows,
    count_along,
    delivered,
    for_each,
    inexact,
    keeping_axes,
    of_dtype,
    permuted,
    positions,
    unwrapped,
)


def _register_reduction(fn: Any, *, needs_elements: bool = False, constant: bool = False) -> None:
    def safe(a: Any, axis: Any, keepdims: Any) -> bool:
        return not needs_elements or all(map(least, numeric(a).shape))

    @result(fn, safe=safe, constant=constant)
    def reduced(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        shape = numeric(a).shape
        axes = as_axes(axis, len(shape))
        if not isinstance(keepdims, bool):
            raise NotStaticError("keepdims is not a constant")
        kept = [1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes]
        return value_of(fn(sample(numeric(a))).dtype, kept, len(kept) < 2)


_fn: Any
for _fn in (np.sum, np.prod):
    _register_reduction(_fn)
for _fn in (np.max, np.min):
    _register_reduction(_fn, needs_elements=True)
for _fn in (np.any, np.all):
    _register_reduction(_fn, constant=True)


def with_kept_axes(reduced: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """The result of a reduction of `a`, shaped to broadcast against `a`."""
    if (keepdims is not ABSENT and keepdims) or np.ndim(reduced) == 0:
        return reduced
    axes = positions(axis, np.ndim(a))
    leading = axes == list(range(len(axes)))
    return reduced if leading else np.expand_dims(reduced, axes)


@linear(np.sum)
def _sum(dy: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.broadcast_to(with_kept_axes(dy, a, axis, keepdims), np.shape(a))


@adjoint(np.max, np.min, selects=True)
def _extreme(dy: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    winners = np.equal(a, with_kept_axes(y, a, axis, keepdims))
    share = dy / np.sum(winners, axis=axis, keepdims=keepdims)
    return np.where(winners, with_kept_axes(share, a, axis, keepdims), 0)


def _products_of_others(a: Any, axis: int) -> Any:
    return products_before(a, axis) * np.flip(products_before(np.flip(a, axis), axis), axis)


@adjoint(np.prod)
def _prod(dy: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The product of the other elements needs no division, so it is right at a zero."""
    a = np.asarray(a)
    axes = positions(axis, a.ndim)
    if len(axes) == 1:
        return with_kept_axes(dy, a, axis, keepdims) * _products_of_others(a, axes[0])
    rows = as_rows(a, axis)
    others = _products_of_others(rows, rows.ndim - 1)
    order = [k for k in range(a.ndim) if k not in axes] + axes
    others = np.reshape(others, tuple([a.shape[k] for k in order]))
    others = permuted(others, [order.index(k) for k in range(a.ndim)])
    return with_kept_axes(dy, a, axis, keepdims) * others


def _multiply_out(product: Any, values: Any) -> None:
    total = product[0]
    for value in values:
        total = total * value
    product[0] = total


@loops(np.prod)
def _prod_loops(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    axes = positions(axis, a.ndim)
    if len(axes) == 1 and axes[0] < a.ndim - 1:  # whole rows at a time
        out = np.ones(a.shape[: axes[0]] + a.shape[axes[0] + 1 :], widened(a.dtype))
        for i in range(a.shape[axes[0]]):
            out *= a[along(axes[0], i)]
        return keeping_axes(out, a, axis, keepdims)
    rows = as_rows(a, axis)
    out = np.ones((*rows.shape[:-1], 1), widened(a.dtype))
    for_each(_multiply_out, rows.ndim - 1, out, rows)
    return keeping_axes(unwrapped(out[..., 0]), a, axis, keepdims)


# The remaining options. NumPy's own code passes them all, with a marker for those not given.


def is_set(option: Any) -> bool:
    return option is not ABSENT and bool(option)


def selects_some(where: Any) -> bool:
    return where is not ABSENT and where is not True


def _masked(a: Any, where: Any, neutral: Any) -> Any:
    if not selects_some(where):
        return a
    return np.where(np.broadcast_to(where, a.shape), a, a.dtype.type(neutral))


def _accumulating(fn: Any, combine: Any, neutral: int) -> None:
    @definition(fn)
    def with_options(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        a = _masked(of_dtype(np.asarray(a), dtype), where, neutral)
        total = of_dtype(fn(a, axis, keepdims=is_set(keepdims)), dtype)
        if initial is not ABSENT and initial is not None:
            total = combine(total, total.dtype.type(initial))
        return delivered(total, out)


_accumulating(np.sum, np.add, 0)
_accumulating(np.prod, np.multiply, 1)


def _extreme_with_options(fn: Any, alias: Any) -> None:
    @definition(fn, alias)
    def with_options(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        a = np.asarray(a)
        if initial is ABSENT or initial is None:
            if selects_some(where):
                raise ValueError("to use a where mask one has to specify 'initial'")
            return delivered(fn(a, axis, keepdims=is_set(keepdims)), out)
        rows = as_rows(_masked(a, where, initial), axis)
        first = np.full((*rows.shape[:-1], 1), initial, a.dtype)
        found = fn(np.concatenate([first, rows], -1), -1)
        return delivered(keeping_axes(found, a, axis, keepdims), out)


_extreme_with_options(np.max, np.amax)
_extreme_with_options(np.min, np.amin)


def count_selected(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if not selects_some(where):
        return count_along(a, axis)
    count = np.sum(np.broadcast_to(where, a.shape), axis, keepdims=is_set(keepdims))
    return count.astype(np.finfo(a.dtype).dtype)


@definition(np.mean)
def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    if dtype is None and a.dtype == np.float16:  # whose sum would overflow
        mean = np.mean(a, axis, np.float32, None, keepdims, where=where)
        return delivered(mean.astype(a.dtype), out)
    values = inexact(of_dtype(a, dtype))
    total = np.sum(_masked(values, where, 0), axis=axis, keepdims=is_set(keepdims))
    return delivered(of_dtype(total / count_selected(values, axis, keepdims, where), dtype), out)


@definition(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
