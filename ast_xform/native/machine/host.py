"""What the processor offers. `NUMBA_CPU_FEATURES` and `AST_XFORM_LANES` override it."""

import contextlib
import math
import os
from pathlib import Path

from numba.core import codegen, config

_FEATURES = vars(config)["CPU_FEATURES"]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()

IS_X86: bool = "+sse2" in _FEATURES.split(",")
HAS_AVX512: bool = {"+avx512f", "+avx512dq", "+avx512vl"} <= set(_FEATURES.split(","))
LANES: int = int(os.environ.get("AST_XFORM_LANES") or (8 if HAS_AVX512 else 4))
CACHE_LINE = 64

if LANES not in (4, 8):
    raise ValueError(f"AST_XFORM_LANES must be 4 or 8, not {LANES}")


def usable_cores() -> int:
    """The cores that the process may run on, within its container's share of their time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or no limit in it
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1
