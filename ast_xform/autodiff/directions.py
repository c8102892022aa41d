"""Carrying many directions through one sweep.

The directions are a batch whose members differ in the seed. All of the user's own arithmetic is
common to them, and so runs once.
"""

from __future__ import annotations

import functools
import math
import operator as op
from typing import Any

from ast_xform.analysis.memory import Memory
from ast_xform.batching.operations import Operations
from ast_xform.batching.variation import NotBatchableError, Variation
from ast_xform.core.form import Program, Var, is_loop, ops, walk
from ast_xform.core.types import product
from ast_xform.specialise.specialiser import Specialiser

_FEW = 6  # directions


class Directions:
    """A program that reads `seed`, as one that reads all the rows of `seeds`."""

    def __init__(self, s: Specialiser, program: Program, seed: Var) -> None:
        self.s, self.seed, self.memory = s, seed, Memory(program)
        self.variation = Variation(self.memory, [seed])
        self.varying = self.variation.varying
        if self.variation.divergent:
            raise NotBatchableError("the direction decides what runs")
        in_loops = (use for stmt in walk(program.body) if is_loop(stmt) for use in ops(stmt.body))
        looped = (var for use in in_loops for var in use.targets if var in self.varying)
        size = product(seed.type.shape)
        is_few = isinstance(size, int) and size <= _FEW
        if is_few and not s.native and not all(var.is_array for var in looped):
            raise NotBatchableError("a few numbers are quicker than an array of them")

    def over(self, seeds: Var) -> Program:
        count = self.s.extent(seeds, 0)
        return Operations(self.s, self.variation, {self.seed: seeds}, count).result()

    def largest(self, unknown: Any) -> tuple[Any, Any]:
        """The most elements in an array of one direction's own, and in one that all have in common.

        An axis may be `unknown` long.
        """
        used = {var for use in ops(self.memory.program.body) for var in use.reads if var.is_array}
        return self._most(self.varying, unknown), self._most(used - self.varying, unknown)

    def _most(self, arrays: set[Var], unknown: Any) -> Any:
        def known(size: Any) -> Any:
            return size if size.symbol and not self.memory.flow.defs[size.symbol[0]] else None

        # The largest constant that multiplies each product of sizes.
        factors: dict[tuple[Any, ...], int] = {(): 1}
        for shape in (var.type.shape for var in sorted(arrays, key=hash)):
            sizes = tuple(known(n) for n in shape if not isinstance(n, int))
            factor = math.prod(n for n in shape if isinstance(n, int))
            factors[sizes] = max(factor, factors.get(sizes, 0))
        counts = []
        for sizes, factor in factors.items():
            lengths = [self.s.extent_of(size) if size else unknown for size in sizes]
            counts.append(functools.reduce(functools.partial(self.s.call, op.mul), lengths, factor))
        return self.s.call(max, tuple(counts))
