"""The derivative of each variable, as the backward sweep is being written."""

from __future__ import annotations

import operator as op
from collections.abc import Iterable
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import is_alias, is_view
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.preparing import named_after
from ast_xform.core.form import Op, Var, make_copies, make_copy, next_serial, typed
from ast_xform.core.types import Scalar, numeric, same_shape
from ast_xform.runtime.arithmetic import add_at, cast
from ast_xform.specialise.algebra import narrow
from ast_xform.specialise.specialiser import Specialiser


class Hold(IntEnum):
    """What may be done to the array that holds a derivative."""

    BORROWED = 0  # something else may refer to it
    FRESH = 1  # it may be written, or replaced
    BUFFER = 2  # it is being added to in place, and views of it may exist
    VIEW = 3  # it is part of its base's buffer, so nothing is left to pass on


class Held(NamedTuple):
    value: Any
    hold: Hold = Hold.BORROWED


class Adjoints:
    """A derivative that is absent from `state` is zero, and costs nothing."""

    def __init__(self, s: Specialiser, memory: Memory, shadows: dict[Var, Var]) -> None:
        self.s, self.memory, self.shadows = s, memory, shadows
        self.state: dict[Var, Held] = {}
        self.copies_shapes = True  # whether the inputs are at hand in the backward sweep
        self.first_serial = next_serial()  # older variables belong to the forward sweep

    def take(self, var: Var) -> Held | None:
        """The derivative of a variable, on passing its assignment."""
        if var in self.shadows:
            return Held(self.shadows[var])
        held = self.state.pop(var, None)
        return held._replace(hold=Hold.FRESH) if held and held.hold is Hold.BUFFER else held

    def base(self, value: Any) -> Any:
        """The variable whose memory a value of the backward sweep refers to."""
        while isinstance(value, Var) and (made := self.s.definitions.get(value)):
            if self._is_primal(value) or not is_view(made):
                break
            value = made.args[0]
        return value

    def is_new(self, value: Any) -> bool:
        """Whether the backward sweep has just computed this array."""
        made = self.s.definitions.get(value) if isinstance(value, Var) else None
        return bool(made and not is_view(made) and not self._is_primal(value))

    def _is_primal(self, value: Any) -> bool:
        return isinstance(value, Var) and value.serial < self.first_serial

    def _rebound(self, var: Var, value: Any, type_: Any) -> Var:
        new = named_after(Var(type_), var)
        self.s.block.append(make_copy(new, value, self.s.origin))
        return new

    def _detached(self, var: Var, given: Held) -> Held:
        """A contribution that later changes to the forward sweep's variables cannot touch."""
        s, value = self.s, given.value
        if not var.is_array:
            if isinstance(value, Var) and value.is_array:
                value = s.emit(op.getitem, value, ())
            return Held(self._rebound(var, value, value.type) if self._is_primal(value) else value)
        found = numeric(typed(value))
        if isinstance(found, Scalar) and not var.type.shape:
            return Held(s.emit(np.array, value, var.type.dtype.type), Hold.FRESH)
        if found.dtype != var.type.dtype:
            given = Held(s.call(cast, value, var.type.dtype.type))
        elif self._is_primal(self.base(value)):
            given = Held(s.call(np.copy, value))
        if given.value is not value:
            given = Held(given.value, Hold.FRESH if self.is_new(given.value) else Hold.BORROWED)
        if same_shape(given.value.type.shape, var.type.shape):
            return given
        type_ = replace(given.value.type, shape=var.type.shape)
        return given._replace(value=self._rebound(var, given.value, type_))

    def add(self, var: Var, value: Any, hold: Hold = Hold.BORROWED) -> None:
        s, old = self.s, self.state.get(var)
        if var in self.shadows or (old and old.hold >= Hold.BUFFER):
            self.add_at(var, ..., value)
            return
        if old:
            value = s.call(op.add, old.value, value)
            hold = Hold.FRESH if self.is_new(value) and value is not old.value else Hold.BORROWED
        self.state[var] = held = self._detached(var, Held(value, hold))
        if isinstance(held.value, Var):
            named_after(held.value, var)

    def add_at(self, var: Var, index: Any, value: Any) -> None:
        self.s.emit(add_at, self.buffer(var), index, narrow(self.s, value)[0])

    def zeros(self, var: Var) -> Any:
        s = self.s
        if not var.is_array:
            return 0.0
        owners = {size.symbol[0] for size in var.type.shape if not isinstance(size, int)}
        models = [model for model in (var, *owners) if not self.memory.flow.defs[model]]
        alike = [model for model in models if model.type == var.type]
        if alike and self.copies_shapes:
            zeros = s.emit(np.zeros_like, alike[0])
        else:
            dtype = None if var.type.dtype == np.float64 else var.type.dtype.type
            zeros = s.emit(np.zeros, s.shape(var), dtype)
        return named_after(zeros, var)

    def owned(self, var: Var) -> Any:
        """The derivative of an array, in memory that nothing else refers to."""
        held = self.state.get(var)
        if held and held.hold > Hold.BORROWED:
            return held.value
        if not held:
            return self.zeros(var)
        return named_after(self.s.emit(np.copy, held.value), var)

    def viewing(self, var: Var) -> Op | None:
        """The operation that makes an array a view, if its derivative can be one too."""
        made = self.memory.flow.definition(var)
        is_plain = made and is_alias(made) and made.fn in (op.getitem, np.transpose)
        if not is_plain or var in self.memory.entangled:
            return None
        flow = self.memory.flow
        last_use = max((flow.end[use] for use in flow.uses[var]), default=0)
        return None if self.memory.written_between(var, flow.birth(var), last_use) else made

    def buffer(self, var: Var) -> Var:
        """The derivative of an array, to be changed in place. A view's is a view of its base's."""
        if var in self.shadows:
            return self.shadows[var]
        held = self.state.get(var)
        if held and held.hold >= Hold.BUFFER:
            return held.value
        if made := self.viewing(var):
            view = self.s.emit(made.fn, self.buffer(made.args[0]), *made.args[1:], **made.keywords)
            self.state[var] = Held(named_after(view, var), Hold.VIEW)
            if held:
                self.add_at(var, ..., held.value)
        else:
            self.state[var] = Held(self.owned(var), Hold.BUFFER)
        return self.state[var].value

    # Control flow. A derivative that a branch or a loop may change gets a merge variable.

    def _settled(self, var: Var) -> Any:
        if var.is_array and self.memory.is_written(var):
            return self.owned(var)
        return self.state[var].value if var in self.state else self.zeros(var)

    def pins(self, variables: Iterable[Var]) -> dict[Var, Var]:
        pins = {}
        for var in variables:
            type_ = (
                replace(var.type, contiguous=False)
                if var.is_array
                else Scalar(var.type.dtype, None)
            )
            pins[var] = named_after(Var(_without_symbols_of(var, type_)), var)
        return pins

    def settle(self, pins: dict[Var, Var]) -> None:
        """Copy the derivatives into their merge variables."""
        pairs = [(pin, self._settled(var)) for var, pin in pins.items()]
        self.s.block += make_copies(pairs, self.s.origin)
        self.resume(pins)

    def resume(self, pins: dict[Var, Var]) -> None:
        for var, pin in pins.items():
            is_owned = var.is_array and self.memory.is_written(var)
            self.state[var] = Held(pin, Hold.FRESH if is_owned else Hold.BORROWED)


def _without_symbols_of(var: Var, type_: Any) -> Any:
    """The sizes that a merge variable is known by change each time it is assigned."""
    if not var.is_array:
        return type_
    shape = [
        replace(n, symbol=None, offset=0) if not isinstance(n, int) and n.symbol[0] is var else n
        for n in type_.shape
    ]
    return replace(type_, shape=tuple(shape))
