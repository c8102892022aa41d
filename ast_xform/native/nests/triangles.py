"""Arrays that are zero on one side of a diagonal, so that a sum of them can skip that side.

A comparison of two `np.arange`s is such an array. So is what it selects, and the derivative of all
that comes before the selection.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ast_xform.core.types import is_number
from ast_xform.native.code import Code, Int
from ast_xform.native.formulas import Formula
from ast_xform.native.nests.arrays import Linear, Node, View
from ast_xform.native.nests.tasks import Sweep

_LARGEST_SHIFT = 2**31
_SIGNS = {"{0} + {1}": 1, "{0} - {1}": -1}
# For each comparison, the sign of `{0} - {1}` where it holds, and whether that may be zero.
_ORDERS = {"{0} < {1}": (-1, 1), "{0} <= {1}": (-1, 0), "{0} > {1}": (1, 1), "{0} >= {1}": (1, 0)}


def _seen(view: View, kind: str) -> Linear | None:
    """A lazy source's `value` or `support`, in terms of the view's axes."""
    form = getattr(view.source, kind) if view.source.is_lazy else None
    if form is None:
        return None
    slopes, shift = [0] * len(view.shape), form.shift
    for slope, (along, step, offset) in zip(form.slopes, view.axes, strict=True):
        if slope and not (isinstance(step, int) and isinstance(offset, int)):
            return None
        if slope:
            shift += slope * int(offset)
            if along is not None:
                slopes[along] += slope * int(step)
    return Linear(tuple(slopes), shift)


def support_of(view: View) -> Linear | None:
    return _seen(view, "support")


def common_support(views: Sequence[View]) -> Linear | None:
    supports = set(map(support_of, views))
    return supports.pop() if len(supports) == 1 else None


def _value(operand: Any, view: View) -> Linear | None:
    if type(operand) is int and abs(operand) < _LARGEST_SHIFT:
        return Linear((0,) * len(view.shape), operand)
    return _seen(view, "value")


def _combined(a: Linear, first: int, b: Linear, second: int, shift: int = 0) -> Linear:
    slopes = tuple(first * x + second * y for x, y in zip(a.slopes, b.slopes, strict=True))
    return Linear(slopes, first * a.shift + second * b.shift + shift)


def _support(formula: Formula, views: Sequence[View], is_derived: bool) -> Linear | None:
    text, given = formula.text, formula.operands
    if text == "select({0}, {1}, {2})" and is_number(given[2]) and given[2] == 0:
        return support_of(views[0]) or support_of(views[1])
    if text == "{0} & {1}":
        return support_of(views[0]) or support_of(views[1])
    if text in _SIGNS:
        return common_support(views)
    if text in ("{0}", "-{0}", "chain({0}, {1})"):
        return support_of(views[0])
    if text == "{0} * {1}" and is_number(given[0]) and np.isfinite(given[0]):
        return support_of(views[1])
    if text == "{0} * {1}" and (is_derived or (is_number(given[1]) and np.isfinite(given[1]))):
        return support_of(views[0])
    return None


def describe(node: Node, formula: Formula, views: Sequence[View], *, is_derived: bool) -> None:
    """Record what is known of the result of an elementwise operation on those views."""
    node.support = _support(formula, views, is_derived)
    if len(views) != 2 or formula.dtypes[0] != np.int64:
        return
    a, b = map(_value, formula.operands, views)
    if a and b and formula.text in _SIGNS:
        node.value = _combined(a, 1, b, _SIGNS[formula.text])
    elif a and b and formula.text in _ORDERS:
        sign, is_strict = _ORDERS[formula.text]
        node.support = _combined(a, sign, b, -sign, -is_strict)


def shared_support(code: Code, sums: Sequence[Sweep]) -> Linear | None:
    """The support of all these sweeps, in terms of their loops."""
    found: set[Linear | None] = set()
    for task in sums:
        form, loops = task.support, task.loop_axes(code)
        if not form or any(slope and k not in loops for k, slope in enumerate(form.slopes)):
            return None
        found.add(Linear(tuple(form.slopes[k] for k in loops), form.shift))
    return found.pop() if len(found) == 1 else None


def narrowed(
    code: Code, support: Linear, loop: int, outer: Sequence[Int], span: tuple[Int, Int], step: int
) -> tuple[Int, Int]:
    """The part of an innermost loop's span that meets the support, from a whole step on."""
    start, stop = span
    rest: Int = support.shift
    for other, (slope, position) in enumerate(zip(support.slopes, outer, strict=True)):
        if other != loop:
            rest = code.add(rest, code.multiply(slope, position))
    if support.slopes[loop] == 1:
        start = code.let(f"min(max({start}, -({rest}) & -{step}), {stop})")
    elif support.slopes[loop] == -1:
        stop = code.let(f"max(min({stop}, {code.add(rest, 1)}), {start})")
    return start, stop
