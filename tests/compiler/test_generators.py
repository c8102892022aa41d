"""Generators, `itertools` and `try`, which keep their order of events in compiled code."""

import itertools
import math
import warnings

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient, differences

X = np.random.default_rng(0).uniform(0.5, 1.5, size=21)


def states(x, steps):
    y = x.copy()
    for _ in range(steps):
        y *= np.cos(y)
        yield y


def sums_states(x):
    return sum(y.sum() for y in states(x, 7))


def writes_what_it_is_given(x):
    total = 0.0
    for k, y in enumerate(states(x, len(x)), 1):
        y[k - 1] += 0.5
        latest = y @ x
        total += latest / k
    return total + latest


def rising(x):
    best = x[0]
    yield best
    for v in x[1:]:
        if v > best:
            best = v
            yield v
        elif v < 0:
            return


def delegates(x):
    def both():
        yield from rising(x)
        yield from (v * v for v in x)

    return np.sum(np.array(list(map(math.sin, both()))))


def reads_late(x):
    y = x.copy()
    for k, v in enumerate(y[j - 1] for j in range(3)):
        y[k] *= v
    return y.sum()


def pairs(x):
    near = sum(1 / (1 + (a - b) ** 2) for a, b in itertools.combinations(x, 2))
    return near + sum(x[i] * x[j] * x[k] for i, j, k in itertools.combinations(range(1, 12, 2), 3))


def grid(x):
    total = 0.0
    for i, j in itertools.product(range(len(x)), repeat=2):
        if i == j:
            continue
        total += math.sin(x[i] * x[j])
    return total + sum(a * b for a, b in itertools.combinations_with_replacement(x, 2))


def running(x):
    steps = sum((b - a) ** 2 for a, b in itertools.pairwise(x))
    return steps + sum(itertools.chain(itertools.accumulate(x, lambda a, b: a * b), x[:2]))


@pytest.mark.parametrize(
    "fn", [sums_states, writes_what_it_is_given, delegates, reads_late, pairs, grid, running]
)
def test_gradient(fn):
    check_gradient(fn, X)


def stops_early(x):
    for y in states(x, 50):
        if y.max() < 0.5:
            break
    return y.sum()


def in_step(x):
    return sum(a @ b for a, b in zip(states(x, 3), states(x * 2, 4), strict=False))


@pytest.mark.parametrize("fn", [stops_early, in_step])
def test_what_must_stay_in_python_is_still_right(fn):
    np.testing.assert_allclose(ax.jit(ax.grad(fn))(X), differences(fn, X), rtol=1e-5, atol=1e-7)


def guarded(x, log):
    total = 0.0
    for v in x:
        try:
            total += math.log(v)
        except ValueError:
            total += v * v
        else:
            total *= 0.9
        finally:
            log[0] += 1
    return total


@pytest.mark.parametrize("x", [X, X - 1])
def test_a_handler_runs_when_native_code_meets_an_error(x):
    log = np.zeros(1)
    assert ax.jit(guarded, strict=True)(x, log) == pytest.approx(guarded(x, np.zeros(1)))
    got = ax.jit(ax.grad(guarded), strict=True)(x, log)
    assert log[0] == 2 * len(x)
    np.testing.assert_allclose(got, differences(guarded, x, log), rtol=1e-5)


def test_a_handler_still_catches_a_warning_that_is_an_error():
    def f(x):
        try:
            return np.sqrt(x).sum()
        except RuntimeWarning:
            return -1.0

    with warnings.catch_warnings(action="error"):
        assert ax.jit(f)(-X) == -1.0


def doubled(a):
    return a * 2


def test_an_optimised_function_compiles():
    def f(x):
        return np.sum(doubled(x) ** 2) * math.sqrt(4.0)

    assert_same(ax.jit(ax.grad(ax.optimize(f)), strict=True)(X), 16 * X)


def test_a_warning_in_a_branch_is_given_once_and_only_when_it_is_due():
    def f(x):
        if np.any(x < 0):
            warnings.warn(f"{x.min():.1f} is negative", stacklevel=1)
            x = np.abs(x)
        return np.sum(x**3)

    g = ax.jit(ax.grad(f), strict=True)
    with warnings.catch_warnings(record=True, action="always") as given:
        assert_same(g(X), 3 * X**2)
        assert not given
        assert_same(g(-X), -3 * X**2)
    assert [str(warning.message) for warning in given] == [f"{-X.max():.1f} is negative"]


def searches_a_generator(x):
    y = x.copy()

    def doubled():
        for i in range(3):
            y[i] *= 2
            yield i

    return y @ y if 1 in doubled() else y[0]


def asks_a_generator_for_its_length(x):
    return x[0] if hasattr((v for v in x), "__len__") else x[1]


@pytest.mark.parametrize("f", [searches_a_generator, asks_a_generator_for_its_length])
def test_a_generator_that_is_not_run_to_its_end(f):
    assert_same(ax.jit(f)(X), f(X))


def test_a_generator_turns_stop_iteration_into_an_error():
    def small(x):
        for v in x:
            if v > 1:
                raise StopIteration
            yield v

    with pytest.raises(RuntimeError):
        ax.grad(lambda x: sum(small(x)))(X)
