"""Mutable arrays, with NumPy's views and aliasing, on top of a framework's immutable ones.

A write replaces the contents of a buffer, and a view reads its buffer each time that it is used. So
every alias sees the write, whichever function or container holds it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol, TypeAlias

import numpy as np

from ast_xform.dispatch.tape.trees import children, remake_tuple
from ast_xform.errors import Origin
from ast_xform.staging.session import Place, here, now, refuse, refuse_error, running

Kind: TypeAlias = Literal["array", "scalar", "number"]  # NumPy's two, and Python's numbers
NUMBERS = frozenset({bool, int, float, complex})
_NUMBER_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@dataclass(frozen=True)
class Stale:
    """The contents of a buffer that a write may or may not have reached."""

    subject: str
    origin: Origin

    def refuse(self) -> NoReturn:
        refuse(
            f"{self.subject} is written on line {self.origin.line}, and whether it shares memory "
            "with an array that is read here is not known while tracing",
            "Give one of the two its own memory with .copy().",
        )


class Buffer:
    """A block of memory. It holds a NumPy array until something traced is written to it."""

    def __init__(self, contents: Any, foreign: bool = False) -> None:
        self.contents = contents
        self.foreign = foreign  # it may have aliases that no write can reach
        self.partners: set[Buffer] = set()  # buffers that may or may not be the same memory
        self.birth = now()

    def may_share(self, other: Buffer) -> bool:
        return self is other or self in other.partners or other in self.partners

    def link(self, other: Buffer) -> None:
        self.partners.add(other)
        other.partners.add(self)
        if region := running.session.region:
            region.linked.append(other)

    def shadow(self, other: Buffer) -> None:
        """Take on the aliases of a buffer that this one may be a view of."""
        self.foreign |= other.foreign
        for partner in [other, *other.partners]:
            if partner is not self:
                self.link(partner)

    def store(self, contents: Any) -> None:
        session = running.session
        session.journal(Place(self, "contents", "an array"), self.birth)
        self.contents = contents

    def open_for_writing(self) -> None:
        session = running.session
        if self.foreign or self.birth < session.start:
            refuse_write()
        if self.partners:
            stale = Stale(session.subject, here())
            for partner in self.partners:
                partner.store(stale)


def refuse_write() -> NoReturn:
    refuse(
        f"{running.session.subject} is written to, but it may be memory from outside the converted "
        "call, whose other aliases cannot be updated",
        "Write to a .copy() of it and return that, or convert the function that creates it.",
    )


class Unsized:
    """An array whose length only the graph knows, so that it cannot be passed on as one."""

    birth: int

    def refuse(self) -> NoReturn:
        raise NotImplementedError


class Step(Protocol):
    """How a view is taken from an array."""

    @property
    def is_traced(self) -> bool: ...

    def read(self, whole: Any) -> Any: ...

    def write(self, whole: Any, part: Any) -> Any: ...


class Staged:
    """What converted code holds in place of an array or a traced number. `methods` completes it."""

    __slots__ = (
        "birth",
        "bounds",
        "buffer",
        "dtype",
        "is_packed",
        "kind",
        "line",
        "shape",
        "steps",
    )

    def __init__(
        self, buffer: Buffer, like: Any, kind: Kind = "array", steps: tuple[Step, ...] = ()
    ) -> None:
        self.buffer, self.steps, self.kind = buffer, steps, kind
        self.shape: tuple[int, ...] = tuple(like.shape)
        self.dtype: np.dtype[Any] = like.dtype
        self.is_packed = not steps and len(self.shape) <= 1  # known to be C-contiguous
        self.bounds: tuple[int, int] | None = None  # of an integer, both included
        self.line: tuple[Staged, int, int] | None = None  # it is `integer * slope + offset`
        self.birth = now()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees: the type that the unconverted function would have here.

        The framework sees the truth, so that its operators defer to the reflected ones.
        """
        asker = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
        if running.session is not None and asker in running.session.backend.modules:
            return Staged
        if self.kind == "number":
            return _NUMBER_TYPES[self.dtype.kind]
        return np.ndarray if self.kind == "array" else self.dtype.type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_traced(self) -> bool:
        concrete = type(self.buffer.contents) is np.ndarray
        return not concrete or any(step.is_traced for step in self.steps)

    def read(self, contents: Any = None) -> Any:
        """The NumPy array or the framework's that this is now, or would be with those contents."""
        value = self.buffer.contents if contents is None else contents
        if type(value) is Stale:
            value.refuse()
        for step in self.steps:
            value = step.read(value)
        return value

    def write(self, update: Callable[[Any], Any]) -> None:
        """Replace the traced array that this is with `update` of it."""

        def through(whole: Any, steps: tuple[Step, ...]) -> Any:
            if not steps:
                return update(whole)
            return steps[0].write(whole, through(steps[0].read(whole), steps[1:]))

        buffer = self.buffer
        if type(buffer.contents) is Stale:
            buffer.contents.refuse()
        buffer.open_for_writing()
        buffer.store(through(lift(buffer.contents), self.steps))
        running.session.operations += 1

    def writable(self) -> Any:
        """The NumPy array that this is, to be changed in place."""
        buffer, region = self.buffer, running.session.region
        self.read()
        buffer.open_for_writing()
        if region is not None and buffer.birth < region.start:
            buffer.store(buffer.contents.copy("K"))
        return self.read()


def staged(value: Any, kind: Kind | None = None, foreign: bool = False) -> Staged:
    """An array of the framework's or of NumPy's, in a buffer of its own."""
    session = running.session
    if type(value) is not np.ndarray:
        session.operations += 1
    new = Staged(Buffer(value, foreign), value, kind or kind_of(value))
    new.is_packed |= type(value) is np.ndarray and value.flags.c_contiguous
    return new


def adopted(value: Any) -> Any:
    """An array from outside as a `Staged` that cannot be written; anything else as it is."""
    if type(value) is Staged or not (is_plain_array(value) or is_traced(value)):
        return value
    new = staged(value, foreign=True)
    new.is_packed |= type(value) is not np.ndarray
    return new


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in _NUMBER_TYPES


def is_traced(value: Any) -> bool:
    if type(value) is Staged:
        return value.is_traced
    session = running.session
    return type(value) not in NUMBERS and session is not None and session.backend.is_traced(value)


def kind_of(value: Any) -> Kind:
    if type(value) is Staged:
        return value.kind
    if type(value) in NUMBERS:
        return "number"
    if type(value) is np.ndarray or value.shape:
        return "array"
    return "number" if is_traced(value) and running.session.backend.is_weak(value) else "scalar"


def dtype_of(value: Any) -> np.dtype[Any]:
    return np.dtype(type(value)) if type(value) in NUMBERS else value.dtype


def read(value: Any) -> Any:
    return value.read() if type(value) is Staged else value


def lift(value: Any, dtype: Any = None, is_number: bool | None = None) -> Any:
    """A number or an array as the framework's, in the dtype that NumPy would use."""
    backend = running.session.backend
    wanted = dtype_of(value) if dtype is None else np.dtype(dtype)
    held = backend.dtype(wanted)
    if is_number is None:
        is_number = dtype is None and kind_of(value) == "number"
    if held != wanted and wanted.kind in "fc" and not (is_number or backend.narrows):
        cause = f"NumPy computes this in {wanted}, but the framework would use {held}"
        refuse(cause, backend.widening_advice)
    value = read(value)
    if is_number and type(value) is float and held.kind == "f" and not backend.narrows:
        limits = np.finfo(held)
        is_beyond = 0 < abs(value) < float(limits.tiny) or float(limits.max) < abs(value) < math.inf
        if is_beyond and held != np.float64:
            refuse(f"{value} is outside the range of {held}", backend.widening_advice)
    if not backend.is_traced(value):
        try:
            value = np.array(value, wanted)  # a copy, because the original may change later
        except OverflowError as error:
            refuse_error(error, f"a number here does not fit in {wanted}")
        if held != wanted and wanted.kind in "iu" and np.any(value.astype(held) != value):
            refuse(f"an integer here does not fit in {held}", backend.widening_advice)
    return backend.asarray(value, held)


def dummy(value: Any) -> Any:
    """Ones of the same type and shape, which take no memory."""
    kind, one = kind_of(value), np.ones((), value.dtype)
    if kind == "array":
        return np.broadcast_to(one, value.shape)
    return one.item() if kind == "number" else one[()]


def mapped(fn: Callable[[Any], Any], value: Any) -> Any:
    """Apply `fn` through tuples, lists and dicts. Those in which nothing changes are kept."""
    if type(value) is Staged or not isinstance(value, (tuple, list, dict)):
        return fn(value)
    parts = children(value) or {}
    items = [mapped(fn, part) for part in parts.values()]
    if all(new is old for new, old in zip(items, parts.values())):
        return value
    if isinstance(value, tuple):
        return remake_tuple(value, items)
    return items if isinstance(value, list) else dict(zip(parts, items))


def arrays_in(value: Any) -> list[Any]:
    """The arrays and traced numbers in some tuples, lists and dicts."""
    found, pending, seen = [], [value], set()
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind in NUMBERS or kind is str:
            continue
        if kind is Staged or kind is np.ndarray:
            found.append(item)
        elif isinstance(item, (tuple, list, dict)):
            if id(item) not in seen:
                seen.add(id(item))
                pending += item.values() if isinstance(item, dict) else item
        elif is_traced(item):
            found.append(item)
    return found


def holds_traced(value: Any) -> bool:
    return any(map(is_traced, arrays_in(value)))


def concrete(value: Any, need: str) -> Any:
    """A value that Python needs now."""
    value = read(value)
    if is_traced(value) and (value := running.session.backend.known(value)) is None:
        refuse(
            f"{need} needs the value of something that is traced",
            "Compute it from shapes and Python values, or make the argument behind it static.",
        )
    return value
