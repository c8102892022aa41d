"""The ways to call code that is not converted, by how much is known about its effects."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ast_xform.staging import entry, library, masks, protocols
from ast_xform.staging.library import name_of_function
from ast_xform.staging.objects import compared
from ast_xform.staging.purity import KeptPure, require_pure, vouched
from ast_xform.staging.session import entered, refuse, running
from ast_xform.staging.stores import own
from ast_xform.staging.values import NUMBERS, Staged, arrays_in, holds_traced, mapped, read

Callee = Callable[[Any], Any]  # gives what converted code would call in place of a function
IMMUTABLE = (*NUMBERS, str, bytes, tuple, frozenset, range, slice, type, np.generic, np.dtype)
_READING_METHODS = frozenset(
    """
    copy count index get items keys values union intersection difference symmetric_difference
    issubset issuperset isdisjoint __getitem__ __len__ __contains__
    """.split()  # noqa: SIM905
)
_SEARCHING = ("get", "setdefault", "pop", "index", "count", "remove", "add", "discard", "set")
_FIND = (np.where, np.nonzero, np.flatnonzero)
_GIVE_NEW_OBJECTS = ("copy", "deepcopy", "replace", "split")


def module_of(fn: Any) -> str:
    if type(fn) is np.ufunc:
        return "numpy"
    if type(fn) is types.FunctionType:
        return str(fn.__globals__.get("__name__"))
    is_named = isinstance(fn, (type, types.BuiltinFunctionType)) or hasattr(fn, "__code__")
    is_framework = running.session is not None and package_of(type(fn).__module__) in _frameworks()
    owner = fn if is_named and not is_framework else type(fn)
    return str(getattr(fn, "__objclass__", owner).__module__)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def _frameworks() -> tuple[str, ...]:
    return running.session.backend.modules


def allow_method(holder: Any, name: str) -> None:
    if name not in _READING_METHODS and not isinstance(holder, IMMUTABLE):
        running.session.changing(holder, f"calling {name} on {{}}")


def consuming(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function whose only effect is to advance the iterators and generators that it is given."""
    if running.session.region is not None:
        for arg in (*args, *kwargs.values()):
            if isinstance(vouched(arg), Iterator):
                running.session.changing(arg, "advancing the iterator {}")
            elif isinstance(arg, np.random.Generator | np.random.RandomState):
                running.session.changing(arg, "drawing from {}")
    return fn(*args, **kwargs)


def pure(fn: Any, callee: Callee, /, *args: Any, **kwargs: Any) -> Any:
    """Part of the standard library that changes nothing."""

    def converting(called: Any) -> Any:
        return called and (lambda *args: callee(called)(*args))

    name = name_of_function(fn)
    if args and (fn is map or fn is filter or fn is functools.reduce):
        args = (converting(args[0]), *args[1:])
    elif "key" in kwargs and name == "sort":
        kwargs["key"] = converting(kwargs["key"])
    elif module_of(fn) == "_operator" and len(args) == 2:
        if (which := name.rstrip("_")) in protocols.ARITHMETIC:
            return protocols.binary(args[0], which, args[1])
        if name[0] == "i" and (which := name[1:].replace("concat", "add")) in protocols.ARITHMETIC:
            return protocols.in_place(args[0], which, args[1], name)
    elif fn is dataclasses.replace and hasattr(args[0], "__post_init__"):
        require_pure(type(args[0]), *args, *kwargs.values())
    if name in _SEARCHING and args:
        compared(args[0])
        compared(getattr(fn, "__self__", None))
    result = consuming(fn, *args, **kwargs)
    is_new = isinstance(fn, type) or name in _GIVE_NEW_OBJECTS
    return own(result) if is_new or (fn is iter and result is not args[0]) else result


def slot_method(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A special or an unbound method of a compiled class, which may change its instance."""
    holder, *rest = (fn.__self__, *args) if hasattr(fn, "__self__") else args
    if type(holder) is Staged:
        return getattr(holder, fn.__name__)(*rest, **kwargs)
    allow_method(holder, fn.__name__)
    return fn(*args, **kwargs)


def cached(fn: Any, callee: Callee, /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced((args, kwargs)):
        return callee(fn.__wrapped__)(*args, **kwargs)
    with KeptPure(fn, *args, *kwargs.values()):
        return _outside(fn, args, kwargs)


def transform(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced((args, kwargs)):
        refuse(
            f"ast_xform's {fn.request.kind} is called on traced values",
            "Use the framework's own transform here.",
        )
    with KeptPure(fn.fn, *args, *kwargs.values()):
        return _outside(fn, args, kwargs)


def _outside(fn: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = mapped(read, args), mapped(read, kwargs)
    with entered(None):
        return fn(*args, **kwargs)


def numerical(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy, SciPy or `math`."""
    if type(fn) is types.BuiltinFunctionType and not kwargs and NUMBERS.issuperset(map(type, args)):
        return own(fn(*args))
    if fn in _FIND and len(args) == 1 and masks.is_unknown(args[0]):
        found = masks.positions(args[0])
        return found[0] if fn is np.flatnonzero else found
    if masks.holds_selection(args):
        return masks.call(fn, *args, **kwargs)
    return consuming(library.call, fn, *args, **kwargs)


def stateful(fn: Any, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compiled or standard code that may draw random numbers, write files, and so on."""
    session = running.session
    if holds_traced((args, kwargs)) and (definition := library.definition_of(fn)):
        return definition(*args, **kwargs)
    if holder is None:
        session.effect(f"calling {name_of_function(fn)}")
    else:
        session.changing(holder, f"calling {name_of_function(fn)} on {{}}")
    arrays = arrays_in((args, kwargs))
    if isinstance(holder, np.random.Generator | np.random.RandomState):
        return library.run_concretely(fn, args, kwargs, arrays, allocates=True)
    if isinstance(getattr(fn, "__func__", fn), types.FunctionType) or holds_traced(arrays):
        return fn(*args, **kwargs)
    return library.run_concretely(fn, args, kwargs, arrays, allocates=False)


def as_written(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Code that the user keeps from conversion, or that has no source."""
    if holds_traced((args, kwargs)) and (definition := library.definition_of(fn)):
        return definition(*args, **kwargs)
    names = fn.__code__.co_names if type(fn) is types.FunctionType else ()
    with KeptPure(fn, *args, *kwargs.values()):
        if any(_belongs_to_framework(fn.__globals__.get(name)) for name in names):
            return entry.call_framework(fn, lambda called: called, *args, **kwargs)
        return fn(*args, **kwargs)


def _belongs_to_framework(value: Any) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else module_of(value)
    return package_of(module) in _frameworks()
