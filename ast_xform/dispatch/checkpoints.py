"""Calls whose insides are computed again in the backward sweep, and so are not kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.dispatch.tape.boxes import ATOMS, Box, Run, bare, call, is_inexact, state
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.operands import Operands
from ast_xform.dispatch.tape.reach import Survey
from ast_xform.dispatch.tape.steps import conjugate
from ast_xform.dispatch.tape.trees import leaves, with_leaves
from ast_xform.dispatch.tracing import Trace

_PURE = "A checkpointed function must depend only on its arguments, and must not write to them."


def call_checkpointed(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    level = state.level
    if level is None or level.streaming:
        return call(fn, *args, **kwargs)
    operands = Operands(level, leaves((args, kwargs)))
    if not operands.active or operands.loss or Survey(level, [fn, *operands.others]).active:
        return call(fn, *args, **kwargs)  # what it captures may have changed by the second run

    values = level.save(operands.values.copy())
    step = _Recomputed(
        fn, with_leaves((args, kwargs), [None] * len(values)), values, operands.places
    )
    copies = [level.snapshot(value) for value in operands.values]
    result = level.below(step.run, copies)
    if not _same(copies, operands.values):
        raise Loss("a checkpointed function writes to an argument", _PURE).error()
    step.result = [level.snapshot(leaf) for leaf in leaves(result)]
    active = []
    for leaf in leaves(result):
        place = None
        if is_inexact(bare(leaf)):
            leaf, place = level.activate(level.snapshot(leaf))
        elif type(leaf) not in (*ATOMS, Box, np.ndarray):
            leaf = level.poison(leaf, step.loss)
        active.append(leaf)
        step.outputs.append(place)
    level.record(step)
    return with_leaves(result, active)


def _same(first: list[Any], second: list[Any]) -> bool:
    pairs = zip(map(bare, first), map(bare, second), strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs if is_inexact(a))


class _Recomputed:
    def __init__(self, fn: Any, layout: Any, values: list[Any], places: list[Any]) -> None:
        self.fn, self.layout, self.values = fn, layout, values
        self.inputs = {k: place for k, place in enumerate(places) if place is not None}
        self.outputs: list[Any] = []
        self.result: list[Any] = []
        self.loss = Loss("a checkpointed function does not give the same numbers again", _PURE)

    def run(self, values: list[Any]) -> Any:
        args, kwargs = with_leaves(self.layout, values)
        return call(self.fn, *args, **kwargs)

    def _trace(self) -> Trace:
        def again(*active: Any) -> Any:
            replaced = dict(zip(self.inputs, active))
            return self.run([replaced.get(k, value) for k, value in enumerate(self.values)])

        trace = Trace(again, tuple(self.values[k] for k in self.inputs))
        if not _same(leaves(trace.value), self.result):
            raise self.loss.error()
        return trace

    def clear(self) -> None:
        for place in filter(None, self.outputs):
            place.clear()

    def forward(self, run: Run) -> None:
        tangents = leaves(self._trace().push([p.read(run) for p in self.inputs.values()]))
        for place, d in zip(self.outputs, tangents):
            if place is not None:
                place.add(run, d)

    def backward(self, run: Run) -> None:
        seeds = [place and conjugate(run, place.take(run)) for place in self.outputs]
        if any(seed is not None for seed in seeds):
            for place, d in zip(self.inputs.values(), self._trace().pull(seeds)):
                place.add(run, conjugate(run, d))
