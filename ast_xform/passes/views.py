"""Settling the operations that give a view for some layouts of memory and a copy for others."""

from __future__ import annotations

import numpy as np

from ast_xform.analysis.effects import is_alias, is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import Block, Op, Program, Stmt, Var, make_call, make_op
from ast_xform.core.types import NotStaticError
from ast_xform.passes.base import Pass


def is_uncertain(source: Op) -> bool:
    if not is_view(source) or is_alias(source):
        return False
    return not (source.fn is np.reshape and source.args[0].type.contiguous)


class SettleViews(Pass):
    """Refuse those where a write would tell; near other writes, make them copy."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)

    def _would_tell(self, view: Var) -> bool:
        memory, through = self.memory, closure([view], self.memory.views)
        for write in memory.writes_to(view):
            witnesses = set(memory.witnesses(write))
            is_seen = witnesses - through or any(not memory.flow.defs[r] for r in write.roots)
            if is_seen if write.target in through else witnesses & through:
                return True
        return False

    def operation(self, stmt: Stmt) -> Block:
        source, memory = stmt.op, self.memory
        if not (is_uncertain(source) and memory.is_written(source.target)):
            return [stmt]
        if not source.derived and self._would_tell(source.target):
            cause = f"{source.record.name} may or may not copy memory that is written"
            raise NotStaticError(cause, stmt.origin)
        if source.target not in memory.entangled:
            return [stmt]
        array, copy = source.args[0], Var(source.args[0].type)
        on_copy = source.with_operands(lambda var: copy if var is array else var)
        return [make_call(np.copy, (array,), copy, stmt.origin), make_op(on_copy, stmt.origin)]
