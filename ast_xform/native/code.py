"""The text of a kernel, with each expression computed once."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ast_xform.frontend.naming import Names
from ast_xform.native import machine

Int: TypeAlias = int | str  # a constant, or the name of an integer
KERNEL_GLOBALS = {"np": np, **{name: getattr(machine, name) for name in machine.__all__}}
_RESERVED = (*KERNEL_GLOBALS, "abs", "bool", "float", "int", "len", "max", "min", "range")
_NAME = re.compile(r'(?<![\w."])[^\W\d]\w*')  # not an attribute, a string or part of a number


def dtype_name(dtype: Any) -> str:
    return "np.bool_" if dtype == np.bool_ else f"np.{np.dtype(dtype).name}"


def literal(value: Any, dtype: np.dtype[Any]) -> str:
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(dtype).item()
    text = repr(number) if math.isfinite(number) else repr(number).replace("inf", "np.inf")
    text = "np.nan" if number != number else f"({text})" if text.startswith("-") else text
    is_default = dtype in (np.float64, np.int64, np.bool_)
    return text if is_default else f"cast({text}, {dtype_name(dtype)})"


class Code:
    """Unless extents may `stretch`, the kernel gives up where one of them turns out to be 1."""

    def __init__(self, stretches: bool) -> None:
        self.stretches = stretches
        self.has_assumed = False  # whether it may give up for that reason
        self.limits: dict[str, Int] = {}  # for each loop's index, a number that it stays below
        self.long: set[Int] = set()  # extents that are known to be above 1
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {}  # beside the instructions
        self.names = Names([*_RESERVED, "state", "work", "top", "clock"])
        self.parts: dict[str, str] = {}  # the source of each function that threads share
        self.is_in_part, self.has_vectors = False, True
        self.mask = ""  # the lanes whose checks count, where each runs an iteration of its own
        self.groups: list[tuple[Any, list[str]]] = []  # each that was written, and how it runs
        self.loop_depth = 0
        self.is_triangular = False  # whether the innermost loop feeds its own growing slices
        self.has_clock = False  # whether a loop lets signals in
        self._depth = 1
        self._issued: dict[str, int] = {}  # each name, and how many came before it
        self._facts: ChainMap[Any, Any] = ChainMap()  # those that hold in the current block

    def fresh(self, hint: str | None = None) -> str:
        name = self.names.fresh(hint if hint and hint.isascii() else "t")
        self._issued[name] = len(self._issued)
        return name

    def define(self, hint: str, item: Any) -> str:
        self.globals[name := self.fresh(hint)] = item
        return name

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        self._depth, self._facts, length = self._depth + 1, self._facts.new_child(), len(self.lines)
        self.loop_depth += (is_loop := header.startswith(("for ", "while ")))
        yield
        self.loop_depth -= is_loop
        if len(self.lines) == length:
            self.line("pass")
        self._depth, self._facts = self._depth - 1, self._facts.parents

    @contextmanager
    def part(self, chunks: str) -> Iterator[tuple[str, list[str]]]:
        """Write a `machine.Part`. Gives its chunk's name and, by the end, what to `share`."""
        outer, older = (self.lines, self._depth, self._facts), len(self._issued)
        self.lines, self._depth, self._facts = [], 1, self._facts.new_child()
        name, chunk = self.fresh("part"), self.fresh("chunk")
        was_in_part, self.is_in_part = self.is_in_part, True
        yield chunk, (call := [name])
        self.is_in_part = was_in_part
        body = "\n".join(self.lines)
        used = dict.fromkeys([chunks, *_NAME.findall(body)])
        call += [word for word in used if self._issued.get(word, older) < older]
        self.parts[name] = f"def {name}({', '.join([chunk, *call[1:]])}):\n{body}\n"
        self.lines, self._depth, self._facts = outer

    def assign(self, expression: str, hint: str | None = None) -> str:
        name = self.fresh(hint)
        self.line(f"{name} = {expression}")
        return name

    def let(self, expression: str, hint: str | None = None) -> str:
        """A name for a pure expression."""
        if expression not in self._facts:
            self._facts[expression] = self.assign(expression, hint)
        return str(self._facts[expression])

    def known(self, expression: str) -> str | None:
        """The name that `let` has given an expression, if it holds here."""
        return self._facts.get(expression)

    def give_up_if(self, condition: str) -> None:
        condition = f"reduce_any(({condition}) & {self.mask})" if self.mask else condition
        if ("checked", condition) not in self._facts:
            self._facts["checked", condition] = True
            self.line(f"if {condition}: return None")

    def spend(self, steps: Int) -> None:
        """Count heavy work as many steps of the loop that it is in."""
        if self.loop_depth and self.has_clock:
            self.line(f"clock[0] -= {steps}")

    # Integers

    def canonical(self, value: Int) -> Int:
        while ("equals", value) in self._facts:
            value = self._facts["equals", value]
        return value

    def require_equal(self, a: Int, b: Int) -> Int:
        a, b = self.canonical(a), self.canonical(b)
        if a != b:
            self.give_up_if(f"{a} != {b}")
            a, b = (b, a) if isinstance(b, int) else (a, b)
            if not isinstance(b, int):
                self._facts["equals", b] = a
        return a

    def may_stretch(self, extent: Int, other: Int) -> bool:
        """Whether to allow for `extent` being 1 when `other` is not."""
        is_unsure = isinstance(self.canonical(extent), str) and extent not in self.long
        is_unsure &= self.canonical(extent) != self.canonical(other)
        self.has_assumed |= is_unsure and not self.stretches
        return is_unsure and self.stretches

    def common_extent(self, a: Int, b: Int) -> Int:
        """What two extents broadcast to. Placing the views checks that they can."""
        left, right = self.may_stretch(a, b), self.may_stretch(b, a)
        if left and right:
            return self.let(f"select({a} == 1, {b}, {a})")
        return b if left else a if right else self.require_equal(a, b)

    def split(self, value: Int) -> tuple[str | None, int]:
        """An integer as a name, if any, plus a constant."""
        value = self.canonical(value)
        if isinstance(value, int):
            return None, value
        base, shift = self._facts.get(("sum", value), (value, 0))
        return base, shift

    def is_below(self, value: Int, bound: Int) -> bool:
        """Whether the ranges of the enclosing loops show that `value < bound`."""
        (base, shift), (target, slack) = self.split(value), self.split(bound)
        while base != target and base in self.limits:
            base, more = self.split(self.limits[base])
            shift += more - 1
        return base == target and shift < slack

    def add(self, a: Int, b: Int) -> Int:
        (left, i), (right, j) = self.split(a), self.split(b)
        base = self.let(f"{left} + {right}") if left and right else left or right
        if base is None or i + j == 0:
            return base or i + j
        name = self.let(f"{base} {'+' if i + j > 0 else '-'} {abs(i + j)}")
        self._facts["sum", name] = base, i + j
        return name

    def subtract(self, a: Int, b: Int) -> Int:
        (left, i), (right, j) = self.split(a), self.split(b)
        if right is None or left == right:
            return self.add(a, -j) if right is None else i - j
        return self.let(f"{a} - {b}")

    def multiply(self, a: Int, b: Int) -> Int:
        a, b = sorted(
            [self.canonical(a), self.canonical(b)], key=lambda n: (type(n) is str, str(n))
        )
        if isinstance(a, int) and (isinstance(b, int) or a in (0, 1)):
            return a * b if isinstance(b, int) else a and b
        return self.let(f"{a} * {b}")

    def product(self, factors: Iterable[Int]) -> Int:
        total: Int = 1
        for factor in reversed(list(factors)):
            total = self.multiply(total, factor)
        return total

    def extreme(self, pick: Any, a: Int, b: Int) -> Int:
        """`min` or `max`."""
        (left, i), (right, j) = self.split(a), self.split(b)
        if left == right:
            return self.add(left or 0, pick(i, j))
        return self.let(f"{pick.__name__}({self.canonical(a)}, {self.canonical(b)})")
