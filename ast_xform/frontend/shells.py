"""Source that an interactive shell keeps, but not under its code's file name."""

from __future__ import annotations

import ast
import linecache
import types
from collections.abc import Iterator
from typing import Any

_CELL_MAGIC = "get_ipython().run_cell_magic("


def typed_in(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """File names, which `linecache` then knows, of the inputs that may hold the code."""
    file = code.co_filename
    # Later prompts than that of Python 3.13.0 keep their lines by code object.
    if hasattr(linecache, "_getlines_from_code") and (lines := linecache._getlines_from_code(code)):
        yield _registered(file, lines)
    # `%%time` and its kin compile the body of a cell, which IPython's history has as a string.
    history = namespace.get("_ih") if file.startswith("<timed") else None
    for number, cell in reversed(list(enumerate(history or ()))):
        if cell.startswith(_CELL_MAGIC):
            body = ast.literal_eval(cell.strip().removeprefix(_CELL_MAGIC[:-1]))[-1]
            yield _registered(f"<In[{number}]>", body.lstrip("\n").splitlines(keepends=True))


def _registered(file: str, lines: list[str]) -> str:
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return file
