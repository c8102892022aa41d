"""Prove a call of the user's function pure by running it where it can touch only plain data."""

from __future__ import annotations

import math
import operator as op
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gast

from ast_xform.analysis.evaluation import Budget, is_pure_call
from ast_xform.analysis.scopes import local_names
from ast_xform.core.records import lookup
from ast_xform.core.types import NotStaticError
from ast_xform.errors import Error
from ast_xform.frontend.loading import load
from ast_xform.frontend.naming import Names
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import constant, quote, quote_expr
from ast_xform.frontend.source import copy_tree, parse_function
from ast_xform.frontend.trees import walk
from ast_xform.optimise.facts import Fact, is_immutable
from ast_xform.optimise.outside import Outside
from ast_xform.optimise.syntax import Node

_DEEPEST_CALL = 40
_EXHAUSTING = (sum, min, max, list, tuple, sorted, math.fsum, math.prod)
_ALLOWED = (
    *(gast.Assign, gast.AugAssign, gast.AnnAssign, gast.Return, gast.Expr, gast.Pass, gast.Assert),
    *(gast.If, gast.For, gast.While, gast.Break, gast.Continue, gast.Raise, gast.comprehension),
    *(gast.Name, gast.Constant, gast.BinOp, gast.UnaryOp, gast.BoolOp, gast.Compare, gast.IfExp),
    *(gast.Call, gast.keyword, gast.Attribute, gast.Subscript, gast.Slice, gast.Starred),
    *(gast.Tuple, gast.List, gast.Dict, gast.ListComp, gast.DictComp, gast.GeneratorExp),
    *(gast.JoinedStr, gast.FormattedValue),
    *(gast.operator, gast.unaryop, gast.boolop, gast.cmpop, gast.expr_context),
)
# What a run can raise: a refusal, or an error of the function's own that is left for run time.
_FAILURES = (
    *(NotStaticError, ArithmeticError, AssertionError, AttributeError, LookupError, NameError),
    *(RuntimeError, TypeError, ValueError),
)
_instrumented: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def run_if_pure(
    outside: Outside, function: Fact, args: Sequence[Any], kwargs: Mapping[str, Any], budget: Budget
) -> tuple[Any, frozenset[str]]:
    """The result, and the paths that it depends on. Any doubt raises `NotStaticError`."""
    trial = _Trial(outside, function, budget, set(), {id(function.value): function})
    try:
        return trial.call(function.value, *args, **kwargs), frozenset(trial.given)
    except _FAILURES as error:
        raise NotStaticError("the call is not known to be pure") from error


def value_if_closed(outside: Outside, node: Node, budget: Budget) -> tuple[Any, frozenset[str]]:
    """As `run_if_pure`, for an expression of the function that reads none of its variables."""
    (tree,) = quote("def closed(): return value", value=node)
    if not all(map(_is_allowed, walk(tree.body))):
        raise NotStaticError("the expression is not known to be pure")
    trial = _Trial(outside, None, budget, set(), {})
    try:
        return _Instrumenter(tree).function()(trial), frozenset(trial.given)
    except _FAILURES as error:
        raise NotStaticError("the expression is not known to be pure") from error


def users_function(value: Any) -> Node | None:
    """The tree of a plain function that has source, and no rule that a transform would miss."""
    if type(value) is not types.FunctionType or lookup(value):
        return None
    if str(value.__globals__.get("__name__")).startswith(("ast_xform.", "numpy")):
        return None
    try:
        return parse_function(value)
    except Error:
        return None


class _Trial:
    """One activation. The instrumented code reaches the outside only through these methods."""

    def __init__(
        self,
        outside: Outside,
        function: Fact | None,  # None for the one that is being optimised
        budget: Budget,
        given: set[str],
        reached: dict[int, Fact],
        depth: int = 0,
    ) -> None:
        self.outside, self.function, self.budget = outside, function, budget
        self.given, self.reached, self.depth = given, reached, depth
        self.checked, self.spend = budget.checked, budget.spend

    def _use(self, fact: Fact | None) -> Any:
        if fact is None or not fact.has_value:
            raise NotStaticError("the function reads something that may change")
        self.given |= fact.given
        self.reached[id(fact.value)] = fact
        return fact.value

    def name(self, name: str) -> Any:
        outside, function = self.outside, self.function
        return self._use(outside.name_in(function, name) if function else outside.name(name))

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is types.ModuleType:
            return self._use(self.outside.member(self.reached[id(owner)], name))
        if name.startswith("_") or isinstance(owner, type):
            raise NotStaticError("the function looks inside an object")
        return getattr(self.checked(owner), name)

    def apply(self, fn: Callable[..., Any], *args: Any) -> Any:
        return self.budget.fold(fn, args)

    def operand(self, value: Any) -> Any:
        return value if type(value) in (int, float) else self.checked(value)

    def steps(self, iterable: Iterable[Any]) -> Iterator[Any]:
        for item in iterable if type(iterable) is range else self.checked(iterable):
            self.spend()
            yield item

    def call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is types.GeneratorType:
            if not any(fn is consumer for consumer in _EXHAUSTING):
                raise NotStaticError("a generator may not run to its end at once")
            args = list(args[0]), *args[1:]
        own_container = type(getattr(fn, "__self__", None)) in (list, dict)
        if own_container and id(fn) not in self.reached and "key" not in kwargs:
            return self.budget.fold(fn, args, kwargs)
        if is_pure_call(fn, len(args), list(kwargs)):
            return self.budget.fold(fn, args, kwargs)
        code = _instrument(fn) if id(fn) in self.reached else None
        if code is None or self.depth > _DEEPEST_CALL or fn.__kwdefaults__:
            raise NotStaticError("the function calls something that is not known to be pure")
        function = self.reached[id(fn)]
        self.spend(4)
        self.given |= function.given | self.outside.part(function, "__code__").given
        if fn.__defaults__:
            if not is_immutable(fn.__defaults__):
                raise NotStaticError("a default can change")
            self.given |= self.outside.part(function, "__defaults__").given
        inner = _Trial(
            self.outside, function, self.budget, self.given, self.reached, self.depth + 1
        )
        runnable = types.FunctionType(code.__code__, code.__globals__, None, fn.__defaults__)
        return runnable(inner, *args, **kwargs)


def _instrument(fn: Any) -> types.FunctionType | None:
    if type(fn) is not types.FunctionType:
        return None
    if _instrumented.get(fn, (None,))[0] is not fn.__code__:
        tree = users_function(fn)
        fits = tree and all(map(_is_allowed, walk(tree.body)))
        _instrumented[fn] = fn.__code__, _Instrumenter(tree).function() if fits else None
    return _instrumented[fn][1]


def _is_allowed(node: Node) -> bool:
    match node:
        case (
            gast.Attribute(ctx=gast.Store())
            | gast.AugAssign(target=gast.Subscript(slice=gast.Slice()))
        ):
            return False
        case gast.Subscript(ctx=gast.Store(), slice=gast.Slice()):
            return False
        case gast.AugAssign(target=gast.Subscript() as target):  # its parts will run twice
            return not any(isinstance(part, gast.Call) for part in walk([target]))
        case gast.Compare() if any(isinstance(test, gast.Is | gast.IsNot) for test in node.ops):
            return all(getattr(part, "value", 0) is None for part in node.comparators)
    return isinstance(node, _ALLOWED)


class _Instrumenter(gast.NodeTransformer):
    def __init__(self, tree: Node) -> None:
        self.tree = copy_tree(tree)
        self.locals = local_names(tree)
        self.trial = Names(n.id for n in walk([tree]) if isinstance(n, gast.Name)).fresh("trial")

    def function(self) -> types.FunctionType:
        tree, args = self.tree, self.tree.args
        tree.name, tree.body = "function", [new for s in tree.body for new in self._block(s)]
        args.defaults, args.kw_defaults = [], [None] * len(args.kwonlyargs)
        args.posonlyargs.insert(0, gast.Name(self.trial, gast.Param(), None, None))
        return load([tree], "trial").namespace["function"]

    def _block(self, stmt: Node) -> list[Node]:
        return [self.visit(stmt)]

    def _hook(self, method: str, *args: Node) -> Node:
        return gast.Call(quote_expr(f"{self.trial}.{method}"), list(args), [])

    def visit_Constant(self, node: Node) -> Node:
        return node

    def visit_Name(self, node: Node) -> Node:
        return node if node.id in self.locals else self._hook("name", constant(node.id))

    def visit_Attribute(self, node: Node) -> Node:
        return self._hook("attribute", self.visit(node.value), constant(node.attr))

    def visit_BinOp(self, node: Node) -> Node:
        operator = constant(OPERATORS[type(node.op)])
        return self._hook("apply", operator, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: Node) -> Node:
        return self._hook("apply", constant(OPERATORS[type(node.op)]), self.visit(node.operand))

    def visit_AugAssign(self, node: Node) -> Node:
        update = getattr(op, f"i{OPERATORS[type(node.op)].__name__.rstrip('_')}")
        old = self.visit(quote_expr("target", target=node.target))
        new = self._hook("apply", constant(update), old, self.visit(node.value))
        return gast.Assign([self.visit(node.target)], new, None)

    def visit_AnnAssign(self, node: Node) -> Node:
        if node.value is None:
            return gast.Pass()
        return gast.Assign([self.visit(node.target)], self.visit(node.value), None)

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        return gast.Call(self._hook("call").func, [node.func, *node.args], node.keywords)

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        node.left = self._hook("operand", node.left)
        node.comparators = [self._hook("operand", part) for part in node.comparators]
        return node

    def visit_Subscript(self, node: Node) -> Node:
        self.generic_visit(node)
        node.value = self._hook("operand", node.value)
        return node

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = self._hook("operand", node.value)
        return node

    def visit_Assign(self, node: Node) -> Node:
        self.generic_visit(node)
        node.value = self._hook("operand", node.value)
        return node

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        node.iter = self._hook("steps", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_While(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body.insert(0, gast.Expr(self._hook("spend")))
        return node

    def visit_ListComp(self, node: Node) -> Node:
        outer = self.locals
        targets = walk([clause.target for clause in node.generators])
        first, node.generators[0].iter = self.visit(node.generators[0].iter), constant(None)
        self.locals = outer | {part.id for part in targets if isinstance(part, gast.Name)}
        self.generic_visit(node)
        node.generators[0].iter, self.locals = self._hook("steps", first), outer
        return node

    visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Raise(self, node: Node) -> Node:
        return quote("raise error('the function raises')", error=constant(NotStaticError))[0]

    def visit_JoinedStr(self, node: Node) -> Node:
        return self._hook("attribute", constant(None), constant("__format__"))  # a refusal
