"""Specialising the core form again.

That folds constants, removes copies and gives each operation new variables, so a pass may leave
variables assigned in many places. Subclasses change how single operations are emitted.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gast

from ast_xform.analysis.liveness import Live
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
    make_with,
    substitute,
    typed,
    walk,
)
from ast_xform.core.intrinsics import pop, throw
from ast_xform.core.types import (
    Array,
    FaultyCallError,
    NotStaticError,
    Size,
    as_extent,
    is_number,
    join,
    numeric,
    with_symbols,
)
from ast_xform.runtime.arithmetic import extent
from ast_xform.specialise import calls
from ast_xform.specialise.control import Keep, PathEndsError
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.merging import Slot, State
from ast_xform.specialise.objects import usable
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import NOTHING, UNBOUND, Maybe, Ref, leaves, mapped


def _slot_for(leaf: Any) -> Slot:
    type_ = leaf.type if isinstance(leaf, Var) else numeric(leaf)
    return Slot(type_ if isinstance(type_, Array) else with_symbols(type_, None))


class Rerun:
    """`expands` picks the operations whose loop form is inlined. Inputs may be `given` values."""

    def __init__(
        self,
        s: Specialiser,
        program: Program,
        expands: Callable[[Op], bool] = lambda op: False,
        given: Mapping[Var, Any] | None = None,
    ) -> None:
        self.s, self.program, self.expands, self.given = s, program, expands, given or {}
        self.frame, self.live = Frame(set(), hidden=True), Live(program)
        self.inputs = set(program.inputs())

    def result(self) -> Program:
        s = self.s
        outer, s.state, s.frame = (s.state, s.origin, s.derived, s.frame), {}, self.frame
        try:
            with s.nested() as body:
                self.start()
                self.block(self.program.body)
                return Program(body, self.finish())
        except PathEndsError:
            raise FaultyCallError("the function always raises", s.origin) from None
        except NotStaticError as error:
            error.origin = error.origin or s.origin
            raise
        finally:
            s.state, s.origin, s.derived, s.frame = outer

    def start(self) -> None:
        """Runs before the first statement."""
        for var, value in self.given.items():
            self.assign(var, value)

    def finish(self) -> tuple[Any, ...]:
        return tuple(substitute(self.program.outputs, self.whole))

    def value(self, var: Var) -> Any:
        found = self.s.state.get((self.frame, var), var if var in self.inputs else NOTHING)
        found = found.value if isinstance(found, Maybe) else found
        return self.s.placeholder(var.type) if found is NOTHING else usable(found)

    def whole(self, var: Var) -> Any:
        """The value of a variable as an operand."""
        return self.value(var)

    def assign(self, var: Var, value: Any) -> None:
        if isinstance(value, Var):
            value.label, value.hint = value.label or var.label, value.hint or var.hint
        self.s.state[self.frame, var] = value

    def operation(self, op: Op) -> Any:
        """Emit an operation, and return its value."""
        s, op = self.s, op.with_operands(self.whole)
        if op.record is COPY:
            return op.args[0]
        if op.fn is extent:
            return s.extent(*op.args)
        if op.fn is pop:
            tape, type_, site = op.args
            return s.emit(pop, tape, self._translated(type_), site)
        if op.record.loops and self.expands(op):
            return calls.expanded(s, op.record, op.args, op.keywords)
        # An array that has been given its own memory may since have been written or returned.
        emit = calls.typed_call if any(var.is_array for var in op.targets) else calls.primitive
        value = emit(s, op.record, op.args, op.keywords)
        if op.fn is throw:
            raise PathEndsError
        return value

    def _translated(self, type_: Any) -> Any:
        """A type whose sizes are known by the new variables."""

        def translated(size: Any) -> Any:
            if isinstance(size, int) or not size.symbol:
                return size
            owner, axis = size.symbol
            is_lost = isinstance(self.s.state.get((self.frame, owner), UNBOUND), Maybe)
            if is_lost and owner not in self.inputs:
                return Size(size.least)
            found = numeric(typed(self.whole(owner)))
            new = found.shape[axis] if axis is not None else as_extent(typed(self.whole(owner)))
            return new + size.offset

        is_array = isinstance(type_, Array)
        return replace(type_, shape=tuple(map(translated, type_.shape))) if is_array else type_

    def block(self, stmts: Block) -> None:
        for stmt in stmts:
            self.s.origin = stmt.origin
            if stmt.op:
                self.s.derived, self.s.repeated = stmt.op.derived, stmt.op.repeated
                try:
                    self.statement(stmt.op)
                finally:
                    self.s.repeated = False
            else:
                self.compound(stmt)

    def statement(self, op: Op) -> None:
        self.results(op, self.operation(op))

    def results(self, op: Op, value: Any) -> None:
        for target, part in zip(op.targets, value if op.unpacks else [value], strict=False):
            self.assign(target, part)

    def carried(self, loop: Stmt) -> Keep:
        """A variable that goes round a loop has been assigned before it."""
        live = self.live.before(loop)
        return self._needed(frozenset(var for var in live if (self.frame, var) in self.s.state))

    def guess(self, loop: Stmt) -> State:
        """What a loop carried before, it is taken to carry again.

        That can hide a constant from later folding, which LLVM will find but a reader would miss.
        """
        found: State = {}
        assigned = {var for stmt in walk(loop.body) for var in assigns(stmt)}
        for var in sorted(assigned & self.live.before(loop), key=hash) if self.s.native else ():
            value = self.s.state.get((self.frame, var), UNBOUND)
            is_plain = all(isinstance(leaf, Var) or is_number(leaf) for leaf in leaves(value))
            if is_plain and not isinstance(value, Maybe):
                pattern = mapped(value, _slot_for)
                if isinstance(pattern, Slot) and getattr(var.type, "python", False) is None:
                    pattern = Slot(join(pattern.type, var.type) or pattern.type)
                found[self.frame, var] = pattern
        return found

    def _needed(self, live: frozenset[Var]) -> Keep:
        return lambda key: not isinstance(key, Ref) and (key[0] is not self.frame or key[1] in live)

    def _test(self, stmt: Stmt) -> Any:
        test = self.whole(stmt.test.var)
        return test if isinstance(test, Var) else bool(test)

    def compound(self, stmt: Stmt) -> None:
        s = self.s
        if isinstance(stmt, gast.If):
            sides = (lambda: self.block(stmt.body)), (lambda: self.block(stmt.orelse))
            s.branch(self._test(stmt), *sides, self._needed(self.live.after(stmt)))
        elif isinstance(stmt, gast.With):
            with s.nested() as body:
                self.block(stmt.body)
            s.block.append(make_with(stmt.manager, stmt.settings, body, stmt.origin))
        elif isinstance(stmt, gast.While):

            def iteration() -> Any:
                self.block(stmt.body)
                return self._test(stmt)

            if self._test(stmt) is not False:
                s.while_loop(self._test(stmt), iteration, self.carried(stmt), self.guess(stmt))
        else:
            self._count(stmt)

    def _count(self, loop: Stmt) -> None:
        exits = bool(loop.body) and is_exit(loop.body[-1])

        def iteration(index: Var) -> Any:
            self.assign(loop.target.var, index)
            self.block(loop.body[:-1] if exits else loop.body)
            return exits and self._test(loop.body[-1])

        span = Span(*substitute(tuple(loop.span), self.whole))
        self.s.count_loop(span, iteration, self.carried(loop), runs=False, guess=self.guess(loop))


def closed(s: Specialiser, program: Program, inputs: Sequence[Var]) -> tuple[Program, list[Var]]:
    """The program on new inputs, whose types say nothing of any variable outside it."""
    new = [Var(with_symbols(var.type, None), var.label or var.hint) for var in inputs]
    return Rerun(s, program, given=dict(zip(inputs, new, strict=True))).result(), new
