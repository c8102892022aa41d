"""Real linear algebra that has a better form than LAPACK, or than a loop over a stack.

Factorising a large matrix in the kernel keeps BLAS's threads from competing with ours. It is done
once for all its systems, its transpose's and its determinant, and a Cholesky factor is known to be
triangular. A stack of small matrices becomes elementwise arithmetic.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.core import factorising, small_matrices
from ast_xform.core.form import COPY, Op, Program, Var, ops
from ast_xform.core.intrinsics import pop
from ast_xform.native.lowering.call_outs import prefers_library
from ast_xform.native.nests.tasks import is_unrolled
from ast_xform.passes.redundancy import ShareResults
from ast_xform.specialise.calls import call_rule
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_SMALL_FORMS: dict[Any, Any] = {
    np.linalg.cholesky: small_matrices.cholesky,
    np.linalg.solve: small_matrices.solve,
    np.linalg.inv: small_matrices.invert,
    np.linalg.det: small_matrices.determinant,
    np.linalg.slogdet: small_matrices.sign_and_log_determinant,
}


def _is_small_stack(source: Op) -> bool:
    first, last = source.reads[0].type.shape, source.reads[-1].type.shape
    is_square = len(first) > 2 and len(last) > 1 and first[-1] == first[-2] == last[-2]
    return is_square and first[-1] != 1 and all(map(is_unrolled, last[-2:]))


def _is_one_large(source: Op) -> bool:
    is_single = all(len(var.type.shape) <= 2 for var in source.reads)
    return is_single and source.fn is not np.linalg.det and prefers_library(source)


def _is_wanted(source: Op) -> bool:
    if not any(source.fn is fn for fn in _SMALL_FORMS):
        return False
    dtypes = {var.type.dtype for var in (*source.reads, *source.targets)}
    is_real = dtypes in ({np.dtype(np.float64)}, {np.dtype(np.float32)})
    return is_real and (_is_small_stack(source) or _is_one_large(source))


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
        if _is_small_stack(source):
            return call_rule(s, _SMALL_FORMS[fn], a, *b)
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
    return ShareResults.run(_Factorise(s, Rerun(s, program).result()).result())
