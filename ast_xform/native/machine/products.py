"""Matrix products: our own loops for a cached matrix times a vector, and BLAS for the rest."""

from __future__ import annotations

from numba.core import types

from . import blas
from .arithmetic import fma, minimum
from .blas import Matrix
from .control import Variable, give, loop, require_memory, subroutine, when
from .datatypes import Vector, is_float
from .host import HAS_AVX512, LANES
from .values import Operand, Value, cast, constant, select, shuffle, value
from .vectors import lanes, load, store

_LARGEST_OWN_MATRIX = 2**17  # elements; beyond this, memory sets the pace and BLAS has threads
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


def _dot_rows(size: Value, k: Value, a: Matrix, x: Value, y: Value, accumulate: Value) -> None:
    """`y = a @ x` for contiguous rows, `LANES` of them at a time."""
    with loop(0, size, LANES) as i:
        rows = [a.at(minimum(i + lane, size - 1), 0).start for lane in range(LANES)]
        sums = [Variable(constant(0, Vector(x.dtype))) for _ in rows]
        with loop(0, k, LANES) as p:
            mask = lanes(k - p)
            factors = load(x, p, mask)
            for row, total in zip(rows, sums):
                total.set(fma(load(row, p, mask), factors, total.get()))
        _put(y, i, _lane_sums([total.get() for total in sums]), lanes(size - i), accumulate)


def _add_columns(size: Value, k: Value, a: Matrix, x: Value, y: Value, accumulate: Value) -> None:
    """`y = a @ x` for contiguous columns. Odd and even columns have sums of their own."""
    with loop(0, size, _REGISTERS_WIDE * LANES) as i:
        offsets = [i + part * LANES for part in range(_REGISTERS_WIDE)]
        masks = [lanes(size - offset) for offset in offsets]
        even, odd = ([Variable(constant(0, Vector(x.dtype))) for _ in masks] for _ in range(2))

        def add(column: Value, sums: list[Variable]) -> None:
            start, factor = a.at(0, column).start, x[column]
            for offset, mask, total in zip(offsets, masks, sums):
                total.set(fma(load(start, offset, mask), factor, total.get()))

        with loop(1, k, 2) as p:
            add(p - 1, even)
            add(p, odd)
        with when((k & 1) != 0):
            add(k - 1, even)
        for offset, mask, first, second in zip(offsets, masks, even, odd):
            _put(y, offset, first.get() + second.get(), mask, accumulate)


def _small_with_vector(
    m: Value, n: Value, k: Value, a: Matrix, b: Matrix, c: Matrix, accumulate: Value
) -> None:
    """Finish the product and return, if it is a small matrix with a contiguous vector."""
    tall = n == 1  # otherwise, transpose the whole product
    matrix, size = blas.choose(tall, a, b.transposed()), select(tall, m, n)
    vector = blas.choose(tall, b, a.transposed())
    contiguous = select(tall, c.row_stride == 1, m == 1) & (vector.row_stride == 1)
    with when(contiguous & (size >= LANES // 2) & (size * k <= _LARGEST_OWN_MATRIX)):
        with when(matrix.column_stride == 1):
            _dot_rows(size, k, matrix, vector.start, c.start, accumulate)
            give(1)
        with when(matrix.row_stride == 1):
            _add_columns(size, k, matrix, vector.start, c.start, accumulate)
            give(1)


@subroutine
def _matmul(work: Value, m: Value, n: Value, k: Value, *rest: Value) -> Operand:
    a, b, c = Matrix(*rest[:3]), Matrix(*rest[3:6]), Matrix(rest[6], rest[7], value(1))
    accumulate = rest[8] != 0
    with when(k == 0):
        with when(~accumulate), loop(0, m) as i, loop(0, n) as j:
            c.at(i, j).start[0] = 0
        give(1)
    if HAS_AVX512:
        _small_with_vector(m, n, k, a, b, c, accumulate)
    blas.multiply(work, m, n, k, a, b, c, accumulate)
    return 1


def matmul(work: Value, *operands: Value) -> None:
    """`c = a @ b`, or `c += a @ b`. `c` overlaps neither."""
    a, b, c = operands[3], operands[6], operands[9]
    if len(operands) != 12 or not (a.type == b.type == c.type and is_float(a.dtype)):
        raise TypeError("matmul takes 13 arguments, and matrices of one float dtype")
    arguments = (x if x.type == a.type else cast(x, types.int64) for x in operands)
    require_memory(_matmul(work, *arguments) != 0)
