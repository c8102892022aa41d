"""Which reads and writes of a variable may have been the last, at each of its uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import gast

from ast_xform.analysis.cfg import Dataflow, PythonCFG
from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, header, local_names
from ast_xform.core.form import Stmt
from ast_xform.optimise.syntax import Node, children, parameters


class Access(NamedTuple):
    variable: Hashable  # a name, or a name and the comprehension or the lambda that owns it
    writes: bool
    node: Node


Facts = frozenset[Access]


class LastAccesses(Dataflow[Access]):
    """For one function or class. `outer` holds the accesses that reach its definition."""

    backward = False

    def __init__(self, function: Node, outer: Facts = frozenset()) -> None:
        self.before: dict[Node, set[Access]] = defaultdict(set)
        self.inner: dict[Node, Facts] = {}  # each definition inside, with what reaches it
        self._owners: dict[str, Node] = {}
        facts = outer
        if hasattr(function, "args"):
            own = local_names(function)
            facts = frozenset(access for access in outer if access.variable not in own)
            facts = self._each(parameters(function), facts)
        super().__init__(PythonCFG(function.body), facts)

    def transfer(self, stmt: Stmt, facts: Facts) -> Facts:
        caught = [stmt.name] if isinstance(stmt, gast.ExceptHandler) else []
        return self._each([*header(stmt), *caught], facts)

    def _access(self, node: Node, name: str, writes: bool, facts: Facts) -> Facts:
        variable = (name, self._owners[name]) if name in self._owners else name
        earlier = [access for access in facts if access.variable == variable]
        self.before[node].update(earlier)
        replaced = (access for access in earlier if access.writes == writes)
        return facts.difference(replaced) | {Access(variable, writes, node)}

    def _each(self, nodes: Iterable[Node | None], facts: Facts) -> Facts:
        for node in filter(None, nodes):
            facts = self._run(node, facts)
        return facts

    def _until_any(self, nodes: Iterable[Node], facts: Facts) -> Facts:
        """Run the nodes in turn, perhaps stopping after any of them."""
        outcomes: Facts = frozenset()
        for node in nodes:
            outcomes |= (facts := self._run(node, facts))
        return outcomes

    def _run(self, node: Node, facts: Facts) -> Facts:
        """The facts after a node, whose parts run in Python's order."""
        match node:
            case gast.Name():
                return self._access(node, node.id, type(node.ctx) is not gast.Load, facts)
            case gast.Assign():
                return self._each([node.value, *node.targets], facts)
            case gast.AnnAssign() | gast.NamedExpr():
                return self._each([node.value, node.value and node.target], facts)
            case gast.AugAssign(target=gast.Name(id=name)):
                facts = self._run(node.value, self._access(node.target, name, False, facts))
                return self._rebound(node.target, name, facts)
            case gast.Dict():
                return self._each([x for pair in zip(node.keys, node.values) for x in pair], facts)
            case gast.BoolOp():
                return self._until_any(node.values, facts)
            case gast.Compare():
                return self._until_any(node.comparators, self._run(node.left, facts))
            case gast.IfExp():
                facts = self._run(node.test, facts)
                return self._run(node.body, facts) | self._run(node.orelse, facts)
            case gast.Assert():
                self._each([node.msg], facts := self._run(node.test, facts))
                return facts
            case gast.Lambda() | gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                return self._definition(node, facts)
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node, facts)
        facts = self._each(children(node), facts)
        if isinstance(node, gast.alias | gast.MatchAs | gast.MatchStar | gast.MatchMapping):
            for name in bound_names([node]) - bound_names(children(node)):
                facts = self._access(node, name, True, facts)
        return facts

    def _rebound(self, node: Node, name: str, facts: Facts) -> Facts:
        """Write a variable through the node that has just read it."""
        seen = set(self.before[node])
        facts = self._access(node, name, True, facts)
        self.before[node] = seen
        return facts

    def _definition(self, node: Node, facts: Facts) -> Facts:
        args = getattr(node, "args", None)
        eager = [*args.defaults, *args.kw_defaults] if args else [*node.bases, *node.keywords]
        facts = self._each([*getattr(node, "decorator_list", ()), *eager], facts)
        if not isinstance(node, gast.Lambda):
            self.inner[node] = facts = self._access(node, node.name, True, facts)
            return facts
        outer = self._owners
        self._owners = outer | {parameter.id: node for parameter in parameters(node)}
        self._each([*parameters(node), node.body], facts)
        self._owners = outer
        return facts

    def _comprehension(self, node: Node, facts: Facts) -> Facts:
        results = [node.key, node.value] if isinstance(node, gast.DictComp) else [node.elt]

        def loop(clauses: list[Node], facts: Facts) -> Facts:
            clause, *rest = clauses
            while True:
                after = self._run(clause.target, facts)
                skipped = self._until_any(clause.ifs, after)
                after = self._each(clause.ifs, after)
                after = (
                    loop(rest, self._run(rest[0].iter, after))
                    if rest
                    else self._each(results, after)
                )
                if after | skipped <= facts:
                    return facts
                facts |= after | skipped

        facts, outer = self._run(node.generators[0].iter, facts), self._owners
        self._owners = outer | dict.fromkeys(bound_names(c.target for c in node.generators), node)
        facts = loop(node.generators, facts)
        self._owners = outer
        return facts
