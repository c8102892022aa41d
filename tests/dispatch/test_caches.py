"""A hand-written cache gives the right derivative or a refusal. A special case is left alone."""

import math

import numpy as np
import pytest
from scipy.optimize._optimize import MemoizeJac

import ast_xform as ax

X = np.array([0.7, 1.3])
LAST = RESULT = None
CRITICAL = 0.7


def cubes(x):
    return np.sum(x**3)


def in_globals():
    def cached(x):
        global LAST, RESULT
        if np.array_equal(x, LAST):
            return RESULT
        LAST, RESULT = x.copy(), cubes(x)
        return RESULT

    cached(X + 1)
    return cached


def in_cells():
    last = result = None

    def refresh(v):
        nonlocal last, result
        last, result = v, v**3

    def cube(v):
        if v != last:
            refresh(v)
        return result

    return lambda x: cube(x[0]) + x[1] ** 3


def in_a_default():
    def cached(x, memo={}):
        if "x" not in memo or (x != memo["x"]).any():
            memo.update(x=x.copy(), y=(x**3, "converged"))
        return memo["y"][0].sum()

    return cached


class InPlace:
    __slots__ = ("x", "y")

    def __init__(self):
        self.x, self.y = np.full(2, np.nan), np.zeros(2)

    def has_moved(self, x):
        moved = not np.linalg.norm(x - self.x) < 1e-12
        self.x[:] = x
        return moved

    def __call__(self, x):
        if self.has_moved(x):
            self.y[:] = x**3
        return self.y.sum()


class ByElement:
    last = X + 1

    def __call__(self, x):
        if not all(abs(x[i] - self.last[i]) < 1e-12 for i in range(len(x))):
            self.last, self.result = x.copy(), cubes(x)
        return self.result


def keyed(key, same):
    class Model:
        last = None

        def __call__(self, x):
            wanted = key(x)
            if self.last is None or not same(wanted, self.last):
                self.last, self.value = wanted, cubes(x)
            return self.value

    return Model


def table(key):
    def make():
        memo = {}

        def cached(x):
            wanted = key(x)
            if wanted not in memo:
                memo[wanted] = cubes(x)
            return memo[wanted]

        return cached

    return make


KEEP_TRACK = {
    "globals": in_globals,
    "cells": in_cells,
    "default": in_a_default,
    "in place": InPlace,
    "allclose": keyed(np.copy, np.allclose),
    "isclose": keyed(lambda x: x[0], math.isclose),
    "tuple": keyed(tuple, lambda a, b: a == b),
    "scipy": lambda: MemoizeJac(lambda x: (cubes(x), 3 * x**2)),
    "rounded": keyed(lambda x: np.round(x, 9), np.array_equal),
    "rounded table": table(lambda x: (round(x[0], 9), round(x[1], 9))),
    "rounded bytes": table(lambda x: x.round(9).tobytes()),
}
CACHES = {
    **KEEP_TRACK,
    "bytes": keyed(lambda x: x.tobytes(), lambda a, b: a == b),
    "elements": ByElement,
}
MODES = {
    "reverse": lambda fn: ax.grad(fn)(X) @ X,
    "forward": lambda fn: ax.jvp(fn, (X,), (X,))[1],
    "second": lambda fn: ax.hvp(fn)(X, X) @ X / 2,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", CACHES)
def test_a_miss_is_right_and_an_old_entry_is_refused(kind, mode):
    fn = CACHES[kind]()
    assert MODES[mode](fn) == pytest.approx(3 * cubes(X))
    with pytest.raises(ax.NoDerivativeError, match="cache") as caught:
        MODES[mode](fn)
    assert caught.value.origin.file == __file__ or kind == "scipy"
    assert type(fn(X)) is np.float64
    assert fn(X) == pytest.approx(cubes(X))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KEEP_TRACK)
def test_an_entry_for_the_same_input_is_right(kind, mode):
    fn = CACHES[kind]()
    assert MODES[mode](lambda x: fn(x) + fn(x * 1.0)) == pytest.approx(6 * cubes(X))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KEEP_TRACK)
def test_an_entry_for_another_input_of_equal_value_is_refused(kind, mode):
    fn = CACHES[kind]()
    with pytest.raises(ax.NoDerivativeError, match="cache"):
        MODES[mode](lambda x: fn(x) + fn(2 * x - X))


class Fluid:
    def __init__(self):
        self.critical, self.pressure, self.scale, self.root = 0.7, 5.0, 2.0, 1.0

    def set_critical(self, critical):
        self.critical = critical

    def special(self, v):
        self.scale = self.scale * 1.0
        if v == self.critical and v == CRITICAL and np.isclose(v, 0.7) and v != 0:
            return self.pressure * self.scale * v
        return v

    def iterated(self, v):
        for _ in range(50):
            better = (self.root + v / self.root) / 2
            if better == self.root or abs(better - self.root) < 1e-7:
                break
            self.root = better
        return (self.root + v / self.root) / 2


def test_special_cases_and_tests_of_convergence_are_not_caches():
    assert ax.grad(Fluid().special)(0.7) == 10
    assert ax.grad(Fluid().iterated)(0.7) == pytest.approx(0.5 / math.sqrt(0.7))


class Store:
    """Its keys are stored and compared at the request of other code."""

    def __init__(self):
        self.key, self.value, self.table = None, None, {}

    def keep(self, key, value):
        self.key, self.value = key, value

    def holds(self, key):
        return np.array_equal(key, self.key)

    def put(self, key, value):
        self.table[key] = value

    def get(self, key):
        return self.table.get(key)


def micro(x):
    return tuple((x * 1e6).astype(int))


class Client:
    def __init__(self):
        self.store, self.memo, self.key = Store(), {}, None
        self.blanks = [None] * 1000

    def compares(self, x):
        if not np.array_equal(x, self.store.key):
            self.store.keep(x.copy(), cubes(x))
        return self.store.value

    def asks(self, x):
        if self.store.holds(x):
            return self.store.value
        self.store.keep(x.copy(), cubes(x))
        return self.store.value

    def integers(self, x):
        key = tuple(int(v * 1e6) for v in x)
        if key not in self.memo:
            self.memo[key] = x**3
        return self.memo[key].sum()

    def tries(self, x):
        try:
            return self.memo[x[0] // 1e-6, round(x[1] * 1e6)]
        except KeyError:
            found = self.memo[x[0] // 1e-6, round(x[1] * 1e6)] = cubes(x)
            return found

    def gets(self, x):
        found = self.store.get(micro(x))
        if found is None:
            found = cubes(x)
            self.store.put(micro(x), found)
        return found

    def pops(self, x):
        key = micro(x)
        if key in self.memo:
            found = self.memo.pop(key)
        else:
            found = cubes(x)
        self.memo[key] = found
        return found

    def slots(self, x):
        slot = int(x[0] * 1000)
        if self.blanks[slot] is None:
            self.blanks[slot] = cubes(x)
        return self.blanks[slot]

    def defaults(self, x):
        return self.memo.setdefault(micro(x), cubes(x))

    def latest(self, x):
        key = micro(x)
        if key != self.key:
            self.key, self.value = key, cubes(x)
        return self.value


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "kind", ["compares", "asks", "integers", "tries", "gets", "pops", "slots", "defaults", "latest"]
)
def test_integer_keys_and_keys_that_another_class_stores(kind, mode):
    fn, twice, other = [getattr(Client(), kind) for _ in range(3)]
    assert MODES[mode](fn) == pytest.approx(3 * cubes(X))
    assert MODES[mode](lambda x: twice(x) + twice(x * 1.0)) == pytest.approx(6 * cubes(X))
    for stale in (fn, lambda x: other(x) + other(2 * x - X)):
        with pytest.raises(ax.NoDerivativeError, match="cache"):
            MODES[mode](stale)
    assert type(fn(X)) is np.float64


def test_knots_bins_and_workspaces_are_not_caches_of_the_input():
    knots, spaces = {}, {}

    def fn(x):
        cell = int(x[0] / 0.25)
        if cell not in knots:
            knots[cell] = (cell * 0.25) ** 2, ((cell + 1) * 0.25) ** 2
        left, right = knots[cell]
        if x.shape not in spaces:
            spaces[x.shape] = np.ones_like(x)
        bins = {}
        for v in (*x, x[1] * 1.1):
            if int(v) in bins:
                bins[int(v)] = bins[int(v)] + v
            else:
                bins[int(v)] = 2 * v
        return left + (right - left) * (x[0] / 0.25 - cell) + spaces[x.shape] @ x + bins[1]

    for _ in range(2):
        np.testing.assert_allclose(ax.grad(fn)(X), [2.25, 4.1])


class Surrogate:
    """Other code fills it."""

    def returns(self, x):
        if self.x is not None and np.array_equal(x, self.x):
            return self.y.sum()
        return cubes(x)

    def falls_through(self, x):
        if (x != self.x).any():
            return cubes(x)
        return np.sum(self.y)

    def chooses(self, x):
        return np.sum(self.y if np.allclose(self.x, x) else x**3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["returns", "falls_through", "chooses"])
def test_an_entry_that_unrelated_code_has_stored(kind, mode):
    model = Surrogate()
    model.x, model.y = X + 1, (X + 1) ** 3
    assert MODES[mode](getattr(model, kind)) == pytest.approx(3 * cubes(X))
    model.x, model.y = X.copy(), X**3
    with pytest.raises(ax.NoDerivativeError, match="cache"):
        MODES[mode](getattr(model, kind))


@pytest.mark.parametrize("kind", ["blanks", "flags"])
def test_a_table_in_an_array(kind):
    table, known = np.full(1000, np.nan), np.zeros(1000, bool)

    def blanks(x):
        k = int(x * 1000)
        if np.isnan(table[k]):
            table[k] = x**3
        return table[k]

    def flags(x):
        k = int(x * 1000)
        if not known[k]:
            table[k] = x**3
            known[k] = True
        return table[k]

    gradient = ax.grad(blanks if kind == "blanks" else flags)
    assert gradient(0.5) == 0.75
    with pytest.raises(ax.NoDerivativeError, match="cache"):
        gradient(0.5)
