"""A search that only compares is refused. Loops that look like one keep their derivatives."""

import math

import numpy as np
import pytest
from scipy import optimize

import ast_xform as ax
from ast_xform.testing import check_grads

RATIO = (math.sqrt(5) - 1) / 2


def golden(f, a=0.0, b=2.0):
    while b - a > 1e-9:
        c, d = b - RATIO * (b - a), a + RATIO * (b - a)
        if f(c) < f(d):
            b = d
        else:
            a = c
    return a


def golden_with_reuse(f, a=0.0, h=2.0):
    b, c, d = a + h, a + RATIO**2 * h, a + RATIO * h
    at_c, at_d = f(c), f(d)
    for _ in range(40):
        h *= RATIO
        if at_c < at_d:
            b, d, at_d = d, c, at_c
            c = a + RATIO**2 * h
            at_c = f(c)
        else:
            a, c, at_c = c, d, at_d
            d = a + RATIO * h
            at_d = f(d)
    return (a + b) / 2


def geometric(f, low=0.1, high=2.0):
    for _ in range(40):
        middle = math.sqrt(low * high)
        if f(middle * 1.001) > f(middle):
            high = middle
        else:
            low = middle
    return low


def thirds(f, a=0.0, b=2.0):
    for _ in range(60):
        c, d = a + (b - a) / 3, b - (b - a) / 3
        a, b = (a, d) if f(c) < f(d) else (c, b)
    return a


def thirds_of_arrays(f):
    a, b = np.zeros(2), np.full(2, 2.0)
    for _ in range(60):
        c = (2 * a + b) / 3
        d = (a + 2 * b) / 3
        is_left = f(c) < f(d)
        a = np.where(is_left, a, c)
        b = np.where(is_left, d, b)
    return a[0]


def compass(f, best=0.0, step=1.0):
    while step > 1e-9:
        for sign in (1, -1):
            trial = best + sign * step
            if f(trial) < f(best):
                best = trial
                break
        else:
            step *= 0.5
    return best


def digits(f, best=0.0, step=1.0):
    while step > 1e-9:
        while f(best + 2 * step) < f(best + step):
            best += step
        step /= 10
    return best


def halved_steps(f, point=0.0, step=2.0):
    for _ in range(40):
        step *= 0.5
        trial = point + step
        if f(trial + 1e-6) < f(trial):
            point = trial
    return point


def zoom(f, low=0.0, high=2.0):
    for _ in range(12):
        grid = np.linspace(low, high, 11)
        k = np.argmin(f(grid))
        low, high = grid[k - 1], grid[k + 1]
    return low


def scipy_golden(f):
    return optimize.golden(f, brack=(0, 2))


def simplex(f):
    return optimize.minimize(lambda t: f(t[0]), [1.0], method="Nelder-Mead").x[0]


def linear_models(f):
    return optimize.minimize(lambda t: f(t[0]), [1.0], method="COBYLA").x[0]


def evolution(f):
    return optimize.differential_evolution(lambda t: f(t[0]), [(0, 2)], seed=0, maxiter=9).x[0]


SECTIONS = [golden, golden_with_reuse, geometric, thirds, thirds_of_arrays, scipy_golden]


@pytest.mark.parametrize(
    "search", [*SECTIONS, compass, digits, halved_steps, zoom, simplex, linear_models, evolution]
)
def test_a_search_is_refused_only_if_it_follows_the_input(search):
    def fn(x):
        return search(lambda t: (t - x) ** 2)

    for derivative in (ax.grad(fn), lambda x: ax.jvp(fn, (x,), (1.0,)), ax.hessian(fn)):
        with pytest.raises(ax.NoDerivativeError, match="only through comparisons"):
            derivative(0.7)
    scaled = ax.grad(lambda x: x * search(lambda t: (t - 0.7) ** 2))
    assert scaled(3.0) == pytest.approx(0.7, abs=1e-3)


def false_position(x, a=0.0, b=2.0):
    for _ in range(60):
        at_a, at_b = a * a - x, b * b - x
        c = a - at_a * (b - a) / (at_b - at_a)
        if c * c < x:
            a = c
        else:
            b = c
    return c


def binary_search(x):
    knots, low, high = np.linspace(0, 1, 9), 0, 8
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle] < x:
            low = middle
        else:
            high = middle
    return (x - knots[low]) ** 2


def adaptive_steps(x, t=0.0, y=1.0, step=0.5):
    while t < 1 and step > 1e-6:
        if abs(step * x * y) < 0.1 + t / 100:
            t, y = t + step, y - step * x * y
        else:
            step *= 0.5
    return y * t


def backtracking(x, point=1.0, step=4.0):
    slope = 2 * (point - x)
    while step > 1e-9:
        trial = point - step * slope
        if (trial - x) ** 2 < 0.5 * (point - x) ** 2:
            point = trial
            break
        step *= 0.3
    return point**2


@pytest.mark.parametrize("fn", [false_position, binary_search, adaptive_steps, backtracking])
def test_other_loops_keep_their_derivatives(fn):
    check_grads(fn, (0.7,))


def safeguarded(x, accepts):
    low, high, point = 0.0, 2 * x + 1, x
    for _ in range(60):
        excess = point * point - x
        if abs(excess) < 1e-13:
            break
        if excess < 0:
            low = point
        else:
            high = point
        point = point - excess / (2 * point)
        if not accepts(low, point, high):
            point = (low + high) / 2
    return point


def at_times(x):
    return safeguarded(x, lambda low, point, high: low < point < min(high, 0.5))


@pytest.mark.parametrize(
    "run", [lambda g: g.dispatched, lambda g: g, ax.jit], ids=["dispatched", "python", "native"]
)
def test_a_safeguarded_solver_is_refused_only_if_it_ends_up_bisecting(run):
    for g in map(run, (ax.grad(at_times), ax.jacobian(at_times, mode="forward"))):
        assert g(0.01) == pytest.approx(5)
        with pytest.raises(ax.NoDerivativeError, match="only through comparisons"):
            g(0.81)


def test_a_safeguarded_solver_stays_native_and_is_watched_in_a_batch():
    slopes = ax.jit(ax.vmap(ax.grad(at_times)), strict=True)
    np.testing.assert_allclose(slopes(np.array([0.01, 0.04])), [5, 2.5])
    with pytest.raises(ax.NoDerivativeError, match="only through comparisons"):
        slopes(np.array([0.01, 0.81]))
