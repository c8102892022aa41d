"""Reverse mode, from a program to its forward and backward sweeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.memory import Memory
from ast_xform.analysis.needs import Needs
from ast_xform.autodiff import tape
from ast_xform.autodiff.preaccumulation import preaccumulated
from ast_xform.autodiff.preparing import MeasureLoops, MirrorShadows
from ast_xform.autodiff.reverse import Reverse, Step
from ast_xform.core.form import (
    Block,
    Op,
    Program,
    Var,
    assigns,
    is_loop,
    make_call,
    make_copy,
    make_for,
    make_if,
    make_with,
    ops,
    variables,
    walk,
)
from ast_xform.core.intrinsics import new_tape, pop
from ast_xform.core.types import INT, NotStaticError
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import cast
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser


@dataclass(frozen=True)
class Sweeps:
    forward: Block
    backward: Block
    tape: Var
    values: tuple[Any, ...]  # the program's outputs, safe from the backward sweep
    gradients: tuple[Any, ...]


def _active(program: Program, wrt: Sequence[Var], seeded: int) -> tuple[Memory, set[Var]]:
    memory = Memory(program)
    return memory, Dependence(memory).active(wrt, variables(program.outputs[:seeded]))


def differentiable(s: Specialiser, program: Program, wrt: Sequence[Var], seeded: int) -> Program:
    """The program with the loop form in place of each active call that has no rule."""
    while True:
        _, active = _active(program, wrt, seeded)

        def lacks_rule(op: Op, active: set[Var] = active) -> bool:
            has_rule = op.record.has_rule or op.record.constant
            return not has_rule and not active.isdisjoint(op.targets)

        if not any(op.record.loops and lacks_rule(op) for op in ops(program.body)):
            return program
        program = Rerun(s, program, lacks_rule).result()


def _draft(steps: list[Step]) -> Block:
    """The backward sweep without its tape: enough to tell which statements matter."""
    block: Block = []
    for step in steps:
        block += step.code
        stmt, parts = step.forward, [_draft(part) for part in step.parts]
        if isinstance(stmt, gast.With):
            block += parts[0]
        elif parts and is_loop(stmt):
            block.append(make_for(Var(INT), stmt.retrace, parts[0], None))
        elif parts:
            block.append(make_if(stmt.test.var, parts[0], parts[1], None))
    return block


def _sparing_inputs(backward: Block, program: Program) -> Block:
    """Restore an input's old contents under another name: the caller may still use its own."""
    restored = {var for stmt in walk(backward) for var in assigns(stmt)}
    renaming = Pass(Program(backward, ()))
    renaming.renamed = {v: Var(v.type, v.label) for v in program.inputs() if v in restored}
    copies = [make_copy(new, old, None) for old, new in renaming.renamed.items()]
    return copies + renaming.result().body


def _gradient(reverse: Reverse, var: Var) -> Any:
    """A new value of the argument's own type."""
    s, adjoints = reverse.s, reverse.adjoints
    if var.is_array:
        return adjoints.shadows.get(var) or adjoints.owned(var)
    value = adjoints.state[var].value if var in adjoints.state else 0.0
    if var.type.python:
        return s.call(complex if var.type.dtype.kind == "c" else float, value)
    return s.call(cast, value, var.type.dtype.type)


@contextmanager
def _deriving(s: Specialiser) -> Iterator[None]:
    """What is emitted meanwhile is derivative arithmetic."""
    outer = s.derived, s.frame, s.origin
    s.derived, s.frame, s.origin = True, Frame(set(), hidden=True), None
    try:
        yield
    finally:
        s.derived, s.frame, s.origin = outer


def pullback(
    s: Specialiser,
    program: Program,
    wrt: Sequence[Var],
    seeds: Sequence[Any],
    keeps: Sequence[bool],
    *,
    split: bool = False,
) -> Sweeps:
    """Differentiate the first `len(seeds)` outputs with respect to the inputs `wrt`.

    `keeps` says which outputs the caller wants. Arrays in `wrt` must be the call's own, if written.
    """
    if any(op.fn is pop for op in ops(program.body)):
        raise NotStaticError("a tape is differentiated")
    program = differentiable(s, program, wrt, len(seeds))
    # Tangent lanes and checkpoints are for code that only the native back end will read.
    is_last = bool(s.lanes) and s.differentiating == 1 and not s.batches
    is_last &= not (s.batches and fits_lanes(program.body))  # the members will fill the lanes
    if is_last and s.reader.policy.speculates and not s.batches:
        with _deriving(s):
            program = preaccumulated(s, program, lambda new: _active(new, wrt, len(seeds)))
    memory, active = _active(program, wrt, len(seeds))
    mirror = MirrorShadows(memory, memory.entangled & active)
    if mirror.shadows:
        if split:
            raise NotStaticError("a pullback cannot be run again on arrays that share their writes")
        program = mirror.result()
    program = MeasureLoops.run(program)
    memory = Memory(program)

    reverse = Reverse(s, memory, active, mirror)
    reverse.adjoints.copies_shapes = not split
    with _deriving(s):
        with s.nested() as seeding:
            for output, seed in zip(program.outputs, seeds, strict=False):
                if isinstance(output, Var) and output in active:
                    reverse.adjoints.add(output, seed)
        steps = reverse.sweep(program.body, {})
        s.origin = None
        with s.nested(steps[-1].code):
            gradients = tuple(_gradient(reverse, var) for var in wrt)
    if len(steps) > 1 and steps[0].forward:
        steps[0].code[:0] = seeding
    else:
        steps[-1].code[:0] = seeding

    kept, values = [], []
    for output, keep in zip(program.outputs, keeps, strict=True):
        if keep and isinstance(output, Var):
            kept.append(make_copy(Var(output.type, "value"), output, None))
        values.append(kept[-1].op.target if keep and isinstance(output, Var) else keep and output)
    draft = Program([*program.body, *kept, *_draft(steps)], (*values, *gradients))
    facts = tape.Facts(
        memory,
        Needs(draft).statements,
        reverse.adjoints.first_serial,
        set(mirror.shadows.values()),
        set() if split else set(wrt),
        set(variables(tuple(seeds))) if split else set(),
        s.native,
        split,
        is_last,
    )
    stack, forward, backward = tape.plan(steps, facts)
    backward = _sparing_inputs(backward, program)
    for stmt in walk(backward):
        stmt.reverses = bool(stmt.op and stmt.op.is_unchecked)
    if reverse.may_overflow and not s.native:
        backward = [make_with(np.errstate, {"all": "ignore"}, backward, None)]
    forward = [make_call(new_tape, (), stack, None), *forward, *kept]
    return Sweeps(forward, backward, stack, tuple(values), gradients)
