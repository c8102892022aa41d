"""Loops that append to a list at a steady rate, as stores into rows that are reserved beforehand.

    for i in range(n):                        ys.reserve(len(ys) + n)
        ys.append(f(i))                       for i in range(n):
                                                  ys[first + i] = f(i)

No iteration then waits for the last one's count, so the loop is as one that fills an array.
"""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Span, Var, typed
from ast_xform.core.types import NotStaticError, numeric
from ast_xform.specialise.containers import lists
from ast_xform.specialise.control import Keep
from ast_xform.specialise.merging import same
from ast_xform.specialise.values import Ref, Rows

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _count(rows: Any) -> Any:
    if not isinstance(rows, Rows):
        return None
    return _count(rows.array[0]) if rows.kind == "tuples" else rows.count


def _growth(before: Any, after: Any) -> int:
    """How many items a list has certainly gained, or zero if that is not a constant."""
    counts = _count(before), _count(after)
    if not all(isinstance(count, Var) for count in counts):
        return 0
    old, new = (getattr(numeric(typed(count)), "size", None) for count in counts)
    is_known = old and new and old.symbol and old.symbol == new.symbol
    return max(new.offset - old.offset, 0) if old and new and is_known else 0


class Filling:
    """Watches a loop's body, and can then emit the loop again with its lists' rows reserved."""

    def __init__(self, s: Specialiser, body: Callable[[Any], Any]) -> None:
        self.s, self.body = s, body
        self.rates: dict[Ref, int] = {}  # the items that an iteration adds to each list

    def watched(self, item: Any) -> Any:
        s = self.s
        heads = {ref: rows for ref, rows in s.state.items() if isinstance(rows, Rows)}
        stop = self.body(item)
        found = {ref: _growth(rows, s.state.get(ref)) for ref, rows in heads.items()}
        self.rates = {ref: rate for ref, rate in found.items() if rate and stop is False}
        return stop

    def emit(self, span: Span, item: Callable[[Var], Any], keep: Keep, runs: bool) -> None:
        """`span` has the positions of the items."""
        s, state = self.s, self.s.state
        trips = s.call(op.sub, span.stop, span.start)
        firsts = {ref: lists.length(s, state[ref]) for ref in self.rates}

        def count(ref: Ref, done: Any) -> Any:
            return s.call(op.add, s.call(op.mul, done, self.rates[ref]), firsts[ref])

        final = {ref: lists.with_room(s, state[ref], count(ref, trips)) for ref in self.rates}
        final = {ref: lists.with_count(s, rows, count(ref, trips)) for ref, rows in final.items()}
        s.state |= final

        def iteration(position: Var) -> bool:
            done, outer, ends = s.call(op.sub, position, span.start), s.room, {}
            s.room = dict(outer)
            for ref, rows in final.items():
                s.state[ref] = lists.with_count(s, rows, first := count(ref, done))
                ends[ref] = s.call(op.add, first, self.rates[ref])
                s.room |= dict.fromkeys(lists.arrays(rows), ends[ref])
            try:
                stop = self.body(item(position))
            finally:
                s.room = outer
            for ref, rows in final.items():
                new, s.state[ref] = s.state[ref], rows
                is_full = _count(new) is not None and s.call(op.eq, _count(new), ends[ref]) is True
                if not (is_full and same(lists.with_count(s, new, _count(rows)), rows)):
                    raise NotStaticError("a list does not stay in the rows reserved for it")
            return stop

        s.count_loop(span, iteration, keep, runs)
