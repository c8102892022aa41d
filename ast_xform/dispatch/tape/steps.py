"""The steps of a tape. Each is a linear map that can be applied or transposed."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch.tape.boxes import Run, bare, is_inexact
from ast_xform.dispatch.tape.places import Buffer, Place, Slot, View
from ast_xform.runtime.arithmetic import add_at, chain, has_nan, last_writes

_FLOAT64 = np.dtype(np.float64)


def numpy_integer(value: int) -> Any:
    return np.int64(value) if -(2**62) < value < 2**62 else np.float64(value)


_AS_NUMPY: dict[type, Any] = {int: numpy_integer, float: np.float64, np.float64: op.pos}


def conjugate(run: Run, value: Any) -> Any:
    """Convert between a cotangent as rules see it and as places keep it."""
    if type(value) is np.ndarray:
        return run(np.conjugate, value) if value.dtype.kind == "c" else value
    return run(np.conjugate, value) if isinstance(value, (complex, np.complexfloating)) else value


def _scale(run: Run, d: Any, partial: Any) -> Any:
    kind = type(partial)
    if kind is int:
        return d if partial == 1 else run(op.mul, d, partial)
    if run is op.call and (
        kind is np.float64 or (kind is np.ndarray and partial.dtype.kind == "f")
    ):
        product = d * partial
        # Only a NaN needs the care that `chain` takes.
        if not (has_nan(product) if type(product) is np.ndarray else product != product):
            return product
    seen = bare(partial)
    if type(seen) in (bool, np.bool_) or (type(seen) is np.ndarray and seen.dtype.kind == "b"):
        return run(np.where, partial, d, 0)
    return run(chain, d, partial)


class Elementwise:
    """`output = sum(partial * input)`."""

    __slots__ = ("inputs", "output", "partials")
    scale = staticmethod(_scale)

    def __init__(self, output: Place, inputs: list[Place], partials: list[Any]) -> None:
        self.output, self.inputs, self.partials = output, inputs, partials

    def clear(self) -> None:
        self.output.clear()

    def forward(self, run: Run) -> None:
        for place, partial in zip(self.inputs, self.partials):
            if (d := place.read(run)) is not None:
                self.output.add(run, self.scale(run, d, partial))

    def backward(self, run: Run) -> None:
        if (d := self.output.take(run)) is not None:
            for place, partial in zip(self.inputs, self.partials):
                if type(partial) is not int:
                    partial = conjugate(run, partial)
                place.add(run, self.scale(run, d, partial))


class Choice(Elementwise):
    """What is not chosen gets nothing, even of a derivative that is not finite."""

    __slots__ = ()

    @staticmethod
    def scale(run: Run, d: Any, partial: Any) -> Any:
        return run(chain, partial, d) if is_inexact(bare(partial)) else _scale(run, d, partial)


class Scalar(Slot):
    """`Elementwise` for plain real scalars, which is also its result's slot.

    The operands cannot change, so the rule runs only when a sweep needs it.
    """

    __slots__ = ("inputs", "rule", "values", "y")

    def __init__(self, rule: Any, inputs: Any, y: float, values: list[Any]) -> None:
        self.d, self.dtype = None, _FLOAT64
        self.rule, self.inputs, self.y, self.values = rule, inputs, y, values

    def _partials(self) -> Any:
        values = [_AS_NUMPY[type(value)](value) for value in self.values]
        partials = self.rule(np.float64(self.y), *values)
        return partials if type(partials) is tuple else (partials,)

    def forward(self, run: Run) -> None:
        for slot, partial in zip(self.inputs, self._partials()):
            if slot is not None and slot.d is not None and partial is not None:
                self.add(run, _scale(run, slot.d, partial))

    def backward(self, run: Run) -> None:
        d, self.d = self.d, None
        if d is not None:
            for slot, partial in zip(self.inputs, self._partials()):
                if slot is not None and partial is not None:
                    slot.add(run, _scale(run, d, partial))


class Load:
    """`output = source[index]`, where the result is a scalar or a copy."""

    __slots__ = ("index", "output", "source")

    def __init__(self, output: Place, source: Buffer | View, index: Any) -> None:
        self.output, self.source, self.index = output, source, index

    def clear(self) -> None:
        self.output.clear()

    def forward(self, run: Run) -> None:
        if self.source.buffer.d is not None:
            self.output.add(run, run(op.getitem, self.source.dense(run), self.index))

    def backward(self, run: Run) -> None:
        if (d := self.output.take(run)) is not None:
            if type(self.index) is int and run is op.call:
                self.source.dense(run)[self.index] += d
            else:
                run(add_at, self.source.dense(run), self.index, d)


class Store:
    """`target[index] = source`, or `add_at` of the same. An inactive source is None."""

    __slots__ = ("adds", "index", "source", "target")

    def __init__(self, target: Buffer | View, index: Any, source: Place | None, adds: bool) -> None:
        self.target, self.index, self.source, self.adds = target, index, source, adds

    def clear(self) -> None:
        self.target.clear()

    def _replaces_all(self) -> bool:
        whole = type(self.target) is Buffer and self.index is ... and not self.adds
        return whole and (self.source is None or self.source.shape == self.target.shape)

    def forward(self, run: Run) -> None:
        d = self.source and self.source.read(run)
        if self._replaces_all():
            self.target.clear()
            if d is not None:
                self.target.add(run, d)
        elif d is not None:
            if self.target.dtype.kind != "c" == bare(d).dtype.kind:
                d = run(getattr, d, "real")
            run(add_at if self.adds else op.setitem, self.target.dense(run), self.index, d)
        elif self.target.buffer.d is not None and not self.adds:
            run(op.setitem, self.target.dense(run), self.index, 0)

    def backward(self, run: Run) -> None:
        if self.target.buffer.d is None:
            return
        d = self.target.take(run) if self._replaces_all() else self._take_part(run)
        if self.source is not None:
            self.source.add(run, d)

    def _take_part(self, run: Run) -> Any:
        shadow, index = self.target.dense(run), self.index
        d = None if self.source is None else run(op.getitem, shadow, index)
        if type(d) is np.ndarray:
            if not self.adds and _may_repeat(index):
                d = run(np.where, last_writes(shadow.shape, index), d, 0)
            elif d.base is not None:
                d = run(np.copy, d)
        if not self.adds:
            run(op.setitem, shadow, index, 0)
        return d


def _may_repeat(index: Any) -> bool:
    items = index if type(index) is tuple else (index,)
    sequences = [item for item in items if isinstance(item, (np.ndarray, list, tuple))]
    return any(np.asarray(item).dtype.kind != "b" for item in sequences)


class Hook:
    """Replaces a cotangent with what `edit` makes of it."""

    def __init__(self, place: Place, edit: Callable[[Any], Any]) -> None:
        self.place, self.edit = place, edit

    def clear(self) -> None:
        self.place.clear()

    def forward(self, run: Run) -> None:
        """Tangents pass unchanged."""

    def backward(self, run: Run) -> None:
        d = self.place.take(run)
        d = np.zeros(self.place.shape, self.place.dtype) if d is None else run(np.array, d)
        d = d if self.place.shape else run(op.getitem, d, ())
        self.place.add(run, conjugate(run, run(self.edit, conjugate(run, d))))
