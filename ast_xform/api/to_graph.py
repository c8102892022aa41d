"""`to_graph`: Python and NumPy, staged into a framework's graph."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack, cast, overload

from ast_xform.api.inspecting import source
from ast_xform.api.optimize import Hints, optimize
from ast_xform.api.signatures import F
from ast_xform.core.transforms import Transform
from ast_xform.errors import SourceNotFoundError, UnsupportedError
from ast_xform.frontend.signatures import ANNOTATIONS, signature_of
from ast_xform.frontend.source import caller_origin

_UNCONVERTED_METHODS = frozenset(
    {"__new__", "__del__", "__init_subclass__", "__class_getitem__", "__getattribute__"}
    | {"__annotate__", "__annotate_func__"}
)


class _Options(Hints, total=False):
    recursive: bool
    verbose: bool


@overload
def to_graph(entity: F, **options: Unpack[_Options]) -> F: ...
@overload
def to_graph(entity: None = None, **options: Unpack[_Options]) -> Callable[[F], F]: ...
def to_graph(
    entity: Any = None,
    *,
    recursive: bool = True,
    passes: Any = (),
    arg_values: Mapping[str, Any] | None = None,
    arg_types: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> Any:
    """A function or a class that acts as `entity` on Python values, and is staged on traced ones.

    `recursive` converts the functions that it calls, too. `passes`, `arg_values` and `arg_types`
    are applied first, as by `optimize`. `verbose` writes the converted source to standard error.
    """
    hints: dict[str, Any] = {"passes": passes, "arg_values": arg_values, "arg_types": arg_types}
    again: Any = functools.partial(to_graph, recursive=recursive, verbose=verbose, **hints)
    if entity is None:
        return again
    if isinstance(entity, types.FunctionType):
        is_plain = not (passes is None or passes or arg_values or arg_types)
        new = _function(entity if is_plain else optimize(entity, **hints), recursive)
        if verbose:
            print(source(new), file=sys.stderr)
        return new
    if isinstance(entity, type):
        return _class(entity, again)
    if isinstance(entity, staticmethod | classmethod):
        return type(entity)(again(entity.__func__))
    if isinstance(entity, property):
        accessors = (entity.fget, entity.fset, entity.fdel)
        return property(*(fn and again(fn) for fn in accessors), entity.__doc__)  # type: ignore[call-arg]
    if isinstance(entity, types.MethodType):
        return types.MethodType(again(entity.__func__), entity.__self__)
    if isinstance(entity, functools.partial):
        return functools.partial(again(entity.func), *entity.args, **entity.keywords)
    if not callable(entity):
        raise TypeError(f"to_graph takes a function or a class, not a {type(entity).__name__}")
    call = inspect.getattr_static(type(entity), "__call__", None)
    if isinstance(entity, Transform) or not isinstance(call, types.FunctionType):
        return convert(entity, recursive=recursive)
    return types.MethodType(again(call), entity)


def _function(fn: types.FunctionType, recursive: bool) -> Any:
    from ast_xform.staging import calls, entry
    from ast_xform.staging.conversion import converted

    if fn in calls.opted_out:
        return fn
    if (known := entry.entry_of(fn)) is not None and inspect.isfunction(known.plain):
        fn = known.plain
    body = converted(fn)
    new: Any = functools.wraps(fn)(entry.Entry(fn, body, recursive).function())
    new.__wrapped__ = body  # whose source `inspect` shows
    setattr(body, ANNOTATIONS, getattr(fn, ANNOTATIONS))
    if hasattr(fn, "__wrapped__"):
        new.__signature__ = signature_of(fn)
    return new


def _class(cls: type, converting: Callable[[Any], Any]) -> type:
    """A subclass in which each method that is written in Python, inherited or not, is converted."""
    from ast_xform.staging.calls import is_left_alone
    from ast_xform.staging.unconverted import module_of

    members: dict[str, Any] = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            members.pop(name, None)
            fn = (
                member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            )
            if not isinstance(fn, types.FunctionType) or name in _UNCONVERTED_METHODS:
                continue
            if (module := module_of(fn)) == cls.__module__ or not is_left_alone(module):
                try:
                    members[name] = converting(member)
                except SourceNotFoundError:
                    if not fn.__code__.co_filename.startswith("<"):  # as a dataclass's methods do
                        raise
    if not members:
        cause = f"{cls.__qualname__} has no methods written in Python to convert"
        raise UnsupportedError(cause, caller_origin(), "Convert the functions that use it.")
    members |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__hash__": members.get("__hash__", cls.__hash__), "__slots__": ()}
    return types.new_class(cls.__name__, (cls,), exec_body=lambda body: body.update(members))


@overload
def convert(fn: F, **options: Unpack[_Options]) -> F: ...
@overload
def convert(fn: None = None, **options: Unpack[_Options]) -> Callable[[F], F]: ...
def convert(fn: Any = None, *, recursive: bool = True, **options: Any) -> Any:
    """`to_graph` as a decorator that converts nothing until traced values may need it."""
    from ast_xform.staging import calls, entry

    inspect.signature(to_graph).bind(**options)
    if fn is None:
        return functools.partial(convert, recursive=recursive, **options)
    if isinstance(fn, type | staticmethod | classmethod | property):
        return to_graph(cast(Any, fn), recursive=recursive, **options)

    converted = None if isinstance(fn, types.FunctionType) else fn

    def target() -> Any:
        nonlocal converted
        if converted is None:
            converted = to_graph(fn, recursive=recursive, **options)
        return converted

    def body(*args: Any, **kwargs: Any) -> Any:
        return calls.callee(target())(*args, **kwargs)

    return functools.wraps(fn, updated=())(entry.Entry(fn, body, recursive).wrapper())


@overload
def do_not_convert(fn: F) -> F: ...
@overload
def do_not_convert(fn: None = None) -> Callable[[F], F]: ...
def do_not_convert(fn: Any = None) -> Any:
    """Mark a function that converted code is to call as it is."""
    from ast_xform.staging.calls import opted_out

    if fn is None:
        return do_not_convert
    opted_out.add(getattr(fn, "__func__", fn))
    return fn


def converted_call(
    f: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Any:
    """`f(*args, **kwargs)`, as converted code would make the call."""
    return convert(functools.partial(f))(*args, **kwargs or {})


def to_code(entity: Any, **options: Any) -> str:
    """The source of `to_graph(entity, **options)`."""
    return source(to_graph(entity, **options))
