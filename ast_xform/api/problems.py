"""A call to be differentiated, and the checks on what goes in and comes out of it."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.core.records import lookup
from ast_xform.core.transforms import Transform, Wrt
from ast_xform.core.wrt import resolve_wrt
from ast_xform.dispatch.rewriting.loading import rewritten
from ast_xform.dispatch.tape.boxes import bare, call, is_inexact
from ast_xform.dispatch.tape.places import root_of
from ast_xform.dispatch.tape.trees import children, is_numeric, leaves
from ast_xform.dispatch.tracing import Trace
from ast_xform.errors import Error, UnsupportedError
from ast_xform.frontend.source import caller_origin, function_origin
from ast_xform.runtime.devices import is_on_device


class Problem:
    """One call of `fn`, with the arguments that `wrt` names picked out as `primals`."""

    def __init__(self, fn: Any, wrt: Wrt, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        _require_source(fn)
        self.fn, self.is_many = fn, isinstance(wrt, tuple)
        self.args, self.kwargs, self.keys = resolve_wrt(fn, wrt, args, kwargs)
        self.primals = tuple(
            [self.args[key] if isinstance(key, int) else self.kwargs[key] for key in self.keys]
        )
        for key, primal in zip(self.keys, self.primals):
            parts = leaves(primal)
            if any(map(is_on_device, parts)):
                raise self.refusal(
                    "CuPy arrays are differentiated only in code that can be specialised",
                    "ax.source(g, *args) names the line that prevents it.",
                )
            odd = [p for p in parts if isinstance(p, np.ndarray) and type(p) not in _PLAIN_ARRAYS]
            if odd or (children(primal) is None and not is_numeric(primal)):
                raise self.refusal(
                    f"cannot differentiate with respect to argument {key!r}, "
                    f"which {'holds' if odd else 'is'} {describe((odd or parts)[0])}",
                    "Use floats and plain arrays, or tuples, lists, dicts and dataclasses of them.",
                )

    def refusal(self, cause: str, advice: str = "") -> UnsupportedError:
        return UnsupportedError(cause, function_origin(self.fn), advice)

    def select(self, derivatives: Sequence[Any]) -> Any:
        """One derivative for a single `wrt`, and a tuple for a tuple."""
        return tuple(derivatives) if self.is_many else derivatives[0]

    def trace(
        self,
        tangents: list[Any] | None = None,
        has_aux: bool = False,
        lasting: bool = False,
        finish: Callable[[Any], Any] = lambda value: value,
    ) -> Trace:
        """`finish` is applied to the function's value, as part of what is differentiated."""

        def body(*active: Any) -> Any:
            args, kwargs = self.args.copy(), self.kwargs.copy()
            for key, value in zip(self.keys, active):
                (args if isinstance(key, int) else kwargs)[key] = value  # type: ignore[index]
            result = call(self.fn, *args, **kwargs)
            if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                cause = f"has_aux needs a pair (value, aux), and the result is {describe(result)}"
                raise self.refusal(cause)
            return (finish(result[0]), result[1]) if has_aux else finish(result)

        trace = Trace(body, self.primals, tangents, has_aux=has_aux, lasting=lasting)
        self._refuse_shared_writes(trace)
        return trace

    def _refuse_shared_writes(self, trace: Trace) -> None:
        """The function saw copies, so it must not have relied on their sharing memory."""
        for original, copy, place in trace.arguments:
            if not isinstance(original, np.ndarray) or place is None:
                continue
            if place.written:
                inputs = [self.args, self.kwargs, getattr(self.fn, "__self__", None)]
                arrays = [array for array in _arrays(inputs) if root_of(array) is root_of(original)]
                is_shared = sum(np.shares_memory(array, original) for array in arrays) > 1
            else:
                is_shared = not _same_numbers(original, copy)
            if is_shared:
                raise self.refusal(
                    "an argument in wrt shares memory with another input, and one is written",
                    "Pass a copy of it, or differentiate with respect to one array and slice it "
                    "inside the function.",
                )

    def unit_seed(self, trace: Trace) -> Any:
        """The cotangent that gives a gradient. The result must be one real number."""
        value = bare(trace.value)
        if isinstance(value, float):
            return 1.0
        if not is_numeric(value) or np.size(value) != 1 or np.iscomplexobj(value):
            raise self.refusal(
                f"a gradient needs a real scalar result, and this one is {describe(value)}",
                "Reduce it to one number, use jacobian or vjp, or pass has_aux=True if the "
                "function returns (value, aux).",
            )
        return np.ones(np.shape(value)) if np.ndim(value) else 1.0


_PLAIN_ARRAYS = (np.ndarray, np.memmap)


def _same_numbers(a: Any, b: Any) -> bool:
    if a.size < 1000 and a.dtype == b.dtype:
        return a.tobytes() == b.tobytes()
    return bool((a == b).all()) or np.array_equal(a, b, equal_nan=True)


def _arrays(tree: Any) -> list[Any]:
    """The arrays among the leaves, and among the attributes of those that are objects."""
    found = leaves(tree)
    found += leaves(
        [vars(leaf) for leaf in found if hasattr(leaf, "__dict__") and not callable(leaf)]
    )
    return [leaf for leaf in found if isinstance(leaf, np.ndarray)]


def _require_source(fn: Any) -> None:
    while not isinstance(fn, types.FunctionType) and not isinstance(fn, Transform):
        if isinstance(fn, types.MethodType):
            fn = fn.__func__
        elif isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(type(fn).__call__, types.FunctionType):
            fn = type(fn).__call__
        else:
            return
    version = rewritten(fn) if isinstance(fn, types.FunctionType) else None
    if isinstance(version, Error) and not lookup(fn):
        raise type(version)(*version.args)


def describe(value: Any) -> str:
    value = bare(value)
    name = "array" if type(value) is np.ndarray else type(value).__name__
    noun = f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
    if isinstance(value, np.ndarray):
        return f"{noun} of {value.dtype} with shape {value.shape}"
    if isinstance(value, (tuple, list, dict)):
        return f"{noun} of {len(value)} item{'s' * (len(value) != 1)}"
    return "None" if value is None else noun


def seeds(given: Any, like: Any, what: str) -> list[Any]:
    """A tangent or a cotangent as an item for each leaf of `like`, whose layout it must have."""
    parts = children(like)
    if parts is None and not (is_numeric(like) and (given is not None or is_inexact(bare(like)))):
        return [None]
    if parts is None:
        if isinstance(given, (list, tuple)) and np.ndim(bare(like)):
            given = call(np.array, given)
        seen, model = bare(given), bare(like)
        fits = is_numeric(seen) and np.shape(seen) == np.shape(model)
        if fits and (np.iscomplexobj(model) or not np.iscomplexobj(seen)):
            return [given]
    elif (own := children(given)) is not None and own.keys() == parts.keys():
        return [seed for key in parts for seed in seeds(own[key], parts[key], what)]
    raise UnsupportedError(
        f"the {what} has {describe(given)} where its value has {describe(like)}",
        caller_origin(),
        f"A {what} needs the structure and the shapes of the value that it belongs to.",
    )
