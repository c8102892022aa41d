"""Time one contestant on one workload, in a process of its own.

Sharing a process would let one library's idle threads compete with another's work.
"""

import importlib
import inspect
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from benchmarks import transforms, workloads

# An allocator that never returns memory. Without it, page faults dominate some peers' times.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}


class Timing(NamedTuple):
    first: float  # seconds for the first call, which includes any compiling
    steady: float  # seconds for a later call
    result: list[np.ndarray]  # on arguments that were not timed; empty unless asked for
    peak: int = 0  # the most bytes that the process has had in memory so far


class ContestantError(Exception):
    """A contestant crashed or gave a wrong result."""


def timed(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = fn(*args)
    return time.perf_counter() - start, result


def median_time(fn: Callable[..., Any], args: tuple[Any, ...], budget: float = 0.4) -> float:
    """The median of at least three calls, after dropping the first third as warm-up."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(timed(fn, args)[0])
    return statistics.median(times[len(times) // 3 :])


def measure(
    name: str, who: str, sizes: list[str], *, keep_result: bool, stock_allocator: bool
) -> dict[str, Timing]:
    """Timings by size. `who` is "native", "python", "plain" (`f` itself) or a peer's name.

    "jit", "numba" and "numba-all" compile `f` itself; the last, its helpers too.
    "native" and "jax" may be followed by a colon and one of `transforms.NAMES`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "timings.pickle")
        env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
        env |= {} if stock_allocator else ALLOCATOR
        env["AST_XFORM_CACHE_DIR"] = scratch  # so that the first call is cold
        job = [str(output), name, who, "keep" if keep_result else "drop", *sizes]
        child = subprocess.run(
            [sys.executable, "-m", __name__, *job],
            cwd=Path(__file__).parent.parent,
            env=env,
            capture_output=True,
            text=True,
        )
        if child.returncode:
            lines = child.stderr.strip().splitlines()
            raise ContestantError("\n    ".join([f"{who} exited {child.returncode}", *lines[-6:]]))
        return {size: Timing(*row) for size, row in pickle.loads(output.read_bytes()).items()}


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def leaves(result: Any) -> list[np.ndarray]:
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [np.asarray(result)]


def _under_numba(workload: ModuleType, *, with_helpers: bool) -> Callable[..., Any]:
    njit = importlib.import_module("numba").njit
    for name, value in list(vars(workload).items()) if with_helpers else ():
        is_own = inspect.isfunction(value) and value.__module__ == workload.__name__
        if is_own and name not in ("f", "make_args"):
            setattr(workload, name, njit(value))
    return njit(workload.f)


def _contestant(
    workload: ModuleType, who: str, transform: str, args: tuple[Any, ...]
) -> Callable[..., Any]:
    if transform and who == "jax":
        return transforms.of_jax(workload, transform, args)
    if transform:
        return transforms.ours(workload, transform)
    if who == "plain":
        return workload.f
    if who in workload.PEERS:
        return workload.PEERS[who](args)
    if who.startswith("numba"):
        return _under_numba(workload, with_helpers=who == "numba-all")
    ax, strict = importlib.import_module("ast_xform"), getattr(workload, "STRICT", True)
    if who == "jit":
        return ax.jit(workload.f, strict=strict)
    is_batched = workload.FAMILY == "batched"
    g = ax.vmap(workload.f, workload.IN_AXES) if is_batched else ax.grad(workload.f, workload.WRT)
    return ax.jit(g, strict=strict) if who == "native" else g


def _child(output: str, name: str, who: str, keep: str, *sizes: str) -> None:
    workload, rows = workloads.load(name), {}
    who, _, transform = who.partition(":")

    def arguments(size: str, seed: int) -> tuple[Any, ...]:
        args = workload.make_args(size, np.random.default_rng(seed))
        return transforms.arguments(workload, transform, args)

    for size in sizes:
        fn = _contestant(workload, who, transform, args := arguments(size, 0))
        first, steady, result = timed(fn, args)[0], median_time(fn, args), []
        if keep == "keep":
            fresh = arguments(size, 1)
            # A peer's maker may have built the timed arguments into its function.
            checked = _contestant(workload, who, transform, fresh) if who in workload.PEERS else fn
            result = leaves(checked(*fresh))
        rows[size] = first, steady, result, _peak_memory()
    Path(output).write_bytes(pickle.dumps(rows))


if __name__ == "__main__":
    _child(*sys.argv[1:])
