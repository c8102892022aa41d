"""Operators, and the other places where Python calls an object's special methods."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.frontend.quoting import constant, name
from ast_xform.staging.converters.base import Converter

_MOST_NESTED = 12
_NAMES = {
    gast.Add: "add",
    gast.Sub: "sub",
    gast.Mult: "mul",
    gast.Div: "truediv",
    gast.FloorDiv: "floordiv",
    gast.Mod: "mod",
    gast.Pow: "pow",
    gast.MatMult: "matmul",
    gast.LShift: "lshift",
    gast.RShift: "rshift",
    gast.BitAnd: "and",
    gast.BitOr: "or",
    gast.BitXor: "xor",
    gast.Lt: "lt",
    gast.LtE: "le",
    gast.Gt: "gt",
    gast.GtE: "ge",
    gast.Eq: "eq",
    gast.NotEq: "ne",
    gast.USub: "neg",
    gast.UAdd: "pos",
    gast.Invert: "invert",
}


class Protocols(Converter):
    """`a + b.c` becomes `stage.binary(a, "add", stage.fields(b).c)`."""

    def visit_BinOp(self, node: Any) -> Any:
        links = [node]
        while type(links[-1].left) is gast.BinOp:
            links.append(links[-1].left)
        if len(links) > _MOST_NESTED:
            return self._flat(links)
        self.generic_visit(node)
        return self.operator("binary", node.left, constant(_NAMES[type(node.op)]), node.right)

    def _flat(self, links: list[Any]) -> Any:
        """`(stage.Chain(a) + b + c).value`, as Python limits the nesting of calls."""
        links[-1].left = self.operator("Chain", self.visit(links[-1].left))
        for link in links:
            link.right = self.visit(link.right)
        return gast.Attribute(links[0], "value", gast.Load())

    def visit_UnaryOp(self, node: Any) -> Any:
        self.generic_visit(node)
        if type(node.op) is gast.Not or type(node.operand) is gast.Constant:
            return node
        return self.operator("unary", constant(_NAMES[type(node.op)]), node.operand)

    def visit_Compare(self, node: Any) -> Any:
        self.generic_visit(node)
        kind, right = type(node.ops[0]), node.comparators[0]
        if len(node.ops) > 1 or kind in (gast.Is, gast.IsNot):
            return node
        if kind in _NAMES:
            return self.operator("binary", node.left, constant(_NAMES[kind]), right)
        found = self.operator("contains", node.left, right)
        return found if kind is gast.In else self.operator("not_", found)

    def visit_AugAssign(self, node: Any) -> Any:
        """An item or an attribute is read through an operator already."""
        self.generic_visit(node)
        if type(node.target) is not gast.Name:
            return node
        id, which = node.target.id, constant(_NAMES[type(node.op)])
        value = self.operator("in_place", name(id), which, node.value, constant(id))
        return gast.Assign([node.target], value, None)

    def visit_Attribute(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load) and getattr(node.value, "id", None) != self.stage:
            node.value = self.operator("fields", node.value)
        return node

    def visit_withitem(self, node: Any) -> Any:
        self.generic_visit(node)
        node.context_expr = self.operator("managing", node.context_expr)
        return node

    def visit_AsyncWith(self, node: Any) -> Any:
        self.generic_visit(node)
        for item in node.items:
            (item.context_expr,) = item.context_expr.args
        return node

    def visit_comprehension(self, node: Any) -> Any:
        self.generic_visit(node)
        node.iter = node.iter if node.is_async else self.operator("iterable", node.iter)
        return node

    def visit_FormattedValue(self, node: Any) -> Any:
        self.generic_visit(node)
        node.value = self.operator("vouched", node.value)
        return node

    def visit_Starred(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = self.operator("iterable", node.value)
        return node

    def visit_Assign(self, node: Any) -> Any:
        self.generic_visit(node)
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], (gast.Tuple, gast.List))
        if unpacks and not isinstance(node.value, gast.Tuple):
            node.value = self.operator("iterable", node.value)
        return node
