"""The state of one staged call: what it owns, what it has changed, and why it may fail."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ast_xform.errors import Origin, UnsupportedError
from ast_xform.frontend.origins import caller_origin, frame_origin, is_own_file
from ast_xform.staging.backend import Backend

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "<unbound>"})()
FOREIGN = -1  # the birth of whatever the call did not create
now = itertools.count().__next__


class Refusal(BaseException):
    """Carries an error past the user's handlers, to the outermost converted call."""

    def __init__(self, error: UnsupportedError) -> None:
        self.error = error


class Place:
    """Somewhere that holds a value: an attribute (a cell has one), or an item."""

    def __init__(self, holder: Any, key: Any, name: str, is_item: bool = False) -> None:
        self.holder, self.key, self.name, self.is_item = holder, key, name, is_item

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and self.key == other.key

    def get(self) -> Any:
        try:
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        except (KeyError, AttributeError, ValueError):  # the last is an empty cell's
            return MISSING

    def set(self, value: Any) -> None:
        if value is not MISSING:
            (type(self.holder).__setitem__ if self.is_item else setattr)(
                self.holder, self.key, value
            )
        elif self.get() is not MISSING:
            (type(self.holder).__delitem__ if self.is_item else delattr)(self.holder, self.key)


def variables(*functions: Any) -> dict[str, Place]:
    """The variables that some functions close over."""
    return {
        name: Place(cell, "cell_contents", name)
        for function in functions
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
    }


@dataclass(eq=False)
class Region:
    """Code that is traced once, however often it will run: a branch, or the body of a loop."""

    parent: Region | None
    reached: Any  # a traced truth, or None for always; batching runs code that is not reached
    can_unroll: bool  # a refusal in here makes a loop around it run in Python instead
    start: int = field(default_factory=now)
    before: dict[Place, Any] = field(default_factory=dict)  # the old value of each place written
    linked: list[Any] = field(default_factory=list)  # buffers that were given partners

    @property
    def depth(self) -> int:
        return 1 + (self.parent.depth if self.parent else 0)


class Session:
    """Lasts from the outermost converted call until it returns."""

    def __init__(self, backend: Backend, recursive: bool) -> None:
        self.backend, self.recursive = backend, recursive
        self.start = now()
        self.region: Region | None = None
        self.refusal: Refusal | None = None  # kept, in case the user's code swallows it
        self.subject = "this array"  # what the statement in hand writes to
        self.operations = 0  # how many have been staged
        self.unrolled = 0  # iterations that could not be staged as a loop
        self.fault: Any = 0  # which of `failures` happens first when the graph runs, from 1
        self.failures: list[BaseException] = []
        self.handled: BaseException | None = None  # the last raised for a handler nearby
        self.escaped: dict[int, Any] = {}  # foreign objects that were changed
        self.merged: dict[int, tuple[Any, str]] = {}  # containers of uncertain identity
        self.frozen: list[Any] = []  # arrays that unconverted code can reach, and must not write
        self._births: dict[int, tuple[Any, int]] = {id(self): (self, self.start)}

    def own(self, new: Any) -> Any:
        """Note that an object has just been created."""
        self._births.setdefault(id(new), (new, now()))
        return new

    def close(self) -> None:
        self._births.clear()
        self.thaw(0)

    def thaw(self, count: int) -> None:
        """Make writable again all but the first `count` of the frozen arrays."""
        arrays, self.frozen[count:] = self.frozen[count:], []
        for array in sorted(arrays, key=lambda array: array.base is not None):  # owners first
            array.flags.writeable = True

    def birth(self, holder: Any) -> int:
        return self._births.get(id(holder), (None, FOREIGN))[1]

    def predates_region(self, holder: Any) -> bool:
        return self.region is not None and self.birth(holder) < self.region.start

    def effect(self, what: str) -> None:
        """Allow something that Python can see, unless it would happen once in place of many."""
        if self.region is not None:
            refuse(
                f"{what} is a Python side effect under a traced condition or loop",
                "It would happen once, while tracing. Keep the value in a local variable or a "
                "local array, and act on it afterwards.",
            )

    def changing(self, holder: Any, what: str) -> None:
        """Allow a change to an object that cannot be undone. In `what`, "{}" is its name."""
        if what.endswith("{}") and (id(holder) in self.merged or self.predates_region(holder)):
            what = what.format(name_of(holder))
        if id(holder) in self.merged:
            name = self.merged[id(holder)][1]
            refuse(
                f"{what} changes an object that `{name}` may or may not be, after a traced "
                "condition or loop",
                "Build a new one instead.",
            )
        if self.predates_region(holder):
            self.effect(what)
        if self.birth(holder) == FOREIGN:
            self.escaped[id(holder)] = holder

    def journal(self, place: Place, birth: int | None = None) -> None:
        """Allow a write to a place, and remember its value if a region must undo it."""
        if birth is None:
            birth = self.birth(place.holder)
            if birth == FOREIGN or id(place.holder) in self.merged:
                self.changing(place.holder, f"assigning to `{place.name}`")
        if self.region is not None and birth < self.region.start:
            self.region.before.setdefault(place, place.get())

    def call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stage a NumPy function on the framework's arrays, with no adjustment."""
        counterpart = self.backend.function(fn)
        if counterpart is None:
            refuse(f"{type(self.backend).__name__} has no equivalent of numpy.{fn.__name__}")
        return counterpart(*args, **kwargs)

    def constant(self, value: Any, dtype: Any = None) -> Any:
        array = np.array(value, dtype)
        return self.backend.asarray(array, self.backend.dtype(array.dtype))

    def both(self, first: Any, second: Any) -> Any:
        return second if first is None else self.call(np.logical_and, first, second)

    @property
    def reached(self) -> Any:
        return self.region.reached if self.region else None

    def check(self, bad: Any, kind: type[Exception], message: str) -> None:
        """Raise if `bad` holds: now if that is known, or else when the graph runs."""
        known = self.backend.known(bad)
        if known is None:
            self.fail(bad, kind(f"{message}\n{here().show()}"))
        elif known:
            raise kind(message)

    def fail(self, bad: Any, error: BaseException) -> None:
        self.failures.append(error)
        code = self.constant(len(self.failures), int)
        earlier = self.constant(self.fault) if type(self.fault) is int else self.fault
        first = self.both(bad, self.call(np.equal, earlier, self.constant(0)))
        self.journal(Place(self, "fault", "the first failure"))
        self.fault = self.call(np.where, first, code, earlier)

    def report_faults(self) -> None:
        if type(self.fault) is not int:
            self.backend.fail(functools.partial(_raise_failure, self.failures), self.fault)


def _raise_failure(failures: list[BaseException], code: Any) -> None:
    if code:
        raise failures[int(code) - 1].with_traceback(None)


class _Running(threading.local):
    session: Any = None  # a Session, or None in code that no converted call is running


running = _Running()


@contextlib.contextmanager
def entered(session: Session | None) -> Iterator[None]:
    previous, running.session = running.session, session
    try:
        yield
    finally:
        running.session = previous


def here() -> Origin:
    """The user's line that is being staged."""
    return caller_origin(
        ("numpy", "scipy", *(running.session.backend.modules if running.session else ()))
    )


def name_of(value: Any) -> str:
    """A variable that holds the value in the converted code that is running, for an error."""
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.startswith("<ast_xform"):
        frame = frame.f_back
    visible = (*frame.f_locals.items(), *frame.f_globals.items()) if frame else ()
    names = (f"`{name}`" for name, held in visible if held is value)
    return next(names, f"a {type(value).__name__}")


def refuse(cause: str, advice: str = "", origin: Origin | None = None) -> NoReturn:
    error = UnsupportedError(cause, origin or here(), advice)
    if running.session is None:
        raise error
    running.session.refusal = Refusal(error)
    raise running.session.refusal


def raised_at(error: BaseException) -> Origin:
    """The innermost converted line of the user's that an exception has passed through."""
    origin, entry = None, error.__traceback__
    while entry is not None:
        found = frame_origin(entry.tb_frame, entry.tb_lasti)
        origin = found if found and not is_own_file(found.file) else origin
        entry = entry.tb_next
    return origin or here()


def refuse_error(error: BaseException, context: str) -> NoReturn:
    """Refuse because of an exception that the unconverted function might not have raised."""
    summary = str(error).strip().partition("\n")[0]
    refuse(f"{context}: {type(error).__name__}: {summary}", origin=raised_at(error))
