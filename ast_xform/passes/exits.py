"""Moving the arithmetic that is done on the way out of a loop to after the loop.

    for n in range(limit):                for n in range(limit):
        ...                                   ...
        if escaped:                           left, last = escaped, n
            result = math.log(n)              if escaped: break
            break                         if left: result = math.log(last)

Members of a batch leave at different times, and can then do that arithmetic together.
"""

from __future__ import annotations

import gast

from ast_xform.analysis.defuse import DefUse
from ast_xform.core.form import (
    COPY,
    Block,
    Program,
    Stmt,
    Var,
    is_exit,
    is_loop,
    make_copy,
    make_if,
    rebuilt,
)
from ast_xform.core.types import BOOL, sample, with_symbols
from ast_xform.passes.base import Pass


def _copies(block: Block) -> dict[Var, Stmt]:
    return {stmt.op.target: stmt for stmt in block if stmt.op and stmt.op.record is COPY}


def _leaves(loop: Stmt, test: Var) -> bool:
    """Whether the loop ends after an iteration in which the test holds."""
    if isinstance(loop, gast.For):
        return any(is_exit(stmt) and stmt.test.var is test for stmt in loop.body)
    going = _copies(loop.body).get(loop.test.var)
    branches = (stmt for stmt in loop.body if isinstance(stmt, gast.If) and stmt.test.var is test)
    stops = (_copies(stmt.body).get(going and going.op.args[0]) for stmt in branches)  # type: ignore[arg-type]
    return any(stop and stop.op.args[0] is False for stop in stops)


class SinkExits(Pass):
    """For the given `loops`. The result must be specialised again."""

    def __init__(self, program: Program, loops: set[Stmt]) -> None:
        super().__init__(program)
        self.flow, self.loops = DefUse(program), loops
        self.dropped: set[Stmt] = set()

    def statement(self, stmt: Stmt) -> Block:
        return [] if stmt in self.dropped else super().statement(stmt)

    def _results(self, loop: Stmt, branch: Stmt) -> dict[Var, Block]:
        """The carried numbers that only the branch sets, with the three copies that pass each."""
        flow, found, others = self.flow, {}, _copies(branch.orelse)
        for var, end in _copies(loop.body).items():
            merged = end.op.args[0]
            given = _copies(branch.body).get(merged) if isinstance(merged, Var) else None
            read = [stmt for stmt in flow.uses[var] if flow.within(stmt, loop)]
            if (
                given
                and flow.used_once(merged)
                and read == [others.get(merged)]
                and not var.is_array
            ):
                found[var] = [given, others[merged], end]
        return found

    def _flag(self, loop: Stmt, test: Var) -> Var | None:
        """A variable that already says whether the test has held."""
        flags = (var for var, end in _copies(loop.body).items() if end.op.args[0] is test)
        return next((var for var in flags if self.flow.defs[var][0].op.args[0] is False), None)

    def compound(self, stmt: Stmt) -> Block:
        if not (stmt in self.loops and is_loop(stmt)):
            return super().compound(stmt)
        flow, origin = self.flow, stmt.origin
        for branch in stmt.body:
            if (
                not isinstance(branch, gast.If)
                or is_exit(branch)
                or not _leaves(stmt, branch.test.var)
            ):
                continue
            results = self._results(stmt, branch)
            work = [inner for inner in branch.body if inner not in _copies(branch.body).values()]
            moved = {*work, *(copies[0] for copies in results.values())}
            uses = [inner.op for inner in work]
            is_arithmetic = all(
                use and use.record.elementwise and not any(var.is_array for var in use.reads)
                for use in uses
            )
            if not (work and is_arithmetic and all({*flow.uses[u.target]} <= moved for u in uses)):
                continue
            read = [var for inner in branch.body if inner in moved for var in inner.op.reads]
            last = {
                var: Var(with_symbols(var.type, None), var.label and f"last_{var.label}")
                for var in read
                if flow.assigned_in(var, stmt) and not flow.assigned_in(var, branch)
            }
            if not (left := self._flag(stmt, branch.test.var)):
                last[branch.test.var] = left = Var(BOOL, "left")
            self.dropped |= moved | {copy for copies in results.values() for copy in copies}
            at = stmt.body.index(branch)
            notes = [make_copy(new, old, origin) for old, new in last.items()]
            body = [*self.block(stmt.body[:at]), *notes, *self.block(stmt.body[at:])]
            ends = [make_copy(v, copies[0].op.args[0], origin) for v, copies in results.items()]
            after = Pass(Program([*work, *ends], ()))
            after.renamed = dict(last)
            before = [make_copy(v, type(sample(v.type))(0), origin) for v in last.values()]
            return [*before, rebuilt(stmt, body), make_if(left, after.result().body, [], origin)]
        return super().compound(stmt)
