"""Calls: inlining functions, and emitting primitives."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.evaluation import evaluated as evaluated
from ast_xform.analysis.evaluation import is_scalar_function
from ast_xform.core.form import Var, next_serial, typed, variables
from ast_xform.core.records import Record, lookup
from ast_xform.core.types import Array, FaultyCallError, NotStaticError, numeric
from ast_xform.frontend.quoting import constant
from ast_xform.specialise import algebra, attributes, builtins, objects, unrecorded
from ast_xform.specialise.builder import without_symbols_after
from ast_xform.specialise.containers import labelled
from ast_xform.specialise.containers.lists import as_array
from ast_xform.specialise.frames import Code, Frame, code_of
from ast_xform.specialise.iterables import Suspended
from ast_xform.specialise.looping import attempt
from ast_xform.specialise.policy import is_library
from ast_xform.specialise.values import (
    Callback,
    Closure,
    Derived,
    Frozen,
    Labelled,
    Method,
    Outside,
    Ref,
    is_constant,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_DEEPEST_CALL = 120


_JOINING = (np.concatenate, np.vstack, np.hstack, np.column_stack)


def imported(s: Specialiser, module: str) -> Any:
    """A module that the code imports. If none has yet, native code leaves that path to Python."""
    if module not in sys.modules:
        s.reader.require("key not in sys.modules", key=constant(module), sys=constant(sys))
        if s.native and s.has_fallback:
            s.give_up_if(True)
        raise NotStaticError(f"{module} has not been imported yet")
    return sys.modules[module]


def _is_pure(fn: Any) -> bool:
    is_planner = hasattr(fn, "cache_info") and fn.__module__.startswith("ast_xform.templates")
    return is_planner or is_scalar_function(fn)


def call(s: Specialiser, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(fn, Method):
        return call(s, fn.fn, (*fn.args, *args), {**fn.keywords, **kwargs})
    if isinstance(fn, Closure):
        frame = replace(fn.frame.inside(fn.code.locals, fn.code), caller=s.origin)
        return _inline(s, frame, args, kwargs, fn.defaults.__getitem__)
    if isinstance(fn, Derived):
        return s.call_transform(fn, args, kwargs)
    if isinstance(fn, Callback):
        return fn.run(*args, **kwargs)
    if isinstance(fn, Outside) and type(fn.value) is types.FunctionType:
        if id(fn.value) not in builtins.HANDLERS:
            return _inline_function(s, fn, args, kwargs)
        fn = fn.value
    if isinstance(fn, Outside) and type(fn.value) is np.vectorize:
        return call(s, _made_again(s, fn), args, kwargs)
    if isinstance(fn, (Outside, Ref, Frozen)):
        return call(s, attributes.special_method(s, fn, "__call__"), args, kwargs)
    if not is_constant(fn):
        raise NotStaticError("what is called is not a known function")
    if _is_pure(fn) and is_constant(args) and is_constant(dict(kwargs)):
        value = evaluated(fn, args, kwargs)
        return s.new(list, tuple(value)) if isinstance(value, list) else value
    if handler := builtins.HANDLERS.get(id(fn)):
        _bound(inspect.signature(handler), fn, (s, *args), kwargs)
        return handler(s, *args, **kwargs)
    if record := lookup(fn):
        value = _known(s, record, args, kwargs)
        is_curved = s.derivatives > 1 and not s.derived and _is_real(value)
        return s.sizes.follow(record, args, kwargs, value) if is_curved else value
    module = getattr(fn, "__module__", None) or ""
    if isinstance(fn, type) and not is_library(module):
        return attributes.instantiate(s, fn, args, kwargs)
    if type(fn) is types.FunctionType and module.startswith("ast_xform."):
        return call_rule(s, fn, *args, **kwargs)
    if s.native and s.derivatives and unrecorded.is_pure(fn):
        return _unrecorded(s, fn, args, kwargs)
    raise NotStaticError(f"nothing is known about {getattr(fn, '__qualname__', fn)}")


def _made_again(s: Specialiser, vectorised: Outside) -> Any:
    is_plain = not (vectorised.value.excluded or vectorised.value.cache)
    s.reader.require(f"(not (fn.excluded or fn.cache)) is {is_plain}", fn=vectorised.path)
    if not is_plain:
        raise NotStaticError("a vectorised function excludes arguments, or has a cache")
    names = "pyfunc", "otypes", "signature"
    return s.call(np.vectorize, **{k: attributes.get_attribute(s, vectorised, k) for k in names})


def _unrecorded(s: Specialiser, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Through the library's own source if that can be typed, as it then has a derivative."""
    found = []
    if not (is_constant(args) and is_constant(dict(kwargs))):
        failure = attempt(
            s, lambda: found.append(call_rule(s, inspect.unwrap(fn), *args, **kwargs))
        )
        if not failure:
            return found[0]
    return unrecorded.call(s, fn, args, kwargs)


def call_rule(s: Specialiser, rule: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Inline a registered function itself, whatever is recorded about it."""
    if type(rule) is not types.FunctionType:
        return call(s, rule if isinstance(rule, Callback) else s.reader.fixed(rule), args, kwargs)
    return _inline_function(s, s.reader.fixed(rule), args, kwargs)


def _bound(
    signature: inspect.Signature, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        return signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise FaultyCallError(f"the call of {getattr(fn, '__name__', fn)}: {error}") from error


def _inline_function(
    s: Specialiser, function: Outside, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    fn = function.value
    code = code_of(fn)
    hidden = (fn.__globals__.get("__name__") or "").startswith("ast_xform.")
    frame = Frame(code.locals, code, None, function, s.origin, hidden)
    return _inline(s, frame, args, kwargs, lambda name: s.reader.default(function, name))


def _inline(
    s: Specialiser, frame: Frame, args: Sequence[Any], kwargs: Mapping[str, Any], default: Any
) -> Any:
    code: Code = frame.code  # type: ignore[assignment]
    if len(s.active_code) >= _DEEPEST_CALL:
        raise NotStaticError("the calls are nested too deeply")
    if s.derivatives and not frame.hidden and code.bisects:
        raise NotStaticError(f"{code.tree.name} searches by bisection")
    given = _bound(code.signature, code.tree.name, args, kwargs)
    keys = [given.get(key) for key in code.cache_keys] if s.derivatives and not frame.hidden else []
    if any(map(_is_real, variables(keys))):
        raise NotStaticError(f"{code.tree.name} may answer from a cache")
    for name, parameter in code.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            s.state[frame, name] = s.new(dict, given.get(name, {}))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            s.state[frame, name] = given.get(name, ())
        else:
            s.state[frame, name] = value = given[name] if name in given else default(name)
            if isinstance(value, Var) and not frame.hidden:
                value.hint = value.hint or name
    return s.new(types.GeneratorType, Suspended(frame)) if code.is_generator else s.enter(frame)


def _is_real(value: Any) -> bool:
    dtype = getattr(value.type, "dtype", None) if isinstance(value, Var) else None
    return dtype is not None and dtype.kind == "f"


def _is_integer(value: Any) -> bool:
    return numeric(typed(value)).dtype == np.int64


def _known(s: Specialiser, record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if any(isinstance(arg, Labelled) for arg in (*args, *kwargs.values())):
        return labelled.call(s, record, args, kwargs)
    if record.fn is np.concatenate and args:
        parts = objects.contents(s, args[0]) if objects.kind(args[0]) is list else args[0]
        if type(parts) is tuple and Labelled in map(type, parts):
            args = labelled.unlabelled(parts), *args[1:]
    if args and (rows := objects.rows_of(s, args[0])):
        dtype = args[1] if len(args) == 2 and not kwargs else kwargs.get("dtype")
        if record.fn in (np.array, np.asarray) and dtype and len(args) + len(kwargs) == 2:
            return as_array(s, rows, objects.key(dtype))
        options = [*args[1:], *kwargs.values()]
        has_axis = record.fn is np.concatenate and set(kwargs) <= {"axis"}
        if record.fn in _JOINING and [type(x) for x in options] in ([], [int] * has_axis):
            return call(s, _joined_rows, (record.fn, as_array(s, rows), *options), {})
    counts_floats = record.fn is np.arange and not all(map(_is_integer, args[:1]))
    if not counts_floats and (bound := record.bind(args, kwargs)):
        return primitive(s, record, *objects.operand(s, bound))
    is_covered = record.definition and _takes(record.definition, args, kwargs)
    if not is_covered and s.native and s.derivatives and unrecorded.is_pure(record.fn):
        return unrecorded.call(s, record.fn, args, kwargs)
    if record.definition:
        return call_rule(s, record.definition, *args, **kwargs)
    if record.elementwise and isinstance(record.fn, np.ufunc):
        inputs, outputs = args[: record.fn.nin], args[record.fn.nin :]
        return call(s, _ufunc_with_options, (record.fn, tuple(inputs), *outputs), kwargs)
    raise NotStaticError(f"{record.name} is not known with these arguments")


def _takes(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(fn).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _joined_rows(fn: Any, rows: Any, axis: int = 0) -> Any:
    """Join the arrays of a list whose length is known only at run time."""
    if len(rows) == 0 or (fn is np.concatenate and not 1 - rows.ndim <= axis < rows.ndim - 1):
        raise ValueError("need at least one array to concatenate")
    if fn is np.vstack and rows.ndim < 3:
        return rows if rows.ndim == 2 else rows[:, None]
    if fn is np.column_stack and rows.ndim < 3:
        return rows.T.copy() if rows.ndim == 2 else rows[None]
    if rows.ndim == 1:
        return rows
    at = 1 if fn in (np.hstack, np.column_stack) and rows.ndim > 2 else axis % (rows.ndim - 1)
    shape = rows.shape[1:]
    joined = (*shape[:at], len(rows) * shape[at], *shape[at + 1 :])
    return np.reshape(np.moveaxis(rows, 0, at) if at else rows, joined)


def _ufunc_with_options(fn: Any, inputs: Any, out: Any = None, *, where: Any = True) -> Any:
    value = fn(*inputs)
    if out is None:
        return value
    if not np.can_cast(value.dtype, out.dtype, "same_kind"):
        raise TypeError("cannot cast ufunc output with casting rule 'same_kind'")
    out[...] = value if where is True else np.where(where, value, out)
    return out


def primitive(s: Specialiser, record: Record, args: Any, keywords: Mapping[str, Any]) -> Any:
    # Code that writes to arrays relies on each result having memory of its own.
    may_share = not any(code.stores for code in s.active_code)
    is_scalar = not any(var.is_array for var in variables(args))
    may_simplify = s.derived and (may_share or is_scalar)
    if may_simplify and (simpler := algebra.simplified(s, record, args)) is not None:
        s.shared.update(var for var in variables(simpler) if var.is_array)
        return simpler
    try:
        return typed_call(s, record, args, keywords)
    except NotStaticError:
        # NumPy takes a list wherever it takes an array.
        lists = [isinstance(arg, (list, tuple)) for arg in args]
        if record.fn is np.concatenate and lists[0]:
            parts = [s.emit(np.array, x) if isinstance(x, (list, tuple)) else x for x in args[0]]
            return typed_call(s, record, (parts,), keywords)
        if record.fn is np.array or record.writes or not any(lists):
            raise
        is_pythons = getattr(record.fn, "__module__", None) in ("_operator", "math", "builtins")
        if is_pythons and not any(isinstance(arg, Var) and arg.is_array for arg in args):
            raise
        first = lists.index(True)
        array = s.emit(np.array, args[first])
        return primitive(s, record, (*args[:first], array, *args[first + 1 :]), keywords)


def typed_call(s: Specialiser, record: Record, args: Any, keywords: Mapping[str, Any]) -> Any:
    if record.result or record.elementwise or not record.loops:
        return s.primitive(record, args, keywords)
    first_local = next_serial()
    with s.nested():
        value = expanded(s, record, args, keywords)

    def type_of(part: Any) -> Any:
        if not isinstance(part, Var):
            raise NotStaticError(f"the loop form of {record.name} does not give arrays")
        type_ = without_symbols_after(part.type, first_local)
        return replace(type_, contiguous=False) if isinstance(type_, Array) else type_

    types_ = tuple(map(type_of, value)) if isinstance(value, tuple) else type_of(value)
    return s.append(record, args, keywords, types_)


def expanded(s: Specialiser, record: Record, args: Any, keywords: Mapping[str, Any]) -> Any:
    """Inline a primitive's loop form."""
    return call_rule(s, record.loops, *objects.from_operand(s, args), **keywords)
