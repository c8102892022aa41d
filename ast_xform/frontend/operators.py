"""The function that each of Python's operators stands for."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import Any

import gast

OPERATORS: dict[type, Callable[..., Any]] = {
    gast.Add: op.add,
    gast.Sub: op.sub,
    gast.Mult: op.mul,
    gast.MatMult: op.matmul,
    gast.Div: op.truediv,
    gast.FloorDiv: op.floordiv,
    gast.Mod: op.mod,
    gast.Pow: op.pow,
    gast.LShift: op.lshift,
    gast.RShift: op.rshift,
    gast.BitAnd: op.and_,
    gast.BitOr: op.or_,
    gast.BitXor: op.xor,
    gast.USub: op.neg,
    gast.UAdd: op.pos,
    gast.Invert: op.invert,
    gast.Not: op.not_,
    gast.Eq: op.eq,
    gast.NotEq: op.ne,
    gast.Lt: op.lt,
    gast.LtE: op.le,
    gast.Gt: op.gt,
    gast.GtE: op.ge,
    gast.Is: op.is_,
    gast.IsNot: op.is_not,
}
