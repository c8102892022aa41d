"""Explaining a call that is not specialised, by watching it run once."""

from __future__ import annotations

import dis
import functools
import sys
import sysconfig
import types
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.api.transformed import Transformed
from ast_xform.dispatch.rewriting.loading import is_rewritten
from ast_xform.dispatch.tape.boxes import bare, state
from ast_xform.errors import Origin
from ast_xform.explaining.report import Explanation
from ast_xform.frontend.origins import frame_origin, is_own_file, source_map_of

_LIBRARY_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")
_MOST_VISITS = 20  # of one line, at which its variables are looked at
_LONGEST_CONTAINER = 100
Nested = Callable[[Transformed, tuple[Any, ...], dict[str, Any]], None]


def _type_text(value: Any) -> str:
    value = bare(value)
    if type(value) is np.ndarray:
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
    return "None" if value is None else type(value).__name__


def _is_active(value: Any, depth: int = 2) -> bool:
    if state.level is None:
        return False
    if type(value) in (tuple, list, dict):
        items = list(value.values() if type(value) is dict else value)[:_LONGEST_CONTAINER]
        return depth > 0 and any(_is_active(item, depth - 1) for item in items)
    return state.level.follows(value)


@functools.lru_cache(maxsize=1024)
def _assigned(code: types.CodeType, file: str) -> dict[int | None, list[str]]:
    """The variables that each line sets. Code objects from two files can be equal."""
    found: dict[int | None, list[str]] = defaultdict(list)
    for step in dis.get_instructions(code):
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF")) and step.positions:
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            found[step.positions.lineno] += names[: step.opname.count("STORE")]
    return found


class Tracer:
    """`nested` is told of each call of a transformed function, before it runs."""

    def __init__(self, report: Explanation, home: str, nested: Nested) -> None:
        self.report, self.home, self.nested = report, home, nested
        self.visits: Counter[tuple[Any, ...]] = Counter()

    def run(self, call: Callable[[], Any]) -> None:
        previous = sys.gettrace()
        sys.settrace(self._called)
        try:
            call()
        finally:
            sys.settrace(previous)

    def _called(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        code, file = frame.f_code, frame.f_code.co_filename
        if code is Transformed.__call__.__code__ and state.level is None:
            own = frame.f_locals
            if self._is_new(id(own["self"]), limit=1):
                self.nested(own["self"], own["args"], own["kwargs"])
        if is_own_file(file):
            return None
        is_library = file.startswith(_LIBRARY_FOLDERS) and file != self.home
        is_compiled = source_map_of(code, frame.f_globals) and not self._is_variant(frame)
        if is_compiled or (is_library and not is_rewritten(code)):
            return None
        if file.startswith("<") and not Origin(file, "", code.co_firstlineno).text:
            return None
        count = code.co_argcount + code.co_kwonlyargcount
        if not code.co_name.startswith("<") or code.co_name == "<lambda>":
            self._note(frame, self._origin(frame), list(code.co_varnames[:count]))
        return _Frame(self).step

    def _is_variant(self, frame: types.FrameType) -> bool:
        """Whether generated code is the user's own statements, running with the user's globals."""
        return source_map_of(frame.f_code, {}) is not None

    def _is_new(self, *key: Any, limit: int = _MOST_VISITS) -> bool:
        self.visits[key] += 1
        return self.visits[key] <= limit

    def _origin(self, frame: types.FrameType) -> Origin | None:
        code = frame.f_code
        if source_map_of(code, frame.f_globals):
            return frame_origin(frame, frame.f_lasti)
        return Origin(code.co_filename, code.co_name, frame.f_lineno or code.co_firstlineno)

    def _note(self, frame: types.FrameType, origin: Origin | None, names: list[str]) -> None:
        if origin and self._is_new(origin.file, origin.line, *names):
            line, variables = self.report.at(origin), frame.f_locals
            for name in names:
                if name in variables and name.isidentifier() and name in origin.text:
                    value = variables[name]
                    line.add_type(name, _type_text(value), _is_active(value))

    def reached(self, frame: types.FrameType) -> tuple[Origin | None, list[str]]:
        """Note that a line runs, and give the variables to look at when it has."""
        code, origin = frame.f_code, self._origin(frame)
        if origin and self._is_new(id(code), frame.f_lineno, limit=1):
            place = "dispatched" if is_rewritten(code) else "plain Python"
            self.report.at(origin).add_place(place)
        return origin, _assigned(code, code.co_filename).get(frame.f_lineno, [])


class _Frame:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.last: tuple[Origin | None, list[str]] = None, []

    def step(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if event in ("line", "return") and self.last[1]:
            self.tracer._note(frame, *self.last)
        self.last = self.tracer.reached(frame) if event == "line" else (None, [])
        return self.step
