"""Helpers that rules and definitions share. They are compiled along with their callers.

A helper under `functools.cache` is run, not compiled, so it may use any Python on constants.
"""

from __future__ import annotations

import copy
import math
import types
from typing import Any

import numpy as np

from ast_xform.core.types import Array, NotStaticError
from ast_xform.runtime.arithmetic import unbroadcast

ABSENT: Any = np._NoValue


def own_source(fn: Any) -> Any:
    """A library's Python function without its record, for what a definition does not cover."""
    fn = getattr(fn, "_implementation", fn)
    twin = types.FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
    twin.__kwdefaults__ = copy.copy(fn.__kwdefaults__)
    return twin


def with_arguments(fn: Any, args: Any) -> Any:
    """A solver's callback, if there is one, with its extra arguments bound."""
    extra = args if isinstance(args, tuple) else (args,)
    return (lambda *point: fn(*point, *extra)) if callable(fn) else fn


def always(*operands: Any, **keywords: Any) -> bool:
    return True


def is_short(extent: Any) -> bool:
    """Whether an extent is a small constant, at which loops beat a call into a library."""
    return isinstance(extent, int) and extent <= 16


def array_type(operand: Any, least_rank: int = 0) -> Array:
    if not isinstance(operand, Array) or len(operand.shape) < least_rank:
        raise NotStaticError("an array with enough axes is needed")
    return operand


# Axes


def position(axis: Any, ndim: int) -> Any:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def listed(value: Any) -> Any:
    """One item or several, as a list."""
    return list(value) if isinstance(value, (tuple, list, range)) or np.ndim(value) else [value]


def positions(axis: Any, ndim: int) -> Any:
    """An `axis` argument as a list of non-negative positions."""
    if axis is None:
        return list(range(ndim))
    found = [position(k, ndim) for k in listed(axis)]
    for k in range(1, len(found)):
        if found[k] in found[:k]:
            raise ValueError("repeated axis")
    return found


def along(axis: int, item: Any) -> Any:
    """The index that applies `item` to one non-negative axis."""
    return (slice(None),) * axis + (item,) if axis else item


def part(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return a[along(axis, slice(start, stop))]


def spread(vector: Any, axis: int, ndim: int) -> Any:
    """A vector laid along one axis, to broadcast against an array of that rank."""
    return vector[(slice(None), *[None] * (ndim - axis - 1))] if axis < ndim - 1 else vector


def with_extent(shape: Any, axis: int, extent: Any) -> Any:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def as_matrices(a: Any, lead: int, split: int, *, is_turned: bool) -> Any:
    """The axes from `lead` to `split` as rows, and the later ones as columns.

    If the array was turned so from the other order, merging them in that one needs no copy.
    """
    stack, rows, columns = a.shape[:lead], volume(a.shape[lead:split]), volume(a.shape[split:])
    if not is_turned:
        return np.reshape(a, (*stack, rows, columns))
    order = [*range(lead), *range(split, a.ndim), *range(lead, split)]
    return flipped(np.reshape(permuted(a, order), (*stack, columns, rows)))


def permuted(a: Any, order: Any) -> Any:
    return a if list(order) == list(range(a.ndim)) else np.transpose(a, tuple(order))


def to_last(a: Any, axis: int) -> Any:
    return permuted(a, [*[k for k in range(a.ndim) if k != axis], axis])


def on_axis(a: Any, axis: Any) -> Any:
    """The array and the position of its axis, where no axis means the flattened array."""
    a = np.asarray(a)
    if axis is None or a.ndim == 0:
        return a if a.ndim == 1 else np.ravel(a), position(axis or 0, 1)
    return a, position(axis, a.ndim)


def as_rows(a: Any, axis: Any) -> Any:
    """The array with the axes to be reduced joined into one, which comes last."""
    axes = positions(axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    moved = permuted(a, kept + axes)
    if len(axes) == 1:
        return moved
    return np.reshape(moved, (*[a.shape[k] for k in kept], count_along(a, axis)))


def count_along(a: Any, axis: Any) -> Any:
    return volume([a.shape[k] for k in positions(axis, a.ndim)])


def volume(extents: Any) -> Any:
    return math.prod(extents[1:], start=extents[0]) if len(extents) else 1


def keeping_axes(reduced: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Put back the reduced axes of `a`, if that is asked for."""
    if keepdims is ABSENT or not keepdims or a.ndim == 0:
        return reduced
    axes = positions(axis, a.ndim)
    index = [None if k in axes else slice(None) for k in range(a.ndim)]
    return np.asarray(reduced)[(..., *index)]


def unflattened(values: Any, a: Any) -> Any:
    """Values for each element of `a`, which may have been flattened, in its shape."""
    return values if np.ndim(values) == np.ndim(a) else np.reshape(values, np.shape(a))


def for_each(kernel: Any, batch_rank: int, *arrays: Any) -> None:
    """Call `kernel` on the members of arrays whose leading axes are one batch."""
    if batch_rank == 0:
        kernel(*arrays)
    else:
        for i in range(len(arrays[0])):
            for_each(kernel, batch_rank - 1, *[a[i] for a in arrays])


def along_lanes(kernel: Any, axis: int, *arrays: Any) -> None:
    """Call `kernel` on the arrays' vectors along an axis."""
    for_each(kernel, arrays[0].ndim - 1, *[to_last(a, axis) for a in arrays])


# Values


def operand(value: Any) -> Any:
    """A sequence as an array. A Python number stays one, so that it promotes as it should."""
    return np.asarray(value) if isinstance(value, (list, tuple, range)) else value


def inexact(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def of_dtype(a: Any, dtype: Any) -> Any:
    return a if dtype is None or a.dtype == dtype else a.astype(dtype)


def unwrapped(a: Any) -> Any:
    """A scalar in place of an array with no axes."""
    return a[()] if isinstance(a, np.ndarray) and a.ndim == 0 else a


def delivered(value: Any, out: Any) -> Any:
    """A result, written to `out` if there is one."""
    if out is None:
        return value
    if out is ...:
        return np.asarray(value)
    target = out[0] if isinstance(out, tuple) else out
    if target.shape != np.shape(value):
        raise ValueError("the output array has the wrong shape")
    target[...] = value
    return target


def conj(a: Any) -> Any:
    return np.conjugate(a) if np.iscomplexobj(a) else a


def real(a: Any) -> Any:
    return np.real(a) if np.iscomplexobj(a) else a


def squared_size(a: Any) -> Any:
    return real(a * conj(a))


def flipped(matrices: Any) -> Any:
    return matrices.T if matrices.ndim == 2 else np.swapaxes(matrices, -1, -2)


def hermitian(matrices: Any) -> Any:
    return conj(flipped(matrices))


def over_batch(gradient: Any, matrices: Any) -> Any:
    """A gradient summed over the batch axes along which its matrices were broadcast."""
    return unbroadcast(gradient, np.shape(matrices)) if gradient.ndim > 2 else gradient
