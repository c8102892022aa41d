"""Sorting and searching. NaN comes after every number."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, loops, result
from ast_xform.core.types import Array, as_axes, product

from .selection import index_along
from .support import (
    along_lanes,
    array_type,
    as_rows,
    for_each,
    is_short,
    keeping_axes,
    on_axis,
    unflattened,
    unwrapped,
)


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _merge_sort(order: Any, values: Any) -> None:
    n = len(values)
    order[:] = np.arange(n)
    merged, width = np.empty(n, np.intp), 1
    while width < n:
        for pair in range((n + 2 * width - 1) // (2 * width)):
            start = 2 * width * pair
            middle, stop = min(start + width, n), min(start + 2 * width, n)
            left, right = start, middle
            for k in range(start, stop):
                if left == middle or (
                    right < stop and _precedes(values[order[right]], values[order[left]])
                ):
                    merged[k] = order[right]
                    right += 1
                else:
                    merged[k] = order[left]
                    left += 1
        order[:] = merged
        width *= 2


def _sorted_type(a: Any, axis: Any, dtype: Any) -> Any:
    shape = array_type(a, 1).shape
    as_axes(axis, len(shape))
    return Array(dtype, (product(shape),) if axis is None else shape, len(shape) < 2)


@result(np.sort)
def _sort_type(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _sorted_type(a, axis, array_type(a).dtype)


@result(np.argpartition, constant=True)
def _argpartition_type(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _sorted_type(a, axis, np.dtype(np.intp))


@result(np.argsort, constant=True)
def _argsort_type(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _sorted_type(a, axis, np.dtype(np.intp))


def _has_long_lanes(a: Any, axis: Any, **options: Any) -> bool:
    return not is_short(product(a.shape) if axis is None else a.shape[axis])


def _is_numpys_order(a: Any, axis: Any, kind: Any, stable: Any) -> bool:
    """Only NumPy knows how its unstable sorts order ties on this processor."""
    return not (stable is True or kind in ("stable", "mergesort")) or _has_long_lanes(a, axis)


@loops(np.argsort, outruns_loops=_is_numpys_order)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, at = on_axis(a, axis)
    order = np.empty(a.shape, np.intp)
    along_lanes(_merge_sort, at, order, a)
    return order


@loops(np.sort, outruns_loops=_has_long_lanes)
def _sort_loops(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(np.asarray(a), np.argsort(a, axis, "stable"), axis)


def _unsorted(ranked: Any, a: Any, axis: Any) -> Any:
    """Send each derivative back to the place that its element came from."""
    values, at = on_axis(a, axis)
    out = np.empty(values.shape, ranked.dtype)
    out[index_along(out.shape, np.argsort(values, at, "stable"), at)] = ranked
    return unflattened(out, a)


@adjoint(np.sort)
def _sort(dy: Any, y: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _unsorted(dy, a, axis)


@result(np.partition)
def _partition_type(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _sorted_type(a, axis, array_type(a).dtype)


@adjoint(np.partition)
def _partition(dy: Any, y: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    ranked = np.take_along_axis(dy, np.argsort(y, axis, "stable"), axis)
    return _unsorted(ranked, a, axis), None


def _first_extreme(fn: Any, beats: Any) -> None:
    def lane(found: Any, values: Any) -> None:
        best, place = values[0], 0
        for i in range(1, len(values)):
            if (beats(values[i], best) | (values[i] != values[i])) & (best == best):
                best, place = values[i], i
        found[0] = place

    @loops(fn, constant=True)
    def search(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        a = np.asarray(a)
        rows = as_rows(a, axis)
        if rows.shape[-1] == 0:
            raise ValueError("attempt to get the extreme of an empty sequence")
        found = np.empty((*rows.shape[:-1], 1), np.intp)
        for_each(lane, rows.ndim - 1, found, rows)
        return keeping_axes(unwrapped(found[..., 0]), a, axis, keepdims)


_first_extreme(np.argmax, op.gt)
_first_extreme(np.argmin, op.lt)


@loops(np.searchsorted, constant=True)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """All the values take each step of the bisection together."""
    a, v = np.asarray(a), unwrapped(np.asarray(v))
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a vector, and 'left' or 'right' as the side")
    found, count = unwrapped(np.zeros(np.shape(v), np.intp)), len(a)
    while count > 0:
        half = (count + 1) // 2
        met = a[found + (half - 1)]
        is_after = _precedes(met, v) if side == "left" else ~_precedes(v, met)
        found, count = found + half * is_after, count // 2
    return found


@definition(np.unique)
def _unique(ar: Any) -> Any:
    ordered = np.sort(np.ravel(ar))
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])
    return ordered[is_new]
