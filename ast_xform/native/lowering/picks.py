"""Stores into one element of each row: `a[np.arange(n), labels]`, or a diagonal.

As a scatter, one would come between the passes that fill its target and read it. Comparing each
column with the row's label lets all of them share one pass.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Op, Var
from ast_xform.core.indexing import items_of
from ast_xform.native.code import literal
from ast_xform.native.nests.arrays import Axis, Index, Node, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.tasks import Sweep

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering


def _counts_up(low: Lowering, item: Any) -> bool:
    defs = low.facts.flow.defs[item] if isinstance(item, Var) else []
    made = defs[0].op if len(defs) == 1 else None
    return bool(made and made.fn is np.arange and not low.facts.memory.is_written(item))


def as_comparison(low: Lowering, source: Op, scatter: Sweep) -> Sweep:
    """A sweep over the whole matrix, if the scatter is of that kind and it is yet to be filled."""
    target, code = scatter.target, low.code
    assert isinstance(target, View)
    items = [item for item in items_of(source.args[1]) if item is not ...]
    is_unfilled = isinstance(target.source, Node) and not target.source.computed
    is_by_rows = len(items) == len(scatter.indices) == len(target.shape) == len(scatter.shape) + 1
    if not (is_unfilled and is_by_rows and len(items) == 2 and _counts_up(low, items[0])):
        return scatter
    if scatter.indices[0].axes != (Axis(0),):  # the count is broadcast
        return scatter
    shape, count = target.shape, code.canonical(scatter.shape[0])
    if is_partial := count != code.canonical(shape[0]):
        code.give_up_if(f"({count} > {shape[0]}) | ({count} == 0)")
    columns = low.view(items[0]) if items[1] is items[0] else scatter.indices[1]
    labels, values = (view.seen(code, shape, [Axis(0)]) for view in (columns, scatter.value))
    others = literal(0, target.dtype) if scatter.combiner else target

    def compute(body: Body, index: Index) -> str:
        row, column = map(body.number, index)
        own = index
        if is_partial:
            own = (body.position(body.let(f"minimum({{0}}, {count} - 1)", [row])), index[1])
        is_picked = body.let("{0} == {1}", [column, body.value(labels, own)])
        if is_partial:
            is_picked = body.let(f"{{0}} & ({{1}} < {count})", [is_picked, row])
        sides = [body.value(values, own), body.value(others, index)]
        return body.let("select({0}, {1}, {2})", [is_picked, *sides])

    recipe: Any = {"operands": [labels, values, others], "positional": True, "cost": 2}
    spread = low.schedule.node(shape, target.dtype, compute=compute, clips=is_partial, **recipe)
    return Sweep(shape, spread, target, scatter.combiner, scatter.commutes)
