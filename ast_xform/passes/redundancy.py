"""Compute each value once: common subexpressions, and those that a loop does not change."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from operator import getitem
from typing import Any

import gast

from ast_xform.analysis.effects import is_alias, is_pure, may_raise, reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import COPY, Block, Op, Program, Stmt, Var, blocks, is_loop, ops, rebuilt
from ast_xform.passes.base import Pass


def _key(operand: Any) -> Any:
    if isinstance(operand, (tuple, list)):
        return type(operand), *map(_key, operand)
    if isinstance(operand, slice):
        return slice, _key((operand.start, operand.stop, operand.step))
    return operand if isinstance(operand, Var) else (type(operand), repr(operand))


def horizon(flow: Any, first: Stmt, second: Stmt) -> int:
    """The last position that can run between a statement and a later one that it dominates.

    `flow` numbers the statements of any kind of tree, as `DefUse` does.
    """
    repeats = [loop for loop in flow.loops[second] if loop not in flow.loops[first]]
    return flow.end[repeats[0]] if repeats else flow.start[second]


def _is_movable(op: Op, memory: Memory) -> bool:
    """Whether nobody can tell which of two equal results of this operation they hold."""
    if op.record is COPY or not op.targets or not is_pure(op):
        return False
    arrays = [var for var in op.targets if var.is_array]
    escapes = any(memory.aliases(var) & memory.flow.outputs for var in arrays)
    return not (escapes or any(map(memory.is_written, arrays)))


def _loads(op: Op) -> list[Var]:
    if reads_shape_only(op) or is_alias(op):
        return []
    return [var for var in op.reads if var.is_array]


class ShareResults(Pass):
    """`a = x * y; b = x * y` becomes `a = x * y`, with `a` in place of `b`."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.memory = Memory(program)
        self.known: ChainMap[Hashable, Stmt] = ChainMap()
        # The types of arrays name their sizes after these, so later stages may read them.
        arrays = [var for op in ops(program.body) for var in op.targets if var.is_array]
        sizes = [size for var in arrays for size in var.type.shape if not isinstance(size, int)]
        self.owners = {size.symbol[0] for size in sizes if size.symbol}

    def block(self, stmts: Block) -> Block:
        self.known = self.known.new_child()
        new = super().block(stmts)
        self.known = self.known.parents
        return new

    def _changes(self, var: Var, first: Stmt, second: Stmt) -> bool:
        flow = self.memory.flow
        return self.memory.written_between(var, flow.start[first], horizon(flow, first, second))

    def operation(self, stmt: Stmt) -> Block:
        (new,) = super().operation(stmt)
        op = new.op
        if not _is_movable(stmt.op, self.memory):
            return [new]
        key = (op.record, _key(op.args), _key(tuple(op.keywords.values())))
        first = self.known.get(key)
        usable = first and first.op.derived <= op.derived and first.op.repeated <= op.is_unchecked
        usable = usable and self.owners.isdisjoint(op.targets)
        if usable and not any(self._changes(var, first, stmt) for var in _loads(stmt.op)):
            for own, shared in zip(op.targets, first.op.targets, strict=True):  # type: ignore[union-attr]
                self.renamed[own], shared.label = shared, shared.label or own.label
            return []
        self.known[key] = stmt
        return [new]


class HoistInvariants(Pass):
    """Move an operation that cannot raise out of a loop that changes none of its operands.

    Code that `speculates` may fail where the loop would not have run, so it moves the others too.
    """

    def __init__(self, program: Program, *, speculates: bool = False) -> None:
        super().__init__(program)
        self.memory, self.speculates = Memory(program), speculates
        self.has_speculated = False

    def _is_parameter(self, op: Op | None, loop: Stmt) -> bool:
        """Whether it loads an element, such as `p[3]`, that is there and that the loop leaves."""
        if not (op and op.fn is getitem) or op.target.is_array or op.is_unchecked or may_raise(op):
            return False
        array = op.args[0]
        return not (
            self.memory.flow.assigned_in(array, loop) or self.memory.written_in(array, loop)
        )

    def _loads_first(self, block: Block, loop: Stmt) -> Block:
        """The block with the loads of parameters taken out of its branches."""
        found: Block = []
        for stmt in block:
            if not isinstance(stmt, gast.If):
                found.append(stmt)
                continue
            sides = [self._loads_first(side, loop) for side in blocks(stmt)]
            loads = [s for side in sides for s in side if self._is_parameter(s.op, loop)]
            rest = [[s for s in side if s not in loads] for side in sides]
            found += [*loads, rebuilt(stmt, *rest)]
        return found

    def compound(self, stmt: Stmt) -> Block:
        (new,) = super().compound(stmt)
        if not is_loop(stmt):
            return [new]
        memory, hoisted, kept = self.memory, [], []
        moved: set[Var] = set()
        for inner in self._loads_first(new.body, stmt):
            op = inner.op
            if (
                op
                and all(var in moved or not memory.flow.assigned_in(var, stmt) for var in op.reads)
                and not any(memory.written_in(var, stmt) for var in _loads(op))
                and (self.speculates or not may_raise(op))
                and _is_movable(op, memory)
            ):
                hoisted.append(inner)
                self.has_speculated |= may_raise(op)
                moved.update(op.targets)
            else:
                kept.append(inner)
        return [*hoisted, rebuilt(new, kept)]
