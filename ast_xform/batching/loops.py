"""Finding the user's own loops whose iterations are a batch.

    for i in range(n):            Iteration `i` touches only row `i` of what the loop writes, and
        while ...: ...            carries nothing to the next. Marked as independent, the loop is
        out[i] = ...              compiled as `vmap`'s are.

Only loops around a loop that members leave at different times are marked. Array operations serve
the others as well.
"""

from __future__ import annotations

import operator as op

import gast

from ast_xform.analysis.effects import is_pure, reads_shape_only
from ast_xform.analysis.lanes import fits_lanes, is_independent
from ast_xform.analysis.memory import Memory
from ast_xform.batching.variation import Variation, deciders
from ast_xform.core.form import (
    Block,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    is_exit,
    is_loop,
    make_call,
    ops,
    reads,
    rebuilt,
    typed,
    walk,
)
from ast_xform.core.indexing import items_of, parts_of
from ast_xform.core.intrinsics import independent, throw
from ast_xform.passes.base import Pass
from ast_xform.passes.counting import CountInWhile
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.passes.exits import SinkExits
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser


def for_masks(s: Specialiser, program: Program, variations: list[Variation]) -> Program:
    """The same program, with loops that suit members which go round them together."""

    def is_irregular(loop: Stmt) -> bool:
        is_plain = isinstance(loop.span.step, int) and not loop.span.backwards
        return any(each.varies(reads(loop) if is_plain else deciders(loop)) for each in variations)

    program = SinkExits(program, {loop for each in variations for loop in each.divergent}).result()
    program = CountInWhile(program, is_irregular).result()
    return DropDeadCode.run(Rerun(s, program).result())


def _axis_of(index: Var, source: Op) -> int | None:
    """The axis along which a subscript has the loop's index."""
    if source.fn not in (op.getitem, op.setitem, add_at):
        return None
    array, items = source.args[0], items_of(source.args[1])
    parts = parts_of(typed(items), len(array.type.shape))
    return next((part.axis for part in parts if part.item(items) is index), None)


def _has_own_rows(memory: Memory, loop: Stmt, array: Var) -> bool:
    """Whether the loop reaches that memory only through `array`, and at its own index."""
    flow, axes = memory.flow, set()
    outer = {var for var in memory.family(array) if flow.birth(var) < flow.start[loop]}
    for source in ops(loop.body):
        touched = [var for var in source.reads if var in outer]
        if touched and not reads_shape_only(source):
            axes.add(
                _axis_of(loop.target.var, source)
                if touched == [array] and source.args[0] is array
                else None
            )
    return len(axes) == 1 and None not in axes


def _is_a_batch(memory: Memory, loop: Stmt) -> bool:
    flow, index = memory.flow, loop.target.var
    least = index.type.size.least
    if loop.span[2:] != (1, False) or least is None or least < 0 or any(map(is_exit, loop.body)):
        return False
    if any(flow.birth(var) < flow.start[loop] for stmt in walk(loop.body) for var in assigns(stmt)):
        return False
    if not all(
        is_pure(u) or u.record.writes or u.fn in (throw, independent) for u in ops(loop.body)
    ):
        return False
    writes = [write for write in memory.writes if flow.within(write.stmt, loop)]
    written = {var for write in writes for var in memory.family(write.target)}
    read = {
        var for source in ops(loop.body) if not reads_shape_only(source) for var in source.reads
    }
    shared = [var for var in written & read if flow.birth(var) < flow.start[loop]]
    return all(_has_own_rows(memory, loop, array) for array in shared)


class _Mark(Pass):
    def __init__(self, program: Program, loops: set[Stmt]) -> None:
        super().__init__(program)
        self.loops = loops

    def compound(self, stmt: Stmt) -> Block:
        (new,) = super().compound(stmt)
        mark = (
            [make_call(independent, assigns(stmt), None, stmt.origin)] if stmt in self.loops else []
        )
        return [rebuilt(new, [*mark, *new.body]) if mark else new]


def with_batches(s: Specialiser, program: Program) -> Program:
    """A program that nothing will differentiate, with such loops marked."""
    counted = [stmt for stmt in walk(program.body) if isinstance(stmt, gast.For)]
    given = {inner for loop in counted if is_independent(loop) for inner in walk([loop])}
    nests = [
        loop for loop in counted if loop not in given and any(map(_may_end_early, walk(loop.body)))
    ]
    if not nests:
        return program
    memory = Memory(program)
    loops = {
        loop
        for loop in nests
        if _is_a_batch(memory, loop) and any(map(is_loop, _variation(memory, loop).divergent))
    }
    if not loops:
        return program
    memory = Memory(program := _Mark(program, loops).result())
    marked = [stmt for stmt in walk(program.body) if is_independent(stmt)]
    inner = [loop for loop in marked if not any(map(is_independent, walk(loop.body)))]
    return for_masks(s, program, [_variation(memory, x) for x in inner if fits_lanes(x.body)])


def _may_end_early(stmt: Stmt) -> bool:
    return isinstance(stmt, gast.While) or is_exit(stmt)


def _variation(memory: Memory, loop: Stmt) -> Variation:
    return Variation(memory, [loop.target.var], loop.body)
