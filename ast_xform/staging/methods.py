"""The operators, methods and attributes of a staged value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ast_xform.staging import library, masks
from ast_xform.staging.arithmetic import apply_operator, rounded, to_float, to_int, truth
from ast_xform.staging.indexing import getitem, setitem, write_outside
from ast_xform.staging.session import refuse, running
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    adopted,
    arrays_in,
    concrete,
    dummy,
    holds_traced,
    is_traced,
    mapped,
    read,
    staged,
)

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_OTHERS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_SAME_AS_FUNCTIONS = frozenset(
    """
    all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var put
    """.split()  # noqa: SIM905
)
_ATTRIBUTES = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}
_WRITING_METHODS = ("fill", "sort", "put", "partition", "resize", "setfield", "byteswap")


def _is_operand(value: Any) -> bool:
    kinds = (np.ndarray, np.generic, list, tuple, range)
    return type(value) in NUMBERS or isinstance(value, kinds) or is_traced(value)


def _operate(name: str, ufunc: Any, *operands: Any) -> Any:
    plain = getattr(operator, f"__{name}__")
    if running.session is None:
        return plain(*map(read, operands))
    if not all(map(_is_operand, operands)):
        return NotImplemented
    if masks.holds_selection(operands):
        return masks.call(ufunc, *operands)
    if not holds_traced(operands):
        return library.run_concretely(plain, operands, {}, arrays_in(operands), allocates=True)
    if name == "mul" and any(isinstance(operand, (list, tuple)) for operand in operands):
        for operand in operands:
            if type(operand) is Staged and operand.kind != "array":
                refuse("a list is repeated a traced number of times")
    return apply_operator(ufunc, *map(library.as_operand, operands))


def _operator(name: str, ufunc: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return _operate(name, ufunc, *(operands[::-1] if reflected else operands))

    return method


def _in_place(name: str, ufunc: Any) -> Callable[..., Any]:
    def method(self: Staged, other: Any) -> Any:
        if self.kind != "array":
            return _operate(name, ufunc, self, other)
        return library.call(ufunc, self, other, out=self)

    return method


def _selection_in_place(ufunc: Any) -> Callable[..., Any]:
    def method(self: masks.Selection, other: Any) -> Any:
        library.call(np.copyto, self.rows, masks.call(ufunc, self, other).rows)
        return self

    return method


def call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`array.name(*args, **kwargs)`, for a staged array or one from outside."""
    if name in _WRITING_METHODS and type(array) is not Staged:
        write_outside(array, f"calling {name}", args, kwargs)
        return getattr(array, name)(*mapped(read, args), **mapped(read, kwargs))
    if name in _SAME_AS_FUNCTIONS:
        return library.call(getattr(np, name), array, *args, **kwargs)
    if name in _METHODS and (type(array) is Staged or is_traced(array)):
        return _METHODS[name](adopted(array), *args, **kwargs)
    if name in _WRITING_METHODS and not array.is_traced:
        return getattr(array.writable(), name)(*args, **kwargs)
    return library.call(getattr(np.ndarray, name), array, *args, **kwargs)


def _packed(dimensions: tuple[Any, ...]) -> Any:
    return dimensions[0] if len(dimensions) == 1 else dimensions or None


def _copy(array: Staged, order: Any = "C") -> Staged:
    if not array.is_traced:
        return staged(array.read().copy(order))
    new = staged(array.read(), array.kind)
    new.is_packed |= order == "C"
    return new


def _astype(array: Staged, dtype: Any, *, copy: bool = True) -> Staged:
    if not copy and np.dtype(dtype) == array.dtype:
        return array
    return library.call(np.array if array.kind == "array" else np.dtype(dtype).type, array, dtype)


def _item(array: Staged) -> Any:
    if not array.is_traced:
        return array.read().item()
    convert = {"b": truth, "f": to_float, "c": lambda value: staged(value.read(), "number")}
    return convert.get(array.dtype.kind, to_int)(library.call(np.reshape, array, ()))


def _tolist(array: Any) -> Any:
    if not array.is_traced:
        return array.read().tolist()
    return [_tolist(row) for row in array] if array.ndim else _item(array)


_METHODS: dict[str, Callable[..., Any]] = {
    "copy": _copy,
    "astype": _astype,
    "item": _item,
    "tolist": _tolist,
    "flatten": lambda a, *order, **named: _copy(library.call(np.ravel, a, *order, **named)),
    "reshape": lambda a, *shape, **order: library.call(np.reshape, a, _packed(shape), **order),
    "transpose": lambda a, *axes: library.call(np.transpose, a, _packed(axes)),
    "fill": lambda a, value: setitem(a, ..., value),
    "sort": lambda a, *args, **named: setitem(a, ..., library.call(np.sort, a, *args, **named)),
}


def _getattr(self: Staged, name: str) -> Any:
    if name in _ATTRIBUTES:
        return library.call(_ATTRIBUTES[name], self)
    if name in ("itemsize", "nbytes"):
        return getattr(dummy(self), name)
    if name.startswith("_") or name in Staged.__slots__:
        raise AttributeError(name)
    if callable(getattr(np.ndarray, name, None)):
        return functools.partial(call_method, name, self)
    if hasattr(np.ndarray, name) or hasattr(self.__class__, name):
        refuse(f"the attribute `{name}` of an array or a traced number cannot be staged")
    return getattr(self.read(), name)  # the framework's own, such as JAX's `at`


def _len(self: Staged) -> int:
    if not self.shape:
        raise TypeError("len() of unsized object")
    return self.shape[0]


def _iter(self: Staged) -> Iterator[Any]:
    return map(functools.partial(_getitem, self), range(_len(self)))


def _getitem(self: Staged, index: Any) -> Any:
    if running.session is None:
        return self.read()[index]
    if masks.has_no_array(index):
        return getitem(self, index)
    self, index = masks.mask_first(self, index)
    return masks.selected(self, index) if masks.is_masked(index) else getitem(self, index)


def _setitem(self: Staged, index: Any, value: Any) -> None:
    if masks.has_no_array(index):
        setitem(self, index, value)
        return
    is_filling = type(value) in NUMBERS or getattr(value, "ndim", None) == 0
    self, index = masks.mask_first(self, index, is_filling)
    (masks.assign if masks.is_masked(index) else setitem)(self, index, value)


def _round(self: Staged, ndigits: Any = None) -> Any:
    if ndigits is None:
        return rounded(np.rint, self)
    if self.kind == "number":
        refuse("Python rounds to decimals exactly, which a graph cannot", "Use np.round.")
    return library.call(np.round, self, ndigits)


def _needs_value(convert: Callable[..., Any], need: str) -> Callable[..., Any]:
    def method(self: Staged, *args: Any, **kwargs: Any) -> Any:
        value = concrete(self, need)
        return convert(value.item() if self.kind == "number" else value, *args, **kwargs)

    return method


def _loses_derivative(convert: Callable[..., Any], need: str) -> Callable[..., Any]:
    """A conversion that cannot be followed, so that even a known value must not pass through it."""

    def method(self: Staged, *args: Any, **kwargs: Any) -> Any:
        if self.is_traced:
            refuse(
                f"{need} in code that is not converted, or that is not written in Python",
                "Let to_graph convert that code, or give it an @ax.definition.",
            )
        return convert(self.read(), *args, **kwargs)

    return method


def _repr(self: Staged) -> str:
    if running.session is None and self.is_traced:
        return f"<traced {self.dtype}{list(self.shape)}>"
    return _needs_value(repr, "making a string")(self)


def _as_numpy(array: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    """A write to the result would be lost, unless the caller has asked for a copy."""
    new = np.array(array, dtype)
    new.flags.writeable = bool(copy)
    return new


def _array_ufunc(self: Staged, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    return library.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)


def _array_function(self: Staged, fn: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if fn in (np.shape, np.ndim, np.size):
        return fn(dummy(self), *args[1:])
    return library.call(fn, *args, **kwargs)


def _unhashable(self: Staged) -> int:
    if self.kind == "array":
        raise TypeError("unhashable type: 'numpy.ndarray'")
    refuse("a traced value is used as a key of a dict or a set")


_OPERATORS = {
    **{name: _operator(name, ufunc) for name, ufunc in (_ARITHMETIC | _OTHERS).items()},
    **{f"r{name}": _operator(name, ufunc, True) for name, ufunc in _ARITHMETIC.items()},
}
_SPECIAL_METHODS: dict[str, Any] = {
    **_OPERATORS,
    **{f"i{name}": _in_place(name, ufunc) for name, ufunc in _ARITHMETIC.items()},
    "divmod": lambda self, other: (self // other, self % other),
    "rdivmod": lambda self, other: (other // self, other % self),
    "contains": lambda self, item: bool((self == item).any()),
    "copy": lambda self: _copy(self, "K"),
    "deepcopy": lambda self, memo: _copy(self, "K"),
    "getattr": _getattr,
    "getitem": _getitem,
    "setitem": _setitem,
    "len": _len,
    "iter": _iter,
    "round": _round,
    "hash": _unhashable,
    "repr": _repr,
    "bool": _needs_value(bool, "a condition that is not converted"),
    "index": _needs_value(operator.index, "a Python index, shape or count"),
    "int": _needs_value(int, "a Python integer"),
    "str": _needs_value(str, "making a string"),
    "format": _needs_value(format, "making a string"),
    "float": _loses_derivative(float, "a traced value becomes a Python float"),
    "complex": _loses_derivative(complex, "a traced value becomes a Python complex"),
    "array": _loses_derivative(_as_numpy, "a traced value becomes a NumPy array"),
    "array_ufunc": _array_ufunc,
    "array_function": _array_function,
    "array_namespace": lambda self, api_version=None: np,
}
for _name, _method in _SPECIAL_METHODS.items():
    setattr(Staged, f"__{_name}__", _method)
for _name, _method in _OPERATORS.items():
    setattr(masks.Selection, f"__{_name}__", _method)
for _name, _ufunc in _ARITHMETIC.items():
    setattr(masks.Selection, f"__i{_name}__", _selection_in_place(_ufunc))
