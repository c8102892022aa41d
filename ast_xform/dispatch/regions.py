"""A region of native code, as one step of the tape."""

from __future__ import annotations

import itertools
import operator as op
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ast_xform.dispatch.tape.boxes import Run, bare, call, is_inexact
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.operands import Operands
from ast_xform.dispatch.tape.steps import Elementwise, conjugate


class Sweep(NamedTuple):
    """A derivative of some outputs by some inputs. `native` gives None if it cannot be had."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    native: Callable[..., Any]
    general: Callable[..., Any]

    def __call__(self, run: Run, *args: Any) -> Any:
        found = self.native(*args) if run is op.call else None
        return run(self.general, *args) if found is None else found

    def merged(self, chosen: Any, others: Any) -> list[Any]:
        """All the outputs, in order."""
        sources = iter(others), iter(chosen)
        return [next(sources[k in self.outputs]) for k in range(len(chosen) + len(others))]


class Flat(Protocol):
    """A pure function of numbers and arrays, whose last outputs replace its `written` inputs."""

    written: list[int]

    def value(self, *inputs: Any) -> Any: ...
    def varying(self, active: tuple[int, ...]) -> tuple[int, ...]: ...
    def is_real_scalar(self, output: int) -> bool: ...
    def sweep(self, kind: str, active: tuple[int, ...]) -> Sweep: ...


def call_region(level: Level, flat: Flat, inputs: list[Any]) -> list[Any] | None:
    """The outputs, with their derivatives recorded; or None, and nothing has happened."""
    operands = Operands(level, inputs)
    values, places = operands.values, operands.places
    is_nested = level.outer is not None and any(map(level.follows, inputs))
    if operands.loss or is_nested or any(bare(value) is not value for value in values):
        return None
    active = tuple(k for k, place in enumerate(places) if place is not None)
    varying = flat.varying(active)
    if not varying:
        apply = _constant
    elif level.streaming and not level.lossy:
        apply = _pushed
    elif len(varying) == 1 and flat.is_real_scalar(varying[0]) and _are_real(places):
        apply = _with_gradient
    else:
        apply = _recorded
    if (outputs := apply(level, flat, active, values, places)) is None:
        return None
    for position, k in enumerate(flat.written, len(outputs) - len(flat.written)):
        call(op.setitem, inputs[k], ..., outputs[position])
        outputs[position] = inputs[k]
    every = [*outputs, *inputs]
    return [every[value.position] if type(value) is _Twin else value for value in outputs]


def _are_real(places: list[Any]) -> bool:
    return all(place is None or place.dtype.kind == "f" for place in places)


class _Twin(NamedTuple):
    """Stands for an output that is the same array as a later one, or as an input."""

    position: int  # among the outputs, followed by the inputs


def _own(outputs: Any, inputs: list[Any]) -> list[Any] | None:
    """The outputs, each the owner of its memory; or None if one is a view of something else."""
    if outputs is None:
        return None
    every, own = [*outputs, *inputs], list(outputs)
    arrays = [k for k, value in enumerate(every) if type(value) is np.ndarray]
    for k, later in itertools.combinations(arrays, 2):
        a, b = every[k], every[later]
        if k >= len(own):
            break
        if a is b:
            own[k] = _Twin(later)
        elif not (a.base is b.base is None) and np.may_share_memory(a, b):
            return None
    return [v.copy() if type(v) is np.ndarray and v.base is not None else v for v in own]


def _activate(level: Level, outputs: list[Any], varying: tuple[int, ...]) -> dict[int, Any]:
    places = {}
    for k in varying:
        if is_inexact(outputs[k]):
            outputs[k], places[k] = level.activate(outputs[k])
    return places


def _dense(d: Any, like: Any) -> Any:
    """A derivative in one class and layout, so that one kernel serves every sweep."""
    if d is None:
        return np.zeros(np.shape(like), np.result_type(like, 1.0))[()]
    return d.copy() if type(d) is np.ndarray and not d.flags.c_contiguous else d


def _constant(level: Level, flat: Flat, active: Any, values: list[Any], places: Any) -> Any:
    return _own(flat.value(*values), values)


def _pushed(level: Level, flat: Flat, active: Any, values: list[Any], places: Any) -> Any:
    """The tangents are known, so one kernel gives both them and the values."""
    level.catch_up()
    sweep = flat.sweep("pushforward", active)
    tangents = [_dense(places[k] and places[k].read(op.call), values[k]) for k in sweep.inputs]
    if (found := sweep.native(*values, *tangents)) is None:
        return None
    if (outputs := _own(sweep.merged(*found[0]), values)) is not None:
        results = _activate(level, outputs, sweep.outputs)
        for k, d in zip(sweep.outputs, found[1]):
            if k in results:
                results[k].add(op.call, d)
    return outputs


class _Scaled(Elementwise):
    """The cotangent of a loss is usually one, which saves a pass over each gradient."""

    __slots__ = ()

    @staticmethod
    def scale(run: Run, d: Any, partial: Any) -> Any:
        return partial if type(d) is np.float64 and d == 1 else Elementwise.scale(run, d, partial)


def _with_gradient(level: Level, flat: Flat, active: Any, values: list[Any], places: Any) -> Any:
    """One kernel gives a scalar and its gradient, which the sweeps have only to scale."""
    sweep = flat.sweep("gradient", active)
    if (found := sweep.native(*values)) is None:
        return None
    (value, others), gradients = found
    if (outputs := _own(sweep.merged([value], others), values)) is not None:
        partials = [d for k, d in zip(sweep.inputs, gradients) if k in active]
        for place in _activate(level, outputs, sweep.outputs).values():
            level.record(_Scaled(place, [places[k] for k in active], partials))
    return outputs


def _recorded(level: Level, flat: Flat, active: Any, values: list[Any], places: Any) -> Any:
    if (outputs := _own(found := flat.value(*values), values)) is not None:
        blanks = [(np.shape(value), np.result_type(value, 1.0)) for value in found]
        results = _activate(level, outputs, flat.varying(active))
        sources = {k: places[k] for k in active}
        level.record(_Recomputed(flat, level.save(values.copy()), sources, results, blanks))
    return outputs


class _Recomputed:
    """Each sweep runs the region again, from the inputs that it had."""

    def __init__(
        self,
        flat: Flat,
        values: list[Any],
        inputs: dict[int, Any],
        outputs: dict[int, Any],
        blanks: list[tuple[Any, Any]],
    ) -> None:
        self.flat, self.values, self.blanks = flat, values, blanks
        self.inputs, self.outputs = inputs, outputs

    def clear(self) -> None:
        for place in self.outputs.values():
            place.clear()

    def forward(self, run: Run) -> None:
        found = {k: place.read(run) for k, place in self.inputs.items()}
        if all(d is None for d in found.values()):
            return
        sweep = self.flat.sweep("pushforward", tuple(self.inputs))
        tangents = [_dense(found.get(k), self.values[k]) for k in sweep.inputs]
        for k, d in zip(sweep.outputs, sweep(run, *self.values, *tangents)[1]):
            if k in self.outputs:
                self.outputs[k].add(run, d)

    def backward(self, run: Run) -> None:
        found = {k: conjugate(run, place.take(run)) for k, place in self.outputs.items()}
        if all(d is None for d in found.values()):
            return
        sweep = self.flat.sweep("pullback", tuple(self.inputs))
        seeds = [
            np.zeros(*self.blanks[k])[()] if found.get(k) is None else _dense(found[k], None)
            for k in sweep.outputs
        ]
        for k, d in zip(sweep.inputs, sweep(run, *self.values, tuple(seeds))):
            if k in self.inputs:
                self.inputs[k].add(run, conjugate(run, d))
