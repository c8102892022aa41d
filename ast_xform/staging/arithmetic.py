"""Operators, ufuncs and `math` on traced values, with NumPy's and Python's rules."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import operator
from typing import Any

import numpy as np

from ast_xform.staging.objects import special
from ast_xform.staging.session import refuse, running
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    dtype_of,
    is_traced,
    kind_of,
    lift,
    read,
    staged,
)

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.true_divide, np.floor_divide, np.remainder)
_MONOTONIC = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
_SAME_IN_NUMPY = """
    sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh
    acosh atanh fabs copysign fmod pow degrees radians isnan isinf isfinite
"""
_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def apply_ufunc(ufunc: Any, *operands: Any, as_number: bool = False) -> Any:
    """Stage a ufunc in the dtypes of NumPy's own loop. `as_number` gives a Python number."""
    session = running.session
    only_numbers = all(kind_of(operand) == "number" for operand in operands)
    strong = only_numbers or (ufunc in _COMPARISONS and any(map(_is_traced_int, operands)))
    given = [_promotes_as(operand, strong) for operand in operands]
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    if ufunc.signature is None:
        np.broadcast_shapes(*map(np.shape, operands))
    args = [lift(operand, dtype, only_numbers) for operand, dtype in zip(operands, dtypes)]
    if ufunc is np.power:
        _check_exponent(operands[1], args[1], dtypes[1])
        args[1] = operands[1] if type(operands[1]) is int and abs(operands[1]) < 64 else args[1]
    result = session.call(ufunc, *args)
    if ufunc in _DIVISIONS and dtypes[-1].kind in "iu" and not as_number:
        zero = session.constant(0, dtypes[-1])
        result = session.call(np.where, session.call(np.equal, args[1], zero), zero, result)
    if ufunc.nout > 1:
        return tuple(staged(part, None if part.shape else "scalar") for part in result)
    new = staged(result, "number" if as_number else "array" if result.shape else "scalar")
    new.is_packed |= all(getattr(x, "is_packed", np.ndim(x) == 0) for x in operands)
    return new


def _is_traced_int(operand: Any) -> bool:
    return is_traced(operand) and kind_of(operand) == "number" and operand.dtype.kind == "i"


def _promotes_as(operand: Any, strong: bool) -> Any:
    dtype = dtype_of(operand)
    if strong or kind_of(operand) != "number" or dtype.kind == "b":
        return dtype
    return {"f": float, "c": complex}.get(dtype.kind, int)


def _check_exponent(exponent: Any, lifted: Any, dtype: np.dtype[Any]) -> None:
    message = "an integer is raised to a negative integer power"
    if dtype.kind != "i" or (_bounds(exponent) or (-1,))[0] >= 0:
        return
    session = running.session
    if is_traced(exponent):
        negative = session.call(np.less, lifted, session.constant(0, dtype))
        session.check(session.call(np.any, negative), ValueError, message)
    elif np.any(read(exponent) < 0):
        raise ValueError(message)


def apply_operator(ufunc: Any, *operands: Any) -> Any:
    """An operator, which on Python's numbers differs from its ufunc."""
    if not all(kind_of(operand) == "number" for operand in operands):
        result = apply_ufunc(ufunc, *operands)
        if ufunc in _MONOTONIC and result.kind == "scalar" and result.dtype.kind == "i":
            result.line = _line(ufunc, *operands)
        return result
    session = running.session
    if ufunc not in _BITWISE:
        operands = tuple(to_int(x) if dtype_of(x).kind == "b" else x for x in operands)
    integers = all(dtype_of(operand).kind in "iu" for operand in operands)
    if not integers or (ufunc is np.power and (_bounds(operands[1]) or (0,))[0] < 0):
        operands = tuple(to_float(x) if dtype_of(x).kind in "iu" else x for x in operands)
        integers = False
    if ufunc in _DIVISIONS:
        zero = operands[1] == 0
        if is_traced(zero) and (_bounds(operands[1]) or (0,))[0] <= 0:
            session.check(read(zero), ZeroDivisionError, "division by zero")
        elif zero is True:
            raise ZeroDivisionError("division by zero")
    result = apply_ufunc(ufunc, *operands, as_number=True)
    if integers and result.dtype.kind == "i":
        _track_integer(ufunc, operands, result)
    elif ufunc is np.power and type(operands[1]) is not int and result.dtype.kind == "f":
        exponent = operands[1]
        if is_traced(exponent) or exponent < 0 or exponent % 1:
            _check_finite(result, operands, "this power has no real, finite value")
    return result


def _bounds(value: Any) -> tuple[int, int] | None:
    if type(value) is int:
        return value, value
    return value.bounds if type(value) is Staged else None


def counter(value: Any, low: int, high: int) -> Staged:
    """A traced Python integer whose range is known."""
    new = staged(value, "number")
    new.bounds, new.line = (low, high), (new, 1, 0)
    return new


def _track_integer(ufunc: Any, operands: tuple[Any, ...], result: Staged) -> None:
    """Python's integers never wrap, so prove that this one fits, or else check it."""
    ranges: list[Any] = [_bounds(operand) for operand in operands]
    if ufunc in _MONOTONIC:
        result.line = _line(ufunc, *operands)
    if ufunc in _MONOTONIC and all(ranges):
        corners = [_MONOTONIC[ufunc](*corner) for corner in itertools.product(*ranges)]
        result.bounds = min(corners), max(corners)
    elif ufunc is np.remainder and ranges[1] and ranges[1][0] > 0:
        result.bounds = 0, ranges[1][1] - 1
    elif ufunc is np.floor_divide and ranges[0] and type(by := operands[1]) is int and by > 0:
        result.bounds = ranges[0][0] // by, ranges[0][1] // by
    limit = np.iinfo(result.dtype).max
    if ufunc not in (*_MONOTONIC, np.power, np.left_shift):
        return
    if result.bounds and max(map(abs, result.bounds)) <= limit:
        return
    session = running.session
    if session.region and session.region.can_unroll and ufunc not in (np.add, np.subtract):
        refuse(f"this Python integer may outgrow {result.dtype}", "Use a float or a NumPy integer.")
    first, second = map(to_float, operands)
    if ufunc is np.left_shift:
        ufunc, second = np.multiply, apply_ufunc(np.exp2, second, as_number=True)
    estimate = apply_ufunc(ufunc, first, second, as_number=True)
    message = f"a traced Python integer has outgrown {result.dtype}"
    session.check(read(abs(estimate) >= float(limit)), OverflowError, message)


def line_of(value: Any) -> Any:
    """An integer as `(root, slope, offset)`, where the root is a traced integer or None."""
    if type(value) is int:
        return None, 0, value
    if type(value) is not Staged or value.kind == "array" or value.dtype.kind != "i":
        return None
    return value.line or (value, 1, 0)


def _line(ufunc: Any, left: Any, right: Any) -> tuple[Staged, int, int] | None:
    first, second = line_of(left), line_of(right)
    if not (first and second) or _apart(first, second):
        return None
    root: Any = second[0] if first[0] is None else first[0]
    if ufunc is not np.multiply:
        combine = _MONOTONIC[ufunc]
        return root, combine(first[1], second[1]), combine(first[2], second[2])
    if first[1] and second[1]:
        return None
    return root, first[1] * second[2] + second[1] * first[2], first[2] * second[2]


def _apart(first: Any, second: Any) -> bool:
    return first[0] is not None and second[0] is not None and first[0] is not second[0]


def _scalar(value: Any) -> Any:
    if np.ndim(value):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return value


def to_float(value: Any) -> Any:
    if not is_traced(value):
        return float(value)
    return staged(lift(_scalar(value), float, True), "number")


def to_int(value: Any) -> Any:
    if not is_traced(value):
        return int(value)
    if _is_traced_int(value):
        return value
    if value.dtype.kind == "f":
        limit = float(np.iinfo(running.session.backend.dtype(np.dtype(int))).max)
        fits = apply_ufunc(np.less, apply_ufunc(np.abs, to_float(value), as_number=True), limit)
        bad = read(apply_ufunc(np.logical_not, fits))
        running.session.check(bad, OverflowError, "this float does not fit in a traced integer")
    new = staged(lift(_scalar(value), int), "number")
    new.bounds = (0, 1) if value.dtype == bool else None
    return new


def truth(value: Any) -> Any:
    """`bool(value)`, which stays traced unless it is known."""
    if type(value) in NUMBERS:
        return bool(value)
    if not is_traced(value):
        method = special(value, "__bool__")
        if method is None and not hasattr(type(value), "__bool__"):
            method = special(value, "__len__")
        return bool(value) if method is None else truth(method())
    if math.prod(value.shape) != 1:
        raise ValueError("The truth value of an array with more than one element is ambiguous")
    session, value = running.session, lift(value, bool)
    if (known := session.backend.known(value)) is not None:
        return bool(known)
    return staged(session.call(np.reshape, value, ()), "number")


def not_(value: Any) -> Any:
    if type(value := truth(value)) is Staged:
        return apply_ufunc(np.logical_not, value, as_number=True)
    return not value


def _check_finite(result: Any, operands: Any, message: str) -> None:
    """Python raises where a NaN comes from no NaN, or an infinity from finite operands."""
    session = running.session
    invalid, overflows = (session.call(test, read(result)) for test in (np.isnan, np.isinf))
    for value in (lift(operand, float, True) for operand in operands):
        invalid = session.both(invalid, session.call(np.equal, value, value))
        overflows = session.both(overflows, session.call(np.isfinite, value))
    session.check(session.call(np.logical_or, invalid, overflows), ValueError, message)


def _math(name: str, *args: Any) -> Any:
    library = importlib.import_module("scipy.special") if name in _IN_SCIPY else np
    floats = [to_float(arg) for arg in args]
    result = apply_ufunc(getattr(library, _IN_SCIPY.get(name, name)), *floats, as_number=True)
    if result.dtype != bool and name not in _TOTAL:
        _check_finite(result, floats, f"math domain or range error in {name}")
    return result


def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return _math("log", x) if is_traced(x) else math.log(x)
    return _log(x) / _log(base)


def _hypot(*sides: Any) -> Any:
    return functools.reduce(functools.partial(_math, "hypot"), sides, 0.0)


def rounded(ufunc: Any, value: Any) -> Any:
    if value.dtype.kind != "f":
        return to_int(value)
    return to_int(apply_ufunc(ufunc, to_float(value), as_number=True))


_TOTAL = {"atan", "atan2", "tanh", "asinh", "fabs", "copysign", "cbrt", "erf", "erfc"}
MATH: dict[Any, Any] = {
    getattr(math, name): functools.partial(_math, name)
    for name in (*_SAME_IN_NUMPY.split(), *_IN_SCIPY)
} | {
    math.log: _log,
    math.hypot: _hypot,
    math.floor: functools.partial(rounded, np.floor),
    math.ceil: functools.partial(rounded, np.ceil),
    math.trunc: functools.partial(rounded, np.trunc),
}
