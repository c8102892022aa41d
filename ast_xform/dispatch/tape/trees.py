"""Structures of values: tuples, lists, dicts, named tuples and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ast_xform.dispatch.tape.boxes import ATOMS, Box, bare

_LEAVES = ATOMS | {np.ndarray, Box}


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf can be given a derivative. Integers count, as float64."""
    seen = bare(leaf)
    if type(seen) is float:
        return True
    if isinstance(seen, (np.ndarray, np.generic)):
        return seen.dtype.kind in "iufc"
    return isinstance(seen, (int, float, complex)) and not isinstance(seen, bool)


def children(tree: Any) -> dict[Any, Any] | None:
    """The parts of a structure by key, or None for a leaf."""
    kind = type(tree)
    if kind in _LEAVES:
        return None
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None


def leaves(tree: Any) -> list[Any]:
    if type(tree) in _LEAVES or (parts := children(tree)) is None:
        return [tree]
    found = []
    for part in parts.values():
        found += leaves(part)
    return found


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    """A structure of the same types. No constructor of the user's runs, nor its checks."""
    if type(tree) is tuple:
        return tuple([fn(part) if type(part) in _LEAVES else map_leaves(fn, part) for part in tree])
    if type(tree) in _LEAVES or (parts := children(tree)) is None:
        return fn(tree)
    return with_children(tree, [map_leaves(fn, part) for part in parts.values()])


def with_children(tree: Any, items: Sequence[Any]) -> Any:
    if isinstance(tree, tuple):
        return remake_tuple(tree, items)
    if type(tree) is list:
        return list(items)
    new = copy.copy(tree)
    for key, item in zip(children(tree) or (), items):
        if isinstance(tree, (dict, list)):
            new[key] = item
        else:
            object.__setattr__(new, key, item)
    return new


def remake_tuple(like: tuple[Any, ...], items: Iterable[Any]) -> Any:
    if type(like) is tuple:
        return tuple(items)
    new = tuple.__new__(type(like), items)
    getattr(new, "__dict__", {}).update(getattr(like, "__dict__", {}))
    return new


def with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    return map_leaves(functools.partial(next, iter(values)), tree)
