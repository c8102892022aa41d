"""Scalar arithmetic, with the checks that keep Python's meaning."""

from __future__ import annotations

import math
import operator as op
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import DOMAINS, may_be_python, raises_on_values
from ast_xform.core.form import Op, Var, typed
from ast_xform.core.intrinsics import larger, smaller
from ast_xform.core.types import is_inexact, is_number, numeric
from ast_xform.native.code import Int
from ast_xform.native.formulas import formula_of
from ast_xform.runtime.arithmetic import chain, extent

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

_OVERFLOWS = {op.add: "add_overflows", op.sub: "subtract_overflows", op.mul: "multiply_overflows"}
_COMPARISONS = (op.lt, op.le, op.gt, op.ge, op.eq, op.ne)
_TO_INTEGER = (int, round, math.floor, math.ceil, math.trunc)
_WORD, _EXTENT = 63, 56  # bits


def bits(flow: DefUse, value: Any, depth: int = 0) -> int:
    """A bound on the bits of an integer, which shows that most index arithmetic cannot overflow."""
    if not isinstance(value, Var):
        return abs(int(value)).bit_length()
    defs = flow.defs[value]
    if len(defs) != 1 or depth > 8:
        return _WORD
    made = defs[0].op
    if made is None:
        return max(bits(flow, bound, depth + 1) for bound in defs[0].span[:2])
    if made.fn is extent:
        return _EXTENT
    if made.fn not in (op.add, op.sub, op.mul, op.floordiv, op.mod, larger, smaller):
        return _WORD
    sizes = [bits(flow, arg, depth + 1) for arg in made.args]
    return min(_WORD, sum(sizes) if made.fn is op.mul else max(sizes) + 1)


def _may_round(low: Lowering, source: Op) -> bool:
    """Whether a large integer meets a float, which Python compares without rounding either."""
    whole = list(filter(is_python_int, source.args))
    if len(whole) != 1 or source.is_unchecked or not all(map(may_be_python, source.args)):
        return False
    has_float = any(is_inexact(numeric(typed(arg))) for arg in source.args)
    return has_float and bits(low.facts.flow, whole[0]) > (56 if isinstance(whole[0], Var) else 53)


def _checks(low: Lowering, source: Op, operands: list[str]) -> list[str]:
    """Conditions under which Python would raise, or would give an integer that does not fit."""
    fn, type_ = source.fn, source.target.type
    found = []
    shrinks = fn is op.floordiv and type(source.args[1]) is int and source.args[1] > 0
    is_whole = type_.python is not False and type_.dtype.kind == "i"
    if is_whole and not (source.is_unchecked or shrinks):
        if fn in _OVERFLOWS and bits(low.facts.flow, source.target) >= _WORD:
            found.append(f"{_OVERFLOWS[fn]}({operands[0]}, {operands[1]})")
        elif (
            fn in (op.neg, abs, op.abs, op.floordiv)
            and bits(low.facts.flow, source.args[0]) >= _WORD
        ):
            found.append(f"{operands[0]} < -{2**63 - 1}")
        elif fn in (op.pow, op.lshift):
            a, b = (low.scalar(arg, np.dtype(np.float64)) for arg in source.args)
            size = (
                f"power(absolute({a}), {b})" if fn is op.pow else f"absolute({a}) * power(2.0, {b})"
            )
            found.append(f"not {size} < 9e18")
        elif fn in _TO_INTEGER and source.args[0].type.dtype.kind in "fu":
            found.append(f"not absolute({low.scalar(source.args[0], np.dtype(np.float64))}) < 9e18")
    if fn in _COMPARISONS and _may_round(low, source):
        found.append(f"({operands[0]} == {operands[1]}) & (absolute({operands[0]}) >= {2.0**53})")
    if raises_on_values(source):
        if fn in (op.truediv, op.floordiv, op.mod):
            found.append(f"{operands[1]} == 0")
        elif fn in DOMAINS:
            lowest, highest = DOMAINS[fn]
            found.append(
                f"{operands[0]} " + (f"< {lowest}" if highest == math.inf else f"> {highest}")
            )
        elif type_.dtype.kind != "f" and len(operands) > 1:
            found.append(f"{operands[1]} < 0")
    return found


def scalar_operation(low: Lowering, source: Op) -> Int:
    code, formula, target = low.code, formula_of(source), source.target
    pairs = zip(formula.operands, formula.dtypes, strict=True)
    operands = [low.scalar(operand, dtype, may_wait=True) for operand, dtype in pairs]
    if any(operand in low.schedule.pending for operand in operands):
        if target.type.dtype.kind == "f" and not raises_on_values(source):
            name = code.fresh(target.label)
            line = f"{name} = {formula.text.format(*operands)}"
            low.schedule.defer(name, lambda: code.line(line), operands)
            return name
        low.schedule.flush()
    for condition in _checks(low, source, operands):
        code.give_up_if(condition)
    if target.type.size and source.fn in (op.add, op.sub) and all(map(is_python_int, source.args)):
        return (code.add if source.fn is op.add else code.subtract)(*map(low.integer, source.args))
    if source.fn in (smaller, larger) and all(map(is_python_int, source.args)):
        return code.extreme(min if source.fn is smaller else max, *map(low.integer, source.args))
    text = _contracted(low, source, operands) or _from_power(low, source, operands)
    text = text or formula.text.format(*operands)
    if source.fn is op.truth:  # it must outlast the copies that end a loop's body
        return code.assign(text)
    name = code.let(text, target.label) if formula.cost else text
    is_checked = source.fn in (op.truediv, op.floordiv, op.mod, *DOMAINS)
    if target.type.dtype.kind == "f" and raises_on_values(source) and not is_checked:
        code.give_up_if(f"not isfinite({name})")
    return name


def _contracted(low: Lowering, source: Op, operands: list[str]) -> str | None:
    """A derivative's `c + a * b` as one instruction."""
    if not (source.derived and source.fn in (op.add, op.sub) and is_inexact(source.target.type)):
        return None
    flow, dtype = low.facts.flow, source.target.type.dtype
    for k in (1, 0):
        made = flow.definition(term := source.args[k])
        is_product = (
            made
            and made.derived
            and made.fn in (op.mul, chain)
            and all(v in low.values and not v.is_array for v in made.reads)
        )
        if made and is_product and flow.used_once(term) and term.type.dtype == dtype:
            (a, b), c = (low.scalar(arg, dtype) for arg in made.args), operands[1 - k]
            if source.fn is op.sub:
                a, c = (f"-{a}", c) if k else (a, f"-{c}")
            return f"{'chain_add' if made.fn is chain else 'fma'}({a}, {b}, {c})"
    return None


def _from_power(low: Lowering, source: Op, operands: list[str]) -> str | None:
    """A derivative's `a ** (b - 1)` as a quotient, if `a ** b` is at hand."""
    if not (source.derived and formula_of(source).text == "power({0}, {1})"):
        return None
    exponent, dtype = source.args[1], source.target.type.dtype
    made = low.facts.flow.definition(exponent)
    if dtype != np.float64 or not (is_number(exponent) or made):
        return None
    if made and not (made.fn is op.sub and made.args[1] == 1):
        return None
    raised = low.scalar(made.args[0] if made else exponent + 1, dtype)
    known = low.code.known(f"power({operands[0]}, {raised})")
    return known and f"power_below({known}, {operands[0]}, {operands[1]})"


def is_python_int(operand: Any) -> bool:
    return type(operand) is int or bool(getattr(getattr(operand, "type", None), "size", None))
