"""Compiling and entering regions is kept for the code that repays it."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.splitting.test_jit import places


def series(n):
    print(end="")
    total = 0.0
    for k in range(n):  # loop
        total += math.sin(k)
    return total


def report(n):
    print(end="")
    return series(n)


def outer(n):
    print(end="")
    return report(n)


def test_a_large_call_after_many_small_ones():
    g = ax.jit(outer)
    assert [g(2) for _ in range(10)] == [series(2)] * 10
    assert places(g, "loop") == {"python"}
    assert g(5000) == pytest.approx(series(5000))
    assert places(g, "loop") == {"native"}


def test_work_that_the_arguments_do_not_show():
    steps = [2]

    def f():
        print(end="")
        return report(steps[0])

    g = ax.jit(f)
    assert [g() for _ in range(10)] == [series(2)] * 10
    steps[0] = 5000
    assert [g() for _ in range(32)] == pytest.approx([series(5000)] * 32)
    assert places(g, "loop") == {"native"}


def test_only_busy_regions_of_large_code_are_compiled(module_from):
    light = "".join(f"    print(end='')\n    y = (y + {k}) * y / (2 + y)\n" for k in range(40))
    module = module_from(f"""
def f(x, y):
{light}
    print(end='')
    y = (y + 1) * y / (3 + y)  # light
    print(end='')
    x = (x + 1) * x / (3 + x)  # arrays
    print(end='')
    for v in x:  # loop
        y += v
    return y
""")
    g, x = ax.jit(module.f), np.ones(400_000)
    assert g(x, 1.0) == pytest.approx(module.f(x, 1.0))
    assert places(g, "arrays") == places(g, "loop") == {"native"}
    (light,) = [p for p in g.placements((), {}) if p.origin.text.endswith("# light")]
    assert "not yet" in light.reason


BARS = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (1, 3), (2, 0), (3, 1)]


def stiffness(nodes):
    matrix = np.zeros((8, 8))
    for i, j in BARS:
        d = nodes[j] - nodes[i]
        b, dofs = np.concatenate([-d, d]) / np.linalg.norm(d), [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        matrix[np.ix_(dofs, dofs)] += np.outer(b, b)
    return np.sum(matrix**2)


def test_a_loop_over_a_table_with_a_bulky_body_stays_a_loop():
    nodes = np.random.default_rng(0).normal(size=(4, 2))
    g = ax.jit(stiffness, strict=True)
    assert g(nodes) == pytest.approx(stiffness(nodes))
    assert ax.source(g).count("sqrt") < len(BARS)
    assert ax.jit(ax.grad(stiffness))(nodes) == pytest.approx(ax.grad(stiffness)(nodes))


def test_options_leave_out_the_other_rungs_of_a_ladder(module_from):
    rungs = "".join(f"    elif method == 'm{k}':\n        y = x * {k}.25\n" for k in range(40))
    f = module_from(f"def f(x, method):\n    if x < 0:\n        y = x\n{rungs}    return y\n").f
    g = ax.jit(f, strict=True)
    assert [g(x, "m7") for x in (-1.0, 2.0)] == [-1.0, 14.5]
    assert "8.25" not in ax.source(g)


def test_an_integer_that_chooses_among_much_code(module_from):
    steps = "        x = (x + {k}.25) / (x * x + 1)\n" * 40
    cases = "".join(f"    if case == {k}:\n{steps.format(k=k)}" for k in range(10))
    f = module_from(f"def f(x, case):\n{cases}    return x\n").f
    g = ax.jit(f, strict=True)
    assert g(0.5, 7) == f(0.5, 7)
    assert "8.25" not in ax.source(g)
    assert g(0.5, 8) == f(0.5, 8)
