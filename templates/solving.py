"""Linear systems, inverses, determinants and the Cholesky factor.

Rules that are not holomorphic conjugate their cotangent, work with gradients, and conjugate back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.factorising import substitute
from ast_xform.core.records import adjoint, declare, definition, loops, result
from ast_xform.core.types import Array, NotStaticError, broadcast, sample, value_of
from ast_xform.runtime.arithmetic import stop_gradient, unbroadcast

from .support import (
    array_type,
    conj,
    flipped,
    for_each,
    hermitian,
    inexact,
    is_short,
    over_batch,
    real,
    unwrapped,
)


def lapack_dtype(*arrays: Any) -> Any:
    """The dtype in which `np.linalg` answers."""
    dtypes = [a.dtype if a.dtype.kind in "fc" else np.dtype(np.float64) for a in arrays]
    if any(dtype.char not in "fdFD" for dtype in dtypes):
        raise NotStaticError("the dtype is not one of LAPACK's")
    return np.result_type(*dtypes)


def per_matrix(values: Any) -> Any:
    """One number for each matrix of a batch, shaped to broadcast against them."""
    return values[..., None, None] if np.ndim(values) else values


def require_square(a: Any) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")


def has_large_matrices(a: Any, *others: Any, **options: Any) -> bool:
    """LAPACK repays the cost of calling it, unless the matrices are known to be small."""
    return not is_short(a.shape[-1])


def _scratch(a: Any, batch: Any, dtype: Any) -> Any:
    """A copy of the matrices, one for each member of the batch, in rows."""
    out = np.empty((*batch, *a.shape[-2:]), dtype)
    out[...] = a
    return out


# Elimination, for native code


def _eliminate(rows: Any) -> Any:
    """Make the leading square upper triangular, with pivoting. Gives the permutation's sign."""
    n, width = rows.shape
    sign = 1
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(rows[i, k]) > abs(rows[pivot, k]):
                pivot = i
        if pivot != k:
            sign = -sign
            for j in range(k, width):
                rows[k, j], rows[pivot, j] = rows[pivot, j], rows[k, j]
        if rows[k, k] != 0:
            rest = rows[k, k + 1 :].copy()
            for i in range(k + 1, n):
                rows[i, k + 1 :] -= rows[i, k] / rows[k, k] * rest
    return sign


def _solve_one(x: Any, a: Any, b: Any) -> None:
    n = len(a)
    rows = np.empty((n, n + (1 if x.ndim == 1 else x.shape[1])), x.dtype)
    right = rows[:, n] if x.ndim == 1 else rows[:, n:]
    rows[:, :n], right[...] = a, b
    _eliminate(rows)
    x[...] = right
    substitute(rows[:, :n], x, lower=False)


# Systems and inverses


@result(np.linalg.solve)
def _solve_type(a: Any, b: Any) -> Any:
    left, right = array_type(a, 2).shape, array_type(b, 1).shape
    batch = broadcast([left[:-2], right[:-2]])
    return Array(lapack_dtype(a, b), (*batch, *right[-2:]))


@loops(np.linalg.solve, outruns_loops=has_large_matrices)
def _solve_loops(a: Any, b: Any) -> Any:
    a, b = inexact(a), inexact(b)
    require_square(a)
    core = b.shape[-2:]
    if core[0] != a.shape[-1]:
        raise ValueError("solve: the right-hand side has a mismatch in its core dimension")
    if a.ndim > 2 or b.ndim > 2:
        batch = (np.zeros(a.shape[:-2]) + np.zeros(b.shape[:-2])).shape
        a, b = np.broadcast_to(a, (*batch, *a.shape[-2:])), np.broadcast_to(b, (*batch, *core))
    x = np.empty(b.shape, np.result_type(a, b))
    for_each(_solve_one, a.ndim - 2, x, a, b)
    return x


@adjoint(np.linalg.solve)
def _solve(dy: Any, y: Any, a: Any, b: Any) -> Any:
    a = np.asarray(a)
    if a.ndim == 2 and np.ndim(b) == 1:
        db = np.linalg.solve(a.T, dy)
        return -db[:, None] * y, db
    if np.ndim(b) == 1:
        db = np.linalg.solve(flipped(a), dy[..., None])
        return -db * y[..., None, :], unbroadcast(db[..., 0], np.shape(b))
    db = np.linalg.solve(flipped(a), dy)
    return over_batch(-db @ flipped(y), a), over_batch(db, b)


@result(np.linalg.inv, np.linalg.cholesky)
def _same_shape_type(a: Any) -> Any:
    return Array(lapack_dtype(array_type(a, 2)), a.shape)


@loops(np.linalg.inv, outruns_loops=has_large_matrices)
def _inv_loops(a: Any) -> Any:
    a = inexact(a)
    require_square(a)
    return np.linalg.solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@adjoint(np.linalg.inv)
def _inv(dy: Any, y: Any, a: Any) -> Any:
    return -(flipped(y) @ dy @ flipped(y))


@definition(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    a = np.asarray(a)
    require_square(a)
    if not isinstance(n, (int, np.integer)):
        raise TypeError("exponent must be an integer")
    if n == 1:
        return a
    if n == 0:
        return _scratch(np.eye(a.shape[-1]), a.shape[:-2], a.dtype)
    if n < 0:
        a, n = np.linalg.inv(a), -n
    power, n = a, n - 1
    while n:
        if n % 2:
            power = power @ a
        n //= 2
        if n:
            a = a @ a
    return power


@definition(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    """From the end that holds a vector, if one does."""
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) > 2 and any(np.ndim(a) not in (1, 2) for a in arrays):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    if len(arrays) == 2:
        return np.dot(arrays[0], arrays[1])
    if np.ndim(arrays[-1]) == 1:
        return np.linalg.multi_dot([*arrays[:-2], np.dot(arrays[-2], arrays[-1])])
    return np.linalg.multi_dot([np.dot(arrays[0], arrays[1]), *arrays[2:]])


# Determinants


def _pivots(a: Any) -> Any:
    """The diagonal after elimination, and the sign that its product lacks."""

    def one(sign: Any, rows: Any) -> None:
        sign[0] = _eliminate(rows)

    require_square(a)
    rows, signs = _scratch(a, a.shape[:-2], a.dtype), np.empty((*a.shape[:-2], 1), a.dtype)
    for_each(one, a.ndim - 2, signs, rows)
    return np.diagonal(rows, 0, -2, -1), unwrapped(signs[..., 0])


@result(np.linalg.det)
def _det_type(a: Any) -> Any:
    return value_of(lapack_dtype(array_type(a, 2)), a.shape[:-2])


@loops(np.linalg.det, outruns_loops=has_large_matrices)
def _det_loops(a: Any) -> Any:
    pivots, sign = _pivots(inexact(a))
    return sign * np.prod(pivots, -1)


def _cofactors_of_three(a: Any) -> Any:
    first, second, third = a[..., 0, :], a[..., 1, :], a[..., 2, :]
    return np.stack([np.cross(second, third), np.cross(third, first), np.cross(first, second)], -2)


_FEW_ROWS = 12  # up to which the cofactors, and their derivatives, are cheap to form one by one


def _is_well_conditioned(a: Any, inverse: Any) -> Any:
    limit = 1e4 if inverse.dtype in (np.float32, np.complex64) else 1e8
    return np.max(np.absolute(a)) * np.max(np.absolute(inverse)) < limit


def _lift_from_singular(a: Any) -> Any:
    """A constant of rank one that brings the least singular value near the next, if it is not."""
    left, values, right = np.linalg.svd(stop_gradient(a))
    size = np.where(8 * values[..., -1] < values[..., -2], values[..., -2] / 2, 0)
    return per_matrix(size) * left[..., :, -1:] * right[..., -1:, :]


@adjoint(np.linalg.det)
def _det(dy: Any, y: Any, a: Any) -> Any:
    a = np.asarray(a)
    if a.shape[-1] == 2:
        turned = a[..., ::-1, ::-1]
        return per_matrix(dy) * np.where(np.eye(2, dtype=bool), turned, -turned)
    if a.shape[-1] == 3:
        return per_matrix(dy) * _cofactors_of_three(a)
    if np.all(y != 0):
        inverse = np.linalg.inv(a)
        # The derivative of this product cancels badly near a singular matrix.
        if a.size == 0 or not np.all(np.isfinite(y)) or _is_well_conditioned(a, inverse):
            return per_matrix(dy * y) * flipped(inverse)
    if a.shape[-1] > _FEW_ROWS:
        # Cofactors are affine along a direction of rank one, so they are the mean of two sides.
        lift = _lift_from_singular(a)
        sides = np.stack([a + lift, a - lift])
        determinants = np.linalg.det(sides)
        if np.all(determinants != 0):
            return np.mean(per_matrix(dy * determinants) * flipped(np.linalg.inv(sides)), 0)
    # Cofactor (i, j) is the determinant with row i replaced by the unit vector j.
    # They share an axis, which is too long for native code to unroll.
    n, order = a.shape[-1], np.arange(a.shape[-1])
    cells = np.arange(n * n)[:, None, None]
    unit = (cells % n == order).astype(a.dtype)
    replaced = np.where(cells // n == order[:, None], unit, a[..., None, :, :])
    return per_matrix(dy) * np.reshape(np.linalg.det(replaced), a.shape)


@result(np.linalg.slogdet)
def _slogdet_type(a: Any) -> Any:
    lapack_dtype(array_type(a, 2))
    found: Any = np.linalg.slogdet(sample(a))
    return found._make([value_of(half.dtype, a.shape[:-2]) for half in found])


@loops(np.linalg.slogdet, outruns_loops=has_large_matrices)
def _slogdet_loops(a: Any) -> Any:
    pivots, sign = _pivots(inexact(a))
    return sign * np.prod(np.sign(pivots), -1), np.sum(np.log(np.absolute(pivots)), -1)


@adjoint(np.linalg.slogdet)
def _slogdet(dy: Any, y: Any, a: Any) -> Any:
    weight = dy[1] + 1j * np.imag(dy[0] * y[0]) if np.iscomplexobj(a) else dy[1]
    return per_matrix(weight) * flipped(np.linalg.inv(a))


# The Cholesky factor


def _factor(lower: Any, a: Any) -> None:
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ conj(lower[j, :j])) / lower[j, j]
        square = real(a[i, i] - lower[i, :i] @ conj(lower[i, :i]))
        if square <= 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        lower[i, i] = np.sqrt(square)


@loops(np.linalg.cholesky, outruns_loops=has_large_matrices)
def _cholesky_loops(a: Any) -> Any:
    a = inexact(a)
    require_square(a)
    lower = np.zeros(a.shape, a.dtype)
    for_each(_factor, a.ndim - 2, lower, a)
    return lower


def _lower_half(a: Any) -> Any:
    """The lower triangle, with half of the diagonal."""
    steps = np.arange(a.shape[-1])
    return np.where(steps[:, None] > steps, a, np.where(steps[:, None] == steps, a / 2, 0))


def through_triangle(gradient: Any, lower: bool = True) -> Any:
    """The gradient for a Hermitian matrix, passed to the one triangle that was read."""
    found = _lower_half(gradient + hermitian(gradient))
    return found if lower else hermitian(found)


@adjoint(np.linalg.cholesky)
def _cholesky(dy: Any, y: Any, a: Any) -> Any:
    inverse = np.linalg.inv(y)
    middle = _lower_half(hermitian(y) @ np.tril(conj(dy)))
    return conj(through_triangle(hermitian(inverse) @ middle @ inverse))


@definition(np.linalg.cholesky)
def _either_cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = np.asarray(a)
    return hermitian(np.linalg.cholesky(hermitian(a))).copy() if upper else np.linalg.cholesky(a)


declare(np.linalg.matrix_rank, constant=True)


# The array-API layer that SciPy and scikit-learn bundle calls these directly.
_KERNELS: Any = np.linalg._umath_linalg


@definition(_KERNELS.solve)
def _solve_matrices(a: Any, b: Any, /, *, signature: Any = None) -> Any:
    return np.linalg.solve(a, b)


@definition(_KERNELS.solve1)
def _solve_vectors(a: Any, b: Any, /, *, signature: Any = None) -> Any:
    return np.linalg.solve(a, b[..., None])[..., 0]
