"""Assuming as little as will compile, and checking that in code that people can read."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any, TypeVar

import gast
import numpy as np

from ast_xform.core.form import Block, Stmt, Var
from ast_xform.core.records import lookup
from ast_xform.core.types import INT, Array, NotStaticError, Size, numeric
from ast_xform.errors import UnsupportedError
from ast_xform.exporting.bundle import MUTABLE, shared_argument
from ast_xform.exporting.linking import is_available
from ast_xform.frontend.loading import load
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant, quote, quote_expr
from ast_xform.frontend.source import caller_origin
from ast_xform.frontend.trees import copy_tree, walk
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.policy import Policy
from ast_xform.specialise.values import Frozen, Rows

T = TypeVar("T")
Choice = tuple[str, Any]  # the path of an input, and one of its axes or another of its properties
_LONGEST_EXACT = 16
_MOST_GROWTH, _SLACK = 1.2, 16  # what code may pay, in operations, to take extents of 0 and 1
_BUILTINS = {"set": set, "map": map, "type": type, "float": float, "int": int}
_OPPOSITES = {gast.Eq: gast.NotEq, gast.Is: gast.IsNot, gast.In: gast.NotIn, gast.Gt: gast.LtE}
_OPPOSITES |= {opposite: kind for kind, opposite in _OPPOSITES.items()}


class Level(IntEnum):
    """How much is assumed of an extent, an integer, a layout, or two arguments being one."""

    NOTHING = 0
    ABOVE_ONE = 1
    EXACT = 2


Levels = defaultdict[Choice, Level]  # a reader enters in it each choice that it meets


def most_general(attempt: Callable[[Levels], T], length: Callable[[T], int]) -> T:
    """The outcome of an attempt that would fail, or be much longer, if it assumed any less."""
    levels: Levels = defaultdict(lambda: Level.ABOVE_ONE)
    try:
        best = attempt(levels)
    except NotStaticError:
        best = attempt(levels := defaultdict(lambda: Level.EXACT))

    def relax(choices: list[Choice], level: Level, longest: float) -> None:
        nonlocal best, levels
        trial = levels.copy()
        trial.update(dict.fromkeys(choices, level))
        with contextlib.suppress(NotStaticError):
            if length(outcome := attempt(trial)) <= longest:
                best, levels = outcome, trial
                return
        for half in (choices[::2], choices[1::2]) if len(choices) > 1 else ():
            relax(half, level, longest)

    for level in (Level.ABOVE_ONE, Level.NOTHING):
        if choices := [choice for choice, assumed in levels.items() if assumed > level]:
            relax(choices, level, math.inf if level else _MOST_GROWTH * length(best) + _SLACK)
    return best


def value_of(path: Any) -> Any:
    """What an expression that mentions no parameter gives now."""
    return load(quote("def read(): return path", path=path)).namespace["read"]()


class ExportReader(Reader):
    """Arguments are read as generally as `levels` says. All else keeps its present value.

    With `keeps_ones`, an extent of 1 is a constant, so that broadcasting along it is known.
    """

    def __init__(
        self, parameters: Iterable[str], levels: Levels, keeps_ones: bool, native: bool
    ) -> None:
        self.parameters, self.levels, self.keeps_ones = set(parameters), levels, keeps_ones
        policy = Policy(native=native, exact_extents=_LONGEST_EXACT, describes=True)
        super().__init__(policy, self.parameters)
        self.classes: dict[type, Any] = {}  # the user's, each with the path of an instance
        self.arguments: dict[Var, Any] = {}  # the path of each input that the caller gives

    def is_given(self, path: Any) -> bool:
        return any(type(node) is gast.Name and node.id in self.parameters for node in walk([path]))

    def _level(self, path: Any, what: Any) -> Level:
        return self.levels[to_source(path), what]

    def read(self, value: Any, path: Any, label: str, *, fold: bool = False) -> Any:
        is_repeated = type(value) is np.ndarray and id(value) in self._by_identity
        if is_repeated and self._level(path, "identity") < Level.EXACT:
            value = value.view()  # a later call may have two arrays here
        if not self.is_given(path):
            is_global = type(getattr(path, "value", None)) is gast.Constant
            keeps_name = type(value) is float and is_global
            keeps_name = keeps_name and self._level(path, label) < Level.EXACT
            return super().read(value, path, label, fold=fold and not keeps_name)
        if inspect.isfunction(value) and not (lookup(value) or is_available(value)):
            cause = f"{to_source(path)} is a function, which exported code cannot take as it runs"
            advice = "Bind it before transforming, with a closure or functools.partial."
            raise UnsupportedError(cause, caller_origin(), advice)
        if not is_available(type(value)):
            self.classes.setdefault(type(value), path)
        return super().read(value, path, label, fold=fold)

    def _argument(self, type_: Any, path: Any, held: str, label: str) -> Var:
        """An input whose guard, which has just tested its class, is for `checks` to write."""
        var = self._input(type_, path, held, label)
        self.guards[-1].checked = var
        self.arguments[var] = path
        return var

    def number(self, value: Any, path: Any, held: str, label: str) -> Any:
        if not self.is_given(path):
            is_exact = type(value) is int  # it may be an axis or an extent
            return value if is_exact else super().number(value, path, held, label)
        if type(value) is not int:
            return self._argument(numeric(value), path, held, label)
        level = self._level(path, "value")
        if level is Level.EXACT:
            return self._constant(value, held)
        least = 2 if level and value > 1 else 0 if level and value >= 0 else None
        var = self._argument(replace(INT, size=Size(least)), path, held, label)
        if least is not None:
            self.require("held > floor", held=held, floor=least - 1)
        return var

    def array(self, value: Any, path: Any, held: str, label: str) -> Any:
        if not (self.is_given(path) and value.dtype.kind in "biufc" and value.dtype.isnative):
            return super().array(value, path, held, label)
        tests, shape = [], []
        for axis, length in enumerate(value.shape):
            level = self._level(path, axis)
            is_exact = level is Level.EXACT and length <= _LONGEST_EXACT
            if is_exact or (length == 1 and self.keeps_ones):
                shape.append(length)
                tests.append(f"held.shape[{axis}] == {length}")
            else:
                shape.append(Size(2 if level and length > 1 else 0))
                tests += [f"held.shape[{axis}] > 1"] * (shape[-1].least > 1)
        is_ordered = value.flags.c_contiguous and self._level(path, "layout") is Level.EXACT
        var = self._argument(Array(value.dtype, tuple(shape), is_ordered), path, held, label)
        for test in tests + ["held.flags.c_contiguous"] * is_ordered:
            self.require(test, held=held)
        self.arrays[var] = value
        return var

    def container(self, value: Any, path: Any, held: str, label: str, read: Any) -> Any:
        """A list of floats is read as an array, whatever its length."""
        is_numbers = type(value) is list and set(map(type, value)) == {float}
        if is_numbers and self.is_given(path) and self._level(path, "length") < Level.EXACT:
            return Frozen(list, self._rows(value, path, held, label))
        return super().container(value, path, held, label, read)

    def _rows(self, value: list[Any], path: Any, held: str, label: str) -> Rows | None:
        if not (self.is_given(path) and set(map(type, value)) == {float}):
            return super()._rows(value, path, held, label)
        self.require("len(held) > 0", held=held, len=len)
        self.require("set(map(type, held)) <= {float, int}", held=held, **_BUILTINS)
        array = quote_expr("array(items, float)", array=np.array, items=path, float=float)
        return Rows(
            self._input(Array(np.dtype(float), (Size(1),)), array, held, label), None, "python"
        )

    def checks(self, typed: Callable[[Var], Block], title: str) -> Block:
        """The guards on the arguments, as statements that raise. `typed` checks one's type."""
        block: Block = []
        paths: dict[str, Any] = {}
        for guard in self.guards:
            if hasattr(guard, "checked"):
                block += typed(guard.checked)
            elif isinstance(guard, gast.Assign):
                (target,), path = guard.targets, _Expand(paths).visit(copy_tree(guard.value))
                if isinstance(target, gast.Name):
                    paths[target.id] = path
                for k, item in enumerate(getattr(target, "elts", ())):
                    paths[item.id] = quote_expr("path[k]", path=path, k=k)
            elif self.is_given(test := _Expand(paths).visit(copy_tree(guard.test.operand))):
                block += self._refusal(test, title)
        return block

    def _refusal(self, test: Any, title: str) -> Block:
        error: type[Exception] = ValueError
        match test:
            case gast.Compare(left=gast.Call(func=gast.Constant(value=call)), comparators=[kind]):
                error = TypeError if call is type else error
                if call is type and not is_available(kind.value):
                    parts = {"kind": test.left, "title": constant(kind.value.__name__)}
                    test = quote_expr("kind.__name__ == title", **parts)
            case gast.Compare(left=a, ops=[gast.Is()], comparators=[b]):
                others = [value_of(side) for side in (a, b) if not self.is_given(side)]
                if any(type(other) in MUTABLE for other in others):
                    raise shared_argument(caller_origin())
        if isinstance(test, gast.Compare):
            test.left, *test.comparators = map(self.settled, [test.left, *test.comparators])
        message = f"{title} was exported for calls in which {to_source(test)}"
        return refusal(_negated(test), error, message)

    def settled(self, path: Any) -> Any:
        """The expression, or its present value if it mentions no parameter."""
        if self.is_given(path) or isinstance(path, gast.Set):
            return path
        value = path.value if isinstance(path, gast.Constant) else value_of(path)
        if type(value) is list:
            return gast.List([constant(item) for item in value], gast.Load())
        return constant(value)


def refusal(test: Any, error: type[Exception], message: str) -> Block:
    return quote("if test: raise error(text)", test=test, error=error, text=constant(message))


def _negated(test: Any) -> Any:
    if isinstance(test, gast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _OPPOSITES:
        return gast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators)
    return gast.UnaryOp(gast.Not(), test)


class _Expand(gast.NodeTransformer):
    """Write each variable of the guards as the path that it holds."""

    def __init__(self, paths: Mapping[str, Any]) -> None:
        self.paths = paths

    def visit_Constant(self, node: Stmt) -> Any:
        return node

    def visit_Name(self, node: Stmt) -> Any:
        return copy_tree(self.paths[node.id]) if node.id in self.paths else node
