"""The choice between threads and none, on made-up times."""

import ctypes

import numpy as np
from numba.core import types

from ast_xform.native.loader.linking import address
from ast_xform.native.machine import trials
from ast_xform.native.machine.control import compile_subroutine
from ast_xform.native.machine.datatypes import Pointer

JOBS, MILLISECOND = 100, 10**6


def ways(*phases, jobs=JOBS):
    """Whether each call runs alone. A phase is its calls, and their times shared and alone."""
    unit = compile_subroutine(trials.weigh.__wrapped__, Pointer(types.int64), *[types.int64] * 2)
    weigh = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address(unit))
    record, found = np.zeros(len(trials.RECORD), np.int64), []
    for calls, *times in phases:
        found.append([])
        for _ in range(calls):
            found[-1].append(alone := int(record[trials.RUNS_ALONE]))
            weigh(record.ctypes.data, jobs, int(times[alone] * MILLISECOND))
    return found


def test_trials_of_the_slower_way_cost_little():
    for shared, alone in [(1, 2), (3, 1), (1, 8), (1.1, 1)]:
        (found,) = ways((3000, shared, alone))
        assert sum([shared, alone][way] for way in found) < 1.02 * 3000 * min(shared, alone)


def test_it_follows_a_change_both_ways():
    _, far, near = ways((50, 1, 2), (300, 4, 2), (300, 1, 2))
    assert sum(far) > 285
    assert sum(near[150:]) < 5


def test_one_slow_call_changes_nothing():
    assert ways((20, 1, 2), (1, 30, 2), (20, 1, 2))[2] == [0] * 20


def test_larger_work_gets_its_threads_back_at_once():
    small, large = ways((20, 2, 1), (20, 100, 800))
    assert small[-1] == 1
    assert sum(large) == 1


def test_long_jobs_and_few_jobs_are_always_shared():
    assert not any(*ways((100, 2 * JOBS * trials.LONGEST_JOB / MILLISECOND, 1)))
    assert not any(*ways((100, 0.2, 0.1), jobs=trials.FEWEST_JOBS - 1))
