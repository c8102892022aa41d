"""Stacks of matrices of a few rows, as arithmetic on one array for each entry.

Native code inlines these, and so runs through the stack in SIMD. Their loops are unrolled, and a
row is exchanged by selecting.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.intrinsics import require


def _count(*bounds: int) -> tuple[int, ...]:
    return tuple(range(*bounds))


def _entries(a: Any) -> list[list[Any]]:
    return [[a[..., i, j] for j in _count(a.shape[-1])] for i in _count(a.shape[-2])]


def _stacked(rows: list[list[Any]]) -> Any:
    return np.stack([np.stack(row, -1) for row in rows], -2)


def _eliminate(rows: list[list[Any]]) -> Any:
    """Make the leading square upper triangular, with pivoting. Gives the permutation's sign."""
    sign = rows[0][0].dtype.type(1)
    for k in _count(len(rows) - 1):
        below, columns = _count(k + 1, len(rows)), _count(k, len(rows[0]))
        for i in below:
            swaps = np.absolute(rows[i][k]) > np.absolute(rows[k][k])
            sign = np.where(swaps, -sign, sign)
            for j in columns:
                upper, lower = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = (
                    np.where(swaps, lower, upper),
                    np.where(swaps, upper, lower),
                )
        for i in below:
            factor = rows[i][k] / np.where(rows[k][k] == 0, 1, rows[k][k])
            for j in columns[1:]:
                rows[i][j] = rows[i][j] - factor * rows[k][j]
    return sign


def _solved(a: Any, right: list[list[Any]]) -> list[list[Any]]:
    n, rows = a.shape[-1], [left + more for left, more in zip(_entries(a), right)]
    _eliminate(rows)
    for i in _count(n - 1, -1, -1):
        require(rows[i][i] != 0)
        for j in _count(n, len(rows[0])):
            for k in _count(i + 1, n):
                rows[i][j] = rows[i][j] - rows[i][k] * rows[k][j]
            rows[i][j] = rows[i][j] / rows[i][i]
    return [row[n:] for row in rows]


def solve(a: Any, b: Any) -> Any:
    return _stacked(_solved(a, _entries(b)))


def invert(a: Any) -> Any:
    order = _count(a.shape[-1])
    return _stacked(_solved(a, [[a.dtype.type(i == j) for j in order] for i in order]))


def determinant(a: Any) -> Any:
    rows = _entries(a)
    product = _eliminate(rows)
    for k in _count(len(rows)):
        product = product * rows[k][k]
    return product


def sign_and_log_determinant(a: Any) -> Any:
    rows = _entries(a)
    sign = _eliminate(rows)
    for k in _count(len(rows)):
        sign = sign * np.sign(rows[k][k])
    return sign, sum([np.log(np.absolute(rows[k][k])) for k in _count(len(rows))])


def cholesky(a: Any) -> Any:
    rows = _entries(a)
    for i in _count(len(rows)):
        for j in _count(i + 1):
            rest = rows[i][j]
            for k in _count(j):
                rest = rest - rows[i][k] * rows[j][k]
            if i == j:
                require(~(rest <= 0))
                rows[i][i] = np.sqrt(rest)
            else:
                rows[i][j], rows[j][i] = rest / rows[j][j], np.zeros_like(rest)
    return _stacked(rows)
