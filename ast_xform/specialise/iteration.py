"""Iterating: as one loop where the types allow, and otherwise an item at a time."""

from __future__ import annotations

import contextlib
import functools
import operator as op
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ast_xform.core.form import Block, Op, Span, Var, identity, is_loop, next_serial, ops, walk
from ast_xform.core.intrinsics import larger
from ast_xform.core.types import FaultyCallError, NotStaticError, OutputError, is_tiny, product
from ast_xform.passes.rebinding import is_whole
from ast_xform.runtime.arithmetic import extent
from ast_xform.specialise import objects
from ast_xform.specialise.containers import hashing, labelled, layouts, lists, texts
from ast_xform.specialise.control import Keep, PathEndsError, keep_all
from ast_xform.specialise.frames import Consumer, Frame
from ast_xform.specialise.merging import same
from ast_xform.specialise.values import (
    Compound,
    Conflict,
    Flat,
    Labelled,
    Range,
    Ref,
    Row,
    Rows,
    Text,
    is_constant,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

Body: TypeAlias = Callable[[Any], Any]  # takes an item, and returns whether to stop
_MOST_UNROLLED, _FEW = (
    256,
    16,
)  # iterations that can be unrolled, and that are rather than grow a list
_MOST_RETRIES = 8
_MOST_BULK = 2000  # of those few iterations together
_SMALL_ARRAY = 256
_USED = Conflict("is an iterator that has been used")
_SHORT_LOOP, _SMALL_CODE = 9, 240  # iterations and statements of a loop that native code unrolls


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


def _opened(s: Specialiser, value: Any) -> Any:
    """Use up an iterator, and return what it iterates over."""
    if isinstance(value, Ref) and isinstance(s.state[value], _ITERATORS):
        source = s.state[value]
        s.state[value] = _USED
        return source
    return value


def _is_tabular(values: Any) -> bool:
    rows = values if type(values) is tuple else [None]
    return all(all(map(layouts.is_scalar, row if type(row) is tuple else [row])) for row in rows)


def _fixed(s: Specialiser, values: tuple[Any, ...]) -> Series:
    item = functools.partial(objects.get_item, s, values)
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
    value = _opened(s, value)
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
        return at_first[k] if objects.kind(value) is dict else objects.get_item(s, value, k)

    at_first, rows = outline(), objects.rows_of(s, value)
    length = lists.length(s, rows) if rows else len(objects.contents(s, value))
    tabular = not rows and _is_tabular(objects.contents(s, value))
    return Series(length, item, uniform=bool(rows), checks=(check,), tabular=tabular)


def extend(s: Specialiser, holder: Any, iterable: Any) -> None:
    def append(item: Any) -> bool:
        s.call(list.append, holder, item)
        return False

    for_each(s, iterable, append)


def collected(s: Specialiser, iterable: Any) -> Ref:
    """A new list of an iterable's items."""
    if (rows := objects.rows_of(s, iterable)) and s.native and rows.kind != "lists":
        return s.new(list, lists.copied(s, rows))
    before, source = dict(s.state), s.state[iterable] if isinstance(iterable, Ref) else iterable
    start, found = len(s.block), s.new(list, ())
    extend(s, found, iterable)
    rows = objects.rows_of(s, found)
    if rows and s.native and rows.kind not in ("lists", "nested") and _is_one_for_one(source):
        grown, layout = (s.block[start:], s.state), layouts.common(s, rows, (), found.serial)
        del s.block[start:]
        s.state = before
        if attempt(s, lambda: _fill(s, found, _opened(s, iterable), layout)):
            s.block += grown[0]
            s.state = grown[1]
    return found


def _is_one_for_one(source: Any) -> bool:
    clauses: Any = source.node.generators if isinstance(source, Generator) else ()
    return len(clauses) == 1 and not clauses[0].ifs


def _fill(s: Specialiser, holder: Ref, source: Generator, layout: layouts.Layout) -> None:
    """Store each item of a comprehension in its place.

    Unlike one that grows, the list has a known length, and its iterations are independent.
    """
    found = series(s, source.first)
    if not found.uniform or source.frame.captured:
        raise NotStaticError("the number of items is not a small constant")
    rows = lists.blank(s, layout, found.length, found.length)

    def store(position: Var, item: Any) -> bool:
        if lists.stored(s, rows, position, layouts.sketch(s, item)).kind != rows.kind:
            raise NotStaticError("the items of a list of unknown length are not alike")
        return False

    def iteration(position: Var) -> bool:
        one = replace(source, first=(found.item(position),))
        _generate(s, one, functools.partial(store, position), keep_all)
        return False

    def needed(key: Any) -> bool:
        return type(key) is not tuple or key[0] is not source.frame

    s.count_loop(Span(0, found.length), iteration, needed, runs=False)
    s.state[holder] = rows


def items(s: Specialiser, iterable: Any) -> list[Any]:
    """The items of an iterable whose length is known now."""
    iterable = _opened(s, iterable)
    if _is_lazy(s, iterable):
        return items(s, collected(s, iterable))
    found = series(s, iterable)
    if isinstance(found.length, Var) or found.length > _MOST_UNROLLED:
        raise NotStaticError("the number of items is not a small constant")
    return [found.item(k) for k in range(found.length)]


def unpack(s: Specialiser, value: Any, count: int, star: int | None = None) -> list[Any]:
    is_long = isinstance(value, Var) or objects.rows_of(s, value)
    if star is None and is_long and isinstance(n := series(s, value).length, Var):
        message = f"wrong number of values to unpack (expected {count})"
        s.branch(s.call(op.ne, n, count), lambda: s.fail(ValueError, message), lambda: None)
        return [objects.get_item(s, value, k) for k in range(count)]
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


def runs_code(s: Specialiser, value: Any) -> bool:
    """Whether the user's code runs to make each item, so that it matters how many are taken."""
    value = s.state[value] if isinstance(value, Ref) else value
    if isinstance(value, Adapter):
        return value.kind is map or any(runs_code(s, source) for source in value.sources)
    return isinstance(value, _LAZY)


def _is_lazy(s: Specialiser, value: Any) -> bool:
    """Whether the items come from a generator."""
    value = s.state[value] if isinstance(value, Ref) else value
    if isinstance(value, Adapter):
        return any(_is_lazy(s, source) for source in value.sources)
    return isinstance(value, _LAZY)


def _enumerated(iterable: Any, position: int) -> Iterator[Any]:
    for item in iterable:
        yield position, item
        position += 1


def _mapped(iterable: Any, fn: Any) -> Iterator[Any]:
    for item in iterable:
        yield fn(item)


def attempt(s: Specialiser, emit: Callable[[], Any]) -> NotStaticError | None:
    """Keep what `emit` does if it can be typed and loses no variable; otherwise say why not."""
    before = s.state
    s.state = dict(before)
    try:
        with s.nested() as block:
            emit()
        for key, value in s.state.items():
            if isinstance(value, Conflict) and value is not before.get(key) and value is not _USED:
                raise NotStaticError(f"a variable of this loop {value.reason}", s.origin)
    except NotStaticError as error:
        s.state = before
        if isinstance(error, OutputError):
            raise
        return error
    s.block += block
    return None


def _attempt_growing(s: Specialiser, emit: Callable[[], None], trips: Any) -> NotStaticError | None:
    """As `attempt`, but first making rows of the lists that the loop turns out to append to."""
    older, before = next_serial(), s.state
    growing: dict[Ref, layouts.Layout] = {}
    sketches: dict[Ref, list[Any]] = {}

    def with_rows() -> None:
        for ref, layout in growing.items():
            s.state[ref] = lists.as_rows(s, s.state[ref], layout, trips)
        emit()

    for _ in range(_MOST_RETRIES):
        outer, s.appended = s.appended, {}
        failure = attempt(s, with_rows)
        seen, s.appended = s.appended, outer
        for ref, given in seen.items():
            outer.setdefault(ref, []).extend(given)
        if failure is None:
            return None
        known, dicts = dict(growing), [ref for ref in seen if type(s.state.get(ref)) is dict]
        hashed = [x for x in dicts if not attempt(s, functools.partial(hashing.make_hashed, s, x))]
        for ref, given in seen.items():
            if isinstance(s.state.get(ref), (tuple, Rows)):
                sketches[ref] = [*sketches.get(ref, ()), *given]
                with contextlib.suppress(NotStaticError):
                    growing[ref] = layouts.common(s, s.state[ref], sketches[ref], older)
        if growing == known and not hashed:
            break
    s.state = before
    return failure


def _pays_to_unroll(s: Specialiser, source: Series, body: Body) -> bool:
    """Whether a loop is short, and is scalar code or elementwise work on whole arrays.

    Constant indices keep small arrays in registers, and the passes over large ones become one.
    """
    if s.frame.hidden and source.length <= 4:
        return True
    if not s.native or source.length > _SHORT_LOOP:
        return False
    before, s.state = s.state, dict(s.state)
    try:
        with s.nested() as block:
            body(source.item(0))
    except (NotStaticError, PathEndsError):
        return True
    finally:
        s.state = before
    stmts = list(walk(block))
    results = [var for stmt in stmts if stmt.op for var in stmt.op.targets if var.is_array]
    on_scalars = not any(map(is_loop, stmts)) and all(is_tiny(var.type) for var in results)
    fuses = all(stmt.op and _fuses(stmt.op) for stmt in stmts)
    return (on_scalars or fuses) and len(stmts) * source.length <= _SMALL_CODE


def _fuses(source: Op) -> bool:
    if source.fn is op.setitem:
        return is_whole(source.args[1])
    return source.record.elementwise or source.fn in (op.getitem, extent, identity)


def _unroll(s: Specialiser, source: Series, body: Body, start: int = 0) -> None:
    for k in range(start, source.length):
        stop = body(source.item(k))
        if stop is not False:
            s.branch(stop, lambda: None, functools.partial(_unroll, s, source, body, k + 1))
            return
    for check in source.checks:
        check()


def _roll(s: Specialiser, source: Series, body: Body, keep: Keep, start: int = 0) -> None:
    runs = s.call(op.gt, source.length, start) is True
    if source.span and not start:
        s.count_loop(source.span, body, keep, runs)
    else:
        s.count_loop(Span(start, source.length), lambda k: body(source.item(k)), keep, runs)


def for_each(s: Specialiser, iterable: Any, body: Body, keep: Keep = keep_all) -> None:
    iterable = _opened(s, iterable)
    if isinstance(iterable, Generator):
        return _generate(s, iterable, body, keep)
    if isinstance(iterable, Suspended):
        return _resume(s, iterable.frame, body, keep)
    if _is_lazy(s, iterable) and iterable.kind in (enumerate, map) and len(iterable.sources) == 1:
        adapted = _enumerated if iterable.kind is enumerate else _mapped
        return for_each(s, s.call(adapted, *iterable.sources, iterable.extra), body, keep)
    source = series(s, iterable)
    is_short = type(source.length) is int and source.length <= _MOST_UNROLLED
    roll = functools.partial(_roll, s, source, body, keep)
    if is_short and s.native and source.tabular and not source.uniform and source.length > 4:
        return _unroll_or_roll(s, source, body, roll, _is_bulky_and_small)
    if is_short and (source.length < 2 or not source.uniform or _pays_to_unroll(s, source, body)):
        return _unroll(s, source, body)
    if not source.uniform:
        raise NotStaticError("the number of items is not a small constant")
    is_few = is_short and source.length <= _FEW
    failure = attempt(s, roll) if is_few else _attempt_growing(s, roll, source.length)
    if failure is None:
        return None

    def peeled() -> None:
        """A first iteration often settles the types, as when a sum of arrays starts at 0."""
        s.branch(body(source.item(0)), lambda: None, lambda: _roll(s, source, body, keep, 1))

    runs = s.call(op.gt, source.length, 0) is True
    if not is_few and runs and not _attempt_growing(s, peeled, source.length):
        return None
    if not is_short:
        raise failure
    if not is_few:
        return _unroll(s, source, body)
    return _unroll_or_roll(s, source, body, roll, lambda b: s.native and _bulk(b) > _MOST_BULK)


def _unroll_or_roll(
    s: Specialiser, source: Series, body: Body, roll: Callable[[], None], is_bulky: Any
) -> None:
    """Make a loop only where the iterations written out would fail, or be too much code."""
    before = s.state
    try:
        s.state = dict(before)
        with s.nested() as block:
            _unroll(s, source, body)
    except PathEndsError:
        s.block += block
        raise
    except NotStaticError:
        s.state = before
        if not source.uniform or _attempt_growing(s, roll, source.length):
            raise
        return
    if is_bulky(block):
        unrolled, s.state = s.state, before
        if not _attempt_growing(s, roll, source.length):
            return
        s.state = unrolled
    s.block += block


def _is_bulky_and_small(block: Block) -> bool:
    """Whether it is much code on small arrays alone. Passes over large ones gain by fusing."""
    sizes = [product(v.type.shape) for use in ops(block) for v in use.targets if v.is_array]
    is_small = all(isinstance(size, int) and size <= _SMALL_ARRAY for size in sizes)
    return is_small and _bulk(block) > _MOST_BULK // 4


def _bulk(block: Block) -> int:
    """Roughly, how many statements of a kernel it will make."""
    on_arrays = [use for use in ops(block) if any(var.is_array for var in use.targets)]
    return sum(40 if use.record.loops else 10 for use in on_arrays if not use.record.view)


def repeat(s: Specialiser, test: Any, body: Callable[[], Any], keep: Keep) -> None:
    """A `while` loop. `body` returns whether to go on."""
    first_failure = None
    for _ in range(_MOST_UNROLLED):
        if not (isinstance(test, Var) or test):
            return
        loop = functools.partial(s.while_loop, test, body, keep)
        failure = _attempt_growing(s, loop, None)
        if failure is None:
            return
        first_failure = first_failure or failure
        if isinstance(test, Var):
            break
        test = body()
    assert first_failure
    raise first_failure
