"""Carrying many directions through one sweep.

Whatever depends on the seed gets a first axis, with a position for each direction. The rest, which
is all of the user's own arithmetic, runs once.
"""

from __future__ import annotations

import functools
import operator as op
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_view, reads_shape_only
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core import indexing
from ast_xform.core.form import (
    COPY,
    Op,
    Program,
    Var,
    is_loop,
    ops,
    reads,
    typed,
    variables,
    walk,
)
from ast_xform.core.intrinsics import pop, push, select
from ast_xform.core.types import Array, NotStaticError, as_extent, numeric, product
from ast_xform.runtime.arithmetic import add_at, cast, chain, extent, unbroadcast
from ast_xform.specialise import calls
from ast_xform.specialise.algebra import shape_of
from ast_xform.specialise.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Callback

_ALL = slice(None)
_FEW = 6  # directions
_ON_ARRAYS = {op.add, op.sub, op.mul, op.truediv, op.neg, op.pos, chain, np.where}
_KEEPING = {float, cast, np.copy}  # each gives its operand's values, in the dtype of its result


class OneAtATimeError(NotStaticError):
    """The directions cannot share a sweep."""


def _varying(memory: Memory, seed: Var) -> set[Var]:
    """The variables whose values depend on the seed's."""
    feeds: dict[Var, list[Var]] = defaultdict(list)
    pushed = {use.args[2]: use.args[1] for use in ops(memory.program.body) if use.fn is push}
    for use in ops(memory.program.body):
        sources = variables(pushed.get(use.args[2])) if use.fn is pop else use.reads
        for source in () if reads_shape_only(use) else sources:
            feeds[source] += use.args[:1] if use.record.writes else use.targets
    for target in {write.target for write in memory.writes}:
        for var in memory.family(target):
            feeds[var].append(target)
            feeds[target].append(var)
    return closure([seed], feeds)


def _each(apply: Any, count: int) -> Any:
    first = np.asarray(apply(0))
    stacked = np.empty((count, *first.shape), first.dtype)
    stacked[0] = first
    for k in range(1, count):
        stacked[k] = apply(k)
    return stacked


def _in_turn(apply: Any, count: int) -> None:
    for k in range(count):
        apply(k)


class Directions(Rerun):
    """A program that reads `seed`, as one that reads all the rows of `seeds`."""

    def __init__(self, s: Specialiser, program: Program, seed: Var) -> None:
        super().__init__(s, program)
        self.seed, self.memory = seed, Memory(program)
        self.varying = _varying(self.memory, seed)
        headers = [var for stmt in walk(program.body) if not stmt.op for var in reads(stmt)]
        if not self.varying.isdisjoint({*headers, *self.inputs} - {seed}):
            raise OneAtATimeError("the direction decides what runs")
        in_loops = (use for stmt in walk(program.body) if is_loop(stmt) for use in ops(stmt.body))
        looped = (var for use in in_loops for var in use.targets if var in self.varying)
        size = product(seed.type.shape)
        is_few = isinstance(size, int) and size <= _FEW
        if is_few and not s.native and not all(var.is_array for var in looped):
            raise OneAtATimeError("a few numbers are quicker than an array of them")

    def over(self, seeds: Var) -> Program:
        self.seeds, self.count = seeds, self.s.extent(seeds, 0)
        return self.result()

    def largest(self, unknown: Any) -> Any:
        """The most elements that a direction has in one array. An axis may be `unknown` long."""

        def length(size: Any) -> Any:
            is_known = isinstance(size, int) or (
                size.symbol and not self.memory.flow.defs[size.symbol[0]]
            )
            return self.s.extent_of(size) if is_known else unknown

        shapes = dict.fromkeys(var.type.shape for var in sorted(self.varying, key=hash))
        times = functools.partial(self.s.call, op.mul)
        return self.s.call(max, 1, *[functools.reduce(times, map(length, n), 1) for n in shapes])

    def start(self) -> None:
        self.assign(self.seed, self.seeds)

    def finish(self) -> tuple[Any, ...]:
        return tuple(
            new if self._varies(old) else self._repeated(new)
            for old, new in zip(self.program.outputs, super().finish(), strict=True)
        )

    def value(self, var: Var) -> Any:
        found = super().value(var)
        is_placeholder = var in self.varying and len(shape_of(found)) == len(var.type.shape)
        return self._repeated(found) if is_placeholder else found

    def _varies(self, operand: Any) -> bool:
        return not self.varying.isdisjoint(variables(operand))

    def _repeated(self, value: Any) -> Any:
        s = self.s
        rows = s.emit(np.empty, (self.count, *s.shape(value)), numeric(typed(value)).dtype.type)
        s.emit(op.setitem, rows, ..., value)
        return rows

    def _translated(self, type_: Any) -> Any:
        def beyond_directions(size: Any) -> Any:
            owner, axis = getattr(size, "symbol", None) or (None, 0)
            return replace(size, symbol=(owner, axis + 1)) if owner in self.varying else size

        if isinstance(type_, Array):
            type_ = replace(type_, shape=tuple(map(beyond_directions, type_.shape)))
        return super()._translated(type_)

    def operation(self, source: Op) -> Any:
        s = self.s
        if source.fn is push:
            return super().operation(source)
        if source.fn is pop and source.target in self.varying:
            tape, type_, site = source.args
            shape = (as_extent(typed(self.count)), *self._translated(type_).shape)
            return s.emit(pop, self.whole(tape), Array(type_.dtype, shape, False), site)
        if source.fn is extent and self._varies(source.args):
            return s.extent(self.whole(source.args[0]), source.args[1] + 1)
        if source.fn in (np.zeros_like, np.zeros) and source.target in self.varying:
            like = source.with_operands(self.whole).args[0]
            shape = indexing.items_of(like) if source.fn is np.zeros else s.shape(like)
            shape = shape if self._varies(source.reads) else (self.count, *shape)
            return s.emit(np.zeros, shape, source.target.type.dtype.type)
        if reads_shape_only(source) or not self._varies(source.reads):
            value = self._for_direction(source, 0)
            parts = value if source.unpacks else [value]
            parts = [
                self._repeated(part) if var in self.varying else part
                for var, part in zip(source.targets, parts, strict=False)
            ]
            return parts if source.unpacks else parts[0] if parts else None
        if source.record is COPY:
            return self.whole(source.args[0])
        if source.record.effect or any(
            getattr(var.type, "dtype", np.dtype(int)).kind not in "fcb" for var in source.targets
        ):
            raise OneAtATimeError(f"{source.record.name} depends on the direction")
        s.derived = True
        if source.record.writes:
            return self._store(source)
        value = None if source.unpacks else self._at_once(source)
        return self._one_by_one(source) if value is None else self._as_result(source, value)

    def _as_result(self, source: Op, value: Var) -> Var:
        dtype = source.target.type.dtype
        if is_view(source) and source.target in self.memory.entangled:
            is_sure = source.fn in (op.getitem, np.transpose) or source.args[0].type.contiguous
            if not is_sure:
                raise OneAtATimeError("whether an array is a view depends on its layout")
        elif not is_view(source) and (
            value in map(self.whole, source.reads) or is_view(self.s.definitions[value])
        ):
            return self.s.emit(cast, value, dtype.type)  # a new array, as the original is
        return value if value.type.dtype == dtype else self.s.emit(cast, value, dtype.type)

    def _for_direction(self, source: Op, k: Any) -> Any:
        if not self._varies(source.reads):
            return super().operation(source)

        def picked(var: Var) -> Any:
            if var not in self.varying:
                return self.whole(var)
            index = (k, ...) if var.is_array and not var.type.shape else k
            return self.s.emit(op.getitem, self.whole(var), index)

        new = source.with_operands(picked)
        return calls.typed_call(self.s, new.record, new.args, new.keywords)

    def _one_by_one(self, source: Op) -> Any:
        if is_view(source) and self.memory.is_written(source.target):
            raise OneAtATimeError(f"the result of {source.record.name} is a view")
        if source.fn is op.getitem and self._varies(source.args[1]):
            raise OneAtATimeError("a shape depends on the direction")

        def stacked(pick: Callable[[Any], Any]) -> Any:
            apply = Callback(lambda k: pick(self._for_direction(source, k)))
            return self.s.call(_each, apply, self.count)

        if source.unpacks:
            return [stacked(op.itemgetter(n)) for n in range(len(source.targets))]
        return stacked(lambda value: value)

    def _aligned(self, operand: Any, rank: int) -> Any:
        """An operand that broadcasts against directions of that rank."""
        if not isinstance(operand, Var):
            return operand
        missing, new = rank - len(operand.type.shape), self.whole(operand)
        if operand in self.varying and missing > 0:
            return self.s.emit(op.getitem, new, (_ALL, *[None] * missing))
        return new

    def _index(self, source: Op) -> Any:
        """The same index for each direction, or None if NumPy would move the first axis."""
        array, index = typed(source.args[:2])
        parts = indexing.parts_of(index, len(array.shape))
        places = [part.position or 0 for part in parts if part.kind in ("int", "array", "mask")]
        is_scattered = indexing.is_advanced(index) and places[-1] - places[0] >= len(places)
        if is_scattered or self._varies(source.args[1]):
            return None
        return (_ALL, *indexing.items_of(source.with_operands(self.whole).args[1]))

    def _store(self, source: Op) -> None:
        array, _, values = source.args
        rank = len(indexing.indexed(*typed(source.args[:2])).shape)
        index = self._index(source)
        if index is None or isinstance(values, (list, tuple)) or len(shape_of(values)) > rank:
            self.s.call(_in_turn, Callback(lambda k: self._for_direction(source, k)), self.count)
        else:
            assert source.fn in (op.setitem, add_at)
            self.s.emit(source.fn, self.whole(array), index, self._aligned(values, rank))

    def _at_once(self, source: Op) -> Any:
        """The result for all directions from one operation, if there is a way."""
        s, fn, new = self.s, source.fn, source.with_operands(self.whole)
        first, rank = new.args[0], len(source.target.type.shape)
        if isinstance(first, (list, tuple)):
            return None
        if fn in _KEEPING:
            return first
        if fn in _ON_ARRAYS or fn is select or (source.record.elementwise and type(fn) is np.ufunc):
            operands = [self._aligned(operand, rank) for operand in source.args]
            return s.emit(np.where if fn is select else fn, *operands, **new.keywords)
        if fn in (np.matmul, op.matmul):
            return self._product(*source.args)
        if self._varies((source.args[1:], tuple(source.keywords.values()))):
            return None
        before, options = len(shape_of(source.args[0])), dict(new.keywords)
        if fn is op.getitem:
            return None if (index := self._index(source)) is None else s.emit(fn, first, index)
        if fn in (np.real, np.imag):
            return s.emit(fn, first)
        if fn is np.sum:
            axis = options.pop("axis", None)
            axes = range(before) if axis is None else indexing.items_of(axis)
            return s.emit(fn, first, axis=tuple(n % before + 1 for n in axes), **options)
        if fn is np.transpose:
            axes = options.get("axes") or range(before)[::-1]
            return s.emit(fn, first, (0, *[n % before + 1 for n in axes]))
        if fn not in (np.reshape, np.broadcast_to, unbroadcast):
            return None
        shape = indexing.items_of(new.args[1])
        if fn is np.broadcast_to:
            return s.emit(fn, self._aligned(source.args[0], rank), (self.count, *shape))
        if fn is unbroadcast:
            summed = s.emit(fn, first, (self.count, *[1] * (before - rank), *shape))
            return s.emit(op.getitem, summed, (_ALL, *[0] * (before - rank)))
        return s.emit(fn, first, (self.count, *shape))

    def _product(self, a: Any, b: Any) -> Any:
        s, ranks = self.s, (len(a.type.shape), len(b.type.shape))
        if min(ranks) > 1:
            return s.emit(op.matmul, self._aligned(a, max(ranks)), self._aligned(b, max(ranks)))
        left, right = self.whole(a), self.whole(b)
        if max(ranks) > 2 or (a in self.varying and b in self.varying):
            return None
        if a in self.varying or ranks[1] == 2:
            return s.emit(op.matmul, left, right)
        return s.emit(op.matmul, right, s.emit(np.transpose, left) if ranks[0] == 2 else left)
