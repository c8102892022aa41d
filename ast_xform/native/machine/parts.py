"""Parts of a kernel that run in chunks, on the pool's threads."""

from __future__ import annotations

import functools
import marshal
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import types

from ast_xform.caching.digests import code_digest, digest
from ast_xform.native.loader.linking import Unit
from ast_xform.native.loader.workers import MOST_CHUNKS

from .arithmetic import floor_divide, maximum, minimum
from .compiler import compile_part
from .control import either, give, subroutine, when
from .datatypes import Global, Type
from .deferred import call_address, compiled_address, deferred, later
from .pool import distribute, packed, thread_count
from .values import Operand, Value, builder, cast, constant, select, value

# Costs are in operations on one element, of which a core makes one to four hundred in a nanosecond.
LEAST_SHARED_COST = 500_000
_COST_OF_A_CHUNK = 1_000_000
_COST_OF_OVERHEAD = 512  # what a chunk must do, for each element that it copies for itself


class Part(Global):
    """`function(chunk, chunks, *operands)` returns 1, or None to give up.

    It is called for each chunk in any order, and then with `chunk == chunks` to finish. It names
    instructions by their own names, and its other globals are data that can be pickled.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def _data(self) -> dict[str, Any]:
        names, known = self.function.__code__.co_names, self.function.__globals__
        usual = _usual_globals()
        return {n: known[n] for n in names if n in known and known[n] is not usual.get(n)}

    @functools.cached_property
    def identity(self) -> str:
        return digest(code_digest(self.function.__code__), pickle.dumps(self._data))

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (marshal.dumps(self.function.__code__), self._data)


def _usual_globals() -> dict[str, Any]:
    instructions = sys.modules[__package__]
    return {"np": np, **{name: getattr(instructions, name) for name in instructions.__all__}}


def _remade(code: bytes, data: dict[str, Any]) -> Part:
    return Part(FunctionType(marshal.loads(code), _usual_globals() | data))


def _compile(part: Part, *operands: Type) -> Unit:
    return compile_part(part.function, operands)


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
    with when(distribute(function, context, chunks, thread_count()) == 0):
        give(0)
    return call_address(function, context, chunks)


def share(part: Part, chunks: Value, *operands: Value) -> Value:
    """Run a part, and tell whether it got to the end."""
    code = later(_compile, part, part.identity, *(x.type for x in (chunks, *operands)))
    return _run(compiled_address(code), packed([chunks, *operands]), chunks) != 0
