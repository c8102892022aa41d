"""What the processor offers. `NUMBA_CPU_FEATURES` and `AST_XFORM_LANES` override it."""

from numba.core import codegen, config

from ast_xform.native.loader.processor import CACHE_LINE as CACHE_LINE
from ast_xform.native.loader.processor import has_avx512, lanes

_FEATURES = vars(config)["CPU_FEATURES"]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()

IS_X86: bool = "+sse2" in _FEATURES.split(",")
HAS_AVX2: bool = "+avx2" in _FEATURES.split(",")
HAS_AVX512 = has_avx512(_FEATURES)
HAS_CHEAP_MASKS = HAS_AVX512  # they have registers of their own, and stores take them
LANES = lanes()
