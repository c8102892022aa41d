"""The public derivatives: their conventions, their nesting, and what they refuse."""

import functools
import inspect
import math
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ast_xform as ax

X = np.array([0.7, -1.3, 0.4])
A = np.array([[1.0, 2.0, -1.0], [0.5, 0.0, 3.0]])


@pytest.fixture(params=["called", "dispatched"])
def way(request):
    """A transformed function may specialise its call, which must change nothing."""
    return (lambda g: g) if request.param == "called" else (lambda g: g.dispatched)


def weighted(x, w=2.0, *, offset=1.0):
    """A docstring."""
    return np.sum(w * x**2) * offset


def test_wrt_by_position_name_and_default(way):
    total = np.sum(X**2)
    assert way(ax.grad(weighted, "w"))(X) == pytest.approx(total)
    assert way(ax.grad(weighted, -1))(X, 3.0) == pytest.approx(total)
    assert way(ax.grad(weighted, 1))(w=3.0, x=X) == pytest.approx(total)
    offset, x = way(ax.grad(weighted, ("offset", 0)))(X, offset=0.5)
    assert offset == pytest.approx(2 * total)
    assert_allclose(x, 2 * X)


@pytest.mark.parametrize(
    ("value", "kind"),
    [(3, float), (3.0, float), (np.float32(3), np.float32), (np.int32(3), np.float64)],
)
def test_a_gradient_has_its_arguments_type(way, value, kind):
    gradient = way(ax.grad(lambda v: v * v))(value)
    assert (type(gradient), gradient) == (kind, 6)


def test_gradients_are_fresh_arrays(way):
    a, b = way(ax.grad(lambda a, b: np.sum(a + b), (0, 1)))(X, X + 1)
    a += 1
    assert_allclose(b, np.ones(3))


@dataclass(frozen=True)
class Settings:
    rate: float
    name: str

    def __post_init__(self):
        assert self.rate > 0


def test_structures(way):
    def fn(p):
        return -p["settings"].rate * p["items"][0]

    got = way(ax.grad(fn))({"settings": Settings(2.0, "a"), "items": [3.0, None, True]})
    assert (got["settings"].rate, got["settings"].name, got["items"]) == (
        -3,
        None,
        [-2, None, None],
    )


class Model:
    scale = 3.0

    def __call__(self, v):
        return self.scale * v * v

    @ax.grad(wrt="v")
    def slope(self, v):
        return self.scale * v * v


def test_callables_of_every_kind(way):
    for fn in (Model(), Model().__call__, functools.partial(weighted, w=3.0)):
        assert way(ax.grad(fn))(2.0) == 12
    assert Model().slope(2.0) == 12
    assert way(ax.grad(math.sin))(0.0) == way(ax.grad(np.tanh))(0.0) == 1


def test_name_docstring_and_signature_are_kept():
    gradient = ax.grad(weighted)
    assert (gradient.__name__, gradient.__doc__) == ("weighted", "A docstring.")
    assert inspect.signature(gradient) == inspect.signature(weighted)


def test_auxiliary_data(way):
    def fn(v):
        return v**3, {"square": v * v}

    assert way(ax.grad(fn, has_aux=True))(2.0) == (12, {"square": 4})
    assert way(ax.value_and_grad(fn, has_aux=True))(2.0) == ((8, {"square": 4}), 12)
    assert ax.jvp(fn, [2.0], [1.0], has_aux=True) == (8, 12, {"square": 4})
    assert way(ax.hessian(fn, has_aux=True))(2.0) == (12, {"square": 4})
    assert way(ax.grad(lambda v: ax.grad(fn, has_aux=True)(v)[1]["square"]))(2.0) == 4


def layer(x):
    return np.tanh(A @ x)


JACOBIAN = (1 - layer(X) ** 2)[:, None] * A


def test_autodiff(way):
    seed = np.array([1.0, -2.0])
    assert_allclose(way(ax.autodiff(layer))(X, seed), seed @ JACOBIAN)
    value, tangent = way(ax.autodiff(layer, mode="forward", preserve_result=True))(X, X)
    assert_allclose([value, tangent], [layer(X), JACOBIAN @ X])
    forward, backward = ax.autodiff(motion="split")(layer)
    assert_allclose(backward(forward(X)[1], seed), seed @ JACOBIAN)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_pullback_survives_writes_and_repeats(size):
    x, w = np.linspace(0, 1, size), np.full(size, 2.0)
    want = 2 * np.exp(2 * x)
    y, pullback = ax.vjp(lambda x: np.exp(w * x), x)
    x[:], w[:], y[:] = 5, 6, 7
    for _ in range(2):
        (got,) = pullback(np.ones(size))
        assert_allclose(got, want)
        got[:] = 0


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobian(way, mode):
    assert_allclose(way(ax.jacobian(layer, mode=mode))(X), JACOBIAN)
    got = way(ax.jacobian(lambda m, s: {"out": m * s}, (0, 1), mode=mode))(A, 2.0)["out"]
    assert_allclose(got[0], 2 * np.eye(6).reshape(2, 3, 2, 3), strict=True)
    assert_allclose(got[1], A, strict=True)


def test_a_jacobian_calls_the_function_once():
    calls = []
    ax.jacobian(lambda x: calls.append(1) or x * x).dispatched(X)
    assert calls == [1]


def test_hessian_and_its_product(way):
    def fn(x, scale):
        return scale * np.sum(np.exp(A @ x))

    want = 2 * A.T @ (np.exp(A @ X)[:, None] * A)
    assert_allclose(way(ax.hessian(fn))(X, 2.0), want)
    assert_allclose(way(ax.hvp(fn))(X, X + 1, 2.0), want @ (X + 1))
    assert_allclose(way(ax.hessian(fn, (0, 1)))(X, 2.0)[1][0], np.exp(A @ X) @ A)


def forward(fn):
    return lambda v: ax.jvp(fn, [v], [1.0])[1]


@pytest.mark.parametrize("inner", [ax.grad, forward])
@pytest.mark.parametrize("outer", [ax.grad, forward])
def test_perturbations_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y * y)(x))(2.0) == 24
    assert outer(inner(outer(inner(math.sin))))(0.3) == pytest.approx(math.sin(0.3))
    assert outer(inner(lambda x: np.sin(x) ** 2))(0.0) == 2


def test_a_pullback_can_be_differentiated():
    _, pullback = ax.vjp(layer, X)
    assert_allclose(ax.jacobian(lambda seed: pullback(seed)[0])(np.ones(2)), JACOBIAN.T)


def test_stop_gradient(way):
    def fn(x):
        frozen = ax.stop_gradient({"all": x, "first": x[0]})
        return np.sum(frozen["all"] * x) * frozen["first"]

    assert_allclose(way(ax.grad(fn))(X), X * X[0])
    assert_allclose(way(ax.hessian(fn))(X), np.zeros((3, 3)))


def peak_memory(run):
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def iterate(x, steps=20):
    for _ in range(steps):
        x = np.sin(x)
    return x


def test_checkpoint_trades_memory_for_time():
    def loss(block, x):
        for _ in range(10):
            x = block(x)
        return np.sum(x)

    gradient, x = ax.grad(loss, 1).dispatched, np.linspace(0, 1, 20_000)
    want, plain = peak_memory(lambda: gradient(iterate, x))
    got, saved = peak_memory(lambda: gradient(ax.checkpoint(iterate), x))
    assert_allclose(got, want)
    assert saved < plain / 3
    hessian = ax.hessian(loss, 1).dispatched
    assert_allclose(hessian(ax.checkpoint(iterate), X), hessian(iterate, X))


def test_a_checkpoint_must_repeat_itself():
    random = np.random.default_rng(0)
    noisy = ax.checkpoint(lambda x: x * random.normal())
    with pytest.raises(ax.Error, match="same numbers"):
        ax.grad(lambda x: noisy(x)).dispatched(1.0)


def test_forward_mode_keeps_no_tape():
    x = np.linspace(0, 1, 10_000)
    _, peak = peak_memory(lambda: ax.jvp(lambda x: iterate(x, 600), [x], [x]))
    assert peak < 100 * x.nbytes


def test_insert_grad_of(way):
    seen = []

    def fn(x):
        y = x * 3
        for limit in (1.0, 100.0):
            with ax.insert_grad_of(y) as dy:
                seen.append(limit)
                dy = np.minimum(dy, limit)
        return np.sum(y**2)

    assert fn(X) == np.sum((X * 3) ** 2) and not seen
    assert_allclose(way(ax.grad(fn))(X), 3 * np.minimum(6 * X, 1))
    assert seen == [100, 1]


def writes_second(a, b):
    b[0] = 5.0
    return np.sum(a * b)


def shared(wrt):
    x = X.copy()
    return ax.grad(writes_second, wrt)(x, x)


REFUSALS = {
    "real scalar": lambda: ax.grad(layer)(X),
    "is a complex": lambda: ax.grad(lambda v: v * 1j)(1.0),
    "is None": lambda: ax.grad(lambda v: None)(1.0),
    "wrt='y' names no": lambda: ax.grad(layer, "y"),
    "wrt=1 names no": lambda: ax.grad(layer, 1),
    "no argument of this call": lambda: ax.grad(lambda *values: 1.0, 1)(1.0),
    "twice": lambda: ax.grad(layer, (0, "x"))(X),
    "is a str": lambda: ax.grad(layer)("text"),
    "needs a pair": lambda: ax.grad(weighted, has_aux=True)(X),
    "the cotangent has": lambda: ax.vjp(layer, X)[1](X),
    "the tangent has": lambda: ax.jvp(layer, [X], [1.0]),
    "tuple of 2": lambda: ax.jvp(layer, (X,), (X, X)),
    "mode='sideways'": lambda: ax.autodiff(layer, mode="sideways"),
    "shares memory": lambda: shared(0),
    "one is written": lambda: shared(1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(ax.UnsupportedError, match=message) as caught:
        REFUSALS[message]()
    assert caught.value.origin.file == __file__


def test_no_source():
    with pytest.raises(ax.SourceNotFoundError):
        ax.grad(eval("lambda v: v * v"))(1.0)


def test_importing_is_light():
    script = "import sys, ast_xform; assert not {'scipy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
