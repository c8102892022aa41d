"""`if` statements."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.frontend.quoting import constant, name
from ast_xform.staging.converters.blocks import BlockConverter


class Conditionals(BlockConverter):
    """if x > 0:             def if_true():
    y = x       ->          y = x
                      stage.if_(x > 0, if_true, state=("y",))
    """

    def visit_If(self, node: Any) -> Any:
        self.generic_visit(node)
        if (facts := getattr(node, "facts", None)) is None:
            return node
        blocks = {"if_true": node.body, "if_false": node.orelse}
        sides = [
            self.function(hint, body, facts) if body else None for hint, body in blocks.items()
        ]
        given = [name(side.name) if side else constant(None) for side in sides]
        call = self.operator(
            "if_",
            node.test,
            *given[: 1 + bool(node.orelse)],
            state=facts.state,
            unbound=facts.unbound,
        )
        call.origin = node.test.origin
        return [*filter(None, sides), gast.Expr(call)]
