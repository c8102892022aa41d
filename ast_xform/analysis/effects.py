"""What an operation does besides computing its result."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Var, typed
from ast_xform.core.indexing import is_advanced
from ast_xform.core.types import Scalar, always_broadcast

_DIVISIONS = (op.truediv, op.floordiv, op.mod)
_PARTIAL = (op.pow, op.lshift, op.rshift)
_TOTAL_BUILTINS = (abs, bool, float)


def may_be_python(operand: Any) -> bool:
    """Whether an operand may be a Python number, whose arithmetic raises where NumPy's warns."""
    if isinstance(operand, Var):
        return isinstance(operand.type, Scalar) and operand.type.python is not False
    return not isinstance(operand, np.generic)


def raises_on_values(operation: Op) -> bool:
    """Whether an elementwise operation raises for some values, as `math.log` does."""
    fn, args = operation.fn, operation.args
    if operation.derived:
        return False
    if fn in _DIVISIONS:
        return all(map(may_be_python, args)) and (isinstance(args[1], Var) or args[1] == 0)
    if fn in (op.pow, np.power) and operation.target.type.dtype.kind in "iu":
        return isinstance(args[1], Var) or args[1] < 0
    if fn in _PARTIAL:
        return all(map(may_be_python, args))
    from_python = getattr(fn, "__module__", None) in ("math", "builtins")
    return from_python and fn not in _TOTAL_BUILTINS


def may_raise(operation: Op) -> bool:
    if operation.derived:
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
    return operation.fn is not op.getitem or not is_advanced(typed(operation.args[1]))


def is_pure(operation: Op) -> bool:
    return not (operation.record.effect or operation.record.writes)
