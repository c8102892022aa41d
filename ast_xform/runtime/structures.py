"""Rebuilding the user's structures around results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def instance(kind: Any, /, **fields: Any) -> Any:
    """An object with those attributes. No constructor of the user's runs, nor its checks."""
    made = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


class Recording:
    """The tape of a split derivative. `backward(tape, *seeds)` takes a seed for each leaf."""

    def __init__(self, backward: Callable[..., Any], tape: Any, value: Any) -> None:
        self.backward, self.tape, self.value = backward, tape, value
