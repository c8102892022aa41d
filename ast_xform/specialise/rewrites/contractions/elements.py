"""A value in a nest of loops, as a function of the loops' indices and of its own positions."""

from __future__ import annotations

import operator as op
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import COPY, Op, Stmt, Var, typed
from ast_xform.core.indexing import items_of
from ast_xform.core.types import numeric
from ast_xform.runtime.arithmetic import extent
from ast_xform.specialise.rewrites.simd.lanes import ALL, DependentError, array_form, floor

_MOST_OPERATIONS = 24  # in one factor


@dataclass(frozen=True)
class Axis:
    """The index of a loop, or the position along an axis of an array."""

    owner: Var
    number: int | None = None


@dataclass(frozen=True)
class Extent:
    array: Var
    axis: int


# An integer, as the multiple that it has of each part. The constant part is None.
Linear: TypeAlias = dict[Axis | Extent | Var | None, int]
Labels: TypeAlias = tuple[
    Axis | None, ...
]  # for an array's axes, of which any of length 1 has none


def combined(a: Linear, b: Linear, times: int = 1) -> Linear:
    total = {key: a.get(key, 0) + times * b.get(key, 0) for key in a | b}
    return {key: count for key, count in total.items() if count}


def axes_in(*positions: Linear) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(key for at in positions for key in at if isinstance(key, Axis)))


class Cut(NamedTuple):
    """What a view keeps of one axis of its base: a position, or `length` of them from there."""

    first: Linear
    length: Linear | None = None
    may_wrap: bool = False  # whether it is known to count from the end at times


class View(NamedTuple):
    base: Var
    cuts: tuple[Cut, ...]
    order: tuple[int | None, ...]  # for each of its own axes, that of the base


class Load(NamedTuple):
    base: Var
    cuts: tuple[Cut, ...]  # a slice's label has been added to its `first`
    axes: tuple[Axis, ...]

    @property
    def is_sliced(self) -> bool:
        """Whether each axis has one of the base to itself, and runs forward along it."""
        steps = [[cut.first[axis] for axis in axes_in(cut.first)] for cut in self.cuts]
        is_plain = all(len(found) <= 1 and min(found, default=1) > 0 for found in steps)
        may_wrap = any(cut.may_wrap and axes_in(cut.first) for cut in self.cuts)
        return is_plain and not may_wrap


class Apply(NamedTuple):
    source: Op
    operands: tuple[Element, ...]
    axes: tuple[Axis, ...]


class Whole(NamedTuple):
    """An integer."""

    value: Linear
    axes: tuple[Axis, ...]


class Fixed(NamedTuple):
    """A number that no iteration changes."""

    value: Any
    axes: tuple[Axis, ...] = ()


Element: TypeAlias = Load | Apply | Whole | Fixed


def loads(element: Element) -> Iterator[Load]:
    if isinstance(element, Load):
        yield element
    for operand in element.operands if isinstance(element, Apply) else ():
        yield from loads(operand)


class Elements:
    """Describes values by what is known before the first of `loops`, or raises `DependentError`."""

    def __init__(self, memory: Memory, loops: Sequence[Stmt]) -> None:
        self.memory, self.scope = memory, loops[0]
        self.indices = {loop.target.var for loop in loops}
        self.described: set[Op] = set()
        self.lengths: dict[Axis, list[Linear]] = {}  # of the arrays' axes, which must agree
        self.spans: dict[Axis, tuple[Linear, Linear]] = {}
        for loop in loops:
            start, stop = map(self.linear, loop.span[:2])
            if axes_in(start, stop):
                raise DependentError
            self.spans[Axis(loop.target.var)] = start, combined(stop, start, -1)

    def _is_fixed(self, operand: Any) -> bool:
        return not (isinstance(operand, Var) and self.memory.flow.assigned_in(operand, self.scope))

    def _definition(self, var: Var) -> Op:
        made = self.memory.flow.definition(var)
        if not made or made.unpacks:
            raise DependentError
        self.described.add(made)
        return made

    def linear(self, operand: Any) -> Linear:
        if type(operand) is int:
            return {None: operand} if operand else {}
        if not (isinstance(operand, Var) and getattr(operand.type, "size", None)):
            raise DependentError
        if operand in self.indices:
            return {Axis(operand): 1}
        if self._is_fixed(operand):
            return {operand: 1}
        made = self._definition(operand)
        if made.fn is extent:
            return self._length(self.view(made.args[0]), made.args[1])
        if made.fn not in (op.add, op.sub, op.mul):
            raise DependentError
        a, b = map(self.linear, made.args)
        if made.fn is not op.mul:
            return combined(a, b, 1 if made.fn is op.add else -1)
        a, b = (a, b) if b.keys() <= {None} else (b, a)
        if b.keys() - {None}:
            raise DependentError
        return combined({}, a, b.get(None, 0))

    # Views

    def _length(self, view: View, axis: int) -> Linear:
        along = view.order[axis]
        return {None: 1} if along is None else view.cuts[along].length or {}

    def _whole(self, array: Var, axis: int) -> Cut:
        size = array.type.shape[axis]
        return Cut({}, self.linear(size) if isinstance(size, int) else {Extent(array, axis): 1})

    def view(self, array: Var) -> View:
        if self._is_fixed(array):
            order = tuple(range(len(array.type.shape)))
            return View(array, tuple(self._whole(array, axis) for axis in order), order)
        made = self._definition(array)
        if made.fn is not op.getitem or not is_view(made):
            raise DependentError
        return self.indexed(*made.args)

    def indexed(self, array: Var, index: Any) -> View:
        base, cuts, order = self.view(array)
        items, remaining = list(items_of(index)), iter(order)
        gap = next((k for k, item in enumerate(items) if item is ...), len(items))
        spare = len(order) - sum(item is not None and item is not ... for item in items)
        items[gap : gap + 1] = [ALL] * spare
        new, kept = list(cuts), list[int | None]()
        for item in items:
            axis = None if item is None else next(remaining)
            if item is not None and item != ALL:
                if axis is None or cuts[axis] != self._whole(base, axis):
                    raise DependentError
                new[axis] = self._cut(item, cuts[axis].length or {})
            kept += [axis] * (item is None or isinstance(item, slice))
        return View(base, tuple(new), tuple(kept))

    def _cut(self, item: Any, whole: Linear) -> Cut:
        if not isinstance(item, slice):
            return Cut(self.linear(item), may_wrap=(floor(item) or 0) < 0)

        def bound(given: Any, default: Linear) -> Linear:
            if given is None:
                return default
            is_from_end = isinstance(given, int) and given < 0
            return combined(self.linear(given), whole, is_from_end)

        first = bound(item.start, {})
        length = combined(bound(item.stop, whole), first, -1)
        if item.step is not None or axes_in(length):
            raise DependentError
        return Cut(first, length)

    def labelled(self, view: View, labels: Labels) -> Load:
        cuts = list(view.cuts)
        for k, (axis, label) in enumerate(zip(view.order, labels, strict=True)):
            if axis is not None and label and (length := self._length(view, k)) != {None: 1}:
                self.lengths.setdefault(label, []).append(length)
                cuts[axis] = Cut(combined(cuts[axis].first, {label: 1}), length)
            elif self._length(view, k) != {None: 1}:
                raise DependentError
        axes = tuple(axis for cut in cuts for axis in axes_in(cut.first))
        if len(set(axes)) < len(axes):  # a diagonal
            raise DependentError
        return Load(view.base, tuple(cuts), axes)

    # Values

    def element(self, operand: Any, labels: Labels = ()) -> Element:
        """`labels` are those of the array that it is broadcast to."""
        self._operations = 0
        return self._element(operand, labels)

    def _element(self, operand: Any, labels: Labels) -> Element:
        if isinstance(operand, (list, tuple)):
            raise DependentError
        is_array = isinstance(operand, Var) and operand.is_array
        if self._is_fixed(operand) and not is_array:
            return Fixed(operand)
        if not is_array and getattr(operand.type, "size", None):
            return Whole(value := self.linear(operand), axes_in(value))
        if operand.type.dtype != np.float64 or self.memory.written_in(operand, self.scope):
            raise DependentError
        labels = labels[len(labels) - len(operand.type.shape) :]
        if self._is_fixed(operand):
            return self.labelled(self.view(operand), labels)
        made = self._definition(operand)
        if made.fn is op.getitem and not self.memory.written_in(made.args[0], self.scope):
            return self.labelled(self.indexed(*made.args), labels)
        self._operations += 1
        if self._operations > _MOST_OPERATIONS or made.keywords or made.record is COPY:
            raise DependentError
        if not (made.record.elementwise and array_form(made.fn)):
            raise DependentError
        operands = tuple(self._element(arg, labels) for arg in made.args)
        return Apply(made, operands, tuple(dict.fromkeys(a for x in operands for a in x.axes)))


def is_double(operand: Any) -> bool:
    return not isinstance(operand, (list, tuple)) and numeric(typed(operand)).dtype == np.float64
