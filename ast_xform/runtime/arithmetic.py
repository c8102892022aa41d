"""The few operations that derivative code needs and NumPy lacks."""

from __future__ import annotations

from typing import Any

import numpy as np


def has_nan(array: Any) -> Any:
    # BLAS finds one soonest, but on a long array it starts threads, which stall a busy machine.
    witness = np.vdot(array, array) if array.size < 8192 else array.max()
    return witness != witness


def chain(derivative: Any, partial: Any) -> Any:
    """`derivative * partial`, except that a zero derivative stays zero through inf and NaN."""
    product = derivative * partial
    if not isinstance(product, np.ndarray):
        return product if product == product or derivative != 0 else type(product)(0)
    if has_nan(product):
        np.copyto(product, 0, where=derivative == 0)
    return product


def add_at(array: Any, index: Any, values: Any) -> None:
    """`array[index] += values`, where an element that is indexed twice receives both."""
    items = index if isinstance(index, tuple) else (index,)
    if any(isinstance(item, (np.ndarray, list, tuple, range)) for item in items):
        if np.ndim(values) == 1 == array.ndim and any(np.ndim(item) > 1 for item in items):
            # NumPy does not broadcast these, and reads past their end.
            values = np.reshape(values, (1, -1))
        np.add.at(array, index, values)
    else:
        array[index] += values


def last_writes(shape: tuple[int, ...], index: Any) -> Any:
    """For each position of an index, whether a store through it is the one that remains."""
    slots = np.empty(shape, np.intp)
    picked = slots[index]
    order = np.arange(picked.size).reshape(picked.shape)
    slots[index] = order
    return slots[index] == order


def unbroadcast(values: Any, shape: tuple[int, ...]) -> Any:
    """Sum `values` over the axes along which an array of `shape` was broadcast to meet them."""
    found = np.shape(values)
    if found == shape:
        return values
    extra = len(found) - len(shape)
    stretched = [extra + k for k, n in enumerate(shape) if n != found[extra + k]]
    total = np.sum(values, axis=(*range(extra), *stretched))
    return total.reshape(shape) if shape else total


def overlaps_itself(array: Any, skip_broadcast: bool = False) -> bool:
    """Whether two elements may share memory, as in a broadcast or a sliding window."""
    reach = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape)):
        if length > 1 and (stride or not skip_broadcast):
            if stride < reach:
                return True
            reach += stride * (length - 1)
    return False


def extent(array: Any, axis: int) -> int:
    return int(array.shape[axis])


def cast(value: Any, dtype: Any) -> Any:
    """A new array, or a NumPy scalar, of that dtype."""
    return value.astype(dtype) if isinstance(value, np.ndarray) else np.dtype(dtype).type(value)


def stop_gradient(value: Any) -> Any:
    """`value`, treated as a constant by every derivative."""
    return value


def unchanged(array: Any) -> Any:
    """The array, where a copy stands for it. Specialising fails if it is written afterwards."""
    return array


def at_zeros(value: Any, equivalent: Any) -> Any:
    """`value`, taken from `equivalent` where both are zero, and so with its derivatives."""
    if np.ndim(value):
        return np.where((value == 0) & (equivalent == 0), equivalent, value)
    return equivalent if value == 0 and equivalent == 0 else value
