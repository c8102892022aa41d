"""Choosing the scalar code of a reverse derivative that is cheaper to differentiate forward."""

from __future__ import annotations

import operator as op
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import gast
import numpy as np

from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import COPY, Block, Op, Stmt, Var, blocks, is_exit, is_loop, ops, walk
from ast_xform.core.tangents import bundle, linked
from ast_xform.core.types import Scalar
from ast_xform.runtime.arithmetic import cast

_MOST_VECTORS = 3  # for the tangents of one number
_LINEAR = (op.add, op.sub, op.neg, op.pos, np.add, np.subtract, np.negative, cast, float)
_PRODUCTS = (op.mul, np.multiply)

# Costs, in multiply-adds of a backward sweep. A tangent's is less: it fills the primal's waits.
_TANGENT, _KEEPING, _MATHS, _CONTROL, _LINK, _LANE = 0.6, 2, 5, 6, 3, 1.5
_TRIPS_OF_FOR, _TRIPS_OF_WHILE = 16, 5


@dataclass
class Region:
    """Each variable that `steps` assign depends on the `sources` alone, which get a lane each."""

    block: Block  # the one that holds it
    steps: set[Stmt]
    sources: list[Var]
    vectors: dict[Var, set[int]]  # which of a variable's vectors of tangents may not be zero
    gain: float = 0


def passes_derivative(source: Op, active: set[Var]) -> bool:
    if source.record.writes:
        return source.args[0] in active
    return not (source.record.constant or active.isdisjoint(source.targets))


def _is_double(var: Var) -> bool:
    return isinstance(var.type, Scalar) and var.type.dtype == np.float64


def _trips(loop: Stmt) -> int:
    if isinstance(loop, gast.While):
        return _TRIPS_OF_WHILE
    is_known = all(isinstance(bound, int) for bound in loop.span[:3]) and loop.span.step
    return len(range(*loop.span[:3])) if is_known else _TRIPS_OF_FOR


class Survey:
    def __init__(self, memory: Memory, active: set[Var], lanes: int) -> None:
        self.memory, self.flow, self.active, self.lanes = memory, memory.flow, active, lanes

    def best(self, block: Block) -> list[Region]:
        """The regions within a block that gain most together."""
        found = []
        for stmt in block:
            if isinstance(stmt, gast.With):
                continue
            options = [[region for inner in blocks(stmt) for region in self.best(inner)]]
            if is_loop(stmt):
                options += [[region] for region in self._candidates(stmt, block) if region]
            found += max(options, key=lambda regions: sum(region.gain for region in regions))
        return found

    def _candidates(self, loop: Stmt, block: Block) -> Iterator[Region | None]:
        """A whole loop; the same with the arithmetic that leads up to it; and one iteration."""
        flow, earlier = self.flow, block[: block.index(loop)]
        before = [stmt for stmt in earlier if self._is_step(stmt)]
        entry = [stmt for stmt in before if flow.assigned_in(stmt.op.target, loop)]
        yield self._region(block, [*entry, loop])
        needs = {stmt.op.target: list(stmt.op.reads) for stmt in before}
        read = closure([var for use in ops([*entry, loop]) for var in use.reads], needs)
        leading = [stmt for stmt in before if stmt in entry or stmt.op.target in read]
        yield self._region(block, [*leading, loop])
        body = list(loop.body)
        while body and (is_exit(body[-1]) or (body[-1].op and body[-1].op.record is COPY)):
            body.pop()
        if self._recurs(loop):
            yield self._region(loop.body, body)

    def _recurs(self, loop: Stmt) -> bool:
        """Whether iterations wait for each other. If not, the backward sweep needs no tape."""
        flow = self.flow
        for use in ops(loop.body):
            for var in self.active.intersection(use.reads):
                if var.is_array:
                    is_table = len(var.type.shape) > 1  # its rows can overlap, as a wavefront
                    if use.fn is op.getitem and not is_table and self.memory.written_in(var, loop):
                        return True
                elif flow.birth(var) < flow.start[loop] and flow.assigned_in(var, loop):
                    if sum(flow.within(stmt, loop) for stmt in flow.uses[var]) > 1:
                        return True
                    if use.fn not in _LINEAR and use.record is not COPY:
                        return True
        return False

    def _is_step(self, stmt: Stmt) -> bool:
        """Whether it is arithmetic on numbers that has a derivative."""
        use = stmt.op
        if not (use and (use.record.partials or use.record is COPY)):
            return False
        if use.fn is linked and (made := self.flow.definition(use.args[2])) and made.fn is bundle:
            return False
        carriers = [use.target, *self.active.intersection(use.reads)]
        return use.target in self.active and all(map(_is_double, carriers))

    def _region(self, block: Block, stmts: Block) -> Region | None:
        flow, inside = self.flow, list(walk(stmts))
        members = {stmt for stmt in inside if self._is_step(stmt)}
        steps = [s for s in inside if s in members and members.issuperset(flow.defs[s.op.target])]
        feeds: dict[Var, list[Var]] = defaultdict(list)
        for stmt in steps:
            for var in stmt.op.reads:
                feeds[var].append(stmt.op.target)
        made = {stmt.op.target for stmt in steps}
        sources = sorted(self.active.intersection(feeds) - made, key=flow.birth)
        compounds = [stmt for stmt in stmts if not stmt.op]
        if not 0 < len(sources) <= _MOST_VECTORS * self.lanes or any(
            flow.assigned_in(var, stmt) for var in sources for stmt in compounds
        ):
            return None
        vectors: dict[Var, set[int]] = {var: set() for var in (*made, *sources)}
        for first in range(0, len(sources), self.lanes):
            for var in closure(sources[first : first + self.lanes], feeds):
                vectors[var].add(first // self.lanes)
        region = Region(block, set(steps), sources, vectors)
        region.gain = self._gain(region, compounds, made)
        return region

    def _weight(self, stmt: Stmt) -> float:
        return float(np.prod([_trips(loop) for loop in self.flow.loops[stmt]], dtype=float))

    def _gain(self, region: Region, compounds: Block, made: set[Var]) -> float:
        flow, width = self.flow, len(region.sources)
        gain = -_LANE * width * self._weight(region.block[0])
        for stmt in region.steps:
            use = stmt.op
            operands = [var for var in use.reads if var in self.active]
            if use.record is not COPY:
                is_linear = use.fn in _LINEAR or (use.fn in _PRODUCTS and len(operands) == 1)
                saved = len(operands) + _KEEPING * (not is_linear)
                saved += _MATHS * (not is_linear and use.fn not in _PRODUCTS)
                spent = _TANGENT * sum(len(region.vectors[var]) for var in operands)
                gain += (saved - spent) * self._weight(stmt)
        for stmt in walk(compounds):
            if not stmt.op and not region.steps.isdisjoint(walk([stmt])):
                gain += _CONTROL * self._weight(stmt)
        for var in made:
            readers = [
                use
                for use in flow.uses[var]
                if use.op and use not in region.steps and passes_derivative(use.op, self.active)
            ]
            if readers:
                often = min(max(map(self._weight, found)) for found in (readers, flow.defs[var]))
                gain -= (_LINK + _LANE * min(width, self.lanes * len(region.vectors[var]))) * often
        return gain
