"""A product that is only added to another array is summed straight into that array."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ast_xform.native.code import Code
from ast_xform.native.nests.arrays import Axis, View
from ast_xform.native.nests.tasks import Product, Sweep

if TYPE_CHECKING:
    from ast_xform.native.nests.schedule import Schedule


def _transposed(code: Code, matrix: View) -> View:
    return matrix.seen(code, matrix.shape[::-1], [Axis(1), Axis(0)])


def _into_target(code: Code, product: Product, sweep: Sweep) -> Product | None:
    """The product that does the work of both, if the target has contiguous rows or columns."""
    target = sweep.target
    if not (isinstance(target, View) and sweep.commutes and len(sweep.shape) == 2):
        return None
    if sweep.scatters or product.has_vector or product.adds or len(product.shape) != 3:
        return None
    if not sweep.value.is_whole(code):
        target = _transposed(code, target)
        if not _transposed(code, sweep.value).is_whole(code):
            return None
    row_stride, column_stride = target.layout(code)[1]
    if column_stride == 1:
        return replace(product, c=target, adds=True)
    a, b, c = (_transposed(code, view) for view in (product.b, product.a, target))
    return replace(product, a=a, b=b, c=c, adds=True) if row_stride == 1 else None


def accumulate_products(schedule: Schedule, later: list[View]) -> None:
    """`later` holds the arrays that are read after the waiting tasks."""
    tasks = schedule.tasks
    for product in [task for task in tasks if isinstance(task, Product)]:
        result, start = product.c.source, tasks.index(product)
        sweep = next((t for t in tasks if isinstance(t, Sweep) and t.value.source is result), None)
        if not (sweep and (both := _into_target(schedule.code, product, sweep))):
            continue
        end, others, between = tasks.index(sweep), schedule.footprint(), schedule.footprint()
        for view in later:
            others.read(view, None)
        for position, task in enumerate(tasks[start + 1 :], start + 1):
            if position != end:
                others.add(task)
            if position <= end:
                between.add(task)
        factors = product.a.source.buffer, product.b.source.buffer
        is_changed = any(a.writes and any(map(a.buffer.may_be, factors)) for a in between.accesses)
        if not (is_changed or any(a.buffer.may_be(result.buffer) for a in others.accesses)):
            tasks[end] = both
            del tasks[start]
