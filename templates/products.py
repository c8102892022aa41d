"""Products of vectors and matrices."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, result
from ast_xform.core.types import (
    Array,
    FaultyCallError,
    NotStaticError,
    always_broadcast,
    broadcast,
    same_extent,
    value_of,
)

from .support import as_matrices, conj, flipped, listed, over_batch, permuted, positions


def _conforms(a: Any, b: Any) -> bool:
    inner = same_extent(a.shape[-1], b.shape[-2:][0])
    return inner and always_broadcast([a.shape[:-2], b.shape[:-2]])


@result(np.matmul, op.matmul, safe=_conforms)
def _matmul_type(a: Any, b: Any) -> Any:
    if not (isinstance(a, Array) and isinstance(b, Array) and a.shape and b.shape):
        raise NotStaticError("a matrix product needs arrays with at least one axis")
    left, right = a.shape[-1], b.shape[-2:][0]
    if isinstance(left, int) and isinstance(right, int) and left != right:
        raise FaultyCallError("the inner extents of a matrix product differ")
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    shape = (*broadcast([a.shape[:-2], b.shape[:-2]]), *a.shape[-2:-1], *columns)
    return value_of(np.result_type(a.dtype, b.dtype), shape, len(shape) < 3)


def _summed_over_stack(a: Any, b: Any, axis: int) -> Any:
    """For a matrix that a stack shares: one long product, and not one for each of the stack."""
    axes = [*range(a.ndim - 2), axis]
    return np.tensordot(a, b, (axes, axes))


@linear(np.matmul, op.matmul, wrt=0)
def _left(dy: Any, a: Any, b: Any) -> Any:
    b = np.asarray(b)
    if b.ndim == 1:
        return dy * b if np.ndim(a) == 1 else dy[..., None] * b
    if np.ndim(a) == 1:
        return b @ dy if b.ndim == 2 else over_batch(dy[..., None, :] @ flipped(b), a)
    if np.ndim(a) == 2 < b.ndim:
        return _summed_over_stack(dy, b, b.ndim - 1)
    return over_batch(dy @ flipped(b), a)


@linear(np.matmul, op.matmul, wrt=1)
def _right(dy: Any, a: Any, b: Any) -> Any:
    a = np.asarray(a)
    if a.ndim == 1:
        return dy * a if np.ndim(b) == 1 else a[:, None] * dy[..., None, :]
    if np.ndim(b) == 1:
        return dy @ a if a.ndim == 2 else over_batch(dy[..., None, :] @ a, b)
    if np.ndim(b) == 2 < a.ndim:
        return _summed_over_stack(a, dy, a.ndim - 2)
    return over_batch(flipped(a) @ dy, b)


@definition(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if a.ndim == 1 or b.ndim <= 2:
        return a @ b
    return np.tensordot(a, b, (-1, -2))


@definition(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.reshape(np.asarray(a), (-1, 1)) * np.reshape(np.asarray(b), (1, -1))


_CROSSES_PLANAR_VECTORS = np.lib.NumpyVersion(np.__version__) < "2.5.0"


def _components(vectors: Any, axis: int) -> Any:
    """The three components of vectors, of which the last is None if they lie in the plane."""
    parts = np.moveaxis(vectors, axis, 0)
    if len(parts) != 3 and not (len(parts) == 2 and _CROSSES_PLANAR_VECTORS):
        raise ValueError("incompatible dimensions for cross product")
    return parts[0], parts[1], parts[2] if len(parts) == 3 else None


def _difference(a: Any, b: Any, c: Any, d: Any) -> Any:
    """`a * b - c * d`, where one of the products may be missing."""
    if a is None or b is None:
        return -(c * d)
    return a * b if c is None or d is None else a * b - c * d


@definition(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    (a0, a1, a2), (b0, b1, b2) = _components(a, axisa), _components(b, axisb)
    if a2 is None and b2 is None:
        return np.asarray(a0 * b1 - a1 * b0)
    sideways = [_difference(a1, b2, a2, b1), _difference(a2, b0, a0, b2)]
    return np.stack([*sideways, a0 * b1 - a1 * b0], axis=axisc)


@definition(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not isinstance(axes, (tuple, list)):
        axes = list(range(-axes, 0)), list(range(axes))
    first, second = positions(listed(axes[0]), a.ndim), positions(listed(axes[1]), b.ndim)
    inner = [a.shape[k] for k in first]
    if inner != [b.shape[k] for k in second]:
        raise ValueError("shape-mismatch for sum")
    left = [k for k in range(a.ndim) if k not in first]
    right = [k for k in range(b.ndim) if k not in second]
    rows, columns = [a.shape[k] for k in left], [b.shape[k] for k in right]
    a = as_matrices(permuted(a, left + first), 0, len(left), is_turned=0 in first)
    b = as_matrices(permuted(b, second + right), 0, len(second), is_turned=0 in right)
    return np.reshape(a @ b, (*rows, *columns))


@definition(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return np.dot(a, flipped(b) if a.ndim and b.ndim > 1 else b)


@definition(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return conj(np.ravel(a)) @ np.ravel(b)


@definition(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError("vecdot: the vectors have a mismatch in their core dimension")
    products = conj(x1) * x2
    return np.sum(products, -1, products.dtype)


@definition(np.matvec)
def _matvec(x1: Any, x2: Any, /) -> Any:
    return (np.asarray(x1) @ np.asarray(x2)[..., None])[..., 0]


@definition(np.vecmat)
def _vecmat(x1: Any, x2: Any, /) -> Any:
    return (conj(np.asarray(x1))[..., None, :] @ np.asarray(x2))[..., 0, :]


@definition(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, copy=None, ndmin=rank), np.array(b, copy=None, ndmin=rank)
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return np.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape)]) if rank else blocks
