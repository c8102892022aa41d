"""The threads that share a job's chunks with the calling thread.

Each chunk has a flag, which whoever runs it takes first. A thread starts on its own share, so that
it meets the same rows in every job, and then takes what is left of the others'. The caller thus
never waits for a worker that is asleep or absent. The pool serves one job at a time: any other
caller runs its chunks itself. Workers are native threads, which Python does not know about.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from numba.core import types

from .arrays import python_api
from .control import Variable, compile_subroutine, either, give, loop, stack_slot, subroutine, when
from .datatypes import Pointer, Type, llvm_type
from .deferred import Cell, call_address
from .host import CACHE_LINE, IS_X86, usable_cores
from .library import address_of
from .memory import as_pointer, as_word, get_word, put_word
from .values import Operand, Value, advance, builder, call, cast, select, value

MOST_CHUNKS = 64
_MOST_THREADS_UNASKED = 16
_SPINS_TO_YIELD, _SPINS_TO_SLEEP = 2**8, 2**14  # a spin takes 10 to 40 ns

# The pool's words. Those that different threads write have cache lines of their own.
_LINE = CACHE_LINE // 8
_JOB_NUMBER, _FUNCTION, _CONTEXT, _CHUNKS, _THREADS = range(5)
_FINISHED, _FAILED = _LINE, _LINE + 1
_BUSY, _FLAGS = 2 * _LINE, 3 * _LINE
_WORKERS = _FLAGS + MOST_CHUNKS * _LINE
_ASLEEP, _LOCK = range(2)  # the words of a worker
_SIZE = 8 * (_WORKERS + MOST_CHUNKS * _LINE)


def _c_function(name: str, *parameters: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *parameters)((name, ctypes.pythonapi))


@functools.cache
def _address() -> int:
    """It is never freed, since a worker may be spinning while the interpreter exits."""
    allocate = _c_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)
    return (allocate(1, _SIZE + CACHE_LINE) + CACHE_LINE) & -CACHE_LINE


def _wanted_threads() -> int:
    asked, cores = os.environ.get("AST_XFORM_NUM_THREADS", ""), usable_cores()
    if not asked:
        return min(cores, _MOST_THREADS_UNASKED)
    if not asked.isdecimal() or int(asked) < 1:
        raise ValueError(f"AST_XFORM_NUM_THREADS must be a positive integer, not {asked!r}")
    return min(int(asked), MOST_CHUNKS)


def _start() -> int:
    """Start as many of the workers as the system allows, and count the threads."""
    words = (ctypes.c_int64 * (_SIZE // 8)).from_address(_address())
    start_thread = _c_function("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)
    words[_THREADS] = 1
    for number in range(1, _wanted_threads()):
        words[_WORKERS + number * _LINE + _LOCK] = lock = _c_function("PyThread_allocate_lock")()
        if not lock or start_thread(address_of(compile_subroutine(_work, types.int64)), number) < 0:
            break
        words[_THREADS] = number + 1
    return int(words[_THREADS])


def _forget_workers() -> None:
    ctypes.memset(_address(), 0, _SIZE)
    threads.clear()


threads = Cell(_start)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def _word(offset: Operand) -> Value:
    return advance(as_pointer(_address(), types.int64), offset)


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
    count, team = _get(_word(_CHUNKS)), _get(_word(_THREADS))
    team = select(team < count, team, count)
    with when(thread >= team):
        give(1)
    first, last = (_divided(count * (thread + k), team) for k in (0, 1))
    with loop(first, first + count) as step:
        behind = first - 1 - (step - last)
        chunk = select(step < last, step, select(behind < 0, behind + count, behind))
        with when(_take(_word(chunk * _LINE + _FLAGS))):
            with when(call_address(_get(_word(_FUNCTION)), _get(_word(_CONTEXT)), chunk) == 0):
                _set(_word(_FAILED), 1)
            _update("add", _word(_FINISHED), 1)
    return 1


def _lock_of(thread: Value) -> Value:
    return as_pointer(_word(thread * _LINE + (_WORKERS + _LOCK))[0], types.uint8)


def _asleep(thread: Value) -> Value:
    return _word(thread * _LINE + (_WORKERS + _ASLEEP))


def _work(thread: Value) -> Operand:
    """A worker keeps its lock, so it sleeps by acquiring that again, until a caller releases it."""
    seen = Variable(0)

    def acquire() -> None:
        python_api("PyThread_acquire_lock", types.int32, _lock_of(thread), cast(1, types.int32))

    def is_idle() -> Value:
        return _get(_word(_JOB_NUMBER)) == seen.get()

    acquire()
    with loop(0, 2**62):
        with _spinning(is_idle) as spins, when(spins & (_SPINS_TO_SLEEP - 1) == 0):
            _update("xchg", _asleep(thread), 1)
            is_cancelled = either(is_idle(), lambda: value(False), lambda: _take(_asleep(thread)))
            with when(~is_cancelled):
                acquire()
        seen.set(_get(_word(_JOB_NUMBER)))
        with when(thread < _get(_word(_CHUNKS))):
            _run_chunks(thread)
    return 0


@subroutine
def distribute(function: Value, context: Value, count: Value, team: Value) -> Operand:
    """Whether `function(context, chunk)` gave other than zero for each chunk below `count`.

    `team` is the value of `threads`, and reading that starts the workers.
    """
    is_alone = (team == 1) | (count == 1)
    with when(either(is_alone, lambda: value(True), lambda: _update("xchg", _word(_BUSY), 1) != 0)):
        with loop(0, count) as chunk, when(call_address(function, context, chunk) == 0):
            give(0)
        give(1)
    for offset in (_FINISHED, _FAILED):
        _set(_word(offset), 0)
    for offset, word in {_FUNCTION: function, _CONTEXT: context, _CHUNKS: count}.items():
        _set(_word(offset), word)
    with loop(0, count) as chunk:
        _set(_word(chunk * _LINE + _FLAGS), 1)
    _update("add", _word(_JOB_NUMBER), 1)
    with loop(1, select(team < count, team, count)) as thread, when(_take(_asleep(thread))):
        python_api("PyThread_release_lock", types.none, _lock_of(thread))
    _run_chunks(0)
    with _spinning(lambda: _get(_word(_FINISHED)) != count):
        pass
    failed = _get(_word(_FAILED))
    _set(_word(_BUSY), 0)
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
