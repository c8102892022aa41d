"""A copy for each chunk of a scalar or an array that threads add to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.native.code import Code, Int, literal
from ast_xform.native.machine import LANES
from ast_xform.native.nests.arrays import Buffer, Source
from ast_xform.native.nests.tasks import Combiner

_PADDING = 16  # elements, which keep the copies on cache lines of their own


@contextmanager
def moved(buffer: Buffer, pointer: str) -> Iterator[None]:
    original, buffer.pointer = buffer.pointer, pointer
    yield
    buffer.pointer = original


@dataclass
class Private:
    """A scalar has no `source`, and its buffer's pointer is its name."""

    code: Code
    buffer: Buffer
    source: Source | None
    combiner: Combiner
    dtype: np.dtype[Any]
    overwrites: bool = False  # the array holds nothing yet

    def allocate(self, chunks: str, scratch: Callable[[Int, np.dtype[Any]], str]) -> None:
        self.chunks, self.size = chunks, self.code.product(self.source.shape if self.source else ())
        self.spacing = self.code.let(f"({self.size} + {2 * _PADDING - 1}) & -{_PADDING}")
        self.copies = scratch(self.code.multiply(chunks, self.spacing), self.dtype)

    @contextmanager
    def _vectors(self) -> Iterator[tuple[str, str]]:
        i = self.code.fresh("i")
        with self.code.block(f"for {i} in range(0, {self.size}, {LANES}):"):
            yield i, self.code.assign(f"lanes({self.size} - {i})", "mask")

    @contextmanager
    def used_by(self, chunk: str) -> Iterator[None]:
        """What is written meanwhile adds to that chunk's copy."""
        code, source = self.code, self.source
        neutral = literal(self.combiner.neutral(self.dtype), self.dtype)
        own = code.assign(f"advance({self.copies}, {chunk} * {self.spacing})", "own")
        if source is None:
            code.line(f"{self.buffer.pointer} = {neutral}")
            yield
            code.line(f"{own}[0] = {self.buffer.pointer}")
            return
        with self._vectors() as (i, mask):
            code.line(f"store({own}, {i}, {neutral}, {mask})")
        shifted = code.assign(f"advance({own}, -{source.offset})") if source.offset else own
        with moved(self.buffer, shifted):
            yield

    def merge(self) -> None:
        """Combine the copies in order, into the array, or for a scalar into the first of them."""
        code, chunk, text = self.code, self.code.fresh("chunk"), self.combiner.text
        with self._vectors() as (i, mask):
            total = code.assign(f"load({self.copies}, {i}, {mask})", "total")
            with code.block(f"for {chunk} in range(1, {self.chunks}):"):
                term = f"load({self.copies}, {chunk} * {self.spacing} + {i}, {mask})"
                code.line(f"{total} = {text.format(total, term)}")
            place = f"{self.copies}, {i}"
            if self.source:
                place = f"{self.buffer.pointer}, {code.add(i, self.source.offset)}"
                if not self.overwrites:
                    total = text.format(f"load({place}, {mask})", total)
            code.line(f"store({place}, {total}, {mask})")

    def collect(self) -> None:
        """After the part, give a scalar its total."""
        if not self.source:
            name = self.buffer.pointer
            self.code.line(f"{name} = {self.combiner.text.format(name, self.copies + '[0]')}")
