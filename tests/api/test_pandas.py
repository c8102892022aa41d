"""Series and DataFrames as data: compiled where pandas would do the same, and right elsewhere."""

import functools
from array import array
from collections import deque

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import least_squares

import ast_xform as ax
from tests.compiler.checks import differences, specialised

P = np.array([1.5, 0.4])
N = 20
T, Y = np.linspace(0.1, 4, N), np.random.default_rng(0).uniform(1, 2, N)
GAPS = np.where(np.arange(N) % 7 == 3, np.nan, Y)
SHUFFLED = np.random.default_rng(0).permutation(N)
DAYS = pd.date_range("2020-01-01", periods=N)


def residuals(p, t, y):
    return p[0] * np.exp(-p[1] * t) - y


def squares(p, t, y):
    return np.sum(residuals(p, t, y) ** 2)


def stepped(p, t, y):
    level, total = p[0], 0.0
    for i in range(1, len(t)):
        level -= p[1] * level * (t[i] - t.iloc[i - 1])
        total += (level - y[i]) ** 2
    return total


def masked(p, t, y):
    keep = (t > 1) & ~(y > 1.8)
    return (p[0] * t[keep] - y[keep] * p[1]).abs().mean() + (t[2:] * y[2:] * p[0]).std()


def unwrapped(p, t, y):
    picked = np.where(t > 2, p[0], p[1]) * np.asarray(t) / t.max()
    return np.sum(picked * t.values) + sum(a * p[0] for a in t) + np.var(y * p[1]) + t @ picked


COMPILED = [squares, stepped, masked, unwrapped]


@pytest.mark.parametrize("f", COMPILED)
def test_aligned_series_are_compiled(f):
    t, y = pd.Series(T), pd.Series(Y if f is stepped else GAPS)
    want = differences(f, P, t, y)
    value, native = ax.jit(ax.value_and_grad(f), strict=True)(P, t, y)
    assert value == pytest.approx(f(P, t, y))
    for got in (native, specialised(ax.grad(f), P, t, y), ax.grad(f).dispatched(P, t, y)):
        assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("f", [squares, stepped])
def test_other_labels_are_never_taken_as_positions(f):
    t, g = pd.Series(T), ax.jit(ax.value_and_grad(f))
    g(P, t, pd.Series(Y))
    y = pd.Series(Y, SHUFFLED)
    value, gradient = g(P, t, y)
    assert value == pytest.approx(f(P, t, y)) and value != pytest.approx(f(P, t, pd.Series(Y)))
    assert_allclose(gradient, differences(f, P, t, y), rtol=1e-5)


def in_place(t, y):
    alias = r = t * 2
    r += y
    return alias


ODDITIES = [
    in_place,
    lambda t, y: y[1:] - y[:-1],
    lambda t, y: t - y,
    lambda t, y: t * y.values + t,
    lambda t, y: np.cumsum(y),
    lambda t, y: np.std(y) + y.std() + y.min(),
    lambda t, y: y[-1],
    lambda t, y: y[3:][3] + y.iloc[-1],
    lambda t, y: 1 in t * 0,
    lambda t, y: sum(y),
    lambda t, y: (t > 1) + (t > 2),
    lambda t, y: t[:1] * T,
    lambda t, y: t // 0,
    lambda t, y: isinstance(t, np.ndarray),
    lambda t, y: np.maximum(t, y),
]


def outcome(f, *args):
    try:
        return f(*args)
    except (KeyError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("f", ODDITIES)
def test_jit_gives_what_pandas_does(f):
    jitted = ax.jit(f)
    for first, second in [(None, None), (DAYS, DAYS), (None, SHUFFLED)]:
        args = pd.Series(T, first, name="t"), pd.Series(GAPS, second, name="y")
        got, want = outcome(jitted, *args), outcome(f, *args)
        if isinstance(want, pd.Series):
            pd.testing.assert_series_equal(got, want)
        else:
            assert type(got) is type(want) and got == pytest.approx(want, nan_ok=True)


def test_columns_of_a_frame_stay_live():
    def loss(p, frame):
        return squares(p, frame.t, frame["y"]) / len(frame)

    frame = pd.DataFrame({"t": np.arange(N), "y": GAPS, "site": "a"}, DAYS)
    gradient = ax.jit(ax.grad(loss), strict=True)
    for _ in range(2):
        assert_allclose(gradient(P, frame), differences(loss, P, frame), rtol=1e-5)
        frame["y"] = Y * 2


@pytest.mark.parametrize("kind", [pd.Series, pd.Index, deque, functools.partial(array, "l")])
def test_an_index_of_any_class_may_repeat(kind):
    def loss(p, groups):
        grid = np.zeros(N)
        grid[groups] = p[groups] * T
        return np.sum((p[groups] - Y) ** 2) + np.sum(grid)

    groups = kind([k % 2 for k in range(N)])
    for way in (ax.grad(loss), ax.grad(loss).dispatched):
        assert_allclose(way(P, groups), differences(loss, P, groups), rtol=1e-5)


def test_a_likelihood_of_series():
    def loss(p, t, y):
        return -stats.norm.logpdf(y, p[0] * t, p[1]).sum()

    args = pd.Series(T), pd.Series(Y, SHUFFLED)  # SciPy takes no notice of labels
    for way in (ax.jit(ax.grad(loss), strict=True), ax.grad(loss).dispatched):
        assert_allclose(way(P, *args), differences(loss, P, *args), rtol=1e-5)


@pytest.mark.parametrize("join", [np.concatenate, np.hstack, np.column_stack])
def test_joined_series(join):
    def both(p, t, y):
        return join([p[0] * t, y - p[1]])

    jac, args = ax.jacobian(both), (pd.Series(T), pd.Series(Y, SHUFFLED))
    for way in (jac.dispatched, functools.partial(specialised, jac)):
        assert_allclose(way(P, *args), jac(P, T, Y))


def test_a_jacobian_takes_a_series_as_its_array():
    t, jac = pd.Series(T, DAYS), ax.jacobian(residuals)
    y = residuals(P, t, 0)
    for way in (jac, jac.dispatched, ax.jit(jac, strict=True)):
        assert_allclose(way(P, t, y), jac(P, T, Y))
    assert_allclose(least_squares(ax.jit(residuals, strict=True), [1, 1], way, args=(t, y)).x, P)
