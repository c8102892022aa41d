"""Whose code a function is: this package's, a library's that holds no user state, or the user's."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

_STANDARD_FOLDER = sysconfig.get_path("stdlib")


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of one of this package's modules."""
    return str(namespace.get("__name__")).startswith("ast_xform.")


def is_engine(namespace: Mapping[str, Any]) -> bool:
    """Whether that module knows about levels, so that its functions run as they are."""
    return _is_engine_module(namespace.get("__name__"))


@functools.cache
def _is_engine_module(name: str | None) -> bool:
    rules = ("ast_xform.templates", "ast_xform.runtime", "ast_xform.dispatch.definitions")
    return str(name).startswith("ast_xform.") and not str(name).startswith(rules)


@functools.cache
def is_followed_module(name: str | None) -> bool:
    """Whether that module's functions are always rewritten."""
    return not (is_library_module(name) or _is_engine_module(name) or is_opaque_module(name))


def is_opaque_module(name: str | None) -> bool:
    """Whether it holds numbers as digits, so that following it would find no derivative."""
    return str(name).partition(".")[0] == "mpmath"


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether that module's functions can reach active values only through their arguments."""
    return is_library_module(namespace.get("__name__"))


@functools.cache
def is_library_module(name: str | None) -> bool:
    package = str(name).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "scipy")
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDER)
