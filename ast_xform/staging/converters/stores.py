"""Subscripts, and every store that can be seen outside the function."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, header, local_names, own_nodes
from ast_xform.frontend.quoting import constant, name
from ast_xform.staging.converters.base import Converter, label, thunk

_DISPLAYS = (gast.List, gast.Dict, gast.Set, gast.ListComp, gast.SetComp, gast.DictComp)


class Subscripts(Converter):
    """`y[i] = x[i]` becomes `stage.store(y, "y")[i] = stage.items(x)[i]`."""

    def visit_Subscript(self, node: Any) -> Any:
        is_read = isinstance(node.ctx, gast.Load)
        written = None if is_read else label(node.value)
        self.generic_visit(node)
        if not is_read:
            node.value = self.operator("store", node.value, written)
        elif getattr(node.value, "attr", None) != "shape":
            node.value = self.operator("items", node.value)
        return node

    def visit_Attribute(self, node: Any) -> Any:
        if isinstance(node.ctx, gast.Load):
            return self.generic_visit(node)
        written = label(node.value)
        node.value = self.operator("attributes", self.visit(node.value), written)
        return node


class Creations(Converter):
    """`xs = []` becomes `xs = stage.own([])`: a new object has no aliases that are not known."""

    written: frozenset[str] = frozenset()

    def visit_FunctionDef(self, node: Any) -> Any:
        outer, self.written = self.written, frozenset(_changed_in_place(node))
        self.generic_visit(node)
        self.written = outer
        return node

    def visit_Assign(self, node: Any) -> Any:
        self.generic_visit(node)
        is_written = not self.written.isdisjoint(bound_names(node.targets))
        node.value = self._owned(node.value, is_written)
        return node

    def visit_Return(self, node: Any) -> Any:
        self.generic_visit(node)
        node.value = node.value and self._owned(node.value, False)
        return node

    def visit_GeneratorExp(self, node: Any) -> Any:
        return self.operator("own", self.generic_visit(node))

    def _owned(self, node: Any, is_written: bool) -> Any:
        if isinstance(node, (gast.Tuple, gast.List)):
            node.elts = [self._owned(item, is_written) for item in node.elts]
        elif isinstance(node, gast.Dict):
            node.values = [self._owned(item, False) for item in node.values]
        elif isinstance(node, COMPREHENSIONS) and hasattr(node, "elt"):
            node.elt = self._owned(node.elt, is_written)
        if isinstance(node, _DISPLAYS) or (
            is_written and isinstance(node, (gast.BinOp, gast.UnaryOp))
        ):
            return self.operator("own", node)
        return node


def _changed_in_place(function: Any) -> set[str]:
    targets = []
    for node in gast.walk(function):
        if isinstance(node, gast.Subscript) and not isinstance(node.ctx, gast.Load):
            targets.append(node.value)
        elif isinstance(node, gast.AugAssign):
            targets.append(node.target)
        elif isinstance(node, gast.Expr) and isinstance(call := node.value, gast.Call):
            targets += [getattr(call.func, "value", None), *call.args]
    return {label(target).value for target in targets if target is not None}


class OuterVariables(Converter):
    """Announce each assignment to a `global` or a `nonlocal` variable."""

    def visit_FunctionDef(self, node: Any) -> Any:
        self.generic_visit(node)
        nodes = list(own_nodes(node.body))
        globals_, nonlocals = (_declared(nodes, kind) for kind in (gast.Global, gast.Nonlocal))
        for holder in [node, *nodes] if globals_ | nonlocals else ():
            if holder is node or not isinstance(holder, (gast.FunctionDef, gast.ClassDef)):
                for field in ("body", "orelse", "finalbody"):
                    if isinstance(block := getattr(holder, field, None), list):
                        block[:] = [
                            n for s in block for n in self._announced(s, globals_, nonlocals)
                        ]
        if shared := _declared(gast.walk(node), gast.Nonlocal) & local_names(node):
            first = gast.get_docstring(node) is not None
            node.body.insert(first, gast.Expr(self.operator("sharing", _closing_over(shared))))
        return node

    def _announced(self, stmt: Any, globals_: set[str], nonlocals: set[str]) -> list[Any]:
        bound = bound_names([*header(stmt), *([stmt.target] if type(stmt) is gast.For else [])])
        calls = [
            self.operator("rebinding_global", constant(id), thunk(constant(None)))
            for id in sorted(bound & globals_)
        ]
        if bound & nonlocals:
            calls.append(self.operator("rebinding", _closing_over(bound & nonlocals)))
        announcements = list(map(gast.Expr, calls))
        for announcement in announcements:
            for part in gast.walk(announcement):
                part.origin = getattr(stmt, "origin", None)
        return [*announcements, stmt]


def _declared(nodes: Any, kind: Any) -> set[str]:
    return {id for node in nodes if isinstance(node, kind) for id in node.names}


def _closing_over(names: set[str]) -> Any:
    return thunk(gast.Tuple([name(id) for id in sorted(names)], gast.Load()))
