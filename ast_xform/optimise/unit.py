"""One function on its way through the passes."""

from __future__ import annotations

import types
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import gast

from ast_xform.analysis.evaluation import Budget
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant
from ast_xform.optimise.facts import Fact
from ast_xform.optimise.outside import Outside, path_node
from ast_xform.optimise.syntax import SUSPENSIONS, Node, eager_nodes

A = TypeVar("A")
_STEPS = 400_000  # for running the user's functions


class Unit:
    """The tree, the module that is growing around it, and all that has been assumed.

    The unit of an inner function shares everything but the tree with that of the outermost.
    """

    def __init__(self, fn: types.FunctionType, tree: Node) -> None:
        self.fn, self.tree, self.root = fn, tree, self
        used, bound = identifiers([tree.args, *tree.body])
        self.names = Names({*used, *fn.__code__.co_freevars, tree.name})
        self.outside = Outside(fn, tree, bound)
        self.helpers: list[Node] = []  # the module's other functions
        self.pinned: dict[str, Any] = {}  # the objects that the guard compares with
        self.assumed: set[str] = set()  # paths
        self.hints: dict[str, Fact] = {}  # for parameters
        self.changes: Counter[str] = Counter()  # by the name of the pass or the rule
        self.budget = Budget(_STEPS)
        self.trials: dict[object, Fact | None] = {}
        self._bound = bound
        self._analyses: dict[Callable[[Unit], Any], Any] = {}

    def inner(self, tree: Node) -> Unit:
        unit = object.__new__(Unit)
        vars(unit).update(vars(self), tree=tree, hints={}, _analyses={})
        return unit

    @property
    def suspends(self) -> bool:
        if isinstance(self.tree, gast.AsyncFunctionDef):
            return True
        nodes = (node for stmt in self.tree.body for node in eager_nodes(stmt))
        return any(isinstance(node, SUSPENSIONS) for node in nodes)

    @property
    def can_be_guarded(self) -> bool:
        """An asynchronous generator cannot hand its work over to the original."""
        root = self.root.tree
        nodes = (node for stmt in root.body for node in eager_nodes(stmt))
        is_async = isinstance(root, gast.AsyncFunctionDef)
        return not (is_async and any(isinstance(node, gast.Yield) for node in nodes))

    def analysis(self, kind: Callable[[Unit], A]) -> A:
        """The result of an analysis, which is kept until the tree changes."""
        if kind not in self._analyses:
            self._analyses[kind] = kind(self)
        return self._analyses[kind]

    def invalidate(self) -> None:
        self._analyses.clear()

    def assume(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self.assumed |= fact.given

    def fresh(self, hint: str) -> str:
        self.names.taken |= self.outside.roots
        name = self.names.fresh(hint)
        self._bound.add(name)
        return name

    def pin(self, hint: str, value: Any) -> str:
        """A name in the generated module for this very object."""
        alias = next((name for name, other in self.pinned.items() if other is value), None)
        self.pinned[alias := alias or self.fresh(hint)] = value
        return alias

    def spell(self, value: Any) -> Node:
        """An expression for an object: by the function's own name for its module, if it has one."""
        if self.can_be_guarded and (fact := self.outside.spelling(value)):
            self.assume([fact])
            return path_node(str(fact.path))
        return constant(value)
