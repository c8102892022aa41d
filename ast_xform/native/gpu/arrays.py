"""Generated Python that keeps its arrays on the device, and its numbers on the host."""

from __future__ import annotations

import operator as op
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.lanes import is_independent
from ast_xform.core.form import COPY, Block, Op, Program, Stmt, Var, make_op, typed
from ast_xform.core.indexing import is_advanced
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.records import Record
from ast_xform.core.routines import Routine
from ast_xform.core.types import Array, NotStaticError, Opaque
from ast_xform.native.gpu.launches import Launch
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import add_at, cast, chain, extent, stop_gradient, unbroadcast
from ast_xform.runtime.devices import device_twin, to_host
from ast_xform.runtime.members import repeated, strictly, whole_numbers
from ast_xform.specialise import objects
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

# Each is written with operators and methods, or with functions that NumPy hands on to CuPy.
_AS_THEY_ARE = (abs, cast, extent, stop_gradient, unbroadcast, whole_numbers)
# CuPy does not take a number as their first argument.
_NEEDING_ARRAYS = (np.broadcast_to, np.reshape, np.where, np.copy, np.zeros_like, np.empty_like)
_TO_HOST = Record(to_host)


def _chain(derivative: Any, partial: Any) -> Any:
    product = derivative * partial
    return np.where(derivative == 0, product.dtype.type(0), product)


class _Expand(Rerun):
    """The helpers that allocate, or that rely on floating-point errors, as plain operations."""

    def operation(self, source: Op) -> Any:
        if source.fn is chain and source.target.is_array:
            return self.s.call(_chain, *source.with_operands(self.whole).args)
        if source.fn is np.array and isinstance(source.args[0], (list, tuple)):
            new = source.with_operands(self.whole)
            if any(var.is_array for var in source.reads):  # CuPy makes none from a nested list
                items = objects.from_operand(self.s, new.args[0])
                return self.s.call(_stacked, items, source.target.type.dtype.type)
        takes_array = source.fn in _NEEDING_ARRAYS and source.target.is_array
        if takes_array and not isinstance(typed(source.args[0]), Array):
            new = source.with_operands(self.whole)
            return self.s.emit(
                new.fn, self.s.emit(np.array, new.args[0]), *new.args[1:], **new.keywords
            )
        return super().operation(source)


def _stacked(items: Any, dtype: Any) -> Any:
    if not isinstance(items, (list, tuple)):
        return np.array(items, dtype)
    return np.concatenate([_stacked(item, dtype)[None] for item in items])


class _Place(Pass):
    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(program)
        self.s, self.launches = s, list[Launch]()

    def compound(self, stmt: Stmt) -> Block:
        if not is_independent(stmt):
            return super().compound(stmt)
        self.launches.append(launch := Launch(self.s, stmt))
        operands = (*stmt.span[:2], *launch.inputs)
        return [make_op(Op(Record(launch.run, effect=True), operands), stmt.origin)]

    def _twin(self, source: Op) -> Any:
        fn = source.fn
        if fn is add_at and is_advanced(typed(source.args[1])):
            return device_twin(np.add).at
        if fn is add_at or fn in _AS_THEY_ARE or source.record is COPY:
            return fn
        is_operator = getattr(op, source.record.name, None) is fn
        return fn if is_operator else None if isinstance(fn, Routine) else device_twin(fn)

    def operation(self, stmt: Stmt) -> Block:
        source = stmt.op
        arrays = any(var.is_array for var in (*source.reads, *source.targets))
        if not arrays or source.fn in (push, pop):
            return [stmt]
        if (twin := self._twin(source)) is None:
            raise NotStaticError(f"CuPy has no form of {source.record.name}", stmt.origin)
        # Where NumPy gives a scalar, CuPy gives an array with no axes, which may be a view.
        found = {
            var: Var(Array(var.type.dtype, ()))
            for var in source.targets
            if not (var.is_array or isinstance(var.type, Opaque) or source.fn is extent)
        }
        record = source.record if twin is source.fn else replace(source.record, fn=twin)
        targets = tuple(found.get(var, var) for var in source.targets)
        block = [make_op(replace(source, record=record, targets=targets), stmt.origin)]
        block[0].reverses = stmt.reverses
        return block + [
            make_op(Op(_TO_HOST, (x,), {}, (v,)), stmt.origin) for v, x in found.items()
        ]


def on_device(s: Specialiser, program: Program) -> tuple[Program, list[Launch]]:
    """The program for CuPy's arrays, and the kernels that it launches."""
    expanded = _Expand(s, program, lambda source: source.fn in (repeated, strictly)).result()
    placing = _Place(s, expanded)
    return placing.result(), placing.launches
