"""Cheaper orders for the matrix products of a derivative.

(a @ b).sum(axis=0)         a.sum(axis=0) @ b
(a @ b).T                   b.T @ a.T
"""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.core.form import Op, Program, Var, ops
from ast_xform.core.types import as_axes
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser


def _only_reader(flow: DefUse, var: Var) -> Op | None:
    reader = flow.uses[var][0].op if flow.used_once(var) and not flow.is_merge(var) else None
    return reader if reader and reader.derived else None


def _scales(source: Op) -> bool:
    return source.fn in (op.neg, op.mul) and sum(var.is_array for var in source.reads) == 1


def _final_reader(flow: DefUse, product: Op) -> Op | None:
    """What alone reads a derivative's product of two matrices, or a multiple of it."""
    if not (product.derived and product.fn in (op.matmul, np.matmul)):
        return None
    if any(len(factor.type.shape) != 2 for factor in product.args):
        return None
    reader = _only_reader(flow, product.target)
    while reader and _scales(reader):
        reader = _only_reader(flow, reader.target)
    is_turn = reader and reader.fn is np.transpose and reader.keywords["axes"] in (None, (1, 0))
    return reader if reader and (is_turn or reader.fn is np.sum) else None


class _Reorder(Rerun):
    def __init__(self, s: Specialiser, program: Program, readers: dict[Op, Op]) -> None:
        super().__init__(s, program)
        self.readers = readers

    def operation(self, source: Op) -> Any:
        if not (reader := self.readers.get(source)):
            return super().operation(source)
        s, factors = self.s, list(map(self.whole, source.args))
        if reader.fn is np.transpose:
            turned = [s.emit(np.transpose, factor) for factor in factors[::-1]]
            return s.emit(np.transpose, s.emit(op.matmul, *turned))
        for axis in as_axes(reader.keywords["axis"], 2):
            factors[axis] = s.emit(np.sum, factors[axis], axis=axis, keepdims=True)
        return s.emit(op.matmul, *factors)


def reordered(s: Specialiser, program: Program) -> Program:
    flow = DefUse(program)
    readers = {made: use for made in ops(program.body) if (use := _final_reader(flow, made))}
    return _Reorder(s, program, readers).result() if readers else program
