"""Large factorisations and triangular products in native code, against LAPACK."""

import numpy as np
import pytest
from scipy import linalg

import ast_xform as ax
from tests.compiler.checks import assert_same


def matrix(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, n))


def general(a, b):
    sign, size = np.linalg.slogdet(a)
    return np.linalg.solve(a, b), np.linalg.solve(a.T, b[:, 0]), np.linalg.inv(a), sign, size


def likelihood(a, y):
    lower = np.linalg.cholesky(a @ a.T + np.eye(len(a)))
    weights = np.linalg.solve(lower.T, linalg.solve_triangular(lower, y, lower=True))
    return np.sum(y * weights) + np.sum(np.log(np.diag(lower)))


@pytest.fixture(scope="module")
def native_general():
    return ax.jit(general, strict=True)


@pytest.mark.parametrize("n", [17, 48, 49, 150])
def test_systems_inverses_and_determinants(n, native_general):
    a, b = matrix(n), matrix(n + 20, seed=1)[:n].copy()
    assert_same(native_general(a, b), general(a, b))


def test_a_singular_matrix_raises(native_general):
    a = matrix(30)
    a[:, 7] = 0
    with pytest.raises(np.linalg.LinAlgError):
        native_general(a, np.ones((30, 50)))


def test_a_gaussian_likelihood():
    native, plain = ax.jit(ax.value_and_grad(likelihood), strict=True), ax.grad(likelihood)
    for n in (20, 97, 300):
        a, y = matrix(n) / n, matrix(n, seed=1)[:, :19].copy()
        assert_same(native(a, y), (likelihood(a, y), plain(a, y)))
    assert "call_out" not in ax.source(native, a, y)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_stacks_of_small_matrices(order):
    def f(a, b):
        lower = np.linalg.cholesky(a @ np.swapaxes(a, 1, 2) + np.eye(order))
        return (
            np.linalg.solve(a, b),
            np.linalg.inv(a),
            np.linalg.det(a),
            *np.linalg.slogdet(a),
            lower,
        )

    a, b = (matrix(60, seed).reshape(-1, order, order)[:37] for seed in (0, 1))
    a[0], native = np.eye(order)[::-1], ax.jit(f, strict=True)
    assert_same(native(a, b), f(a, b))
    a[20, 1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        native(a, b)


def test_the_trace_of_a_product_forms_no_product():
    def f(a, b):
        return np.trace(np.sin(a) @ b) + np.diag(b @ a) @ a[0, :20]

    a, b = matrix(30), matrix(30, seed=1)
    native = ax.jit(ax.value_and_grad(f), strict=True)
    a, b = a[:, :20].copy(), b[:20].copy()
    assert_same(native(a, b), (f(a, b), ax.grad(f)(a, b)))
    assert "matmul" not in ax.source(native, a, b)


def test_an_indefinite_matrix_raises():
    with pytest.raises(np.linalg.LinAlgError):
        ax.jit(lambda a: np.linalg.cholesky(a), strict=True)(-np.eye(60))


def test_a_users_product_keeps_the_nan_that_meets_a_zero():
    a, b = np.triu(matrix(200)), matrix(200)
    b[0] = np.nan
    assert np.isnan(ax.jit(lambda a, b: a @ b, strict=True)(a, b)).all()
