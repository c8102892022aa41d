"""The batched benchmarks give what a Python loop over their unchanged functions does."""

import numpy as np
import pytest

import ast_xform as ax
from benchmarks import workloads
from tests.batching.test_vmap import assert_same, generated, looped


@pytest.mark.parametrize("name", workloads.BATCHED)
def test_workload(name):
    workload = workloads.load(name)
    args = workload.make_args("small", np.random.default_rng(0))
    expected = looped(workload.f, args, workload.IN_AXES, len(args[0]))
    g = ax.vmap(workload.f, workload.IN_AXES)
    for found in (generated(g, False, *args), generated(g, True, *args)):
        assert_same(found, expected, 1e-7)
    assert_same(workload.PEERS["numpy"](args)(*args), expected, 1e-7)
