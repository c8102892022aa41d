"""Factorising a large real matrix in the kernel, where it would otherwise call LAPACK.

That keeps BLAS's threads from competing with ours. A matrix is factorised once for all its systems,
its transpose's and its determinant, and a Cholesky factor is known to be triangular.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.core import factorising
from ast_xform.core.form import COPY, Op, Program, Var, ops
from ast_xform.core.intrinsics import pop
from ast_xform.native.call_outs import prefers_library
from ast_xform.passes.redundancy import ShareResults
from ast_xform.specialise.calls import call_rule
from ast_xform.specialise.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_FUNCTIONS = (np.linalg.cholesky, np.linalg.solve, np.linalg.inv, np.linalg.slogdet)


def _is_wanted(source: Op) -> bool:
    if source.fn not in _FUNCTIONS or not prefers_library(source):
        return False
    dtypes = {var.type.dtype for var in (*source.reads, *source.targets)}
    is_single = all(len(var.type.shape) <= 2 for var in source.reads)
    return is_single and dtypes in ({np.dtype(np.float64)}, {np.dtype(np.float32)})


class _Factorise(Rerun):
    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.memory = Memory(program)

    def _is_transpose(self, var: Var) -> bool:
        made = self.memory.flow.definition(var)
        return bool(made and made.fn is np.transpose and made.keywords["axes"] in (None, (1, 0)))

    def _is_lower(self, var: Var) -> bool | None:
        """For a Cholesky factor or its transpose, which of the two it is."""
        memory, made = self.memory, self.memory.flow.definition(var)
        if not made or memory.is_written(var):
            return None
        if made.fn is np.linalg.cholesky:
            return True
        if not (self._is_transpose(var) or made.record is COPY or made.fn is pop):
            return None
        found = self._is_lower(memory.bases[var][0]) if memory.bases[var] else None
        return None if found is None else found != self._is_transpose(var)

    def operation(self, source: Op) -> Any:
        if not _is_wanted(source):
            return super().operation(source)
        s, fn, matrix = self.s, source.fn, source.args[0]
        (a, *b), is_lower = map(self.whole, source.args), self._is_lower(matrix)
        if fn is np.linalg.cholesky:
            return call_rule(s, factorising.cholesky, a)
        if fn is np.linalg.slogdet:
            return call_rule(s, factorising.sign_and_log_determinant, a)
        if fn is np.linalg.inv:
            return call_rule(s, factorising.invert_lower if is_lower else factorising.invert, a)
        if is_lower is not None:
            return call_rule(s, factorising.solve_triangle, a, *b, is_lower)
        base = self.memory.bases[matrix][0] if self._is_transpose(matrix) else matrix
        if self.memory.flow.is_merge(base):
            base = matrix
        return call_rule(s, factorising.solve, self.whole(base), *b, base is not matrix)


def factorised(s: Specialiser, program: Program) -> Program:
    if not any(map(_is_wanted, ops(program.body))):
        return program
    return ShareResults.run(_Factorise(s, program).result())
