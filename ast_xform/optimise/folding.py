"""Put constants in place of what computes them, and take the branches that they decide."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.evaluation import parts
from ast_xform.core.form import Block, Stmt
from ast_xform.core.types import is_number
from ast_xform.frontend.quoting import constant, quote
from ast_xform.frontend.references import is_literal, is_singleton
from ast_xform.optimise.base import Pass
from ast_xform.optimise.syntax import Node, holds, is_load
from ast_xform.optimise.values import Values, def_use

_MOST_PARTS, _LONGEST_TEXT = 33, 200
# These decide what kind of function it is, or what a name means, even if they never run.
_DECLARATIONS = (gast.Yield, gast.YieldFrom, gast.Global, gast.Nonlocal)


def is_printable(value: Any) -> bool:
    """Whether a constant reads well, and costs nothing to make, when it is written out."""
    for count, part in enumerate(parts(value)):
        if type(part) in (str, bytes):
            fits = len(part) <= _LONGEST_TEXT
        elif type(part) in (int, complex):
            fits = is_literal(part) or (type(part) is int and is_literal(-part))
        else:
            fits = type(part) is tuple or is_singleton(part) or is_number(part)
        if not fits or count >= _MOST_PARTS:
            return False
    return True


class FoldConstants(Pass):
    """Fold and propagate constants. A negated literal becomes one constant, too.

    >>> FoldConstants.show('''
    ... def f(x):
    ...     n = math.sqrt(4.0) * -3
    ...     if n > 0:
    ...         n = 1 / 0
    ...     return x * n
    ... ''')
    def f(x):
        n = -6.0
        return x * -6.0
    """

    needs = def_use, Values
    reports_changes = True

    def block(self, stmts: Block) -> Block:
        if stmts and not isinstance(stmts[0], gast.stmt):  # handlers, or cases
            return super().block(stmts)
        kept = [s for s in stmts if s in self.values.reached or holds([s], _DECLARATIONS)]
        if len(kept) < len(stmts):
            self.changed()
        return super().block(kept)

    def visit(self, node: Node) -> Any:
        fact = self.values[node]
        if isinstance(node, gast.expr) and fact.is_constant and self._is_worth_folding(node):
            self.changed(fact)
            return constant(fact.value)
        return super().visit(node)

    def _is_worth_folding(self, node: Node) -> bool:
        if type(node) is gast.Constant or not is_printable(self.values[node].value):
            return False
        if type(getattr(node, "ctx", None)) in (gast.Store, gast.Del):
            return False
        if isinstance(node, gast.Attribute):  # `math.pi` reads best as it is
            return not self.values[node.value].path
        return not isinstance(node, gast.Name) or node in self.def_use.version

    def visit_Compare(self, node: Node) -> Node:
        if not any(isinstance(test, gast.Is | gast.IsNot) for test in node.ops):
            return self.generic_visit(node)
        node.left, *node.comparators = (
            part if self.values[part].has_value else self.visit(part)
            for part in (node.left, *node.comparators)
        )
        return node

    def visit_BoolOp(self, node: Node) -> Node:
        stop, kept = isinstance(node.op, gast.Or), []
        for part in node.values:
            truth = self.values.truth(self.values[part])
            if truth is None or part is node.values[-1]:
                kept.append(part)
                continue
            self.changed(self.values[part])
            if truth is stop:
                kept.append(part)
                break
        if holds([part for part in node.values if part not in kept], _DECLARATIONS):
            return node
        node.values = kept
        self.generic_visit(node)
        return node if len(kept) > 1 else node.values[0]

    def visit_IfExp(self, node: Node) -> Node:
        truth = self.values.truth(self.values[node.test])
        if truth is None or holds([node], _DECLARATIONS):
            return self.generic_visit(node)
        self.changed(self.values[node.test])
        return self.visit(node.body if truth else node.orelse)

    def visit_If(self, node: Stmt) -> Any:
        taken = self.values.decision(node)
        if taken is None or holds(node.orelse if taken else node.body, _DECLARATIONS):
            return self.generic_visit(node)
        self.changed()
        return self.block(node.body if taken else node.orelse)

    def visit_While(self, node: Stmt) -> Any:
        if self.values.decision(node) is not False or holds(node.body, _DECLARATIONS):
            return self.generic_visit(node)
        self.changed()
        return self.block(node.orelse)

    visit_For = visit_While

    def visit_Assert(self, node: Stmt) -> Any:
        if not self.values.truth(self.values[node.test]) or holds([node], _DECLARATIONS):
            return self.generic_visit(node)
        self.changed(self.values[node.test])
        return None

    def visit_Expr(self, node: Stmt) -> Stmt:
        is_constant = self.values[node.value].is_constant  # it must not become a docstring
        return node if is_constant else self.generic_visit(node)

    def visit_AugAssign(self, node: Stmt) -> Any:
        version = self.def_use.made[node].get(getattr(node.target, "id", ""))
        fact = self.values.versions.get(version) if version else None
        if not (fact and fact.is_constant and is_printable(fact.value)) or self.values[node].effect:
            return self.generic_visit(node)
        self.changed(fact, self.values[node])
        return quote("target = value", target=node.target, value=constant(fact.value))


class PropagateCopies(Pass):
    """Read a variable in place of its copy.

    >>> PropagateCopies.show("def f(x): y = x; return y + 1")
    def f(x):
        y = x
        return x + 1
    """

    needs = (def_use,)
    reports_changes = True

    def visit_Name(self, node: Node) -> Node:
        flow = self.def_use
        version = flow.version.get(node)
        source = version.expression if version and is_load(node) else None
        if source is None or not is_load(source) or source not in flow.version:
            return node
        assert version
        if flow.unchanged(source.id, version.stmt, flow.owner[node]):
            node.id = source.id
            self.changed()
        return node
