"""Carrying tangents beside a scalar loop, so that the backward sweep need not go through it.

    while abs(x * x - a) > tol:            while ...:
        x = (x + a / x) / 2                    x, dx = ...     # a lane each for a and x0
    y = f(x)                               y = f(linked(x, dx, bundle((a, x0))))

A recurrence leaves most of the processor idle while it waits for its last result. The tangents use
that time, and then need no tape. `regions` chooses where this pays.
"""

from __future__ import annotations

import functools
import itertools
import operator as op
from collections.abc import Callable, Iterable
from typing import Any

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.preparing import named_after
from ast_xform.autodiff.regions import Region, Survey, passes_derivative
from ast_xform.autodiff.rules import apply_rule, scaled
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    blocks,
    make_copies,
    make_op,
    rebuilt,
    substitute,
    variables,
    walk,
)
from ast_xform.core.tangents import TANGENTS, bundle, direction, linked
from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.specialise.specialiser import Specialiser

_MOST_REGIONS = 12
Links = dict[Var, Var]


def preaccumulated(
    s: Specialiser, program: Program, activity: Callable[[Program], tuple[Memory, set[Var]]]
) -> Program:
    for _ in range(_MOST_REGIONS):
        memory, active = activity(program)
        regions = Survey(memory, active, s.lanes).best(program.body)
        if not regions:
            break
        program = _Carry(s, memory.flow, active, regions[0]).result(program)
        s.has_speculated = True
    return program


class _Carry:
    """Gives a region's steps their tangents. Any other reader of their results gets a link."""

    def __init__(self, s: Specialiser, flow: DefUse, active: set[Var], region: Region) -> None:
        self.s, self.flow, self.active, self.region = s, flow, active, region
        self.made = {stmt.op.target for stmt in region.steps}
        self.tangents: dict[Var, dict[int, Any]] = {}  # by the number of the vector
        self.depths = dict.fromkeys(region.sources, -1)  # how long a chain of steps leads to each
        self.bundles: dict[int, Var] = {}
        self.bundled = 0  # how many of the sources they hold

    def result(self, program: Program) -> Program:
        links: Links = {}
        with self.s.nested() as body:
            self._block(program.body, links)
            if program.body is self.region.block:
                self._bundle(self.flow.last)
                self._link(self.made.intersection(variables(program.outputs)), links)
        return Program(body, substitute(program.outputs, lambda var: links.get(var, var)))

    def _block(self, stmts: Block, links: Links) -> None:
        s, is_home = self.s, stmts is self.region.block
        for k, var in enumerate(self.region.sources if is_home else ()):
            self.tangents[var] = {k // s.lanes: s.emit(direction, k % s.lanes)}
        for are_copies, run in itertools.groupby(stmts, lambda s: s.op and s.op.record is COPY):
            for group in [list(run)] if are_copies else [[stmt] for stmt in run]:
                s.origin = group[0].origin
                wanted, changed = self._wanted(group), {v for s in walk(group) for v in assigns(s)}
                if is_home and wanted:
                    self._bundle(self.flow.start[group[0]])
                for var in changed:
                    links.pop(var, None)
                self._link(wanted - changed, links)
                for stmt in group:
                    self._statement(stmt, links)
                if are_copies:
                    self._copy([stmt.op for stmt in group if stmt in self.region.steps])

    def _is_reader(self, stmt: Stmt) -> bool:
        return stmt not in self.region.steps and passes_derivative(stmt.op, self.active)

    def _wanted(self, stmts: Block) -> set[Var]:
        readers = [stmt.op for stmt in walk(stmts) if stmt.op and self._is_reader(stmt)]
        return self.made.intersection(var for use in readers for var in use.reads)

    def _statement(self, stmt: Stmt, links: Links) -> None:
        s, parts = self.s, []
        if not stmt.op:
            for inner in blocks(stmt):
                with s.nested() as part:
                    self._block(inner, dict(links))
                parts.append(part)
            s.block.append(rebuilt(stmt, *parts))
        elif self._is_reader(stmt):
            s.block.append(make_op(stmt.op.with_operands(lambda v: links.get(v, v)), stmt.origin))
        else:
            s.block.append(stmt)
            if stmt in self.region.steps and stmt.op.record is not COPY:
                self._step(stmt.op)

    def _step(self, source: Op) -> None:
        s, target = self.s, source.target
        partials = apply_rule(s, source.record.partials, source, target, *source.args)
        pairs = [
            (arg, partial)
            for arg, partial in zip(source.args, partials, strict=True)
            if partial is not None and isinstance(arg, Var) and arg in self.tangents
        ]
        pairs.sort(key=lambda pair: self.depths.get(pair[0], 0))  # the latest is added last
        self.depths[target] = 1 + max((self.depths.get(arg, 0) for arg, _ in pairs), default=0)
        careful = source.record.singular and source.fn is not op.truediv
        self.tangents[target] = {}
        for number in self.region.vectors[target]:
            terms = [
                scaled(s, source, self.tangents[arg][number], partial, careful=careful)
                for arg, partial in pairs
                if number in self.tangents[arg]
            ]
            total = functools.reduce(functools.partial(s.call, op.add), terms or [0.0])
            self.tangents[target][number] = total
            if isinstance(total, Var):
                named_after(total, target)

    def _copy(self, copies: list[Op]) -> None:
        """A tangent may be another variable's own, so the copies must act at once."""
        given: dict[Var, dict[int, Any]] = {}
        for copy in copies:
            given[copy.target] = given.get(copy.args[0], self.tangents.get(copy.args[0], {}))
        pairs = []
        for var, tangents in given.items():
            if var not in self.tangents:
                numbers = self.region.vectors[var]
                self.tangents[var] = {k: named_after(Var(TANGENTS), var) for k in numbers}
            pairs += [(own, tangents.get(k, 0.0)) for k, own in self.tangents[var].items()]
        self.s.block += make_copies(pairs, self.s.origin)

    def _bundle(self, position: int) -> None:
        """Bundle the sources that exist by now."""
        s = self.s
        born = [var for var in self.region.sources if self.flow.birth(var) < position]
        if len(born) > self.bundled:
            for number in range(self.bundled // s.lanes, (len(born) - 1) // s.lanes + 1):
                members = born[number * s.lanes : (number + 1) * s.lanes]
                self.bundles[number] = s.emit(bundle, tuple(members))
            self.bundled = len(born)

    def _link(self, found: Iterable[Var], links: Links) -> None:
        s = self.s
        for var in sorted(set(found) - links.keys(), key=hash):
            value = s.emit(stop_gradient, var)
            for number, slopes in self.tangents[var].items():
                value = s.emit(linked, value, s.emit(stop_gradient, slopes), self.bundles[number])
            links[var], value.label = value, var.label
