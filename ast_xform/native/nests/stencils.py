"""The derivative of a stencil adds shifted copies of one array into another.

Written as they come, those sums would overlap their own stores. Each is instead widened with zeros
to a common range, so that they share one pass that only reads at a shift.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ast_xform.native.code import Int, literal
from ast_xform.native.nests.arrays import Axis, Index, Position, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.tasks import Sweep

if TYPE_CHECKING:
    from ast_xform.native.nests.schedule import Schedule

_WIDEST_BORDER = 8


def _widen(
    schedule: Schedule, sweep: Sweep, borders: Mapping[int, tuple[int, Int]], border: int
) -> None:
    """For some axes of the target's source: begin so much earlier, and have that new length.

    No end of an axis moves by more than `border`.
    """
    assert isinstance(sweep.target, View)
    code, value = schedule.code, sweep.value
    shape, axes, limits = list(sweep.shape), list(sweep.target.axes), {}
    for k, (before, length) in borders.items():
        along = axes[k].along
        assert along is not None
        limits[along] = before, code.add(shape[along], before)
        shape[along], axes[k] = length, Axis(along, 1, code.add(axes[k].offset, -before))
    shifts = [Axis(k, 1, -limits[k][0] if k in limits else 0) for k in range(len(shape))]
    shifted = value.seen(code, shape, shifts)

    def compute(body: Body, index: Index) -> str:
        inside, mask, clipped = [], body.mask, list(index)
        for k, (first, stop) in limits.items():
            if border <= body.margins.get((index[k], code.canonical(shape[k])), 0):
                continue
            i = body.number(index[k])
            tests = [f"({{0}} >= {first})"] * (first > 0)
            tests += [f"({{0}} < {stop})"] * (stop != shape[k])
            inside.append(body.let(" & ".join(tests) or "True", [i]))
            if i in body.vectors:
                mask = body.let("{0} & {1}", [inside[-1], str(mask)])
            else:
                clipped[k] = Position(code.let(f"min(max({i}, {first}), {code.add(stop, -1)})"))
        with body.masked(mask):
            found = body.value(shifted, tuple(clipped))
        if not inside:
            return found
        test = " & ".join(f"{{{k + 1}}}" for k in range(len(inside)))
        return body.let(f"select({test}, {{0}}, {literal(0, value.dtype)})", [found, *inside])

    sweep.shape = tuple(shape)
    recipe: dict[str, Any] = {"compute": compute, "operands": [shifted], "positional": True}
    sweep.value = schedule.node(shape, value.dtype, **recipe, clips=True, border=border)
    sweep.target = View(sweep.target.source, sweep.shape, tuple(axes))


def widen_to_whole(schedule: Schedule, sweep: Sweep) -> None:
    """Widen a sum into all but the edges of an array. The part must not be empty."""
    assert isinstance(sweep.target, View)
    code, whole, borders, widest = schedule.code, sweep.target.source.shape, {}, 0
    for k, (along, step, offset) in enumerate(sweep.target.axes):
        if along is not None and step == 1 and isinstance(offset, int):
            (own, short), (full, long) = map(code.split, (sweep.shape[along], whole[k]))
            if own and own == full and 0 < long - short <= _WIDEST_BORDER:
                borders[k], widest = (offset, whole[k]), max(widest, offset, long - short - offset)
    if borders:
        _widen(schedule, sweep, borders, widest)


def widen_overlapping(schedule: Schedule) -> None:
    """Widen the waiting sums that differ by a small shift along an array's last axis."""
    code, clusters = schedule.code, defaultdict(list)
    for task in schedule.tasks:
        if isinstance(task, Sweep) and task.commutes and isinstance(task.target, View):
            along, step, offset = (Axis(None), *task.target.axes)[-1]
            if not task.scatters and along in task.loop_axes(code) and step == 1:
                base, shift = code.split(offset)
                length = code.canonical(task.shape[along])
                clusters[task.target.source, base, length].append((task, shift))
    for (source, _, length), members in clusters.items():
        low, high = (pick(shift for _, shift in members) for pick in (min, max))
        if 0 < high - low <= _WIDEST_BORDER:
            wider = code.let(f"select({length} > 0, {length} + {high - low}, 0)")
            for task, shift in members:
                _widen(schedule, task, {len(source.shape) - 1: (shift - low, wider)}, high - low)
