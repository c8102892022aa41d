"""Which arguments of a call `wrt` names. Nothing here looks at their values."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ast_xform.core.transforms import Wrt
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.origins import function_origin
from ast_xform.frontend.signatures import signature_of

Parameter = inspect.Parameter


def resolve_wrt(
    fn: Any, wrt: Wrt, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any], list[int | str]]:
    """The call with any named defaults filled in, and an index or a keyword for each of `wrt`.

    A negative position counts back from the last argument given by position.
    """
    args, kwargs = list(args), dict(kwargs)
    count = len(args)
    keys: list[int | str] = []
    for item in wrt if isinstance(wrt, tuple) else (wrt,):
        if isinstance(item, int) and -count <= item < count:
            keys.append(item % count)
            continue
        parameters = _parameters(fn)
        positional = [p for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        named = [p for p in parameters if p.name == item and not _is_variadic(p)]
        if isinstance(item, int):
            named = positional[item : item + 1] if item >= 0 else []
        name = named[0].name if named else item
        position = positional.index(named[0]) if named and named[0] in positional else None
        if position is not None and position < len(args):
            keys.append(position)
        elif name in kwargs:
            keys.append(name)
        elif not named or named[0].default is Parameter.empty:
            raise _names_nothing(fn, item, f"this call of {_name(fn)}")
        elif position is not None and named[0].kind is Parameter.POSITIONAL_ONLY:
            args += [p.default for p in positional[len(args) : position + 1]]
            keys.append(position)
        else:
            kwargs[named[0].name] = named[0].default
            keys.append(name)
    if len(set(keys)) < len(keys):
        raise UnsupportedError(f"wrt={wrt!r} names an argument twice", function_origin(fn))
    return args, kwargs, keys


def check_wrt(fn: Any, wrt: Any) -> Wrt:
    """`wrt` as a position, a name or a tuple. It is refused if no call of `fn` could satisfy it."""
    is_many = isinstance(wrt, (tuple, list, range))
    items = list(wrt) if is_many else [wrt]
    if any(getattr(item, "ndim", 0) for item in items):
        advice = f"Give the arguments to the derivative, as in grad({_name(fn)})(x)."
        raise UnsupportedError("wrt names no argument: it is an array", function_origin(fn), advice)
    items = [int(i) if hasattr(i, "__index__") and not isinstance(i, bool) else i for i in items]
    if not items or not all(type(item) in (int, str) for item in items):
        advice = "Give a position, a parameter's name, or a tuple of those."
        raise UnsupportedError(f"wrt={wrt!r} names no argument", function_origin(fn), advice)
    parameters = _parameters(fn)
    kinds = [p.kind for p in parameters]
    count = sum(kind <= Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    for item in items:
        if isinstance(item, int):
            exists = -count <= item < count or Parameter.VAR_POSITIONAL in kinds
        else:
            names = [p.name for p in parameters if not _is_variadic(p)]
            exists = item in names or Parameter.VAR_KEYWORD in kinds
        if not exists:
            raise _names_nothing(fn, item, _name(fn))
    return tuple(items) if is_many else items[0]


def _parameters(fn: Any) -> list[Parameter]:
    try:
        return list(signature_of(fn).parameters.values())
    except (TypeError, ValueError):  # compiled functions may have no signature
        return list(signature_of(lambda *args, **kwargs: None).parameters.values())


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _name(fn: Any) -> str:
    return str(getattr(fn, "__name__", "the function"))


def _names_nothing(fn: Any, item: int | str, where: str) -> UnsupportedError:
    names = ", ".join(str(p.replace(annotation=p.empty, default=p.empty)) for p in _parameters(fn))
    cause = f"wrt={item!r} names no argument of {where}"
    return UnsupportedError(cause, function_origin(fn), f"Its parameters are ({names}).")
