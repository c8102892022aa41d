"""The instructions behind Python's operators, builtins and `for` loops in a kernel."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.core.types import containers

from .arithmetic import absolute, add_overflows, floor_divide, remainder, shift_left, shift_right
from .arrays import address, field, stride
from .control import stack_slot, when
from .datatypes import Counter, Pointer, Range, llvm_type
from .host import LANES
from .maths import power
from .values import Value, advance, builder, cast, emitter, select, value


def _range(*bounds: Value) -> Value:
    start, stop, step = (*((value(0), *bounds) if len(bounds) == 1 else bounds), value(1))[:3]
    if not all(isinstance(x.type, types.Integer) for x in bounds):
        raise TypeError("a range needs integers")
    if not step.literal:
        with when(step == 0, likely=False):
            emitter().context.call_conv.return_native_none(builder())  # give up
    words = [cast(x, types.int64).ir for x in (start, stop, step)]
    return Value(cgutils.pack_array(builder(), words), Range(step.literal))


def _iterate(bounds: Value) -> Value:
    state = Value(stack_slot(llvm_type(types.int64), 3), Pointer(types.int64))
    for index in range(3):
        state[index] = Value(builder().extract_value(bounds.ir, index), types.int64)
    return Value(state.ir, Counter(bounds.type.step))


def _next(counter: Value) -> Value:
    state, known_step = Value(counter.ir, Pointer(types.int64)), counter.type.step
    index, stop, step = state[0], state[1], value(known_step) if known_step else state[2]
    # A step of a few registers runs over memory, so it cannot overflow; a step of one never does.
    if known_step and (abs(known_step) == 1 or known_step in range(LANES, 8 * LANES + 1, LANES)):
        state[0] = Value(builder().add(index.ir, step.ir, flags=["nsw"]), types.int64)
    else:
        state[0] = following = index + step
        state[1] = select(add_overflows(index, step), following, stop)  # which then ends the loop
    if known_step:
        inside = index < stop if known_step > 0 else index > stop
    else:
        inside = select(step > 0, index < stop, index > stop)
    pair = cgutils.make_anonymous_struct(builder(), [index.ir, inside.ir])
    return Value(pair, containers.Pair(types.int64, types.boolean))


def _element(container: Value, index: Value | tuple[Value, ...]) -> Value:
    """A pointer to an element of an array, or to one behind a pointer."""
    indices = index if isinstance(index, tuple) else (index,)
    if isinstance(container.type, Pointer):
        return advance(container, *indices)
    if len(indices) != container.type.ndim:
        raise TypeError("an array needs one index for each axis")
    offset = sum(cast(i, types.int64) * stride(container, value(k)) for k, i in enumerate(indices))
    return advance(address(container), offset)


def get_item(container: Any, index: Any) -> Value:
    if isinstance(container, tuple):
        return container[index.literal]
    return _element(container, index)[0]


def set_item(container: Value, index: Any, item: Value) -> None:
    _element(container, index)[0] = item


def get_attribute(array: Value, name: str) -> Value:
    if name == "shape":
        return Value(field(array, "shape"), containers.Tuple([types.int64] * array.type.ndim))
    if name == "size":
        return Value(field(array, "nitems"), types.int64)
    raise AttributeError("an array has only `shape` and `size` in a kernel")


def _length(array: Value) -> Value:
    return Value(builder().extract_value(field(array, "shape"), 0), types.int64)


def _truth(x: Value) -> Value:
    if x.is_vector:
        raise TypeError("a vector has no truth value: use reduce_any or reduce_all")
    return cast(x, types.boolean)


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *xs: functools.reduce(lambda best, x: select(beats(x, best), x, best), xs)


_AS_THEY_ARE = "add sub mul truediv and_ or_ xor neg invert lt le gt ge eq ne"
SYNTAX: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _AS_THEY_ARE.split()},
    operator.floordiv: floor_divide,
    operator.mod: remainder,
    operator.pow: power,
    operator.lshift: shift_left,
    operator.rshift: shift_right,
    operator.pos: lambda x: x,
    operator.not_: lambda x: ~cast(x, types.boolean),
    bool: _truth,
    int: lambda x: cast(x, types.int64),
    float: lambda x: cast(x, types.float64),
    abs: absolute,
    max: _extreme(operator.gt),
    min: _extreme(operator.lt),
    len: _length,
    range: _range,
    operator.getitem: get_item,
    "getiter": _iterate,
    "iternext": _next,
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "xor"):
    SYNTAX[getattr(operator, f"i{_name}")] = SYNTAX[getattr(operator, _name)]
SYNTAX |= {operator.iand: operator.and_, operator.ior: operator.or_}
