"""Loops whose ends are apart from their middles: stencils' rows, and the tiles of a product."""

import numpy as np
import pytest

import ast_xform as ax

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("reach", [1, 2, 4, 5])
def test_a_stencil_of_each_length(reach):
    def f(x):
        inner = x[reach:-reach, reach:-reach]
        across = x[reach:-reach, 2 * reach :] * x[reach:-reach, : -2 * reach]
        return np.sum((inner + across - x[: -2 * reach, reach:-reach]) ** 2)

    plain = ax.grad(f)
    native = ax.jit(plain, strict=True)
    for n in (*range(17, 42), 5003):
        x = RNG.normal(size=(19, n))
        np.testing.assert_allclose(native(x), plain(x), atol=1e-12)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_a_stencil_of_a_stencil(order):
    plain = ax.grad(lambda x: np.sum(np.diff(x, order) ** 2))
    native = ax.jit(plain, strict=True)
    for n in range(17, 34):
        x = RNG.normal(size=n + 4)[:n]
        np.testing.assert_allclose(native(x), plain(x), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_of_ragged_sizes(dtype):
    native = ax.jit(lambda a, b, c: a.T @ b + c @ b, strict=True)
    for m, n, k in [*RNG.integers(65, 300, (12, 3)), (71, 45, 1024)]:
        a, b, c = (RNG.integers(-9, 9, shape).astype(dtype) for shape in ((k, m), (k, n), (m, k)))
        np.testing.assert_array_equal(native(a, b, c), a.T @ b + c @ b)
