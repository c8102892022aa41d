"""Runs a function that has a derivative rule, and records the step."""

from __future__ import annotations

import functools
import math
import operator as op
import types
from typing import Any

import numpy as np

from ast_xform.core.records import Record
from ast_xform.dispatch.operations.ruled import Ruled, covers
from ast_xform.dispatch.owners import is_library
from ast_xform.dispatch.rewriting.loading import only_partials
from ast_xform.dispatch.tape.boxes import ATOMS, NUMBERS, Box, bare, call, is_inexact, quietly
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss, no_rule
from ast_xform.dispatch.tape.operands import Operands
from ast_xform.dispatch.tape.places import Buffer
from ast_xform.dispatch.tape.reach import Survey, peel
from ast_xform.dispatch.tape.steps import Choice, Elementwise, Scalar, numpy_integer
from ast_xform.dispatch.tape.trees import remake_tuple
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import function_origin
from ast_xform.runtime.arithmetic import cast, chain

DECLINED: Any = object()
_REALS = frozenset({float, np.float64, int})
_MAKE_ARRAYS = frozenset({op.add, op.sub, op.mul, op.truediv, op.pow, op.neg})
_NUMPY_SCALAR = {float: np.float64, complex: np.complex128}


def apply_briefly(level: Level, record: Record, args: tuple[Any, ...]) -> Any:
    """The common case: only the required arguments, all of them plain numbers and arrays."""
    values, places = [], []
    are_reals, is_active = True, False
    for value in args:
        place = None
        if type(value) is np.ndarray:
            are_reals, place = False, level.place_of(value)
            if value.dtype.hasobject:
                return DECLINED
        else:
            if type(value) is Box and value.level is level:
                value, place = value.value, value.place
            if type(value) not in _REALS:
                are_reals = False
                if type(bare(value)) not in NUMBERS:
                    return DECLINED
        if place is not None:
            is_active = True
            if type(place) is Loss:
                return DECLINED
        values.append(value)
        places.append(place)
    if not is_active:
        return level.below(record.fn, *values)
    if are_reals and record.partials and _is_standard(record):
        y = record.fn(*values)
        if type(y) is not float and type(y) is not np.float64:
            return _record(level, record, y, values, places, {})
        step = Scalar(record.partials, places, y, values)
        level.record(step)
        return Box(y, level, step)
    if record.fn in _MAKE_ARRAYS:
        y = level.below(record.fn, *values)
        if type(y) is not np.ndarray or y.dtype.kind != "f":
            return _record(level, record, y, values, places, {})
        _record_partials(level, record, level.activate(y)[1], places, [y, *values], {})
        return y
    return _run(level, record, values, places, record._defaults)


@functools.cache
def _is_standard(record: Record) -> bool:
    """Whether this is NumPy's or Python's own function, with a partial for every argument."""
    homes = [getattr(module, record.name, None) for module in (np, math, op)]
    return record.fn in (*homes, float, abs, chain) and not (record._defaults or record.selects)


def apply_rule(level: Level, record: Record, args: Any, keywords: dict[str, Any]) -> Any:
    """Make a call that is bound to the record's signature, unless the rule does not cover it."""
    if not ATOMS.issuperset(map(type, keywords.values())):
        if Operands(level, keywords.values()).active:
            return DECLINED
        keywords = dict(zip(keywords, map(level.snapshot, keywords.values())))
    operands = Operands(level, [_as_array(record, value) for value in args])
    return _run(level, record, operands.values, operands.places, keywords)


def _run(level: Level, record: Record, values: list[Any], places: list[Any], keywords: Any) -> Any:
    fn = record.fn
    if not (record.partials or covers(record, places)):
        return DECLINED
    if type(fn) is types.FunctionType and fn.__closure__ and Survey(level, [fn]).active:
        return DECLINED  # the rule knows nothing of what the function has captured
    y = level.below(fn, *values, **keywords)
    if record.view and type(y) is np.ndarray and level.place_of(y) is not None:
        return y
    return _record(level, record, y, values, places, keywords)


def _record(
    level: Level, record: Record, y: Any, values: list[Any], places: list[Any], keywords: Any
) -> Any:
    output: Any
    if type(record.fn) is np.ufunc and type(y) is np.ndarray and y.dtype.kind == "f":
        result, output = level.activate(y)
    else:
        result, output = _activate(level, y, values)
        if output is None:
            return result
        y = peel(level, result)
    if record.partials and type(output) is not list:
        _record_partials(level, record, output, places, [y, *values], keywords)
        return result
    if not covers(record, places):
        return level.poison(y, no_rule(record.fn))
    # A transpose reads neither the result nor the one argument that the call is linear in.
    unread = None
    if not (record.adjoint or record.tangent):
        y = y if type(output) is list else None
        active = [k for k, place in enumerate(places, 1) if place is not None]
        unread = active[0] if len(active) == 1 else None
    saved = [y, *[_as_numpy(level, value) for value in values]]
    if unread is not None and type(places[unread - 1]) is Buffer:
        saved[unread] = _same_layout(saved[unread])
    level.record(Ruled(record, output, places, level.save(saved, unread), keywords))
    return result


def _same_layout(array: Any) -> Any:
    """A stand-in that lets a large array be freed."""
    if array.nbytes < 1 << 16:
        return array
    return np.broadcast_to(array.dtype.type(0), array.shape)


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


def _activate(level: Level, y: Any, arguments: list[Any]) -> tuple[Any, Any]:
    """A primitive's result as an active value, and its place, or a list of places."""
    seen: Any = bare(y)
    if is_inexact(seen):
        if type(y) is np.ndarray and (
            y.base is not None or id(y) in level.places or any(y is a for a in arguments)
        ):
            y = level.below(np.copy, y)  # a place of its own needs memory of its own
        return level.activate(y)
    if type(seen) is list or isinstance(seen, tuple):
        pairs = [_activate(level, item, arguments) for item in seen]
        items, places = [item for item, _ in pairs], [place for _, place in pairs]
        result = remake_tuple(seen, items) if isinstance(seen, tuple) else items
        return result, places if any(place is not None for place in places) else None
    if type(seen) in NUMBERS or (type(seen) is np.ndarray and seen.dtype.kind in "biu"):
        return y, None
    cause = f"the result is a {type(seen).__name__}, which cannot carry a derivative"
    return level.poison(y, Loss(cause, "Compute with floats and plain arrays.")), None


def _record_partials(
    level: Level, record: Record, output: Any, places: list[Any], values: list[Any], keywords: Any
) -> None:
    """Run the rule now, so that only the partials are kept."""
    for position, value in enumerate(values):
        kind = type(value)
        if kind is np.ndarray:
            continue
        if kind is int:
            values[position] = numpy_integer(value)
        elif kind is float and output.dtype.kind == "f":
            values[position] = output.dtype.type(value)
        elif kind is float or kind is Box or kind is complex:
            real = output.dtype if output.dtype.kind == "f" else None
            values[position] = _as_numpy(level, value, real)
        elif kind not in ATOMS and hasattr(value, "__array__") and not isinstance(value, type):
            values[position] = np.asarray(value)
    rule: Any = record.partials
    if None in places:
        rule = only_partials(rule, tuple([place is not None for place in places]))
    partials = quietly(level.below, rule, *values, **keywords)
    if type(partials) is not tuple:
        partials = (partials,)
    if len(partials) != len(places):
        cause = f"the rule for {record.name} does not give {len(places)} partial derivatives"
        raise UnsupportedError(cause, function_origin(record.partials))
    inputs, kept = [], []
    for place, partial in zip(places, partials):
        if place is not None and partial is not None:
            if partial is NotImplemented:
                level.lose(output, Loss(f"{record.name} has no rule for this active argument"))
                return
            inputs.append(place)
            kept.append(partial)
    level.record((Choice if record.selects else Elementwise)(output, inputs, level.save(kept)))
