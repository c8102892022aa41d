"""Rewrite rules whose two sides are written as Python, and matched on dataflow."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gast

from ast_xform.errors import UnsupportedError
from ast_xform.frontend.quoting import constant
from ast_xform.frontend.signatures import signature_of
from ast_xform.frontend.source import copy_tree, parse_function
from ast_xform.frontend.trees import walk
from ast_xform.optimise.base import Pass, show
from ast_xform.optimise.facts import Fact
from ast_xform.optimise.matching import Captured, Match
from ast_xform.optimise.outside import builtins_of
from ast_xform.optimise.syntax import Node, is_docstring, parameters, substituted
from ast_xform.optimise.unit import Unit
from ast_xform.optimise.values import Values, def_use

_MOST_ROUNDS = 8


@dataclass(eq=False)
class Rule:
    """Use it as a pass. `matches` counts all that it has rewritten so far."""

    fn: types.FunctionType
    when: Callable[..., Any] | None = None
    compute: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    exact: bool = True
    users: int | None = 1
    wary: bool = False
    matches: int = 0

    @functools.cached_property
    def captures(self) -> list[str]:
        return [parameter.id for parameter in parameters(parse_function(self.fn))]

    @functools.cached_property
    def sides(self) -> tuple[Node, Node]:
        """The pattern and the replacement, with the rule's variables and globals filled in."""
        tree = parse_function(self.fn)
        named: dict[str, Node] = {}
        for stmt in tree.body:
            match stmt:
                case gast.Assign(targets=[gast.Name() as target]):
                    named[target.id] = substituted(stmt.value, named)
                case gast.Return(value=gast.Tuple(elts=[_, _])):
                    resolved = _Resolver(self).visit(substituted(stmt.value, named))
                    self._check(*resolved.elts)
                    return resolved.elts[0], resolved.elts[1]
                case _ if not is_docstring(stmt):
                    break
        advice = "Write assignments to names, if any, and then `return pattern, replacement`."
        raise UnsupportedError(f"{self.fn.__name__} is not a rewrite rule", tree.origin, advice)

    def _check(self, pattern: Node, replacement: Node) -> None:
        left, right = (
            {node.id for node in walk([side]) if isinstance(node, gast.Name)}
            for side in (pattern, replacement)
        )
        if unbound := sorted((right & set(self.captures)) - left - set(self.compute)):
            cause = f"the pattern does not capture {', '.join(unbound)}"
            raise UnsupportedError(cause, replacement.origin, "Give its value with `compute=`.")
        if isinstance(pattern, gast.Name):
            raise UnsupportedError("the pattern matches everything", pattern.origin)

    def __add__(self, other: Rule | Rules) -> Rules:
        return Rules((self,)) + other

    def run(self, unit: Unit) -> int:
        return Rules((self,)).run(unit)

    def show(self, source: str, **arg_types: Any) -> None:
        show(self, source, arg_types)


class _Resolver(gast.NodeTransformer):
    """Replaces each global of a rule, and each member of a module, with the object."""

    def __init__(self, rule: Rule) -> None:
        fn = rule.fn
        cells = (cell.cell_contents for cell in fn.__closure__ or ())
        self.outside = {
            **builtins_of(fn),
            **fn.__globals__,
            **dict(zip(fn.__code__.co_freevars, cells)),
        }
        nodes = walk(parse_function(fn).body)
        self.own = {*rule.captures, *(n.target.id for n in nodes if type(n) is gast.comprehension)}

    def visit_Constant(self, node: Node) -> Node:
        return node

    def visit_Name(self, node: Node) -> Node:
        if node.id in self.own:
            return node
        if node.id not in self.outside:
            raise UnsupportedError(f"{node.id} is not defined", node.origin, "Make it a parameter.")
        return constant(self.outside[node.id])

    def visit_Attribute(self, node: Node) -> Node:
        self.generic_visit(node)
        is_member = type(node.value) is gast.Constant and inspect.ismodule(node.value.value)
        return constant(getattr(node.value.value, node.attr)) if is_member else node

    def visit_UnaryOp(self, node: Node) -> Node:
        match self.generic_visit(node):
            case gast.UnaryOp(op=gast.USub(), operand=gast.Constant(value=int() | float() as n)):
                return constant(-n)
        return node


@dataclass(frozen=True)
class Rules:
    """Rules that are tried together, in order. `+` joins them."""

    rules: tuple[Rule, ...]

    def __add__(self, other: Rule | Rules) -> Rules:
        return Rules((*self.rules, *(other.rules if isinstance(other, Rules) else [other])))

    def run(self, unit: Unit) -> int:
        total = 0
        for _ in range(_MOST_ROUNDS):
            if not (count := _ApplyRules(unit, self.rules).result()):
                break
            total += count
        return total


def rewrite(
    fn: Any = None,
    *,
    when: Callable[..., Any] | None = None,
    compute: Mapping[str, Callable[..., Any]] | None = None,
    exact: bool = True,
    users: int | None = 1,
    wary: bool = False,
) -> Any:
    """Make a rule of a function that returns `pattern, replacement`. Its parameters capture.

    `when`, and each function in `compute`, take the facts of the captures that they name. `users`
    is how many readers an inner node may have; None is any number. A rule that may change rounding
    says `exact=False`. A `wary` rule takes operators on unknown objects for writes.
    """

    def make(fn: Any) -> Rule:
        rule = Rule(fn, when, compute or {}, exact, users, wary)
        return functools.update_wrapper(rule, fn, updated=())  # type: ignore[arg-type,return-value]

    return make if fn is None else make(fn)


def _root(node: Node) -> type:
    return type(getattr(node, "op", node))


class _ApplyRules(Pass):
    needs = def_use, Values
    reports_changes = True
    title = "rewrite"

    def __init__(self, unit: Unit, rules: tuple[Rule, ...]) -> None:
        super().__init__(unit)
        self.by_root: dict[type, list[Rule]] = {}
        for rule in rules:
            self.by_root.setdefault(_root(rule.sides[0]), []).append(rule)
        self.absorbed: set[Any] = set()  # statements whose one user has been rewritten
        self.stale: set[Any] = set()  # statements, and variables, that the analyses misdescribe

    def result(self) -> int:
        count = super().result()
        if self.absorbed:
            _Remove(self.unit, self.absorbed).result()
        return count

    def visit_Lambda(self, node: Node) -> Node:
        node.body = self.visit(node.body)
        return node

    def visit(self, node: Node) -> Any:
        for rule in self.by_root.get(_root(node), ()) if isinstance(node, gast.expr) else ():
            if rule not in getattr(node, "made_by", ()) and (new := self._attempt(rule, node)):
                return new
        return super().visit(node)

    def _attempt(self, rule: Rule, node: Node) -> Node | None:
        pattern, replacement = rule.sides
        match = Match(self.values, self.stmt, self.stale, rule.users, rule.wary, rule.exact)
        if not match.matches(pattern, node):
            return None
        facts = {name: self._facts(part) for name, part in match.captured.items()}
        if rule.when and not _ask(rule.when, facts):
            return None
        computed = {name: constant(_ask(fn, facts)) for name, fn in rule.compute.items()}
        builder = _Builder(self.unit, {**match.captured, **computed})
        new = builder.visit(copy_tree(replacement))
        if not match.keeps_effects(node, new, builder.copies):
            return None
        self.absorbed |= match.absorbed
        self.stale |= {self.stmt, *match.followed, *match.variables()}
        self.changed(*match.premises)
        builder.spell(new)
        new.made_by = (*getattr(node, "made_by", ()), rule)
        rule.matches += 1
        self.unit.changes[rule.fn.__name__] += 1
        return new

    def _facts(self, part: Captured) -> Any:
        return [self.values[node] for node in part] if isinstance(part, list) else self.values[part]


def _ask(fn: Callable[..., Any], facts: dict[str, Fact]) -> Any:
    """Call with the captures that the function names, or else with the first ones."""
    wanted = list(signature_of(fn).parameters)
    if facts.keys() >= set(wanted):
        return fn(*(facts[name] for name in wanted))
    return fn(*list(facts.values())[: len(wanted)])


class _Builder(gast.NodeTransformer):
    """Fills in a replacement. `copies` gives the captured node behind each copy."""

    def __init__(self, unit: Unit, parts: dict[str, Captured]) -> None:
        self.unit, self.parts = unit, parts
        self.copies: dict[Node, Node] = {}

    def generic_visit(self, node: Node) -> Node:
        node.origin = None  # it will be that of the code that is replaced
        return super().generic_visit(node)

    def visit_Constant(self, node: Node) -> Node:
        node.origin = None
        return node

    def _copy(self, node: Node) -> Node:
        self.copies[copy := copy_tree(node)] = node
        return copy

    def visit_Name(self, node: Node) -> Node:
        part = self.parts.get(node.id)
        if isinstance(part, list):
            return gast.List([self._copy(item) for item in part], gast.Load())
        return node if part is None else self._copy(part)

    def visit_Starred(self, node: Node) -> Any:
        self.generic_visit(node)
        return node.value.elts if type(node.value) is gast.List else node

    def visit_ListComp(self, node: Node) -> Node:
        match node.generators:
            case [
                gast.comprehension(target=gast.Name() as each, iter=gast.Name() as every, ifs=[])
            ]:
                if isinstance(items := self.parts.get(every.id), list):
                    outer, elements = self.parts, []
                    for item in items:
                        self.parts = {**outer, each.id: item}
                        elements.append(self.visit(copy_tree(node.elt)))
                    self.parts = outer
                    return gast.List(elements, gast.Load())
        advice = "Write `[... for x in xs]`, where the pattern captures the list `xs`."
        raise UnsupportedError("a replacement cannot hold this comprehension", node.origin, advice)

    def spell(self, new: Node) -> None:
        """Name functions as the user's code does."""
        for node in list(walk([new])):
            if isinstance(node, gast.Call) and isinstance(node.func, gast.Constant):
                node.func = self.unit.spell(node.func.value)


class _Remove(Pass):
    def __init__(self, unit: Unit, statements: set[Any]) -> None:
        super().__init__(unit)
        self.statements = statements

    def visit_Assign(self, node: Node) -> Node | None:
        return None if node in self.statements else node
