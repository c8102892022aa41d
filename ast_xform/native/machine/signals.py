"""Letting Python handle signals, such as Ctrl-C, during a long loop.

Loops count their steps. Every so many steps the kernel reads the time, and a few times a second it
takes the GIL. Only the main thread sees a signal, so it passes the news to the pool's workers.
"""

from __future__ import annotations

import time

from numba.core import types

from ast_xform.native.loader.workers import BUSY, INTERRUPTED, POOL

from .arrays import python_api
from .control import add_attributes, address_of, either, give, subroutine, when
from .memory import as_pointer, stack_buffer
from .values import Operand, Value, cast, select, value

STEPS_TO_POLL = 1024
_STEPS_LEFT, _LAST_TICK = range(2)
_TICK = 28  # a tick lasts two to this power of nanoseconds


def start_clock() -> Value:
    """A pointer to the steps that are left. A kernel may take more of them off."""
    clock = stack_buffer(value(2), types.int64)
    clock[_STEPS_LEFT], clock[_LAST_TICK] = STEPS_TO_POLL, 0
    return clock


def nanoseconds() -> Value:
    if not hasattr(time, "CLOCK_MONOTONIC"):
        return python_api("time", types.int64, value(0)) * 10**9
    now = stack_buffer(value(2), types.int64)
    python_api("clock_gettime", types.int32, cast(time.CLOCK_MONOTONIC, types.int32), now)
    return now[0] * 10**9 + now[1]


@subroutine
def _poll(last_tick: Value) -> Operand:
    """The current tick, or zero if a signal's handler raised."""
    tick, pool = (nanoseconds() >> _TICK) + 1, as_pointer(address_of(POOL), types.int64)
    with when((pool[INTERRUPTED] != 0) & (pool[BUSY] != 0)):
        give(0)
    with when((tick == last_tick) | (last_tick == 0)):
        give(tick)
    state = python_api("PyGILState_Ensure", types.int32)
    status = python_api("PyErr_CheckSignals", types.int32)
    python_api("PyGILState_Release", types.none, state)
    with when(status != 0):
        pool[INTERRUPTED] = 1
    return select(status == 0, tick, 0)


def is_interrupted(clock: Value) -> Value:
    """Count a step. If this holds the kernel must return, and its entry point raises."""

    def poll() -> Value:
        tick = _poll(clock[_LAST_TICK])
        add_attributes(tick.ir.callee, "cold", "inaccessiblememonly", "nounwind")
        clock[_STEPS_LEFT], clock[_LAST_TICK] = STEPS_TO_POLL, tick
        return tick == 0

    clock[_STEPS_LEFT] = left = clock[_STEPS_LEFT] - 1
    return either(left < 0, poll, lambda: value(False), likely=False)
