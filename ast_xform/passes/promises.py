"""Checking, and then removing, the promises that an array is never written."""

from __future__ import annotations

from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Block, Program, Stmt
from ast_xform.core.intrinsics import unchanged
from ast_xform.core.types import NotStaticError
from ast_xform.passes.base import Pass


class KeepPromises(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)

    def operation(self, stmt: Stmt) -> Block:
        if stmt.op.fn is not unchanged:
            return super().operation(stmt)
        (array,) = stmt.op.args
        if self.memory.written_after(array, self.memory.flow.start[stmt]):
            raise NotStaticError("an array in a list of unknown length is written", stmt.origin)
        self.renamed[stmt.op.target] = self.current(array)
        return []
