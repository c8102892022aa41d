"""Squares of sizes have their true curvature where the size is zero."""

import math

import numpy as np
import pytest
from scipy import stats

import ast_xform as ax


def named(x):
    r = np.linalg.norm(x)
    return r**2 + 3 * r * r - np.square(r / 2)


def handed_on(x):
    sizes = {"each": np.abs(x), "all": math.sqrt(x @ x)}
    return np.sum(-sizes["each"] * np.arange(4.0) * sizes["each"]) + (lambda r: r * r)(sizes["all"])


def overwritten(x):
    r = np.abs(x)
    r[:] = 0
    return np.sum(r * r)


SQUARES = [
    named,
    handed_on,
    overwritten,
    lambda x: np.linalg.norm(x) ** 2,
    lambda x: np.linalg.norm(x - 1, 2) ** 2.0,
    lambda x: np.sum(np.linalg.norm(x.reshape(2, 2), axis=1) ** 2),
    lambda x: np.linalg.norm(x.reshape(2, 2), "fro") ** 2,
    lambda x: np.sum(np.abs(x) ** 2) + abs(x[0]) ** 2,
    lambda x: np.sum(np.abs(x[:2] + 1j * x[2:]) ** 2),
    lambda x: math.hypot(x[0], x[1]) ** 2 + np.sum(np.hypot(x, x[::-1]) ** 2),
    lambda x: np.std(x) ** 2,
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("x", [np.zeros(4), np.ones(4), np.array([0.0, 0.0, 0.3, -2.0])])
@pytest.mark.parametrize("f", SQUARES)
def test_the_hessian_of_a_square_of_a_size(f, x):
    units = np.eye(4)  # each is a quadratic, so its second differences are exact
    expected = [[f(x + a + b) - f(x + a) - f(x + b) + f(x) for a in units] for b in units]
    np.testing.assert_allclose(ax.hessian(f)(x), expected, atol=1e-12)
    np.testing.assert_allclose(ax.hessian(f).dispatched(x), expected, atol=1e-12)


def test_a_gaussian_of_a_distance():
    hessian = ax.hessian(lambda x, width: np.exp(-0.5 * (np.linalg.norm(x) / width) ** 2))
    for h in (hessian, hessian.dispatched, ax.jit(hessian, strict=True)):
        np.testing.assert_allclose(h(np.zeros(2), 0.5), -4 * np.eye(2))


def test_the_logistic_density_is_smooth_at_its_mode():
    assert ax.hessian(lambda x: stats.logistic.logpdf(x))(0.0) == pytest.approx(-0.5)


@pytest.mark.parametrize("least", [1e-14, 0.0])
def test_the_hessian_of_a_large_determinant_near_singularity(least):
    left, right = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 14, 14)))[0]
    a = left * [*np.linspace(1, 2, 13), least] @ right

    def f(v):  # which is affine in each element, so that its second differences are exact
        return np.linalg.det(a + np.diag(v))

    x, units = np.zeros(14), np.eye(14)
    expected = [[f(u + v) - f(u) - f(v) + f(x) for u in units] for v in units]
    for h in (ax.hessian(f), ax.hessian(f).dispatched):
        np.testing.assert_allclose(h(x), expected, atol=1e-10)


def test_another_function_of_the_same_name_is_left_alone():
    def norm(x):
        return np.sum(x**3)

    x = np.array([1.0, 2.0])
    expected = 18 * np.outer(x**2, x**2) + 2 * 9 * np.diag(6 * x)
    hessian = ax.hessian(lambda x: norm(x) ** 2)
    np.testing.assert_allclose([hessian(x), hessian.dispatched(x)], [expected] * 2)


@pytest.mark.parametrize(
    "floor", [lambda x: np.maximum(x, 0), lambda x: np.clip(x, 0, None), lambda x: np.fmax(0.0, x)]
)
def test_what_a_floor_cuts_off_gets_nothing_of_an_infinite_slope(floor):
    def f(x):
        return np.sum(np.sqrt(floor(x))) + np.sqrt(floor(x[0]))

    x, gradient = np.array([-1.0, 4.0, -2.0, 1.0]), ax.grad(f)
    for g in (gradient, gradient.dispatched, ax.jit(gradient, strict=True)):
        np.testing.assert_array_equal(g(x), [0, 0.25, 0, 0.5])
