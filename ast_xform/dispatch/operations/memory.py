"""Subscripts: reading and writing arrays, containers and the user's objects."""

from __future__ import annotations

import collections
import operator as op
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.subclasses import is_simple_subclass, subscript
from ast_xform.dispatch.tape.boxes import ATOMS, Box, bare, call, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.operands import Operands, python_method
from ast_xform.dispatch.tape.steps import Load, Store
from ast_xform.runtime.arithmetic import add_at as plain_add_at
from ast_xform.runtime.arithmetic import overlaps_itself

_SEQUENCES: Any = (list, tuple, collections.deque, str, range, type)


def getitem(holder: Any, index: Any) -> Any:
    kind = type(holder)
    if (kind is list or kind is tuple) and type(index) is not Box:
        return holder[index]
    if kind is dict and (type(index) is str or type(index) is int):
        return holder[index]
    level = state.level
    if level is None:
        return bare(holder)[index]
    if kind is np.ndarray:
        return _load(level, holder, index)
    if kind is Box:
        if (
            holder.level is level
            and type(holder.place) is not Loss
            and isinstance(holder, np.generic)
        ):
            return _load(level, call(np.array, holder), index)
        return opaque(op.getitem, holder, index)
    if method := python_method(holder, "__getitem__"):
        return call(method, holder, index)
    if isinstance(holder, dict):
        return dict_item(holder, index)
    if is_simple_subclass(holder):
        return subscript(holder, index)
    if kind is np.nditer:
        return holder[index]
    if kind is np.flatiter:
        return getitem(holder.base, _unravelled(holder.base, index))
    if isinstance(holder, _SEQUENCES) and type(index) is not Box:
        return holder[index]
    return opaque(op.getitem, holder, index)


def dict_item(table: Any, key: Any) -> Any:
    missing = type(table) is not dict and key not in table
    if missing and (method := python_method(table, "__missing__")):
        return call(method, table, key)
    if missing and (factory := getattr(table, "default_factory", None)):
        store_in(dict.__setitem__, table, key, call(factory))
    return look_up(dict.__getitem__, table, key)


def look_up(method: Callable[..., Any], table: Any, /, *args: Any) -> Any:
    """Read a dict. An entry found by a key's value, not its identity, belongs to another input."""
    before = state.coincidences
    found = method(table, *args)
    if state.coincidences == before or (level := state.level) is None:
        return found
    cause = "a table is looked up by an active key, so its entry may have come from another input"
    loss = Loss(
        cause, "Compute the value afresh when differentiating, or give its function a rule."
    )
    while level is not None:
        found = level.poison(level.snapshot(found), loss)
        level = level.outer
    return found


def store_in(method: Callable[..., Any], holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled code that only puts its arguments into the holder."""
    if (level := state.level) is not None:
        level.hold(holder)
    return method(holder, *args, **kwargs)


def _unravelled(array: Any, index: Any) -> Any:
    flat = range(array.size)[index] if type(index) is int else np.arange(array.size)[index]
    return np.unravel_index(flat, array.shape)


def _is_plain_index(level: Level, index: Any) -> bool:
    if type(index) is int or type(index) is slice:
        return True
    return not Operands(level, [index]).active


def _load(level: Level, array: Any, index: Any) -> Any:
    source: Any = level.place_of(array)
    if type(source) is Loss or not _is_plain_index(level, index):
        return opaque(op.getitem, array, index)
    value = array[index] if level.outer is None else level.below(op.getitem, array, index)
    if source is None:
        return value
    if type(value) is np.ndarray and value.base is not None:
        if value.size == 0 or level.place_of(value) is not None:
            return value
        value = level.below(np.copy, value)
    value, output = level.activate(value)
    level.record(Load(output, source, index if type(index) is int else _kept(index)))
    return value


def _kept(index: Any) -> Any:
    """An index that cannot change, with an array for all that NumPy takes as one."""
    if isinstance(index, tuple):
        return tuple([_kept(list(part) if isinstance(part, tuple) else part) for part in index])
    is_array = hasattr(index, "__len__") or (hasattr(index, "__array__") and np.ndim(index))
    return np.array(index) if is_array and np.size(index) else index


def setitem(holder: Any, index: Any, value: Any) -> None:
    kind, level = type(holder), state.level
    if level is None:
        bare(holder)[index] = bare(value)
    elif kind is np.ndarray:
        _store(level, op.setitem, holder, index, value)
    elif kind is not list and kind is not dict and (method := python_method(holder, "__setitem__")):
        call(method, holder, index, value)
    elif kind is not Box and isinstance(holder, (list, dict, collections.deque)):
        if type(value) not in ATOMS or type(index) not in ATOMS:
            level.hold(holder)
        holder[index] = call(list, value) if type(index) is slice else value
    elif is_simple_subclass(holder):
        setitem(np.ndarray.view(holder, np.ndarray), index, value)
    elif kind is np.nditer:
        setitem(holder[index], ..., value)
    elif kind is np.flatiter:
        index = _unravelled(holder.base, index)
        if np.ndim(bare(value)) if type(value) is not list else True:
            count = np.size(index[0])  # the values repeat until the places are filled
            value = call(np.ravel, value)
            value = getitem(value, np.arange(count).reshape(np.shape(index[0])) % value.size)
        setitem(holder.base, index, value)
    else:
        opaque(getattr(type(bare(holder)), "__setitem__", op.setitem), holder, index, value)


def add_at(array: Any, index: Any, values: Any) -> None:
    if (level := state.level) is None:
        plain_add_at(array, index, values)
    else:
        _store(level, plain_add_at, array, index, values)


def _store(level: Level, write: Any, array: Any, index: Any, value: Any) -> None:
    if array.dtype.hasobject and type(value) is not np.ndarray:
        store_in(write, array, index, value)
        return
    if type(value) not in ATOMS and array.dtype.kind == "f" and python_method(value, "__float__"):
        value = value if hasattr(value, "__array__") else call(float, value)
    if is_simple_subclass(value):
        value = np.ndarray.view(value, np.ndarray)
    operands = Operands(level, (value,))
    if type(operands.places[0]) is list or (operands.others and python_method(value, "__array__")):
        operands = Operands(level, (value := call(np.array, value),))
    (plain,), (source,) = operands.values, operands.places
    target = level.place_of(array)
    floating = array.dtype.kind in "fc"
    if (
        operands.others
        or operands.loss
        or type(target) is Loss
        or not _is_plain_index(level, index)
        or (source is not None and array.dtype.kind not in "biufc")
    ):
        _store_unknown(level, write, array, index, value)
        return
    level.before_write(array)
    level.below(write, array, index, plain)
    if floating and (source is not None or target is not None):
        buffer = level.buffer_of(array)
        buffer.written, target = True, target or level.place_of(array)
        if write is not plain_add_at and not array.flags.forc and overlaps_itself(array):
            target = Loss("an array whose elements share memory is written", "Write to a copy.")
        if type(target) is Loss:  # that, a field of a structured array, or reinterpreted bytes
            buffer.loss = target
            return
        kept = index if type(index) is int else _kept(index)
        level.record(Store(target, kept, source, write is plain_add_at))  # type: ignore[arg-type]


def _store_unknown(level: Level, write: Any, array: Any, index: Any, value: Any) -> None:
    """Convert the value by an opaque call, and store the poisoned result where that is possible."""
    is_sound = array.dtype.kind in "fc" and type(level.place_of(array)) is not Loss
    if is_sound and _is_plain_index(level, index):
        _store(level, write, array, index, opaque(np.array, value, array.dtype))
    else:
        opaque(write, array, index, value)


def delitem(holder: Any, index: Any) -> None:
    if method := python_method(holder, "__delitem__"):
        call(method, holder, index)
    else:
        del bare(holder)[index]
