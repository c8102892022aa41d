import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ast_xform.native import machine as mc
from ast_xform.native.machine import address, stride
from tests.machine.kernels import compiled


def product(state, a, b, c, accumulate):
    work, (m, n) = mc.begin(state), c.shape
    p, q, r = address(a), address(b), address(c)
    p0, p1, q0, q1 = stride(a, 0), stride(a, 1), stride(b, 0), stride(b, 1)
    mc.matmul(work, m, n, a.shape[1], p, p0, p1, q, q0, q1, r, stride(c, 0), accumulate)


def layouts(rng, rows, columns, dtype):
    """Whole numbers, so that every order of summation is exact."""
    x = rng.integers(-4, 5, (2 * rows + 1, 2 * columns + 1)).astype(dtype)
    block = x[:rows, :columns]
    yield from (block.copy(), np.asfortranarray(block), block, block[::-1, ::-1])
    yield from (x[1::2, 1::2], np.broadcast_to(x[0, :columns], block.shape))


SMALL = list(itertools.product([0, 1, 2, 7], [0, 1, 4, 19], [0, 1, 3, 18]))
LARGER = [(20, 32, 32), (9, 70, 5), (150, 1, 20), (1, 90, 45), (4, 4, 200), (130, 140, 150)]
LARGER += [(700, 1, 800), (1, 800, 700)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_layout_and_size(dtype):
    rng, space, strided = np.random.default_rng(0), mc.Workspace(0), np.ones((4, 4), dtype)[::2]
    multiply = compiled(product, space.state, strided, strided, strided, False)
    for m, n, k in SMALL + LARGER:
        for a, b in itertools.product(layouts(rng, m, k, dtype), layouts(rng, k, n, dtype)):
            expected = a @ b
            for direction, margin in ((1, 0), (1, 2), (-1, 1)):
                padded = np.full((m, n + margin), np.nan, dtype)
                c = padded[::direction, :n]
                multiply(space.state, a, b, c, False)
                multiply(space.state, a, b, c, True)
                assert np.array_equal(c, 2 * expected), (m, n, k, a.strides, b.strides, c.strides)
                assert np.isnan(padded[:, n:]).all()


def test_infinities_stay_in_their_own_rows_and_columns():
    space, strided = mc.Workspace(0), np.ones((4, 4))[::2]
    multiply = compiled(product, space.state, strided, strided, strided, False)
    for n in (1, 5):
        a, b, c = np.ones((11, 3)), np.ones((3, n)), np.empty((11, n))
        a[4, 0] = np.inf
        multiply(space.state, a, b, c, False)
        assert_array_equal(c, np.broadcast_to(a.sum(1, keepdims=True), c.shape))


def test_with_scipy_blas():
    script = (
        "import numpy; from ast_xform.native.machine import blas; blas._NUMPY_SYMBOL = 'no_{}';"
        "from tests.machine.test_products import test_every_layout_and_size as check;"
        "check(numpy.float32)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
