"""Arrays while lowering: views of memory, or of a recipe for each element."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ast_xform.core.form import Var
from ast_xform.native.code import Code, Int

_clock = itertools.count()


@dataclass(eq=False)
class Buffer:
    """A piece of memory. One with `candidates` is whichever of those roots a variable holds."""

    pointer: str
    root: Var | None = None
    candidates: frozenset[Var] | None = None
    time: int = field(default_factory=lambda: next(_clock))
    on_tape: bool = False  # so it is written and read once, far from the cache
    apart: set[Buffer] = field(default_factory=set)  # those that never hold the same root as it

    def renew(self) -> None:
        self.time = next(_clock)

    def may_be(self, other: Buffer) -> bool:
        if self is other:
            return True
        if other in self.apart or self in other.apart:
            return False
        older, newer = (self, other) if self.time < other.time else (other, self)
        if newer.candidates is None:
            return False  # it was allocated apart from all that existed
        return older.root in newer.candidates or bool(
            newer.candidates & (older.candidates or set())
        )


@dataclass(eq=False)
class Source:
    """Elements in memory. Without `strides` they are in C order."""

    buffer: Buffer
    shape: tuple[Int, ...]
    dtype: np.dtype[Any]
    strides: tuple[Int, ...] | None = None
    offset: Int = 0
    is_turned: bool = False  # its last two axes have changed places in memory
    is_padded: bool = False  # a short vector, with spare memory up to a whole register

    def steps(self, code: Code) -> tuple[Int, ...]:
        if self.strides is not None:
            return self.strides
        steps = tuple(code.product(self.shape[k + 1 :]) for k in range(len(self.shape)))
        return (*steps[:-2], 1, self.shape[-2]) if self.is_turned else steps

    @property
    def is_lazy(self) -> bool:
        return False


class Position(NamedTuple):
    """An index in a loop: `base + step * lane + spread`, where `spread` names a vector."""

    base: Int
    step: Int = 0
    spread: str | None = None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.base, int) and not (self.step or self.spread)


Index: TypeAlias = tuple[Position, ...]


class Linear(NamedTuple):
    """A function of an index: the sum of a multiple of each of its positions, and a constant."""

    slopes: tuple[int, ...]
    shift: int = 0


@dataclass(eq=False)
class Node(Source):
    """An array whose elements are computed where they are read, unless it is `stored`."""

    compute: Callable[[Any, Index], str] = field(kw_only=True)  # takes a `body.Body`
    operands: Sequence[View | str] = field(kw_only=True, default=())  # read at the same index
    tables: Sequence[View] = field(kw_only=True, default=())  # read at computed indices
    cost: int = field(kw_only=True, default=1)
    positional: bool = field(kw_only=True, default=False)  # `compute` looks at the index itself
    factors: bool = field(kw_only=True, default=False)  # it is the product of its two operands
    dtypes: Sequence[np.dtype[Any]] = field(kw_only=True, default=())  # those it computes in
    clips: bool = field(kw_only=True, default=False)  # at its edges, it reads at other indices
    border: int = field(kw_only=True, default=0)  # how far from an edge it may be zero instead
    value: Linear | None = field(kw_only=True, default=None)  # what each element equals
    support: Linear | None = field(kw_only=True, default=None)  # it is zero where this is negative
    is_zero: bool = field(kw_only=True, default=False)
    is_blank: bool = field(kw_only=True, default=False)  # its elements may be anything
    may_turn: bool = field(kw_only=True, default=False)  # no variable relies on its layout
    updates: int = field(kw_only=True, default=0)  # how many writes its recipe holds
    stored: bool = False
    computed: bool = False  # the loop that stores it has been written

    @property
    def is_lazy(self) -> bool:
        return not self.stored


class Axis(NamedTuple):
    """A source's index is `step * i + offset`, where `i` runs along axis `along` of the view."""

    along: int | None
    step: Int = 1
    offset: Int = 0


@dataclass(frozen=True)
class View:
    source: Source
    shape: tuple[Int, ...]
    axes: tuple[Axis, ...]  # one for each axis of the source

    @staticmethod
    def of(source: Source) -> View:
        return View(source, source.shape, tuple(map(Axis, range(len(source.shape)))))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def seen(self, code: Code, shape: Sequence[Int], axes: Sequence[Axis]) -> View:
        """A view of this view: `axes` has an entry for each of this one's axes."""

        def composed(axis: Axis) -> Axis:
            if axis.along is None:
                return axis
            outer = axes[axis.along]
            offset = code.add(code.multiply(axis.step, outer.offset), axis.offset)
            step = 1 if outer.along is None else code.multiply(axis.step, outer.step)
            return Axis(outer.along, step, offset)

        return View(self.source, tuple(shape), tuple(map(composed, self.axes)))

    def fixed(self, code: Code, positions: dict[int, Int]) -> View:
        """The view without some axes, each held at a position."""
        kept = [k for k in range(len(self.shape)) if k not in positions]
        axes = [
            Axis(None, 1, positions[k]) if k in positions else Axis(kept.index(k))
            for k in range(len(self.shape))
        ]
        return self.seen(code, [self.shape[k] for k in kept], axes)

    def placed(self, code: Code, shape: Sequence[Int], places: Sequence[int]) -> View:
        """The view broadcast to a shape, with its axes at those places."""
        axes = []
        for extent, place in zip(self.shape, places, strict=True):
            if extent == 1:
                axes.append(Axis(None))
            elif code.may_stretch(extent, shape[place]):
                code.give_up_if(f"({extent} != 1) & ({extent} != {shape[place]})")
                axes.append(Axis(place, code.let(f"select({extent} == 1, 0, 1)")))
            else:
                code.require_equal(shape[place], extent)
                axes.append(Axis(place))
        return self.seen(code, shape, axes)

    def broadcast(self, code: Code, shape: Sequence[Int]) -> View:
        return self.placed(code, shape, range(len(shape) - len(self.shape), len(shape)))

    def layout(self, code: Code) -> tuple[Int, list[Int]]:
        """The offset of its first element in memory, and its strides."""
        offset: Int = self.source.offset
        strides: list[Int] = [0] * len(self.shape)
        for axis, stride in zip(self.axes, self.source.steps(code), strict=True):
            offset = code.add(offset, code.multiply(axis.offset, stride))
            if axis.along is not None:
                strides[axis.along] = code.add(
                    strides[axis.along], code.multiply(axis.step, stride)
                )
        return offset, strides

    def pointer(self, code: Code) -> str:
        offset, base = self.layout(code)[0], self.source.buffer.pointer
        return code.let(f"advance({base}, {offset})", "p") if offset else base

    def is_whole(self, code: Code) -> bool:
        extents = [tuple(map(code.canonical, shape)) for shape in (self.shape, self.source.shape)]
        return extents[0] == extents[1] and self.axes == View.of(self.source).axes
