"""Linear filters. SciPy builds its Gaussian, Sobel and Laplace filters on these."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from ast_xform.core.records import definition

from .support import conj, delivered, position, spread

_PADDING: dict[str, Any] = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def _filtered(image: Any, weights: Any, output: Any, mode: str, cval: Any, origins: Any) -> Any:
    if weights.ndim != image.ndim:
        raise RuntimeError("filter weights array has incorrect shape")
    origins = np.broadcast_to(origins, image.ndim).tolist()
    widths = [(n // 2 + shift, (n - 1) // 2 - shift) for n, shift in zip(weights.shape, origins)]
    if mode in ("constant", "grid-constant"):
        padded = np.pad(image, widths, constant_values=cval)
    else:
        padded = np.pad(image, widths, _PADDING[mode])
    total: Any = 0
    weights = conj(weights)
    for at in np.ndindex(weights.shape):
        total = total + weights[at] * padded[tuple(map(slice, at, np.add(at, image.shape)))]
    if isinstance(output, np.ndarray):
        return delivered(total, output)
    default = total.dtype if np.iscomplexobj(total) else image.dtype
    return np.asarray(total, default if output is None else output)


@definition(ndimage.correlate)
def _correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    return _filtered(np.asarray(input), np.asarray(weights), output, mode, cval, origin)


@definition(ndimage.convolve)
def _convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    origins = np.remainder(np.shape(weights), 2) - 1 - np.asarray(origin)
    return _correlate(input, conj(np.flip(weights)), output, mode, cval, origins)


@definition(ndimage.correlate1d)
def _correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    image = np.asarray(input)
    axis = position(axis, image.ndim)
    weights = spread(np.asarray(weights), axis, image.ndim)[(None,) * axis]
    origins = origin * (np.arange(image.ndim) == axis)
    return _filtered(image, weights, output, mode, cval, origins)


@definition(ndimage.uniform_filter1d)
def _uniform_filter1d(input: Any, size: int, *rest: Any, **options: Any) -> Any:
    return _correlate1d(input, np.full(size, 1 / size), *rest, **options)
