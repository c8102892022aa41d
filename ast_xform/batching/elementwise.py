"""Elementwise operations on a batch, with the meaning that they have on one member's numbers."""

from __future__ import annotations

import math
import operator as op
from collections.abc import Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.effects import raises_on_values
from ast_xform.core.form import Op, Var, typed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.core.types import sample
from ast_xform.runtime.arithmetic import cast, chain
from ast_xform.runtime.members import exactly, strictly, whole_numbers
from ast_xform.specialise.rewrites.simd.lanes import maths_form
from ast_xform.specialise.specialiser import Specialiser

# What stands for a function of scalars that does not take arrays, besides most of `math`.
ARRAY_FORMS: dict[Any, Any] = {
    select: np.where,
    op.not_: lambda x: ~x if x.dtype == bool else x == 0,
    op.truth: lambda x: x != 0 if x.dtype != bool else x,
    bool: lambda x: x != 0,
    float: lambda x: x if x.dtype == np.float64 else cast(x, np.float64),
    larger: lambda a, b: np.where(b > a, b, a),
    smaller: lambda a, b: np.where(b < a, b, a),
}
_ROUNDINGS = {round: np.rint, math.floor: np.floor, math.ceil: np.ceil}
_TO_INTEGER = (*_ROUNDINGS, int, math.trunc, op.index)
_UFUNCS = {
    op.add: np.add,
    op.sub: np.subtract,
    op.mul: np.multiply,
    op.pow: np.power,
    op.truediv: np.divide,
    op.floordiv: np.floor_divide,
    op.mod: np.remainder,
}
_WITH_POLES = (math.gamma, math.lgamma)
_ON_ARRAYS = (np.where, np.copy, np.round, np.around, np.sinc, abs, cast, chain)
_SMALL_STEP = 1 << 16  # which a counter cannot add often enough to overflow
COMPARISONS = (op.lt, op.le, op.gt, op.ge, op.eq, op.ne)


# Forms that give up where Python raises.


def _shifted_left(a: Any, b: Any) -> Any:
    return exactly(np.multiply, a, exactly(np.power, 2, b) if np.ndim(b) else 1 << int(b))


def _shifted_right(a: Any, b: Any) -> Any:
    if np.any(b < 0) if np.ndim(b) else b < 0:
        raise ArithmeticError("a shift count is negative")
    return a >> b


def _without_poles(special: Any, x: Any) -> Any:
    y = special(x)
    if not np.all(np.isfinite(y) | np.isnan(x)):
        raise ArithmeticError("a result is not finite")
    return y


def _narrowed(x: Any, dtype: Any) -> Any:
    y = cast(x, dtype)
    if np.any(y != x):
        raise OverflowError("an integer does not fit")
    return y


def _working_dtype(source: Op, is_maths: bool) -> np.dtype[Any]:
    """The dtype that a Python number among the operands is converted to."""
    if is_maths:
        return np.dtype(np.float64)
    numbers = source.args[source.fn in (np.where, select) : 1 if source.fn is cast else None]
    dtype = np.result_type(*[sample(typed(operand)) for operand in numbers])
    return source.target.type.dtype if dtype.kind == "b" and source.target.type.size else dtype


def _wraps(source: Op) -> bool:
    """Whether an operation on Python's integers may outgrow 64 bits."""
    type_, fn = source.target.type, source.fn
    if source.target.is_array or type_.python is False or type_.dtype.kind != "i":
        return False
    is_step = any(type(arg) is int and abs(arg) < _SMALL_STEP for arg in source.args)
    grows = fn in (op.mul, op.pow, op.lshift) or (fn in (op.add, op.sub) and not is_step)
    return grows and not source.is_unchecked


def at_once(s: Specialiser, source: Op, operands: Sequence[Any]) -> Any:
    """The result for all members, from operands that broadcast; None if there is no such form."""
    fn = source.fn
    if fn in _TO_INTEGER:
        (x,) = operands
        if np.can_cast(x.type.dtype, np.int64):
            return x
        return s.emit(whole_numbers, s.emit(_ROUNDINGS[fn], x) if fn in _ROUNDINGS else x)
    module = getattr(fn, "__module__", None) or ""
    is_maths, operands = module == "math", list(operands)
    if module.startswith("scipy.special") and not isinstance(fn, np.ufunc):
        return s.emit(fn, *operands, **source.keywords)
    is_known = isinstance(fn, np.ufunc) or fn in _ON_ARRAYS or module == "_operator"
    form = maths_form(fn) if is_maths else ARRAY_FORMS.get(fn, fn if is_known else None)
    if form is None:
        return None
    for k, (old, new) in enumerate(zip(source.args, operands, strict=True)):
        if not (isinstance(new, Var) and new.is_array) or (k == 0 and fn in (np.where, select)):
            continue
        if is_maths or getattr(old.type, "python", False) is not False:
            own, dtype = new.type.dtype, _working_dtype(source, is_maths)
            if own.kind in "iu" and dtype.kind in "iu" and own != dtype:
                operands[k] = new if fn in COMPARISONS else s.call(_narrowed, new, dtype.type)
            elif own != dtype:
                operands[k] = s.emit(cast, new, dtype.type)
    if _wraps(source):
        if fn is op.lshift:
            return s.call(_shifted_left, *operands)
        return s.emit(exactly, _UFUNCS[fn], *operands)
    if raises_on_values(source) and not source.target.is_array:
        if fn in _WITH_POLES:
            return s.call(_without_poles, form, *operands)
        if fn is op.rshift:
            return s.call(_shifted_right, *operands)
        if not (is_maths or fn in _UFUNCS):
            return None
        return s.call(strictly, _UFUNCS.get(fn, form), *operands)
    emit = s.call if fn in ARRAY_FORMS else s.emit
    return emit(form, *operands, **source.keywords)
