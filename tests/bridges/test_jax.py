import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import ast_xform as ax
from tests.bridges.functions import U, relax, root


@pytest.fixture(autouse=True)
def doubles():
    """Callbacks run on other threads, which do not see `with jax.enable_x64()`."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize(("ours", "theirs"), [(False, False), (True, True)], ids=["eager", "jit"])
def test_check_grads(ours, theirs):
    operation = ax.to_jax(ax.jit(relax) if ours else relax)

    def f(u, rate, shift):
        found = operation(u, rate, 2, shift=shift)
        return found["field"], found["total"] * found["peak"]

    args = jnp.array(U[::-1]), jnp.array(0.3), jnp.array(0.1)
    check_grads(jax.jit(f) if theirs else f, args, order=2)
    assert_allclose(operation(args[0], 0.3)["field"], relax(U[::-1].copy(), 0.3)["field"])


def test_batches():
    a, operation = jnp.array([[2.0, 9.0], [4.0, 5.0]]), ax.to_jax(root)
    slopes = jax.jit(jax.vmap(jax.vmap(jax.grad(operation)), in_axes=1))(a)
    assert_allclose(slopes, 0.5 / np.sqrt(a).T)
    assert_allclose(jax.grad(lambda a: jax.vmap(operation)(a).sum())(a[0]), 0.5 / np.sqrt(a[0]))
    assert_allclose(jax.hessian(operation)(9.0), -0.25 / 27)
    assert jax.vmap(operation)(a[0, :0]).shape == (0,)


def test_single_precision():
    jax.config.update("jax_enable_x64", False)
    slope = jax.jit(jax.grad(ax.to_jax(lambda x: float(np.sum(x * U)))))(jnp.ones(3))
    assert slope.dtype == np.float32
    assert_allclose(slope, U, rtol=1e-6)


def test_a_function_that_cannot_be_tried_states_its_shapes():
    def factor(a):
        return np.linalg.cholesky(a - np.eye(2))

    with pytest.raises(ax.UnsupportedError, match="returns="):
        jax.jit(ax.to_jax(factor))(5 * jnp.eye(2))
    assert_allclose(jax.jit(ax.to_jax(factor, returns=lambda a: a))(5 * jnp.eye(2)), 2 * np.eye(2))


def test_a_shape_that_depends_on_values_is_refused():
    with pytest.raises(ax.UnsupportedError, match="depend on the values"):
        jax.vmap(ax.to_jax(lambda x: x[x > 0]))(jnp.array([U, -U]))


def test_a_missing_extra_says_what_to_install():
    program = "import sys, ast_xform as ax; sys.modules['torch'] = None; ax.to_torch(abs)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "ast_xform[torch]"' in done.stderr
