"""Complex values as pairs of real ones."""

from __future__ import annotations

from typing import Any

import numpy as np


def paired(real: Any, imag: Any) -> Any:
    """The complex value with these parts, which have one shape and dtype."""
    if type(real) is float and type(imag) is float:
        return complex(real, imag)
    whole = np.empty(np.shape(real), np.result_type(real, imag, 1j))
    whole.real, whole.imag = real, imag
    return whole if isinstance(real, np.ndarray) else whole[()]


def component(z: Any, position: int) -> Any:
    """A view of the real part, at position 0, or of the imaginary part."""
    return z.imag if position else z.real


def modulus(real: Any, imag: Any) -> Any:
    return np.hypot(real, imag)


def classed(value: Any, model: Any) -> Any:
    """The value as a Python float if the model is one, and otherwise as NumPy's."""
    return float(value) if type(model) is float else np.asarray(value, np.result_type(model))[()]


def from_rows(parts: Any) -> Any:
    """A view of real and imaginary parts, which lie along the last axis, as complex numbers."""
    return parts.view(np.result_type(parts, np.complex64))[..., 0]


def from_row(parts: Any) -> Any:
    return from_rows(parts)[()]


def complex_from_row(parts: Any) -> complex:
    return complex(*parts.tolist())


def as_rows(z: Any) -> Any:
    return z[..., None].view(z.real.dtype)
