"""Calls, and the f-strings that `print` is given."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.frontend.quoting import name
from ast_xform.staging.converters.base import Converter, can_defer, thunk


class Calls(Converter):
    """`f(x)` becomes `stage.callee(f)(x)`."""

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        if not (self.is_operator(node) or isinstance(node.func, gast.Lambda)):
            node.func = self.operator("callee", node.func)
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        self.generic_visit(node)
        node.decorator_list = [self.operator("callee", item) for item in node.decorator_list]
        return node


class Sums(Converter):
    """`sum(v for v in x if c)` becomes `stage.sum_if(sum, ((c, lambda: v) for v in x))`."""

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        match node:
            case gast.Call(
                func=gast.Name(id="sum"),
                args=[gast.GeneratorExp() | gast.ListComp() as items],
                keywords=[],
            ):
                last = items.generators[-1]
                if len(last.ifs) == 1 and can_defer(items.elt, *items.generators):
                    term = gast.Tuple([last.ifs.pop(), thunk(items.elt)], gast.Load())
                    terms = gast.GeneratorExp(term, items.generators)
                    is_list = type(items) is gast.ListComp
                    return self.operator("sum_if", node.func, terms, is_list=is_list)
        return node


class Messages(Converter):
    """`print(f"{x:.2f}")` becomes `print(stage.text(lambda field: f"{field:.2f}", x))`."""

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "print":
            node.args = list(map(self._deferred, node.args))
        return node

    def visit_Raise(self, node: Any) -> Any:
        if isinstance(node.exc, gast.Call):
            node.exc.args = list(map(self._deferred, node.exc.args))
        return node

    def _deferred(self, node: Any) -> Any:
        parts = gast.walk(node) if isinstance(node, gast.JoinedStr) else ()
        fields = [part for part in parts if isinstance(part, gast.FormattedValue)]
        if not fields or any(field not in node.values for field in fields):
            return node
        values, given = (
            [field.value for field in fields],
            [self.names.fresh("field") for _ in fields],
        )
        for field, parameter in zip(fields, given):
            field.value = name(parameter)
        return self.operator("text", thunk(node, *given), *values)
