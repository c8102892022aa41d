"""Inlining of statements, callbacks, recursion and unrolling."""

import functools
import gc
import heapq
import math
import traceback

import numpy as np
import pytest

import ast_xform as ax
from tests.optimise.test_passes import noisy, same


def norm(a, b=4.0):
    s = a * a
    s = s + b * b
    return math.sqrt(s)


def clamp(v, low, high):
    if v < low:
        return low
    if v > high:
        v = high
    return v


def unfinished(c):
    if c:
        found = 1
    return found


def position(xs, wanted):
    k = 0
    for x in xs:
        if x == wanted:
            return k
        k += 1


def square(x):
    return x * x


class Loud:
    def __add__(self, other):
        return Loud()

    def __del__(self):
        print("released")


def discard(a):
    temporary = a + 1
    return 0


@pytest.mark.parametrize("x", [-1.0, 0.25, 3, "a"])
def test_inlines_statements(x):
    def f(x):
        s = clamp(x, 0, 1)
        s += norm(b=noisy(1), a=noisy(s))
        return norm(x) + s + square(x + 1)

    text = same(f, x)
    assert "clamp(" not in text and "norm(" not in text


def test_inlining_guards_defaults(monkeypatch):
    new = ax.optimize(lambda x: norm(x))
    monkeypatch.setattr(norm, "__defaults__", (0.0,))
    assert new(3.0) == 3.0


def test_inlined_variables_end_with_the_call():
    def f():
        a = Loud()
        for _ in range(20):
            discard(a)
            print("next")

    assert "discard(" not in same(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: noisy(x) + norm(noisy(2)),
        lambda x: x and norm("a"),
        lambda x: [norm(k) for k in (x, 2)],
        lambda x: unfinished(x),
        lambda x: position([1, 0, 0], x),
        lambda x: (square if noisy(x) else square)(x),  # noqa: RUF034
        lambda x: [k for k in (list if noisy(x) else list)(range(2))],  # noqa: RUF034
    ],
)
def test_calls_that_must_stay(f):
    same(f, 0)


def count_of(n):
    return len("ab") + n


def hides_len(x):
    len = x + 1
    return len * len


def test_inlined_variables_hide_nothing_from_the_guard():
    def f(x):
        y = hides_len(x)
        return y + count_of(1)

    same(f, 2)


def test_inlined_code_composes():
    def f(x):
        total = 0.0
        for k in range(20):
            total += norm(x, k)
            total += clamp(x * k, 0.0, 1.0)
        return total

    new = ax.optimize(f)
    assert ax.grad(new)(0.3) == pytest.approx(ax.grad(f)(0.3))
    assert ax.jit(new)(0.3) == pytest.approx(f(0.3))


def twice(fn, x):
    noisy(x)
    return fn(fn(x))


def named(fn, x):
    return fn.__name__, fn(x)


def postponed(fn, x):
    yield fn(x)


def by_keyword(fn, x):
    return fn(v=x)


@functools.wraps(twice)
def wrapped(fn, x):
    return fn.__name__


def test_lifts_callbacks_that_are_only_called():
    def f(k):
        return twice(lambda v: v + k, 1), heapq.nlargest(1, [1, 2], key=lambda v: v * k)

    def g(k):
        later = postponed(lambda v: v + k, 1)
        k += 1
        return (
            list(later),
            named(lambda v: v, 1),
            by_keyword(lambda v: -v, 1),
            wrapped(lambda: 1, 1),
        )

    assert "lambda" not in same(f, -1)
    assert same(g, 1).count("lambda") == 4


def test_lifts_recursive_and_annotated_functions():
    def f(base, n):
        def power(k: int) -> float:
            return 1 if k == 0 else base * power(k - 1)

        first = power(n)
        base += 1
        return first, list(map(power, range(n)))

    def rebound(n):
        def down(k):
            return k and down(k - 1)

        old, down = down, str
        return old(n)

    def evaluated(n):
        def one(k: noisy(1)):
            return k

        return one(n)

    assert "def " not in same(f, 2, 3)
    same(rebound, 2)
    same(evaluated, 2)


def test_unrolls_counters_and_pairs():
    def f(x):
        k = 5
        while k > 0:
            x = x * 2 + k
            k -= 2
        for i, w in enumerate([1.5, 2.5]):
            x += i * w
        for a, b in zip("ab", range(5)):
            print(a, b)
        return x, k

    def skips(x):
        k = 0
        while k < 3:
            k += 1
            if x:
                k += 1
            print(k)

    text = same(f, 1)
    assert "while" not in text and "for" not in text
    same(skips, 1)


def test_folds_reductions_of_constants():
    def f(k):
        return sum(j * j for j in range(4)), max([noisy(j) for j in (1, 2)]), sum(k for k in k)

    assert "return 14, max(" in same(f, [1, 2])


def test_text_follows_numpys_print_options():
    def f():
        with np.printoptions(precision=2):
            return str(np.array([1 / 3])), repr([np.array([1 / 3])])

    same(f)


def test_a_subclass_of_a_numpy_scalar_keeps_its_operators():
    class Odd(np.float64):
        def __mul__(self, other):
            return noisy(1.0)

    same(lambda x: (x * x) + (x * x), Odd(2), arg_types={"x": Odd})


def test_a_traceback_names_the_original():
    def f(x):
        return 1 / x

    with pytest.raises(ZeroDivisionError) as caught:
        ax.optimize(f)(0)
    assert f"{__file__}:{f.__code__.co_firstlineno}" in traceback.extract_tb(caught.tb)[-1].filename
    assert gc.isenabled()
