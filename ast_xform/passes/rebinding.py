"""Turn a store that replaces a whole array into an assignment, where nobody can tell."""

from __future__ import annotations

import operator as op

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Block, Program, Stmt, Var, make_copy
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import pop
from ast_xform.core.types import same_shape
from ast_xform.passes.base import Pass


def is_whole(index: object) -> bool:
    return all(item is ... or item == slice(None) for item in items_of(index))


class RebindArrays(Pass):
    """`t = x + y; x[...] = t` becomes `x = t`. Specialise the result again."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = memory = Memory(program)
        self.writes = {write.stmt: write for write in memory.writes}
        self.changed = False

    def operation(self, stmt: Stmt) -> Block:
        if stmt.op.fn is not op.setitem:
            return [stmt]
        memory, flow, (array, index, value) = self.memory, self.memory.flow, stmt.op.args
        made = flow.definition(value)
        if not (is_whole(index) and made and value.is_array and flow.used_once(value)):
            return [stmt]
        is_new = not (is_view(made) or made.fn is pop)
        is_new &= flow.loops[flow.defs[value][0]] == flow.loops[stmt]
        fits = value.type.dtype == array.type.dtype and _same_shape(value, array)
        is_private = all(flow.defs[root] for root in memory.roots(array))
        if is_new and fits and is_private and not memory.witnesses(self.writes[stmt]):
            value.label, self.changed = array.label, True
            return [make_copy(array, value, stmt.origin)]
        return [stmt]


def _same_shape(a: Var, b: Var) -> bool:
    return same_shape(a.type.shape, b.type.shape)
