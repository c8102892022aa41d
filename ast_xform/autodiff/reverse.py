"""The backward sweep: for each statement, the code that passes derivatives to its operands.

The code written here reads the forward sweep's variables freely. `tape` then makes that true.
"""

from __future__ import annotations

import operator as op
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.adjoints import Adjoints, Held, Hold
from ast_xform.autodiff.hazards import Hazards
from ast_xform.autodiff.preparing import MirrorShadows
from ast_xform.autodiff.rules import apply_rule, matched, scaled
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Stmt,
    Var,
    assigns,
    blocks,
    is_exit,
    is_loop,
    reads,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import indexed, is_advanced, items_of
from ast_xform.core.types import (
    NotStaticError,
    Shape,
    is_number,
    least,
    numeric,
    same_extent,
)
from ast_xform.runtime.arithmetic import last_writes, unbroadcast
from ast_xform.specialise import calls, objects
from ast_xform.specialise.algebra import shape_of
from ast_xform.specialise.specialiser import Specialiser


@dataclass
class Step:
    """The backward code of a statement, or (`forward` is None) of the start of a block.

    For a compound statement, `code` comes first, and `parts` holds the steps of each block.
    """

    forward: Stmt
    code: Block
    parts: list[list[Step]] = field(default_factory=list)
    only_sums: bool = False  # in a loop, no derivative changes as it goes round, but by adding


class Reverse(gast.NodeVisitor):
    def __init__(
        self, s: Specialiser, memory: Memory, active: set[Var], mirror: MirrorShadows
    ) -> None:
        self.s, self.memory, self.flow, self.active = s, memory, memory.flow, active
        self.hazards = Hazards(memory, Dependence(memory))
        self.adjoints = Adjoints(s, memory, mirror.shadows)
        self.stand_ins, self.stood_for = mirror.stand_ins, set(mirror.stand_ins.values())
        self.may_overflow = False  # whether a partial derivative may not be finite

    def sweep(self, block: Block, pins: dict[Var, Var]) -> list[Step]:
        steps = []
        for stmt in reversed(block):
            self.s.origin = stmt.origin
            steps.append(step := Step(stmt, []))
            with self.s.nested(step.code):
                try:
                    if stmt in self.stand_ins or (stmt.op and stmt not in self.stood_for):
                        self.visit(self.stand_ins.get(stmt, stmt))
                    elif not (stmt.op or is_exit(stmt)):
                        self._compound(step)
                except NotStaticError as error:
                    error.origin = error.origin or stmt.origin
                    raise
        with self.s.nested() as code:
            self.adjoints.settle(pins)
        return [*steps, Step(None, code)]

    # Compound statements

    def _compound(self, step: Step) -> None:
        adjoints, flow, node = self.adjoints, self.flow, step.forward
        if isinstance(node, gast.With):
            step.parts = [self.sweep(node.body, {})]
            return
        touched = dict.fromkeys(var for s in walk([node]) for var in (*reads(s), *assigns(s)))
        outer = [
            var
            for var in touched
            if var in self.active
            and var not in adjoints.shadows
            and flow.birth(var) < flow.start[node]
        ]
        shared = [var for var in outer if var.is_array and not flow.assigned_in(var, node)]
        for var in filter(adjoints.viewing, shared):
            adjoints.buffer(var)
        # A derivative that is still zero before a branch needs no memory until the branch ends.
        unset = {var for var in outer if not (is_loop(node) or var in adjoints.state)}
        in_place = {var: adjoints.buffer(var) for var in shared if var not in unset}
        pins = adjoints.pins(var for var in outer if var not in in_place)
        adjoints.settle({var: pin for var, pin in pins.items() if var not in unset})
        before = adjoints.state
        for block in blocks(node):
            adjoints.state = dict(before)
            step.parts.append(self.sweep(block, pins))
        adjoints.state = {v: held for v, held in before.items() if not flow.assigned_in(v, node)}
        adjoints.resume(pins)
        settled = {var for stmt in step.parts[0][-1].code for var in assigns(stmt)}
        step.only_sums = not any(pins[v] in settled for v in pins if flow.assigned_in(v, node))

    # Simple statements

    def visit_Assign(self, node: Stmt) -> None:
        source: Op = node.op
        if self.active.isdisjoint(source.targets):
            return
        if source.target in self.adjoints.shadows and is_view(source):
            return
        held = [self.adjoints.take(var) for var in source.targets]
        if source.record.constant or not any(held) or (held[0] and held[0].hold is Hold.VIEW):
            return
        if source.record is COPY:
            if held[0] and source.args[0] in self.active:
                self.adjoints.add(source.args[0], *held[0])
            return
        given = [
            h.value if h else self.adjoints.zeros(v)
            for h, v in zip(held, source.targets, strict=True)
        ]
        dy = tuple(given) if source.unpacks else given[0]
        if source.fn is op.getitem:
            self.adjoints.add_at(source.args[0], source.args[1], dy)
        else:
            self._distribute(list(self._contributions(source, dy)), held)

    def visit_Expr(self, node: Stmt) -> None:
        if not (node.op.record.writes and node.op.args[0] in self.active):
            return
        s, adjoints, (array, index, value) = self.s, self.adjoints, node.op.args
        if array not in adjoints.state and array not in adjoints.shadows:
            return
        buffer, passed = adjoints.buffer(array), None
        if isinstance(value, Var) and value in self.active:
            passed = s.emit(op.getitem, buffer, index)
            if passed.is_array and not is_advanced(typed(index)):
                passed = s.emit(np.copy, passed)
            if node.op.fn is op.setitem and _may_repeat(index):
                passed = s.call(np.where, s.emit(last_writes, s.shape(array), index), passed, 0)
        if node.op.fn is op.setitem:
            s.emit(op.setitem, buffer, index, 0.0)
        if passed:
            place = indexed(array.type, typed(index)).shape
            self._distribute([(value, self._reduced(passed, value, place, [place]))], [])

    def _distribute(self, pairs: Sequence[tuple[Var, Any]], sources: Sequence[Held | None]) -> None:
        """Add contributions. An array that only one variable gets becomes that variable's own."""
        s, adjoints = self.s, self.adjoints
        sharers = Counter(id(adjoints.base(value)) for _, value in pairs)
        holds = {id(held.value): held.hold for held in sources if held}
        for var, value in pairs:
            hold = Hold.BORROWED
            if var.type.dtype.kind == "f" and numeric(typed(value)).dtype.kind == "c":
                value = s.call(np.real, value)
            elif sharers[id(value)] == 1:
                hold = holds.get(id(value), Hold.FRESH if adjoints.is_new(value) else hold)
            adjoints.add(var, value, hold)

    def _contributions(self, source: Op, dy: Any) -> Iterator[tuple[Var, Any]]:
        s, record = self.s, source.record
        args = objects.from_operand(s, source.args)
        wanted = [k for k, arg in enumerate(source.args) if self.active & set(variables(arg))]
        if record.partials:
            partials = apply_rule(s, record.partials, source, source.target, *args)
            for k in wanted:
                if partials[k] is not None:
                    yield source.args[k], self._through(source, source.args[k], dy, partials[k])
        elif record.adjoint:
            self.may_overflow = True
            found = apply_rule(s, record.adjoint, source, dy, source.value, *args)
            for k in wanted:
                yield from matched(s, source.args[k], found[k], self.active)
        elif record.transposes.keys() >= set(wanted):
            for k in wanted:
                found = calls.call_rule(s, record.transposes[k], dy, *args, **source.keywords)
                yield from matched(s, source.args[k], found, self.active)
        else:
            raise NotStaticError(f"{record.name} has no rule for reverse mode")
        if not self.active.isdisjoint(variables(tuple(source.keywords.values()))):
            raise NotStaticError(f"an option of {record.name} has a derivative")

    def _through(self, source: Op, operand: Var, dy: Any, partial: Any) -> Any:
        s = self.s
        careful = self.hazards.zero_may_meet_infinity(source)
        self.may_overflow |= careful and not is_number(partial)
        value = scaled(s, source, dy, partial, careful=careful)
        whole = source.target.type.shape
        if len(shape_of(value)) < len(whole):
            value = s.call(np.broadcast_to, value, s.shape(source.target))
        others = [var.type.shape for var in source.reads if var is not operand]
        return self._reduced(value, operand, whole, others)

    def _reduced(self, value: Any, operand: Var, whole: Shape, others: list[Shape]) -> Any:
        """Sum a derivative of shape `whole` over the axes along which `operand` was broadcast."""
        s, own = self.s, operand.type.shape
        extra = len(whole) - len(own)
        stretched = tuple(k for k, n in enumerate(own) if n == 1 and whole[extra + k] != 1)

        def is_unsure(k: int) -> bool:
            met = [shape[k - len(own)] for shape in others if len(shape) >= len(own) - k]
            differs = any(n != 1 and not same_extent(n, own[k]) for n in met)
            return differs and not isinstance(own[k], int) and least(own[k]) < 2

        if not s.reader.policy.speculates and any(map(is_unsure, range(len(own)))):
            return s.call(unbroadcast, value, s.shape(operand))
        if extra:
            axes = tuple(range(extra))
            value = s.call(np.sum, value, axis=_one(axes) if own else None)
        return s.call(np.sum, value, axis=_one(stretched), keepdims=True) if stretched else value


def _one(axes: tuple[int, ...]) -> int | tuple[int, ...]:
    return axes[0] if len(axes) == 1 else axes


def _may_repeat(index: Any) -> bool:
    arrays = [item for item in items_of(index) if isinstance(item, Var) and item.is_array]
    return any(item.type.dtype != bool for item in arrays)
