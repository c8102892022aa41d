"""Pure functions of NumPy and SciPy that have no record, in native code.

One such call, for some quadrature nodes or a set of indices, would otherwise keep a whole gradient
in Python. Where the function's source cannot be typed, a kernel calls it, so long as no derivative
passes through it. With constant arguments it is called now.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.evaluation import evaluated
from ast_xform.core.form import Var, substitute, variables
from ast_xform.core.records import Record
from ast_xform.core.types import NotStaticError, Size, least, sample, value_of
from ast_xform.specialise import objects

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_PURE_MODULES = (
    *("numpy.polynomial.", "numpy._core.function_base", "numpy._core.numeric"),
    *("numpy.lib._arraysetops", "numpy.lib._function_base", "numpy.lib._histograms"),
    *("numpy.lib._polynomial", "scipy.linalg._special_matrices", "scipy.signal.windows"),
    *("scipy.special._basic", "scipy.special._orthogonal"),
)
_LARGEST_LITERAL = 64  # elements


def is_pure(fn: Any) -> bool:
    source = inspect.unwrap(fn) if callable(fn) else None
    return inspect.isfunction(source) and source.__globals__["__name__"].startswith(_PURE_MODULES)


def _specimen(var: Var) -> Any:
    if not var.is_array:
        return sample(var.type)
    return np.broadcast_to(sample(var.type), [max(least(n), 1) for n in var.type.shape])


def call(s: Specialiser, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The dtypes and ranks are those of a trial. The kernel checks them at each call."""
    args, kwargs = objects.operand(s, (tuple(args), dict(kwargs)))
    operands = (args, tuple(kwargs.values()))
    given = {var: _specimen(var) for var in variables(operands)}
    if fn.__name__.startswith("_") or any(map(callable, [*args, *kwargs.values()])):
        raise NotStaticError(f"nothing is known about {fn.__name__}")
    with warnings.catch_warnings(action="ignore"):
        found = evaluated(fn, *substitute((args, kwargs), given.__getitem__))
    parts = found if type(found) is tuple else (found,)
    if not parts or not all(_is_new(part, [*given.values()]) for part in parts):
        raise NotStaticError(f"nothing is known about {fn.__name__}")
    if not given and all(0 < part.size <= _LARGEST_LITERAL and part.ndim for part in parts):
        made = tuple(s.emit(np.array, part.tolist(), part.dtype.type) for part in parts)
        return made if type(found) is tuple else made[0]
    types = tuple(value_of(x.dtype, [Size()] * x.ndim if given else x.shape) for x in parts)
    record = Record(fn, result=functools.partial(_known, types if found is parts else types[0]))
    return s.primitive(record, args, kwargs)


def _is_new(value: Any, operands: Sequence[Any]) -> bool:
    is_numeric = type(value) is np.ndarray or isinstance(value, np.generic)
    is_numeric = is_numeric and value.dtype.kind in "biuf" and (value.ndim or np.isscalar(value))
    return is_numeric and not any(np.may_share_memory(value, x) for x in operands)


def _known(types: Any, /, *args: Any, **keywords: Any) -> Any:
    return types
