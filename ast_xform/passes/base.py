"""The bases of passes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import gast

from ast_xform.core.form import Block, Program, Stmt, Var, blocks, make_op, rebuilt, substitute


class Rewriter(gast.NodeTransformer):
    """The base of every pass. The visit of a statement returns the block that replaces it."""

    def block(self, stmts: Block) -> Block:
        return [new for stmt in stmts for new in self.statement(stmt)]

    def statement(self, stmt: Stmt) -> Block:
        return self.visit(stmt)


class Pass(Rewriter):
    """For the core form. Variables entered in `renamed` are replaced in every later statement."""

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

    def operation(self, stmt: Stmt) -> Block:
        if any(var in self.renamed for var in (*stmt.op.reads, *stmt.op.targets)):
            targets = tuple(map(self.current, stmt.op.targets))
            new = make_op(
                replace(stmt.op.with_operands(self.current), targets=targets), stmt.origin
            )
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
