"""`assert`, and `except` clauses."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.staging.converters.base import Converter


class Exceptions(Converter):
    def visit_Assert(self, node: Any) -> Any:
        node.test = self.operator("holds", node.test)
        return node

    def visit_ExceptHandler(self, node: Any) -> Any:
        self.generic_visit(node)
        node.body.insert(0, gast.Expr(self.operator("handling")))
        return node
