import doctest
import importlib
import inspect
import pkgutil

import gast
import numpy as np
import pytest

import ast_xform as ax
import ast_xform.optimise
from ast_xform import toolkit
from ast_xform.toolkit import rewrite

MODULES = [info.name for info in pkgutil.iter_modules(ast_xform.optimise.__path__)]


@pytest.mark.parametrize("name", MODULES)
def test_passes_show_themselves(name):
    assert not doctest.testmod(importlib.import_module(f"ast_xform.optimise.{name}")).failed


def applied(rule, fn, *args):
    before = rule.matches
    new = ax.optimize(fn, passes=[rule])
    copies = [[np.copy(arg) for arg in args] for _ in "ab"]
    np.testing.assert_allclose(new(*copies[0]), fn(*copies[1]))
    return rule.matches - before, inspect.getsource(new)


@rewrite
def row_sums(x):
    return np.sum(x, axis=1), np.einsum("ij->i", x)


@rewrite(exact=False)
def log_of_exp(x):
    return np.log(np.exp(x)), x


@rewrite
def square(x):
    return x * x, np.square(x)


X = np.arange(1.0, 7.0).reshape(2, 3)


def test_one_pattern_covers_every_spelling():
    from numpy import sum as total

    def f(x):
        same = x.sum(1) + x.sum(axis=1) + np.sum(x, 1) + total(a=x, axis=1, keepdims=False)
        return same + x.sum() + x.sum(0)[0] + np.sum(x, 1, keepdims=True)

    assert applied(row_sums, f, X)[0] == 4


def test_matches_through_variables():
    def f(x):
        t = np.exp(x)
        y = x * 2
        u = t
        return np.log(u) + y

    count, text = applied(log_of_exp, f, X)
    assert count == 1 and "return x + y" in text and "t = " not in text


def overwrite(x):
    x[0] = 0


def stored(x):
    t = np.exp(x)
    x[0] = 0
    return np.log(t)


def updated(x):
    t = np.exp(x)
    t += 1
    return np.log(t)


def passed(x):
    t = np.exp(x)
    return (overwrite(x) or 0) + np.log(t)


def rebound(x):
    t = np.exp(x)
    x = x + 1
    return np.log(t) + x


def looped(x):
    t, total = np.exp(x), 0
    u = np.exp(x)
    for _ in range(2):
        total = total + np.log(u)
        x *= 2
    return total


@pytest.mark.parametrize("f", [stored, updated, passed, rebound, looped])
def test_no_match_crosses_a_write(f):
    assert applied(log_of_exp, f, X)[0] == 0


def test_users_of_an_inner_node():
    def f(x):
        t = np.exp(x)
        return np.log(t) + t

    assert applied(log_of_exp, f, X)[0] == 0
    count, text = applied(rewrite(log_of_exp.fn, users=2), f, X)
    assert count == 1 and "return x + t" in text


def test_a_repeated_capture_is_the_same_value():
    def f(x):
        draws = iter([1, 2])
        return (x + 1) * (x + 1) + x[0] * x[1] + next(draws) * next(draws)

    assert applied(square, f, X)[0] == 1


def test_a_capture_with_effects_is_not_duplicated():
    @rewrite
    def doubled(x):
        return 2 * x, x + x

    def f(x):
        draws = iter([1, 2])
        return 2 * next(draws) + 2 * x

    assert applied(doubled, f, X)[0] == 1


def test_lists_and_repetition():
    @rewrite
    def one_exp(xs):
        return np.concatenate([np.exp(x) for x in xs]), np.exp(np.concatenate(xs))

    @rewrite
    def rotated(first, rest):
        return max([first, *rest]), max([*rest, first])

    def f(a, b):
        t = np.exp(b)
        return np.concatenate((np.exp(a), t, np.exp(a + b))) + np.concatenate([np.exp(a), b, b])

    count, text = applied(one_exp, f, X, X)
    assert count == 1 and "np.exp(np.concatenate([a, b, a + b]))" in text
    assert "max([2, 3, x])" in applied(rotated, lambda x: max([x, 2, 3]), 1.0)[1]


def test_conditions_and_computed_values():
    @rewrite(when=lambda n: n.value == 2, compute={"half": lambda n: 1 / n.value})
    def halve(x, n, half):
        return x / n, x * half

    def f(x):
        two = 1 + 1
        return x / two + x / 3

    assert "x * 0.5 + x / 3" in applied(halve, f, X)[1]


def test_rules_reach_inner_functions_and_derivatives():
    def f(x):
        def inner():
            yield np.log(np.exp(x))

        return next(inner()) + sum(np.log(np.exp(row)) for row in x)

    assert applied(log_of_exp, f, X)[0] == 2

    @rewrite(exact=False)
    def by_sine(x):
        return np.cos(x), np.sin(x + np.pi / 2)

    gradient = ax.grad(lambda x: np.sum(np.sin(x))).specialize(X)
    assert applied(by_sine, gradient, X)[0] == 1


def test_a_malformed_rule():
    for fn in (lambda x: x + 1, lambda x, y: (x + 1, y), lambda x: (x, x)):
        with pytest.raises(ax.UnsupportedError):
            ax.optimize(stored, passes=[rewrite(fn)])


def test_a_users_pass_with_analyses():
    class Trace(toolkit.Pass):
        needs = (toolkit.def_use, toolkit.cfg)

        def visit_Assign(self, node):
            assert node in self.cfg.successors
            calls = [toolkit.quote("log(v)", log=seen.append, v=v) for v in self.def_use.made[node]]
            return [node, *(call for (call,) in calls)]

    seen = []
    ax.optimize(rebound, passes=[Trace])(0.0)
    assert seen == [1.0, 1.0]


def test_the_graph_has_exceptional_edges():
    tree = toolkit.parse("""
        def f(x):
            y = 0
            try:
                y = 1
                return g(x)
            finally:
                print(y)
    """)
    first, attempt = tree.body
    (cleanup,) = attempt.finalbody
    assert set(toolkit.cfg(tree).successors[attempt.body[1]]) == {cleanup}
    read = cleanup.value.args[0]
    assert isinstance(read, gast.Name)
    assert toolkit.def_use(tree).definitions(read) == [first, attempt.body[0]]
