"""Which statements must run for a program to give its outputs and have its effects."""

from __future__ import annotations

from collections.abc import Hashable

import gast

from ast_xform.analysis.cfg import CFG, MOST_TYPED_FACTS, Dataflow, updated
from ast_xform.analysis.effects import is_alias, may_raise, reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import (
    Block,
    Program,
    Stmt,
    Var,
    assigns,
    blocks,
    is_exit,
    reads,
    variables,
)
from ast_xform.core.intrinsics import new_tape


class Needs(Dataflow[Hashable]):
    """Liveness in which only needed statements read.

    A fact is a variable, or `(root,)` for the contents of a root that is written somewhere.
    """

    backward, most_facts = True, MOST_TYPED_FACTS

    def __init__(self, program: Program, memory: Memory | None = None) -> None:
        self.memory = memory or Memory(program)
        self.statements: set[Stmt] = set()
        self._parents: dict[Stmt, Stmt] = {}
        self._note_parents(program.body, None)
        visible = [*variables(program.outputs), *self.memory.written_inputs()]
        boundary = frozenset([*variables(program.outputs), *self._contents(visible)])
        super().__init__(CFG(program.body), boundary)

    def _note_parents(self, block: Block, parent: Stmt | None) -> None:
        for stmt in block:
            if parent:
                self._parents[stmt] = parent
            for inner in blocks(stmt):
                self._note_parents(inner, stmt)

    def _contents(self, arrays: list[Var] | tuple[Var, ...]) -> list[Hashable]:
        memory = self.memory
        written = [var for var in arrays if var.is_array and memory.is_written(var)]
        return [(root,) for var in written for root in memory.roots(var)]

    def _keep(self, stmt: Stmt) -> None:
        """A body that is needed makes its header read, and a loop's exit too."""
        self.statements.add(stmt)
        while (stmt := self._parents.get(stmt)) and stmt not in self.statements:
            self.statements.add(stmt)
            self.revisit(stmt)
            for exit_ in filter(is_exit, stmt.body):
                self.revisit(exit_)
                self.revisit(exit_.body[0])

    def _matters(self, stmt: Stmt, facts: frozenset[Hashable]) -> bool:
        if isinstance(stmt, gast.Break):
            return self._parents[self._parents[stmt]] in self.statements
        if not (op := stmt.op):
            return is_exit(stmt) and self._parents[stmt] in self.statements
        if op.record.writes:
            return may_raise(op) or not facts.isdisjoint(self._contents([op.args[0]]))
        observable = op.record.effect and op.fn is not new_tape
        return observable or not facts.isdisjoint(op.targets) or may_raise(op)

    def transfer(self, stmt: Stmt, facts: frozenset[Hashable]) -> frozenset[Hashable]:
        if stmt not in self.statements:
            if not self._matters(stmt, facts):
                return updated(facts, assigns(stmt), ())
            self._keep(stmt)
        loaded = used = reads(stmt)
        if (op := stmt.op) and (op.record.writes or reads_shape_only(op) or is_alias(op)):
            loaded = used[1:] if isinstance(op.args[0], Var) else used
        return updated(facts, assigns(stmt), [*used, *self._contents(loaded)])
