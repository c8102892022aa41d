"""Run passes over a parsed function, and guard what they assumed."""

from __future__ import annotations

import types
from collections.abc import Iterable, Mapping
from typing import Any

import gast

from ast_xform.analysis.scopes import own_nodes
from ast_xform.core.form import Block
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.collector import collector_paused
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.source import caller_origin, copy_tree, parse_function
from ast_xform.frontend.variants import variant
from ast_xform.optimise.dead_code import DropDeadStores
from ast_xform.optimise.folding import FoldConstants, PropagateCopies
from ast_xform.optimise.hints import hinted
from ast_xform.optimise.inlining import InlineCalls
from ast_xform.optimise.laziness import MakeListsLazy
from ast_xform.optimise.lifting import LiftAllLambdas, LiftLambdas
from ast_xform.optimise.outside import builtins_of, path_node
from ast_xform.optimise.redundancy import HoistInvariants, ShareSubexpressions
from ast_xform.optimise.rules import EXACT, INEXACT
from ast_xform.optimise.syntax import Node, is_docstring, placed
from ast_xform.optimise.unit import Unit
from ast_xform.optimise.unrolling import UnrollLoops
from ast_xform.optimise.values import def_use

_MOST_ROUNDS = 4
_STATEMENTS_PER_CHANGE = 100  # a round that finds less is the last
_MOST_IN_A_LINE = 3  # tests of the guard


class _Default:
    """The passes that feed each other, until they find little more; then those that add names."""

    def run(self, unit: Unit) -> int:
        feeding = (FoldConstants, InlineCalls, UnrollLoops, EXACT, PropagateCopies, DropDeadStores)
        total = 0
        for _ in range(_MOST_ROUNDS):
            total += (count := sum(step.run(unit) for step in feeding))
            if count * _STATEMENTS_PER_CHANGE < len(unit.analysis(def_use).statements):
                break
        last = (LiftLambdas, MakeListsLazy, HoistInvariants, ShareSubexpressions)
        return total + sum(step.run(unit) for step in last)


PASSES: dict[str, Any] = {
    "default": _Default(),
    "fold": FoldConstants,
    "unroll": UnrollLoops,
    "inline": InlineCalls,
    "copies": PropagateCopies,
    "dead_code": DropDeadStores,
    "rewrite": EXACT,
    "lift": LiftLambdas,
    "lazy": MakeListsLazy,
    "hoist": HoistInvariants,
    "cse": ShareSubexpressions,
    "inexact": INEXACT,
    "lift_all": LiftAllLambdas,
}


def resolved(passes: Any) -> list[Any]:
    """Each pass as something with `run(unit)`. None stands for the default ones."""
    if passes is None or isinstance(passes, str) or not isinstance(passes, Iterable):
        passes = ["default" if passes is None else passes]
    steps = []
    for given in passes:
        step = PASSES.get(given) if isinstance(given, str) else given
        if not callable(getattr(step, "run", None)):
            advice = f"Give a toolkit.Pass class, a rewrite rule, or one of {', '.join(PASSES)}."
            raise UnsupportedError(f"{given!r} is not a pass", caller_origin(), advice)
        steps.append(step)
    return steps


def apply_passes(
    fn: types.FunctionType,
    passes: Any = None,
    arg_values: Mapping[str, Any] | None = None,
    arg_types: Mapping[str, Any] | None = None,
) -> Unit:
    """The function's tree after the passes, with its `helpers` and its `pinned` objects.

    The three are what `frontend.variants.variant` takes. If anything was assumed, the tree starts
    with a guard, which hands the call to `fn` when that no longer holds.
    """
    steps = resolved(passes)
    with deep_recursion():
        unit = Unit(fn, copy_tree(parse_function(fn, coroutines=True)))
        hints = list(hinted(unit, arg_values or {}, arg_types or {}))
        if not unit.can_be_guarded or unit.analysis(def_use).scope.sees_frame:
            hints = []
        unit.hints = {hint.name: hint.fact for hint in hints}
        _run(unit, steps)
        guard = _guard(unit, [hint.test for hint in hints])
        at = is_docstring(unit.tree.body[0])
        unit.tree.body[at:at] = placed(guard, unit.tree)
    return unit


def optimised(fn: types.FunctionType, *options: Any) -> types.FunctionType:
    """`apply_passes`, compiled."""
    code = fn.__code__
    title = f"optimized {code.co_filename}:{code.co_firstlineno}"  # tracebacks show it
    with deep_recursion(), collector_paused():
        unit = apply_passes(fn, *options)
        return variant(fn, unit.tree, unit.helpers, unit.pinned, title)


def _run(unit: Unit, steps: list[Any]) -> None:
    for step in steps:
        step.run(unit)
    inner = [node for node in own_nodes(unit.tree.body) if isinstance(node, gast.FunctionDef)]
    for function in inner + unit.helpers * (unit is unit.root):
        _run(unit.inner(function), steps)


def _guard(unit: Unit, tests: list[Node]) -> Block:
    objects = unit.outside.objects
    for path in sorted(unit.assumed):
        alias = unit.pin(f"known_{path.rpartition('.')[2].strip('_')}", objects[path])
        tests.append(quote_expr("now is then", now=path_node(path), then=alias))
    if not tests:
        return []
    parts = [part for test in tests for part in getattr(test, "values", [test])]
    call = _same_call(unit, unit.pin(f"original_{unit.tree.name}", unit.fn))
    cannot_raise = all(path in builtins_of(unit.fn) for path in unit.assumed)
    if cannot_raise and len(parts) <= _MOST_IN_A_LINE:
        return quote("if fails: return call", fails=_negated(parts), call=call)
    template = """
        try:
            checks
        except gone:
            holds = False
        if not holds:
            return call
    """
    holds = unit.fresh("as_assumed")
    checks = [
        gast.Assign([name(holds, True)], _all([name(holds)] * (k > 0) + parts[k : k + 2]), None)
        for k in range(0, len(parts), 2)
    ]
    return quote(template, holds=holds, checks=checks, gone=constant(Exception), call=call)


def _all(tests: list[Node]) -> Node:
    return tests[0] if len(tests) == 1 else gast.BoolOp(gast.And(), tests)


def _negated(tests: list[Node]) -> Node:
    match tests:
        case [gast.Compare(left=left, ops=[gast.Is()], comparators=right)]:
            return gast.Compare(left, [gast.IsNot()], right)
    return gast.UnaryOp(gast.Not(), _all(tests))


def _same_call(unit: Unit, function: str) -> Node:
    args = unit.tree.args
    positional = [name(parameter.id) for parameter in (*args.posonlyargs, *args.args)]
    keywords = [gast.keyword(parameter.id, name(parameter.id)) for parameter in args.kwonlyargs]
    if args.vararg:
        positional.append(gast.Starred(name(args.vararg.id), gast.Load()))
    if args.kwarg:
        keywords.append(gast.keyword(None, name(args.kwarg.id)))
    call = gast.Call(name(function), positional, keywords)
    if isinstance(unit.tree, gast.AsyncFunctionDef):
        return gast.Await(call)
    return gast.YieldFrom(call) if unit.suspends else call
