"""Calls of code that has no source and no rule. What they return or write is poisoned."""

from __future__ import annotations

import array
import functools
import gc
import io
import os
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from ast_xform.dispatch.owners import is_library_module
from ast_xform.dispatch.tape.boxes import ATOMS, Box, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss, no_rule
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.reach import Survey, peel

_SINKS = (bytearray, memoryview, array.array, io.IOBase)
_CALLBACKS = (types.FunctionType, types.MethodType, functools.partial)
_NEVER_CALL_BACK = ("builtins", "_operator", "_pickle", "_weakref", "_abc", "sys", "gc")
_TEXT = "text or bytes made from an active value carry no derivative"


def is_lazy(value: Any) -> bool:
    """Whether a value is an iterator that may run rewritten code for each item."""
    kind = type(value)
    return kind in (types.GeneratorType, map, filter, zip, enumerate, _Items) or (
        kind.__module__ == "itertools"
    )


def opaque(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_opaque(fn, args, kwargs)


def call_opaque(fn: Any, args: Any, kwargs: dict[str, Any], cause: str = "") -> Any:
    level = state.level
    if level is None:
        return fn(*args, **kwargs)
    given = [*args, *kwargs.values()]
    if _holds_nothing(fn) and not level.files and ATOMS.issuperset(map(type, given)):
        return level.below(fn, *args, **kwargs)
    found = Survey(level, [fn, *given])
    for reached in found.arrays:
        level.before_write(reached)
    if not (found.active or found.runs_code):
        return level.below(fn, *args, **kwargs)

    receivers = given[:1] if hasattr(fn, "__objclass__") else []
    home = getattr(getattr(fn, "__objclass__", fn), "__module__", None)
    is_python = type(fn) is types.FunctionType
    opened = [peel(level, value) for value in receivers]
    for value in given[len(receivers) :]:
        # Python code can work with the boxes in a container, and may need to write to it.
        keeps = is_python and isinstance(value, (list, dict, tuple))
        opened.append(value if keeps else _disarm(level, value, home not in _NEVER_CALL_BACK))
    watch = _Watch(fn, found, zip(given, opened))
    keywords = dict(zip(kwargs, opened[len(args) :]))
    first_leak = len(level.leaks)
    result = level.below(fn, *opened[: len(args)], **keywords)
    if not found.active and len(level.leaks) == first_leak:
        return result
    del level.leaks[first_leak:]

    if type(result) in (str, bytes):
        cause = cause or _TEXT
    loss = found.loss or (Loss(cause) if cause else no_rule(fn))
    watch.poison_changes(level, loss)
    sinks = [value for value in given if isinstance(value, _SINKS)]
    only_reads = is_python or sinks or home in _NEVER_CALL_BACK or fn is np.ndarray.tofile
    for value in given:
        # An output may happen to hold the right values already, and so show no change.
        if isinstance(value, np.ndarray) and value.dtype.kind in "fc" and value.flags.writeable:
            is_blank = result is None and not level.follows(value)
            overwrites = result is value and type(fn).__name__ == "fortran"
            is_procedure = (result is None or overwrites) and not only_reads
            if value is kwargs.get("out") or is_blank or (is_procedure and home != "numpy"):
                level.poison(value, loss)
    if not is_python:  # as a CSV writer does, it may hold a file
        sinks += [value for value in found.seen.values() if isinstance(value, io.IOBase)]
    for value in receivers + sinks:
        if type(value) not in (*ATOMS, Box, np.ndarray):
            level.tainted[id(value)] = value, loss
    paths = [getattr(value, "name", None) for value in sinks]
    for path in paths + (given[1:2] if fn is np.ndarray.tofile else []):
        if isinstance(path, (str, os.PathLike)):
            level.files[os.path.abspath(path)] = loss
    return level.poison(result, loss, spare_views=True)


def _holds_nothing(fn: Any) -> bool:
    """Whether it is a compiled function or an unbound method, which has only its arguments."""
    if type(fn) is types.BuiltinFunctionType:
        return type(fn.__self__) in ATOMS
    return type(fn) is types.MethodDescriptorType


class _Watch:
    """The contents of all that a call can reach and write, to compare with afterwards."""

    def __init__(self, fn: Any, found: Survey, passed: Iterable[tuple[Any, Any]]) -> None:
        self.arrays = [(a, np.ndarray.tobytes(a)) for a in found.arrays if a.flags.writeable]
        # Each container, and what the call sees in its place.
        pairs = {id(old): (old, new) for old, new in passed if type(old) in (list, dict)}
        for value in [*found.seen.values(), getattr(fn, "__globals__", None)]:
            if not is_library_module(type(value).__module__) and not isinstance(value, type):
                value = getattr(value, "__dict__", None)
            if type(value) in (list, dict, types.CellType):
                pairs.setdefault(id(value), (value, value))
        self.containers = [(old, new, _contents(new)) for old, new in pairs.values()]

    def poison_changes(self, level: Level, loss: Loss) -> None:
        for watched, held in self.arrays:
            if np.ndarray.tobytes(watched) != held:
                level.poison(watched, loss)
        for original, passed, before in self.containers:
            after = _contents(passed)
            changed = [key for key in after if key not in before or before[key] is not after[key]]
            if not changed and len(after) == len(before):
                continue
            level.hold(original)
            after = _contents(original) | {key: level.poison(after[key], loss) for key in changed}
            if type(original) is list:
                original[:] = [after[k] for k in range(len(passed))]
            elif type(original) is dict:
                kept = {key: after[key] for key in passed}
                original.update(kept)
                for key in original.keys() - kept.keys():
                    del original[key]
            elif after:
                original.cell_contents = after[0]


def _contents(container: Any) -> dict[Any, Any]:
    if type(container) is types.CellType:
        return dict(enumerate(gc.get_referents(container)))
    return dict(container if type(container) is dict else enumerate(container))


def _disarm(level: Level, value: Any, may_be_called: bool = True) -> Any:
    """An argument for compiled code, which neither holds boxes nor produces them."""
    if is_lazy(value):
        return _Items(_disarm(level, lambda: next(value)))
    is_function = type(value) in _CALLBACKS or (
        python_method(value, "__call__") and not hasattr(value, "__array__")
    )
    if not (may_be_called and is_function) or isinstance(value, type):
        return peel(level, value)

    def callback(*args: Any, **kwargs: Any) -> Any:
        if level.closed:
            return value(*args, **kwargs)
        return _handed_over(level, level.run(value, *args, **kwargs))

    return functools.update_wrapper(callback, value, updated=())


class _Items:
    """An iterator over a function's results, until it raises StopIteration."""

    def __init__(self, produce: Any) -> None:
        self.produce = produce

    def __iter__(self) -> _Items:
        return self

    def __next__(self) -> Any:
        return self.produce()


def _handed_over(level: Level, value: Any) -> Any:
    if Survey(level, [value]).active:
        level.leak("an active value is returned to compiled code")
    return peel(level, value)
