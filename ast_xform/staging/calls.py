"""Decide what a call in converted code runs."""

from __future__ import annotations

import collections
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ast_xform.core.records import lookup
from ast_xform.core.transforms import Transform
from ast_xform.errors import SourceNotFoundError
from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.staging import entry, library
from ast_xform.staging.builtins import OVERLOADS, STATEFUL
from ast_xform.staging.conversion import converted, is_converted
from ast_xform.staging.looping import Collector
from ast_xform.staging.methods import call_method
from ast_xform.staging.session import refuse, running
from ast_xform.staging.stores import own
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    adopted,
    arrays_in,
    holds_traced,
    is_traced,
    mapped,
    read,
)

Function = Callable[..., Any]
_LIBRARIES = frozenset({"numpy", "scipy", "math", "cmath"})
# Modules whose functions change nothing, and take staged values as they would take any others.
_PURE_MODULES = frozenset(
    """
    builtins operator _operator itertools functools _functools collections _collections copy typing
    dataclasses abc enum numbers fractions statistics contextlib types string re bisect _bisect
    """.split()  # noqa: SIM905
)
_IMMUTABLE = (*NUMBERS, str, bytes, tuple, frozenset, range, slice, type, np.generic, np.dtype)
_CONTAINERS = (list, dict, set, collections.deque, bytearray)
_READING_METHODS = frozenset(
    """
    copy count index get items keys values union intersection difference symmetric_difference
    issubset issuperset isdisjoint __getitem__ __len__ __contains__
    """.split()  # noqa: SIM905
)

allowed_modules: set[str] = set()  # their functions are called as they are
opted_out: weakref.WeakSet[Any] = weakref.WeakSet()
_without_source: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


def callee(fn: Any) -> Any:
    """What to call in place of `fn`."""
    session, kind = running.session, type(fn)
    if session is None or fn is len or fn is abs:
        return fn
    if kind is types.FunctionType:
        return _function(fn, session.recursive)
    if kind is types.BuiltinFunctionType or kind is type:
        overload = OVERLOADS.get(fn)
        if overload is not None:
            return _guarding_iterators(overload) if session.region else overload
    if kind is types.MethodType:
        return _method(fn)
    if kind is functools.partial:
        if fn.func is call_method:
            return fn
        return functools.partial(callee(fn.func), *fn.args, **fn.keywords)
    if isinstance(fn, Transform):
        keeps_meaning = fn.request.kind in ("call", "checkpoint")
        return callee(fn.fn) if keeps_meaning else functools.partial(_call_transform, fn)
    if kind is types.BuiltinFunctionType and not isinstance(fn.__self__, types.ModuleType | None):
        return _compiled_method(fn)
    return _other(fn, _module_of(fn))


def run_converted(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return converted(fn)(*args, **kwargs)


library.run_converted = run_converted


def _module_of(fn: Any) -> str:
    if type(fn) is np.ufunc:
        return "numpy"
    if type(fn) is types.FunctionType:
        return str(fn.__globals__.get("__name__"))
    holder = fn if isinstance(fn, (type, types.BuiltinFunctionType)) else type(fn)
    return str(getattr(fn, "__objclass__", holder).__module__)


def _is_allowed(module: str) -> bool:
    package = module.partition(".")[0]
    return (
        package in sys.stdlib_module_names
        or (package == "ast_xform" and module.split(".")[1:2] not in (["templates"], ["runtime"]))
        or any(f"{module}.".startswith(f"{prefix}.") for prefix in allowed_modules)
    ) and module != "__main__"


def is_left_alone(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or _is_allowed(module)


def _function(fn: types.FunctionType, recursive: bool) -> Any:
    if is_converted(fn):
        return (
            fn
            if not fn.__code__.co_flags & inspect.CO_GENERATOR
            else functools.partial(_creating, fn)
        )
    if (known := entry.entry_of(fn)) is not None:
        return known
    if fn is stop_gradient:
        return library.stopped_gradient
    module = _module_of(fn)
    if is_left_alone(module) or module.partition(".")[0] in running.session.backend.modules:
        return _other(fn, module)
    if recursive and fn not in opted_out and fn.__code__ not in _without_source:
        try:
            if is_converted(new := converted(fn)):
                return _function(new, recursive)
        except SourceNotFoundError:
            _without_source.add(fn.__code__)
    return functools.partial(_call_unconverted, fn)


def _creating(fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    return own(fn(*args, **kwargs))


def _method(fn: types.MethodType) -> Any:
    holder, name = fn.__self__, fn.__func__.__name__.lstrip("_")
    if type(holder) is Collector:
        return fn
    if is_traced(holder) and hasattr(np.ndarray, name):
        return getattr(adopted(holder), name)
    module = _module_of(fn.__func__)
    if module.partition(".")[0] in _PURE_MODULES and isinstance(holder, _CONTAINERS):
        return _compiled_method(fn)
    return functools.partial(callee(fn.__func__), holder)


def _compiled_method(fn: Any) -> Any:
    holder, name, session = fn.__self__, fn.__name__, running.session
    if type(holder) is np.ndarray:
        return functools.partial(call_method, name, holder)
    if type(holder) is np.ufunc:
        return functools.partial(library.call, fn)
    if isinstance(holder, _CONTAINERS):
        if name not in _READING_METHODS:
            session.changing(holder, f"calling {name} on {{}}")
    elif not isinstance(holder, _IMMUTABLE) and type(holder).__module__ != "re":
        return functools.partial(_call_stateful, fn, holder)
    return functools.partial(_call_pure, fn)


def _other(fn: Any, module: str) -> Any:
    package = module.partition(".")[0]
    if package in running.session.backend.modules:
        return functools.partial(entry.call_framework, fn)
    is_stateful = module.startswith("numpy.random") and _name(fn) != "default_rng"
    if (package in _LIBRARIES and not is_stateful) or type(fn) is np.ufunc:
        return functools.partial(_call_library, fn)
    if isinstance(fn, type):
        return functools.partial(_construct, fn)
    method = getattr(type(fn), "__call__", None)  # noqa: B004
    if type(method) is types.FunctionType:
        return functools.partial(callee(method), fn)
    if package in _PURE_MODULES and not any(fn is each for each in STATEFUL):
        if not hasattr(fn, "cache_info") and not isinstance(fn, _SLOT_METHODS):
            return functools.partial(_call_pure, fn)
        if hasattr(fn, "cache_info"):
            return functools.partial(_call_cached, fn)
        return functools.partial(_call_slot, fn)
    if package in allowed_modules or module in allowed_modules or not _is_allowed(module):
        return functools.partial(_call_unconverted, fn)
    return functools.partial(_call_stateful, fn, None)


_SLOT_METHODS = (types.MethodWrapperType, types.WrapperDescriptorType, types.MethodDescriptorType)


def _name(fn: Any) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _check_iterators(args: Any) -> None:
    for arg in args:
        if type(arg) is not Staged and isinstance(arg, Iterator):
            running.session.changing(arg, "advancing the iterator {}")


def _guarding_iterators(fn: Function) -> Function:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _check_iterators(args)
        return fn(*args, **kwargs)

    return guarded


def _converting(value: Any) -> Any:
    """A function that unconverted code will call back."""
    kinds = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)
    if type(value) not in kinds and type(value) is not np.ufunc:
        return value
    return lambda *args, **kwargs: callee(value)(*args, **kwargs)


_CALL_BACK = (map, filter, functools.reduce)


def _call_pure(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if running.session.region:
        _check_iterators(args)
    if args and any(fn is each for each in _CALL_BACK):
        first = args[0]
        args = (callee(first) if type(first) is type else _converting(first), *args[1:])
    if "key" in kwargs and _name(fn) in ("sorted", "sort"):
        kwargs["key"] = _converting(kwargs["key"])
    result = fn(*args, **kwargs)
    is_new = isinstance(fn, type) or _name(fn) in ("copy", "deepcopy", "sorted", "replace", "split")
    if _name(fn) == "iter" and result is not args[0]:
        is_new = True
    return own(result) if is_new else result


def _call_slot(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A special or an unbound method of a compiled class, which may change its instance."""
    holder = fn.__self__ if hasattr(fn, "__self__") else args[0]
    if type(holder) is Staged or type(holder) is np.ndarray:
        return getattr(holder, fn.__name__)(*args[not hasattr(fn, "__self__") :], **kwargs)
    if fn.__name__ not in _READING_METHODS and not isinstance(holder, _IMMUTABLE):
        running.session.changing(holder, f"calling {fn.__name__}")
    return fn(*args, **kwargs)


def _call_cached(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced((args, kwargs)):
        return callee(fn.__wrapped__)(*args, **kwargs)
    return entry.call_outside(fn, mapped(read, args), mapped(read, kwargs))


def _call_transform(fn: Transform, /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced((args, kwargs)):
        refuse(
            f"ast_xform's {fn.request.kind} is called on traced values",
            "Use the framework's own transform here.",
        )
    return entry.call_outside(fn, mapped(read, args), mapped(read, kwargs))


def _call_library(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if fn.__class__ is types.BuiltinFunctionType and all(type(arg) in NUMBERS for arg in args):
        return own(fn(*args, **kwargs)) if not kwargs else library.call(fn, *args, **kwargs)
    if running.session.region:
        _check_iterators(args)
    result = library.call(fn, *args, **kwargs)
    return own(result) if isinstance(result, np.random.Generator) else result


def _call_stateful(fn: Any, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compiled or standard code that may draw random numbers, write files, and so on."""
    session, what = running.session, f"calling {_name(fn)}"
    session.effect(what) if holder is None else session.changing(holder, what)
    if _module_of(type(holder)).startswith("numpy"):
        return library.run_concretely(fn, args, kwargs, arrays_in((args, kwargs)), allocates=True)
    return fn(*args, **kwargs)


def _call_unconverted(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The user answers for its effects under a traced condition. A loop around it is unrolled."""
    session = running.session
    if holds_traced((args, kwargs)) and (record := lookup(fn)) and record.definition:
        return run_converted(record.definition, *args, **kwargs)
    if session.region is not None and session.region.can_unroll:
        refuse(f"{_name(fn)} is not converted, so it must be called on each pass of this loop")
    if type(fn) is not types.FunctionType:
        return library.run_concretely(fn, args, kwargs, arrays_in((args, kwargs)), allocates=False)
    mentioned = (fn.__globals__.get(name) for name in fn.__code__.co_names)
    if any(_belongs_to_framework(value) for value in mentioned):
        return entry.call_framework(fn, *args, **kwargs)
    return fn(*args, **kwargs)


def _belongs_to_framework(value: Any) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else _module_of(value)
    return module.partition(".")[0] in running.session.backend.modules


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """Create an instance as `type.__call__` does, with a converted `__init__`."""
    session, module = running.session, cls.__module__
    if module.partition(".")[0] in _PURE_MODULES:
        return _call_pure(cls, *args, **kwargs)
    if _is_allowed(module):
        return _call_stateful(cls, None, *args, **kwargs)
    initialise: Any = cls.__init__  # type: ignore[misc]
    if type(cls).__call__ is not type.__call__ or cls.__new__ is not object.__new__:
        return cls(*args, **kwargs)  # which may give an instance that exists already
    if type(initialise) is not types.FunctionType or initialise.__code__.co_filename == "<string>":
        return session.own(cls(*args, **kwargs))
    instance = session.own(object.__new__(cls))
    callee(initialise)(instance, *args, **kwargs)
    return instance
