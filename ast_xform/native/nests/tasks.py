"""Work that has been asked for and not yet written as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ast_xform.native.code import Code, Int
from ast_xform.native.machine.tiles import ADDS, SKIPS_ZEROS
from ast_xform.native.nests.arrays import Buffer, Index, Linear, Node, Source, View
from ast_xform.native.nests.small_products import fits_registers, multiply_rows

_MOST_UNROLLED_EXTENT, _MOST_UNROLLED = 4, 16


def is_unrolled(extent: Int) -> bool:
    return isinstance(extent, int) and 0 < extent <= _MOST_UNROLLED_EXTENT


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
    support: Linear | None = None  # for a sum: it may skip the elements where this is negative
    starts: Node | None = None  # a reduction's result, which is filled just in time

    @property
    def scatters_rows(self) -> bool:
        """Whether the position in the target moves along the last axis as a view's would."""
        last = len(self.shape) - 1
        return all(axis.along != last for view in self.indices for axis in view.axes)

    def loop_axes(self, code: Code) -> list[int]:
        """The axes that become loops. Short ones are unrolled."""
        axes: list[int] = []
        unrolled = 1
        in_order = self.scatters and not self.combiner and len(self.shape) > 1
        for k in reversed(range(len(self.shape))):
            n = code.canonical(self.shape[k])
            if is_unrolled(n) and int(n) * unrolled <= _MOST_UNROLLED and not (in_order and axes):
                unrolled *= int(n)
            else:
                axes.append(k)
        return axes[::-1]


@dataclass(eq=False)
class Action:
    """Work without loops, such as scalar arithmetic on a pending sum."""

    write: Callable[[], None]
    reads: Sequence[View | str] = ()
    writes: Sequence[Buffer] = ()


class Rows(NamedTuple):
    """The range to which one of a task's loops is held."""

    loop: int
    start: Int
    stop: Int


@dataclass(eq=False)
class Product:
    """`c = a @ b`, for stacks of matrices in memory. Its loops run over `(*batch, m, n, k)`."""

    a: View
    b: View
    c: View
    adds: bool = False  # it is `c += a @ b`
    skips_zeros: bool = False  # it may leave out zero terms, even if the other factor is NaN
    combiner = SUM

    @property
    def shape(self) -> tuple[Int, ...]:
        return (*self.c.shape, self.a.shape[-1])

    @property
    def is_batched(self) -> bool:
        return any(extent != 1 for extent in self.c.shape[:-2])

    @property
    def has_vector(self) -> bool:
        return 1 in self.c.shape[-2:]

    def operands(self) -> list[tuple[View, list[int]]]:
        """Each operand, with the loop that runs along each of its axes."""
        *batch, m, n, k = range(len(self.shape))
        return [(self.a, [*batch, m, k]), (self.b, [*batch, k, n]), (self.c, [*batch, m, n])]

    def row_loops(self, code: Code) -> list[int]:
        """The loops that may be divided, the best first."""
        *batch, m, n, k = range(len(self.shape))
        if self.is_batched:
            return batch
        if not self.has_vector:
            return [m, k, n]
        matrix, loops = self.operands()[self.shape[n] != 1]
        is_by_columns = matrix.layout(code)[1][-2] == 1
        return loops[-2:][:: -1 if is_by_columns else 1]

    def _continues_rows(self, code: Code, loop: int, height: Int) -> bool:
        """Whether the matrices along a loop share `b`, and are the parts of one tall matrix."""
        a, b, c = (view.layout(code)[1] for view in (self.a, self.b, self.c))
        return b[loop] == 0 and all(
            steps[-2] != 0 and steps[loop] == code.multiply(height, steps[-2]) for steps in (a, c)
        )

    def write(self, code: Code, rows: Rows | None = None) -> None:
        starts: list[Int] = [0] * len(self.shape)
        sizes = list(map(code.canonical, self.shape))
        if rows:
            starts[rows.loop], sizes[rows.loop] = rows.start, code.subtract(rows.stop, rows.start)
        batch = list(range(len(sizes) - 3))
        while batch and self._continues_rows(code, batch[-1], sizes[-3]):
            sizes[-3] = code.multiply(sizes[batch.pop()], sizes[-3])
        with ExitStack() as stack:
            for loop, size in zip(batch, sizes):
                stack.enter_context(code.block(f"for {(i := code.fresh('i'))} in range({size}):"))
                starts[loop] = code.add(starts[loop], i)
            words = sizes[-3:]
            for view, loops in self.operands():
                corner = view.fixed(code, dict(enumerate(starts[loop] for loop in loops)))
                words += [corner.pointer(code), *view.layout(code)[1][-2:]]
            is_partial = bool(rows and rows.loop == len(sizes) - 1)  # then `c` is a private copy
            if fits_registers(*sizes[-2:]):
                multiply_rows(code, words, adds=self.adds or is_partial)
                return
            mode = ADDS * (self.adds or is_partial) + SKIPS_ZEROS * self.skips_zeros
            arguments = ", ".join(map(str, [*words[:-2], words[-2] or sizes[-2], mode]))
            if code.is_in_part:
                code.line(f"if not matmul_here({arguments}): return None")
            else:
                code.spend(f"{' * '.join(map(str, sizes[-3:]))} >> 18")
                code.line(f"matmul(work, {arguments})")


Task = Sweep | Action | Product


def defining(node: Node) -> Sweep:
    return Sweep(node.shape, View.of(node), View.of(node), defines=node)


def in_memory(source: Source) -> None:
    """Have a source stored before its first use."""
    if isinstance(source, Node):
        source.stored = True
