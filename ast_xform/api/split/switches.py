"""What keeps a split function from being slower than the plain one where it gains nothing."""

from __future__ import annotations

import itertools
import math
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.api.split.work import items_of

if TYPE_CHECKING:
    from ast_xform.api.split.sessions import Session, Version
    from ast_xform.core.form import Block

_MOST_IDLE = 48  # calls in a row that lead to no native code
_WARMING, _TRIAL = 24, 40  # iterations before a gate starts to count, and before it decides
_FIRST_REST = 256
_MOST_ITEMS = 8  # of a container whose items count towards its scale


def scale(value: Any, depth: int = 2) -> Any:
    """Equal for arguments that should make about as much work. What is hidden equals nothing."""
    kind = type(value)
    if kind is float or kind is np.float64:
        return math.frexp(value)[1] >> 2
    if kind is int:
        return value.bit_length()
    if kind is np.ndarray:
        return value.size.bit_length()
    if kind is str:
        return value[:_MOST_ITEMS], len(value).bit_length()
    if kind is bool or value is None:
        return value
    if kind is types.FunctionType:
        return value.__code__
    if not depth or (items := items_of(value)) is None:
        return object()
    inner = [scale(item, depth - 1) for item in itertools.islice(items, _MOST_ITEMS)]
    return len(items).bit_length(), *inner


class Site:
    """A call from a statement that runs in Python. It sleeps if it leads to no native code."""

    def __init__(self, session: Session) -> None:
        self.session, self.awake, session.has_idlers = session, True, True
        self.callees: set[Version | None] = set()  # None is a function that `jit` compiles whole
        self._idle, self._patience, self._gains_seen = 0, _MOST_IDLE, 0

    def enter(self, callee: Any) -> Any:
        session = self.session
        entered = session.enter(callee, self.callees)
        if entered is not callee and session.gains != self._gains_seen:
            self._idle, self._patience = 0, _MOST_IDLE
            self._gains_seen = session.gains
            return entered
        self._idle += 1
        if self._idle >= self._patience:
            self._idle, self._patience = 0, max(1, self._patience // 2)
            session.put_to_sleep(self, for_long=False)
        return entered


class Gate:
    """Has a Python loop run its plain body if some iterations in a row lead to no native code.

    If the body `may_grow`, that is only for a while. Gates count and never read a clock, because
    the two bodies may round differently.
    """

    def __init__(self, session: Session, version: Version, body: Block, may_grow: bool) -> None:
        self.session, self.version, self.body = session, version, body
        self.may_grow, self.awake = may_grow, True
        self.splits: Callable[[], bool] = self._try  # asked at the start of each iteration
        self._count = self._gains_seen = 0
        self._call, self._rest = 0, _FIRST_REST

    def _try(self) -> bool:
        session = self.session
        if self._call != session.calls:  # its inputs may be of quite another size
            self._call, self._count, self._rest = session.calls, 0, _FIRST_REST
        self._count += 1
        if self._count == _WARMING:
            self._gains_seen = session.gains
        elif self._count >= _TRIAL:
            self._count = 0
            if session.gains != self._gains_seen:
                self._settle(True, _FIRST_REST)
            else:
                self._give_way()
        return True

    def _give_way(self) -> None:
        if not self.may_grow:
            self.session.put_to_sleep(self, for_long=False)
            self.version.leave_whole(self.body)
            return
        self._settle(False, self._rest)
        self._rest *= 4

    def _settle(self, splits: bool, count: int) -> None:
        """Keep to one body for so many iterations, or until the next call."""
        end = iter(lambda: self._return(wakes=not splits), None)
        self.splits = itertools.chain(itertools.repeat(splits, count), end).__next__
        self.session.resting.add(self)

    def _return(self, wakes: bool) -> bool:
        if wakes:
            self.session.wake()
        self.end_rest()
        return True

    def end_rest(self) -> None:
        self.splits = self._try
