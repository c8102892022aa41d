"""Our own matrix product, which holds a tile of the result in registers.

It runs on the pool's threads, or within one chunk of a part, so that BLAS's threads never compete
with ours. Each element is summed in an order that does not depend on how the work is divided.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from llvmlite import ir
from numba.core import types

from ast_xform.native.loader.workers import MOST_CHUNKS

from .arithmetic import floor_divide, fma, maximum, minimum
from .arrays import OBJECT, python_api
from .blas import Matrix, choose
from .control import (
    Variable,
    address_of,
    compile_subroutine,
    either,
    give,
    loop,
    require_memory,
    subroutine,
    when,
)
from .datatypes import Type, Vector, itemsize, llvm_type
from .deferred import deferred
from .host import CACHE_LINE, HAS_AVX512, HAS_CHEAP_MASKS, LANES
from .memory import as_pointer, as_word, stack_buffer
from .pool import distribute, packed, thread_count, unpacked
from .values import Operand, Value, advance, builder, constant_vector, select, shuffle, value
from .vectors import prefetch, read_masked, write_masked

_ROWS, _REGISTERS = 6, (4 if HAS_AVX512 else 2)  # of a tile
_STEP = 1 if HAS_AVX512 else 4  # terms in one turn of a tile's loop, which dwarf its counting
_DEPTH = 256  # the most terms that are summed before a tile is stored
_BLOCK_BYTES = 2**19 if HAS_AVX512 else 2**18  # of the right factor, which stay in the L2 cache
_ROWS_AHEAD = 4  # that are prefetched while packing
_COLUMNS_AHEAD = 16  # elements of each column of the left factor, if it is held by columns
_STACK_BYTES = 2**15
_LEAST_CHUNK = 2**17  # multiplications
_LEAST_TRIMMED = 48  # terms

# The flags of a product: it adds to its result; it may skip the zeros of a triangular factor.
ADDS, SKIPS_ZEROS = 1, 2


class _Registers:
    """Whole registers of one dtype. With float32 they have twice `LANES` lanes."""

    def __init__(self, dtype: Type) -> None:
        self.type, self.lanes = Vector(dtype), 8 * LANES // itemsize(dtype)
        self.zero = Value(ir.VectorType(llvm_type(dtype), self.lanes)(None), self.type)
        self.tile_width = _REGISTERS * self.lanes

    def _spread(self, scalar: ir.Value) -> ir.Value:
        undefined = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = builder().insert_element(undefined, scalar, ir.IntType(32)(0))
        return shuffle(first, undefined, [0] * self.lanes)

    def splat(self, x: Value) -> Value:
        return Value(self._spread(x.ir), self.type)

    def mask(self, remaining: Value) -> ir.Value:
        count = builder().trunc(minimum(maximum(remaining, 0), self.lanes).ir, ir.IntType(32))
        numbers = constant_vector(32, tuple(range(self.lanes)))
        return builder().icmp_signed("<", numbers, self._spread(count))

    def _place(self, pointer: Value, offset: Operand) -> ir.Value:
        return builder().bitcast(advance(pointer, offset).ir, self.zero.ir.type.as_pointer())

    def load(self, pointer: Value, offset: Operand, mask: ir.Value | None = None) -> Value:
        if mask is None:
            return Value(builder().load(self._place(pointer, offset), align=1), self.type)
        return Value(read_masked(advance(pointer, offset), mask), self.type)

    def store(self, pointer: Value, offset: Operand, items: Value) -> None:
        builder().store(items.ir, self._place(pointer, offset), align=1)

    def transposed(self, rows: list[Value]) -> list[Value]:
        for _ in range(self.lanes.bit_length() - 1):
            rows = [
                Value(shuffle(a.ir, b.ir, range(odd, 2 * self.lanes, 2)), self.type)
                for odd in (0, 1)
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows


def _ceiling(a: Operand, b: Operand) -> Value:
    return floor_divide(value(a) + b - 1, b)


def _opaque(x: Value) -> Value:
    """The same word. LLVM would otherwise keep an address for each row and term, on the stack."""
    prototype = ir.FunctionType(x.ir.type, [x.ir.type])
    return Value(builder().asm(prototype, "", "=r,0", [x.ir], side_effect=False), x.type)


def _pack(unit: _Registers, panels: Value, spacing: Value, b: Matrix, k: Value, n: Value) -> None:
    """Copy `b` as panels a tile wide, each with its rows one after another."""
    width, lanes = unit.tile_width, unit.lanes

    def place(row: Value, column: Value) -> Value:
        return (column & -width) * spacing + row * width + (column & (width - 1))

    def by_rows() -> None:
        with loop(0, k) as p, loop(0, n, width) as j:
            for part in range(0, width, lanes):
                prefetch(b.start, b.row_stride * (p + _ROWS_AHEAD) + j + part)
                items = unit.load(b.start, b.row_stride * p + j + part, unit.mask(n - j - part))
                unit.store(panels, j * spacing + p * width + part, items)

    def by_columns() -> None:
        with loop(0, n, lanes) as j, loop(0, k, lanes) as p:
            mask, starts = unit.mask(k - p), [minimum(j + lane, n - 1) for lane in range(lanes)]
            columns = [unit.load(b.start, b.column_stride * start + p, mask) for start in starts]
            for start in starts:
                prefetch(b.start, b.column_stride * (start + lanes) + p)
            for lane, items in enumerate(unit.transposed(columns)):
                unit.store(panels, place(p, j) + lane * width, items)

    def by_elements() -> None:
        with loop(0, k) as p, loop(0, (n + (lanes - 1)) & -lanes) as j:
            panels[place(p, j)] = b.at(p, minimum(j, n - 1)).start[0]

    def otherwise() -> None:
        either(b.row_stride == 1, by_columns, by_elements)

    either(b.column_stride == 1, by_rows, otherwise)


def _tile(
    unit: _Registers,
    registers: int,
    sizes: Sequence[Value],
    a: Matrix,
    panel: Value,
    c: Matrix,
    later: Matrix,
) -> None:
    """`sizes` are the rows, columns and terms that are left, and the columns to add to."""
    m, n, k, kept = sizes
    parts = range(0, registers * unit.lanes, unit.lanes)
    rows = [a.at(minimum(row, m - 1), 0).start for row in range(_ROWS)]
    sums = [[Variable(unit.zero) for _ in parts] for _ in rows]
    lines = [*range(0, parts.stop, CACHE_LINE // itemsize(panel.dtype)), parts.stop - 1]
    for number, line in itertools.product(range(_ROWS), lines):
        prefetch(c.at(number, 0).start, line)

    def add_term(p: Value) -> None:
        factors = [unit.load(panel, p * unit.tile_width + part) for part in parts]
        offset = p * a.column_stride if _STEP == 1 else _opaque(p * a.column_stride)
        for row, totals in zip(rows, sums, strict=True):
            x = unit.splat(row[offset])
            for factor, total in zip(factors, totals, strict=True):
                total.set(fma(x, factor, total.get()))

    def put(is_whole: bool) -> None:
        for number, totals in enumerate(sums):
            with when(m > number, likely=True):
                row = c.at(number, 0).start
                for part, total in zip(parts, totals, strict=True):
                    if is_whole:
                        old = select(kept > 0, unit.load(row, part), unit.zero)
                        unit.store(row, part, total.get() + old)
                    else:
                        new = total.get() + unit.load(row, part, unit.mask(kept - part))
                        write_masked(advance(row, part), new.ir, unit.mask(n - part))

    step = _STEP if registers == _REGISTERS else 1
    with loop(0, k & -step, step) as p:
        prefetch(later.at(p & 7, p & -8).start, 0)
        for term in range(step):
            add_term(p + term)
    if step > 1:
        with loop(k & -step, k) as p:
            add_term(p)
    if HAS_CHEAP_MASKS:
        put(is_whole=False)
    else:
        either(n >= parts.stop, lambda: put(is_whole=True), lambda: put(is_whole=False))


def _needed_later(a: Matrix, i: Value, m: Value, k: Value) -> Matrix:
    """What the tile at row `i` prefetches: at term `p`, the line of element `(p & 7, p & -8)`.

    That is a later tile's part of this block of `a`, or of the next if it is one run of memory.
    """
    down = a.column_stride
    by_columns = Matrix(a.at(i + _COLUMNS_AHEAD, 0).start, down, down)
    in_order = Matrix(advance(a.start, k * (down + i)), value(_ROWS), value(_ROWS))
    is_run = (down == m) & (m * k <= _BLOCK_BYTES // 8)
    return choose(a.row_stride == 1, choose(is_run, in_order, by_columns), a.at(i + _ROWS, 0))


def _near_rows(unit: _Registers, a: Matrix, m: Value, k: Value, is_reused: Value) -> Matrix:
    """A tile's rows of `a`, copied together if each of their columns is far from the last."""
    parts = range(0, _ROWS, unit.lanes)
    height = len(parts) * unit.lanes
    copy = stack_buffer(value(_DEPTH * height), a.start.dtype)
    is_copied = is_reused & (a.row_stride == 1) & (a.column_stride > 16)
    with when(is_copied):
        masks = [unit.mask(m - part) for part in parts]
        with loop(0, k) as p:
            prefetch(a.start, p * a.column_stride + 2 * _ROWS)
            for part, mask in zip(parts, masks, strict=True):
                items = unit.load(a.start, p * a.column_stride + part, mask)
                unit.store(copy, p * height + part, items)
    step = select(is_copied, height, a.column_stride)
    near = Matrix(select(is_copied, copy, a.start), a.row_stride, step)
    return near if HAS_AVX512 else _staggered(unit, near, m, k, is_reused)


def _staggered(unit: _Registers, a: Matrix, m: Value, k: Value, is_reused: Value) -> Matrix:
    """A tile's rows, copied if they are whole pages apart and so compete for a set of the cache."""
    spacing = _DEPTH + 2 * unit.lanes
    copy = stack_buffer(value(_ROWS * spacing), a.start.dtype)
    compete = is_reused & (a.column_stride == 1) & (a.row_stride * itemsize(copy.dtype) & 4095 == 0)
    with when(compete), loop(0, minimum(m, _ROWS)) as i, loop(0, k, unit.lanes) as p:
        items = unit.load(a.start, i * a.row_stride + p, unit.mask(k - p))
        unit.store(copy, i * spacing + p, items)
    return choose(compete, Matrix(copy, value(spacing), value(1)), a)


@subroutine
def _zeros_at_end(start: Value, along: Value, count: Value, across: Value, width: Value) -> Operand:
    """How many of `count` lines of `width` elements come before the first that is not all zero."""
    unit = _Registers(start.dtype)
    with loop(0, count) as p:
        with when(across == 1), loop(0, width, unit.lanes) as j:
            items = unit.load(start, p * along + j, unit.mask(width - j))
            differs = builder().fcmp_unordered("!=", items.ir, unit.zero.ir)
            bits = builder().bitcast(differs, ir.IntType(unit.lanes))
            with when(Value(builder().icmp_unsigned("!=", bits, bits.type(0)), types.boolean)):
                give(p)
        with when(across != 1), loop(0, width) as j, when(start[p * along + j * across] != 0):
            give(p)
    return count


def _nonzero_rows(lines: Matrix, count: Value, width: Value) -> tuple[Value, Value]:
    """The range outside which a matrix's rows are zero. A dense one shows that at once."""
    step, across = lines.row_stride, lines.column_stride
    first = _zeros_at_end(lines.start, step, count, across, width)
    last = lines.at(count - 1, 0).start
    return first, count - _zeros_at_end(last, -step, count - first, across, width)


def operands_of(words: Sequence[Value]) -> tuple[Matrix, Matrix, Matrix, Value]:
    """The factors, the result, and whether to add to it, from what follows a product's sizes."""
    result = Matrix(words[6], words[7], value(1))
    return Matrix(*words[:3]), Matrix(*words[3:6]), result, (words[8] & ADDS) != 0


@subroutine
def multiply_here(m: Value, n: Value, k: Value, *rest: Value) -> Operand:
    """A product with `k > 0`, on the calling thread."""
    a, b, c, accumulate = operands_of(rest)
    dtype = c.start.dtype
    unit, size = _Registers(dtype), itemsize(dtype)
    width, depth = unit.tile_width, _ceiling(k, _ceiling(k, _DEPTH))
    spacing = (depth + (unit.lanes - 1)) & -unit.lanes
    blocks = _ceiling(n, floor_divide(_BLOCK_BYTES // size, spacing) & -width)
    breadth = (_ceiling(n, maximum(blocks, 1)) + (width - 1)) & -width
    needed = spacing * breadth * size
    heap = either(
        needed > _STACK_BYTES,
        lambda: as_word(python_api("malloc", OBJECT, needed + CACHE_LINE)),
        lambda: value(0),
    )
    require_memory((heap != 0) | (needed <= _STACK_BYTES))
    stack = stack_buffer(value(_STACK_BYTES // size), dtype)
    panels = select(heap == 0, stack, as_pointer((heap + CACHE_LINE) & -CACHE_LINE, dtype))
    ranges = stack_buffer(
        value(2 * _BLOCK_BYTES // (size * _LEAST_TRIMMED * width) + 2), types.int64
    )
    with loop(0, n, breadth) as first, loop(0, k, depth) as p:
        columns, terms = minimum(n - first, breadth), minimum(k - p, depth)
        _pack(unit, panels, spacing, b.at(p, first), terms, columns)
        trims = ((rest[8] & SKIPS_ZEROS) != 0) & (depth >= _LEAST_TRIMMED) & (columns > 2 * width)
        with when(trims), loop(0, columns, width) as j:
            lines = Matrix(advance(panels, j * spacing), value(width), value(1))
            for end, row in enumerate(_nonzero_rows(lines, terms, minimum(columns - j, width))):
                ranges[floor_divide(j, width) * 2 + end] = row
        with loop(0, m, _ROWS) as i:
            rows = _near_rows(unit, a.at(i, p), m - i, terms, columns > 2 * width)
            later = _needed_later(a.at(0, p), i, m, terms)
            own = Variable(0), Variable(terms)
            with when(trims):
                for bound, row in zip(
                    own, _nonzero_rows(rows.transposed(), terms, minimum(m - i, _ROWS))
                ):
                    bound.set(row)
            with loop(0, columns, width) as j:
                left, at = columns - j, select(trims, floor_divide(j, width) * 2, 0)
                start = select(trims, maximum(own[0].get(), ranges[at]), 0)
                stop = select(trims, minimum(own[1].get(), ranges[at + 1]), terms)
                sizes = m - i, left, stop - start, select(accumulate | (p > 0), left, 0)
                registers = minimum(_ceiling(left, unit.lanes), _REGISTERS)
                for count in range(1, _REGISTERS + 1):
                    with when(registers == count):
                        panel = advance(panels, j * spacing + start * width)
                        _tile(
                            unit, count, sizes, rows.at(0, start), panel, c.at(i, first + j), later
                        )
    python_api("free", types.none, as_pointer(heap, types.uint8))
    return 1


@deferred
def multiply_shared(*operands: Value) -> Operand:
    """A product with `k > 0`, in blocks of columns and then, if those are too few, of rows."""
    (m, n, k), team = operands[:3], thread_count()
    width = _Registers(operands[3].dtype).tile_width
    wanted = minimum(select(team > 1, 2 * team, 1), MOST_CHUNKS)
    wanted = maximum(minimum(wanted, floor_divide(m * n * k, _LEAST_CHUNK)), 1)
    narrowest = select(m > n, 4 * width, width)  # each block of columns reads all the left factor
    across = maximum(minimum(wanted, floor_divide(n, narrowest)), 1)
    down = floor_divide(wanted, across)
    height, breadth = _ceiling(m, down * _ROWS) * _ROWS, _ceiling(n, across * width) * width
    job = [across, height, breadth, *operands]

    def multiply_block(context: Value, chunk: Value) -> Operand:
        across, height, breadth, m, n, k, *rest = unpacked(context, [x.type for x in job])
        row = floor_divide(chunk, across)
        i, j = row * height, (chunk - row * across) * breadth
        a, b, c, _ = operands_of(rest)
        rest[0], rest[3], rest[6] = a.at(i, 0).start, b.at(0, j).start, c.at(i, j).start
        sizes = minimum(m - i, height), minimum(n - j, breadth), k
        return either((i < m) & (j < n), lambda: multiply_here(*sizes, *rest), lambda: value(1))

    function = address_of(compile_subroutine(multiply_block, types.int64, types.int64))
    return distribute(function, packed(job), across * down, team)
