"""A line on the terminal for as long as a long compilation lasts."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2.0
_CLEAR_LINE = "\r\x1b[K"
_showing = threading.Lock()  # one compilation may start another


@contextlib.contextmanager
def progress(title: str) -> Iterator[None]:
    terminal = sys.stderr
    is_terminal = hasattr(terminal, "isatty") and not terminal.closed and terminal.isatty()
    if not (is_terminal and _showing.acquire(blocking=False)):
        yield
        return
    finished, start = threading.Event(), time.monotonic()

    def show() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while not finished.is_set():
            line = f"ast_xform: compiling {title} ({time.monotonic() - start:.0f} s)"
            print(_CLEAR_LINE, line, sep="", end="", file=terminal, flush=True)
            finished.wait(0.5)
        print(_CLEAR_LINE, end="", file=terminal, flush=True)

    thread = threading.Thread(target=show, name="ast_xform progress", daemon=True)
    try:
        thread.start()
        yield
    finally:
        finished.set()
        _showing.release()
        if thread.is_alive():
            thread.join()
