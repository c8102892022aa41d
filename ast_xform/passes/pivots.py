"""Reading once the part of an array that a loop uses while it writes the rest.

    for i in range(k + 1, n):              pivot = a[k].copy()
        a[i] -= a[i, k] * a[k]             for i in range(k + 1, n):
                                               a[i] -= a[i, k] * pivot

A tape then keeps the part once, and not for each iteration. A parameter such as `p[3]` moves too.
The read may fail where the loop would not have run, so this is only for code that speculates.
"""

from __future__ import annotations

import operator as op
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Program,
    Stmt,
    Var,
    make_call,
    ops,
    rebuilt,
    typed,
    variables,
)
from ast_xform.core.indexing import is_advanced, items_of, parts_of
from ast_xform.core.types import Scalar, Size
from ast_xform.passes.base import Pass


def _size(number: Any) -> Size | None:
    """A constant is taken as an offset from no symbol."""
    if type(number) is int:
        return Size(number, None, number)
    is_scalar = isinstance(number, Var) and isinstance(number.type, Scalar)
    return number.type.size if is_scalar else None


def _positions(array: Var, index: Any) -> dict[int, Size]:
    """The axes that an index holds at one position, which is not negative."""
    parts = [] if is_advanced(typed(index)) else parts_of(typed(index), len(array.type.shape))
    sizes = {part.axis: _size(part.item(items_of(index))) for part in parts if part.kind == "int"}
    return {
        k: size for k, size in sizes.items() if size and size.least is not None and size.least >= 0
    }


def _misses(position: Size, written: Size | None, loop: Stmt) -> bool:
    """Whether a position that moves with a loop's index never meets another."""
    start, stop, step, _ = loop.span
    if not written or written.symbol != (loop.target.var, None) or type(step) is not int:
        return False

    def is_beyond(bound: Any, sign: int, gap: int) -> bool:
        size = _size(bound)
        if not size or size.symbol != position.symbol:
            return False
        return sign * (position.offset - size.offset - written.offset) >= gap

    return is_beyond(start, -np.sign(step), 1) or is_beyond(stop, np.sign(step), 0)


class HoistPivots(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)
        self.changed = False

    def _is_untouched(self, read: Op | None, loop: Stmt) -> bool:
        memory, flow = self.memory, self.memory.flow
        if not (read and read.fn is op.getitem) or any(
            flow.assigned_in(v, loop) for v in read.reads
        ):
            return False
        array, own = read.args[0], _positions(*read.args)
        stores = [w.stmt.op for w in memory.writes_to(array) if flow.within(w.stmt, loop)]
        for cut in stores:
            while cut.args[0] is not array:
                cut = flow.definition(cut.args[0])
                if not (cut and cut.fn is op.getitem and is_view(cut)):
                    return False
            written = _positions(*cut.args[:2])
            if not any(_misses(size, written.get(axis), loop) for axis, size in own.items()):
                return False
        views = closure([read.target], memory.views)
        escapes = any(
            use.record is COPY and use.reads and use.reads[0] in views for use in ops([loop])
        )
        is_parameter = not (read.target.is_array or any(variables(read.args[1])))
        return bool(stores or is_parameter) and not (read.target.is_array and escapes)

    def compound(self, stmt: Stmt) -> Block:
        if not isinstance(stmt, gast.For):
            return super().compound(stmt)
        flow = self.memory.flow
        moved = [inner for inner in stmt.body if self._is_untouched(inner.op, stmt)]
        read = dict.fromkeys(var for use in ops(stmt.body) for var in use.reads if var.is_array)
        views = [
            var
            for var in read
            if (not flow.assigned_in(var, stmt) or flow.defs[var][0] in moved)
            and self._is_untouched(flow.definition(var), stmt)
        ]
        before, outer = self.block(moved), dict(self.renamed)
        for view in views:
            before.append(
                make_call(np.copy, (self.current(view),), copy := Var(view.type), stmt.origin)
            )
            self.renamed[view] = copy
        body = self.block([inner for inner in stmt.body if inner not in moved])
        self.renamed = outer
        self.changed |= bool(before)
        return [*before, rebuilt(stmt, body, change=self.current)]
