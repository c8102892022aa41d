"""Ways of writing numerical code that a native gradient takes as they are, at any size."""

import math

import numpy as np
import pytest

import ast_xform as ax

from .checks import differences


def history_of_tuples(x):
    state, history = x, []
    for value in x:
        history.append((state, value, np.outer(state[:2], state[:3])))
        state = np.sin(state + value)
    return sum(value * np.sum(block) * state[0] for state, value, block in reversed(history))


def states_by_time(x):
    states = {-1: x}
    for t in range(len(x)):
        states[t] = np.tanh(states[t - 1] + x[t])
    return states[len(x) - 2] @ x


def nested_comprehension(x):
    return x @ np.array([[math.exp(-((a - 2 * b) ** 2)) for a in x] for b in x]) @ x**2


def joined_lists(x):
    columns = np.column_stack([np.sin(x * value) for value in x[1:]])
    blocks = np.concatenate([columns[:2] * value for value in x], axis=-1)
    return np.sum(blocks**2 * np.arange(blocks.shape[1]))


def halving(x):
    return x[0] if len(x) == 1 else halving(np.sin(x[1::2]) * x[: len(x) // 2]) + x @ x


def library_calls(x):
    nodes, weights = np.polynomial.legendre.leggauss(3)
    free = np.setdiff1d(np.arange(len(x)), np.flatnonzero(x > 0.5))
    _, groups = np.unique(free // 3, return_inverse=True)
    table = np.indices((len(x), len(x)))[0] * np.hanning(len(x))
    table.flat[:: len(x) + 1] = x
    return weights @ np.polynomial.chebyshev.chebval(nodes, x) + x[groups] @ (table @ x)[free]


@pytest.mark.parametrize(
    "f",
    [history_of_tuples, states_by_time, nested_comprehension, joined_lists, halving, library_calls],
)
def test_gradient(f):
    gradient = ax.jit(ax.grad(f), strict=True)
    for seed in (0, 1):
        x = np.random.default_rng(seed).random(20)
        np.testing.assert_allclose(gradient(x), differences(f, x), rtol=1e-5, atol=1e-5)


def test_no_derivative_is_lost_in_a_function_without_a_record():
    def f(x):
        return np.sum(np.union1d(x, 2 * x) ** 2)

    x = np.random.default_rng(0).random(20)
    np.testing.assert_allclose(ax.jit(ax.grad(f))(x), 10 * x)
