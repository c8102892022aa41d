"""One run of a function under a new level, and the sweeps that give its derivatives."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch.calls import callee
from ast_xform.dispatch.operations.methods import item
from ast_xform.dispatch.operations.objects import Named
from ast_xform.dispatch.tape.boxes import Box, Run, bare, is_inexact, quietly, state
from ast_xform.dispatch.tape.level import Level, runner
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.places import Buffer, Place, zeros
from ast_xform.dispatch.tape.reach import Release, Survey
from ast_xform.dispatch.tape.steps import conjugate
from ast_xform.dispatch.tape.trees import is_numeric, leaves, map_leaves, with_leaves


class Trace:
    """Runs `fn(*primals)` with copies of the numeric leaves of `primals` active.

    Derivatives go in as a list with an item for each leaf, where None is zero, and come out as
    structures. Given `tangents`, the trace keeps no tape and serves only for one `push`. Unless it
    is `lasting`, it must be swept before the caller writes to any array.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        primals: tuple[Any, ...],
        tangents: list[Any] | None = None,
        *,
        has_aux: bool = False,
        lasting: bool = False,
    ) -> None:
        level = self._level = Level(callee, streaming=tangents is not None)
        self._lock, self._is_clean = threading.RLock(), True
        self._inputs: list[Any] = []
        self.loss: Loss | None = None  # set if a leaf of the result is poisoned and not floating
        self._models = leaves(primals)
        copies = list(map(self._activate, self._models))
        self._primals = with_leaves(primals, self._models) if lasting else primals
        self.arguments = list(zip(self._models, copies, self._inputs))
        if tangents is not None:
            self._seed(level.below, self._inputs, tangents)
        release, self.aux = Release(level), None
        try:
            result = level.run(fn, *with_leaves(primals, copies))
            if has_aux:
                result, self.aux = result[0], release(result[1])
            self.outputs = [self._place_of(leaf) for leaf in leaves(result)]
            self.value = release(map_leaves(lambda leaf: leaf, result))
            if lasting:
                level.detach_all()
        except BaseException as error:
            release(error)
            # Compiled code has checked the type of an object that a box stands in for.
            if level.last_boxed and isinstance(error, TypeError) and Box.__name__ in str(error):
                raise level.last_boxed.error() from error
            raise
        finally:
            _end(level, release)
        if level.leaks:
            raise level.leaks[0].error()
        if level.has_open_matches and not level.streaming:
            self._sweep(self._probe, None)

    def _activate(self, leaf: Any) -> Any:
        if not is_numeric(leaf):
            self._inputs.append(None)
            return leaf
        seen, run = bare(leaf), self._level.below
        if isinstance(seen, np.ndarray):
            value = run(np.array, leaf, seen.dtype if seen.dtype.kind in "fc" else float)
        else:
            value = leaf if is_inexact(seen) else run(_floating_type(seen), leaf)
        value, place = self._level.activate(value)
        self._inputs.append(place)
        return value

    def _place_of(self, leaf: Any) -> Place | None:
        level, place = self._level, None
        if type(leaf) is Box:
            place = leaf.place if leaf.level is level else None
        elif isinstance(leaf, np.ndarray):
            place = level.place_of(leaf)
        if place is None and Survey(level, [leaf]).active:
            cause = f"the result holds active values inside a {type(leaf).__name__}"
            place = Loss(cause, "Return arrays and floats, in tuples, lists, dicts or dataclasses.")
        if type(place) is Loss:
            self.loss = place
            return None
        return place

    def _sweep(self, direction: Callable[[Run, Any], Any], seeds: Any) -> Any:
        if self.loss is not None:
            raise self.loss.error()
        with self._lock:
            if not self._is_clean:
                self._clear()
            self._is_clean = False
            return quietly(direction, runner(state.level), seeds)

    def _clear(self) -> None:
        for part in (*self._level.tape, *self._inputs, *self.outputs):
            if part is not None:
                part.clear()

    def _seed(self, run: Run, places: list[Any], seeds: list[Any]) -> None:
        for place, seed in zip(places, seeds, strict=True):
            if place is not None and seed is not None:
                place.add(run, run(np.array, seed) if isinstance(seed, np.ndarray) else seed)

    def pull(self, cotangents: list[Any]) -> tuple[Any, ...]:
        """The cotangent of each primal."""
        return with_leaves(self._primals, self._sweep(self._backward, cotangents))

    def push(self, tangents: list[Any] | None = None) -> Any:
        """The tangent of the result. A trace that was given tangents takes none here."""
        return with_leaves(self.value, self._sweep(self._forward, tangents))

    def _backward(self, run: Run, cotangents: list[Any]) -> list[Any]:
        self._seed(run, self.outputs, [conjugate(run, seed) for seed in cotangents])
        for step in reversed(self._level.tape):
            step.backward(run)
        found = []
        for place, model in zip(self._inputs, self._models):
            is_own = type(place) is Buffer and place.flat is not None
            d = place and conjugate(run, place.take(run))
            found.append(place and _as_leaf(run, d, place, model, is_own))
        return found

    def _forward(self, run: Run, tangents: list[Any] | None) -> list[Any]:
        if tangents is not None:
            self._seed(run, self._inputs, tangents)
        for step in self._level.tape:
            step.forward(run)
        found = [
            _as_leaf(run, place and place.read(run), place, leaf) if is_numeric(leaf) else None
            for place, leaf in zip(self.outputs, leaves(self.value))
        ]
        if self._level.lossy:
            self._refuse_losses(run)
        return found

    def _probe(self, run: Run, seeds: None) -> None:
        """Send random tangents along the tape, for the steps that compare them."""
        random = np.random.default_rng(0)
        for place in filter(None, self._inputs):
            place.add(run, random.uniform(1, 2, place.shape))
        for step in self._level.tape:
            step.forward(run)

    def _refuse_losses(self, run: Run) -> None:
        """Raise if poison reaches the result. Random weights cannot cancel on the way back."""
        self._clear()
        random = np.random.default_rng(0)
        for place in self.outputs:
            if place is not None:
                place.add(run, random.uniform(1, 2, place.shape) * (1 + 1j))
        for step in reversed(self._level.tape):
            step.backward(run)


def _floating_type(number: Any) -> type:
    if isinstance(number, np.generic):
        return np.float64
    return complex if isinstance(number, complex) else float


def _as_leaf(run: Run, d: Any, place: Place | None, model: Any, is_own: bool = False) -> Any:
    """A derivative with the type of the value that it belongs to, in memory of its own."""
    seen = bare(model)
    if d is None:
        dtype = np.result_type(seen) if is_inexact(seen) else float
        d, is_own = zeros(place) if place else np.zeros(np.shape(seen), dtype)[()], True
    if isinstance(seen, np.ndarray):
        return d if is_own and type(d) is np.ndarray else run(np.array, d)
    return d if isinstance(seen, np.generic) else item(d)


def _end(level: Level, release: Release) -> None:
    """Take the level's boxes out of everything that outlives it."""
    for reader in level.variables.values():
        release.variables(reader)
    for holder in level.holders.values():
        if type(holder) is not Named:
            release(holder)
        elif holder.name in vars(holder.holder):
            setattr(holder.holder, holder.name, release(vars(holder.holder)[holder.name]))
    if level.outer is not None:
        level.outer.holders |= level.holders
        level.outer.variables |= level.variables
    level.close()
