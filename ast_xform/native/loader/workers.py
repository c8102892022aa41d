"""The memory of the thread pool, and the starting of its workers. `machine/pool` is their code."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable

from ast_xform.native.loader.linking import External, empty_cell
from ast_xform.native.loader.processor import CACHE_LINE, usable_cores
from ast_xform.native.loader.symbols import c_function

MOST_CHUNKS = 64
_MOST_THREADS_UNASKED = 16
THREADS_SYMBOL = "ast_xform.threads"  # the cell that `start` fills

# The pool's words. Those that different threads write have cache lines of their own.
LINE = CACHE_LINE // 8
JOB_NUMBER, FUNCTION, CONTEXT, CHUNKS, THREADS = range(5)
FINISHED, FAILED = LINE, LINE + 1
BUSY, INTERRUPTED = 2 * LINE, 2 * LINE + 1
OFFERED, ALONE = 2 * LINE + 2, 2 * LINE + 3  # a count of jobs; whether callers keep theirs
FLAGS = 3 * LINE
WORKERS = FLAGS + MOST_CHUNKS * LINE
ASLEEP, LOCK = range(2)  # the words of a worker
_SIZE = 8 * (WORKERS + MOST_CHUNKS * LINE)


@functools.cache
def _address() -> int:
    """It is never freed, since a worker may be spinning while the interpreter exits."""
    allocate = c_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)
    return (allocate(1, _SIZE + CACHE_LINE) + CACHE_LINE) & -CACHE_LINE


POOL = External("ast_xform.pool", _address)


def _wanted_threads() -> int:
    asked, cores = os.environ.get("AST_XFORM_NUM_THREADS", ""), usable_cores()
    if not asked:
        return min(cores, _MOST_THREADS_UNASKED)
    if not asked.isdecimal() or int(asked) < 1:
        raise ValueError(f"AST_XFORM_NUM_THREADS must be a positive integer, not {asked!r}")
    return min(int(asked), MOST_CHUNKS)


def start(find_work: Callable[[], int]) -> int:
    """Start as many of the workers as the system allows, and count the threads."""
    words = (ctypes.c_int64 * (_SIZE // 8)).from_address(_address())
    start_thread = c_function("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)
    words[THREADS] = max(words[THREADS], 1)  # an interrupted start has left its workers running
    missing = range(words[THREADS], _wanted_threads())
    work = find_work() if missing else 0
    for number in missing:
        words[WORKERS + number * LINE + LOCK] = lock = c_function("PyThread_allocate_lock")()
        if not lock or start_thread(work, number) < 0:
            break
        words[THREADS] = number + 1
    return int(words[THREADS])


def _forget_workers() -> None:
    ctypes.memset(_address(), 0, _SIZE)
    empty_cell(THREADS_SYMBOL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
