"""The derivative of `a[np.arange(n), labels]`, which picks one element from each row.

As a scatter it would come between the passes that fill its target and read it. Comparing each
column with the row's label lets all of them share one pass.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Op, Var
from ast_xform.core.indexing import items_of
from ast_xform.native.arrays import Axis, Index, Node, View
from ast_xform.native.body import Body
from ast_xform.native.code import literal
from ast_xform.native.tasks import SUM, Sweep

if TYPE_CHECKING:
    from ast_xform.native.lowering import Lowering


def _counts_up(low: Lowering, item: Any) -> bool:
    defs = low.facts.flow.defs[item] if isinstance(item, Var) else []
    made = defs[0].op if len(defs) == 1 else None
    return bool(made and made.fn is np.arange and not low.facts.memory.is_written(item))


def as_comparison(low: Lowering, source: Op, scatter: Sweep) -> Sweep:
    """A sweep over the whole rows, if the scatter is of that kind and they are yet to be filled."""
    target, code, items = scatter.target, low.code, items_of(source.args[1])
    assert isinstance(target, View)
    is_unfilled = isinstance(target.source, Node) and not target.source.computed
    is_by_rows = len(items) == len(scatter.indices) == len(target.shape) == len(scatter.shape) + 1
    if not (is_unfilled and is_by_rows and len(items) == 2 and _counts_up(low, items[0])):
        return scatter
    if scatter.indices[0].axes != (Axis(0),):  # the count is broadcast
        return scatter
    shape = (*scatter.shape, target.shape[1])
    code.give_up_if(f"{shape[0]} > {target.shape[0]}")
    labels, values = (v.seen(code, shape, [Axis(0)]) for v in (scatter.indices[1], scatter.value))
    text = f"select({{0}} == {{1}}, {{2}}, {literal(0, target.dtype)})"

    def compute(body: Body, index: Index) -> str:
        found = [body.value(view, index) for view in (labels, values)]
        return body.let(text, [body.number(index[1]), *found])

    recipe = {"compute": compute, "operands": [labels, values], "positional": True, "cost": 2}
    spread = low.schedule.node(shape, target.dtype, None, **recipe)
    return Sweep(shape, spread, View(target.source, shape, target.axes), SUM, commutes=True)
