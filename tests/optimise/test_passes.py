import asyncio
import functools
import inspect
import math
import weakref
from unittest import mock

import numpy as np
import pytest

import ast_xform as ax
from tests.corpus.semantics import CASES
from tests.optimise.behaviour import observe


def body(fn):
    """The optimised function's own text, after its guard."""
    return inspect.getsource(fn).rpartition("return original_")[2].partition("\n")[2] or (
        inspect.getsource(fn)
    )


def same(fn, *args, **options):
    new = ax.optimize(fn, **options)
    assert new.__code__ is not fn.__code__
    copies = [[a.copy() if isinstance(a, (np.ndarray, list)) else a for a in args] for _ in "ab"]
    assert observe(new, copies[0]) == observe(fn, copies[1])
    return body(new)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.fn.__name__)
@pytest.mark.parametrize("hinted", [False, True])
def test_corpus(case, hinted):
    names = case.fn.__code__.co_varnames
    types = dict(zip(names, map(type, case.args()))) if hinted else None
    new = ax.optimize(case.fn, arg_types=types)
    assert observe(new, case.args()) == observe(case.fn, case.args())


SCALE = 2


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def table(n, start=1):
    rows = []
    for k in range(start, n):
        rows.append(math.isqrt(k**3))
    return tuple(rows), sum(r * r for r in rows)


def noisy(n):
    print(n)
    return n


def scaled(n):
    return n * SCALE


def forever(n):
    while True:
        n += 1


def doubling(n):
    text = "ab"
    for _ in range(n):
        text += text
    return len(text)


def remembering(n, seen=[]):
    seen.append(n)
    return len(seen)


def test_folds_operators_builtins_and_libraries():
    def f(x):
        a, b = len("abc") * 2, max(1, 2.5)
        c = (a, b)[1] + math.sqrt(16) + np.sum(np.arange(4)) + "a,b".count(",")
        return x + c, -0.0 * 1, np.float32(2) * 2

    text = same(f, 1.0)
    assert not any(word in text for word in ("len", "max", "sqrt", "sum", "count"))


def test_folds_the_users_pure_functions():
    text = same(lambda: (fib(10), table(4)))
    assert "55, ((1, 2, 5), 30)" in text


@pytest.mark.parametrize(
    "f",
    [
        lambda go: go and forever(1),
        lambda go: go and doubling(100),
        lambda go: go and fib(60),
        lambda go: go and 10**10**10,
        lambda go: go and "a" * 10**12,
        lambda go: go and math.factorial(10**9),
        lambda go: go and np.ones((10**6, 10**6)).sum(),
        lambda go: go and sum(range(10**12)),
        lambda go: go and "a".center(10**12),
        lambda go: go and ("%" + "9" * 9 + "d") % 1,
        lambda go: go and 1 << 10**12,
        lambda go: go and noisy(1),
        lambda go: go and remembering(1),
        lambda go: go and int("x"),
    ],
)
def test_leaves_what_explodes_raises_or_has_effects(f, capsys):
    assert "(" in same(f, False).partition("go and")[2] or not f.__code__.co_names
    assert not capsys.readouterr().out
    assert remembering.__defaults__ == ([],)


def test_keeps_warnings():
    new = ax.optimize(lambda: np.log(0.0))
    with pytest.warns(RuntimeWarning):
        assert new() == -np.inf


def test_keeps_the_identity_of_nan_and_fresh_lists():
    def f():
        nan, rows = float("nan"), [1, 2]
        rows.append(3)
        return nan in [nan], float("nan") in [nan], rows, len(rows)

    same(f)


def test_decides_branches_and_loops():
    def f(x):
        k = 1
        while k < 0:
            k = noisy(k)
        for _ in range(k - 1):
            noisy(x)
        for j in range(3):
            if j == k:
                x = x * 2
        return x

    assert same(f, 3).split() == "x = x * 2 return x".split()


def test_dead_code_still_decides_scopes_and_generators():
    def unbound():
        if False:
            SCALE = 1
        return SCALE

    def empty():
        return
        try:
            yield
        except ValueError:
            print()

    same(unbound)
    assert list(ax.optimize(empty)()) == []
    assert inspect.isgeneratorfunction(ax.optimize(lambda: True or (yield)))


def test_exceptions_carry_every_value_to_the_handler():
    def f(x):
        stage = 0
        try:
            stage = 1
            x = 1 / x
            stage = 2
            x = math.log(x)
            stage = 3
        except (ZeroDivisionError, ValueError):
            return stage
        finally:
            print(stage)
        return -stage

    for x in (0, -1, 1):
        same(f, x)


def test_objects_live_as_long_as_they_did():
    class Thing:
        pass

    def f(make):
        thing = make()
        alive = weakref.ref(thing)
        keeper = thing
        thing = None
        first = alive() is not None
        keeper = None
        return first, alive() is not None

    assert ax.optimize(f)(Thing) == (True, False)


def test_frames_keep_their_variables():
    def f():
        hidden = 2
        return sorted(locals()), eval("hidden")

    same(f)


def test_globals_and_cells_stay_live(monkeypatch):
    k = 1
    new = ax.optimize(lambda: (scaled(2) + k, fib(5), math.sqrt(4.0), len("ab")))
    assert new() == (5, 5, 2.0, 2)
    k = 2
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert new()[0] == 8
    with mock.patch("math.sqrt", str):
        assert new()[2] == "4.0"
    with mock.patch.dict(globals(), len=str):
        assert new()[3] == "ab"
    monkeypatch.setattr(fib, "__code__", (lambda n: -n).__code__)
    assert new()[1] == -5


def activation(x):
    return x + 1


def switch():
    global activation
    activation = abs


def test_a_function_that_is_rebound_during_the_call(monkeypatch):
    def f():
        switch()
        with mock.patch("math.cos", str):
            return activation(-3), math.cos(0.0)

    monkeypatch.setitem(globals(), "activation", activation)
    assert ax.optimize(f)() == (3, "0.0")


def test_is_a_plain_function_like_the_original():
    def f(x: int, /, y=[], *rest, z=3, **more) -> int:
        """Words."""
        return sorted([x, z], key=lambda v: -v), y, rest, more

    f.tag = "kept"
    before = dict(globals())
    new = ax.optimize(f, arg_values={"x": 1})
    assert inspect.isfunction(new) and new.__globals__ is f.__globals__ and globals() == before
    for attribute in ("__name__", "__qualname__", "__doc__", "__module__", "tag"):
        assert getattr(new, attribute) == getattr(f, attribute)
    assert inspect.signature(new) == inspect.signature(f) and new(1)[1] is f(1)[1]
    assert new(5, 6, 7, z=8, x=9) == f(5, 6, 7, z=8, x=9)
    assert inspect.getsource(new) in ax.source(new)


def test_every_kind_of_callable():
    class Scale:
        def __call__(self, x):
            return x * (1 + 1)

        @ax.optimize(passes=["fold"])
        @staticmethod
        def half(x):
            return x / 2

    async def later(x):
        return x + len("ab")

    def items(n):
        yield n * 2
        return n

    for f in (Scale(), Scale().__call__, functools.partial(scaled), Scale().half, abs):
        assert ax.optimize(f)(4) == f(4)
    assert asyncio.run(ax.optimize(later, arg_values={"x": 1})(2)) == 4
    assert [list(ax.optimize(items, arg_values={"n": 1})(n)) for n in (1, 2)] == [[2], [4]]
    assert ax.optimize(sourceless := eval("lambda: 1")) is sourceless


@pytest.mark.parametrize("value", [2, 2.0, True, 0.0, -0.0, None, (1, 0.0), "a", math.nan, [1]])
def test_values_are_guarded_exactly(value):
    def f(v):
        return v, type(v), v == 2

    new = ax.optimize(f, arg_values={"v": value})
    for other in (2, 2.0, True, 1, 0.0, -0.0, None, (1, -0.0), (1, 0.0), "a", [2], np.ones(2)):
        assert observe(new, [other]) == observe(f, [other])


def test_types_ranks_and_sizes_fold():
    def f(x, k):
        if isinstance(k, (int, float)) and x.ndim == 2:
            return x.sum() / (len(x) * x.shape[1])
        return None

    hints = {"x": np.empty((2, 3)), "k": int}
    assert same(f, np.ones((2, 3)), 1, arg_types=hints).strip() == "return x.sum() / 6"
    for args in [(np.ones((3, 3)), 1), (np.ones(6), 1), (np.ones((2, 3)), "k")]:
        same(f, *args, arg_types=hints)


@pytest.mark.parametrize(
    "options", [{"passes": ["nothing"]}, {"arg_values": {"m": 1}}, {"arg_types": {"n": "int"}}]
)
def test_bad_options(options):
    with pytest.raises(ax.UnsupportedError):
        ax.optimize(fib, **options)


def test_lifting():
    def f(xs, k):
        def shifted(x):
            y = noisy(x) + k
            return y * y

        first = shifted(1)
        k = k + 1
        a, b = sorted(xs, key=lambda p: p % k), max(xs, key=lambda q: q % k)
        return first, shifted(1), a, b, functools.reduce(lambda p, q: p + q, xs)

    text = same(f, [3, 4, 5], 2)
    assert "lambda" not in text and "def " not in text and "operator.add" in text
    assert text.count("functools.partial(lifted, k)") == 2
    assert ax.source(ax.optimize(f)).count("import operator") == 1


def test_lifting_is_hygienic_and_keeps_late_binding():
    def f(functools, operator):
        lazy = map(lambda x: x + operator, [1])
        eager = min([1, 2], key=lambda x: x * functools)
        operator = 10
        return list(lazy), eager, list(map(lambda a: -a, [1])), (lambda: 0).__name__

    assert same(f, -1, 5).count("lambda") == 2


def test_lifting_what_escapes_is_a_choice():
    def adder(k):
        return lambda x: x + k

    assert inspect.isfunction(ax.optimize(adder)(1))
    lifted = ax.optimize(adder, passes="lift_all")(1)
    assert isinstance(lifted, functools.partial) and lifted(2) == 3


def minus(a, b):
    return b - a


def test_inlining_keeps_the_order_of_arguments():
    text = same(lambda x: (minus(x, noisy(2)), minus(noisy(1), noisy(2)), minus(b=x, a=1)), 5)
    assert text.count("minus(") == 1


def test_a_function_with_its_own_rule_is_not_inlined():
    def clipped(x):
        return x

    ax.adjoint(clipped)(lambda dy, y, x: 0.5 * dy)
    assert ax.grad(ax.optimize(lambda x: clipped(x) * 2.0))(1.0) == 1.0


def test_common_subexpressions_stop_at_writes_and_unknown_classes():
    def f(x, y):
        a = np.sin(x) * 2 + np.sin(x)
        y[0] = 5.0
        b, c = np.sin(x), np.sin(x)
        b += 1
        return a, b, c

    x, hints = np.ones(2), {"x": np.ndarray, "y": np.ndarray}
    new = ax.optimize(f, arg_types=hints)
    assert body(new).count("np.sin") == 3 and body(ax.optimize(f)).count("np.sin") == 4
    assert observe(lambda x: new(x, x), [x.copy()]) == observe(lambda x: f(x, x), [x.copy()])


def test_what_may_raise_moves_only_if_the_loop_runs():
    def f(a, n):
        total = 0.0
        for i in range(n):
            total += math.sqrt(a) * i
        return total

    for args in [(-1.0, 0), (-1.0, 2), (4.0, 3)]:
        text = same(f, *args, arg_types={"a": float, "n": int})
        assert text.index("sqrt") < text.index("for ")


def test_lists_become_lazy_only_if_nobody_can_tell():
    def f(n):
        for k in list(range(n)) + list(range(2)):
            print(k)
        for k in [0] * n:
            print(k)
        return any([noisy(k) for k in range(n)]), all([k < 2 for k in range(n)])

    text = same(f, 3, arg_types={"n": int})
    assert "itertools.chain" in text and "itertools.repeat" in text
    assert "any([" in text and "all([" not in text


def test_a_list_in_a_variable_is_lazy_if_it_is_read_once():
    def f(n):
        once = [k * k for k in range(n)]
        total = sum(once)
        twice = [k + 1 for k in range(n)]
        total += sum(twice)
        again = [k + 2 for k in range(n)]
        for _ in range(n):
            total += sum(again)
        return total + max(twice)

    assert same(f, 3, arg_types={"n": int}).count("[") == 2


def popped(n):
    stack = [1] * n
    return any(stack.pop() for _ in range(n)), len(stack)


def test_a_generator_in_a_pure_function_stops_where_it_would():
    same(lambda: popped(3))


def test_split_and_concatenate_cancel():
    def f(x):
        top, bottom = np.split(x, 2)
        joined = np.concatenate([top, bottom])
        joined += 1
        return joined, np.concatenate(np.split(x, 2, 1), axis=0), np.split(x, 3)

    x = np.arange(8.0).reshape(4, 2)
    text = same(f, x, arg_types={"x": x})
    assert "joined = x.copy()" in text and "np.split(x, (1,), axis=1)" in text
    assert "np.split(x, 3)" in text and "top" not in text


def test_rounding_changes_only_when_asked():
    def f(x):
        return np.log(1.0 + x)

    assert ax.optimize(f)(1e-20) == 0
    assert ax.optimize(f, passes=["default", "inexact"])(1e-20) == 1e-20


def test_composes_with_derivatives_and_itself():
    def f(x):
        for k in range(3):
            x = np.sin(x) * minus(k, 4)
        return np.sum(x)

    x, g = np.linspace(0, 1, 5), ax.grad(f)
    for other in (ax.grad(ax.optimize(ax.optimize(f))), ax.optimize(g.specialize(x))):
        np.testing.assert_allclose(other(x), g(x))


def test_a_very_long_expression(tmp_path, monkeypatch):
    (tmp_path / "long_sum.py").write_text("def f(x): return " + " + ".join(["x * 2"] * 900))
    monkeypatch.syspath_prepend(tmp_path)
    from long_sum import f

    assert ax.optimize(f, arg_types={"x": float})(1.0) == 1800
