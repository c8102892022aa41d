"""Which temporaries are written inside the expression that uses them."""

from __future__ import annotations

import operator as op

import gast

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import is_pure, may_raise
from ast_xform.analysis.liveness import Live
from ast_xform.core.form import COPY, Block, Program, Stmt, Var, assigns, blocks, reads, walk
from ast_xform.core.intrinsics import pop, push
from ast_xform.runtime.arithmetic import extent

_LARGEST_EXPRESSION = 14  # operations
_TAPE = (push, pop)
_FARTHEST_USE = 60  # statements


def _is_trivial(stmt: Stmt) -> bool:
    """Whether it reads better repeated than named: `len(x)`, `i - 1`."""
    source = stmt.op
    is_step = source.fn in (op.add, op.sub) and type(source.args[1]) is int
    return source.fn is extent or (is_step and source.target.type.dtype.kind == "i")


class Nesting:
    """`inner[stmt][var]` is the statement to write in place of `var`; those are `absorbed`."""

    def __init__(self, program: Program) -> None:
        self.live = Live(program)
        self.inner: dict[Stmt, dict[Var, Stmt]] = {}
        self.absorbed: set[Stmt] = set()
        self._lengths(DefUse(program))
        self._block(program.body)

    def parts(self, stmt: Stmt) -> list[Stmt]:
        """The statement and all that is nested in it."""
        nested = self.inner.get(stmt, {}).values()
        return [stmt, *(part for inner in nested for part in self.parts(inner))]

    def reads(self, stmt: Stmt) -> list[Var]:
        parts = self.parts(stmt)
        return [var for part in parts for var in reads(part) if var not in self.inner.get(part, ())]

    def _lengths(self, flow: DefUse) -> None:
        """Write `len(x)` wherever it is used, if `x` is only ever one array."""
        for var in list(flow.defs):
            made = flow.definition(var)
            if made and made.fn is extent and not (var.label or var in flow.outputs):
                defs = flow.defs[made.args[0]]
                if len(defs) < 2 and not any(flow.loops[stmt] for stmt in defs):
                    self._absorb(flow.defs[var][0], flow.uses[var])

    def _absorb(self, stmt: Stmt, users: list[Stmt]) -> None:
        for user in users:
            self.inner.setdefault(user, {})[stmt.op.target] = stmt
            self.absorbed.add(stmt)

    def _block(self, block: Block) -> None:
        for k, stmt in enumerate(block):
            for inner in blocks(stmt):
                self._block(inner)
            if stmt.op and stmt.op.targets and not (stmt.op.unpacks or stmt in self.absorbed):
                self._absorb(stmt, self._users(stmt, block[k + 1 : k + 1 + _FARTHEST_USE]))

    def _users(self, stmt: Stmt, following: Block) -> list[Stmt]:
        """The statements that read this one's result, if it can be moved into them."""
        source, users, parts = stmt.op, [], self.parts(stmt)
        var, operands = source.target, set(self.reads(stmt))
        if source.fn is pop:
            is_undo = following and following[0].op and following[0].op.fn is op.setitem
            return (
                following[:1] if is_undo and not var.label and self._ends(var, following[0]) else []
            )
        if not is_pure(source) or (var.label and not self._is_renamed(var, following)):
            return []
        loads = any(v.is_array for part in parts for v in reads(part) if part.op.fn is not extent)
        is_ordered = loads or any(may_raise(part.op) for part in parts)
        for later in following:
            if count := reads(later).count(var):
                size = len(parts) + len(self.parts(later))
                is_header = not later.op
                is_repeated = isinstance(later, gast.While) or later in self.absorbed
                if is_repeated or size > _LARGEST_EXPRESSION:
                    return []
                users += [later] * count
                if self._ends(var, later):
                    return users if len(users) == 1 or _is_trivial(stmt) else []
                if is_header:
                    return []
            for crossed in walk([later]):
                is_barrier = crossed.op and not is_pure(crossed.op) and crossed.op.fn not in _TAPE
                reads_inside = crossed is not later and var in reads(crossed)
                if reads_inside or (is_ordered and is_barrier):
                    return []
                if var in assigns(crossed) or not operands.isdisjoint(assigns(crossed)):
                    return []
        return []

    def _is_renamed(self, var: Var, following: Block) -> bool:
        """Whether its only purpose is to be copied into a merge variable."""
        first = next((stmt for stmt in following if var in reads(stmt)), None)
        return bool(first and first.op and first.op.record is COPY and self._ends(var, first))

    def _ends(self, var: Var, stmt: Stmt) -> bool:
        if var in assigns(stmt):
            return True
        inside = any(var in reads(inner) for part in blocks(stmt) for inner in walk(part))
        return not inside and var not in self.live.after(stmt)
