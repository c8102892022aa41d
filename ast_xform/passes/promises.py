"""Checking, and then removing, the promises that an array is never written."""

from __future__ import annotations

from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Block, Program, Stmt
from ast_xform.core.types import NotStaticError
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import unchanged


class KeepPromises(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)

    def operation(self, stmt: Stmt) -> Block:
        if stmt.op.fn is not unchanged:
            return super().operation(stmt)
        (array,) = stmt.op.args
        if self.memory.written_after(array, self.memory.flow.start[stmt]):
            raise NotStaticError("an array is written that may be, or be in, another", stmt.origin)
        self.renamed[stmt.op.target] = self.current(array)
        return []
