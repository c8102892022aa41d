"""Compile a split's trees at the user's own file and lines, so that tracebacks and logs agree."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

import gast

from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import name
from ast_xform.frontend.references import is_literal
from ast_xform.frontend.source import remember_tree
from ast_xform.frontend.trees import POSITION, located, rebuild, recast
from ast_xform.frontend.variants import compile_like
from ast_xform.optimise.syntax import Node

Cells = dict[str, types.CellType]


def compiled(
    tree: Node, like: types.CodeType, names: Names, shared: Iterable[str] = ()
) -> tuple[types.CodeType, Cells]:
    """The code of a definition, and the cells for the objects that its constants hold.

    The free variables of `like` are cells too, and so are the `shared` ones.
    """
    cells: Cells = {}
    aliases: dict[int, str] = {}

    def named(node: Node, parent: Node, field: str) -> Node:
        new = recast(node, type(node))
        if type(node) is gast.Constant and not _is_plain(value := node.value):
            if id(value) not in aliases:
                hint = getattr(node, "label", None) or getattr(value, "__name__", "held")
                aliases[id(value)] = alias = names.fresh(f"_{hint}")
                cells[alias] = types.CellType(value)
            new = name(aliases[id(value)])
        for attribute in () if hasattr(new, "lineno") else POSITION:
            setattr(new, attribute, getattr(parent, attribute))
        new.origin = getattr(node, "origin", None) or parent.origin
        return new

    tree = rebuild(tree, named)
    code = compile_like(rebuild(tree, located), like, cells=[*cells, *shared])
    remember_tree(code, tree)
    return code, cells


def function_of(tree: Node, fn: types.FunctionType, names: Names) -> types.FunctionType:
    """A function with the globals of `fn`, which uses none of its cells."""
    code, cells = compiled(tree, fn.__code__, names)
    closure = tuple(cells[variable] for variable in code.co_freevars)
    return types.FunctionType(code, fn.__globals__, None, None, closure)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) is int or is_literal(value)
