"""Generated source in `linecache`, where tracebacks, debuggers and `inspect` look for it."""

from __future__ import annotations

import builtins
import itertools
import linecache
import weakref
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

from ast_xform.frontend.origins import SOURCE_MAP, SourceMap

_serial_numbers = itertools.count(1)


def register(source: str, title: str) -> str:
    """A new file name, under which `linecache` has the source."""
    filename = f"<ast_xform {title} {next(_serial_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return filename


def reloaded(
    functions: Mapping[str, tuple[CodeType, Any]], namespace: dict[str, Any]
) -> dict[str, Any]:
    """Add their code and defaults to the other globals of a module that another process loaded."""
    source_map = namespace[SOURCE_MAP]
    forget_with(source_map, filename := register(source_map.text, next(iter(functions))))
    namespace["__builtins__"] = vars(builtins)

    def moved(code: Any) -> Any:
        if not isinstance(code, CodeType):
            return code
        return code.replace(co_filename=filename, co_consts=tuple(map(moved, code.co_consts)))

    for name, (code, defaults) in functions.items():
        namespace[name] = FunctionType(moved(code), namespace, None, defaults)
    return namespace


def forget_with(source_map: SourceMap, filename: str) -> None:
    """The functions' globals keep the source map alive, and it keeps the lines in the cache."""
    weakref.finalize(source_map, linecache.cache.pop, filename, None).atexit = False
