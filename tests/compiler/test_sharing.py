"""Values that share memory, or lend a dtype, where a copy or a float would be nearly right."""

from collections import deque

import numpy as np
import pytest
from scipy.linalg import toeplitz

import ast_xform as ax
from tests.compiler.checks import check_gradient, check_native, differences

VECTORS = [np.linspace(1, 3, n) for n in (3, 21)]


def drained(x):
    queue, total = deque(x), 0.0
    while queue:
        total = total / 2 + queue.popleft()
    return total + deque(x, maxlen=2)[0] ** 2


def broadcast_and_written(x):
    a = x * 1
    rows = np.broadcast_to(a, (2, len(x)))
    a *= x
    return np.sum(rows**2)


def converted_and_written(x):
    a = x * 1
    same = np.float64(a)
    a *= x
    return same.sum()


def summed_down_a_lookup(x):
    return toeplitz(x).sum(0) @ np.arange(1.0, len(x) + 1)


@pytest.mark.parametrize("x", VECTORS)
@pytest.mark.parametrize("f", [drained, converted_and_written, summed_down_a_lookup])
def test_value_and_gradient(f, x):
    check_native(f, (x,))
    check_gradient(f, x)


@pytest.mark.parametrize("x", VECTORS)
def test_a_broadcast_view_sees_writes(x):
    check_native(broadcast_and_written, (x,))
    np.testing.assert_allclose(ax.jit(ax.grad(broadcast_and_written))(x), 8 * x**3)


@pytest.mark.parametrize("x", VECTORS)
def test_an_array_that_is_its_own_index(x):
    def f(x):
        order = np.arange(len(x))[::-1].copy()
        order[order] //= 2
        np.add.at(order, order, 1)
        return order

    check_native(f, (x,))


@pytest.mark.parametrize(
    "g",
    [lambda q: sum(q + q), lambda q: sum(q * 2), lambda q: q == list(q), lambda q: type(q) is list],
)
def test_a_deque_is_no_list(g):
    assert ax.jit(lambda x: g(deque(x, maxlen=3)))(VECTORS[1]) == g(deque(VECTORS[1], maxlen=3))


@pytest.mark.parametrize("n", [17, 18, 21])
def test_a_constant_that_one_branch_gives_to_numpy(n):
    def f(x):
        ones = np.broadcast_to(2.0, x.shape)
        return x @ (np.sort(ones) if x[0] > 0 else np.cumsum(ones)) + ones @ x

    check_native(f, (np.ones(n),), (-np.ones(n),))
    check_gradient(lambda x: np.sum(np.fft.irfft(x)), np.arange(float(n)))


def filled(x):
    out = np.full(3, 0 if x[0] < 1.5 else x[0] * 1.3)
    out[1] = x[1] * 1.3
    return out.sum()


def listed(x):
    out = np.array([0 if x[0] < 1.5 else x[0] * 1.3, 1])
    out[1] = x[1] * 1.3
    return out.sum()


def vectorised(x):
    return np.sum(np.vectorize(lambda a: 0 if a < 1.5 else a * 1.3)(x))


@pytest.mark.parametrize("f", [filled, listed, vectorised])
@pytest.mark.parametrize("compiled", [ax.jit, lambda g: g], ids=["jit", "python"])
def test_a_number_that_may_be_whole_decides_a_dtype(f, compiled):
    rows = np.array([[1.0, 2, 3], [2, 1, 3]])
    for x in rows:
        np.testing.assert_allclose(compiled(ax.grad(f))(x), differences(f, x), atol=1e-7)
    np.testing.assert_allclose(compiled(ax.vmap(f))(rows), [f(x) for x in rows])


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize("convert", [int, np.int64])
def test_an_integer_too_large_for_its_array(convert, n):
    def f(x):
        out = np.zeros(len(x), np.int8)
        for k in range(len(x)):
            out[k] = convert(x[k]) * 100
        return out

    check_native(f, (np.arange(n) % 2,))
    with pytest.raises(OverflowError):
        ax.jit(f)(np.arange(n) + 1)
