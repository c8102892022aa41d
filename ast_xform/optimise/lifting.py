"""Turn lambdas and nested functions into functions of the generated module."""

from __future__ import annotations
import __future__

import bisect
import enum
import functools
import heapq
import itertools
from typing import Any

import gast

from ast_xform.analysis.scopes import local_names, mentioned_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import name, quote
from ast_xform.frontend.references import is_literal
from ast_xform.frontend.trees import copy_tree, walk
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import ANYTHING, Fact
from ast_xform.optimise.inlining import returned_expression
from ast_xform.optimise.scope import Scope
from ast_xform.optimise.syntax import (
    DEFERRED,
    SUSPENSIONS,
    Node,
    body_of,
    holds,
    operands,
    parameters,
    placed,
)
from ast_xform.optimise.trials import users_function
from ast_xform.optimise.values import Values, def_use

# Functions that only call their first argument, or their `key`, and by position.
_CALL_AT_ONCE: dict[Any, int | str] = {
    functools.reduce: 0,
    **dict.fromkeys((sorted, min, max, heapq.nsmallest, heapq.nlargest), "key"),
    **dict.fromkeys((bisect.bisect_left, bisect.bisect_right, bisect.insort), "key"),
}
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
            is_private = version.name not in visible or self._only_recurses(function, version.name)
            all_known = uses and is_private and uses.keys() <= owners.keys()
            if all_known and self._lift(function, version.name, uses):
                self.removed.add(version.stmt)
                owners.pop(function, None)
        for node, stmt in owners.items():
            if isinstance(node, gast.Lambda):
                self._lift(node, None, {node: stmt})

    def _only_recurses(self, function: Node, variable: str) -> bool:
        """Whether no inner function but this one mentions its name, and only to call it."""
        flow, body = self.def_use, body_of(function)
        if variable in flow.scope.quoted or not flow.is_assigned_once(variable):
            return False
        if flow.scope.captors[variable] != [function] or holds(body, (*DEFERRED, *SUSPENSIONS)):
            return False
        targets = [node.target for node in walk(body) if isinstance(node, gast.comprehension)]
        hides = not mentioned_names(targets).isdisjoint(flow.scope.locals)
        return not hides and variable not in _own_names(function) and _only_calls(body, variable)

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
        functions = {place for place, part in given.items() if self._may_be_local_function(part)}
        if functions and not any(isinstance(part, gast.Starred) for part in call.args):
            for place in functions & _callbacks(callee):
                code = self.unit.outside.part(callee, "__code__")
                self.uses[given[place]] = _Use.PASSED, callee.after(code)
        match call.func:
            case gast.Attribute(attr="sort", value=owner) if self.values[owner].within({list}):
                if "key" in given:
                    self.uses[given["key"]] = _Use.PASSED, self.values[owner]

    def _may_be_local_function(self, node: Node) -> bool:
        version = self.def_use.version.get(node)
        source = (version.expression or version.stmt) if version else node
        return isinstance(source, gast.Lambda | gast.FunctionDef)

    def _lift(self, function: Node, variable: str | None, uses: dict[Node, Stmt]) -> bool:
        flow, body = self.def_use, body_of(function)
        free = mentioned_names(body) - _own_names(function) - {variable}
        captured = sorted(free & (flow.scope.locals | flow.scope.comprehended))
        annotations = self._annotations(function)
        if annotations is None or not _can_stand_alone(function, free):
            return False
        outlives = holds(body, (*DEFERRED, *SUSPENSIONS))
        kinds = {node: self.uses.get(node, (_Use.ESCAPES, ANYTHING)) for node in uses}
        for node, stmt in uses.items():
            use = kinds[node][0]
            if use is _Use.ESCAPES and not self.lifts_escaping:
                return False
            if not all(flow.is_bound(v, stmt) for v in captured):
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
            else self._define(function, variable, captured, by_position)
        )
        self.lifted |= dict.fromkeys(uses, (spelling, captured))
        self.changed(*annotations, *(fact for _, fact in kinds.values()))
        return True

    def _annotations(self, function: Node) -> list[Fact] | None:
        """What the annotations assume, provided that computing them has no effect."""
        written = [
            getattr(function, "returns", None),
            *(p.annotation for p in parameters(function)),
        ]
        is_postponed = self.unit.fn.__code__.co_flags & __future__.annotations.compiler_flag
        computed = [part for part in written if part and not isinstance(part, gast.Constant)]
        facts = [] if is_postponed else [self.unit.outside.resolve(part) for part in computed]
        if facts and (self.unit.suspends or not all(facts)):
            return None
        return list(filter(None, facts))

    def _define(
        self, function: Node, own: str | None, captured: list[str], by_position: bool
    ) -> Node:
        (helper,) = quote("def lifted(): pass")
        helper.args, helper.body = copy_tree(function.args), copy_tree(body_of(function))
        if isinstance(function, gast.Lambda):
            helper.body = [gast.Return(helper.body[0])]
        leading = helper.args.posonlyargs or helper.args.args
        leading[:0] = [gast.Name(variable, gast.Param(), None, None) for variable in captured]
        for parameter in parameters(helper):
            parameter.annotation = None
        key = f"{own if _calls(helper.body, own) else ''} {_text(helper, by_position)}"
        if key not in self.equal:
            self.equal[key] = helper.name = self.unit.fresh(own or "lifted")
            for call in _calls(helper.body, own) if own not in _own_names(function) else ():
                call.func, call.args = name(helper.name), [*map(name, captured), *call.args]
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


def _own_names(function: Node) -> set[str]:
    if isinstance(function, gast.Lambda):
        return {parameter.id for parameter in parameters(function)}
    return local_names(function)


def _calls(body: list[Node], variable: str | None) -> list[Node]:
    calls = (node for node in walk(body) if isinstance(node, gast.Call))
    return [call for call in calls if isinstance(call.func, gast.Name) and call.func.id == variable]


def _only_calls(body: list[Node], variable: str) -> bool:
    """Whether each mention of the variable calls it, with arguments given by position."""
    mentions = [node for node in walk(body) if isinstance(node, gast.Name) and node.id == variable]
    return len(mentions) == sum(not call.keywords for call in _calls(body, variable))


def _callbacks(callee: Fact) -> set[int | str]:
    """The positions and names of the parameters that a user's function only calls, and at once."""
    function = users_function(callee.value) if callee.path else None
    if not isinstance(function, gast.FunctionDef) or holds(function.body, SUSPENSIONS):
        return set()
    scope, args, places = Scope(function), function.args, set[int | str]()
    for position, parameter in enumerate((*args.posonlyargs, *args.args)):
        is_private = parameter.id in scope.tracked - scope.captured - scope.quoted
        if is_private and _only_calls(function.body, parameter.id):
            places |= {position} if parameter in args.posonlyargs else {position, parameter.id}
    return places


def _can_stand_alone(function: Node, free: set[str]) -> bool:
    args = function.args
    if getattr(function, "decorator_list", None) or args.kwarg or args.kwonlyargs:
        return False
    if not all(type(part) is gast.Constant and is_literal(part.value) for part in args.defaults):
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
