"""The few operations that batched code needs and NumPy lacks.

An `ArithmeticError` from batched code means that the members must be run one at a time.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def repeated(value: Any, count: int, dtype: Any) -> Any:
    """A copy of the value for each member."""
    rows = np.empty((count, *np.shape(value)), dtype)
    rows[...] = value
    return rows


@np.errstate(divide="raise", over="raise", invalid="raise")
def strictly(ufunc: Any, *operands: Any) -> Any:
    """A ufunc that raises where `math`, or arithmetic on Python's numbers, would."""
    if ufunc in (np.divide, np.floor_divide, np.remainder) and not np.all(operands[1]):
        raise ZeroDivisionError("division by zero")  # NumPy lets infinity and NaN be divided
    return ufunc(*operands)


@np.errstate(all="ignore")
def exactly(ufunc: Any, a: Any, b: Any) -> Any:
    """A ufunc of integers that raises rather than wrap."""
    if not np.all(np.absolute(ufunc(a, b, dtype=np.float64)) < 2.0**62):
        raise OverflowError("an integer needs more than 64 bits")
    return ufunc(a, b)


def whole_numbers(x: Any) -> Any:
    """`int` of each element."""
    if not np.all(np.absolute(x) < 2.0**62):
        raise OverflowError("a number is too large for a 64-bit integer")
    return x.astype(np.int64)


def groups(keys: Any) -> tuple[Any, Any]:
    """The members in order of their keys, and the bounds of each run of equal keys."""
    order = np.argsort(keys, kind="stable")
    _, counts = np.unique(keys, return_counts=True)
    return order, np.concatenate([[0], np.cumsum(counts)])


def agreed(key: Any) -> Any:
    """A number that is the same for all the members of a group."""
    return key


def true_positions(mask: Any, count: int, axis: int) -> Any:
    """Where, along one axis, the `count` true elements of a mask are."""
    return np.nonzero(mask)[axis]


class Stacks:
    """A stack for each member: the tape of a statement that only some of them reach.

    The entries lie in one array, each linked to the one below it, so that a member with a deep
    stack costs the others no memory.
    """

    def __init__(self, count: int) -> None:
        self.tops, self.below = np.zeros(count, np.intp), np.zeros(0, np.intp)
        self.entries: Any = None
        self.end = self.held = 0

    def push(self, members: Any, values: Any) -> None:
        if self.entries is None:
            self.entries = values[:0]
        if values.shape[1:] != self.entries.shape[1:]:
            raise ArithmeticError("a saved array changes its shape")
        start = self.end if self.held else 0
        self.end, self.held = start + len(members), self.held + len(members)
        if self.end > len(self.below):
            self.below = _with_room(self.below[:start], 2 * self.end)
            self.entries = _with_room(self.entries[:start], 2 * self.end)
        if len(members):
            self.entries[start : self.end], self.below[start : self.end] = (
                values,
                self.tops[members],
            )
            self.tops[members] = np.arange(start, self.end)

    def pop(self, members: Any, shape: tuple[Any, ...], dtype: Any) -> Any:
        """The shape, which may have None for an extent, serves when there are no members."""
        if len(members) == 0:
            if None in shape:
                raise ArithmeticError("there is no member to take a shape from")
            return np.empty((0, *shape), dtype)
        places = self.tops[members]
        self.tops[members], self.held = self.below[places], self.held - len(members)
        return self.entries[places]


def _with_room(array: Any, length: int) -> Any:
    longer = np.empty((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def or_in_turn(together: Any, in_turn: Any, written: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call batched code. If it fails, undo its writes and run the members in turn.

    That raises the exception of the first member that has one, or else gives the right result.
    """
    backups = [(array, array.copy()) for array in written(*args, **kwargs)]
    try:
        return together(*args, **kwargs)
    except Exception as error:
        failure = error
    for array, backup in backups:
        array[...] = backup
    result = in_turn(*args, **kwargs)
    if not isinstance(failure, (ArithmeticError, RecursionError, Warning)):
        raise failure  # no member explains it
    return result
