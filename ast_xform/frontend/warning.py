"""Give NumPy's floating-point warnings at the user's lines when generated code causes them."""

from __future__ import annotations

import contextvars
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.frontend.origins import caller_origin

# NumPy keeps `errstate` in a context variable, which is far quicker to read than `np.geterr`.
ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
USUAL_ERROR_STATE = contextvars.Context().run(ERROR_STATE.get)


def warnings_are_errors() -> bool:
    """Whether a filter may raise one of NumPy's floating-point warnings."""
    for action, _, category, _, _ in warnings.filters:
        if action == "error" and issubclass(RuntimeWarning, category):
            return True
    return False


@functools.lru_cache(maxsize=64)
def _globals_of(file: str) -> dict[str, Any]:
    spaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    return next((space for space in spaces if space.get("__file__") == file), {"__name__": file})


class _Log:
    def write(self, text: str) -> None:
        if sys._getframe(1).f_globals.get("__name__") == "ast_xform.runtime.arithmetic":
            return  # the arithmetic of derivatives expects infinities
        origin = caller_origin(("numpy",))
        space = _globals_of(origin.file)
        shown = space.setdefault("__warningregistry__", {})
        message, where = text.removeprefix("Warning: ").strip(), (origin.file, origin.line)
        warnings.warn_explicit(message, RuntimeWarning, *where, space.get("__name__"), shown)


def _logging_state() -> Any:
    np.seterr(divide="log", over="log", invalid="log")
    np.seterrcall(_Log())
    return ERROR_STATE.get()


_LOGGING_STATE = contextvars.Context().run(_logging_state)


def warning_at_origins(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call generated code. Any `np.errstate` around the call is left to act as it would."""
    if ERROR_STATE.get() is not USUAL_ERROR_STATE:
        return fn(*args, **kwargs)
    token = ERROR_STATE.set(_LOGGING_STATE)
    try:
        return fn(*args, **kwargs)
    finally:
        ERROR_STATE.reset(token)
