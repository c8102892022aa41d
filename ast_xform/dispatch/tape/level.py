"""One running derivative: its tape, its table of shadows, and the level that encloses it."""

from __future__ import annotations

import io
import operator as op
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ast_xform.dispatch.tape.boxes import ATOMS, NUMBERS, Box, Run, bare, is_inexact, quietly, state
from ast_xform.dispatch.tape.losses import Loss, Lost
from ast_xform.dispatch.tape.places import Buffer, Slot, View, root_of
from ast_xform.dispatch.tape.steps import Scalar

_COPY_AT_ONCE = 4096  # bytes; a larger saved array is copied only before a write
_DTYPES = {kind: np.dtype(kind) for kind in NUMBERS}
_FORWARD_LAG = 32  # steps by which tangents may trail the values


class Step(Protocol):
    """A linear map between places."""

    def forward(self, run: Run) -> None: ...
    def backward(self, run: Run) -> None: ...
    def clear(self) -> None: ...


def runner(level: Level | None) -> Run:
    return op.call if level is None else level.run


class Level:
    def __init__(self, callee: Callable[[Any], Any], streaming: bool) -> None:
        self.callee = callee
        self.outer: Level | None = state.level
        self.below = runner(self.outer)
        self.streaming = streaming  # tangents are known, so steps can run and be dropped
        self.closed = self.lossy = False
        self.has_open_matches = False  # a forward sweep must settle some `caches.Match`
        self.tape: list[Step] = []
        self.leaks: list[Loss] = []
        self.last_boxed: Loss | None = None  # why an object was last put in a box
        self.holders: dict[int, Any] = {}  # objects that boxes may have been stored in
        self.tainted: dict[int, tuple[Any, Loss]] = {}  # compiled objects given active values
        self.files: dict[str, Loss] = {}  # files that active values were written to, by path
        self.variables: dict[Any, Any] = {}  # functions that read such globals and cells
        self.standing_in: set[Any] = set()  # the running calls of definitions
        self.memos: dict[Any, Any] = {}
        self.readers: dict[int, list[tuple[list[Any], int]]] = {}  # saved arrays, by buffer
        self.places: dict[int, Buffer | View] = {}
        places = self.places
        self._forget = lambda place: places.pop(place.key, None)

    def run(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` with this as the innermost level."""
        previous, state.level = state.level, self
        try:
            return self.callee(fn)(*args, **kwargs)
        finally:
            state.level = previous

    def close(self) -> None:
        self.closed = True
        self.places.clear()
        self.holders, self.variables, self.tainted, self.memos, self.readers = {}, {}, {}, {}, {}

    def record(self, step: Step) -> None:
        self.tape.append(step)
        if self.streaming and len(self.tape) > _FORWARD_LAG and not self.lossy:
            self.catch_up()

    def catch_up(self) -> None:
        """Apply and drop the steps of a streaming level, so that every tangent is known."""
        steps, self.tape = self.tape, []
        self.readers.clear()
        previous, state.level = state.level, self.outer
        try:
            quietly(self._advance, steps)
        finally:
            state.level = previous

    def _advance(self, steps: list[Step]) -> None:
        for step in steps:
            step.forward(self.below)
            if type(step) is Scalar:
                step.inputs = ()  # or the latest slot would keep all earlier steps alive

    # Finding and making places

    def place_of(self, array: Any) -> Buffer | View | Loss | None:
        place = self.places.get(id(array))
        if place is None:
            if array.base is None or (owner := self.places.get(id(root_of(array)))) is None:
                return None
            if owner.buffer.loss is None and not _same_reals(array.dtype, owner.buffer.dtype):
                return Loss(f"the bytes of active {owner.dtype} values are read as {array.dtype}")
            place = self.view(array, owner.buffer)
        return place.buffer.loss or place

    def view(self, array: Any, buffer: Buffer) -> View:
        view = self.places[id(array)] = View(array, self._forget).attach(buffer)
        return view

    def buffer_of(self, array: Any) -> Buffer:
        """The shadow of the array's buffer, which is active from now on."""
        root = array if array.base is None else root_of(array)
        if (place := self.places.get(id(root))) is None:
            place = self.places[id(root)] = Buffer(root, self._forget)
        return place.buffer

    def activate(self, value: Any) -> tuple[Any, Slot | Buffer]:
        """A floating scalar or a new array as an active value, with its place."""
        if type(value) is np.ndarray:
            buffer = self.places[id(value)] = Buffer(value, self._forget)
            return value, buffer
        slot = Slot(_DTYPES[type(bare(value))])
        return Box(value, self, slot), slot

    def follows(self, value: Any) -> bool:
        """Whether a scalar or an array is active here or in an enclosing level."""
        if type(value) is Box:
            return not value.level.closed
        here = isinstance(value, np.ndarray) and self.place_of(value) is not None
        return here or (self.outer is not None and self.outer.follows(value))

    # Keeping values for the sweeps

    def save(self, values: list[Any], skip: int | None = None) -> list[Any]:
        """Make the list's contents safe from later writes, in place."""
        for position, value in enumerate(values):
            kind = type(value)
            if kind in ATOMS or position == skip:
                continue
            if kind is np.ndarray and value.nbytes > _COPY_AT_ONCE:
                self.readers.setdefault(id(root_of(value)), []).append((values, position))
            else:
                values[position] = self.snapshot(value)
        return values

    def snapshot(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return value.copy("K") if self.outer is None else self.below(np.copy, value)
        if kind is list:
            return self.save(value.copy())
        if kind is tuple:
            return tuple(map(self.snapshot, value))
        if kind is not Box and isinstance(value, tuple) and hasattr(kind, "_make"):
            return kind._make(map(self.snapshot, value))
        return value

    def before_write(self, array: Any) -> None:
        """Give copies to the steps that saved a part of this array's buffer."""
        if self.readers:
            self._detach(self.readers.pop(id(root_of(array)), []))

    def is_saved(self, array: Any) -> bool:
        return id(root_of(array)) in self.readers

    def detach_all(self) -> None:
        while self.readers:
            self._detach(self.readers.popitem()[1])

    def _detach(self, readers: list[tuple[list[Any], int]]) -> None:
        copies: dict[int, tuple[Any, Any]] = {}
        for values, position in readers:
            array = values[position]
            if id(array) not in copies:
                copies[id(array)] = array, self.snapshot(array)
            values[position] = copies[id(array)][1]

    def hold(self, holder: Any) -> None:
        self.holders[id(holder)] = holder

    # Lost derivatives

    def leak(self, cause: str) -> None:
        """Note a loss that no value can be blamed for, unless a running compiled call claims it."""
        if not self.closed:
            self.leaks.append(Loss(cause))

    def poison(self, value: Any, loss: Loss, spare_views: bool = False) -> Any:
        """The value, marked as depending on the inputs in an unknown way.

        With `spare_views`, a view of an active array keeps the same view of its shadow.
        """
        seen = bare(value)
        kind = type(seen)
        if (
            seen is None
            or seen is NotImplemented
            or isinstance(seen, (bool, np.bool_, type, np.dtype))
        ):
            return value
        if isinstance(seen, np.ndarray):
            if not spare_views or self.place_of(seen) is None:
                self._poison_array(seen, loss)
            return value
        if isinstance(seen, io.IOBase):
            self.tainted[id(seen)] = seen, loss
            return value
        if kind is list or isinstance(seen, tuple):
            items = [self.poison(item, loss, spare_views) for item in seen]
            return getattr(kind, "_make", list if kind is list else tuple)(items)
        if kind is dict:
            return {key: self.poison(item, loss, spare_views) for key, item in seen.items()}
        if type(value) is Box and value.level is self:
            value = value.value
        if not is_inexact(seen):
            self.last_boxed = loss
            return Box(value, self, loss)
        box, slot = self.activate(value)
        self.lose(slot, loss)
        return box

    def _poison_array(self, array: Any, loss: Loss) -> None:
        if array.dtype.kind == "b":
            return
        buffer = self.buffer_of(array)
        buffer.written = True
        place = self.place_of(array)
        if buffer.dtype.kind in "fc" and isinstance(place, (Buffer, View)):
            self.lose(place, loss)
        else:
            buffer.loss = loss

    def lose(self, place: Slot | Buffer | View, loss: Loss) -> None:
        self.lossy = True
        self.tape.append(Lost(place, loss))


def _same_reals(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    return a == b or (a.kind in "fc" and b.kind in "fc" and np.finfo(a).dtype == np.finfo(b).dtype)
