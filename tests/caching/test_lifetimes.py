"""Calls and short-lived functions leave nothing behind, and long compilations say so."""

import gc
import io
import sys
import threading
import weakref

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.frontend import progress


def live_blocks():
    gc.collect()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()


def blocks_left_by(work, count):
    for number in range(count // 10):
        work(number)
    before = live_blocks()
    for number in range(count):
        work(number)
    return live_blocks() - before


def test_a_million_calls():
    def f(x, pairs):
        return x[0] * pairs[0][1], x + 1

    g, x, pairs = ax.jit(f, strict=True), np.ones(3), [(1, 0.5)] * 13
    assert blocks_left_by(lambda number: g(x, pairs), 1_000_000) < 100


@pytest.mark.parametrize(
    ("transform", "count"),
    [
        (lambda f: ax.jit(ax.grad(f)), 10_000),
        (ax.grad, 10_000),
        (ax.to_graph, 2000),
        (ax.optimize, 100),
    ],
    ids=["jit", "grad", "to_graph", "optimize"],
)
def test_short_lived_closures(transform, count):
    def work(number):
        data = np.full(3, float(number))
        transform(lambda x: np.sum(data * x))(1.0)
        latest[:] = [weakref.ref(data)]

    latest = []
    assert blocks_left_by(work, count) < 100
    assert latest[0]() is None


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.has_text.set()


def test_progress_shows_only_on_a_terminal_and_only_when_it_takes_long(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.progress("model"):
        pass
    assert terminal.getvalue() == ""

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.progress("model"):
        terminal.has_text.wait()
    assert "compiling model" in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")

    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    assert ax.jit(lambda x: x + 1)(1.0) == 2.0
    assert log.getvalue() == ""
