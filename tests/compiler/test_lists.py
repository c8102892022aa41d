"""Lists and dicts that change as they are used, and whose items are of several classes."""

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient, differences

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
    assert_same(ax.jit(f, strict=f is not payoffs)(X), f(X))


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


def worklist(x):
    pending = [x[0]]
    for k, v in enumerate(pending):
        if k < 3:
            pending.append(v * x[k])
    return sum(pending)


def updated_entries(x):
    levels, total = {"a": x[0], "b": x[1]}, 0.0
    later = levels.values()
    for _, v in levels.items():
        levels["b"] = 3 * x[2]
        total += v * v
    levels["c"] = x[3]
    return total * sum(later)


def test_a_loop_reaches_what_its_last_iteration_appends():
    assert_same(ax.jit(worklist)(X), worklist(X))
    np.testing.assert_allclose(ax.grad(worklist)(X), differences(worklist, X), atol=1e-7)


def test_views_of_a_dict_see_later_stores():
    assert_same(ax.jit(updated_entries, strict=True)(X), updated_entries(X))
    check_gradient(updated_entries, X)


def test_a_dict_that_grows_while_it_is_iterated_raises():
    def f(x):
        levels = {"a": x[0]}
        for key in levels:
            levels[key + "2"] = x[1]
        return levels["a"]

    with pytest.raises(RuntimeError):
        ax.jit(f)(X)


@pytest.mark.parametrize("length", [3, 70])
def test_a_jacobian_has_a_column_for_each_item_of_a_list(length):
    columns = ax.jacobian(lambda items: np.cumsum(np.array(items)))([1.0] * length)
    assert_same(columns, list(np.triu(np.ones((length, length)))))


def reversed_before_growing(x):
    items = [x[0], x[1]]
    backwards = reversed(items)
    items.append(x[2])
    return sum(k * v for k, v in enumerate(backwards))


def map_runs_ahead(x):
    y = x.copy()

    def double(k):
        y[k] *= 2

    for _ in zip(map(double, range(3)), range(2), strict=False):
        pass
    return y


def no_rows(x):
    return np.array([x * v for v in x if v > 9])


@pytest.mark.parametrize("f", [reversed_before_growing, map_runs_ahead, no_rows])
def test_where_a_sequence_ends(f):
    assert_same(ax.jit(f)(X), f(X))


@pytest.mark.parametrize("level", [0.0, 9.0])
def test_the_array_of_a_list_that_may_stay_empty(level):
    def f(x, level):
        rows = np.array([v * x for v in x if v > level])
        return np.sum(rows) + x[0], rows

    assert_same(ax.grad(f, has_aux=True)(X, level)[1], f(X, level)[1])
