"""Functions that NumPy calls for each element or line, and powers of integer arrays."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_identical, check_gradient, check_native

RNG = np.random.default_rng(0)
X, CUBE = RNG.uniform(0.5, 1.5, 21), RNG.normal(size=(3, 18, 5))
folded = np.vectorize(lambda v, k: v * v if v > 1 else math.sin(k * v))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(folded(x[:, None], np.arange(3)) ** 2),
        lambda x: np.sum(np.vectorize(math.erf, otypes=[float])(x) * x),
        lambda x: np.sum(np.apply_along_axis(np.cumsum, 0, np.outer(x, x[:5])) ** 2),
        lambda x: np.sum(np.fromfunction(lambda i, j: 1 / (1 + i + 2 * j), (4, len(x))) @ x**2),
        lambda x: np.sum(
            x**2 * (-1) ** np.arange(len(x)) * np.power(np.arange(len(x)) % 3, 2 + (x > 1))
        ),
    ],
)
def test_value_and_gradient(f):
    check_native(f, (X,))
    check_gradient(f, X)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("g", [np.max, np.diff, lambda v: np.outer(v[:2], v)])
def test_each_axis_and_rank(g, axis):
    check_native(lambda a: np.apply_along_axis(g, axis, a), (CUBE,))


def test_the_first_result_decides_the_dtype():
    def f(x):
        return np.vectorize(lambda v: 0 if v < 1 else 3 * v)(x)

    g = ax.jit(f)
    for x in (np.sort(X), -np.sort(-X)):
        assert_identical(g(x), f(x))


def test_an_excluded_argument_is_passed_whole():
    norm = np.vectorize(lambda v, w: v / np.sum(w), excluded={1})
    assert_identical(ax.jit(lambda x: norm(x, x))(X), X / X.sum())


def test_a_negative_power_of_integers_raises():
    g = ax.jit(lambda k: 3**k, strict=True)
    assert_identical(g(np.arange(50)), 3 ** np.arange(50))
    with pytest.raises(ValueError, match="negative"):
        g(np.arange(50) - 1)
