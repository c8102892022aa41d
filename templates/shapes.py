"""Rearranging arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, result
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

from .support import array_type, listed, permuted, position, positions, volume, with_extent


@result(np.transpose, view=True, safe=lambda a, axes: True)
def _transpose_type(a: Any, axes: Any = None) -> Any:
    shape = array_type(a).shape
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
    rest: list[Extent] = list(array_type(a).shape)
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


def in_fortran_order(a: Any, order: Any) -> Any:
    """Whether an `order` argument means that the first index changes fastest."""
    order = order and order.upper()
    if order not in ("C", "F", "A", None):
        raise ValueError("order must be one of 'C', 'F' or 'A'")
    return order == "F" or (order == "A" and a.ndim > 1 and np.isfortran(a))


@definition(np.reshape)
def _reshape_in_order(a: Any, /, shape: Any, order: Any = "C") -> Any:
    a = np.asarray(a)
    if in_fortran_order(a, order):
        return np.reshape(a.T, tuple(listed(shape)[::-1])).T
    return np.reshape(a, shape)


@definition(np.ravel)
def _ravel(a: Any, order: Any = "C") -> Any:
    a = np.asarray(a)
    if order == "K":
        a = np.transpose(a, sorted(range(a.ndim), key=lambda k: -abs(a.strides[k])))
    elif in_fortran_order(a, order):
        a = a.T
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


@definition(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    return volume(np.shape(a)) if axis is None else np.shape(a)[axis]


@definition(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = np.asarray(a)
    sources, places = positions(source, a.ndim), positions(destination, a.ndim)
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    rest = [k for k in range(a.ndim) if k not in sources]
    order = [sources[places.index(k)] if k in places else rest.pop(0) for k in range(a.ndim)]
    return permuted(a, order)


@definition(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis, start = position(axis, a.ndim), start + a.ndim if start < 0 else start
    if not 0 <= start <= a.ndim:
        raise np.exceptions.AxisError(start, a.ndim)
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


@definition(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any, /) -> Any:
    if np.ndim(x) < 2:
        raise ValueError("Input array must be at least 2-dimensional")
    return np.swapaxes(np.asarray(x), -1, -2)


@definition(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    axes = positions(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else None) for k in range(m.ndim)])]


@definition(np.flipud)
def _flipud(m: Any) -> Any:
    return np.flip(m, 0)


@definition(np.fliplr)
def _fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@definition(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m = np.asarray(m)
    first, second = positions(axes, m.ndim)
    if k % 2 == 0:
        return np.flip(m, (first, second)) if k % 4 else m[:]
    return np.swapaxes(np.flip(m, second if k % 4 == 1 else first), first, second)


def _at_least(fn: Any, *indices: Any) -> None:
    """`indices` holds, for each rank that is too low, the index that adds the missing axes."""

    def widened(value: Any) -> Any:
        a = np.asarray(value)
        return a[indices[a.ndim]] if a.ndim < len(indices) else a

    @definition(fn)
    def at_least(*arys: Any) -> Any:
        return widened(arys[0]) if len(arys) == 1 else tuple([widened(a) for a in arys])


_at_least(np.atleast_1d, None)
_at_least(np.atleast_2d, (None, None), None)
_at_least(np.atleast_3d, (None, None, None), (None, ..., None), (..., None))


@definition(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = [np.asarray(a) for a in args]
    if all(a.shape == arrays[0].shape for a in arrays):
        return tuple(arrays)
    shape = np.shape(sum([np.zeros(a.shape, bool) for a in arrays]))
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])


@definition(np.meshgrid)
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[0], axes[1] = 1, 0
    shape = tuple([np.size(xi[k]) for k in axes])
    lines = [
        np.reshape(np.ravel(x), with_extent((1,) * len(xi), k, shape[k])) for x, k in zip(xi, axes)
    ]
    return tuple([(line if sparse else np.broadcast_to(line, shape)).copy() for line in lines])


@definition(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    flat, shape = np.ravel(a), tuple(listed(new_shape))
    if len(flat) == 0:
        return np.zeros(shape, flat.dtype)
    return np.reshape(flat[np.arange(volume(shape)) % len(flat)], shape)
