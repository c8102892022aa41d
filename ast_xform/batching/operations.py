"""One member's statements as statements on all the members.

Whatever varies gets a first axis, with a row for each member. The rest is computed once.
"""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_view, reads_shape_only
from ast_xform.batching import elementwise, subscripts
from ast_xform.batching.subscripts import ALL, Picked
from ast_xform.batching.variation import NotBatchableError, Variation, is_shared
from ast_xform.core.form import COPY, Op, Var, next_serial, typed
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import pop, push, throw
from ast_xform.core.types import Array, Opaque, as_extent, numeric, sample
from ast_xform.runtime.arithmetic import cast, extent
from ast_xform.runtime.members import agreed, repeated
from ast_xform.runtime.pairs import paired
from ast_xform.specialise import calls, objects
from ast_xform.specialise.algebra import shape_of
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Callback

_BLANKS = {np.zeros: np.zeros, np.zeros_like: np.zeros, np.empty: np.empty, np.empty_like: np.empty}


def _stacked(apply: Any, count: int) -> Any:
    if count == 0:
        raise ArithmeticError("there is no member to take a shape from")
    first = np.asarray(apply(0))
    stacked = np.empty((count, *first.shape), first.dtype)
    stacked[0] = first
    for k in range(1, count):
        row = apply(k)
        if np.shape(row) != first.shape:
            raise ArithmeticError("a shape differs between members")
        stacked[k] = row
    return stacked


def _filled(apply: Any, stacked: Any) -> Any:
    for k in range(len(stacked)):
        stacked[k] = apply(k)
    return stacked


def _in_turn(apply: Any, count: int) -> None:
    for k in range(count):
        apply(k)


class Operations(Rerun):
    """For a program whose members never part ways. `given` holds the rows of the seeds."""

    def __init__(
        self, s: Specialiser, variation: Variation, given: Mapping[Var, Any], count: Any
    ) -> None:
        super().__init__(s, variation.memory.program, given=given)
        self.variation, self.memory, self.count = variation, variation.memory, count
        self.varying, self.varies = variation.varying, variation.varies
        if not (self.varying & self.inputs) <= given.keys():
            raise NotBatchableError("the members write to memory that they share")
        arrays = [var for var in self.inputs if var.is_array]
        sizes = [n for var in arrays for n in var.type.shape if not isinstance(n, int)]
        self.inputs |= {n.symbol[0] for n in sizes}  # extents may be had from the whole batch
        self.spread_from: dict[Var, Any] = {}  # the value that each such array repeats

    def finish(self) -> tuple[Any, ...]:
        return tuple(map(self.spread, self.program.outputs))

    # Values

    def value(self, var: Var) -> Any:
        found = super().value(var)
        if var in self.varying and not isinstance(found, Picked):
            is_placeholder = len(shape_of(found)) == len(var.type.shape)
            return self._repeated(found, var.type.dtype) if is_placeholder else found
        return found

    def whole(self, var: Var) -> Any:
        found = self.value(var)
        return self.own(op.getitem, found.array, found.rows) if isinstance(found, Picked) else found

    def own(self, fn: Any, *args: Any) -> Any:
        """Emit some book-keeping, which cannot fail."""
        s = self.s
        outer, s.derived = s.derived, True
        try:
            return s.emit(fn, *args) if fn in (op.getitem, op.setitem) else s.call(fn, *args)
        finally:
            s.derived = outer

    def _repeated(self, value: Any, dtype: np.dtype[Any]) -> Any:
        return self.own(repeated, value, self.count, dtype.type)

    def spread(self, operand: Any, dtype: np.dtype[Any] | None = None) -> Any:
        """An operand with a row for each member, whether or not it varies."""
        dtype = numeric(typed(operand)).dtype if dtype is None else dtype
        value = self.whole(operand) if isinstance(operand, Var) else operand
        if not self.varies(operand):
            self.spread_from[rows := self._repeated(value, dtype)] = value
            return rows
        return value if value.type.dtype == dtype else self.own(cast, value, dtype.type)

    def aligned(self, operand: Any, rank: int) -> Any:
        """An operand that broadcasts against members of that rank."""
        if not isinstance(operand, Var):
            return operand
        if operand not in self.varying or rank <= len(operand.type.shape):
            return self.whole(operand)
        missing = [None] * (rank - len(operand.type.shape))
        return self.own(op.getitem, self.whole(operand), (ALL, *missing))

    def is_shared(self, var: Var) -> bool:
        return is_shared(self.memory, var)

    def _translated(self, type_: Any) -> Any:
        def of_a_member(size: Any) -> Any:
            owner, axis = getattr(size, "symbol", None) or (None, 0)
            if owner not in self.varying:
                return size
            if axis is None:
                raise NotBatchableError("the shape of an array differs between members")
            return replace(size, symbol=(owner, axis + 1))

        if isinstance(type_, Array):
            type_ = replace(type_, shape=tuple(map(of_a_member, type_.shape)))
        return super()._translated(type_)

    def _storage(self, var: Var) -> Any:
        held = self.value(var)
        return held.array if isinstance(held, Picked) else held

    def _member_shape(self, var: Var) -> tuple[Any, ...]:
        first = var in self.varying
        axes = range(first, first + len(var.type.shape))
        return tuple(self.s.extent(self._storage(var), axis) for axis in axes)

    # Statements

    def operation(self, source: Op) -> Any:
        s, fn = self.s, source.fn
        if fn is push or fn is pop:
            return self._taped(source)
        if fn is throw:  # running the members in turn raises the real exception
            return s.fail(ArithmeticError, "a member raises")
        if any(isinstance(var.type, Opaque) for var in source.targets):
            return "" if self.varies(source.reads) else super().operation(source)
        if source.record is COPY:
            return self._copied(source)
        if fn is extent:
            return self._member_shape(source.args[0])[source.args[1]]
        if fn is agreed:
            (key,) = source.args
            return self._of_member(key, 0) if isinstance(key, Var) else key
        if reads_shape_only(source) or not self.varies(source.reads):
            return self._common(source)
        if source.record.effect:
            raise NotBatchableError(f"{source.record.name} is called")
        if source.record.writes:
            if not subscripts.store(self, source):
                s.call(_in_turn, Callback(lambda k: self._for_member(source, k)), self.count)
            return None
        older = next_serial()
        value = self._at_once(source)
        if value is None or value is NotImplemented:
            return self._one_by_one(source)
        if source.unpacks:
            return s.items(value)
        return value if isinstance(value, Picked) else self._as_result(source, value, older)

    def _taped(self, source: Op) -> Any:
        if source.fn is push or source.target not in self.varying:
            return super().operation(source)
        tape, type_, site = source.args
        shape = (as_extent(typed(self.count)), *self._translated(type_).shape)
        return self.s.emit(pop, self.whole(tape), Array(type_.dtype, shape, False), site)

    def _copied(self, source: Op) -> Any:
        target, (value,) = source.target, source.args
        if target not in self.varying:
            return super().operation(source)
        return (
            self.value(value) if self.is_shared(target) else self.spread(value, target.type.dtype)
        )

    def _common(self, source: Op) -> Any:
        """An operation that gives each member the same value, which they may go on to write."""
        s, fn = self.s, source.fn
        if reads_shape_only(source) or (fn in _BLANKS and source.target in self.varying):
            first = source.args[0]
            is_like = reads_shape_only(source)
            shape = (
                self._member_shape(first) if is_like else source.with_operands(self.whole).args[0]
            )
            shape = tuple(shape) if isinstance(shape, list) else items_of(shape)
            lead = (self.count,) * (source.target in self.varying)
            return s.emit(_BLANKS.get(fn, np.ones), (*lead, *shape), source.target.type.dtype.type)
        value = super().operation(source)
        parts = [
            self._repeated(part, var.type.dtype) if var in self.varying else part
            for var, part in zip(source.targets, value if source.unpacks else [value], strict=False)
        ]
        return parts if source.unpacks else parts[0] if parts else None

    def _at_once(self, source: Op) -> Any:
        s, record = self.s, source.record
        if self.varies(tuple(source.keywords.values())):
            return None
        if source.fn is op.getitem:
            return subscripts.load(self, source)
        if source.fn is paired:  # its operands do not broadcast
            return s.emit(paired, *map(self.spread, source.args))
        options = {
            key: self.whole(value) if isinstance(value, Var) else value
            for key, value in source.keywords.items()
        }
        if record.elementwise:
            if any(isinstance(arg, (list, tuple)) for arg in source.args):
                return None
            operands = [self.aligned(arg, len(source.target.type.shape)) for arg in source.args]
            return elementwise.at_once(s, replace(source, keywords=options), operands)
        if not record.batched:
            return None
        flags, first = tuple(map(self.varies, source.args)), source.args[0]
        held = self.value(first) if is_view(source) else None
        stays = isinstance(held, Picked) and self.is_shared(source.target)
        args = [held.array] if stays else [self._operand(first, flags[0])]  # type: ignore[union-attr]
        args += map(self._operand, source.args[1:], flags[1:])
        if (
            source.fn is np.reshape
            and self.is_shared(source.target)
            and not args[0].type.contiguous
        ):
            raise NotBatchableError("whether an array is a view depends on its layout")
        given = objects.from_operand(s, tuple(args))
        value = calls.call_rule(s, record.batched, source.fn, flags, *given, **options)
        return Picked(value, held.rows) if stays and isinstance(value, Var) else value  # type: ignore[union-attr]

    def _operand(self, operand: Any, varies: bool) -> Any:
        if isinstance(operand, (list, tuple)):
            return type(operand)([self._operand(item, varies) for item in operand])
        if varies:
            return self.spread(operand)
        return self.whole(operand) if isinstance(operand, Var) else operand

    def is_fresh(self, value: Var, older: int) -> bool:
        """Whether an array's memory was allocated since that serial."""
        while (made := self.s.definitions.get(value)) and is_view(made):
            value = made.args[0]
        return value.serial > older and value in self.s.definitions

    def _as_result(self, source: Op, value: Var, older: int) -> Var:
        """An array of the result's dtype, and a new one if a write could tell."""
        target, memory = source.target, self.memory
        is_watched = any(map(memory.is_written, (target, *source.reads))) and not is_view(source)
        if value.type.dtype != target.type.dtype or (
            is_watched and not self.is_fresh(value, older)
        ):
            return self.own(cast, value, target.type.dtype.type)
        return value

    # One member at a time

    def _of_member(self, var: Var, k: Any) -> Any:
        held = self.value(var)
        if var not in self.varying:
            return held
        row = self.own(op.getitem, held.rows, k) if isinstance(held, Picked) else k
        found = self.own(op.getitem, self._storage(var), (row, ...) if var.is_array else row)
        is_python = not var.is_array and var.type.python is not False
        return self.s.call(type(np.asarray(sample(var.type)).item()), found) if is_python else found

    def _for_member(self, source: Op, k: Any) -> Any:
        new = source.with_operands(lambda var: self._of_member(var, k))
        return calls.typed_call(self.s, new.record, new.args, new.keywords)

    def _one_by_one(self, source: Op) -> Any:
        if is_view(source) and self.memory.is_written(source.target):
            raise NotBatchableError(f"the result of {source.record.name} is a view")
        is_sized = source.record.constant and source.fn in (*_BLANKS, np.ones, np.nonzero)
        if is_sized or source.fn in (np.arange, np.flatnonzero):
            raise NotBatchableError("the shape of an array differs between members")

        def stacked(var: Var, pick: Callable[[Any], Any]) -> Any:
            s, apply = self.s, Callback(lambda k: pick(self._for_member(source, k)))
            if not all(isinstance(n, int) for n in var.type.shape):
                return s.call(_stacked, apply, self.count)
            blank = s.emit(np.empty, (self.count, *var.type.shape), var.type.dtype.type)
            return s.call(_filled, apply, blank)

        if source.unpacks:
            return [stacked(var, op.itemgetter(n)) for n, var in enumerate(source.targets)]
        return stacked(source.target, lambda value: value)
