"""Constants, classes and effects of every expression, carried along the def-use chains.

Facts start optimistic, and a branch counts only once its test is seen to allow it.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

import gast

from ast_xform.analysis.cfg import Bind
from ast_xform.analysis.scopes import bound_names, header
from ast_xform.core.form import Stmt
from ast_xform.frontend.operators import OPERATORS
from ast_xform.optimise.chains import Chains, Version
from ast_xform.optimise.expressions import Expressions
from ast_xform.optimise.facts import (
    ANYTHING,
    UNBOUND,
    UNKNOWN,
    Effect,
    Fact,
    element,
    join,
    known,
    truth_effect,
)
from ast_xform.optimise.syntax import Node, is_simply_defined
from ast_xform.optimise.unit import Unit


def def_use(unit: Unit) -> Chains:
    return Chains(unit.tree)


class Values(Expressions):
    """`values[node]` is the fact of an expression. That of a statement holds just its effect."""

    def __init__(self, unit: Unit) -> None:
        self.chains = flow = unit.analysis(def_use)
        super().__init__(unit, flow)
        self.reached: set[Stmt] = set()
        self._edges: set[tuple[Stmt | None, Stmt]] = set()
        self._users: dict[Version, list[Stmt]] = defaultdict(list)
        for name, version in flow.initial.items():
            is_parameter = name in flow.scope.parameters
            self.versions[version] = unit.hints.get(name, ANYTHING) if is_parameter else UNBOUND
        for stmt in flow.cfg.successors:
            sources = [source for merge in flow.merged[stmt] for _, source in merge.merges or ()]
            sources += [flow.version[node] for node in flow.reads[stmt] if node in flow.version]
            for version in set(sources):
                self._users[version].append(stmt)
        self._propagate()
        self._at_least = {
            level: [k for k, stmt in enumerate(flow.statements) if self[stmt].effect >= level]
            for level in Effect
        }

    def positions(self, level: Effect, low: int, high: int) -> Iterator[int]:
        """Those from `low` up to `high` whose statements have that effect, or a stronger one."""
        found = self._at_least[level]
        return (found[k] for k in range(bisect_left(found, low), bisect_left(found, high)))

    def decision(self, stmt: Stmt) -> bool | None:
        """Whether an `if` or a loop enters its body, if that is known and free of effects."""
        if isinstance(stmt, gast.If | gast.While):
            return self.truth(self[stmt.test])
        if isinstance(stmt, gast.For) and self[stmt.iter].within({range, tuple, list, str}):
            return None if self.truth(self[stmt.iter]) is not False else False
        return None

    def _propagate(self) -> None:
        cfg = self.chains.cfg
        nodes = list(cfg.successors)[::-1]
        rank = {stmt: k for k, stmt in enumerate(nodes)}
        self._edges.add((None, cfg.entry))
        self.reached.add(cfg.entry)
        queue, queued = [rank[cfg.entry]], {cfg.entry}
        while queue:
            queued.remove(stmt := nodes[heapq.heappop(queue)])
            for affected in self._step(stmt):
                if affected in self.reached and affected not in queued:
                    queued.add(affected)
                    heapq.heappush(queue, rank[affected])
        # What was learnt after a decided branch depends on whatever decided it.
        decided = (stmt for stmt in self.reached if self.decision(stmt) is not None)
        self.premises = [self[header(stmt)[0]] for stmt in decided]

    def _step(self, stmt: Stmt) -> Iterator[Stmt]:
        """Bring a node up to date, and give the nodes that must follow suit."""
        flow = self.chains
        for merge in flow.merged[stmt]:
            arrived = [v for before, v in merge.merges or () if (before, stmt) in self._edges]
            if facts := [self.versions[v] for v in arrived if v in self.versions]:
                yield from self._learn(merge, reduce(join, facts))
        assigned: dict[str, Fact] = {}
        self.facts[stmt] = self._statement(stmt, assigned)
        for name, version in flow.made[stmt].items():
            yield from self._learn(version, assigned.get(name, ANYTHING).stored())
        if stmt in flow.cfg.binds:
            yield flow.cfg.binds[stmt]
        successors = flow.cfg.successors[stmt]
        if (taken := self.decision(stmt)) is not None:
            successors = [successors[taken != isinstance(stmt, gast.If)], *successors[2:]]
        for successor in successors:
            if (stmt, successor) not in self._edges:
                self._edges.add((stmt, successor))
                self.reached.add(successor)
                yield successor

    def _learn(self, version: Version, fact: Fact) -> list[Stmt]:
        old = self.versions.get(version)
        new = join(old, fact) if old else fact
        if old and (old.key(), old.effect, old.given) == (new.key(), new.effect, new.given):
            return []
        self.versions[version] = new
        return self._users[version]

    def _statement(self, stmt: Stmt, assigned: dict[str, Fact]) -> Fact:
        match stmt:
            case gast.Assign() | gast.AnnAssign(value=gast.expr()):
                value = self.infer(stmt.value)
                targets = stmt.targets if isinstance(stmt, gast.Assign) else [stmt.target]
                stores = [self._store(target, value, assigned, stmt.value) for target in targets]
                return ANYTHING.after(value, *stores)
            case gast.AugAssign(target=gast.Name()):
                old, change = self.infer(stmt.target), self.infer(stmt.value)
                new = self.apply(OPERATORS[type(stmt.op)], [old, change])
                if not (old.is_scalar and change.is_plain):  # it may be changed in place
                    new = Fact(new.kinds if new.is_numeric else None, Effect.WRITES, new.given)
                return new.after(self._store(stmt.target, new, assigned))
            case Bind():
                item = element(self[stmt.loop.iter]) if type(stmt.loop) is gast.For else UNKNOWN
                return ANYTHING.after(item, self._store(stmt.target, item, assigned))
            case gast.If() | gast.While():
                test = self.infer(stmt.test)
                return Fact(effect=truth_effect(test)).after(test)
            case gast.For():
                source = self.infer(stmt.iter)
                return ANYTHING.after(source, element(source))
            case gast.Expr() | gast.Return(value=gast.expr()):
                return ANYTHING.after(self.infer(stmt.value))
            case gast.Assert():
                parts = [self.infer(part) for part in (stmt.test, stmt.msg) if part]
                return Fact(effect=max(Effect.PURE, truth_effect(parts[0]))).after(*parts)
            case gast.FunctionDef() | gast.AsyncFunctionDef():
                return ANYTHING if is_simply_defined(stmt) else UNKNOWN
            case gast.Pass() | gast.Break() | gast.Continue() | gast.Return() | gast.Try():
                return ANYTHING
            case gast.ClassDef() | gast.AnnAssign():
                return UNKNOWN
            case gast.match_case():
                if stmt.guard:
                    self.infer(stmt.guard)
                return UNKNOWN
        for part in header(stmt):
            self.infer(part)
        return UNKNOWN

    def _store(
        self, target: Node, value: Fact, assigned: dict[str, Fact], source: Node = None
    ) -> Fact:
        """Note what the target's variables are given, and return the effect of the store."""
        if isinstance(target, gast.Name):
            assigned[target.id] = value
            return ANYTHING if target.id in self.chains.scope.tracked else UNKNOWN
        if not isinstance(target, gast.Tuple | gast.List):
            self.infer(target)
            assigned |= dict.fromkeys(bound_names([target]), ANYTHING)
            return UNKNOWN
        count, given = len(target.elts), Fact(given=value.given)
        written = getattr(source, "elts", [])
        check = ANYTHING
        if any(isinstance(part, gast.Starred) for part in (*target.elts, *written)):
            items, check = [ANYTHING] * count, UNKNOWN
        elif len(written) == count and isinstance(source, gast.Tuple | gast.List):
            items = [self[part] for part in written]
        elif type(value.value) is tuple and len(value.value) == count:
            items = [known(item).after(given) for item in value.value]
        else:
            items = [element(value)] * count
            fits = value.within({list}) and value.shape == (count,)
            check = (
                items[0].after(Fact(effect=Effect.INERT if fits else Effect.PURE))
                if items
                else UNKNOWN
            )
        stores = [self._store(part, item, assigned) for part, item in zip(target.elts, items)]
        return ANYTHING.after(check, *stores)
