"""Reductions along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, definition, linear, result
from ast_xform.core.types import NotStaticError, as_axes, least, numeric, sample, value_of
from ast_xform.templates.shapes import positions


def _register_reduction(fn: Any, *, needs_elements: bool = False, constant: bool = False) -> None:
    def safe(a: Any, axis: Any, keepdims: Any) -> bool:
        return not needs_elements or all(map(least, numeric(a).shape))

    @result(fn, safe=safe, constant=constant)
    def reduced(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        shape = numeric(a).shape
        axes = as_axes(axis, len(shape))
        if not isinstance(keepdims, bool):
            raise NotStaticError("keepdims is not a constant")
        kept = [1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes]
        return value_of(fn(sample(numeric(a))).dtype, kept, len(kept) < 2)


_register_reduction(np.sum)
for _fn in (np.max, np.min):
    _register_reduction(_fn, needs_elements=True)
for _fn in (np.any, np.all):
    _register_reduction(_fn, constant=True)


def with_kept_axes(reduced: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """The result of a reduction of `a`, shaped to broadcast against `a`."""
    if keepdims or np.ndim(reduced) == 0:
        return reduced
    axes = positions(axis, np.ndim(a))
    leading = axes == list(range(len(axes)))
    return reduced if leading else np.expand_dims(reduced, axes)


@linear(np.sum)
def _sum(dy: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.broadcast_to(with_kept_axes(dy, a, axis, keepdims), np.shape(a))


@adjoint(np.max, np.min, selects=True)
def _extreme(dy: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    winners = np.equal(a, with_kept_axes(y, a, axis, keepdims))
    share = dy / np.sum(winners, axis=axis, keepdims=keepdims)
    return np.where(winners, with_kept_axes(share, a, axis, keepdims), 0)


@definition(np.amax)
def _amax(*args: Any, **kwargs: Any) -> Any:
    return np.max(*args, **kwargs)


@definition(np.amin)
def _amin(*args: Any, **kwargs: Any) -> Any:
    return np.min(*args, **kwargs)


def count_along(a: Any, axis: Any) -> Any:
    return math.prod([a.shape[k] for k in positions(axis, a.ndim)])


@definition(np.mean)
def _mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    values = a if a.dtype.kind in "fc" else a.astype(float)
    return np.sum(values, axis=axis, keepdims=keepdims) / count_along(a, axis)
