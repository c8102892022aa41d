"""Calls of code that has no source and no rule. What they return or write is poisoned."""

from __future__ import annotations

import array
import functools
import io
import os
import types
from typing import Any

import numpy as np

from ast_xform.dispatch.boxes import ATOMS, Box, state
from ast_xform.dispatch.level import Level
from ast_xform.dispatch.losses import Loss, no_rule
from ast_xform.dispatch.operands import python_method
from ast_xform.dispatch.reach import Survey, peel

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
    found = Survey(level, [fn, *given])
    for reached in found.arrays:
        level.before_write(reached)
    if not (found.active or found.runs_code):
        return level.below(fn, *args, **kwargs)

    receivers = given[:1] if hasattr(fn, "__objclass__") else []
    home = getattr(getattr(fn, "__objclass__", fn), "__module__", None)
    opened = [peel(level, value) for value in receivers]
    opened += [_disarm(level, v, home not in _NEVER_CALL_BACK) for v in given[len(receivers) :]]
    arrays = [value for value in given if isinstance(value, np.ndarray) and value.flags.writeable]
    contents = [np.ndarray.tobytes(value) for value in arrays]
    lists = [(old, new, new.copy()) for old, new in zip(given, opened) if type(old) is list]
    keywords = dict(zip(kwargs, opened[len(args) :]))
    first_leak = len(level.leaks)
    result = level.below(peel(level, fn), *opened[: len(args)], **keywords)
    if not found.active and len(level.leaks) == first_leak:
        return result
    del level.leaks[first_leak:]

    if type(result) in (str, bytes):
        cause = cause or _TEXT
    loss = found.loss or (Loss(cause) if cause else no_rule(fn))
    for value, before in zip(arrays, contents):
        # A procedure's output may happen to hold the right values already.
        is_output = value is kwargs.get("out") or (result is None and not level.follows(value))
        if np.ndarray.tobytes(value) != before or (is_output and value.dtype.kind in "fc"):
            level.poison(value, loss)
    for original, passed, items in lists:
        if len(passed) != len(items) or any(a is not b for a, b in zip(passed, items)):
            level.hold(original)
            original[:] = level.poison(passed, loss)
    for value in receivers + [value for value in given if isinstance(value, _SINKS)]:
        if type(value) not in (*ATOMS, Box, np.ndarray):
            level.tainted[id(value)] = value, loss
    files = [getattr(value, "name", None) for value in given if isinstance(value, io.IOBase)]
    for path in files + (given[1:2] if fn is np.ndarray.tofile else []):
        if isinstance(path, (str, os.PathLike)):
            level.files[os.path.abspath(path)] = loss
    return level.poison(result, loss, spare_views=True)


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
