"""Methods of compiled classes: containers, numbers and arrays."""

from __future__ import annotations

import collections
import contextvars
import functools
import itertools
import operator as op
import types
from typing import Any

import numpy as np

from ast_xform.dispatch import definitions
from ast_xform.dispatch.definitions import UFUNCS
from ast_xform.dispatch.operations import memory, objects
from ast_xform.dispatch.operations.builtins import dispatching, entries
from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.operators import OPERATORS
from ast_xform.dispatch.operations.subclasses import is_simple_subclass, subscript
from ast_xform.dispatch.rewriting.loading import is_rewritten
from ast_xform.dispatch.tape.boxes import ATOMS, Box, bare, call, is_inexact
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.steps import Elementwise

CONTAINERS: tuple[type, ...] = (
    *(list, tuple, dict, set, frozenset, collections.deque, types.GeneratorType, BaseException),
    *(types.MappingProxyType, types.SimpleNamespace, contextvars.ContextVar, functools.partial),
    *(types.CoroutineType, type({}.values())),
    *(slice, property, itertools.chain, type({}.keys()), type({}.items())),
)
_STORING = {"append", "appendleft", "insert", "add", "__init__", "__setitem__", "__setstate__"}
_EXTENDING = {"extend", "extendleft", "update", "__iadd__", "__init__", "union", "fromkeys"}


def item(value: Any, *index: Any) -> Any:
    """`.item()`: the element as a Python number."""
    if type(value) is np.float64 and not index:
        return float(value)
    if type(value) is np.ndarray:
        value.item(*index)  # raises as NumPy would
        index = index[0] if len(index) == 1 and type(index[0]) is tuple else index
        value = memory.getitem(value, index if len(index) > 1 else _position(value, *index))
    if type(value) is not Box:
        return value.item() if isinstance(value, np.generic) else value
    level, plain = value.level, value.level.below(item, value.value)
    if type(value.place) is Loss:
        return Box(plain, level, value.place)
    result, slot = level.activate(plain)
    level.record(Elementwise(slot, [value.place], [1]))
    return result


def _position(array: Any, flat: int = 0) -> Any:
    return np.unravel_index(flat % array.size, array.shape)


_OF_NUMBERS = {
    **dict.fromkeys(("__copy__", "__deepcopy__"), definitions.same),
    "item": item,
    "tolist": definitions.to_list,
    "__float__": float,
    "__complex__": complex,
    "__getitem__": op.getitem,
    "__setitem__": op.setitem,
    "__iter__": iter,
    "__len__": len,
    "__array__": np.asarray,
    "__int__": int,
    "__round__": round,
    "__bool__": bool,
}


def container_method(method: Any, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if type(holder) is Box or (name == "send" and not is_rewritten(_code_of(holder))):
        return opaque(method, holder, *args, **kwargs)
    if name in _EXTENDING and not isinstance(holder, (BaseException, functools.partial)):
        args = tuple(map(entries if isinstance(holder, dict) else objects.iterable, args))
    if isinstance(holder, dict) and name in ("get", "pop", "setdefault", "__getitem__"):
        if name == "__getitem__":
            return memory.dict_item(holder, *args)
        return memory.look_up(
            functools.partial(memory.store_in, method) if name == "setdefault" else method,
            holder,
            *args,
            **kwargs,
        )
    if name == "sort" and "key" in kwargs:
        kwargs["key"] = dispatching(kwargs["key"])
    if name in ("__repr__", "__str__"):
        return opaque(method, holder)
    if name in _STORING or name in _EXTENDING:
        return memory.store_in(method, holder, *args, **kwargs)
    return method(holder, *args, **kwargs)


def _code_of(suspended: Any) -> types.CodeType:
    return suspended.gi_code if type(suspended) is types.GeneratorType else suspended.cr_code


def number_method(method: Any, number: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a number or an array that has no record of its own."""
    name, seen = method.__name__, bare(number)
    if type(seen) in ATOMS or type(seen) is np.ndarray:
        core = name.strip("_")
        if name in _OF_NUMBERS:
            return call(_OF_NUMBERS[name], number, *args, **kwargs)
        if name == "__array_namespace__":
            return method(seen, *args, **kwargs)
        if name != core and core in OPERATORS and all(map(_is_number, args)):
            return OPERATORS[core](number, *args)
        if name != core and core[0] == "r" and core[1:] in OPERATORS and all(map(_is_number, args)):
            return OPERATORS[core[1:]](*args, number)
        if type(number) is Box and is_inexact(seen):
            if isinstance(seen, np.generic) and callable(getattr(np.ndarray, name, None)):
                return call(definitions.scalar_method, name, number, args, kwargs)
            if name == "conjugate":
                return call(definitions.scalar_conjugate, number)
    if name == "__array_ufunc__" and not any(python_method(arg, name) for arg in args[2:]):
        ufunc, how, *inputs = args
        return call(ufunc if how == "__call__" else getattr(ufunc, how), *inputs, **kwargs)
    if python_method(number, "__array_ufunc__") and len(args) == 1 and _is_number(args[0]):
        if (core := name.strip("_")) in UFUNCS:
            return call(UFUNCS[core], number, *args)
        if core[0] == "r" and core[1:] in UFUNCS:
            return call(UFUNCS[core[1:]], *args, number)
    if name == "__getitem__" and is_simple_subclass(number):
        return subscript(number, *args)
    return opaque(method, number, *args, **kwargs)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.generic, np.ndarray))
