"""`vmap` as a Python loop, which takes any function, and which every other way must equal."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable, Sequence
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.scopes import own_nodes
from ast_xform.api.problems import describe
from ast_xform.core.axes import Axes, Layout, MismatchError, batched_arguments, map_axes
from ast_xform.core.transforms import Transform
from ast_xform.dispatch.tape.boxes import NUMBERS, bare, call
from ast_xform.dispatch.tape.trees import children, leaves, map_leaves, with_children
from ast_xform.errors import BatchError, Error
from ast_xform.frontend.origins import caller_origin
from ast_xform.frontend.source import parse_function
from ast_xform.runtime.devices import device_twin, is_on_device, to_host

_LAYOUT = Layout(children, with_children)


def _refusal(cause: str, advice: str = "") -> BatchError:
    return BatchError(cause, caller_origin(), advice)


def _mapped(axes: Axes, tree: Any, change: Callable[[Any, Any], Any], name: str) -> Any:
    try:
        return map_axes(axes, tree, change, _LAYOUT)
    except MismatchError as error:
        given, value = error.args
        found, advice, parts = describe(value), "", children(value)
        if value is tree and name == "in_axes":
            found = f"{len(value)} positional argument{'s' * (len(value) != 1)}"
            advice = "Give a tuple with an entry for each argument that is passed by position."
        elif parts is not None and len(parts) == len(given):
            raise _refusal(f"{name} has the keys {[*given]} where there are {[*parts]}") from None
        entries = "1 entry" if len(given) == 1 else f"{len(given)} entries"
        raise _refusal(f"{name} has {entries} for {found}", advice) from None


def _check_axis(axis: int, rank: int, what: str, advice: str = "") -> None:
    if not -rank <= axis < rank:
        raise _refusal(f"{what} has no axis {axis}", advice)


def _is_array(leaf: Any) -> bool:
    seen = bare(leaf)
    return isinstance(seen, range) or (hasattr(seen, "__array__") and not np.isscalar(seen))


def _check_lists(args: Sequence[Any]) -> None:
    for arg in args:
        if type(arg) is list and leaves(arg) and not any(map(_is_array, leaves(arg))):
            raise _refusal(
                f"a batched argument is {describe(arg)}, with no array among them",
                "A list is batched array by array. To make its items the members, pass np.array "
                "of it; to share it, give it None in in_axes.",
            )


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
        if axis is None or not (_is_array(leaf) or isinstance(bare(leaf), (*NUMBERS, np.generic))):
            return leaf
        batched.append(_Rows(leaf, axis))
        return batched[-1]

    def member(leaf: Any, axis: int | None, k: int) -> Any:
        return call(op.getitem, leaf.array, k) if isinstance(leaf, _Rows) else leaf

    _check_lists(batched_arguments(in_axes, args))
    args = _mapped(in_axes, args, rows, "in_axes")
    kwargs = {
        key: rows(value, 0) if getattr(bare(value), "ndim", 0) else value
        for key, value in kwargs.items()
    }
    named_rows = [key for key, value in kwargs.items() if isinstance(value, _Rows)]
    count, results = _common_count(batched, named_rows), []
    for k in range(count):
        own = map_axes(in_axes, args, functools.partial(member, k=k), _LAYOUT)
        named = {key: member(value, 0, k) for key, value in kwargs.items()}
        try:
            result = call(fn, *own, **named)
        except Exception as error:
            error.add_note(f"in member {k} of the batch")
            raise
        results.append(map_leaves(_kept, result))
    return _stacked(results, out_axes) if results else _empty_results(fn)


def _empty_results(fn: Any) -> Any:
    """No member shows what the results are like, so they take the form of a `return`."""
    if isinstance(fn, Transform):
        request, empty = fn.request, functools.partial(np.empty, 0)
        if request.kind != "grad":
            return _empty_results(fn.fn) if request.kind in ("call", "vmap") else empty()
        gradient = tuple(empty() for _ in request.wrt) if type(request.wrt) is tuple else empty()
        if request.preserve_result:
            return _empty_results(fn.fn), gradient
        return (gradient, empty()) if request.has_aux else gradient
    try:
        body = parse_function(getattr(fn, "__func__", fn)).body
    except Error:
        return np.empty(0)
    returned = [node.value for node in own_nodes(body) if isinstance(node, gast.Return)]
    forms = [_empty_form(value) for value in returned]
    return next((form for form in forms if children(form) is not None), np.empty(0))


def _empty_form(node: Any) -> Any:
    match node:
        case gast.Tuple(elts=items):
            return tuple(map(_empty_form, items))
        case gast.List(elts=items):
            return list(map(_empty_form, items))
        case gast.Dict(keys=keys) if all(isinstance(key, gast.Constant) for key in keys):
            return {key.value: _empty_form(value) for key, value in zip(keys, node.values)}
    return np.empty(0)


def _kept(leaf: Any) -> Any:
    """A later member may write to the array that this one returned."""
    return call(np.copy, leaf) if type(leaf) is np.ndarray else leaf


def _common_count(batched: Sequence[_Rows], keywords: Sequence[str]) -> int:
    counts = list(dict.fromkeys(rows.count for rows in batched))
    if not counts:
        raise _refusal("no argument is batched", "At least one array needs an axis in in_axes.")
    if len(counts) > 1:
        advice = "To share an array among the members, give it None in in_axes."
        if keywords:
            advice += f" Pass it by position: keywords ({', '.join(keywords)}) are always batched."
        lengths = ", ".join(map(str, counts))
        raise _refusal(f"the batched arguments differ in length: {lengths}", advice)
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


def _common_dtype(values: Sequence[Any]) -> Any:
    """Python's numbers take the precision of NumPy's floats beside them, as in compiled code."""
    kinds = {type(value): value for value in values}
    has_floats = any(issubclass(kind, np.inexact) for kind in kinds)
    is_plain = all(issubclass(kind, (np.generic, int, float, complex)) for kind in kinds)
    return np.result_type(*kinds.values()) if has_floats and is_plain and len(kinds) > 1 else None


def _column(values: Sequence[Any], axis: int | None) -> Any:
    if values[0] is None:
        return None
    if axis is None:
        first, *rest = (map_leaves(lambda x: np.asarray(bare(x)).tobytes(), x) for x in values)
        if any(other != first for other in rest):
            raise _refusal("a result differs between members, but its out_axes is None")
        return values[0]
    _check_axis(axis, len(_shape(values[0])) + 1, "the batch of a result")
    stacked = call(np.array, list(values), _common_dtype(list(map(bare, values))))
    return call(np.moveaxis, stacked, 0, axis) if axis else stacked
