"""Tables of constants from outside, each of which one guard covers."""

from __future__ import annotations

import marshal
from typing import Any

from ast_xform.frontend.quoting import pinned

LONGEST_SEQUENCE, LONGEST_OF_NUMBERS, LARGEST_OPENED = 256, 12, 8
_LONGEST: dict[type, int] = {
    tuple: LONGEST_SEQUENCE,
    list: LONGEST_OF_NUMBERS,
    dict: LARGEST_OPENED,
}
_ATOMS = frozenset({type(None), bool, int, float, str})
_DEEPEST, _FEWEST_ITEMS = 4, 3
_VERSION = 2  # the last that writes equal values alike, whatever else refers to them


def containers_of(value: Any) -> list[Any] | None:
    """The tuples, lists and dicts that make up a table, or None if it holds anything else.

    A long list of numbers is data and a large dict is read by key, so neither is part of one.
    """
    found: list[Any] = []

    def fits(part: Any, depth: int) -> bool:
        kind = type(part)
        if kind in _ATOMS:
            return bool(part == part)
        if kind not in _LONGEST or len(part) > _LONGEST[kind] or depth > _DEEPEST:
            return False
        found.append(part)
        items = [*part, *part.values()] if kind is dict else part
        return all(fits(item, depth + 1) for item in items)

    return found if fits(value, 0) and sum(map(len, found)) >= _FEWEST_ITEMS else None


def table_guard(containers: list[Any]) -> tuple[str, dict[str, Any]]:
    """A test of `held`, and its parts. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0."""
    table = containers[0]
    if set(map(type, containers)) == {tuple}:
        return "held is table", {"table": pinned(table)}
    parts = {"dumps": marshal.dumps, "version": _VERSION, "image": marshal.dumps(table, _VERSION)}
    return "dumps(held, version) == image", parts
