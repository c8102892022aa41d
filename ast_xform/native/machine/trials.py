"""Finding out whether threads pay for a kernel that makes many short jobs.

Such jobs lose to one thread when the cores are far apart or busy, which can change from second to
second. So the kernel is timed both ways, and mostly runs the quicker. The chunks are the same
either way, and so is the result. Callers in other threads can spoil a timing, and nothing else.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader.workers import ALONE, OFFERED, POOL

from .arithmetic import floor_divide, maximum, minimum
from .control import address_of, either, give, subroutine, when
from .datatypes import llvm_type
from .memory import as_pointer
from .signals import nanoseconds
from .values import Operand, Value, builder, cast, select, value

# A kernel's record. The first two are indexed by `RUNS_ALONE`; a time of zero is not yet known.
SHARED_TIME, ALONE_TIME, RUNS_ALONE, JOBS, CALLS_TO_TRIAL = RECORD = range(5)
FEWEST_JOBS, LONGEST_JOB = 16, 50_000  # in nanoseconds
_FEWEST_CALLS, _MOST_CALLS = 4, 1000  # before a trial


@contextlib.contextmanager
def on_trial() -> Iterator[None]:
    """Surround the call of a kernel. One that makes few jobs never reads the time."""
    words = ir.ArrayType(llvm_type(types.int64), len(RECORD))
    static = ir.GlobalVariable(builder().module, words, "record")
    static.linkage, static.initializer = "internal", words(None)
    address = Value(builder().ptrtoint(static, llvm_type(types.int64)), types.int64)
    record, pool = as_pointer(address, types.int64), as_pointer(address_of(POOL), types.int64)

    def begin() -> Value:
        pool[ALONE] = record[RUNS_ALONE]
        return nanoseconds()

    before, is_timed = pool[OFFERED], record[JOBS] != 0
    start = either(is_timed, begin, lambda: value(0), likely=False)
    yield
    jobs = pool[OFFERED] - before
    with when(is_timed | (jobs >= FEWEST_JOBS), likely=False):
        pool[ALONE] = 0
        weigh(record, jobs, select(is_timed, nanoseconds() - start, 0))


@subroutine
def weigh(record: Value, jobs: Value, time: Value) -> Operand:
    """Note a call, and choose how the next one runs."""
    way = record[RUNS_ALONE]
    last, other = record[way], record[1 - way]
    was_trial = (last == 0) | (last > other) & (other != 0)
    has_grown = (way == 1) & ~was_trial & (time > 4 * last)
    with when((jobs != record[JOBS]) | has_grown | (time <= 0)):  # the times do not compare
        record[SHARED_TIME] = record[ALONE_TIME] = record[RUNS_ALONE] = 0
        record[JOBS], record[CALLS_TO_TRIAL] = select(jobs >= FEWEST_JOBS, jobs, 0), _FEWEST_CALLS
        give(1)
    # One slow call says little about the usual way.
    record[way] = select(was_trial, time, minimum(time, last + (last >> 2)))
    shared, alone = record[SHARED_TIME], record[ALONE_TIME]
    with when(was_trial & (other != 0)):  # wait until it has cost a hundredth of the time
        loss = floor_divide(100 * (time - other), maximum(other, 1))
        record[CALLS_TO_TRIAL] = minimum(maximum(loss, _FEWEST_CALLS), _MOST_CALLS)
    is_due = record[CALLS_TO_TRIAL] <= 0
    record[CALLS_TO_TRIAL] -= 1
    is_quicker_alone = (alone != 0) & (alone < shared)
    is_in_doubt = is_quicker_alone | (shared < jobs * LONGEST_JOB)
    record[RUNS_ALONE] = cast(is_in_doubt & (is_quicker_alone != is_due), types.int64)
    return 1
