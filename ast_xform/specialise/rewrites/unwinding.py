"""A recursive routine as one loop, with a stack of its own.

The body is cut at each call. A variable says which piece runs next, and the pieces are tried in
order, so only a call, a return or the end of a loop goes round again.
"""

from __future__ import annotations

import operator as op
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.liveness import Live
from ast_xform.core.form import (
    Block,
    Program,
    Stmt,
    Var,
    assigns,
    blocks,
    make_call,
    make_copies,
    make_if,
    make_while,
    ops,
    walk,
)
from ast_xform.core.intrinsics import TAPE, greatest, new_tape, pop, push, throw
from ast_xform.core.routines import Routine
from ast_xform.core.types import (
    BOOL,
    INT,
    NotStaticError,
    Opaque,
    Scalar,
    is_inexact,
    sample,
    with_symbols,
)
from ast_xform.frontend.quoting import quote_expr
from ast_xform.passes.counting import CountInWhile
from ast_xform.passes.lockstep import Lockstep
from ast_xform.specialise.rewrites.rerun import Rerun

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_START, _DONE = 0, -1


class _Unwinder:
    def __init__(self, s: Specialiser, routine: Routine) -> None:
        self.s, self.routine, self.origin = s, routine, s.origin
        self.program = CountInWhile(routine.program, self._calls).result()
        self.lockstep = Lockstep(self._calls, s.placeholder) if self._suits_lanes() else None
        if self.lockstep:
            self.program = Program(self.lockstep.block(self.program.body), self.program.outputs)
        self.live = Live(self.program)
        self.own = {*routine.parameters, *(v for x in walk(self.program.body) for v in assigns(x))}
        self.piece, self.caller, self.depth = (
            Var(INT, name) for name in ("piece", "caller", "depth")
        )
        self.results = [Var(type_, "result") for type_ in routine.results]
        self.pieces: list[Block] = []
        self.entry: Block = []
        self.tape = Var(TAPE, "stack")
        self.columns: dict[np.dtype[Any], list[Var]] = {}
        path = quote_expr("limit()", limit=sys.getrecursionlimit)
        self.limit = s.reader.cached(sys.getrecursionlimit, sys.getrecursionlimit(), path, "limit")

    def _calls(self, stmt: Stmt) -> bool:
        return any(source.fn is self.routine for source in ops([stmt]))

    def _suits_lanes(self) -> bool:
        """Members that choose between calls would share none, and bare counting gains nothing."""
        s, body = self.s, self.program.body
        if not (s.batches and s.lanes) or s.differentiating:
            return False
        calls = {stmt for stmt in walk(body) if stmt.op and self._calls(stmt)}
        steps = [stmt for stmt in walk(body) if stmt.op and stmt not in calls]
        inner = [block for stmt in walk(body) for block in blocks(stmt)]
        has_floats = any(is_inexact(var.type) for step in steps for var in step.op.targets)
        return (
            any(calls.issubset(block) for block in inner)
            and (has_floats or len(calls) == 1)
            and fits_lanes(steps)
            and all(isinstance(type_, Scalar) for type_ in self.routine.results)
            and not any(var.is_array for var in self.routine.parameters)
        )

    def _emit(self, block: Block, type_: Any, fn: Any, *args: Any) -> Any:
        block.append(make_call(fn, args, var := type_ and Var(type_), self.origin))
        return var

    def _assign(self, block: Block, *pairs: tuple[Var, Any]) -> None:
        block += make_copies(pairs, self.origin)

    def _new_piece(self, *sources: Block) -> Block:
        """A piece that those blocks go on to."""
        for source in sources:
            self._assign(source, (self.piece, len(self.pieces)))
        self.pieces.append([])
        return self.pieces[-1]

    def _cut(self, stmts: Block, block: Block) -> Block:
        """Append statements to a block, and return the block in which they end."""
        for stmt in stmts:
            if not self._calls(stmt):
                block.append(stmt)
            elif stmt.op:
                block = self._call(stmt, block)
            elif isinstance(stmt, gast.If):
                sides: list[Block] = [[], []]
                block.append(make_if(stmt.test.var, sides[0], sides[1], stmt.origin))
                block = self._new_piece(*map(self._cut, (stmt.body, stmt.orelse), sides))
            elif isinstance(stmt, gast.While):
                number, sides = len(self.pieces), [[], []]
                self._new_piece(block).append(
                    make_if(stmt.test.var, sides[0], sides[1], stmt.origin)
                )
                self._assign(self._cut(stmt.body, sides[0]), (self.piece, number))
                block = self._new_piece(sides[1])
            else:
                block = self._cut(stmt.body, block)
        return block

    def _call(self, stmt: Stmt, block: Block) -> Block:
        source, self.origin, number = stmt.op, stmt.origin, len(self.pieces)
        waiting = (self.live.after(stmt) & self.own) - {*source.targets}
        saved = [self.caller, *sorted(waiting, key=hash)]
        if any(isinstance(var.type, Opaque) for var in saved):
            raise NotStaticError("text or a tape is kept while a function recurses", stmt.origin)
        refusal = [make_call(throw, (RecursionError,), None, stmt.origin)]
        too_deep = self._emit(block, BOOL, op.ge, self.depth, self.limit)
        block.append(make_if(too_deep, refusal, [], stmt.origin))
        after = self._new_piece()
        self._assign(after, (self.depth, self._emit(after, INT, op.sub, self.depth, 1)))
        (self._keep_in_arrays if self.s.differentiating else self._keep_on_tape)(
            saved, block, after
        )
        if self.lockstep:
            self._assign(after, (self.caller, self._emit(after, INT, greatest, self.caller)))
        self._assign(after, *zip(source.targets, self.results, strict=True))
        deeper = self._emit(block, INT, op.add, self.depth, 1)
        passed = zip(self.routine.parameters, source.args, strict=True)
        self._assign(
            block, *passed, (self.caller, number), (self.piece, _START), (self.depth, deeper)
        )
        return after

    def _keep_on_tape(self, saved: Sequence[Var], before: Block, after: Block) -> None:
        sites = {var: object() for var in saved}
        for var in saved:
            self._emit(before, None, push, self.tape, var, sites[var])
        for var in reversed(saved):
            type_ = with_symbols(var.type, None)
            self._assign(after, (var, self._emit(after, type_, pop, self.tape, type_, sites[var])))

    def _keep_in_arrays(self, saved: Sequence[Var], before: Block, after: Block) -> None:
        """A derivative can follow values through an array, but not through a tape."""
        taken = dict.fromkeys(self.columns, 0)
        for var in saved:
            dtype = var.type.dtype
            if var.is_array or (var.type.python is None and dtype != np.float64):
                raise NotStaticError(
                    "a derivative is taken through recursion on arrays", self.origin
                )
            columns, taken[dtype] = self.columns.setdefault(dtype, []), taken.get(dtype, 0) + 1
            if len(columns) < taken[dtype]:
                with self.s.nested(self.entry):
                    columns.append(self.s.emit(np.empty, self.limit, dtype.type))
            column = columns[taken[dtype] - 1]
            self._emit(before, None, op.setitem, column, self.depth, var)
            value = self._emit(after, Scalar(dtype), op.getitem, column, self.depth)
            if var.type.python is not False:
                kind = type(np.asarray(sample(var.type)).item())
                value = self._emit(after, with_symbols(var.type, None), kind, value)
            self._assign(after, (var, value))

    def loop(self, operands: Sequence[Any]) -> Program:
        origin, entry = self.origin, self.entry
        last = self._cut(self.program.body, self._new_piece())
        self.origin = origin
        returned = zip(self.results, self.program.outputs, strict=True)
        self._assign(last, *returned, (self.piece, self.caller))
        body: Block = []
        for number, piece in enumerate(self.pieces):
            body.append(
                make_if(self._emit(body, BOOL, op.eq, self.piece, number), piece, [], origin)
            )
        going = Var(BOOL, "going")
        self._assign(body, (going, self._emit(body, BOOL, op.ne, self.piece, _DONE)))
        loop = make_while(going, body, origin)
        if not self.s.differentiating:
            entry.append(make_call(new_tape, (), self.tape, origin))
        first = {self.piece: _START, self.caller: _DONE, self.depth: 0, going: True}
        first |= {self.lockstep.there: True} if self.lockstep else {}
        first |= zip(self.routine.parameters, operands, strict=True)
        carried = Live(Program([loop], tuple(self.results))).before(loop)
        with self.s.nested(entry):
            for var in sorted(carried & {*self.own, *self.results} - first.keys(), key=hash):
                first[var] = self.s.placeholder(var.type)
        self._assign(entry, *first.items())
        return Program([*entry, loop], tuple(self.results))


def unwound(s: Specialiser, routine: Routine, operands: Sequence[Any]) -> tuple[Any, ...]:
    """Emit the outermost call of a routine, and return its results."""
    program = Rerun(s, _Unwinder(s, routine).loop(operands)).result()
    s.block += program.body
    return program.outputs
