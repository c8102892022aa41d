"""What is known about builtins, `math`, NumPy and SciPy: a file for each topic."""

from __future__ import annotations

import importlib
import sys
import threading

# A library's topics load once the program has imported it, so SciPy is never imported for them.
_TOPICS = {
    "numpy": [
        "elementwise",
        "scalars",
        "memory",
        "creation",
        "shapes",
        "reductions",
        "products",
        "methods",
    ],
}
_waiting = dict(_TOPICS)
_loading: set[str] = set()
_lock = threading.RLock()


def load_topics() -> None:
    for library in [library for library in tuple(_waiting) if library in sys.modules]:
        with _lock:
            if library in _waiting and library not in _loading:
                _loading.add(library)
                for topic in _waiting[library]:
                    importlib.import_module(f"{__name__}.{topic}")
                del _waiting[library]
