"""Methods and attributes of arrays, keyed by their descriptors on `np.ndarray`.

NumPy scalars find theirs here too, by name.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import cast


def _same_as_function(name: str) -> None:
    function = getattr(np, name)

    @definition(getattr(np.ndarray, name))
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


_SAME_AS_FUNCTIONS = """
    all any argmax argmin argsort conj conjugate cumprod cumsum diagonal dot max mean min nonzero
    prod ravel repeat round searchsorted size squeeze std sum swapaxes take trace var
"""
for _name in _SAME_AS_FUNCTIONS.split():
    _same_as_function(_name)


@definition(np.ndarray.T)
def _transposed(a: Any) -> Any:
    return np.transpose(a) if a.ndim else a


@definition(np.ndarray.transpose)
def _transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@definition(np.ndarray.reshape)
def _reshape(a: Any, *shape: Any) -> Any:
    return np.reshape(np.asarray(a), shape[0] if len(shape) == 1 else shape)


@definition(np.ndarray.copy)
def _copy(a: Any) -> Any:
    if not isinstance(a, np.ndarray):
        return a
    if a.ndim < 2 or a.flags.c_contiguous:
        return np.copy(a)
    out = np.empty(a.shape, a.dtype)  # unlike the function, the method gives C order
    out[...] = a
    return out


@definition(np.ndarray.flatten)
def _flatten(a: Any) -> Any:
    return np.copy(np.reshape(np.asarray(a), -1))


@definition(np.ndarray.astype)
def _astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return cast(a, dtype) if copy or a.dtype != dtype else a


@definition(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    a[...] = value
