"""Simplifications that hold for derivative arithmetic, which has no signed zeros to keep."""

from __future__ import annotations

import math
import operator as op
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.effects import may_be_python
from ast_xform.core.form import Var, typed
from ast_xform.core.intrinsics import select
from ast_xform.core.records import Record
from ast_xform.core.types import broadcast, is_inexact, is_number, numeric, same_shape
from ast_xform.runtime.arithmetic import cast, chain, unbroadcast

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def shape_of(value: Any) -> Any:
    return numeric(typed(value)).shape


def _is(value: Any, number: int) -> bool:
    return is_number(value) and bool(value == number)


def _is_real_number(value: Any) -> bool:
    return is_number(value) and np.isrealobj(value) and math.isfinite(value)


def _is_floating(value: Any) -> bool:
    return is_inexact(numeric(typed(value)))


def narrow(s: Specialiser, value: Any) -> tuple[Any, Any]:
    """The value before it was broadcast, and the shape that it was broadcast to, if it was."""
    made = s.definitions.get(value) if isinstance(value, Var) else None
    if made and made.derived and made.fn is np.broadcast_to:
        return made.args[0], made.args[1]
    return value, None


def simplified(s: Specialiser, record: Record, args: tuple[Any, ...]) -> Any:
    """A cheaper way to the result of a call, or None."""
    fn = record.fn
    if fn in (np.broadcast_to, unbroadcast, np.reshape) and isinstance(args[1], tuple):
        wanted = [n if type(n) is int else n.type.size for n in args[1]]
        return args[0] if None not in wanted and same_shape(shape_of(args[0]), (*wanted,)) else None
    if fn in (cast, np.copy):  # these are how a rule asks for memory of its own
        return None
    if not record.elementwise or not any(isinstance(arg, Var) for arg in args):
        return None
    if any(narrow(s, arg)[1] for arg in args):
        return _before_broadcasting(s, fn, args)
    if fn is np.where and not any(isinstance(arg, Var) and arg.is_array for arg in args):
        return s.call(select, *args)
    if fn is np.not_equal and args[1] is False and args[0].type.dtype == bool:
        return args[0]
    if fn is np.logical_not and not shape_of(args[0]):
        return s.call(op.not_, *args)
    return _arithmetic(s, fn, *args) if len(args) == 2 else None


def _before_broadcasting(s: Specialiser, fn: Any, args: tuple[Any, ...]) -> Any:
    """Compute on the small operands, and broadcast afterwards if that is still needed."""
    operands = [narrow(s, arg) for arg in args]
    whole = broadcast([shape_of(arg) for arg in args if isinstance(arg, Var)])
    for arg, (_, shape) in zip(args, operands, strict=True):
        if shape and same_shape(shape_of(arg), whole):
            value = s.call(fn, *[small for small, _ in operands])
            return (
                value
                if same_shape(shape_of(value), whole)
                else s.call(np.broadcast_to, value, shape)
            )
    return None


def _arithmetic(s: Specialiser, fn: Any, a: Any, b: Any) -> Any:
    if fn is chain:
        if _is(a, 0):
            return s.call(np.broadcast_to, 0.0, s.shape(b)) if shape_of(b) else 0.0
        return s.call(op.mul, a, b) if is_number(a) or _is_real_number(b) else None
    if fn is op.mul:
        number, other = (a, b) if is_number(a) else (b, a)
        if _is_floating(other) and (_is(number, 1) or _is(number, -1)):
            return other if number == 1 else s.call(op.neg, other)
    if fn in (op.add, op.sub) and _is(b, 0) and _is_floating(a):
        return a
    if fn is op.add and _is(a, 0) and _is_floating(b):
        return b
    if fn is op.pow and _is_floating(a) and (_is(b, 0) or _is(b, 1) or _is(b, 2)):
        return (1.0, a)[int(b)] if b < 2 else s.call(op.mul, a, a)
    if fn in (op.truediv, op.floordiv, op.mod, op.pow) and not s.native:
        # Python's floats raise where NumPy's give inf or NaN.
        harmless = fn is not op.pow and is_number(b) and b != 0
        inexact = fn is op.truediv or _is_floating(a) or _is_floating(b)
        if may_be_python(a) and may_be_python(b) and inexact and not harmless:
            if isinstance(b, Var):
                return s.call(fn, a, s.call(cast, b, _wide(b)))
            return s.call(fn, s.call(cast, a, _wide(a)), b)
    return None


def _wide(value: Var) -> type:
    return value.type.dtype.type if is_inexact(value.type) else np.float64
