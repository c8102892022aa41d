"""Calls of NumPy and SciPy: they run at once on Python values, and are staged on traced ones."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.core.records import lookup
from ast_xform.frontend.signatures import signature_of
from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.staging.arithmetic import MATH, apply_ufunc
from ast_xform.staging.assembling import as_array
from ast_xform.staging.conversion import converted
from ast_xform.staging.indexing import checked, setitem, write_outside
from ast_xform.staging.matrices import check_matrix
from ast_xform.staging.session import refuse, refuse_error, running
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    adopted,
    arrays_in,
    concrete,
    dummy,
    holds_traced,
    is_plain_array,
    is_traced,
    kind_of,
    lift,
    mapped,
    read,
    staged,
)


def functions(names: str) -> frozenset[Any]:
    return frozenset(getattr(np, name) for name in names.split())


_QUERIES = functions("shape ndim size result_type isscalar iscomplexobj isrealobj can_cast")
_VIEWS = functions("""
    transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip fliplr flipud
    rot90 diagonal broadcast_to atleast_1d atleast_2d atleast_3d
""")
_RESHAPES = functions("reshape ravel")
_MAYBE_VIEWS = functions("""
    split array_split hsplit vsplit dsplit einsum diag real imag broadcast_arrays
    ascontiguousarray asfortranarray real_if_close meshgrid
""").union(_VIEWS, _RESHAPES)
_TAKE_SEQUENCES = functions("""
    concatenate stack hstack vstack dstack column_stack block select choose lexsort
""") | {np.linalg.multi_dot}
_KEEP_ARRAYS = functions("copy zeros_like ones_like full_like empty_like full where")
_STATEFUL = functions("save savez savetxt load loadtxt genfromtxt fromfile seterr")


def call(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if running.session is None:
        return fn(*mapped(read, args), **mapped(read, kwargs))
    if (out := kwargs.get("out")) is not None:
        return _call_into(out[0] if type(out) is tuple else out, fn, args, kwargs)
    if type(fn) is np.ufunc and len(args) == fn.nin + 1 and fn.nout == 1:
        return call(fn, *args[:-1], out=args[-1], **kwargs)
    arrays = arrays_in((args, kwargs))
    if args and (writer := _WRITERS.get(fn)) is not None:
        if type(args[0]) is Staged:
            return _call_own(fn, writer, args, kwargs)
        write_outside(args[0], f"writing to {running.session.subject}", arrays)
    if fn in _STATEFUL:
        running.session.effect(f"calling {fn.__name__}")
    if args and type(args[0]) is Staged and (view := _view(fn, args, kwargs)) is not None:
        return view
    if not any(map(is_traced, arrays)):
        return run_concretely(fn, args, kwargs, arrays, allocates=True)
    if fn in _QUERIES:
        return fn(*_dummies(args), **_dummies(kwargs))
    if fn in MATH:
        return MATH[fn](*args, **kwargs)
    if fn in _SPECIAL:
        return _call_own(fn, _SPECIAL[fn], args, kwargs)
    if isinstance(fn, type) and issubclass(fn, np.generic):
        return staged(lift(as_array(args[0]), fn), "array" if np.ndim(args[0]) else "scalar")
    if running.session.backend.function(fn) is None:
        return _call_definition(fn, args, kwargs)
    if type(fn) is np.ufunc:
        if kwargs:
            refuse(f"{fn.__name__} cannot be staged with `{next(iter(kwargs))}=`")
        return apply_ufunc(fn, *map(as_operand, args))
    return _call_counterpart(fn, args, kwargs)


def run_concretely(fn: Any, args: Any, kwargs: Any, arrays: list[Any], allocates: bool) -> Any:
    """Call compiled code on NumPy's arrays. Those that it must not write are read-only."""
    session = running.session

    def exposed(value: Any) -> Any:
        if type(value) is Staged:
            buffer, value = value.buffer, concrete(value, f"calling {name_of_function(fn)}")
            outlives = session.region is not None and buffer.birth < session.region.start
            frozen = outlives or buffer.partners
        else:
            frozen = type(value) is np.ndarray and session.region is not None
        if frozen:
            value = value.view()
            value.flags.writeable = False
        return value

    def owned(value: Any) -> Any:
        if not is_plain_array(value):
            return value
        sources = [array for array in arrays if np.may_share_memory(value, read(array))]
        if any(type(source) is not Staged for source in sources) or not (sources or allocates):
            return value
        new = staged(value.copy("K") if sources else value)
        for source in sources:
            new.buffer.shadow(source.buffer)
        return new

    if arrays:
        args, kwargs = mapped(exposed, args), mapped(exposed, kwargs)
    result = fn(*args, **kwargs)
    return mapped(owned, result) if allocates or type(result) is np.ndarray else result


def has_effect(fn: Any) -> bool:
    return isinstance(fn, Hashable) and (fn in _STATEFUL or fn in _WRITERS)


def name_of_function(fn: Any) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _dummies(operands: Any) -> Any:
    return mapped(lambda value: dummy(value) if is_traced(value) else read(value), operands)


def definition_of(fn: Any) -> Callable[..., Any] | None:
    """The converted equivalent in plain Python that the function's record holds."""
    record = lookup(fn)
    definition: Any = record and (record.definition or record.loops)
    return definition and converted(definition)


def _call_own(fn: Any, own: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a stand-in, which may take fewer options than the function."""
    try:
        signature_of(own).bind(*args, **kwargs)
    except TypeError as error:
        refuse_error(error, f"{name_of_function(fn)} cannot be staged with these arguments")
    return own(*args, **kwargs)


def _call_definition(fn: Any, args: Any, kwargs: Any) -> Any:
    if (definition := definition_of(fn)) is None:
        refuse(
            f"{name_of_function(fn)} is given a traced value, and the framework has no equivalent",
            f"Give it one in plain Python with @ax.definition({name_of_function(fn)}).",
        )
    return _call_own(fn, definition, args, kwargs)


def _call_counterpart(fn: Any, args: Any, kwargs: Any) -> Any:
    session = running.session
    factors = [_factor(*args[0])] if args and name_of_function(fn) == "cho_solve" else []
    args = factors + [
        _as_sequence(arg, fn) if fn in _TAKE_SEQUENCES and position < 2 else as_operand(arg, True)
        for position, arg in enumerate(args[len(factors) :])
    ]
    operands = [value for value in arrays_in((args, kwargs)) if is_traced(value)]
    expected = None
    if any(value.dtype != np.float64 or kind_of(value) == "number" for value in operands):
        expected = _numpy_dtype(fn, args, kwargs)

    def attempt(dtype: Any, args: Any = args) -> Any:
        def prepared(value: Any) -> Any:
            if is_traced(value):
                return lift(value, dtype)
            return np.array(value) if isinstance(value, np.ndarray) else value

        try:
            return session.call(fn, *mapped(prepared, args), **mapped(prepared, kwargs))
        except Exception as error:
            if fn not in _TAKE_SEQUENCES and any(type(arg) is list for arg in args):
                return attempt(
                    dtype, [as_operand(arg) if type(arg) is list else arg for arg in args]
                )
            refuse_error(error, f"{name_of_function(fn)} cannot be staged with these arguments")

    result = attempt(None)
    check_matrix(fn, args, kwargs, result)
    if expected is not None and is_traced(result) and result.dtype != expected:
        if expected.kind in "fc" and not np.can_cast(expected, result.dtype):
            result = attempt(expected)
        result = lift(result, expected)

    def wrapped(value: Any) -> Any:
        if not is_traced(value):
            return value
        new = staged(value, "array" if value.shape or fn in _KEEP_ARRAYS else "scalar")
        if fn in _MAYBE_VIEWS and (fn not in (np.einsum, np.diag) or _is_lone_matrix(operands)):
            for operand in operands:
                if kind_of(operand) == "array":
                    new.buffer.shadow(adopted(operand).buffer)
        elif fn is np.outer:
            new.is_packed = True
        elif fn in _KEEP_ARRAYS:
            new.is_packed |= all(adopted(operand).is_packed for operand in operands)
        return new

    return mapped(wrapped, result)


def _as_sequence(value: Any, fn: Any) -> Any:
    if isinstance(value, (list, tuple)) and fn is not np.block:
        value = list(map(as_operand, value))
    return mapped(_known, value)


def _is_lone_matrix(operands: list[Any]) -> bool:
    return len(operands) == 1 and operands[0].ndim > 1


def _known(value: Any) -> Any:
    return value if is_traced(value) else read(value)


def _factor(matrix: Any, lower: Any) -> tuple[Any, Any]:
    """From SciPy 1.18, `cho_factor` gives its flag as an array."""
    return _known(matrix), lower if is_traced(lower) else bool(read(lower))


def _numpy_dtype(fn: Any, args: Any, kwargs: Any) -> Any:
    """The dtype that NumPy gives, where frameworks promote by rules of their own."""
    quiet = warnings.catch_warnings(action="ignore")
    with quiet, contextlib.suppress(ValueError, TypeError, IndexError):  # ones may not be valid
        return getattr(fn(*_dummies(args), **_dummies(kwargs)), "dtype", None)
    return None


def as_operand(value: Any, keep_lists: bool = False) -> Any:
    """A list or a tuple as the array that NumPy would make of it."""
    if isinstance(value, (list, tuple, range)) and (not keep_lists or holds_traced(value)):
        value = as_array(value)
    return mapped(_known, value)


def stopped_gradient(value: Any) -> Any:
    stop = running.session.backend.function(stop_gradient)
    if stop is None:
        return value
    return mapped(lambda x: staged(stop(lift(x)), kind_of(x), True) if is_traced(x) else x, value)


@dataclass(frozen=True, eq=False)
class _Rearranged:
    """The view that a NumPy function takes."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_traced: bool = False

    def read(self, whole: Any) -> Any:
        if type(whole) is np.ndarray:
            return self.fn(whole, *self.args, **self.kwargs)
        return running.session.call(self.fn, whole, *self.args, **self.kwargs)

    def write(self, whole: Any, part: Any) -> Any:
        session = running.session
        positions = self.read(np.arange(np.prod(whole.shape, dtype=int)).reshape(whole.shape))
        if not positions.flags.writeable:
            raise ValueError("assignment destination is read-only")
        flat = session.backend.setitem(session.call(np.ravel, whole), (positions,), part)
        return session.call(np.reshape, flat, whole.shape)


def _view(fn: Any, args: Any, kwargs: Any) -> Staged | None:
    """The result, if it is certainly the first argument or a view of it."""
    array, rest = args[0], args[1:]
    if array.kind != "array" or holds_traced((rest, kwargs)):
        return None
    if fn in (np.asarray, np.asanyarray) or (fn is np.array and not kwargs.get("copy", True)):
        dtype = rest[0] if rest else kwargs.get("dtype")
        same = dtype is None or np.dtype(dtype) == array.dtype
        return array if same and len(rest) < 2 and kwargs.keys() <= {"dtype"} else None
    if (fn is np.ascontiguousarray and array.is_packed) or (
        fn is np.real and array.dtype.kind != "c"
    ):
        return array if array.ndim and not (rest or kwargs) else None
    in_order = (
        fn in _RESHAPES and array.is_packed and not kwargs and len(rest) < 1 + (fn is np.reshape)
    )
    if not (in_order or fn in _VIEWS) or (rest and name_of_function(fn).startswith("atleast")):
        return None
    step = _Rearranged(fn, mapped(read, rest), mapped(read, kwargs))
    view = Staged(array.buffer, step.read(dummy(array)), "array", (*array.steps, step))
    view.is_packed = in_order
    return view


def _call_into(out: Any, fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call with `out=`."""
    if type(out) is not Staged:
        write_outside(out, f"writing to {running.session.subject}", args, kwargs)
        return fn(*mapped(read, args), **mapped(read, kwargs))
    options = {key: value for key, value in kwargs.items() if key != "out"}
    mask = options.pop("where", True) if type(fn) is np.ufunc else True
    casting = options.pop("casting", "same_kind")
    _copyto(out, call(fn, *args, **options), casting, mask)
    return out


def _copyto(dst: Staged, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = as_operand(src)
    given = np.result_type(dst.dtype, src) if type(src) in NUMBERS else src.dtype
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"Cannot cast from {given} to {dst.dtype} with casting rule {casting!r}")
    setitem(dst, ..., src if where is True else call(np.where, where, src, dst))


def _fill_diagonal(a: Staged, val: Any) -> None:
    setitem(a, (np.arange(min(a.shape)),) * a.ndim, val)


def _rewrite_with(fn: Any, target: Staged, /, *args: Any, **kwargs: Any) -> None:
    """A function that writes to its first argument, through its definition if need be."""
    if holds_traced((target, args, kwargs)):
        _call_definition(fn, (target, *args), kwargs)
    else:
        fn(target.writable(), *mapped(read, args), **mapped(read, kwargs))


def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Staged:
    new = as_array(object, dtype)
    new.is_packed &= order != "F"
    if not copy and is_traced(object) and kind_of(object) == "array" and new.dtype == object.dtype:
        new.buffer.shadow(adopted(object).buffer)
    missing = ndmin - new.ndim
    return call(np.reshape, new, (1,) * missing + new.shape) if missing > 0 else new


def _stack(arrays: Any, axis: int = 0, **options: Any) -> Any:
    stacked = as_array(arrays, **options)
    return call(np.moveaxis, stacked, 0, axis) if axis else stacked


def joined(builder: Any, index: Any) -> Any:
    """`np.r_[...]` or `np.c_[...]`."""
    parts = list(map(as_operand, index if type(index) is tuple else (index,)))
    if any(type(part) in (str, slice) for part in parts):
        refuse("np.r_ and np.c_ cannot be staged with slices or options", "Use np.concatenate.")
    dtype = builder[_dummies(tuple(parts))].dtype
    arrays = [_array(part, dtype, ndmin=1) for part in parts]
    return call(np.concatenate if builder is np.r_ else np.column_stack, arrays)


def _take(fn: Any, a: Any, indices: Any, axis: Any = None, **options: Any) -> Any:
    """Frameworks fill or clamp where NumPy raises."""
    a, indices = as_operand(a), as_operand(indices)
    if options.get("mode", "raise") == "raise":
        options.pop("mode", None)
        extent = np.size(a) if axis is None else a.shape[axis]
        if is_traced(indices):
            indices = staged(checked(indices, extent))
        else:
            np.broadcast_to(0, extent)[read(indices)]
    return _call_counterpart(fn, (a, indices), {"axis": axis, **options})


_WRITERS: dict[Any, Callable[..., Any]] = {
    np.copyto: _copyto,
    np.fill_diagonal: _fill_diagonal,
    np.add.at: functools.partial(setitem, add=True),
    **{
        fn: functools.partial(_rewrite_with, fn)
        for fn in (np.put, np.place, np.putmask, np.put_along_axis, np.subtract.at)
    },
    **{ufunc.at: functools.partial(_rewrite_with, ufunc.at) for ufunc in (np.maximum, np.minimum)},
}
_SPECIAL: dict[Any, Callable[..., Any]] = {
    np.array: _array,
    np.asarray: functools.partial(_array, copy=None),
    np.asanyarray: functools.partial(_array, copy=None),
    np.stack: _stack,
    np.take: functools.partial(_take, np.take),
    np.take_along_axis: lambda arr, indices, axis=-1: _take(np.take_along_axis, arr, indices, axis),
}
