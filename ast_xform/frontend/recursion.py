"""Room on the stack for walking deep trees. Generated formulas can have thousands of terms."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_EXTRA_FRAMES = 50_000
_lock = threading.Lock()
_users: list[int] = []  # for each block that is running, the limit before the first began


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    with _lock:
        _users.append(_users[0] if _users else sys.getrecursionlimit())
        sys.setrecursionlimit(_users[0] + _EXTRA_FRAMES)
    try:
        yield
    finally:
        with _lock:
            usual = _users.pop()
            if not _users:
                sys.setrecursionlimit(usual)
