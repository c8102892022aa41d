"""Put the body of a small function in place of its call."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.evaluation import is_pure_call
from ast_xform.analysis.scopes import COMPREHENSIONS, mentioned_names
from ast_xform.frontend.trees import walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import Effect, Fact
from ast_xform.optimise.syntax import (
    SUSPENSIONS,
    Node,
    holds,
    is_docstring,
    is_simply_defined,
    preceding,
    size,
    substituted,
)
from ast_xform.optimise.trials import users_function
from ast_xform.optimise.values import Values, def_use

_LARGEST_BODY = 40  # nodes
_NEEDS_A_FRAME = (*COMPREHENSIONS, *SUSPENSIONS, gast.Lambda, gast.NamedExpr, gast.JoinedStr)


def returned_expression(function: Node) -> Node | None:
    """The whole of a function, if that is one expression."""
    if isinstance(function, gast.Lambda):
        return function.body
    match [stmt for stmt in function.body if not is_docstring(stmt)]:
        case [gast.Return(value=value)] if isinstance(function, gast.FunctionDef):
            return value
    return None


class InlineCalls(Pass):
    """Inline a function that is one expression, and calls nothing that could look at its frame.

    >>> InlineCalls.show("def f(x): square = lambda t: t * t; return square(x) + 1")
    def f(x):
        square = lambda t: t * t
        return x * x + 1
    """

    needs = def_use, Values
    reports_changes = True

    def visit_Call(self, node: Node) -> Node:
        callee = self.values[node.func]
        function = users_function(callee.value) if callee.path else self._local(node.func)
        self.generic_visit(node)
        body = function and returned_expression(function)
        if not body or node not in self.values.facts or holds([body], _NEEDS_A_FRAME):
            return node
        arguments = _bound(function, node)
        if arguments is None or size([body], _LARGEST_BODY) > _LARGEST_BODY:
            return node
        free = mentioned_names([body]) - arguments.keys()
        if not all(self._means_the_same(name, callee) for name in free):
            return node
        if not (self._calls_only_libraries(body, free) and self._keeps_order(body, arguments)):
            return node
        code = [self.unit.outside.part(callee, "__code__")] if callee.path else []
        self.changed(callee, *code, *(self.values[part] for part in arguments.values()))
        return substituted(body, arguments)

    def _local(self, func: Node) -> Node | None:
        function = func
        if (version := self.def_use.version.get(func)) and version.merges is None:
            function = version.expression or version.stmt
        is_function = isinstance(function, gast.Lambda | gast.FunctionDef)
        if not (is_function and is_simply_defined(function)):
            return None
        return function

    def _means_the_same(self, name: str, callee: Fact) -> bool:
        scope = self.def_use.scope
        if callee.path:
            self.unit.names.taken.add(name)
            return self.unit.outside.shares(callee.value, name)
        if name in scope.locals:
            return self.def_use.is_bound(name, self.stmt)
        return name not in scope.comprehended and name != "__class__"

    def _calls_only_libraries(self, body: Node, free: set[str]) -> bool:
        for call in (node for node in walk([body]) if isinstance(node, gast.Call)):
            fact = self.unit.outside.resolve(call.func)
            keywords = [keyword.arg for keyword in call.keywords]
            if not (fact and mentioned_names([call.func]) <= free):
                return False
            if not is_pure_call(fact.value, len(call.args), keywords):
                return False
        return True

    def _keeps_order(self, body: Node, arguments: dict[str, Node]) -> bool:
        """All arguments must be variables or constants, but for one that the body reads first."""
        computed = [name for name, part in arguments.items() if not self._is_atom(part)]
        if not computed:
            return True
        uses = [n for n in walk([body]) if isinstance(n, gast.Name) and n.id == computed[0]]
        found = preceding(body, uses[0]) if len(computed) == len(uses) == 1 else None
        if not (found and found[1]):
            return False
        return all(
            isinstance(part, gast.Constant)
            or getattr(part, "id", None) in arguments
            or self.unit.outside.resolve(part)
            for part in found[0]
        )

    def _is_atom(self, node: Node) -> bool:
        is_bound = node in self.def_use.version and self.values[node].effect is Effect.INERT
        return is_bound or isinstance(node, gast.Constant)


def _bound(function: Node, call: Node) -> dict[str, Any] | None:
    """The argument of each parameter, if the call gives them all."""
    args = function.args
    positional = [parameter.id for parameter in (*args.posonlyargs, *args.args)]
    if args.vararg or args.kwarg or args.kwonlyargs or len(call.args) > len(positional):
        return None
    if any(isinstance(part, gast.Starred) for part in call.args):
        return None
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    if named.keys() != set(positional[len(call.args) :]) or len(call.args) < len(args.posonlyargs):
        return None
    return dict(zip(positional, call.args)) | named
