"""Functions that act on what is known when compiling: containers, iterators and types."""

from __future__ import annotations

import abc
import dataclasses
import functools
import logging
import operator as op
import types
import typing
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, typed
from ast_xform.core.intrinsics import larger, show, smaller, text
from ast_xform.core.types import NotStaticError, OutputError, as_axes, numeric
from ast_xform.frontend.quoting import constant
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.specialise import attributes, iterables, iteration, objects, safeguards
from ast_xform.specialise.containers import hashing, labelled, layouts, lists, texts
from ast_xform.specialise.iterables import Adapter
from ast_xform.specialise.values import (
    Callback,
    Labelled,
    Method,
    Outside,
    Range,
    Ref,
    Rows,
    Super,
    is_constant,
    mapped,
    specimens,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

Handler = Callable[..., Any]
HANDLERS: dict[int, Handler] = {}
_fn: Any


def handles(*fns: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update({id(fn): handler for fn in fns})
        return handler

    return register


def compiled_as(rule: Any, *fns: Any) -> None:
    """These functions are compiled as that one."""

    @handles(*fns)
    def call(s: Specialiser, /, *args: Any, **keywords: Any) -> Any:
        return s.call(rule, *args, **keywords)


handles(safeguards.note)(safeguards.note)
handles(safeguards.check)(safeguards.check)


# Types


def _type_query(fn: Any) -> None:
    @handles(fn)
    def ask(s: Specialiser, value: Any, /, *rest: Any) -> Any:
        answers = [fn(specimen, *objects.key(rest)) for specimen in specimens(value)]
        if any(answer != answers[0] for answer in answers):
            raise NotStaticError("the class of a value depends on the path taken")
        for cls in _alternatives(rest):
            _require_same_verdict(s, fn, value, cls)
        return answers[0]


def _alternatives(classes: Any) -> list[Any]:
    """The classes in nested tuples and unions."""
    parts = classes if isinstance(classes, tuple) else typing.get_args(classes)
    is_single = not (parts or isinstance(classes, tuple))
    return [classes] if is_single else [cls for part in parts for cls in _alternatives(part)]


def _require_same_verdict(s: Specialiser, fn: Any, value: Any, cls: Any) -> None:
    """A class may be registered with an abstract one later, and a metaclass may ask anything."""
    cls = typing.get_origin(cls) or cls
    judge: Any = type(cls).__instancecheck__
    if judge is type.__instancecheck__ or s.frame.hidden:
        return
    if judge is not abc.ABCMeta.__instancecheck__ and type(cls) is not type(typing.Protocol):
        raise NotStaticError(f"the metaclass of {cls.__name__} decides what belongs to it")
    for specimen in specimens(value):
        if isinstance(value, Outside):
            parts = {"fn": fn, "value": value.path, "cls": constant(cls)}
            s.reader.require_once(f"fn(value, cls) is {fn(specimen, cls)}", **parts)
        elif not (fn(specimen, cls) or getattr(cls, "_is_protocol", False)):
            own = constant(type(specimen) if fn is isinstance else specimen)
            parts = {"fn": issubclass, "own": own, "cls": constant(cls)}
            s.reader.require_once("not fn(own, cls)", **parts)


for _fn in (isinstance, issubclass, type, callable, np.isscalar, np.iterable):
    _type_query(_fn)


def _as_array(s: Specialiser, value: Any) -> Any:
    value = objects.operand(s, value)
    return s.emit(np.array, value) if isinstance(value, (list, tuple)) else value


@handles(np.shape)
def _shape(s: Specialiser, a: Any) -> Any:
    return s.shape(_as_array(s, a))


@handles(np.ndim)
def _ndim(s: Specialiser, a: Any) -> Any:
    return len(numeric(typed(_as_array(s, a))).shape)


@handles(np.iscomplexobj)
def _is_complex(s: Specialiser, x: Any) -> Any:
    return numeric(typed(_as_array(s, x))).dtype.kind == "c"


@handles(np.isrealobj)
def _is_real(s: Specialiser, x: Any) -> Any:
    return not _is_complex(s, x)


def _on_specimens(fn: Any) -> None:
    @handles(fn)
    def ask(s: Specialiser, /, *args: Any) -> Any:
        return fn(*mapped(objects.operand(s, args), lambda value: specimens(value)[0]))


for _fn in (np.result_type, np.can_cast):
    _on_specimens(_fn)


@handles(op.truth)
def _truth(s: Specialiser, value: Any, /) -> Any:
    return s.call(bool, s.truth(value))


@handles(hasattr)
def _hasattr(s: Specialiser, value: Any, attribute: str, /) -> Any:
    if objects.is_instance(value):
        return attributes.has_attribute(s, value, objects.key(attribute))
    if isinstance(value, Outside):
        return attributes.guarded_hasattr(s, value.value, value.path, objects.key(attribute))
    if isinstance(value, (type, types.ModuleType)):
        return attributes.guarded_hasattr(s, value, constant(value), objects.key(attribute))
    answers = {hasattr(specimen, objects.key(attribute)) for specimen in specimens(value)}
    if len(answers) > 1:
        raise NotStaticError("the class of a value depends on the path taken")
    return answers.pop()


@handles(getattr)
def _getattr(s: Specialiser, value: Any, attribute: str, /, *default: Any) -> Any:
    if default and not _hasattr(s, value, attribute):
        return default[0]
    return attributes.get_attribute(s, value, objects.key(attribute))


@handles(dataclasses.replace)
def _replace(s: Specialiser, original: Any, /, **changes: Any) -> Any:
    cls: Any = objects.kind(original)
    if not (dataclasses.is_dataclass(cls) and all(x.init for x in dataclasses.fields(cls))):
        raise NotStaticError("what is replaced is not a dataclass of plain fields")
    kept = [field.name for field in dataclasses.fields(cls) if field.name not in changes]
    return s.call(cls, **{k: attributes.get_attribute(s, original, k) for k in kept}, **changes)


@handles(super)
def _super(s: Specialiser, /, *args: Any) -> Any:
    code = s.frame.code
    if not args and code and not s.frame.parent and code.signature.parameters:
        args = s.load("__class__"), s.load(next(iter(code.signature.parameters)))
    if len(args) != 2:
        raise NotStaticError("super is called outside the body of a method")
    return Super(*args)


@handles(np.ravel)
def _ravel(s: Specialiser, a: Any) -> Any:
    """Whether it copies matters only if the memory is written, which later stages check."""
    return s.emit(np.reshape, s.call(np.asarray, a), -1)


def _windows(x: Any, widths: Any, axes: Any) -> Any:
    for width, axis in zip(widths, axes, strict=True):
        if not 0 <= width <= x.shape[axis]:
            raise ValueError("the window does not fit in the array")
        places = np.arange(x.shape[axis] - width + 1)[:, None] + np.arange(width)
        x = np.moveaxis(x[(*[slice(None)] * axis, places)], axis + 1, -1)
    return x


@handles(np.lib.stride_tricks.sliding_window_view)
def _sliding_windows(s: Specialiser, x: Any, window_shape: Any, axis: Any = None) -> Any:
    """A gather stands for the view, so neither may be written."""
    x, rank = s.emit(unchanged, s.call(np.asarray, x)), _ndim(s, x)
    widths = window_shape if isinstance(window_shape, tuple) else (window_shape,)
    return s.emit(unchanged, s.call(_windows, x, widths, as_axes(objects.key(axis), rank)))


@handles(np.ndarray.item)
def _item(s: Specialiser, a: Var) -> Any:
    if any(n != 1 for n in a.type.shape):
        raise NotStaticError("an array of unknown size is used as one number")
    element = s.emit(op.getitem, a, (0,) * len(a.type.shape)) if a.is_array else a
    return s.call({"b": bool, "f": float, "c": complex}.get(a.type.dtype.kind, int), element)


# Iterators


@handles(len)
def _len(s: Specialiser, value: Any, /) -> Any:
    if labelled.is_frame(value):
        return labelled.count_rows(s, value)
    if objects.is_instance(value):
        return s.call(attributes.special_method(s, value, "__len__"))
    if table := hashing.table_of(s, value):
        value = table.keys
    if objects.kind(value) not in (None, list, dict):
        raise NotStaticError("this kind of value has no length")
    return iterables.series(s, value).length


@handles(range)
def _range(s: Specialiser, first: Any, /, *rest: Any) -> Any:
    bounds = [s.call(op.index, bound) for bound in ((first, *rest) if rest else (0, first))]
    if len(bounds) > 3 or bounds[2:] == [0]:
        raise NotStaticError("the arguments of range are wrong")
    return Range(*[*bounds, 1][:3])


@handles(slice)
def _slice(s: Specialiser, first: Any, /, *rest: Any) -> Any:
    return slice(first, *rest)


@handles(zip)
def _zip(s: Specialiser, /, *iterables: Any, strict: bool = False) -> Any:
    return s.new(zip, Adapter(zip, iterables, objects.key(strict)))


@handles(enumerate)
def _enumerate(s: Specialiser, iterable: Any, start: Any = 0) -> Any:
    return s.new(enumerate, Adapter(enumerate, (iterable,), start))


@handles(reversed)
def _reversed(s: Specialiser, sequence: Any, /) -> Any:
    if isinstance(sequence, Labelled):
        raise NotStaticError("a Series is reversed by its labels")
    can_grow = objects.kind(sequence) in (list, dict)
    checks = iterables.series(s, sequence).checks if can_grow else ()  # its start is fixed now
    return s.new(reversed, Adapter(reversed, (sequence,), checks))


@handles(map)
def _map(s: Specialiser, fn: Any, /, *iterables: Any) -> Any:
    return s.new(map, Adapter(map, iterables, fn))


def _extreme(pick: Any, iterable: Any, is_for_reading: bool) -> Any:
    empty = True
    if is_for_reading:  # generated Python then needs no flag for whether it has a value
        best = 0
    for item in iterable:
        best = item if empty else pick(best, item)
        empty = False
    if empty:
        raise ValueError("the iterable argument is empty")
    return best


def _extreme_by(key: Any, beats: Any, iterable: Any) -> Any:
    empty = True
    for item in iterable:
        rank = key(item)
        if empty or beats(rank, best_rank):  # type: ignore[has-type]  # noqa: F821
            best, best_rank = item, rank  # noqa: F841
        empty = False
    if empty:
        raise ValueError("the iterable argument is empty")
    return best


def _extremes(fn: Any, of_numbers: Any, beats: Any) -> None:
    def pick(s: Specialiser, best: Any, item: Any) -> Any:
        if not isinstance(item, tuple):
            return s.call(of_numbers, best, item)
        return objects.usable(s.branch(s.call(beats, item, best), lambda: item, lambda: best))

    @handles(fn)
    def extreme(s: Specialiser, first: Any, /, *rest: Any, key: Any = None) -> Any:
        iterable = (first, *rest) if rest else first
        if key is not None:
            return s.call(_extreme_by, key, beats, iterable)
        return s.call(_extreme, Callback(functools.partial(pick, s)), iterable, not s.native)


def _is_above(a: Any, b: Any) -> Any:
    return a > b


def _is_below(a: Any, b: Any) -> Any:
    return a < b


_extremes(max, larger, _is_above)
_extremes(min, smaller, _is_below)


def _finds(iterable: Any, wanted: bool) -> bool:
    for item in iterable:  # noqa: SIM110
        if (not item) != wanted:
            return True
    return False


@handles(any)
def _any(s: Specialiser, iterable: Any, /) -> Any:
    return s.call(_finds, iterable, True)


@handles(all)
def _all(s: Specialiser, iterable: Any, /) -> Any:
    return s.call(op.not_, s.call(_finds, iterable, False))


@handles(op.call)
def _call(s: Specialiser, fn: Any, /, *args: Any, **keywords: Any) -> Any:
    return s.call(fn, *args, **keywords)


@handles(functools.partial)
def _partial(s: Specialiser, fn: Any, /, *args: Any, **keywords: Any) -> Any:
    return Method(fn, args, keywords)


# Tuples and lists


@handles(tuple)
def _tuple(s: Specialiser, iterable: Any = (), /) -> Any:
    return tuple(s.items(iterable))


@handles(list, list.copy)
def _list(s: Specialiser, iterable: Any = (), /) -> Any:
    return iteration.collected(s, iterable)


@handles(list.append)
def _append(s: Specialiser, holder: Any, item: Any, /) -> None:
    objects.expect(s, holder, sketch := layouts.sketch(s, item, holders=0))
    old = objects.contents(s, holder)
    grows = isinstance(old, Rows)
    if grows and isinstance(item, Ref) and not isinstance(sketch, layouts.Owned):
        item.sealed = True  # the rows take a copy
    objects.change(s, holder, lists.appended(s, old, sketch) if grows else (*old, item))


@handles(list.extend)
def _extend(s: Specialiser, holder: Any, iterable: Any, /) -> None:
    iteration.extend(s, holder, _list(s, iterable) if iterable is holder else iterable)


# Text


@handles(ord)
def _ord(s: Specialiser, character: Any, /) -> Any:
    return texts.code_of(character)


@handles(logging.Logger.isEnabledFor)
def _is_enabled_for(s: Specialiser, logger: Any, /, level: Any) -> bool:
    """So a record that nobody hears costs nothing, whatever the logger has cached."""
    if not isinstance(logger, Outside):
        raise NotStaticError("a logger is made")
    is_on = bool(logger.value.isEnabledFor(objects.key(level)))
    test = f"{'' if is_on else 'not '}logger.isEnabledFor(level)"
    s.reader.require(test, logger=logger.path, level=constant(level))
    if is_on:
        raise OutputError("a record is logged")
    return False


def _printer(fn: Any) -> None:
    @handles(fn)
    def emit(s: Specialiser, /, *args: Any, **keywords: Any) -> None:
        if s.native and fn is print:  # at once, for the rest may take long to specialise
            raise OutputError("print is called")
        s.emit(show, fn, *objects.printable(s, args), **objects.printable(s, keywords))


for _fn in (print, warnings.warn):
    _printer(_fn)


def _formatter(fn: Any) -> None:
    @handles(fn)
    def emit(s: Specialiser, /, *args: Any) -> Any:
        values = objects.printable(s, args)
        return fn(*values) if is_constant(values) else s.emit(text, fn, *values)


for _fn in (str, repr, format):
    _formatter(_fn)
