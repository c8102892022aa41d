import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ast_xform.native import machine as mc
from ast_xform.native.machine.host import HAS_AVX512
from tests.machine.kernels import compiled, from_source, run

DTYPES = [np.float64, np.float32, np.int64, np.int32, np.bool_]


@pytest.mark.parametrize("dtype", DTYPES)
def test_strided_access_touches_only_its_elements(dtype):
    steps = ["1", "2", "3", "4", "5", "-1", "step"]
    copies = "; ".join(
        f"store_strided(q, {row} * 200 + 100 + j * {step}, {step}, "
        f"load_strided(p, 100 + j * {step}, {step}, m), m)"
        for row, step in enumerate(steps)
    )
    kernel = from_source(f"""
        def kernel(x, out, n, step):
            p, q = address(x), address(out)
            for j in range(0, n, LANES):
                m = lanes(n - j)
                {copies}
        """)
    x = np.random.default_rng(0).integers(0, 2 if dtype is np.bool_ else 99, 200).astype(dtype)
    copy = compiled(kernel, x, np.ones((1, 1), dtype), 0, 0)
    for n in range(20):
        for step in (1, 0, -3):
            out, expected = np.ones((2, len(steps), 200), dtype)
            copy(x, out, n, step)
            for row, text in zip(expected, steps):
                places = 100 + np.arange(n) * eval(text)
                row[places] = x[places]
            assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_and_scatter(dtype):
    def kernel(x, index, gathered, scattered, totals):
        for j in range(0, index.size, mc.LANES):
            m = mc.lanes(index.size - j)
            offsets = mc.select(m, mc.load(mc.address(index), j, m), 2**30)
            v = mc.gather(mc.address(x), offsets, m)
            mc.store(mc.address(gathered), j, v, m)
            mc.scatter(mc.address(scattered), offsets, mc.iota(j), m)
            mc.scatter_add(mc.address(totals), offsets, v, m)

    x, index = np.arange(6).astype(dtype), np.random.default_rng(0).integers(0, 5, 27, np.int32)
    gathered, (scattered, totals, last, sums) = np.zeros(27, dtype), np.zeros((4, 6), dtype)
    run(kernel, x, index, gathered, scattered, totals)
    last[index] = np.arange(27)
    np.add.at(sums, index, x[index])
    assert_array_equal(gathered, x[index])
    assert_array_equal(scattered, last)
    assert_array_equal(totals, sums)


@pytest.mark.parametrize("dtype", DTYPES[:4])
def test_reductions_see_zeros_in_masked_lanes(dtype):
    def kernel(x, n):
        v = mc.load(mc.address(x), 0, mc.lanes(n))
        extremes = mc.reduce_max(v), mc.reduce_min(v)
        return mc.reduce_add(v), mc.reduce_mul(v), extremes, mc.reduce_any(v < 0), mc.reduce_all(v)

    x = np.array([3, 1, -4, 2, 5, -9, 2, 6], dtype)[: mc.LANES]
    reduce = compiled(kernel, x, 0)
    for n in range(1, mc.LANES + 2):
        v = x * (np.arange(mc.LANES) < n)
        assert reduce(x, n) == (v.sum(), v.prod(), (v.max(), v.min()), (v < 0).any(), v.all())
    if x.dtype.kind == "f":
        for lane in np.eye(mc.LANES, dtype=bool):
            assert np.isnan(reduce(np.where(lane, np.nan, x), mc.LANES)[2]).all()


@pytest.mark.skipif(mc.LANES == 4 or not HAS_AVX512, reason="needs to start from AVX-512")
def test_with_four_lanes_and_no_avx512():
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    selection = "float64 or power or maths or tape or stencil"
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parent), "-k", selection]
    command += ["-p", "no:cacheprovider"]
    environment = os.environ | settings | {"AST_XFORM_LANES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
