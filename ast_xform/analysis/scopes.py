"""Which names a function's own code binds, reads and shares with the functions inside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import gast

from ast_xform.core.form import Stmt

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
_NOT_ENTERED = (gast.Name, gast.Constant, *FUNCTIONS)


def own_nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """The nodes of one scope: functions inside it are given, but not entered."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, gast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, _NOT_ENTERED):
            stack += gast.iter_child_nodes(node)


def bound_names(roots: Iterable[Any]) -> set[str]:
    names = set()
    for node in own_nodes(roots):
        if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load):
            names.add(node.id)
        elif isinstance(node, FUNCTIONS) and not isinstance(node, gast.Lambda):
            names.add(node.name)
        elif isinstance(node, gast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (gast.MatchAs, gast.MatchStar, gast.MatchMapping)):
            names.update(filter(None, [getattr(node, "name", None), getattr(node, "rest", None)]))
    return names


def mentioned_names(roots: Iterable[Any]) -> set[str]:
    return {node.id for root in roots for node in gast.walk(root) if isinstance(node, gast.Name)}


def local_names(function: Any) -> set[str]:
    outer = (gast.Global, gast.Nonlocal)
    declared = {n for s in own_nodes(function.body) if isinstance(s, outer) for n in s.names}
    arguments = function.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    parameters += filter(None, [arguments.vararg, arguments.kwarg])
    return (bound_names(function.body) | {parameter.id for parameter in parameters}) - declared


def shared_names(function: Any) -> set[str]:
    """Names that an inner function or a generator may use at any later time."""
    inner = (*FUNCTIONS, gast.GeneratorExp)
    return mentioned_names(node for node in own_nodes(function.body) if isinstance(node, inner))


def header(stmt: Stmt) -> list[Any]:
    """The parts of a statement, a handler or a case that are not in its blocks."""
    match stmt:
        case gast.If() | gast.While():
            return [stmt.test]
        case gast.For() | gast.AsyncFor():
            return [stmt.iter]
        case gast.With() | gast.AsyncWith():
            return list(stmt.items)
        case gast.Try() | gast.TryStar():
            return []
        case gast.ExceptHandler():
            return [stmt.type] if stmt.type else []
        case gast.Match():
            return [stmt.subject]
        case gast.match_case():
            return [stmt.pattern, *filter(None, [stmt.guard])]
    return [stmt]


def header_names(stmt: Stmt) -> tuple[set[str], set[str]]:
    """The names that a statement, without its blocks, may read and certainly rebinds."""
    match stmt:
        case gast.Assign():
            nodes = [node for root in (stmt.value, *stmt.targets) for node in gast.walk(root)]
            names = [node for node in nodes if isinstance(node, gast.Name)]
            loads = {node.id for node in names if isinstance(node.ctx, gast.Load)}
            return loads, bound_names(stmt.targets)
    return mentioned_names(header(stmt)), set()
