"""Automatic checkpoints, for a loop whose tape passes a budget.

Up to the budget, the loop runs as it is. From there on it runs in *segments*: each starts by saving
the loop's state, and its tape is dropped when the next starts. The backward sweep runs each again.
A segment's tape may be as large as all the saved states, so memory grows as the root of the steps.
"""

from __future__ import annotations

import operator as op
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_pure
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    Block,
    Span,
    Stmt,
    Var,
    assigns,
    blocks,
    is_exit,
    is_loop,
    make_call,
    make_copies,
    make_copy,
    make_for,
    make_if,
    make_op,
    rebuilt,
    walk,
)
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import larger, select, throw
from ast_xform.core.marks import cut_tape, tape_bytes, tape_length, tape_mark
from ast_xform.core.types import BOOL, INT, Opaque, Size
from ast_xform.specialise.rewrites.simd.accesses import follows

_MEGABYTE, _USUAL_BUDGET = 1 << 20, 32
_SEGMENTS_IN_BUDGET = 16
_FEWEST_STEPS, _FEWEST_STATES = 8, 4  # in a loop, and in the size of a segment's tape
Transfer = Callable[[Var, Var], tuple[Stmt, Stmt]]  # a push of one variable, and a pop into another


def tape_budget() -> int:
    asked = os.environ.get("AST_XFORM_TAPE_MB", str(_USUAL_BUDGET))
    if not asked.isdecimal():
        raise ValueError(f"AST_XFORM_TAPE_MB must be a whole number, not {asked!r}")
    return int(asked) * _MEGABYTE


@dataclass
class State:
    """What one iteration of a loop leaves for the next."""

    names: list[Var] = field(default_factory=list)  # numbers, and arrays made before the loop
    values: list[Var] = field(default_factory=list)  # arrays that iterations make
    contents: list[Var] = field(default_factory=list)  # arrays that they write
    fixed: list[Var] = field(default_factory=list)  # the unchanging names for that memory


def _fills_a_table(loop: Stmt, memory: Memory) -> bool:
    """Whether each iteration writes a part of its own, so the state is as large as the tape."""
    flow = memory.flow
    stores = [write.stmt for write in memory.writes if flow.within(write.stmt, loop)]
    if not isinstance(loop, gast.For) or any(
        var.is_array and flow.birth(var) < flow.start[loop]
        for stmt in walk(loop.body)
        for var in assigns(stmt)
    ):
        return False
    places = [(stmt.op.args[0], *items_of(stmt.op.args[1])) for stmt in stores]
    return all(follows(memory, place, loop.target.var) for place in places) and all(
        any(flow.within(stmt, inner) for stmt in stores) for inner in filter(is_loop, walk([loop]))
    )


def state_of(
    loop: Stmt, memory: Memory, needed: set[Stmt], shadows: set[Var], private: set[Var]
) -> State | None:
    """None if checkpoints would save nothing, or if running part of it again could be seen."""
    flow, state = memory.flow, State()
    if isinstance(loop, gast.For):
        start, stop, step, backwards = loop.span
        is_short = all(type(n) is int for n in loop.span[:3]) and (
            not step or len(range(start, stop, step)) < _FEWEST_STEPS
        )
        if is_short or (backwards and step != 1):
            return None
    inside = [stmt for stmt in walk(loop.body) if stmt.op and stmt in needed]
    if not all(is_pure(s.op) or s.op.record.writes or s.op.fn is throw for s in inside):
        return None
    if _fills_a_table(loop, memory):
        return None
    sources = {
        var: [s.op.args[0] for s in flow.defs[var] if flow.within(s, loop)]
        for var in memory.bases
        if memory.bases[var]
    }
    written = closure([stmt.op.args[0] for stmt in inside if stmt.op.record.writes], sources)
    carried = {var for stmt in inside for var in assigns(stmt)}
    for var in sorted(carried | written, key=hash):
        roots = memory.roots(var)
        is_remade = any(flow.assigned_in(root, loop) for root in roots)
        if flow.birth(var) > flow.start[loop]:
            continue
        if isinstance(var.type, Opaque) or (is_remade and var in {*memory.entangled, *shadows}):
            return None
        if var.is_array and (is_remade or var in written):
            is_given = any(not flow.defs[root] for root in roots - private)
            if (is_given and var in written) or memory.family(var) & flow.outputs:
                return None
            (state.values if is_remade else state.contents).append(var)
        elif var.is_array and memory.written_after(var, flow.end[loop]):
            return None
        if var in carried and not is_remade:
            state.names.append(var)
    return state


def copied(block: Block, **changes: bool) -> Block:
    """New statements like these, with some fields of each operation changed."""
    return [
        make_op(replace(stmt.op, **changes), stmt.origin)
        if stmt.op
        else rebuilt(stmt, *[copied(inner, **changes) for inner in blocks(stmt)])
        for stmt in block
    ]


class Segments:
    """Writes both sweeps of a loop. A *boundary* is where in its range a segment begins or ends."""

    def __init__(self, loop: Stmt, index: Var, state: State, tape: Var, transfer: Transfer) -> None:
        self.loop, self.index, self.state = loop, index, state
        self.tape, self.transfer = tape, transfer
        self.code: Block = []
        self.restores: Block = []
        self.count, self.limit = Var(INT, "segments"), Var(INT, "limit")
        self.base, self.length, self.mark = Var(INT), Var(INT), Var(INT)  # around the last state
        # The backward sweep pops saved copies into the same variables.
        self.homes = {var: Var(var.type) for var in state.fixed}
        floor = index.type.size.least if isinstance(loop, gast.For) else 0
        self.begin, self.end = (Var(replace(INT, size=Size(floor))) for _ in range(2))
        step, backwards = loop.span[2:] if isinstance(loop, gast.For) else (1, False)
        self.falls = backwards or step == -1
        self.step = 1 if self.falls else step

    def _call(self, fn: Any, *args: Any, type_: Any = INT) -> Any:
        target = Var(type_) if type_ else None
        self.code.append(make_call(fn, args, target, self.loop.origin))
        return target

    def _set(self, var: Var, value: Any) -> None:
        self.code.append(make_copy(var, value, self.loop.origin))

    def _written(self, write: Callable[[], None]) -> Block:
        outer, self.code = self.code, []
        write()
        block, self.code = self.code, outer
        return block

    def _when(self, test: Var, write: Callable[[], None]) -> None:
        self.code.append(make_if(test, self._written(write), [], self.loop.origin))

    def _ends(self) -> tuple[Any, Any]:
        """The first and the last boundary."""
        start, stop, step, _ = self.loop.retrace
        if step == -1:
            return self._call(op.add, start, 1), self._call(op.add, stop, 1)
        return (stop, start) if self.falls else (start, stop)

    def _save(self, saved: Var, restored: Var) -> None:
        pushed, popped = self.transfer(saved, restored)
        self.code.append(pushed)
        self.restores.insert(0, popped)

    def _copy(self, array: Var) -> Var:
        return self._call(np.copy, array, type_=array.type)

    def _checkpoint(self) -> None:
        call, tape, state = self._call, self.tape, self.state
        spared = list(map(self._copy, state.values))
        drops = call(op.gt, self.count, 0, type_=BOOL)  # the first segment keeps its tape
        self._set(self.base, call(select, drops, self.length, call(tape_length, tape)))
        mark = call(select, drops, self.mark, call(tape_mark, tape))
        call(cut_tape, tape, self.base, mark, *spared, type_=None)
        before, fills = call(tape_bytes, tape), []
        for var in state.names:
            self._save(var, var)
        for var, value in zip(state.values, spared, strict=True):
            self._save(self._copy(value), var)
        for var in state.contents:
            self._save(self._copy(var), old := Var(var.type))
            fills.append(make_call(op.setitem, (var, ..., old), None, self.loop.origin))
        self._set(self.mark, call(tape_mark, tape))
        here = self.loop.retrace.stop if isinstance(self.loop, gast.While) else self.index
        self._set(self.begin, call(op.add, here, int(self.falls)))
        self._save(self.begin, self.begin)
        self.restores += [*make_copies(self.homes.items(), self.loop.origin), *fills]
        self._set(self.length, call(tape_length, tape))
        self._set(self.count, call(op.add, self.count, 1))
        after = call(tape_bytes, tape)
        share = call(op.mul, call(op.sub, after, before), call(larger, self.count, _FEWEST_STATES))
        least = tape_budget() // _SEGMENTS_IN_BUDGET
        self._set(self.limit, call(op.add, after, call(larger, share, least)))
        for var, value in zip(state.values, spared, strict=True):
            self._set(var, self._copy(value))

    def forward(self, body: Block) -> Block:
        def check() -> None:
            size = self._call(tape_bytes, self.tape)
            self._when(self._call(op.gt, size, self.limit, type_=BOOL), self._checkpoint)

        def write() -> None:
            for var, home in self.homes.items():
                self._set(home, var)
            for var in (self.count, self.base, self.length, self.mark):
                self._set(var, 0)
            self._set(self.begin, max(self.begin.type.size.least or 0, 0))
            self._set(
                self.limit, self._call(op.add, self._call(tape_bytes, self.tape), tape_budget())
            )
            self.code.append(rebuilt(self.loop, [*self._written(check), *body]))

        return self._written(write)

    def _over(self, body: Block, *, backwards: bool) -> None:
        ends = (self.end, self.begin) if self.falls else (self.begin, self.end)
        span = Span(*ends, self.step, backwards != self.falls)
        self.code.append(make_for(self.index, span, body, self.loop.origin))

    def backward(self, forward: Block, backward: Block) -> Block:
        call, tape, number, mark = self._call, self.tape, Var(INT), Var(INT)

        def replay() -> None:
            self.code += self.restores
            self._set(self.base, call(tape_length, tape))
            self._over(
                copied([s for s in forward if not is_exit(s)], repeated=True), backwards=False
            )

        def step_back() -> None:
            self._set(self.end, self.begin)
            call(cut_tape, tape, self.base, mark, type_=None)
            self._when(call(op.lt, number, self.count, type_=BOOL), replay)

        def segment() -> None:
            is_later = call(op.gt, number, 0, type_=BOOL)
            # What the code after the loop has saved may still be in use, so it stays.
            self._set(mark, call(select, is_later, mark, call(tape_mark, tape)))
            self._when(is_later, step_back)
            is_first = call(op.eq, number, self.count, type_=BOOL)
            self._set(self.begin, call(select, is_first, self._ends()[0], self.begin))
            self._over(backward, backwards=True)

        def write() -> None:
            self._set(mark, 0)
            self._set(self.end, self._ends()[1])
            span = Span(0, call(op.add, self.count, 1))
            self.code.append(make_for(number, span, self._written(segment), self.loop.origin))

        return self._written(write)
