"""NumPy's functions that call another in a loop, written out as those loops.

As in NumPy, the first result decides the dtype of all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.types import NotStaticError
from ast_xform.specialise.builtins import compiled_as, handles
from ast_xform.specialise.values import Method

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    rank, at = lines.ndim - 1, axis % lines.ndim
    first = np.asarray(func1d(lines[(0,) * rank], *args, **kwargs))
    found = np.empty(lines.shape[:-1] + first.shape, first.dtype)
    found[(0,) * rank] = first
    for index in np.ndindex(lines.shape[:-1]):
        if sum(index) > 0:
            found[index] = func1d(lines[index], *args, **kwargs)
    own = tuple(range(rank, found.ndim))
    return np.transpose(found, (*range(at), *own, *range(at, rank)))


def _from_function(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    steps = [np.arange(extent).astype(dtype) for extent in shape]
    return function(*np.meshgrid(*steps, indexing="ij"), **kwargs)


compiled_as(_along_axis, np.apply_along_axis)
compiled_as(_from_function, np.fromfunction)


def _over_elements(pyfunc: Any, dtype: Any, *args: Any) -> Any:
    """The trial call gets NumPy's scalars, and the others get Python's."""
    arrays = np.broadcast_arrays(*[np.asarray(arg) for arg in args])
    columns = [np.ravel(array) for array in arrays]
    if dtype is None:
        dtype = np.asarray(pyfunc(*[column[0] for column in columns])).dtype
    found = np.empty(len(columns[0]), dtype)
    for k in range(len(found)):
        found[k] = pyfunc(*[column[k].item() for column in columns])
    return np.reshape(found, arrays[0].shape)


@handles(np.vectorize)
def _vectorize(s: Specialiser, pyfunc: Any, otypes: Any = None, *, signature: Any = None) -> Any:
    kinds = [None] if otypes is None else s.items(otypes)
    if signature is not None or len(kinds) != 1:
        raise NotStaticError("a vectorised function has a signature, or several results")
    return Method(_over_elements, (pyfunc, kinds[0]))
