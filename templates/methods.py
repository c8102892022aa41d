"""Methods and attributes of arrays, keyed by their descriptors on `np.ndarray`.

NumPy scalars find theirs here too, by name.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import cast

from .support import conj, real


def _same_as_function(name: str) -> None:
    function = getattr(np, name)

    @definition(getattr(np.ndarray, name))
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


_SAME_AS_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
    mean min nonzero prod put ravel repeat round searchsorted size squeeze std sum swapaxes take
    trace var
"""
for _name in _SAME_AS_FUNCTIONS.split():
    _same_as_function(_name)


@definition(np.ndarray.T)
def _transposed(a: Any) -> Any:
    return np.transpose(a) if a.ndim else a


@definition(np.ndarray.transpose)
def _transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@definition(np.ndarray.mT)
def _matrix_transposed(a: Any) -> Any:
    return np.matrix_transpose(a)


@definition(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Any) -> Any:
    return conj(a)


@definition(np.ndarray.real)
def _real(a: Any) -> Any:
    return real(a)


@definition(np.ndarray.imag)
def _imag(a: Any) -> Any:
    return np.imag(a)


@definition(np.ndarray.reshape)
def _reshape(a: Any, *shape: Any, order: Any = "C") -> Any:
    return np.reshape(np.asarray(a), shape[0] if len(shape) == 1 else shape, order)


@definition(np.ndarray.copy)
def _copy(a: Any, order: Any = "C") -> Any:
    if not isinstance(a, np.ndarray):
        return a
    if order != "C":
        return np.copy(a, order)
    if a.ndim < 2 or a.flags.c_contiguous:
        return np.copy(a)
    out = np.empty(a.shape, a.dtype)  # unlike the function, the method gives C order
    out[...] = a
    return out


@definition(np.ndarray.flatten)
def _flatten(a: Any, order: Any = "C") -> Any:
    return np.copy(np.ravel(a) if order == "C" else np.ravel(a, order))


@definition(np.ndarray.astype)
def _astype(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError("cannot cast array data according to the casting rule")
    converted = cast(a, dtype) if copy or a.dtype != dtype else a
    return converted if order == "K" else np.asarray(converted, order=order)


@definition(np.ndarray.clip)
def _clip(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return np.clip(a, min, max, out)


@definition(np.ndarray.compress)
def _compress(a: Any, condition: Any, axis: Any = None) -> Any:
    return np.compress(condition, a, axis)


@definition(np.ndarray.sort)
def _sort(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, axis, kind, stable=stable)


@definition(np.ndarray.partition)
def _partition(a: Any, kth: Any, axis: int = -1) -> None:
    a[...] = np.partition(a, kth, axis)


@definition(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    if a.ndim == 1 and a.dtype.kind not in "biufc":
        return [a.item(k) for k in range(len(a))]
    return [_tolist(row) for row in a] if a.ndim else a.item()


@definition(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    a[...] = value
