"""Generated functions that only pass their arguments on, as decorators that keep a signature do."""

from __future__ import annotations

import dis
import functools
import inspect
import types

_MOVES = (
    *("RESUME", "NOP", "RETURN_VALUE", "RETURN_CONST", "LOAD_FAST", "LOAD_CONST", "STORE_FAST"),
    *("LOAD_SMALL_INT", "BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"),
    *("PRECALL", "KW_NAMES", "DICT_MERGE", "LIST_TO_TUPLE", "PUSH_NULL", "EXTENDED_ARG"),
)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")


@functools.lru_cache(maxsize=256)
def only_forwards_to(code: types.CodeType) -> set[str] | None:
    """The globals that the code calls, or None if it does more than arrange arguments for them.

    It may unpack its own `*args`, and nothing else, since that would read the items of an array.
    """
    has_rest = code.co_flags & inspect.CO_VARARGS
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if has_rest else None
    callees, pending, has_tuple, loaded = set(), 0, False, None
    for step in dis.get_instructions(code):
        name = step.opname
        if name == "LOAD_GLOBAL" and "NULL" in step.argrepr:
            callees.add(step.argval)
            pending, has_tuple = pending + 1, False
        elif name in _CALLS and pending == 1 and (has_tuple or name != "CALL_FUNCTION_EX"):
            pending = 0
        elif name == "LIST_EXTEND" and rest is not None and loaded == rest:
            has_tuple = True
        elif not (name.startswith(_MOVES) or step.argrepr == "INTRINSIC_LIST_TO_TUPLE"):
            return None
        loaded = step.argval if name.startswith("LOAD_FAST") else None
        loaded = loaded[-1] if type(loaded) is tuple else loaded
        has_tuple |= name == "BUILD_TUPLE" or (rest is not None and loaded == rest)
    return callees
