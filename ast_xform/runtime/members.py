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
    """A stack for each member: the tape of a statement that only some of them reach."""

    def __init__(self, count: int) -> None:
        self.depths = np.zeros(count, np.intp)
        self.levels: Any = None

    def push(self, members: Any, values: Any) -> None:
        depths = self.depths[members]
        if self.levels is None:
            self.levels = np.empty((1, len(self.depths), *values.shape[1:]), values.dtype)
        if values.shape[1:] != self.levels.shape[2:]:
            raise ArithmeticError("a saved array changes its shape")
        if depths.max(initial=0) == len(self.levels):
            self.levels = np.concatenate([self.levels, np.empty_like(self.levels)])
        self.levels[depths, members] = values
        self.depths[members] = depths + 1

    def pop(self, members: Any, shape: tuple[Any, ...], dtype: Any) -> Any:
        """The shape, which may have None for an extent, serves when there are no members."""
        if len(members) == 0 and None in shape:
            raise ArithmeticError("there is no member to take a shape from")
        self.depths[members] = depths = self.depths[members] - 1
        return self.levels[depths, members] if len(members) else np.empty((0, *shape), dtype)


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
