"""Loads and stores on a batch."""

from __future__ import annotations

import operator as op
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.batching.variation import NotBatchableError, is_shared
from ast_xform.core import indexing
from ast_xform.core.form import Op, Var, substitute, typed
from ast_xform.core.types import numeric
from ast_xform.runtime.members import whole_numbers
from ast_xform.specialise.values import Compound

if TYPE_CHECKING:
    from ast_xform.batching.operations import Operations

ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Picked(Compound):
    """The arrays of the members that are running, among those of a larger group."""

    array: Any
    rows: Any


class _Place(NamedTuple):
    """`array[items]` has the members along its first axis."""

    array: Var
    items: tuple[Any, ...]


def _sliced(batch: Operations, array: Var, index: tuple[Any, ...]) -> Var:
    is_whole = all(isinstance(item, slice) and item == ALL for item in index)
    return array if is_whole else batch.s.emit(op.getitem, array, index)


def _place(batch: Operations, source: Op) -> _Place | None:
    s, (array, index) = batch.s, source.args[:2]
    items, parts = indexing.items_of(index), indexing.parts_of(typed(index), len(array.type.shape))
    if any(part.kind in ("slice", "mask") and batch.varies(part.item(items)) for part in parts):
        raise NotBatchableError("the shape of a subscript differs between members")
    held, is_advanced = batch.value(array), indexing.is_advanced(typed(index))
    storage, rows = (held.array, held.rows) if isinstance(held, Picked) else (held, None)
    lead = (ALL,) * batch.varies(array)
    picks = [part for part in parts if part.kind in ("int", "array", "mask")]
    if not batch.varies(index):
        same = (*lead, *substitute(items, batch.whole))
        if not is_advanced:
            return _Place(_sliced(batch, storage, same), (rows,)) if rows else _Place(storage, same)
        if not rows and (picks[-1].position or 0) - (picks[0].position or 0) < len(picks):
            return _Place(storage, same)
    if any(part.kind == "mask" for part in picks):
        return None
    if is_advanced and indexing.advanced_position(parts, typed(index)):
        return None

    # The slices are taken first, and the axes that are picked along are brought to the front.
    cuts = [ALL if part in picks else substitute(part.item(items), batch.whole) for part in parts]
    view = _sliced(batch, storage, (*lead, *cuts))
    order = sorted(range(len(parts)), key=lambda k: parts[k] not in picks)
    if order != sorted(order):
        view = s.emit(np.transpose, view, (*[0] * len(lead), *[k + len(lead) for k in order]))
    rank = max(len(numeric(typed(part.item(items))).shape) for part in picks)
    positions = [batch.aligned(part.item(items), rank) for part in picks]
    if lead:
        members = rows or s.emit(np.arange, batch.count)
        positions.insert(0, _sliced(batch, members, (ALL, *[None] * rank)))
    return _Place(view, tuple(positions))


def is_written_view(memory: Memory, view: Var) -> bool:
    """Whether a write could tell the view from a copy of it."""
    written = {write.target for write in memory.writes}
    return is_shared(memory, view) or not written.isdisjoint(closure([view], memory.views))


def is_fill(source: Op) -> bool:
    """Whether it is `array[mask] = number`, with a mask of the whole array."""
    if source.fn is not op.setitem:
        return False
    array, index, value = source.args
    index = index[0] if isinstance(index, tuple) and len(index) == 1 else index
    is_mask = isinstance(index, Var) and index.type.dtype == bool
    is_whole = is_mask and len(index.type.shape) == len(array.type.shape)
    return is_whole and not numeric(typed(value)).shape


def load(batch: Operations, source: Op) -> Any:
    """The members' values, or None if each needs a call of its own."""
    place = _place(batch, source)
    if is_view(source) and batch.varies(source.args[1]):
        if is_written_view(batch.memory, source.target):
            raise NotBatchableError("each member takes a different view of memory that is written")
    elif place and is_view(source) and isinstance(batch.value(source.args[0]), Picked):
        return Picked(place.array, place.items[0])
    return place and batch.s.emit(op.getitem, *place)


def store(batch: Operations, source: Op) -> bool:
    """Whether the store could be made for all the members at once."""
    s, (array, index, value) = batch.s, source.args
    if isinstance(value, (list, tuple)):
        return False
    stored, rank = numeric(typed(value)), len(array.type.shape)
    if is_fill(source) and batch.varies(index):
        held, (mask,) = batch.value(array), indexing.items_of(index)
        new = s.emit(np.where, batch.whole(mask), batch.aligned(value, rank), batch.whole(array))
        place = (
            _Place(held.array, (held.rows,)) if isinstance(held, Picked) else _Place(held, (...,))
        )
        if new.type.dtype == array.type.dtype:
            s.emit(op.setitem, *place, new)
        return bool(new.type.dtype == array.type.dtype)
    if (found := _place(batch, source)) is None:
        return False
    values = batch.aligned(value, len(indexing.indexed(*typed((array, index))).shape))
    if batch.varies(value) and not stored.shape and array.type.dtype.kind in "iu":
        if stored.dtype != array.type.dtype and array.type.dtype != np.int64:
            return False  # a number that does not fit raises
        values = s.emit(whole_numbers, values) if stored.dtype.kind == "f" else values
    s.emit(source.fn, *found, values)
    return True
