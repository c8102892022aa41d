"""What an operation does besides computing its result."""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Var, identity, typed
from ast_xform.core.indexing import is_advanced
from ast_xform.core.types import Scalar, always_broadcast, numeric
from ast_xform.runtime.arithmetic import extent
from ast_xform.runtime.pairs import component

_DIVISIONS = (op.truediv, op.floordiv, op.mod)
_PARTIAL = (op.pow, op.lshift, op.rshift)
_ALIASING = (identity, op.getitem, np.transpose, np.broadcast_to, component)
_SHAPE_READERS = (extent, np.empty_like, np.zeros_like, np.ones_like)
_TOTAL_BUILTINS = (abs, bool, float)
_TOTAL_MATH = {
    *("asinh", "atan", "atan2", "cbrt", "copysign", "erf", "erfc", "fabs", "tanh"),
    *("isfinite", "isinf", "isnan"),
}
# The operands that these do not refuse, for a check that leaves an unread result uncomputed.
DOMAINS: dict[Any, tuple[float, float]] = {
    **dict.fromkeys((math.log, math.log2, math.log10), (math.ulp(0.0), math.inf)),
    math.log1p: (math.nextafter(-1.0, 0.0), math.inf),
    math.sqrt: (0.0, math.inf),
    math.exp: (-math.inf, 709.78),
}


def may_be_python(operand: Any) -> bool:
    """Whether an operand may be a Python number, whose arithmetic raises where NumPy's warns."""
    if isinstance(operand, Var):
        return isinstance(operand.type, Scalar) and operand.type.python is not False
    return not isinstance(operand, np.generic)


def _is_nonzero(operand: Any) -> bool:
    if not isinstance(operand, Var):
        return bool(operand != 0)
    size = getattr(numeric(operand.type), "size", None)
    return bool(size and size.least is not None and size.least > 0)


def raises_on_values(operation: Op) -> bool:
    """Whether an elementwise operation raises for some values, as `math.log` does."""
    fn, args = operation.fn, operation.args
    if operation.is_unchecked:
        return False
    if fn in _DIVISIONS:
        return all(map(may_be_python, args)) and not _is_nonzero(args[1])
    if fn in (op.pow, np.power) and operation.target.type.dtype.kind in "iu":
        return isinstance(args[1], Var) or args[1] < 0
    if fn in _PARTIAL:
        return all(map(may_be_python, args))
    from_python = getattr(fn, "__module__", None) in ("math", "builtins")
    return from_python and fn not in _TOTAL_BUILTINS and fn.__name__ not in _TOTAL_MATH


def may_raise(operation: Op) -> bool:
    if operation.is_unchecked:
        return False
    if operation.record.elementwise:
        shapes = [var.type.shape for var in operation.reads]
        return raises_on_values(operation) or not always_broadcast(shapes)
    safe = operation.record.safe
    return not (safe and safe(*typed(operation.args), **typed(dict(operation.keywords))))


def is_view(operation: Op) -> bool:
    """Whether the result is an array that may share the first operand's memory."""
    if not (operation.record.view and operation.targets and operation.target.is_array):
        return False
    if callable(operation.record.view):
        return bool(operation.record.view(*typed(operation.args), **operation.keywords))
    return operation.fn is not op.getitem or not is_advanced(typed(operation.args[1]))


def is_alias(operation: Op) -> bool:
    """Whether the result is certainly a view, so that no element is read to make it."""
    return is_view(operation) and operation.fn in _ALIASING


def reads_shape_only(operation: Op) -> bool:
    return operation.fn in _SHAPE_READERS


def is_pure(operation: Op) -> bool:
    return not (operation.record.effect or operation.record.writes)
