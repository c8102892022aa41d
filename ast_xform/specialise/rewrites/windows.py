"""Keeping in variables the elements through which a recurrence passes from step to step.

    for t in range(1, n):                  last = x[0]
        x[t] = a * x[t - 1] + b[t]         for t in range(1, n):
                                               x[t] = last = a * last + b[t]

The value then never waits for memory, and its derivative is that of a scalar loop.
"""

from __future__ import annotations

import operator as op
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Block, Op, Program, Stmt, Var, is_exit, ops, variables, walk
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import larger, smaller
from ast_xform.core.types import Scalar, is_tiny
from ast_xform.runtime.arithmetic import add_at, cast, extent
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_WIDEST, _MOST_CELLS = 4, 32


class Cell(NamedTuple):
    """An element near the loop's index: constants for the other axes, and how far ahead it is."""

    array: Var
    column: tuple[int | None, ...]
    ahead: int


@dataclass
class Window:
    """The elements of some arrays that one loop touches."""

    touched: dict[Op, list[tuple[Cell, Any]]] = field(default_factory=dict)  # with places in a row
    held: dict[Cell, Var] = field(default_factory=dict)
    late: list[Cell] = field(default_factory=list)  # stored once, at the end of each iteration


class _Survey:
    def __init__(self, memory: Memory, loop: Stmt) -> None:
        self.memory, self.flow, self.loop = memory, memory.flow, loop

    def window(self) -> Window:
        found = Window()
        stores = [w.stmt.op for w in self.memory.writes if self.flow.within(w.stmt, self.loop)]
        for array in dict.fromkeys(self._place(*store.args[:2])[0] for store in stores):
            if array.type.dtype == np.float64 and not self.flow.assigned_in(array, self.loop):
                self._add(array, found)
        return found

    def _place(self, array: Var, index: Any) -> tuple[Var, list[Any]]:
        """The same index into the array that `array` is a row or a column of."""
        items, made = list(items_of(index)), self.flow.definition(array)
        items += [slice(None)] * (len(array.type.shape) - len(items))
        if not (made and made.fn is op.getitem and is_view(made)):
            return array, items
        base, outer = self._place(*made.args)
        is_plain = all(item == slice(None) or isinstance(item, (int, Var)) for item in outer)
        is_fixed = any(variables(made.args[1])) and not self.flow.assigned_in(array, self.loop)
        if is_fixed or not is_plain or outer.count(slice(None)) != len(items):
            return array, items
        inner = iter(items)
        return base, [next(inner) if item == slice(None) else item for item in outer]

    def _cell(self, array: Var, items: list[Any]) -> Cell | None:
        column, offsets = list[int | None](), []
        for item, size in zip(items, array.type.shape, strict=False):
            along = getattr(item.type, "size", None) if isinstance(item, Var) else None
            if along and along.symbol == (self.loop.target.var, None):
                offsets.append(along.offset * self.loop.span.stride)
                column.append(None)
            elif type(item) is int and isinstance(size, int) and -size <= item < size:
                column.append(item % size)
        is_cell = len(offsets) == 1 and len(column) == len(items) == len(array.type.shape)
        return Cell(array, tuple(column), offsets[0]) if is_cell else None

    def _cells(self, use: Op, array: Var) -> list[tuple[Cell, Any]] | None:
        """What an operation loads or stores, or None if that is not a few cells of the array."""
        if use.fn is extent or (use.fn is op.getitem and is_view(use)):
            return []
        if use.fn not in (op.getitem, op.setitem, add_at):
            return None
        base, items = self._place(*use.args[:2])
        value = use.args[2] if use.record.writes else None
        pairs: list[tuple[list[Any], int | None]] = [(items, None)]
        if isinstance(value, Var) and value.is_array:
            row = [
                size for size, x in zip(base.type.shape, items, strict=False) if x == slice(None)
            ]
            is_row = is_tiny(value.type) and len(row) == 1 and tuple(row) == value.type.shape
            if not is_row or value in self.memory.aliases(array):
                return None
            pairs = [
                ([k if item == slice(None) else item for item in items], k) for k in range(row[0])
            ]
        cells: Any = [(self._cell(base, place), k) for place, k in pairs]
        return cells if base is array and all(cell for cell, _ in cells) else None

    def _add(self, array: Var, window: Window) -> None:
        aliases, touched = self.memory.aliases(array), {}
        for use in ops(self.loop.body):
            if not aliases.isdisjoint(use.reads):
                if (cells := self._cells(use, array)) is None:
                    return
                touched[use] = cells
        loaded, stored = (defaultdict[Any, set[int]](set) for _ in range(2))
        for use, cells in touched.items():
            for cell, _ in cells:
                (stored if use.record.writes else loaded)[cell.column].add(cell.ahead)
        spans = {column: loaded[column] | stored[column] for column in [*loaded, *stored]}
        recurs = any(a < b for column in spans for a in loaded[column] for b in stored[column])
        held = [
            Cell(array, column, ahead)
            for column, span in spans.items()
            for ahead in range(min(span), max(span) + 1)
        ]
        axes, aheads = {column.index(None) for column in spans}, [cell.ahead for cell in held]
        if not recurs or len(axes) > 1 or len(window.held) + len(held) > _MOST_CELLS:
            return
        length = array.type.shape[axes.pop()]
        widest = min(length - 1, _WIDEST) if isinstance(length, int) else _WIDEST
        if max(aheads) - min(aheads) <= widest:
            certain = _certain(self.loop.body, touched)
            window.touched |= {use: cells for use, cells in touched.items() if cells}
            window.held |= {cell: Var(Scalar(array.type.dtype), array.label) for cell in held}
            window.late += [c for c in held if c in certain and c.ahead in stored[c.column]]


def _certain(block: Block, touched: dict[Op, list[tuple[Cell, Any]]]) -> set[Cell]:
    """The cells that every path through a block touches, and so finds to be in range."""
    found: set[Cell] = set()
    for stmt in block:
        if stmt.op:
            found.update(cell for cell, _ in touched.get(stmt.op, ()))
        elif isinstance(stmt, gast.If):
            found |= _certain(stmt.body, touched) & _certain(stmt.orelse, touched)
    return found


class CarryElements(Rerun):
    """The code gives up if an array is too short for the elements of a window to be distinct."""

    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        memory = Memory(program)
        loops = [stmt for stmt in walk(program.body) if isinstance(stmt, gast.For)]
        found = {x: _Survey(memory, x).window() for x in loops if x.span.step in (1, -1)}
        self.windows = {loop: window for loop, window in found.items() if window.held}
        self.owners = {use: window for window in self.windows.values() for use in window.touched}

    def _needed(self, live: frozenset[Var]) -> Any:
        held = [pair for window in self.windows.values() for pair in window.held.items()]
        return super()._needed(live.union(*[(cell.array, var) for cell, var in held]))

    def _index(self, loop: Stmt, cell: Cell, index: Any, *, clips: bool) -> tuple[Any, ...]:
        s, position = self.s, self.s.call(op.add, index, cell.ahead * loop.span.stride)
        if clips:  # where that changes it, the loop does not use the element
            length = s.extent(self.whole(cell.array), cell.column.index(None))
            position = s.call(smaller, position, s.call(op.sub, length, 1))
            position = s.call(larger, position, s.call(op.neg, length))
        return tuple(position if item is None else item for item in cell.column)

    def _load(self, loop: Stmt, index: Any, *, leading: bool) -> None:
        s, held = self.s, self.windows[loop].held
        for cell, var in held.items():
            if leading != (cell._replace(ahead=cell.ahead + 1) in held):
                place = self._index(loop, cell, index, clips=True)
                s.repeated = True
                self.assign(var, s.emit(op.getitem, self.whole(cell.array), place))
                s.repeated = False

    def _count(self, loop: Stmt) -> None:
        if loop not in self.windows:
            return super()._count(loop)
        s, window, span = self.s, self.windows[loop], loop.span
        span = span._make(self.whole(n) if isinstance(n, Var) else n for n in span)
        s.derived = False
        for array, axis in dict.fromkeys((c.array, c.column.index(None)) for c in window.held):
            aheads = [cell.ahead for cell in window.held if cell.array is array]
            is_short = s.call(op.le, s.extent(self.whole(array), axis), max(aheads) - min(aheads))
            s.branch(is_short, lambda: s.fail(IndexError), lambda: None)
        first = s.call(op.sub, span.stop, span.step) if span.backwards else span.start
        self._load(loop, first, leading=False)
        exits = is_exit(loop.body[-1])

        def iteration(index: Var) -> Any:
            self.assign(loop.target.var, index)
            s.derived = False
            self._load(loop, index, leading=True)
            self.block(loop.body[:-1] if exits else loop.body)
            s.derived = False
            for cell in window.late:
                place = self._index(loop, cell, index, clips=False)
                s.emit(op.setitem, self.whole(cell.array), place, self.whole(window.held[cell]))
            for cell, var in window.held.items():
                if following := window.held.get(cell._replace(ahead=cell.ahead + 1)):
                    self.assign(var, self.whole(following))
                else:
                    del s.state[self.frame, var]
            return exits and self._test(loop.body[-1])

        s.count_loop(span, iteration, self.carried(loop), runs=False)
        for var in window.held.values():
            s.state.pop((self.frame, var), None)
        return None

    def operation(self, source: Op) -> Any:
        if not (window := self.owners.get(source)):
            return super().operation(source)
        s, pairs = self.s, window.touched[source]
        array, index, *stored = source.with_operands(self.whole).args
        if source.record.writes and not all(cell in window.late for cell, _ in pairs):
            super().operation(source)
        else:
            s.emit(op.getitem, array, index)  # for its check
        for cell, k in pairs if stored else ():
            value = stored[0] if k is None else s.emit(op.getitem, stored[0], k)
            if source.fn is add_at:
                value = s.call(op.add, self.whole(window.held[cell]), value)
            self.assign(window.held[cell], s.call(cast, value, np.float64))
        return None if stored else self.whole(window.held[pairs[0][0]])
