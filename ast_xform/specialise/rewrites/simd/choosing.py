"""Which loop of a nest becomes array operations."""

from __future__ import annotations

import operator as op
from functools import partial
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.lanes import fits_lanes, is_independent
from ast_xform.analysis.memory import Memory
from ast_xform.analysis.sums import carried_by
from ast_xform.core.form import Program, Span, Stmt, Var, is_exit, is_loop, ops, reads, walk
from ast_xform.core.types import NotStaticError
from ast_xform.specialise import iterables
from ast_xform.specialise.control import PathEndsError
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.simd.body import Body, is_costly, varying_in
from ast_xform.specialise.rewrites.simd.lanes import DependentError
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Range

_FEWEST_ITERATIONS = 8
_STRIP = 64  # iterations of an outer loop that run together, few enough for their tape to be cached
_MOST_INNER_LOOPS = 8
_WIDE_STRIP = 240  # the same for a loop of matrix products or other shared work


class Vectorise(Rerun):
    """An innermost loop if it can be; otherwise the one around it, a strip at a time.

    Sums keep their order, unless `reorders` says that nobody will see their value.
    """

    def __init__(self, s: Specialiser, program: Program, *, reorders: bool) -> None:
        super().__init__(s, program)
        self.memory, self.reorders = Memory(program), reorders
        self.is_in_lanes = False
        self.done: set[Stmt] = set()
        self.filled: set[Stmt] = set()  # the statements that may now run in long vectors
        self.repeating: set[Stmt] = set()  # the loops that would share work in their parent's lanes

    def compound(self, stmt: Stmt) -> None:
        s, inner = self.s, list(filter(is_loop, walk(stmt.body)))
        if is_independent(stmt) and fits_lanes(stmt.body):  # it is lowered to lanes as it stands
            self.is_in_lanes = True
            super().compound(stmt)
            self.is_in_lanes = False
            return None
        is_counted = isinstance(stmt, gast.For) and not any(map(is_exit, stmt.body))
        is_counted &= not self.is_in_lanes
        if not is_counted or stmt.span.backwards or not isinstance(stmt.span.step, int):
            return super().compound(stmt)
        if not inner:
            emit = partial(self._in_strips, _WIDE_STRIP) if _has_products(stmt) else self._whole
            return None if self._attempt(stmt, emit) else super().compound(stmt)
        before = dict(s.state)
        with s.nested() as plain:
            super().compound(stmt)
        after, s.state = s.state, before
        strip = _STRIP if self.repeating.isdisjoint(inner) else _WIDE_STRIP
        if not (self._may_gain(inner) and self._attempt(stmt, partial(self._in_strips, strip))):
            s.block += plain
            s.state = after
        return None

    def _may_gain(self, inner: list[Stmt]) -> bool:
        """Whether some of the deepest loops in it are left scalar, or sum a few lanes."""
        depths = {stmt: len(self.memory.flow.loops[stmt]) for stmt in inner}
        deepest = {stmt for stmt in inner if depths[stmt] == max(depths.values())}
        return len(inner) <= _MOST_INNER_LOOPS and not deepest <= self.filled

    def _attempt(self, loop: Stmt, emit: Any) -> bool:
        s, before = self.s, dict(self.s.state)
        s.derived = False
        try:
            with s.nested() as block:
                start, stop, step = (
                    self.whole(n) if isinstance(n, Var) else n for n in loop.span[:3]
                )
                count = iterables.series(s, Range(start, stop, step)).length
                if isinstance(count, int) and count < _FEWEST_ITERATIONS:
                    return False
                emit(loop, Span(start, stop, step), count)
        except (DependentError, NotStaticError, PathEndsError):
            s.state, s.origin = before, loop.origin
            return False
        s.block += block
        self.done.add(loop)
        is_short = isinstance(count, int) and count <= 2 * _FEWEST_ITERATIONS
        if self._repeats_work(loop):
            self.repeating.add(loop)
        elif not (is_short and carried_by(self.memory, loop)):
            self.filled.update(walk([loop]))
        return True

    def _repeats_work(self, loop: Stmt) -> bool:
        """Whether it calls a function for the same values in each iteration of the loop around it.

        That is so only if it cannot be moved out as one array operation.
        """
        memory, around = self.memory, self.memory.flow.loops[loop]
        calls = [use.target for use in ops(loop.body) if is_costly(use)]
        if not (calls and around and isinstance(outer := around[-1], gast.For)):
            return False
        changed = {
            var for use in ops(outer.body) for var in use.reads if memory.written_in(var, outer)
        }
        varying = varying_in(outer, {outer.target.var, *carried_by(memory, outer), *changed})
        is_held = any(map(is_loop, walk(loop.body))) or not varying.isdisjoint(reads(loop))
        return is_held and not varying.issuperset(calls)

    def _whole(self, loop: Stmt, span: Span, count: Any) -> None:
        s, (start, stop, step, _) = self.s, span
        end = stop if step == 1 else s.call(op.add, start, s.call(op.mul, count, step))
        for var, value in Body(self, loop, Span(start, end, step), count).emit().items():
            self.assign(var, value)

    def _in_strips(self, most: int, loop: Stmt, span: Span, count: Any) -> None:
        s, (start, _, step, _) = self.s, span
        if isinstance(count, int) and count <= most:
            self._whole(loop, span, count)
            return

        def strip(done: Var) -> bool:
            width = s.call(max, s.call(min, s.call(op.sub, count, done), most), 0)
            first = s.call(op.add, start, s.call(op.mul, done, step))
            self._whole(loop, Span(first, s.call(op.add, first, width), step), width)
            return False

        s.count_loop(Span(0, count, most), strip, self.carried(loop), runs=False)


class VectoriseProducts(Vectorise):
    """Only the loops whose inner loops have left a product of a matrix and a vector."""

    def _attempt(self, loop: Stmt, emit: Any) -> bool:
        is_flat = not any(map(is_loop, walk(loop.body)))
        return is_flat and _has_products(loop) and super()._attempt(loop, emit)


def _has_products(loop: Stmt) -> bool:
    """Whether it makes arrays that cannot be fused away, as a product with a matrix does."""
    return any(use.fn in (op.matmul, np.matmul) and use.target.is_array for use in ops(loop.body))
