"""Iterables whose items can be taken at a traced position, so that loops over them are staged."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ast_xform.staging.extremes import extreme
from ast_xform.staging.session import refuse, running
from ast_xform.staging.values import Staged, adopted, is_plain_array, is_traced


class Indexed:
    """An iterator over `item(0)`, `item(1)`, ... Its length may be traced."""

    def __init__(
        self, length: Any, item: Callable[[Any], Any], sources: Sequence[Indexed] = ()
    ) -> None:
        self.length, self.item, self.sources = length, item, sources
        self.position, self.is_lost = 0, False

    def advance_to(self, position: int | None) -> None:
        """None is a position that only the graph knows."""
        self.position, self.is_lost = position or 0, position is None
        for source in self.sources:
            source.advance_to(position)

    def __iter__(self) -> Indexed:
        if self.is_lost:
            refuse("a traced value decides how much of this iterator an earlier loop has used")
        return self

    def __next__(self) -> Any:
        iter(self)
        if is_traced(self.length):
            refuse(
                "a traced number of items can only be the subject of a `for` statement",
                "Write the loop out, accumulating into a variable or an array of fixed shape.",
            )
        if self.position >= self.length:
            raise StopIteration
        self.advance_to(self.position + 1)
        return self.item(self.position - 1)


class TracedRange:
    """A `range` with a traced bound."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def __iter__(self) -> Indexed:
        length = extreme(max, 0, -((self.start - self.stop) // self.step))
        return Indexed(length, functools.partial(_term, self.start, self.step))


def _term(start: Any, step: Any, k: Any) -> Any:
    scaled = k if type(step) is int and step == 1 else step * k
    return scaled if type(start) is int and start == 0 else start + scaled


def indexed(iterable: Any) -> Indexed | None:
    kind = type(iterable)
    if kind is range:
        if abs(iterable.stop - iterable.start) >= 2**62:
            return None
        return Indexed(len(iterable), functools.partial(_term, iterable.start, iterable.step))
    if kind is Indexed or kind is TracedRange:
        return iter(iterable)
    if kind is Staged or is_traced(iterable):
        return Indexed(len(array := adopted(iterable)), array.__getitem__)
    if is_plain_array(iterable):
        return Indexed(
            len(iterable), lambda k: (adopted(iterable) if is_traced(k) else iterable)[k]
        )
    return None


def _all_indexed(iterables: Any) -> list[Indexed] | None:
    """Iterators that have been started, or that occur twice, are left to Python."""
    found = [indexed(iterable) for iterable in iterables]
    if not found or any(source is None or source.position for source in found):
        return None
    return found if len({id(source) for source in found}) == len(found) else None  # type: ignore[return-value]


def _derived(length: Any, item: Callable[[Any], Any], sources: list[Indexed]) -> Indexed:
    return running.session.own(Indexed(length, item, sources))


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if (sources := _all_indexed([iterable])) is None:
        return running.session.own(enumerate(iterable, start))
    (source,) = sources
    return _derived(source.length, lambda k: (_term(start, 1, k), source.item(k)), sources)


def zip_(*iterables: Any, strict: bool = False) -> Any:
    sources = _all_indexed(iterables)
    lengths = [source.length for source in sources or ()]
    if sources is None or (strict and (any(map(is_traced, lengths)) or len(set(lengths)) > 1)):
        return running.session.own(zip(*iterables, strict=strict))
    return _derived(extreme(min, lengths), lambda k: tuple(s.item(k) for s in sources), sources)


def reversed_(sequence: Any) -> Any:
    if type(sequence) is Indexed or (source := indexed(sequence)) is None:
        return running.session.own(reversed(sequence))
    return _derived(source.length, lambda k: source.item(source.length - 1 - k), [])
