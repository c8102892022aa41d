"""The ways to run a member's program for a batch: as array code, or as a loop."""

from __future__ import annotations

import contextlib
import dataclasses
import operator as op
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.memory import Memory
from ast_xform.batching.groups import in_groups
from ast_xform.batching.loops import for_masks
from ast_xform.batching.masking import Masking, tidied
from ast_xform.batching.subscripts import ALL
from ast_xform.batching.variation import Variation
from ast_xform.core.form import Op, Program, Span, Var, is_loop, ops, typed, walk
from ast_xform.core.intrinsics import independent
from ast_xform.core.types import (
    NotStaticError,
    is_tiny,
    numeric,
)
from ast_xform.runtime.arithmetic import cast
from ast_xform.specialise.control import keep_all
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.rewrites.tiny import ScalariseTiny
from ast_xform.specialise.specialiser import Specialiser


def _by_components(s: Specialiser, program: Program) -> Program:
    """NumPy is several times faster on a long array for each component than on short rows."""

    def is_small(source: Op) -> bool:
        arrays = [var for var in (*source.reads, *source.targets) if var.is_array]
        is_simple = bool(arrays) and not source.record.outruns_loops
        return is_simple and all(is_tiny(var.type) for var in arrays)

    if not any(map(is_small, ops(program.body))):
        return program
    expanded = simplified(s, Rerun(s, program, is_small).result())
    return tidied(ScalariseTiny(s, expanded).result())


class Members:
    """`rows` holds, for each of a member's values, those of all the members."""

    def __init__(self, s: Specialiser, rows: Mapping[Var, Var], count: Any) -> None:
        self.s, self.rows, self.count = s, rows, count

    def run(self, program: Program, *, is_final: bool) -> Sequence[Var]:
        """The stacked results of independent members. `is_final`: nothing differentiates them."""
        s = self.s
        if not s.native and any(map(is_loop, walk(program.body))):
            program = _by_components(s, program)
        variation = Variation(Memory(program), self.rows)
        if results := self._through_libraries(variation, is_final):
            return results
        has_masks = not s.native or (is_final and fits_lanes(program.body))
        if variation.divergent and has_masks and not s.reader.policy.launches:
            variation = Variation(Memory(for_masks(s, program, [variation])), self.rows)
        if not (s.native or s.batches or s.reader.policy.device):
            with contextlib.suppress(NotStaticError):
                grouped = in_groups(s, variation, self.rows)
                if grouped is not variation and self._suits_arrays(grouped, is_final):
                    return self._together(grouped)
        if self._suits_arrays(variation, is_final):
            with contextlib.suppress(NotStaticError):
                return self._together(variation)
        return self.in_turn(variation.memory.program, is_marked=s.native and is_final)

    def _call_outs(self, variation: Variation) -> list[Op]:
        """What a kernel's innermost loops would leave to NumPy or SciPy, once for each member."""
        flow, stmts = variation.memory.flow, walk(variation.memory.program.body)
        varying = [stmt for stmt in stmts if stmt.op and variation.varies(stmt.op.reads)]
        deepest = max((len(flow.loops[stmt]) for stmt in varying), default=0)
        inner = (stmt.op for stmt in varying if len(flow.loops[stmt]) == deepest)
        return [
            u for u in inner if (u.record.elementwise or u.record.batched) and self.s.calls_out(u)
        ]

    def _through_libraries(self, variation: Variation, is_final: bool) -> Sequence[Var] | None:
        """Array code makes one such call for all the members, which is many times quicker."""
        s, policy = self.s, self.s.reader.policy
        if not s.native or policy.launches or not (calls := self._call_outs(variation)):
            return None
        is_outermost = is_final and not s.batches
        if not variation.scattered and (is_outermost or not variation.divergent):
            program = for_masks(s, variation.memory.program, [variation])
            with contextlib.suppress(NotStaticError):
                return self._together(Variation(Memory(program), self.rows))
        names = [source.record.name for source in calls if source.record.elementwise]
        if names and is_outermost and not (s.differentiating or s.has_recursed or policy.strict):
            raise NotStaticError(f"{names[0]} has no native form, so NumPy runs this batch sooner")
        return None

    def _suits_arrays(self, variation: Variation, is_final: bool) -> bool:
        s, program = self.s, variation.memory.program
        if variation.divergent:
            # An outer batch cannot batch the masks, and a derivative cannot follow the stacks.
            return not (s.native or s.batches) and (is_final or not variation.scattered)
        if not s.native:
            return True
        if any(map(is_loop, walk(program.body))) or fits_lanes(program.body):
            return False
        # Products with a matrix that the members share become one large product.
        products = [source for source in ops(program.body) if source.fn in (op.matmul, np.matmul)]
        shared = [var for use in products for var in use.reads if var not in variation.varying]
        has_matrix = any(len(var.type.shape) > 1 and not is_tiny(var.type) for var in shared)
        return has_matrix or not is_final

    def _together(self, variation: Variation) -> Sequence[Var]:
        s = self.s
        batch = tidied(Masking(s, variation, self.rows, self.count).result())
        s.block += batch.body
        memory, taken, results = Memory(batch), set[Var](), []
        for var in batch.outputs:  # each result is an array of its own
            roots = memory.roots(var)
            is_own = all(memory.flow.defs[root] for root in roots) and taken.isdisjoint(roots)
            is_own &= not any(
                source.fn is np.broadcast_to and source.target in memory.aliases(var)
                for source in ops(batch.body)
            )
            results.append(var if is_own else s.emit(cast, var, var.type.dtype.type))
            taken |= roots
        return results

    def in_turn(self, program: Program, *, is_marked: bool) -> Sequence[Var]:
        s, flow = self.s, Memory(program).flow

        def member(k: Any) -> tuple[Any, ...]:
            outer, s.derived = s.derived, True  # the position is in range
            given = {var: s.emit(op.getitem, rows, k) for var, rows in self.rows.items()}
            s.derived = outer
            run = Rerun(s, program, given=given).result()
            s.block += run.body
            return run.outputs

        def outside(size: Any) -> Any:
            """An extent, if it can be had before any member has run."""
            if isinstance(size, int):
                return size
            owner, axis = size.symbol
            if owner in self.rows and axis is not None:
                return s.extent_of(dataclasses.replace(size, symbol=(self.rows[owner], axis + 1)))
            return None if flow.defs[owner] or owner in self.rows else s.extent_of(size)

        def store(k: Any, values: Sequence[Any]) -> None:
            for rows, value in zip(results, values, strict=True):
                for own, wanted in zip(s.shape(value), s.shape(rows)[1:], strict=True):
                    s.branch(s.call(op.ne, own, wanted), lambda: s.fail(ValueError), lambda: None)
                outer, s.derived = s.derived, True
                s.emit(op.setitem, rows, (k, *[ALL] * len(s.shape(value))), value)
                s.derived = outer

        def iteration(k: Var) -> bool:
            k.hint = "member"
            if is_marked:
                s.emit(independent, k)
            store(k, member(k))
            return False

        types = [numeric(typed(output)) for output in program.outputs]
        shapes, first = [tuple(map(outside, type_.shape)) for type_ in types], None
        if any(None in shape for shape in shapes):  # the first member shows what they are
            s.branch(s.call(op.eq, self.count, 0), lambda: s.fail(ArithmeticError), lambda: None)
            shapes = list(map(s.shape, first := member(0)))
        results = [
            s.emit(np.empty, (self.count, *shape), type_.dtype.type)
            for shape, type_ in zip(shapes, types, strict=True)
        ]
        for rows in results:
            rows.hint = "results"
        if first:
            store(0, first)
        s.count_loop(Span(1 if first else 0, self.count), iteration, keep_all, runs=False)
        return results
