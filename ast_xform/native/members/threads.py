"""Sharing the members of a loop among threads, each with a workspace of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import gast

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.core.form import Block, Stmt, blocks, is_loop, ops
from ast_xform.core.intrinsics import push
from ast_xform.native.code import Int
from ast_xform.native.loader.workspace import OWN_SLOTS
from ast_xform.native.lowering.call_outs import is_call_out
from ast_xform.native.machine import LANES
from ast_xform.native.members.lanes import Lanes, cost_of
from ast_xform.native.members.queues import Queues

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

_MOST_CHUNKS = 16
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
    code, allocator, (start, stop) = low.code, low.allocator, map(low.integer, loop.span[:2])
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
    spaces = code.assign(f"slots_from(work, {allocator.slots})", "spaces")
    outer = allocator.slots, allocator.carried, code.has_clock
    allocator.slots, allocator.carried = 0, []
    with code.part(chunks) as (chunk, call):
        code.line(f"if {chunk} == {chunks}: return 1")
        first = code.fresh("first")
        starts = f"range({code.add(start, code.multiply(chunk, run))}, {stop}, {chunks} * {run})"
        with code.block(f"for {first} in {starts}:"):
            write(first, code.assign(f"min({first} + {run}, {stop})", "last"))
        code.line("return 1")
        size = OWN_SLOTS + allocator.slots
        code.lines[1:1] = [
            f"    work = begin_within({spaces}, {chunk} * {size})",
            "    top = tape_start(work)",
            "    clock = start_clock()",
        ]
    allocator.slots, allocator.carried, code.has_clock = outer
    allocator.slots += size * _MOST_CHUNKS
    code.line(f"if not share({', '.join(call)}): return None")
