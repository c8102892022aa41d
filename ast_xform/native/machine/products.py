"""Matrix products: our own loops, and BLAS for those too small for it to start its threads."""

from __future__ import annotations

from collections.abc import Sequence

from numba.core import types

from . import blas
from .arithmetic import fma, minimum
from .blas import Matrix
from .control import Variable, give, loop, require_memory, subroutine, when
from .datatypes import Vector, is_float
from .host import LANES
from .tiles import multiply_here, multiply_shared, operands_of
from .values import Operand, Value, cast, constant, select, shuffle
from .vectors import lanes, load, load_strided, prefetch, store

_LARGEST_OWN_MATRIX = 2**17  # elements; beyond this, memory sets the pace and BLAS has threads
_LEAST_SHARED_PRODUCT = 2**18  # multiplications
_REGISTERS_WIDE = 4


def _put(result: Value, offset: Value, sums: Value, mask: Value, accumulate: Value) -> None:
    store(result, offset, sums + load(result, offset, mask & accumulate), mask)


def _lane_sums(vectors: list[Value]) -> Value:
    """A vector whose lane `i` is the sum of `vectors[i]`."""
    while len(vectors) > 1:
        halves = [
            [Value(shuffle(a.ir, b.ir, range(odd, 2 * LANES, 2)), a.type) for odd in (0, 1)]
            for a, b in zip(vectors[::2], vectors[1::2])
        ]
        vectors = [even + odd for even, odd in halves]
    return vectors[0]


def _dot_rows(
    size: Value, k: Value, a: Matrix, x: Matrix, y: Value, accumulate: Value, streams: bool
) -> None:
    """`y = a @ x` for contiguous rows, `LANES` of them at a time."""
    with loop(0, size, LANES) as i:
        rows = [a.at(minimum(i + lane, size - 1), 0).start for lane in range(LANES)]
        sums = [Variable(constant(0, Vector(y.dtype))) for _ in rows]
        with loop(0, k, LANES) as p:
            mask = lanes(k - p)
            factors = load_strided(x.start, p * x.row_stride, x.row_stride, mask)
            for row, total in zip(rows, sums):
                if streams:
                    prefetch(row, p + a.row_stride * LANES)
                total.set(fma(load(row, p, mask), factors, total.get()))
        _put(y, i, _lane_sums([total.get() for total in sums]), lanes(size - i), accumulate)


def _add_columns(
    size: Value, k: Value, a: Matrix, x: Matrix, y: Value, accumulate: Value, streams: bool
) -> None:
    """`y = a @ x` for contiguous columns. Odd and even columns have sums of their own."""
    with loop(0, size, _REGISTERS_WIDE * LANES) as i:
        offsets = [i + part * LANES for part in range(_REGISTERS_WIDE)]
        masks = [lanes(size - offset) for offset in offsets]
        even, odd = ([Variable(constant(0, Vector(y.dtype))) for _ in masks] for _ in range(2))

        def add(column: Value, sums: list[Variable]) -> None:
            start, factor = a.at(0, column).start, x.at(column, 0).start[0]
            for offset, mask, total in zip(offsets, masks, sums):
                if streams:
                    prefetch(start, offset + _REGISTERS_WIDE * LANES)
                total.set(fma(load(start, offset, mask), factor, total.get()))

        with loop(1, k, 2) as p:
            add(p - 1, even)
            add(p, odd)
        with when((k & 1) != 0):
            add(k - 1, even)
        for offset, mask, first, second in zip(offsets, masks, even, odd):
            _put(y, offset, first.get() + second.get(), mask, accumulate)


def _with_vector(m: Value, n: Value, k: Value, *rest: Value, streams: bool = False) -> Operand:
    """A product in which `m` or `n` is 1."""
    a, b, c, accumulate = operands_of(rest)
    tall = n == 1  # otherwise, transpose the whole product
    matrix, size = blas.choose(tall, a, b.transposed()), select(tall, m, n)
    vector, step = blas.choose(tall, b, a.transposed()), select(tall, c.row_stride, 1)
    with when((step == 1) & (matrix.column_stride == 1)):
        _dot_rows(size, k, matrix, vector, c.start, accumulate, streams)
        give(1)
    with when((step == 1) & (matrix.row_stride == 1)):
        _add_columns(size, k, matrix, vector, c.start, accumulate, streams)
        give(1)
    with loop(0, size) as i:
        total = Variable(constant(0, c.start.dtype))
        with loop(0, k) as p:
            total.set(fma(matrix.at(i, p).start[0], vector.at(p, 0).start[0], total.get()))
        c.start[i * step] = select(accumulate, c.start[i * step], 0) + total.get()
    return 1


@subroutine
def _with_vector_here(*operands: Value) -> Operand:
    return _with_vector(*operands, streams=True)


def _finish_if_empty(m: Value, n: Value, k: Value, *rest: Value) -> None:
    _, _, c, accumulate = operands_of(rest)
    with when((m == 0) | (n == 0) | (k == 0)):
        with when(~accumulate), loop(0, m) as i, loop(0, n) as j:
            c.at(i, j).start[0] = 0
        give(1)


@subroutine
def _matmul(work: Value, *operands: Value) -> Operand:
    m, n, k, *rest = operands
    _finish_if_empty(*operands)
    count, has_vector = cast(m, types.float64) * n * k, (m == 1) | (n == 1)
    with when(has_vector & (count <= _LARGEST_OWN_MATRIX) & (m * n >= LANES // 2)):
        give(_with_vector(*operands))
    with when(~has_vector & (count >= _LEAST_SHARED_PRODUCT)):
        give(multiply_shared(*operands))
    blas.multiply(work, m, n, k, *operands_of(rest))
    return 1


@subroutine
def _matmul_here(*operands: Value) -> Operand:
    _finish_if_empty(*operands)
    return multiply_here(*operands)


def _as_words(operands: Sequence[Value]) -> list[Value]:
    a, b, c = operands[3], operands[6], operands[9]
    if len(operands) != 12 or not (a.type == b.type == c.type and is_float(a.dtype)):
        raise TypeError("a product takes 12 operands, and matrices of one float dtype")
    return [x if x.type == a.type else cast(x, types.int64) for x in operands]


def matmul(work: Value, *operands: Value) -> None:
    """`c = a @ b`, or as the flags of `tiles` in the last operand say. `c` overlaps neither."""
    require_memory(_matmul(work, *_as_words(operands)) != 0)


def matmul_here(*operands: Value) -> Value:
    """The same within a part, on its one thread. Tells whether there was memory for that."""
    has_vector = 1 in (operands[0].literal, operands[1].literal)
    return (_with_vector_here if has_vector else _matmul_here)(*_as_words(operands)) != 0
