"""`x[mask]` for a traced mask, held as the whole array beside the mask.

It can go through elementwise functions, and then into a reduction or a masked assignment.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ast_xform.staging import library
from ast_xform.staging.arithmetic import to_int
from ast_xform.staging.indexing import SHAPE_ADVICE, getitem, setitem
from ast_xform.staging.session import here, now, refuse, running
from ast_xform.staging.values import (
    Staged,
    Unsized,
    adopted,
    arrays_in,
    dtype_of,
    is_traced,
    kind_of,
    lift,
    read,
    staged,
)

_ELEMENTWISE = library.functions(
    "where clip round real imag sinc nan_to_num copy astype zeros_like ones_like full_like isclose"
)


class Selection(Unsized):
    """The `rows` at which the flat `mask` holds. The other rows have no meaning."""

    def __init__(self, rows: Any, mask: Any, source: Any) -> None:
        self.rows, self.mask = rows, mask
        self.source = source  # the framework's mask, by which two selections are known to align
        self.origin, self.birth = here(), now()

    def like(self, rows: Any) -> Selection:
        return Selection(rows, self.mask, self.source)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def count(self) -> Any:
        return to_int(library.call(np.count_nonzero, self.mask))

    @property
    def shape(self) -> tuple[Any, ...]:
        return (self.count, *self.rows.shape[1:])

    @property
    def size(self) -> Any:
        return self.count * math.prod(self.rows.shape[1:])

    def filled(self, value: Any, other: Any) -> Any:
        """`value` in the selected rows and `other` elsewhere, where no derivative passes."""
        session, dtype = running.session, dtype_of(value)
        mask = session.call(np.reshape, read(self.mask), (-1,) + (1,) * (self.rows.ndim - 1))
        return staged(session.call(np.where, mask, lift(value), session.constant(other, dtype)))

    def aligned(self, other: Selection) -> Any:
        """The rows of another selection, moved to the places of these."""
        if other.source is self.source:
            return other.rows
        session, size, count = running.session, len(other.mask), other.count
        differ = (count != self.count) & (count != 1)
        session.check(read(differ), ValueError, "two masks select different numbers of elements")
        ranks = session.call(np.where, read(other.mask), read(other.mask.cumsum() - 1), size)
        order = session.backend.setitem(
            session.constant(np.zeros(size + 1, int)), (ranks,), session.constant(np.arange(size))
        )
        wanted = library.call(
            np.maximum, library.call(np.minimum, self.mask.cumsum(), count) - 1, 0
        )
        positions = session.backend.getitem(order, (read(wanted),))
        return staged(session.backend.getitem(lift(other.rows), (positions,)))

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.rows, name)
        if name in ("real", "imag"):
            return call(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        fn = getattr(np, name, None)
        if fn not in _REDUCTIONS and fn not in (*_ELEMENTWISE, np.dot, np.conj):
            self.refuse()
        return functools.partial(getattr(np, name), self)

    def __getitem__(self, index: Any) -> Selection:
        keeps_rows = type(index) is tuple and type(index[0]) is slice and index[0] == slice(None)
        if not keeps_rows or not _is_basic(index):
            self.refuse()
        return self.like(getitem(self.rows, index))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc, *args, **kwargs) if method == "__call__" else self.refuse()

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(fn, *args, **kwargs) if holds_selection(args) else self.refuse()

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = "a traced mask selects a number of elements that is not fixed"
        refuse(cause, f"Reduce them, or assign them under a mask. {SHAPE_ADVICE}", self.origin)

    __array__ = __len__ = __iter__ = __bool__ = __float__ = __setitem__ = __str__ = refuse


def holds_selection(values: Any) -> bool:
    return Selection in map(type, values)


def _is_basic(parts: Any) -> bool:
    return all(
        type(part) is slice or part is None or part is ... or np.ndim(part) == 0 for part in parts
    )


def positions(mask: Any) -> tuple[Selection]:
    """`np.nonzero` of a vector."""
    mask = adopted(mask).astype(bool, copy=False)
    found = Selection(staged(np.arange(mask.size)), staged(read(mask)), read(mask))
    return (found,) if mask.ndim == 1 else found.refuse()


def is_unknown(value: Any) -> bool:
    return is_traced(value) and running.session.backend.known(read(value)) is None


def has_no_array(index: Any) -> bool:
    return {int, slice}.issuperset(map(type, index if type(index) is tuple else (index,)))


def is_masked(index: Any) -> bool:
    """Whether an index starts with a mask that only the graph knows, and has no other array."""
    mask, *rest = index if type(index) is tuple and index else (index,)
    is_mask = type(mask) is Selection or (is_unknown(mask) and mask.dtype == bool)
    return is_mask and _is_basic(rest)


def mask_first(array: Staged, index: Any, is_filling: bool = False) -> tuple[Staged, Any]:
    """`a[i, mask]` as `a[i][mask]`. A fill may also have slices before its mask."""
    parts = list(index) if type(index) is tuple else []
    if len(parts) < 2 or not is_masked(parts[-1]):
        return array, index
    *leading, mask = parts
    slices = sum(type(part) is slice for part in leading)
    if any(part is None or part is ... for part in leading) or not _is_basic(leading):
        return array, index
    if slices and not is_filling:
        return array, index
    view = getitem(array, tuple(leading))
    if slices:
        view = library.call(np.moveaxis, view, range(slices), range(-slices, 0))
    return view, mask


def _split(array: Staged, index: Any) -> tuple[Staged, Any]:
    """The view that the rest of the index takes, and the mask."""
    mask, *rest = index if type(index) is tuple else (index,)
    if type(mask) is Selection:
        if mask.rows.is_traced or mask.rows.shape != array.shape[:1]:  # not as `positions` gave it
            mask.refuse()
        mask = mask.mask
    if mask.shape != array.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of {array.shape}")
    return getitem(array, (*[slice(None)] * mask.ndim, *rest)) if rest else array, mask


def selected(array: Staged, index: Any) -> Selection:
    array, mask = _split(array, index)
    session, source = running.session, read(mask)
    rows = session.call(np.reshape, lift(array), (mask.size, *array.shape[mask.ndim :]))
    return Selection(staged(rows), staged(session.call(np.ravel, source)), source)


def assign(array: Staged, index: Any, value: Any) -> None:
    """`array[mask] = value`."""
    session, old = running.session, selected(array, index)
    view, _ = _split(array, index)
    new = lift(_broadcastable(old, value), view.dtype)
    mask = session.call(np.reshape, read(old.mask), (-1,) + (1,) * (old.ndim - 1))
    rows = session.call(
        np.where, mask, session.call(np.broadcast_to, new, old.rows.shape), read(old.rows)
    )
    setitem(view, ..., staged(session.call(np.reshape, rows, view.shape)))


def _broadcastable(first: Selection, value: Any) -> Any:
    """An operand that goes with the rows of a selection, however many of them there are."""
    if type(value) is Selection:
        return first.aligned(value) if value.ndim == first.ndim else value.refuse()
    value = library.as_operand(value)
    shape: Any = () if isinstance(value, type) else np.shape(value)
    if len(shape) > first.ndim or (len(shape) == first.ndim and shape[0] != 1):
        first.refuse()
    return value


def operate(fn: Callable[..., Any], *operands: Any, **options: Any) -> Selection:
    """An elementwise function. The rows that are not selected get ones, and give no derivative."""
    first = next(operand for operand in operands if type(operand) is Selection)
    values = [_broadcastable(first, operand) for operand in operands]
    arrays = [x for x in arrays_in(values) if kind_of(x) != "number"]
    arrays += [x for x in values if isinstance(x, np.generic)]
    common = np.result_type(*(x.dtype for x in arrays))

    def safe(value: Any) -> Any:
        if not is_traced(value) or value.dtype == bool:
            return value
        if kind_of(value) == "number":
            weak = np.zeros((), value.dtype).item()
            value = staged(lift(value, np.result_type(common, weak), True), "scalar")
        return first.filled(adopted(value), 1)

    return first.like(fn(*map(safe, values), **options))


def call(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy or SciPy, with a selection among its arguments."""
    first = next(arg for arg in args if type(arg) is Selection)
    is_simple = (
        type(fn) is np.ufunc and fn.signature is None and (fn.nin, fn.nout) == (len(args), 1)
    )
    if (is_simple or fn in _ELEMENTWISE) and not (fn is np.where and len(args) == 1):
        if "out" in kwargs or any(map(is_traced, kwargs.values())):
            first.refuse()
        return operate(lambda *values: library.call(fn, *values, **kwargs), *args)
    if fn in (np.dot, np.matmul) and all(type(x) is Selection and x.ndim == 1 for x in args):
        return _sum(call(np.multiply, *args), None)
    if fn in (np.dot, np.matmul) and len(args) == 2 and not (holds_selection(args[1:]) or kwargs):
        if first.ndim != 2 or np.ndim(args[1]) > 2:
            first.refuse()
        return first.like(library.call(fn, first.filled(first.rows, 0), args[1]))
    if fn in (np.size, np.shape, np.ndim) and len(args) == 1 and not kwargs:
        return getattr(first, fn.__name__)
    options = dict(zip(["axis"], args[1:])) | kwargs
    axis = options.pop("axis", None)
    known = {"ddof"} if fn in (np.var, np.std) else set()
    if fn not in _REDUCTIONS or args[0] is not first or len(args) > 2 or options.keys() - known:
        first.refuse()
    if fn is np.linalg.norm and len(args) > 1:  # its second argument is not the axis
        first.refuse()
    if axis is None or axis in (0, -first.ndim):
        return _REDUCTIONS[fn](first, axis, **options)
    if type(axis) is not int:
        first.refuse()
    return operate(lambda rows: library.call(fn, rows, axis=axis, **options), first)


def _ignoring(fn: Any, neutral: Any) -> Callable[[Selection, Any], Any]:
    return lambda part, axis: library.call(fn, part.filled(part.rows, neutral), axis=axis)


def _extreme(fn: Any, is_max: bool) -> Callable[[Selection, Any], Any]:
    def reduce(part: Selection, axis: Any) -> Any:
        message = f"zero-size array to reduction operation {fn.__name__} which has no identity"
        running.session.check(read(part.count == 0), ValueError, message)
        limits: Any = (False, True) if part.dtype == bool else (-np.inf, np.inf)
        if part.dtype.kind in "iu":
            limits = np.iinfo(part.dtype).min, np.iinfo(part.dtype).max
        return _ignoring(fn, limits[not is_max])(part, axis)

    return reduce


_sum = _ignoring(np.sum, 0)


def _mean(part: Selection, axis: Any, ddof: Any = 0) -> Any:
    count = (part.size if axis is None else part.count) - ddof
    return _sum(part, axis) / (count * (count > 0))


def _squares(part: Selection) -> Selection:
    return operate(lambda rows: abs(rows) ** 2 if rows.dtype.kind == "c" else rows**2.0, part)


def _var(part: Selection, axis: Any, ddof: Any = 0) -> Any:
    return _mean(_squares(call(np.subtract, part, _mean(part, axis))), axis, ddof)


def _std(part: Selection, axis: Any, ddof: Any = 0) -> Any:
    return library.call(np.sqrt, _var(part, axis, ddof))


_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.prod: _ignoring(np.prod, 1),
    np.any: _ignoring(np.any, 0),
    np.all: _ignoring(np.all, 1),
    np.count_nonzero: _ignoring(np.count_nonzero, 0),
    **{fn: _extreme(fn, True) for fn in (np.max, np.amax)},
    **{fn: _extreme(fn, False) for fn in (np.min, np.amin)},
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.linalg.norm: lambda part, axis: library.call(np.sqrt, _sum(_squares(part), axis)),
}
