"""`jit` of derivatives that one kernel cannot run: regions are steps of the dispatcher's tape."""

import math

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.api.split import regions
from tests.compiler.checks import differences
from tests.splitting.test_jit import places

X = np.linspace(0.1, 1, 24)


def recurrence(x):
    y = x.copy()
    view = y[1:]
    for step in range(2):
        print(step)
        for i in range(len(view)):  # native
            view[i] += math.sin(view[i - 1]) * step
    return np.sum(y * y)


class Model:
    def __init__(self, weights):
        self.weights, self.gain, self.loss = weights, weights[0] * 2, 0.0

    def accumulate(self, data):
        print("accumulating")
        for i in range(len(data)):  # native
            self.loss += (self.gain * self.weights[i] - data[i]) ** 2


def through_an_object(x):
    model, data = Model(x), np.cos(np.arange(24.0))
    model.accumulate(data)
    data[:] = 1  # the sweep needs the old values
    model.gain = model.gain * x[1]
    model.accumulate(data)
    return model.loss


def through_a_closure(x):
    rate = x[2]

    def slope(v):
        return -rate * v

    print()
    v, path = x[0], []
    for _ in range(30):  # native
        v = v + 0.1 * slope(v)
        path.append(v)
    print()
    return path[3] * path[-1]


def swapped_buffers(x):
    u, v = x.copy(), np.zeros(len(x))
    first = u
    for step in range(20):
        for i in range(1, len(u)):  # native
            v[i] = math.sin(u[i - 1]) + 0.5 * u[i]
        u, v = v, u
        if step % 7 == 2:
            print(step)
    return np.sum(first * v * u)


def a_list_is_changed(x):
    sums = list(x)
    print()
    for i in range(1, len(sums)):
        sums[i] += math.sin(sums[i - 1])
    print()
    return sums[-1]


def inactive_results_stay_so(x):
    print()
    count, s = 0.0, 0.0
    for i in range(len(x)):  # native
        count += 0.5
        s += x[i] ** 2
    return s * float.fromhex(count.hex())


@pytest.mark.parametrize(
    "f",
    [
        recurrence,
        through_an_object,
        through_a_closure,
        inactive_results_stay_so,
        swapped_buffers,
        a_list_is_changed,
    ],
)
def test_gradients(f, capsys):
    f(X)
    printed, want = capsys.readouterr().out, differences(f, X)
    capsys.readouterr()
    g = ax.jit(ax.grad(f))
    np.testing.assert_allclose(g(X), want, rtol=1e-5, atol=1e-7)
    assert capsys.readouterr().out == printed
    assert places(g, "native") <= {"native"}
    assert g.placements((), {})


def test_forward_mode_and_second_order():
    want, forward = differences(recurrence, X), ax.jit(ax.autodiff(recurrence, mode="forward"))
    assert forward(X, X) == pytest.approx(want @ X)
    assert places(forward, "native") == {"native"}
    np.testing.assert_allclose(ax.jit(ax.hvp(recurrence))(X, X), ax.hvp(recurrence)(X, X))


def test_products_inside_a_jitted_function(monkeypatch):
    def products(x):
        return ax.jvp(recurrence, (x,), (x,))[1], ax.vjp(recurrence, x)[1](2.0)[0]

    want, levels = differences(recurrence, X), []
    step = regions.call_region
    monkeypatch.setattr(regions, "call_region", lambda *args: levels.append(args[0]) or step(*args))
    tangent, cotangent = ax.jit(products)(X)
    assert tangent == pytest.approx(want @ X)
    np.testing.assert_allclose(cotangent, 2 * want, rtol=1e-5)
    assert {level.streaming for level in levels} == {True, False}


def test_a_lost_derivative_is_still_refused():
    def f(x):
        y, s = float.fromhex(x[0].hex()), 0.0
        for v in x:
            s += v * y
        return s

    with pytest.raises(ax.NoDerivativeError, match="hex"):
        ax.jit(ax.grad(f))(X)


def test_a_cache_is_still_noticed():
    class Cached:
        def __init__(self):
            self.last, self.result = X.copy(), 1.0

        def __call__(self, x):
            for _ in range(24):
                is_hit = np.array_equal(x, self.last)
            if not is_hit:
                self.last, self.result = x.copy(), np.sum(x * x)
            return self.result

    with pytest.raises(ax.NoDerivativeError, match="cache"):
        ax.jit(ax.grad(Cached()))(X)
