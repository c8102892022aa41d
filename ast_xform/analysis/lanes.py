"""Which loops have independent iterations, and which of those can run in the lanes of a vector."""

from __future__ import annotations

import operator as op

import gast
import numpy as np

from ast_xform.core.form import COPY, Block, Op, Stmt, ops, typed, variables
from ast_xform.core.indexing import indexed, is_advanced, items_of
from ast_xform.core.intrinsics import greatest, independent, new_tape, pop, push, text, throw
from ast_xform.core.types import Shape, is_tiny, numeric, product
from ast_xform.runtime.arithmetic import add_at, extent, stop_gradient

BLANKS = (np.empty, np.empty_like, np.zeros, np.zeros_like)
_ON_SCALARS = (push, pop, greatest, stop_gradient)
_LARGEST_MOVED, _LARGEST_LOCAL = 36, 1024  # elements


def is_independent(stmt: Stmt) -> bool:
    """Whether it is a loop that has been marked as such."""
    body = stmt.body if isinstance(stmt, gast.For) else ()
    return any(inner.op and inner.op.fn is independent for inner in body)


def _is_within(shape: Shape, limit: int) -> bool:
    size = product(shape)
    return isinstance(size, int) and 0 < size <= limit


def _fits(source: Op) -> bool:
    fn = source.fn
    if fn in (op.getitem, op.setitem, add_at):
        array, index = typed(source.args[:2])
        cuts = [item for item in items_of(source.args[1]) if isinstance(item, slice)]
        is_small = fn is op.getitem or _is_within(indexed(array, index).shape, _LARGEST_MOVED)
        return is_small and not (is_advanced(index) or any(variables(cuts)))
    if fn in BLANKS:
        return _is_within(source.target.type.shape, _LARGEST_LOCAL)
    if fn in (np.array, np.copy):
        return _is_within(numeric(source.target.type).shape, _LARGEST_MOVED)
    if fn in (extent, np.transpose, independent, new_tape, text, throw):
        return True
    arrays = [var for var in (*source.reads, *source.targets) if var.is_array]
    if source.record.loops and all(is_tiny(var.type) for var in arrays):
        return True  # its loop form will be inlined, and its arrays kept in registers
    is_scalar = not arrays
    return is_scalar and (source.record.elementwise or source.record is COPY or fn in _ON_SCALARS)


def fits_lanes(block: Block) -> bool:
    """Whether it is arithmetic on numbers, which arrays only hold."""
    return all(map(_fits, ops(block)))
