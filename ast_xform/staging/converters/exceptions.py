"""`assert`, `raise` and `except`."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import mentioned_names
from ast_xform.staging.converters.base import Converter


class Exceptions(Converter):
    caught: frozenset[str] = frozenset()  # the classes that the `try` statements around here name

    def visit_Try(self, node: Any) -> Any:
        outer = self.caught
        for handler in node.handlers:
            self.caught |= mentioned_names([handler.type]) if handler.type else {"Exception"}
        body, node.body = list(map(self.visit, node.body)), []
        self.caught = outer
        self.generic_visit(node).body = body
        return node

    def visit_Raise(self, node: Any) -> Any:
        named = mentioned_names([getattr(node.exc, "func", node.exc)]) if node.exc else None
        if named and self.caught & {*named, "Exception", "BaseException"}:
            node.exc = self.operator("handled", node.exc)
        return node

    def visit_Assert(self, node: Any) -> Any:
        node.test = self.operator("holds", node.test)
        return node

    def visit_ExceptHandler(self, node: Any) -> Any:
        self.generic_visit(node)
        node.body.insert(0, gast.Expr(self.operator("handling")))
        return node
