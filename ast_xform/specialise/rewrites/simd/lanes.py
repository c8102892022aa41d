"""Values that differ between the iterations of a loop, and whether the iterations interfere."""

from __future__ import annotations

import importlib
import math
import operator as op
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.effects import DOMAINS
from ast_xform.core.form import Var, typed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.core.types import least, numeric
from ast_xform.runtime.arithmetic import cast

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

ALL = slice(None)
_SPECIAL = {math.erf: "erf", math.erfc: "erfc", math.gamma: "gamma", math.lgamma: "gammaln"}
_UNLIKE_NUMPYS = (math.remainder, math.ldexp)
_ONLY_ON_SCALARS = (int, bool, round, op.index)
_ARRAY_FORMS: dict[Any, Any] = {
    select: np.where,
    op.not_: np.logical_not,
    op.truth: np.copy,
    float: lambda x: cast(x, np.float64),
    larger: lambda a, b: np.where(b > a, b, a),
    smaller: lambda a, b: np.where(b < a, b, a),
}


def maths_form(fn: Any) -> Any:
    """The ufunc for a function of `math`, if there is one."""
    if fn in _SPECIAL:
        return getattr(importlib.import_module("scipy.special"), _SPECIAL[fn])
    return None if fn in _UNLIKE_NUMPYS else getattr(np, fn.__name__, None)


def array_form(fn: Any) -> Any:
    """What does for arrays as an elementwise function does for numbers, if anything."""
    if getattr(fn, "__module__", None) == "math":
        return maths_form(fn)
    return None if fn in _ONLY_ON_SCALARS else _ARRAY_FORMS.get(fn, fn)


def succeeds(s: Specialiser, fn: Any, operands: list[Any], result: Var) -> Any:
    """The elements for which a function of numbers would not have raised."""
    if fn in (op.truediv, op.floordiv, op.mod):
        return s.call(op.ne, operands[1], 0)
    if fn not in DOMAINS:
        return s.call(np.isfinite, result)
    lowest, highest = DOMAINS[fn]
    test = (op.ge, lowest) if highest == math.inf else (op.le, highest)
    return s.call(test[0], operands[0], test[1])


class DependentError(Exception):
    """The loop has to stay a loop."""


@dataclass(frozen=True, eq=False)
class Lanes:
    """A value for each iteration, along the last axis of an array."""

    array: Var


@dataclass(frozen=True, eq=False)
class Affine:
    """The integer `first + step * k` in iteration `k`. After the last it would be `stop`."""

    first: Any
    stop: Any
    step: Any
    is_index: bool = False  # whether it is the loop's own


@dataclass(frozen=True, eq=False)
class Total:
    """A merge variable's value before the loop, plus some terms in each iteration."""

    variable: Var
    terms: tuple[Var, ...] = ()
    is_python: bool = True  # whether the terms are Python floats


@dataclass(frozen=True, eq=False)
class Part:
    """A view of `base`. Each item is a position, or the `range` or slice that is left."""

    base: Var
    items: tuple[Any, ...]

    @staticmethod
    def of(base: Var) -> Part:
        return Part(
            base, tuple(range(n) if isinstance(n, int) else slice(None) for n in base.type.shape)
        )

    @property
    def is_element(self) -> bool:
        return not any(map(is_axis, self.items))

    @property
    def index(self) -> tuple[Any, ...]:
        def spelled(item: Any, whole: Any) -> Any:
            if not isinstance(item, range):
                return item
            if not item:
                return slice(0, 0)
            stop = item.stop if item.stop >= 0 else None
            return ALL if item == whole else slice(item.start, stop, item.step)

        return tuple(map(spelled, self.items, Part.of(self.base).items))

    def shape(self, s: Specialiser) -> tuple[Any, ...]:
        cuts = tuple(item if is_axis(item) else ALL for item in self.index)
        extents = s.shape(s.emit(op.getitem, self.base, cuts))
        return tuple(n for n, item in zip(extents, self.items, strict=True) if is_axis(item))

    def indexed(self, index: tuple[Any, ...]) -> Part:
        items, remaining = (
            list(self.items),
            [k for k, x in enumerate(self.items) if isinstance(x, (range, slice))],
        )
        for axis, item in zip(remaining, index, strict=False):
            left, whole = items[axis], Part.of(self.base).items[axis]
            is_constant = isinstance(item, int) or (
                isinstance(item, slice)
                and all(x is None or isinstance(x, int) for x in (item.start, item.stop, item.step))
            )
            if isinstance(left, range) and is_constant:
                if isinstance(item, int) and not -len(left) <= item < len(left):
                    raise DependentError
                items[axis] = left[item]
            elif left == whole and isinstance(item, (int, Var, Affine, Lanes, slice)):
                items[axis] = item
            elif item != ALL:
                raise DependentError
        return Part(self.base, tuple(items))


def is_axis(item: Any) -> bool:
    return isinstance(item, (range, slice))


def is_array(value: Any) -> bool:
    return isinstance(value, Var) and value.is_array


def varies(value: Any) -> bool:
    if isinstance(value, slice):
        return any(map(varies, (value.start, value.stop, value.step)))
    if isinstance(value, Part):
        return any(map(varies, value.items))
    return isinstance(value, (Lanes, Affine, Total))


def floor(position: Any) -> int | None:
    size = getattr(numeric(typed(position)), "size", None)
    return size.least if size else None


def _difference(a: Any, b: Any) -> int | None:
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    x, y = (getattr(numeric(typed(n)), "size", None) for n in (a, b))
    return x.offset - y.offset if x and y and x.symbol and x.symbol == y.symbol else None


def _is_outside(s: Specialiser, position: Any, run: Affine) -> bool:
    if run.step != 1 or (floor(position) or 0) < 0 or floor(position) is None:
        return False
    return s.call(op.lt, position, run.first) is True or s.call(op.ge, position, run.stop) is True


def _are_apart(
    s: Specialiser, earlier: Any, later: Any, shortest: int, *, reads_first: bool
) -> bool:
    """Whether two positions on one axis keep two accesses in order when each is done for all."""
    if isinstance(earlier, Affine) and isinstance(later, Affine):
        ahead = _difference(earlier.first, later.first)
        if ahead is None or earlier.step != later.step:
            return False
        is_constant = isinstance(later.step, int)
        return ahead == 0 or (
            is_constant and (ahead % later.step != 0 or (reads_first and ahead * later.step > 0))
        )
    if any(isinstance(item, Lanes) or is_axis(item) for item in (earlier, later)):
        return False
    if isinstance(earlier, Affine) or isinstance(later, Affine):
        return (
            _is_outside(s, later, earlier)
            if isinstance(earlier, Affine)
            else _is_outside(s, earlier, later)
        )
    gap = _difference(earlier, later)
    return gap is not None and 0 < abs(gap) < shortest  # positions an extent apart are the same


def keep_order(
    s: Specialiser, earlier: Part, later: Part, reads_first: bool, *, repeats: bool
) -> bool:
    """Whether two accesses to one array can each be made for all iterations at once.

    If an inner loop `repeats` them, each iteration must have its own part of the array.
    """
    axes = list(zip(earlier.items, later.items, earlier.base.type.shape, strict=True))
    if repeats:
        return any(a is b and isinstance(a, Affine) and a.is_index for a, b, _ in axes)
    return any(_are_apart(s, a, b, least(n), reads_first=reads_first) for a, b, n in axes)
