"""Making arrays."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ast_xform.core.records import definition, linear, loops, result
from ast_xform.core.types import (
    Array,
    NotStaticError,
    Scalar,
    Shape,
    Size,
    as_extent,
    as_shape,
    least,
    numeric,
)
from ast_xform.runtime.arithmetic import cast, unchanged

from .shapes import in_fortran_order
from .support import listed, operand, spread


def _numeric_dtype(dtype: Any) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if found.kind not in "biufc" or not found.isnative:
        raise NotStaticError(f"{found} is not a plain numeric dtype")
    return found


def _never_negative(shape: Any, dtype: Any) -> bool:
    sizes = shape if isinstance(shape, (tuple, list)) else [shape]
    return all(
        not isinstance(n, Scalar) or (n.size and n.size.least is not None and n.size.least >= 0)
        for n in sizes
    )


@result(np.empty, np.zeros, np.ones, constant=True, safe=_never_negative)
def _blank_type(shape: Any, dtype: Any = None) -> Any:
    return Array(_numeric_dtype(dtype), as_shape(shape))


@result(np.empty_like, np.zeros_like, np.ones_like, constant=True, safe=lambda a, dtype: True)
def _like_type(a: Any, /, dtype: Any = None) -> Any:
    model = numeric(a)
    contiguous = len(model.shape) < 2 or getattr(model, "contiguous", True)
    return Array(_numeric_dtype(model.dtype if dtype is None else dtype), model.shape, contiguous)


@definition(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    out = np.empty(shape, np.asarray(fill_value).dtype if dtype is None else dtype)
    out[...] = fill_value
    return out


@definition(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    out = np.empty_like(a, dtype)
    out[...] = fill_value
    return out


@result(np.arange)
def _arange_type(stop: Any, /) -> Any:
    if numeric(stop).dtype != np.int64 or numeric(stop).shape:
        raise NotStaticError("the range is not of integers")
    size = numeric(stop).size  # type: ignore[union-attr]
    never_negative = size is not None and size.least is not None and size.least >= 0
    return Array(np.dtype(np.int64), (as_extent(stop) if never_negative else Size(),))


@definition(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    kind = np.result_type(start, stop, step, np.int64) if dtype is None else np.dtype(dtype)
    if np.result_type(start, stop, step).kind == "f":
        count = int(np.ceil((stop - start) / step))
    else:
        count = int(-((start - stop) // step))
    first = cast(start, kind)
    return first + cast(np.arange(count), kind) * (cast(start + step, kind) - first)


def _layout(items: Any) -> tuple[Shape, list[np.dtype[Any]]]:
    if not isinstance(items, (list, tuple)):
        return numeric(items).shape, [numeric(items).dtype]
    layouts = [_layout(item) for item in items]
    shapes = [shape for shape, _ in layouts] or [()]
    if len({len(shape) for shape in shapes}) > 1:
        raise NotStaticError("the items of an array have different ranks")
    inner = []
    for extents in zip(*shapes, strict=True):
        exact = {extent for extent in extents if isinstance(extent, int)}
        if len(exact) > 1:
            raise NotStaticError("the items of an array have different shapes")
        inner.append(exact.pop() if exact else max(extents, key=least))
    return (len(items), *inner), [dtype for _, dtypes in layouts for dtype in dtypes]


@result(np.array, safe=lambda items, dtype: all(isinstance(n, int) for n in _layout(items)[0]))
def _array_type(items: Any, /, dtype: Any = None) -> Any:
    shape, dtypes = _layout(items)
    found = _numeric_dtype(np.result_type(*dtypes or [np.dtype(float)]) if dtype is None else dtype)
    return Array(found, shape, len(shape) < 2 or getattr(items, "contiguous", True))


@linear(np.array)
def _array(dy: Any, items: Any, /, dtype: Any = None) -> Any:
    if not isinstance(items, (list, tuple)):
        return dy
    return [_array(dy[k], item) for k, item in enumerate(items)]


def _laid_out(a: Any, order: Any, is_new: bool) -> Any:
    """The array itself if its memory has that order, and otherwise a copy that does."""
    if order in (None, "K", "A", "k", "a") or a.ndim == 0:
        return a
    if in_fortran_order(a, order):
        return _laid_out(a.T, "C", is_new).T
    if a.flags.c_contiguous:
        return a
    # When specialising, an array that is not known to be in order may be all the same.
    return a.copy() if is_new else unchanged(unchanged(a).copy())


@definition(np.array)
def _array_with_options(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    """`subok` makes no difference to the plain arrays that definitions are given."""
    if isinstance(copy, enum.Enum):  # NumPy's own names for the three choices
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    out = np.array(object, dtype) if copy else np.asarray(object, dtype)
    out = _laid_out(out, order, bool(copy))
    if copy is False and not np.may_share_memory(out, object) and out.size:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return out[(None,) * (ndmin - out.ndim)] if out.ndim < ndmin else out


@definition(np.asarray, np.asanyarray)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Any:
    if device not in (None, "cpu"):
        raise ValueError('Device not understood. Only "cpu" is allowed')
    if order is not None or copy is not None:
        return np.array(a, dtype, copy=copy, order=order)
    if isinstance(a, np.ndarray) and (dtype is None or a.dtype == dtype):
        return a
    return np.array(a, dtype)


@definition(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return np.array(a, dtype, copy=None, order="C", ndmin=1)


@definition(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return np.array(a, dtype, copy=None, order="F", ndmin=1)


@definition(np.copy)
def _copy_in_order(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return np.array(a, order=order, subok=subok)


@definition(np.fromiter)
def _fromiter(iter: Any, dtype: Any) -> Any:
    return np.array(list(iter), dtype)


def _blank_with_options(blank: Any, like: Any) -> None:
    @definition(blank)
    def in_order(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
        if order not in ("C", "F"):
            raise ValueError("only 'C' or 'F' order is permitted")
        return blank(shape, dtype) if order == "C" else blank(tuple(listed(shape)[::-1]), dtype).T

    @definition(like)
    def reshaped(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
        if shape is None:
            return like(a, dtype)
        return blank(shape, np.asarray(a).dtype if dtype is None else dtype)


_blank_with_options(np.empty, np.empty_like)
_blank_with_options(np.zeros, np.zeros_like)
_blank_with_options(np.ones, np.ones_like)


@loops(np.linspace)
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    if num < 0:
        raise ValueError("Number of samples must be non-negative.")
    start, stop = operand(start), operand(stop)
    span, gaps = stop * 1.0 - start, num - 1 if endpoint else num
    steps = spread(np.arange(num), 0, np.ndim(span) + 1)
    points = steps.astype(np.result_type(span)) * (span / max(gaps, 1)) + start
    return np.where((steps == gaps) & (steps > 0), stop, points) if endpoint else points


@definition(np.linspace)
def _linspace_with_options(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = np.moveaxis(np.linspace(start, stop, num, endpoint), 0, axis)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    if not retstep:
        return points
    gaps = num - 1 if endpoint else num
    return points, np.subtract(stop, start) / gaps if gaps > 0 else np.float64(np.nan)


@loops(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    powers = np.linspace(start, stop, num, endpoint)
    return np.power(base, powers[(slice(None), *[None] * (np.ndim(base) + 1 - powers.ndim))])
