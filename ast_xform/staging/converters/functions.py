"""Make a function's own code safe to move into inner functions."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import FUNCTIONS, own_nodes
from ast_xform.frontend.quoting import name
from ast_xform.staging.converters.base import SUSPENSIONS, Converter


class Functions(Converter):
    """`super()` names its class and instance, and `x: int = 0` becomes `x = 0`."""

    receiver: str | None = None
    in_class = False

    def visit_FunctionDef(self, node: Any) -> Any:
        outer = self.receiver, self.in_class
        positional = [*node.args.posonlyargs, *node.args.args]
        self.receiver, self.in_class = positional[0].id if positional else None, False
        self.generic_visit(node)
        self.receiver, self.in_class = outer
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: Any) -> Any:
        outer, self.in_class = self.in_class, True
        self.generic_visit(node)
        self.in_class = outer
        return node

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        is_super = getattr(node.func, "id", None) == "super"
        if is_super and self.receiver and not (node.args or node.keywords):
            node.args = [name("__class__"), name(self.receiver)]
        return node

    def visit_AnnAssign(self, node: Any) -> Any:
        self.generic_visit(node)
        if self.in_class or node.value is None:
            return node
        return gast.Assign([node.target], node.value, None)


def has_movable_blocks(function: Any) -> bool:
    """Generators and coroutines suspend their frame; a jump out of `finally` ends an exception."""
    if isinstance(function, gast.AsyncFunctionDef):
        return False
    nodes = list(own_nodes(function.body))
    finals = [node.finalbody for node in nodes if isinstance(node, (gast.Try, gast.TryStar))]
    return not any(isinstance(node, SUSPENSIONS) for node in nodes) and not any(
        _leaves(stmt, in_loop=False) for block in finals for stmt in block
    )


def _leaves(node: Any, in_loop: bool) -> bool:
    if isinstance(node, (gast.Return, gast.Break, gast.Continue)):
        return isinstance(node, gast.Return) or not in_loop
    if isinstance(node, FUNCTIONS):
        return False
    body = node.body if isinstance(node, (gast.For, gast.While)) else ()
    return any(_leaves(child, in_loop or child in body) for child in gast.iter_child_nodes(node))
