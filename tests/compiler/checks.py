"""Comparisons that the compiler's tests share."""

import copy

import numpy as np

import ast_xform as ax
from ast_xform.dispatch.trees import leaves


def assert_same(got, want, rtol=1e-7):
    """Equal structure, classes, dtypes and shapes, and close values."""
    assert len(leaves(got)) == len(leaves(want))
    for a, b in zip(leaves(got), leaves(want), strict=True):
        assert type(a) is type(b)
        if a is not None:
            assert (np.asarray(a).dtype, np.shape(a)) == (np.asarray(b).dtype, np.shape(b))
            single = np.asarray(a).dtype == np.float32
            np.testing.assert_allclose(a, b, rtol=1e-4 if single else rtol, atol=1e-9)


def specialised(g, *args):
    """The result of a call that must not go through the dispatcher."""
    assert g.specialisation(args, {}).failure is None
    return g(*args)


def differences(f, x, *rest, step=1e-6):
    x = np.array(x, float)
    found = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        for sign in (1, -1):
            moved = x.copy()
            moved[index] += sign * step
            found[index] += sign * f(moved if x.ndim else float(moved), *copy.deepcopy(rest))
    return found / (2 * step)


def check_gradient(f, x, *rest):
    """Both generated Python and native code agree with finite differences."""
    want = differences(f, x, *rest)
    for g in (ax.grad(f), ax.jit(ax.grad(f), strict=True)):
        got = specialised(g, x, *copy.deepcopy(rest))
        assert type(got) is type(x)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-7)
