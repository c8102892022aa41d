"""Parts of a kernel that run in chunks, on the pool's threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numba.core import types

from .arithmetic import floor_divide, maximum, minimum
from .compiler import compile_part
from .control import either, give, subroutine, when
from .datatypes import Global, Type
from .deferred import Cell, call_address, deferred
from .pool import MOST_CHUNKS, distribute, packed, threads
from .values import Operand, Value, builder, cast, constant, select, value

# Costs are in operations on one element, of which a core makes one to four hundred in a nanosecond.
LEAST_SHARED_COST = 500_000
_COST_OF_A_CHUNK = 1_000_000
_COST_OF_OVERHEAD = 512  # what a chunk must do, for each element that it copies for itself


class Part(Global):
    """`function(chunk, chunks, *operands)` returns 1, or None to give up.

    It is called for each chunk in any order, and then with `chunk == chunks` to finish.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


@functools.cache
def _cell(part: Part, *operands: Type) -> Cell:
    return Cell(lambda: compile_part(part.function, operands))


@subroutine
def _chunk_count(rows: Value, cost: Value, overhead: Value) -> Operand:
    least = maximum(overhead * _COST_OF_OVERHEAD, _COST_OF_A_CHUNK)
    most = minimum(minimum(floor_divide(cost, least), rows), MOST_CHUNKS)
    with when(most < 2):  # a second thread is worth more overhead than a better balance is
        give(select((rows > 1) & (cost >= overhead * (_COST_OF_OVERHEAD // 4)), 2, 0))
    zeros = Value(builder().ctlz(most.ir, constant(0, types.boolean).ir), types.int64)
    return value(1) << (63 - zeros)


def chunk_count(rows: Value, cost: Value, overhead: Value) -> Value:
    """How many chunks to make of some rows, or zero if sharing them does not pay.

    It depends on nothing but its arguments, so sums come out the same with any number of threads.
    """
    words = [cast(x, types.int64) for x in (rows, cost, overhead)]
    is_large = cost >= LEAST_SHARED_COST
    return either(is_large, lambda: _chunk_count(*words), lambda: value(0), likely=False)


def chunk_start(rows: Value, chunks: Value, chunk: Value) -> Value:
    """A chunk's first row. Long chunks start at whole vectors."""
    start = floor_divide(rows * chunk, chunks)
    return select((chunk < chunks) & (rows >= chunks * 64), start & -8, start)


@deferred
def _run(function: Value, context: Value, chunks: Value) -> Operand:
    with when(distribute(function, context, chunks, threads.read()) == 0):
        give(0)
    return call_address(function, context, chunks)


def share(part: Part, chunks: Value, *operands: Value) -> Value:
    """Run a part, and tell whether it got to the end."""
    function = _cell(part, *(x.type for x in (chunks, *operands))).read()
    return _run(function, packed([chunks, *operands]), chunks) != 0
