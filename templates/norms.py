"""Norms, and the squares of other sizes. Like `abs`, they have slope zero at the origin."""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, declare, definition, loops, result
from ast_xform.core.types import NotStaticError, as_axes, numeric, sample, value_of

from .reductions import with_kept_axes
from .support import always, as_rows, conj, inexact, keeping_axes, operand, positions, squared_size


@result(np.linalg.norm, safe=always)
def _norm_type(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    shape = numeric(x).shape
    axes = as_axes(axis, len(shape))
    if not isinstance(keepdims, bool) or (axis is not None and len(axes) not in (1, 2)):
        raise NotStaticError("the options of a norm are not valid constants")
    kept = [1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes]
    return value_of(np.linalg.norm(sample(numeric(x))).dtype, kept, len(kept) < 2)


def _squared_norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sum(squared_size(inexact(x)), axis, keepdims=keepdims)


def _squared_hypot(a: Any, b: Any) -> Any:
    return squared_size(operand(a)) + squared_size(operand(b))


def _squared_absolute(a: Any) -> Any:
    return squared_size(operand(a))


def _squared_root(a: Any) -> Any:
    return operand(a) * 1  # in memory of its own


declare(np.hypot, squared=_squared_hypot)
_fn: Any
for _fn in (np.absolute, np.fabs, abs, op.abs, math.fabs):
    declare(_fn, squared=_squared_absolute)
for _fn in (np.sqrt, math.sqrt):
    declare(_fn, squared=_squared_root)


@loops(np.linalg.norm, squared=_squared_norm)
def _norm_loops(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sqrt(_squared_norm(x, axis=axis, keepdims=keepdims))


@adjoint(np.linalg.norm)
def _norm(dy: Any, y: Any, x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return conj(np.asarray(x)) * with_kept_axes(dy / (y + (y == 0)), x, axis, keepdims)


def _of_vectors(x: Any, order: Any, axis: Any) -> Any:
    if isinstance(order, str):
        raise ValueError("Invalid norm order for vectors")
    sizes = np.absolute(x)
    if order == np.inf:
        return np.max(sizes, axis)
    if order == -np.inf:
        return np.min(sizes, axis)
    if order == 0:
        return np.sum((x != 0).astype(sizes.dtype), axis)
    if order == 1:
        return np.sum(sizes, axis)
    total = np.sum(sizes**order, axis)
    return (
        total ** (1 / order) if order < 0 else (total + (total == 0)) ** (1 / order) - (total == 0)
    )


def _of_matrices(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in ("nuc", 2, -2):
        values = np.linalg.svdvals(np.moveaxis(x, (rows, columns), (-2, -1)))
        return (np.sum if order == "nuc" else np.max if order == 2 else np.min)(values, -1)
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    summed, other = (rows, columns) if order in (1, -1) else (columns, rows)
    sums = np.sum(np.absolute(x), summed)
    return (np.max if order > 0 else np.min)(sums, other - (other > summed))


@definition(np.linalg.norm)
def norm_of_order(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = positions(axis, x.ndim)
    if ord is None or (ord in ("fro", "f") and len(axes) == 2) or (ord == 2 and len(axes) == 1):
        return np.linalg.norm(x, axis=axis, keepdims=keepdims)
    if len(axes) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    found = _of_vectors(x, ord, axes[0]) if len(axes) == 1 else _of_matrices(x, ord, *axes)
    return keeping_axes(found, x, axis, keepdims)


@definition(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = np.asarray(x)
    return keeping_axes(np.linalg.norm(as_rows(x, axis), ord, -1), x, axis, keepdims)


@definition(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@loops(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        values = np.linalg.svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(np.linalg.inv(x), p, (-2, -1))
