"""Sums in loops that native code runs as matrix products, and those that it must not."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same

RNG = np.random.default_rng(0)
A, B, TALL = RNG.normal(size=(18, 19)), RNG.normal(size=(19, 20)), RNG.normal(size=(250, 19))
IMAGES, FILTERS = RNG.normal(size=(2, 3, 18, 7)), RNG.normal(size=(5, 3, 3, 3))


def running_sum(a, b):
    total = 0.0
    for i in range(1, len(a)):
        for j in range(b.shape[1]):
            s = b[0, j]
            for k in range(len(b)):
                s -= 0.1 * math.sin(a[i, k]) * b[k - 1, j]
            total = 0.99 * total + math.tanh(s)
    return total


def in_place(a, b):
    c = np.ones((len(a), 2 * b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i][2 * j] = c[i][2 * j] + a[i][k] * b[k][j]
    return np.sum(np.sin(c))


def dots(a, b):
    return sum(math.cos(a[i] @ b[:, j]) for i in range(len(a)) for j in range(b.shape[1]))


def recurrence(a, b):
    h = np.ones(len(b))
    for t in range(len(a)):
        new = np.zeros(len(b))
        for j in range(len(b)):
            new[j] = math.tanh(0.1 * sum(h[k] * b[k, j] for k in range(len(b))) + a[t, j])
        h = new
    return h.sum()


def convolution(x, w):
    out = np.zeros((len(x), len(w), x.shape[2] - 2, x.shape[3] - 2))
    for n, f, i, j in np.ndindex(out.shape):
        for c in range(3):
            for p in range(3):
                for q in range(3):
                    out[n, f, i, j] += x[n, c, i + p, j + q] * w[f, c, p, q]
    return np.sum(np.sin(out))


def convolution_by_patches(x, w):
    x = x.copy()
    x[0, 0] = 1.0
    out = np.zeros((len(x), len(w), x.shape[2] - 2, x.shape[3] - 2))
    for n in range(len(x)):
        for f in range(len(w)):
            for i in range(out.shape[2]):
                for j in range(out.shape[3]):
                    out[n, f, i, j] = np.sum(x[n, :, i : i + 3, j : j + 3] * w[f])
    return np.sum(np.sin(out))


def reads_its_partial_sums(a, b):
    total = 0.0
    for i in range(len(a)):
        for j in range(b.shape[1]):
            s = 0.0
            for k in range(len(b)):
                s += a[i, k] * b[k, j]
                total += math.sin(s)
    return total


def changes_a_factor(a, b):
    b = b.copy()
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                b[i, j] += 0.1 * a[i, k] * b[k, j]
    return np.sum(b * b)


def check_along_a_direction(gradient, f, *args):
    steps = [1e-6 * np.random.default_rng(1).normal(size=x.shape) for x in args]
    ahead, behind = (f(*[x + s * d for x, d in zip(args, steps, strict=True)]) for s in (1, -1))
    got = sum(np.vdot(g, d) for g, d in zip(gradient(*args), steps, strict=True))
    assert got == pytest.approx((ahead - behind) / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("f", "args", "is_product"),
    [
        (running_sum, (TALL, B), True),
        (in_place, (TALL, B), True),
        (dots, (A, B), True),
        (recurrence, (A, B), True),
        (convolution, (IMAGES, FILTERS), True),
        (convolution_by_patches, (IMAGES, FILTERS), True),
        (reads_its_partial_sums, (A, B), False),
        (changes_a_factor, (A, B), False),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_gradient(f, args, is_product):
    gradient = ax.jit(ax.grad(f, (0, 1)), strict=True)
    check_along_a_direction(gradient, f, *args)
    assert ("matmul(" in ax.source(gradient, *args)) == is_product


def onto_a_table(a, b):
    c = np.ones((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] -= a[i, k] * b[k, j]
    return c


def from_a_bias(a, b):
    c = np.ones((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            s = b[0, j]
            for k in range(len(b) - 1):
                s += a[i, k] * b[k, j]
                s -= a[i, k + 1] * b[k, j]
            c[i, j] = s
    return c


@pytest.mark.parametrize("f", [onto_a_table, from_a_bias])
def test_a_value_keeps_the_order_of_its_own_sums(f):
    assert np.array_equal(ax.jit(f, strict=True)(TALL, B), f(TALL, B))


@pytest.mark.parametrize("f", [running_sum, recurrence])
def test_value_and_gradient(f):
    both = ax.jit(ax.value_and_grad(f, (0, 1)), strict=True)
    assert both(A, B)[0] == pytest.approx(f(A, B), rel=1e-12)
    check_along_a_direction(lambda *args: both(*args)[1], f, A, B)
    assert "matmul(" in ax.source(both, A, B)


def test_forward_mode():
    _, got = ax.jit(lambda a, v: ax.jvp(lambda a: from_a_bias(a, B), (a,), (v,)), strict=True)(A, A)
    assert_same(got, from_a_bias(A, B) - B[0])


def test_an_index_past_the_end_raises():
    with pytest.raises(IndexError):
        ax.jit(ax.grad(in_place))(A[:, :18].copy(), B)


def test_missing_data_that_is_left_out_does_not_spread():
    def f(b, a):
        c = np.zeros((len(a), b.shape[1]))
        for i in range(len(a)):
            for j in range(b.shape[1]):
                for k in range(len(b)):
                    c[i, j] += a[i, k] * b[k, j]
        return np.sum(np.where(np.isnan(c), 0.0, c))

    a = A.copy()
    a[3, 4] = np.nan
    want = np.delete(a, 3, axis=0).sum(axis=0)[:, None] * np.ones_like(B)
    assert_same(ax.jit(ax.grad(f), strict=True)(B, a), want)
