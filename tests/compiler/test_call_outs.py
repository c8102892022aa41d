"""Primitives that a kernel runs through Python."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import linalg, special

import ast_xform as ax
from ast_xform.core.records import elementwise
from tests.compiler.checks import assert_same, check_gradient


def matrix(rows, columns):
    return np.random.default_rng(rows).normal(size=(rows, columns))


def spectral(a):
    values, vectors = np.linalg.eigh(a.T @ a)
    u, s, vh = np.linalg.svd(a[::-1, 1:], full_matrices=False)
    return values[-1] * vectors[0, -1] ** 2 + np.sum((u * s**2) @ vh) + np.linalg.qr(a)[1][0, 0]


def gaussian_process(a):
    kernel = a @ a.T + np.eye(len(a))
    whitened = linalg.solve_triangular(np.linalg.cholesky(kernel), a[:, 0], lower=True)
    return whitened @ np.linalg.solve(kernel, a[:, 1]) + np.log(np.linalg.det(kernel))


def ranked(a):
    total = 0.0
    for row in a.T:
        total += np.sort(row) @ np.arange(len(row)) + np.partition(row, 3)[3]
    return total + a[np.argsort(a[:, 0])[0], 1]


def bessel(a):
    return np.sum(special.j0(a) * special.iv(2, a[0])) + special.i0(a[0, 0])


@pytest.mark.parametrize("f", [spectral, gaussian_process, ranked, bessel])
def test_values_and_gradients(f):
    a, native = matrix(20, 5), ax.jit(f, strict=True)
    assert_same(native(a), f(a))
    assert "call_out(" in ax.source(native, a)
    check_gradient(f, a)


def test_small_constant_extents_stay_in_loops():
    def f(a):
        return np.linalg.solve(a, np.sort(a[0]))

    assert "call_out(" not in ax.source(ax.jit(f, strict=True), matrix(5, 5))


def test_an_exception_comes_from_python_even_if_the_result_is_unused():
    def f(a):
        np.linalg.cholesky(a * 2)
        return a[0, 0]

    native = ax.jit(f, strict=True)
    assert native(np.eye(20)) == 1
    with pytest.raises(np.linalg.LinAlgError):
        native(-np.eye(20))


def test_strict_refuses_a_call_for_each_scalar():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total = special.j0(total + x[i])
        return total

    x = np.linspace(0, 1, 30)
    assert_same(ax.jit(f)(x), f(x))
    with pytest.raises(ax.NotNativeError, match="j0"):
        ax.jit(f, strict=True)(x)


def test_an_interruption_is_passed_on_at_once():
    calls = []

    def fragile(x):
        if np.size(x) > 10:
            calls.append(np.size(x))
            raise KeyboardInterrupt
        return x

    elementwise(fragile)(lambda y, x: 1.0)
    with pytest.raises(KeyboardInterrupt):
        ax.jit(lambda x: fragile(x + 1).sum(), strict=True)(np.ones(30))
    assert calls == [30]


def test_nothing_leaks():
    a, native = matrix(20, 5), ax.jit(ranked, strict=True)
    native(a)
    gc.collect()
    references = sys.getrefcount(a)
    tracemalloc.start()
    try:
        for _ in range(300):
            native(a)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 10_000
    finally:
        tracemalloc.stop()
    assert sys.getrefcount(a) == references
