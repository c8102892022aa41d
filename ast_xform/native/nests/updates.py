"""A write into an array that is not yet in memory becomes part of its recipe.

So `np.zeros` and the sums into it, or `np.empty` and a store into each of its few columns, make one
lazy array, which its readers fuse like any other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ast_xform.native.code import Code
from ast_xform.native.nests.arrays import Axis, Index, Node, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.tasks import Product, Sweep, is_unrolled
from ast_xform.native.nests.triangles import common_support

if TYPE_CHECKING:
    from ast_xform.native.nests.schedule import Schedule

_MOST_UPDATES = 16


def _covered(code: Code, sweep: Sweep, target: View) -> tuple[View, dict[int, range]] | None:
    """The value over the whole array, and the part that is written of each axis that is not whole.

    Only short axes may be written in part.
    """
    places, parts = [Axis(None)] * len(sweep.shape), {}
    for k, (along, step, offset) in enumerate(target.axes):
        extent = code.canonical(target.source.shape[k])
        length = 1 if along is None else code.canonical(sweep.shape[along])
        if along is not None and length != 1:
            if step != 1 or not isinstance(offset, int):
                return None
            places[along] = Axis(k, 1, -offset)
        if (offset, length) != (0, extent):
            if not (is_unrolled(extent) and is_unrolled(length) and isinstance(offset, int)):
                return None
            parts[k] = range(offset, offset + int(length))
    if any(place.along is None and n != 1 for place, n in zip(places, sweep.shape, strict=True)):
        return None
    return sweep.value.seen(code, target.source.shape, places), parts


def updated(schedule: Schedule, sweep: Sweep) -> Node | None:
    """The target's source as it is after the sweep. Recipes that read it keep the old one."""
    target = sweep.target
    assert isinstance(target, View)
    old = target.source
    if not (isinstance(old, Node) and old.is_lazy and old.updates < _MOST_UPDATES):
        return None
    products = [task.c.source for task in schedule.tasks if isinstance(task, Product)]
    if sweep.scatters or (sweep.commutes and sweep.value.source in products and old.is_zero):
        return None
    if not (covered := _covered(schedule.code, sweep, target)):
        return None
    (value, parts), before = covered, View.of(old)
    combiner = None if sweep.commutes and old.is_zero else sweep.combiner

    def compute(body: Body, index: Index) -> str:
        tests, clipped = [], list(index)
        for k, part in parts.items():
            if not index[k].is_constant:
                i = body.number(index[k])
                nearest = body.let(f"minimum(maximum({{0}}, {part[0]}), {part[-1]})", [i])
                tests.append(body.let("{0} == {1}", [i, nearest]))
                clipped[k] = body.position(nearest)
            elif index[k].base not in part:
                return body.value(before, index)
        new = body.value(value, tuple(clipped))
        if combiner:
            new = body.let(combiner.text, [body.value(before, index), new])
        for test in tests:
            new = body.let("select({0}, {1}, {2})", [test, new, body.value(before, index)])
        return new

    root, old.buffer.root = old.buffer.root, None
    return Node(
        schedule.buffer(root),
        old.shape,
        old.dtype,
        compute=compute,
        operands=[before, value] if parts or combiner else [value],
        cost=int(bool(combiner)),
        positional=bool(parts),
        updates=old.updates + 1,
        support=None if parts else common_support([before, value] if combiner else [value]),
    )
