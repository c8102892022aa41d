"""The benchmark's workloads, unchanged, against their JAX rewrites."""

import numpy as np
import pytest

import ast_xform as ax
from benchmarks import workloads
from tests.compiler.checks import specialised

CASES = [(name, "small") for name in workloads.NAMES] + [
    (name, "large") for name in workloads.STANDARD
]
DISPATCHED = {"flashcards", "lap_time", "phylogeny", "powder_pattern"}  # without jit


@pytest.mark.parametrize(("name", "size"), CASES)
def test_agrees_with_jax(name, size):
    pytest.importorskip("jax")
    workload = workloads.load(name)
    args = workload.make_args(size, np.random.default_rng(1))
    want = workload.PEERS["jax"](args)(*args)
    gradient = ax.grad(workload.f, workload.WRT)
    results = [ax.jit(gradient, strict=getattr(workload, "STRICT", True))(*args)]
    if size == "small":
        results.append(gradient(*args) if name in DISPATCHED else specialised(gradient, *args))
    for result in results:
        for got, expected in zip(result, want, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-8 * np.abs(expected).max())
