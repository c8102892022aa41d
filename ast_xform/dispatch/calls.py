"""Decides what a call in rewritten code really calls."""

from __future__ import annotations

import collections
import functools
import itertools
import operator as op
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.core.records import lookup, registry
from ast_xform.core.transforms import Transform
from ast_xform.dispatch import definitions
from ast_xform.dispatch.operations import builtins, edges, memory, methods, objects
from ast_xform.dispatch.operations.builtins import HANDLERS
from ast_xform.dispatch.operations.methods import CONTAINERS
from ast_xform.dispatch.operations.opaque import call_opaque, opaque
from ast_xform.dispatch.operations.operators import OPERATORS
from ast_xform.dispatch.operations.primitives import apply
from ast_xform.dispatch.owners import (
    is_engine,
    is_followed_module,
    is_library,
    is_library_module,
    is_opaque_module,
)
from ast_xform.dispatch.refusals import caches, searches
from ast_xform.dispatch.rewriting.forwarders import only_forwards_to
from ast_xform.dispatch.rewriting.loading import hooks, rewritten
from ast_xform.dispatch.tape.boxes import ATOMS, NUMBERS, Box, bare, call, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.reach import Survey, peel
from ast_xform.dispatch.tape.steps import Hook
from ast_xform.errors import Error

partial = functools.partial
_MEMOISED = type(functools.cache(len))
_ARRAY_FUNCTION = type(np.sum)
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_USUAL_HOLDERS = (list, dict, set, str, np.ndarray)
_NUMBER_CLASSES = (np.ndarray, np.generic, float, complex, int)
# Compiled modules that only hold arrays and take views of them.
_ARRANGE_ARRAYS = ("pandas._libs.internals", "pandas._libs.indexing")
_DIRECT_SEARCHES = (
    *("_minimize_neldermead", "_minimize_cobyla", "_minimize_cobyqa"),
    *("differential_evolution", "dual_annealing"),
)
_WORKER_PACKAGES = ("concurrent.futures", "multiprocessing")


def callee(fn: Any) -> Any:
    """What to call in place of `fn`. The user's frame makes the call, as it did before."""
    if (handler := HANDLERS.get(id(fn))) is not None:
        return handler
    if state.level is None:
        return bare(fn)
    record = registry.records.get(id(fn))
    if record is None:
        kind = type(fn)
        if kind is types.FunctionType and is_followed_module(fn.__globals__.get("__name__")):
            return enter(fn)
        if kind is types.MethodType:
            return types.MethodType(callee(fn.__func__), fn.__self__)
        if kind is types.BuiltinMethodType and type(fn.__self__) in _USUAL_HOLDERS:
            owner: Any = type(fn.__self__)
            return partial(_usual_method(owner, fn.__name__, registry.version), fn.__self__)
        if _is_bound(fn) or (record := lookup(fn)) is None:
            return _without_record(fn)
    # A record keeps its function alive, so the identity stays valid.
    handler = HANDLERS[id(fn)] = partial(apply, record, partial(_call_without_record, fn))
    return handler


@functools.lru_cache(maxsize=256)
def _usual_method(kind: type, name: str, version: int) -> Any:
    """`callee` of a method of a class that cannot change, at that version of the registry."""
    method = getattr(kind, name)
    if kind is not np.ndarray and name in ("items", "keys", "values", "copy"):
        return method
    return callee(method)


def _call_without_record(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _without_record(fn)(*args, **kwargs)


def _is_bound(fn: Any) -> bool:
    """Whether this is a compiled method, bound to an instance or a class."""
    kind = type(fn)
    if kind is not types.BuiltinMethodType and kind is not types.MethodWrapperType:
        return False
    return fn.__self__ is not None and type(fn.__self__) is not types.ModuleType


def _without_record(fn: Any) -> Any:
    kind = type(fn)
    if kind is types.FunctionType:
        return _function(fn)
    if kind is types.MethodType:
        return types.MethodType(callee(fn.__func__), fn.__self__)
    if _is_bound(fn):
        return _bound(fn)
    if kind in _DESCRIPTORS:
        return _method(fn)
    if kind is Box:
        return partial(opaque, op.call, fn)
    if isinstance(fn, type):
        return _class(fn)
    if isinstance(fn, Transform):
        return callee(fn.fn) if fn.request.kind == "call" else fn.dispatched
    if kind.__module__.startswith("numba.") and hasattr(fn, "py_func"):
        return partial(_call_compiled, fn, fn.py_func)
    if kind.__module__.startswith("numba.") and kind.__name__ == "DUFunc":
        return partial(_call_compiled, fn, partial(definitions.over_elements, fn.__wrapped__))
    if method := python_method(fn, "__call__"):
        return types.MethodType(callee(method), fn)
    if isinstance(fn, partial):
        return partial(callee(fn.func), *fn.args, **fn.keywords)
    if kind is _ARRAY_FUNCTION and type(fn._implementation) is types.FunctionType:
        return partial(_call_library, fn, partial(enter, fn._implementation))
    if kind is _MEMOISED:
        return partial(_call_memoised, fn)
    if kind in (op.itemgetter, op.attrgetter, op.methodcaller, staticmethod):
        return _accessor(fn)
    if (twin := _portable_twin(fn)) is not None:
        return partial(_call_compiled, fn, twin)
    is_harmless = not callable(fn) or getattr(fn, "__module__", None) in _ARRANGE_ARRAYS
    return fn if is_harmless else partial(opaque, fn)


def _portable_twin(fn: Any) -> Any:
    """A compiled routine in Python. SciPy has one for each of its rotations' routines."""
    home = str(getattr(fn, "__module__", None))
    if home.startswith("pandas._libs."):
        return definitions.PANDAS.get(getattr(fn, "__name__", ""))
    if not (home.startswith("scipy.spatial.transform.") and home.endswith("_cy")):
        return None
    return getattr(sys.modules.get(home.removesuffix("_cy") + "_xp"), fn.__name__, None)


# Python functions


def enter(fn: types.FunctionType) -> Any:
    """The one place where a Python function is entered: the version of it to run."""
    version = rewritten(fn if state.split is None else state.split(fn))
    return partial(_call_without_source, fn, version) if isinstance(version, Error) else version


def _function(fn: types.FunctionType) -> Any:
    namespace = fn.__globals__
    if is_library(namespace):
        if namespace["__name__"].startswith(_WORKER_PACKAGES):
            return partial(edges.elsewhere, fn)
        if namespace["__name__"].startswith("scipy.optimize") and fn.__name__ in _DIRECT_SEARCHES:
            return partial(searches.direct_search, fn)
        if namespace["__name__"] == "logging":
            return fn
        return partial(_call_library, fn, partial(enter, fn))
    if is_opaque_module(namespace.get("__name__")):
        return partial(opaque, fn)
    return fn if is_engine(namespace) else enter(fn)


def _call_library(fn: Any, follow: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
    """A library's code runs as it is unless it is given something active, or the user's code."""
    level = state.level
    assert level is not None
    found = Survey(level, [getattr(fn, "__closure__", None), *args, *kwargs.values()], quick=True)
    if found.names_file:
        return opaque(fn, *args, **kwargs)
    if found.active or found.runs_code:
        return follow()(*args, **kwargs)
    return _call_inactive(level, found, fn, args, kwargs)


def _call_without_source(fn: Any, reason: Error, /, *args: Any, **kwargs: Any) -> Any:
    if (generated := objects.generated(fn, args[0] if args else None)) is not None:
        return generated(*args, **kwargs)
    if (callees := only_forwards_to(fn.__code__)) is not None and callees <= fn.__globals__.keys():
        namespace = {name: partial(call, fn.__globals__[name]) for name in callees}
        twin = types.FunctionType(fn.__code__, namespace, None, fn.__defaults__, fn.__closure__)
        twin.__kwdefaults__ = fn.__kwdefaults__
        return twin(*args, **kwargs)
    return call_opaque(fn, args, kwargs, f"no rule for {fn.__qualname__}, and {reason.cause}")


def _call_compiled(fn: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A compiled function is differentiated from its equivalent in Python."""
    level = state.level
    assert level is not None
    found = Survey(level, [*args, *kwargs.values()])
    if found.active:
        return call(source, *args, **kwargs)
    return _call_inactive(level, found, fn, args, kwargs)


def _call_inactive(level: Level, found: Survey, fn: Any, args: Any, kwargs: Any) -> Any:
    for array in found.arrays:
        level.before_write(array)
    return level.below(fn, *args, **kwargs)


def _call_memoised(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache knows values and not their derivatives, so active calls get a table of their own."""
    level = state.level
    assert level is not None
    found = Survey(level, [fn.__wrapped__, *args, *kwargs.values()])
    if not found.active:
        return _call_inactive(level, found, fn, args, kwargs)
    hash((*args, *kwargs.values()))  # raises as the cache would
    given = (*args, *itertools.chain.from_iterable(kwargs.items()))
    key = (id(fn), len(args), *[v if type(v) in ATOMS else (id(v),) for v in given])
    if key not in level.memos:
        level.memos[key] = call(fn.__wrapped__, *args, **kwargs), fn, given
    return level.memos[key][0]


# Classes and compiled methods


def _class(cls: Any) -> Any:
    if method := python_method(cls, "__call__"):
        return types.MethodType(callee(method), cls)
    if types.FunctionType in (type(cls.__new__), type(cls.__init__)):
        if is_library_module(cls.__module__):
            return partial(_call_library, cls, lambda: partial(objects.construct, cls))
        return partial(objects.construct, cls)
    if issubclass(cls, (list, tuple, dict, set, frozenset, collections.deque)):
        return partial(objects.construct, cls)
    is_plain = cls.__new__ is object.__new__ and cls.__init__ is object.__init__
    is_plain |= any(base.__module__ in _ARRANGE_ARRAYS for base in cls.__mro__)
    return cls if is_plain or issubclass(cls, (*CONTAINERS, type)) else partial(opaque, cls)


def _bound(fn: Any) -> Any:
    holder, name = fn.__self__, fn.__name__
    if isinstance(holder, type) and type(fn) is types.BuiltinMethodType:
        if name == "from_iterable":
            return lambda sources: fn(map(objects.iterable, objects.iterable(sources)))
        moves = holder in (object, type) or issubclass(holder, CONTAINERS)
        moves |= holder.__module__ in _ARRANGE_ARRAYS
        if name == "fromkeys":
            return builtins.moving(fn, slice(1))
        return fn if moves else partial(opaque, fn)
    if name == "__call__" and type(holder) in (np.ufunc, types.BuiltinFunctionType):
        return callee(holder)
    for base in type(holder).__mro__:
        # Through `super()`, a method can be bound to an object whose class overrides it.
        method = base.__dict__.get(name)
        if type(method) in _DESCRIPTORS and getattr(fn, "__objclass__", base) is base:
            return partial(callee(method), holder)
    return partial(opaque, fn)


def _method(method: Any) -> Any:
    owner = method.__objclass__
    if issubclass(owner, _NUMBER_CLASSES):
        return partial(methods.number_method, method)
    if issubclass(owner, CONTAINERS):
        return partial(methods.container_method, method)
    if method.__name__ in ("__iter__", "__next__") and owner.__module__ in (
        "builtins",
        "itertools",
    ):
        return HANDLERS[id(iter if method.__name__ == "__iter__" else next)]
    if owner.__module__ in _ARRANGE_ARRAYS:
        return method
    if owner is object and method.__name__ not in ("__format__", "__str__"):
        return method
    return partial(opaque, method)


def _accessor(fn: Any) -> Any:
    if type(fn) is staticmethod:
        return callee(fn.__func__)
    maker, args = fn.__reduce__()[:2]
    if type(fn) is not op.methodcaller:
        getter = definitions.get_items if type(fn) is op.itemgetter else definitions.get_attributes
        return partial(callee(getter), args)
    given = [*getattr(maker, "args", []), *args]
    return partial(callee(definitions.call_method), given, getattr(maker, "keywords", {}))


# The remaining hooks of rewritten code


def _outlives(reader: Any) -> None:
    if (level := state.level) is not None:
        key = (id(reader.__code__), *map(id, reader.__closure__ or ()))
        level.variables[key] = reader


def _on_gradient(edit: Any, value: Any) -> None:
    """Have the innermost level's backward sweep pass the value's cotangent through `edit`."""
    level = state.level
    if level is None or level.streaming:
        return
    if type(value) is Box and value.level is level:
        place = value.place
    else:
        place = level.place_of(value) if type(value) is np.ndarray else None
    if hasattr(place, "take"):
        level.record(Hook(place, _frozen(level, edit)))


def _frozen(level: Level, fn: Any) -> Any:
    """The function with the numbers and arrays that its free variables hold now, as constants."""
    cells = []
    for cell in fn.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:  # not assigned yet
            value = None
        is_number = type(value) in NUMBERS or type(value) in (Box, np.ndarray)
        cells.append(types.CellType(level.snapshot(peel(level, value))) if is_number else cell)
    return types.FunctionType(fn.__code__, fn.__globals__, closure=tuple(cells))


vars(hooks).update(
    OPERATORS,
    callee=callee,
    bisected=searches.bisected,
    iterated=searches.iterated,
    memorised=caches.memorised,
    recalled=caches.recalled,
    compared_difference=caches.compared_difference,
    slice=slice,
    is_=HANDLERS[id(op.is_)],
    is_not=HANDLERS[id(op.is_not)],
    getitem=memory.getitem,
    items=objects.Items,
    attribute=objects.attribute,
    attributes=objects.Attributes,
    iterable=objects.iterable,
    unpack=objects.unpack,
    unpack_each=objects.unpack_each,
    mapping=builtins.as_dict,
    subject=objects.subject,
    bare=bare,
    plain_result=objects.plain_result,
    managed=objects.managed,
    formatted=objects.formatted,
    join=objects.join,
    outlives=_outlives,
    on_gradient=_on_gradient,
)
