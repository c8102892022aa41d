"""Sharing the iterations of a loop among threads, each with a workspace of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import gast

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.sums import carried_by, is_only_summed, is_sum_of_derivatives
from ast_xform.core.form import Block, Stmt, Var, blocks, is_exit, is_loop, ops, walk
from ast_xform.core.intrinsics import pop, push
from ast_xform.native.code import Int
from ast_xform.native.loader.workspace import OWN_SLOTS
from ast_xform.native.lowering.call_outs import is_call_out
from ast_xform.native.machine import LANES
from ast_xform.native.members.lanes import Lanes, cost_of
from ast_xform.native.members.queues import Queues
from ast_xform.native.nests.arrays import Buffer, Node, Source
from ast_xform.native.nests.privates import Private
from ast_xform.native.nests.tasks import SUM

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

_MOST_CHUNKS, _MOST_SUMS = 16, 8  # fewer where each has a tape, and copies of derivatives
_FEWEST_SHARED = 16  # iterations; below that, the arrays within one divide better
_TURNS = 8  # runs of members that each chunk takes, so that costly neighbours are spread out
_UNKNOWN_COUNT = 16  # iterations of a loop, or elements of an axis


def _cost(low: Lowering, block: Block) -> Int:
    """What one member costs, roughly, in operations on one element."""
    code, fixed, total = low.code, 0, list[Int]()
    for stmt in block:
        if stmt.op:
            sizes = [var.type.shape for var in stmt.op.targets if var.is_array]
            extents = [low.known_extent(n) or _UNKNOWN_COUNT for n in (sizes or [()])[0]]
            total.append(code.product([*extents, cost_of([stmt])]) if extents else 0)
            fixed += 0 if extents else cost_of([stmt])
        elif is_loop(stmt):
            stop = stmt.span.stop if isinstance(stmt, gast.For) else None
            is_known = isinstance(stop, int) or stop in low.values
            trips = code.extreme(max, low.integer(stop), 1) if is_known else 4 * _UNKNOWN_COUNT
            total.append(code.multiply(code.extreme(min, trips, 4096), _cost(low, stmt.body)))
        else:
            total += [_cost(low, inner) for inner in blocks(stmt)]
    summed = functools.reduce(code.add, [fixed, *total])
    return code.extreme(min, summed, 1 << 24)


def _writer(low: Lowering, loop: Stmt) -> tuple[Callable[[Int, Int], None], int]:
    """What writes the code for a run of members, and how much slower than SIMD that is."""
    uses = list(ops(loop.body))
    has_tape = low.code.is_in_part and any(source.fn is push for source in uses)
    if fits_lanes(loop.body) and not has_tape and (lanes := Lanes.of(low, loop)):
        return (Queues.of(lanes) or lanes).write, 2
    return functools.partial(low.loop, loop, []), 2 * LANES


def lower_members(low: Lowering, loop: Stmt) -> None:
    code, (start, stop) = low.code, map(low.integer, loop.span[:2])
    if any(map(is_call_out, ops(loop.body))):  # they need the GIL
        low.loop(loop, [])
        return
    write, slowness = _writer(low, loop)
    if code.is_in_part:
        write(start, stop)
        return
    count = code.subtract(stop, start)
    cost = code.product([count, _cost(low, loop.body), slowness])
    chunks = code.assign(f"max(min(chunk_count({count}, {cost}, 0), {_MOST_CHUNKS}), 1)", "chunks")
    share = f"max({count} // select({chunks} == 1, 1, {chunks} * {_TURNS}), 1)"
    step = LANES if slowness < LANES else 1
    run = code.assign(f"({share} + {step - 1}) & -{step}", "run")
    _share(low, chunks, (start, stop, run), write)


def _share(
    low: Lowering,
    chunks: str,
    span: tuple[Int, Int, str],
    write: Callable[[Int, Int], None],
    privates: Sequence[Private] = (),
) -> None:
    """The chunks take turns at the runs of a range, whose length is the span's step."""
    code, allocator, (start, stop, run) = low.code, low.allocator, span
    spaces = code.assign(f"slots_from(work, {allocator.slots})", "spaces")
    outer = allocator.slots, allocator.carried, code.has_clock
    allocator.slots, allocator.carried = 0, []
    with code.part(chunks) as (chunk, call):
        with code.block(f"if {chunk} == {chunks}:"):
            for private in privates:
                private.merge()
            code.line("return 1")
        opening, first = len(code.lines), code.fresh("first")
        starts = f"range({code.add(start, code.multiply(chunk, run))}, {stop}, {chunks} * {run})"
        with ExitStack() as stack:
            for private in privates:
                stack.enter_context(private.used_by(chunk))
            with code.block(f"for {first} in {starts}:"):
                write(first, code.assign(f"min({first} + {run}, {stop})", "last"))
        code.line("return 1")
        size = OWN_SLOTS + allocator.slots
        code.lines[opening:opening] = [
            f"    work = begin_within({spaces}, {chunk} * {size})",
            "    top = tape_start(work)",
            "    clock = start_clock()",
        ]
    allocator.slots, allocator.carried, code.has_clock = outer
    allocator.slots += size * _MOST_CHUNKS
    code.line(f"if not share({', '.join(call)}): return None")
    for private in privates:
        private.collect()


def _sums_of(low: Lowering, loop: Stmt) -> list[Private]:
    """All that a loop changes, if its iterations do nothing but add to derivatives."""
    facts, code, uses = low.facts, low.code, list(ops(loop.body))
    memory, flow = facts.memory, facts.flow
    if (
        not isinstance(loop, gast.For)
        or any(map(is_exit, loop.body))
        or any(map(is_call_out, uses))
    ):
        return []
    pushed, popped = ({use.args[2] for use in uses if use.fn is fn} for fn in (push, pop))
    outside = (stmt.op for stmt in walk(memory.program.body) if not flow.within(stmt, loop))
    if pushed != popped or any(x and x.fn in (push, pop) and x.args[2] in pushed for x in outside):
        return []
    numbers = carried_by(memory, loop)
    if any(var in facts.widths or not is_sum_of_derivatives(memory, var, loop) for var in numbers):
        return []
    sources: dict[Source, None] = {}
    for write in memory.writes:
        if flow.within(write.stmt, loop) and write.birth < flow.start[loop]:
            if not (write.stmt.op.derived and is_only_summed(memory, write.target, loop)):
                return []
            family = memory.family(write.target) & low.values.keys()
            sources |= {low.view(var).source: None for var in sorted(family, key=hash)}
    if not all(isinstance(source, Node) and source.computed for source in sources):
        return []
    scalars = [Private(code, Buffer(low.values[var]), None, SUM, var.type.dtype) for var in numbers]
    return scalars + [Private(code, source.buffer, source, SUM, source.dtype) for source in sources]


def lower_loop(low: Lowering, loop: Stmt, carried: Sequence[Var]) -> None:
    """Threads share an outermost loop that only sums, once a call is large enough."""
    code = low.code
    privates = [] if code.loop_depth or code.is_in_part else _sums_of(low, loop)
    if not (privates and type(step := loop.span.step) is int and step > 0) or loop.span.backwards:
        low.loop(loop, carried)
        return
    start, stop = map(low.integer, loop.span[:2])
    length = code.subtract(stop, start)
    count = code.let(f"select({length} < {_FEWEST_SHARED}, 0, ({length} + {step - 1}) // {step})")
    cost = code.product([count, _cost(low, loop.body), LANES // 2 if step == 1 else LANES])
    sizes = [code.product(private.source.shape) for private in privates if private.source]
    overhead = functools.reduce(code.add, [0, *sizes])
    chunks = code.assign(f"min(chunk_count({count}, {cost}, {overhead}), {_MOST_SUMS})", "chunks")
    with code.block(f"if {chunks}:"), low.provisionally():
        for private in privates:
            private.allocate(chunks, low.allocator.scratch)
        run = code.assign(f"max({count} // ({chunks} * {_TURNS}), 1) * {step}", "run")
        _share(
            low, chunks, (start, stop, run), functools.partial(low.loop, loop, carried), privates
        )
    with code.block("else:"):
        low.loop(loop, carried)
