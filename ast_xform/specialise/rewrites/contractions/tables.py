"""Computing contractions before their loops, which then look the results up."""

from __future__ import annotations

import functools
import operator as op
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ast_xform.analysis.effects import raises_on_values
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Op, Program, Span, Stmt, Var, substitute, walk
from ast_xform.core.intrinsics import ordered_product, require
from ast_xform.core.types import NotStaticError
from ast_xform.runtime.arithmetic import add_at, cast
from ast_xform.specialise.rewrites.contractions.elements import (
    Apply,
    Axis,
    Cut,
    Element,
    Extent,
    Fixed,
    Linear,
    Load,
    Whole,
    axes_in,
)
from ast_xform.specialise.rewrites.contractions.finding import Contraction, Finder
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.simd.lanes import ALL, array_form, is_array, succeeds
from ast_xform.specialise.specialiser import Specialiser

_ROWS = 240  # of a matrix that a strip of the outermost loop should come to
_LARGEST_STRIP, _LARGEST_ROW = 1 << 21, 1 << 25  # elements of a table
_NOTHING = -0.0  # what is left in a sum of a term that a table holds
_STACKED = Axis(None)  # type: ignore[arg-type]  # the terms of a sum that is written out


class _Table:
    """A contraction's arrays. `spans` has the first value and the count of each axis."""

    def __init__(self, outer: Rerun, contraction: Contraction) -> None:
        self.outer, self.s, self.of = outer, outer.s, contraction
        elements = contraction.elements
        self.faults: list[Any] = []
        self.spans = {
            axis: (self.number(first), self._count(self.number(count)))
            for axis, (first, count) in elements.spans.items()
        }
        for axis, lengths in elements.lengths.items():
            counts = sorted(map(self.number, lengths), key=lambda n: isinstance(n, Var))
            self.spans[axis] = 0, self._count(counts[0])

    def _count(self, length: Any) -> Any:
        is_counted = self.s.call(op.ge, length, 0) is True
        return length if is_counted else self.s.call(max, length, 0)

    def number(self, value: Linear, *, at_first: bool = False) -> Any:
        s, total = self.s, 0
        for part, times in sorted(value.items(), key=lambda item: item[0] is None):
            if isinstance(part, Extent):
                found = s.extent(self.outer.whole(part.array), part.axis)
            elif isinstance(part, Axis):
                found = self.spans[part][0] if at_first else self._steps(part, axes_in(value))
            else:
                found = 1 if part is None else self.outer.whole(part)
            total = s.call(op.add, total, s.call(op.mul, found, times))
        return total

    def _steps(self, axis: Axis, order: Sequence[Axis]) -> Any:
        s, (first, count) = self.s, self.spans[axis]
        return self._aligned(s.call(op.add, s.emit(np.arange, count), first), [axis], order)

    def volume(self, axes: Iterable[Axis]) -> Any:
        counts = [self.spans[axis][1] for axis in axes]
        return functools.reduce(functools.partial(self.s.call, op.mul), counts, 1)

    def _aligned(self, array: Any, axes: Sequence[Axis], order: Sequence[Axis]) -> Any:
        if not axes or list(axes) == list(order):
            return array
        moves = tuple(axes.index(axis) for axis in order if axis in axes)
        if moves != tuple(range(len(moves))):
            array = self.s.emit(np.transpose, array, moves)
        index = tuple(ALL if axis in axes else None for axis in order)
        return self.s.emit(op.getitem, array, index) if None in index else array

    def _item(self, cut: Cut, extent: Any) -> Any:
        """A position, a slice or an array of positions."""
        s, axes, first = self.s, axes_in(cut.first), self.number(cut.first, at_first=True)
        if not axes:
            return first
        count, step = self.spans[axes[-1]][1], cut.first[axes[-1]]
        if cut.length is not None:
            self.faults.append(s.call(op.ne, self.number(cut.length), count))
        if len(axes) > 1 or cut.may_wrap or step < 0:
            places = self.number(cut.first)
            if cut.length is not None:
                s.emit(require, s.call(op.ge, places, 0))
            return places
        stop = s.call(op.add, first, s.call(op.mul, count, step))
        if (first, step) == (0, 1) and s.call(op.eq, stop, extent) is True:
            return ALL
        end = stop if step == 1 else s.call(op.sub, stop, step - 1)
        self.faults += [s.call(op.lt, first, 0), s.call(op.gt, end, extent)]
        return slice(first, stop, None if step == 1 else step)

    def place(self, load: Load) -> tuple[Var, tuple[Any, ...]]:
        """The base, and an item for each of its axes."""
        base = self.outer.whole(load.base)
        return base, tuple(map(self._item, load.cuts, self.s.shape(base)))

    def check(self) -> None:
        """Give up if a slice is not what was asked for, as one that passes the end is not."""
        faults, self.faults = [fault for fault in self.faults if fault is not False], []
        if faults:
            self.s.give_up_if(functools.reduce(functools.partial(self.s.call, op.or_), faults))

    def _load(self, load: Load) -> Any:
        s, (base, items) = self.s, self.place(load)
        index = tuple(ALL if is_array(item) else item for item in items)
        found = base if all(item == ALL for item in index) else s.emit(op.getitem, base, index)
        rank = 0
        for item, cut in zip(items, load.cuts, strict=True):
            if is_array(item):
                found = s.emit(op.getitem, found, (*[ALL] * rank, item))
            rank += len(axes_in(cut.first))
        return found

    def _value(self, element: Element, order: Sequence[Axis]) -> Any:
        s = self.s
        if isinstance(element, Fixed):
            return substitute(element.value, self.outer.whole)
        if isinstance(element, Apply):
            operands = [self._value(x, element.axes) for x in element.operands]
            fn = element.source.fn
            found = s.call(array_form(fn) if element.axes else fn, *operands)
            if element.axes and raises_on_values(element.source):
                s.emit(require, succeeds(s, fn, operands, found))
        elif isinstance(element, Whole):
            found = self.number(element.value)
            found = s.call(cast, found, np.float64) if element.axes else found
        else:
            found = self._load(element)
        return self._aligned(found, element.axes, order)

    def _side(self, factors: Sequence[Element], order: Sequence[Axis]) -> Any:
        values = [self._value(factor, order) for factor in factors]
        return functools.reduce(functools.partial(self.s.call, op.mul), values)

    def _matrix(self, parts: list[Any], axes: Sequence[Axis], groups: list[list[Axis]]) -> Any:
        """One side of the product, with an axis for each group of its axes."""
        s, groups = self.s, list(filter(None, groups))
        array, axes = (
            (s.call(np.stack, tuple(parts)), [_STACKED, *axes]) if parts[1:] else (parts[0], axes)
        )
        array = self._aligned(array, axes, [axis for group in groups for axis in group])
        if len(groups) == len(axes):
            return array
        if self.of.reads_written_memory:  # of which it would matter whether a reshape is a view
            array = s.emit(np.copy, array)
        return s.emit(np.reshape, array, tuple(map(self.volume, groups)))

    def compute(self) -> None:
        s, of = self.s, self.of
        lefts = [self._side(product.left, of.left) for product in of.products]
        rights = [self._side(product.right, of.right) for product in of.products]
        self.check()
        for k, product in enumerate(of.products):
            rights[k] = s.call(op.neg, rights[k]) if product.term.is_negative else rights[k]
        self.spans[_STACKED] = 0, len(lefts)
        sides = [(lefts, of.left), (rights, of.right)]
        is_flipped = of.kept[-1] not in of.right  # the result's last axis should be contiguous
        if is_flipped and (of.is_two_sided or of.start):
            sides.reverse()
        rows, columns = ([axis for axis in of.kept if axis in of.free(x)] for _, x in sides)
        batch = [axis for axis in of.kept if axis not in rows + columns]
        stacked = [_STACKED] * (len(lefts) > 1)
        inner = of.inner + stacked if of.start else stacked + of.inner
        a = self._matrix(*sides[0], [batch, rows, inner])
        b = self._matrix(*sides[1], [batch, inner, columns])
        if of.start:
            s.give_up_if(s.call(op.eq, self.volume(inner), 0))
            start = self._start(of.start, rows, columns)
            found = s.emit(
                ordered_product, start, a, b if b.type.contiguous else s.emit(np.copy, b)
            )
        else:
            found = s.call(op.matmul, a, b)
        # A product's derivative would spread what the loop may go on to leave out.
        s.emit(require, s.call(np.isfinite, found))
        if len(found.type.shape) < len(axes := batch + rows + columns):
            found = s.emit(np.reshape, found, tuple(self.spans[axis][1] for axis in axes))
        self.array = self._aligned(found, axes, of.kept)

    def _start(self, start: Element, rows: list[Axis], columns: list[Axis]) -> Any:
        s, order = self.s, rows + columns
        values = s.call(cast, self._value(start, order), np.float64)
        self.check()
        shape = tuple(self.spans[axis][1] for axis in order)
        return self._matrix(
            [s.emit(np.copy, s.emit(np.broadcast_to, values, shape))], order, [rows, columns]
        )

    def entry(self) -> Any:
        """The part of the result for the iterations that are running."""
        s, of = self.s, self.of
        own = of.target.axes if isinstance(of.target, Load) else of.labels
        index = [
            s.call(op.sub, self.outer.whole(axis.owner), self.spans[axis][0])
            for axis in of.kept
            if axis not in own
        ]
        return s.emit(op.getitem, self.array, (*index, *[ALL if x else None for x in own]))


class _Tabulate(Rerun):
    def __init__(self, s: Specialiser, memory: Memory, found: list[Contraction]) -> None:
        super().__init__(s, memory.program)
        self.before: dict[Stmt, list[Contraction]] = defaultdict(list)
        self.after: dict[Any, list[Contraction]] = defaultdict(list)
        self.tables: dict[Contraction, _Table] = {}
        for each in found:
            self.before[each.elements.scope].append(each)
            self.after[each.after.op or each.after].append(each)
        self.indices = {index for each in found for index in each.elements.indices}
        terms = [product.term for each in found for product in each.products]
        self.terms = {term.value for term in terms}
        self.additions = {addition for term in terms for addition in term.path}
        # The tables have made the checks of these, so they go unless something else reads them.
        described = {source for each in found for source in each.elements.described}
        self.unread: set[Op] = set()
        for source in [stmt.op for stmt in walk(memory.program.body) if stmt.op in described][::-1]:
            uses = memory.flow.uses[source.target]
            if source.target in self.terms or all(use.op in self.unread for use in uses):
                self.unread.add(source)

    def _needed(self, live: frozenset[Var]) -> Any:
        """A table is looked up by indices that the loops themselves may no longer read."""
        return super()._needed(live | self.indices)

    def statement(self, source: Op) -> None:
        if source.value in self.terms:
            self.assign(source.target, _NOTHING)
        elif source in self.additions:
            self._addition(source)
        elif source not in self.unread:
            super().statement(source)
        self._deliver(self.after.get(source, ()))

    def _addition(self, source: Op) -> None:
        first, second = [_NOTHING, *substitute(source.args, self.whole)][-2:]
        if second is not _NOTHING and (first is not _NOTHING or source.fn is not op.add):
            super().statement(source)
        elif source.targets:
            self.assign(source.target, first if second is _NOTHING else second)

    def _deliver(self, results: Iterable[Contraction]) -> None:
        s = self.s
        for each in results:
            table, target = self.tables[each], each.target
            if isinstance(target, Load):
                base, index = table.place(target)
                table.check()
                s.emit(op.setitem if each.start else add_at, base, index, table.entry())
                continue
            old, new = _NOTHING if each.start else self.whole(target), table.entry()
            term = each.products[-1].term
            if target.is_array:
                new = s.emit(np.copy, new)
            elif (term.path[-1].target if each.start else term.value).type.python:
                new = s.call(float, new)
            self.assign(target, new if old is _NOTHING else s.call(op.add, old, new))

    def compound(self, stmt: Stmt) -> None:
        s, found = self.s, self.before.get(stmt, [])
        s.derived, ending = False, self.after.get(stmt, [])
        self.tables |= {each: _Table(self, each) for each in found}
        if not any(each.is_two_sided for each in found):
            for each in found:
                self.tables[each].compute()
            super().compound(stmt)
            return self._deliver(ending)
        axis, tables = Axis(stmt.target.var), [self.tables[each] for each in found]
        start, count = tables[0].spans[axis]
        widths = [self._width(table, axis) for table in tables if table.of.is_two_sided]
        most = s.call(min, *widths) if widths[1:] else widths[0]

        def iteration(index: Var) -> bool:
            self.assign(axis.owner, index)
            self.block(stmt.body)
            return False

        def strip(number: Any) -> bool:
            done = s.call(op.mul, number, most)
            first = s.call(op.add, start, done)
            width = s.call(max, s.call(min, s.call(op.sub, count, done), most), 0)
            for table in tables:
                table.spans[axis] = first, width
                table.compute()
            span = Span(first, s.call(op.add, first, width))
            s.count_loop(span, iteration, self.carried(stmt), runs=False, guess=self.guess(stmt))
            self._deliver(each for each in ending if each in found)
            return False

        strips = s.call(_strips, count, most)
        if strips == 1:
            strip(0)
        else:
            s.count_loop(Span(0, strips), strip, self.carried(stmt), False, self.guess(stmt))
        return self._deliver(each for each in ending if each not in found)

    def _width(self, table: _Table, axis: Axis) -> Any:
        """How many iterations of the outermost loop share a table."""
        of = table.of
        groups = of.inner, of.free(of.right), of.free(of.left)
        beside = next((group for group in groups if axis in group), groups[-1])
        rows = table.volume(x for x in beside if x != axis)
        sizes = [table.volume({*x} - {axis}) for x in (of.left, of.right, of.kept) if axis in x]
        size = self.s.call(max, 1, *sizes)
        self.s.give_up_if(self.s.call(op.gt, size, _LARGEST_ROW))
        return self.s.call(_strip_width, rows, size)


def _strip_width(rows: int, size: int) -> int:
    return max(min(_ROWS // max(rows, 1), _LARGEST_STRIP // size), 1)


def _strips(count: int, width: int) -> int:
    return (count + width - 1) // width


def with_matrix_products(s: Specialiser, program: Program, *, reorders: bool) -> Program:
    memory = Memory(program)
    if found := Finder(memory, reorders=reorders).contractions():
        with suppress(NotStaticError):  # a function in a factor has no typed form for arrays
            return _Tabulate(s, memory, found).result()
    return program
