"""Every transform against the original, on the same random programs in each run."""

import numpy as np
from hypothesis import HealthCheck, given, settings

import ast_xform as ax
from ast_xform.testing import programs
from tests.optimise.behaviour import observe


def quick(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@quick(60)
@given(programs(10, wild=True))
def test_optimize(program):
    x, _, n, a, _ = program.args()
    types = {"x": float, "y": float, "n": int, "a": a, "b": np.ndarray}
    for hints in ({}, {"arg_types": types}, {"arg_types": types, "arg_values": {"x": x, "n": n}}):
        new = ax.optimize(program.fn, **hints)
        assert observe(new, program.args()) == observe(program.fn, program.args())


@quick(8)
@given(programs(6))
def test_jit(program):
    ours, theirs = program.args(), program.args()
    np.testing.assert_allclose(ax.jit(program.fn)(*ours), program.fn(*theirs), atol=1e-12)
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-12)


@quick(40)
@given(programs(8))
def test_grad(program):
    rng, step = np.random.default_rng(0), 1e-6
    directions = {k: rng.normal(size=np.shape(program.args()[k])) for k in program.wrt}

    def moved(by):
        args = enumerate(program.args())
        return program.fn(*(x + by * directions[k] if k in directions else x for k, x in args))

    gradients = ax.grad(program.fn, program.wrt)(*program.args())
    slope = sum(np.sum(g * v) for g, v in zip(gradients, directions.values()))
    np.testing.assert_allclose(slope, (moved(step) - moved(-step)) / (2 * step), 1e-5, 1e-6)
