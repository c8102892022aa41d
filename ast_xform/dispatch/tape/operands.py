"""The arguments of an operation, sorted into values and the places of their derivatives."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from ast_xform.dispatch.tape.boxes import ATOMS, Box
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.trees import remake_tuple


class Operands:
    """Values without one level's boxes, and for each its place, None, or a list of those."""

    __slots__ = ("active", "level", "loss", "others", "places", "values")

    def __init__(self, level: Level, values: Any) -> None:
        self.level, self.active = level, False
        self.loss: Loss | None = None
        self.others: list[Any] = []  # objects that are not numbers, arrays or lists of those
        self.values, self.places = self._split(values)

    def _split(self, items: Any) -> tuple[list[Any], list[Any]]:
        values, places = [], []
        for value in items:
            kind: Any = type(value)
            place: Any = None
            if kind is Box:
                if value.level is self.level:
                    value, place = value.value, value.place
            elif kind is np.ndarray:
                place = self.level.place_of(value)
                if value.dtype.hasobject:
                    self.others.append(value)
            elif kind in ATOMS or (kind is type and value in ATOMS) or is_plain_slice(value):
                pass
            elif kind is list or issubclass(kind, tuple):
                if not ATOMS.issuperset(map(type, value)):
                    inner, found = self._split(value)
                    if any(item is not None for item in found):
                        value, place = inner if kind is list else remake_tuple(value, inner), found
            else:
                self.others.append(value)
            if place is not None:
                self.active = True
                if type(place) is Loss:
                    self.loss = place
            values.append(value)
            places.append(place)
        return values, places


def is_plain_slice(value: Any) -> bool:
    return type(value) is slice and Box not in map(type, (value.start, value.stop, value.step))


def python_method(value: Any, name: str) -> Any:
    """The special method that the value's class defines in Python, if it does."""
    method = getattr(type(value), name, None)
    return method if type(method) is types.FunctionType and type(value) is not Box else None
