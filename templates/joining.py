"""Joining, splitting, repeating and padding arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, loops, result
from ast_xform.core.types import Array, Extent, NotStaticError, Size, as_axes, least
from ast_xform.runtime.arithmetic import add_at

from .support import (
    along,
    array_type,
    delivered,
    listed,
    of_dtype,
    on_axis,
    operand,
    own_source,
    part,
    position,
    spread,
    unflattened,
    with_extent,
)

# Joining


@result(np.concatenate)
def _concatenate_type(arrays: Any, /, axis: Any = 0) -> Any:
    if not isinstance(arrays, (list, tuple)) or not arrays or axis is None:
        raise NotStaticError("only a list of arrays can be joined, along a given axis")
    shapes = [array_type(a).shape for a in arrays]
    if len(set(map(len, shapes))) > 1:
        raise NotStaticError("the joined arrays have different ranks")
    (joined,) = as_axes(axis, len(shapes[0]))
    lengths = [shape[joined] for shape in shapes]
    unknown = [n for n in lengths if isinstance(n, Size)]
    bound = sum(map(least, lengths))
    total: Extent = Size(bound) if unknown else bound
    if len(unknown) == 1:
        total = unknown[0] + (bound - least(unknown[0]))
    shape = (*shapes[0][:joined], total, *shapes[0][joined + 1 :])
    contiguous = len(shape) < 2 or all(a.contiguous for a in arrays)
    return Array(np.result_type(*[a.dtype for a in arrays]), shape, contiguous)


@linear(np.concatenate)
def _concatenate(dy: Any, arrays: Any, /, axis: Any = 0) -> Any:
    pieces, start = [], 0
    for a in arrays:
        if axis is None:
            stop = start + np.size(a)
            pieces.append(np.reshape(dy[start:stop], np.shape(a)))
        else:
            stop = start + np.shape(a)[axis]
            pieces.append(part(dy, axis % dy.ndim, start, stop))
        start = stop
    return pieces


@loops(np.concatenate)
def _concatenate_loops(arrays: Any, /, axis: Any = 0) -> Any:
    arrays = [np.ravel(a) if axis is None else np.asarray(a) for a in arrays]
    shape = list(arrays[0].shape)
    axis = (axis or 0) % len(shape)
    shape[axis] = sum([a.shape[axis] for a in arrays])
    out, start = np.empty(shape, np.result_type(*arrays)), 0
    for a in arrays:
        for k in range(len(shape)):
            if k != axis and a.shape[k] != shape[k]:
                raise ValueError("the input array dimensions must match except along the axis")
        stop = start + a.shape[axis]
        out[along(axis, slice(start, stop))] = a
        start = stop
    return out


def _converted(joined: Any, dtype: Any, casting: Any) -> Any:
    if dtype is not None and not np.can_cast(joined.dtype, dtype, casting):
        raise TypeError("cannot cast the arrays to that dtype under the casting rule")
    return of_dtype(joined, dtype)


@definition(np.concatenate)
def _concatenate_with_options(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    joined = np.concatenate([np.asarray(a) for a in arrays], axis)
    return delivered(_converted(joined, dtype, casting), out)


@definition(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    stacked = np.array(arrays)
    at = position(axis, stacked.ndim)
    order = (*range(1, at + 1), 0, *range(at + 1, stacked.ndim))
    return np.transpose(stacked, order).copy() if at else stacked


@definition(np.hstack)
def _hstack(tup: Any) -> Any:
    arrays = [np.atleast_1d(a) for a in tup]
    return np.concatenate(arrays, 0 if not arrays or arrays[0].ndim == 1 else 1)


@definition(np.vstack)
def _vstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(a) for a in tup])


@definition(np.dstack)
def _dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(a) for a in tup], 2)


@definition(np.column_stack)
def _column_stack(tup: Any) -> Any:
    arrays = [np.atleast_1d(a) for a in tup]
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], 1)


@definition(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([np.asarray(arr), np.asarray(values)], axis)


def _blocks(arrays: Any, depth: int, ndim: int) -> Any:
    if depth == 0:
        return np.array(arrays, copy=None, ndmin=ndim)
    return np.concatenate([_blocks(item, depth - 1, ndim) for item in arrays], -depth)


def _nesting(arrays: Any) -> Any:
    """How deep the lists go, and the highest rank among their items."""
    if isinstance(arrays, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(arrays, list):
        return 0, np.ndim(arrays)
    found = [_nesting(item) for item in arrays]
    if not found or any(depth != found[0][0] for depth, _ in found):
        raise ValueError("the lists are empty, or their depths are mismatched")
    return found[0][0] + 1, max([rank for _, rank in found])


@definition(np.block)
def _block(arrays: Any) -> Any:
    depth, rank = _nesting(arrays)
    return _blocks(arrays, depth, max(depth, rank)) if depth else np.array(arrays)


# Splitting


@definition(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = np.asarray(ary)
    at = position(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
    elif indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    else:
        count = int(indices_or_sections)
        each, extra = divmod(ary.shape[at], count)
        cuts = [None, *[k * each + min(k, extra) for k in tuple(range(1, count))], None]
    return [part(ary, at, start, stop) for start, stop in zip(cuts, cuts[1:])]  # noqa: RUF007


@definition(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return np.array_split(ary, indices_or_sections, axis)


def _splitting(fn: Any, axis: int, least_rank: int) -> None:
    @definition(fn)
    def split(ary: Any, indices_or_sections: Any) -> Any:
        if np.ndim(ary) < least_rank:
            raise ValueError("the array has too few dimensions for this split")
        return np.split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))


_splitting(np.vsplit, 0, 2)
_splitting(np.hsplit, 1, 1)
_splitting(np.dsplit, 2, 3)


# Repeating


@definition(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = listed(reps)
    a = np.array(A, copy=None, ndmin=len(counts))
    pairs = list(zip([1] * (a.ndim - len(counts)) + counts, a.shape))
    out = np.empty([n for pair in pairs for n in pair], a.dtype)
    out[...] = a[(None, slice(None)) * a.ndim]
    return np.reshape(out, [count * n for count, n in pairs])


@loops(np.repeat)
def _repeat_loops(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, at = on_axis(a, axis)
    if np.any(np.less(repeats, 0)):
        raise ValueError("repeats may not contain negative values.")
    if np.ndim(repeats) == 0:
        out = np.empty((*a.shape[: at + 1], repeats, *a.shape[at + 1 :]), a.dtype)
        out[...] = a[along(at + 1, None)]
        return np.reshape(out, with_extent(a.shape, at, a.shape[at] * repeats))
    counts = np.broadcast_to(np.asarray(repeats), (a.shape[at],))
    out, start = np.empty(with_extent(a.shape, at, np.sum(counts)), a.dtype), 0
    for i in range(len(counts)):
        stop = start + int(counts[i])
        out[along(at, slice(start, stop))] = np.asarray(a[along(at, i)])[along(at, None)]
        start = stop
    return out


@linear(np.repeat)
def _repeat(dy: Any, a: Any, repeats: Any, axis: Any = None) -> Any:
    at = 0 if axis is None else axis % dy.ndim
    shape = (np.size(a),) if axis is None or np.ndim(a) == 0 else np.shape(a)
    if np.ndim(repeats) == 0:
        total = np.sum(np.reshape(dy, (*shape[: at + 1], repeats, *shape[at + 1 :])), at + 1)
    else:
        total = np.zeros(shape, dy.dtype)
        add_at(total, along(at, np.repeat(np.arange(shape[at]), repeats)), dy)
    return unflattened(total, a)


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    n = a.shape[axis]
    k = shift if n > abs(shift) else shift % max(n, 1)  # a small constant stays one
    if k == 0:
        return np.copy(a)
    out = np.empty(a.shape, a.dtype)
    out[along(axis, slice(k, None))] = part(a, axis, None, -k)
    out[along(axis, slice(None, k))] = part(a, axis, -k, None)
    return out


@loops(np.roll)
def _roll_loops(a: Any, shift: Any, axis: Any = None) -> Any:
    a, shifts = np.asarray(a), listed(shift)
    if axis is None:
        return _rolled(a, sum(shifts), 0) if a.ndim == 1 else _flat_roll(a, sum(shifts))
    axes = listed(axis)
    count = max(len(shifts), len(axes))
    pairs = zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True)
    for distance, k in pairs:
        a = _rolled(a, distance, position(k, a.ndim))
    return a


def _flat_roll(a: Any, shift: Any) -> Any:
    return np.reshape(_rolled(np.ravel(a), shift, 0), a.shape)


@linear(np.roll)
def _roll(dy: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    back = tuple([-int(k) for k in shift]) if np.ndim(shift) else -int(shift)
    return np.roll(dy, back, axis)


# Padding

_numpy_pad = own_source(np.pad)


def _pairs(given: Any, ndim: int) -> Any:
    """A (before, after) pair for each axis."""
    rows = listed(given)
    rows = [listed(row) for row in rows] if np.ndim(rows[0]) else [rows]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("the pairs cannot be broadcast to the array's axes")
    return [(row[0], row[-1]) for row in rows] * (ndim // len(rows))


def _sources(places: Any, n: Any, mode: str) -> Any:
    """The elements of an axis of length `n` that fill these places beyond its ends."""
    if mode == "edge":
        return np.minimum(np.maximum(places, 0), n - 1)
    if mode == "wrap":
        return places % n
    period = max(2 * n - 2, 1) if mode == "reflect" else 2 * n
    folded = places % period
    return np.minimum(folded, period - folded - (0 if mode == "reflect" else 1))


@definition(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    array, is_constant = np.asarray(array), mode == "constant"
    is_covered = is_constant or mode in ("edge", "wrap", "reflect", "symmetric")
    options = [name for name in kwargs if not (is_constant and name == "constant_values")]
    if options or not is_covered or isinstance(pad_width, dict) or array.ndim == 0:
        return _numpy_pad(array, pad_width, mode, **kwargs)
    widths = _pairs(pad_width, array.ndim)
    for n, (before, after) in zip(array.shape, widths):
        if before < 0 or after < 0:
            raise ValueError("index can't contain negative values")
        if not is_constant and n == 0 and before + after > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant'")
    out = np.zeros([n + low + high for n, (low, high) in zip(array.shape, widths)], array.dtype)
    out[tuple([slice(low or None, low + n) for n, (low, _) in zip(array.shape, widths)])] = array
    if is_constant and not kwargs:
        return out
    values = _pairs(kwargs.get("constant_values", 0), array.ndim)
    for k, (n, (before, after), (first, last)) in enumerate(zip(array.shape, widths, values)):
        if not is_constant:
            first = out[along(k, before + _sources(np.arange(before) - before, n, mode))]
            last = out[along(k, before + _sources(np.arange(after) + n, n, mode))]
        out[along(k, slice(None, before))] = first
        out[along(k, slice(before + n, None))] = last
    return out


def _with_rank(item: Any, rank: int) -> Any:
    """An item of `np.r_`, or of `np.c_`, which makes a vector a column."""
    array = np.asarray(item)
    return array if array.ndim >= rank else np.reshape(array, (-1, 1)[:rank])


_PLAIN_ITEMS = (int, float, complex, np.number, list, np.ndarray)
_INDEXED = own_source(type(np.r_).__getitem__)


@definition(type(np.r_).__getitem__)
def _joined_by_index(self: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    others = [item for item in items if not isinstance(item, _PLAIN_ITEMS)]
    if others or not (self is np.r_ or self is np.c_):
        return _INDEXED(self, key)
    rank = 1 if self is np.r_ else 2
    dtype = np.result_type(*[operand(item) for item in items])
    return np.concatenate([of_dtype(_with_rank(item, rank), dtype) for item in items], 1 - rank)


def _grid_axis(item: Any) -> Any:
    """An imaginary step is a number of points, of which the last is the stop."""
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        count = int(abs(step))
        return np.arange(count) * ((item.stop - start) / max(count - 1, 1)) + start
    steps = np.arange(math.ceil((item.stop - start) / step)) * step + start
    return of_dtype(steps, np.result_type(steps, item.stop))


_GRID = own_source(type(np.mgrid).__getitem__)


@definition(type(np.mgrid).__getitem__)
def _grid(self: Any, key: Any) -> Any:
    if not (isinstance(key, tuple) and (self is np.mgrid or self is np.ogrid)):
        return _GRID(self, key)
    axes = [_grid_axis(item) for item in key]
    axes = [of_dtype(axis, np.result_type(*axes)) for axis in axes]
    grids = np.meshgrid(*axes, indexing="ij", sparse=self is np.ogrid)
    return tuple(grids) if self is np.ogrid else np.stack(grids)


@definition(np.ix_)
def _open_mesh(*args: Any) -> Any:
    axes = [np.asarray(arg) if len(arg) else np.zeros(0, np.intp) for arg in args]
    if [axis for axis in axes if axis.ndim != 1]:
        raise ValueError("Cross index must be 1 dimensional")
    axes = [np.nonzero(axis)[0] if axis.dtype == bool else axis for axis in axes]
    return tuple([spread(axis, k, len(axes))[(None,) * k] for k, axis in enumerate(axes)])
