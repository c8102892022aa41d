"""Following the class of a number that is an `int` on one path and a NumPy float on another.

A kernel holds such a number in one dtype. If it is returned, a tag says which class it has.
"""

from __future__ import annotations

import operator as op
from typing import Any

from ast_xform.analysis.defuse import DefUse
from ast_xform.core.form import COPY, Block, Program, Stmt, Var, make_call, make_copy, typed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.core.types import BOOL, INT, Scalar, numeric
from ast_xform.passes.base import Pass

_PYTHON_INT, _PYTHON_FLOAT, _NUMPY = range(3)


def is_mixed(value: Any) -> bool:
    return isinstance(value, Var) and isinstance(value.type, Scalar) and value.type.python is None


def classes_of(var: Var) -> tuple[type, ...]:
    """The class for each tag."""
    whole = bool if var.type.dtype.kind == "b" else int
    return whole, float, var.type.dtype.type


class TagClasses(Pass):
    """Append to the outputs a tag for each mixed one."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        flow, pending = DefUse(program), list(filter(is_mixed, program.outputs))
        self.tags: dict[Var, Var] = {}
        while pending:
            if (var := pending.pop()) not in self.tags:
                self.tags[var] = Var(INT, "tag")
                pending += [v for stmt in flow.defs[var] for v in stmt.op.reads if is_mixed(v)]

    def result(self) -> Program:
        program = super().result()
        tags = [self.tags[var] for var in program.outputs if is_mixed(var)]
        return Program(program.body, (*program.outputs, *tags))

    def _tag(self, operand: Any) -> Any:
        if is_mixed(operand):
            return self.tags[operand]
        type_: Any = numeric(typed(operand))
        return (
            _NUMPY
            if not type_.python
            else _PYTHON_FLOAT
            if type_.dtype.kind == "f"
            else _PYTHON_INT
        )

    def operation(self, stmt: Stmt) -> Block:
        source, origin = stmt.op, stmt.origin
        if not (source.targets and source.target in self.tags):
            return [stmt]
        tag, tags = self.tags[source.target], [self._tag(arg) for arg in source.args]
        if source.record is COPY:
            return [stmt, make_copy(tag, tags[0], origin)]
        if source.fn is select:
            return [stmt, make_call(select, (source.args[0], *tags[1:]), tag, origin)]
        if source.fn in (larger, smaller):
            test, compare = Var(BOOL), op.lt if source.fn is larger else op.gt
            choice = make_call(select, (test, *tags[::-1]), tag, origin)
            return [stmt, make_call(compare, source.args, test, origin), choice]
        widest, floor = Var(INT), _PYTHON_FLOAT if source.fn is op.truediv else _PYTHON_INT
        return [
            stmt,
            make_call(larger, (tags[0], tags[-1]), widest, origin),
            make_call(larger, (widest, floor), tag, origin),
        ]
