"""Remove statements that nobody can observe."""

from __future__ import annotations

from ast_xform.analysis.needs import Needs
from ast_xform.core.form import Block, Program, Stmt
from ast_xform.passes.base import Pass


class DropDeadCode(Pass):
    """A statement that may raise stays, even if its result is not read."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.needed = Needs(program).statements

    def block(self, stmts: Block) -> Block:
        return super().block([stmt for stmt in stmts if stmt in self.needed])

    def operation(self, stmt: Stmt) -> Block:
        return [stmt]
