"""Taking the items of an iterable: loops, comprehensions, generators and unpacking."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Var
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.specialise import objects, subscripts
from ast_xform.specialise.containers import lists
from ast_xform.specialise.control import Keep, keep_all
from ast_xform.specialise.frames import Consumer, Frame
from ast_xform.specialise.iterables import Generator, Suspended, is_lazy, opened, series
from ast_xform.specialise.looping import MOST_UNROLLED, Body, over_series
from ast_xform.specialise.values import (
    Ref,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def extend(s: Specialiser, holder: Any, iterable: Any) -> None:
    def append(item: Any) -> bool:
        s.call(list.append, holder, item)
        return False

    for_each(s, iterable, append)


def collected(s: Specialiser, iterable: Any) -> Ref:
    """A new list of an iterable's items."""
    if (rows := objects.rows_of(s, iterable)) and s.native and rows.kind != "lists":
        return s.new(list, lists.copied(s, rows))
    found = s.new(list, ())
    extend(s, found, iterable)
    return found


def items(s: Specialiser, iterable: Any) -> list[Any]:
    """The items of an iterable whose length is known now."""
    iterable = opened(s, iterable)
    if is_lazy(s, iterable):
        return items(s, collected(s, iterable))
    found = series(s, iterable)
    if isinstance(found.length, Var) or found.length > MOST_UNROLLED:
        raise NotStaticError("the number of items is not a small constant")
    return [found.item(k) for k in range(found.length)]


def unpack(s: Specialiser, value: Any, count: int, star: int | None = None) -> list[Any]:
    is_long = isinstance(value, Var) or objects.rows_of(s, value)
    if star is None and is_long and isinstance(n := series(s, value).length, Var):
        message = f"wrong number of values to unpack (expected {count})"
        s.branch(s.call(op.ne, n, count), lambda: s.fail(ValueError, message), lambda: None)
        return [subscripts.get_item(s, value, k) for k in range(count)]
    found = list(value) if isinstance(value, tuple) else items(s, value)
    if star is not None and len(found) >= count - 1:
        stop = len(found) - (count - 1 - star)
        found[star:stop] = [s.new(list, tuple(found[star:stop]))]
    if len(found) != count:
        raise FaultyCallError("the wrong number of values is unpacked")
    return found


def _generate(s: Specialiser, source: Generator, body: Body, keep: Keep, clause: int = 0) -> None:
    outer, (current, *later) = s.frame, source.node.generators[clause:]

    def inside(action: Callable[[], Any]) -> Any:
        s.frame = source.frame
        try:
            return action()
        finally:
            s.frame = outer

    def filtered(tests: Sequence[Any]) -> Any:
        if tests:
            passes = inside(lambda: s.truth(s.visit(tests[0])))
            return s.branch(passes, lambda: filtered(tests[1:]), lambda: False)
        if later:
            _generate(s, source, body, keep, clause + 1)
            return False
        stop = body(inside(lambda: s.visit(source.element)))
        if clause and stop is not False:
            raise NotStaticError("nested loops of a generator are left early")
        return stop

    def step(item: Any) -> Any:
        inside(lambda: s.assign(current.target, item))
        return filtered(current.ifs)

    def needed(key: Any) -> bool:
        is_own = type(key) is tuple and key[0] is source.frame and not source.frame.captured
        return (key[1] in before) if is_own else keep(key)

    before = {name for name in source.frame.locals if (source.frame, name) in s.state}
    iterable = inside(lambda: s.visit(current.iter)) if clause else source.first
    for_each(s, iterable, step, needed)


def _resume(s: Specialiser, frame: Frame, body: Body, keep: Keep) -> None:
    outer = s.frame

    def take(item: Any) -> None:
        inner, s.frame = s.frame, outer
        try:
            if body(item) is not False:
                raise NotStaticError("a loop over a generator is left early")
        finally:
            s.frame = inner

    frame.consumer = Consumer(take, keep)
    s.activate(frame)


def _enumerated(iterable: Any, position: int) -> Iterator[Any]:
    for item in iterable:
        yield position, item
        position += 1


def _mapped(iterable: Any, fn: Any) -> Iterator[Any]:
    for item in iterable:
        yield fn(item)


def for_each(s: Specialiser, iterable: Any, body: Body, keep: Keep = keep_all) -> None:
    iterable = opened(s, iterable)
    if isinstance(iterable, Generator):
        return _generate(s, iterable, body, keep)
    if isinstance(iterable, Suspended):
        return _resume(s, iterable.frame, body, keep)
    if is_lazy(s, iterable) and iterable.kind in (enumerate, map) and len(iterable.sources) == 1:
        adapted = _enumerated if iterable.kind is enumerate else _mapped
        return for_each(s, s.call(adapted, *iterable.sources, iterable.extra), body, keep)
    return over_series(s, series(s, iterable), body, keep)
