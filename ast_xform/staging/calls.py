"""Decide what a call in converted code runs."""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
import types
import weakref
from functools import partial
from typing import Any

import numpy as np

from ast_xform.core.transforms import Transform
from ast_xform.errors import SourceNotFoundError
from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.staging import entry, library, unconverted
from ast_xform.staging.builtins import DISPATCHERS, OVERLOADS
from ast_xform.staging.conversion import converted, is_converted
from ast_xform.staging.looping import Collector
from ast_xform.staging.methods import call_method
from ast_xform.staging.purity import KeptPure, require_pure
from ast_xform.staging.session import running
from ast_xform.staging.stores import own
from ast_xform.staging.unconverted import module_of, package_of
from ast_xform.staging.values import adopted, is_traced

_LIBRARIES = frozenset({"numpy", "scipy", "math", "cmath"})
# Modules whose functions change nothing, and take staged values as they would take any others.
_PURE_MODULES = frozenset(
    """
    builtins operator _operator itertools functools _functools collections _collections copy typing
    dataclasses abc enum numbers fractions statistics contextlib types string re
    """.split()  # noqa: SIM905
)
_STATEFUL_BUILTINS = ("open", "input", "exec", "eval", "breakpoint")
_CONTAINERS = (list, dict, set, collections.deque, bytearray)
_SLOT_METHODS = (types.MethodWrapperType, types.WrapperDescriptorType, types.MethodDescriptorType)
_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__

allowed_modules: set[str] = set()  # their functions are called as they are
opted_out: weakref.WeakSet[Any] = weakref.WeakSet()
_without_source: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


def callee(fn: Any) -> Any:
    """What to call in place of `fn`."""
    session, kind = running.session, type(fn)
    if session is None:
        return fn
    if kind is types.FunctionType:
        return _function(fn)
    if kind is types.BuiltinFunctionType or kind is type:
        if (overload := DISPATCHERS.get(fn)) is not None:
            return overload
        if (overload := OVERLOADS.get(fn)) is not None:
            return partial(unconverted.consuming, overload) if session.region else overload
        if kind is not type and not isinstance(fn.__self__, types.ModuleType | None):
            return _compiled_method(fn)
    elif kind is types.MethodType:
        return _method(fn)
    elif kind is partial:
        return fn if fn.func is call_method else partial(callee(fn.func), *fn.args, **fn.keywords)
    elif isinstance(fn, Transform):
        keeps_meaning = fn.request.kind in ("call", "checkpoint")
        return callee(fn.fn) if keeps_meaning else partial(unconverted.transform, fn)
    return _by_module(fn, module_of(fn))


def is_left_alone(module: str) -> bool:
    return package_of(module) in _LIBRARIES or _is_standard(module) or _is_allowed(module)


def is_library(module: str) -> bool:
    """Whether staging knows what the module's code does, without converting it."""
    return package_of(module) in (*_LIBRARIES, *running.session.backend.modules) or _is_standard(
        module
    )


def _is_allowed(module: str) -> bool:
    return any(f"{module}.".startswith(f"{prefix}.") for prefix in allowed_modules)


def _is_standard(module: str) -> bool:
    """Python's own, or this package's but for the definitions and what they call."""
    package, _, rest = module.partition(".")
    if package == "ast_xform":
        return not rest.startswith(("templates", "runtime"))
    return package in sys.stdlib_module_names and package != "__main__"


def _function(fn: types.FunctionType) -> Any:
    if is_converted(fn):
        return partial(_creating, fn) if fn.__code__.co_flags & inspect.CO_GENERATOR else fn
    if (known := entry.entry_of(fn)) is not None:
        return known
    if fn.__code__ is _CONTEXT_MANAGER:
        return partial(_creating, contextlib.contextmanager(callee(vars(fn)["__wrapped__"])))
    if fn is stop_gradient:
        return library.stopped_gradient
    session, module = running.session, module_of(fn)
    if is_left_alone(module) or package_of(module) in session.backend.modules:
        return _by_module(fn, module)
    if session.recursive and fn not in opted_out and fn.__code__ not in _without_source:
        try:
            if is_converted(new := converted(fn)):
                return _function(new)
        except SourceNotFoundError:
            _without_source.add(fn.__code__)
    return partial(unconverted.as_written, fn)


def _creating(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return own(fn(*args, **kwargs))


def _method(fn: types.MethodType) -> Any:
    holder, name = fn.__self__, getattr(fn, "__name__", "").lstrip("_")
    if type(holder) is Collector:
        return fn
    if is_traced(holder) and hasattr(np.ndarray, name):
        return getattr(adopted(holder), name)
    package = package_of(module_of(fn.__func__))
    if package in _LIBRARIES or (package in _PURE_MODULES and isinstance(holder, _CONTAINERS)):
        return _compiled_method(fn)
    return partial(callee(fn.__func__), holder)


def _compiled_method(fn: Any) -> Any:
    holder, name = fn.__self__, fn.__name__
    if type(holder) is np.ndarray:
        return partial(call_method, name, holder)
    if type(holder) is np.ufunc:
        return partial(library.call, fn)
    if isinstance(holder, _CONTAINERS):
        unconverted.allow_method(holder, name)
    elif not isinstance(holder, unconverted.IMMUTABLE) and type(holder).__module__ != "re":
        return partial(unconverted.stateful, fn, holder)
    return partial(unconverted.pure, fn, callee)


def _by_module(fn: Any, module: str) -> Any:
    package = package_of(module)
    if package in running.session.backend.modules:
        return partial(entry.call_framework, fn, callee)
    if module.startswith("numpy.random"):
        return partial(unconverted.stateful, fn, None)
    if package in _LIBRARIES:
        return partial(unconverted.numerical, fn)
    if isinstance(fn, type) and package not in _PURE_MODULES and not _is_standard(module):
        return partial(_construct, fn)
    if type(method := inspect.getattr_static(type(fn), "__call__", None)) is types.FunctionType:
        return partial(callee(method), fn)
    if hasattr(fn, "cache_info"):
        return partial(unconverted.cached, fn, callee)
    if isinstance(fn, _SLOT_METHODS):
        return partial(unconverted.slot_method, fn)
    if package in _PURE_MODULES and getattr(fn, "__name__", "") not in _STATEFUL_BUILTINS:
        return partial(unconverted.pure, fn, callee)
    if _is_allowed(module):
        return partial(unconverted.as_written, fn)
    return partial(unconverted.stateful, fn, None)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Create an instance as `type.__call__` does, with a converted `__init__`."""
    session, initialise = running.session, cls.__init__
    if type(cls).__call__ is not type.__call__ or cls.__new__ is not object.__new__:
        with KeptPure(cls, *args, *kwargs.values()):
            return cls(*args, **kwargs)  # which may give an instance that exists already
    is_generated = getattr(getattr(initialise, "__code__", None), "co_filename", "") == "<string>"
    for field in getattr(cls, "__dataclass_fields__", {}).values() if is_generated else ():
        if callable(field.default_factory):
            require_pure(field.default_factory)
    finish = getattr(cls, "__post_init__", None) if is_generated else None
    if type(initialise) is not types.FunctionType or (is_generated and finish is None):
        return session.own(cls(*args, **kwargs))
    instance = session.own(object.__new__(cls))
    if finish is None:
        callee(initialise)(instance, *args, **kwargs)
        return instance
    given: list[Any] = []  # a dataclass's `__init__` runs on a stand-in, to convert its last step
    fields = types.SimpleNamespace(__post_init__=lambda *values: given.extend(values))
    initialise(fields, *args, **kwargs)
    del fields.__post_init__
    for name, value in vars(fields).items():
        (object.__setattr__ if cls.__dataclass_params__.frozen else setattr)(instance, name, value)
    callee(finish)(instance, *given)
    return instance
