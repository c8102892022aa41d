"""Describing an object so that another process can tell whether its own is the same to compile."""

from __future__ import annotations

import enum
import functools
import os
import sys
import types
from typing import Any

import numpy as np

from ast_xform.caching.digests import code_digest
from ast_xform.core.transforms import Transform
from ast_xform.specialise.policy import is_library

_HEAP_TYPE = 1 << 9  # the flag of a class that is not written in C
_PLAIN = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes)
_HOMES = ("numpy", "numpy.random", "scipy.special", "scipy.special._ufuncs")  # of the homeless
_STANDARD_FOLDER = os.path.dirname(functools.__file__)
_LONGEST_OUTLINE, _LONGEST_EXTENT = 8, 16


class NotStorableError(Exception):
    """Compiled code depends on an object that another process could not identify."""


def is_shared(module: Any) -> bool:
    """Whether the cache's fingerprint covers the module of this name."""
    if not isinstance(module, str):
        return False
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD_FOLDER
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_FOLDER)
    return is_standard or is_library(module)  # a user's own `wave.py` is not


def found_at(module: Any, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def shared_name(value: Any) -> tuple[str, str] | None:
    """The module and the name of a library's function or class."""
    is_foreign = not (isinstance(value, type) or is_shared(type(value).__module__))
    if is_foreign or not callable(value):
        return None
    for module in filter(is_shared, (getattr(value, "__module__", ""), *_HOMES)):
        for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
            if name and found_at(sys.modules.get(module), name) is value:
                return module, name
    return None


def description(value: Any, with_place: bool) -> Any:
    """All that the compiler may assume, with no further guard, of an object guarded by identity."""
    if type(value) in _PLAIN or isinstance(value, (np.generic, np.dtype)):
        return repr(value)
    if type(value) is tuple:  # a table of constants
        return [description(item, with_place) for item in value]
    if isinstance(value, types.CodeType):
        return code_digest(value, with_place=with_place)
    if type(value) is dict:  # a function's globals
        return "globals", is_library(name := value.get("__name__")) and name
    if isinstance(value, types.ModuleType):
        return "module", value.__name__
    if name := shared_name(value):
        return name
    if isinstance(value, type):
        return [_class_description(cls) for cls in (*value.__mro__, *type(value).__mro__)]
    if isinstance(value, enum.Enum):
        return description(type(value), with_place), value.name, _data(vars(value))
    if isinstance(value, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return description(value.__objclass__, with_place), value.__name__
    if isinstance(value, types.BuiltinMethodType) and (owner := shared_name(value.__self__)):
        return owner, value.__name__
    raise NotStorableError(f"a {type(value).__name__} has no description")


def _class_description(cls: type) -> Any:
    """The values of its variables have guards of their own. What they are does not."""
    if not cls.__flags__ & _HEAP_TYPE or shared_name(cls):
        return cls.__module__, cls.__qualname__
    members = [(name, _member(name, item)) for name, item in vars(cls).items()]
    return cls.__qualname__, sorted(pair for pair in members if pair[0] != "__slotnames__")


def _member(name: str, item: Any) -> Any:
    function = item.__func__ if isinstance(item, (staticmethod, classmethod)) else item
    if isinstance(function, types.FunctionType):
        defaults = _data((function.__defaults__, function.__kwdefaults__))
        return type(item).__name__, code_digest(function.__code__), defaults
    is_special = name.startswith("_") and isinstance(item, (str, tuple, frozenset, dict))
    return _data(item) if is_special else type(item).__qualname__


def _data(value: Any, depth: int = 4) -> Any:
    """Numbers and text in containers, with the name of its class for anything else."""
    if type(value) in _PLAIN or isinstance(value, np.generic):
        return repr(value)
    if depth and isinstance(value, (tuple, list, frozenset, dict)):
        items = value.items() if isinstance(value, dict) else value
        found = [_data(item, depth - 1) for item in items]
        return sorted(map(repr, found)) if isinstance(value, frozenset) else found
    return type(value).__qualname__


def outline(value: Any, depth: int = 3) -> Any:
    """Enough of a function or an argument to tell most calls apart. Guards do the rest."""
    if type(value) is np.ndarray:
        extents = [min(extent, _LONGEST_EXTENT + 1) for extent in value.shape]
        return value.dtype.str, extents, value.flags.c_contiguous
    if isinstance(value, types.FunctionType):
        return code_digest(value.__code__)
    parts: Any = ()
    if type(value) in (tuple, list):
        parts = value[:_LONGEST_OUTLINE]
    elif isinstance(value, Transform):
        parts = [value.fn]
    elif isinstance(value, functools.partial):
        parts = [value.func]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__]
    name = value.__name__ if isinstance(value, (type, np.ufunc, types.BuiltinFunctionType)) else ""
    request = repr(value.request) if isinstance(value, Transform) else ""
    return type(value).__qualname__, name, request, [outline(x, depth - 1) for x in parts if depth]
