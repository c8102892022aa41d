"""Results that share memory with an argument or with each other.

A kernel returns only new arrays. So Python takes the last views itself, and where a variable may
hold one of several arrays, a number for each array's *birth* says which.
"""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import COPY, Block, Program, Stmt, Var, make_call, make_copy, walk
from ast_xform.core.types import INT, NotStaticError
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.runtime.results import as_arrays, same_array
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Afterwards, children, leaves, mapped

_VIEWS: tuple[Any, ...] = (
    op.getitem,
    np.transpose,
    np.reshape,
    np.broadcast_to,
    np.diagonal,
    np.diag,
)
_VIEWS += (np.real, np.imag)


def outputs_of(result: Any) -> tuple[Var, ...]:
    return tuple(dict.fromkeys(leaf for leaf in leaves(result) if isinstance(leaf, Var)))


def _sharing(memory: Memory, result: Any) -> list[Var]:
    """The arrays in a result that may share memory with an input or with one another."""
    arrays = [var for var in outputs_of(result) if var.is_array and memory.flow.defs[var]]

    def shares(var: Var) -> bool:
        roots = memory.roots(var)
        others = (memory.roots(other) for other in arrays if other is not var)
        return not all(map(memory.flow.defs.get, roots)) or not all(map(roots.isdisjoint, others))

    return list(filter(shares, arrays))


def _without_views(memory: Memory, result: Any) -> Any:
    def peeled(var: Any) -> Any:
        made = memory.flow.definition(var) if isinstance(var, Var) and var in shared else None
        if made and made.record is COPY:
            return made.args[0]
        if made and is_view(made) and made.fn in _VIEWS and not made.derived:
            return Afterwards(made.fn, made.args, dict(made.keywords))
        return var

    while True:
        shared, before = set(_sharing(memory, result)), outputs_of(result)
        result = mapped(result, peeled)
        if outputs_of(result) == before:
            return result


class _NumberBirths(Pass):
    """Give each of these variables the birth of the array that it holds."""

    def __init__(self, memory: Memory, family: set[Var], counts: bool) -> None:
        super().__init__(memory.program)
        self.memory, self.counts = memory, counts
        self.births = {var: Var(INT, "birth") for var in sorted(family, key=hash)}
        self.sites = {var: -k for k, var in enumerate(self.births)}
        self.count = Var(INT, "births")

    def result(self) -> Program:
        start = [make_copy(self.count, 0, None)]
        start += [make_copy(birth, self.sites[var], None) for var, birth in self.births.items()]
        return Program([*start, *super().result().body], self.program.outputs)

    def operation(self, stmt: Stmt) -> Block:
        source, block = stmt.op, [stmt]
        for var in filter(self.births.__contains__, source.targets):
            birth: Any = self.sites[var]
            if source.record is COPY:
                birth = self.births[source.args[0]]
            elif self.counts and self.memory.flow.loops[stmt]:
                birth = Var(INT)
                block.append(make_call(op.add, (self.count, 1), birth, stmt.origin))
                block.append(make_copy(self.count, birth, stmt.origin))
            block.append(make_copy(self.births[var], birth, stmt.origin))
        return block


def _lists_of_arrays(result: Any) -> list[Var]:
    if isinstance(result, Afterwards) and result.fn is as_arrays:
        return list(result.args)
    return [rows for part in children(result) or () for rows in _lists_of_arrays(part)]


def _check_items_are_new(memory: Memory, tables: list[Var]) -> None:
    """A list of arrays is made from rows, so nothing else may hold one of its items.

    Each array that goes into such a list, or comes out of one, is marked as `unchanged`.
    """
    flow, stmts = memory.flow, [stmt for stmt in walk(memory.program.body) if stmt.op]
    marks = [stmt for stmt in stmts if stmt.op.fn is unchanged]

    def is_new(mark: Stmt) -> bool:
        made = flow.definition(array := mark.op.args[0])
        if not made or is_view(made) or flow.loops[flow.defs[array][0]] != flow.loops[mark]:
            return False
        return memory.aliases(array).isdisjoint(flow.outputs)

    grown = {stmt.op.target: list(stmt.op.reads) for stmt in stmts if stmt.op.fn is np.concatenate}
    starts = [rows for var in tables for rows in flow.defs[var][0].op.reads]
    sources = map(flow.definition, closure(starts, memory.bases | grown))
    is_copied = any(source and source.fn is np.copy for source in sources)
    is_repeated = len({mark.op.args[0] for mark in marks}) < len(marks)
    if is_copied or is_repeated or not all(map(is_new, marks)):
        raise NotStaticError("a list of unknown length holds an array that may have another name")


def detached(s: Specialiser, body: Block, result: Any) -> tuple[Program, Any]:
    """A program whose outputs share no memory, and a result that is made from them."""
    program = Program(body, outputs_of(result))
    memory = Memory(program) if s.native and any(v.is_array for v in program.outputs) else None
    if memory and (tables := _lists_of_arrays(result)):
        _check_items_are_new(memory, tables)
    if memory and _sharing(memory, result):
        result = _without_views(memory, result)
        program = Program(body, outputs_of(result))
        shared = _sharing(memory, result)
        family = closure(shared, memory.bases)
        links = [
            stmt.op for var in family if memory.bases.get(var) for stmt in memory.flow.defs[var]
        ]
        if shared and all(link.record is COPY for link in links):
            return _by_birth(s, memory, result, shared, family)
    return program, result


def _by_birth(
    s: Specialiser, memory: Memory, result: Any, shared: list[Var], family: set[Var]
) -> tuple[Program, Any]:
    numbering = _NumberBirths(memory, family, counts=len(shared) > 1)
    inputs = [var for var in numbering.births if not memory.flow.defs[var]]
    copies = [Var(var.type, var.label) for var in shared]
    body = numbering.result().body
    body += [make_call(np.copy, (a,), b, None) for a, b in zip(shared, copies, strict=True)]
    births = (*map(numbering.sites.get, inputs), *map(numbering.births.get, shared))

    def chosen(leaf: Any) -> Any:
        if not (isinstance(leaf, Var) and leaf in shared):
            return leaf
        return Afterwards(same_array, (numbering.births[leaf], births, (*inputs, *copies)), {})

    result = mapped(result, chosen)
    return Rerun(s, Program(body, outputs_of(result))).result(), result
