"""The dispatched version of a function, as text."""

from __future__ import annotations

import inspect
import types
from typing import Any

import gast

from ast_xform.dispatch.rewriting.rewriter import HOOKS, Rewriter
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import name
from ast_xform.frontend.source import parse_function
from ast_xform.frontend.trees import copy_tree


class _NameHooks(gast.NodeTransformer):
    def visit_Constant(self, node: Any) -> Any:
        return name("dispatch") if node.value is HOOKS else node


def rewritten_source(fn: Any) -> str:
    heading = "# Each operation goes through the dispatcher, which records its derivative.\n"
    fn = inspect.unwrap(fn, stop=lambda f: isinstance(f, types.FunctionType))
    fn = getattr(fn, "__func__", fn)
    if not isinstance(fn, types.FunctionType):
        return heading
    tree = Rewriter(lambda node: False).visit(copy_tree(parse_function(fn)))
    return f"{heading}{to_source(_NameHooks().visit(tree))}\n"
