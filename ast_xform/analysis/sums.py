"""What a loop only adds to, so that the order of its iterations matters only to the rounding."""

from __future__ import annotations

import operator as op
from collections import defaultdict

import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import is_alias
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import COPY, Op, Stmt, Var, assigns, ops, reads, walk
from ast_xform.runtime.arithmetic import add_at, cast, extent


def carried_by(memory: Memory, loop: Stmt) -> list[Var]:
    flow = memory.flow
    assigned = dict.fromkeys(var for stmt in walk(loop.body) for var in assigns(stmt))
    return [var for var in assigned if flow.birth(var) < flow.start[loop]]


def additions_to(flow: DefUse, total: Var, loop: Stmt) -> list[Op]:
    """Those that every iteration makes to a number that it carries, if it has no other use."""
    if total.is_array or getattr(total.type, "dtype", None) != np.float64:
        return []
    found: list[Op] = []
    var, skipped = total, None
    while True:
        uses = [use for use in flow.uses[var] if flow.within(use, loop)]
        uses = [use for use in uses if not (skipped and flow.within(use, skipped))]
        if len(uses) != 1 or not (source := uses[0].op) or uses[0] not in loop.body:
            return []
        if source.fn is op.add or (source.fn is op.sub and source.args[0] is var):
            found.append(source)
        elif not (source.record is COPY or source.fn in (cast, float)):
            return []
        if (var := source.target) is total:
            return found
        if var.is_array or var.type.dtype != np.float64:
            return []
        skipped = None
        if flow.is_merge(var):  # an inner loop takes the sum over
            first, *later = flow.defs[var]
            skipped = flow.loops[later[0]][-1] if flow.loops[later[0]] else loop
            if first is not uses[0] or later[1:] or skipped not in loop.body:
                return []
            if not (inner := additions_to(flow, var, skipped)):
                return []
            found += inner


def is_only_summed(memory: Memory, array: Var, loop: Stmt) -> bool:
    """Whether a loop adds to an array of floats, and does not look at it."""
    family = memory.family(array)
    return array.type.dtype == np.float64 and all(
        family.isdisjoint(use.reads[use.fn is add_at :]) or is_alias(use) or use.fn is extent
        for use in ops(loop.body)
    )


def is_sum_of_derivatives(memory: Memory, var: Var, loop: Stmt) -> bool:
    """Whether each iteration leaves in a number that it carries what was there, plus some terms."""
    feeds: dict[Var, list[Var]] = defaultdict(list)
    for use in ops(loop.body):
        for read in use.reads:
            feeds[read] += use.targets
    partial_sums = closure([var], feeds)

    def only_adds(stmt: Stmt) -> bool:
        count = sum(read in partial_sums for read in reads(stmt))
        if not count and partial_sums.isdisjoint(assigns(stmt)):
            return True
        use = stmt.op
        return bool(
            use and count == 1 and (use.record is COPY or (use.fn is op.add and use.derived))
        )

    is_alone = partial_sums.intersection(carried_by(memory, loop)) == {var}
    is_double = not var.is_array and getattr(var.type, "dtype", None) == np.float64
    return is_double and is_alone and all(map(only_adds, walk(loop.body)))
