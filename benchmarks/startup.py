"""Time what comes before the steady state: the import, a cold and a warm first call, and an entry.

Each start is a new process. A cold one has an empty disk cache, and a warm one has what the cold
one left. The best of several is shown.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import ast_xform as ax
from benchmarks import workloads
from benchmarks.speed import duration

# It prints the seconds from before the import of ast_xform to the first result.
FIRST_CALL = """
import time
import numpy as np
from benchmarks.workloads import {name} as workload

args = workload.make_args("small", np.random.default_rng(0))
start = time.perf_counter()
import ast_xform as ax
ax.jit(ax.grad(workload.f, workload.WRT), strict=True)(*args)
print(time.perf_counter() - start)
"""
IMPORT = """
import time
import numpy

start = time.perf_counter()
import ast_xform as ax
{use}
print(time.perf_counter() - start)
"""


def run(program: str, cache: str) -> tuple[float, float]:
    """The seconds that the program prints, and those of its whole process."""
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"AST_XFORM_CACHE_DIR": cache},
    )
    return float(printed), time.perf_counter() - start


def cold_and_warm(name: str, repeats: int) -> np.ndarray:
    """A row for each kind of start, as `run` gives it."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            times.append([run(FIRST_CALL.format(name=name), cache) for _ in ("cold", "warm")])
    return np.min(times, axis=0)


def first_elements(a, b, c):
    return a[0] + b[0] * c[0]


def entry_seconds() -> float:
    """A whole call, with its guards, of a kernel that has next to nothing to do."""
    names = {"g": ax.jit(first_elements, strict=True)} | {name: np.ones(100) for name in "abc"}
    return min(timeit.repeat("g(a, b, c)", globals=names, number=2000, repeat=100)) / 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", default=workloads.STANDARD)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(workloads.NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    for title, use in {"import ast_xform": "", "and ax.jit, ax.grad": "ax.jit, ax.grad"}.items():
        seconds = min(run(IMPORT.format(use=use), os.devnull)[0] for _ in range(options.repeats))
        print(f"{title}, after NumPy: {duration(seconds)}")
    print(f"guards and call, three arrays: {duration(entry_seconds())}\n")

    print(f"{'':16}{'import and first call':>30}{'whole process':>30}")
    print(f"{'workload':16}" + f"{'cold':>10}{'warm':>10}{'ratio':>10}" * 2)
    for name in options.names:
        pairs = cold_and_warm(name, options.repeats).T
        cells = (
            f"{duration(cold):>10}{duration(warm):>10}{warm / cold:10.2f}" for cold, warm in pairs
        )
        print(f"{name:16}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
