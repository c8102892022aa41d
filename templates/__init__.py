"""What is known about builtins, `math`, NumPy and SciPy: a file for each topic."""

from __future__ import annotations

import importlib
import sys

from ast_xform.frontend.exclusion import compiling

# A library's topics load once the program has imported it, so SciPy is never imported for them.
_TOPICS = {
    "numpy": """
        elementwise formulas gamma scalars constants memory creation shapes joining diagonals
        selection reductions scans sorting statistics signals ufuncs products einsum methods
        norms solving decompositions integers batching
    """,
    "numpy.fft": "fourier",
    "numpy.random": "sampling",
    "statistics": "averages",
    "cmath": "complex_scalars",
    "scipy.linalg": "scipy_linalg scipy_structured",
    "scipy.sparse": "scipy_sparse",
    "scipy.spatial": "scipy_spatial",
    "scipy.special": "scipy_special scipy_physics",
    **{
        f"scipy.{name}": f"scipy_{name}"
        for name in ("fft", "signal", "stats", "optimize", "integrate")
    },
    "scipy.interpolate": "scipy_interpolate",
    "scipy.ndimage": "scipy_ndimage",
}
_waiting = dict(_TOPICS)
_loading: set[str] = set()


def _is_imported(library: str) -> bool:
    spec = getattr(sys.modules[library], "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def load_topics() -> None:
    for library in tuple(_waiting):
        if library in sys.modules and _is_imported(library):
            with compiling:
                if library in _waiting and not _loading:
                    _load(library)


def _load(library: str) -> None:
    _loading.add(library)  # each registration looks its function up, which comes back here
    try:
        for topic in _waiting[library].split():
            importlib.import_module(f"{__name__}.{topic}")
        del _waiting[library]
    finally:
        _loading.clear()
