"""Rebuilding the user's structures around results."""

from __future__ import annotations

from typing import Any


def instance(kind: Any, /, **fields: Any) -> Any:
    """An object with those attributes. No constructor of the user's runs, nor its checks."""
    made = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made
