"""The complex values at a kernel's edges. Each is real memory with a last axis for its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Op, Var
from ast_xform.core.pairs import part_dtype
from ast_xform.native.code import Int
from ast_xform.native.nests.arrays import Source, View
from ast_xform.native.nests.tasks import Sweep
from ast_xform.runtime.pairs import component, paired

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering


def blank(low: Lowering, shape: Sequence[Int], target: Var) -> View:
    source = Source(low.buffer(target), (*shape, 2), part_dtype(target.type.dtype))
    low.allocator.allocate(source)
    return View.of(source)


def _component(low: Lowering, source: Op) -> View:
    whole = low.view(source.args[0])
    return whole.fixed(low.code, {len(whole.shape) - 1: source.args[1]})


def _paired(low: Lowering, source: Op) -> View:
    target = source.target
    views = [low.view(part) for part in source.args if target.is_array]
    shape = low.as_typed(low.common_shape(views), target.type.shape)
    whole = blank(low, shape, target)
    for k, part in enumerate(source.args) if low.facts.matters(source) else ():
        place = whole.fixed(low.code, {len(shape): k})
        if target.is_array:
            low.schedule.write(Sweep(tuple(shape), low.converted(part, whole.dtype, shape), place))
        else:
            low.store_element(place, part, adds=False)
    return whole


RULES: dict[Any, Any] = {component: _component, paired: _paired}
