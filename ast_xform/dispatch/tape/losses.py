"""Where and why a derivative was lost, and the step that refuses to carry one back there."""

from __future__ import annotations

import sys
import types
from itertools import islice
from typing import Any

import numpy as np

from ast_xform.dispatch.owners import is_library, is_own
from ast_xform.dispatch.tape.boxes import Run, bare, state
from ast_xform.dispatch.tape.places import Place
from ast_xform.errors import NoDerivativeError, Origin

_STOP = "If it should count as a constant, pass it through ax.stop_gradient() first."


def _is_plumbing(frame: types.FrameType) -> bool:
    is_entry = frame.f_code.co_filename.startswith("<ast_xform entry")
    return is_entry or is_own(frame.f_globals) or is_library(frame.f_globals)


class Loss:
    """A dependency whose derivative is unknown. It is an error only if it reaches the result."""

    def __init__(self, cause: str, advice: str = "") -> None:
        self.cause = cause
        self.advice = advice or (
            "Move that step into a function and give it a rule with @ax.elementwise, @ax.adjoint "
            "or @ax.definition."
        )
        frame: Any = sys._getframe(1)
        while frame.f_back and _is_plumbing(frame):
            frame = frame.f_back
        self._code: types.CodeType = frame.f_code
        self._instruction: int = frame.f_lasti

    def error(self) -> NoDerivativeError:
        code = self._code
        positions = islice(code.co_positions(), self._instruction // 2, None)
        line, end_line, column, end_column = next(positions)
        line = line or code.co_firstlineno
        origin = Origin(code.co_filename, code.co_name, line, column or 0, end_line, end_column)
        advice = f"The result depends on a value that passes through here.\n{self.advice}\n{_STOP}"
        return NoDerivativeError(self.cause, origin, advice)


def no_rule(fn: Any) -> Loss:
    name = getattr(fn, "__qualname__", None) or getattr(fn, "__name__", type(fn).__name__)
    if name.startswith("pybind11"):  # which qualifies names with details of its build
        name = fn.__name__
    module = getattr(fn, "__module__", None)
    full = name if module in (None, "builtins", "__main__") else f"{module}.{name}"
    advice = (
        f"Add a rule with @ax.elementwise({name}), @ax.adjoint({name}) or @ax.definition({name})."
    )
    return Loss(f"no rule for {full}", advice)


class Lost:
    """The step that made a poisoned value."""

    def __init__(self, place: Place, loss: Loss) -> None:
        self.place, self.loss = place, loss

    def clear(self) -> None:
        self.place.clear()

    def forward(self, run: Run) -> None:
        """Leave the tangent alone: a backward sweep finds out whether it matters."""

    def backward(self, run: Run) -> None:
        d = self.place.take(run)
        if d is None:
            return
        # A cotangent that is zero here may still have a derivative of its own.
        if np.any(bare(d)) or (state.level is not None and state.level.follows(d)):
            raise self.loss.error()
