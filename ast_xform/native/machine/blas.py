"""Matrix products by BLAS, for any strides and sizes."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader import symbols

from .arithmetic import maximum, minimum
from .control import Variable, either, loop, when
from .datatypes import Pointer, Type
from .library import symbol_of
from .values import Operand, Value, advance, call, cast, constant, select, value
from .workspace import keep, mark, release

_LARGEST = 2**30  # SciPy's BLAS counts in 32 bits


@dataclass(frozen=True, eq=False)
class Matrix:
    start: Value
    row_stride: Value
    column_stride: Value

    def transposed(self) -> Matrix:
        return Matrix(self.start, self.column_stride, self.row_stride)

    def at(self, row: Operand, column: Operand) -> Matrix:
        """The submatrix that starts at this element."""
        offset = self.row_stride * row + self.column_stride * column
        return Matrix(advance(self.start, offset), self.row_stride, self.column_stride)


def choose(condition: Value, first: Matrix, second: Matrix) -> Matrix:
    pairs = zip(vars(first).values(), vars(second).values())
    return Matrix(*(select(condition, a, b) for a, b in pairs))


def _packed(work: Value, needed: Value, source: Matrix, rows: Value, columns: Value) -> Matrix:
    """A row-major copy in kept storage if it is needed, and otherwise the matrix itself."""
    start = Variable(source.start)
    with when(needed):
        copy = keep(work, rows * columns, source.start.dtype)
        start.set(copy)
        with loop(0, rows) as i, loop(0, columns) as j:
            copy[i * columns + j] = source.at(i, j).start[0]
    return choose(needed, Matrix(start.get(), columns, value(1)), source)


def _fortran_call(routine: str, dtype: Type, *arguments: Value) -> None:
    function, bits = symbols.blas(("d" if dtype == types.float64 else "s") + routine)
    symbol, integer = symbol_of(function), types.Integer.from_bitwidth(bits)

    def reference(x: Value) -> ir.Value:
        if isinstance(x.type, Pointer):
            return x.ir
        return Variable(cast(x, integer) if x.type == types.int64 else x).slot

    call(symbol, ir.VoidType(), *map(reference, arguments))


def _is_row_major(matrix: Matrix, rows: Value, columns: Value) -> Value:
    spaced = (matrix.row_stride >= columns) & (matrix.row_stride <= _LARGEST)
    return ((matrix.column_stride == 1) | (columns == 1)) & (spaced | (rows == 1))


def _operand(work: Value, source: Matrix, rows: Value, columns: Value) -> tuple[Value, ...]:
    """An operand as BLAS takes it: whether it is column-major, its start and its leading stride."""
    by_rows = _is_row_major(source, rows, columns)
    flipped = ~by_rows & _is_row_major(source.transposed(), columns, rows)
    matrix = _packed(work, ~(by_rows | flipped), source, rows, columns)
    leading = select(flipped, matrix.column_stride, select(rows == 1, columns, matrix.row_stride))
    return flipped, matrix.start, leading


def _transposition(flipped: Value) -> Value:
    return cast(select(flipped, ord("T"), ord("N")), types.uint8)


def _multiply_block(
    work: Value, m: Value, n: Value, k: Value, a: Matrix, b: Matrix, c: Matrix, accumulate: Value
) -> None:
    """BLAS is column-major, so this asks it for the transposed product."""
    dtype = c.start.dtype
    one, beta = constant(1, dtype), cast(accumulate, dtype)
    a_flipped, a_start, a_leading = _operand(work, a, m, k)
    b_flipped, b_start, b_leading = _operand(work, b, k, n)
    c_leading = select(m == 1, n, c.row_stride)

    def general() -> None:
        flags = map(_transposition, (b_flipped, a_flipped))
        operands = (b_start, b_leading, a_start, a_leading)
        _fortran_call("gemm", dtype, *flags, n, m, k, one, *operands, beta, c.start, c_leading)

    def with_vector() -> None:
        tall = n == 1  # the vector is b, and otherwise a
        size, flipped = select(tall, m, n), select(tall, ~a_flipped, b_flipped)
        shape = select(flipped, k, size), select(flipped, size, k)
        matrix = select(tall, a_start, b_start), select(tall, a_leading, b_leading)
        step = select(tall, select(b_flipped, 1, b_leading), select(a_flipped, a_leading, 1))
        vector = select(tall, b_start, a_start), step
        result = beta, c.start, select(tall, c_leading, 1)
        with when(~accumulate), loop(0, size) as i:  # some libraries scale a NaN by beta
            c.start[i * result[2]] = 0
        _fortran_call(
            "gemv", dtype, _transposition(flipped), *shape, one, *matrix, *vector, *result
        )

    either((m == 1) | (n == 1), with_vector, general)


def multiply(
    work: Value, m: Value, n: Value, k: Value, a: Matrix, b: Matrix, c: Matrix, accumulate: Value
) -> None:
    """`c = a @ b` or `c += a @ b`, for `k > 0`, in blocks that 32-bit counts can describe."""
    height = select(_is_row_major(c, m, maximum(n, 1)), _LARGEST, 1)
    with loop(0, m, height) as i, loop(0, n, _LARGEST) as j, loop(0, k, _LARGEST) as p:
        sizes = minimum(m - i, height), minimum(n - j, _LARGEST), minimum(k - p, _LARGEST)
        position = mark(work)
        _multiply_block(work, *sizes, a.at(i, p), b.at(p, j), c.at(i, j), accumulate | (p > 0))
        release(work, position)
