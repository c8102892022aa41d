"""The fact of an expression, from the facts of its parts."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.evaluation import Budget, exact_key, is_pure_call
from ast_xform.analysis.scopes import bound_names, mentioned_names
from ast_xform.core.records import lookup
from ast_xform.core.types import NotStaticError
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.references import is_singleton
from ast_xform.frontend.signatures import signature_of
from ast_xform.optimise.chains import Chains, Version
from ast_xform.optimise.facts import (
    ANYTHING,
    NUMPY,
    SCALARS,
    UNKNOWN,
    Effect,
    Fact,
    element,
    is_immutable,
    join,
    kind,
    known,
    outcome,
    split_points,
    truth_effect,
)
from ast_xform.optimise.syntax import Node, children, is_simply_defined
from ast_xform.optimise.trials import run_if_pure, value_if_closed
from ast_xform.optimise.unit import Unit

_STEPS_FOR_ONE_CALL = 40_000
_MAY_BE_UNBOUND = Fact(effect=Effect.PURE)
_OVERLOADED = Fact(effect=Effect.OVERLOADED)


def as_function(method: str) -> Any:
    """The NumPy function that an array's method forwards to, if it does no more than that."""
    record = lookup(getattr(np.ndarray, method, None))
    if record and record.definition:
        forwards = list(signature_of(record.definition).parameters) == ["args", "kwargs"]
        return getattr(np, method) if forwards else None
    return None


class Expressions:
    def __init__(self, unit: Unit, chains: Chains) -> None:
        self.unit, self.chains = unit, chains
        self.facts: dict[Node, Fact] = {}
        self.versions: dict[Version, Fact] = {}
        self._comprehended: dict[str, Fact] = {}
        self._yields = 0
        # The guard runs once, so it says nothing about code that runs after a pause or a return.
        self._is_guarded = unit is unit.root and not (unit.suspends or chains.scope.sees_frame)

    def __getitem__(self, node: Node) -> Fact:
        if (fact := self.facts.get(node)) is not None:
            return fact
        return self._Constant(node) if type(node) is gast.Constant else UNKNOWN

    def infer(self, node: Node) -> Fact:
        rule = getattr(self, f"_{type(node).__name__}", self._unknown)
        yields = self._yields
        fact = rule(node)
        self._yields += isinstance(node, gast.Yield | gast.YieldFrom)
        if self._yields > yields:  # even one that never runs makes the function a generator
            fact = UNKNOWN
        self.facts[node] = fact
        return fact

    def truth(self, fact: Fact) -> bool | None:
        if fact.is_constant and (is_immutable(fact.value) or type(fact.value) is list):
            return bool(fact.value)
        return None

    def apply(self, fn: Any, args: Sequence[Fact], keywords: dict[str, Fact] | None = None) -> Fact:
        """The fact of a pure call."""
        operands = [*args, *(keywords or {}).values()]
        if all(fact.has_value for fact in operands):
            named = {key: fact.value for key, fact in (keywords or {}).items()}
            try:
                value = Budget(_STEPS_FOR_ONE_CALL).fold(fn, [fact.value for fact in args], named)
                return known(value).after(*operands)
            except NotStaticError:
                return outcome(fn, operands).after(_MAY_BE_UNBOUND, *operands)
        if keywords and not lookup(fn):
            return UNKNOWN
        return (self._structure(fn, args, keywords or {}) or outcome(fn, operands)).after(*operands)

    def _structure(self, fn: Any, args: Sequence[Fact], keywords: dict[str, Fact]) -> Fact | None:
        """What follows from an operand's class or shape alone."""
        if fn is np.split and len(args) >= 2 and set(keywords) <= {"axis"}:
            axis = [*args[2:], *keywords.values()] or [known(0)]
            cuts = split_points(args[0], args[1], axis[0]) if len(axis) == 1 else None
            pieces = kind(list, items=args[0].kinds)
            return None if cuts is None else replace(pieces, shape=(len(cuts) + 1,))
        if not args or keywords or not args[0].kinds:
            return None
        first, kinds = args[0], args[0].kinds
        if fn is isinstance and len(args) == 2 and np.generic not in kinds:
            classes = args[1].value if type(args[1].value) is tuple else (args[1].value,)
            honest = first.is_plain or first.within({dict, set, list, tuple})
            own = all(_has_plain_class(cls) for cls in kinds)
            if (honest or own) and all(type(cls) is type for cls in classes):
                answers = {issubclass(cls, classes) for cls in kinds}
                return known(answers.pop()) if len(answers) == 1 else kind(bool)
        if len(args) == 1 and first.shape is not None and first.dtype is not None:
            if fn is len and first.shape:
                return known(first.shape[0])
            for function, attribute in ((np.ndim, "ndim"), (np.shape, "shape"), (np.size, "size")):
                if fn is function:
                    return _array_attribute(first, attribute)
        return None

    def _unknown(self, node: Node) -> Fact:
        for part in children(node):
            if part._fields:
                self.infer(part)
        return UNKNOWN

    def _Constant(self, node: Node) -> Fact:
        return known(node.value) if is_immutable(node.value) else Fact(value=node.value)

    def _Name(self, node: Node) -> Fact:
        if version := self.chains.version.get(node):
            return self.versions.get(version, _MAY_BE_UNBOUND)
        if node.id in self._comprehended:
            return self._comprehended[node.id]
        return (self._is_guarded and self.unit.outside.name(node.id)) or _MAY_BE_UNBOUND

    def _Attribute(self, node: Node) -> Fact:
        owner = self.infer(node.value)
        if not isinstance(node.ctx, gast.Load):
            return UNKNOWN
        if member := self.unit.outside.member(owner, node.attr):
            return member.after(Fact(effect=owner.effect))
        if owner.is_numeric and node.attr in ("shape", "ndim", "size", "dtype", "T"):
            return _array_attribute(owner, node.attr).after(owner)
        return _MAY_BE_UNBOUND.after(owner) if owner.is_plain else _OVERLOADED.after(owner)

    def _BinOp(self, node: Node) -> Fact:
        return self.apply(OPERATORS[type(node.op)], [self.infer(node.left), self.infer(node.right)])

    def _UnaryOp(self, node: Node) -> Fact:
        return self.apply(OPERATORS[type(node.op)], [self.infer(node.operand)])

    def _Compare(self, node: Node) -> Fact:
        facts = [self.infer(part) for part in (node.left, *node.comparators)]
        links = [self._link(type(test), a, b) for test, a, b in zip(node.ops, facts, facts[1:])]
        return self._first(links, False)

    def _link(self, test: type, left: Fact, right: Fact) -> Fact:
        if test in (gast.In, gast.NotIn):
            found = self.apply(op.contains, [right, left])
            found = found if found.has_value else kind(bool).after(found)
            return self.apply(op.not_, [found]) if test is gast.NotIn else found
        if test not in (gast.Is, gast.IsNot):
            return self.apply(OPERATORS[test], [left, right])
        same = None
        for a, b in ((left, right), (right, left)):
            if b.has_value and (is_singleton(b.value) or isinstance(b.value, type)):
                if a.has_value:
                    same = a.value is b.value
                elif a.kinds and a.kinds.isdisjoint({type(b.value), np.generic}):
                    same = False
        found = kind(bool) if same is None else known(same == (test is gast.Is))
        return found.after(left, right)

    def _BoolOp(self, node: Node) -> Fact:
        return self._first([self.infer(part) for part in node.values], type(node.op) is gast.Or)

    def _first(self, facts: list[Fact], stop: bool) -> Fact:
        """The first of these whose truth is `stop`, or else the last."""
        candidates: list[Fact] = []
        tests: list[Fact] = []
        for fact in facts[:-1]:
            truth = self.truth(fact)
            tests += fact, Fact(effect=truth_effect(fact) if truth is None else Effect.INERT)
            if truth is None or truth is stop:
                candidates.append(fact)
            if truth is stop:
                break
        else:
            candidates.append(facts[-1])
        return reduce(join, candidates).after(*tests)

    def _IfExp(self, node: Node) -> Fact:
        test, body, orelse = (self.infer(part) for part in (node.test, node.body, node.orelse))
        if (truth := self.truth(test)) is not None:
            return (body if truth else orelse).after(test)
        return join(body, orelse).after(test, Fact(effect=truth_effect(test)))

    def _Tuple(self, node: Node) -> Fact:
        cls = tuple if isinstance(node, gast.Tuple) else list
        facts = [self.infer(part) for part in node.elts]
        if all(fact.has_value for fact in facts) and len(facts) <= 256:
            return known(cls(fact.value for fact in facts)).after(*facts)
        plain = all(fact.is_scalar or fact.is_numeric for fact in facts)
        items = frozenset().union(*(fact.kinds or () for fact in facts)) if plain else None
        return kind(cls, items=items).after(*facts)

    _List = _Tuple

    def _Slice(self, node: Node) -> Fact:
        facts = [self.infer(p) if p else known(None) for p in (node.lower, node.upper, node.step)]
        if not all(fact.is_scalar for fact in facts):
            return ANYTHING.after(*facts)
        if all(fact.has_value for fact in facts):
            return known(slice(*(fact.value for fact in facts))).after(*facts)
        return kind(slice).after(*facts)

    def _Subscript(self, node: Node) -> Fact:
        source, index = self.infer(node.value), self.infer(node.slice)
        if not isinstance(node.ctx, gast.Load):
            return UNKNOWN
        if source.has_value and index.has_value and source.kinds:
            return self.apply(op.getitem, [source, index])
        if not (source.is_plain and index.is_plain):
            return _OVERLOADED.after(source, index)
        kinds = NUMPY if source.is_numeric else source.items if index.within({int}) else None
        return Fact(kinds or None, Effect.PURE).after(source, index)

    def _Lambda(self, node: Node) -> Fact:
        return ANYTHING if is_simply_defined(node) else UNKNOWN

    def _GeneratorExp(self, node: Node) -> Fact:
        return UNKNOWN

    def _ListComp(self, node: Node) -> Fact:
        outer = self._comprehended
        steps: list[Fact] = []
        self._comprehended = dict(outer)
        hidden = bound_names([clause.target for clause in node.generators])
        for clause in node.generators:
            source = self.infer(clause.iter)
            item = UNKNOWN if clause.is_async else element(source)
            simple = isinstance(clause.target, gast.Name)
            single = simple and len(node.generators) == 1
            self._comprehended |= dict.fromkeys(
                hidden, item.stored() if single else _MAY_BE_UNBOUND
            )
            tests = [self.infer(test) for test in clause.ifs]
            steps += source, item, *tests, ANYTHING if simple else UNKNOWN
            steps += [Fact(effect=truth_effect(test)) for test in tests]
        parts = [node.key, node.value] if isinstance(node, gast.DictComp) else [node.elt]
        results = [self.infer(part) for part in parts]
        self._comprehended = outer
        if not isinstance(node, gast.ListComp):
            return UNKNOWN
        items = results[0].kinds if results[0].is_scalar else None
        return kind(list, items=items).after(*steps, *results)

    _SetComp = _DictComp = _ListComp

    def _Call(self, node: Node) -> Fact:
        callee = self.infer(node.func)
        args = [self.infer(part) for part in node.args]
        keywords = {keyword.arg: self.infer(keyword.value) for keyword in node.keywords}
        if None in keywords or any(isinstance(part, gast.Starred) for part in node.args):
            return UNKNOWN
        fn = callee.value
        if isinstance(node.func, gast.Attribute) and not callee.has_value:
            owner = self[node.func.value]
            callee = Fact(effect=owner.effect, given=owner.given)
            if owner.has_value and owner.within(SCALARS | {tuple}):
                fn = getattr(owner.value, node.func.attr, None)
            elif function := as_function(node.func.attr):
                if not is_pure_call(function, len(args) + 1, list(keywords)):
                    return UNKNOWN
                if not owner.within({np.ndarray}):
                    trusted = _MAY_BE_UNBOUND if owner.is_numeric else _OVERLOADED
                    return trusted.after(owner, *args, *keywords.values(), _plainness(args))
                fn, args = function, [owner, *args]
        if fn is type and len(args) == 1 and not keywords and _has_one_class(args[0]):
            return Fact(value=next(iter(args[0].kinds or ()))).after(callee, *args)
        if is_pure_call(fn, len(args), list(keywords)):
            if self._reduces_constants(node):
                found = self._tried((node, to_source(node)), value_if_closed, node)
                if found:
                    return found
            return self.apply(fn, args, keywords).after(callee)
        operands = [*args, *keywords.values()]
        if callee.path and all(is_immutable(fact.value) for fact in operands):
            values, named = [a.value for a in args], {k: a.value for k, a in keywords.items()}
            key = callee.path, exact_key(values), exact_key(list(named.items()))
            found = self._tried(key, run_if_pure, callee, values, named)
            return found.after(callee, *operands) if found else UNKNOWN
        return UNKNOWN

    def _reduces_constants(self, call: Node) -> bool:
        """Whether it is like `sum(k * k for k in range(4))`, with no variable from outside."""
        if not (self._is_guarded and call.args):
            return False
        if not isinstance(source := call.args[0], gast.ListComp | gast.GeneratorExp):
            return False
        own = bound_names([clause.target for clause in source.generators])
        return all(map(self.unit.outside.name, mentioned_names([call]) - own))

    def _tried(self, key: object, run: Callable[..., Any], *args: Any) -> Fact | None:
        """The immutable result of a trial run, if it has one."""
        unit = self.unit
        if key not in unit.trials:
            allowed = min(_STEPS_FOR_ONE_CALL, unit.budget.steps)
            budget = Budget(allowed)
            try:
                value, given = run(unit.outside, *args, budget)
                found = known(budget.checked(value)).after(Fact(given=given))
                unit.trials[key] = found if is_immutable(found.value) else None
            except NotStaticError:
                unit.trials[key] = None
            unit.budget.steps -= allowed - budget.steps
        return unit.trials[key]


def _plainness(facts: Sequence[Fact]) -> Fact:
    return ANYTHING if all(fact.is_plain for fact in facts) else _OVERLOADED


def _has_one_class(fact: Fact) -> bool:
    return fact.kinds is not None and len(fact.kinds) == 1 and np.generic not in fact.kinds


def _has_plain_class(cls: type) -> bool:
    """Whether `isinstance` goes by the real class of an instance of `cls`."""
    overrides = ("__class__", "__getattribute__")
    return not any(name in vars(base) for base in cls.__mro__[:-1] for name in overrides)


def _array_attribute(array: Fact, name: str) -> Fact:
    if array.has_value and name != "T" and hasattr(array.value, name):
        return known(getattr(array.value, name))
    if array.dtype is not None and array.shape is not None and name != "T":
        return known(getattr(np.broadcast_to(np.zeros((), array.dtype), array.shape), name))
    effect = Effect.INERT if array.within({np.ndarray}) else Effect.PURE
    if name == "shape":
        return kind(tuple, effect, frozenset({int}))
    return Fact({"T": NUMPY, "dtype": None}.get(name, frozenset({int})), effect)
