"""The base of passes over the core form."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.core.form import Block, Program, Stmt, Var, blocks, make_op, rebuilt, substitute


class Pass(gast.NodeTransformer):  # type: ignore[misc]
    """Each visit returns the block that replaces a statement.

    Variables entered in `renamed` are replaced in every later statement.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.renamed: dict[Var, Any] = {}

    @classmethod
    def run(cls, program: Program) -> Program:
        return cls(program).result()

    def result(self) -> Program:
        body = self.block(self.program.body)
        return Program(body, substitute(self.program.outputs, self.current))

    def current(self, var: Var) -> Any:
        return self.renamed.get(var, var)

    def block(self, stmts: Block) -> Block:
        return [new for stmt in stmts for new in self.visit(stmt)]

    def operation(self, stmt: Stmt) -> Block:
        if any(var in self.renamed for var in stmt.op.reads):
            new = make_op(stmt.op.with_operands(self.current), stmt.origin)
            new.reverses = stmt.reverses
            return [new]
        return [stmt]

    def compound(self, stmt: Stmt) -> Block:
        return [rebuilt(stmt, *map(self.block, blocks(stmt)), change=self.current)]

    def visit_Assign(self, node: Stmt) -> Block:
        return self.operation(node)

    def visit_If(self, node: Stmt) -> Block:
        return self.compound(node)

    def visit_Break(self, node: Stmt) -> Block:
        return [node]

    visit_Expr = visit_Assign
    visit_For = visit_While = visit_With = visit_If
