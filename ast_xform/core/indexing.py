"""NumPy's indexing rules, stated once for typing, differentiating and lowering."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ast_xform.core.types import (
    Array,
    Extent,
    FaultyCallError,
    NotStaticError,
    Numeric,
    Scalar,
    Shape,
    Size,
    broadcast,
    least,
    numeric,
    value_of,
)

_HUGE = 1 << 40


@dataclass(frozen=True)
class Part:
    """One item of an index. `position` is its place in the index, None for an implied `:`."""

    kind: Literal["int", "slice", "new", "array", "mask"]
    axis: int  # the first axis of the indexed array that it consumes
    position: int | None

    def item(self, items: tuple[Any, ...]) -> Any:
        return slice(None) if self.position is None else items[self.position]


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _kind(item: Any) -> Any:
    if item is None:
        return "new"
    if isinstance(item, slice):
        bounds = [bound for bound in (item.start, item.stop, item.step) if bound is not None]
        if all(_kind(bound) == "int" for bound in bounds) and item.step != 0:
            return "slice"
    elif (type_ := numeric(item)).dtype.kind in "iu":
        return "array" if isinstance(type_, Array) else "int"
    elif type_.dtype.kind == "b" and type_.shape:
        return "mask"
    raise NotStaticError("an index is not an integer, a slice or an array of integers or booleans")


def parts_of(index: Any, ndim: int) -> list[Part]:
    """The index with its ellipsis and its missing axes written out."""
    items = items_of(index)
    widths = {
        k: {"new": 0, "mask": len(getattr(item, "shape", ()))}.get(_kind(item), 1)
        for k, item in enumerate(items)
        if item is not ...
    }
    spare = ndim - sum(widths.values())
    if spare < 0 or len(items) - len(widths) > 1:
        raise FaultyCallError("there are too many indices")
    parts, axis = [], 0
    for k, item in enumerate(items if len(widths) < len(items) else (*items, ...)):
        if item is ...:
            parts += [Part("slice", axis + j, None) for j in range(spare)]
            axis += spare
        else:
            parts.append(Part(_kind(item), axis, k))
            axis += widths[k]
    return parts


def is_advanced(index: Any) -> bool:
    """Whether the index holds an array, so that reading through it makes a copy."""
    return any(isinstance(item, Array) for item in items_of(index))


def advanced_position(parts: list[Part], index: Any) -> int:
    """Where the axes of the index arrays stand among the result's other axes."""
    picks = [part for part in parts if part.kind in ("int", "array", "mask")]
    places = [part.position or 0 for part in picks]
    adjacent = places[-1] - places[0] == len(places) - 1
    return parts.index(picks[0]) if adjacent and is_advanced(index) else 0


def sliced(extent: Extent, item: slice) -> Extent:
    start, stop, step = item.start, item.stop, item.step
    if any(isinstance(bound, Scalar) for bound in (start, stop, step)):
        return Size()
    if isinstance(extent, int):
        return len(range(extent)[item])
    low = least(extent)
    shortest, longest = len(range(low)[item]), len(range(_HUGE)[item])
    if longest - shortest == _HUGE - low:
        return extent + (shortest - low)
    counts_from_one_end = start is None or stop is None or (start < 0) == (stop < 0)
    if shortest == longest and counts_from_one_end:
        return shortest
    return Size(min(shortest, longest))


def indexed(array: Any, index: Any) -> Numeric:
    """The type of `array[index]`."""
    if not isinstance(array, Array):
        raise NotStaticError("only arrays can be indexed")
    items, parts = items_of(index), parts_of(index, len(array.shape))
    shape: list[Extent] = []
    picked: list[Shape] = []
    for part in parts:
        item = part.item(items)
        if part.kind == "slice":
            shape.append(sliced(array.shape[part.axis], item))
        elif part.kind == "new":
            shape.append(1)
        elif part.kind != "int":
            picked.append(item.shape if part.kind == "array" else (Size(),))
    if picked:
        at = advanced_position(parts, index)
        whole = [*shape[:at], *broadcast(picked), *shape[at:]]
        return value_of(array.dtype, whole, contiguous=len(whole) == 1)
    if not shape and ... not in items:
        return Scalar(array.dtype)
    return Array(array.dtype, tuple(shape), array.contiguous and _keeps_rows(parts, items))


def _keeps_rows(parts: list[Part], items: tuple[Any, ...]) -> bool:
    """Whether the index is integers, then one unit-step slice, then whole axes."""
    rest = [part.item(items) for part in parts if part.kind != "new"]
    while rest and not isinstance(rest[0], slice):
        rest.pop(0)
    return not rest or (rest[0].step is None and all(item == slice(None) for item in rest[1:]))


def always_in_range(array: Array, index: Any) -> bool:
    """Whether indexing cannot raise."""
    items = items_of(index)
    for part in parts_of(index, len(array.shape)):
        item = part.item(items)
        if part.kind == "slice":
            safe = not isinstance(item.step, Scalar)
        elif isinstance(item, (int, np.integer)):
            safe = -least(array.shape[part.axis]) <= int(item) < least(array.shape[part.axis])
        else:
            safe = part.kind == "new"
        if not safe:
            return False
    return True
