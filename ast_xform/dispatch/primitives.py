"""Calls of functions that have a record."""

from __future__ import annotations

import functools
import inspect
import operator as op
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.core.records import Record
from ast_xform.dispatch.boxes import ATOMS, NUMBERS, Box, bare, call, is_inexact, state
from ast_xform.dispatch.level import Level
from ast_xform.dispatch.loading import only_partials
from ast_xform.dispatch.losses import Loss, no_rule
from ast_xform.dispatch.opaque import is_lazy, opaque
from ast_xform.dispatch.owners import is_library
from ast_xform.dispatch.reach import Survey, peel
from ast_xform.dispatch.ruled import Ruled, covers
from ast_xform.dispatch.steps import Elementwise, Scalar
from ast_xform.dispatch.trees import remake_tuple
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import function_origin
from ast_xform.runtime.arithmetic import cast

_DECLINED = object()
_REALS = frozenset({float, np.float64, int})
_NUMPY_SCALAR = {float: np.float64, complex: np.complex128}


class Operands:
    """Values without one level's boxes, and for each its place, None, or a list of those."""

    __slots__ = ("active", "level", "loss", "others", "places", "values")

    def __init__(self, level: Level, values: Any) -> None:
        self.level, self.active = level, False
        self.loss: Loss | None = None
        self.others: list[Any] = []  # objects that are not numbers, arrays or lists of those
        self.values, self.places = self._split(values)

    def _split(self, items: Any) -> tuple[list[Any], list[Any]]:
        values, places = [], []
        for value in items:
            kind, place = type(value), None
            if kind is Box:
                if value.level is self.level:
                    value, place = value.value, value.place
            elif kind is np.ndarray:
                place = self.level.place_of(value)
                if value.dtype.hasobject:
                    self.others.append(value)
            elif kind in ATOMS or (kind is type and value in ATOMS):
                pass
            elif kind is list or issubclass(kind, tuple):
                if not ATOMS.issuperset(map(type, value)):
                    inner, found = self._split(value)
                    if any(item is not None for item in found):
                        value, place = inner if kind is list else remake_tuple(value, inner), found
            else:
                self.others.append(value)
            if place is not None:
                self.active = True
                if type(place) is Loss:
                    self.loss = place
            values.append(value)
            places.append(place)
        return values, places


def apply(record: Record, fallback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a known function. `fallback` makes the calls that its record does not cover."""
    fn, level = record.fn, state.level
    if level is None:
        return fn(*args, **kwargs)
    if not kwargs and record.partials and level.outer is None:
        result = _apply_to_reals(level, record, args)
        if result is not _DECLINED:
            return result
    if type(fn) is np.ufunc and len(args) > fn.nin:
        args, kwargs = args[: fn.nin], {"out": args[fn.nin :], **kwargs}
    operands = Operands(level, [*args, *kwargs.values()] if kwargs else args)
    hidden = False  # whether an active value may come out of something that no rule looks into
    if operands.others and (not record.constant or "out" in kwargs):
        found = Survey(level, operands.others.copy())
        hidden = found.active or any(map(is_lazy, operands.others))
        if hidden or found.runs_code:
            converted = _convert_objects(record, args, kwargs)
            if converted is not _DECLINED:
                return converted
        if found.runs_code and not (hidden or operands.active):
            return fallback(*args, **kwargs)
    if not (operands.active or hidden):
        return _apply_to_constants(level, record, fallback, args, kwargs)

    if kwargs.get("out") is not None or (kwargs and type(fn) is np.ufunc):
        result = _apply_options(fn, args, kwargs)
        if result is not _DECLINED:
            return result
    if record.constant and not (record.elementwise and operands.loss):
        values = operands.values
        return level.below(fn, *values[: len(args)], **dict(zip(kwargs, values[len(args) :])))
    if operands.loss is not None and (record.has_rule or record.constant):
        return opaque(fn, *args, **kwargs)
    if record.has_rule and not hidden and (bound := record.bind(args, kwargs)) is not None:
        result = _apply_rule(level, record, *bound, None if kwargs else operands)
        if result is not _DECLINED:
            return result
    for stand_in in (record.definition, record.loops):
        if stand_in is None or not accepts(stand_in, args, kwargs):
            continue
        # A method may be defined by a function whose own source calls the method.
        key = (id(stand_in), *map(id, args), *kwargs, *map(id, kwargs.values()))
        if stand_in is not fn and key not in level.standing_in:
            level.standing_in.add(key)
            try:
                return call(stand_in, *args, **kwargs)
            finally:
                level.standing_in.discard(key)
    return fallback(*args, **kwargs)


def _apply_to_reals(level: Level, record: Record, args: tuple[Any, ...]) -> Any:
    """The short way for an elementwise function of plain real scalars."""
    values, slots = [], []
    for value in args:
        slot = None
        if type(value) is Box and value.level is level:
            value, slot = value.value, value.place
        if type(value) not in _REALS or type(slot) is Loss:
            return _DECLINED
        values.append(value)
        slots.append(slot)
    if len(args) != record._arity or record._defaults or not _has_float_partials(record):
        return _DECLINED
    y = record.fn(*values)
    if not any(slots):
        return y
    if type(y) is not float and type(y) is not np.float64:
        return _DECLINED
    step = Scalar(record.partials, slots, (y, *values))
    level.record(step)
    return Box(y, level, step)


def _has_float_partials(record: Record) -> bool:
    """Whether the function is pure, and its rule is known to take floats for all arguments."""
    fn = record.fn
    return (
        type(fn) is types.BuiltinFunctionType or getattr(np, record.name, None) is fn or fn is float
    )


def _apply_to_constants(
    level: Level, record: Record, fallback: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    fn = record.fn
    if type(fn) is types.FunctionType and not record.has_rule and not record.constant:
        return fallback(*args, **kwargs)  # it may read an active global
    if level.readers and (record.writes or "out" in kwargs or not record.bind(args, kwargs)):
        for array in Survey(level, [*args, *kwargs.values()]).arrays:
            level.before_write(array)
    return level.below(fn, *args, **kwargs)


def accepts(fn: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    return _accepts_spelling(fn, len(args), tuple(kwargs))


@functools.lru_cache(maxsize=4096)
def _accepts_spelling(fn: Any, count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(fn).bind(*[None] * count, **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def python_method(value: Any, name: str) -> Any:
    """The special method that the value's class defines in Python, if it does."""
    method = getattr(type(value), name, None)
    return method if type(method) is types.FunctionType and type(value) is not Box else None


def _convert_objects(record: Record, args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow the protocols by which NumPy and `math` take the user's objects."""
    fn = record.fn
    module = str(getattr(fn, "__module__", ""))
    if type(fn) is types.FunctionType:
        return _DECLINED
    for position, value in enumerate(args):
        if type(fn) is np.ufunc and (method := python_method(value, "__array_ufunc__")):
            result = call(method, value, fn, "__call__", *args, **kwargs)
            return _DECLINED if result is NotImplemented else result
        if hasattr(fn, "_implementation") and (
            method := python_method(value, "__array_function__")
        ):
            result = call(method, value, fn, (type(value),), args, kwargs)
            return _DECLINED if result is NotImplemented else result
        name = "__float__" if module == "math" or fn in (float, np.float64) else "__array__"
        # NumPy's other functions may hand the call to a method of the object, or wrap the result.
        converts = fn in (np.array, np.asarray, np.asanyarray) or type(fn) is np.ufunc
        wraps = type(fn) is np.ufunc and hasattr(value, "__array_wrap__")
        if (method := python_method(value, name)) and (name == "__float__" or converts > wraps):
            plain = call(method, value)
            return call(fn, *args[:position], plain, *args[position + 1 :], **kwargs)
    return _DECLINED


def _apply_options(fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`out`, and a ufunc's `where` and `dtype`, in terms of the call without them."""
    rest = dict(kwargs)
    out, where, dtype, casting = rest.pop("out", None), True, None, "unsafe"
    if type(fn) is np.ufunc:
        where, dtype = rest.pop("where", True), rest.pop("dtype", None)
        casting = rest.pop("casting", "same_kind")
        for name in ("order", "subok"):
            rest.pop(name, None)
    if len(rest) == len(kwargs) or (type(out) is tuple and len(out) != 1):
        return _DECLINED
    out = out[0] if type(out) is tuple else out
    if dtype is not None and np.dtype(dtype).kind in "fc":
        args = [call(np.asarray, value, dtype) for value in args]
    elif dtype is not None:
        return _DECLINED
    if where is True:
        result = call(fn, *args, **rest)
    else:
        with np.errstate(all="ignore"):  # the places left out may hold anything
            result = call(fn, *args, **rest)
        result = call(np.where, where, result, call(cast, 0, result.dtype) if out is None else out)
    if out is None or out is ...:
        return call(np.asarray, result) if out is ... else result
    store_result(out, result, casting)
    return out


def store_result(out: Any, result: Any, casting: Any = "same_kind") -> None:
    """Write a result to an output array, with the checks that NumPy makes."""
    seen = np.asarray(bare(result))
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    if seen.shape != out.shape or seen.dtype != out.dtype:
        np.fmax(seen, seen, out=np.empty_like(out), casting=casting)  # raises as NumPy would
    call(op.setitem, out, ..., result)


def _apply_rule(
    level: Level, record: Record, args: Any, keywords: dict[str, Any], operands: Operands | None
) -> Any:
    if keywords and Operands(level, keywords.values()).active:
        return _DECLINED
    fn = record.fn
    if any(isinstance(value, (list, tuple, range)) for value in args):
        args, operands = [_as_array(record, value) for value in args], None
    if operands is None or len(operands.values) != len(args):
        operands = Operands(level, args)
    values, places = operands.values, operands.places
    if not (record.partials or covers(record, places)):
        return _DECLINED
    if type(fn) is types.FunctionType and fn.__closure__ and Survey(level, [fn]).active:
        return _DECLINED  # the rule knows nothing of what the function has captured

    y = level.below(fn, *values, **keywords)
    if record.view and type(y) is np.ndarray and level.place_of(y) is not None:
        return y
    result, output = _activate(level, fn, y, values)
    if output is None:
        return result
    y = peel(level, result)
    if record.partials and type(output) is not list:
        _record_partials(level, record, output, places, [y, *values], keywords)
    elif covers(record, places):
        active = [k for k, place in enumerate(places) if place is not None]
        needs_values = record.adjoint or record.tangent
        # A linear function's transpose reads neither its result nor the argument it is linear in.
        only = None if needs_values or len(active) > 1 else active[0] + 1
        saved = [y if needs_values else _layout(y), *[_as_numpy(level, v) for v in values]]
        options = dict(zip(keywords, map(level.snapshot, keywords.values())))
        level.record(Ruled(record, output, places, level.save(saved, only), options))
    else:
        return level.poison(y, no_rule(fn))
    return result


def _layout(y: Any) -> Any:
    """All that a linear step needs of its result: the structure, if it has one."""
    return y if type(y) is list or isinstance(y, tuple) else None


def _as_array(record: Record, value: Any) -> Any:
    """A sequence of numbers as the array that NumPy takes it for."""
    fn = record.fn
    if not isinstance(value, (list, tuple, range)) or fn is np.array:
        return value
    if type(fn) is types.FunctionType and not is_library(fn.__globals__):
        return value
    return call(np.array, value) if record.partials or _float_grid(value) else value


def _float_grid(value: Any) -> tuple[int, ...] | None:
    """The shape of nested lists of scalars, if they have one and the first list holds a float."""
    kinds = {type(bare(item)) for item in value}
    if kinds <= NUMBERS:
        return (len(value),) if any(is_inexact(bare(item)) for item in value) else None
    if not kinds <= {list, tuple} or len({len(item) for item in value}) > 1:
        return None
    inner = next(filter(None, map(_float_grid, value)), None)
    return inner and (len(value), *inner)


def _as_numpy(level: Level, value: Any, dtype: Any = None) -> Any:
    """A Python float as a NumPy scalar, whose arithmetic never raises."""
    kind = type(bare(value))
    if kind is not float and kind is not complex:
        return value
    scalar = dtype.type if dtype is not None and kind is float else _NUMPY_SCALAR[kind]
    return level.below(cast, value, scalar) if type(value) is Box else scalar(value)


def _activate(level: Level, fn: Any, y: Any, arguments: list[Any]) -> tuple[Any, Any]:
    """A primitive's result as an active value, and its place, or a list of places."""
    seen = bare(y)
    if is_inexact(seen):
        if type(y) is np.ndarray and (
            y.base is not None or id(y) in level.places or any(y is a for a in arguments)
        ):
            y = level.below(np.copy, y)  # a place of its own needs memory of its own
        return level.activate(y)
    if type(seen) is list or isinstance(seen, tuple):
        pairs = [_activate(level, fn, item, arguments) for item in seen]
        items, places = [item for item, _ in pairs], [place for _, place in pairs]
        result = items if type(seen) is list else remake_tuple(seen, items)
        return result, places if any(place is not None for place in places) else None
    if type(seen) in NUMBERS or (type(seen) is np.ndarray and seen.dtype.kind in "biu"):
        return y, None
    cause = f"the result is a {type(seen).__name__}, which cannot carry a derivative"
    return level.poison(y, Loss(cause, "Compute with floats and plain arrays.")), None


def _record_partials(
    level: Level, record: Record, output: Any, places: list[Any], values: list[Any], keywords: Any
) -> None:
    """Run the rule now, so that only the partials are kept."""
    real = output.dtype if output.dtype.kind == "f" else None
    for position, value in enumerate(values):
        kind = type(value)
        if kind is int:
            values[position] = np.int64(value) if abs(value) < 2**63 else np.float64(value)
        elif kind is Box or kind is float or kind is complex:
            values[position] = _as_numpy(level, value, real)
        elif kind is not np.ndarray and kind not in ATOMS and hasattr(value, "__array__"):
            values[position] = value if isinstance(value, type) else np.asarray(value)
    rule = only_partials(record.partials, tuple([place is not None for place in places]))
    with np.errstate(all="ignore"):
        partials = level.below(rule, *values, **keywords)
    if type(partials) is not tuple:
        partials = (partials,)
    if len(partials) != len(places):
        cause = f"the rule for {record.name} does not give {len(places)} partial derivatives"
        raise UnsupportedError(cause, function_origin(record.partials))
    inputs, kept = [], []
    for place, partial in zip(places, partials):
        if place is not None and partial is not None:
            inputs.append(place)
            kept.append(partial)
    if any(partial is NotImplemented for partial in kept):
        level.lose(output, Loss(f"{record.name} has no derivative for this active argument"))
    else:
        level.record(Elementwise(output, inputs, level.save(kept)))
