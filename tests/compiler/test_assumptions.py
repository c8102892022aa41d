"""Compiled code follows the running program: its globals, cells, defaults and arguments."""

import abc
import ast
import threading
import types

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.frontend.recursion import deep_recursion
from tests.compiler.checks import assert_same

X = np.linspace(0.5, 2.0, 7)
both = pytest.mark.parametrize("compiled", [lambda g: g, ax.jit], ids=["python", "native"])
MODULE = """
import numpy as np

SCALE, TABLE = 2.0, np.ones(7)

def inner(x, power=2):
    return x**power

def f(x):
    return SCALE * np.sum(TABLE * inner(x))
"""


@both
def test_globals_stay_live(compiled, module_from):
    module = module_from(MODULE)
    g = compiled(ax.grad(module.f))
    for module.SCALE in (2.0, 3.0, 4.0, 5.0, 6.0):
        assert_same(g(X), 2 * module.SCALE * X)
    module.TABLE[:] = 0.5
    assert_same(g(X), 6 * X)
    module.inner.__defaults__ = (3,)
    assert_same(g(X), 9 * X**2)
    module.inner = np.sin
    assert_same(g(X), 3 * np.cos(X))
    del module.SCALE
    with pytest.raises(NameError):
        g(X)


@both
def test_cells_and_attributes_stay_live(compiled):
    class Model:
        gain = 1.0

        def loss(self, x):
            return self.gain * shift * np.sum(x * x)

    shift, model = 1.0, Model()
    g = compiled(ax.grad(model.loss))
    assert_same(g(X), 2 * X)
    shift, model.gain = 2.0, 3.0
    assert_same(g(X), 12 * X)


def test_two_modules_with_the_same_names(module_from):
    first, second = module_from(MODULE), module_from(MODULE.replace("2.0", "5.0"))
    assert_same(ax.grad(lambda x: first.f(x) + second.f(x))(X), 14 * X)


@both
def test_any_size_layout_and_dtype(compiled):
    g = compiled(ax.grad(lambda m: np.sum(np.sin(m) * m[0])))
    whole = np.random.default_rng(0).normal(size=(40, 30))
    views = [whole, whole.T, whole[::2, ::-3], whole[:1], whole[:3, :2], whole[:, :0]]
    for m in [*views, whole.astype(np.float32), np.broadcast_to(whole[0], (6, 30))]:
        want = np.cos(m) * m[0]
        want[0] += np.sin(m).sum(axis=0)
        np.testing.assert_allclose(g(m), want, rtol=1e-4, atol=1e-5)
        assert g(m).dtype == m.dtype


@both
def test_arguments_that_begin_to_overlap(compiled):
    def f(s, written, read):
        written[0] = s * s
        return np.sum(read * read)

    g, one = compiled(ax.grad(f)), np.ones(7)
    assert g(2.0, np.ones(7), np.ones(7)) == 0
    assert g(2.0, one, one[:]) == 32


def test_writes_before_an_exception_happen_once():
    def f(x, k):
        x += 1
        return x[k]

    g, x = ax.jit(f, strict=True), np.zeros(20)
    assert g(x, 3) == 1
    with pytest.raises(IndexError):
        g(x, 99)
    assert_same(x, np.full(20, 2.0))


def test_threads_share_one_function():
    def f(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return np.sum(x)

    g, found = ax.jit(ax.grad(f), strict=True), {}
    inputs = [np.linspace(0, k + 1, 500) for k in range(6)]

    def work(k):
        found[k] = [g(inputs[k], 200) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k, x in enumerate(inputs):
        assert_same(found[k], [ax.grad(f)(x, 200)] * 20)


@both
def test_a_gradient_made_anew_for_each_call_is_not_compiled_anew(compiled):
    def make(gain):
        return lambda x: gain * np.sum(x * x)

    latest = []
    for gain in np.linspace(1.0, 2.0, 8):
        g = compiled(ax.grad(make(gain)))
        assert_same(g(X), 2 * gain * X)
        latest.append(g.specialisation((), {}))
    assert len(set(map(id, latest))) <= 3


def test_wrappers_of_different_functions_do_not_use_up_each_others_compilations(monkeypatch):
    monkeypatch.setattr("ast_xform.api.transformed._MOST_COMPILATIONS", 1)

    def wrapped(fn):
        return lambda x: np.sum(fn(x))

    for fn in (np.sin, np.cos, np.exp, np.tanh, np.square, lambda x: x * x * x):
        g = ax.jit(ax.grad(wrapped(fn)), strict=True)
        assert_same(g(X), ax.grad(wrapped(fn)).dispatched(X))


@both
@pytest.mark.parametrize("count", [30, 70, 200])
def test_long_chains_of_elif(compiled, count, module_from):
    tests = "".join(f"    elif x * x < {k}: y = {k} * x\n" for k in range(1, count))
    module = module_from(f"def f(x):\n    if x < 0: y = x\n{tests}    return y\n")
    assert compiled(ax.grad(module.f))(5.1) == 27


@both
def test_a_sum_of_two_thousand_terms(compiled, module_from):
    module = module_from("def f(x):\n    return " + " + ".join(f"{k} * x" for k in range(2000)))
    try:
        with deep_recursion():
            compile(ast.parse("+".join("x" * 2000)), "", "exec")
    except RecursionError:  # as on Python 3.12.1
        with pytest.raises(ax.UnsupportedError, match="too long"):
            compiled(ax.grad(module.f))(1.0)
    else:
        assert compiled(ax.grad(module.f))(1.0) == sum(range(2000))


@both
def test_one_code_with_the_globals_of_several_modules(compiled, module_from):
    model = module_from("def f(x):\n    return GAIN * (x @ x)\n").f
    for gain in np.linspace(1.0, 2.0, 6):
        f = types.FunctionType(model.__code__, {**model.__globals__, "GAIN": gain})
        assert_same(compiled(ax.grad(f))(X), 2 * gain * X)


@both
@pytest.mark.parametrize(
    "make", [types.SimpleNamespace, lambda: types.ModuleType("m"), lambda: type("Options", (), {})]
)
def test_an_option_that_is_set_later(compiled, make):
    options = make()
    g = compiled(ax.grad(lambda x: getattr(options, "gain", 1.0) * (x @ x)))
    assert_same(g(X), 2 * X)
    options.gain = 3.0
    assert_same(g(X), 6 * X)


@both
def test_a_patched_library_function_is_seen(compiled, monkeypatch):
    g = compiled(ax.grad(lambda x: np.sum(np.sinh(x))))
    assert_same(g(X), np.cosh(X))
    monkeypatch.setattr(np, "sinh", np.square)
    assert_same(g(X), 2 * X)


@both
def test_a_class_that_is_registered_later_is_seen(compiled):
    class Doubled(abc.ABC):
        pass

    g = compiled(ax.grad(lambda x: 2 * x if isinstance(x, (str, Doubled)) else x))
    assert g(1.0) == 1
    Doubled.register(float)
    assert g(1.0) == 2


@both
def test_a_metaclass_may_look_at_the_value(compiled):
    class Judge(type):
        def __instancecheck__(cls, value):
            return value > 5

    large = Judge("Large", (), {})
    g = compiled(ax.grad(lambda x: 2 * x if isinstance(x, large) else x))
    assert (g(1.0), g(9.0)) == (1, 2)
