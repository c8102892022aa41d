"""Ctrl-C during a compilation, held back while it would leave a library broken for good."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

_FRAGILE = ("<frozen importlib", os.path.join("llvmlite", "binding"))  # parts of file names
_RETRY_SECONDS = 0.02


def _fragile_depth(frame: FrameType | None) -> int:
    count = 0
    while frame:
        count += any(part in frame.f_code.co_filename for part in _FRAGILE)
        frame = frame.f_back
    return count


@contextlib.contextmanager
def safely_interruptible() -> Iterator[None]:
    """The signal's handler waits until no import and no call into LLVM is under way."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    depth, is_pending = _fragile_depth(sys._getframe()), False

    def retry() -> None:
        time.sleep(_RETRY_SECONDS)
        if is_pending:
            _thread.interrupt_main()

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal is_pending
        if is_pending := _fragile_depth(frame) > depth:
            _thread.start_new_thread(retry, ())  # `threading` takes locks that may be held
        else:
            usual(number, frame)

    try:
        signal.signal(signal.SIGINT, handle)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if is_pending:
            is_pending = False
            signal.raise_signal(signal.SIGINT)
