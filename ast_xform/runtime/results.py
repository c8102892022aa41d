"""Putting together what a kernel returns."""

from __future__ import annotations

from typing import Any


def same_array(birth: int, births: tuple[int, ...], arrays: tuple[Any, ...]) -> Any:
    """The first of the arrays that has this birth."""
    return arrays[births.index(birth)]
