"""Running pure calls at compile time, under a budget of steps and size."""

from __future__ import annotations

import math
import operator as op
import re
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.core.records import Record, lookup
from ast_xform.core.types import FaultyCallError, NotStaticError, is_number
from ast_xform.frontend.signatures import signature_of

_LARGEST = 4096  # items, characters, or 64-bit words
_LARGEST_COUNT = 1024  # an exponent, a width, the length of an axis
_REFUSALS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)

# Pure functions that need no record, as they have no derivative or are part of the language.
_CONVERSIONS = (
    *(abs, bool, complex, divmod, float, int, max, min, ord, pow, repr, round, str),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.broadcast_shapes),
)
_STRUCTURAL = (
    *(all, any, bin, chr, dict, enumerate, hex, isinstance, len, list, oct, range, reversed),
    *(slice, sorted, tuple, zip, op.contains, np.ndim, np.shape),
)
_LIBRARIES = ("builtins", "math", "_operator", "numpy")
_WRITING_OPTIONS = frozenset({"out", "copy", "overwrite_input"})
_ATOMS = (types.NoneType, types.EllipsisType, bool, float, complex, slice, np.dtype)
_CONTAINERS: Any = (tuple, list, type({}.keys()), type({}.values()), type({}.items()))
_ITERATORS: Any = (enumerate, zip, reversed, type(reversed([])), type(reversed(range(0))))


def _among(fn: Any, functions: Sequence[Any]) -> bool:
    return any(fn is other for other in functions)


def is_scalar_function(fn: Any) -> bool:
    """Whether `fn` takes constants to a constant: a conversion, `math`, or a constant's method."""
    owner = getattr(fn, "__self__", None)
    on_constant = isinstance(owner, (str, tuple)) or is_number(owner)
    return on_constant or owner is math or _among(fn, _CONVERSIONS)


def is_pure_call(fn: Any, count: int, keywords: Sequence[str] = ()) -> bool:
    """Whether a call of this shape, on plain data, only computes its result."""
    if type(fn) is types.BuiltinFunctionType and not isinstance(fn.__self__, types.ModuleType):
        owner = fn.__self__
        if type(owner) in (str, bytes, tuple, int, float, complex):
            return not fn.__name__.startswith(("_", "format"))
    if _among(fn, _CONVERSIONS) or _among(fn, _STRUCTURAL):
        return "key" not in keywords
    if type(fn) is types.BuiltinFunctionType and fn.__self__ is math:
        return True
    record = lookup(fn)
    if record is None or record.effect or record.writes or _among(fn, (np.empty, np.empty_like)):
        return False
    if isinstance(fn, np.ufunc):
        is_numeric = any("O" not in types_ for types_ in fn.types)  # not made by `frompyfunc`
        return is_numeric and count == fn.nin and not keywords
    # A user's own rule says nothing about what their function does besides.
    module = str(getattr(fn, "__module__", None)).partition(".")[0]
    return module in _LIBRARIES and _leaves_arguments_alone(record, count, keywords)


def _leaves_arguments_alone(record: Record, count: int, keywords: Sequence[str]) -> bool:
    blanks = [None] * count, dict.fromkeys(keywords)
    if record.bind(*blanks) is not None:
        return _WRITING_OPTIONS.isdisjoint(keywords)
    if record.definition is None:
        return False
    signature = signature_of(record.definition)
    try:
        given = signature.bind(*blanks[0], **blanks[1]).arguments
    except TypeError:
        return False
    returns = signature.return_annotation not in (None, "None")
    return returns and _WRITING_OPTIONS.isdisjoint([*given, *keywords])


def evaluated(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
    """Make a pure call now. If it raises, so will the user's code, should it get there."""
    with np.errstate(all="ignore"):
        return _call(fn, args, kwargs or {})


def _call(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if _explodes(fn, [*args, *kwargs.values()]):
        raise NotStaticError("a constant is too large")
    try:
        return fn(*args, **kwargs)
    except _REFUSALS as error:
        name = getattr(fn, "__name__", "a call")
        raise FaultyCallError(f"{name} raises {type(error).__name__}: {error}") from error


def _explodes(fn: Any, args: Sequence[Any]) -> bool:
    """Whether small arguments would make a huge Python value."""
    integers = [arg for arg in args if isinstance(arg, int | np.integer)]
    if _among(fn, (op.pow, op.ipow, pow, op.lshift, op.ilshift)):
        if len(args) != 2 or not all(isinstance(arg, int) for arg in args):
            return False
        return args[1] > _LARGEST_COUNT or args[0].bit_length() * args[1] > 64 * _LARGEST
    if _among(fn, (op.mul, op.imul)):
        lengths = [len(arg) for arg in args if isinstance(arg, str | bytes | tuple | list)]
        return bool(lengths and integers) and lengths[0] * int(integers[0]) > 64 * _LARGEST
    if _among(fn, (op.mod, op.imod)) and args and isinstance(args[0], str | bytes):
        return bool(re.search(r"\*|\d{5}", repr(args[0])))
    pads = isinstance(getattr(fn, "__self__", None), str | bytes | int)
    if pads or _among(fn, (math.factorial, math.comb, math.perm, round)):
        return any(abs(int(n)) > _LARGEST for n in integers[fn is round and len(integers) > 1 :])
    return False


class Budget:
    """Steps that may still be spent. Running out raises `NotStaticError`."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise NotStaticError("the computation is too long")

    def checked(self, value: Any) -> Any:
        """The value, if it is small plain data, whose operations run no code of the user's."""
        size = 0
        for part in parts(value):
            size += _size(part)
            if size > _LARGEST:
                raise NotStaticError("a constant is too large")
        self.spend(1 + size // 32)
        return value

    def fold(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """As `evaluated`, for a call that is to vanish: it must be small, and must not warn."""
        kwargs = kwargs or {}
        operands = [*args, *kwargs.values()]
        if not kwargs and all(type(arg) in (int, float) for arg in args) and not is_numpy(fn):
            return self.checked(_call(fn, args, kwargs))
        self.checked(operands)
        if is_numpy(fn) and _makes_large_array(fn, operands):
            raise NotStaticError("an array may be too large")
        with np.errstate(all="raise"), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = _call(fn, args, kwargs)
        if caught:
            raise NotStaticError("the call warns")
        is_text = type(value) in (str, bytes)
        if is_text and any(isinstance(part, np.ndarray | np.generic) for part in parts(operands)):
            raise NotStaticError("the text depends on NumPy's print options")
        return self.checked(value)


def is_numpy(fn: Any) -> bool:
    return isinstance(fn, np.ufunc) or str(getattr(fn, "__module__", "")).startswith("numpy")


def parts(value: Any) -> Iterator[Any]:
    """A value, and all that it holds."""
    pending = [value]
    while pending:
        yield (part := pending.pop())
        if type(part) in _CONTAINERS:
            pending += part
        elif type(part) is dict:
            pending += [*part, *part.values()]


def _size(value: Any) -> int:
    kind = type(value)
    if kind is int:
        return 1 + value.bit_length() // 64
    if kind in (str, bytes, range):
        return 1 + len(value[: _LARGEST + 1])
    if kind is np.ndarray and not value.dtype.hasobject and value.ndim <= 2:
        return 1 + int(value.size)
    if kind in (dict, *_CONTAINERS, *_ITERATORS, *_ATOMS) or issubclass(kind, np.dtype):
        return 1
    is_class = kind is type and value.__module__ in _LIBRARIES
    if is_class or (issubclass(kind, np.number | np.bool_) and kind.__module__ == "numpy"):
        return 1
    raise NotStaticError("a value is not plain data")


def _makes_large_array(fn: Any, operands: Sequence[Any]) -> bool:
    """Any integer may be an extent or a count, except to an elementwise function."""
    if isinstance(fn, np.ufunc | type):
        return False
    numbers = [part for part in parts(operands) if is_number(part)]
    if fn is np.arange and any(n and not 1 / 64 <= abs(n) <= _LARGEST_COUNT for n in numbers):
        return True
    counts = [abs(int(n)) or 1 for n in numbers if isinstance(n, int | np.integer)]
    arrays = [part for part in parts(operands) if type(part) is np.ndarray and part.size]
    largest = [int(abs(array).max()) for array in arrays if array.dtype.kind in "iu"]
    return max([0, *counts, *largest]) > _LARGEST_COUNT or math.prod(counts) > 16 * _LARGEST


def exact_key(value: Any) -> tuple[Any, ...]:
    """Equal only for values that nothing but `is` tells apart: 1 is not 1.0, nor 0.0 -0.0."""
    kind = type(value)
    if kind in (tuple, list):
        return kind, *map(exact_key, value)
    if kind in (int, str, bytes, range):
        return kind, value if kind is not range else repr(value)
    return kind, repr(value) if kind in (float, complex) or is_number(value) else id(value)
