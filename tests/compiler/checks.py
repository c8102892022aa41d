"""Comparisons that the compiler's tests share."""

import copy
import sys

import numpy as np

import ast_xform as ax
from ast_xform.dispatch.tape.trees import leaves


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


def assert_identical(got, want):
    """Equal classes all the way down, equal integers, and floats that differ only by rounding."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_identical(list(got.items()), list(want.items()))
    elif isinstance(want, (list, tuple)):
        assert len(got) == len(want)
        for a, b in zip(got, want, strict=True):
            assert_identical(a, b)
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        a, b = np.asarray(got), np.asarray(want)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        tolerance = 1e3 * np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        assert tolerance or np.array_equal(a, b)
    else:
        assert got == want


def check_native(f, *cases, gives_up=False):
    """For each tuple of arguments, a kernel alone has Python's result and effects."""
    g = ax.jit(f, strict=True)
    for args in cases:
        ours, theirs, callers = copy.deepcopy(args), copy.deepcopy(args), set()
        want = f(*theirs)
        g(*copy.deepcopy(args))
        sys.setprofile(lambda frame, event, arg, seen=callers: seen.add(frame.f_code))
        try:
            got = g(*ours)
        finally:
            sys.setprofile(None)
        assert_identical((got, ours), (want, theirs))
        assert gives_up or f.__code__ not in callers
