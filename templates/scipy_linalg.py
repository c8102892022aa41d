"""SciPy's linear algebra. An `overwrite` option is a permission, which need not be used."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
from scipy import linalg

from ast_xform.core.factorising import substitute, substitute_blocks
from ast_xform.core.records import adjoint, definition, loops, result
from ast_xform.core.types import Array, NotStaticError
from ast_xform.dispatch.solvers import unfollowed
from ast_xform.runtime.arithmetic import stop_gradient

from .solving import has_large_matrices, lapack_dtype, require_square
from .support import array_type, conj, flipped, hermitian, inexact, own_source, real

_FACTORS_ARE_CLEAN = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"  # of the other triangle


def _checked(a: Any, check_finite: bool) -> Any:
    a = inexact(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def _outer(left: Any, right: Any) -> Any:
    """The sum of the outer products of two vectors, or of the columns of two matrices."""
    return left[:, None] * right if left.ndim == 1 else left @ right.T


def _mirrored(a: Any, lower: bool, is_hermitian: bool = True) -> Any:
    """The whole matrix that one triangle stands for."""
    strict = np.tril(a, -1) if lower else np.triu(a, 1)
    diagonal = np.where(np.eye(a.shape[-1], dtype=bool), real(a) if is_hermitian else a, 0)
    return strict + (hermitian(strict) if is_hermitian else flipped(strict)) + diagonal


# Triangular systems


def _is_large_and_complex(a: Any, b: Any, **options: Any) -> bool:
    return has_large_matrices(a) and lapack_dtype(a, b).kind == "c"


@loops(linalg.solve_triangular, outruns_loops=_is_large_and_complex)
def _triangular_loops(
    a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False, check_finite: bool = True
) -> Any:
    a, b = _checked(a, check_finite), _checked(b, check_finite)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape != (len(b), len(b)):
        raise ValueError("expected a square matrix, and a right-hand side to match")
    x = b.astype(np.result_type(a, b))
    if len(a) > 16:
        substitute_blocks(a, x, lower, unit_diagonal)
    else:
        substitute(a, x, lower, unit_diagonal)
    return x


@result(linalg.solve_triangular)
def _triangular_type(
    a: Any, b: Any, *, lower: Any = False, unit_diagonal: Any = False, check_finite: Any = True
) -> Any:
    if len(array_type(a).shape) != 2 or len(array_type(b).shape) not in (1, 2):
        raise NotStaticError("a batch of triangular systems is not specialised")
    return Array(lapack_dtype(a, b), b.shape, len(b.shape) < 2)


@adjoint(linalg.solve_triangular)
def _triangular(
    dy: Any,
    y: Any,
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Any:
    if np.ndim(a) > 2 or np.ndim(b) > 2:
        return NotImplemented, NotImplemented
    options = {"lower": not lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    db = linalg.solve_triangular(np.asarray(a).T, dy, **options)
    gap = 1 if unit_diagonal else 0
    return np.tril(-_outer(db, y), -gap) if lower else np.triu(-_outer(db, y), gap), db


@definition(linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a = np.asarray(a)
    if trans not in (0, "N"):
        a, lower = flipped(a) if trans in (1, "T") else hermitian(a), not lower
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": check_finite}
    return linalg.solve_triangular(a, np.asarray(b), **options)


# Cholesky and LU factors


@definition(linalg.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(np.atleast_2d(_checked(a, check_finite)), upper=not lower)


@definition(linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    if _FACTORS_ARE_CLEAN:
        return linalg.cholesky(a, lower, False, check_finite), np.array(lower)
    untouched = np.triu(a, 1) if lower else np.tril(a, -1)
    return linalg.cholesky(a, lower, False, check_finite) + untouched, lower


@definition(linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    if lower:
        half = linalg.solve_triangular(c, b, 0, True, check_finite=check_finite)
        return linalg.solve_triangular(c, half, 2, True, check_finite=False)
    half = linalg.solve_triangular(c, b, 2, False, check_finite=check_finite)
    return linalg.solve_triangular(c, half, 0, False, check_finite=False)


def _row_order(pivots: Any) -> Any:
    """The rows in the order that LAPACK's swaps leave them."""
    order = np.arange(len(pivots))
    for i in range(len(pivots)):
        order[i], order[pivots[i]] = order[pivots[i]], order[i]
    return order


@adjoint(linalg.lu_factor)
def _lu_factor(dy: Any, y: Any, a: Any, *, check_finite: bool = True) -> Any:
    if np.shape(a) != (len(a), len(a)):
        return NotImplemented
    (both, pivots), change = y, dy[0]
    lower, upper = np.tril(both, -1) + np.eye(len(a), dtype=both.dtype), np.triu(both)
    middle = np.tril(lower.T @ np.tril(change, -1), -1) + np.triu(np.triu(change) @ upper.T)
    half = linalg.solve_triangular(lower.T, middle, check_finite=False)
    return linalg.solve_triangular(upper, half.T, check_finite=False).T[
        np.argsort(_row_order(pivots))
    ]


@definition(linalg.lu_factor)
def _lu_factor_with_options(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return linalg.lu_factor(a, check_finite=check_finite)


@definition(linalg.lu)
def _lu(a: Any, permute_l: bool = False, *, check_finite: bool = True) -> Any:
    both, pivots = linalg.lu_factor(a, check_finite=check_finite)
    m, k = len(both), len(pivots)
    order = _row_order(np.concatenate([pivots, np.arange(k, m)]))
    swaps = np.eye(m, dtype=real(both).dtype)[:, order]
    lower, upper = np.tril(both[:, :k], -1) + np.eye(m, k, dtype=both.dtype), np.triu(both[:k])
    return (swaps @ lower, upper) if permute_l else (swaps, lower, upper)


@definition(linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    both, order, b = lu_and_piv[0], _row_order(lu_and_piv[1]), _checked(b, check_finite)
    if len(b) != len(both):
        raise ValueError("the shapes of lu and b are incompatible")
    if trans == 0:
        half = linalg.solve_triangular(both, b[order], 0, True, True, check_finite=False)
        return linalg.solve_triangular(both, half, check_finite=False)
    half = linalg.solve_triangular(both, b, trans, check_finite=False)
    return linalg.solve_triangular(both, half, trans, True, True, False, False)[np.argsort(order)]


# General systems

_scipy_solve = own_source(linalg.solve)


@definition(linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
) -> Any:
    a, b = np.atleast_2d(_checked(a, check_finite)), np.atleast_1d(_checked(b, check_finite))
    if assume_a in ("pos", "positive definite") and a.ndim == 2:
        return linalg.cho_solve((linalg.cholesky(a, lower, False, False), lower), b, False, False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        return _scipy_solve(a, b, lower, assume_a=assume_a)
    return np.linalg.solve(a, b)


def _bands(diagonals: Any, n: Any) -> Any:
    """For each place of a banded layout, its row in the matrix, and whether there is one."""
    below, above = diagonals
    rows = np.arange(n) + np.arange(-above, below + 1)[:, None]
    return np.clip(rows, 0, n - 1), (rows >= 0) & (rows < n)


@result(linalg.solve_banded)
def _banded_type(l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    if len(array_type(ab).shape) != 2 or len(array_type(b, 1).shape) > 2:
        raise NotStaticError("a stack of banded systems is solved")
    return Array(lapack_dtype(ab, b), b.shape, len(b.shape) == 1)


@adjoint(linalg.solve_banded)
def _banded(dy: Any, y: Any, l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    ab, flipped_bands = np.asarray(ab), (l_and_u[1], l_and_u[0])
    if ab.ndim > 2 or y.ndim > 2:
        return None, NotImplemented, NotImplemented
    columns, exists = _bands(flipped_bands, len(y))
    transposed = np.where(exists, np.take_along_axis(ab[::-1], columns, 1), 0)
    db = linalg.solve_banded(flipped_bands, transposed, dy, check_finite=False)
    rows, exists = _bands(l_and_u, len(y))
    products = db[rows] * y
    return None, np.where(exists, -(products if y.ndim == 1 else np.sum(products, -1)), 0), db


@definition(linalg.solve_banded)
def _banded_with_options(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    return linalg.solve_banded(l_and_u, ab, b, check_finite=check_finite)


@adjoint(linalg.solve_sylvester)
def _sylvester(dy: Any, y: Any, a: Any, b: Any, q: Any) -> Any:
    dq = _sylvester_solution(np.transpose(a), np.transpose(b), dy)
    return -dq @ y.T, -y.T @ dq, dq


def _sylvester_solution(a: Any, b: Any, q: Any) -> Any:
    """SciPy's answer is wrong if only some of the matrices are complex."""
    dtype = np.result_type(a, b, q)
    return linalg.solve_sylvester(*[m.astype(dtype) for m in (a, b, q)])


@definition(linalg.solve_continuous_lyapunov)
def _lyapunov(a: Any, q: Any) -> Any:
    a = inexact(a)
    return _sylvester_solution(a, hermitian(a), inexact(q))


# Functions of a matrix


def _frechet(fn: Any) -> None:
    """`fn` of a block triangle holds its derivative in the corner."""

    @adjoint(fn)
    def rule(dy: Any, y: Any, A: Any) -> Any:
        a, n = flipped(np.asarray(A)), y.shape[-1]
        size = stop_gradient(np.max(np.absolute(dy)))
        size = size + (size == 0)  # a huge corner would cost the diagonal blocks their accuracy
        blocks = np.block([[a, dy / size], [np.zeros_like(a), a]])
        return fn(blocks)[..., :n, n:] * size


for _fn in (linalg.expm, linalg.logm):
    _frechet(_fn)


@result(linalg.expm)
def _expm_type(A: Any) -> Any:
    return Array(lapack_dtype(array_type(A, 2)), A.shape)


@adjoint(linalg.sqrtm)
def _sqrtm(dy: Any, y: Any, A: Any) -> Any:
    return _sylvester_solution(y.T, y.T, dy) if y.ndim == 2 else NotImplemented


# The same as NumPy's


def _same_as(fn: Any, in_numpy: Any) -> None:
    @definition(fn)
    def same(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
        return in_numpy(_checked(a, check_finite))


_same_as(linalg.inv, np.linalg.inv)
_same_as(linalg.svdvals, np.linalg.svdvals)


@definition(linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    found = np.linalg.det(_checked(a, check_finite))
    return found.astype(np.result_type(found, np.float64))


@definition(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = np.asarray(a)
    found = np.linalg.norm(_checked(a, check_finite), ord, axis, keepdims)
    is_plain = a.ndim == 1 and ord in (None, 2) and axis is None and not keepdims
    is_by_blas = is_plain and a.dtype.kind in "fc"
    return float(found) if is_by_blas else found


@definition(linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: Any = True, *, check_finite: bool = True
) -> Any:
    found = np.linalg.svd(_checked(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


_scipy_qr = own_source(linalg.qr)


@definition(linalg.qr)
def _qr(a: Any, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        return _scipy_qr(a, mode=mode)
    q, r = np.linalg.qr(_checked(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@definition(linalg.pinv)
def _pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    a = _checked(a, check_finite)
    return np.linalg.pinv(a, max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol)


@definition(linalg.lstsq)
def _lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True) -> Any:
    a, b = _checked(a, check_finite), _checked(b, check_finite)
    x, residuals, rank, values = np.linalg.lstsq(a, b, -1 if cond is None else cond)
    return x, residuals[0] if b.ndim == 1 and len(residuals) else residuals, int(rank), values


@definition(linalg.eigvals)
def _eigvals(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.eigvals(_checked(a, check_finite)) + 0j


@definition(linalg.eig)
def _eig(a: Any, *, check_finite: bool = True) -> Any:
    values, vectors = np.linalg.eig(_checked(a, check_finite))
    return values + 0j, vectors


def _standard_form(a: Any, b: Any, lower: bool, check_finite: bool) -> Any:
    """A Hermitian matrix with the eigenvalues of the pair, and what restores its vectors."""
    a = _mirrored(_checked(a, check_finite), lower)
    require_square(a)
    if b is None:
        return a, None
    whitening = np.linalg.inv(np.linalg.cholesky(_mirrored(_checked(b, check_finite), lower)))
    return whitening @ a @ hermitian(whitening), hermitian(whitening)


@definition(linalg.eigvalsh)
def _eigvalsh(a: Any, b: Any = None, *, lower: bool = True, check_finite: bool = True) -> Any:
    return np.linalg.eigvalsh(_standard_form(a, b, lower, check_finite)[0])


@definition(linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
) -> Any:
    if eigvals_only:
        return linalg.eigvalsh(a, b, lower=lower, check_finite=check_finite)
    standard, restoring = _standard_form(a, b, lower, check_finite)
    values, vectors = np.linalg.eigh(standard)
    vectors = vectors if b is None else restoring @ vectors
    # SciPy's routine may pick other signs, or another basis where eigenvalues repeat.
    picked = unfollowed(linalg.eigh, a, b, lower=lower)[1]
    return values, vectors @ np.linalg.solve(stop_gradient(vectors), picked)


@definition(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    c = np.atleast_1d(c)
    r = conj(c) if r is None else np.atleast_1d(r)
    line = np.concatenate([r[..., :0:-1], c], -1)
    return line[..., np.arange(c.shape[-1])[:, None] - np.arange(r.shape[-1]) + (r.shape[-1] - 1)]
