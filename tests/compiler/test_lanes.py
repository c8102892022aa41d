"""Loops whose bodies hold arrays or call the library, run for many iterations at once."""

import math

import numpy as np
import pytest

import ast_xform as ax

from .checks import assert_same, check_native

MATRIX = np.random.default_rng(1).normal(size=(20, 19)) / 4
CORNERS = np.random.default_rng(2).permuted(np.tile(np.arange(70), (21, 1)), axis=1)[:, :3]


def local_recurrence(x):
    total = 0.0
    for row in x:
        rates, spare = x[0].copy(), np.zeros(len(row))
        for k in range(1, len(rates)):
            if row[k] > 0.3:
                rates[k] *= math.exp(0.1 * rates[k - 1] * row[k])
            spare[k] += rates[k]
        total += np.sum(spare * row) * rates[-1]
    return total


def rows_then_columns(x):
    u = x.copy()
    for i in range(len(u)):
        line = u[i].copy()
        for k in range(1, len(line)):
            line[k] -= 0.5 * line[k - 1] ** 2
        u[i, :] = line
    for j in range(1, u.shape[1]):
        u[:, j] -= (u[:, 0] @ u[:, j]) * 0.01 * u[:, 0]
    return np.sum(u**2)


def shared_matrix(x):
    total = 0.0
    for row in x:
        hidden = np.tanh(MATRIX @ row)
        total += np.sum((hidden @ MATRIX - row) ** 2) + np.max(MATRIX @ row[:, None])
    return total


def carried_frames(x):
    total = 0.0
    for row in x:
        frame = np.eye(5)
        for angle in row:
            frame = frame @ (np.eye(5) + np.diag(row[:5]) * 0.1 * math.sin(angle))
        total += np.sum(frame[:3, 2] + frame.T[1, 1])
    return total


def small_systems(x):
    total = 0.0
    for row in x:
        a = row[:9].reshape(3, 3) + np.eye(3)
        total += np.linalg.det(a) + np.linalg.solve(a[:2, :2] + np.eye(2), row[9:11])[1]
        total += np.linalg.norm(row[:3] - x[0, :3]) + math.erfc(x[1, int(5 * row[3])])
    return total


def assembled(x):
    sums = np.zeros((len(x), len(x)))
    for corners in CORNERS:
        points = x[corners, 2]
        sums[np.ix_(corners, corners)] += np.outer(points, points)
    return np.sum(np.sin(sums))


def pair_forces(x):
    forces = np.zeros((len(x), 3))
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            gap = x[j, :3] - x[i, :3]
            if gap[0] > 0:
                forces[i] += gap / (1 + gap @ gap)
                forces[j] -= gap / (1 + gap @ gap)
    return np.sum(forces**2)


def nested_subscripts(x):
    table = x.copy()
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            table[i][j] += math.tanh(table[i - 1][j] - table[i][j - 1])
    return table[-1][-1]


def logs_and_exponentials(x):
    return sum(math.log(value) + math.exp(value) for value in x)


PROGRAMS = [
    *(local_recurrence, rows_then_columns, shared_matrix, carried_frames),
    *(small_systems, assembled, pair_forces, nested_subscripts),
]


@pytest.fixture
def x():
    return np.random.default_rng(0).random((70, 19))


@pytest.mark.parametrize("f", PROGRAMS)
def test_gradients_match_generated_python(f, x):
    assert_same(ax.jit(ax.grad(f), strict=True)(x), ax.grad(f)(x))


@pytest.mark.parametrize("f", [rows_then_columns, small_systems, assembled])
def test_values_match_the_function(f, x):
    check_native(f, (x,))


def test_a_singular_matrix_among_many_raises():
    def f(stack):
        return sum(np.linalg.inv(a)[0, 0] for a in stack)

    stack = np.tile(np.eye(2), (20, 1, 1))
    stack[13] = 1.0
    with pytest.raises(np.linalg.LinAlgError):
        ax.jit(ax.grad(f))(stack)


def test_threads_share_a_loop_that_only_sums():
    def f(x, width):
        total = 0.0
        for i in range(len(x)):
            total += math.log(1 + np.sum(np.exp(-((x[i] - x[:i]) ** 2) / width)))
        return total

    x = np.random.default_rng(0).random(400)
    gradient = ax.jit(ax.grad(f, (0, 1)), strict=True)
    for part in (x, x[:20], x):
        assert_same(gradient(part, 0.3), ax.grad(f, (0, 1))(part, 0.3))
    assert "begin_within" in ax.source(gradient, x, 0.3)


@pytest.mark.parametrize("steps", [0, 48, 110])
def test_a_recurrence_sums_its_outer_products_in_blocks(steps):
    def f(w, steps):
        state = np.ones(w.shape[1])
        for _ in range(steps):
            state = np.cos(np.sin(w @ state) @ w / 4)
        return np.sum(state)

    assert_same(ax.jit(ax.grad(f), strict=True)(MATRIX, steps), ax.grad(f)(MATRIX, steps))


def test_an_invariant_does_not_raise_for_a_loop_that_never_runs():
    def f(x, scale, steps):
        for _ in range(steps):
            x = x * math.sqrt(scale)
        return x

    gradient = ax.jit(ax.grad(f))
    assert (gradient(1.0, 4.0, 2), gradient(1.0, -4.0, 0)) == (4.0, 1.0)


@pytest.mark.parametrize("bad", [0.0, -1.0, 800.0])
def test_a_term_that_the_gradient_does_not_need_still_raises(bad):
    x = np.linspace(1, 2, 20)
    x[11] = bad
    with pytest.raises((ValueError, OverflowError), match=r"math|positive"):
        ax.jit(ax.grad(logs_and_exponentials))(x)
