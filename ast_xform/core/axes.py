"""The `in_axes` and `out_axes` of `vmap`, and the structures that they describe."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

# An axis for all of a value, None for none of it, or the key and the axes of each of its parts.
Axes: TypeAlias = int | tuple[tuple[Any, "Axes"], ...] | None


class Layout(NamedTuple):
    """How to take structures apart and put them together."""

    children: Callable[[Any], dict[Any, Any] | None]
    with_children: Callable[[Any, Sequence[Any]], Any]


class MismatchError(Exception):
    """The axes do not have the structure of the value."""


def batched_arguments(axes: Axes, args: Sequence[Any]) -> list[Any]:
    """The positional arguments that have one axis as a whole."""
    given = dict(axes) if isinstance(axes, tuple) else dict.fromkeys(range(len(args)), axes)
    return [arg for k, arg in enumerate(args) if isinstance(given.get(k), int)]


def map_axes(axes: Axes, tree: Any, change: Callable[[Any, Any], Any], layout: Layout) -> Any:
    """`change(leaf, axis)` in place of each leaf. A part with no axis counts as one leaf."""
    parts = None if axes is None else layout.children(tree)
    if isinstance(axes, tuple):
        if parts is None or parts.keys() != (given := dict(axes)).keys():
            raise MismatchError(dict(axes), tree)
    elif parts is None:
        return change(tree, axes)
    else:
        given = dict.fromkeys(parts, axes)
    new = [map_axes(given[key], part, change, layout) for key, part in parts.items()]
    return tree if all(map(op.is_, new, parts.values())) else layout.with_children(tree, new)
