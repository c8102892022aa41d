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
from ast_xform.runtime.arithmetic import unbroadcast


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


def _flipped(matrices: Any) -> Any:
    return matrices.T if matrices.ndim == 2 else np.swapaxes(matrices, -1, -2)


def _over_batch(gradient: Any, operand: Any) -> Any:
    return unbroadcast(gradient, np.shape(operand)) if gradient.ndim > 2 else gradient


@linear(np.matmul, op.matmul, wrt=0)
def _left(dy: Any, a: Any, b: Any) -> Any:
    b = np.asarray(b)
    if b.ndim == 1:
        return dy * b if np.ndim(a) == 1 else dy[..., None] * b
    if np.ndim(a) == 1:
        return b @ dy if b.ndim == 2 else _over_batch(dy[..., None, :] @ _flipped(b), a)
    return _over_batch(dy @ _flipped(b), a)


@linear(np.matmul, op.matmul, wrt=1)
def _right(dy: Any, a: Any, b: Any) -> Any:
    a = np.asarray(a)
    if a.ndim == 1:
        return dy * a if np.ndim(b) == 1 else a[:, None] * dy[..., None, :]
    if np.ndim(b) == 1:
        return dy @ a if a.ndim == 2 else _over_batch(dy[..., None, :] @ a, b)
    return _over_batch(_flipped(a) @ dy, b)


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


@definition(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("both input arrays must be (arrays of) 3-dimensional vectors")
    a0, a1, a2 = a if a.ndim == 1 else (a[..., 0], a[..., 1], a[..., 2])
    b0, b1, b2 = b if b.ndim == 1 else (b[..., 0], b[..., 1], b[..., 2])
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis=-1)
