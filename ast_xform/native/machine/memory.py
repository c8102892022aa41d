"""Pointers and sizes."""

from __future__ import annotations

from numba.core import types

from .control import stack_slot
from .datatypes import Pointer, Type, itemsize, llvm_type, stored
from .host import CACHE_LINE
from .values import Operand, Value, advance, builder, cast, select, value

_ABSURD_SIZE = 2**60  # no allocator grants this many bytes, and sums of a few do not overflow


def as_word(pointer: Value) -> Value:
    return Value(builder().ptrtoint(pointer.ir, llvm_type(types.int64)), types.int64)


def as_pointer(word: Operand, dtype: Type) -> Value:
    return Value(builder().inttoptr(value(word).ir, llvm_type(Pointer(dtype))), Pointer(dtype))


def null(dtype: Type) -> Value:
    return Value(llvm_type(Pointer(dtype))(None), Pointer(dtype))


def _typed_word(words: Value, index: Operand, dtype: Type) -> Value:
    type_ = Pointer(dtype)
    return Value(builder().bitcast(advance(words, index).ir, llvm_type(type_)), type_)


def put_word(words: Value, index: Operand, item: Value) -> None:
    """Keep a scalar or a pointer in an array of words."""
    word = as_word(item) if isinstance(item.type, Pointer) else item
    _typed_word(words, index, word.type)[0] = word


def get_word(words: Value, index: Operand, type_: Type) -> Value:
    if isinstance(type_, Pointer):
        return as_pointer(words[index], type_.dtype)
    return _typed_word(words, index, type_)[0]


def byte_count(count: Operand, dtype: Type) -> Value:
    """The size of `count` elements. A negative or huge count gives one that cannot be allocated."""
    count, limit = cast(count, types.int64), _ABSURD_SIZE // itemsize(dtype)
    return select(count.view(types.uint64) < limit, count, limit) * itemsize(dtype)


def stack_buffer(count: Value, dtype: Type) -> Value:
    """Storage for a constant number of elements, in the kernel's frame."""
    if not isinstance(count.literal, int) or count.literal < 0:
        raise TypeError("a stack buffer needs a constant size")
    slot = stack_slot(llvm_type(stored(dtype)), max(count.literal, 1))
    slot.align = CACHE_LINE
    return Value(slot, Pointer(dtype))
