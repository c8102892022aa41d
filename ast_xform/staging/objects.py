"""Find the methods of the user's that Python calls unasked, so that they run converted."""

from __future__ import annotations

import functools
import types
from typing import Any

from ast_xform.staging.session import FOREIGN, refuse, running

_HEAP_TYPE = 1 << 9  # the flag of a class that is not built in


def class_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def is_users(fn: Any) -> bool:
    """Whether this is a function from outside the libraries that are known."""
    from ast_xform.staging.calls import is_library

    if type(fn) is not types.FunctionType:
        return False
    return not is_library(str(fn.__globals__.get("__name__")))


def is_users_object(value: Any) -> bool:
    if not (kind := type(value)).__flags__ & _HEAP_TYPE:
        return False
    from ast_xform.staging.calls import is_library

    return not is_library(str(kind.__module__))


def require_identity(value: Any) -> None:
    """Refuse an object that stands for one of several, where it matters which it is."""
    session = running.session
    if id(value) in session.merged and session.birth(value) == FOREIGN:
        refuse(f"which object `{session.merged[id(value)][1]}` is depends on a traced value")


def compared(value: Any) -> Any:
    """A value that is about to be hashed or tested for equality, perhaps by its identity."""
    if running.session is not None and running.session.merged:
        for item in value if type(value) in (list, tuple) else [value]:
            if class_member(type(item), "__eq__") is object.__eq__:
                require_identity(item)
    return value


def bound(fn: Any, holder: Any) -> Any:
    from ast_xform.staging.calls import callee

    return functools.partial(callee(fn), holder)


def special(holder: Any, name: str) -> Any:
    """What to call in place of a special method of the user's, or None if there is none."""
    if not type(holder).__flags__ & _HEAP_TYPE or running.session is None:
        return None
    method = class_member(type(holder), name)
    return bound(method, holder) if method is not None and is_users(method) else None
