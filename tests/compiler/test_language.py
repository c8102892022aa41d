"""Python that must specialise, and so compile to native code."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient, differences, specialised

X = np.random.default_rng(0).normal(size=21)


def trajectory(k, y, steps):
    states, times = [y], [0]
    for _ in range(steps):
        y = y + 0.01 * np.sin(k * y)
        states.append(y)
        times.append(times[-1] + 0.1 * k)
    return np.sum(np.array(states) ** 2) + sum(times)


def filtered(x):
    kept = []
    for v in x:
        if v > 0:
            kept.append(v * v)
    return np.sum(np.sqrt(np.array(kept) + 1)) / len(kept)


def list_grown_by_while(a):
    terms = [a]
    while terms[-1] > 1e-3:
        terms.append(terms[-1] * 0.9)
    return sum(terms)


def list_as_table(x):
    best = [0.0] * len(x)
    best[0] = x[0]
    for i in range(1, len(x)):
        best[i] = math.tanh(best[i - 1] + x[i])
    return best[-1] + max(best)


def list_of_rows(x):
    rows = [[v, v**2] for v in x]
    return np.sum(np.array(rows)[:, 1] * np.array(rows)[:, 0])


def arrays_summed_from_zero(x, m):
    total = 0
    for row in m:
        total = total + np.sin(row * x)
    return np.sum(total)


def previous_starts_as_none(x):
    previous, total = None, 0.0
    for v in x:
        if previous is not None:
            total += (v - previous) ** 2
        previous = v
    return total


@dataclass
class State:
    x: float
    v: float


def dataclass_as_state(k, steps):
    s = State(1.0, 0.0)
    for _ in range(steps):
        s = State(s.x + 0.01 * s.v, s.v - 0.01 * k * s.x)
    return s.x


def index_after_break(x):
    for i in range(len(x)):
        if x[i] > 1:
            break
    return x[i] ** 2


def energy(q):
    return np.sum(np.sin(q) ** 2)


def descent(q, steps):
    for _ in range(steps):
        q = q - 0.1 * ax.grad(energy)(q)
    return np.sum(q * q)


def swapped_buffers(x, steps):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(steps):
        new[1:-1] = np.sin(old[2:]) + old[:-2] * old[1:-1]
        old, new = new, old
    return np.sum(old * x)


def slice_of_one_is_broadcast(x):
    return sum(np.sum(np.sin(x[i : i + 1] * x)) for i in range(len(x)))


def axis_as_argument(x, axis):
    return np.sum(np.sin(np.outer(x, x[1:]).sum(axis=axis)))


def diagonal_of_infinities(x):
    with np.errstate(divide="ignore"):
        inverse = 1 / (x[:, None] - x)
    cube = inverse * inverse * inverse
    for i in range(len(x)):
        cube[i, i] = 0.0
    return np.sum(np.tanh(1e-3 * cube[0]))


def missing_data(w, data):
    return np.sum(np.where(np.isnan(data), 0.0, w * data))


@pytest.mark.parametrize(
    "call",
    [
        (trajectory, 0.5, X[:6], 40),
        (filtered, X),
        (list_grown_by_while, 2.0),
        (list_as_table, X),
        (list_of_rows, X),
        (arrays_summed_from_zero, X, np.outer(X, X)),
        (previous_starts_as_none, X),
        (dataclass_as_state, 2.0, 50),
        (index_after_break, X),
        (descent, X, 5),
        (swapped_buffers, X / 3, 5),
        (slice_of_one_is_broadcast, X),
        (axis_as_argument, X, 1),
        (diagonal_of_infinities, np.arange(21.0)),
        (missing_data, X, np.where(X > 1, np.nan, X)),
    ],
    ids=lambda call: call[0].__name__,
)
def test_gradient(call):
    check_gradient(*call)


def test_a_list_of_one_array_that_keeps_changing_is_not_a_list_of_copies():
    def f(x):
        y, seen = x.copy(), []
        for _ in range(len(x)):
            y *= 0.9
            seen.append(y)
        return np.sum(np.array(seen) ** 2)

    np.testing.assert_allclose(ax.jit(ax.grad(f))(X), differences(f, X), rtol=1e-6)


def test_a_long_list_has_a_list_as_its_gradient():
    def f(w, data):
        return sum(w[i] * d**2 for i, d in enumerate(data))

    data = np.linspace(0, 1, 100).tolist()
    got = ax.jit(ax.grad(f), strict=True)(data, data)
    assert_same(got, [d**2 for d in data])


def test_recursion_as_deep_as_the_data():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert ax.grad(power)(1.01, 50) == pytest.approx(50 * 1.01**49)


def residuals(p, t):
    return p[0] * np.exp(-p[1] * t) + np.sin(p[2] * t)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobian(mode):
    p, g = np.array([1.0, 0.5, 2.0]), ax.jacobian(residuals, mode=mode)
    want = np.stack([np.exp(-0.5 * X), -X * np.exp(-0.5 * X), X * np.cos(2 * X)], axis=1)
    assert_same(specialised(g, p, X), want)
    assert_same(ax.jit(g, strict=True)(p, X), want)


def test_hessian_and_its_products():
    want = np.diag(2 * np.cos(2 * X))
    assert_same(ax.jit(ax.hessian(energy), strict=True)(X), want)
    assert_same(ax.jit(ax.hvp(energy), strict=True)(X, X**2), want @ X**2)


def test_a_pullback_is_safe_from_later_writes():
    x = X.copy()
    value, pullback = ax.vjp(lambda x: np.exp(x * x), x)
    x[:], value[:] = 0, 0
    assert_same(pullback(np.ones(21)), (2 * X * np.exp(X * X),))


class Term:
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def cost(self, x):
        return self.weight * np.sum(x**2)

    @property
    def floor(self):
        return self.weight / 2


class Shifted(Term):
    def cost(self, x):
        return super().cost(x - np.arange(float(len(x))))


class Floored(Term):
    def cost(self, x):
        return super(Floored, self).cost(x) + super().floor  # noqa: UP008


class Both(Shifted, Floored):
    def __init__(self, weight):
        super().__init__(np.sin(weight))


def test_super_follows_the_order_of_the_instance():
    check_gradient(lambda x, given: Both(x[0]).cost(x) + given.cost(x), X, Both(0.5))


def test_an_attribute_that_comes_and_goes_is_noticed():
    def f(x, term):
        own = Term(x[0])
        if not (hasattr(own, "weight") and hasattr(own, "cost")) or hasattr(own, "scale"):
            return 0.0
        return getattr(term, "scale", 1.0) * np.sum(x * x)

    g, term = ax.grad(f), Term(1.0)
    assert_same(specialised(g, X, term), 2 * X)
    term.scale = 3.0
    assert_same(specialised(g, X, term), 6 * X)
    del term.scale
    assert_same(specialised(g, X, term), 2 * X)
