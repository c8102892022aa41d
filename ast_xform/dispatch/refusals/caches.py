"""Hand-written caches, which take equal values for the same input.

`if x == self.last: return self.result` differs from a special case in that the same code assigns
`self.last`. When an active value matches such a key, all that the code remembers is put in doubt.
The doubt is lifted if the key turns out to have the same derivative as the value.
"""

from __future__ import annotations

import collections
import math
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ast_xform.dispatch.operations.builtins import HANDLERS, Handler, handles
from ast_xform.dispatch.operations.objects import Named
from ast_xform.dispatch.operations.operators import OPERATORS, by_record
from ast_xform.dispatch.owners import is_own
from ast_xform.dispatch.refusals.remembered import Location, locations
from ast_xform.dispatch.tape.boxes import (
    NUMBERS,
    Box,
    Run,
    bare,
    call,
    found_equal,
    is_inexact,
    state,
)
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss, Lost
from ast_xform.dispatch.tape.places import Place
from ast_xform.dispatch.tape.trees import remake_tuple

_DEPTH = 3  # of the containers and objects that an entry is looked for in
_SAME_SLOPE = 1e-4  # loose, as the last two values of an iteration that has converged also match
_CAUSE = "a cache is hit by an active value, so its entry may have come from another input"
_ADVICE = "Clear the cache or bypass it when differentiating, or give its function a rule."


class Match:
    """The step at which a value equalled a key. A forward sweep compares their tangents."""

    def __init__(self, value: Any, key: Any) -> None:
        self.places, self.loss = (value, key), Loss(_CAUSE, _ADVICE)
        self.is_open = all(isinstance(place, Place) for place in self.places)
        self.differs = not self.is_open

    def clear(self) -> None:
        """It holds no derivative."""

    def forward(self, run: Run) -> None:
        if self.is_open:
            a, b = [0 if (d := place.read(run)) is None else bare(d) for place in self.places]
            self.differs |= np.max(np.abs(a - b)) > _SAME_SLOPE * np.max(np.abs(a))

    def backward(self, run: Run) -> None:
        """The values in doubt refuse for themselves."""


class _Doubt(Lost):
    def __init__(self, place: Place, match: Match) -> None:
        super().__init__(place, match.loss)
        self.match = match

    def backward(self, run: Run) -> None:
        if self.match.differs:
            super().backward(run)


def _levels() -> list[Level]:
    """The running levels, outermost first."""
    found, level = [], state.level
    while level is not None:
        found.append(level)
        level = level.outer
    return found[::-1]


def _place(level: Level, value: Any) -> Any:
    while type(value) is Box:
        if value.level is level:
            return value.place
        value = value.value
    return level.place_of(value) if type(value) is np.ndarray else None


def _parts(value: Any) -> Any:
    """The mutable container of a value's parts, or its items if it is a tuple."""
    if type(value) is Box or callable(value) or isinstance(value, types.ModuleType):
        return ()
    if isinstance(value, (tuple, list, dict, collections.deque)):
        return value
    return getattr(value, "__dict__", ())


def _within(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    yield value
    parts = _parts(value) if depth and type(value) not in NUMBERS else ()
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _within(part, depth - 1)


def _doubted(level: Level, match: Match, value: Any, depth: int = _DEPTH) -> Any:
    """The value with its floats in doubt. Arrays and mutable containers are marked in place."""
    if is_inexact(bare(value)):
        if type(value) is np.ndarray:
            level.buffer_of(value)
        elif _place(level, value) is None:
            if type(value) is Box and value.level in _levels()[_levels().index(level) :]:
                return Box(_doubted(level, match, value.value), value.level, value.place)
            value = level.activate(value)[0]
        if isinstance(place := _place(level, value), Place):
            level.tape.append(_Doubt(place, match))
        return value
    parts = _parts(value) if depth else ()
    if isinstance(parts, tuple):
        items = [_doubted(level, match, part, depth - 1) for part in parts]
        return remake_tuple(value, items) if items else value
    level.hold(parts)
    for key, part in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        if (new := _doubted(level, match, part, depth - 1)) is not part:
            parts[key] = new
    return value


def _doubt(value: Any, key: Any, kept: list[Location], entries: Any = ()) -> None:
    """Mark what is kept at some locations, and under some `(table, key)` pairs."""
    for level in _levels():
        places = _place(level, value), _place(level, key)
        if places[0] is places[1]:
            continue
        match = Match(*places)
        if match.is_open and not np.array_equal(bare(value), bare(key)):
            continue  # an iteration has converged
        level.tape.append(match)
        level.lossy = True
        level.has_open_matches |= match.is_open
        for location in kept:
            if (new := _doubted(level, match, old := location.read())) is not old:
                holder, name = location
                is_class = isinstance(holder, type)
                (setattr if is_class else object.__setattr__)(holder, name, new)
                is_named = name in getattr(holder, "__dict__", ())
                level.hold(Named(holder, name) if is_named else holder)
        for table, entry in entries:
            table[entry] = _doubted(level, match, table[entry])
            level.hold(table)


def _callers() -> Iterator[types.FrameType]:
    """The code that compares, and the code that it may be doing so for."""
    frame: Any = sys._getframe(1)
    for _ in range(2):
        while frame and is_own(frame.f_globals):
            frame = frame.f_back
        if frame:
            yield frame
            frame = frame.f_back


@handles(found_equal)
def _found_equal(a: Any, b: Any) -> None:
    level = state.level
    if level is None or a is b or int in (type(a), type(b)):
        return
    for frame in _callers():
        if any(item is a or item is b for item in frame.f_code.co_consts):
            return
        kept = locations(level, frame)
        for part in (part for location in kept for part in _within(location.read())):
            if part is a or part is b:
                return _doubt(b if part is a else a, part, kept)
            for value, key in ((a, b), (b, a)):
                if _is_old_element(key, part):
                    return _doubt(value, key, kept)


def _is_old_element(key: Any, part: Any) -> bool:
    """Whether a constant may have been read from an array, which gives a new scalar each time."""
    return type(part) is np.ndarray and type(key) is part.dtype.type and key in part


def _are_close(a: Any, b: Any) -> bool:
    a, b = bare(a), bare(b)
    if type(a) in NUMBERS and type(b) in NUMBERS:
        return abs(a - b) <= 1e-8 + 1e-5 * abs(b)
    a, b = [[bare(v) for v in x] if type(x) in (list, tuple) else x for x in (a, b)]
    for x in (a, b):
        is_vector = type(x) is list and NUMBERS.issuperset(map(type, x))
        if not (is_vector or is_inexact(x)):
            return False
    return np.size(a) > 0 and np.shape(a) == np.shape(b) and np.allclose(a, b, equal_nan=True)


def _comparing(compare: Handler) -> Handler:
    def compared(*args: Any, **kwargs: Any) -> Any:
        if (level := state.level) is not None and len(args) > 1:
            a, b = args[:2]
            remembers = (level.follows(a) or level.follows(b)) and type(b) is not int
            if remembers and any(locations(level, f) for f in _callers()) and _are_close(a, b):
                _found_equal(a, b)
        return compare(*args, **kwargs)

    return compared


def _known(fn: Any) -> Handler:
    return lambda *args, **kwargs: by_record(fn)(*args, **kwargs)  # records load on first use


_fn: Any
for _fn in (np.array_equal, np.array_equiv, np.allclose, np.isclose, np.equal, np.not_equal):
    handles(_fn)(_comparing(_known(_fn)))
handles(math.isclose)(_comparing(_known(math.isclose)))
compared_difference = _comparing(OPERATORS["sub"])


def _inputs(names: tuple[str, ...]) -> list[Any]:
    """The floats and arrays in these variables of the code that called a hook."""
    local = sys._getframe(2).f_locals
    parts = [part for name in names for part in _within(local.get(name))]
    return [part for part in parts if is_inexact(bare(part))]


def memorised(entry: Any, sources: tuple[str, ...]) -> Any:
    """An entry that is computed from these variables, and stored under a key rounded from them."""
    if (level := state.level) is not None:
        inputs = [call(np.copy, v) if type(v) is np.ndarray else v for v in _inputs(sources)]
        level.memos[memorised, id(entry)] = entry, inputs
    return entry


def recalled(entry: Any, sources: tuple[str, ...]) -> Any:
    """Such an entry, as it is read back."""
    levels, inputs = _levels(), _inputs(sources)
    if not levels or entry is None or not any(map(levels[-1].follows, inputs)):
        return entry
    made = levels[-1].memos.get((memorised, id(entry)))
    if made is None and any(map(levels[-1].follows, _within(entry))):
        return entry  # it was made in this call, by other code
    keys = made[1] if made and len(made[1]) == len(inputs) else [None] * len(inputs)
    holder = types.SimpleNamespace(entry=entry)
    for value, key in zip(inputs, keys):
        _doubt(value, key, [Location(holder, "entry")])
    if made is None:  # or an array that is now in doubt would pass for a new one
        levels[-1].memos[memorised, id(entry)] = entry, []
    return holder.entry


def _rounding(rounds: Handler) -> Handler:
    """A value that is rounded to some decimals, by code that remembers, may be meant as a key."""

    def rounded(*args: Any, **kwargs: Any) -> Any:
        result, level = rounds(*args, **kwargs), state.level
        has_decimals = len(args) + len(kwargs) > 1 and is_inexact(result)
        if level is not None and has_decimals and args and level.follows(args[0]):
            for frame in _callers():
                if kept := locations(level, frame):
                    _look_for_key(level, args[0], result, kept)
        return result

    return rounded


def _look_for_key(level: Level, value: Any, rounded: Any, kept: list[Location]) -> None:
    spellings = [np.asarray(rounded).tobytes(), tuple(np.ravel(rounded).tolist())]
    spellings += spellings[1][:1] if np.ndim(rounded) == 0 else []

    def is_key(part: Any) -> bool:
        if type(part) is np.ndarray:
            return part.tobytes() == spellings[0]
        if type(part) is tuple and any(map(is_key, part)):
            return True
        is_plain = type(part) is tuple and NUMBERS.issuperset(map(type, part))
        return (is_plain or type(part) in (bytes, float, np.float64)) and any(
            isinstance(part, type(spelling)) and part == spelling for spelling in spellings
        )

    held = [location.read() for location in kept]
    entries = [(t, key) for t in held if isinstance(t, dict) for key in t if is_key(key)]
    is_kept = any(is_key(part) for item in held for part in _within(item))
    memo = (_look_for_key, spellings[0])
    if entries or is_kept:
        others = [location for location, item in zip(kept, held) if not is_key(item)]
        _doubt(value, level.memos.get(memo), [] if entries else others, entries)
    else:
        level.memos[memo] = call(np.copy, value) if type(value) is np.ndarray else value


handles(round)(_rounding(HANDLERS[id(round)]))
for _fn in (np.round, np.around):
    handles(_fn)(_rounding(_known(_fn)))
