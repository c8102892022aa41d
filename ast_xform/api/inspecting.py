"""Looking at generated code."""

from __future__ import annotations

import inspect
import textwrap
import types
from collections.abc import Mapping, Sequence
from typing import Any

from ast_xform.api.transformed import Transformed
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.origins import caller_origin, function_origin, variant_maps
from ast_xform.frontend.signatures import signature_of
from ast_xform.highlighting import Source


def _is_generated(fn: Any) -> bool:
    """The test that `to_graph` puts before its code does not count."""
    file = fn.__code__.co_filename if isinstance(fn, types.FunctionType) else ""
    return file.startswith("<ast_xform") and not file.startswith("<ast_xform entry")


def _generated_methods(cls: type) -> str:
    """The source of the methods of a class that `to_graph` made."""
    members = (getattr(m, "fget", getattr(m, "__func__", m)) for m in vars(cls).values())
    bodies = (inspect.unwrap(m, stop=_is_generated) for m in members if inspect.isfunction(m))
    return "\n".join(inspect.getsource(body) for body in bodies if _is_generated(body))


def misfit(g: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Why example arguments make no call of `g`, if its signature shows that."""
    try:
        signature_of(g).bind(*args, **kwargs)
    except TypeError as error:
        return f"the example arguments do not fit the function: {error}"
    except ValueError:  # compiled functions may have no signature
        pass
    return None


def source(g: Any, /, *args: Any, **kwargs: Any) -> str:
    """The source generated for a call of `g` with these arguments; with none, for the latest."""
    return Source(_text(g, args, kwargs))


def _text(g: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    if isinstance(g, types.MethodType) and isinstance(g.__func__, Transformed):
        g, args = g.__func__, (g.__self__, *args) if args or kwargs else ()
    if isinstance(g, types.MethodType):
        g = g.__func__
    if isinstance(g, type) and (methods := _generated_methods(g)):
        return (
            f"class {g.__name__}({g.__mro__[1].__qualname__}):\n{textwrap.indent(methods, ' ' * 4)}"
        )
    if isinstance(g, types.FunctionType) and _is_generated(inspect.unwrap(g, stop=_is_generated)):
        g = inspect.unwrap(g, stop=_is_generated)
        whole = variant_maps.get(g.__code__.co_filename)  # with its imports and lifted functions
        return whole.text if whole else inspect.getsource(g)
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
