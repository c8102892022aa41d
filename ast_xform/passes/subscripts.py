"""Reaching an element without a view of its row: `a[i][j]` becomes `a[i, j]`.

The passes that compare the positions of a loop's accesses then see all of each one.
"""

from __future__ import annotations

import operator as op
from dataclasses import replace

import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import is_pure
from ast_xform.core.form import COPY, Block, Op, Program, Stmt, make_op, ops, typed
from ast_xform.core.indexing import items_of
from ast_xform.core.records import lookup
from ast_xform.core.types import Scalar
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import add_at


def _takes_positions(source: Op | None) -> bool:
    if not (source and source.fn in (op.getitem, op.setitem, add_at)):
        return False
    items = typed(items_of(source.args[1]))
    return all(type(x) is int or (isinstance(x, Scalar) and x.dtype.kind == "i") for x in items)


class JoinSubscripts(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.flow = DefUse(program)
        self.rows: dict[Stmt, Op] = {}  # for each access, the view that it went through

    def _is_only_indexed(self, view: Stmt, block: Block) -> bool:
        """One of the accesses must be certain to run, as it takes over the view's checks."""
        flow, made = self.flow, view.op
        if not (_takes_positions(made) and made.targets and made.target.is_array):
            return False
        row, uses = made.target, flow.uses[made.target]
        if flow.is_merge(row) or row in flow.outputs or not any(use in block for use in uses):
            return False
        first, last = flow.start[view], max(flow.start[use] for use in uses)
        if any(first < flow.start[stmt] < last for var in made.reads for stmt in flow.defs[var]):
            return False
        return all(
            _takes_positions(use.op)
            and use.op.reads.count(row) == 1
            and use.op.args[0] is row
            and len(items_of(use.op.args[1])) == len(row.type.shape)
            and use.op.is_unchecked <= made.is_unchecked
            and flow.loops[use] == flow.loops[view]
            for use in uses
        )

    def block(self, stmts: Block) -> Block:
        views = {stmt for stmt in stmts if self._is_only_indexed(stmt, stmts)}
        self.rows |= {use: view.op for view in views for use in self.flow.uses[view.op.target]}
        return super().block([stmt for stmt in stmts if stmt not in views])

    def operation(self, stmt: Stmt) -> Block:
        if not (row := self.rows.get(stmt)):
            return [stmt]
        _, index, *stored = stmt.op.args
        args = (row.args[0], (*items_of(row.args[1]), *items_of(index)), *stored)
        return [make_op(replace(stmt.op, args=args), stmt.origin)]


def with_joined_subscripts(program: Program) -> Program:
    """Each round joins one level."""
    joining = JoinSubscripts(program)
    new = joining.result()
    return with_joined_subscripts(new) if joining.rows else program


class MergeUpdates(Pass):
    """`a[i] = a[i] + x` becomes `a[i] += x`, which later passes know for a sum."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.flow = DefUse(program)
        self.merged: dict[Op, Op | None] = {}

    def _merge(self, store: Op, earlier: set[Op]) -> None:
        """`earlier` has the operations since the last statement that might change anything."""
        flow, (array, index, value) = self.flow, store.args
        total = flow.definition(value)
        if not total or total not in earlier or total.fn is not op.add or not flow.used_once(value):
            return
        if not all(var.type == Scalar(array.type.dtype) for var in total.targets):
            return
        for old, term in (total.args, total.args[::-1]):
            load = flow.definition(old)
            if not (load and load in earlier and load.fn is op.getitem and flow.used_once(old)):
                continue
            if load.args == (array, index) and array.type.dtype == np.float64:
                record = lookup(add_at)
                assert record
                update = replace(store, record=record, args=(array, index, term))
                self.merged |= {load: None, total: None, store: update}
                return

    def block(self, stmts: Block) -> Block:
        earlier: set[Op] = set()
        for source in (stmt.op for stmt in stmts):
            if source and source.fn is op.setitem and _takes_positions(source):
                self._merge(source, earlier)
            if source and is_pure(source) and source.record is not COPY:
                earlier.add(source)
            else:
                earlier.clear()
        return super().block(stmts)

    def operation(self, stmt: Stmt) -> Block:
        if stmt.op not in self.merged:
            return [stmt]
        return [make_op(new, stmt.origin)] if (new := self.merged[stmt.op]) else []


def with_merged_updates(program: Program) -> Program:
    has_stores = any(source.fn is op.setitem for source in ops(program.body))
    return MergeUpdates.run(program) if has_stores else program
