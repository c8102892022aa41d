"""Compute each value once: common subexpressions, and those that a loop does not change.

Only operations on values of known classes qualify, since any other may be overloaded.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.evaluation import exact_key
from ast_xform.core.form import Block, Stmt
from ast_xform.core.records import lookup
from ast_xform.frontend.quoting import name, quote
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import Effect
from ast_xform.optimise.syntax import Node, children, eager_nodes, is_load, operands, preceding
from ast_xform.optimise.values import Values, def_use

_OPERATIONS = (gast.BinOp, gast.UnaryOp, gast.Call, gast.Compare)


def _is_worth_a_name(node: Node) -> bool:
    """Not `-x`, `i - 1` or `i < n`, which cost what a variable would."""
    match node:
        case gast.Call(args=[gast.Constant()]):  # each `float("nan")` is meant to be a new object
            return False
        case gast.UnaryOp(operand=gast.Name() | gast.Constant()):
            return False
        case gast.BinOp(op=gast.Add() | gast.Sub(), left=gast.Name(), right=gast.Constant()):
            return False
        case gast.Compare(left=gast.Name(), comparators=[gast.Name() | gast.Constant()]):
            return False
    return isinstance(node, _OPERATIONS)


class _Term(NamedTuple):
    number: int  # equal for equal operations on the same versions
    reads_memory: bool


class _Redundancy(Pass):
    needs = def_use, Values
    reports_changes = True

    def prepare(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._terms: dict[Node, _Term | None] = {}

    def term(self, node: Node) -> _Term | None:
        if node not in self._terms:
            self._terms[node] = self._new_term(node)
        return self._terms[node]

    def _new_term(self, node: Node) -> _Term | None:
        fact, parts = self.values[node], []
        key: Any
        if isinstance(node, gast.expr) and fact.effect > Effect.PURE:
            return None
        if isinstance(node, gast.Constant):
            key = exact_key(node.value)
        elif fact.path:
            key = fact.path
        elif isinstance(node, gast.Name):
            if not (key := self.def_use.version.get(node)):
                return None
        elif isinstance(node, gast.NamedExpr | gast.Lambda | gast.ListComp):
            return None
        else:
            parts = [self.term(part) for part in children(node)]
            if None in parts:
                return None
            labels = [getattr(node, field, None) for field in ("attr", "arg")]
            bounds = [getattr(node, field, None) is None for field in ("lower", "upper")]
            key = type(node), *labels, *bounds, *parts
        is_steady = not isinstance(node, gast.expr) or fact.is_scalar or bool(fact.path)
        reads_memory = not is_steady or any(part and part.reads_memory for part in parts)
        return _Term(self._numbers.setdefault(key, len(self._numbers)), reads_memory)


class ShareSubexpressions(_Redundancy):
    """Name a value that is computed again. An array is shared only where it is just an operand.

    >>> ShareSubexpressions.show("def f(x, y): return x * y / math.exp(x * y)", x=float, y=float)
    def f(x, y):
        common = x * y
        return common / math.exp(common)
    """

    def prepare(self) -> None:
        super().prepare()
        self.first: dict[int, tuple[Stmt, Node]] = {}
        self.repeats: dict[Node, Node] = {}  # to the first occurrence
        self.names: dict[Node, str] = {}
        self.leading: set[Node] = set()  # first occurrences that nothing visible precedes
        self.names_inside: set[Stmt] = set()  # statements that have been given a `:=`
        self.lifted: dict[Stmt, Block] = defaultdict(list)
        self.holders: dict[Node, str] = {}  # expressions whose value a variable keeps
        for stmt in self.def_use.statements:
            for variable, version in self.def_use.made[stmt].items():
                if version.expression and len(self.def_use.assignments[variable]) == 1:
                    self.holders[version.expression] = variable
            if not isinstance(stmt, gast.While) and stmt in self.values.reached:
                self._search(stmt, stmt, True, False, Effect.INERT)
        for first in self.repeats.values():
            self.names[first] = (
                self.names.get(first) or self.holders.get(first) or self.unit.fresh("common")
            )
        if any(term.reads_memory for term in map(self.term, self.names) if term):
            self.unit.assume(map(self.values.__getitem__, self.def_use.statements))  # none writes

    def _search(
        self, stmt: Stmt, node: Node, certain: bool, consumed: bool, so_far: Effect
    ) -> None:
        """`so_far` is the effect of all that the statement has done before this node."""
        fact = self.values[node]
        is_data = fact.is_scalar or fact.is_numeric
        term = self.term(node) if is_data and _is_worth_a_name(node) else None
        first = self.first.get(term.number) if term else None
        can_share = fact.is_scalar or consumed
        if term and first and can_share and self._is_available(first[0], stmt, term, so_far):
            self.repeats[node] = first[1]
            return
        if isinstance(node, gast.JoinedStr | gast.GeneratorExp | gast.ListComp | gast.AnnAssign):
            return
        if isinstance(node, gast.SetComp | gast.DictComp | gast.pattern):
            return
        if term and certain and not so_far:
            self.leading.add(node)
        parts, count = operands(node)
        consumes = self._consumes(node)
        certain_parts = 0 if isinstance(node, gast.Dict) else count  # it is visited out of order
        for index, part in enumerate(parts):
            self._search(stmt, part, certain and index < certain_parts, consumes, so_far)
            tested = index + 1 >= count and count < len(parts) and not self.values[part].is_plain
            so_far = max(so_far, Effect.OVERLOADED if tested else self.values[part].effect)
        if term and certain:
            self.first[term.number] = stmt, node

    def _consumes(self, node: Node) -> bool:
        """Whether the operands are only read, and the result holds none of them."""
        if not isinstance(node, _OPERATIONS) or self.values[node].effect > Effect.PURE:
            return False
        if isinstance(node, gast.Compare):
            return not any(isinstance(test, gast.Is | gast.IsNot) for test in node.ops)
        record = lookup(self.values[node.func].value) if isinstance(node, gast.Call) else None
        return not isinstance(node, gast.Call) or bool(
            record and record.signature and not record.view
        )

    def _is_available(self, first: Stmt, stmt: Stmt, term: _Term, so_far: Effect) -> bool:
        flow = self.def_use
        if first is not stmt and not flow.dominates(first, stmt):
            return False
        if not term.reads_memory:
            return True
        writes = self.values.positions(Effect.OVERLOADED, *flow.span(first, stmt))
        return so_far <= Effect.PURE and next(writes, None) is None

    def statement(self, stmt: Stmt) -> Block:
        new = super().statement(stmt)
        return [*self.lifted.pop(stmt, []), *new]

    def visit(self, node: Node) -> Any:
        if node in self.repeats:
            self.changed(self.values[node])
            return name(self.names[self.repeats[node]])
        if node not in self.names or node in self.holders:
            return super().visit(node)
        stmt, variable = self.stmt, self.names[node]
        comes_first, node = node in self.leading, super().visit(node)
        if not comes_first or stmt in self.names_inside:
            self.names_inside.add(stmt)
            return gast.NamedExpr(name(variable, store=True), node)
        self.lifted[stmt] += quote("variable = value", variable=variable, value=node)
        return name(variable)


class HoistInvariants(_Redundancy):
    """Move arithmetic on Python numbers out of a loop that changes none of its operands.

    What may raise moves only if it is the first thing that a loop over a range does.

    >>> HoistInvariants.show('''
    ... def f(xs, a):
    ...     for x in xs:
    ...         print(x + a * a)
    ... ''', a=float)
    def f(xs, a):
        invariant = a * a
        for x in xs:
            print(x + invariant)
    """

    def prepare(self) -> None:
        super().prepare()
        self.moved: dict[Stmt, Block] = defaultdict(list)  # by loop
        self.names: dict[tuple[Stmt, int], str] = {}

    def statement(self, stmt: Stmt) -> Block:
        new = super().statement(stmt)
        return [*self.moved.pop(stmt, []), *new]

    def visit(self, node: Node) -> Any:
        fact = self.values[node]
        term = self.term(node) if fact.is_scalar and _is_worth_a_name(node) else None
        loop = self._outermost_loop(node) if term and not term.reads_memory else None
        if not (term and loop):
            return super().visit(node)
        if (loop, term.number) not in self.names:
            self.names[loop, term.number] = variable = self.unit.fresh("invariant")
            moved = quote("variable = value", variable=variable, value=node)
            if fact.effect:
                self.unit.assume([self.values[loop.iter]])
                moved = [gast.If(copy_tree(loop.iter), moved, [])]
            self.moved[loop] += moved
        self.changed(fact)
        return name(self.names[loop, term.number])

    def _outermost_loop(self, node: Node) -> Stmt | None:
        flow, stmt, found = self.def_use, self.stmt, None
        reads = {part.id for part in eager_nodes(node) if is_load(part) and part in flow.version}
        for loop in reversed(flow.loops.get(stmt, ())):
            span = flow.start[loop], flow.end[loop] + 1
            if any(flow.assigned_between(variable, *span) for variable in reads):
                break
            if self.values[node].effect:
                return loop if self._runs_first(node, loop) else None
            found = loop
        return found

    def _runs_first(self, node: Node, loop: Stmt) -> bool:
        if self.in_try or not isinstance(loop, gast.For) or loop.body[0] is not self.stmt:
            return False
        source, found = self.values[loop.iter], preceding(self.stmt, node)
        if not (source.within({range}) and source.effect <= Effect.PURE and found and found[1]):
            return False
        is_seen = not self.def_use.scope.captured.isdisjoint(
            self.def_use.made[self.def_use.cfg.binds[loop]]
        )
        binds = self.values[self.def_use.cfg.binds[loop]]
        return not (is_seen or binds.effect or any(self.values[part].effect for part in found[0]))
