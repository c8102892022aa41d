"""Variables whose current value may still be read."""

from __future__ import annotations

from typing import TypeVar

import gast

from ast_xform.analysis.cfg import CFG, MOST_TYPED_FACTS, Dataflow, updated
from ast_xform.analysis.scopes import bound_names, header_names
from ast_xform.core.form import Program, Stmt, Var, assigns, reads, variables

V = TypeVar("V", str, Var)


class _Live(Dataflow[V]):
    backward = True

    def before(self, stmt: Stmt) -> frozenset[V]:
        return self.leaving[stmt]

    def after(self, stmt: Stmt) -> frozenset[V]:
        """Live once the whole statement, with its blocks, has ended."""
        return self.leaving[self.cfg.following[stmt]]


class LiveNames(_Live[str]):
    """For the user's own statements."""

    def transfer(self, stmt: Stmt, facts: frozenset[str]) -> frozenset[str]:
        read, rebound = header_names(stmt)
        if isinstance(stmt, gast.For):  # only the way into the body binds the target
            return (facts - bound_names([stmt.target])) | self.after(stmt) | read
        return (facts - rebound) | read


class Live(_Live[Var]):
    """For the core form. `a[i] = v` reads `a` and rebinds nothing."""

    most_facts = MOST_TYPED_FACTS

    def __init__(self, program: Program) -> None:
        super().__init__(CFG(program.body), frozenset(variables(program.outputs)))

    def transfer(self, stmt: Stmt, facts: frozenset[Var]) -> frozenset[Var]:
        return updated(facts, assigns(stmt), reads(stmt))
