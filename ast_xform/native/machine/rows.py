"""Short rows, such as the coordinates of points, moved whole: one vector for each column."""

from __future__ import annotations

import itertools

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types import containers

from .control import stack_slot
from .datatypes import Vector, is_float, llvm_type
from .host import LANES
from .values import Operand, Value, advance, builder, cast, select, shuffle, splat, value
from .vectors import lane_addresses, read_masked, write_masked

_NARROW = 4  # wider rows are transposed as squares


def _split(items: ir.Value, spacing: int) -> list[ir.Value]:
    return [shuffle(items, items, range(k, spacing * LANES, spacing)) for k in range(spacing)]


def _as_tuple(columns: list[ir.Value], pointer: Value) -> Value:
    type_ = containers.UniTuple(Vector(pointer.dtype), len(columns))
    return Value(cgutils.pack_array(builder(), columns), type_)


def _joined(vectors: list[ir.Value]) -> ir.Value:
    """A power of two of vectors, end to end."""
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.count)
        vectors = [shuffle(a, b, both) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def _padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


def _row_mask(mask: Value, width: int) -> ir.Value:
    """Each lane of the mask `width` times over, and then none to fill whole registers."""
    picks = [min(k // width, LANES) for k in range(_padded(width) * LANES)]
    return shuffle(mask.ir, mask.ir.type(None), picks)


def load_rows(pointer: Value, offset: Operand, width: Value, mask: Value) -> Value:
    """The columns of consecutive rows."""
    items = read_masked(advance(pointer, offset), _row_mask(mask, width.literal))
    return _as_tuple(_split(items, width.literal), pointer)


def _all_columns(pointer: Value, columns: tuple[Value, ...]) -> ir.Value:
    vectors = [splat(cast(x, pointer.dtype)).ir for x in columns]
    return _joined(vectors + vectors[: _padded(len(columns)) - len(columns)])


def store_rows(pointer: Value, offset: Operand, columns: tuple[Value, ...], mask: Value) -> None:
    width, items = len(columns), _all_columns(pointer, columns)
    picks = [k % width * LANES + k // width % LANES for k in range(items.type.count)]
    write_masked(advance(pointer, offset), shuffle(items, items, picks), _row_mask(mask, width))


def _row_places(pointer: Value, offsets: Value, width: int, mask: Value) -> list[ir.Value]:
    """A pointer to each lane's row. Those masked off point at a spare row of zeros."""
    row_type = ir.VectorType(llvm_type(pointer.dtype), width)
    spare = stack_slot(row_type)
    builder().store(row_type(None), spare)
    spare_address = Value(builder().ptrtoint(spare, llvm_type(types.int64)), types.int64)
    addresses = select(mask, lane_addresses(pointer, offsets), spare_address)
    return [builder().inttoptr(addresses.lane(k).ir, row_type.as_pointer()) for k in range(LANES)]


def _transposed(vectors: list[ir.Value]) -> list[ir.Value]:
    """The columns of a square of vectors."""
    for _ in range(LANES.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [shuffle(a, b, range(odd, 2 * LANES, 2)) for odd in (0, 1) for a, b in pairs]
    return vectors


def _pieces(width: int) -> list[tuple[int, int]]:
    """The start and the length of each part of a row that fits in a vector.

    None has a single element, since LLVM can abort on a shuffle of such a vector.
    """
    starts = [min(start, width - 2) for start in range(0, width, LANES)]
    return [(start, stop - start) for start, stop in itertools.pairwise([*starts, width])]


def _piece(place: ir.Value, start: int, length: int) -> ir.Value:
    element = place.type.pointee.element
    first = builder().gep(builder().bitcast(place, element.as_pointer()), [value(start).ir])
    return builder().bitcast(first, ir.VectorType(element, length).as_pointer())


def gather_rows(pointer: Value, offsets: Value, width: Value, mask: Value) -> Value:
    """The columns of the rows that start at those offsets. Lanes that are masked off get zero."""
    places, columns = _row_places(pointer, offsets, width.literal, mask), []
    for start, length in _pieces(width.literal):
        rows = [builder().load(_piece(place, start, length), align=1) for place in places]
        spacing = _padded(length) if length <= _NARROW else LANES
        rows = [shuffle(row, row, [k % length for k in range(spacing)]) for row in rows]
        wide = _transposed(rows) if length > _NARROW else _split(_joined(rows), spacing)
        columns += wide[:length]
    return _as_tuple(columns, pointer)


def _put_rows(
    pointer: Value, offsets: Value, columns: tuple[Value, ...], mask: Value, *, adds: bool
) -> None:
    places = _row_places(pointer, offsets, len(columns), mask)
    add = builder().fadd if is_float(pointer.dtype) else builder().add
    for start, length in _pieces(len(columns)):
        part = columns[start : start + length]
        if length > _NARROW:
            square = _transposed([splat(cast(x, pointer.dtype)).ir for x in (part * 2)[:LANES]])
            rows = [shuffle(row, row, range(length)) for row in square]
        else:
            items = _all_columns(pointer, part)
            rows = [shuffle(items, items, range(k, length * LANES, LANES)) for k in range(LANES)]
        for place, row in zip(places, rows, strict=True):
            piece = _piece(place, start, length)
            builder().store(
                add(builder().load(piece, align=1), row) if adds else row, piece, align=1
            )


def scatter_rows(pointer: Value, offsets: Value, columns: tuple[Value, ...], mask: Value) -> None:
    """Store the rows that start at those offsets."""
    _put_rows(pointer, offsets, columns, mask, adds=False)


def scatter_add_rows(
    pointer: Value, offsets: Value, columns: tuple[Value, ...], mask: Value
) -> None:
    """Add to the rows that start at those offsets, lane by lane, so that repeats accumulate."""
    _put_rows(pointer, offsets, columns, mask, adds=True)
