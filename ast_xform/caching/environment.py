"""All that compiled code depends on besides the user's program."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys

from ast_xform import caching
from ast_xform.caching.digests import digest

_LIBRARIES = ("numpy", "scipy", "numba", "llvmlite", "gast", "astor")
_VERSION_FILES = ("__init__.py", "version.py", "_version.py", "__config__.py")
_SETTINGS, _HARMLESS = ("AST_XFORM_", "NUMBA_"), ("_CACHE_DIR", "_CACHE_MB", "_NUM_THREADS")


def fingerprint() -> str:
    """Raises `OSError` if it cannot be told which compiler is running."""
    settings = [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith(_SETTINGS) and not name.endswith(_HARMLESS)
    ]
    if (installed := _installed()) is None:
        raise OSError("the compiler's files are not those that are running")
    return digest(installed, sys.version, sys.platform, sys.flags.optimize, settings)


def is_unchanged() -> bool:
    """Whether the files are as they were when the package was imported.

    After an edit or an upgrade, a running process holds a mix of old and new modules.
    """
    try:
        return all(os.stat(file).st_ctime_ns < caching.imported_at for file in _files())
    except OSError:
        return False


def _folders(package: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    return list((spec and spec.submodule_search_locations) or ())


@functools.cache
def _files() -> list[str]:
    own = [
        os.path.join(folder, name)
        for top in (*_folders("ast_xform"), *_folders("ast_xform.templates"))
        for folder, _, names in os.walk(top)
        for name in names
        if name.endswith(".py")
    ]
    others = [
        os.path.join(folder, name)
        for library in _LIBRARIES
        for folder in _folders(library)
        for name in _VERSION_FILES
    ]
    return [*sorted({*own, __file__}), *filter(os.path.exists, others)]


@functools.cache
def _installed() -> str | None:
    contents = hashlib.sha256()
    try:
        for file in _files():
            with open(file, "rb", buffering=0) as source:
                contents.update(source.read() + b"\0")
    except OSError:  # as in a zip file
        return None
    return contents.hexdigest() if is_unchanged() else None
