"""Inlining a record's rules, for both modes."""

from __future__ import annotations

import cmath
import operator as op
from collections.abc import Iterator
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Var, typed
from ast_xform.core.types import NotStaticError, is_number, numeric
from ast_xform.runtime.arithmetic import chain
from ast_xform.specialise import calls, subscripts
from ast_xform.specialise.algebra import shape_of
from ast_xform.specialise.specialiser import Specialiser


def apply_rule(s: Specialiser, rule: Any, source: Op, *args: Any, each: bool = True) -> Any:
    """A rule's result; with `each`, as a list with an item for each required argument."""
    found = calls.call_rule(s, rule, *args, **source.keywords)
    if not each:
        return found
    results = [found] if len(source.args) == 1 else s.items(found)
    if len(results) != len(source.args):
        raise NotStaticError(f"the rule of {source.record.name} gives the wrong number of results")
    return results


def matched(
    s: Specialiser, operand: Any, found: Any, active: set[Var]
) -> Iterator[tuple[Var, Any]]:
    """Each active variable of an operand, with its part of the derivative that a rule found."""
    if isinstance(operand, (list, tuple)) and found is not None:
        for k, item in enumerate(operand):
            yield from matched(s, item, subscripts.get_item(s, found, k), active)
    elif found is not None and isinstance(operand, Var) and operand in active:
        if len(shape_of(found)) != len(operand.type.shape):
            raise NotStaticError("a rule gives a derivative of another rank than its argument")
        yield operand, found


def scaled(s: Specialiser, source: Op, derivative: Any, partial: Any, *, careful: bool) -> Any:
    """A derivative times a partial. If `careful`, a zero stays zero whatever it meets."""
    if numeric(typed(partial)).dtype.kind != "b":
        if source.record.selects:  # what is not chosen gets nothing, even of an infinity
            return s.call(chain, partial, derivative)
        is_finite = is_number(partial) and cmath.isfinite(partial)
        return s.call(chain if careful and not is_finite else op.mul, derivative, partial)
    if is_number(partial):
        return derivative if partial else 0.0
    return s.call(np.where, partial, derivative, 0.0)
