"""Where callables, callers and generated lines come from."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import io
import linecache
import os
import sys
import types
import weakref
import zipimport
from bisect import bisect
from dataclasses import dataclass
from typing import Any

from ast_xform.errors import Origin

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# In a checkout the templates lie beside the package.
_OWN_FOLDERS = (_PACKAGE + os.sep, os.path.join(os.path.dirname(_PACKAGE), "templates", ""))

SOURCE_MAP = "__source_map__"  # the global under which a generated module keeps its SourceMap
Position = tuple[int | None, int | None, int | None, int | None]  # as `co_positions` gives


@dataclass(eq=False)
class SourceMap:
    """Generated text, and the origin of each (start, end) range of its characters."""

    text: str
    spans: list[tuple[int, int, Origin]]

    @functools.cached_property
    def _lines(self) -> list[tuple[int, bytes]]:
        lines, start = [], 0
        for line in self.text.split("\n"):
            lines.append((start, line.encode()))
            start += len(line) + 1
        return lines

    @functools.cached_property
    def _spans_by_line(self) -> list[list[tuple[int, int, Origin]]]:
        table: list[list[tuple[int, int, Origin]]] = [[] for _ in self._lines]
        starts = [start for start, _ in self._lines]
        for span in sorted(self.spans, key=lambda span: span[1] - span[0]):
            for index in range(bisect(starts, span[0]) - 1, bisect(starts, span[1] - 1)):
                table[index].append(span)
        return table

    def origin_at(self, position: Position) -> Origin | None:
        """The origin of the smallest piece around that position, the user's code for choice."""
        line, end_line, column, end_column = position
        if line is None or not 0 < line <= len(self._lines):
            return None
        offset, text = self._lines[line - 1]
        if column is None or end_line != line:
            column, end_column = len(text) - len(text.lstrip()), None
        start, end = (offset + len(text[:c].decode(errors="ignore")) for c in (column, end_column))
        around = [o for a, b, o in self._spans_by_line[line - 1] if a <= start and end <= b]
        users = (origin for origin in around if not is_own_file(origin.chain()[0].file))
        return next(users, around[0] if around else None)


# By file name, for generated code that runs with a user's globals.
variant_maps: weakref.WeakValueDictionary[str, SourceMap] = weakref.WeakValueDictionary()
_positions: dict[int, list[Position]] = {}  # by the identity of the code


def source_map_of(code: types.CodeType, namespace: dict[str, Any]) -> SourceMap | None:
    return variant_maps.get(code.co_filename) or namespace.get(SOURCE_MAP)


def source_lines(file: str, namespace: dict[str, Any]) -> list[str]:
    """The lines of a module's file, as the compiler counts them."""
    loader: Any = namespace.get("__loader__")
    is_zipped = isinstance(loader, zipimport.zipimporter) and file == namespace.get("__file__")
    if is_zipped and file.endswith(".py") and len(linecache.cache.get(file, ())) < 2:
        # `linecache` would ignore the encoding, and break lines at form feeds.
        text = importlib.util.decode_source(loader.get_data(file))
        linecache.cache[file] = len(text), None, io.StringIO(text).readlines(), file
    return linecache.getlines(file, namespace)


def is_own_file(file: str) -> bool:
    return file.startswith(_OWN_FOLDERS)


def frame_origin(frame: types.FrameType, instruction: int) -> Origin | None:
    """The origin of the instruction at that offset, if the frame runs generated code."""
    source_map = source_map_of(frame.f_code, frame.f_globals)
    if source_map is None or instruction < 0:
        return None
    code = frame.f_code
    if (positions := _positions.get(id(code))) is None:
        positions = _positions[id(code)] = list(code.co_positions())
        weakref.finalize(code, _positions.pop, id(code), None)
    return source_map.origin_at(positions[instruction // 2])


def caller_origin(libraries: tuple[str, ...] = ()) -> Origin:
    """The innermost running line outside this package and those libraries.

    Generated code counts as its origin.
    """
    frame = sys._getframe(1)
    while True:
        code = frame.f_code
        origin = frame_origin(frame, frame.f_lasti)
        skip = SOURCE_MAP in frame.f_globals and origin is None
        skip |= str(frame.f_globals.get("__name__")).partition(".")[0] in libraries
        origin = origin or Origin(code.co_filename, code.co_name, frame.f_lineno)
        if frame.f_back is None or not (skip or is_own_file(origin.chain()[0].file)):
            return origin
        frame = frame.f_back


def function_origin(fn: Any) -> Origin:
    """The `def` line behind any callable, or the caller's line if it has none."""
    if isinstance(fn, functools.partial):
        return function_origin(fn.func)
    if isinstance(fn, types.MethodType):
        return function_origin(fn.__func__)
    if not isinstance(fn, types.FunctionType):
        method = "__init__" if isinstance(fn, type) else "__call__"
        for attribute in ("__wrapped__", method):
            inner = inspect.getattr_static(fn, attribute, None)
            if isinstance(inner, types.FunctionType) or (inner and attribute == "__wrapped__"):
                return function_origin(inner)
        return caller_origin()
    code = fn.__code__
    if is_own_file(code.co_filename) and hasattr(fn, "__wrapped__"):
        return function_origin(fn.__wrapped__)
    lines = source_lines(code.co_filename, fn.__globals__)
    line = code.co_firstlineno
    if code.co_name != "<lambda>":  # step over the decorators
        rest = enumerate(lines[line - 1 :], line)
        line = next((n for n, text in rest if text.split()[:1] in (["def"], ["async"])), line)
    return Origin(code.co_filename, code.co_name, line)
