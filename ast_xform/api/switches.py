"""What keeps a split function from being slower than the plain one where it gains nothing."""

from __future__ import annotations

import statistics
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ast_xform.api.sessions import Session

_MOST_IDLE = 48  # calls in a row that lead to no native code
_WARMING, _TURN = 24, 33  # iterations before the timing starts, and before the plain body's turn
_CHECKS = _TURN + 1, _TURN + 3, _TURN + 12
_LONGEST_RACED = 100e-6  # seconds; a longer iteration is not troubled by what the split adds
_CLEAR_GAIN, _PLAIN_DEFEAT = 1.3, 4


class Site:
    """A call from a statement that runs in Python. It sleeps if it leads to no native code."""

    def __init__(self, session: Session) -> None:
        self.session, self.awake = session, True
        self._idle, self._patience, self._runs_seen = 0, _MOST_IDLE, 0

    def enter(self, callee: Any) -> Any:
        session = self.session
        entered = session.enter(callee)
        if entered is not callee and session.native_runs != self._runs_seen:
            self._idle, self._patience = 0, _MOST_IDLE
            self._runs_seen = session.native_runs
            return entered
        self._idle += 1
        if self._idle >= self._patience:
            self._idle, self._patience = 0, max(1, self._patience // 2)
            session.put_to_sleep(self, for_long=False)
        return entered


class Gate:
    """Chooses between a Python loop's split body and its plain one, by timing a few iterations.

    Only a run can tell whether a `while` loop or a callee does enough to pay for a native call.
    """

    def __init__(self, session: Session) -> None:
        self.session, self.awake = session, True
        self._is_won = False
        self._starts: list[float] = []  # of the iterations so far: warming, split, then plain

    def splits(self) -> bool:
        if self._is_won:
            return True
        self._starts.append(time.perf_counter())
        if (count := len(self._starts)) in _CHECKS:
            self._judge(count)
        return count <= _TURN or self._is_won

    def _judge(self, count: int) -> None:
        split = statistics.median(_periods(self._starts[_WARMING : _TURN + 1]))
        plain = _periods(self._starts[_TURN:])
        if not plain:
            self._is_won = split > _LONGEST_RACED
        elif count < _CHECKS[-1]:
            self._is_won = min(plain) > _PLAIN_DEFEAT * split
        else:
            self._is_won = statistics.median(plain) > _CLEAR_GAIN * split
            if not self._is_won:
                del self._starts[_WARMING - 4 :]  # the next call needs little warming
                self.session.put_to_sleep(self, for_long=False)


def _periods(starts: list[float]) -> list[float]:
    return [end - start for start, end in zip(starts, starts[1:])]
