"""Turn lambdas and nested functions into functions of the generated module."""

from __future__ import annotations

import enum
import functools
import itertools
from typing import Any

import gast

from ast_xform.analysis.scopes import local_names, mentioned_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import name, quote
from ast_xform.frontend.references import is_literal
from ast_xform.frontend.trees import copy_tree, walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import ANYTHING, Fact
from ast_xform.optimise.inlining import returned_expression
from ast_xform.optimise.syntax import (
    DEFERRED,
    OPERATORS,
    SUSPENSIONS,
    Node,
    body_of,
    holds,
    is_simply_defined,
    operands,
    parameters,
    placed,
)
from ast_xform.optimise.values import Values, def_use

# Functions that only call their first argument, or their `key`, and by position.
_CALL_AT_ONCE: dict[Any, int | str] = {functools.reduce: 0, sorted: "key", min: "key", max: "key"}
_CALL_LATER: dict[Any, int | str] = {
    **dict.fromkeys((map, filter, itertools.starmap, itertools.filterfalse), 0),
    **dict.fromkeys((itertools.takewhile, itertools.dropwhile), 0),
    **dict.fromkeys((itertools.accumulate, itertools.groupby), 1),
}


class _Use(enum.Enum):
    CALLED = enum.auto()
    PASSED = enum.auto()  # to something that calls it before returning
    KEPT = enum.auto()  # by something that calls it later
    ESCAPES = enum.auto()


class LiftLambdas(Pass):
    """Lift a function that is only ever called; its captured variables become its first parameters.

    A direct call passes their current values. Elsewhere `partial` binds them, which is done only if
    they cannot change before the function runs.

    >>> LiftLambdas.show("def f(xs, k): return sorted(xs, key=lambda x: x % k)")
    def lifted(k, x):
        return x % k
    <BLANKLINE>
    <BLANKLINE>
    def f(xs, k):
        return sorted(xs, key=functools.partial(lifted, k))
    """

    needs = def_use, Values
    reports_changes = True
    lifts_escaping = False

    def prepare(self) -> None:
        flow = self.def_use
        self.uses: dict[Node, tuple[_Use, Fact]] = {}
        self.lifted: dict[Node, tuple[Node, list[str]]] = {}  # for each use: what, and its captures
        self.removed: set[Stmt] = set()
        self.equal: dict[str, str] = {}
        if self.unit is not self.unit.root or flow.scope.sees_frame:
            return
        owners: dict[Node, Stmt] = {}
        for stmt in flow.statements:
            self._survey(stmt, stmt, owners)
        visible = flow.scope.captured | flow.scope.quoted
        for version in (
            version for stmt in flow.statements for version in flow.made[stmt].values()
        ):
            function = version.expression or version.stmt
            if not isinstance(function, gast.Lambda | gast.FunctionDef) or version.is_merged:
                continue
            uses = {read: flow.owner[read] for read in version.reads}
            all_known = uses and version.name not in visible and uses.keys() <= owners.keys()
            if all_known and self._lift(function, version.name, uses):
                self.removed.add(version.stmt)
                owners.pop(function, None)
        for node, stmt in owners.items():
            if isinstance(node, gast.Lambda):
                self._lift(node, "lifted", {node: stmt})

    def _survey(self, stmt: Stmt, node: Node, owners: dict[Node, Stmt]) -> None:
        if isinstance(node, gast.Lambda | gast.Name):
            owners[node] = stmt
        elif isinstance(node, gast.Call):
            self._note_uses(node)
        if not isinstance(node, gast.JoinedStr | gast.GeneratorExp):
            for part in operands(node)[0]:
                self._survey(stmt, part, owners)

    def _note_uses(self, call: Node) -> None:
        self.uses[call.func] = _Use.CALLED, ANYTHING
        callee = self.values[call.func]
        given = dict(enumerate(call.args)) | {k.arg: k.value for k in call.keywords}
        if any(isinstance(part, gast.Starred) for part in call.args[:1]):
            return
        for table, use in ((_CALL_AT_ONCE, _Use.PASSED), (_CALL_LATER, _Use.KEPT)):
            for fn, place in table.items():
                if fn is callee.value and place in given:
                    self.uses[given[place]] = use, callee
        match call.func:
            case gast.Attribute(attr="sort", value=owner) if self.values[owner].within({list}):
                if "key" in given:
                    self.uses[given["key"]] = _Use.PASSED, self.values[owner]

    def _lift(self, function: Node, hint: str, uses: dict[Node, Stmt]) -> bool:
        flow, body = self.def_use, body_of(function)
        own = {parameter.id for parameter in parameters(function)}
        if not isinstance(function, gast.Lambda):
            own = local_names(function)
        free = mentioned_names(body) - own
        captured = sorted(free & (flow.scope.locals | flow.scope.comprehended))
        if not _can_stand_alone(function, free):
            return False
        outlives = holds(body, (*DEFERRED, *SUSPENSIONS))
        kinds = {node: self.uses.get(node, (_Use.ESCAPES, ANYTHING)) for node in uses}
        for node, stmt in uses.items():
            use = kinds[node][0]
            if use is _Use.ESCAPES and not self.lifts_escaping:
                return False
            if not all(flow.is_bound(variable, stmt) for variable in captured):
                return False
            runs_later = outlives or use in (_Use.KEPT, _Use.ESCAPES)
            since = flow.start[(flow.loops[stmt] or [stmt])[0]]
            last = len(flow.statements)
            if runs_later and any(flow.assigned_between(v, since, last) for v in captured):
                return False
        by_position = all(use in (_Use.PASSED, _Use.KEPT) for use, _ in kinds.values())
        operator = by_position and not captured and _as_operator(function)
        spelling = (
            self.unit.spell(operator)
            if operator
            else self._define(function, hint, captured, by_position)
        )
        self.lifted |= dict.fromkeys(uses, (spelling, captured))
        self.changed(*(fact for _, fact in kinds.values()))
        return True

    def _define(self, function: Node, hint: str, captured: list[str], by_position: bool) -> Node:
        (helper,) = quote("def lifted(): pass")
        helper.args, helper.body = copy_tree(function.args), copy_tree(body_of(function))
        if isinstance(function, gast.Lambda):
            helper.body = [gast.Return(helper.body[0])]
        leading = helper.args.posonlyargs or helper.args.args
        leading[:0] = [gast.Name(variable, gast.Param(), None, None) for variable in captured]
        key = _text(helper, by_position)
        if key not in self.equal:
            self.equal[key] = helper.name = self.unit.fresh(hint)
            self.unit.helpers.append(placed(helper, function))
        return name(self.equal[key])

    def statement(self, stmt: Stmt) -> Block:
        return [] if stmt in self.removed else super().statement(stmt)

    def visit(self, node: Node) -> Any:
        if isinstance(node, gast.Call) and node.func in self.lifted:
            spelling, captured = self.lifted[node.func]
            node.func, node.args = copy_tree(spelling), [*map(name, captured), *node.args]
        if node not in self.lifted:
            return super().visit(node)
        spelling, captured = self.lifted[node]
        if not captured:
            return copy_tree(spelling)
        return gast.Call(
            self.unit.spell(functools.partial), [copy_tree(spelling), *map(name, captured)], []
        )


class LiftAllLambdas(LiftLambdas):
    """Also those that are returned or stored, though a `partial` has no name and is no method."""

    lifts_escaping = True


def _can_stand_alone(function: Node, free: set[str]) -> bool:
    args = function.args
    if not is_simply_defined(function) or args.kwarg or args.kwonlyargs:
        return False
    if not all(is_literal(default.value) for default in args.defaults):
        return False
    declares = holds(body_of(function), (gast.Nonlocal, gast.Global, gast.NamedExpr, gast.ClassDef))
    return not declares and free.isdisjoint({"super", "__class__"})


def _as_operator(function: Node) -> Any:
    """The function of `operator` that does just the same, if there is one."""
    match returned_expression(function):
        case gast.BinOp(left=a, op=op, right=b) | gast.Compare(left=a, ops=[op], comparators=[b]):
            parts = [a, b]
        case gast.UnaryOp(op=op, operand=a):
            parts = [a]
        case _:
            return None
    args = function.args
    names = [parameter.id for parameter in parameters(function)]
    is_same = names == [getattr(part, "id", None) for part in parts]
    return OPERATORS.get(type(op)) if is_same and not (args.vararg or args.defaults) else None


def _text(helper: Node, by_position: bool) -> str:
    """The same for equal functions. Names of parameters count only if callers could use them."""
    helper = copy_tree(helper)
    if by_position and not holds(helper.body, DEFERRED):
        positions = {parameter.id: f"<{k}>" for k, parameter in enumerate(parameters(helper))}
        for node in walk([helper]):
            if isinstance(node, gast.Name):
                node.id = positions.get(node.id, node.id)
    return to_source(helper)
