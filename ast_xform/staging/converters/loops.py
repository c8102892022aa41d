"""`for` and `while` statements. Their `else` clauses went with the jumps."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.frontend.quoting import name
from ast_xform.staging.converters.base import can_defer, thunk
from ast_xform.staging.converters.blocks import BlockConverter


class Loops(BlockConverter):
    """for x in xs:          def loop_body(x):
    total += x    ->        total += x
                      stage.for_(xs, loop_body, state=("total",))
    """

    def visit_For(self, node: Any) -> Any:
        self.generic_visit(node)
        if (facts := getattr(node, "facts", None)) is None:
            return node
        if type(node.target) is gast.Name and node.target.id not in facts.outer:
            item = node.target.id
        else:
            item = self.names.fresh("item")
            node.body.insert(0, gast.Assign([node.target], name(item), None))
        body = self.function("loop_body", node.body, facts, item)
        options = {"stop": facts.stop, "unbound": facts.unbound, "appends": facts.appends}
        call = self.operator("for_", node.iter, name(body.name), state=facts.state, **options)
        call.origin = node.iter.origin
        return [body, gast.Expr(call)]

    def visit_While(self, node: Any) -> Any:
        self.generic_visit(node)
        if (facts := getattr(node, "facts", None)) is None:
            return node
        functions = [self.function("loop_body", node.body, facts)]
        test: Any = thunk(node.test)
        if not can_defer(node.test):
            functions.append(self.function("loop_test", [gast.Return(node.test)], facts))
            test = name(functions[1].name)
        options = {"state": facts.state, "stop": facts.stop, "unbound": facts.unbound}
        call = self.operator("while_", test, name(functions[0].name), **options)
        call.origin = node.test.origin
        return [*functions, gast.Expr(call)]
