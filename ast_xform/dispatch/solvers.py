"""What a definition needs to let a solver run on constants, and then attach derivatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch.boxes import call, state
from ast_xform.dispatch.reach import Survey
from ast_xform.runtime.arithmetic import stop_gradient


def unfollowed(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a solver as it is. Its arguments, and the results of its callbacks, are constants."""
    level = state.level
    if level is None:
        return solver(*args, **kwargs)

    def constant(value: Any) -> Any:
        if not callable(value):
            return level.run(stop_gradient, value)
        return lambda *point: level.run(stop_gradient, level.run(value, *point))

    given, options = list(map(constant, args)), {k: constant(v) for k, v in kwargs.items()}
    state.level = None
    try:
        return solver(*given, **options)
    finally:
        state.level = level


def running_orders() -> int:
    """How many derivatives are being taken, each of the one inside it."""
    count, level = 0, state.level
    while level is not None:
        count, level = count + 1, level.outer
    return count


def varies(value: Any) -> bool:
    """Whether a scalar or an array is active in any of them."""
    return state.level is not None and state.level.follows(value)


def holds_variation(holder: Any) -> bool:
    """Whether an object can reach such a value."""
    level = state.level
    while level is not None and not Survey(level, [holder]).active:
        level = level.outer
    return level is not None


def tracking(root: Any, residual: Callable[[Any], Any], divide: Callable[[Any], Any]) -> Any:
    """Each Newton step from the root leaves its value alone, and makes one more order right."""
    for _ in range(running_orders()):
        root = call(operator.sub, root, call(divide, variation(call(residual, root))))
    return root


def variation(value: Any) -> Any:
    """Zero, with the derivatives of `value`."""
    return call(np.subtract, value, call(stop_gradient, value))
