"""Bad input is an `ax.Error` at the user's line; the user's exceptions keep their type."""

import math
import traceback

import numpy as np
import pytest
import scipy.special

import ast_xform as ax

X = np.linspace(0.5, 2.0, 20)
both = pytest.mark.parametrize(
    "compiled", [lambda g: g, lambda g: ax.jit(g, strict=True)], ids=["python", "native"]
)


def past_the_end(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i + 1] ** 2
    return total


def out_of_domain(x):
    return sum(math.log(v - 1) for v in x)


def divides_by_zero(x):
    return float(x[0]) / (float(x[0]) - 0.5)


def mismatched(x):
    return np.sum(x * x[1:])


def gathers_too_far(x):
    return np.sum(x[np.arange(30)])


def checks_its_input(x):
    if x[0] < 1:
        raise ValueError(f"{x[0]:.2f} is too small")
    return x[0]


@both
@pytest.mark.parametrize(
    ("f", "kind", "text"),
    [
        (past_the_end, IndexError, "x[i + 1]"),
        (out_of_domain, ValueError, "math.log"),
        (divides_by_zero, ZeroDivisionError, "- 0.5"),
        (mismatched, ValueError, "x * x[1:]"),
        (gathers_too_far, IndexError, "np.arange(30)"),
        (checks_its_input, ValueError, "too small"),
    ],
)
def test_the_users_exception_shows_the_users_line(compiled, f, kind, text):
    with pytest.raises(kind) as plain:
        f(X)
    with pytest.raises(kind) as raised:
        compiled(ax.grad(f))(X)
    assert str(raised.value) == str(plain.value)
    frames = traceback.extract_tb(raised.tb)
    assert any(frame.filename == __file__ and text in frame.line for frame in frames)


@both
def test_a_result_that_is_not_a_scalar(compiled):
    with pytest.raises(ax.UnsupportedError, match=r"(?s)real scalar.*test_errors\.py"):
        compiled(ax.grad(lambda x: x * x))(X)


@both
def test_a_function_with_no_derivative(compiled):
    def f(x):
        return np.sum(scipy.special.itstruve0(x))

    with pytest.raises(ax.Error, match=r"(?s)itstruve0.*test_errors\.py.*itstruve0\(x\)"):
        compiled(ax.grad(f))(X)


@both
def test_a_function_with_no_source(compiled):
    with pytest.raises(ax.SourceNotFoundError):
        compiled(ax.grad(eval("lambda x: x * x")))(2.0)


@both
@pytest.mark.parametrize("cotangent", [1.0, np.ones(3), np.ones(20), np.ones((19, 1))])
def test_a_cotangent_of_the_wrong_shape(compiled, cotangent):
    with pytest.raises(ax.UnsupportedError, match=r"(?s)cotangent.*test_errors\.py"):
        compiled(ax.autodiff(lambda x: x[1:] ** 2))(X, cotangent)


def test_strict_names_what_is_not_native():
    def f(x):
        print("never run")
        return np.sum(x)

    with pytest.raises(ax.NotNativeError, match=r'(?s)print.*test_errors\.py.*"never run"'):
        ax.jit(ax.grad(f), strict=True)(X)
