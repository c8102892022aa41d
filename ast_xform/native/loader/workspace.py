"""A kernel's scratch memory. `machine/workspace` has the instructions that use it.

The state is an array of words: the fields below, then three words for each slot. Every third
word is an allocation or zero, so a run of slots can serve as a thread's own workspace. All storage
comes from Python's raw allocator, which needs no GIL.
"""

from __future__ import annotations

import ctypes
import weakref

import numpy as np
from numpy.typing import NDArray

KEPT_TOP, KEPT_END, TAPE_START, TAPE_END, CHUNK_COUNT, _, KEPT_BYTES = range(7)
CHUNKS, MOST_CHUNKS = 9, 48  # each chunk at least doubles the last, so these cannot run out
SLOTS = CHUNKS + 3 * MOST_CHUNKS
OWN_SLOTS = SLOTS // 3  # what the fields and the chunks take up
START, CAPACITY, ALLOCATION = range(3)  # the words of a slot or a chunk

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class Workspace:
    """A kernel's scratch memory, for one thread at a time. Pass `state` as the first argument."""

    def __init__(self, slots: int) -> None:
        self.state = np.zeros(SLOTS + 3 * slots, np.int64)
        # A daemon thread may still be inside a kernel at exit.
        weakref.finalize(self, _free_all, self.state).atexit = False


def _free_all(state: NDArray[np.int64]) -> None:
    allocations = state[ALLOCATION::3].tolist()
    state[:] = 0
    for allocation in filter(None, allocations):
        _free(allocation)
