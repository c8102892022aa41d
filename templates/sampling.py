"""Random draws that are a fixed draw, shifted and scaled. They use the stream as NumPy does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import definition

from .support import operand


def _standard(draw: Any, generator: Any, size: Any, a: Any, b: Any) -> Any:
    shape = np.broadcast_shapes(np.shape(a), np.shape(b))
    drawn = draw(generator, size=shape or None if size is None else size)
    if np.broadcast_shapes(shape, np.shape(drawn)) != np.shape(drawn):
        raise ValueError("the parameters do not broadcast to the size")
    return drawn


def _scaled(draw: Any, generator: Any, size: Any, loc: Any, scale: Any) -> Any:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return operand(loc) + operand(scale) * _standard(draw, generator, size, loc, scale)


def _located(draw: Any) -> None:
    @definition(draw)
    def located(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _scaled(draw, self, size, loc, scale)


def _define_draws(kind: Any) -> None:
    for draw in (kind.normal, kind.laplace, kind.logistic, kind.gumbel):
        _located(draw)

    @definition(kind.uniform)
    def uniform(self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = operand(low), operand(high)
        return low + (high - low) * _standard(kind.uniform, self, size, low, high)

    @definition(kind.exponential)
    def exponential(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _scaled(kind.exponential, self, size, 0.0, scale)

    @definition(kind.lognormal)
    def lognormal(self: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(_scaled(kind.normal, self, size, mean, sigma))


_define_draws(np.random.Generator)
_define_draws(np.random.RandomState)
