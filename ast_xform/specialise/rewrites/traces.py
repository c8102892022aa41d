"""The diagonal of a matrix product, as in `np.trace(a @ b)`, without the rest of the product."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.core.form import Op, Program, ops
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_DIAGONALS = (np.diagonal, np.diag)


def _product_under(flow: DefUse, source: Op) -> Op | None:
    """The product of two matrices of floats whose main diagonal alone this operation takes."""
    if source.fn not in _DIAGONALS:
        return None
    options = (*source.args[1:], *source.keywords.values())
    made = flow.definition(source.args[0])
    if not (made and made.fn in (op.matmul, np.matmul) and options in ((), (0,), (0, 0, 1))):
        return None
    is_plain = all(len(x.type.shape) == 2 and x.type.dtype.kind == "f" for x in made.args)
    return made if is_plain and flow.used_once(made.target) else None


def _diagonal_of_product(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[0]:
        raise ValueError("matmul: the operands have a mismatch in their core dimension")
    count = min(a.shape[0], b.shape[1])
    return np.sum(a[:count] * b.T[:count], axis=1)


class _Shorten(Rerun):
    def __init__(self, s: Specialiser, program: Program, products: dict[Op, Op]) -> None:
        super().__init__(s, program)
        self.diagonals, self.products = set(products), set(products.values())

    def operation(self, source: Op) -> Any:
        if source in self.products:
            return self.s.call(_diagonal_of_product, *map(self.whole, source.args))
        return self.whole(source.args[0]) if source in self.diagonals else super().operation(source)


def without_whole_products(s: Specialiser, program: Program) -> Program:
    if not any(source.fn in _DIAGONALS for source in ops(program.body)):
        return program
    flow = DefUse(program)
    products = {use: made for use in ops(program.body) if (made := _product_under(flow, use))}
    return _Shorten(s, program, products).result() if products else program
