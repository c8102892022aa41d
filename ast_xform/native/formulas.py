"""Elementwise functions as expressions of the machine, for scalars and vectors alike."""

from __future__ import annotations

import math
import operator as op
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Var, typed
from ast_xform.core.intrinsics import larger, select, smaller
from ast_xform.core.special import erf, erfc, log_gamma
from ast_xform.core.tangents import linked
from ast_xform.core.types import NotStaticError, is_number, numeric, sample
from ast_xform.native.code import dtype_name
from ast_xform.runtime.arithmetic import cast, chain
from ast_xform.runtime.pairs import classed

_CHEAP, _DIVISION, _MATHS = 1, 3, 20  # rough costs, in vector instructions
_COMPARISONS = {
    "{0} < {1}": (np.less, op.lt),
    "{0} <= {1}": (np.less_equal, op.le),
    "{0} > {1}": (np.greater, op.gt),
    "{0} >= {1}": (np.greater_equal, op.ge),
    "{0} == {1}": (np.equal, op.eq),
    "{0} != {1}": (np.not_equal, op.ne),
}
_LOGIC = {
    "{0} & {1}": (np.logical_and,),
    "{0} | {1}": (np.logical_or,),
    "{0} ^ {1}": (np.logical_xor,),
    "{0} ^ True": (np.logical_not, op.not_),
    "{0}": (bool, op.truth),
}
_OF_FLOATS = {  # the operand is a float, whatever the result is
    "isnan({0})": (np.isnan, math.isnan),
    "isinf({0})": (np.isinf, math.isinf),
    "isfinite({0})": (np.isfinite, math.isfinite),
    "copysign(1.0, {0}) < 0": (np.signbit,),
    "cast(floor({0}), np.int64)": (math.floor,),
    "cast(ceil({0}), np.int64)": (math.ceil,),
    "cast(rint({0}), np.int64)": (round,),
}
_ARITHMETIC = {
    "{0} + {1}": (np.add, op.add),
    "{0} - {1}": (np.subtract, op.sub),
    "{0} * {1}": (np.multiply, op.mul),
    "chain({0}, {1})": (chain,),
    "-{0}": (np.negative, op.neg),
    "{0}": (np.positive, op.pos, np.copy, cast, float, int, op.index, math.trunc, np.conjugate),
    "({0})": (classed, linked),
    "{0} * {0}": (np.square,),
    "absolute({0})": (np.absolute, np.fabs, abs, op.abs, math.fabs),
    "select({0} > 0, {one}, select({0} < 0, -{one}, {0} - {0}))": (np.sign,),
    "copysign({0}, {1})": (np.copysign, math.copysign),
    "maximum({0}, {1})": (np.maximum,),
    "minimum({0}, {1})": (np.minimum,),
    "select(({0} >= {1}) | ({1} != {1}), {0}, {1})": (np.fmax,),
    "select(({0} <= {1}) | ({1} != {1}), {0}, {1})": (np.fmin,),
    "select({1} > {0}, {1}, {0})": (larger,),
    "select({1} < {0}, {1}, {0})": (smaller,),
    "select({0}, {1}, {2})": (np.where, select),
    "floor({0})": (np.floor,),
    "ceil({0})": (np.ceil,),
    "trunc({0})": (np.trunc,),
    "rint({0})": (np.rint, np.round, np.around),
    "{0} & {1}": (np.bitwise_and, op.and_),
    "{0} | {1}": (np.bitwise_or, op.or_),
    "{0} ^ {1}": (np.bitwise_xor, op.xor),
    "~{0}": (np.invert, op.invert),
    "shift_left({0}, {1})": (np.left_shift, op.lshift),
    "shift_right({0}, {1})": (np.right_shift, op.rshift),
}
_DIVISIONS = {
    "{0} / {1}": (np.divide, op.truediv),
    "1.0 / {0}": (np.reciprocal,),
    "sqrt({0})": (np.sqrt, math.sqrt),
}
_FUNCTIONS = {
    "floor_divide({0}, {1})": (np.floor_divide, op.floordiv),
    "remainder({0}, {1})": (np.remainder, op.mod),
    "power({0}, {1})": (np.power, np.float_power, op.pow, math.pow),
    'libm("erf", {0})': (math.erf, erf),
    'libm("erfc", {0})': (math.erfc, erfc),
    'libm("lgamma", {0})': (math.lgamma, log_gamma),
    'libm("tgamma", {0})': (math.gamma,),
    'libm("hypot", {0}, {1})': (np.hypot,),
    'libm("atan2", {0}, {1})': (np.arctan2, math.atan2),
    'libm("fmod", {0}, {1})': (np.fmod, math.fmod),
    **{
        f"{name}({{0}})": (getattr(np, name), getattr(math, name))
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "sinh", "cosh", "tanh")
    },
    **{
        f'libm("{name}", {{0}})': (getattr(np, name), getattr(math, name))
        for name in [
            "tan",
            "asin",
            "acos",
            "atan",
            "asinh",
            "acosh",
            "atanh",
            "cbrt",
            "exp2",
            "log2",
            "log10",
        ]
    },
}
_TABLES = (_COMPARISONS, _LOGIC, _OF_FLOATS, _ARITHMETIC, _DIVISIONS, _FUNCTIONS)
_KNOWN = {id(fn): (table, text) for table in _TABLES for text, fns in table.items() for fn in fns}
_ON_BOOLEANS = {"{0} + {1}": "{0} | {1}", "{0} * {1}": "{0} & {1}", "~{0}": "{0} ^ True"}
_ON_BOOLEANS |= {"maximum({0}, {1})": "{0} | {1}", "minimum({0}, {1})": "{0} & {1}"}
_BY_POWERS_OF_TWO = {
    "floor_divide({0}, {1})": "shift_right({0}, {bits})",
    "remainder({0}, {1})": "{0} & {mask}",
}
_ROUNDINGS = ("floor({0})", "ceil({0})", "trunc({0})", "rint({0})")


@dataclass(frozen=True)
class Formula:
    text: str  # with `{0}`, `{1}`... for the operands
    operands: tuple[Any, ...]
    dtypes: tuple[np.dtype[Any], ...]  # what each operand is converted to first
    cost: int = _CHEAP


def is_known(fn: Any) -> bool:
    return id(fn) in _KNOWN


def _power(exponent: Any, dtype: np.dtype[Any]) -> tuple[str, int] | None:
    """A power with a constant exponent, as products, a division and a root."""
    if dtype.kind == "f" and exponent == 0.5:
        return "sqrt({0})", _DIVISION
    if not (0 < abs(exponent) <= 16 and 2 * exponent == int(2 * exponent)):
        return None
    whole, factors, square = int(abs(exponent)), [], "{0}"
    while whole:
        factors += [square] * (whole % 2)
        whole, square = whole // 2, f"({square} * {square})"
    factors += ["sqrt({0})"] * int(exponent != int(exponent))
    text = " * ".join(factors)
    cost = int(abs(exponent)).bit_length() + _DIVISION * (text.count("sqrt") + (exponent < 0))
    return text if exponent > 0 else f"1.0 / ({text})", cost


def _is_power_of_two(operand: Any) -> bool:
    return is_number(operand) and 0 < operand < 2**62 and int(operand).bit_count() == 1


def _common(operands: Sequence[Any]) -> np.dtype[Any]:
    dtype = np.result_type(*[sample(typed(operand)) for operand in operands])
    if any(isinstance(x, Var) and getattr(x.type, "size", None) for x in operands):
        return np.promote_types(dtype, np.int64) if dtype.kind in "iub" else dtype
    for constant in (x for x in operands if type(x) is int and dtype.kind in "iub"):
        dtype = np.promote_types(dtype, np.min_scalar_type(constant))
    return dtype


def formula_of(source: Op) -> Formula:
    if id(source.fn) not in _KNOWN:
        raise NotStaticError(f"{source.record.name} has no native form")
    table, text = _KNOWN[id(source.fn)]
    operands = source.args[:1] if source.fn in (cast, linked) else source.args
    dtype = source.target.type.dtype
    cost = _DIVISION if table is _DIVISIONS else _MATHS if table is _FUNCTIONS else _CHEAP
    if table is _COMPARISONS:
        dtype = _common(operands)
    elif table is _OF_FLOATS:
        dtype = numeric(typed(operands[0])).dtype
        if dtype.kind != "f" and text.startswith("cast"):
            text = "cast({0}, np.int64)"
        elif dtype.kind != "f":
            dtype = np.dtype(np.float64)
    elif text.startswith("power") and is_number(operands[1]):
        if short := _power(operands[1], dtype):
            (text, cost), operands = short, operands[:1]
    elif dtype == np.int64 and text in _BY_POWERS_OF_TWO and _is_power_of_two(operands[1]):
        divisor, operands, cost = int(operands[1]), operands[:1], _CHEAP
        text = _BY_POWERS_OF_TWO[text].format(
            "{0}", bits=divisor.bit_length() - 1, mask=divisor - 1
        )
    elif dtype.kind != "f":
        if text.startswith(("libm", "1.0 /")):
            raise NotStaticError(f"{source.record.name} of integers has no native form")
        text = "{0}" if text in _ROUNDINGS else text
        text = _ON_BOOLEANS.get(text, text) if dtype.kind == "b" else text
    dtypes = [dtype] * len(operands)
    if source.fn in (np.where, select):
        dtypes[0] = np.dtype(bool)
    if source.fn is np.sign and dtype.kind == "f":
        text = text.replace("{0} - {0}", "absolute({0})")  # zero or NaN
    text = text.replace("{one}", f"cast(1, {dtype_name(dtype)})")
    return Formula(text, operands, tuple(dtypes), 0 if text == "{0}" else cost)


def converted(value: str, old: np.dtype[Any], new: np.dtype[Any]) -> str:
    if old == new:
        return value
    return f"({value} != 0)" if new.kind == "b" else f"cast({value}, {dtype_name(new)})"
