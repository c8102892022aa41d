"""Loops that native code runs as SIMD, and those that it must not."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient

RNG = np.random.default_rng(0)
X, GRID = RNG.random(21), RNG.random((18, 19))


def pair_energy(p):
    energy = 0.0
    for i in range(len(p)):
        for j in range(i + 1, len(p)):
            d = p[i] - p[j]
            if (r2 := np.dot(d, d)) < 0.6:
                energy += math.exp(-math.sqrt(r2))
    return energy


def stencil(u):
    for _ in range(3):
        v = u.copy()
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i, j] ** 2 + 0.1 * (u[i - 1, j] + u[i, j - 1] * u[i, j + 1])
        u = v
    return np.sum(u * u)


def two_buffers(x):
    u, v = x.copy(), np.zeros_like(x)
    for _ in range(4):
        for i in range(1, len(u) - 1):
            v[i] = math.sin(u[i + 1]) - u[i - 1] * u[i]
        u, v = v, u
    return np.sum(u * x)


def buffers_that_turn_out_to_be_one(x):
    u, v = x.copy(), np.zeros_like(x)
    for step in range(4):
        for i in range(1, len(u)):
            v[i] = math.sin(u[i - 1]) + u[i]
        u, v = (v, v) if step == 1 else (v, u)
    return np.sum(u * x)


def elimination(a):
    a = a[:, :18] + 9 * np.eye(18)
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return sum(math.log(a[i, i]) for i in range(len(a)))


def reads_ahead(x):
    v = x.copy()
    for t in range(len(x) - 1, 0, -1):
        for j in range(t):
            v[j] = 0.5 * math.tanh(v[j] + v[j + 1])
    return v[0]


def recurrence(x):
    v = x.copy()
    for j in range(1, len(v)):
        v[j] = math.tanh(v[j] + v[j - 1])
    return v[-1]


def periodic(x):
    n = len(x)
    return sum(math.cos(x[i] - x[(i + 1) % n]) + x[i] * x[i - 1] for i in range(n))


def guarded_neighbours(x):
    total = 0.0
    for i in range(len(x)):
        if i + 1 < len(x):
            total += math.exp(x[i + 1] * x[i])
        if x[i] > 0.5:
            total -= math.log(x[i] - 0.5)
    return total


def strides_and_directions(x):
    y = np.zeros(len(x))
    for i in range(len(x) // 2):
        y[2 * i] = math.sin(x[len(x) - 1 - i])
        y[2 * i + 1] = math.cos(y[2 * i]) * x[i]
    return np.sum(y * x)


def shared_targets(x):
    bins = np.zeros(len(x))
    for i in range(len(x)):
        bins[i % 3] += math.sin(x[i])
        bins[0] -= math.cos(x[i])
    return np.sum(bins**2)


def starts_below_zero(x, start=-3):
    return sum(math.sin(x[i]) * x[i] for i in range(int(x[0] * 0) + start, len(x)))


def paths(z):
    payoff = 0.0
    for i in range(len(z)):
        price = 1.0
        for k in range(z.shape[1]):
            price *= math.exp(0.1 * z[i, k] - 0.05)
        payoff += max(price - 1.0, 0.0)
    return payoff


def solves_for_each(x):
    total = 0.0
    for mean in x:
        e = mean
        while abs(step := (e - 0.4 * math.sin(e) - mean) / (1 - 0.4 * math.cos(e))) > 1e-13:
            e -= step
        total += math.cos(e)
    return total


def sums_inside_and_leaves_early(y):
    total = 0.0
    for row in y:
        h = 1.0
        for v in row:
            total += math.log(h) + v * v / h
            h = 0.1 + 0.5 * v * v + 0.8 * h
            if h > 1.4:
                break
    return total


def series_of_uneven_lengths(y):
    total = 0.0
    for i in range(len(y)):
        h, state = 1.0, np.ones(2)
        for t in range(int(y[i, 0] * 21) - 2):
            total += math.log(h) + y[i, t] * state[0]
            h, state = 0.1 + y[i, t] * math.tanh(h), np.sin(state[::-1] * h)
        total += h * state[1]
    return total


def groups_in_one_array(x):
    ends, total = (np.arange(len(x) + 1) ** 2) // len(x), 0.0
    for g in range(len(x)):
        h = x[g]
        for j in range(ends[g], ends[g + 1]):
            h = math.sin(h) + math.exp(x[j] * h) / (j + 1)
            if h > 1.5:
                break
        total += h * h
    return total


def mixture(x):
    total = 0.0
    for n in range(len(x)):
        p = 0.0
        for k in range(len(GRID)):
            q = 0.0
            for d in range(x.shape[1]):
                q += ((x[n, d] - GRID[k, d]) * math.exp(-x[k, d])) ** 2
            p += math.exp(-q)
        total += math.log(p)
    return total


CALLS = [
    (series_of_uneven_lengths, GRID),
    (groups_in_one_array, X),
    (mixture, GRID[:, :10].copy()),
    (paths, RNG.random((70, 13))),
    (solves_for_each, RNG.random(70)),
    (sums_inside_and_leaves_early, GRID),
    (pair_energy, GRID[:, :3].copy()),
    (stencil, GRID),
    (elimination, GRID),
    *[
        (f, X)
        for f in (
            *(two_buffers, buffers_that_turn_out_to_be_one, reads_ahead, recurrence, periodic),
            *(guarded_neighbours, strides_and_directions, shared_targets, starts_below_zero),
        )
    ],
]


@pytest.mark.parametrize(("f", "x"), CALLS, ids=lambda value: getattr(value, "__name__", ""))
def test_value_and_gradient(f, x):
    assert_same(ax.jit(f, strict=True)(x), f(x), rtol=1e-12)
    check_gradient(f, x)


@pytest.mark.parametrize("f", [two_buffers, periodic, reads_ahead])
def test_it_is_simd(f):
    source = ax.source(ax.jit(f), X)
    assert "lanes(" in source
    assert "_data[i" not in source


def test_a_sum_keeps_its_order():
    def f(x):
        total = 0.0
        for v in x:
            total += v * 3.0
            total -= v * v
        return total

    x = RNG.normal(size=1000) * 10.0 ** RNG.integers(-8, 8, 1000)
    assert ax.jit(f, strict=True)(x) == f(x)
