"""Memory for lanes that each run an iteration of their own."""

from __future__ import annotations

from llvmlite import ir
from numba.core import types

from .control import either
from .datatypes import Type, is_float, itemsize, mangled
from .host import HAS_AVX2, HAS_AVX512, LANES
from .values import Operand, Value, builder, call, cast, select, splat, value
from .vectors import (
    gather,
    iota,
    lanes,
    load_strided,
    reduce_all,
    reduce_max,
    scatter,
    store,
    store_strided,
)
from .workspace import reserve_tape, tape_start


def load_lanes(pointer: Value, offset: Value, step: Value, mask: Value) -> Value:
    """For each lane, the element at `offset + step * lane`. One that all share is a scalar."""
    if offset.is_vector:
        return gather(pointer, offset + iota(0) * step, mask)
    if step.literal == 0:
        return pointer[offset]
    return load_strided(pointer, offset, step, mask)


def store_lanes(pointer: Value, offset: Value, step: Value, items: Operand, mask: Value) -> None:
    if offset.is_vector:
        scatter(pointer, offset + iota(0) * step, items, mask)
    else:
        store_strided(pointer, offset, step, items, mask)


def _as_bits(mask: Value) -> ir.Value:
    return builder().zext(builder().bitcast(mask.ir, ir.IntType(LANES)), ir.IntType(64))


def count_lanes(mask: Value) -> Value:
    return Value(builder().ctpop(_as_bits(mask)), types.int64)


def _packed_by_table(vector: ir.Value, mask: Value) -> ir.Value:
    """AVX2 has no instruction for this, but can permute the halves of four wide lanes."""
    emit, halves = builder(), ir.VectorType(ir.IntType(32), 8)
    if (table := emit.module.globals.get("packings")) is None:
        orders = (sorted(range(8), key=lambda k: not bits >> k // 2 & 1) for bits in range(16))
        rows = ir.Constant.literal_array([halves(order) for order in orders])
        table = ir.GlobalVariable(emit.module, rows.type, "packings")
        table.initializer, table.global_constant = rows, True
    order = emit.load(emit.gep(table, [value(0).ir, _as_bits(mask)]))
    moved = call("llvm.x86.avx2.permd", halves, emit.bitcast(vector, halves), order)
    return emit.bitcast(moved, vector.type)


def store_packed(pointer: Value, offset: Value, items: Operand, mask: Value) -> None:
    """Store the chosen lanes side by side. The rest of a whole vector after them is overwritten."""
    vector = splat(cast(items, pointer.dtype))
    if HAS_AVX2 and not HAS_AVX512 and (LANES, itemsize(vector.dtype)) == (4, 8):
        packed = _packed_by_table(vector.ir, mask)
    else:
        name = f"llvm.experimental.vector.compress.{mangled(vector.ir.type)}"
        packed = call(name, vector.ir.type, vector.ir, mask.ir, vector.ir)
    store(pointer, offset, Value(packed, vector.type), lanes(LANES))


# The tape has a row of words for each depth, and a column for each lane.


def _deepest(depth: Value, mask: Value) -> tuple[Value, Value]:
    """The greatest depth, and whether all the lanes are there."""
    deepest = reduce_max(select(mask, depth, 0)) if depth.is_vector else depth
    return deepest, reduce_all(~mask | (depth == deepest))


def push_lanes(work: Value, depth: Value, mask: Value, *items: Value) -> Value:
    """Put values on the tapes of some lanes, and give the new depth."""
    deepest, is_level = _deepest(depth, mask)
    words = reserve_tape(work, (deepest + len(items)) * LANES)
    rows = [
        splat(
            cast(x, types.float64).view(types.int64) if is_float(x.dtype) else cast(x, types.int64)
        )
        for x in items
    ]

    def level() -> None:
        for k, row in enumerate(rows):
            store(words, (deepest + k) * LANES, row, mask)

    def uneven() -> None:
        for k, row in enumerate(rows):
            scatter(words, iota(k * LANES) + depth * LANES, row, mask)

    if not depth.is_vector:
        level()
        return depth + len(items)
    either(is_level, level, uneven)
    return select(mask, depth + len(items), depth)


def top_of_lanes(work: Value, depth: Value, mask: Value, dtype: Type) -> Value:
    """The value that each lane pushed at that depth."""
    row = load_lanes(tape_start(work), depth * LANES, value(1), mask)
    return cast(row.view(types.float64) if is_float(dtype) else row, dtype)
