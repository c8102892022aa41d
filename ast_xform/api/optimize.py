"""`optimize`: a plain function that does the same with less work."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack, overload

from ast_xform.api.signatures import F
from ast_xform.core.transforms import Transform
from ast_xform.errors import SourceNotFoundError


class Hints(TypedDict, total=False):
    passes: Any
    arg_values: Mapping[str, Any] | None
    arg_types: Mapping[str, Any] | None


@overload
def optimize(f: F, **hints: Unpack[Hints]) -> F: ...
@overload
def optimize(f: None = None, **hints: Unpack[Hints]) -> Callable[[F], F]: ...
def optimize(
    f: Any = None,
    *,
    passes: Any = None,
    arg_values: Mapping[str, Any] | None = None,
    arg_types: Mapping[str, Any] | None = None,
) -> Any:
    """A plain function with the behaviour, globals, cells and attributes of `f`.

    `passes` lists names, `toolkit.Pass` classes and `toolkit.rewrite` rules. `arg_values` and
    `arg_types` map parameters to what they are expected to be; a call with anything else runs `f`.
    A callable that has no Python source comes back as it is.
    """
    from ast_xform.optimise.pipeline import optimised, resolved

    steps = resolved(passes)
    again: Any = functools.partial(
        optimize, passes=steps, arg_values=arg_values, arg_types=arg_types
    )
    if f is None:
        return again
    if isinstance(f, staticmethod | classmethod):
        return type(f)(again(f.__func__))
    if not callable(f):
        raise TypeError(f"optimize takes a function, not a {type(f).__name__}")
    if isinstance(f, types.FunctionType):
        try:
            return optimised(f, steps, arg_values, arg_types)
        except SourceNotFoundError:
            return f
    if isinstance(f, types.MethodType):
        return types.MethodType(again(f.__func__), f.__self__)
    if type(f) is functools.partial:
        new = functools.partial(again(f.func), *f.args, **f.keywords)
        vars(new).update(vars(f))
        return new
    call = inspect.getattr_static(type(f), "__call__", None)
    if isinstance(call, types.FunctionType) and not isinstance(f, type | Transform):
        return types.MethodType(again(call), f)
    return f
