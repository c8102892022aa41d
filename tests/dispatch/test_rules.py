"""Rules that users register, and the checks that tell a right one from a wrong one."""

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.testing import check_grads, check_rule

X = np.array([0.7, -1.3, 0.4])


def hidden(expression):
    """A function with no source, which only a rule can differentiate."""
    return eval(expression, {"np": np})


def test_elementwise():
    fn = hidden("lambda a, b: a * np.exp(b)")
    ax.elementwise(fn)(lambda y, a, b: (np.exp(b), y))
    check_rule(fn, X, 0.3)


def test_linear():
    fn = hidden("lambda x, shift=1: np.concatenate([x[shift:], x[:shift]])")
    ax.linear(fn)(lambda dy, x, shift=1: fn(dy, -shift))
    check_rule(fn, X, shift=2)


def test_an_adjoint_gives_forward_mode():
    fn = hidden("lambda a, b: (np.sum(a * a) * b, a * b)")

    @ax.adjoint(fn)
    def rule(dy, y, a, b):
        return 2 * dy[0] * b * a + dy[1] * b, dy[0] * np.sum(a * a) + np.sum(dy[1] * a)

    check_rule(fn, X, 0.3)


def test_a_tangent_gives_reverse_mode():
    fn = hidden("lambda items: items[0] * np.sum(items[1])")

    @ax.tangent(fn)
    def rule(d, y, items):
        return d[0] * np.sum(items[1]) + items[0] * np.sum(d[1])

    check_rule(fn, [X, X + 1])
    check_rule(fn, [X + 1j, X * 2j])


def test_definition():
    fn = hidden("lambda x, power=2: x**power")
    ax.definition(fn)(lambda x: x * x)
    check_rule(fn, X)
    with pytest.raises(ax.NoDerivativeError):
        check_grads(lambda x: fn(x, 3), [X])


def test_a_rule_overrides_source_even_for_the_identity():
    def clipped(x):
        return x

    ax.adjoint(clipped)(lambda dy, y, x: np.minimum(dy, 1.0))
    got = ax.grad(lambda x: np.sum(clipped(x) ** 2) + np.sum(x)).dispatched(X)
    np.testing.assert_allclose(got, np.minimum(2 * X, 1) + 1)


def test_a_partial_that_is_not_implemented():
    fn = hidden("lambda order, x: order * x")
    ax.elementwise(fn)(lambda y, order, x: (NotImplemented, order))
    check_rule(fn, 2.0, X, wrt=1)
    with pytest.raises(ax.NoDerivativeError):
        check_rule(fn, 2.0, X)


@pytest.mark.parametrize(
    ("register", "rule", "message"),
    [
        (ax.elementwise, lambda y, x: 2.01 * x, "forward mode is wrong"),
        (ax.elementwise, lambda y, x: 2 * ax.stop_gradient(x), "over forward mode"),
        (ax.definition, lambda x: x * x + 1, "the definition is wrong"),
        (ax.definition, lambda x: x * x + 0j, "wrong dtype"),
    ],
)
def test_a_wrong_rule_is_caught(register, rule, message):
    fn = hidden("lambda x: x * x")
    register(fn)(rule)
    with pytest.raises(AssertionError, match=message):
        check_rule(fn, X)


def test_a_wrong_adjoint_is_caught_beside_a_right_tangent():
    fn = hidden("lambda x: x * x")
    ax.tangent(fn)(lambda dx, y, x: 2 * x * dx)
    ax.adjoint(fn)(lambda dy, y, x: 2.01 * x * dy)
    with pytest.raises(AssertionError, match="reverse mode"):
        check_rule(fn, X)
