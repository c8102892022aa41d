"""Primitives on a batch: each operand that `varies` has a first axis, with a row for each member.

Elementwise functions and subscripts need no rule. Any other function without one is called for
each member in turn.
"""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import batched, loops, result
from ast_xform.core.types import (
    Array,
    Opaque,
    Size,
    as_extent,
    broadcast,
    numeric,
    with_symbols,
)
from ast_xform.runtime.arithmetic import cast, stop_gradient, unbroadcast, unchanged
from ast_xform.runtime.members import (
    Stacks,
    agreed,
    exactly,
    groups,
    repeated,
    strictly,
    true_positions,
    whole_numbers,
)

# The primitives of batched code itself

loops(repeated)(repeated)


@result(repeated, safe=lambda value, count, dtype: True)
def _repeated_type(value: Any, count: Any, dtype: Any) -> Any:
    return Array(np.dtype(dtype), (as_extent(count), *numeric(value).shape))


@loops(strictly)
def _strictly(ufunc: Any, *operands: Any) -> Any:
    y = ufunc(*operands)
    if not np.all(np.isfinite(y)):
        raise FloatingPointError("a result is not finite")
    return y


@result(exactly, constant=True)
def _exactly_type(ufunc: Any, a: Any, b: Any) -> Any:
    return Array(np.dtype(np.int64), broadcast([numeric(a).shape, numeric(b).shape]), False)


@result(whole_numbers, constant=True)
def _whole_numbers_type(x: Any) -> Any:
    return Array(np.dtype(np.int64), x.shape, False)


@result(groups, constant=True)
def _groups_type(keys: Any) -> Any:
    return Array(np.dtype(np.intp), keys.shape), Array(np.dtype(np.intp), (Size(1),))


@result(agreed, effect=True)
def _agreed_type(key: Any) -> Any:
    return with_symbols(key, None)


@result(true_positions, constant=True)
def _true_positions_type(mask: Any, count: Any, axis: Any) -> Any:
    return Array(np.dtype(np.intp), (as_extent(count),))


@batched(true_positions)
def _true_positions(fn: Any, varies: Any, mask: Any, count: Any, axis: Any) -> Any:
    return np.reshape(np.nonzero(mask)[axis + 1], (len(mask), count))


@result(Stacks, effect=True)
def _stacks_type(count: Any) -> Any:
    return Opaque(Stacks)


@result(Stacks.push, effect=True)
def _push_type(stacks: Any, members: Any, values: Any) -> None:
    return None


@result(Stacks.pop, effect=True)
def _pop_type(stacks: Any, members: Any, shape: Any, dtype: Any) -> Any:
    extents = [Size() if n is None else as_extent(n) for n in shape]
    return Array(np.dtype(dtype), (*members.shape, *extents), False)


# Axes


def _shifted(axis: Any, a: Any) -> Any:
    """A member's axis, or a tuple of them, as the batch's. None means all of them."""
    if axis is None:
        return 1 if a.ndim == 2 else tuple(range(1, a.ndim))
    if isinstance(axis, (tuple, list)):
        return tuple([_shifted(k, a) for k in axis])
    return axis if axis < 0 else axis + 1


def _flat(a: Any) -> Any:
    return a if a.ndim == 2 else np.reshape(a, (len(a), math.prod(a.shape[1:])))


def _padded(a: Any, rank: int) -> Any:
    """Members with leading axes of one, up to that rank."""
    return a if a.ndim > rank else a[(slice(None),) + (None,) * (rank + 1 - a.ndim)]


@batched(np.sum, np.prod, np.max, np.min, np.any, np.all)
def _reduction(fn: Any, varies: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    return fn(a, axis=_shifted(axis, a), keepdims=keepdims)


@batched(np.linalg.norm)
def _norm(fn: Any, varies: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    if axis is None and x.ndim not in (2, 3):
        return NotImplemented
    return fn(x, axis=_shifted(axis, x), keepdims=keepdims)


@batched(np.sort, np.argsort, np.cumsum, np.cumprod, np.argmax, np.argmin, np.count_nonzero)
def _along_an_axis(fn: Any, varies: Any, a: Any, axis: Any = None, **options: Any) -> Any:
    if axis is None and options.get("keepdims"):
        return NotImplemented
    a = _flat(a) if axis is None else a
    return fn(a, axis=_shifted(axis, a), **options)


@batched(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
def _transform(fn: Any, varies: Any, a: Any, n: Any, axis: Any, norm: Any) -> Any:
    return fn(a, n, _shifted(axis, a), norm)


@batched(np.partition)
def _partition(fn: Any, varies: Any, a: Any, kth: Any, axis: Any) -> Any:
    return NotImplemented if varies[1] or axis is None else fn(a, kth, _shifted(axis, a))


@batched(np.repeat)
def _repeat(fn: Any, varies: Any, a: Any, repeats: Any, axis: Any) -> Any:
    if varies[1]:
        return NotImplemented
    return fn(_flat(a), repeats, 1) if axis is None else fn(a, repeats, _shifted(axis, a))


@batched(np.roll)
def _roll(fn: Any, varies: Any, a: Any, shift: Any, axis: Any) -> Any:
    if varies[1]:
        return NotImplemented
    if axis is None:
        return np.reshape(fn(_flat(a), shift, 1), a.shape)
    return fn(a, shift, _shifted(axis, a))


# Shapes


@batched(np.real, np.imag, stop_gradient, unchanged)
def _as_it_is(fn: Any, varies: Any, a: Any) -> Any:
    return fn(a)


@batched(np.transpose)
def _transpose(fn: Any, varies: Any, a: Any, axes: Any) -> Any:
    order = range(a.ndim - 2, -1, -1) if axes is None else axes
    return fn(a, (0, *[k % (a.ndim - 1) + 1 for k in order]))


def _extents(shape: Any) -> Any:
    return tuple(shape) if isinstance(shape, (tuple, list)) else (shape,)


@batched(np.reshape)
def _reshape(fn: Any, varies: Any, a: Any, shape: Any) -> Any:
    if varies[1]:
        return NotImplemented
    size, extents = math.prod(a.shape[1:]), _extents(shape)  # an empty batch cannot settle a -1
    return fn(a, (len(a), *[size // -math.prod(extents) if n < 0 else n for n in extents]))


@batched(np.broadcast_to)
def _broadcast_to(fn: Any, varies: Any, array: Any, shape: Any) -> Any:
    if varies[1]:
        return NotImplemented
    return fn(_padded(array, len(_extents(shape))), (len(array), *_extents(shape)))


@batched(unbroadcast)
def _unbroadcast(fn: Any, varies: Any, values: Any, shape: Any) -> Any:
    extra = values.ndim - 1 - len(shape)
    return fn(values, (len(values),) + (1,) * extra + shape)[(slice(None),) + (0,) * extra]


@batched(np.concatenate)
def _concatenate(fn: Any, varies: Any, arrays: Any, axis: Any) -> Any:
    if not isinstance(arrays, (tuple, list)) or axis is None:
        return NotImplemented
    return fn(arrays, axis=_shifted(axis, arrays[0]))


def _depth(items: Any) -> int:
    return 1 + _depth(items[0]) if isinstance(items, (tuple, list)) else 0


@batched(np.array)
def _array(fn: Any, varies: Any, items: Any, dtype: Any) -> Any:
    return np.moveaxis(fn(items, dtype), _depth(items), 0)


@batched(np.tril, np.triu)
def _triangle(fn: Any, varies: Any, m: Any, k: Any) -> Any:
    return fn(m, k) if m.ndim > 2 else NotImplemented


@batched(np.diagonal)
def _diagonal(fn: Any, varies: Any, a: Any, offset: Any, axis1: Any, axis2: Any) -> Any:
    return fn(a, offset, _shifted(axis1, a), _shifted(axis2, a))


# Look-ups in a table that the members share


@batched(np.interp)
def _interp(fn: Any, varies: Any, x: Any, xp: Any, fp: Any, **options: Any) -> Any:
    return NotImplemented if varies[1] or varies[2] else fn(x, xp, fp, **options)


@batched(np.searchsorted)
def _searchsorted(fn: Any, varies: Any, a: Any, v: Any, **options: Any) -> Any:
    return NotImplemented if varies[0] else fn(a, v, **options)


@batched(np.isclose)
def _isclose(fn: Any, varies: Any, a: Any, b: Any, **options: Any) -> Any:
    rank = max(np.ndim(a) - varies[0], np.ndim(b) - varies[1])
    return fn(_padded(a, rank) if varies[0] else a, _padded(b, rank) if varies[1] else b, **options)


@batched(np.allclose)
def _allclose(fn: Any, varies: Any, a: Any, b: Any, **options: Any) -> Any:
    return np.all(_flat(_isclose(np.isclose, varies, a, b, **options)), axis=1)


@batched(math.isclose)
def _numbers_close(fn: Any, varies: Any, a: Any, b: Any, rel_tol: Any, abs_tol: Any) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = cast(a, np.float64), cast(b, np.float64)
    with np.errstate(all="ignore"):
        gap, size = np.absolute(a - b), np.maximum(np.absolute(a), np.absolute(b))
        return (a == b) | (np.isfinite(size) & (gap <= np.maximum(rel_tol * size, abs_tol)))


@batched(np.digitize, np.isin)
def _among_shared(fn: Any, varies: Any, x: Any, table: Any, **options: Any) -> Any:
    return NotImplemented if varies[1] else fn(x, table, **options)


# Matrices


@batched(np.diag)
def _diag(fn: Any, varies: Any, v: Any, k: Any) -> Any:
    if v.ndim == 3:
        return np.diagonal(v, k, 1, 2)
    if k != 0:
        return NotImplemented
    return np.where(np.eye(v.shape[1], dtype=bool), v[:, None], v.dtype.type(0))


def _on_matrices(fn: Any, varies: Any, a: Any, b: Any) -> Any:
    rank = max(a.ndim - varies[0], b.ndim - varies[1])
    return fn(_padded(a, rank) if varies[0] else a, _padded(b, rank) if varies[1] else b)


@batched(np.matmul, op.matmul)
def _matmul(fn: Any, varies: Any, a: Any, b: Any) -> Any:
    left, right = a.ndim - varies[0], b.ndim - varies[1]
    if left > 1 and right > 1:
        return _on_matrices(fn, varies, a, b)
    if left > 2 or right > 2:
        return NotImplemented
    if not varies[1] or (not varies[0] and right == 2):
        return a @ b
    if not varies[0]:
        return b @ a.T
    if left == right:
        return (a[:, None, :] @ b[:, :, None])[:, 0, 0]
    return (a[:, None, :] @ b)[:, 0] if left == 1 else (a @ b[:, :, None])[:, :, 0]


@batched(np.linalg.solve)
def _solve(fn: Any, varies: Any, a: Any, b: Any) -> Any:
    if b.ndim - varies[1] > 1:
        return _on_matrices(fn, varies, a, b)
    if not varies[0] and a.ndim == 2:
        return fn(a, b.T).T
    return _on_matrices(fn, varies, a, b[..., None])[..., 0]


@batched(
    *(np.linalg.inv, np.linalg.cholesky, np.linalg.det, np.linalg.slogdet, np.linalg.eigh),
    *(np.linalg.eigvalsh, np.linalg.svd, np.linalg.svdvals, np.linalg.qr, np.linalg.pinv),
)
def _on_a_stack(fn: Any, varies: Any, a: Any, **options: Any) -> Any:
    return fn(a, **options)
