"""Rewriting a program into the primitives that lowering knows."""

from __future__ import annotations

import operator as op
from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Op, Program, Stmt, Var, ops, typed
from ast_xform.core.indexing import items_of, parts_of
from ast_xform.core.pairs import has_complex, holds_complex, part_dtype
from ast_xform.core.types import NotStaticError, Opaque
from ast_xform.native import formulas
from ast_xform.native.lowering.call_outs import prefers_library
from ast_xform.native.preparing.linear_algebra import factorised
from ast_xform.native.preparing.outer_products import with_blocks_of_products
from ast_xform.native.preparing.reordering import reordered
from ast_xform.native.preparing.transforms import with_own_transforms
from ast_xform.passes.redundancy import ShareResults
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser

_INDEXING = (op.getitem, op.setitem, add_at)
_MOST_OPERATIONS = 12_000  # LLVM takes minutes over more


def _needs_loops(source: Op) -> bool:
    has_better = formulas.is_known(source.fn) or prefers_library(source)
    return bool(source.record.loops) and not (has_better or has_complex(source))


def _needs_loops_first(source: Op) -> bool:
    """What has no derivative waits a round, as another loop form may make the same call."""
    return _needs_loops(source) and not source.record.constant


def _has_mask(source: Op) -> bool:
    items = items_of(source.args[1]) if source.fn in _INDEXING else ()
    return any(isinstance(item, Var) and item.type.dtype == bool for item in items)


def _fill_where(array: Any, mask: Any, value: Any) -> None:
    array[...] = np.where(mask, np.asarray(value).astype(array.dtype), array)


class _Expand(Rerun):
    """Inline loop forms, and replace each mask in an index by the positions that it picks."""

    def compound(self, stmt: Stmt) -> None:
        self.block(stmt.body) if isinstance(stmt, gast.With) else super().compound(stmt)

    def operation(self, source: Op) -> Any:
        if not _has_mask(source):
            return super().operation(source)
        s, (array, index, *stored) = self.s, source.with_operands(self.whole).args
        items = list(items_of(index))
        for part in reversed(parts_of(typed(index), len(array.type.shape))):
            if part.kind == "mask" and part.position is not None:
                mask = items[part.position]
                for own, met in zip(s.shape(mask), s.shape(array)[part.axis :], strict=False):
                    s.branch(s.call(op.ne, own, met), lambda: s.fail(IndexError), lambda: None)
                is_fill = source.fn is op.setitem and not s.shape(stored[0])
                if is_fill and len(items) == 1 and len(mask.type.shape) == len(array.type.shape):
                    return s.call(_fill_where, array, mask, stored[0])
                items[part.position : part.position + 1] = s.call(np.nonzero, mask)
        return s.emit(source.fn, array, tuple(items), *stored)


def prepared(s: Specialiser, program: Program) -> Program:
    if holds_complex(program):  # a derivative may have brought in new ones
        program = simplified(s, with_own_transforms(s, program))
    program = _Expand(s, factorised(s, program), _needs_loops_first).result()
    while any(_needs_loops(source) or _has_mask(source) for source in ops(program.body)):
        program = ShareResults.run(program)
        program = _Expand(s, factorised(s, program), _needs_loops).result()
    program = simplified(s, with_blocks_of_products(s, reordered(s, program)))
    if len(list(ops(program.body))) > _MOST_OPERATIONS:
        raise NotStaticError("the code is too large for native code to be worth its compilation")
    return program


def check_dtype(var: Var) -> None:
    if not isinstance(var.type, Opaque):
        dtype = var.type.dtype
        if dtype.kind in "fc" and part_dtype(dtype).itemsize not in (4, 8):
            raise NotStaticError(f"{dtype} has no native form")
