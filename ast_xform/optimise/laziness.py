"""Do not build a list that is only iterated, where nobody can tell."""

from __future__ import annotations

import itertools

import gast

from ast_xform.analysis.scopes import bound_names, mentioned_names
from ast_xform.core.form import Stmt
from ast_xform.frontend.trees import recast, walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import REALS, Effect
from ast_xform.optimise.syntax import Node, is_load, preceding
from ast_xform.optimise.values import Values, def_use

_EXHAUST = (sum, min, max)
_STOP_EARLY = (any, all)


class MakeListsLazy(Pass):
    """Making the items must have no effect that could be seen out of turn.

    >>> MakeListsLazy.show("def f(n): return sum([k * k for k in range(n)])", n=int)
    def f(n):
        return sum(k * k for k in range(n))
    """

    needs = def_use, Values
    reports_changes = True

    def visit_For(self, node: Stmt) -> Stmt:
        flow = self.def_use
        self.generic_visit(node)
        span = flow.start[node], flow.end[node] + 1
        reads = [part for part in walk([self._source(node.iter)]) if part in flow.version]
        steady = not any(flow.assigned_between(part.id, *span) for part in reads)
        node.iter = self._replaced(node.iter, Effect.INERT if steady else None)
        return node

    def visit_comprehension(self, node: Node) -> Node:
        self.generic_visit(node)
        node.iter = self._lazy(node.iter, None)
        return node

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        callee = self.values[node.func]
        if len(node.args) != 1 or node.keywords:
            return node
        items = self.values[self._source(node.args[0])].items
        is_uniform = items is not None and len(items) == 1 and items <= REALS
        # Adding or comparing numbers of one class cannot raise before a later item would.
        exhausts = any(callee.value is fn for fn in _EXHAUST) and is_uniform
        if exhausts or (items and any(callee.value is fn for fn in _STOP_EARLY)):
            count = self.count
            node.args = [self._replaced(node.args[0], Effect.PURE if exhausts else Effect.INERT)]
            self.unit.assume([callee] * (self.count > count))
        return node

    def _source(self, node: Node) -> Node:
        """What a variable was given, if that was just before its only read; or else the node."""
        flow = self.def_use
        version = flow.version.get(node)
        if not (version and version.expression) or version.is_merged or len(version.reads) > 1:
            return node
        is_next = flow.start[self.stmt] == flow.start[version.stmt] + 1
        is_private = (
            version.name not in flow.scope.captured and version.name not in flow.scope.quoted
        )
        earlier, certain = preceding(self.stmt, node) or ([], False)
        is_first = certain and not any(self.values[part].effect for part in earlier)
        adjacent = is_next and flow.dominates(version.stmt, self.stmt)
        return version.expression if adjacent and is_private and is_first else node

    def _replaced(self, node: Node, allowed: Effect | None) -> Node:
        source = self._source(node)
        if source is node:
            return self._lazy(node, allowed)
        if node.id not in mentioned_names([source]):
            assignment: Stmt = self.def_use.version[node].stmt
            assignment.value = self._lazy(source, allowed)
        return node

    def _lazy(self, node: Node, allowed: Effect | None) -> Node:
        """An iterable of the same items. `allowed` is the effect that a generator may have."""
        values = self.values
        match node:
            case gast.Call(args=[source], keywords=[]) if self._copies_immutable(node):
                new = source
            case gast.BinOp(op=gast.Mult(), left=gast.List(elts=[item]), right=count):
                fits = values[count].within({int}) and not isinstance(item, gast.Starred)
                if not fits:
                    return node
                new = gast.Call(self.unit.spell(itertools.repeat), [item, count], [])
            case gast.BinOp(op=gast.Add()) if all(
                map(self._copies_immutable, (node.left, node.right))
            ):
                if values[node.left].kinds != values[node.right].kinds:
                    return node
                self.unit.assume([values[node.left], values[node.right]])
                new = gast.Call(
                    self.unit.spell(itertools.chain), [*node.left.args, *node.right.args], []
                )
            case gast.ListComp() if allowed is not None and self._can_wait(node, allowed):
                new = recast(node, gast.GeneratorExp)
            case _:
                return node
        self.changed(values[node])
        return new

    def _copies_immutable(self, node: Node) -> bool:
        match node:
            case gast.Call(args=[source], keywords=[]):
                callee = self.values[node.func]
                copies = not callee.effect and any(callee.value is cls for cls in (list, tuple))
                return copies and self.values[source].within({range, tuple, str})
        return False

    def _can_wait(self, node: Node, allowed: Effect) -> bool:
        """The first iterable is computed at once in either form, so only the rest matters."""
        values, (first, *rest) = self.values, node.generators
        if rest or first.is_async or not isinstance(first.target, gast.Name):
            return False
        later = [node.elt, *first.ifs]
        if not values[first.iter].within({range, tuple, str}):
            return False
        if any(values[part].effect > allowed or not values[part].is_scalar for part in later):
            return False
        own = bound_names([first.target])
        reads = [part for part in walk(later) if is_load(part) and part.id not in own]
        return all(part in self.def_use.version or values[part].path for part in reads) and all(
            values[part].is_scalar or values[part].path for part in reads
        )
