"""Lowering subscripts: views, gathers and stores."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ast_xform.core.form import Op, Var, typed
from ast_xform.core.indexing import advanced_position, indexed, items_of, parts_of
from ast_xform.core.types import Shape, Size, least
from ast_xform.native.code import Int
from ast_xform.native.lowering.picks import as_comparison
from ast_xform.native.nests.arrays import Axis, Index, Node, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.stencils import widen_to_whole
from ast_xform.native.nests.tasks import SUM, Sweep
from ast_xform.runtime.arithmetic import add_at

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

_INT = np.dtype(np.int64)


class Place(NamedTuple):
    """What an index picks. With index arrays, `locate` gives each element's position in `view`."""

    view: View
    shape: tuple[Int, ...]
    indices: tuple[View, ...] = ()
    locate: Callable[[Body, Index], Index] | None = None


def _floor(item: Any) -> int | None:
    if not isinstance(item, Var):
        return int(item)
    size: Size | None = item.type.size
    return size.least if size else 0 if item.type.dtype.kind == "u" else None


def _position(low: Lowering, item: Any, extent: Int, shortest: int, *, checks: bool) -> Int:
    code, value, floor = low.code, low.integer(item), _floor(item)
    if isinstance(value, int) and value < 0:
        if checks and -value > shortest:
            code.give_up_if(f"{extent} < {-value}")
        return code.add(extent, value)
    if floor is None or floor < 0:
        value = code.let(f"from_front({value}, {extent})")
        if checks:
            code.give_up_if(f"is_outside({value}, {extent})")
    elif checks and not (code.is_below(value, extent) or code.is_below(value, shortest)):
        code.give_up_if(f"{value} >= {extent}")
    return value


def _bound(low: Lowering, item: Any, extent: Int, shortest: int, step: int) -> Int:
    """A slice's start or stop, counted from the front and clipped as Python does."""
    code, value, floor = low.code, low.integer(item), _floor(item)
    first, last = (0, extent) if step > 0 else (-1, code.add(extent, -1))
    if isinstance(value, int) and -shortest <= value < shortest:
        return value if value >= 0 else code.add(extent, value)
    if floor is None or floor < 0:
        from_end = code.extreme(max, code.add(value, extent), first)
        if isinstance(value, int):
            return from_end
        value = code.let(f"select({value} < 0, {from_end}, {value})")
    return value if code.is_below(value, code.add(last, 1)) else code.extreme(min, value, last)


def _slice(low: Lowering, item: slice, extent: Int, shortest: int) -> tuple[Int, Int, Int]:
    """A slice's first position, step and length."""
    code, step = low.code, 1 if item.step is None else item.step
    stride = low.integer(step)
    if isinstance(stride, str):  # its sign is taken from how it is written
        made = low.facts.flow.definition(step)
        step = -1 if made and made.fn is op.neg else 1
        code.give_up_if(f"{stride} {'>=' if step < 0 else '<='} 0")
    else:
        step = stride
    ends: list[Int] = [0, extent] if step > 0 else [code.add(extent, -1), -1]
    for k, bound in enumerate((item.start, item.stop)):
        ends[k] = ends[k] if bound is None else _bound(low, bound, extent, shortest, step)
    distance = code.subtract(*(ends[::-1] if step > 0 else ends))
    is_open = item.start is None or item.stop is None
    base, shift = code.split(distance)
    if not (
        is_open or (base == code.split(extent)[0] and shortest + shift - code.split(extent)[1] >= 0)
    ):
        distance = code.extreme(max, distance, 0)
    if abs(step) > 1:
        rounded = code.add(distance, abs(step) - 1)
        distance = (
            rounded // abs(step)
            if isinstance(rounded, int)
            else code.let(f"{rounded} // {abs(step)}")
        )
    elif isinstance(stride, str):
        distance = code.let(f"({distance} - 1) // absolute({stride}) + 1")
    return ends[0], stride, distance


def _give_up_if(body: Body, bad: str) -> None:
    body.code.give_up_if(f"reduce_any({bad} & {body.mask})" if bad in body.vectors else bad)


def _checked(low: Lowering, item: Var, extent: Int, *, checks: bool) -> View:
    """An index array, with negative positions counted from the end."""
    view = low.view(item)

    def compute(body: Body, index: Index) -> str:
        value = body.convert(body.value(view, index), view.dtype, _INT)
        value = body.let(f"select({{0}} < 0, {{0}} + {extent}, {{0}})", [value])
        if checks:
            _give_up_if(body, body.let(f"({{0}} < 0) | ({{0}} >= {extent})", [value]))
        return value

    node = low.schedule.node(view.shape, _INT, compute=compute, operands=[view], cost=2)
    if checks:
        low.schedule.tasks.append(Sweep(node.shape, node, None))
    return node


def place_of(low: Lowering, source: Op) -> Place:
    (array, index), code = source.args[:2], low.code
    view, items, checks = low.view(array), items_of(index), not source.is_unchecked
    parts = parts_of(typed(index), len(view.shape))
    shape: list[Int] = []
    axes: list[Axis] = []
    picked: dict[int, View] = {}
    for part in parts:
        if part.kind == "new":
            shape.append(1)
            continue
        item = part.item(items)
        extent, shortest = code.canonical(view.shape[part.axis]), least(array.type.shape[part.axis])
        if part.kind == "int":
            axes.append(Axis(None, 1, _position(low, item, extent, shortest, checks=checks)))
            continue
        start: Int = 0
        step: Int = 1
        length = extent
        if part.kind == "slice":
            start, step, length = _slice(low, item, extent, shortest)
        else:
            picked[len(shape)] = _checked(low, item, extent, checks=checks)
        axes.append(Axis(len(shape), step, start))
        shape.append(length)
    expected: Shape = indexed(array.type, typed(index)).shape
    if not picked:
        shape = low.as_typed(shape, expected)
        return Place(view.seen(code, shape, axes), tuple(shape))

    at, common = advanced_position(parts, typed(index)), low.common_shape(list(picked.values()))
    others = [k for k in range(len(shape)) if k not in picked]
    whole = [shape[k] for k in others[:at]] + common + [shape[k] for k in others[at:]]
    whole, end = low.as_typed(whole, expected), at + len(common)
    spread = {k: v.placed(code, whole, range(end - len(v.shape), end)) for k, v in picked.items()}

    def locate(body: Body, position: Index) -> Index:
        direct = dict(zip(others, position[:at] + position[end:], strict=True))
        direct |= {k: body.position(body.value(v, position)) for k, v in spread.items()}
        return tuple(direct[k] for k in range(len(shape)))

    return Place(view.seen(code, shape, axes), tuple(whole), tuple(spread.values()), locate)


def load(low: Lowering, source: Op) -> Any:
    (view, shape, indices, locate), target = place_of(low, source), source.target
    if locate is None:
        if target.is_array:
            return view
        return low.element(view, target) if low.facts.matters(source) else low.unwanted(target)

    def compute(body: Body, index: Index) -> str:
        return body.value(view, locate(body, index))

    recipe = {"operands": indices, "tables": [view], "cost": 6, "positional": True}
    node = low.schedule.node(shape, view.dtype, target, compute=compute, **recipe)
    return node if target.is_array else low.element(node, target)


def store(low: Lowering, source: Op) -> None:
    (view, shape, indices, locate), value = place_of(low, source), source.args[2]
    schedule, adds = low.schedule, source.fn is add_at
    if isinstance(value, Var) and value.type.dtype.kind == "f" and view.dtype.kind != "f":
        low.require_whole_numbers(value, view.dtype)
    if not shape and locate is None and not (isinstance(value, Var) and value.is_array):
        if low.facts.matters(source):
            low.store_element(view, value, adds=adds)
        return
    values = low.converted(value, view.dtype, shape)
    if not low.facts.matters(source):
        return
    buffer = view.source.buffer
    for index in indices:
        read = schedule.footprint().read(index, None)
        buffers = [a.buffer for a in read.accesses] + [node.buffer for node, _ in read.nodes]
        if isinstance(index.source, Node) and any(map(buffer.may_be, buffers)):
            schedule.store(index)
    commutes = adds and source.derived
    sweep = Sweep(
        values.shape, values, view, SUM if adds else None, commutes, None, locate, indices
    )
    if commutes and locate is None and all(map(least, indexed(*typed(source.args[:2])).shape)):
        widen_to_whole(schedule, sweep)
    elif locate and (commutes or not adds):
        sweep = as_comparison(low, source, sweep)
    low.write(sweep)


def require_all(low: Lowering, view: View, test: str = "{0}") -> None:
    """Give up unless the test holds of every element."""

    def compute(body: Body, index: Index) -> str:
        holds = body.let(test, [body.value(view, index)])
        _give_up_if(body, body.let("{0} ^ True", [holds]))
        return holds

    node = low.schedule.node(view.shape, np.bool_, compute=compute, operands=[view])
    low.schedule.tasks.append(Sweep(node.shape, node, None))


def check(low: Lowering, source: Op) -> None:
    require_all(low, low.view(source.args[0]))


def coincide(low: Lowering, source: Op) -> str:
    a, b = (low.schedule.store(low.view(array)) for array in source.args)
    low.flush()
    return low.code.assign(f"as_word({a.pointer(low.code)}) == as_word({b.pointer(low.code)})")
