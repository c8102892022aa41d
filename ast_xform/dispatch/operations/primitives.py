"""Calls of functions that have a record: which of the record's parts serves a given call."""

from __future__ import annotations

import functools
import inspect
import operator as op
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core._exceptions import _UFuncOutputCastingError as UFuncOutputCastingError

from ast_xform.core.records import Record, registry
from ast_xform.core.sizes import Sizes
from ast_xform.dispatch.operations.opaque import is_lazy, opaque
from ast_xform.dispatch.operations.recording import DECLINED, apply_briefly, apply_rule
from ast_xform.dispatch.operations.shortcuts import SHORTCUTS, has_own_rules
from ast_xform.dispatch.operations.subclasses import is_simple_subclass, on_plain_views
from ast_xform.dispatch.tape.boxes import ATOMS, bare, call, is_inexact, quietly, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.operands import Operands, python_method
from ast_xform.dispatch.tape.reach import Survey
from ast_xform.frontend.signatures import signature_of
from ast_xform.runtime.arithmetic import cast

_CONVERT_FIRST = (np.array, np.asarray, np.asanyarray, np.convolve, np.correlate, np.dot, np.where)
_STEPS = ("sign", "copysign", "heaviside", "mod", "remainder", "fmod")
_JOINERS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
_PROCEDURES = (
    *("at", "copyto", "fill", "fill_diagonal", "nan_to_num", "partition", "place", "put"),
    *("put_along_axis", "putmask", "sort"),
)


def apply(record: Record, fallback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a known function. `fallback` makes the calls that its record does not cover."""
    level = state.level
    if level is None:
        return record.fn(*args, **kwargs)
    if not state.has_decided and record.elementwise and (record.constant or record.name in _STEPS):
        state.has_decided = any(map(level.follows, args))
    y = _apply(level, record, fallback, args, kwargs)
    if level.outer is None or not (record.squared or Sizes in level.memos):
        return y
    if not (level.follows(y) and is_inexact(bare(y)) and np.any(bare(y) == 0)):
        return y
    if Sizes not in level.memos:
        level.memos[Sizes] = Sizes(call, functools.partial(_is_written, level))
    return level.memos[Sizes].follow(record, args, kwargs, y) if np.isrealobj(bare(y)) else y


def _is_written(level: Level, value: Any) -> bool:
    return type(value) is np.ndarray and level.buffer_of(value).written


def _apply(level: Level, record: Record, fallback: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    fn = record.fn
    if level.outer is None and args and type(args[0]) is np.ndarray and id(fn) in SHORTCUTS:  # noqa: SIM102
        if not args[0].dtype.hasobject and has_own_rules(record, registry.version):
            result = SHORTCUTS[id(fn)](level, fn, *args, **kwargs)
            if result is not DECLINED:
                return result
    is_brief = not kwargs and len(args) == record._arity and not record.constant
    if is_brief and (record.partials or record.has_rule) and not record.writes:
        result = apply_briefly(level, record, args)
        if result is not DECLINED:
            return result
    if not kwargs and type(fn) is not types.FunctionType and ATOMS.issuperset(map(type, args)):
        return level.below(fn, *args)
    if type(fn) is np.ufunc and len(args) > fn.nin:
        args, kwargs = args[: fn.nin], {"out": args[fn.nin :], **kwargs}
    operands = Operands(level, [*args, *kwargs.values()] if kwargs else args)
    hidden = False  # whether an active value may come out of something that no rule looks into
    if operands.others and (not record.constant or "out" in kwargs):
        found = Survey(level, operands.others.copy())
        hidden = found.active or any(map(is_lazy, operands.others))
        if hidden or found.runs_code:
            if (result := _convert_objects(record, args, kwargs)) is not DECLINED:
                return result
            if not (hidden or operands.active):
                return fallback(*args, **kwargs)
        is_simple = all(map(is_simple_subclass, operands.others)) and _only_reads(record)
        is_simple &= hidden or operands.active
        if is_simple and (result := on_plain_views(fn, args, kwargs)) is not DECLINED:
            return result
        if (hidden or operands.active) and _has_own_meaning(fn, operands.others, hidden):
            return fallback(*args, **kwargs)
    if not (operands.active or hidden or _may_write_saved(level, record, args, kwargs)):
        if type(fn) is types.FunctionType and not (record.has_rule or record.constant):
            return fallback(*args, **kwargs)  # it may read an active global
        return level.below(fn, *args, **kwargs)

    has_options = kwargs and (kwargs.get("out") is not None or type(fn) is np.ufunc)
    if has_options and (result := _apply_options(fn, args, kwargs)) is not DECLINED:
        return result
    if record.constant and not (record.elementwise and operands.loss):
        values = operands.values
        return level.below(fn, *values[: len(args)], **dict(zip(kwargs, values[len(args) :])))
    if operands.loss is not None and (record.has_rule or record.constant):
        return opaque(fn, *args, **kwargs)
    if (
        record.has_rule
        and operands.active
        and not hidden
        and (bound := _bind(record, args, kwargs))
    ):
        result = apply_rule(level, record, *bound)
        if result is not DECLINED:
            return result
    if (result := _apply_stand_in(level, record, args, kwargs)) is not DECLINED:
        return result
    if (shorter := _without_defaults(fn, args, kwargs)) is not None:
        return _apply(level, record, fallback, *shorter)
    return fallback(*args, **kwargs)


def _has_own_meaning(fn: Any, objects: list[Any], hidden: bool) -> bool:
    """Whether the call may mean something else than for plain arrays, as a masked mean does."""
    module = str(getattr(fn, "__module__", None))
    if module in ("builtins", "math") or module.startswith("scipy.sparse"):
        return False
    arrays = [v for v in objects if _is_array_like(v)]
    return any(hidden or (isinstance(v, np.ndarray) and type(v) is not np.memmap) for v in arrays)


def _only_reads(record: Record) -> bool:
    return not record.writes and record.name not in _PROCEDURES


def _is_array_like(value: Any) -> bool:
    has_protocol = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return type(value) is memoryview or (has_protocol and not isinstance(value, type))


def _may_write_saved(level: Level, record: Record, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether an inactive call must be followed all the same, to see what it writes."""
    if not level.readers or not ("out" in kwargs or record.writes or not record.constant):
        return False
    if "out" not in kwargs and not record.writes and _bind(record, args, kwargs):
        return False
    return any(map(level.is_saved, Survey(level, [*args, *kwargs.values()]).arrays))


def _apply_stand_in(level: Level, record: Record, args: Any, kwargs: dict[str, Any]) -> Any:
    for stand_in in (record.definition, record.loops):
        if stand_in is None or stand_in is record.fn or not accepts(stand_in, args, kwargs):
            continue
        # A method may be defined by a function whose own source calls the method.
        key = (stand_in, *map(id, args), *kwargs, *map(id, kwargs.values()))
        if key not in level.standing_in:
            level.standing_in.add(key)
            try:
                return level.callee(stand_in)(*args, **kwargs)
            finally:
                level.standing_in.discard(key)
    return DECLINED


# Spellings. Binding to a signature is slow, so each count of arguments and keywords is bound once.


class _Given(int):
    """Stands for the argument at this position among a call's arguments and keyword values."""


def _bind(record: Record, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    plan = _binding(record, registry.version, len(args), tuple(kwargs))
    if plan is None:
        return None
    given = (*args, *kwargs.values())
    keywords = {name: given[v] if type(v) is _Given else v for name, v in plan[1].items()}
    return [given[position] for position in plan[0]], keywords


@functools.lru_cache(maxsize=4096)
def _binding(record: Record, version: int, count: int, names: tuple[str, ...]) -> Any:
    keywords = {name: _Given(position) for position, name in enumerate(names, count)}
    return record.bind(list(map(_Given, range(count))), keywords)


def accepts(fn: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    return _names(fn, len(args), tuple(kwargs)) is not None


@functools.lru_cache(maxsize=4096)
def _names(fn: Any, count: int, names: tuple[str, ...]) -> inspect.BoundArguments | None:
    try:
        return signature_of(fn).bind(*[None] * count, **dict.fromkeys(names))
    except (TypeError, ValueError):  # the latter if a compiled function has no signature
        return None


def _without_defaults(fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The call without the arguments that only repeat the function's defaults, if it has any."""
    bound = _names(fn, len(args), tuple(kwargs)) if hasattr(fn, "__name__") else None
    if bound is None:
        return None
    parameters = bound.signature.parameters

    def is_default(name: str, value: Any) -> bool:
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        is_same = type(value) is type(default) and type(value) in ATOMS and value == default
        return value is default or value is np._NoValue or is_same

    positional = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    kept, named = list(args), dict(kwargs)
    for position, parameter in reversed(list(enumerate(positional[: len(args)]))):
        is_optional = parameter.default is not parameter.empty
        if is_optional and len(kept) == position + 1:
            if is_default(parameter.name, args[position]):
                kept.pop()
            elif parameter.kind is not parameter.POSITIONAL_ONLY:
                named[parameter.name] = kept.pop()
    named = {name: value for name, value in named.items() if not is_default(name, value)}
    return (kept, named) if len(kept) < len(args) or len(named) < len(kwargs) else None


# Objects and options


def _convert_objects(record: Record, args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow the protocols by which NumPy and `math` take the user's objects."""
    fn = record.fn
    module = str(getattr(fn, "__module__", ""))
    if type(fn) is types.FunctionType:
        return DECLINED
    if fn in _JOINERS and args and type(args[0]) in (list, tuple) and any(map(_converts, args[0])):
        parts = [call(np.asarray, part) if _converts(part) else part for part in args[0]]
        return call(fn, parts, *args[1:], **kwargs)
    for position, value in enumerate(args):
        if type(fn) is np.ufunc and (method := python_method(value, "__array_ufunc__")):
            result = call(method, value, fn, "__call__", *args, **kwargs)
            return DECLINED if result is NotImplemented else result
        if hasattr(fn, "_implementation") and (
            method := python_method(value, "__array_function__")
        ):
            result = call(method, value, fn, (type(value),), args, kwargs)
            return DECLINED if result is NotImplemented else result
        name = "__float__" if module == "math" or fn in (float, np.float64) else "__array__"
        # NumPy's other functions may hand the call to a method of the object, or wrap the result.
        converts = fn in _CONVERT_FIRST or type(fn) is np.ufunc
        wraps = type(fn) is np.ufunc and hasattr(value, "__array_wrap__")
        if (method := python_method(value, name)) and (name == "__float__" or converts > wraps):
            plain = call(method, value)
            return call(fn, *args[:position], plain, *args[position + 1 :], **kwargs)
    return DECLINED


def _converts(value: Any) -> bool:
    """Whether NumPy's functions see only the array of this object, as they do of a Series."""
    return bool(python_method(value, "__array__")) and not hasattr(value, "__array_function__")


def _apply_options(fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`out`, and a ufunc's `where` and `dtype`, in terms of the call without them."""
    rest = dict(kwargs)
    dtype: Any = None
    out, where, casting = rest.pop("out", None), True, "unsafe"
    if type(fn) is np.ufunc:
        where, dtype = rest.pop("where", True), rest.pop("dtype", None)
        casting = rest.pop("casting", "same_kind")
        for name in ("order", "subok"):
            rest.pop(name, None)
    if len(rest) == len(kwargs) or (type(out) is tuple and len(out) != 1):
        return DECLINED
    out = out[0] if type(out) is tuple else out
    if type(dtype) is type(np.dtype):  # the class of a dtype stands for that dtype
        dtype = dtype.type
    if dtype is not None and np.dtype(dtype).kind in "fc":
        args = [call(np.asarray, value, dtype) for value in args]
    elif dtype is not None:
        return DECLINED
    if where is True:
        result = call(fn, *args, **rest)
    else:
        result = quietly(call, fn, *args, **rest)  # the places left out may hold anything
        result = call(np.where, where, result, call(cast, 0, result.dtype) if out is None else out)
    if out is None or out is ...:
        return call(np.asarray, result) if out is ... else result
    store_result(out, result, fn, casting)
    return out


def store_result(out: Any, result: Any, fn: Any, casting: Any = "same_kind") -> None:
    """Write the result of `fn` to an output array, with the checks that NumPy makes."""
    seen = np.asarray(bare(result))
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    if seen.shape != out.shape or seen.dtype != out.dtype:
        if not np.can_cast(seen.dtype, out.dtype, casting):
            raise UFuncOutputCastingError(fn, casting, seen.dtype, out.dtype, 0)
        np.fmax(seen, seen, out=np.empty_like(out), casting=casting)  # raises unless it broadcasts
    call(op.setitem, out, ..., result)
