"""`and`, `or`, `not`, `is`, chained comparisons and conditional expressions."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.frontend.quoting import name
from ast_xform.frontend.trees import copy_tree
from ast_xform.staging.converters.base import Converter, can_defer, thunk


class Logic(Converter):
    """`a and b` becomes `stage.and_(a, lambda: b)`, which keeps the short circuit."""

    in_class = False  # a lambda there would not see the class's variables

    def _scope(self, node: Any) -> Any:
        outer, self.in_class = self.in_class, isinstance(node, gast.ClassDef)
        defaults, self.in_class = getattr(node, "args", None), outer or self.in_class
        if defaults is not None:
            self.visit(defaults)
        self.in_class = isinstance(node, gast.ClassDef)
        is_block = isinstance(node.body, list)
        node.body = [*map(self.visit, node.body)] if is_block else self.visit(node.body)
        self.in_class = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _scope

    def _tested(self, node: Any) -> Any:
        _mark_as_test(node.test)
        return self.generic_visit(node)

    visit_If = visit_While = visit_Assert = _tested

    def _may_defer(self, *expressions: Any) -> bool:
        return not self.in_class and can_defer(*expressions)

    def visit_BoolOp(self, node: Any) -> Any:
        self.generic_visit(node)
        if not self._may_defer(*node.values[1:]):
            return node
        is_and, is_test = isinstance(node.op, gast.And), hasattr(node, "is_test")
        which = ("both" if is_and else "either") if is_test else ("and_" if is_and else "or_")
        result = node.values[-1]
        for left in reversed(node.values[:-1]):
            result = self.operator(which, left, thunk(result))
        return result

    def visit_UnaryOp(self, node: Any) -> Any:
        if not isinstance(node.op, gast.Not):
            return self.generic_visit(node)
        _mark_as_test(node.operand)
        return self.operator("not_", self.visit(node.operand))

    def visit_IfExp(self, node: Any) -> Any:
        self._tested(node)
        if not self._may_defer(node.body, node.orelse):
            return node
        return self.operator("choose", node.test, thunk(node.body), thunk(node.orelse))

    def visit_Compare(self, node: Any) -> Any:
        self.generic_visit(node)
        if len(node.ops) > 1 and not self._may_defer(*node.comparators[1:]):
            return node
        return self._chain(node.left, node.ops, node.comparators)

    def _chain(self, left: Any, ops: list[Any], rest: list[Any]) -> Any:
        middle = rest[0]
        if len(ops) == 1:
            return self._comparison(left, ops[0], middle)
        if isinstance(middle, (gast.Name, gast.Constant)):
            tail = self._chain(copy_tree(middle), ops[1:], rest[1:])
            return self.operator("and_", self._comparison(left, ops[0], middle), thunk(tail))
        given = self.names.fresh("left"), self.names.fresh("middle")
        chain = self._chain(name(given[0]), ops, [name(given[1]), *rest[1:]])
        return gast.Call(thunk(chain, *given), [left, middle], [])

    def _comparison(self, left: Any, op: Any, right: Any) -> Any:
        is_none = type(right) is gast.Constant and right.value is None
        if not isinstance(op, (gast.Is, gast.IsNot)) or is_none:
            return gast.Compare(left, [op], [right])
        same = self.operator("is_", left, right)
        return same if isinstance(op, gast.Is) else self.operator("not_", same)

    def visit_Match(self, node: Any) -> Any:
        self.generic_visit(node)
        parts = (part for case in node.cases for part in gast.walk(case.pattern))
        if any(isinstance(part, gast.MatchSingleton) and part.value is not None for part in parts):
            node.subject = self.operator("subject", node.subject)
        return node

    def visit_JoinedStr(self, node: Any) -> Any:
        return node


def _mark_as_test(node: Any) -> None:
    if isinstance(node, gast.BoolOp):
        node.is_test = True
        for value in node.values:
            _mark_as_test(value)
