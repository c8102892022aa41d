"""Plain Python that the dispatcher rewrites and runs in place of compiled code."""

from __future__ import annotations

from typing import Any

import numpy as np


def part(number: Any, name: str) -> Any:
    """The real or imaginary part of a complex scalar."""
    value = getattr(np.array(number), name)[()]
    return value if isinstance(number, np.generic) else float(value)


def make_complex(real: Any = 0, imag: Any = 0) -> Any:
    return np.array(real + imag * 1j).item()


def same(value: Any, memo: Any = None) -> Any:
    return np.copy(value) if isinstance(value, np.ndarray) else value


def scalar_conjugate(number: Any) -> Any:
    return number.real - 1j * number.imag if isinstance(number, complex) else number


def to_list(array: Any) -> Any:
    if np.ndim(array) == 0:
        return array.item()
    if array.ndim == 1 and array.dtype.hasobject:
        return list(array)
    return [to_list(row) for row in array]


def get_items(keys: Any, holder: Any) -> Any:
    return holder[keys[0]] if len(keys) == 1 else tuple([holder[key] for key in keys])


def get_attributes(paths: Any, holder: Any) -> Any:
    found = []
    for path in paths:
        value = holder
        for name in path.split("."):
            value = getattr(value, name)
        found.append(value)
    return found[0] if len(paths) == 1 else tuple(found)


def call_method(given: Any, kwargs: Any, holder: Any) -> Any:
    return getattr(holder, given[0])(*given[1:], **kwargs)


def scalar_method(name: str, number: Any, args: Any, kwargs: Any) -> Any:
    """A NumPy scalar's method is that of the array with no axes."""
    result = getattr(np.array(number), name)(*args, **kwargs)
    return result[()] if isinstance(result, np.ndarray) and result.ndim == 0 else result


def cached_by_pandas(compute: Any, holder: Any) -> Any:
    """A read of `cache_readonly`, which is compiled, and which statsmodels uses as well."""
    if getattr(holder, "_cache", None) is None:
        holder._cache = {}
    if compute.__name__ not in holder._cache:
        holder._cache[compute.__name__] = compute(holder)
    return holder._cache[compute.__name__]


UFUNCS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "mod": np.remainder,
    "matmul": np.matmul,
}
_OPERATOR_OF = {ufunc: name for name, ufunc in UFUNCS.items()}


def _ufunc_as_operator(holder: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if kwargs or method != "__call__" or ufunc not in _OPERATOR_OF:
        return NotImplemented
    is_first = inputs[0] is holder
    hook = getattr(holder, f"__{'' if is_first else 'r'}{_OPERATOR_OF[ufunc]}__")
    return hook(inputs[1 if is_first else 0])


def _unwrapped(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _take_or_fill(
    values: Any, indexer: Any, out: Any, fill_value: Any, allow_fill: bool = True
) -> None:
    """A label that is missing has position -1."""
    out[:] = (np.append(values, fill_value) if allow_fill else values)[indexer]


def _lagged_difference(values: Any, out: Any, lag: int, axis: int, datetimelike: bool) -> None:
    values, out = (values.T, out.T) if axis else (values, out)
    later = np.arange(max(lag, 0), len(values) + min(lag, 0))
    out[later] = values[later] - values[later - lag]


# The compiled helpers that the arithmetic and the alignment of Series pass their values through.
PANDAS = {
    "maybe_dispatch_ufunc_to_dunder_op": _ufunc_as_operator,
    "item_from_zerodim": _unwrapped,
    "take_1d_float64_float64": _take_or_fill,
    "diff_2d": _lagged_difference,
}


def over_elements(kernel: Any, *args: Any) -> Any:
    """A ufunc that Numba has made from a function of scalars."""
    if all(isinstance(arg, (int, float)) for arg in args):
        return np.array(kernel(*args))[()]
    results = np.vectorize(kernel)(*args)
    return results[()] if results.ndim == 0 else results


def vectorized(vectorizer: Any, func: Any, args: Any) -> Any:
    """`np.vectorize`, without the compiled loop over objects."""
    if vectorizer.signature is not None:
        return vectorizer._vectorize_call_with_signature(func, args)
    if not args:
        return func()
    arrays = [np.asarray(arg) for arg in args]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    columns = [np.broadcast_to(array, shape).reshape(-1).tolist() for array in arrays]
    results = list(map(func, *columns))
    is_tuple = bool(results) and isinstance(results[0], tuple)
    outputs = list(zip(*results)) if is_tuple else [results]
    kinds = vectorizer.otypes or [np.asarray(output[0]).dtype for output in outputs]
    made = [np.array(output, kind).reshape(shape) for output, kind in zip(outputs, kinds)]
    return tuple(made) if len(made) > 1 else made[0]
