"""Time a hot loop next to an unsupported call, as a ratio to the same loop with no such call.

The call comes before the loop, after it, or in a loop around it. Its own time is not counted. The
exit status is 1 if a ratio is above the limit.
"""

import argparse
import contextlib
import ctypes
import ctypes.util
import logging
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np
import pandas as pd

import ast_xform as ax

LIMIT, STEPS = 1.2, 10
Call = Callable[[int], Any]


def unsupported_calls(sink: TextIO) -> dict[str, Call]:
    log, rng = logging.Logger("benchmark"), np.random.default_rng(0)
    log.addHandler(logging.StreamHandler(sink))
    labs, series = ctypes.CDLL(ctypes.util.find_library("c")).labs, pd.Series([1.0, 2.0])
    return {
        "print": lambda step: print("step", step),
        "logging": lambda step: log.info("step %d", step),
        "random": lambda step: rng.normal(),
        "pandas": lambda step: series.median(),
        "ctypes": lambda step: labs(step),
        "file": lambda step: sink.write(f"{step}\n"),
    }


def nothing(step: int) -> None:
    """Stands in for the call, so that the whole function is one kernel."""


def before(x: np.ndarray, call: Call) -> float:
    call(0)
    level, loss = 0.0, 0.0
    for _ in range(STEPS):
        for i in range(len(x)):
            level = 0.9 * level + math.sin(x[i] - level)
            loss += level * level
    return loss


def after(x: np.ndarray, call: Call) -> float:
    level, loss = 0.0, 0.0
    for _ in range(STEPS):
        for i in range(len(x)):
            level = 0.9 * level + math.sin(x[i] - level)
            loss += level * level
    call(0)
    return loss


def around(x: np.ndarray, call: Call) -> float:
    loss = 0.0
    for step in range(STEPS):
        call(step)
        level = 1 / (1 + loss)
        for i in range(len(x)):
            level = 0.9 * level + math.sin(x[i] - level)
            loss += level * level
    return loss


def around_a_state(x: np.ndarray, call: Call) -> float:
    """An array goes from step to step, so a gradient runs each step again on its way back."""
    u = x.copy()
    for step in range(STEPS):
        call(step)
        for i in range(1, len(u)):
            u[i] = 0.9 * u[i] + math.sin(x[i] - u[i - 1])
    return u[-1]


def best_times(calls: list[Callable[[], Any]], repeats: int) -> list[float]:
    """The calls take turns, so that a busy machine treats them alike."""
    best = [math.inf] * len(calls)
    for _ in range(repeats):
        for k, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[k] = min(best[k], time.perf_counter() - start)
    return best


def ratios(f: Any, x: np.ndarray, calls: dict[str, Call], count: int, repeats: int) -> list[float]:
    alone, split = ax.jit(f, strict=True), ax.jit(f)
    found = []
    for call in calls.values():
        np.testing.assert_allclose(split(x, call), alone(x, nothing), rtol=1e-9, atol=1e-12)
        contestants = [
            lambda call=call: split(x, call),
            lambda call=call: [call(step) for step in range(count)],
            lambda: alone(x, nothing),
        ]
        whole, own, loop = best_times(contestants, repeats)
        found.append((whole - own) / loop)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000, help="iterations of the inner loop")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    x, worst = np.random.default_rng(0).uniform(-1, 1, options.size), 0.0
    with open(os.devnull, "w") as sink:
        calls = unsupported_calls(sink)
        print(f"{'':20}", *(f"{name:>8}" for name in calls))
        for f, count in ((before, 1), (after, 1), (around, STEPS), (around_a_state, STEPS)):
            for title, g in ((f.__name__, f), (f"grad {f.__name__}", ax.grad(f))):
                with contextlib.redirect_stdout(sink):
                    row = ratios(g, x, calls, count, options.repeats)
                print(f"{title:20}", *(f"{ratio:8.2f}" for ratio in row), flush=True)
                worst = max(worst, *row)
    print(f"worst {worst:.2f}, limit {LIMIT}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
