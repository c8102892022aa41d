"""Putting together what a kernel returns."""

from __future__ import annotations

from typing import Any

import numpy as np

CLASSES: tuple[type, ...] = (
    *(bool, int, float, complex),
    *dict.fromkeys(np.dtype(code).type for code in "?bhilqBHILQefdgFDG"),
)


def same_array(birth: int, births: tuple[int, ...], arrays: tuple[Any, ...]) -> Any:
    """The first of the arrays that has this birth."""
    return arrays[births.index(birth)]


def as_list(array: Any, tags: Any, is_python: bool) -> list[Any]:
    """The numbers in nested lists. Each has the class of its tag, if there are tags."""
    if tags is None and is_python:
        return list(array.tolist())
    if array.ndim > 1:
        return [
            as_list(row, tags if tags is None else tags[k], False) for k, row in enumerate(array)
        ]
    if tags is None:
        return list(array)
    pairs = zip(array.tolist(), map(CLASSES.__getitem__, tags.tolist()), strict=True)
    return [
        cls(x if issubclass(cls, (complex, np.complexfloating)) else x.real) for x, cls in pairs
    ]


def as_arrays(rows: Any) -> list[Any]:
    return [row.copy() for row in rows]


def as_tuples(form: Any, *columns: list[Any]) -> list[tuple[Any, ...]]:
    rows = zip(*columns, strict=True)
    return list(rows if form is tuple else map(form._make, rows))


def with_lists_changed(result: Any, *changes: tuple[list[Any], list[Any]]) -> Any:
    for given, items in changes:
        given[:] = items
    return result


def code_points(text: str) -> Any:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def as_dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))
