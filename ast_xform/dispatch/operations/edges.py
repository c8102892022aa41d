"""Calls at the edge of what is followed: output, `eval`, threads and `stop_gradient`."""

from __future__ import annotations

import copy
import functools
import sys
import threading
import types
import warnings
from typing import Any

import numpy as np

from ast_xform.dispatch.operations.builtins import Handler, handles
from ast_xform.dispatch.operations.opaque import call_opaque, opaque
from ast_xform.dispatch.tape.boxes import Box, bare, state
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.reach import Survey
from ast_xform.dispatch.tape.trees import map_leaves
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import caller_origin
from ast_xform.runtime.arithmetic import stop_gradient


@handles(print)
def _print(*args: Any, **kwargs: Any) -> None:
    if kwargs.get("file") in (None, sys.stdout, sys.stderr):
        print(*args, **{name: bare(value) for name, value in kwargs.items()})
    else:
        opaque(print, *args, **kwargs)


@handles(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: int = 1, *rest: Any, **more: Any) -> None:
    warnings.warn(bare(message), category, stacklevel + 1, *rest, **more)


@handles(stop_gradient)
def _stop_gradient(value: Any) -> Any:
    def constant(leaf: Any) -> Any:
        level = state.level
        if level is None or type(leaf) is Box:
            return bare(leaf)
        if isinstance(leaf, np.ndarray):
            return copy.copy(leaf) if level.follows(leaf) else leaf
        if Survey(level, [leaf]).active:
            cause = f"stop_gradient cannot reach the active values inside a {type(leaf).__name__}"
            raise UnsupportedError(cause, caller_origin(), "Apply it to the floats and arrays.")
        return leaf

    return map_leaves(constant, value)


@handles(np.ndarray.resize)
def _resize(array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A buffer cannot move while it has a shadow."""
    level = state.level
    if level is None or not level.follows(array):
        return opaque(np.ndarray.resize, array, *args, **kwargs)
    advice = "Make a new array with np.resize or np.pad, which have a rule."
    level.leaks.append(loss := Loss("an active array is resized in place", advice))
    raise loss.error()  # the leak stands even if this is caught


def _evaluating(fn: Any) -> Handler:
    def evaluate(source: Any, globals: Any = None, locals: Any = None) -> Any:
        frame = sys._getframe(1)
        if globals is None:
            globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
        code = source
        if not isinstance(code, types.CodeType):
            text = bare(source).strip() if fn is eval else bare(source)
            code = compile(text, "<string>", fn.__name__)
        level = state.level
        read = [space.get(name) for space in (globals, locals or {}) for name in code.co_names]
        if level is None or not Survey(level, [source, *read]).active:
            return fn(code, globals, locals)
        cause = f"code run by {fn.__name__} has no source to differentiate"
        if fn is exec:
            level.leak(cause)
        return call_opaque(lambda *_: fn(code, globals, locals), [source, *read], {}, cause)

    return evaluate


handles(eval)(_evaluating(eval))
handles(exec)(_evaluating(exec))


def elsewhere(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Hand work to another thread or process, where nothing follows it."""
    level = state.level
    if level is not None and Survey(level, [*args, *kwargs.values()]).active:
        level.leaks.append(
            Loss(
                "active values are handed to another thread or process",
                "Differentiate inside each worker, or do this work in a plain loop.",
            )
        )
    return fn(*args, **kwargs) if level is None else level.below(fn, *args, **kwargs)


handles(threading.Thread.start)(functools.partial(elsewhere, threading.Thread.start))
