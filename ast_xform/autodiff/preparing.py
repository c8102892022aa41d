"""What the forward sweep needs besides the user's own statements."""

from __future__ import annotations

import operator as op

import gast
import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import (
    Block,
    Op,
    Program,
    Span,
    Stmt,
    Var,
    is_exit,
    make_call,
    make_copy,
    make_op,
    rebuilt,
)
from ast_xform.core.types import INT, NotStaticError
from ast_xform.passes.base import Pass


def named_after(derivative: Var, var: Var) -> Var:
    derivative.label = derivative.label or (var.label and f"d{var.label}")
    derivative.hint = f"d{var.label or var.hint or 'tmp'}"
    return derivative


class MeasureLoops(Pass):
    """Give each loop a `retrace`: the span that revisits, backward, the iterations that ran.

    Only a `while` loop and one that can be left early must record how far they got.
    """

    def compound(self, stmt: Stmt) -> Block:
        (loop,) = super().compound(stmt)
        origin = stmt.origin
        if isinstance(loop, gast.While):
            count, more = Var(INT, "trips"), Var(INT)
            tally = [make_call(op.add, (count, 1), more, origin), make_copy(count, more, origin)]
            loop = rebuilt(loop, [*loop.body, *tally])
            loop.retrace = Span(0, count)
            return [make_copy(count, 0, origin), loop]
        if not isinstance(loop, gast.For):
            return [loop]
        span, index = loop.span, loop.target.var
        if not (loop.body and is_exit(loop.body[-1])):
            loop.retrace = span._replace(backwards=not span.backwards)
            return [loop]
        reached, after = Var(INT, "reached"), Var(INT)
        mark = [make_call(op.add, (index, 0 if span.backwards else span.step), after, origin)]
        loop = rebuilt(
            loop, [*loop.body[:-1], *mark, make_copy(reached, after, origin), loop.body[-1]]
        )
        if span.backwards:
            loop.retrace = Span(reached, span.stop, span.step)
        else:
            loop.retrace = Span(span.start, reached, span.step, backwards=True)
        return [make_copy(reached, span.stop if span.backwards else span.start, origin), loop]


class MirrorShadows(Pass):
    """Give arrays that see each other's writes a shadow, of which each view has the same view.

        work = np.sin(m)            dwork = np.zeros_like(work)
        row = work[1]               drow = dwork[1]

    Other arrays need none: their derivatives flow backward as values do.
    """

    def __init__(self, memory: Memory, shared: set[Var]) -> None:
        super().__init__(memory.program)
        self.flow = memory.flow
        self.stand_ins: dict[Stmt, Stmt] = {}  # a statement is reversed once its shadows exist
        self.shadows = {var: named_after(Var(var.type), var) for var in sorted(shared, key=hash)}

    def result(self) -> Program:
        inputs = [var for var in self.shadows if not self.flow.defs[var]]
        program = super().result()
        return Program(
            [*(self._zeros(var, None) for var in inputs), *program.body], program.outputs
        )

    def _zeros(self, var: Var, stmt: Stmt | None) -> Stmt:
        return make_call(np.zeros_like, (var,), self.shadows[var], stmt and stmt.origin)

    def operation(self, stmt: Stmt) -> Block:
        source = stmt.op
        mirrored = [var for var in source.targets if var in self.shadows]
        if not (mirrored and is_view(source) and source.args[0] in self.shadows):
            block = [stmt, *(self._zeros(var, stmt) for var in mirrored)]
            self.stand_ins[block[-1]] = stmt
            return block
        base = source.args[0]
        if source.fn is np.broadcast_to:
            raise NotStaticError("memory is written while a broadcast view of it is in use")
        args, target = (self.shadows[base], *source.args[1:]), self.shadows[source.target]
        view = Op(source.record, args, source.keywords, (target,), derived=True)
        return [stmt, make_op(view, stmt.origin)]
