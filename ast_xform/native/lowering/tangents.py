"""Lowering the floats that hold a tangent in each lane (see `core.tangents`)."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from ast_xform.analysis.memory import closure
from ast_xform.core.form import Op, Program, Var, ops
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.tangents import TANGENTS, bundle, component, direction, finite, linked

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering


def widths(program: Program) -> dict[Var, int]:
    """The variables that are vectors, and how many of their lanes are in use."""
    seeds = [use for use in ops(program.body) if use.fn is direction]
    feeds: dict[Any, list[Any]] = defaultdict(list)
    for use in ops(program.body if seeds else []):
        if use.fn is push:
            feeds[use.args[1]].append(use.args[2])
        elif use.fn is pop:
            feeds[use.args[2]].append(use.target)
        elif use.fn not in (component, linked):
            for var in use.reads:
                feeds[var] += use.targets
    found: dict[Var, int] = {}
    for seed in sorted(seeds, key=lambda use: use.args[0]):
        found |= dict.fromkeys(closure([seed.target], feeds), seed.args[0] + 1)
    return found


def _first(low: Lowering, source: Op) -> str:
    return low.scalar(source.args[0], TANGENTS.dtype)


def _finite(low: Lowering, source: Op) -> str:
    low.code.give_up_if(f"not reduce_all(isfinite({(tangents := _first(low, source))}))")
    return tangents


RULES = {
    direction: lambda low, use: low.code.let(f"select(iota(0) == {use.args[0]}, 1.0, 0.0)", "seed"),
    component: lambda low, use: low.code.assign(f"lane_of({_first(low, use)}, {use.args[1]})"),
    finite: _finite,
    bundle: lambda low, use: "0.0",
}
