"""What the processor offers. `NUMBA_CPU_FEATURES` and `AST_XFORM_LANES` override it."""

import os

from numba.core import codegen, config

from ast_xform.native.loader.processor import CACHE_LINE as CACHE_LINE

_FEATURES = vars(config)["CPU_FEATURES"]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()

IS_X86: bool = "+sse2" in _FEATURES.split(",")
HAS_AVX512: bool = {"+avx512f", "+avx512dq", "+avx512vl"} <= set(_FEATURES.split(","))
LANES: int = int(os.environ.get("AST_XFORM_LANES") or (8 if HAS_AVX512 else 4))

if LANES not in (4, 8):
    raise ValueError(f"AST_XFORM_LANES must be 4 or 8, not {LANES}")
