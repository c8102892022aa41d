"""A function's tree, its control-flow graph and its def-use chains."""

from __future__ import annotations

import ast
import textwrap
from typing import Any

import gast

from ast_xform.analysis.cfg import PythonCFG
from ast_xform.frontend.source import copy_tree, parse_function
from ast_xform.frontend.trees import node_to_gast, rebuild
from ast_xform.optimise import values
from ast_xform.optimise.chains import Chains
from ast_xform.optimise.unit import Unit


def parse(source: Any) -> gast.AST:
    """A tree that is yours to change: of a function, of the text of a `def`, or of a module."""
    if not isinstance(source, str):
        return copy_tree(parse_function(source, coroutines=True))
    module = rebuild(ast.parse(textwrap.dedent(source)), node_to_gast)
    match module.body:
        case [gast.FunctionDef() | gast.AsyncFunctionDef() as function]:
            return function
    return module


def tree_of(source: Any) -> Any:
    if isinstance(source, Unit):
        return source.tree
    return source if isinstance(source, ast.AST) else parse(source)


def cfg(source: Any) -> PythonCFG:
    """The control-flow graph of a tree, or of what `parse` takes. A pass may list it in `needs`."""
    return PythonCFG(tree_of(source).body)


def def_use(source: Any) -> Chains:
    """The def-use chains of a function, given as for `cfg`. A pass may list it in `needs`."""
    return source.analysis(values.def_use) if isinstance(source, Unit) else Chains(tree_of(source))
