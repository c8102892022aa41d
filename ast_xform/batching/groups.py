"""Shapes that differ between members: those that agree on a shape go on together.

    total = np.sum(v[:n])           for each group of members with one `n`:
                                        total[group] = np.sum(v[group, : n[group[0]]], axis=1)

The number that decides a shape is its *key*; for a mask, that is how many elements it picks. A
*grouping* is a `with` statement whose first operation gives the key that its members agree on. It
ends as soon as no array of such a shape is left.
"""

from __future__ import annotations

import operator as op
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.batching import subscripts
from ast_xform.batching.loops import for_masks
from ast_xform.batching.variation import NotBatchableError, Variation, is_grouping
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Stmt,
    Var,
    assigns,
    is_exit,
    make_copy,
    make_with,
    ops,
    reads,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import items_of, parts_of
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.routines import Routine
from ast_xform.core.types import Opaque, Scalar, with_symbols
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.runtime.arithmetic import add_at
from ast_xform.runtime.members import agreed, true_positions
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_SUBSCRIPTS = (op.getitem, op.setitem, add_at)
_MOST_GROUPINGS = 12


def _is_integer(var: Var) -> bool:
    return isinstance(var.type, Scalar) and var.type.dtype.kind in "iu"


def _masks(source: Op) -> list[Var]:
    """The arrays whose true elements an operation picks."""
    if source.fn in _SUBSCRIPTS:
        items = [item for item in items_of(source.args[1]) if isinstance(item, Var)]
        return [var for var in items if var.type.dtype == bool]
    is_flat = source.fn is np.flatnonzero and len(typed(source.args[0]).shape) == 1
    return list(source.reads) if is_flat or source.fn is np.nonzero else []


def _keys(memory: Memory, source: Op) -> list[Var]:
    """The operands that have to be the same for all the members that run an operation together."""
    if source.fn in _SUBSCRIPTS:
        items = items_of(source.args[1])
        if is_view(source) and subscripts.is_written_view(memory, source.target):
            return list(variables(items))
        bounds = variables([item for item in items if isinstance(item, slice)])
        return [*bounds, *([] if subscripts.is_fill(source) else _masks(source))]
    is_data = source.record.elementwise or source.record is COPY or isinstance(source.fn, Routine)
    if is_data or source.fn in (np.array, pop) or not any(var.is_array for var in source.targets):
        return []
    return _masks(source) or list(filter(_is_integer, source.reads))


def _clamped(bound: Any, size: int) -> int:
    k = op.index(bound)
    return min(max(k + (size if k < 0 else 0), 0), size)


def _window_positions(start: Any, stop: Any, size: int) -> Any:
    first = _clamped(start, size)
    return np.arange(max(_clamped(stop, size) - first, 0)) + first


class _Windows(Rerun):
    """Turn `x[start:stop]` into a gather, so that its key is its length and not its two ends."""

    def __init__(self, s: Specialiser, variation: Variation) -> None:
        super().__init__(s, variation.memory.program)
        self.memory, self.varies = variation.memory, variation.varies
        self.windows = set(filter(self._is_window, ops(self.program.body)))

    def _is_window(self, source: Op) -> bool:
        if source.fn not in _SUBSCRIPTS:
            return False
        *leading, last = items_of(source.args[1]) or [None]
        if not (isinstance(last, slice) and last.step is None):
            return False
        is_plain = all(
            type(item) is int or (isinstance(item, Var) and _is_integer(item)) for item in leading
        )
        is_written = is_view(source) and subscripts.is_written_view(self.memory, source.target)
        return is_plain and self.varies(last.start) and self.varies(last.stop) and not is_written

    def operation(self, source: Op) -> Any:
        if source not in self.windows:
            return super().operation(source)
        array, index, *stored = source.with_operands(self.whole).args
        *leading, last = items_of(index)
        size = self.s.extent(array, len(leading))
        positions = self.s.call(_window_positions, last.start, last.stop, size)
        return self.s.emit(source.fn, array, (*leading, positions), *stored)


class _Sealed(Rerun):
    """Results leave a grouping as copies, which vary though the originals may not."""

    def _results(self, stmts: Block) -> list[Var]:
        assigned = dict.fromkeys(var for stmt in walk(stmts) for var in assigns(stmt))
        return [var for var in assigned if var in self.live.after(stmts[-1])]

    def _seal(self, stmts: Block) -> None:
        for var in self._results(stmts):
            if isinstance(value := self.whole(var), Var):
                new = Var(value.type if var.is_array else with_symbols(value.type, None))
                self.s.block.append(make_copy(new, value, self.s.origin))
                self.assign(var, new)

    def compound(self, stmt: Stmt) -> None:
        if not is_grouping(stmt):
            super().compound(stmt)
            return
        with self.s.nested() as body:
            self.block(stmt.body)
            self._seal(stmt.body)
        self.s.block.append(make_with(agreed, {}, body, stmt.origin))


class _Regroup(_Sealed):
    """Begin a grouping by `key` at the statement `first`."""

    def __init__(self, s: Specialiser, variation: Variation, first: Stmt, key: Var) -> None:
        super().__init__(s, variation.memory.program)
        self.variation, self.memory, self.first, self.key = variation, variation.memory, first, key
        self.count: Var | None = None  # of the elements that a mask picks, within its grouping

    def _is_ragged(self, var: Var, stmts: Block) -> bool:
        """Whether a value from those statements cannot be stacked."""
        if not var.is_array:
            return isinstance(var.type, Opaque)
        owners = [n.symbol[0] for n in var.type.shape if not isinstance(n, int)]
        return var in self.memory.entangled or any(
            (owner in self.variation.varying and not owner.is_array)
            or any(self.memory.flow.assigned_in(owner, stmt) for stmt in stmts)
            for owner in owners
        )

    def _length(self, stmts: Block) -> int:
        """How many of those statements the grouping must hold."""
        for end, stmt in enumerate(stmts, 1):
            if is_exit(stmt) or self.memory.flow.assigned_in(self.key, stmt):
                break
            held = stmts[:end]
            pushed = variables([use.args[1] for use in ops(held) if use.fn is push])
            if any(self._is_ragged(var, held) for var in pushed):
                break
            results = self._results(held)
            is_lent = any(
                self.memory.is_written(var) and self.memory.bases.get(var) for var in results
            )
            if not (is_lent or any(self._is_ragged(var, held) for var in results)):
                return end
        raise NotBatchableError("the shape of an array differs between members")

    def block(self, stmts: Block) -> None:
        if self.first not in stmts:
            super().block(stmts)
            return
        s, start = self.s, stmts.index(self.first)
        end = start + self._length(stmts[start:])
        super().block(stmts[:start])
        s.origin, value = self.first.origin, self.whole(self.key)
        number = s.call(np.count_nonzero, value) if self.key.is_array else value
        with s.nested() as body:
            common = s.emit(agreed, number)
            if self.key.is_array:
                self.count = common
            else:
                self.assign(self.key, common)
            super().block(stmts[start:end])
            self._seal(stmts[start:end])
        s.block.append(make_with(agreed, {}, body, self.first.origin))
        self.count = None
        self.assign(self.key, value)
        super().block(stmts[end:])

    def operation(self, source: Op) -> Any:
        is_known = source is self.first.op or not self.memory.is_written(self.key)
        if not (self.count and is_known and self.key in _masks(source)):
            return super().operation(source)
        s, mask = self.s, self.whole(self.key)
        axes = range(len(mask.type.shape))
        positions = [s.emit(true_positions, mask, self.count, axis) for axis in axes]
        if source.fn not in _SUBSCRIPTS:
            return positions if source.unpacks else positions[0]
        array, index = source.args[:2]
        items = list(items_of(index))
        for part in reversed(parts_of(typed(index), len(array.type.shape))):
            if part.position is not None and items[part.position] is self.key:
                met = s.shape(self.whole(array))[part.axis :]
                for pair in zip(s.shape(mask), met, strict=False):
                    s.branch(s.call(op.ne, *pair), lambda: s.fail(IndexError), lambda: None)
                items[part.position : part.position + 1] = positions
        self.inputs.update(positions)  # they stand for themselves
        return super().operation(replace(source, args=(array, tuple(items), *source.args[2:])))


def in_groups(s: Specialiser, variation: Variation, seeds: Iterable[Var]) -> Variation:
    """The same for a program that has a grouping wherever a shape would differ between members."""
    if (gathering := _Windows(s, variation)).windows:
        variation = Variation(Memory(gathering.result()), seeds)
    for _ in range(_MOST_GROUPINGS):
        memory = variation.memory
        needs = (
            (stmt, key)
            for stmt in walk(memory.program.body)
            for key in (_keys(memory, stmt.op) if stmt.op else ())
            if key in variation.varying
        )
        if not (need := next(needs, None)):
            return variation
        program = DropDeadCode.run(_Regroup(s, variation, *need).result())
        variation = Variation(Memory(program), seeds)
        if any(variation.varies(reads(x)) for x in variation.divergent if isinstance(x, gast.For)):
            program = _Sealed(s, for_masks(s, program, [variation])).result()
            variation = Variation(Memory(program), seeds)
    raise NotBatchableError("too many shapes differ between members")
