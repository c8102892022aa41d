"""Numbers whose class depends on the path taken, and results that share memory."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import check_native

X = np.random.default_rng(0).normal(size=40)


def test_a_sum_that_starts_as_an_integer():
    def f(x, n):
        total = 0
        for i in range(n):
            total += x[i]
        return total, total * n, np.abs(total), total // 2

    check_native(f, (X, 0), (X, 30))


def test_a_vectorised_sum_that_gets_no_terms():
    def f(x):
        total = 0
        for v in x:
            if v > 0:
                total += math.exp(v)
        return total

    check_native(f, (X,), (-abs(X),))


def test_a_large_integer_or_a_float():
    def f(n, x):
        value = n if x > 0 else x
        return value, value + 1, value // 3, value % 7, max(value, 0.5), -value

    check_native(f, (2**60 + 1, 1.5), (2**60 + 1, -1.5))


def test_a_minimum_that_starts_at_infinity():
    def f(a):
        best = math.inf
        for v in a:
            best = min(best, v + 1)
        return best

    check_native(f, (np.arange(30) + 2**60,))


def test_a_float_or_a_float32():
    def f(single, x):
        value = single if x > 0 else x
        return value, value * 3.0, value + single, math.exp(value), value < -0.1

    check_native(f, (np.float32(3), 0.1), (np.float32(3), -0.1))


def test_a_power_that_may_be_a_fraction():
    check_native(lambda x, n: 10 ** (n - int(x)), (2.0, 20), (25.0, 20))


def test_the_items_of_a_list_keep_their_classes():
    def f(y, n):
        times, values = [0], [y]
        for _ in range(n):
            times.append(times[-1] + 0.1)
            values.append(values[-1] + np.sin(values[-1]))
        return times, values, np.array(times), values[0]

    check_native(f, (1.0, 30))


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: np.array([i for i in range(len(x)) if x[i] > 9]), (X,)),
        (lambda x: np.array([max(v - 9, 0) for v in x]), (X,)),
        (lambda x: max(x[0] - 9, 0) * np.arange(20), (X,)),
        (lambda n, x: n == x, (2**53 + 1, 2.0**53)),
        (lambda x: x if x > 0 else 1j * x, (2.0,)),
    ],
)
def test_what_a_kernel_leaves_to_python(f, args):
    check_native(f, args, gives_up=True)


def test_a_number_or_none():
    def f(x, level):
        best = place = None
        for i, v in enumerate(x):
            if v > level and (best is None or v < best):
                best, place = v, i
        return place, best

    check_native(f, (X, 0.0), (X, 9.0))


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_results_are_the_arguments_when_they_are_in_python(steps):
    def f(u, v, w, steps):
        for _ in range(steps):
            v[1:] = u[:-1]
            u, v, w = v, u, w + 1
        return u, v, w

    given = X.copy(), X + 1, X + 2
    found = ax.jit(f, strict=True)(*given, steps)
    assert [found[k] is given[(k + steps) % 2] for k in (0, 1)] == [True, True]
    assert (found[2] is given[2]) == (steps == 0)
    check_native(f, (*given, steps))


def test_results_that_are_views():
    def f(m, k):
        twice = 2 * m
        return m[k:, ::2].T, twice, twice[k]

    m = X.reshape(2, 20)
    check_native(f, (m, 1))
    part, twice, row = ax.jit(f, strict=True)(m, 1)
    assert np.shares_memory(part, m)
    assert np.shares_memory(row, twice)


def test_a_vectorised_sum_of_python_floats_leaves_float32_narrow():
    def f(x):
        total = 0.0
        for j in range(x.shape[1]):
            total += math.sin(j)
        for row in x:
            total += np.sum(row**2)
        return total

    x = np.linspace(0, 1, 1200, dtype=np.float32).reshape(40, 30)
    value, gradient = ax.jit(ax.value_and_grad(f), strict=True)(x)
    assert type(value) is type(f(x)) is np.float32
    np.testing.assert_allclose(value, f(x), rtol=1e-5)
    np.testing.assert_allclose(gradient, 2 * x, rtol=1e-6)
