"""`vmap`: a function of one example, over a batch of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ast_xform.api.signatures import Compiled
from ast_xform.api.transformed import Transformed
from ast_xform.core.axes import Axes
from ast_xform.core.transforms import Request
from ast_xform.dispatch.tape.trees import children
from ast_xform.errors import BatchError
from ast_xform.frontend.origins import caller_origin


class Batched(Transformed):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.api.members import in_turn

        return in_turn(self.fn, self.request.axes, args, kwargs)


def _frozen(axes: Any, name: str) -> Axes:
    if (parts := children(axes)) is not None:
        return tuple((key, _frozen(part, name)) for key, part in parts.items())
    if axes is None or (isinstance(axes, (int, np.integer)) and not isinstance(axes, bool)):
        return None if axes is None else int(axes)
    advice = "Give an integer or None, or a tuple, list or dict of them."
    raise BatchError(f"{name} holds {axes!r}", caller_origin(), advice)


@overload
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Compiled[..., Any]: ...
@overload
def vmap(
    f: None = None, in_axes: Any = 0, out_axes: Any = 0
) -> Callable[[Callable[..., Any]], Compiled[..., Any]]: ...
def vmap(f: Callable[..., Any] | None = None, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """`f` over a batch, with each member taking its own branches, loop counts and recursion.

    `in_axes` gives the axis along which the members lie: one for all positional arguments, or one
    for each, with None for an argument that they share. `out_axes` places them in the result.
    """
    if f is None:
        return functools.partial(vmap, in_axes=in_axes, out_axes=out_axes)
    if not callable(f):
        advice = "As a decorator, give the options by keyword: @ax.vmap(in_axes=(0, None))."
        raise BatchError(
            f"only a function can be batched, not {type(f).__name__}", caller_origin(), advice
        )
    axes = _frozen(in_axes, "in_axes"), _frozen(out_axes, "out_axes")
    return Batched(f, Request("vmap", axes=axes))
