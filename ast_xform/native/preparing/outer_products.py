"""Summing the outer products of a backward sweep a block at a time.

    for t in steps:                       for t in steps:
        dw += dy[:, None] * h                 left[k], right[k] = dy, h
                                              if k is the last row: dw += left.T @ right

One outer product reads and writes a whole matrix, for one multiplication to an element.
"""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.analysis.sums import is_only_summed
from ast_xform.core.form import Op, Program, Stmt, Var, ops
from ast_xform.core.types import INT, least
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_BLOCK, _LEAST_MATRIX = 48, 256  # rows that wait; elements


def _factors(memory: Memory, store: Op) -> tuple[Var, ...] | None:
    """The column and the row whose product a derivative adds to a whole matrix."""
    flow, (matrix, index, value) = memory.flow, store.args
    made = flow.definition(value)
    if not (store.fn is add_at and store.derived and index is ... and made and made.derived):
        return None
    if made.fn not in (op.mul, op.matmul, np.matmul) or not flow.used_once(value):
        return None
    shape, span = matrix.type.shape, (flow.birth(value), flow.start[flow.uses[value][0]])
    if len(shape) != 2 or math.prod(map(least, shape)) < _LEAST_MATRIX:
        return None
    if any(x.type.dtype != np.float64 or memory.written_between(x, *span) for x in made.reads):
        return None
    ones = [[n == 1 for n in factor.type.shape] for factor in made.reads]
    is_outer = ones in ([[False, True], [False]], [[False, True], [True, False]])
    return made.reads if is_outer else None


def _put(matrix: Any, left: Any, right: Any, count: int, column: Any, row: Any) -> int:
    left[count], right[count] = column[:, 0], row if row.ndim == 1 else row[0]
    if count + 1 < _BLOCK:
        return count + 1
    add_at(matrix, ..., left.T @ right)
    return 0


def _finish(matrix: Any, left: Any, right: Any, count: int) -> None:
    add_at(matrix, ..., left[:count].T @ right[:count])


class _Defer(Rerun):
    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        memory = Memory(program)
        flow = memory.flow
        self.factors: dict[Op, tuple[Var, ...]] = {}
        self.counts: dict[Stmt, dict[Var, Var]] = {}  # of each matrix that waits for a loop's end
        self.blocks: dict[Var, tuple[Var, Var, Var]] = {}
        for write in memory.writes:
            matrix, loops = write.target, flow.loops[write.stmt]
            if loops and (factors := _factors(memory, write.stmt.op)):
                fixed = (loop for loop in loops if not flow.assigned_in(matrix, loop))
                if loop := next((x for x in fixed if is_only_summed(memory, matrix, x)), None):
                    self.factors[write.stmt.op] = factors
                    self.counts.setdefault(loop, {})[matrix] = Var(INT, "waiting")

    def _needed(self, live: frozenset[Var]) -> Any:
        return super()._needed(
            live.union(self.blocks, [count for *_, count in self.blocks.values()])
        )

    def compound(self, stmt: Stmt) -> None:
        s, counts = self.s, self.counts.get(stmt, {})
        for matrix, count in counts.items():
            s.derived = True
            left, right = (s.emit(np.empty, (_BLOCK, n)) for n in s.shape(self.whole(matrix)))
            self.blocks[matrix] = left, right, count
            self.assign(count, 0)
        super().compound(stmt)
        for matrix in counts:
            s.derived, (left, right, count) = True, self.blocks[matrix]
            s.call(_finish, self.whole(matrix), left, right, self.whole(count))
            del self.blocks[matrix], s.state[self.frame, count]

    def operation(self, source: Op) -> Any:
        if source not in self.factors:
            return super().operation(source)
        matrix, factors = source.args[0], map(self.whole, self.factors[source])
        left, right, count = self.blocks[matrix]
        self.assign(
            count, self.s.call(_put, self.whole(matrix), left, right, self.whole(count), *factors)
        )
        return None


def with_blocks_of_products(s: Specialiser, program: Program) -> Program:
    if not any(
        use.fn is add_at and use.derived and use.args[1] is ... for use in ops(program.body)
    ):
        return program
    deferring = _Defer(s, program)
    return deferring.result() if deferring.factors else program
