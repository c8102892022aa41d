"""Dicts, deques, named tuples and lists that loops fill, against Python's own."""

import dataclasses
import itertools
import math
from collections import deque, namedtuple

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_identical, check_gradient, check_native

RNG = np.random.default_rng(0)
X, LONG, KEYS = RNG.uniform(0.5, 1.5, 21), RNG.uniform(0.5, 1.5, 300), RNG.integers(0, 6, 300)
Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float
    shift: float = 2.0


def options(x):
    given = {"a": x[0], "b": x[1], "c": x[2]} | {"a": x[3]}
    given.update([("d", x[4])], b=x[5])
    given |= {"e": x[6]}
    del given["c"]
    first = given.pop("a") * given.pop("z", 2.0) * given.setdefault("a", x[7])
    return first + sum(k * value for k, value in enumerate(given.values(), 2))


def first_of_each_key(x):
    seen = {}
    for key, value in zip(KEYS, x):
        seen.setdefault(key, value)
    return sum(key * value**2 for key, value in dict(seen).items())


def comprehension_of_arrays(x):
    rows = {i + 1: x * x[i] for i in range(len(x))}
    return sum(rows[key + 1] @ x for key in KEYS)


def moving_window(x):
    window, total = deque(maxlen=4), 0.0
    for value in x:
        window.append(value)
        total += sum(window) ** 2
    return total


def delay_line(x):
    line, total = deque(x[:5], maxlen=3), 0.0
    for value in x:
        total += value * line[-1]
        line.appendleft(value * line[0] ** 0.5)
    line.extend(x[:2])
    return total + line[0] * line[2]


def path_of_points(x):
    points = [Point(value, value * value) for value in x]
    return sum(p.x * q.y for p, q in zip(points, points[2:]))


def replaced_settings(x):
    settings = dataclasses.replace(Settings(x[0]), shift=x[1])
    return settings.gain * settings.shift


def ordered_pairs(x):
    return sum(x[i] * x[j] ** 2 for i, j in itertools.permutations(range(len(x)), 2))


def two_lists(x):
    gaps, ratios = [], [1.0]
    for i in range(len(x)):
        gaps.append(math.hypot(x[i], x[i - 1]))
        ratios.append(x[i] / gaps[-1])
        ratios.append(gaps[i] * ratios[-2])
    return sum(gaps) + np.sum(np.array(ratios) * np.arange(len(ratios)))


def rows_of_a_triangle(x):
    cells = []
    for i in range(len(x)):
        for j in range(i):
            cells.append(x[i] * x[j] + (cells[-1] ** 0.5 if j else 0.0))
    return np.var(cells)


def pushes_twice_and_pops(x):
    stack = [x[0]]
    for value in x:
        stack.append(value)
        stack.append(value * stack[-2] ** 0.5)
        stack[-2] = stack.pop() + stack[-2] / 4
    return sum(stack)


@pytest.mark.parametrize(
    "f",
    [
        *(options, first_of_each_key, comprehension_of_arrays, moving_window, delay_line),
        *(path_of_points, replaced_settings, ordered_pairs, two_lists, rows_of_a_triangle),
        pushes_twice_and_pops,
    ],
)
def test_value_and_gradient(f):
    check_native(f, (X,), (LONG,))
    gradient, step = ax.jit(ax.grad(f), strict=True), 1e-6 * np.cos(np.arange(len(LONG)))
    assert gradient(LONG) @ step == pytest.approx((f(LONG + step) - f(LONG - step)) / 2, rel=1e-5)


def test_named_tuples_keep_their_class():
    check_native(lambda x: [Point(value, k) for k, value in enumerate(x)], (LONG,))


def test_named_and_plain_tuples_in_one_list():
    def f(x):
        return [Point(value, 1) if value > 1 else (value, 2) for value in x]

    assert_identical(ax.jit(f)(LONG), f(LONG))


def test_a_list_that_is_filled_is_not_grown():
    def f(x):
        logs = []
        for value in x:
            logs.append(math.log(value))
        return np.var(logs)

    assert "concatenate" not in ax.source(ax.jit(f), LONG)
    check_gradient(f, X)


@pytest.mark.parametrize("back", [-2, 1])
def test_a_reserved_row_is_not_an_item(back):
    def f(x):
        found = []
        for i in range(len(x)):
            found.append(x[i])
            x[i] = found[i + 1] if back > 0 else found[-2]
        return found

    with pytest.raises(IndexError):
        ax.jit(f, strict=True)(LONG.copy())


class Scaled:
    def __init__(self, values):
        self.values = values

    def __getitem__(self, index):
        return 2 * self.values[index]

    def __setitem__(self, index, new):
        self.values[index] = new / 2

    @property
    def tripled(self):
        return 3 * self.values

    @tripled.setter
    def tripled(self, new):
        self.values = new / 3


def updates_through_flat(x):
    square = np.outer(x, x)
    square.flat[:: len(x) + 1] += x
    return np.sum(square**2)


def updates_through_hooks(x):
    scaled = Scaled(x * x)
    scaled[1:] += x[:-1]
    scaled.tripled *= x
    return np.sum(scaled.values**2)


@pytest.mark.parametrize("f", [updates_through_flat, updates_through_hooks])
def test_an_update_of_a_copy_is_stored_back(f):
    check_native(f, (X,))
    check_gradient(f, X)


@pytest.mark.parametrize(("make", "name"), [(Settings, "gain"), (lambda x: Point(x, x), "x")])
def test_an_update_of_a_fixed_field_raises(make, name):
    def f(x):
        holder = make(2 * x)
        if name == "x":
            holder.x += x
        else:
            holder.gain += x
        return x[0]

    with pytest.raises(AttributeError):
        ax.jit(f)(X)
