"""Lists of unknown length, whose items are Python's numbers, NumPy's, or some of each."""

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient

X = np.random.default_rng(0).normal(size=21)


def payoffs(x):
    values = [max(float(v), 0) for v in x]
    return values[0], values[0] * x.astype(np.float32)


def overwritten(x):
    values = [0.0] * len(x)
    for i, old in enumerate(values):
        values[i] = old + x[i] * (1 + values[i - 1])
    return values[-1]


def numpy_flags(x):
    flags = [False] * len(x)
    for i in range(len(x)):
        flags[i] = x[i] > -9
    return flags[0] + flags[1], ~flags[0]


def python_flag(x):
    flags = [True]
    for v in x:
        flags.append(v > 0)
    return flags[0] + flags[0]


def flag_of_either_class(x):
    flag = x[1] > 0 if x[0] > 9 else True
    return flag + flag


def growing_integer(x):
    counts = [2**62]
    for k in np.arange(len(x)):
        counts.append(k)
    return counts[0] * 4 > 0


def integer_among_floats(x):
    values = [2**53 + 1]
    for v in x:
        values.append(float(v))
    return values[0] % 2


@pytest.mark.parametrize("f", [payoffs, overwritten])
def test_items_keep_their_class_in_native_code(f):
    assert_same(ax.jit(f, strict=True)(X), f(X))


@pytest.mark.parametrize(
    "f", [numpy_flags, python_flag, flag_of_either_class, growing_integer, integer_among_floats]
)
def test_arithmetic_that_depends_on_the_class(f):
    assert_same(ax.jit(f)(X), f(X))


def test_gradient_through_items_of_both_classes():
    check_gradient(overwritten, X)


def test_a_python_zero_among_numpy_floats_still_raises():
    def f(x):
        totals = [0.0]
        for v in x:
            totals.append(totals[-1] + v)
        return 1 / totals[0]

    with pytest.raises(ZeroDivisionError):
        ax.jit(f, strict=True)(X)
