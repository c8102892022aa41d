"""Copy trees and convert them between `ast` and `gast`, at any depth of nesting."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gast

Tree = TypeVar("Tree")
Convert = Callable[[Any, Any, str], Any]

_CONSTANTS = (gast.Constant, ast.Constant)
POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def rebuild(tree: Any, convert: Convert) -> Any:
    """Map a node or a list of nodes from the top down, without recursion.

    `convert(node, new_parent, field)` returns a new node, whose children are converted in turn.
    """
    if isinstance(tree, list):
        return [rebuild(item, convert) for item in tree]
    if not isinstance(tree, ast.AST):
        return tree
    root = convert(tree, None, "")
    pending = [root]
    while pending:
        node = pending.pop()
        if type(node) in _CONSTANTS:
            continue
        fields = node.__dict__
        for field in node._fields:
            child = fields.get(field)
            if isinstance(child, ast.AST):
                fields[field] = child = convert(child, node, field)
                pending.append(child)
            elif isinstance(child, list):
                fields[field] = items = child.copy()
                for index, item in enumerate(child):
                    if isinstance(item, ast.AST):
                        items[index] = item = convert(item, node, field)
                        pending.append(item)
    return root


def walk(nodes: list[Any]) -> Iterator[Any]:
    """Every node under `nodes`, never looking inside a constant's value."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if type(node) not in _CONSTANTS:
            pending.extend(ast.iter_child_nodes(node))


def recast(node: Any, kind: Any) -> Any:
    """A `kind` that shares the node's children and attributes."""
    new = kind.__new__(kind)
    new.__dict__.update(node.__dict__)
    return new


def copy_tree(tree: Tree) -> Tree:
    """A deep copy of a node or list, sharing constants' values and extras such as `origin`."""
    return rebuild(tree, lambda node, parent, field: recast(node, type(node)))


def node_to_gast(node: Any, parent: Any = None, field: str = "") -> gast.AST:
    """One `ast` node as `gast`, with its children still to convert."""
    if type(node) is ast.arg:
        new = recast(node, gast.Name)
        new.id, new.ctx = new.__dict__.pop("arg"), ast.Param()
    else:
        new = recast(node, getattr(gast, type(node).__name__))
    if type(node) is ast.ExceptHandler and node.name:
        new.name = ast.Name(node.name, ast.Store())
    for name in new._fields:
        if name not in new.__dict__:
            setattr(new, name, [] if name == "type_params" else None)
    return new


def node_to_ast(node: Any, parent: Any, field: str) -> ast.AST:
    """One `gast` node as `ast`, with its children still to convert."""
    if type(parent) is ast.arguments and not field.endswith("defaults"):
        return ast.arg(node.id, getattr(node, "annotation", None))
    new = recast(node, getattr(ast, type(node).__name__))
    if type(new) is ast.ExceptHandler and isinstance(new.name, gast.Name):
        new.name = new.name.id
    return new


def located(node: Any, parent: Any, field: str) -> ast.AST:
    """One node as `ast`, at its parent's position if it has none."""
    new = node_to_ast(node, parent, field)
    source = node if hasattr(node, "lineno") else parent
    for name in POSITION:
        setattr(new, name, getattr(source, name))
    return new
