"""Eigenvalues, singular values, QR, and what is built on them.

A vector that is not unique (its phase if it is complex, a basis of a null space) gets the
derivative that turns it least. That is right for every result that does not depend on the choice.
Where values repeat, their vectors have no derivative, and using those gives NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, result, tangent
from ast_xform.core.types import Array, NotStaticError, Size, least, same_extent, sample
from ast_xform.runtime.arithmetic import chain

from .solving import lapack_dtype, through_triangle
from .support import array_type, conj, hermitian, inexact, own_source, real, squared_size


def _typed_as(found: Any, a: Any, *shapes: Any) -> Any:
    """The types of a factorisation, from its result for a sample, and each part's last axes."""
    parts = found if isinstance(found, tuple) else [found]
    types = [Array(p.dtype, (*a.shape[:-2], *shape)) for p, shape in zip(parts, shapes)]
    return found._make(types) if hasattr(found, "_make") else types[0]


def _sampled(fn: Any, a: Any, *options: Any) -> Any:
    lapack_dtype(array_type(a, 2))
    if not all(isinstance(option, (str, bool, int)) for option in options):
        raise NotStaticError("an option is not a constant")
    try:
        return fn(sample(a), *options)
    except ValueError as error:
        raise NotStaticError(str(error)) from error


def _shorter(m: Any, n: Any) -> Any:
    for a, b in ((m, n), (n, m)):
        if same_extent(a, b) or (isinstance(a, int) and a <= least(b)):
            return a
    return Size(min(least(m), least(n)))


def _over_gaps(matrix: Any, values: Any) -> Any:
    """Element (i, j) over `values[j] - values[i]`. Zero on the diagonal, and zero stays zero."""
    unit = np.eye(values.shape[-1], dtype=bool)
    gaps = np.where(unit, 1, values[..., None, :] - values[..., :, None])
    # Across a gap that is only rounding, the quotient would be a plausible and arbitrary number.
    is_tie = np.absolute(gaps) < 64 * np.finfo(values.dtype).eps * np.absolute(values[..., None])
    return np.where(unit, 0, chain(matrix, np.where(is_tie, np.nan, 1 / gaps)))


def _as_diagonal(values: Any) -> Any:
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)


def _diagonal(matrices: Any) -> Any:
    return np.diagonal(matrices, 0, -2, -1)


# Eigenvalues


@result(np.linalg.eigh)
def _eigh_type(a: Any, UPLO: Any = "L") -> Any:
    return _typed_as(_sampled(np.linalg.eigh, a, UPLO), a, a.shape[-1:], a.shape[-2:])


@adjoint(np.linalg.eigh)
def _eigh(dy: Any, y: Any, a: Any, UPLO: Any = "L") -> Any:
    values, vectors = y
    turn = hermitian(vectors) @ conj(dy[1])
    middle = _over_gaps(turn, values) + _as_diagonal(dy[0])
    return conj(through_triangle(vectors @ middle @ hermitian(vectors), UPLO.upper() == "L"))


@result(np.linalg.eigvalsh)
def _eigvalsh_type(a: Any, UPLO: Any = "L") -> Any:
    return _typed_as(_sampled(np.linalg.eigvalsh, a, UPLO), a, a.shape[-1:])


@adjoint(np.linalg.eigvalsh)
def _eigvalsh(dy: Any, y: Any, a: Any, UPLO: Any = "L") -> Any:
    vectors = np.linalg.eigh(a, UPLO)[1]
    whole = (vectors * dy[..., None, :]) @ hermitian(vectors)
    return conj(through_triangle(whole, UPLO.upper() == "L"))


@tangent(np.linalg.eig)
def _eig(da: Any, y: Any, a: Any) -> Any:
    values, vectors = y
    middle = np.linalg.solve(vectors, da @ vectors)
    moved = vectors @ _over_gaps(middle, values)
    # Each vector keeps length one, and its largest component stays real.
    stretch = real(np.sum(conj(vectors) * moved, -2, keepdims=True))
    if np.iscomplexobj(vectors):
        sizes = np.where(np.imag(vectors) == 0, np.absolute(np.real(vectors)), -1)
        largest = np.argmax(sizes, -2, keepdims=True)
        pinned, shift = (np.take_along_axis(m, largest, -2) for m in (vectors, moved))
        stretch = stretch + 1j * np.imag(shift / pinned)
    return _diagonal(middle), moved - vectors * stretch


@definition(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    return np.linalg.eig(a)[0]


# Singular values


@result(np.linalg.svdvals)
def _svdvals_type(x: Any, /) -> Any:
    return _typed_as(_sampled(np.linalg.svdvals, x), x, [_shorter(*x.shape[-2:])])


@adjoint(np.linalg.svdvals)
def _svdvals(dy: Any, y: Any, x: Any, /) -> Any:
    u, _, vh = np.linalg.svd(x, False)
    return conj((u * dy[..., None, :]) @ vh)


@result(np.linalg.svd)
def _svd_type(a: Any, full_matrices: Any = True) -> Any:
    found = _sampled(np.linalg.svd, a, full_matrices)
    m, n = a.shape[-2:]
    k = _shorter(m, n)
    return _typed_as(found, a, (m, m if full_matrices else k), [k], (n if full_matrices else k, n))


def _thin(basis: Any, gradient: Any, k: Any) -> Any:
    """The first `k` columns, and their gradient once the others have followed them."""
    first, rest = basis[..., :k], basis[..., k:]
    return first, gradient[..., :k] - rest @ (hermitian(gradient[..., k:]) @ first)


def _outside(basis: Any, gradient: Any, inside: Any, values: Any) -> Any:
    """The part of a gradient that leaves the span of the singular vectors, over their values."""
    return chain(gradient - basis @ inside, 1 / values[..., None, :])


@adjoint(np.linalg.svd)
def _svd(dy: Any, y: Any, a: Any, full_matrices: bool = True) -> Any:
    u, s, v, gu, gv = y[0], y[1], hermitian(y[2]), conj(dy[0]), hermitian(conj(dy[2]))
    if full_matrices:
        (u, gu), (v, gv) = _thin(u, gu, s.shape[-1]), _thin(v, gv, s.shape[-1])
    left, right = hermitian(u) @ gu, hermitian(v) @ gv
    first, second = _over_gaps(left, s * s), _over_gaps(right, s * s)
    turns = (first + hermitian(first)) * s[..., None, :] + s[..., None] * (
        second + hermitian(second)
    )
    diagonal = dy[1]
    if np.iscomplexobj(u):
        diagonal = diagonal + 0.5j * chain(np.imag(_diagonal(left - right)), 1 / s)
    found = u @ (turns + _as_diagonal(diagonal)) @ hermitian(v)
    if u.shape[-2] > v.shape[-2]:
        found = found + _outside(u, gu, left, s) @ hermitian(v)
    if u.shape[-2] < v.shape[-2]:
        found = found + u @ hermitian(_outside(v, gv, right, s))
    return conj(found)


_numpy_svd = own_source(np.linalg.svd)


@definition(np.linalg.svd)
def _svd_with_options(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _numpy_svd(a, full_matrices, compute_uv, hermitian)
    return np.linalg.svd(a, full_matrices) if compute_uv else np.linalg.svdvals(a)


# Least squares


@result(np.linalg.pinv)
def _pinv_type(a: Any, rcond: Any = None) -> Any:
    return _typed_as(_sampled(np.linalg.pinv, a), a, a.shape[:-3:-1])


@adjoint(np.linalg.pinv)
def _pinv(dy: Any, y: Any, a: Any, rcond: Any = None) -> Any:
    """This holds while the rank stays as it is."""
    a, g, yh = np.asarray(a), conj(dy), hermitian(y)
    tall, wide = hermitian(g) @ y @ yh, yh @ y @ hermitian(g)
    return conj(-yh @ g @ yh + tall - a @ (y @ tall) + wide - wide @ y @ a)


@definition(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    precision = np.finfo(np.float64).eps
    cutoff = precision * max(a.shape) if rcond is None else precision if rcond < 0 else rcond
    values = np.linalg.svdvals(a)
    x, rank = np.linalg.pinv(a, cutoff) @ b, np.int32(np.sum(values > cutoff * values[:1]))
    residuals = np.atleast_1d(np.sum(squared_size(b - a @ x), 0))
    is_overdetermined = bool(rank == a.shape[1]) and len(a) > a.shape[1]
    return x, residuals[: len(residuals) if is_overdetermined else 0].copy(), rank, values


# QR


@result(np.linalg.qr)
def _qr_type(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise NotStaticError("that mode of QR is not known")
    found = _sampled(np.linalg.qr, a, mode)
    m, n = a.shape[-2:]
    k = m if mode == "complete" else _shorter(m, n)
    return _typed_as(found, a, *([] if mode == "r" else [(m, k)]), (k, n))


@adjoint(np.linalg.qr)
def _qr(dy: Any, y: Any, a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return NotImplemented
    if mode == "r":
        y = np.linalg.qr(a)
        dy = np.zeros_like(y[0]), dy
    a, k = np.asarray(a), min(np.shape(a)[-2:])
    (q, gq), r, gr = _thin(y[0], conj(dy[0]), k), y[1][..., :k, :k], conj(dy[1])[..., :k, :]
    # The columns of a wide matrix beyond its leading square only meet Q.
    gq, beyond = gq + a[..., k:] @ hermitian(gr[..., k:]), q @ gr[..., k:]
    mixed = r @ hermitian(np.triu(gr[..., :k])) - hermitian(gq) @ q
    below = np.tril(mixed, -1)
    whole = below + hermitian(below) + _as_diagonal(real(_diagonal(mixed)))
    leading = hermitian(np.linalg.solve(r, hermitian(gq + q @ whole)))
    return conj(np.concatenate([leading, beyond], -1))
