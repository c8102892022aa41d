"""Subscripts of staged arrays. NumPy itself judges each index, on a dummy of the same shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.staging.arithmetic import line_of
from ast_xform.staging.assembling import as_array
from ast_xform.staging.backend import Spec
from ast_xform.staging.session import refuse, running
from ast_xform.staging.values import (
    Staged,
    concrete,
    holds_traced,
    is_traced,
    lift,
    read,
    refuse_write,
    staged,
)

SHAPE_ADVICE = "A graph needs fixed shapes. Work on the whole array, and select with np.where."


@dataclass(frozen=True, eq=False)
class Subscript:
    """A checked index, and the view that it takes."""

    written: Any  # the index as the user's code gave it
    index: tuple[Any, ...]
    is_traced: bool
    shape: tuple[int, ...]
    gives: type  # np.ndarray for a view, np.generic for an element, and `list` for a copy

    def read(self, whole: Any) -> Any:
        if type(whole) is np.ndarray and not self.is_traced:
            return whole[self.index]
        return running.session.backend.getitem(lift(whole), self.index)

    def write(self, whole: Any, part: Any, add: bool = False) -> Any:
        return running.session.backend.setitem(whole, self.index, part, add)


def subscript(shape: tuple[int, ...], written: Any) -> Subscript:
    parts = [_part(part) for part in (written if type(written) is tuple else (written,))]
    probe = np.broadcast_to(np.False_, shape)
    sample = probe[tuple(_stand_in(part) for part in parts)]
    gives: type = np.generic if type(sample) is np.bool else np.ndarray
    if any((type(part) is not slice and np.ndim(part)) or type(part) is bool for part in parts):
        gives = list

    index, axis = list[Any](), 0
    for part in parts:
        width = len(shape) - sum(map(_axes, parts)) if part is ... else _axes(part)
        if type(part) is slice and _is_window(part):
            if sum(type(p) is slice and _is_window(p) for p in parts) > 1 or gives is list:
                _refuse_slice()
            return _window(shape, written, parts, len(index), axis)
        index.append(checked(part, shape[axis]) if is_traced(part) else part)
        axis += width
    return Subscript(written, tuple(index), any(map(is_traced, parts)), sample.shape, gives)


def _part(part: Any) -> Any:
    if type(part) is slice:
        bounds = [_known(bound) for bound in (part.start, part.stop, part.step)]
        return slice(*bounds)
    if isinstance(part, (list, tuple, range)):
        if holds_traced(part):
            return as_array(part)
        return np.array(part, None if len(part) else int)
    part = _known(part)
    if is_traced(part) and part.dtype == bool:
        refuse("a traced mask selects a number of elements that is not fixed", SHAPE_ADVICE)
    return part.copy() if type(part) is np.ndarray else part


def _known(part: Any) -> Any:
    if not is_traced(part):
        return read(part)
    known = running.session.backend.known(read(part))
    return part if known is None else known[()]


def _stand_in(part: Any) -> Any:
    if type(part) is slice and _is_window(part):
        return slice(0, _window_length(part))
    return np.zeros(part.shape, part.dtype)[()] if is_traced(part) else part


def _axes(part: Any) -> int:
    if part is None or part is ... or type(part) is bool:
        return 0
    return part.ndim if getattr(part, "dtype", None) == np.dtype(bool) else 1


def checked(index: Any, extent: int) -> Any:
    """A traced index as the framework's, in range whether or not the check passes."""
    session, value = running.session, read(index)
    bounds = index.bounds if type(index) is Staged else None
    if bounds is None or not -extent <= bounds[0] <= bounds[1] < extent:
        value = lift(value, int)
        low = session.call(np.less, value, session.constant(-extent))
        high = session.call(np.greater_equal, value, session.constant(extent))
        bad = session.call(np.any, session.call(np.logical_or, low, high))
        session.check(bad, IndexError, f"an index is out of bounds for an axis of size {extent}")
        value = session.call(np.where, bad, session.constant(0), value)
    return value


def _is_window(part: slice) -> bool:
    return any(map(is_traced, (part.start, part.stop, part.step)))


def _refuse_slice() -> Any:
    refuse("the length of this slice depends on a traced value", SHAPE_ADVICE)


def _window_length(part: slice) -> int:
    """The length of a slice such as `x[i : i + 3]`, whose bounds move together."""
    first, last = line_of(part.start), line_of(part.stop)
    if part.step is not None or not (first and last):
        return int(_refuse_slice())
    if first[0] is not last[0] or first[1] != last[1] or last[2] <= first[2]:
        _refuse_slice()
    return int(last[2] - first[2])


def _window(shape: tuple[int, ...], written: Any, parts: list[Any], at: int, axis: int) -> Any:
    """A moving slice that is never clipped, as two subscripts in a row."""
    part, session = parts[at], running.session
    length = _window_length(part)
    start, bounds, last = lift(part.start, int), part.start.bounds, shape[axis] - length
    if bounds is None and last >= 0 and not (session.region and session.region.can_unroll):
        inside = session.call(np.clip, start, session.constant(0), session.constant(last))
        message = "a slice at a traced position must lie inside its axis, counted from the start"
        session.check(session.call(np.not_equal, inside, start), IndexError, message)
        start = inside
    elif bounds is None or bounds[0] < 0 or bounds[1] > last:
        _refuse_slice()
    positions = session.call(np.add, start, session.constant(np.arange(length)))
    narrowed = (*shape[:axis], length, *shape[axis + 1 :])
    first = Subscript(None, (*[slice(None)] * axis, positions), True, narrowed, np.ndarray)
    second = subscript(narrowed, (*parts[:at], slice(None), *parts[at + 1 :]))
    return _Window(written, (), True, second.shape, np.ndarray, first, second)


@dataclass(frozen=True, eq=False)
class _Window(Subscript):
    first: Subscript
    second: Subscript

    def read(self, whole: Any) -> Any:
        return self.second.read(self.first.read(whole))

    def write(self, whole: Any, part: Any, add: bool = False) -> Any:
        return self.first.write(whole, self.second.write(self.first.read(whole), part, add))


def _is_known_element(array: Staged, index: Any) -> bool:
    """The common case while loops run in Python, which needs no checks but NumPy's own."""
    parts = _parts(index)
    return len(parts) == array.ndim and set(map(type, parts)) == {int} and not array.is_traced


def getitem(array: Staged, index: Any) -> Any:
    if _is_known_element(array, index):
        return array.read()[index]
    step = subscript(array.shape, index)
    if step.gives is np.ndarray and array.kind == "array":
        view = Staged(array.buffer, Spec(step.shape, array.dtype), "array", (*array.steps, step))
        view.is_packed = array.is_packed and all(np.isscalar(part) for part in _parts(index))
        return view
    value = step.read(array.read())
    if isinstance(value, np.generic) and not is_traced(value):
        return value
    return staged(value, "scalar" if step.gives is np.generic else "array")


def _parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def setitem(array: Staged, index: Any, value: Any, add: bool = False) -> None:
    if array.kind != "array":
        raise TypeError(f"'{array.__class__.__name__}' object does not support item assignment")
    if type(value) in (float, np.float64) and _is_known_element(array, index) and not add:
        array.writable()[index] = value
        return
    if _is_view_at(value, array, index) and not add:
        return  # the second half of `array[index] += ...`
    value = as_array(value) if isinstance(value, (list, tuple, range)) else value
    step = subscript(array.shape, index)
    if not (array.is_traced or step.is_traced or is_traced(value)):
        value, target = read(value), array.writable()
        if add:
            np.add.at(target, step.index, value)
        else:
            target[step.index] = value
        return
    part = _fitted(value, step.shape, array.dtype)
    if step.gives is list and np.ndim(value) and not add:
        part = _last_of_repeats(array.shape, step, part)
    array.write(lambda whole: step.write(whole, part, add))


def _is_view_at(value: Any, array: Staged, index: Any) -> bool:
    if type(value) is not Staged or value.buffer is not array.buffer or not value.steps:
        return False
    last: Any = value.steps[-1]
    return value.steps[:-1] == array.steps and type(last) is Subscript and last.written is index


def _fitted(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """The value as assignment would cast and broadcast it."""
    session, own = running.session, np.shape(value)
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    if np.broadcast_shapes(own, shape) != shape:
        raise ValueError(f"could not broadcast input array from shape {own} into shape {shape}")
    part = session.call(np.reshape, lift(value, dtype), own)
    return session.call(np.broadcast_to, part, shape)


def _last_of_repeats(shape: tuple[int, ...], step: Subscript, part: Any) -> Any:
    """Where an index repeats, NumPy keeps the last value, and a framework any one of them."""
    positions = step.read(np.arange(np.prod(shape, dtype=int)).reshape(shape))
    if not step.is_traced and len(np.unique(positions)) == positions.size:
        return part
    session = running.session
    positions = session.call(np.ravel, lift(positions))
    order = session.call(np.argsort, positions, stable=True)
    ordered = session.backend.getitem(positions, (order,))
    ends = session.call(np.searchsorted, ordered, positions, side="right")
    last = session.backend.getitem(order, (session.call(np.subtract, ends, session.constant(1)),))
    kept = session.backend.getitem(session.call(np.ravel, part), (last,))
    return session.call(np.reshape, kept, step.shape)


def select(items: Any, index: Any) -> Any:
    """An item of a list or a tuple of scalars, at a traced position."""
    kinds = {item.__class__ for item in items}
    if len(kinds) != 1 or not issubclass(kind := kinds.pop(), (int, float, np.number)):
        return items[int(concrete(index, "indexing a list of mixed or mutable items"))]
    chosen = getitem(as_array(items), index)
    return staged(lift(chosen), "scalar" if issubclass(kind, np.generic) else "number")


def write_outside(array: Any, what: str, *operands: Any) -> None:
    """Allow a write to an array that is not staged, which only Python values can reach."""
    if is_traced(array) or holds_traced(operands):
        refuse_write()
    running.session.effect(what)
