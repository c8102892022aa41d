"""Code that is longer or deeper than Python lets generated source nest."""

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.testing.recording import RecordingBackend

RUNGS = "".join(f"    elif x < {k / 100}:\n        y = x * x * {k}\n" for k in range(120))
CALLS = "".join(f"def g{k}(x):\n    return g{k + 1}(x) * 0.99 + x\n" for k in range(100))
SOURCES = {
    "ladder": f"def f(x):\n    if x < -1:\n        return x\n{RUNGS}    else:\n        y = -x\n"
    "    return y",
    "sum": "def f(x):\n    return " + " - ".join(f"{k / 100} * x" for k in range(1100)),
    "calls": f"{CALLS}def g100(x):\n    return x * x\nf = g0",
}
POINTS = (-2.0, 0.003, 0.703, 1.185, 3.0)


@pytest.mark.parametrize("kind", SOURCES)
def test_long_code_is_specialised_and_staged(kind, module_from):
    f = module_from(SOURCES[kind]).f
    graph, gradient = RecordingBackend().record(ax.to_graph(f), 1.0), ax.grad(f)
    for g in (graph, ax.optimize(f), ax.jit(f, strict=True)):
        np.testing.assert_allclose([g(x) for x in POINTS], [f(x) for x in POINTS])
    slopes = [(f(x + 1e-6) - f(x - 1e-6)) / 2e-6 for x in POINTS]
    assert gradient.specialisation((1.0,), {}).failure is None
    for g in (gradient, gradient.dispatched):
        np.testing.assert_allclose([g(x) for x in POINTS], slopes, rtol=1e-6)


def test_nesting_that_python_cannot_compile_is_refused(module_from):
    choices = "".join(f"{k}.0 if x < {k} else " for k in range(250))
    f = module_from(f"def f(x):\n    return {choices}x").f
    with pytest.raises(ax.UnsupportedError, match="nested too deeply") as caught:
        ax.to_graph(f)
    assert caught.value.origin.line == 1
    assert ax.grad(f)(300.0) == 1


def test_a_function_that_is_too_long_is_dispatched(module_from):
    line = "    x = x" + " * 1" * 49 + " + 1\n"
    f = module_from(f"def f(x):\n{line * 250}    return x * x").f
    gradient = ax.grad(f)
    assert gradient(1.0) == 502
    assert "too long" in gradient.specialisation((1.0,), {}).failure.reason
