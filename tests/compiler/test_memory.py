"""Views, copies and layouts keep NumPy's meaning in compiled code."""

import numpy as np
import pytest
import scipy.linalg

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient, differences


def test_a_reshape_that_numpy_copies_is_not_written_through():
    def f(a):
        b = a.T * 2
        b.reshape(-1)[1] = 100
        return np.sum(b * b)

    a = np.arange(6.0).reshape(2, 3)
    assert ax.jit(f)(a) == f(a)
    assert_same(ax.jit(ax.grad(f))(a), 8 * a)


@pytest.mark.parametrize("n", [3, 30])
def test_a_returned_view_is_a_view(n):
    x = np.ones(n)
    ax.jit(lambda x: x[1:])(x)[0] = 9
    assert x[1] == 9


def test_outer_products_of_a_fortran_matrix_that_is_written():
    def eliminate(a):
        for k in range(len(a) - 1):
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :]) / a[k, k]
        return np.sum(a)

    a = np.asfortranarray(np.random.default_rng(0).random((20, 20)) + 20 * np.eye(20))
    assert_same(ax.jit(eliminate, strict=True)(a.copy("F")), eliminate(a.copy("F")))


def test_a_rule_can_write_to_a_copy_of_a_uniform_cotangent():
    def f(b, low):
        return scipy.linalg.solve_triangular(low, b, lower=True).sum()

    rng = np.random.default_rng(0)
    check_gradient(f, rng.random(14), rng.random((14, 14)) + 2 * np.eye(14))


def test_an_index_error_in_an_unrolled_loop():
    def f(x):
        y = np.sin(x)
        return sum(y[i + 1] for i in range(len(y)))

    with pytest.raises(IndexError):
        ax.jit(ax.grad(f), strict=True)(np.ones(3))


def test_the_callers_errstate_applies():
    g = ax.jit(lambda x: np.sum(1 / x))
    assert g(np.ones(20)) == 20
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        g(np.zeros(20))


def test_constants_beyond_64_bits():
    check_gradient(lambda x: np.sum(x * 2**70 / 2**68), np.ones(5))


def test_long_lists_of_integers_and_of_pairs_are_data():
    def f(x, order, pairs):
        return sum(x[k] ** 2 for k in order) + sum(w * x[i] * x[j] for i, j, w in pairs)

    order, pairs = [k % 7 for k in range(400)], [(k % 7, k % 5, 0.1 * k) for k in range(400)]
    check_gradient(f, np.linspace(0, 1, 7), order, pairs)


def test_an_array_that_is_already_in_fortran_order_is_not_copied():
    def f(x):
        a = np.outer(x, x).T
        np.asfortranarray(a)[0, 1] = 0.0
        return np.sum(a * a)

    x = np.arange(1.0, 6.0)
    assert ax.jit(f)(x) == f(x)
    np.testing.assert_allclose(ax.grad(f)(x), differences(f, x), rtol=1e-6)


def test_reading_through_a_row_of_a_written_array_costs_no_row_of_zeros():
    def f(x):
        table = np.outer(x, x)
        for i in range(1, len(x)):
            for j in range(1, len(x)):
                table[i, j] = np.sin(table[i - 1][j] + table[i][j - 1])
        return table[-1, -1]

    x = np.linspace(0.1, 1, 20)
    check_gradient(f, x)
    lines = ax.source(ax.grad(f), x).splitlines()
    assert not any("np.zeros" in line for line in lines if line.startswith(" " * 12))
