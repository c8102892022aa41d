"""Reading and writing arrays. The engine owns these derivatives, which work on shadows."""

from __future__ import annotations

import operator as op
from typing import Any

import numpy as np

from ast_xform.core.indexing import always_in_range, indexed
from ast_xform.core.records import elementwise, linear, loops, result
from ast_xform.core.types import (
    Array,
    NotStaticError,
    as_shape,
    broadcast,
    is_inexact,
    numeric,
    value_of,
)
from ast_xform.runtime.arithmetic import add_at, cast, last_writes, unbroadcast, unchanged

result(op.getitem, view=True, safe=always_in_range)(indexed)


@result(op.setitem, add_at, writes=True)
def _store_type(array: Any, index: Any, values: Any) -> None:
    place, stored = indexed(array, index), numeric(values)
    if len(stored.shape) > len(place.shape):
        raise NotStaticError("a stored value has more axes than its place")
    if stored.dtype.kind == "c" != place.dtype.kind or (
        is_inexact(stored) and place.dtype.kind == "u"
    ):
        raise NotStaticError(f"{stored.dtype} is stored into {place.dtype}")
    broadcast([place.shape, stored.shape])


@result(last_writes, constant=True)
def _last_writes_type(shape: Any, index: Any) -> Any:
    return value_of(bool, indexed(Array(np.dtype(bool), as_shape(shape)), index).shape)


loops(last_writes)(last_writes)


@elementwise(np.copy, singular=False)
def _copy(y: Any, a: Any) -> Any:
    return 1


@result(np.copy, safe=lambda a: True)
def _copy_type(a: Any) -> Any:
    source = numeric(a)
    contiguous = len(source.shape) < 2 or getattr(source, "contiguous", True)
    return Array(source.dtype, source.shape, contiguous)


@result(cast)
def _cast_type(value: Any, dtype: Any) -> Any:
    if np.dtype(dtype).kind not in "biufc":
        raise NotStaticError(f"{dtype} is not a numeric dtype")
    if isinstance(value, Array):
        return Array(np.dtype(dtype), value.shape, _copy_type(value).contiguous)
    return value_of(dtype, numeric(value).shape)


@linear(unbroadcast)
def _unbroadcast(dy: Any, values: Any, shape: Any) -> Any:
    return np.broadcast_to(dy, np.shape(values))


@result(unbroadcast, view=True, safe=lambda values, shape: True)
def _unbroadcast_type(values: Any, shape: Any) -> Any:
    return value_of(numeric(values).dtype, as_shape(shape), contiguous=False)


@loops(np.nonzero, constant=True)
def _nonzero(a: Any) -> Any:
    flat = np.ravel(a)
    found = np.empty((a.ndim, np.sum(flat != 0)), np.intp)
    count = 0
    for position in range(len(flat)):
        if flat[position]:
            rest = position
            for axis in range(a.ndim - 1, 0, -1):
                found[axis, count] = rest % a.shape[axis]
                rest //= a.shape[axis]
            found[0, count] = rest
            count += 1
    return tuple([found[axis].copy() for axis in range(a.ndim)])


@linear(unchanged)
def _unchanged(dy: Any, array: Any) -> Any:
    return dy


@result(unchanged, view=True, safe=lambda array: True)
def _unchanged_type(array: Any) -> Any:
    return numeric(array)
