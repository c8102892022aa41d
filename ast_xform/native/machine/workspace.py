"""Memory that outlives a call: numbered buffers, a bump allocator and the tape."""

from __future__ import annotations

import mmap

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader.workspace import (
    ALLOCATION,
    CAPACITY,
    CHUNK_COUNT,
    CHUNKS,
    KEPT_BYTES,
    KEPT_END,
    KEPT_TOP,
    MOST_CHUNKS,
    SLOTS,
    START,
    TAPE_END,
    TAPE_START,
)
from ast_xform.native.loader.workspace import Workspace as Workspace

from .arithmetic import maximum
from .arrays import address, python_api
from .control import either, give, loop, require_memory, subroutine, when
from .datatypes import Pointer, Type
from .host import CACHE_LINE
from .memory import as_pointer, as_word, byte_count, get_word, put_word
from .values import Operand, Value, advance, call, cast, select, value
from .vectors import lanes, load

_PAGE, _LEAST_HUGE = 4096, 1 << 22
_FIRST_CHUNK = _FIRST_TAPE = 16 * _PAGE


def _reallocate(allocation: Operand, size: Operand) -> Value:
    old = as_pointer(allocation, types.uint8)
    return as_word(Value(call("PyMem_RawRealloc", old.ir.type, old.ir, value(size).ir), old.type))


def _release(allocation: Value) -> None:
    call("PyMem_RawFree", ir.VoidType(), as_pointer(allocation, types.uint8).ir)


def _ask_for_huge_pages(start: Value, size: Value) -> None:
    """They spare a long tape most of its page faults and its misses in the TLB."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with when(size >= _LEAST_HUGE):
            first, advice = start & -mmap.PAGESIZE, cast(mmap.MADV_HUGEPAGE, types.int32)
            python_api("madvise", types.int32, first, size + (start - first), advice)


@subroutine
def _grow_block(block: Value, size: Value, number: Value) -> Operand:
    """Replace a slot's or a chunk's storage. Large blocks start at scattered places in a page."""
    capacity = maximum(size, block[CAPACITY] + (block[CAPACITY] >> 1))
    capacity = (capacity + CACHE_LINE) & -CACHE_LINE
    _release(block[ALLOCATION])
    block[START] = block[CAPACITY] = block[ALLOCATION] = 0
    alignment = select(capacity >= _PAGE // 2, _PAGE, CACHE_LINE)
    allocation = _reallocate(0, capacity + alignment)
    require_memory(allocation != 0)
    place = number * (25 * CACHE_LINE)  # 25/64 of a page, near the golden section
    block[START] = allocation + ((place - allocation) & (alignment - 1))
    block[CAPACITY], block[ALLOCATION] = capacity, allocation
    _ask_for_huge_pages(allocation, capacity)
    return 1


def begin(state: Value) -> Value:
    """Start a call, forgetting all that `keep` gave out."""
    return _begun(address(state))


def begin_within(slots: Value, slot: Value) -> Value:
    """Start to use some slots as a workspace."""
    return _begun(advance(slots, slot * 3))


def _begun(work: Value) -> Value:
    work[KEPT_TOP] = work[KEPT_END] = work[CHUNK_COUNT] = work[KEPT_BYTES] = 0
    return work


def slots_from(work: Value, slot: Value) -> Value:
    return advance(work, slot * 3 + SLOTS)


def buffer(work: Value, slot: Value, count: Value, dtype: Type) -> Value:
    """A slot's storage, at least `count` long. Growing it discards the contents."""
    block, size = slots_from(work, slot), byte_count(count, dtype)
    with when(size >= block[CAPACITY], likely=False):
        require_memory(_grow_block(block, size, slot) != 0)
    return as_pointer(block[START], dtype)


def buffer_apart(work: Value, slot: Value, count: Value, dtype: Type, *pointers: Value) -> Value:
    """The first buffer from `slot` on that none of the pointers points into."""
    chosen = slot + len(pointers)
    for step in reversed(range(len(pointers))):
        block = slots_from(work, slot + step)
        start, capacity = block[START], block[CAPACITY].view(types.uint64)
        free = value(True)
        for pointer in pointers:
            free &= (as_word(pointer) - start).view(types.uint64) >= capacity
        chosen = select(free, slot + step, chosen)
    return buffer(work, chosen, count, dtype)


def _chunk(work: Value, number: Value) -> Value:
    return advance(work, number * 3 + CHUNKS)


@subroutine
def _next_chunk(work: Value, size: Value) -> Operand:
    """Move on to the first unused chunk that has room, or else to a new one."""
    with loop(work[CHUNK_COUNT], MOST_CHUNKS) as number:
        chunk = _chunk(work, number)
        with when(chunk[CAPACITY] == 0):
            previous = select(number == 0, _FIRST_CHUNK, _chunk(work, number - 1)[CAPACITY])
            require_memory(_grow_block(chunk, maximum(size, previous * 2), number) != 0)
        with when(chunk[CAPACITY] > size):
            work[KEPT_TOP], work[KEPT_END] = chunk[START], chunk[START] + chunk[CAPACITY]
            work[CHUNK_COUNT] = number + 1
            give(1)
    return 0


def keep(work: Value, count: Operand, dtype: Type) -> Value:
    """Fresh storage that lasts until the next `begin`, or a `release` to an earlier mark."""
    size = (byte_count(count, dtype) + (CACHE_LINE - 1)) & -CACHE_LINE
    with when(size >= work[KEPT_END] - work[KEPT_TOP], likely=False):
        require_memory(_next_chunk(work, size) != 0)
    start = work[KEPT_TOP]
    work[KEPT_TOP], work[KEPT_BYTES] = start + size, work[KEPT_BYTES] + size
    return as_pointer(start, dtype)


def kept_bytes(work: Value) -> Value:
    """All that `keep` has given out in this call, even if it was taken back."""
    return work[KEPT_BYTES]


def mark(work: Value) -> Value:
    """The allocator's position: the aligned top, with the count of chunks in its spare bits."""
    return work[KEPT_TOP] | work[CHUNK_COUNT]


def release(work: Value, position: Value) -> None:
    """Take back what `keep` gave out since the mark."""
    count = position & (CACHE_LINE - 1)
    chunk = _chunk(work, count - 1)
    work[KEPT_TOP], work[CHUNK_COUNT] = position - count, count
    work[KEPT_END] = select(count == 0, 0, chunk[START] + chunk[CAPACITY])


def tape_start(work: Value) -> Value:
    """The top of an empty tape. Only the latest top is valid, because a push may move the tape."""
    return as_pointer(work[TAPE_START], types.int64)


@subroutine
def _grow_tape(work: Value, top: Value, size: Value) -> Operand:
    used = as_word(top) - work[TAPE_START]
    capacity = maximum((used + size) * 2, _FIRST_TAPE)
    start = _reallocate(work[TAPE_START], capacity)
    require_memory(start != 0)
    work[TAPE_START], work[TAPE_END] = start, start + capacity
    _ask_for_huge_pages(start, capacity)
    return start + used


def reserve_tape(work: Value, words: Value) -> Value:
    """The start of a tape with room for that many words, which keeps what it held."""
    with when(work[TAPE_START] + words * 8 > work[TAPE_END], likely=False):
        require_memory(_grow_tape(work, tape_start(work), words * 8) != 0)
    return tape_start(work)


def push(work: Value, top: Value, *items: Value) -> Value:
    """Put scalars and pointers on the tape, a word each, and give the new top."""
    if any(item.is_vector for item in items):
        raise TypeError("the tape holds scalars and pointers")

    def moved() -> Value:
        new_top = _grow_tape(work, top, 8 * len(items))
        require_memory(new_top != 0)
        return as_pointer(new_top, types.int64)

    full = as_word(advance(top, len(items))) > work[TAPE_END]
    place = either(full, moved, lambda: top, likely=False)
    for index, item in enumerate(items):
        put_word(place, index, item)
    return advance(place, len(items))


def rewind(top: Value, count: Value) -> Value:
    return advance(top, -count)


def peek(top: Value, index: Value, dtype: Type) -> Value:
    """One of the values just rewound over. `dtype` is the one that it was pushed with."""
    return get_word(top, index, dtype)


def peek_lanes(top: Value, index: Value, count: Value) -> Value:
    """A vector of floats that were pushed one by one."""
    return load(as_pointer(as_word(top), types.float64), index, lanes(count))


def peek_pointer(top: Value, index: Value, dtype: Type) -> Value:
    return get_word(top, index, Pointer(dtype))
