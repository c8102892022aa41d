"""Compiled functions that the dispatcher knows by itself, because they only move values about."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import functools
import heapq
import inspect
import itertools
import math
import operator as op
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.dispatch import definitions
from ast_xform.dispatch.operations import memory, objects
from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.operators import OPERATORS, by_record, unary
from ast_xform.dispatch.tape.boxes import Box, bare, call, state
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.reach import Survey, peel
from ast_xform.runtime.arithmetic import add_at

Handler = Callable[..., Any]
HANDLERS: dict[int, Handler] = {}  # by the identity of functions that live as long as Python does


def handles(*fns: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(map(id, fns), handler))
        return handler

    return register


def dispatching(fn: Any) -> Any:
    """A callback for compiled code that passes its results on untouched."""
    return None if fn is None else functools.partial(call, fn)


def moving(fn: Any, iterables: slice = slice(0), callback: int | None = None) -> Handler:
    """Calls of a function that iterates over some arguments and calls another, or its `key`."""

    def move(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[iterables] = map(objects.iterable, given[iterables])
        if callback is not None and callback < len(given):
            given[callback] = dispatching(given[callback])
        if "key" in kwargs and fn is not dict:
            kwargs["key"] = dispatching(kwargs["key"])
        return fn(*given, **kwargs)

    return move


_fn: Any
_FIRST, _ALL, _REST = slice(1), slice(None), slice(1, None)
_UNTOUCHED = (
    *(isinstance, issubclass, range, slice, super, locals, globals, vars, dir, id, object),
    *(property, staticmethod, classmethod, __import__, sys._getframe, sys.exc_info, breakpoint),
    *(inspect.currentframe, functools.partial, functools.cmp_to_key, functools.update_wrapper),
    *(functools.wraps, functools.lru_cache, functools.cache, dataclasses.dataclass, weakref.ref),
    *(collections.namedtuple, collections.defaultdict, types.SimpleNamespace, types.MethodType),
    *(types.MappingProxyType, op.itemgetter, op.attrgetter, op.methodcaller, op.not_, op.truth),
    *(itertools.repeat, itertools.count, object.__new__, np.errstate, op.contains, bool),
    *(bisect.bisect_left, bisect.bisect_right),
)
HANDLERS |= {id(fn): fn for fn in _UNTOUCHED}
HANDLERS |= {id(getattr(op, f"__{name}__")): fn for name, fn in OPERATORS.items()}
for _fn in (list, tuple, set, frozenset, sorted, enumerate, any, all, collections.deque):
    handles(_fn)(moving(_fn, _FIRST))
for _name in ("cycle", "islice", "pairwise", "tee", "combinations", "permutations"):
    handles(getattr(itertools, _name))(moving(getattr(itertools, _name), _FIRST))
for _fn in (zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress):
    handles(_fn)(moving(_fn, _ALL))
for _fn in (map, filter, itertools.takewhile, itertools.dropwhile, itertools.filterfalse):
    handles(_fn)(moving(_fn, _REST, 0))
for _fn in (bisect.insort, bisect.insort_left, *filter(inspect.isbuiltin, vars(heapq).values())):
    handles(_fn)(functools.partial(memory.store_in, _fn))
handles(itertools.combinations_with_replacement)(
    moving(itertools.combinations_with_replacement, _FIRST)
)
handles(itertools.groupby)(moving(itertools.groupby, _FIRST, 1))
handles(functools.reduce)(moving(functools.reduce, slice(1, 2), 0))
for _fn in (tuple.__new__, frozenset.__new__):
    handles(_fn)(moving(_fn, _REST))
handles(op.getitem)(memory.getitem)
handles(op.setitem)(memory.setitem)
handles(op.delitem)(memory.delitem)
handles(add_at)(memory.add_at)
handles(setattr)(objects.set_attribute)
handles(delattr)(objects.delete_attribute)
handles(object.__getattribute__)(objects.own_attribute)
handles(object.__setattr__)(objects.set_own_attribute)
handles(type.__call__)(objects.construct)
handles(op.call)(call)
for _fn in (abs, float, int, round, math.floor, math.ceil, math.trunc):
    handles(_fn)(unary(_fn, f"__{_fn.__name__}__"))


def _of_bare(fn: Any) -> Handler:
    """Calls of a function that looks only at the layout or the type of its arguments."""

    def query(*args: Any, **kwargs: Any) -> Any:
        level = None if len(args) == 1 and type(args[0]) in (Box, np.ndarray) else state.level
        while level is not None:
            args, level = peel(level, args), level.outer
        return fn(*map(bare, args), **kwargs)

    return query


_QUERIES = """
    shape ndim size result_type isscalar iterable iscomplexobj isrealobj can_cast min_scalar_type
    shares_memory may_share_memory finfo iinfo issubdtype dtype promote_types broadcast_shapes
"""
for _fn in (type, callable, sys.getsizeof, *[getattr(np, name) for name in _QUERIES.split()]):
    handles(_fn)(_of_bare(_fn))
handles(type)(lambda *args, **kwargs: type(*map(bare, args), **kwargs))
handles(op.is_)(lambda a, b: bare(a) is bare(b))
handles(op.is_not)(lambda a, b: bare(a) is not bare(b))


@handles(len)
def _len(value: Any, /) -> Any:
    if type(value) in (list, tuple, np.ndarray):
        return len(value)
    method = python_method(value, "__len__")
    return call(method, value) if method else len(bare(value))


@handles(getattr)
def _getattr(holder: Any, name: Any, /, *default: Any) -> Any:
    try:
        return objects.attribute(holder, bare(name))
    except AttributeError:
        if not default:
            raise
        return default[0]


@handles(hasattr)
def _hasattr(holder: Any, name: Any, /) -> bool:
    return _getattr(bare(holder), name, _hasattr) is not _hasattr


@handles(iter)
def _iter(source: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(dispatching(source), *sentinel)
    method = python_method(source, "__iter__")
    return call(method, source) if method else iter(objects.iterable(source))


@handles(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    if python_method(iterator, "__next__"):
        return next(map(call, itertools.repeat(iterator.__next__)), *default)
    if type(iterator) is np.flatiter and (position := iterator.index) < len(iterator):
        next(iterator)
        return memory.getitem(iterator, position)
    level = state.level
    if type(iterator) in (Box, np.broadcast) or (level and id(iterator) in level.tainted):
        return opaque(next, iterator, *default)
    return next(iterator, *default)


@handles(reversed)
def _reversed(source: Any, /) -> Any:
    if method := python_method(source, "__reversed__"):
        return call(method, source)
    if type(source) in (np.ndarray, Box) or python_method(source, "__getitem__"):
        return map(functools.partial(memory.getitem, source), reversed(range(_len(source))))
    return reversed(source)


def _extreme(fn: Any) -> Handler:
    of_items, of_arguments = moving(fn, _FIRST), moving(fn)
    return lambda *args, **kwargs: (of_items if len(args) == 1 else of_arguments)(*args, **kwargs)


handles(max)(_extreme(max))
handles(min)(_extreme(min))


def entries(source: Any) -> Any:
    """What `dict` and `dict.update` take: a mapping, or pairs."""
    if python_method(source, "__getitem__") and hasattr(source, "keys"):
        return [(key, memory.getitem(source, key)) for key in objects.iterable(call(source.keys))]
    return source if hasattr(source, "keys") else objects.unpack_each(source, (None, None))


def as_dict(source: Any) -> Any:
    """What `**source` unpacks."""
    return dict(entries(source)) if python_method(source, "keys") else source


for _fn in (dict, collections.OrderedDict):
    handles(_fn)(lambda *args, _kind=_fn, **kwargs: _kind(*map(entries, args), **kwargs))


@handles(itertools.starmap)
def _starmap(fn: Any, source: Any, /) -> Any:
    return itertools.starmap(dispatching(fn), map(objects.iterable, objects.iterable(source)))


@handles(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    step = dispatching(func or op.add)
    return itertools.accumulate(objects.iterable(iterable), step, initial=initial)


def _converting(fn: Any) -> Handler:
    """Most numerical functions start with this call, which mostly has nothing to do."""

    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) is np.ndarray and not kwargs:
            return args[0]
        return by_record(fn)(*args, **kwargs)

    return convert


for _fn in (np.asarray, np.asanyarray):
    handles(_fn)(_converting(_fn))


def _as_array(value: Any) -> Any:
    return value if value is None or isinstance(value, np.ndarray) else call(np.asarray, value)


handles(np.broadcast)(lambda *values: np.broadcast(*map(_as_array, values)))


@handles(np.nditer)
def _nditer(operands: Any, *args: Any, **kwargs: Any) -> Any:
    """The iterator yields views, which need no following, unless it works on copies."""
    given = list(map(_as_array, operands if type(operands) in (list, tuple) else [operands]))
    iterator = np.nditer(given, *args, **kwargs)
    copies = any(a is not None and a is not b for a, b in zip(given, iterator.operands))
    level = state.level
    if level and (copies or "buffered" in str([args, kwargs])) and any(map(level.follows, given)):
        level.leak("np.nditer copies active values into buffers of its own")
    return iterator


@handles(np.vectorize._vectorize_call)  # type: ignore[attr-defined]
def _vectorized(vectorizer: Any, func: Any, args: Any) -> Any:
    method = type(vectorizer)._vectorize_call
    level = state.level
    if level is None or not Survey(level, [func, args]).active:
        return opaque(functools.partial(method, vectorizer), func, args)
    return call(definitions.vectorized, vectorizer, func, args)


@handles(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    method = python_method(a, "__divmod__")
    return call(method, a, b) if method else by_record(divmod)(a, b)


@handles(complex)
def _complex(*args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    if method := given and python_method(given[0], "__complex__"):
        return call(method, *given)
    if Box in map(type, given) and not isinstance(given[0], str):
        return call(definitions.make_complex, *args, **kwargs)
    return opaque(complex, *args, **kwargs)
