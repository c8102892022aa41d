"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, loops

from .support import of_dtype, permuted, positions


@loops(np.eye, constant=True)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _grid(N, N if M is None else M)
    return (rows + k == columns).astype(dtype)


@loops(np.identity, constant=True)
def _identity(n: Any, dtype: Any = None) -> Any:
    return np.eye(n, dtype=float if dtype is None else dtype)


@loops(np.tri, constant=True)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _grid(N, N if M is None else M)
    return (rows + k >= columns).astype(dtype)


def _grid(height: Any, width: Any) -> Any:
    if height < 0 or width < 0:
        raise ValueError("negative dimensions are not allowed")
    return np.arange(height)[:, None], np.arange(width)


def _triangle(fn: Any, is_lower: bool) -> None:
    @loops(fn)
    def masked(m: Any, k: Any = 0) -> Any:
        m = np.asarray(m)
        rows, columns = _grid(m.shape[-2:][0], m.shape[-1])
        kept = rows + k >= columns if is_lower else rows + k <= columns
        return np.where(kept, m, m.dtype.type(0))

    @linear(fn, selects=True)
    def transpose(dy: Any, m: Any, k: Any = 0) -> Any:
        return np.sum(fn(dy, k), 0) if np.ndim(m) == 1 else fn(dy, k)


_triangle(np.tril, is_lower=True)
_triangle(np.triu, is_lower=False)


def _band_indices(height: Any, width: Any, lowest: Any, highest: Any) -> Any:
    """The places whose column less their row lies between two bounds, row by row."""
    count = 0
    for i in range(height):
        count += max(min(i + highest + 1, width) - max(i + lowest, 0), 0)
    rows, columns = np.empty(count, np.intp), np.empty(count, np.intp)
    filled = 0
    for i in range(height):
        first = max(i + lowest, 0)
        length = max(min(i + highest + 1, width) - first, 0)
        rows[filled : filled + length] = i
        columns[filled : filled + length] = first + np.arange(length)
        filled += length
    return rows, columns


@loops(np.triu_indices, constant=True)
def _triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    width = n if m is None else m
    return _band_indices(n, width, k, width)


@loops(np.tril_indices, constant=True)
def _tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _band_indices(n, n if m is None else m, -n, k)


def _indices_from(fn: Any, indices: Any) -> None:
    @definition(fn)
    def of_matrix(arr: Any, k: Any = 0) -> Any:
        if arr.ndim != 2:
            raise ValueError("input array must be 2-d")
        return indices(arr.shape[0], k, arr.shape[1])


_indices_from(np.triu_indices_from, np.triu_indices)
_indices_from(np.tril_indices_from, np.tril_indices)


@definition(np.diag_indices)
def _diag_indices(n: Any, ndim: int = 2) -> Any:
    return (np.arange(n),) * ndim


@definition(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or any(n != len(arr) for n in arr.shape):
        raise ValueError("the input needs two or more dimensions, all of equal length")
    return np.diag_indices(len(arr), arr.ndim)


@definition(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    index = np.diag_indices(min(a.shape)) if a.ndim == 2 else np.diag_indices_from(a)
    if np.ndim(val) == 0:
        a[index] = val
    elif np.size(val):
        a[index] = np.ravel(val)[index[0] % np.size(val)]


def _places(height: Any, width: Any, offset: Any) -> Any:
    """The index of one diagonal of the last two axes."""
    row, column = max(-offset, 0), max(offset, 0)
    if row == 0 and column == 0:
        steps = np.arange(min(height, width))
        return ..., steps, steps
    steps = np.arange(max(min(height - row, width - column), 0))
    return ..., steps + row, steps + column


def _as_matrices(a: Any, axis1: int, axis2: int) -> Any:
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    pair = positions((axis1, axis2), a.ndim)
    return permuted(a, [k for k in range(a.ndim) if k not in pair] + pair)


@loops(np.diagonal, view=True)
def _diagonal_loops(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = _as_matrices(np.asarray(a), axis1, axis2)
    return matrices[_places(matrices.shape[-2], matrices.shape[-1], offset)]


@linear(np.diagonal, selects=True)
def _diagonal(dy: Any, a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    out = np.zeros(np.shape(a), dy.dtype)
    matrices = _as_matrices(out, axis1, axis2)
    matrices[_places(matrices.shape[-2], matrices.shape[-1], offset)] = dy
    return out


@loops(np.diag)
def _diag_loops(v: Any, k: int = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return _diagonal_loops(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = len(v) + abs(k)
    out = np.zeros((size, size), v.dtype)
    for i in range(len(v)):
        out[i + max(-k, 0), i + max(k, 0)] = v[i]
    return out


@linear(np.diag, view=lambda v, k: len(getattr(v, "shape", ())) == 2, selects=True)
def _diag(dy: Any, v: Any, k: int = 0) -> Any:
    return np.diag(dy, k) if np.ndim(v) == 1 else _diagonal(dy, v, k)


@definition(np.diagflat)
def _diagflat(v: Any, k: int = 0) -> Any:
    return np.diag(np.ravel(v), k)


@definition(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return of_dtype(np.sum(of_dtype(np.diagonal(a, offset, axis1, axis2), dtype), -1), dtype)
