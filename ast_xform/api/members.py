"""`vmap` as a Python loop, which takes any function, and which every other way must equal."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ast_xform.api.problems import describe
from ast_xform.core.axes import Axes, Layout, MismatchError, map_axes
from ast_xform.dispatch.boxes import NUMBERS, bare, call
from ast_xform.dispatch.trees import children, leaves, map_leaves, with_children
from ast_xform.errors import BatchError
from ast_xform.frontend.origins import caller_origin
from ast_xform.runtime.devices import device_twin, is_on_device, to_host

_LAYOUT = Layout(children, with_children)
_NUMERIC = (np.ndarray, *NUMBERS)


def _refusal(cause: str, advice: str = "") -> BatchError:
    return BatchError(cause, caller_origin(), advice)


def _mapped(axes: Axes, tree: Any, change: Callable[[Any, Any], Any], name: str) -> Any:
    try:
        return map_axes(axes, tree, change, _LAYOUT)
    except MismatchError as error:
        count, value = error.args
        is_whole = value is tree and name == "in_axes"
        found = f"{len(value)} positional arguments" if is_whole else describe(value)
        raise _refusal(f"{name} has {count} entries for {found}") from None


def _check_axis(axis: int, rank: int, what: str, advice: str = "") -> None:
    if not -rank <= axis < rank:
        raise _refusal(f"{what} has no axis {axis}", advice)


class _Rows:
    """A batched array, with the members along its first axis."""

    def __init__(self, array: Any, axis: int) -> None:
        seen = bare(array)
        advice = (
            "Pass an array; or to share a value among the members, give it None in in_axes or "
            "pass it by keyword."
        )
        if not isinstance(seen, np.ndarray) and type(seen) not in NUMBERS and np.ndim(seen):
            array = seen = np.asarray(seen)
        _check_axis(axis, np.ndim(seen), f"a batched argument is {describe(seen)}, which", advice)
        self.count = seen.shape[axis]
        self.array = call(np.moveaxis, array, axis, 0) if axis else array


def in_turn(fn: Any, axes: tuple[Axes, Axes], args: Any, kwargs: dict[str, Any]) -> Any:
    if any(map(is_on_device, leaves((args, kwargs)))):
        results = in_turn(fn, axes, *map_leaves(to_host, (args, kwargs)))
        return map_leaves(lambda x: x if x is None else device_twin(np.asarray)(x), results)
    (in_axes, out_axes), batched = axes, []

    def rows(leaf: Any, axis: int | None) -> Any:
        is_numeric = isinstance(bare(leaf), (*_NUMERIC, range)) or hasattr(leaf, "__array__")
        if axis is None or not is_numeric:
            return leaf
        batched.append(_Rows(leaf, axis))
        return batched[-1]

    def member(leaf: Any, axis: int | None, k: int) -> Any:
        return call(op.getitem, leaf.array, k) if isinstance(leaf, _Rows) else leaf

    args = _mapped(in_axes, args, rows, "in_axes")
    kwargs = {
        key: rows(value, 0) if getattr(bare(value), "ndim", 0) else value
        for key, value in kwargs.items()
    }
    count, results = _common_count(batched), []
    for k in range(count):
        own = map_axes(in_axes, args, functools.partial(member, k=k), _LAYOUT)
        named = {key: member(value, 0, k) for key, value in kwargs.items()}
        try:
            result = call(fn, *own, **named)
        except Exception as error:
            error.add_note(f"in member {k} of the batch")
            raise
        results.append(map_leaves(_kept, result))
    return _stacked(results, out_axes) if results else np.empty(0)


def _kept(leaf: Any) -> Any:
    """A later member may write to the array that this one returned."""
    return call(np.copy, leaf) if type(leaf) is np.ndarray else leaf


def _common_count(batched: Sequence[_Rows]) -> int:
    counts = list(dict.fromkeys(rows.count for rows in batched))
    if not counts:
        raise _refusal("no argument is batched", "At least one array needs an axis in in_axes.")
    if len(counts) > 1:
        raise _refusal(f"the batched arguments differ in length: {', '.join(map(str, counts))}")
    return int(counts[0])


def _stacked(results: Sequence[Any], out_axes: Axes) -> Any:
    outline = map_leaves(_shape, results[0])
    table: list[list[Any]] = []
    for k, result in enumerate(results):
        if (own := map_leaves(_shape, result)) != outline:
            raise _refusal(
                f"the results differ in shape: member 0 gives {outline} and member {k} gives {own}",
                "Pad them to one shape.",
            )
        table.append([])
        _mapped(out_axes, result, lambda leaf, axis: table[-1].append(leaf), "out_axes")
    columns = zip(*table, strict=True)
    return map_axes(out_axes, results[0], lambda _, axis: _column(next(columns), axis), _LAYOUT)


def _shape(leaf: Any) -> Any:
    return None if leaf is None else getattr(bare(leaf), "shape", ())


def _column(values: Sequence[Any], axis: int | None) -> Any:
    if values[0] is None:
        return None
    if axis is None:
        first, *rest = (map_leaves(lambda x: np.asarray(bare(x)).tobytes(), x) for x in values)
        if any(other != first for other in rest):
            raise _refusal("a result differs between members, but its out_axes is None")
        return values[0]
    _check_axis(axis, len(_shape(values[0])) + 1, "the batch of a result")
    stacked = call(np.array, list(values))
    return call(np.moveaxis, stacked, 0, axis) if axis else stacked
