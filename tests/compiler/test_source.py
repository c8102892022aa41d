"""Generated source reads as if written by hand."""

import inspect

import numpy as np
import pytest

import ast_xform as ax

U = np.linspace(1.0, 2.0, 9)


def running_product(u):
    for i in range(1, len(u)):
        u[i] *= u[i - 1]
    return u[-1]


def test_a_write_is_undone_from_a_tape_of_elements():
    source = ax.source(ax.grad(running_product), U)
    assert source[source.index("def ") :] == EXPECTED


EXPECTED = """\
def grad_running_product(u):
    u = u.copy()
    tape = []
    for i in range(1, len(u)):
        tape.append(u[i])
        u[i] *= u[i - 1]

    # return u[-1]
    du = np.zeros_like(u)
    du[-1] += 1.0
    for i in reversed(range(1, len(u))):
        # u[i] *= u[i - 1]
        u[i] = tape.pop()
        dtmp = du[i]
        du[i] = 0.0
        dtmp_1 = dtmp * u[i - 1]
        du[i - 1] += dtmp * u[i]
        du[i] += dtmp_1
    return du
"""


def test_the_source_runs_on_its_own():
    namespace = {}
    exec(ax.source(ax.grad(running_product), U), namespace)
    np.testing.assert_allclose(namespace["grad_running_product"](U), np.prod(U) / U)


def test_a_loop_that_only_sums_needs_no_tape():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.exp(np.sin(x[i]))
        return total

    assert "tape" not in ax.source(ax.grad(f), U)


def test_a_checkpoint_keeps_its_input_and_not_its_insides():
    def step(x):
        return np.sin(np.exp(np.tanh(np.cos(x))))

    def run(x, step):
        for _ in range(100):
            x = step(x)
        return np.sum(x)

    g = ax.grad(run)
    assert ax.source(g, U, ax.checkpoint(step)).count("tape.append") == 1
    assert ax.source(g, U, step).count("tape.append") > 1


def test_specialize_gives_a_plain_function():
    plain = ax.grad(running_product).specialize(U)
    assert inspect.isfunction(plain)
    assert "reversed(range(1" in inspect.getsource(plain)


def test_source_says_why_a_call_is_dispatched():
    def f(x):
        try:
            return x * x
        finally:
            pass

    assert ax.source(ax.grad(f), 1.0).startswith("# Not specialised: a `try` block")


def test_source_needs_a_call():
    with pytest.raises(ax.UnsupportedError, match="has been none"):
        ax.source(ax.grad(running_product))
