"""Put the body of a small function in place of its call."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.evaluation import is_pure_call
from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, mentioned_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.quoting import constant, name
from ast_xform.frontend.trees import copy_tree, walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.chains import Chains
from ast_xform.optimise.facts import Effect, Fact, known
from ast_xform.optimise.folding import is_printable
from ast_xform.optimise.syntax import (
    SUSPENSIONS,
    Node,
    body_of,
    holds,
    is_docstring,
    is_simply_defined,
    placed,
    preceding,
    size,
    substituted,
)
from ast_xform.optimise.trials import users_function
from ast_xform.optimise.values import Values, def_use

_LARGEST_BODY = 60  # nodes
_NEEDS_A_FRAME = (*COMPREHENSIONS, *SUSPENSIONS, gast.Lambda, gast.NamedExpr, gast.JoinedStr)
_HOSTS = (gast.Assign, gast.AugAssign, gast.Expr, gast.Return)  # a body may go before these
_MOVABLE = (*_HOSTS, gast.If, gast.For, gast.While, gast.Break, gast.Continue, gast.Pass)


def returned_expression(function: Node) -> Node | None:
    """The whole of a function, if that is one expression."""
    if isinstance(function, gast.Lambda):
        return function.body
    match [stmt for stmt in function.body if not is_docstring(stmt)]:
        case [gast.Return(value=value)] if isinstance(function, gast.FunctionDef):
            return value
    return None


class InlineCalls(Pass):
    """Inline a small function that calls nothing that could look at its frame.

    A body of several statements goes before the statement of the call, if nothing else there runs
    first. Its variables get new names, and are set to None where its frame would have ended.

    >>> InlineCalls.show("def f(x): square = lambda t: t * t; return square(x) + 1")
    def f(x):
        square = lambda t: t * t
        return x * x + 1
    """

    needs = def_use, Values
    reports_changes = True

    def prepare(self) -> None:
        self.before: dict[Stmt, Block] = {}
        self.after: dict[Stmt, Block] = {}

    def statement(self, stmt: Stmt) -> Block:
        new = super().statement(stmt)
        return placed([*self.before.pop(stmt, []), *new, *self.after.pop(stmt, [])], stmt)

    def visit_Call(self, node: Node) -> Node:
        callee = self.values[node.func]
        function = users_function(callee.value) if callee.path else self._local(node.func)
        self.generic_visit(node)
        if not function or isinstance(function, gast.AsyncFunctionDef):
            return node
        if callee.path and callee.effect:  # as in `(f if test() else f)(x)`
            return node
        body = [part for part in body_of(function) if not is_docstring(part)]
        if node not in self.values.facts or size(body, _LARGEST_BODY) > _LARGEST_BODY:
            return node
        defaults = callee.value.__defaults__ if callee.path else None
        arguments = _bound(function, node, defaults or ())
        if arguments is None or holds(body, _NEEDS_A_FRAME):
            return node
        free = mentioned_names(body) - arguments.keys() - bound_names(body)
        if not all(self._means_the_same(variable, callee) for variable in free):
            return node
        if not self._calls_only_libraries(body, free):
            return node
        expression = returned_expression(function)
        if expression and self._keeps_order(expression, arguments):
            new = substituted(expression, arguments)
        elif self._runs_first(node) and _can_be_spliced(function, body):
            new = self._spliced(function, body, arguments)
        else:
            return node
        if callee.path:
            uses_defaults = len(arguments) > len(node.args) + len(node.keywords)
            for attribute in ["__code__", "__defaults__"][: 1 + uses_defaults]:
                self.unit.assume([self.unit.outside.part(callee, attribute)])
        self.changed(callee, *(self.values[part] for part in arguments.values()))
        return new

    def _runs_first(self, call: Node) -> bool:
        """Whether the call can move out of its statement, with no handler here to outlive it."""
        stmt = self.stmt
        if self.in_try or stmt in self.before or not isinstance(stmt, _HOSTS):
            return False
        earlier, certain = preceding(stmt, call) or ([], False)
        if self.def_use.scope.sees_frame or not certain:
            return False
        facts = [self.values[part] for part in earlier if not self._is_atom(part)]
        if steady := all(fact.path and not fact.effect for fact in facts):
            self.unit.assume(facts)
        return steady

    def _spliced(self, function: Node, body: Block, arguments: dict[str, Node]) -> Node:
        """Put the body before the current statement, and return what stands for its result."""
        assigned = bound_names(body)
        kept = {k: v for k, v in arguments.items() if self._is_atom(v) and k not in assigned}
        own = [k for k in (*arguments, *sorted(assigned - arguments.keys())) if k not in kept]
        self.unit.names.taken.update(mentioned_names(body) - set(own))
        renamed = {variable: self.unit.fresh(variable) for variable in own}
        result = self.unit.fresh(f"{function.name}_result")
        block = copy_tree(body)
        for node in walk(block):
            if isinstance(node, gast.Name) and node.id in renamed:
                node.id = renamed[node.id]
        block = _giving(result, [substituted(stmt, kept) for stmt in block])
        passed = [_assign(renamed[k], part) for k, part in arguments.items() if k in renamed]
        ended = [_assign(variable, constant(None)) for variable in renamed.values()]
        self.before[self.stmt] = [*passed, *block, *ended]
        if not isinstance(self.stmt, gast.Return):
            self.after[self.stmt] = [_assign(result, constant(None))]
        return name(result)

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

    def _calls_only_libraries(self, body: Block, free: set[str]) -> bool:
        for call in (node for node in walk(body) if isinstance(node, gast.Call)):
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


def _bound(function: Node, call: Node, defaults: tuple[Any, ...]) -> dict[str, Any] | None:
    """The argument of each parameter, in the order that they are computed."""
    args = function.args
    positional = [parameter.id for parameter in (*args.posonlyargs, *args.args)]
    if args.vararg or args.kwarg or args.kwonlyargs or len(call.args) > len(positional):
        return None
    if any(isinstance(part, gast.Starred) for part in call.args):
        return None
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    if not named.keys() <= set(positional[max(len(call.args), len(args.posonlyargs)) :]):
        return None
    given = dict(zip(positional, call.args)) | named
    for parameter, value in zip(reversed(positional), reversed(defaults)):
        if parameter not in given and is_printable(value) and known(value).has_value:
            given[parameter] = constant(value)
    return given if len(given) == len(positional) else None


def _can_be_spliced(function: Node, body: Block) -> bool:
    """Whether it has only plain statements, reads nothing unbound, and returns only at its ends."""
    statements = (node for node in walk(body) if isinstance(node, gast.stmt))
    if isinstance(function, gast.Lambda) or not all(isinstance(s, _MOVABLE) for s in statements):
        return False
    flow = Chains(function)
    may_be_unbound = (
        read.id not in flow.scope.parameters and None in flow.definitions(read)
        for read in flow.version
    )
    if flow.scope.tracked != flow.scope.locals or any(may_be_unbound):
        return False
    return not holds(_giving("result", copy_tree(body)), gast.Return)


def _giving(result: str, block: Block) -> Block:
    """The block with an assignment for each `return` that can be made to come last."""
    for index, stmt in enumerate(block):
        done, rest = block[:index], block[index + 1 :]
        if isinstance(stmt, gast.Return):
            return [*done, _assign(result, stmt.value or constant(None))]
        if isinstance(stmt, gast.If) and holds([stmt], gast.Return):
            if rest and not any(map(_always_returns, (stmt.body, stmt.orelse))):
                return block
            branches = (_giving(result, [*branch, *rest]) for branch in (stmt.body, stmt.orelse))
            stmt.body, stmt.orelse = branches
            return [*done, stmt]
    return [*block, _assign(result, constant(None))]


def _always_returns(block: Block) -> bool:
    return any(isinstance(stmt, gast.Return) for stmt in block)


def _assign(variable: str, value: Node) -> Stmt:
    return gast.Assign([name(variable, store=True)], value, None)
