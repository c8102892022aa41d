"""Triangular systems and the factors of one real matrix, as plain Python for native code to inline.

Each takes a block of rows at a time, so that nearly all its work is in matrix products.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import loops

_BLOCK = 48


def substitute(triangle: Any, x: Any, lower: bool, unit_diagonal: bool = False) -> None:
    """Turn `x`, a vector or a matrix, into the solution of a triangular system, row by row."""
    n = len(triangle)
    for step in range(n):
        i = step if lower else n - 1 - step
        known = slice(None, i) if lower else slice(i + 1, None)
        rest = x[i] - triangle[i, known] @ x[known]
        if not unit_diagonal and triangle[i, i] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        x[i] = rest if unit_diagonal else rest / triangle[i, i]


def substitute_blocks(triangle: Any, x: Any, lower: bool, unit_diagonal: bool = False) -> None:
    """The same for a large triangle."""
    n = len(triangle)
    for done in range(0, n, _BLOCK):
        size = min(_BLOCK, n - done)
        rows = slice(done, done + size) if lower else slice(n - done - size, n - done)
        known = slice(None, done) if lower else slice(n - done, None)
        x[rows] -= triangle[rows, known] @ x[known]
        substitute(triangle[rows, rows], x[rows], lower, unit_diagonal)


def _order_of(a: Any, b: Any) -> int:
    if not a.shape[0] == a.shape[1] == len(b):
        raise np.linalg.LinAlgError("the matrix is not square, or its operand does not match")
    return len(a)


def solve_triangle(triangle: Any, b: Any, lower: bool) -> Any:
    _order_of(triangle, b)
    x = b.copy()
    substitute_blocks(triangle, x, lower)
    return x


def invert_lower(triangle: Any) -> Any:
    n = len(triangle)
    x = np.eye(n, dtype=triangle.dtype)
    for start in range(0, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        x[start:stop, :start] = -(triangle[start:stop, :start] @ x[:start, :start])
        substitute(triangle[start:stop, start:stop], x[start:stop, :stop], lower=True)
    return x


def cholesky(a: Any) -> Any:
    """A panel holds a block of the factor's columns as its rows."""
    n = _order_of(a, a)
    lower = np.zeros((n, n), a.dtype)
    for start in range(0, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        panel = a[start:, start:stop].T - lower[start:stop, :start] @ lower[start:, :start].T
        for k in range(stop - start):
            column = panel[k, k:] - panel[:k, k] @ panel[:k, k:]
            square = column[0]
            if square <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            panel[k, k:] = column / np.sqrt(square)
            panel[k, k] = np.sqrt(square)
        lower[start:, start:stop] = np.triu(panel).T
    return lower


def _swap(rows: Any, first: int, second: int) -> None:
    kept = rows[first].copy()
    rows[first] = rows[second]
    rows[second] = kept


def lu_factors(a: Any) -> Any:
    """Both factors of `a[order]` in one matrix, that order, and its sign. Crout's method."""
    n = _order_of(a, a)
    both, order, sign = a.copy(), np.arange(n), a.dtype.type(1)
    for start in range(0, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        panel = both[start:, start:stop].T - both[:start, start:stop].T @ both[start:, :start].T
        for k in range(stop - start):
            panel[k, k:] -= panel[k, :k] @ panel[:k, k:]
            largest, pivot = np.max(np.absolute(panel[k, k:])), k
            while abs(panel[k, pivot]) < largest:
                pivot += 1
            if pivot != k:
                sign = -sign
                _swap(panel.T, k, pivot)
                _swap(both, start + k, start + pivot)
                order[start + k], order[start + pivot] = order[start + pivot], order[start + k]
            if largest != 0:
                panel[k, k + 1 :] /= panel[k, k]
            panel[k + 1 :, k] -= panel[k + 1 :, :k] @ panel[:k, k].copy()
        both[start:, start:stop] = panel.T
        both[start:stop, stop:] -= both[start:stop, :start] @ both[:start, stop:]
        substitute(both[start:stop, start:stop], both[start:stop, stop:], True, True)
    return both, order, sign


loops(lu_factors, constant=True)(lu_factors)  # a primitive, so that equal calls are made once


def solve(a: Any, b: Any, is_transposed: bool) -> Any:
    _order_of(a, b)
    both, order, _ = lu_factors(a)
    if not is_transposed:
        x = b[order].copy()
        substitute_blocks(both, x, True, True)
        substitute_blocks(both, x, False)
        return x
    x, permuted = b.copy(), np.empty(b.shape, b.dtype)
    substitute_blocks(both.T, x, True)
    substitute_blocks(both.T, x, False, True)
    permuted[order] = x
    return permuted


def invert(a: Any) -> Any:
    """The permutation comes last, so that the first system keeps its triangle of zeros."""
    both, order, _ = lu_factors(a)
    x, places = np.eye(len(a), dtype=a.dtype), np.empty(len(a), np.intp)
    substitute_blocks(both, x, True, True)
    substitute_blocks(both, x, False)
    places[order] = np.arange(len(a))
    return x[:, places].copy()


def sign_and_log_determinant(a: Any) -> Any:
    both, _, sign = lu_factors(a)
    pivots = np.diagonal(both)
    return sign * np.prod(np.sign(pivots)), np.sum(np.log(np.absolute(pivots)))
