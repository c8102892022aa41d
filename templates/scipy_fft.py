"""SciPy's Fourier transforms, which have NumPy's rules, and its cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from ast_xform.core.records import definition, linear

from .fourier import register
from .support import part, position, positions, spread

register(fft)

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
_INVERSE_NORMS = {None: "forward", "backward": "forward", "forward": None, "ortho": "ortho"}


def _without_hints(fn: Any) -> None:
    @definition(fn)
    def plain(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return fn(x, n, axis, norm)


for _fn in (fft.fft, fft.ifft, fft.rfft, fft.irfft):
    _without_hints(_fn)


def _real_transform(fn: Any, inverse: Any, over_axes: Any, halved: dict[int, list[int]]) -> None:
    """The types in `halved` give those samples half the weight, unless they are orthogonal."""

    def weights(type: int, norm: Any, count: int) -> Any:
        found = np.ones(count)
        found[halved.get(type, []) if norm != "ortho" else []] = 0.5
        return found

    @linear(fn)
    def transposed(
        dy: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None
    ) -> Any:
        axis, other = position(axis, dy.ndim), _INVERSE_TYPES[type]
        before, after = [
            spread(weights(kind, norm, dy.shape[axis]), axis, dy.ndim) for kind in (other, type)
        ]
        full, length = after * fn(dy / before, other, None, axis, norm), np.shape(x)[axis]
        missing = [(0, max(length - dy.shape[axis], 0) * (k == axis)) for k in range(dy.ndim)]
        return np.pad(part(full, axis, 0, length), missing)

    @definition(inverse)
    def inverted(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return fn(x, _INVERSE_TYPES[type], n, axis, _INVERSE_NORMS[norm])

    for many, one in zip(over_axes, (fn, inverse)):
        _along_each(many, one)


def _along_each(many: Any, one: Any) -> None:
    @definition(many)
    def each(x: Any, type: int = 2, *, axes: Any = None, norm: Any = None) -> Any:
        for axis in positions(axes, np.ndim(x)):
            x = one(x, type, None, axis, norm)
        return x


_real_transform(fft.dct, fft.idct, (fft.dctn, fft.idctn), {1: [0, -1], 3: [0]})
_real_transform(fft.dst, fft.idst, (fft.dstn, fft.idstn), {3: [-1]})
