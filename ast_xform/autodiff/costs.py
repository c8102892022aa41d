"""What it costs to keep a value for the backward sweep, and to do without."""

from __future__ import annotations

import operator as op
from collections import Counter

import numpy as np

from ast_xform.analysis.memory import Memory, Write
from ast_xform.core.form import Var, typed
from ast_xform.core.indexing import indexed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.runtime.arithmetic import cast

CHEAP = (
    *(op.add, op.sub, op.mul, op.neg, op.lt, op.le, op.gt, op.ge, op.eq, op.ne, op.not_, abs),
    *(np.add, np.subtract, np.multiply, np.square, np.absolute, np.maximum, np.minimum),
    *(op.truediv, np.divide),
    *(select, larger, smaller, cast, float),
)
PER_AXIS = 8  # how much an axis of an array, or a loop, is taken to multiply a cost by
Copy = tuple[Var, int, float]  # an array that is saved, at which position, and what that costs


def weight(var: Var) -> float:
    return float(PER_AXIS ** sum(n != 1 for n in var.type.shape))


def worth_undoing(copies: list[Copy], memory: Memory, private: set[Var]) -> set[Write]:
    """The writes that are smaller than the copies which they force."""
    flow = memory.flow
    saved: Counter[Var] = Counter()
    reads_at: dict[Var, list[int]] = {}
    for array, position, cost in copies:
        if memory.written_after(array, position):
            member = min(memory.family(array), key=hash)
            saved[member] += int(cost)
            reads_at.setdefault(member, []).append(position)
    undone: set[Write] = set()
    for member, cost in saved.items():
        family = memory.family(member)
        inputs = {var for var in family if not flow.defs[var]}
        if family & flow.outputs or not inputs <= private:
            continue
        first_read = min(reads_at[member])
        writes = [w for w in memory.writes if w.target in family and w.reach > first_read]
        ranks = [len(indexed(*typed(write.stmt.op.args[:2])).shape) for write in writes]
        depths = [len(flow.loops[write.stmt]) for write in writes]
        if 1.5 * sum(PER_AXIS ** (r + d) for r, d in zip(ranks, depths, strict=True)) <= cost:
            undone.update(writes)
    return undone
