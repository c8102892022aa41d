"""What a definition needs to let a solver run on constants, and then attach derivatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch.tape.boxes import bare, call, quietly, state
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.reach import Survey
from ast_xform.runtime.arithmetic import stop_gradient

_ROUGHEST, _TINY = 0.02, 1e-6  # how far a root may be off, relatively and absolutely
_HALVINGS = 24
_CONVERGE = "Give it a better start or more steps: only a root has the derivative of one."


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
    size = np.max(np.abs(bare(root)), initial=0)
    for order in range(running_orders()):
        excess = call(residual, root)
        if not order:
            step = np.abs(bare(call(divide, call(stop_gradient, excess))))
            is_far = np.any(step > _ROUGHEST * size + _TINY)
        root = call(operator.sub, root, call(divide, variation(excess)))
    level = state.level
    while level is not None and is_far:
        root = level.poison(root, Loss("the solver has stopped short of a root", _CONVERGE))
        level = level.outer
    return root


def has_decided() -> bool:
    """Whether an active value has been compared or rounded since this was last asked."""
    found, state.has_decided = state.has_decided, False
    return found


def jumps(fn: Callable[[float], Any]) -> bool:
    """Whether a function of a number has a discontinuity between 0 and 1 that dominates it."""

    def search(fn: Callable[[float], Any]) -> bool:
        ends = [(0.0, fn(0.0)), (1.0, fn(1.0))]
        whole = np.abs(ends[1][1] - ends[0][1])
        matters = whole > 1e-9 * np.max(np.abs([value for _, value in ends]))
        for _ in range(_HALVINGS if np.any(matters) else 0):
            middle = (at := (ends[0][0] + ends[1][0]) / 2), fn(at)
            shares = [np.max(np.extract(matters, np.abs(middle[1] - y) / whole)) for _, y in ends]
            if not max(shares) > 0.2:
                return False
            ends[int(np.argmin(shares))] = middle
        return bool(np.any(matters))

    return quietly(unfollowed, search, fn)


def variation(value: Any) -> Any:
    """Zero, with the derivatives of `value`."""
    return call(np.subtract, value, call(stop_gradient, value))
