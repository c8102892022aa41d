"""Short rows, such as the coordinates of points, moved whole: one vector for each column."""

from __future__ import annotations

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types import containers

from .control import stack_slot
from .datatypes import Vector, is_float, llvm_type
from .host import LANES
from .values import Operand, Value, advance, builder, cast, select, shuffle, splat
from .vectors import lane_addresses, read_masked, write_masked


def _columns(items: ir.Value, spacing: int, width: int, pointer: Value) -> Value:
    picks = [range(column, spacing * LANES, spacing) for column in range(width)]
    vectors = cgutils.pack_array(builder(), [shuffle(items, items, pick) for pick in picks])
    return Value(vectors, containers.UniTuple(Vector(pointer.dtype), width))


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
    return _columns(items, width.literal, width.literal, pointer)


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


def gather_rows(pointer: Value, offsets: Value, width: Value, mask: Value) -> Value:
    """The columns of the rows that start at those offsets. Lanes that are masked off get zero."""
    count, spacing, rows = width.literal, _padded(width.literal), []
    for place in _row_places(pointer, offsets, count, mask):
        row = builder().load(place, align=1)
        rows.append(shuffle(row, row, [k % count for k in range(spacing)]))
    return _columns(_joined(rows), spacing, count, pointer)


def scatter_add_rows(
    pointer: Value, offsets: Value, columns: tuple[Value, ...], mask: Value
) -> None:
    """Add to the rows that start at those offsets, lane by lane, so that repeats accumulate."""
    width, items = len(columns), _all_columns(pointer, columns)
    add = builder().fadd if is_float(pointer.dtype) else builder().add
    for lane, place in enumerate(_row_places(pointer, offsets, width, mask)):
        row = shuffle(items, items, range(lane, width * LANES, LANES))
        builder().store(add(builder().load(place, align=1), row), place, align=1)
