"""What keeps a split function from being slower than the plain one where it gains nothing."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ast_xform.api.sessions import Session, Version
    from ast_xform.core.form import Block

_MOST_IDLE = 48  # calls in a row that lead to no native code
_WARMING, _TURN = 24, 33  # iterations before the timing starts, and before the plain body's turn
_CHECKS = _TURN + 1, _TURN + 3, _TURN + 12
_FIRST_REST = 256
_LONGEST_RACED = 100e-6  # seconds; a longer iteration is not troubled by what the split adds
_CLEAR_GAIN, _PLAIN_DEFEAT = 1.3, 4


class Site:
    """A call from a statement that runs in Python. It sleeps if it leads to no native code."""

    def __init__(self, session: Session) -> None:
        self.session, self.awake = session, True
        self._idle, self._patience, self._gains_seen = 0, _MOST_IDLE, 0

    def enter(self, callee: Any) -> Any:
        session = self.session
        entered = session.enter(callee)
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
    """Chooses between a Python loop's split body and its plain one, by timing a few iterations.

    Only a run can tell whether a `while` loop or a callee does enough to pay for a native call.
    If the body `may_grow`, the plain one is chosen only for a while.
    """

    def __init__(self, session: Session, version: Version, body: Block, may_grow: bool) -> None:
        self.session, self.version, self.body = session, version, body
        self.may_grow, self.awake = may_grow, True
        self.splits: Callable[[], bool] = self._race  # asked at the start of each iteration
        self._starts: list[float] = []  # of the iterations so far: warming, split, then plain
        self._call, self._rest = 0, _FIRST_REST

    def _race(self) -> bool:
        if self._call != self.session.calls:  # its inputs may be of quite another size
            self._call, self._starts, self._rest = self.session.calls, [], _FIRST_REST
        starts = self._starts
        starts.append(time.perf_counter())
        count = len(starts)
        if (count in _CHECKS or count > _CHECKS[-1]) and self._is_won(starts):
            self.splits = itertools.repeat(True).__next__
            return True
        if count >= _CHECKS[-1]:
            self._give_way()
        return count <= _TURN

    def _is_won(self, starts: list[float]) -> bool:
        split = statistics.median(_periods(starts[_WARMING : _TURN + 1]))
        if not (plain := _periods(starts[_TURN:])):
            return split > _LONGEST_RACED
        if len(starts) < _CHECKS[-1]:
            return min(plain) > _PLAIN_DEFEAT * split
        return statistics.median(plain) > _CLEAR_GAIN * split

    def _give_way(self) -> None:
        self._starts = []
        if not self.may_grow:
            self.session.put_to_sleep(self, for_long=False)
            self.version.leave_whole(self.body)
            return
        turns = itertools.chain(itertools.repeat(False, self._rest), iter(self._return, None))
        self.splits, self._rest = turns.__next__, 4 * self._rest
        self.session.resting.append(self)

    def _return(self) -> bool:
        self.session.wake()
        self.end_rest()
        return True

    def end_rest(self) -> None:
        self.splits = self._race


def _periods(starts: list[float]) -> list[float]:
    return [end - start for start, end in itertools.pairwise(starts)]
