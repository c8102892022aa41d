"""Making the forward sweep's values available to the backward sweep.

A value that nothing overwrites is simply read. Any other is recomputed if that is cheap, and
otherwise pushed on the tape after the statement that needs it. Two things save more:

- *Undoing.* If an array's writes are smaller than its reads, each write saves what it replaces.
- *Replaying.* A loop whose iterations meet only in a sum moves into the backward sweep whole.
"""

from __future__ import annotations

import operator as op
from dataclasses import dataclass, field, replace
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_alias, is_pure, reads_shape_only
from ast_xform.analysis.memory import Memory, Write, closure
from ast_xform.autodiff.costs import CHEAP, PER_AXIS, Copy, weight, worth_undoing
from ast_xform.autodiff.reverse import Step
from ast_xform.autodiff.segments import Segments, copied, state_of
from ast_xform.core.form import (
    Block,
    Op,
    Stmt,
    Var,
    assigns,
    blocks,
    is_exit,
    is_loop,
    make_call,
    make_for,
    make_if,
    make_op,
    ops,
    reads,
    rebuilt,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import indexed, is_advanced
from ast_xform.core.intrinsics import TAPE, pop, push, recomputed, throw
from ast_xform.core.types import INT, Size, is_inexact, with_symbols
from ast_xform.passes.views import is_uncertain
from ast_xform.runtime.arithmetic import extent

_LONGEST_RECIPE = 40


@dataclass
class _Loop:
    stmt: Stmt
    is_replayed: bool
    wanted: set[Var]  # what its own backward code reads
    pending: dict[Var, None] = field(default_factory=dict)  # to restore once, outside the loop


@dataclass
class _Place:
    """A step that is being planned: what to save after it, and to run before its backward code."""

    position: int
    origin: Any
    available: set[Var]
    saves: Block = field(default_factory=list)
    restores: Block = field(default_factory=list)
    prices: dict[Var, frozenset[Var]] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    """What planning starts from."""

    memory: Memory
    needed: set[Stmt]  # the statements, forward and backward, that matter
    first_serial: int  # variables older than this belong to the forward sweep
    shadows: set[Var]
    private: set[Var]  # inputs whose memory only this call sees
    seeds: set[Var]  # variables that the backward sweep is given
    native: bool
    split: bool  # the backward sweep is another function, which may run later and many times
    has_budget: bool  # long loops get checkpoints


def plan(steps: list[Step], facts: Facts) -> tuple[Var, Block, Block]:
    """The tape, the forward sweep and the backward sweep."""
    planner = _Planner(steps, facts, undone=set())
    sweeps = planner.block(steps, set(), -1)
    if not facts.split and (undone := worth_undoing(planner.copies, facts.memory, facts.private)):
        planner = _Planner(steps, facts, undone)
        sweeps = planner.block(steps, set(), -1)
    return planner.tape, *sweeps


def _all_code(steps: list[Step]) -> Block:
    inner = [stmt for step in steps for part in step.parts for stmt in _all_code(part)]
    return [stmt for step in steps for stmt in step.code] + inner


def _values_read(steps: list[Step], facts: Facts) -> set[Var]:
    return {
        var
        for stmt in walk(_all_code(steps))
        if stmt in facts.needed and not (stmt.op and reads_shape_only(stmt.op))
        for var in reads(stmt)
    }


class _Planner:
    def __init__(self, steps: list[Step], facts: Facts, undone: set[Write]) -> None:
        self.facts, self.memory, self.flow = facts, facts.memory, facts.memory.flow
        self.tape = Var(TAPE, "tape")
        self.undone = {write.stmt for write in undone}
        self.writes = {write.stmt: write for write in self.memory.writes}
        self.loops: list[_Loop] = []
        self.steady: dict[Op, bool] = {}
        self.wanted = _values_read(steps, facts)
        self.copies: list[Copy] = []

    # Facts about a variable at a position

    def _is_rebound(self, var: Var, position: int) -> bool:
        flow, loops = self.flow, self.loops
        if self.facts.split:
            return True
        replayed = [k for k, loop in enumerate(loops) if loop.is_replayed]
        if replayed and flow.birth(var) >= flow.start[loops[replayed[-1]].stmt]:
            loops = loops[replayed[-1] + 1 :]
        is_repeated = bool(loops) and flow.assigned_in(var, loops[0].stmt)
        return is_repeated or any(flow.start[stmt] > position for stmt in flow.defs[var])

    def _is_written(self, var: Var, position: int) -> bool:
        """Whether the contents will be different by the time the backward sweep gets here."""
        if not var.is_array or var in self.facts.shadows:
            return False
        memory, roots = self.memory, self.memory.roots(var)
        if self.facts.split and (
            any(not self.flow.defs[root] for root in roots - self.facts.private)
            or memory.aliases(var) & self.flow.outputs
        ):
            return True
        return any(write.birth <= position < write.reach for write in self._lasting_writes(var))

    def _lasting_writes(self, var: Var) -> list[Write]:
        writes = self.memory.writes_to(var)
        sources = map(
            self.flow.definition, closure([var], self.memory.bases) if self.undone else ()
        )
        if any(made and is_uncertain(made) for made in sources):  # it may be a copy, so save one
            return writes
        return [write for write in writes if write.stmt not in self.undone]

    def _is_ready(self, var: Var, place: _Place) -> bool:
        if (
            var.serial > self.facts.first_serial
            or var in place.available
            or var in self.facts.seeds
        ):
            return True
        return not (self._is_rebound(var, place.position) or self._is_written(var, place.position))

    def _changes_in(self, var: Var, stmt: Stmt) -> bool:
        is_written = any(self.flow.within(w.stmt, stmt) for w in self._lasting_writes(var))
        return is_written or self.flow.assigned_in(var, stmt)

    def _invariant_in(self, var: Var) -> _Loop | None:
        return next((loop for loop in self.loops if not self._changes_in(var, loop.stmt)), None)

    # Recomputing

    def _is_cheap(self, made: Op) -> bool:
        if made.fn is op.getitem:
            return not is_advanced(typed(made.args[1]))
        if is_alias(made) or made.fn is extent:
            return True
        if self.loops and self._is_steady(made):
            return True
        is_square = made.fn is op.pow and made.args[1] == 2
        if self.facts.native:
            return made.fn in CHEAP or is_square
        return made.fn in CHEAP and not (made.target.is_array or is_inexact(made.target.type))

    def _is_steady(self, made: Op | None, depth: int = 0) -> bool:
        """Whether it is arithmetic that every iteration repeats, such as a stencil's weights."""
        if not (made and (made.record.elementwise or is_alias(made))) or depth > _LONGEST_RECIPE:
            return False
        changing = [var for var in made.reads if self._changes_in(var, self.loops[0].stmt)]
        if made not in self.steady:
            sources = map(self.flow.definition, changing)
            self.steady[made] = all(self._is_steady(source, depth + 1) for source in sources)
        return self.steady[made]

    def _recipe(self, var: Var, place: _Place) -> Op | None:
        """The operation that made a variable, if running it again here gives the same value."""
        flow, memory, made = self.flow, self.memory, self.flow.definition(var)
        if made is None or not self._is_cheap(made):
            return None
        first, last = flow.birth(var), place.position
        if any(first < flow.start[stmt] <= last for arg in made.reads for stmt in flow.defs[arg]):
            return None
        if made.fn is extent:
            return made if self._is_ready(made.args[0], place) else None
        if is_alias(made):
            return None if self._is_written(var, last) else made
        if var.is_array and memory.is_written(var):
            return None
        for arg in made.reads:
            if self._is_written(arg, first) or memory.written_between(arg, first, last):
                return None
        return made

    def _price(self, made: Op, place: _Place, depth: int) -> frozenset[Var]:
        """What more would have to be saved to recompute."""
        for var in made.reads:
            if var not in place.prices:
                if var in self.wanted or self._is_ready(var, place) or self._invariant_in(var):
                    place.prices[var] = frozenset()
                    continue
                recipe = self._cheaper_recipe(var, place, depth + 1)
                saved = self._price(recipe, place, depth + 1) if recipe else [var]
                place.prices[var] = frozenset(saved)
        return frozenset().union(*[place.prices[var] for var in made.reads])

    def _cheaper_recipe(self, var: Var, place: _Place, depth: int) -> Op | None:
        """In a tie, an array with several views is saved, as a stencil's other terms need it."""
        if not (made := self._recipe(var, place) if depth < _LONGEST_RECIPE else None):
            return None
        saved = self._price(made, place, depth)
        is_shared = var.is_array and any(len(self.memory.views.get(x, ())) > 1 for x in saved)
        slack = 0.5 if is_alias(made) or is_shared else 0
        return made if sum(map(weight, saved)) < weight(var) + slack else None

    # Restoring

    def need(self, var: Var, place: _Place, depth: int = 0) -> None:
        if self._is_ready(var, place):
            return
        if loop := self._invariant_in(var):
            loop.pending[var] = None
            return
        if made := self._cheaper_recipe(var, place, depth):
            for arg in made.reads:
                self.need(arg, place, depth + 1)
            place.restores.append(make_op(replace(made, repeated=True), place.origin))
        else:
            self._save(var, place)
        place.available.add(var)

    def _save(self, var: Var, place: _Place) -> None:
        saved, made = var, self.flow.definition(var)
        cost = weight(var) * PER_AXIS ** len(self.loops)
        if self._is_written(var, place.position):
            saved = Var(var.type)
            place.saves.append(make_call(np.copy, (var,), saved, place.origin))
            self.copies.append((var, place.position, cost))
        elif made and made.fn is op.getitem and not var.is_array:
            self.copies.append((made.args[0], self.flow.birth(var), cost))
        pushed, popped = self._transfer(saved, var, place)
        place.saves.append(pushed)
        place.restores.insert(0, popped)

    def _transfer(self, saved: Var, restored: Var, place: _Place) -> tuple[Stmt, Stmt]:
        def lasting(size: Any) -> Any:
            if isinstance(size, int):
                return size
            owner = size.symbol[0]
            is_stale = owner is restored or self._is_rebound(owner, place.position)
            return Size(size.least) if is_stale else size

        type_, site = restored.type, object()
        if restored.is_array:
            type_ = replace(type_, shape=tuple(map(lasting, type_.shape)))
        elif type_.size:
            type_ = replace(type_, size=Size(type_.size.least))
        return (
            make_call(push, (self.tape, saved, site), None, place.origin),
            make_call(pop, (self.tape, type_, site), restored, place.origin),
        )

    def _with_needs(self, code: Block, place: _Place) -> Block:
        """The backward code that matters, once what it reads has been seen to."""
        kept = []
        for stmt in code:
            if stmt not in self.facts.needed:
                continue
            if stmt.op and reads_shape_only(stmt.op) and self._saves_shape(stmt, place):
                continue
            kept.append(self._pruned(stmt))
            if not (stmt.op and reads_shape_only(stmt.op)):
                self._need_all(kept[-1:], place)
        return kept

    def _pruned(self, stmt: Stmt) -> Stmt:
        """A statement of a rule, without the parts of its blocks that do not matter."""
        needed = self.facts.needed
        parts = [[self._pruned(x) for x in part if x in needed] for part in blocks(stmt)]
        return rebuilt(stmt, *parts) if parts else stmt

    def _need_all(self, code: Block, place: _Place) -> None:
        for stmt in walk(code):
            for var in reads(stmt):
                self.need(var, place)

    def _saves_shape(self, stmt: Stmt, place: _Place) -> bool:
        """Save an extent rather than an array that is not needed for its elements."""
        array = stmt.op.args[0]
        is_lost = array.serial < self.facts.first_serial and array not in place.available
        is_lost &= array not in self.facts.seeds
        if not (is_lost and self._is_rebound(array, place.position)):
            return False
        made = self.flow.definition(array)
        wanted = self.loops[-1].wanted if self.loops else self.wanted
        comes_back = array in wanted or (made and is_alias(made))
        if stmt.op.fn is not extent or (comes_back and not self._is_written(array, place.position)):
            self.need(array, place)
            return False
        pushed, popped = self._transfer(stmt.op.target, stmt.op.target, place)
        place.saves += [stmt, pushed]
        place.restores.insert(0, popped)
        return True

    # Undoing

    def _undo(self, stmt: Stmt, place: _Place) -> tuple[Block, Block]:
        (array, index, _), origin = stmt.op.args, stmt.origin
        for var in (array, *variables(index)):
            self.need(var, place)
        old = Var(indexed(array.type, typed(index)))
        before = [make_call(op.getitem, (array, index), old, origin)]
        if old.is_array:
            before.append(make_call(np.copy, (old,), old := Var(old.type), origin))
        restored = Var(with_symbols(old.type, None))
        pushed, popped = self._transfer(old, restored, place)
        return [*before, pushed], [
            popped,
            make_call(op.setitem, (array, index, restored), None, origin),
        ]

    # Blocks

    def block(self, steps: list[Step], available: set[Var], start: int) -> tuple[Block, Block]:
        pieces: list[Block] = []
        backward: Block = []
        for step in steps:
            stmt = step.forward
            origin = stmt.origin if stmt else step.code[0].origin if step.code else None
            place = _Place(self.flow.end[stmt] if stmt else start, origin, available)
            forward, code = [stmt] if stmt else [], self._with_needs(step.code, place)
            if stmt in self.undone:
                before, undo = self._undo(stmt, place)
                forward, code = [*before, stmt], [*undo, *code]
            elif step.parts:
                forward, inner = self._compound(step, place)
                code += inner
            pieces.append([*forward, *place.saves])
            backward += [*place.restores, *code]
            if stmt and (not stmt.op or stmt in self.writes):
                available -= {var for var in available if self._changes_in(var, stmt)}
            elif stmt:
                available.difference_update(assigns(stmt))
        return [stmt for piece in reversed(pieces) for stmt in piece], backward

    def _compound(self, step: Step, place: _Place) -> tuple[Block, Block]:
        stmt: Stmt = step.forward
        if is_loop(stmt):
            return self._loop(step, place)
        if getattr(stmt, "manager", None) is recomputed and self._is_self_contained(stmt):
            return self._checkpoint(step, place)
        inside = [set(place.available) for _ in step.parts]
        start = self.flow.start[stmt]
        sweeps = [
            self.block(part, own, start) for part, own in zip(step.parts, inside, strict=True)
        ]
        forward, backward = rebuilt(stmt, *[sweep[0] for sweep in sweeps]), [s[1] for s in sweeps]
        if isinstance(stmt, gast.With) or not any(backward):
            return [forward], backward[0]
        self.need(stmt.test.var, place)
        return [forward], [make_if(stmt.test.var, backward[0], backward[1], stmt.origin)]

    def _loop(self, step: Step, place: _Place) -> tuple[Block, Block]:
        stmt: Stmt = step.forward
        index = stmt.target.var if isinstance(stmt, gast.For) else Var(INT)
        loop = _Loop(stmt, self._can_replay(step, place), _values_read([step], self.facts))
        self.loops.append(loop)
        inside = {var for var in place.available if not self._changes_in(var, stmt)}
        forward, backward = self.block(step.parts[0], {*inside, index}, self.flow.start[stmt])
        self.loops.pop()
        if not backward:
            return [rebuilt(stmt, forward)], []
        span = stmt.span if loop.is_replayed else stmt.retrace
        if loop.is_replayed:
            loop.pending |= dict.fromkeys(self._free_variables(stmt))
        for var in (*loop.pending, *variables(tuple(span))):
            self.need(var, place)
        if loop.is_replayed:
            return [], [make_for(index, span, forward + backward, stmt.origin)]
        if segments := self._segments(stmt, index, forward, place):
            return segments.forward(forward), segments.backward(forward, backward)
        return [rebuilt(stmt, forward)], [make_for(index, span, backward, stmt.origin)]

    def _segments(self, loop: Stmt, index: Var, forward: Block, place: _Place) -> Segments | None:
        """Checkpoints for an outermost loop that has a tape, if it can be run again."""
        facts = self.facts
        is_outermost = all(around.is_replayed for around in self.loops)
        if not (facts.has_budget and is_outermost and any(use.fn is push for use in ops(forward))):
            return None
        if not (state := state_of(loop, self.memory, facts.needed, facts.shadows, facts.private)):
            return None
        free = dict.fromkeys([*self._free_variables(loop), *state.contents])
        shared = {var for array in state.contents for var in self.memory.family(array)}
        state.fixed = [var for var in free if var in shared and var not in state.names]
        others = [var for var in free if var not in shared]
        for var in state.fixed:
            if var not in state.contents and self._is_written(var, place.position):
                return None
        for var in others:
            self.need(var, place)
        return Segments(loop, index, state, self.tape, lambda a, b: self._transfer(a, b, place))

    def _checkpoint(self, step: Step, place: _Place) -> tuple[Block, Block]:
        stmt = step.forward
        self.loops.append(region := _Loop(stmt, True, _values_read([step], self.facts)))
        forward, backward = self.block(step.parts[0], set(place.available), self.flow.start[stmt])
        self.loops.pop()
        for var in (*region.pending, *self._free_variables(stmt)) if backward else ():
            self.need(var, place)
        # Statements cannot be shared, and the first run must not push.
        return copied(stmt.body), forward + backward if backward else []

    def _free_variables(self, stmt: Stmt) -> list[Var]:
        used = [
            var for inner in walk(stmt.body) if inner in self.facts.needed for var in reads(inner)
        ]
        return [var for var in used if not self.flow.assigned_in(var, stmt)]

    def _is_self_contained(self, region: Stmt) -> bool:
        """Whether running a block again would go unseen."""
        for stmt in walk(region.body):
            if stmt in self.writes:
                if self.writes[stmt].birth < self.flow.start[region]:
                    return False
            elif stmt.op and not is_pure(stmt.op) and stmt.op.fn is not throw:
                return False
        return True

    def _can_replay(self, step: Step, place: _Place) -> bool:
        loop, flow = step.forward, self.flow
        if self.facts.split or not isinstance(loop, gast.For) or any(map(is_exit, loop.body)):
            return False
        needed = [stmt for stmt in walk(loop.body) if stmt in self.facts.needed]
        carries = any(flow.birth(var) < flow.start[loop] for s in needed for var in assigns(s))
        changes = any(
            self.memory.written_after(v, place.position) for v in self._free_variables(loop)
        )
        # The iterations are replayed in their own order, so the derivatives must only add up.
        return step.only_sums and not (carries or changes) and self._is_self_contained(loop)
