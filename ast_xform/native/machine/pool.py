"""The threads that share a job's chunks with the calling thread.

Each chunk has a flag, which whoever runs it takes first. A thread starts on its own share, so that
it meets the same rows in every job, and then takes what is left of the others'. The caller thus
never waits for a worker that is asleep or absent. The pool serves one job at a time: any other
caller runs its chunks itself. Workers are native threads, which Python does not know about.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader import workers
from ast_xform.native.loader.linking import Cell
from ast_xform.native.loader.workers import (
    ALONE,
    ASLEEP,
    BUSY,
    CHUNKS,
    CONTEXT,
    FAILED,
    FINISHED,
    FLAGS,
    FUNCTION,
    INTERRUPTED,
    JOB_NUMBER,
    LINE,
    LOCK,
    OFFERED,
    THREADS,
    WORKERS,
)

from .arrays import python_api
from .control import (
    Variable,
    address_of,
    compile_subroutine,
    either,
    give,
    loop,
    stack_slot,
    subroutine,
    when,
)
from .datatypes import Pointer, Type, llvm_type
from .deferred import call_address, later, read
from .host import IS_X86
from .memory import as_pointer, as_word, get_word, put_word
from .signals import is_interrupted, start_clock
from .values import Operand, Value, advance, builder, call, cast, select, value

_SPINS_TO_YIELD, _SPINS_TO_SLEEP = 2**8, 2**14  # a spin takes 10 to 40 ns


def thread_count() -> Value:
    """How many threads share a job. Asking starts the workers."""
    work = later(compile_subroutine, _work, "work", types.int64)
    return read(Cell(workers.THREADS_SYMBOL, functools.partial(workers.start, work)))


def _word(offset: Operand) -> Value:
    return advance(as_pointer(address_of(workers.POOL), types.int64), offset)


def _get(word: Value) -> Value:
    return Value(builder().load_atomic(word.ir, "seq_cst", 8), types.int64)


def _set(word: Value, new: Operand) -> None:
    builder().store_atomic(value(new).ir, word.ir, "release", 8)


def _update(how: str, word: Value, operand: Operand) -> Value:
    """Change a word at a stroke, and give what it was."""
    return Value(builder().atomic_rmw(how, word.ir, value(operand).ir, "seq_cst"), types.int64)


def _take(flag: Value) -> Value:
    return either(_get(flag) != 0, lambda: _update("xchg", flag, 0) != 0, lambda: value(False))


@contextlib.contextmanager
def _spinning(is_waiting: Callable[[], Value]) -> Iterator[Value]:
    """Run the body, which is given the count of spins, for as long as the condition holds."""
    emit, spins = builder(), Variable(0)
    test, after = emit.append_basic_block("spin"), emit.append_basic_block("spun")
    emit.branch(test)
    emit.position_at_end(test)
    with when(~is_waiting()):
        emit.branch(after)
    spins.set(spins.get() + 1)
    if IS_X86:
        call("llvm.x86.sse2.pause", ir.VoidType())
    if os.name == "posix":
        with when(spins.get() & (_SPINS_TO_YIELD - 1) == 0):
            python_api("sched_yield", types.int32)
    yield spins.get()
    emit.branch(test)
    emit.position_at_end(after)


def _divided(a: Value, b: Value) -> Value:
    return Value(builder().udiv(a.ir, b.ir), types.int64)


@subroutine
def _run_chunks(thread: Value) -> Operand:
    """A job cannot end while a chunk is taken, so its function is read only after taking one."""
    count, team = _get(_word(CHUNKS)), _get(_word(THREADS))
    team = select(team < count, team, count)
    with when(thread >= team):
        give(1)
    first, last = (_divided(count * (thread + k), team) for k in (0, 1))
    with loop(first, first + count) as step:
        behind = first - 1 - (step - last)
        chunk = select(step < last, step, select(behind < 0, behind + count, behind))
        with when(_take(_word(chunk * LINE + FLAGS))):
            with when(call_address(_get(_word(FUNCTION)), _get(_word(CONTEXT)), chunk) == 0):
                _set(_word(FAILED), 1)
            _update("add", _word(FINISHED), 1)
    return 1


def _lock_of(thread: Value) -> Value:
    return as_pointer(_word(thread * LINE + (WORKERS + LOCK))[0], types.uint8)


def _asleep(thread: Value) -> Value:
    return _word(thread * LINE + (WORKERS + ASLEEP))


def _work(thread: Value) -> Operand:
    """A worker keeps its lock, so it sleeps by acquiring that again, until a caller releases it."""
    seen = Variable(0)

    def acquire() -> None:
        python_api("PyThread_acquire_lock", types.int32, _lock_of(thread), cast(1, types.int32))

    def is_idle() -> Value:
        return _get(_word(JOB_NUMBER)) == seen.get()

    acquire()
    with loop(0, 2**62):
        with _spinning(is_idle) as spins, when(spins & (_SPINS_TO_SLEEP - 1) == 0):
            _update("xchg", _asleep(thread), 1)
            is_cancelled = either(is_idle(), lambda: value(False), lambda: _take(_asleep(thread)))
            with when(~is_cancelled):
                acquire()
        seen.set(_get(_word(JOB_NUMBER)))
        with when(thread < _get(_word(CHUNKS))):
            _run_chunks(thread)
    return 0


@subroutine
def distribute(function: Value, context: Value, count: Value, team: Value) -> Operand:
    """Whether `function(context, chunk)` gave other than zero for each chunk below `count`.

    `team` is the `thread_count()`.
    """
    with when((team > 1) & (count > 1)):
        _set(_word(OFFERED), _get(_word(OFFERED)) + 1)
    is_alone = (team == 1) | (count == 1) | (_get(_word(ALONE)) != 0)
    with when(either(is_alone, lambda: value(True), lambda: _update("xchg", _word(BUSY), 1) != 0)):
        with loop(0, count) as chunk, when(call_address(function, context, chunk) == 0):
            give(0)
        give(1)
    for offset in (FINISHED, FAILED, INTERRUPTED):
        _set(_word(offset), 0)
    for offset, word in {FUNCTION: function, CONTEXT: context, CHUNKS: count}.items():
        _set(_word(offset), word)
    with loop(0, count) as chunk:
        _set(_word(chunk * LINE + FLAGS), 1)
    _update("add", _word(JOB_NUMBER), 1)
    with loop(1, select(team < count, team, count)) as thread, when(_take(_asleep(thread))):
        python_api("PyThread_release_lock", types.none, _lock_of(thread))
    _run_chunks(0)
    clock = start_clock()
    with _spinning(lambda: _get(_word(FINISHED)) != count), when(is_interrupted(clock)):
        _set(_word(FAILED), 1)
    failed = _get(_word(FAILED))
    _set(_word(BUSY), 0)
    return 1 - failed


def packed(operands: Sequence[Value]) -> Value:
    """The address of a word for each operand, in the caller's frame: the context of a job."""
    words = Value(stack_slot(llvm_type(types.int64), len(operands)), Pointer(types.int64))
    for index, operand in enumerate(operands):
        put_word(words, index, operand)
    return as_word(words)


def unpacked(context: Value, types_: Sequence[Type]) -> list[Value]:
    words = as_pointer(context, types.int64)
    return [get_word(words, index, type_) for index, type_ in enumerate(types_)]
