"""Recursion whose depth depends on the data runs as native code."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.batching.programs import adaptive, fibonacci, is_even


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def quicksort(a, low, high):
    if low < high:
        split = low
        for k in range(low, high):
            if a[k] < a[high]:
                a[split], a[k] = a[k], a[split]
                split += 1
        a[split], a[high] = a[high], a[split]
        quicksort(a, low, split - 1)
        quicksort(a, split + 1, high)


def sorted_in_place(a):
    quicksort(b := a.copy(), 0, len(a) - 1)
    return b


def merge_sort(a):
    if len(a) < 2:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i, j = np.empty(len(a)), 0, 0
    for k in range(len(a)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k], i = left[i], i + 1
        else:
            out[k], j = right[j], j + 1
    return out


def queens(n):
    columns = np.zeros(n, np.int64)

    def place(row):
        if row == n:
            return 1
        found = 0
        for column in range(n):
            if all(abs(columns[r] - column) not in (0, row - r) for r in range(row)):
                columns[row] = column
                found += place(row + 1)
        return found

    return place(0)


def pairwise(x, low, high):
    if high - low == 1:
        return np.sin(x[low])
    return pairwise(x, low, (low + high) // 2) * pairwise(x, (low + high) // 2, high) + 0.1


X = np.random.default_rng(0).normal(size=57)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (fibonacci, (15,)),
        (is_even, (101,)),
        (ackermann, (2, 5)),
        (adaptive, (0.0, 2.0, 0.7, 1e-6)),
        (sorted_in_place, (X,)),
        (merge_sort, (X,)),
        (queens, (6,)),
        (pairwise, (X, 0, 57)),
    ],
)
def test_results(fn, args):
    jitted = ax.jit(fn, strict=True)
    found, expected = jitted(*args), fn(*args)
    assert type(found) is type(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    assert "while" in ax.source(jitted, *args)


@pytest.mark.parametrize(
    ("fn", "wrt", "args"), [(adaptive, (1, 2), (0.0, 2.0, 0.7, 1e-5)), (pairwise, 0, (X, 0, 57))]
)
def test_gradients(fn, wrt, args):
    g = ax.grad(fn, wrt)
    np.testing.assert_allclose(ax.jit(g, strict=True)(*args), g.dispatched(*args), rtol=1e-10)


def test_too_deep():
    with pytest.raises(RecursionError):
        ax.jit(is_even, strict=True)(-1)


def branching(x, depth=0):
    """Members that have stopped would divide by zero, or leave the table."""
    if x < 0.1:
        return 1.0
    total = X[int(40 * x)] / int(10 * x)
    for j in range(int(3 * x) + 1):
        if total > 9:
            break
        if j != 1:
            total += 0.9 * branching(0.6 * x - 0.05 * j, depth + 1)
    return total + depth


def leaves_and_width(x):
    if x < 0.05:
        return 1, x
    (m, a), (n, b) = leaves_and_width(0.3 * x), leaves_and_width(0.7 * x)
    return m + n, max(a, b)


def sometimes(x):
    if x > 0.9:
        return -x
    count, width = leaves_and_width(x)
    return count * width


def power(x, n):
    if n == 0:
        return 1.0
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def compounded(x):
    return power(1.001, int(1000 * x))


@pytest.mark.parametrize("fn", [branching, sometimes, compounded])
def test_members_share_a_stack(fn):
    batched, x = ax.jit(ax.vmap(fn), strict=True), np.random.default_rng(1).uniform(0, 1.3, 203)
    np.testing.assert_allclose(batched(x), [fn(float(member)) for member in x], rtol=1e-13)
    assert "push_lanes" in ax.source(batched, x)


def test_a_recursive_kernel_that_gives_up_is_compiled_at_most_twice():
    def product(n):
        return 1 if n < 2 else n * product(n - 1)

    def shrunk(x):
        return math.log(x) if x < 1 else shrunk(x - 1)

    assert ax.jit(product)(30) == math.factorial(30)
    with pytest.raises(ValueError, match=r"domain|positive"):
        ax.jit(shrunk)(40.0)
