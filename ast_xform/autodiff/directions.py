"""Carrying many directions through one sweep.

The directions are a batch whose members differ in the seed. All of the user's own arithmetic is
common to them, and so runs once.
"""

from __future__ import annotations

import functools
import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.batching.operations import Operations
from ast_xform.batching.variation import NotBatchableError, Variation
from ast_xform.core.form import Program, Var, is_loop, ops, walk
from ast_xform.core.types import Shape, product
from ast_xform.specialise.specialiser import Specialiser

_FEW = 6  # directions
_MULTIPLICATIONS_IN_A_STORE = 8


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

        A common product of matrices counts as an array that would take as long to fill. An axis
        may be `unknown` long.
        """
        s, uses = self.s, list(ops(self.memory.program.body))
        used = {var for use in uses for var in use.reads if var.is_array}
        own, common = (
            self._most([var.type.shape for var in sorted(arrays, key=hash)], unknown)
            for arrays in (self.varying, used - self.varying)
        )
        products = [
            (*use.target.type.shape, use.args[0].type.shape[-1])
            for use in uses
            if use.fn in (op.matmul, np.matmul) and use.target not in self.varying
        ]
        work = s.call(op.floordiv, self._most(products, unknown), _MULTIPLICATIONS_IN_A_STORE)
        return own, s.call(max, common, work)

    def _most(self, shapes: list[Shape], unknown: Any) -> Any:
        def known(size: Any) -> Any:
            return size if size.symbol and not self.memory.flow.defs[size.symbol[0]] else None

        # The largest constant that multiplies each product of sizes.
        factors: dict[tuple[Any, ...], int] = {(): 1}
        for shape in shapes:
            sizes = tuple(known(n) for n in shape if not isinstance(n, int))
            factor = math.prod(n for n in shape if isinstance(n, int))
            factors[sizes] = max(factor, factors.get(sizes, 0))
        counts = []
        for sizes, factor in factors.items():
            lengths = [self.s.extent_of(size) if size else unknown for size in sizes]
            counts.append(functools.reduce(functools.partial(self.s.call, op.mul), lengths, factor))
        return self.s.call(max, tuple(counts))
