"""Show the user's lines in tracebacks that pass through generated code."""

from __future__ import annotations

import ast
from types import TracebackType
from typing import TypeVar

from ast_xform.errors import Origin
from ast_xform.frontend.origins import frame_origin

Raised = TypeVar("Raised", bound=BaseException)

_STAND_IN = "__stand_in__"  # the only global of a frame made here


class _Probe(Exception):
    """Raised only to obtain a frame."""


def show_user_lines(error: Raised) -> Raised:
    """Follow each generated frame in the error's traceback with the lines that it came from.

    Chained and grouped exceptions are rewritten too. Doing it twice changes nothing more.
    """
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            BaseException.with_traceback(current, _with_origins(current.__traceback__))
            pending += current.__cause__, current.__context__
            if isinstance(current, BaseExceptionGroup):
                pending += current.exceptions
    return error


def _with_origins(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry is not None:
        if _STAND_IN not in entry.tb_frame.f_globals:
            entries.append(entry)
            if origin := frame_origin(entry.tb_frame, entry.tb_lasti):
                entries += map(_stand_in, origin.chain())
        entry = entry.tb_next
    head = None
    for entry in reversed(entries):
        head = TracebackType(head, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return head


def _stand_in(origin: Origin) -> TracebackType:
    """A traceback entry at the origin. Frames can only be made by running code."""
    module = ast.parse(f"raise {_STAND_IN}")
    line = max(origin.line, 1)
    known = origin.end_line is not None and origin.end_column is not None
    span = (origin.column, origin.end_line, origin.end_column) if known else (-1, line, -1)
    for node in ast.walk(module.body[0]):
        vars(node).update(zip(("col_offset", "end_lineno", "end_col_offset"), span), lineno=line)
    code = compile(module, origin.file, "exec", dont_inherit=True)
    try:
        exec(code.replace(co_name=origin.function), {_STAND_IN: _Probe})
    except _Probe as probe:
        caught = probe.__traceback__
    assert caught is not None and caught.tb_next is not None
    return caught.tb_next
