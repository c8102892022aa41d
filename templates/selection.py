"""Picking elements out of arrays, and putting them in."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import add_at

from .support import (
    along,
    delivered,
    on_axis,
    operand,
    own_source,
    part,
    spread,
    unwrapped,
    with_extent,
)


def _in_range(indices: Any, extent: Any, mode: str) -> Any:
    is_sequence, indices = isinstance(indices, (list, tuple)), operand(indices)
    if isinstance(indices, np.ndarray) and (indices.dtype.kind == "b" or is_sequence):
        indices = indices.astype(np.intp)
    if mode == "raise":
        return indices
    if mode not in ("wrap", "clip"):
        raise ValueError("the mode must be one of 'clip', 'raise', or 'wrap'")
    return indices % extent if mode == "wrap" else np.clip(indices, 0, extent - 1)


@definition(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, at = on_axis(a, axis)
    taken = a[along(at, _in_range(indices, a.shape[at], mode))]
    return delivered(taken if np.ndim(indices) else taken.copy(), out)


def index_along(shape: Any, indices: Any, axis: int) -> Any:
    """The index that picks `indices` along one axis, and keeps its place along the others."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    steps = [indices if k == axis else np.arange(n) for k, n in enumerate(shape)]
    return tuple([s if k == axis else spread(s, k, len(shape)) for k, s in enumerate(steps)])


@definition(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, at = on_axis(arr, axis)
    return arr[index_along(arr.shape, indices, at)]


@definition(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        np.put(arr, indices, values)
    else:
        arr[index_along(arr.shape, indices, on_axis(arr, axis)[1])] = values


@definition(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis)


@definition(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@definition(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, at = on_axis(arr, axis)
    kept = np.ones(arr.shape[at], bool)
    kept[obj] = False
    return arr[along(at, kept)]


_numpy_insert = own_source(np.insert)


@definition(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not isinstance(obj, (int, np.integer)) or np.ndim(values) > (np.ndim(arr) == 1):
        return _numpy_insert(arr, obj, values, axis)
    arr, at = on_axis(arr, axis)
    if not -arr.shape[at] <= obj <= arr.shape[at]:
        raise IndexError("the index is out of bounds for that axis")
    new = np.empty(with_extent(arr.shape, at, np.size(values)), arr.dtype)
    new[...] = values
    return np.concatenate([part(arr, at, None, obj), new, part(arr, at, obj, None)], at)


@definition(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("the lists of cases and conditions must be equally long, and not empty")
    choices = [operand(choice) for choice in choicelist]
    out = np.asarray(default, np.result_type(operand(default), *choices))
    for condition, choice in zip(list(condlist)[::-1], choices[::-1]):
        if np.asarray(condition).dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        out = np.where(condition, choice, out)
    return out


@definition(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    picks = _in_range(np.asarray(a), len(choices), mode)
    if np.any((picks < 0) | (picks >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return unwrapped(np.select([picks == k for k in range(len(choices))], choices, False))


def _cycled(values: Any, places: Any) -> Any:
    flat = np.ravel(values)
    return flat[places % len(flat)]


@definition(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = _in_range(np.ravel(ind), a.size, mode)
    if np.any((places < -a.size) | (places >= a.size)):
        raise IndexError("an index is out of bounds for the array")
    if np.size(v) > 0 and len(places) > 0:
        whole = a if a.ndim else a[None]
        whole[np.unravel_index(places % a.size, whole.shape)] = _cycled(v, np.arange(len(places)))


def _marked(a: Any, mask: Any) -> Any:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    return np.flatnonzero(mask)


@definition(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    places = _marked(arr, mask)
    if len(places) > 0 and not np.size(vals):
        raise ValueError("Cannot insert from an empty array!")
    np.put(arr, places, vals)


@definition(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    places = _marked(a, mask)
    if np.size(values):
        np.put(a, places, _cycled(values, places))


@definition(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    given = np.result_type(src, dst) if type(src) in (int, float) else np.result_type(src)
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError("cannot cast array data according to the casting rule")
    dst[...] = src if where is True else np.where(where, src, dst)


@definition(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "biu":
        raise TypeError("cannot cast the bins to integers according to the rule 'safe'")
    if x.ndim != 1 or minlength < 0 or np.any(x < 0):
        raise ValueError("the bins must be a vector, and neither they nor minlength negative")
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    length = max(int(np.max(x)) + 1 if len(x) else 0, minlength)
    out = np.zeros(length, np.intp if weights is None else np.float64)
    add_at(out, x.astype(np.intp, copy=False), 1 if weights is None else np.asarray(weights))
    return out
