"""A maximum that only keeps exponentials in range needs no derivative.

    top = x.max(axis=1, keepdims=True)
    terms = np.exp(x - top)
    return terms / terms.sum(axis=1, keepdims=True)

The result is the same whatever `top` is. To show that, each value is followed as its true value
plus a multiple of `top`, or times a power of `exp(top)`, until those cancel.
"""

from __future__ import annotations

import operator as op
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ast_xform.analysis.effects import reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import COPY, Block, Op, Program, Stmt, Var, make_call, make_op, ops
from ast_xform.core.indexing import items_of
from ast_xform.core.types import as_axes, is_number
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import stop_gradient

_SUMS = {op.add: 1, np.add: 1, op.sub: -1, np.subtract: -1}
_PRODUCTS = {op.mul: 1, np.multiply: 1, op.truediv: -1, np.divide: -1}


class _Drift(NamedTuple):
    """How a value depends on the maximum. `axes` has, for each axis, the maximum's that it is."""

    axes: tuple[int | None, ...]
    times: int
    is_factor: bool = False


class _SurvivesError(Exception):
    """The maximum may not cancel."""


def _aligned(drifts: list[_Drift | None], rank: int) -> tuple[int | None, ...]:
    found = {(None,) * (rank - len(drift.axes)) + drift.axes for drift in drifts if drift}
    if len(found) > 1:
        raise _SurvivesError
    return found.pop()


def _combined(source: Op, drifts: list[_Drift | None]) -> _Drift:
    is_factor = source.fn in _PRODUCTS
    if any(drift and drift.is_factor != is_factor for drift in drifts):
        raise _SurvivesError
    first, second = (drift.times if drift else 0 for drift in drifts)
    times = first + (_PRODUCTS if is_factor else _SUMS)[source.fn] * second
    return _Drift(_aligned(drifts, len(source.target.type.shape)), times, is_factor)


def _reshaped(drift: _Drift, source: Op) -> _Drift:
    """Through a sum or an index that leaves the maximum's own axes as they are."""
    axes, kept = list(drift.axes), []
    if source.fn is np.sum:
        gone = as_axes(source.keywords["axis"], len(axes))
        if not drift.is_factor or any(axes[k] is not None for k in gone):
            raise _SurvivesError
        kept = [own for k, own in enumerate(axes) if source.keywords["keepdims"] or k not in gone]
        return drift._replace(axes=tuple(kept))
    items = items_of(source.args[1])
    for item in items[:-1] if items[-1:] == (...,) else items:
        if item is None:
            kept.append(None)
        elif item == slice(None):
            kept.append(axes.pop(0))
        elif not (is_number(item) and axes.pop(0) is None):
            raise _SurvivesError
    return drift._replace(axes=(*kept, *axes))


def _after(source: Op, known: dict[Var, _Drift]) -> _Drift:
    fn, drifts = source.fn, [known.get(x) if isinstance(x, Var) else None for x in source.args]
    if fn in _SUMS or fn in _PRODUCTS:
        return _combined(source, drifts)
    if not (drift := drifts[0] if drifts else None):
        raise _SurvivesError
    if fn in (np.sum, op.getitem):
        return _reshaped(drift, source)
    if fn is (np.log if drift.is_factor else np.exp):
        return drift._replace(is_factor=not drift.is_factor)
    if fn in (op.neg, np.negative):
        return drift if drift.is_factor else drift._replace(times=-drift.times)
    if source.record is COPY:
        return drift
    raise _SurvivesError


def _cancels(top: Var, memory: Memory) -> bool:
    flow = memory.flow
    axes = tuple(None if n == 1 else k for k, n in enumerate(top.type.shape))
    known, waiting = {top: _Drift(axes, 1)}, set(flow.uses[top])
    try:
        while waiting:
            waiting.remove(stmt := min(waiting, key=flow.start.__getitem__))
            if not (stmt.op and len(stmt.op.targets) == 1):
                return False
            if not reads_shape_only(stmt.op) and (drift := _after(stmt.op, known)).times:
                if flow.is_merge(stmt.op.target):
                    return False
                known[stmt.op.target] = drift
                waiting.update(flow.uses[stmt.op.target])
    except _SurvivesError:
        return False
    return not any(var in flow.outputs or memory.is_written(var) for var in known)


class _HoldShifts(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)

    def operation(self, stmt: Stmt) -> Block:
        source = stmt.op
        if not (_is_extreme(source) and _cancels(source.target, self.memory)):
            return [stmt]
        found = Var(source.target.type)
        held = make_call(stop_gradient, (found,), source.target, stmt.origin)
        return [make_op(replace(source, targets=(found,)), stmt.origin), held]


def _is_extreme(source: Op) -> bool:
    return source.fn in (np.max, np.min) and source.target.type.dtype.kind == "f"


def with_constant_shifts(program: Program) -> Program:
    return _HoldShifts.run(program) if any(map(_is_extreme, ops(program.body))) else program
