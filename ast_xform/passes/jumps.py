"""Turn `return`, `break` and `continue` into flags, so that every block runs to its end."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import gast

from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.quoting import quote
from ast_xform.frontend.trees import copy_tree

# No user can write these names.
RESULT, RETURNED = "·result", "·returned"
_DEEPEST_ELSE = 12


def is_synthetic(name: str) -> bool:
    return name.startswith("·")


@dataclass
class _Scope:
    """A function or a loop: the flag that skips the rest of its body, and that which ends it."""

    skip: str
    stop: str
    jumps: int = 0  # how many so far leave its body
    broken: bool = False
    raised_inside: set[str] = field(default_factory=set)  # the flags that its body may set


def placed_at(stmts: Block, model: Stmt) -> Block:
    for stmt in stmts:
        for node in gast.walk(stmt):
            if not hasattr(node, "origin"):
                node.origin = model.origin
    return stmts


def _set(flags: set[str], value: bool, model: Stmt) -> Block:
    return placed_at([quote(f"flag = {value}", flag=flag)[0] for flag in sorted(flags)], model)


def _unless(flag: str, body: Block, model: Stmt) -> Stmt:
    (guard,) = placed_at(quote("if flag: pass", flag=flag), model)
    guard.body, guard.orelse = [], body
    return guard


class LowerJumps(gast.NodeTransformer):
    """Each visit returns a block, and leaves in `self.ends` whether control never gets past it.

    for x in xs:                  for x in xs:
        if x < 0:                     stop = False
            break          ->         if x < 0: stop = True
        total += x                    else: total += x
                                      if stop: break
    """

    def __init__(self) -> None:
        self.scopes = [_Scope(RETURNED, RETURNED)]
        self.ends = False
        self.loops = 0

    def block(self, stmts: Block, depth: int = 0) -> Block:
        scope = self.scopes[-1]
        lowered: Block = []
        tail = lowered  # where the next statement goes
        self.ends = False
        for position, stmt in enumerate(stmts):
            jumps, rest = scope.jumps, stmts[position + 1 :] if _is_guard_clause(stmt) else []
            if rest and depth < _DEEPEST_ELSE:
                stmt.body, stmt.orelse = self.block(stmt.body), self.block(rest, depth + 1)
                tail.append(stmt)
                return lowered
            self.ends = False
            tail += self.visit(stmt)
            if self.ends:
                break
            if scope.jumps > jumps and position + 1 < len(stmts):
                guard = _unless(scope.skip, _set({scope.skip}, False, stmt), stmt)
                (tail if depth < _DEEPEST_ELSE else lowered).append(guard)
                tail, depth = guard.orelse, depth + 1
        return lowered

    def generic_visit(self, node: Stmt) -> Block:
        self.ends = isinstance(node, gast.Raise)
        return [node]

    def _jump(self, node: Stmt, scopes: list[_Scope], stops: bool) -> Block:
        flags = {scope.skip for scope in scopes} | {scope.stop for scope in scopes if stops}
        for scope in scopes:
            scope.jumps += 1
            scope.raised_inside |= flags
        self.ends = True
        return _set(flags, True, node)

    def visit_Return(self, node: Stmt) -> Block:
        (store,) = placed_at(quote("result = None", result=RESULT), node)
        store.value = node.value or store.value
        return [store, *self._jump(node, self.scopes, stops=True)]

    def visit_Break(self, node: Stmt) -> Block:
        self.scopes[-1].broken = True
        return self._jump(node, self.scopes[-1:], stops=True)

    def visit_Continue(self, node: Stmt) -> Block:
        return self._jump(node, self.scopes[-1:], stops=False)

    def visit_If(self, node: Stmt) -> Block:
        node.body = self.block(node.body)
        body_ends = self.ends
        node.orelse = self.block(node.orelse)
        self.ends &= body_ends
        return [node]

    def visit_With(self, node: Stmt) -> Block:
        node.body = self.block(node.body)
        return [node]

    def visit_For(self, node: Stmt) -> Block:
        self.loops += 1
        scope = _Scope(f"·skip{self.loops}", f"·stop{self.loops}")
        self.scopes.append(scope)
        body = self.block(node.body)
        self.scopes.pop()
        stops = scope.stop in scope.raised_inside
        node.body = _set(scope.raised_inside, False, node) + body
        if stops:
            node.body += placed_at(quote("if stop: break", stop=scope.stop), node)
        orelse, node.orelse = self.block(node.orelse), []
        endless = isinstance(node, gast.While) and getattr(node.test, "value", None) in (True, 1)
        self.ends = (self.ends or endless) and not scope.broken
        if stops:
            return [*_set({scope.stop}, False, node), node, _unless(scope.stop, orelse, node)]
        return [node, *orelse]

    visit_While = visit_For


class LowerAllJumps(LowerJumps):
    """Also looks inside `try` and `match`. A `finally` clause must have no jump out of it."""

    def visit_With(self, node: Stmt) -> Block:
        lowered = super().visit_With(node)
        self.ends = False  # the manager may swallow an exception
        return lowered

    def visit_Match(self, node: Stmt) -> Block:
        for case in node.cases:
            case.body = self.block(case.body)
        self.ends = False
        return [node]

    def visit_Try(self, node: Stmt) -> Block:
        scope = self.scopes[-1]
        jumps = scope.jumps
        node.body = self.block(node.body)
        left_early = scope.jumps > jumps
        cancelled = set(scope.raised_inside) if left_early else set()
        node.orelse = self.block(node.orelse)
        if left_early and node.orelse:
            node.orelse = [_unless(scope.skip, node.orelse, node)]
        for handler in node.handlers:  # an exception on the way out cancels the jump
            handler.body = _set(cancelled, False, node) + self.block(handler.body)
        node.finalbody = self.block(node.finalbody)
        self.ends = False
        return [node]

    visit_TryStar = visit_Try


def _is_guard_clause(stmt: Stmt) -> bool:
    jumps = (gast.Return, gast.Break, gast.Continue)
    return isinstance(stmt, gast.If) and not stmt.orelse and isinstance(stmt.body[-1], jumps)


def without_jumps(function: Any, lowering: type[LowerJumps] = LowerJumps) -> Any:
    """A copy of the function that leaves its result in `RESULT`."""
    function = copy_tree(function)
    body = [*function.body, *placed_at(quote("return None"), function)]
    function.body = _set({RETURNED}, False, function) + lowering().block(body)
    return function
