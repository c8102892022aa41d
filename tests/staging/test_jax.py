import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import ast_xform as ax
from ast_xform.staging import register_backend, unregister_backend
from benchmarks import workloads
from tests.staging import masked, programs
from tests.staging.programs import V

ROOT = Path(__file__).parents[2]


def slope(fn, args, wrt, directions, step=1e-6):
    def at(h):
        moved = dict(zip(wrt, directions))
        return fn(*(arg + h * moved[k] if k in moved else arg for k, arg in enumerate(args)))

    return (at(step) - at(-step)) / (2 * step)


@pytest.mark.parametrize("name", workloads.STANDARD)
def test_workloads_and_their_gradients(name, jax):
    workload, rng = workloads.load(name), np.random.default_rng(0)
    args = workload.make_args("small", rng)
    if name == "cholesky":  # which is unrolled
        args = args[0][:5, :5], args[1][:5]
    value, gradients = jax.jit(jax.value_and_grad(ax.to_graph(workload.f), workload.WRT))(*args)
    np.testing.assert_allclose(value, workload.f(*args), rtol=1e-12)
    directions = [rng.normal(size=np.shape(args[k])) for k in workload.WRT]
    along = sum(np.sum(g * d) for g, d in zip(gradients, directions))
    np.testing.assert_allclose(along, slope(workload.f, args, workload.WRT, directions), rtol=1e-5)


def test_each_member_of_a_batch_takes_its_own_path(jax):
    starts = np.arange(1, 30)
    steps = jax.jit(jax.vmap(ax.to_graph(programs.collatz)))(starts)
    assert steps.tolist() == list(map(programs.collatz, starts.tolist()))


def test_a_batch_does_not_run_loops_or_checks_on_the_untaken_side(jax):
    def halvings(x, i):
        count = 0
        if x > 0:
            while x != 1.0:  # endless for a negative x
                x, count = x / 2, count + 1
            return count + programs.TABLE[i]
        return -1.0

    batched = jax.jit(jax.vmap(ax.to_graph(halvings)))
    assert batched(np.array([8.0, -1.0]), np.array([0, 99])).tolist() == [5.0, -1.0]


def test_the_untaken_side_does_not_spoil_a_gradient(jax):
    gradient = jax.grad(ax.to_graph(lambda x: np.sqrt(x) if x > 0 else -x))
    xs = np.array([4.0, 0.0, -1.0])
    assert jax.jit(jax.vmap(gradient))(xs).tolist() == [0.25, -1.0, -1.0]
    assert [jax.jit(gradient)(x) for x in xs] == [gradient(x) for x in xs] == [0.25, -1.0, -1.0]


def test_while_loops_have_both_modes(jax):
    def compound(x):
        y, n = x, 0
        while y < 3.0:
            y, n = y * 1.01 + 0.001 * np.sin(y * x), n + 1
        return y * n

    fn, xs = ax.to_graph(compound), np.array([0.7, 2.5, 4.0])  # more passes than a block, and none
    want = [slope(compound, [x], [0], [1.0]) for x in xs]
    for derivative in (jax.grad(fn), jax.jacfwd(fn), jax.grad(jax.jit(fn))):
        np.testing.assert_allclose(jax.jit(jax.vmap(derivative))(xs), want, rtol=1e-6)
    total = jax.grad(lambda xs: jax.vmap(fn)(xs).sum())
    np.testing.assert_allclose(total(xs), want, rtol=1e-6)
    second = slope(jax.jit(jax.grad(fn)), [0.7], [0], [1.0])
    np.testing.assert_allclose(jax.jit(jax.hessian(fn))(0.7), second, rtol=1e-5)


def test_eager_arrays_are_staged_too(jax):
    got = ax.to_graph(programs.callee_writes_to_its_callers_array)(jax.numpy.asarray(V))
    assert isinstance(got, jax.Array)
    np.testing.assert_allclose(got, programs.callee_writes_to_its_callers_array(V))


def test_traced_values_from_closures_and_containers(jax):
    def outer(params, x):
        @ax.to_graph
        def model():
            h = x * 2
            h[0] = 0.0
            for w, b in params:
                h = np.tanh(w * h + b[0]) if w.sum() > 0 else h
            return h

        return model()

    params = [(V, V), (-V, V)]
    np.testing.assert_allclose(jax.jit(outer)(params, V), outer(params, V))


def test_arrays_from_closures_promote_as_numpy_does(jax):
    def outer(counts, weights):
        held = {"counts": counts}

        def model():
            total = np.int64(3)
            total += weights[0]
            return counts * weights, held["counts"][1:] / 3, np.arange(3) - weights, total

        return ax.to_graph(model)()

    args = np.array([1, 2**24 + 1, 3], np.int32), np.array([0.1, 1.0, 0.3], np.float32)
    for got, want in zip(jax.jit(outer)(*args), outer(*args)):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-15)


@pytest.mark.parametrize("fn", [masked.assigned_under_masks, masked.reduced_under_masks])
def test_what_a_mask_leaves_out_does_not_spoil_a_gradient(fn, jax):
    def total(x, fn=fn):
        return fn(x).sum()

    gradient = jax.jit(jax.vmap(jax.grad(ax.to_graph(total))))(np.stack([V + 0.01]))[0]
    want = [slope(total, [V + 0.01], [0], [direction]) for direction in np.eye(len(V))]
    np.testing.assert_allclose(gradient, want, rtol=1e-6, atol=1e-8)


def test_jax_inside_converted_code(jax):
    def magnitude(v):
        return v if v > 0 else -v

    def fn(x):
        y = jax.numpy.sin(x).at[0].set(x[1])
        return y + jax.vmap(magnitude)(x) + jax.grad(magnitude)(x[1])

    want = np.r_[V[1], np.sin(V[1:])] + np.abs(V) - 1
    np.testing.assert_allclose(jax.jit(ax.to_graph(fn))(V), want)


def test_a_function_that_jax_calls_under_a_condition_has_no_side_effects(jax):
    log = []

    def fn(x):
        return jax.vmap(lambda v: log.append(1) or v)(x) if x[0] > 0 else x

    with pytest.raises(ax.UnsupportedError, match="side effect"):
        jax.jit(ax.to_graph(fn))(V)
    assert not log


def test_stop_gradient_and_checkpoint(jax):
    square = ax.checkpoint(lambda x: x * x if x > 0 else 0.0)
    fn = ax.to_graph(lambda x: ax.stop_gradient(x) * square(x))
    assert jax.jit(jax.grad(fn))(3.0) == 18.0


def test_a_definition_stands_in_for_a_missing_function(jax):
    ax.definition(scipy.special.cosm1)(lambda x: -2 * np.sin(x / 2) ** 2)
    fn = ax.to_graph(lambda x: scipy.special.cosm1(x))
    np.testing.assert_allclose(jax.jit(fn)(V), scipy.special.cosm1(V))


def test_float64_is_not_silently_narrowed(jax):
    from ast_xform.staging.jax_backend import JaxBackend

    jax.config.update("jax_enable_x64", False)
    single = V.astype(np.float32)
    scans = jax.jit(ax.to_graph(programs.accumulator_changes_shape))
    np.testing.assert_allclose(scans(single), programs.accumulator_changes_shape(single))
    for widens in (lambda x: x + np.ones(6), lambda x: np.dot(x, np.ones(6))):
        with pytest.raises(ax.UnsupportedError, match="jax_enable_x64"):
            jax.jit(ax.to_graph(widens))(single)
    for beyond in (lambda x: x * 1e-60 * 1e60, lambda x: (1e40 if x > 0 else 1.0) / 1e30):
        with pytest.raises(ax.UnsupportedError, match="outside the range of float32"):
            jax.jit(ax.to_graph(beyond))(1.0)
    register_backend(backend := JaxBackend(narrows=True))
    try:
        np.testing.assert_allclose(jax.jit(ax.to_graph(widens))(single), V.sum())
    finally:
        unregister_backend(backend)


def run(*args):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *args]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT)


def test_a_failed_check_stops_the_program(jax):
    program = """if True:
        import jax, numpy as np, ast_xform as ax
        from tests.staging.test_refusals import indexes
        fn = jax.jit(jax.vmap(ax.to_graph(indexes), (None, 0)))
        print(fn(np.ones(3), np.array([0, -3])), flush=True)
        print(fn(np.ones(3), np.array([0, 3])))
    """
    process = run("-c", program)
    assert process.stdout == "[1. 1.]\n" and process.returncode
    assert "out of bounds" in process.stderr and "return x[i]" in process.stderr
