"""Short names for contents, which are the same in every process."""

from __future__ import annotations

import hashlib
import types
from typing import Any


def digest(*parts: Any) -> str:
    """The parts are plain data, whose `repr` says all."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def code_digest(code: types.CodeType, *, with_place: bool = False) -> str:
    """What the code does, and with `with_place` also its file and its lines."""

    def spelled(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return [code_digest(constant, with_place=with_place)]
        if isinstance(constant, frozenset):
            return {"set": sorted(map(ascii, map(spelled, constant)))}
        if type(constant) is int:
            return {"int": hex(constant)}  # `repr` refuses very long ones
        return tuple(map(spelled, constant)) if isinstance(constant, tuple) else constant

    return digest(
        (code.co_code, code.co_exceptiontable, code.co_flags, spelled(code.co_consts)),
        (code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        with_place and (code.co_filename, code.co_firstlineno, code.co_linetable),
    )
