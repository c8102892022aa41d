"""What can be iterated, as a length and a way to reach each item."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ast_xform.core.form import Span, Var
from ast_xform.core.intrinsics import larger
from ast_xform.core.types import NotStaticError
from ast_xform.specialise import objects, subscripts
from ast_xform.specialise.containers import hashing, labelled, layouts, lists, texts
from ast_xform.specialise.merging import same
from ast_xform.specialise.values import (
    Compound,
    Conflict,
    Flat,
    Labelled,
    Range,
    Ref,
    Row,
    Text,
    is_constant,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

USED = Conflict("is an iterator that has been used")


@dataclass(frozen=True, eq=False)
class Generator(Compound):
    """A comprehension that has not run yet."""

    node: Any
    element: Any
    frame: Any
    first: Any  # its first iterable, which Python evaluates at once


@dataclass(frozen=True, eq=False)
class Suspended(Compound):
    """A call of a generator function that has not run yet."""

    frame: Any


@dataclass(frozen=True, eq=False)
class Adapter(Compound):
    """What `zip`, `enumerate`, `reversed` or `map` returned, or a view of a `dict`."""

    kind: type
    sources: tuple[Any, ...]
    extra: Any = None  # whether it is strict, where it starts, what it checks, or what it applies


_LAZY = (Generator, Suspended)
_ITERATORS = (*_LAZY, Adapter)


class Series(NamedTuple):
    length: Any
    item: Callable[[Any], Any]
    uniform: bool  # whether `item` takes a run-time position
    span: Span | None = None  # the items themselves, if they are a range
    checks: tuple[Callable[[], None], ...] = ()  # that the last iteration added no items
    tabular: bool = False  # if not `uniform`, whether it can look one up in a table of numbers


def opened(s: Specialiser, value: Any) -> Any:
    """Use up an iterator, and return what it iterates over."""
    if isinstance(value, Ref) and isinstance(s.state[value], _ITERATORS):
        source = s.state[value]
        s.state[value] = USED
        return source
    return value


def _is_tabular(values: Any) -> bool:
    rows = values if type(values) is tuple else [None]
    return all(all(map(layouts.is_scalar, row if type(row) is tuple else [row])) for row in rows)


def _fixed(s: Specialiser, values: tuple[Any, ...]) -> Series:
    item = functools.partial(subscripts.get_item, s, values)
    return Series(len(values), item, uniform=False, tabular=_is_tabular(values))


def _plus(s: Specialiser, a: Any, b: Any) -> Any:
    return b if a == 0 else a if b == 0 else s.call(op.add, a, b)


def _range(s: Specialiser, value: Range) -> Series:
    start, stop, step = value.start, value.stop, value.step
    span = Span(start, stop, step)

    def item(k: Any) -> Any:
        return _plus(s, start, k if step == 1 else s.call(op.mul, k, step))

    if is_constant((start, stop, step)):
        return Series(len(range(start, stop, step)), item, True, span)
    distance = stop if start == 0 else s.call(op.sub, stop, start)
    if step != 1:
        distance = s.call(op.neg, s.call(op.floordiv, s.call(op.neg, distance), step))
    is_positive = s.call(op.ge, distance, 0) is True
    return Series(distance if is_positive else s.call(larger, distance, 0), item, True, span)


def _adapted(s: Specialiser, adapter: Adapter) -> Series:
    ahead = [k for k, source in enumerate(adapter.sources[:-1]) if runs_code(s, source)]
    parts = [series(s, source) for source in adapter.sources]
    uniform, length = all(part.uniform for part in parts), parts[0].length if parts else 0
    for part in parts[1:]:
        differs = s.call(op.ne, length, part.length)
        if adapter.kind is zip and adapter.extra:
            s.branch(differs, lambda: s.fail(ValueError, "zip() lengths differ"), lambda: None)
        elif differs is not False:
            length = s.call(min, length, part.length)
    if any(s.call(op.ne, parts[k].length, length) is not False for k in ahead):
        raise NotStaticError("a `map` may run once more than the loop over it")
    if adapter.kind is reversed:
        for check in adapter.extra:
            check()
        span = parts[0].span and parts[0].span._replace(backwards=not parts[0].span.backwards)
        last = s.call(op.sub, length, 1)
        return Series(length, lambda k: parts[0].item(s.call(op.sub, last, k)), uniform, span)

    def item(k: Any) -> Any:
        found = [part.item(k) for part in parts]
        if adapter.kind in (map, dict):
            return s.call(adapter.extra, *found)
        return (_plus(s, adapter.extra, k), *found) if adapter.kind is enumerate else tuple(found)

    checks = tuple(check for part in parts for check in part.checks)
    tabular = all(part.uniform or part.tabular for part in parts)
    return Series(length, item, uniform, checks=checks, tabular=tabular)


def series(s: Specialiser, value: Any) -> Series:
    value = opened(s, value)
    if isinstance(value, Range):
        return _range(s, value)
    if isinstance(value, Adapter):
        return _adapted(s, value)
    if isinstance(value, Flat):
        flat = s.call(np.ravel, value.array)  # it may be a copy, so later stages look for writes
        return series(s, flat)
    value = objects.present(s, value)
    if isinstance(value, Var) and value.is_array and value.type.shape:
        return Series(s.extent(value, 0), lambda k: s.emit(op.getitem, value, k), uniform=True)
    if isinstance(value, Text):
        return Series(s.extent(value.codes, 0), lambda k: texts.item(s, value, k), uniform=True)
    if isinstance(value, str):
        texts.note_walk(s, value)
    if isinstance(value, Labelled):
        return _container(s, labelled.as_list(value))
    if isinstance(value, _LAZY):
        raise NotStaticError("a generator is run in step with something else")
    if isinstance(value, (tuple, str, frozenset)):
        return _fixed(s, tuple(value))
    if objects.kind(value) not in (list, dict):
        raise NotStaticError("this kind of value cannot be iterated")
    if table := hashing.table_of(s, value):
        value = table.keys
    return _container(s, value)


def _container(s: Specialiser, value: Any) -> Series:
    """The items of a list as they are when each is reached, or the keys of a dict."""

    def outline() -> Any:
        if isinstance(value, Row):
            return None
        if rows := objects.rows_of(s, value):
            return rows.array if rows.count is None or rows.kind == "tuples" else rows.count
        found = objects.contents(s, value)
        return tuple(found) if isinstance(found, dict) else len(found)

    def check() -> None:
        if not same(outline(), at_first):
            raise NotStaticError("a container changes its length while it is iterated")

    def item(k: Any) -> Any:
        check()
        return at_first[k] if objects.kind(value) is dict else subscripts.get_item(s, value, k)

    at_first, rows = outline(), objects.rows_of(s, value)
    length = lists.length(s, rows) if rows else len(objects.contents(s, value))
    tabular = not rows and _is_tabular(objects.contents(s, value))
    return Series(length, item, uniform=bool(rows), checks=(check,), tabular=tabular)


def runs_code(s: Specialiser, value: Any) -> bool:
    """Whether the user's code runs to make each item, so that it matters how many are taken."""
    value = s.state[value] if isinstance(value, Ref) else value
    if isinstance(value, Adapter):
        return value.kind is map or any(runs_code(s, source) for source in value.sources)
    return isinstance(value, _LAZY)


def is_lazy(s: Specialiser, value: Any) -> bool:
    """Whether the items come from a generator."""
    value = s.state[value] if isinstance(value, Ref) else value
    if isinstance(value, Adapter):
        return any(is_lazy(s, source) for source in value.sources)
    return isinstance(value, _LAZY)
