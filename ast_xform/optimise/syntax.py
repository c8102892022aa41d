"""Small questions about expressions: what they hold, and in which order they run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import gast

from ast_xform.analysis.cfg import Bind
from ast_xform.analysis.scopes import COMPREHENSIONS, FUNCTIONS, header
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.trees import copy_tree, walk

Node: TypeAlias = Any

DEFERRED = (*FUNCTIONS, gast.GeneratorExp)  # their insides may run at any later time
LOOPS = (gast.For, gast.AsyncFor, gast.While)
CATCHING = (gast.Try, gast.TryStar, gast.With, gast.AsyncWith)
SUSPENSIONS = (gast.Yield, gast.YieldFrom, gast.Await)


def blocks(stmt: Stmt) -> list[Block]:
    """The blocks of a statement. Its handlers, or its cases, count as one."""
    if isinstance(stmt, FUNCTIONS):
        return []
    fields = ("body", "handlers", "cases", "orelse", "finalbody")
    return [getattr(stmt, field) for field in fields if field in stmt._fields]


def parameters(function: Node) -> list[Node]:
    args = function.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [parameter for parameter in every if parameter]


def body_of(function: Node) -> list[Node]:
    return [function.body] if isinstance(function, gast.Lambda) else function.body


def is_docstring(stmt: Stmt) -> bool:
    is_constant = isinstance(stmt, gast.Expr) and isinstance(stmt.value, gast.Constant)
    return is_constant and type(stmt.value.value) is str


def is_load(node: Node) -> bool:
    return type(node) is gast.Name and type(node.ctx) is gast.Load


def holds(nodes: list[Node], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in walk(nodes))


def size(nodes: list[Node], limit: int) -> int:
    """The number of statements and expressions, counted no further than just past `limit`."""
    counted = (node for node in walk(nodes) if isinstance(node, gast.stmt | gast.expr))
    return sum(1 for _ in zip(range(limit + 1), counted))


def placed(new: Node, old: Node) -> Node:
    """`new`, whose parts without an origin now have that of `old`."""
    pending = list(new) if isinstance(new, list) else [new]
    origin = getattr(old, "origin", None)
    while pending:
        node = pending.pop()
        if getattr(node, "origin", None) is None:
            node.origin = origin
            pending += children(node)
    return new


def children(node: Node) -> list[Node]:
    if type(node) is gast.Constant or type(node) is gast.Name:
        return []
    found = []
    for field in node._fields:
        child = getattr(node, field, None)
        if type(child) is list:
            found += [item for item in child if isinstance(item, gast.AST)]
        elif isinstance(child, gast.AST):
            found.append(child)
    return found


def nodes_under(roots: list[Node]) -> Iterator[Node]:
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        pending += children(node)


def operands(node: Node) -> tuple[list[Node], int]:
    """The parts in the order that they run, and how many of them run exactly once."""
    match node:
        case gast.Name() | gast.Constant():
            parts = []
        case gast.BoolOp():
            return node.values, 1
        case gast.IfExp():
            return [node.test, node.body, node.orelse], 1
        case gast.Compare():
            return [node.left, *node.comparators], 2
        case gast.Assign():
            return [node.value, *node.targets], 1
        case gast.AnnAssign():
            return [part for part in (node.value, node.target) if part], bool(node.value)
        case gast.NamedExpr():
            parts = [node.value]
        case gast.Dict():
            parts = [part for pair in zip(node.keys, node.values) for part in pair if part]
        case gast.If() | gast.For() | gast.Match():
            parts = header(node)
        case gast.With():
            return header(node), 1
        case gast.Assert() | gast.While() | gast.ExceptHandler() | gast.match_case() | Bind():
            return [part for root in header(node) for part in _opened(root, node)], 0
        case _ if isinstance(node, COMPREHENSIONS):
            results = [node.key, node.value] if isinstance(node, gast.DictComp) else [node.elt]
            return [*node.generators, *results], 0
        case _ if isinstance(node, FUNCTIONS):
            parts = []
        case _ if isinstance(node, gast.stmt) and blocks(node):
            return header(node), 0
        case _:
            parts = [part for part in children(node) if part._fields]
    return parts, len(parts)


def _opened(root: Node, stmt: Stmt) -> list[Node]:
    return children(root) if root is stmt else [root]


def preceding(root: Node, node: Node) -> tuple[list[Node], bool] | None:
    """What may run in `root` before `node`, and whether `node` runs just once if that succeeds."""
    if root is node:
        return [], True
    parts, certain = operands(root)
    for index, part in enumerate(parts):
        if (found := preceding(part, node)) is not None:
            earlier = parts if isinstance(root, COMPREHENSIONS) else parts[:index]
            return [*earlier, *found[0]], found[1] and index < certain
    return None


def eager_nodes(root: Node) -> Iterator[Node]:
    """The nodes that run as part of `root`: those that defer work are given, but not entered."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, DEFERRED):
            pending += children(node)


class _Substitution(gast.NodeTransformer):
    def __init__(self, parts: dict[str, Node]) -> None:
        self.parts = parts

    def visit_Constant(self, node: Node) -> Node:
        return node

    def visit_Name(self, node: Node) -> Node:
        return copy_tree(self.parts[node.id]) if node.id in self.parts else node


def substituted(expression: Node, parts: dict[str, Node]) -> Node:
    """A copy of the expression, with a copy of its part in place of each name in `parts`."""
    return _Substitution(parts).visit(copy_tree(expression))


def is_simply_defined(function: Node) -> bool:
    """Whether nothing runs when a `def` or a `lambda` is reached."""
    defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
    annotated = any(parameter.annotation for parameter in parameters(function))
    extras = getattr(function, "decorator_list", None) or getattr(function, "returns", None)
    return not (annotated or extras) and all(type(node) is gast.Constant for node in defaults)
