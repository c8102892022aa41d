"""The Fourier transforms along an axis, as plain Python around one primitive of native code."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import result
from ast_xform.core.types import Array
from ast_xform.runtime.pairs import paired

# A length divides this unless it has a large prime factor, or is out of the ordinary.
_SMOOTH = 2**22 * 3**6 * 5**5 * 7**2 * 11 * 13


def spectrum(parts: Any, roots: Any, axis: int) -> Any:
    """The transform of `parts[0] + 1j * parts[1]`, in two parts as well."""
    found = np.fft.fft(parts[0] + 1j * parts[1], axis=axis)
    return np.stack([found.real, found.imag])


@result(spectrum, safe=lambda *operands, **keywords: True)
def _spectrum_type(parts: Array, roots: Array, axis: int) -> Array:
    return Array(parts.dtype, parts.shape)


def _along(axis: int, cut: slice) -> Any:
    return (*[slice(None)] * axis, cut)


def _signal(name: str, a: Any, n: int, axis: int) -> Any:
    """The parts of the `n` values to transform. An inverse transform has them swapped."""
    real, imag = (np.imag(a), np.real(a)) if name[0] == "i" else (np.real(a), np.imag(a))
    if name != "irfft" and n == a.shape[axis]:
        return np.stack([real, imag])
    parts = np.zeros((2, *a.shape[:axis], n, *a.shape[axis + 1 :]))
    count = min(a.shape[axis], n // 2 + 1 if name == "irfft" else n)
    given = _along(axis, slice(count))
    parts[0][given], parts[1][given] = real[given], imag[given]
    if name == "irfft":
        pairs = min(count, (n + 1) // 2)
        early, late = _along(axis, slice(1, pairs)), _along(axis, slice(n - 1, n - pairs, -1))
        parts[0][late], parts[1][late] = -real[early], imag[early]
    return parts


def transform(fn: Any, name: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    at = axis % a.ndim
    length = n if n is not None else 2 * (a.shape[at] - 1) if name == "irfft" else a.shape[at]
    angles = np.arange(length) * (-2 * np.pi / max(length, 1))
    roots = np.stack([np.cos(angles), np.sin(angles)])
    if length < 1 or a.shape[at] < 1 or _SMOOTH % max(length, 1):
        found = fn(a, n, axis, norm)  # its parts are copied, to be as dense as the others
        return found if name == "irfft" else paired(np.real(found), np.imag(found))
    parts = spectrum(_signal(name, a, length, at), roots, at)
    is_inverse = name[0] == "i"
    if norm == "ortho" or is_inverse != (norm == "forward"):
        parts = parts * (1 / (np.sqrt(length) if norm == "ortho" else np.float64(length)))
    if name == "irfft":
        return parts[1].copy()
    if name == "rfft":
        parts = parts[_along(at + 1, slice(length // 2 + 1))]
    return paired(parts[1], parts[0]) if is_inverse else paired(parts[0], parts[1])
