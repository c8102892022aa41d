"""Sizes, such as `norm(x)`, which have a kink at zero although their squares are smooth.

The chain rule gives such a square the right slope at zero and no curvature. So a derivative of the
second order or above follows each size through the multiples that are made of it, and takes a
product of two of those from the smooth square.
"""

from __future__ import annotations

import math
import operator as op
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ast_xform.core.records import Record
from ast_xform.runtime.arithmetic import at_zeros

_PRODUCTS = (op.mul, np.multiply)
_POWERS = (op.pow, np.power, math.pow)
_SCALINGS = (op.truediv, np.divide, op.neg, np.negative, float)  # linear in the first argument


class _Multiple(NamedTuple):
    """`value == factor * sqrt(square)`, until something writes to `value`."""

    value: Any
    factor: Any
    square: Any
    version: Any


class Sizes:
    """`call(fn, *args)` makes a call, and `version(value)` changes when an array is written."""

    def __init__(self, call: Callable[..., Any], version: Callable[[Any], Any]) -> None:
        self._call, self._version = call, version
        self._known: dict[int, _Multiple] = {}

    def _multiple(self, value: Any) -> _Multiple | None:
        found = self._known.get(id(value))
        return found if found and found.version == self._version(value) else None

    def _note(self, value: Any, factor: Any, square: Any) -> None:
        self._known[id(value)] = _Multiple(value, factor, square, self._version(value))

    def follow(self, record: Record, args: Sequence[Any], kwargs: Mapping[str, Any], y: Any) -> Any:
        """What should stand for `y`, the real result of a call that has just been made."""
        fn, call = record.fn, self._call
        if record.squared:
            if record.signature is None or record.bind(args, kwargs):
                self._note(y, 1.0, call(record.squared, *args, **kwargs))
            return y
        if kwargs or not self._known or not 0 < len(args) <= 2:
            return y
        is_two = type(args[-1]) in (int, float) and args[-1] == 2
        if fn is np.square or (fn in _POWERS and is_two):
            fn, args = op.mul, (args[0], args[0])
        if fn in _PRODUCTS and not self._multiple(args[0]):
            args = args[::-1]
        if not (first := self._multiple(args[0])):
            return y
        if fn in _PRODUCTS and (second := self._multiple(args[1])):
            if second.square is not first.square:
                return y
            factor = call(op.mul, first.factor, second.factor)
            return call(at_zeros, y, call(op.mul, factor, first.square))
        if fn in _PRODUCTS or fn in _SCALINGS:
            self._note(y, call(fn, first.factor, *args[1:]), first.square)
        return y
