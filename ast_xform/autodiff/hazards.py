"""Where a zero derivative may meet a partial that is not finite, so that `*` will not do."""

from __future__ import annotations

import cmath
import operator as op

import numpy as np

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Op, Var, reads, typed, walk
from ast_xform.core.indexing import is_advanced
from ast_xform.core.types import is_number


def _is_singular(source: Op) -> bool:
    if any(is_number(arg) and not cmath.isfinite(arg) for arg in source.args):
        return True
    if source.fn in (op.truediv, np.divide):
        return not is_number(source.args[1]) or source.args[1] == 0
    if source.fn in (op.pow, np.power) and is_number(exponent := source.args[1]):
        return not (exponent.real >= 1 and exponent == int(exponent.real))
    return source.record.singular or bool(source.record.adjoint and not source.record.selects)


class Hazards:
    """Code that masks values may be dropping missing data, so nothing before it is trusted.

    Code that only indexes or branches is trusted unless it has computed an infinity itself.
    """

    def __init__(self, memory: Memory, dependence: Dependence) -> None:
        masked: list[Var] = []
        dropped: list[Var] = []
        singular: list[Var] = []
        for stmt in walk(memory.program.body):
            if not (source := stmt.op):
                dropped += [var for inner in walk([stmt]) for var in reads(inner)]
                continue
            if _is_singular(source):
                singular += source.args[:1] if source.record.writes else source.targets
            if source.record.selects:
                masked += source.reads
            elif source.fn in (op.getitem, op.setitem):
                array, index, *stored = source.args
                is_cut = not stored and source.target.is_array and not memory.is_written(array)
                is_mask = is_advanced(typed(index)) or is_cut or any(map(is_number, stored))
                (masked if is_mask else dropped).append(array)
        self.masked = dependence.upstream(masked)
        self.dropped = dependence.upstream(dropped)
        self.suspect = dependence.downstream(singular)

    def zero_may_meet_infinity(self, source: Op) -> bool:
        if _is_singular(source) or source.target in self.masked:
            return True
        return source.target in self.dropped and not self.suspect.isdisjoint(source.reads)
