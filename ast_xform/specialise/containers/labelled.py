"""pandas Series, compiled as their arrays wherever pandas would do the same arithmetic.

Only what is listed here is compiled. All else, such as combining Series whose indexes differ, is
left to pandas itself.
"""

from __future__ import annotations

import operator as op
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, typed
from ast_xform.core.records import Record
from ast_xform.core.types import NotStaticError, is_number, numeric
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.specialise.values import (
    Callback,
    Frozen,
    Labelled,
    Labels,
    Outside,
    Positions,
    Rows,
    is_constant,
)

if TYPE_CHECKING:
    from ast_xform.specialise.outside import Reader
    from ast_xform.specialise.specialiser import Specialiser

# pandas promotes narrower types, and divides integers by zero, in ways of its own.
_DTYPES = (np.dtype(np.float64), np.dtype(np.int64), np.dtype(bool))
_ARITHMETIC = (op.add, op.sub, op.mul, op.truediv, op.pow, op.neg, op.pos, abs)
_COMPARISONS = (
    *(op.lt, op.le, op.gt, op.ge, op.eq, op.ne),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
)
_LOGIC = (
    *(op.and_, op.or_, op.xor, op.invert, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.logical_and, np.logical_or, np.logical_not),
)
_ODD_UFUNCS = (np.floor_divide, np.remainder)
# These see only the array of a Series, whatever its labels.
_CONVERTERS = (
    *(np.array, np.asarray, np.ascontiguousarray, np.atleast_1d, np.size, np.zeros_like),
    *(np.ones_like, np.empty_like, np.full_like, np.dot, np.outer, np.where, np.diff, np.interp),
    *(np.polyval, np.convolve, np.trapezoid, np.vander, np.linalg.norm),
)
_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")


def is_pandas(value: Any, class_name: str) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), class_name, None)


def read(reader: Reader, series: Any, path: Any, held: str, label: str) -> Any:
    """The value of a Series found at `path`, which the guards call `held`."""
    is_plain = is_plain_series(series)
    reader.require(f"test(held) is {is_plain}", test=is_plain_series, held=held)
    if not is_plain:
        return Outside(series, path)
    reader.require("held.name == text", held=held, text=constant(series.name))
    array = reader.hold(quote_expr("held.values", held=held))
    values = reader.array(series.values, quote_expr("path.values", path=path), array, label)
    labels = Labels(series.index, quote_expr("path.index", path=path), held)
    return Labelled(values, labels, series.name)


def is_plain_series(series: Any) -> bool:
    values = series.values
    return (
        type(values) is np.ndarray
        and values.dtype in _DTYPES
        and values.flags.aligned
        and (series.name is None or type(series.name) is str)
        and not series.attrs
        and series.flags.allows_duplicate_labels
    )


def is_frame(value: Any) -> bool:
    return isinstance(value, Outside) and is_pandas(value.value, "DataFrame")


def count_rows(s: Specialiser, frame: Outside) -> Any:
    path = quote_expr("len(frame)", len=len, frame=frame.path)
    return s.reader.cached((frame, len), len(frame.value), path, "rows")


def column(s: Specialiser, frame: Outside, key: Any) -> Any:
    """`frame[key]`, for a DataFrame."""
    if type(key) not in (str, int) or key not in frame.value.columns:
        raise NotStaticError("only a column of a DataFrame can be read")
    path = quote_expr("frame[key]", frame=frame.path, key=constant(key))
    return s.reader.cached((frame, "column", key), frame.value[key], path, str(key))


def frame_attribute(s: Specialiser, frame: Outside, attribute: str) -> Any:
    if hasattr(type(frame.value), attribute) or attribute.startswith("_"):
        raise NotStaticError(f"DataFrame.{attribute} is left to pandas")
    s.reader.require_inherited(frame, attribute)
    return column(s, frame, attribute)


def rebuilt(reader: Reader, series: Labelled, values: Any) -> Any:
    """The expression that makes a result, given that of its array."""
    if series.labels.path is None:
        raise NotStaticError("a part of a Series is returned")
    if series.values in reader.inputs:
        raise NotStaticError("a Series that was passed in is returned")
    parts = {"values": values, "index": series.labels.path, "text": constant(series.name)}
    kind = constant(sys.modules["pandas"].Series)
    return quote_expr("kind(values, index, name=text, copy=False)", kind=kind, **parts)


def unlabelled(value: Any) -> Any:
    """A value, or a tuple of them, with the array of each Series in its place."""
    if type(value) is tuple:
        return tuple(map(unlabelled, value))
    return value.values if isinstance(value, Labelled) else value


def as_list(series: Labelled) -> Frozen:
    """What iterating gives: Python's numbers."""
    return Frozen(list, Rows(series.values, None, "python"))


# Labels


def _holds(s: Specialiser, truth: bool, test: str, /, **parts: Any) -> bool:
    s.reader.require(test if truth else f"not ({test})", **parts)
    return truth


def _align(s: Specialiser, first: Labels, other: Labels) -> None:
    if first is other:
        return
    if first.whole and other.whole and first.choice == other.choice:
        return _align(s, first.whole, other.whole)
    if first.path is None or other.path is None:
        raise NotStaticError("pandas aligns parts of Series by their labels")
    equal = first.index.equals(other.index)
    if not _holds(s, equal, "a.index.equals(b.index)", a=first.held, b=other.held):
        raise NotStaticError("pandas aligns Series whose indexes differ")


def counts_from_zero(index: Any) -> bool:
    """Whether each label is its own position."""
    default = sys.modules["pandas"].RangeIndex(len(index))
    return bool(index.dtype == np.int64 and index.equals(default))


def _by_label(values: Any, label: int) -> Any:
    if label < 0 or label >= len(values):
        raise KeyError(label)
    return values[label]


def _is_integer(value: Any) -> bool:
    is_numeric = is_number(value) or isinstance(value, Var)
    return is_numeric and (found := numeric(typed(value))).dtype.kind == "i" and not found.shape


def _has_default_labels(s: Specialiser, labels: Labels) -> bool:
    if labels.path is None:
        return False
    counts = counts_from_zero(labels.index)
    return _holds(s, counts, "test(a.index)", test=counts_from_zero, a=labels.held)


def _part(s: Specialiser, series: Labelled, index: Any, is_fixed: bool) -> Labelled:
    """Parts that are chosen by the same `index` align, if it means the same wherever it is used."""
    labels = Labels(whole=series.labels, choice=index) if is_fixed else Labels()
    return Labelled(s.emit(op.getitem, series.values, index), labels, series.name)


def item(s: Specialiser, holder: Labelled | Positions, index: Any) -> Any:
    series = holder.series if isinstance(holder, Positions) else holder
    mask = index.values if isinstance(index, Labelled) and holder is series else index
    if isinstance(mask, Var) and mask.is_array and mask.type.dtype == bool:
        if mask is not index:
            _align(s, series.labels, index.labels)
        return _part(s, series, mask, is_fixed=mask is not index)
    bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else [index]
    if index is None or not all(bound is None or _is_integer(bound) for bound in bounds):
        raise NotStaticError("this index of a Series is left to pandas")
    if holder is series and not _has_default_labels(s, series.labels):
        raise NotStaticError("a Series is indexed by labels that are not its positions")
    if isinstance(index, slice):
        return _part(s, series, index, is_constant(index))
    return s.call(_by_label if holder is series else op.getitem, series.values, index)


# Functions and methods. pandas' reductions skip NaNs.


def _variance(values: Any, ddof: int = 1) -> Any:
    return np.nanvar(values, ddof=ddof)


def _deviation(values: Any, ddof: int = 1) -> Any:
    return np.nanstd(values, ddof=ddof)


def _largest(values: Any) -> Any:
    return np.nanmax(values) if len(values) else np.nan


def _smallest(values: Any) -> Any:
    return np.nanmin(values) if len(values) else np.nan


_REDUCTIONS = {
    "sum": np.nansum,
    "mean": np.nanmean,
    "var": _variance,
    "std": _deviation,
    "max": _largest,
    "min": _smallest,
}
_METHOD_OF = {np.sum: "sum", np.mean: "mean", np.max: "max", np.min: "min"}
_METHOD_OF |= {np.amax: "max", np.amin: "min", np.var: "var", np.std: "std"}


def _exposed(s: Specialiser, value: Any) -> Any:
    """The array of a Series. Whether it may be written, and what that changes, is up to pandas."""
    return s.emit(unchanged, value.values) if isinstance(value, Labelled) else value


def call(s: Specialiser, record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call of a known function that is given a Series."""
    fn = record.fn
    is_distribution = getattr(fn, "__module__", None) == "scipy.stats._distn_infrastructure"
    if fn in _CONVERTERS or (is_distribution and record.name in _DENSITIES):
        keywords = {key: _exposed(s, value) for key, value in kwargs.items()}
        return s.call(fn, *[_exposed(s, arg) for arg in args], **keywords)
    # The definition of a library's function says what it does to arrays, and not to Series.
    if not (kwargs or s.frame.hidden):
        if fn in _METHOD_OF and len(args) == 1:
            options = {"ddof": 0} if fn in (np.var, np.std) else {}
            return s.call(attribute(s, args[0], _METHOD_OF[fn]), **options)
        if fn is sum and len(args) == 1:
            return s.call(sum, as_list(args[0]))
        if fn is op.matmul:
            _common_labels(s, args)
            return s.call(fn, *unlabelled(tuple(args)))
        is_ufunc = type(fn) is np.ufunc and (fn.nin, fn.nout, fn.signature) == (len(args), 1, None)
        if fn in (*_ARITHMETIC, *_COMPARISONS, *_LOGIC) or (is_ufunc and fn not in _ODD_UFUNCS):
            return _elementwise(s, fn, args)
    raise NotStaticError(f"{record.name} of a Series is left to pandas")


def _common_labels(s: Specialiser, args: Sequence[Any]) -> tuple[Labelled, Any]:
    """The first Series, with which the others must align, and the name of their result."""
    first, *others = [arg for arg in args if isinstance(arg, Labelled)]
    for other in others:
        _align(s, first.labels, other.labels)
    return first, first.name if all(other.name == first.name for other in others) else None


def _elementwise(s: Specialiser, fn: Any, args: Sequence[Any]) -> Labelled:
    first, title = _common_labels(s, args)
    operands = unlabelled(tuple(args))
    if not all(is_number(operand) or isinstance(operand, Var) for operand in operands):
        raise NotStaticError("a Series meets something other than numbers and arrays")
    types = [numeric(typed(operand)) for operand in operands]
    are_flags = all(type_.dtype == bool for type_ in types)
    is_usual = all(type_.dtype in _DTYPES and len(type_.shape) < 2 for type_ in types)
    if not is_usual or are_flags != (fn in _LOGIC):
        raise NotStaticError("pandas has its own rules for operands of these types")
    values = s.call(fn, *operands)
    if values.type.dtype not in _DTYPES:
        raise NotStaticError(f"a Series of {values.type.dtype} is left to pandas")
    # A Series is never broadcast, and nor is an array that it is compared with.
    measured = operands if fn in _COMPARISONS else [values]
    for array in [part for part in measured if isinstance(part, Var) and part.is_array]:
        s.call(_require_length, s.extent(array, 0), s.extent(first.values, 0))
    return Labelled(values, first.labels, title)


def _require_length(found: int, length: int) -> None:
    if found != length:
        raise ValueError("Length of values does not match length of index")


def attribute(s: Specialiser, series: Labelled, attribute: str) -> Any:
    def method(fn: Any, *given: Any, options: Sequence[str] = ()) -> Callback:
        def run(*args: Any, **kwargs: Any) -> Any:
            if args or kwargs.keys() - options:
                raise NotStaticError(f"these arguments of Series.{attribute} are left to pandas")
            return s.call(fn, *given, **kwargs)

        return Callback(run)

    match attribute:
        case "values":
            return _exposed(s, series)
        case "to_numpy":
            return method(np.asarray, series, options=["dtype"])
        case "iloc" | "iat":
            return Positions(series)
        case "shape":
            return s.shape(series.values)
        case "size":
            return s.extent(series.values, 0)
        case "abs":
            return method(abs, series)
        case "var" | "std":
            return method(_REDUCTIONS[attribute], series.values, options=["ddof"])
        case "max" | "min" if series.values.type.dtype.kind == "f":
            return method(_REDUCTIONS[attribute], series.values)
        case "sum" | "mean":
            return method(_REDUCTIONS[attribute], series.values)
    raise NotStaticError(f"Series.{attribute} is left to pandas")
