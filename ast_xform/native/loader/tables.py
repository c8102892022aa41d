"""What guards ask of arrays, as a table for `machine/checks` to run through."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

ROW = "argument field index mask least span other other_index".split()  # noqa: SIM905
# Words of any object, of an ndarray and of a dtype.
_FIELDS = object.__basicsize__ // 8
_CLASS = _FIELDS - 1
DATA, _RANK, SHAPE, _DTYPE, _FLAGS = (_FIELDS + field for field in (0, 1, 2, 5, 6))
_SCALAR_CLASS, _CHARACTERS = _FIELDS, _FIELDS + 1
_FLAG_BITS = {"c_contiguous": 0x1, "aligned": 0x100}
_ALL, _NONE = 2**64 - 1, 2**64 - 1


class Table(bytes):
    """A row takes word `field` of an argument, or word `index` of what that points to, under
    `mask`. It subtracts an extent of the `other` argument, and then `least`. What is left must be
    at most `span`, without sign.

    A fact is a method's name, the position of an argument, and the method's other operands.
    """

    facts: Sequence[tuple[Any, ...]]

    def __new__(cls, facts: Sequence[tuple[Any, ...]]) -> Table:
        rows = [row for name, *operands in facts for row in getattr(cls, f"_{name}")(*operands)]
        table = super().__new__(cls, b"".join(struct.pack(f"{len(ROW)}Q", *row) for row in rows))
        table.facts = facts
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.facts,)  # the rows hold addresses

    @staticmethod
    def _array(argument: int) -> list[tuple[int, ...]]:
        return [(argument, _CLASS, _NONE, _ALL, id(np.ndarray), 0, _NONE, 0)]

    @staticmethod
    def _dtype(argument: int, scalar_class: type) -> list[tuple[int, ...]]:
        swapped = ord(">") << 16  # the third character is the byte order
        return [
            (argument, _DTYPE, _SCALAR_CLASS, _ALL, id(scalar_class), 0, _NONE, 0),
            (argument, _DTYPE, _CHARACTERS, 0xFF0000, swapped + 1, _ALL - 1, _NONE, 0),
        ]

    @staticmethod
    def _rank(argument: int, rank: int) -> list[tuple[int, ...]]:
        return [(argument, _RANK, _NONE, 2**32 - 1, rank, 0, _NONE, 0)]

    @staticmethod
    def _flag(argument: int, flag: str, is_set: bool) -> list[tuple[int, ...]]:
        bit = _FLAG_BITS[flag]
        return [(argument, _FLAGS, _NONE, bit, bit * is_set, 0, _NONE, 0)]

    @staticmethod
    def _extent(argument: int, axis: int, least: int, is_exact: bool) -> list[tuple[int, ...]]:
        return [(argument, SHAPE, axis, _ALL, least, 0 if is_exact else 2**63 - 1, _NONE, 0)]

    @staticmethod
    def _same(argument: int, axis: int, other: int, other_axis: int) -> list[tuple[int, ...]]:
        return [(argument, SHAPE, axis, _ALL, 0, 0, other, other_axis)]
