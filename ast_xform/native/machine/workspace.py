"""Memory that outlives a call: numbered buffers, a bump allocator and the tape.

The state is an array of words: the fields below, then three words for each slot. All storage
comes from Python's raw allocator, which needs no GIL.
"""

from __future__ import annotations

import ctypes
import weakref

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy.typing import NDArray

from .arithmetic import maximum
from .arrays import address
from .control import either, give, loop, require_memory, subroutine, when
from .datatypes import Pointer, Type
from .host import CACHE_LINE
from .memory import as_pointer, as_word, byte_count, get_word, put_word
from .values import Operand, Value, advance, call, select, value

_TAPE_START, _TAPE_END, _KEPT_TOP, _KEPT_END, _CHUNK_COUNT = range(5)
_CHUNKS, _MOST_CHUNKS = 5, 48  # each chunk at least doubles the last, so these cannot run out
_SLOTS = _CHUNKS + 3 * _MOST_CHUNKS
_START, _CAPACITY, _ALLOCATION = range(3)  # the words of a slot or a chunk
_PAGE = 4096
_FIRST_CHUNK = _FIRST_TAPE = 16 * _PAGE

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class Workspace:
    """A kernel's scratch memory, for one thread at a time. Pass `state` as the first argument."""

    def __init__(self, slots: int) -> None:
        self.state = np.zeros(_SLOTS + 3 * slots, np.int64)
        # A daemon thread may still be inside a kernel at exit.
        weakref.finalize(self, _free_all, self.state).atexit = False


def _free_all(state: NDArray[np.int64]) -> None:
    allocations = [state[_TAPE_START], *state[_CHUNKS + _ALLOCATION :: 3]]
    state[:] = 0
    for allocation in filter(None, allocations):
        _free(int(allocation))


def _reallocate(allocation: Operand, size: Operand) -> Value:
    old = as_pointer(allocation, types.uint8)
    return as_word(Value(call("PyMem_RawRealloc", old.ir.type, old.ir, value(size).ir), old.type))


def _release(allocation: Value) -> None:
    call("PyMem_RawFree", ir.VoidType(), as_pointer(allocation, types.uint8).ir)


@subroutine
def _grow_block(block: Value, size: Value, number: Value) -> Operand:
    """Replace a slot's or a chunk's storage. Large blocks start at scattered places in a page."""
    capacity = maximum(size, block[_CAPACITY] + (block[_CAPACITY] >> 1))
    capacity = (capacity + CACHE_LINE) & -CACHE_LINE
    _release(block[_ALLOCATION])
    block[_START] = block[_CAPACITY] = block[_ALLOCATION] = 0
    alignment = select(capacity >= _PAGE // 2, _PAGE, CACHE_LINE)
    allocation = _reallocate(0, capacity + alignment)
    require_memory(allocation != 0)
    place = number * (25 * CACHE_LINE)  # 25/64 of a page, near the golden section
    block[_START] = allocation + ((place - allocation) & (alignment - 1))
    block[_CAPACITY], block[_ALLOCATION] = capacity, allocation
    return 1


def begin(state: Value) -> Value:
    """Start a call, forgetting all that `keep` gave out."""
    work = address(state)
    work[_KEPT_TOP] = work[_KEPT_END] = work[_CHUNK_COUNT] = 0
    return work


def _slot(work: Value, slot: Value) -> Value:
    return advance(work, slot * 3 + _SLOTS)


def buffer(work: Value, slot: Value, count: Value, dtype: Type) -> Value:
    """A slot's storage, at least `count` long. Growing it discards the contents."""
    block, size = _slot(work, slot), byte_count(count, dtype)
    with when(size >= block[_CAPACITY], likely=False):
        require_memory(_grow_block(block, size, slot) != 0)
    return as_pointer(block[_START], dtype)


def buffer_apart(work: Value, slot: Value, count: Value, dtype: Type, *pointers: Value) -> Value:
    """The first buffer from `slot` on that none of the pointers points into."""
    chosen = slot + len(pointers)
    for step in reversed(range(len(pointers))):
        block = _slot(work, slot + step)
        start, capacity = block[_START], block[_CAPACITY].view(types.uint64)
        free = value(True)
        for pointer in pointers:
            free &= (as_word(pointer) - start).view(types.uint64) >= capacity
        chosen = select(free, slot + step, chosen)
    return buffer(work, chosen, count, dtype)


def _chunk(work: Value, number: Value) -> Value:
    return advance(work, number * 3 + _CHUNKS)


@subroutine
def _next_chunk(work: Value, size: Value) -> Operand:
    """Move on to the first unused chunk that has room, or else to a new one."""
    with loop(work[_CHUNK_COUNT], _MOST_CHUNKS) as number:
        chunk = _chunk(work, number)
        with when(chunk[_CAPACITY] == 0):
            previous = select(number == 0, _FIRST_CHUNK, _chunk(work, number - 1)[_CAPACITY])
            require_memory(_grow_block(chunk, maximum(size, previous * 2), number) != 0)
        with when(chunk[_CAPACITY] > size):
            work[_KEPT_TOP], work[_KEPT_END] = chunk[_START], chunk[_START] + chunk[_CAPACITY]
            work[_CHUNK_COUNT] = number + 1
            give(1)
    return 0


def keep(work: Value, count: Operand, dtype: Type) -> Value:
    """Fresh storage that lasts until the next `begin`, or a `release` to an earlier mark."""
    size = (byte_count(count, dtype) + (CACHE_LINE - 1)) & -CACHE_LINE
    with when(size >= work[_KEPT_END] - work[_KEPT_TOP], likely=False):
        require_memory(_next_chunk(work, size) != 0)
    start = work[_KEPT_TOP]
    work[_KEPT_TOP] = start + size
    return as_pointer(start, dtype)


def mark(work: Value) -> Value:
    """The allocator's position: the aligned top, with the count of chunks in its spare bits."""
    return work[_KEPT_TOP] | work[_CHUNK_COUNT]


def release(work: Value, position: Value) -> None:
    """Take back what `keep` gave out since the mark."""
    count = position & (CACHE_LINE - 1)
    chunk = _chunk(work, count - 1)
    work[_KEPT_TOP], work[_CHUNK_COUNT] = position - count, count
    work[_KEPT_END] = select(count == 0, 0, chunk[_START] + chunk[_CAPACITY])


def tape_start(work: Value) -> Value:
    """The top of an empty tape. Only the latest top is valid, because a push may move the tape."""
    return as_pointer(work[_TAPE_START], types.int64)


@subroutine
def _grow_tape(work: Value, top: Value, size: Value) -> Operand:
    used = as_word(top) - work[_TAPE_START]
    capacity = maximum((used + size) * 2, _FIRST_TAPE)
    start = _reallocate(work[_TAPE_START], capacity)
    require_memory(start != 0)
    work[_TAPE_START], work[_TAPE_END] = start, start + capacity
    return start + used


def push(work: Value, top: Value, *items: Value) -> Value:
    """Put scalars and pointers on the tape, a word each, and give the new top."""
    if any(item.is_vector for item in items):
        raise TypeError("the tape holds scalars and pointers")

    def moved() -> Value:
        new_top = _grow_tape(work, top, 8 * len(items))
        require_memory(new_top != 0)
        return as_pointer(new_top, types.int64)

    full = as_word(advance(top, len(items))) > work[_TAPE_END]
    place = either(full, moved, lambda: top, likely=False)
    for index, item in enumerate(items):
        put_word(place, index, item)
    return advance(place, len(items))


def rewind(top: Value, count: Value) -> Value:
    return advance(top, -count)


def peek(top: Value, index: Value, dtype: Type) -> Value:
    """One of the values just rewound over. `dtype` is the one that it was pushed with."""
    return get_word(top, index, dtype)


def peek_pointer(top: Value, index: Value, dtype: Type) -> Value:
    return get_word(top, index, Pointer(dtype))
