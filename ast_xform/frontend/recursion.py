"""Room on the stack for walking deep trees. Generated formulas can have thousands of terms."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from ast_xform.frontend.exclusion import compiling

_EXTRA_FRAMES = 50_000
_users: list[int] = []  # for each block that is running, the limit before the first began


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    with compiling:
        _users.append(_users[0] if _users else sys.getrecursionlimit())
        sys.setrecursionlimit(_users[0] + _EXTRA_FRAMES)
    try:
        yield
    finally:
        with compiling:
            usual = _users.pop()
            if not _users:
                sys.setrecursionlimit(usual)
