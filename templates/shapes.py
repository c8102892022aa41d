"""Rearranging arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, loops, result
from ast_xform.core.types import (
    Array,
    Extent,
    NotStaticError,
    Scalar,
    Size,
    as_axes,
    as_extent,
    as_shape,
    broadcast,
    least,
    numeric,
    product,
    same_extent,
)
from ast_xform.runtime.arithmetic import unbroadcast


def positions(axis: Any, ndim: int) -> Any:
    """An `axis` argument as a list of non-negative positions."""
    if axis is None:
        return list(range(ndim))
    axes = axis if isinstance(axis, (tuple, list)) else [axis]
    for k in axes:
        if not -ndim <= k < ndim:
            raise np.exceptions.AxisError(k, ndim)
    return [k % ndim for k in axes]


def _array(operand: Any) -> Array:
    if not isinstance(operand, Array):
        raise NotStaticError("an array is needed")
    return operand


@result(np.transpose, view=True, safe=lambda a, axes: True)
def _transpose_type(a: Any, axes: Any = None) -> Any:
    shape = _array(a).shape
    order = as_axes(axes, len(shape))[:: -1 if axes is None else 1]
    if len(order) != len(shape):
        raise NotStaticError("the axes do not match the array")
    return Array(a.dtype, tuple(shape[k] for k in order), a.contiguous and len(shape) < 2)


@linear(np.transpose)
def _transpose(dy: Any, a: Any, axes: Any = None) -> Any:
    if axes is None:
        return np.transpose(dy)
    order = positions(axes, np.ndim(a))
    return np.transpose(dy, tuple([order.index(k) for k in range(len(order))]))


@result(np.reshape, view=True)
def _reshape_type(a: Any, shape: Any, /) -> Any:
    wanted = list(shape) if isinstance(shape, (tuple, list)) else [shape]
    for n in wanted:
        if isinstance(n, Scalar) and n.size and n.size.least is None:
            wanted = [Scalar(n.dtype) if isinstance(m, Scalar) else m for m in wanted]  # may be -1
    known = [as_extent(n) for n in wanted if n != -1]
    if len(wanted) - len(known) > 1:
        raise NotStaticError("more than one extent is left to be inferred")
    rest: list[Extent] = list(_array(a).shape)
    for extent in known:
        matches = [k for k, own in enumerate(rest) if same_extent(own, extent)]
        if matches:
            del rest[matches[0]]
        elif extent != 1:
            total, part = product(a.shape), product(known)
            whole = isinstance(total, int) and isinstance(part, int) and part > 0
            rest = [least(total) // least(part) if whole else Size()]
            break
    extents = tuple(product(rest) if n == -1 else as_extent(n) for n in wanted)
    before, after = product(a.shape), product(extents)
    if isinstance(before, int) and isinstance(after, int) and before != after:
        raise NotStaticError("the new shape has another size")
    return Array(a.dtype, extents, a.contiguous)


@linear(np.reshape)
def _reshape(dy: Any, a: Any, shape: Any, /) -> Any:
    return np.reshape(dy, np.shape(a))


@result(np.broadcast_to, view=True)
def _broadcast_type(array: Any, shape: Any) -> Any:
    extents = as_shape(shape)
    if len(broadcast([numeric(array).shape, extents])) > len(extents):
        raise NotStaticError("the array has more axes than the shape")
    return Array(numeric(array).dtype, extents, contiguous=False)


@linear(np.broadcast_to)
def _broadcast_to(dy: Any, array: Any, shape: Any) -> Any:
    return unbroadcast(dy, np.shape(array))


@definition(np.ravel)
def _ravel(a: Any) -> Any:
    a = np.asarray(a)
    return np.reshape(a if a.flags.c_contiguous else a.copy(), -1)


@definition(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        gone = [k for k in range(a.ndim) if a.shape[k] == 1]
    else:
        gone = positions(axis, a.ndim)
    for k in gone:
        if a.shape[k] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    index = tuple([0 if k in gone else slice(None) for k in range(a.ndim)])
    return a[(*index, ...)] if len(gone) == a.ndim else a[index]


@definition(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    ndim = a.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    new = positions(axis, ndim)
    return a[tuple([None if k in new else slice(None) for k in range(ndim)])]


@definition(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return np.transpose(a, tuple(order))


def along(axis: int, item: Any) -> Any:
    """The index that applies `item` to one non-negative axis."""
    return (slice(None),) * axis + (item,)


@result(np.concatenate)
def _concatenate_type(arrays: Any, /, axis: Any = 0) -> Any:
    if not isinstance(arrays, (list, tuple)) or not arrays or axis is None:
        raise NotStaticError("only a list of arrays can be joined, along a given axis")
    shapes = [_array(a).shape for a in arrays]
    if len(set(map(len, shapes))) > 1:
        raise NotStaticError("the joined arrays have different ranks")
    (joined,) = as_axes(axis, len(shapes[0]))
    lengths = [shape[joined] for shape in shapes]
    unknown = [n for n in lengths if isinstance(n, Size)]
    total: Extent = sum(map(least, lengths))
    if unknown:
        total = unknown[0] + (total - least(unknown[0])) if len(unknown) == 1 else Size(total)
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
            pieces.append(dy[along(axis % dy.ndim, slice(start, stop))])
        start = stop
    return pieces


@loops(np.concatenate)
def _concatenate_loops(arrays: Any, /, axis: Any = 0) -> Any:
    shape = list(arrays[0].shape)
    axis %= len(shape)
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


@definition(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    stacked = np.array(arrays)
    (at,) = positions(axis, stacked.ndim)
    order = (*range(1, at + 1), 0, *range(at + 1, stacked.ndim))
    return np.transpose(stacked, order).copy() if at else stacked


@loops(np.diag)
def _diag_loops(v: Any, k: int = 0) -> Any:
    row, column = max(-k, 0), max(k, 0)
    if v.ndim == 1:
        out = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
        for i in range(len(v)):
            out[i + row, i + column] = v[i]
        return out
    rows, columns = v.shape
    out = np.empty(max(min(rows - row, columns - column), 0), v.dtype)
    for i in range(len(out)):
        out[i] = v[i + row, i + column]
    return out


@linear(np.diag, view=lambda v, k: len(v.shape) == 2)
def _diag(dy: Any, v: Any, k: int = 0) -> Any:
    if np.ndim(v) == 1:
        return np.diag(dy, k)
    out, steps = np.zeros(np.shape(v), dy.dtype), np.arange(len(dy))
    out[steps + max(-k, 0), steps + max(k, 0)] = dy
    return out


@definition(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    return math.prod(np.shape(a)) if axis is None else np.shape(a)[axis]
