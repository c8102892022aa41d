"""Branches, loops and recursion on a batch: each runs on just the members that are in it.

    if x > 0:                       y = np.zeros(len(x))
        y = math.log(x)             taken = np.flatnonzero(x > 0)
    else:                           if len(taken):
        y = 0.0                         y[taken] = strictly(np.log, x[taken])

Numbers are gathered on the way in. Arrays stay where they are, with the rows that are running, so
that writes and views keep their meaning. A loop drops each member as it leaves.
"""

from __future__ import annotations

import contextlib
import functools
import operator as op
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.batching.elementwise import COMPARISONS
from ast_xform.batching.operations import Operations
from ast_xform.batching.subscripts import ALL, Picked
from ast_xform.batching.variation import (
    NotBatchableError,
    Variation,
    deciders,
    free_variables,
    is_grouping,
)
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Program,
    Span,
    Stmt,
    Var,
    assigns,
    is_exit,
    ops,
    substitute,
    typed,
    walk,
)
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.routines import Routine
from ast_xform.core.types import INT, Array, Size, numeric, with_symbols
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.passes.redundancy import ShareResults
from ast_xform.runtime.arithmetic import cast
from ast_xform.runtime.members import Stacks, groups
from ast_xform.specialise.control import keep_all
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.specialiser import Specialiser

_UNEVEN = "a shape differs between members"
# An idle member can run these unnoticed.
_HARMLESS = (*COMPARISONS, op.not_, op.truth, op.and_, op.or_, op.neg)


def _is_harmless(block: Block) -> bool:
    return all(
        stmt.op
        and (stmt.op.record is COPY or (stmt.op.fn in _HARMLESS and not stmt.op.target.is_array))
        for stmt in block
    )


def _named(var: Any, label: str | None) -> Any:
    var.label = label
    return var


class Masking(Operations):
    def __init__(
        self,
        s: Specialiser,
        variation: Variation,
        given: Mapping[Var, Any],
        count: Any,
        routines: dict[Routine, tuple[Routine, list[bool]]] | None = None,
    ) -> None:
        super().__init__(s, variation, given, count)
        self.routines = {} if routines is None else routines  # batched, and which operands vary
        self.members = Var(INT, "members")  # the place of each in the whole batch
        self.varying.add(self.members)
        self.stacks: dict[object, Var] = {}

    def start(self) -> None:
        super().start()
        self.assign(self.members, self.own(np.arange, self.count))
        for source in ops(self.program.body):
            if source.fn is push and source.args[2] in self.variation.scattered:
                self.stacks[source.args[2]] = _named(self.s.emit(Stacks, self.count), "saved")

    def operation(self, source: Op) -> Any:
        if isinstance(source.fn, Routine) and (
            self.varies(source.args) or source.fn in self.routines
        ):
            return self._call(source)
        if source.fn not in (push, pop) or source.args[2] not in self.stacks:
            return super().operation(source)
        stacks, members = self.stacks[source.args[2]], self.whole(self.members)
        if source.fn is pop:
            shape, dtype = self._shape(source.args[1]), source.target.type.dtype
            return self.s.emit(Stacks.pop, stacks, members, shape, dtype.type)
        self._require_value(source.args[1])
        (target,) = [use.target for use in ops(self.program.body) if _pops(use, source)]
        return self.s.emit(
            Stacks.push, stacks, members, self.spread(source.args[1], target.type.dtype)
        )

    def compound(self, stmt: Stmt) -> None:
        if stmt not in self.variation.divergent:
            self.block(stmt.body) if is_grouping(stmt) else super().compound(stmt)
        elif is_grouping(stmt):
            self._each_group(stmt)
        elif isinstance(stmt, gast.If):
            self._branch(stmt)
        else:
            self._loop(stmt)

    def _needed(self, live: frozenset[Var]) -> Any:
        return super()._needed(live | {self.members})

    # Groups of members

    def _require_value(self, operand: Any) -> None:
        if isinstance(operand, Var) and operand.is_array and self.is_shared(operand):
            raise NotBatchableError("members that part ways hold different views of written memory")

    def _shape(self, type_: Any) -> tuple[Any, ...]:
        """With None for each extent that cannot be had here."""
        shape = self._translated(type_).shape
        return tuple(self.s.extent_of(n) if isinstance(n, int) or n.symbol else None for n in shape)

    def _merged_shape(self, var: Var, stmt: Stmt) -> tuple[Any, ...]:
        self._require_value(var)
        owners = [n.symbol[0] for n in var.type.shape if not isinstance(n, int) and n.symbol]
        is_inner = any(self.memory.flow.assigned_in(owner, stmt) for owner in owners)
        shape = (None,) if is_inner else self._shape(var.type)
        if any(n is None for n in shape):
            raise NotBatchableError(_UNEVEN)
        return shape

    def _held(self, block: Block) -> list[Var]:
        """The varying variables that have values, and that a block may read."""
        found = [*free_variables(block), *[self.members] * bool(self.stacks)]
        return [var for var in found if var in self.varying and (self.frame, var) in self.s.state]

    def _narrow(self, held: Sequence[Var], picks: Var, moved: Sequence[Var] = ()) -> None:
        """Go on with some of the members. Of the arrays, only the `moved` ones are gathered."""
        for var in held:
            value = self.value(var)
            if isinstance(value, Picked):
                value = Picked(value.array, self.own(op.getitem, value.rows, picks))
            elif var.is_array and var not in moved:
                value = Picked(value, picks)
            else:
                value = self.own(op.getitem, value, picks)
            self.assign(var, value)
        self.count = self.own(len, picks)

    @contextlib.contextmanager
    def _group(self) -> Iterator[None]:
        """Afterwards all the members are back, with the variables that they had."""
        state, count = dict(self.s.state), self.count
        try:
            yield
        finally:
            self.s.state, self.count = state, count

    def _where(self, flags: Var, holds: bool, label: str) -> Var:
        return _named(
            self.own(np.flatnonzero, flags if holds else self.own(op.invert, flags)), label
        )

    def _if_any(self, picks: Var, run: Any) -> None:
        self.s.branch(self.s.truth(self.own(len, picks)), run, lambda: None)

    # Branches

    def _branch(self, stmt: Stmt) -> None:
        s, test, results = self.s, self.whole(stmt.test.var), self.variation.results(stmt)
        shapes = [self._merged_shape(var, stmt) for var in results]
        sides = {True: stmt.body, False: stmt.orelse}
        passed = [self._passed(block, results) for block in sides.values() if _is_harmless(block)]
        s.origin = stmt.origin
        if len(passed) == 2:
            for var, a, b in zip(results, *passed, strict=True):
                flags = self.own(op.getitem, test, (ALL, *[None] * len(var.type.shape)))
                chosen = self.own(np.where, flags if var.is_array else test, a, b)
                is_same = chosen.type.dtype == var.type.dtype
                self.assign(var, chosen if is_same else self.own(cast, chosen, var.type.dtype.type))
            return
        merged = [
            self._own_rows(passed[0][k], var) if passed else self._blank(var, shape)
            for k, (var, shape) in enumerate(zip(results, shapes, strict=True))
        ]
        side = functools.partial(self._for_some, dict(zip(results, merged, strict=True)))
        for holds, block in sides.items():
            if not _is_harmless(block):
                picks = self._where(test, holds, "taken" if holds else "others")
                self._if_any(picks, functools.partial(side, block, picks))
        for var, whole in zip(results, merged, strict=True):
            self.assign(var, whole)

    def _put(self, whole: Var, places: Var, rows: Var) -> None:
        """Store rows whose shape the types may not vouch for."""
        s = self.s
        for pair in zip(s.shape(whole)[1:], s.shape(rows)[1:], strict=True):
            s.branch(s.call(op.ne, *pair), lambda: s.fail(ArithmeticError, _UNEVEN), lambda: None)
        self.own(op.setitem, whole, places, rows)

    def _blank(self, var: Var, shape: tuple[Any, ...]) -> Var:
        return _named(self.own(np.empty, (self.count, *shape), var.type.dtype.type), var.label)

    def _for_some(self, merged: Mapping[Var, Var], block: Block, picks: Var) -> None:
        """Run a block for some of the members, and put its results in their rows."""
        with self._group():
            self._narrow(self._held(block), picks)
            self.block(block)
            for var, whole in merged.items():
                self.own(op.setitem, whole, picks, self._unspread(var))

    def _each_group(self, stmt: Stmt) -> None:
        s, (key,), results = self.s, deciders(stmt), self.variation.results(stmt)
        merged = {var: self._blank(var, self._merged_shape(var, stmt)) for var in results}
        order, bounds = map(_named, s.emit(groups, self.whole(key)), ("order", "bounds"))

        def iteration(k: Var) -> bool:
            ends = [self.own(op.getitem, bounds, self.own(op.add, k, step)) for step in (0, 1)]
            group = _named(self.own(op.getitem, order, slice(*ends)), "group")
            self._for_some(merged, stmt.body, group)
            return False

        count = self.own(op.sub, self.own(len, bounds), 1)
        s.count_loop(Span(0, count), iteration, keep_all, runs=False)
        for var, whole in merged.items():
            self.assign(var, whole)

    def _unspread(self, var: Var) -> Any:
        """A variable's rows, or the one value that they were all made from."""
        value = self.whole(var)
        return value if self.memory.is_written(var) else self.spread_from.get(value, value)

    def _own_rows(self, value: Any, var: Var) -> Var:
        """A new array with a row for each member, which starts as their value."""
        is_spread = len(numeric(typed(value)).shape) > len(var.type.shape)
        dtype = var.type.dtype
        rows = self.own(cast, value, dtype.type) if is_spread else self._repeated(value, dtype)
        return _named(rows, var.label or "result")

    def _passed(self, block: Block, results: Sequence[Var]) -> list[Any]:
        """The results of a block that every member may as well run."""
        with self._group():
            self.block(block)
            return [self._unspread(var) for var in results]

    # Loops

    def _loop(self, loop: Stmt) -> None:
        s, results, is_while = self.s, self.variation.results(loop), isinstance(loop, gast.While)
        assigned = [var for stmt in walk(loop.body) for var in assigns(stmt)]
        held = list(dict.fromkeys([*self._held([loop]), *results]))
        carried = [var for var in held if var in assigned]
        for var in carried:
            self._require_value(var)
        ends = [self._own_rows(self._unspread(var), var) for var in results]
        running, flag = (Frame(set()), "running"), deciders(loop)[-1]

        def drop(left: Var, flags: Var) -> None:
            places = _named(self.own(op.getitem, s.state[running], left), "places")
            for var, end in zip(results, ends, strict=True):
                self._put(end, places, self.own(op.getitem, self.whole(var), left))
            staying = self._where(flags, is_while, "staying")
            self._narrow(held, staying, carried)
            s.state[running] = self.own(op.getitem, s.state[running], staying)

        def iteration(index: Any = None) -> Any:
            for var in assigns(loop):
                self.assign(var, index)
            self.count = self.own(len, s.state[running])
            self.block([stmt for stmt in loop.body if not is_exit(stmt)])
            s.origin, flags = loop.origin, self.whole(flag)
            if span and results:  # all leave at the end of the range
                beyond = self.own(op.add, index, span.step)
                is_last = self.own(op.ge if span.step > 0 else op.le, beyond, span.stop)
                flags = _named(self.own(op.or_, flags, is_last), "done")
            left = self._where(flags, not is_while, "leaving")
            self._if_any(left, functools.partial(drop, left, flags))
            return self.own(op.ne if is_while else op.eq, self.own(len, s.state[running]), 0)

        with self._group():
            span = None if is_while else Span(*substitute(tuple(loop.span), self.whole))
            if is_while:
                s.state[running] = self._where(self.whole(flag), True, "running")
                self._narrow(held, s.state[running], carried)
            else:
                s.state[running] = _named(self.own(np.arange, self.count), "running")
                arrays = [var for var in held if var.is_array and var not in carried]
                self._narrow(arrays, s.state[running])
            keep = self._needed(frozenset(self.live.before(loop) | {*results}))
            if span:
                s.count_loop(span, iteration, keep, runs=False)
            else:
                s.while_loop(s.truth(self.own(len, s.state[running])), iteration, keep)
        for var, end in zip(results, ends, strict=True):
            self.assign(var, end)

    # Recursion

    def _call(self, source: Op) -> Any:
        varied = list(map(self.varies, source.args))
        if source.fn not in self.routines or any(map(op.gt, varied, self.routines[source.fn][1])):
            self._batch_routine(source.fn, varied)
        routine, flags = self.routines[source.fn]
        pairs = zip(source.args, source.fn.parameters, flags, strict=True)
        args = [
            self.spread(arg, var.type.dtype) if varies else self._operand(arg, varies=False)
            for arg, var, varies in pairs
        ]
        if source.targets and source.target not in self.varying:
            raise NotBatchableError(
                "a recursive function is called for the batch and for one member"
            )
        return self.s.primitive(routine.record, tuple(args), {})

    def _batch_routine(self, old: Routine, flags: list[bool]) -> None:
        memory = Memory(old.program)
        again = [source for source in ops(old.program.body) if source.fn is old]
        while True:
            seeds = [var for var, varies in zip(old.parameters, flags, strict=True) if varies]
            variation = Variation(memory, [*seeds, *(var for use in again for var in use.targets)])
            passed = zip(flags, *(map(variation.varies, use.args) for use in again), strict=True)
            if (wider := list(map(any, passed))) == flags:
                break
            flags = wider

        def rows(type_: Any) -> Array:
            return Array(type_.dtype, (Size(), *with_symbols(type_, None).shape), False)  # type: ignore[union-attr]

        new = Routine(old.__name__, tuple(map(rows, old.results)))
        self.routines[old] = new, flags
        given = {var: Var(rows(var.type), var.label) for var in seeds}
        new.parameters = tuple(given.get(var, var) for var in old.parameters)
        with self.s.nested() as body:
            count = self.own(len, given[seeds[0]])
        program = Masking(self.s, variation, given, count, self.routines).result()
        new.program = tidied(Program(body + program.body, program.outputs))


def _pops(use: Op, pushed: Op) -> bool:
    return use.fn is pop and use.args[2] == pushed.args[2]


def tidied(program: Program) -> Program:
    return ShareResults.run(DropDeadCode.run(program))
