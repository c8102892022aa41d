"""Python's operators: numbers and arrays use records, and classes use their special methods."""

from __future__ import annotations

import collections
import functools
import operator as op
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.core.records import Record, lookup
from ast_xform.dispatch.definitions import UFUNCS
from ast_xform.dispatch.operations.memory import store_in
from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.primitives import apply, store_result
from ast_xform.dispatch.operations.subclasses import is_simple_subclass
from ast_xform.dispatch.tape.boxes import (
    ATOMS,
    BINARY,
    NUMBERS,
    REFLECTED,
    Box,
    bare,
    call,
    found_equal,
    state,
)
from ast_xform.dispatch.tape.operands import python_method

_NUMERIC = NUMBERS | {Box, np.ndarray}
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)


@functools.cache
def by_record(fn: Any) -> Callable[..., Any]:
    """Calls of a compiled function, by its record if it has one."""
    return functools.partial(apply, lookup(fn) or Record(fn), functools.partial(opaque, fn))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    fn = getattr(op, f"__{name}__")
    compares = name in REFLECTED
    own, reflected = f"__{name}__", f"__{REFLECTED.get(name, 'r' + name)}__"

    def compare(a: Any, b: Any) -> Any:
        result = fn(bare(a), bare(b))
        if not state.has_decided and (level := state.level) is not None:
            state.has_decided = level.follows(a) or level.follows(b)
        if name in ("eq", "ne") and _holds_throughout(result, name == "eq"):
            level = state.level
            if level is not None and (level.follows(a) or level.follows(b)):
                call(found_equal, a, b)
        return result

    def operate(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if left in NUMBERS and right in NUMBERS:
            return fn(a, b)
        if left in _NUMERIC and right in _NUMERIC:
            return compare(a, b) if compares else by_record(fn)(a, b)
        if left in ATOMS and right in ATOMS:
            return fn(a, b)
        for method, first, second in _overloads(own, reflected, a, b):
            if (result := call(method, first, second)) is not NotImplemented:
                return result
        if compares:
            return compare(a, b)
        if name == "mod" and isinstance(a, (str, bytes)):
            return opaque(fn, a, b)
        arithmetic = isinstance(a, (np.ndarray, np.inexact)) or isinstance(
            b, (np.ndarray, np.inexact)
        )
        if not arithmetic and (isinstance(a, _CONTAINERS) or isinstance(b, _CONTAINERS)):
            return fn(bare(a), bare(b))
        is_numpys = left is np.ndarray or isinstance(bare(a), np.generic)
        if is_numpys and name in UFUNCS and python_method(b, "__array_ufunc__"):
            return call(UFUNCS[name], a, b)
        return by_record(fn)(a, b)

    return operate


def _holds_throughout(result: Any, truth: bool) -> bool:
    if type(result) is np.ndarray:
        return np.count_nonzero(result) == (result.size if truth else 0)
    return type(result) in (bool, np.bool_) and result == truth


def _overloads(own: str, reflected: str, a: Any, b: Any) -> list[tuple[Any, Any, Any]]:
    """The methods written in Python that the interpreter would try, in order."""
    first, second = python_method(a, own), python_method(b, reflected)
    tries = [(first, a, b)] if first else []
    same_class = type(a) is type(b) and reflected.startswith("__r")
    if second and not same_class and (first or _defers(bare(a), own, b)):
        overrides = issubclass(type(b), type(a)) and second is not getattr(type(a), reflected, None)
        tries.insert(0 if overrides else len(tries), (second, b, a))
    return tries


def _defers(a: Any, own: str, b: Any) -> bool:
    """Whether a compiled left operand leaves the operation to an object on its right."""
    if not isinstance(a, (np.ndarray, np.generic)):
        return not (own == "__mod__" and isinstance(a, (str, bytes)))
    if hasattr(b, "__array_ufunc__") and not isinstance(b, np.ndarray):
        return b.__array_ufunc__ is None
    is_opaque_object = isinstance(a, np.generic) and not hasattr(b, "__len__")
    return is_opaque_object or getattr(b, "__array_priority__", 0) > 0


def _in_place(name: str, operate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    own = f"__i{name}__"
    fn = getattr(op, own)

    def update(a: Any, b: Any) -> Any:
        kind = type(a)
        if kind in ATOMS or kind is Box:
            return operate(a, b)
        if (level := state.level) is None:
            return fn(a, b)
        if kind is np.ndarray:
            if type(b) in _NUMERIC and not (level.follows(a) or level.follows(b)):
                return opaque(fn, a, b) if level.readers or level.outer else fn(a, b)
            store_result(a, operate(a, b), UFUNCS.get(name, np.floor_divide))
            return a
        if method := python_method(a, own):
            result = call(method, a, b)
            return operate(a, b) if result is NotImplemented else result
        if not hasattr(kind, own) or (isinstance(b, np.ndarray) and isinstance(a, _CONTAINERS)):
            return operate(a, b)
        if isinstance(a, _CONTAINERS):
            extends = name == "add" and isinstance(a, list)
            return store_in(fn, a, call(list, b) if extends else bare(b))
        if is_simple_subclass(a):
            update(np.ndarray.view(a, np.ndarray), b)
            return a
        return opaque(getattr(kind, own), a, b)

    return update


def unary(fn: Any, own: str) -> Callable[..., Any]:
    """Calls of a function such as `abs`, which a class can take over with one method."""

    def operate(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) in NUMBERS and len(args) == 1 and not kwargs:
            return fn(args[0])
        if args and type(args[0]) not in _NUMERIC and (method := python_method(args[0], own)):
            return call(method, *args, **kwargs)
        return by_record(fn)(*args, **kwargs)

    return operate


OPERATORS: dict[str, Callable[..., Any]] = {name: _binary(name) for name in (*BINARY, *REFLECTED)}
OPERATORS |= {f"i{name}": _in_place(name, OPERATORS[name]) for name in BINARY}
OPERATORS |= {
    name: unary(getattr(op, name), f"__{name}__") for name in ("neg", "pos", "invert", "abs")
}
