"""Masks, masked memory access and reductions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator

from llvmlite import ir
from numba.core import types

from .arithmetic import maximum, minimum
from .control import either, stack_slot
from .datatypes import Vector, is_bool, itemsize, llvm_type, mangled, stored
from .host import HAS_CHEAP_MASKS, LANES
from .values import (
    Operand,
    Value,
    advance,
    builder,
    call,
    cast,
    constant,
    constant_vector,
    select,
    shuffle,
    splat,
)

_UNALIGNED = ir.IntType(32)(1)
_SHUFFLED_STRIDES = (2, 3, 4)


def iota(start: Operand) -> Value:
    """start, start + 1, ..."""
    return _lane_numbers() + start


def _lane_numbers() -> Value:
    return Value(constant_vector(64, tuple(range(LANES))), Vector(types.int64))


def lanes(remaining: Operand) -> Value:
    """A mask of the first `remaining` lanes."""
    return _lane_numbers() < remaining


def lane_of(vector: Value, number: Operand) -> Value:
    return vector.lane(number) if vector.is_vector else vector


def read_masked(pointer: Value, mask: ir.Value) -> ir.Value:
    type_ = ir.VectorType(llvm_type(stored(pointer.dtype)), mask.type.count)
    address = builder().bitcast(pointer.ir, type_.as_pointer())
    name = f"llvm.masked.load.{mangled(type_)}.p0"
    return call(name, type_, address, _UNALIGNED, mask, type_(None))


def write_masked(pointer: Value, items: ir.Value, mask: ir.Value) -> None:
    address = builder().bitcast(pointer.ir, items.type.as_pointer())
    name = f"llvm.masked.store.{mangled(items.type)}.p0"
    call(name, ir.VoidType(), items, address, _UNALIGNED, mask)


def _loaded(items: ir.Value, pointer: Value) -> Value:
    return cast(Value(items, Vector(stored(pointer.dtype))), pointer.dtype)


def _storable(items: Operand, pointer: Value) -> Value:
    return splat(cast(cast(items, pointer.dtype), stored(pointer.dtype)))


def load(pointer: Value, offset: Operand, mask: Value) -> Value:
    """Consecutive elements, and zero in the lanes that are masked off."""
    return _loaded(read_masked(advance(pointer, offset), mask.ir), pointer)


def store(pointer: Value, offset: Operand, items: Operand, mask: Value) -> None:
    start, vector = advance(pointer, offset), _storable(items, pointer)
    write = functools.partial(write_masked, start, vector.ir)
    if HAS_CHEAP_MASKS:
        write(mask.ir)
    else:  # a full mask then has a fast path
        full = constant(1, mask.type)
        either(reduce_all(mask), lambda: write(full.ir), lambda: write(mask.ir), likely=True)


def _pieces(start: Value, count: int) -> Iterator[tuple[range, ir.Value]]:
    """The lanes and the address of each of the plain accesses that make up `count` elements.

    A single element is a scalar, since LLVM can abort on a shuffle of a vector of one.
    """
    first, element = 0, llvm_type(stored(start.dtype))
    for width in (width for width in (8, 4, 2, 1) if count & width):
        type_ = (ir.VectorType(element, width) if width > 1 else element).as_pointer()
        yield range(first, first + width), builder().bitcast(advance(start, first).ir, type_)
        first += width


def load_short(pointer: Value, offset: Operand, remaining: Value, last: Value) -> Value:
    """A whole vector, or the `last` few elements if no more remain. It uses no mask.

    A masked access cannot take its value from a recent store, so in a recurrence it waits.
    """

    def first(count: int) -> Value:
        found = ir.VectorType(llvm_type(stored(pointer.dtype)), LANES)(None)
        for own, address in _pieces(advance(pointer, offset), count):
            piece = builder().load(address, align=1)
            if len(own) == 1:
                found = builder().insert_element(found, piece, ir.IntType(32)(own[0]))
            else:
                piece = shuffle(piece, piece, [k % len(own) for k in range(LANES)])
                found = shuffle(found, piece, [k + LANES * (k in own) for k in range(LANES)])
        return _loaded(found, pointer)

    return either(remaining >= LANES, lambda: first(LANES), lambda: first(last.literal))


def store_short(
    pointer: Value, offset: Operand, items: Operand, remaining: Value, last: Value
) -> None:
    vector = _storable(items, pointer).ir

    def first(count: int) -> None:
        for own, address in _pieces(advance(pointer, offset), count):
            if len(own) == 1:
                piece = builder().extract_element(vector, ir.IntType(32)(own[0]))
            else:
                piece = shuffle(vector, vector, own)
            builder().store(piece, address, align=1)

    either(remaining >= LANES, lambda: first(LANES), lambda: first(last.literal))


def prefetch(pointer: Value, offset: Operand) -> None:
    """Start to bring an element into the cache. It need not exist.

    Processors follow a stream of masked accesses less well than one of plain accesses.
    """
    place = builder().bitcast(advance(pointer, offset).ir, ir.IntType(8).as_pointer())
    call("llvm.prefetch.p0", ir.VoidType(), place, *map(ir.IntType(32), (0, 3, 1)))


def lane_addresses(pointer: Value, offsets: Value) -> Value:
    base = Value(builder().ptrtoint(pointer.ir, llvm_type(types.int64)), types.int64)
    return splat(cast(offsets, types.int64) * itemsize(pointer.dtype) + base)


def gather(pointer: Value, offsets: Value, mask: Value) -> Value:
    type_ = llvm_type(Vector(stored(pointer.dtype)))
    pointers_type = ir.VectorType(pointer.ir.type, LANES)
    pointers = builder().inttoptr(lane_addresses(pointer, offsets).ir, pointers_type)
    name = f"llvm.masked.gather.{mangled(type_)}.{mangled(pointers_type)}"
    return _loaded(call(name, type_, pointers, _UNALIGNED, mask.ir, type_(None)), pointer)


def _targets(pointer: Value, offsets: Value, mask: Value) -> list[Value]:
    """A pointer for each lane. Those masked off point at a spare zero, which saves branching."""
    spare = Value(stack_slot(llvm_type(stored(pointer.dtype))), pointer.type)
    spare[0] = 0
    addresses = select(mask, lane_addresses(pointer, offsets), lane_addresses(spare, splat(0)))
    places = (addresses.lane(lane).ir for lane in range(LANES))
    return [Value(builder().inttoptr(x, pointer.ir.type), pointer.type) for x in places]


def scatter(pointer: Value, offsets: Value, items: Operand, mask: Value) -> None:
    """Where offsets repeat, the last lane wins."""
    vector = splat(items)
    for lane, target in enumerate(_targets(pointer, offsets, mask)):
        target[0] = vector.lane(lane)


def scatter_add(pointer: Value, offsets: Value, items: Operand, mask: Value) -> None:
    """Add lane by lane, so that repeated offsets accumulate."""
    vector = splat(cast(items, pointer.dtype))
    for lane, target in enumerate(_targets(pointer, offsets, mask)):
        target[0] = target[0] + vector.lane(lane)


def _spread(vector: ir.Value, stride: int) -> ir.Value:
    """The lanes laid `stride` apart with zeros between, in two or four registers."""
    picks = [LANES] * (LANES << (stride - 1).bit_length())
    picks[: stride * LANES : stride] = range(LANES)
    return shuffle(vector, vector.type(None), picks)


def _reversed(vector: Value) -> Value:
    return Value(shuffle(vector.ir, vector.ir, range(LANES)[::-1]), vector.type)


def load_strided(pointer: Value, offset: Operand, stride: Value, mask: Value) -> Value:
    if stride.literal == 1:
        return load(pointer, offset, mask)
    start = advance(pointer, offset)
    if stride.literal == -1:
        return _reversed(load(start, 1 - LANES, _reversed(mask)))
    if stride.literal in _SHUFFLED_STRIDES:
        wide = read_masked(start, _spread(mask.ir, stride.literal))
        picks = range(0, stride.literal * LANES, stride.literal)
        return _loaded(shuffle(wide, wide, picks), pointer)
    return either(
        stride == 1,
        lambda: load(start, 0, mask),
        lambda: gather(start, _lane_numbers() * stride, mask),
    )


def store_strided(
    pointer: Value, offset: Operand, stride: Value, items: Operand, mask: Value
) -> None:
    start, vector = advance(pointer, offset), _storable(items, pointer)
    if stride.literal == 1:
        store(start, 0, vector, mask)
    elif stride.literal == -1:
        store(start, 1 - LANES, _reversed(vector), _reversed(mask))
    elif HAS_CHEAP_MASKS and stride.literal in _SHUFFLED_STRIDES:
        write_masked(start, _spread(vector.ir, stride.literal), _spread(mask.ir, stride.literal))
    else:
        either(
            stride == 1,
            lambda: store(start, 0, vector, mask),
            lambda: scatter(start, _lane_numbers() * stride, vector, mask),
        )


def _reduction(combine: Callable[[Value, Value], Value]) -> Callable[[Value], Value]:
    def reduce(vector: Value) -> Value:
        if not vector.is_vector:
            return vector
        width = LANES
        while width := width // 2:
            partners = shuffle(vector.ir, vector.ir, [lane ^ width for lane in range(LANES)])
            vector = combine(vector, Value(partners, vector.type))
        return vector.lane(0)

    return reduce


reduce_mul, reduce_max, reduce_min = map(_reduction, (operator.mul, maximum, minimum))


def reduce_add(vector: Value) -> Value:
    """The sum of the lanes. Booleans are counted."""
    return _reduction(operator.add)(cast(vector, types.int64) if is_bool(vector.dtype) else vector)


def _mask_reduction(name: str) -> Callable[[Value], Value]:
    def reduce(vector: Value) -> Value:
        mask = cast(vector, types.boolean)
        if not mask.is_vector:
            return mask
        result = call(f"llvm.vector.reduce.{name}.v{LANES}i1", ir.IntType(1), mask.ir)
        return Value(result, types.boolean)

    return reduce


reduce_any, reduce_all = map(_mask_reduction, ("or", "and"))
