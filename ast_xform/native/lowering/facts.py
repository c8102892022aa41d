"""What lowering needs to know about a whole program."""

from __future__ import annotations

import operator as op
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_view, raises_on_values, reads_shape_only
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    COPY,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    ops,
    reads,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import indexed, items_of
from ast_xform.core.intrinsics import pop, push, require, throw
from ast_xform.core.marks import cut_tape
from ast_xform.native.lowering import tangents
from ast_xform.native.lowering.call_outs import is_call_out
from ast_xform.runtime.pairs import component


def _is_geometry(source: Op, var: Var) -> bool:
    """Whether an operand decides a shape, a position or an exception, and not just values."""
    if source.record.elementwise:
        return raises_on_values(source) or (
            not source.target.is_array and var.type.dtype.kind != "f"
        )
    if is_call_out(source):
        return True
    if source.fn is op.getitem or source.record.writes:
        return var in set(variables(source.args[1]))
    if source.fn is require:
        return True
    return not var.is_array and source.fn is not np.array and source.record is not COPY


class Facts:
    """`wanted` holds the variables whose values matter. Of the others, only shapes are checked."""

    def __init__(self, program: Program) -> None:
        self.memory = memory = Memory(program)
        self.flow = memory.flow
        self.widths = tangents.widths(program)
        self.pushed: dict[object, list[Any]] = defaultdict(list)
        needs: dict[Var, list[Var]] = defaultdict(list)
        wanted = [*variables(program.outputs), *memory.written_inputs()]
        for stmt in walk(program.body):
            source = stmt.op
            if not source or source.fn in (push, cut_tape):
                wanted += reads(stmt)
                if source and source.fn is push:
                    self.pushed[source.args[2]].append(source.args[1])
            elif source.fn is not throw:
                wanted += [var for var in source.reads if _is_geometry(source, var)]
                sinks = memory.aliases(source.args[0]) if source.record.writes else source.targets
                for sink in sinks:
                    needs[sink] += () if reads_shape_only(source) else source.reads
        self.wanted = closure(wanted, needs)
        self.last_read: dict[Var, int] = {}
        for stmt in walk(program.body):
            if stmt.op and not reads_shape_only(stmt.op):
                used = [var for var in stmt.op.reads if self.uses_value(stmt.op, var)]
                self.last_read |= dict.fromkeys(used, self.flow.start[stmt])
        self.last_read |= dict.fromkeys(variables(program.outputs), self.flow.last)

    def matters(self, source: Op) -> bool:
        if source.record.writes:
            return not self.wanted.isdisjoint(self.memory.aliases(source.args[0]))
        return source.fn in (push, cut_tape) or not self.wanted.isdisjoint(source.targets)

    def uses_value(self, source: Op, var: Var) -> bool:
        return self.matters(source) or (source.fn is not throw and _is_geometry(source, var))

    def owns_its_tape(self, loop: Stmt) -> bool:
        """Whether each iteration keeps arrays for the tape, and is done with them when it ends."""
        flow, memory = self.flow, self.memory
        roots = {
            root for var in variables(tuple(self.pushed.values())) for root in memory.roots(var)
        }
        aliases = {
            var for root in roots if flow.assigned_in(root, loop) for var in memory.aliases(root)
        }
        places = [stmt for var in aliases for stmt in flow.defs[var]]
        return bool(places) and all(flow.within(stmt, loop) for stmt in places)

    def is_triangular(self, loop: Stmt) -> bool:
        """Whether each iteration writes an element, and slices its array at the loop's index."""
        inside = list(ops(loop.body))
        elements = {
            use.args[0]
            for use in inside
            if use.record.writes and not indexed(*typed(use.args[:2])).shape
        }
        written = set().union(*map(self.memory.aliases, elements))
        return any(
            size and size.symbol and size.symbol[0] in assigns(loop)
            for use in inside
            if use.fn is op.getitem or use.record.writes
            if use.args[0] in written
            for item in items_of(use.args[1])
            if isinstance(item, slice)
            for size in (bound.type.size for bound in variables(item))
        )

    def is_dense(self, var: Var, assumed: frozenset[Var] = frozenset()) -> bool:
        """Whether an array is certainly in C order. All that a kernel allocates is."""
        if var in assumed or not self.flow.defs[var]:
            return var in assumed or bool(var.type.contiguous)
        for stmt in self.flow.defs[var]:
            made = stmt.op
            base = made.args[0]
            if made.fn is op.getitem and is_view(made):
                keeps_order = indexed(replace(base.type, contiguous=True), typed(made.args[1]))
                if not keeps_order.contiguous:  # type: ignore[union-attr]
                    return False
            elif made.fn in (np.transpose, np.broadcast_to, component):
                return False
            elif made.fn is np.reshape or not (is_view(made) or made.fn is pop):
                continue
            bases = self.pushed[made.args[2]] if made.fn is pop else [base]
            if not all(self.is_dense(other, assumed | {var}) for other in bases):
                return False
        return True
