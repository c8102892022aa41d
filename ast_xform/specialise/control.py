"""Branches and loops whose outcome is known only at run time."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ast_xform.core.form import (
    Block,
    Span,
    Var,
    make_copies,
    make_exit,
    make_for,
    make_if,
    make_while,
    next_serial,
    typed,
)
from ast_xform.core.types import INT, NotStaticError, Scalar, Size, is_positive, least, numeric
from ast_xform.passes.jumps import is_synthetic
from ast_xform.runtime.arithmetic import cast
from ast_xform.runtime.pairs import paired
from ast_xform.specialise.builder import Builder
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.merging import Paths, State, assignments, instantiate, same
from ast_xform.specialise.values import NOTHING, UNBOUND, Conflict, Maybe, Ref, Rows, leaves

Keep: TypeAlias = Callable[[Any], bool]  # whether a key of the state is still needed
_MOST_WIDENINGS = 12
_VALUE = "value of a branch"


class PathEndsError(Exception):
    """The code raises here, so nothing after it runs."""


def keep_all(key: Any) -> bool:
    return True


def _label(key: Any) -> str | None:
    if not isinstance(key, tuple):
        return None
    if isinstance(key[1], Var):
        return key[1].label
    return key[1][1:].rstrip("0123456789") if is_synthetic(key[1]) else key[1]


def _missing(key: Any) -> Any:
    return NOTHING if isinstance(key, Ref) else UNBOUND


class Control(Builder):
    """Emits compound statements, and merges the states at their ends."""

    native = False

    def __init__(self) -> None:
        super().__init__()
        self.state: State = {}
        self.filled: set[Var] = set()  # the counts of lists that a loop has surely appended to

    def _copy(self, patterns: State, merged: State, state: State, block: Block) -> None:
        with self.nested(block):
            pairs = [
                (var, self.placeholder(var.type) if value is NOTHING else value)
                for key, pattern in patterns.items()
                for var, value in assignments(
                    pattern, merged[key], state.get(key, _missing(key)), state
                )
            ]
        for var, value in pairs:
            var.label = var.label or getattr(value, "label", None)
        block += make_copies(pairs, self.origin)

    def branch(
        self, test: Any, then: Callable[[], Any], other: Callable[[], Any], keep: Keep = keep_all
    ) -> Any:
        """Run one or both callbacks, and return their merged value."""
        if not isinstance(test, Var):
            return then() if test else other()
        origin, before, first_local = self.origin, self.state, next_serial()
        sides: list[tuple[Block, State | None]] = []
        for run in (then, other):
            self.state = dict(before)
            with self.nested() as block:
                try:
                    value = run()
                    sides.append((block, {**self.state, _VALUE: value}))
                except PathEndsError:
                    sides.append((block, None))
        self.origin = origin
        (body, left), (orelse, right) = sides
        if left is None or right is None:
            # The side that goes on needs no branch around it.
            raising, rest, state = (body, orelse, right) if left is None else (orelse, body, left)
            test = test if left is None else self.emit(op.not_, test)
            self.block += [make_if(test, raising, [], origin), *rest]
            if state is None:
                raise PathEndsError
            self.state = state
            return state.pop(_VALUE)

        paths = Paths(left, right, lambda var: var.serial > first_local)
        self.state = state = {key: value for key, value in (left | right).items() if keep(key)}
        patterns = {}
        for key in state:
            a, b = left.get(key, _missing(key)), right.get(key, _missing(key))
            if a is True and b is False:
                state[key] = test
            elif a is not b:
                patterns[key] = paths.widen(a, b)
        state |= {key: instantiate(pattern, _label(key)) for key, pattern in patterns.items()}
        self._copy(patterns, state, left, body)
        self._copy(patterns, state, right, orelse)
        if body or orelse:
            self.block.append(make_if(test, body, orelse, origin))
        return state.pop(_VALUE)

    def _fixed_point(
        self, body: Callable[[], Any], keep: Keep, runs: bool, first_local: int, guess: State | None
    ) -> tuple[Block, Any, State]:
        """Emit a loop's entry. Returns its body, what `body` gave, and what it surely assigns."""
        origin = self.origin
        before = {key: value for key, value in self.state.items() if keep(key)}
        patterns = {key: pattern for key, pattern in (guess or {}).items() if key in before}
        for _ in range(_MOST_WIDENINGS):
            head = before | {key: instantiate(p, _label(key)) for key, p in patterns.items()}
            self.state = dict(head)
            with self.nested() as block:
                try:
                    outcome = body()
                except PathEndsError:
                    raise NotStaticError("a loop's body always raises", origin) from None
            after, stable = self.state, True
            paths = Paths(head, after, lambda var: var.serial > first_local)
            for key in head | after:
                value = after.get(key, _missing(key))
                owner = key if isinstance(key, Ref) else key[0]
                if value is head.get(key, NOTHING) or owner.serial > first_local or not keep(key):
                    continue
                old = patterns.get(key, before.get(key, UNBOUND))
                new = paths.widen(old, value)
                made = [leaf for leaf in leaves(new) if isinstance(leaf, (Ref, Frame))]
                if any(leaf.serial > first_local for leaf in made):
                    new = Conflict("holds an object made in a loop")
                if not same(new, old):
                    patterns[key], stable = new, False
            if stable:
                break
        else:
            raise NotStaticError("the types in a loop do not settle", origin)
        self.origin = origin
        if isinstance(outcome, Var) and any(leaf is outcome for leaf in leaves(head)):
            with self.nested(block):
                outcome = self.emit(op.truth, outcome)  # before the copies below assign it
        self._copy(patterns, head, before, self.block)
        self._copy(patterns, head, after, block)
        self.state = dict(head)
        for key in patterns if runs else ():
            if isinstance(head[key], Maybe) and not isinstance(after.get(key, UNBOUND), Maybe):
                self.state[key] = head[key].value
        return block, outcome, {key: after.get(key) for key in patterns if runs}

    def has_items(self, rows: Rows) -> bool:
        if rows.count is None:
            return isinstance(rows.array, Var) and least(rows.array.type.shape[0]) > 0
        return is_positive(typed(rows.count)) or rows.count in self.filled

    def _narrow(self, assigned: State) -> None:
        """After a loop that has run, a sum that began at `0` has the class of its terms."""
        for key, last in assigned.items():
            held: Any = self.state.get(key)
            if isinstance(held, Rows) and isinstance(last, Rows) and self.has_items(last):
                self.filled.add(held.count)
            type_: Any = getattr(last, "type", None)
            is_open = self.native and getattr(getattr(held, "type", None), "python", False) is None
            is_known = isinstance(type_, Scalar) and type_.python is not None
            if is_open and is_known and type_.dtype == held.type.dtype and type_.dtype.kind in "fc":
                if not type_.python:
                    value = self.emit(cast, held, type_.dtype.type)
                elif type_.dtype.kind == "f":
                    value = self.emit(float, held)
                else:
                    parts = [self.emit(float, self.emit(fn, held)) for fn in (np.real, np.imag)]
                    value = self.emit(paired, *parts)
                self.state[key] = value

    def count_loop(
        self,
        span: Span,
        body: Callable[[Var], Any],
        keep: Keep,
        runs: bool,
        guess: State | None = None,
    ) -> None:
        """A loop over a range. `body` takes the index and returns whether to stop.

        `guess` holds patterns for what the loop changes, and spares a pass over the body.
        """
        start, step = numeric(typed(span.start)), span.step
        rising = is_positive(typed(step))
        floor = getattr(start, "size", None) if rising else None
        if type(step) is int and step < 0 and type(span.stop) is int:
            floor = Size(span.stop + 1)
        first_local = next_serial()
        index = Var(Scalar(INT.dtype, True, Size(floor.least if floor else None)))
        index.hint = "i"
        block, stop, assigned = self._fixed_point(
            lambda: body(index), keep, runs, first_local, guess
        )
        if stop is True:
            raise NotStaticError("a loop always stops after one iteration")
        if stop:
            block.append(make_exit(stop, self.origin))
        self.block.append(make_for(index, span, block, self.origin))
        self._narrow(assigned)

    def while_loop(
        self, test: Any, body: Callable[[], Any], keep: Keep, guess: State | None = None
    ) -> None:
        """A loop that starts if `test` holds. `body` returns whether to go on."""
        key = (Frame(set()), "·going")
        self.state[key] = test

        def iteration() -> None:
            value = body()
            self.state[key] = value

        block, _, assigned = self._fixed_point(iteration, keep, test is True, next_serial(), guess)
        going = self.state.pop(key)
        if not isinstance(going, Var):
            raise NotStaticError("a loop never ends")
        self.block.append(make_while(going, block, self.origin))
        self._narrow(assigned)
