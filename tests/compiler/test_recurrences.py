"""Scalar recurrences and eliminations, whose native gradients take short cuts."""

import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same, differences


def pendulum(p, data):
    angle, speed, total = p[0], 0.0, 0.0
    for measured in data:
        angle, speed = angle + 0.1 * speed, speed - 0.1 * p[1] * math.sin(angle) - p[2] * speed / 9
        total += (max(angle, -0.2) - measured) ** 2
    return total


def roots(p, data):
    """An inner iteration, whose inputs change at each step."""
    x, total = 1.0, 0.0
    for target in p[3:] ** 2 + 1:
        while abs(step := (x**3 + p[0] ** 2 * x - target) / (3 * x**2 + p[0] ** 2)) > 1e-13:
            x -= step
        total += x * data[0]
    return total


def swapping(p, data):
    a, b, c = p[0], p[1], 0.5
    for d in data:
        a, b, c = b + 1.0, math.sin(c * a) * d, a
        if a > 2.5:
            break
    return a * b + c


def many_parameters(p, data):
    x = 0.1
    for d in data:
        x = math.tanh(x * p[0] + p[1] * d + p[2] * math.sin(x * p[3] + p[4]) + p[5] * x * x)
        x = math.tanh(x * p[6] + p[7] * d + p[8] * math.cos(x * p[9] + p[10]) + p[11])
    return x


def trajectory(p, data):
    y = np.zeros((len(data), 2))
    y[0] = p[:2]
    for t in range(len(data) - 1):
        half = y[t] + 0.05 * np.array([y[t, 1], -p[2] * math.sin(y[t, 0])])
        y[t + 1] = y[t] + 0.1 * np.array([half[1], -p[2] * math.sin(half[0])])
    return np.sum((y[:, 0] - data) ** 2)


def bucket(p, data):
    """It starts from the array's last element, and updates each one several times."""
    level = np.ones(len(data))
    for t in range(len(data)):
        level[t] = level[t - 1] + data[t] ** 2
        level[t] -= p[0] ** 2 * level[t] ** (1 + p[1] ** 2) / 40
        if level[t] > 3:
            level[t] = 3 + 0.1 * math.sin(level[t] * p[2])
    return level @ data


@pytest.mark.parametrize("f", [pendulum, roots, swapping, many_parameters, trajectory, bucket])
def test_tangents_are_carried_beside_the_loop(f):
    rng = np.random.default_rng(0)
    p, data = rng.normal(size=12) / 2, rng.normal(size=30)
    g = ax.jit(ax.value_and_grad(f), strict=True)
    value, gradient = g(p, data)
    assert value == pytest.approx(f(p, data), rel=1e-12)
    np.testing.assert_allclose(gradient, differences(f, p, data), rtol=1e-5, atol=1e-7)
    assert "seed" in ax.source(g, p, data)


def test_a_loop_of_few_parameters_needs_no_tape():
    assert "push" not in ax.source(ax.jit(ax.grad(pendulum)), np.ones(3), np.ones(30))


def test_a_gradient_inside_a_native_loop():
    def descend(p, data):
        for _ in range(len(data)):
            p = p - 0.001 * ax.grad(pendulum)(p, data)
        return p

    args = np.array([0.3, 1.0, 0.2]), np.linspace(0, 1, 30)
    assert_same(ax.jit(descend, strict=True)(*args), descend(*args))


def test_an_infinite_slope_that_meets_a_zero_gives_what_python_gives():
    def f(p, data):
        x, total = p[0], 0.0
        for d in data:
            root = math.sqrt(x)
            total += root * root * math.sin(total + d)
            x = x * p[1] + 1
        return total

    args = np.array([0.0, 0.5]), np.ones(30)
    assert_same(ax.jit(ax.grad(f), strict=True)(*args), ax.grad(f)(*args))


def second_order(x, n):
    x = x.copy()
    for t in range(n - 1, -1, -1):
        if t + 2 < len(x):
            x[t] += 0.5 * x[t + 2]
        x[t] = math.sin(x[t] + x[t - 1])
    return x @ x


@pytest.mark.parametrize(("length", "n"), [(20, 20), (20, 0), (2, 2), (1, 1), (0, 0)])
def test_elements_in_variables_at_the_ends_of_short_arrays(length, n):
    x = np.linspace(0.2, 1, length)
    got = ax.jit(ax.grad(second_order))(x, n)
    np.testing.assert_allclose(got, differences(second_order, x, n), rtol=1e-6, atol=1e-8)


def test_elements_in_variables_keep_their_index_checks():
    with pytest.raises(IndexError):
        ax.jit(second_order)(np.ones(20), 21)


def by_rows(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return np.sum(np.log(np.diag(a)))


def through_the_pivot(a):
    a = a.copy()
    for k in range(len(a)):
        row = a[k]
        for i in range(k, len(a)):
            a[i] -= np.sin(row) / 20
    return np.sum(a * a)


def by_outer_products(a):
    a = a.copy()
    for k in range(len(a) - 1, 0, -1):
        a[:k, :k] += np.outer(a[:k, k], a[k, :k]) / 50
    return np.sum(a * a)


def substitution(a):
    x = a[0].copy()
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x @ x


@pytest.mark.parametrize("f", [by_rows, through_the_pivot, by_outer_products, substitution])
def test_eliminations(f):
    a = np.random.default_rng(0).random((19, 19)) + 5 * np.eye(19)
    assert_same(ax.jit(ax.value_and_grad(f), strict=True)(a), ax.value_and_grad(f).dispatched(a))


@pytest.mark.parametrize("base", [0.0, 1e-200, 0.7, 1e120])
def test_the_slope_of_a_power_beside_its_value(base):
    value, slope = ax.jit(ax.value_and_grad(lambda x, e: x**e), strict=True)(base, 2.3)
    assert (value, slope) == pytest.approx((base**2.3, 2.3 * base**1.3), rel=1e-12, abs=0)
