"""CuPy's arrays and functions, told without importing CuPy."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

_PACKAGES = {"numpy": "cupy", "scipy": "cupyx.scipy"}
_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg")


def is_on_device(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def to_host(value: Any) -> Any:
    """A NumPy array for a CuPy one, and a scalar for one with no axes."""
    return value.get()[()] if is_on_device(value) else value


def _device_module(name: str) -> str:
    package, dot, rest = name.partition(".")
    return _PACKAGES[package] + dot + rest


def _member(module: str, fn: Any) -> Any:
    name = getattr(fn, "__name__", None)
    return vars(sys.modules[module]).get(name) if module in sys.modules and name else None


def device_twin(fn: Any) -> Any:
    """CuPy's counterpart of a function of NumPy or SciPy; None if it has none."""
    for module in _MODULES:
        if _member(module, fn) is fn:
            return getattr(importlib.import_module(_device_module(module)), fn.__name__, None)
    return None


def _array_module(*arrays: Any) -> Any:
    return np


def host_twin(fn: Any) -> Any:
    """NumPy's or SciPy's counterpart of a function of CuPy; None for anything else."""
    if "cupy" not in sys.modules or not callable(fn) or isinstance(fn, type):
        return None
    if fn is sys.modules["cupy"].get_array_module:
        return _array_module
    for module in _MODULES:
        members = vars(sys.modules.get(_device_module(module), object))
        for name in [name for name, member in members.items() if member is fn]:
            if (twin := getattr(importlib.import_module(module), name, None)) not in (None, fn):
                return twin
    return None
