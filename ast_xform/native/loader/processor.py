"""The processor that code is compiled for and runs on."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

from llvmlite import binding

CACHE_LINE = 64


@functools.cache
def identity() -> tuple[str, ...]:
    """Processors that agree in this run the same machine code."""
    features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def has_avx512(features: str) -> bool:
    return {"+avx512f", "+avx512dq", "+avx512vl"} <= set(features.split(","))


@functools.cache
def lanes() -> int:
    """The width of a kernel's vectors."""
    usual = 8 if has_avx512(os.environ.get("NUMBA_CPU_FEATURES", identity()[-1])) else 4
    if (count := int(os.environ.get("AST_XFORM_LANES") or usual)) not in (4, 8):
        raise ValueError(f"AST_XFORM_LANES must be 4 or 8, not {count}")
    return count


def usable_cores() -> int:
    """The cores that the process may run on, within its container's share of their time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or no limit in it
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1
