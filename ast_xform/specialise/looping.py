"""Repeating a body: as one loop where the types allow, and otherwise an item at a time."""

from __future__ import annotations

import contextlib
import functools
import operator as op
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ast_xform.core.form import Block, Op, Span, Var, identity, is_loop, next_serial, ops, walk
from ast_xform.core.types import NotStaticError, OutputError, is_tiny, product
from ast_xform.passes.rebinding import is_whole
from ast_xform.runtime.arithmetic import extent
from ast_xform.specialise.containers import hashing, layouts, lists
from ast_xform.specialise.containers.filling import Filling
from ast_xform.specialise.control import Keep, PathEndsError
from ast_xform.specialise.iterables import USED, Series
from ast_xform.specialise.values import (
    Conflict,
    Ref,
    Rows,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

Body: TypeAlias = Callable[[Any], Any]  # takes an item, and returns whether to stop
MOST_UNROLLED = 256  # iterations
_FEW = 16  # iterations that are unrolled rather than grow a list
_MOST_RETRIES = 8
_MOST_BULK = 2000  # of those few iterations together
_SMALL_ARRAY = 256
_SHORT_LOOP, _SMALL_CODE = 9, 240  # iterations and statements of a loop that native code unrolls


def attempt(s: Specialiser, emit: Callable[[], Any]) -> NotStaticError | None:
    """Keep what `emit` does if it can be typed and loses no variable; otherwise say why not."""
    before = s.state
    s.state = dict(before)
    try:
        with s.nested() as block:
            emit()
        for key, value in s.state.items():
            if isinstance(value, Conflict) and value is not before.get(key) and value is not USED:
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
    before, filling, positions = dict(s.state), Filling(s, body), Span(start, source.length)
    with s.nested() as block:
        if source.span and not start:
            s.count_loop(source.span, filling.watched, keep, runs)
        else:
            s.count_loop(positions, lambda k: filling.watched(source.item(k)), keep, runs)
    if s.native and filling.rates:
        after, s.state = s.state, before
        if not attempt(s, functools.partial(filling.emit, positions, source.item, keep, runs)):
            return
        s.state = after
    s.block += block


def over_series(s: Specialiser, source: Series, body: Body, keep: Keep) -> None:
    is_short = type(source.length) is int and source.length <= MOST_UNROLLED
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
    for _ in range(MOST_UNROLLED):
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
