"""Products of sparse matrices with dense arrays, and linear solves."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ast_xform.core.records import definition, linear
from ast_xform.dispatch.solvers import holds_variation, tracking, varies
from ast_xform.runtime.arithmetic import add_at, stop_gradient

from .support import delivered, own_source, spread


def _times(matrix: Any, dense: Any) -> Any:
    return matrix @ dense


@linear(_times, wrt=1)
def _times_transposed(dy: Any, matrix: Any, dense: Any) -> Any:
    return _times(matrix.T, dy)


def _product(matrix: Any, dense: Any) -> Any:
    if not holds_variation(matrix):
        return _times(matrix.copy(), dense)  # the original may change before the sweep
    if dense.shape[0] != matrix.shape[1]:
        raise ValueError("matmul: dimension mismatch")
    entries = matrix.tocoo()
    terms = spread(entries.data, 0, dense.ndim) * dense[entries.col]
    total = np.zeros((matrix.shape[0], *dense.shape[1:]), terms.dtype)
    add_at(total, entries.row, terms)
    return total


def _sparse_product(left: Any, right: Any) -> Any:
    """Each entry on the left meets the entries of one row on the right."""
    if left.shape[1] != right.shape[0]:
        raise ValueError("matmul: dimension mismatch")
    entries, rows = left.tocoo(), right.tocsr()
    counts = np.diff(rows.indptr)[entries.col]
    first = np.repeat(np.arange(len(counts)), counts)
    second = np.arange(len(first)) + (rows.indptr[entries.col] + counts - np.cumsum(counts))[first]
    triplets = entries.data[first] * rows.data[second], (entries.row[first], rows.indices[second])
    made = type(entries)(triplets, (left.shape[0], right.shape[1]))
    return made.tocsc() if left.format == "csc" else made.tocsr()


def _multiplying(method: Any, is_reflected: bool) -> None:
    general = own_source(method)

    @definition(method)
    def multiply(self: Any, other: Any) -> Any:
        is_dense = isinstance(other, (list, tuple, np.matrix))
        dense = np.asarray(other) if is_dense else other
        if sparse.issparse(other) and holds_variation([self, other]):
            return _sparse_product(other, self) if is_reflected else _sparse_product(self, other)
        if type(dense) is not np.ndarray or dense.ndim not in (1, 2) or self.ndim != 2:
            return general(self, other)
        found = _product(self.T, dense.T).T if is_reflected else _product(self, dense)
        stays_matrix = isinstance(other, np.matrix) and isinstance(self, sparse.spmatrix)
        return np.asmatrix(found) if stays_matrix else found


_multiplying(sparse.csr_array.__matmul__, is_reflected=False)
_multiplying(sparse.csr_array.__rmatmul__, is_reflected=True)
_multiplying(sparse.csr_matrix.__mul__, is_reflected=False)
_multiplying(sparse.csr_matrix.__rmul__, is_reflected=True)


def _compressing(method: Any) -> None:
    """Assembly from triplets, which adds the entries that share a position."""
    general = own_source(method)

    @definition(method)
    def compress(self: Any, copy: bool = False) -> Any:
        if not holds_variation(self):
            return general(self, copy)
        made = general(_constant(self))
        layout, width = made.tocoo(), np.int64(self.shape[-1])
        keys = layout.row * width + layout.col
        order = np.argsort(keys)
        slots = order[np.searchsorted(keys[order], self.row * width + self.col)]
        made.data = np.zeros_like(made.data)
        add_at(made.data, slots, self.data)
        return made


_compressing(sparse.coo_array.tocsr)
_compressing(sparse.coo_array.tocsc)


@definition(sparse.csr_array.__init__)
def _compressed(self: Any, arg1: Any, shape: Any = None, *rest: Any, **options: Any) -> None:
    is_compressed = sparse.issparse(arg1) or (isinstance(arg1, tuple) and len(arg1) == 3)
    if not is_compressed and holds_variation(arg1):
        arg1 = sparse.coo_array(arg1, shape).asformat(self.format)
    own_source(sparse.csr_array.__init__)(self, arg1, shape, *rest, **options)


@definition(sparse.coo_array.__init__)
def _triplets(self: Any, arg1: Any, shape: Any = None, *rest: Any, **options: Any) -> None:
    """A zero in an active array may have a derivative, so it is stored."""
    if not (sparse.issparse(arg1) or isinstance(arg1, tuple)) and varies(dense := np.asarray(arg1)):
        dense = np.atleast_2d(dense) if isinstance(self, sparse.spmatrix) else dense
        coordinates = tuple(np.indices(dense.shape).reshape(dense.ndim, -1))
        arg1, shape = (dense.flatten(), coordinates), shape or dense.shape
    own_source(sparse.coo_array.__init__)(self, arg1, shape, *rest, **options)


def _like(matrix: Any, data: Any, rows: Any, columns: Any) -> Any:
    kind = sparse.coo_matrix if isinstance(matrix, sparse.spmatrix) else sparse.coo_array
    return kind((data, (rows, columns)), matrix.shape)


def _if_entries_vary(*methods: Any) -> Any:
    """Define methods for matrices whose entries are active. Other calls follow SciPy's source."""

    def define(formula: Any) -> None:
        for method in methods:
            definition(method)(_choosing(own_source(method), formula))

    return define


def _choosing(general: Any, formula: Any) -> Any:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        matrices = [operand for operand in (self, *args) if sparse.issparse(operand)]
        applies = self.ndim == 2 and holds_variation(matrices)
        found = formula(self, *args, **options) if applies else None
        return general(self, *args, **options) if found is None else found

    return method


@_if_entries_vary(sparse.dia_array.tocsr)
def _from_diagonals(self: Any, copy: bool = False) -> Any:
    columns = np.arange(self.data.shape[1]) + 0 * self.offsets[:, None]
    rows = columns - self.offsets[:, None]
    inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
    return _like(self, self.data[inside], rows[inside], columns[inside]).tocsr()


@_if_entries_vary(sparse.csr_array.tocsc)
def _by_columns(self: Any, copy: bool = False) -> Any:
    return self.tocoo().tocsc()


@_if_entries_vary(sparse.csc_array.tocsr)
def _by_rows(self: Any, copy: bool = False) -> Any:
    return self.tocoo().tocsr()


@_if_entries_vary(sparse.csr_array.toarray, sparse.coo_array.toarray)
def _dense(self: Any, order: Any = None, out: Any = None) -> Any:
    entries, dense = self.tocoo(), np.zeros(self.shape, self.dtype, order)
    add_at(dense, (entries.row, entries.col), entries.data)
    return delivered(dense, out)


@_if_entries_vary(sparse.csr_array.__add__)
def _plus(self: Any, other: Any) -> Any:
    if not sparse.issparse(other) or other.shape != self.shape:
        return None
    pairs = zip(*[(part.data, part.row, part.col) for part in (self.tocoo(), other.tocoo())])
    return _like(self, *map(np.concatenate, pairs)).asformat(
        "csc" if self.format == "csc" else "csr"
    )


@_if_entries_vary(sparse.csr_array.__sub__)
def _minus(self: Any, other: Any) -> Any:
    return self + -other


def _constant(matrix: Any) -> Any:
    entries = matrix.tocoo()
    return type(entries)((stop_gradient(entries.data), (entries.row, entries.col)), entries.shape)


@linear(linalg.SuperLU.solve, wrt=1)
def _solve_factored(dy: Any, self: Any, rhs: Any, trans: str = "N") -> Any:
    if trans == "H":
        return np.conjugate(self.solve(np.conjugate(dy)))
    return self.solve(dy, "T" if trans == "N" else "N")


@definition(linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if sparse.issparse(b):
        return own_source(linalg.spsolve)(A, b, permc_spec, use_umfpack)
    matrix, b = A if sparse.issparse(A) else sparse.coo_array(A), np.asarray(b)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    dtype = np.result_type(matrix.dtype, b.dtype, np.float32)
    factors = linalg.splu(_constant(matrix).tocsc().astype(dtype), permc_spec)
    if not holds_variation(matrix):
        return factors.solve(b)
    return tracking(factors.solve(stop_gradient(b)), lambda u: matrix @ u - b, factors.solve)
