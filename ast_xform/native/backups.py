"""The parts of an input that a kernel may write, which its caller saves in case it gives up."""

from __future__ import annotations

import operator as op
from collections.abc import Mapping
from typing import Any

import gast

from ast_xform.analysis.memory import Memory
from ast_xform.core.form import COPY, Var
from ast_xform.core.indexing import items_of
from ast_xform.core.types import INT, Scalar
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.runtime.arithmetic import add_at

Position = tuple[Var | None, int]  # an integer input, if any, plus a constant
Part = tuple[Position | None, ...]  # for each of the first axes, one position or all of them
_MOST_PARTS = 4


def written_parts(memory: Memory, array: Var) -> list[Part]:
    """A step that fills one row of a history then costs a row. No parts means all of it."""
    steps = [write.stmt.op for write in memory.writes if array in write.roots]
    is_small = all(type(extent) is int for extent in array.type.shape)
    if is_small or not all(step.fn in (op.setitem, add_at) for step in steps):
        return []
    parts = dict.fromkeys(_part(memory, array, *step.args[:2]) for step in steps)
    return list(parts) if all(map(any, parts)) and len(parts) <= _MOST_PARTS else []


def _part(memory: Memory, array: Var, target: Var, index: Any) -> Part:
    if target is not array:
        view = memory.flow.definition(target)
        is_plain = view is not None and view.fn is op.getitem
        return _part(memory, array, *view.args[:2]) if view and is_plain else ()
    part = []
    for item in items_of(index):
        is_integer = isinstance(item, Var) and isinstance(item.type, Scalar)
        if not (type(item) in (int, slice) or (is_integer and item.type.dtype == INT.dtype)):
            break
        part.append(_position(memory, item))
    return tuple(part)


def _position(memory: Memory, item: Any) -> Position | None:
    if not isinstance(item, Var):
        return (None, item) if type(item) is int else None
    if not memory.flow.defs[item]:
        return (item, 0) if item.type.dtype == INT.dtype else None
    step = memory.flow.definition(item)
    if step and step.record is COPY:
        return _position(memory, step.args[0])
    if step and step.fn in (op.add, op.sub) and type(step.args[1]) is int:
        start = _position(memory, step.args[0])
        return start and (start[0], step.fn(start[1], step.args[1]))
    return None


def spelled_part(part: Part, names: Mapping[Var, str]) -> Any:
    """An index that never raises, even if the kernel is about to find it out of range."""

    def axis(position: Position | None) -> Any:
        if position is None:
            return gast.Slice(None, None, None)
        var, offset = position
        ends = [
            constant(k) if var is None else quote_expr("i + k" if k else "i", i=names[var], k=k)
            for k in (offset, offset + 1)
        ]
        return gast.Slice(ends[0], quote_expr("stop or None", stop=ends[1]), None)

    return gast.Tuple(list(map(axis, part)), gast.Load())
