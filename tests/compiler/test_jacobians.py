"""Jacobians and Hessians, whose directions share a sweep, against finite differences."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import specialised

RNG = np.random.default_rng(0)
A, CUBE = RNG.normal(size=(12, 12)), RNG.normal(size=(2, 4, 4))
ROWS, COLUMNS = np.array([0, 1, 1]), np.array([1, 0, 0])


def products(x):
    m = x.reshape(3, 4)
    square = m.T @ m
    parts = (A @ x) * (x @ A) * (x @ x), (m @ CUBE).sum(axis=(0, 1)), m @ x[:4], x[:3] @ m
    return np.concatenate([*parts, (square @ CUBE)[1, 2], (CUBE @ x[:4]).ravel()])


def broadcasts(x):
    m = x.reshape(3, 4)
    return np.tanh(m * x[0] + m.sum(0) - m.sum(-1, keepdims=True) * m[:, :1]) / np.sum(m**2)


def picks(x):
    cube = x.reshape(2, 3, 2).copy()
    cube[ROWS[:2], :, COLUMNS[:2]] *= x[3:6]
    cube[..., 0] += np.sin(cube[..., 1])
    picked = cube[ROWS, :, COLUMNS] * cube[:, ROWS, COLUMNS].sum(0)
    return picked * np.sum(x[x > 0.9] ** 2)


def views(x):
    work = np.zeros((4, 3))
    flat, column = work.reshape(-1), work.T[1]
    flat[:] = x
    kept = column[2]
    column *= x[:4]
    return work * kept


def recurrence(x):
    out, level = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        level = 0.5 * level + (math.sin(x[i] * level) if x[i] > 1 else max(x[i], x[i - 1]))
        while level > 1:
            level *= x[i] / 3
        out[i] = level * x[i]
    return out


def factorises(x):
    m = x[:9].reshape(3, 3)
    m = m @ m.T + np.eye(3)
    values, _ = np.linalg.eigh(m)
    return np.cumsum(np.linalg.solve(m, x[9:]) * values) + np.sort(x)[:3] * np.linalg.det(m)


def partly_constant(x):
    return np.ones(3) if x[0] > 5 else np.array([1.0, x[1] * x[2], 2.0])


def differences(fn, x):
    steps = 1e-6 * np.eye(x.size)
    return np.stack([(fn(x + step) - fn(x - step)) / 2e-6 for step in steps], axis=-1)


PROGRAMS = [products, broadcasts, picks, views, recurrence, factorises, partly_constant]
X = RNG.uniform(0.5, 1.5, 12)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("fn", PROGRAMS)
def test_a_jacobian_is_specialised_and_right(fn, mode):
    found = specialised(ax.jacobian(fn, mode=mode), X)
    np.testing.assert_allclose(found, differences(fn, X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("fn", "mode"), [(views, "forward"), (recurrence, "reverse")])
def test_a_native_jacobian_is_right(fn, mode):
    jacobian = ax.jit(ax.jacobian(fn, mode=mode), strict=True)
    np.testing.assert_allclose(jacobian(X), differences(fn, X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("fn", PROGRAMS)
def test_a_hessian_is_the_jacobian_of_the_gradient(fn):
    def total(x):
        return np.sum(np.sin(fn(x) / 50))

    expected = differences(ax.grad(total), X)
    np.testing.assert_allclose(ax.hessian(total)(X), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [0, 1, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_directions_are_split_over_as_many_sweeps_as_they_need(size, dtype):
    x = np.linspace(0, 1, size, dtype=dtype)
    expected = np.diag(np.cos(x) * x[::-1]) + np.diag(np.sin(x))[:, ::-1]
    for mode in ("forward", "reverse"):
        found = ax.jacobian(lambda x: np.sin(x) * x[::-1], mode=mode)(x)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=1e-5)
