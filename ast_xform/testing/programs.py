"""Random programs that always stop, for comparing a transform with the original."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ast_xform.frontend.bytecode import quietly
from ast_xform.frontend.listings import register

_DEEPEST_BLOCK, _DEEPEST_LOOP, _DEEPEST_EXPRESSION = 4, 2, 3
_HELPERS = """\
import math
from contextlib import suppress

import numpy as np


def blend(p, q):
    return 0.25 * p + 0.75 * math.sin(q)


def triangle(k):
    total = 0
    for j in range(k % 5):
        total += j
    return total


def damp(array, factor):
    array[1:] *= math.tanh(factor)
    return array[0]
"""

# A capital letter stands for a choice. F, I, A and C are expressions: a float, an integer, an array
# and a condition. V, K and W are variables of the first three kinds, and B is a block. Whatever is
# stored passes through a bounded function, and floats are compared only with awkward constants.
_SMOOTH = {
    "V": ["x", "y", "s", "t"],
    "K": ["n", "k"],
    "W": ["a", "b", "c"],
    "F": [
        *("V", "V", "0.5", "-1.25", "(F + F)", "(F - F)", "(F * F)", "(F / (1.5 + V * V))"),
        *("math.sin(F)", "np.cos(F)", "math.sqrt(2.0)", "W[I % 4]", "np.sum(A)", "W.mean()"),
        *("(W @ A)", "blend(F, F)", "(F if C else F)", "(0.25 * I)", "(x * y)", "(V ** 2)"),
        *("(lambda p: p * V)(F)", "sum([0.1 * q * V for q in range(K)])", "(F, F)[I % 2]"),
    ],
    "I": ["K", "K", "1", "3", "(I + I)", "(I * I % 5)", "triangle(I)", "len(W)", "(K * 2 // 3)"],
    "A": ["W", "W", "(A * F)", "(A + A)", "np.sin(A)", "W[::-1]", "(a * b)", "np.roll(A, I)"],
    "C": ["I > 2", "V > 0.3173", "W[0] < -0.1291", "I % 2 == 0", "(C and C)", "(C or C)", "not C"],
    "simple": [
        *("V = math.tanh(F)", "V = np.sin(F)", "V = V", "V = 0.75", "V += math.sin(F) / 8"),
        *("K = I % 4", "K = 2", "x, y = y, x", "W = np.tanh(A)", "W = W", "W = W[::-1]"),
        *("W[I % 4] = math.sin(F)", "W *= np.cos(A)", "W[1:] = np.sin(W[:-1])", "V = damp(W, F)"),
    ],
    "compound": [
        *("if C:\n B", "if C:\n B\nelse:\n B", "if C:\n B\nelif C:\n B", "if C:\n return F"),
        "try:\n B\n if C:\n  raise ValueError\n B\nexcept ValueError:\n B",
        *("try:\n B\nfinally:\n V = math.cos(F)", "with np.errstate(all='ignore'):\n B"),
        "match I:\n case 0 | 1:\n  B\n case 3 if C:\n  B",
        "def inner_N(p):\n return math.sin(p + V)\nB\nV = inner_N(F)",
    ],
    "loop": [
        *("for k in range(I % 4):\n B", "for k in range(2):\n B\nelse:\n B"),
        *("for t in (0.5, V):\n B", "for s in np.sin(W):\n B"),
        "fuel_N = 3\nwhile fuel_N > 0 and C:\n fuel_N -= 1\n B",
    ],
    "jump": ["if C:\n break", "if C:\n continue"],
}
# What has no derivative, may raise, or can be seen from outside.
_WILD = {
    "V": ["u"],
    "F": [
        *("(F / F)", "math.log(F)", "-0.0", "float('inf')", "abs(F)", "max(F, F)", "I", "(F * 1)"),
        *("(F or F)", "W[I]", "(1 / 0)", "min(map(lambda p: p - V, (F, F)))", "(w := F)"),
    ],
    "I": ["(I // I)", "(C)", "(I - I)", "(K + 0)", "(2 ** K)"],
    "C": ["F == F", "True", "0", "W is W", "I < I <= I", "isinstance(V, float)", "V is None"],
    "simple": ["print(F)", "V = F", "F", "assert C", "K += 1; K %= 4", "V, V = F, F", "del u"],
    "compound": [
        "try:\n B\nexcept (ArithmeticError, NameError):\n B\nelse:\n B\nfinally:\n B",
        *("with suppress(Exception):\n B", "while False:\n B", "if 1 > 2:\n B\nelse:\n B"),
        "late_N = map(lambda p: p + V, (1, 2))\nB\nprint(list(late_N))",
        "def bump_N():\n nonlocal t\n t = -t\nB\nbump_N()",
    ],
    "loop": ["for k in range(0):\n B", "for k in [q % 3 for q in range(K)]:\n B"],
    "jump": ["break", "continue"],
}
_LEAVES = {"F": ["V", "V", "0.5"], "I": ["K", "2"], "A": ["W"], "C": ["n > 1", "k == 0"]}


def _run(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    with quietly():
        exec(compile(source, register(source, "program"), "exec"), namespace)
    return namespace


@cache
def _globals_of(helpers: str) -> dict[str, Any]:
    return _run(helpers, {"__name__": "program"})


def defined(source: str, helpers: str) -> Callable[..., Any]:
    """The function `f` of a source. Programs share their helpers, which are compiled once."""
    return _run(source, _globals_of(helpers).copy())["f"]


@dataclass(frozen=True, repr=False)
class Program:
    """`fn(*args())` returns a float, and may write to the arrays among its arguments."""

    source: str
    seed: int
    wrt = (0, 1, 3, 4)  # the floats and the arrays

    @cached_property
    def fn(self) -> Callable[..., Any]:
        return defined(self.source, _HELPERS)

    def args(self) -> tuple[Any, ...]:
        """New copies of the same arguments: two floats, an integer, and two arrays."""
        rng = np.random.default_rng(self.seed)
        x, y = rng.uniform(-1, 1, 2).tolist()
        return x, y, int(rng.integers(4)), rng.uniform(-1, 1, 4), rng.uniform(-1, 1, 4)

    def __repr__(self) -> str:
        return f"Program(seed={self.seed}, source='''\n{self.source}''')"


class _Place(NamedTuple):
    depth: int = 0
    loops: int = 0
    may_jump: bool = False


class _Writer:
    def __init__(self, choose: Callable[[Sequence[Any]], Any], size: int, wild: bool) -> None:
        self.choose, self.left, self.wild = choose, size, wild
        self.grammar = {key: [*own, *_WILD.get(key, []) * wild] for key, own in _SMOOTH.items()}

    def filled(self, text: str, depth: int = 0) -> str:
        def expand(match: re.Match[str]) -> str:
            is_deep = depth >= _DEEPEST_EXPRESSION - 1 and match[0] in _LEAVES
            options = (_LEAVES if is_deep else self.grammar)[match[0]]
            return self.filled(self.choose(options), depth + 1)

        return re.sub(r"\b[FIACVKW]\b", expand, text)

    def statement(self, place: _Place) -> list[str]:
        self.left -= 1
        kinds = ["simple"] * 4 + ["jump"] * place.may_jump
        if place.depth < _DEEPEST_BLOCK and self.left > 0:
            kinds += ["compound"] * 2 + ["loop"] * (place.loops < _DEEPEST_LOOP)
        kind = self.choose(kinds)
        template = self.choose(self.grammar[kind]).replace("_N", f"_{abs(self.left)}_{place.depth}")
        inner = place._replace(depth=place.depth + 1)
        if kind == "loop":
            inner = inner._replace(loops=place.loops + 1, may_jump=True)
        lines = []
        for line in template.splitlines():
            text = line.lstrip()
            margin = "    " * (len(line) - len(text))
            if text == "else:":
                inner = inner._replace(may_jump=place.may_jump)
            parts = self.block(inner) if text == "B" else [self.filled(text)]
            lines += [margin + part for part in parts]
        return lines

    def block(self, place: _Place) -> list[str]:
        count = self.choose((1, 2, 3)) if self.left > 2 else 1
        return [line for _ in range(count) for line in self.statement(place)]

    def function(self) -> str:
        lines = ["s, t, k = 0.25, x * y, 0", "c = a * b", *["if n > 0: u = 1.5"] * self.wild]
        while self.left > 0:
            lines += self.statement(_Place())
        lines.append("return x + 2 * y + s - t + 0.5 * k + np.sum(a * a + b - c)")
        return "def f(x, y, n, a, b):\n" + "".join(f"    {line}\n" for line in lines)


def program(choose: Callable[[Sequence[Any]], Any], size: int = 12, wild: bool = False) -> Program:
    """One program, with each choice made by `choose`, which may be `random.Random(seed).choice`."""
    return Program(_Writer(choose, size, wild).function(), choose(range(1000)))


def programs(size: int = 12, *, wild: bool = False) -> Any:
    """A Hypothesis strategy for a `Program` of about `size` statements.

    They hold numbers, arrays, aliasing, calls, closures and every kind of control flow. Values stay
    bounded, and the result is smooth near the arguments. A `wild` program may also raise, print,
    and read variables that are unbound, so it does not suit derivatives.
    """
    from hypothesis import strategies

    @strategies.composite
    def build(draw: Any) -> Program:
        return program(lambda xs: xs[draw(strategies.integers(0, len(xs) - 1))], size, wild)

    return build()
