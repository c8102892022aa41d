"""Methods of ufuncs, keyed by their descriptors, so that the ufunc is the first argument."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import add_at

from .reductions import is_set, selects_some
from .scans import scanned
from .support import (
    ABSENT,
    along,
    as_rows,
    delivered,
    keeping_axes,
    of_dtype,
    operand,
    part,
    position,
    unwrapped,
)


@functools.cache
def _reduction(ufunc: Any) -> Any:
    named = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
    return named.get(ufunc)


@functools.cache
def _result_dtype(ufunc: Any, dtype: Any) -> Any:
    return ufunc.reduce(np.ones(2, dtype)).dtype


def _folded(ufunc: Any, a: Any, axis: Any, initial: Any, where: Any) -> Any:
    """Any ufunc's reduction, an element at a time."""
    rows = as_rows(of_dtype(a, _result_dtype(ufunc, a.dtype)), axis)
    if initial is ABSENT:
        initial = ufunc.identity
    if initial is None and (selects_some(where) or rows.shape[-1] == 0):
        raise ValueError("the reduction has no identity, so it needs 'initial'")
    first = rows[..., 0] if initial is None else initial
    total = unwrapped(np.full(rows.shape[:-1], first, rows.dtype))
    for k in range(1 if initial is None else 0, rows.shape[-1]):
        more = ufunc(total, rows[..., k])
        if selects_some(where):
            chosen = as_rows(np.broadcast_to(where, a.shape), axis)[..., k]
            more = unwrapped(np.where(chosen, more, total))
        total = more
    return total


@definition(np.ufunc.reduce)
def _reduce(
    ufunc: Any,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    a = of_dtype(np.asarray(array), dtype)
    axis = None if a.ndim == 0 and axis in (0, -1) else axis
    if _reduction(ufunc) is not None:
        found = _reduction(ufunc)(a, axis, keepdims=is_set(keepdims), initial=initial, where=where)
    else:
        found = keeping_axes(_folded(ufunc, a, axis, initial, where), a, axis, keepdims)
    return delivered(of_dtype(found, dtype), out)


@definition(np.ufunc.accumulate)
def _accumulate(
    ufunc: Any, array: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = of_dtype(np.asarray(array), dtype)
    at = position(axis, a.ndim)
    if ufunc is np.add or ufunc is np.multiply:
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, at, dtype, out)
    return delivered(scanned(ufunc, a, at, _result_dtype(ufunc, a.dtype)), out)


@definition(np.ufunc.reduceat)
def _reduceat(ufunc: Any, array: Any, /, indices: Any, axis: Any = 0) -> Any:
    a, starts = np.asarray(array), np.asarray(indices)
    at = position(axis, a.ndim)
    if np.any((starts < 0) | (starts >= a.shape[at])):
        raise IndexError("an index is out of bounds in reduceat")
    shape = (*a.shape[:at], len(starts), *a.shape[at + 1 :])
    out = np.empty(shape, _result_dtype(ufunc, a.dtype))
    for k in range(len(starts)):
        stop = int(starts[k + 1]) if k + 1 < len(starts) else a.shape[at]
        segment = part(a, at, starts[k], max(stop, int(starts[k]) + 1))
        out[along(at, k)] = ufunc.reduce(segment, at)
    return out


@definition(np.ufunc.outer)
def _outer(ufunc: Any, a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return ufunc(a[(..., *[None] * b.ndim)], b)


@definition(np.ufunc.at)
def _at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if isinstance(indices, tuple):
        index = tuple([operand(item) for item in indices])
    else:
        index = operand(indices)
    if ufunc is np.add or ufunc is np.subtract:
        add_at(a, index, operand(b) if ufunc is np.add else np.negative(b))
        return
    places = np.reshape(np.arange(a.size), a.shape)[index]
    others = [] if b is None else [np.ravel(np.broadcast_to(operand(b), np.shape(places)))]
    targets = np.unravel_index(np.ravel(places), a.shape)
    for k in range(np.size(places)):
        target = tuple([column[k] for column in targets])
        a[target] = ufunc(a[target], *[values[k] for values in others])
