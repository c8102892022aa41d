"""Slices, masks and shapes that differ between members still run as NumPy calls on the batch."""

import tracemalloc

import numpy as np
import pytest

import ast_xform as ax
from tests.batching.programs import A, K, N, V
from tests.batching.test_vmap import assert_same, generated, looped


def padded_sequence(v, k):
    state = 0.0
    for item in v[:k]:
        state = np.tanh(0.5 * state + item)
    return state + v[k:].mean()


def windows(v, k):
    work = v * v
    work[k : k + 2] = v[k + 1 : k + 3]
    edge = work[3 * k - 4 : 3 * k + 1]  # it may start from the end, or run past it
    return np.sum(edge**2) + work.reshape(2, 10)[k % 2, k : 2 * k].sum()


def piecewise(v, k):
    y, positive = np.empty_like(v), v > 0
    y[positive] = np.log(v[positive])
    y[~positive] = np.sqrt(-v[~positive])
    return y @ v


def clipped_mean(v, k):
    kept = np.ones(len(v), bool)
    while True:
        mean = v[kept].mean()
        close = kept & (abs(v - mean) < 1.2)
        if close.sum() == kept.sum():
            return mean
        kept = close


def rows_and_columns(v, k):
    grid = v.reshape(4, 5) * 1.0
    grid[grid > 0.3] **= 2
    grid[:, grid[1] < 0] *= 2
    i, j = np.nonzero(grid < 0)
    return grid[grid[:, 0] > 0].sum() + (grid[i, j] * i).sum()


def first_crossing(v, k):
    above = np.where(v > 1.5)[0]
    return A[0][above[0]] * v[above[-1]] if len(above) else -v[0]


def mask_that_is_written(v, k):
    mask = v > 0
    before = v[mask]
    mask[0] = not mask[0]
    return v[mask].sum() + before.sum() * mask[0]


def view_that_is_written(v, k):
    work = v * v
    tail, row = work[k:], work.reshape(5, 4)[k % 5]
    work[-1] = 5
    tail[0] *= 2
    row += tail.sum()
    return work @ v


def shrinking(v, k):
    total = 0.0
    while k > 0:
        total += np.sin(v[:k]).sum() * total + v[k]
        k -= 1 + (total > 0)
    return total


def own_grid(v, k):
    x = np.linspace(0, 1, k + 2)
    return np.trapezoid(v[0] + v[1] * x**2, x) + np.roll(v, k)[0] + np.delete(v, k).sum()


def power_iteration(v, k):
    matrix, x, last = np.outer(v, v) + np.diag(v * v), np.ones(len(v)), 0.0
    while abs(last - (size := np.linalg.norm(matrix @ x))) > 1e-6:
        x, last = matrix @ x / size, size
    return size


FUNCTIONS = [
    *(padded_sequence, windows, piecewise, clipped_mean, rows_and_columns, first_crossing),
    *(mask_that_is_written, view_that_is_written, shrinking, own_grid, power_iteration),
]


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_values(fn):
    g = ax.vmap(fn)
    with np.errstate(all="raise"):
        assert_same(generated(g, False, V, K), looped(fn, (V, K)))
    assert "for member in" not in ax.source(g, V, K)
    assert_same(g(V[:1], K[:1]), looped(fn, (V, K), count=1))
    assert g(V[:0], K[:0]).shape == (0,)


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_gradients_in_both_orders(fn):
    expected = looped(ax.grad(fn).dispatched, (V, K), count=N // 4)
    for g in ax.vmap(ax.grad(fn)), ax.grad(lambda v, k: np.sum(ax.vmap(fn)(v, k))):
        assert_same(generated(g, False, V[: N // 4], K[: N // 4]), expected, 1e-8)


def test_an_array_that_changes_its_shape_in_a_loop():
    def grown(v, k):
        product = v[:1]
        for _ in range(k):
            product = product * v
        return product.sum()

    assert_same(ax.vmap(grown)(V, K), looped(grown, (V, K)))


def test_one_deep_tape_among_many_shallow_ones():
    def halvings(x):
        while x > 1:
            x = x * x / (1.01 * x)
        return x

    x = np.full(20_000, 1.005)
    x[0], g = 1e3, ax.vmap(ax.grad(halvings))
    g(x[1:])
    tracemalloc.start()
    found, (_, peak) = g(x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(found[:2], looped(ax.grad(halvings), (x,), count=2))
    assert peak < 100 * x.nbytes


def test_a_mask_of_the_wrong_length():
    with pytest.raises(IndexError, match="in member 0"):
        ax.vmap(lambda v: v[v[1:] > 0].sum())(V)
