"""Looking at generated code."""

from __future__ import annotations

import inspect
import types
from typing import Any

from ast_xform.api.transformed import Transformed
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import caller_origin, function_origin


def source(g: Any, /, *args: Any, **kwargs: Any) -> str:
    """The source generated for a call of `g` with these arguments; with none, for the latest."""
    if isinstance(g, types.MethodType) and isinstance(g.__func__, Transformed):
        g, args = g.__func__, (g.__self__, *args) if args or kwargs else ()
    if isinstance(g, types.FunctionType) and g.__code__.co_filename.startswith("<ast_xform"):
        return inspect.getsource(g)
    if not isinstance(g, Transformed):
        advice = "Pass what ax.grad, ax.jit or another transform returned."
        raise UnsupportedError("this is not a transformed function", caller_origin(), advice)
    if not (args or kwargs or g.has_been_called):
        cause = "code is generated for the arguments of a call, and there has been none"
        raise UnsupportedError(cause, function_origin(g.fn), "Write ax.source(g, *args).")
    known = g.specialisation(args, kwargs)
    if known.failure is None:
        return str(known.source)
    place = known.failure.origin
    lines = [
        f"Not specialised: {known.failure.reason}",
        *(place.show().splitlines() if place else ()),
    ]
    header = "".join(f"# {line}\n" for text in lines for line in text.splitlines())
    return header + g.general_source(args, kwargs)
