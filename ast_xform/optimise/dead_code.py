"""Remove statements that nobody can observe."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.trees import walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.chains import Version
from ast_xform.optimise.facts import ANYTHING, Effect
from ast_xform.optimise.syntax import is_docstring
from ast_xform.optimise.values import Values, def_use

_SIMPLE = (gast.Assign, gast.AugAssign, gast.AnnAssign, gast.Expr, gast.FunctionDef)


class DropDeadStores(Pass):
    """What may raise stays, and so does a store that decides how long an object lives.

    >>> DropDeadStores.show("def f(x): y = 2; z = y + 1; w = 1 / x; return x")
    def f(x):
        w = 1 / x
        return x
    """

    needs = def_use, Values
    reports_changes = True

    def prepare(self) -> None:
        flow = self.def_use
        # For each variable, the position from which it may hold an object whose release shows.
        self.plain_until = dict.fromkeys(flow.scope.tracked, len(flow.statements))
        for version, fact in self.values.versions.items():
            if not fact.is_plain and version.merges is None:
                stmt = version.stmt
                since = flow.start[(flow.loops[stmt] or [stmt])[0]] if stmt else 0
                self.plain_until[version.name] = min(self.plain_until[version.name], since)
        self.dead = {stmt for stmt in flow.statements if self._can_go(stmt)}
        if is_docstring(first := self.unit.tree.body[0]):
            self.dead.discard(first)
        pending = [v for stmt in flow.statements if stmt not in self.dead for v in self._read(stmt)]
        needed: set[Version] = set()
        while pending:
            if (version := pending.pop()) in needed:
                continue
            needed.add(version)
            if version.merges is not None:
                pending += [source for _, source in version.merges]
            elif version.stmt in self.dead:
                self.dead.remove(version.stmt)
                pending += self._read(version.stmt)

    def _read(self, stmt: Stmt) -> list[Version]:
        flow = self.def_use
        return [flow.version[node] for node in flow.reads[stmt] if node in flow.version]

    def _can_go(self, stmt: Stmt) -> bool:
        flow = self.def_use
        if not isinstance(stmt, _SIMPLE) or self.values[stmt].effect is not Effect.INERT:
            return False
        if isinstance(stmt, gast.FunctionDef) and not flow.made[stmt]:
            return False
        names = flow.made[stmt].keys()
        if not (flow.scope.captured.isdisjoint(names) and flow.scope.quoted.isdisjoint(names)):
            return False
        if all(flow.start[stmt] < self.plain_until[name] for name in names):
            return True
        # All that it holds must be held, for as long, by another variable.
        held = [] if isinstance(stmt, gast.FunctionDef) else flow.reads[stmt]
        lasts = all(self.values[node].is_plain or flow.is_assigned_once(node.id) for node in held)
        tracked = isinstance(stmt, gast.FunctionDef) or isinstance(stmt.value, gast.Lambda)
        tracked = tracked or all(
            node.id in flow.scope.tracked or self.values[node].path
            for node in walk([stmt])
            if isinstance(node, gast.Name)
        )
        alone = all(len(flow.assignments[name]) == 1 for name in names)
        return lasts and tracked and alone and names.isdisjoint(flow.scope.parameters)

    def statement(self, stmt: Stmt) -> Block:
        if stmt not in self.dead:
            return super().statement(stmt)
        facts = self.values.versions
        made = (facts.get(version, ANYTHING) for version in self.def_use.made[stmt].values())
        self.changed(self.values[stmt], *made)
        return []

    def block(self, stmts: Block) -> Block:
        kept = [stmt for stmt in stmts if not isinstance(stmt, gast.Pass)] or stmts[:1]
        if len(kept) < len(stmts):
            self.changed()
        return super().block(kept)

    def visit_If(self, node: Stmt) -> Any:
        self.generic_visit(node)
        is_empty = not node.orelse and all(isinstance(stmt, gast.Pass) for stmt in node.body)
        if is_empty and self.values[node].effect is Effect.INERT:
            self.changed(self.values[node])
            return None
        return node
