"""After any change to the program, the result is the running code's: in memory and from disk."""

import builtins
import importlib
import math
import sys
import types

import numpy as np
import pytest

import ast_xform as ax

PROGRAM = """
__name__ = "model"
import dataclasses, enum, functools, math
from typing import NamedTuple
import numpy as np

GAIN, WEIGHTS, OPTIONS, MODE = 2.0, np.array([1.0, 2.0, 3.0]), {"rate": 0.5}, "soft"
activation = np.tanh

def helper(x, shift=1.0, *, power=2):
    return (x + shift) ** power

def other(x, shift=1.0, *, power=2):
    return (x - shift) ** power

def make(scale):
    return lambda x: scale * x * x

class Base:
    def bias(self, x):
        return 3 * x

class Model(Base):
    rate = 1.5
    def __init__(self):
        self.size = 4.0
    def step(self, x):
        return self.rate * self.size * self.bias(x) * self.twice
    def bias(self, x):
        return super().bias(x) + x
    @property
    def twice(self):
        return 2.0

@dataclasses.dataclass
class Point:
    x: float
    weight: float = 2.0

class Pair(NamedTuple):
    first: float
    second: float = 3.0

class Level(enum.Enum):
    LOW, HIGH = 1, 2

scaled, model, level, partial = make(3.0), Model(), Level.LOW, functools.partial(helper, shift=2.0)

def by_globals(x):
    y = GAIN * OPTIONS["rate"] * np.sum(WEIGHTS * x) + activation(x) + math.pi * abs(x)
    return y * y if MODE == "soft" and level is Level.LOW else y

def by_calls(x):
    return helper(x) + scaled(x) * partial(x)

def by_methods(x):
    return model.step(x) if model else x

def by_records(x):
    point, pair = Point(x), Pair(x)
    return point.x * point.weight + pair.first * pair.second
"""

# A statement to run in the module, or an edit of its text.
CHANGES = {
    "by_globals": [
        "GAIN = 5.0",
        "WEIGHTS[1] = 9.0",
        "WEIGHTS = np.ones((2, 2), int)",
        "OPTIONS['rate'] = 4.0",
        "MODE = 'hard'",
        "activation = np.sin",
        "level = Level.HIGH",
        "abs = other",
        ("y * y if", "y * y * y if"),
    ],
    "by_calls": [
        "helper = other",
        "helper.__code__ = other.__code__",
        "helper.__defaults__ = (7.0,)",
        "helper.__kwdefaults__['power'] = 3",
        "scaled.__closure__[0].cell_contents = 8.0",
        "partial.keywords['shift'] = 6.0",
        ("(x + shift)", "(x * shift)"),
        ("scale * x * x", "scale * x * 2"),
    ],
    "by_methods": [
        "Model.rate = 9.0",
        "model.rate = 9.0",
        "model.size = 7",
        "Model.bias = lambda self, x: x * x",
        "Base.bias = lambda self, x: x * x",
        "model.bias = scaled",
        "Model.twice = property(lambda self: 5.0)",
        "Model.__bool__ = lambda self: False",
        ("return 2.0", "return 6.0"),
        ("return 3 * x", "return 4 * x"),
    ],
    "by_records": [
        "Point.__init__ = lambda self, x: vars(self).update(x=x, weight=x)",
        ("weight: float = 2.0", "weight: float = 5.0"),
        ("second: float = 3.0", "second: float = 5.0"),
        (
            "    weight: float = 2.0\n",
            "    weight: float = 2.0\n    def __post_init__(self): self.x *= 2\n",
        ),
    ],
}
CASES = [(name, change) for name, changes in CHANGES.items() for change in changes]
REBOUND = "GAIN, WEIGHTS, MODE, activation, level, abs, helper"
X = 0.7


def slope(f):
    return (f(X + 1e-6) - f(X - 1e-6)) / 2e-6


def changed(module_from, change):
    if isinstance(change, tuple):
        return module_from(PROGRAM.replace(*change))
    return module_from(f"{PROGRAM}\n{change}\n")


@pytest.mark.parametrize(("name", "change"), [c for c in CASES if isinstance(c[1], str)])
def test_a_change_between_calls(name, change, module_from):
    module = module_from(f"{PROGRAM}\ndef change():\n    global {REBOUND}\n    {change}\n")
    f = getattr(module, name)
    values, slopes = [ax.jit(f), ax.to_graph(f)], [ax.grad(f), ax.grad(f).dispatched]
    before = [g(X) for g in (*values, *slopes)]
    module.change()
    assert f(X) != pytest.approx(before[0])
    assert [g(X) for g in values] == pytest.approx([f(X)] * 2)
    if "__init__" not in change:  # that one hides its stores from a derivative
        assert [g(X) for g in slopes] == pytest.approx([slope(f)] * 2)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_processes(name, module_from, compilations):
    def run(module):
        compilations.restart()
        f = getattr(module, name)
        assert ax.jit(f)(X) == pytest.approx(f(X))

    run(module_from(PROGRAM))
    run(module_from(f"# The same, lower down in another file.\n{PROGRAM}"))
    assert not compilations
    for change in CHANGES[name]:
        run(changed(module_from, change))


@pytest.mark.parametrize(("owner", "name", "new"), [(math, "pi", 3.0), (builtins, "round", abs)])
def test_a_library_that_is_patched_in_a_later_process(owner, name, new, compilations, monkeypatch):
    def f(x):
        return math.pi * round(x)

    before = ax.jit(f)(X)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, new)
        assert ax.jit(f)(X) == f(X) != before


def test_rules_of_the_users_own(module_from, compilations, monkeypatch):
    text = """
import math
import ast_xform as ax
GAIN = 1.0
def wave(x): return math.sin(x)
def f(x): return 2 * wave(x)
"""
    rule = "@ax.elementwise(wave)\ndef partial(y, x): return GAIN * 10\n"
    for source, want, is_known in [
        (text, 2 * math.cos(X), False),
        (text + rule, 20, False),
        (text + rule, 20, True),
        (text + rule.replace("10", "30"), 60, False),
        (text.replace("1.0", "2.0") + rule, 40, False),
        (text, 2 * math.cos(X), True),
    ]:
        monkeypatch.setattr("ast_xform.core.records.registry.custom", {})
        ax.core.records.registry.revision += 1
        compilations.restart()
        assert ax.jit(ax.grad(module_from(source).f))(X) == pytest.approx(want)
        assert (not compilations) == is_known


def test_a_rule_for_one_of_two_closures():
    def make():
        return lambda x: x * x

    plain, ruled = make(), make()
    ax.elementwise(ruled)(lambda y, x: 10.0)
    g = ax.grad(lambda x, fn: fn(x))
    assert (g(3.0, plain), g(3.0, ruled)) == (6.0, 10.0)


def test_converted_functions_as_arguments():
    g = ax.jit(lambda x, fn: fn(x))
    for fn in (lambda x: x + 1, lambda x: x * 5):
        assert g(2.0, ax.convert(fn)) == fn(2.0)


def test_functions_that_no_guard_tells_apart(compilations):
    for fn in (np.sin, np.cos, math.sin, math.cos, np.add.reduce, np.multiply.reduce):
        x = (
            np.array([2.0, 3.0])
            if isinstance(fn, types.BuiltinMethodType) and fn.__name__ == "reduce"
            else X
        )
        for wrapped in (fn, ax.convert(fn)):
            compilations.restart()
            assert ax.jit(wrapped)(x) == pytest.approx(fn(x))


def test_a_file_that_is_edited_and_then_reloaded(tmp_path, monkeypatch, compilations):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "edited_model.py"
    text = "def inner(x):\n    return 2 * x\ndef f(x):\n    return inner(x) * x\n"
    path.write_text(text)
    module = importlib.import_module("edited_model")
    try:
        old = ax.jit(ax.grad(module.f))
        path.write_text(text.replace("2 * x", "35 * x"))
        assert ax.jit(module.f)(1.0) == 2.0
        with pytest.raises(ax.Error, match="not the code that is running"):
            old(1.0)
        importlib.reload(module)
        assert old(1.0) == ax.jit(ax.grad(module.f))(1.0) == 70.0
    finally:
        del sys.modules["edited_model"]
