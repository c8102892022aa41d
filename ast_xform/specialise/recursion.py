"""Functions whose recursion has no fixed depth, as routines.

The types of the arguments and of the result are widened until they settle, as a loop's are. An
argument that every call passes on unchanged stays what it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ast_xform.core.form import Op, Program, Var, make_op, next_serial, ops
from ast_xform.core.routines import Routine, as_tuple
from ast_xform.core.types import FLOAT, INT, NotStaticError, with_symbols
from ast_xform.passes.base import Pass
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.specialise.control import PathEndsError
from ast_xform.specialise.frames import Code, Frame
from ast_xform.specialise.merging import Paths, Slot, assignments, frozen, instantiate, same
from ast_xform.specialise.objects import usable
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.rewrites.rerun import closed
from ast_xform.specialise.rewrites.unwinding import unwound
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import NOTHING, Ref, leaves, mapped

_DEEPEST_INLINED, _MOST_WIDENINGS = 8, 12
# What a call is first taken to give. Nothing at all is best, but cannot be typed inside a loop.
_GUESSES = (NOTHING, None, Slot(INT), Slot(FLOAT))


def _slots(pattern: Any) -> list[Slot]:
    return [leaf for leaf in leaves(pattern) if isinstance(leaf, Slot)]


def _filled(pattern: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return mapped(pattern, lambda leaf: next(remaining) if isinstance(leaf, Slot) else leaf)


class Recursion:
    """The outermost call of a recursive function, whose parameters are bound in `frame`."""

    def __init__(self, s: Recursive, frame: Frame) -> None:
        assert frame.code
        self.s, self.frame, self.code = s, frame, frame.code
        self.given = self._arguments(frame)
        self.older = next_serial()

    def _arguments(self, frame: Frame) -> tuple[Any, ...]:
        return tuple(self.s.state.pop((frame, name)) for name in self.code.signature.parameters)

    def result(self) -> Any:
        s, before, failure = self.s, dict(self.s.state), None
        s.recursions[self.code], s.has_recursed = self, True
        try:
            for guess in _GUESSES:
                try:
                    self._settle(guess, before)
                    break
                except NotStaticError as error:
                    failure = failure or error
            else:
                assert failure
                raise failure
        finally:
            del s.recursions[self.code]
            s.state = before
        routine, operands = self.routine, self._operands(self.parameters, self.given)
        if any(
            isinstance(u.fn, Routine) and u.fn is not routine for u in ops(routine.program.body)
        ):
            raise NotStaticError(f"{routine.__name__} calls another function that recurses")
        if s.native:
            s.has_speculated = True  # its arrays forget their extents
            return _filled(self.returns, unwound(s, routine, operands))
        routine, shared = _closed(s, routine)
        return _filled(
            self.returns, as_tuple(s.primitive(routine.record, (*operands, *shared), {}))
        )

    def _settle(self, guess: Any, before: dict[Any, Any]) -> None:
        s, names = self.s, self.code.signature.parameters
        self.parameters, self.returns = self.given, guess
        for _ in range(_MOST_WIDENINGS):
            s.state, self.wider = dict(before), self.parameters
            frame = replace(self.frame, serial=next_serial())
            values = tuple(map(instantiate, self.parameters, names))
            s.state |= {(frame, name): value for name, value in zip(names, values, strict=True)}
            results = tuple(slot.type for slot in _slots(self.returns))
            self.routine = Routine(self.code.tree.name, results)
            with s.nested() as body:
                try:
                    value = s.activate(frame)
                except PathEndsError:
                    value = NOTHING
            if any(s.state.get(key) is not old for key, old in before.items()):
                raise NotStaticError(
                    f"{self.code.tree.name} recurses and changes a variable or a list"
                )
            returns = self._widened(self.returns, value)
            if same(returns, self.returns) and same(self.wider, self.parameters):
                if value is NOTHING:
                    raise NotStaticError(f"the recursion of {self.code.tree.name} never ends")
                self.routine.parameters = self._operands(self.parameters, values)
                self.routine.program = Program(body, self._operands(returns, value))
                return
            self.parameters, self.returns = self.wider, returns
        raise NotStaticError(f"the types in the recursion of {self.code.tree.name} do not settle")

    def _widened(self, pattern: Any, value: Any) -> Any:
        def is_local(leaf: Any) -> bool:
            return isinstance(leaf, (Var, Ref, Frame)) and leaf.serial > self.older

        def loosened(leaf: Any) -> Any:
            if isinstance(leaf, Slot) or (isinstance(leaf, Var) and is_local(leaf)):
                return Slot(with_symbols(leaf.type, None))
            if is_local(leaf):
                raise NotStaticError(f"{self.code.tree.name} recurses on an object that it makes")
            return leaf

        state = self.s.state
        value = mapped(value, lambda leaf: frozen(leaf, state) if is_local(leaf) else leaf)
        return mapped(usable(Paths(state, state, is_local).widen(pattern, value)), loosened)

    def _operands(self, pattern: Any, value: Any) -> tuple[Any, ...]:
        return tuple(given for _, given in assignments(pattern, pattern, value, self.s.state))

    def call_again(self, frame: Frame) -> Any:
        s, values = self.s, self._arguments(frame)
        if frame.parent is not self.frame.parent or frame.function is not self.frame.function:
            raise NotStaticError(f"the recursion of {self.code.tree.name} has no fixed depth")
        self.wider = self._widened(self.wider, values)
        if self.returns is NOTHING:
            raise PathEndsError
        fits = same(self.wider, self.parameters)  # if not, this code will be thrown away
        operands = self._operands(self.parameters, values) if fits else ()
        return _filled(self.returns, as_tuple(s.primitive(self.routine.record, operands, {})))


class _Redirect(Pass):
    def __init__(self, old: Routine, new: Routine, shared: Sequence[Var]) -> None:
        super().__init__(old.program)
        self.old, self.new, self.shared = old, new, shared

    def operation(self, stmt: Any) -> Any:
        source: Op = stmt.op
        if source.fn is self.old:
            source = replace(source, record=self.new.record, args=(*source.args, *self.shared))
        return [make_op(source, stmt.origin)]


def _closed(s: Specialiser, routine: Routine) -> tuple[Routine, list[Var]]:
    """The routine with a parameter for each variable that it reads from outside; and those."""
    shared = [var for var in routine.program.inputs() if var not in routine.parameters]
    if any(Var(type_).is_array for type_ in routine.results):
        raise NotStaticError(f"{routine.__name__} recurses and returns an array")
    if any(source.record.writes for source in ops(routine.program.body)):
        raise NotStaticError(f"{routine.__name__} recurses and writes to an array")
    new = Routine(routine.__name__, routine.results)
    program = _Redirect(routine, new, shared).result()
    program, parameters = closed(s, program, [*routine.parameters, *shared])
    new.program, new.parameters = DropDeadCode.run(program), tuple(parameters)
    return new, shared


class _RecursesError(Exception):
    """A function has been inlined into itself too often. Its outermost call catches this."""


class Recursive(Specialiser):
    """Generated Python has routines only in a batch, where nothing differentiates them."""

    always_has_routines = False  # or else anywhere that is not differentiated

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.recursions: dict[Code, Recursion] = {}

    def enter(self, frame: Frame) -> Any:
        code = frame.code
        assert code
        if code in self.recursions:
            return self.recursions[code].call_again(frame)
        has_routines = self.batches or self.always_has_routines
        may_recurse = self.native or (has_routines and not self.differentiating)
        if self.active_code.count(code) >= _DEEPEST_INLINED:
            if may_recurse and not frame.hidden:
                raise _RecursesError(code)
            raise NotStaticError(f"the recursion of {code.tree.name} has no fixed depth")
        if frame.hidden or code in self.active_code:
            return self.activate(frame)
        before = dict(self.state), self.appended, self.origin, len(self.block)
        try:
            return self.activate(frame)
        except _RecursesError as error:
            if error.args[0] is not code:
                raise
        self.state, self.appended, self.origin, length = before
        del self.block[length:]
        return Recursion(self, frame).result()
