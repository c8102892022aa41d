"""Subclasses of arrays that only change shapes or add attributes, such as `np.matrix`."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.recording import DECLINED
from ast_xform.dispatch.tape.boxes import Box, bare, call, is_inexact, state
from ast_xform.dispatch.tape.operands import python_method

_PROTOCOLS = ("__array_ufunc__", "__array_function__", "__array_wrap__")


def is_simple_subclass(value: Any) -> bool:
    if type(value) is np.ndarray or not issubclass(type(value), np.ndarray):
        return False
    return not any(python_method(value, name) for name in _PROTOCOLS)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return np.ndarray.view(value, np.ndarray) if is_simple_subclass(value) else value


def _constant(value: Any) -> Any:
    return type(value)(map(_constant, value)) if type(value) in (list, tuple) else bare(value)


def on_plain_views(fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow a call that writes nothing on plain arrays, if that gives the same numbers."""
    level = state.level
    if any(isinstance(value, np.ndarray) or type(value) is Box for value in kwargs.values()):
        return DECLINED
    state.level = None
    try:
        model = fn(*_constant(args), **kwargs)
    finally:
        state.level = level
    return _dressed(call(fn, *_plain(args), **kwargs), model)


def subscript(array: Any, index: Any) -> Any:
    """`np.ndarray.__getitem__` on an instance."""
    found = _dressed(call(op.getitem, _plain(array), index), np.ndarray.__getitem__(array, index))
    return opaque(np.ndarray.__getitem__, array, index) if found is DECLINED else found


def _dressed(found: Any, model: Any) -> Any:
    """The result for plain arrays, with the type and the shape that the subclass gives it."""
    if type(model) is tuple and type(found) is tuple:
        parts = tuple(map(_dressed, found, model))
        return DECLINED if any(part is DECLINED for part in parts) else parts
    if not (isinstance(model, np.ndarray) or is_inexact(model)):
        return DECLINED
    if not np.array_equal(np.ravel(bare(found)), np.ravel(model), equal_nan=True):
        return DECLINED
    if not isinstance(model, np.ndarray):
        return DECLINED if isinstance(found, np.ndarray) else found
    dressed = np.ndarray.view(call(np.asarray, found).reshape(model.shape), type(model))
    getattr(dressed, "__dict__", {}).update(getattr(model, "__dict__", {}))
    return dressed
