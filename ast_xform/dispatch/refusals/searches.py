"""Searches that move by comparing values, so that their arithmetic has the wrong derivative."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ast_xform.analysis.bisection import NEGLIGIBLE
from ast_xform.dispatch.operations.opaque import call_opaque
from ast_xform.dispatch.tape.boxes import Box, Run, bare, is_inexact, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.places import Slot
from ast_xform.dispatch.tape.reach import Survey

_SEARCH = "a search, such as a bisection, follows its inputs only through comparisons"
_ADVICE = "Find the root, or that of the slope, with scipy.optimize.brentq, which has a rule."


def bisected(value: Any, names: tuple[str, ...]) -> Any:
    """The next point or step of a bisection, in a loop that reads those variables."""
    frame, level = sys._getframe(1), state.level
    read = [frame.f_locals.get(name, frame.f_globals.get(name)) for name in names]
    while level is not None and not Survey(level, read.copy()).active:
        level = level.outer
    if level is None:
        return value
    loss = Loss(_SEARCH, _ADVICE)
    if type(value) in (tuple, list):
        return tuple(_searched(level, item, loss) for item in value)
    return _searched(level, value, loss)


def _searched(level: Level, value: Any, loss: Loss) -> Any:
    """A search among integers ends at an index, which is a true constant."""
    return level.poison(value, loss) if is_inexact(bare(value)) else value


def direct_search(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of SciPy's minimisers that move by comparing values."""
    return call_opaque(fn, args, kwargs, _SEARCH)


class _Iterate:
    """The step at which a solver takes its next point.

    Newton's steps and their kin wash out the derivative of a midpoint. If the root still rests on
    the midpoint of a wide bracket, the solver has been bisecting.
    """

    def __init__(self, slot: Slot, point: float, width: float) -> None:
        self.slot, self.point, self.width = slot, point, width
        self.loss = Loss(_SEARCH, _ADVICE) if width else None
        self.later: _Iterate | None = None
        self.scale = 0.0  # the last point that matters, times its cotangent

    def clear(self) -> None:
        """It holds no derivative."""

    def forward(self, run: Run) -> None:
        """A backward sweep finds out whether it matters."""

    def backward(self, run: Run) -> None:
        weight = 0.0 if self.slot.d is None else abs(bare(self.slot.d))
        self.scale = (self.later and self.later.scale) or weight * max(abs(self.point), self.width)
        if self.loss and weight * self.width > NEGLIGIBLE * self.scale:
            raise self.loss.error()


def iterated(point: Any, ends: tuple[str, ...]) -> Any:
    """The next point of a solver that may bisect. It is the midpoint of those variables, if any."""
    frame, level = sys._getframe(1), state.level
    if type(point) is not Box or point.level is not level or not isinstance(point.place, Slot):
        return point
    width = abs(np.subtract(*[bare(frame.f_locals[end]) for end in ends])) if ends else 0.0
    step = _Iterate(point.place, bare(point), width)
    solver, earlier = level.memos.get((iterated, frame.f_code), (None, None))
    if solver is frame:
        earlier.later = step
    level.memos[iterated, frame.f_code] = frame, step
    level.lossy |= bool(ends)
    level.tape.append(step)
    return point
