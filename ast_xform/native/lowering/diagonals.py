"""A wavefront whose rows are the lanes of a vector, for cells that call maths functions.

The lanes of one step lie on a diagonal, so they gather and scatter. On the tape, each step has a
*frame* with a row of words for each value that a cell may save.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ast_xform.batching.variation import Variation
from ast_xform.core.form import COPY, Op, ops
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.marks import tape_length
from ast_xform.native.code import Int, dtype_name
from ast_xform.native.lowering import indexing
from ast_xform.native.lowering.tape import MEASURES
from ast_xform.native.lowering.wavefronts import LAG, Nest, is_inside
from ast_xform.native.machine import LANES
from ast_xform.native.members.lanes import Lanes
from ast_xform.runtime.arithmetic import add_at

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering


class Diagonals(Lanes):
    def __init__(self, low: Lowering, nest: Nest) -> None:
        super().__init__(low, nest.outer)
        self.nest, flow, uses = nest, low.facts.flow, list(ops(nest.cell))
        copied = dict.fromkeys(use.target for use in uses if use.record is COPY)
        self.sums = [var for var in copied if flow.birth(var) < flow.start[nest.outer]]
        popped = [use.target for use in uses if use.fn is pop]
        seeds = [self.index, nest.inner.target.var, *self.sums, *popped]
        self.variation = Variation(low.facts.memory, seeds, nest.cell)
        own = {use.args[2] for use in uses if use.fn in (push, pop)}
        self.sites = [site for site in low.facts.pushed if site in own]
        self.pops, self.frame = bool(popped), ""

    def sweep(self, ranges: Sequence[tuple[str, Int, Int, Int]], rows: Int, columns: Int) -> None:
        """`ranges` has the index and the bounds of each of the two loops."""
        low, code = self.low, self.code
        band, step = code.fresh("band"), code.fresh("step")
        first = code.let(f"-(-{rows} % {LANES})") if self.nest.outer.span.backwards else 0
        steps = code.assign(f"max({columns}, 0) + {LAG * (LANES - 1)}", "steps")
        totals = {var: low.values[var] for var in self.sums}
        low.values |= {var: code.assign(self.zeros(var), var.label) for var in self.sums}
        after = self._open_frames(f"(max({rows}, 0) + {LANES - 1}) // {LANES} * {steps}")
        lane = code.assign(f"{LANES - 1} - iota(0)" if self.pops else "iota(0)", "lane")
        with code.block(f"for {band} in range({first}, {rows}, {LANES}):"):
            row = code.assign(f"{band} + {lane}", "row")
            with code.block(f"for {step} in range({steps}):"):
                column = code.assign(f"{step} - {LAG} * {lane}", "column")
                for (index, start, _, sign), number in zip(ranges, (row, column), strict=True):
                    code.line(f"{index} = {start} {'+' if sign == 1 else '-'} {number}")
                inside = f"{is_inside(row, rows)} & {is_inside(column, columns)}"
                with self.masked(code.assign(inside, "mask"), self.sums):
                    self.block(self.nest.cell)
                if self.sites:
                    code.line(f"{self.frame} {'-' if self.pops else '+'}= {len(self.sites)}")
            self.poll()
        if self.sites:
            code.line(f"top = advance(tape_start(work), {after})")
        for var, total in totals.items():
            code.line(f"{total} = {total} + reduce_add({low.values[var]})")
        low.values |= totals

    def _open_frames(self, count: str) -> str:
        """Point at the first step's frame, and give the length that the tape will have."""
        code, size = self.code, len(self.sites)
        if not size:
            return ""
        self.low.tape.is_used = True
        depth, length = code.assign(f"{count} * {size}"), code.assign(MEASURES[tape_length])
        after = code.assign(f"{length} {'-' if self.pops else '+'} ({depth} + 1) * {LANES}")
        start = f"{after} // {LANES} + 1 + {depth} - {size}"
        self.frame = code.assign(start if self.pops else f"{length} // {LANES} + 1", "frame")
        return after

    def _operation(self, source: Op) -> None:
        low, code = self.low, self.code
        if source.fn not in (push, pop):
            return super()._operation(source)
        row = f"{self.frame} + {self.sites.index(source.args[2])}"
        dtype = low.tape.dtype_at(source.args[2])
        if source.fn is push:
            code.line(f"push_lanes(work, {row}, {code.mask}, {low.scalar(source.args[1], dtype)})")
        else:
            text = f"top_of_lanes(work, {row}, {code.mask}, {dtype_name(dtype)})"
            low.values[source.target] = code.assign(text, source.target.label)
        return None

    def _store(self, source: Op) -> None:
        view = indexing.place_of(self.low, source).view
        (value,) = self._elements(source.args[2], (), view.dtype)
        if self.low.facts.matters(source):
            place = f"{view.source.buffer.pointer}, splat({view.layout(self.code)[0]})"
            name = "scatter_add" if source.fn is add_at else "scatter"
            self.code.line(f"{name}({place}, {value}, {self.code.mask})")
