"""Work that has been asked for and not yet written as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ast_xform.native.arrays import Buffer, Index, Node, Source, View
from ast_xform.native.code import Code, Int

_MOST_UNROLLED_EXTENT, _MOST_UNROLLED = 4, 16


class Combiner(NamedTuple):
    """How a value joins what is already in its place."""

    text: str
    across_lanes: str
    neutral: Callable[[np.dtype[Any]], Any]


def _bound(sign: int) -> Callable[[np.dtype[Any]], Any]:
    def bound(dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "f":
            return sign * np.inf
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min

    return bound


SUM = Combiner("{} + {}", "reduce_add", lambda dtype: 0)
COMBINERS = {
    np.sum: SUM,
    np.max: Combiner("maximum({}, {})", "reduce_max", _bound(-1)),
    np.min: Combiner("minimum({}, {})", "reduce_min", _bound(1)),
    np.any: Combiner("{} | {}", "reduce_any", lambda dtype: False),
    np.all: Combiner("{} & {}", "reduce_all", lambda dtype: True),
}


@dataclass(eq=False)
class Sweep:
    """For each element of `shape`: evaluate `value`, and put it in `target`.

    The target is a view, the name of a scalar, or None where evaluating is itself the point.
    """

    shape: tuple[Int, ...]
    value: View
    target: View | str | None
    combiner: Combiner | None = None
    commutes: bool = False  # it may be reordered with others that add to the same memory
    defines: Node | None = None
    scatters: Callable[[Any, Index], Index] | None = None  # gives the position in `target`
    indices: Sequence[View] = ()  # what `scatters` reads

    def loop_axes(self, code: Code) -> list[int]:
        """The axes that become loops. Short ones are unrolled."""
        axes, unrolled = [], 1
        in_order = self.scatters and not self.combiner and len(self.shape) > 1
        for k in reversed(range(len(self.shape))):
            n = code.canonical(self.shape[k])
            if isinstance(n, int) and 0 < n <= _MOST_UNROLLED_EXTENT:
                if unrolled * n <= _MOST_UNROLLED and not (in_order and axes):
                    unrolled *= n
                    continue
            axes.append(k)
        return axes[::-1]


@dataclass(eq=False)
class Action:
    """Anything that is not a loop of ours: a BLAS call, or scalar arithmetic on a pending sum."""

    write: Callable[[], None]
    reads: Sequence[View | str] = ()
    writes: Sequence[Buffer] = ()


Task = Sweep | Action


def defining(node: Node) -> Sweep:
    return Sweep(node.shape, View.of(node), View.of(node), defines=node)


def in_memory(source: Source) -> None:
    """Have a source stored before its first use."""
    if isinstance(source, Node):
        source.stored = True
