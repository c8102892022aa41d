"""Specialised and native code against the plain function and the dispatched gradient."""

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.api.jit import jit
from ast_xform.dispatch.tape.trees import leaves
from tests.library.catalogue import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")


def weighed(result):
    """A scalar that depends on each floating element of a result in its own way."""
    if isinstance(result, (tuple, list)):
        return sum([weighed(part) * (k + 1.0) for k, part in enumerate(result)])
    flat = np.ravel(result)
    if flat.dtype.kind == "c":
        return weighed((flat.real, flat.imag))
    return np.sum(np.where(np.isfinite(flat), flat, 0.0) * np.cos(np.arange(len(flat))))


def copied(result):
    if isinstance(result, (tuple, list)):
        return [copied(part) for part in result]
    return result.copy() if isinstance(result, np.ndarray) else result


def assert_same(got, want):
    got, want = leaves(got), leaves(want)
    assert [(type(a), np.shape(a)) for a in got] == [(type(b), np.shape(b)) for b in want]
    for a, b in zip(got, want):
        assert np.result_type(a) == np.result_type(b)
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)


def differentiated(example, fn):
    """The example's gradient, with its result beside it, and arguments for that."""

    def total(scale, *args):
        result = fn(*[a[0] + 1j * a[1] if isinstance(a, tuple) else a for a in args])
        return scale * weighed(result), copied(result)

    wrt = (0, *[1 + example.parameters.index(name) for name in example.varied])
    halves = [
        (a.real.copy(), a.imag.copy()) if np.iscomplexobj(a) else a for a in example.arguments()
    ]
    return ax.grad(total, wrt, has_aux=True), (1.0, *halves)


def check(example, fn, compiled):
    gradient, args = differentiated(example, fn)
    found, result = compiled(gradient, args)
    assert_same(result, fn(*example.arguments()))
    assert_same(found, gradient.dispatched(*args)[0])


def specialised(gradient, args):
    made = gradient.specialisation(args, {})
    assert made.failure is None, made.failure.reason
    return gradient(*args)


def at_level(*levels):
    chosen = [example for example in EXAMPLES if example.level in levels]
    return pytest.mark.parametrize("example", chosen, ids=lambda example: example.text)


@at_level("native", "python")
def test_specialised(example, function_of):
    check(example, function_of[example], specialised)


@at_level("native")
def test_native(example, function_of):
    check(example, function_of[example], lambda g, args: jit(g, strict=True)(*args))
