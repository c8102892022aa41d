"""Sweeps over grids, whose rows native code runs in bands, give Python's results to the bit."""

import math
import random

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same

SPANS = ["range(3, {} - 3)", "reversed(range(3, {} - 3))", "range({} - 4, 2, -1)"]


def sweep_program(seed):
    rng = random.Random(seed)

    def cell(array):
        reach = 1 if rng.random() < 0.9 else 3
        return f"{array}[i + {rng.randint(-1, 1)}, j + {rng.randint(-reach, reach)}]"

    update = rng.choice(["{} + w * {}", "np.sin({} * {})", "max({}, w * {})"])
    ending = rng.choice(
        ["pass", f"v[i, j] += {cell('u')}", "if u[i, j] > 0.5: u[i, j] *= w", "last = u[i, j]"]
    )
    return f"""
import numpy as np

def f(x, w):
    u, v, last = x.copy(), x * x, w
    for _ in range(2):
        for i in {rng.choice(SPANS).format("len(x)")}:
            edge = {rng.choice(["x[i, 0]", "1 / i", "1 / i"])}
            for j in {rng.choice(SPANS).format("x.shape[1]")}:
                new = {update.format(cell("u"), cell(rng.choice("uvx")))}
                u[i, j] = 0.3 * (u[i, j - 1] + u[i, j + 1]) + 0.2 * new * edge
                {ending}
    return u * last + v
"""


def grid(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(size=rng.integers(17, 40, 2))


@pytest.mark.parametrize("seed", range(8))
def test_random_sweeps(module_from, seed):
    f, x = module_from(sweep_program(seed)).f, grid(seed)
    np.testing.assert_allclose(ax.jit(f, strict=True)(x, 0.7), f(x, 0.7), rtol=1e-13)
    gradient = ax.grad(lambda x, w: np.sum(f(x, w) ** 2), (0, 1))
    found, expected = ax.jit(gradient, strict=True)(x, 0.7), gradient.dispatched(x, 0.7)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-9, atol=1e-12)
    assert found[1] == pytest.approx(expected[1])


def alignment(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), math.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            step = (a[i - 1] - b[j - 1]) * (a[i - 1] - b[j - 1])
            cost[i, j] = step + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


@pytest.mark.parametrize("sizes", [(17, 30), (24, 19)])
def test_a_table_and_its_tape(sizes):
    a, b = (np.random.default_rng(n).normal(size=n) for n in sizes)
    compiled, gradient = ax.jit(alignment, strict=True), ax.jit(ax.grad(alignment), strict=True)
    assert compiled(a, b) == alignment(a, b)
    np.testing.assert_allclose(gradient(a, b), ax.grad(alignment).dispatched(a, b))
    assert "band" in ax.source(compiled, a, b)
    assert "band" in ax.source(gradient, a, b)


def soft_alignment(a, b, warmth):
    cost = np.full((len(a) + 1, len(b) + 1), 1e9)
    cost[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            paths = -np.array([cost[i, j], cost[i, j + 1], cost[i + 1, j]]) / warmth
            best = paths.max()
            cost[i + 1, j + 1] = -warmth * (best + np.log(np.sum(np.exp(paths - best))))
            if a[i] > b[j]:
                cost[i + 1, j + 1] += math.sqrt(a[i] - b[j])
    return cost[-1, -1]


def test_costly_cells_run_in_lanes():
    gradient = ax.value_and_grad(soft_alignment, (0, 1, 2))
    compiled, rng = ax.jit(gradient, strict=True), np.random.default_rng(0)
    for rows, columns in [(17, 30), (24, 19)]:
        args = rng.normal(size=rows), rng.normal(size=columns), 0.7
        assert_same(compiled(*args), gradient(*args))
    assert "scatter_add" in ax.source(compiled, *args)


def test_tiny_extremes_share_the_derivative_among_ties():
    gradient = ax.jit(ax.grad(lambda x: np.max(2 * x) + np.min(x)), strict=True)
    np.testing.assert_allclose(gradient(np.array([3.0, 1.0, 3.0, 3.0])), [2 / 3, 1, 2 / 3, 2 / 3])


def test_a_row_with_no_cells_still_raises():
    def f(u, scales, width):
        for i in range(1, len(u)):
            scale = scales[i]
            for j in range(1, width):
                u[i, j] = scale * u[i, j - 1] + u[i - 1, j]

    with pytest.raises(IndexError):
        ax.jit(f, strict=True)(np.ones((30, 20)), np.ones(18), 1)
