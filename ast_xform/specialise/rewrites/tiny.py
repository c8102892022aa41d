"""Keeping arrays of a few elements in scalar variables, before they are differentiated."""

from __future__ import annotations

import functools
import itertools
import operator as op
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    Op,
    Program,
    Var,
    assigns,
    identity,
    reads,
    substitute,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import indexed, is_advanced, items_of, parts_of
from ast_xform.core.intrinsics import require, select
from ast_xform.core.pairs import has_complex, is_complex
from ast_xform.core.tangents import linked
from ast_xform.core.types import is_tiny
from ast_xform.runtime.arithmetic import add_at, cast, stop_gradient
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Compound

_REARRANGING: tuple[Any, ...] = (np.transpose, np.reshape, np.broadcast_to, np.concatenate)
_REARRANGING += (np.diag, np.diagonal, np.roll, op.getitem)
_PATTERNS = (np.eye, np.identity, np.arange)
_FILLS: dict[Any, int] = {np.ones: 1, np.ones_like: 1}
_FILLS |= {np.zeros: 0, np.zeros_like: 0, np.empty: 0, np.empty_like: 0}
_FOLDS = {np.sum: op.add, np.prod: op.mul, np.any: np.logical_or, np.all: np.logical_and}
_EXTREMES = {np.max: np.maximum, np.min: np.minimum}
_KEEPING = (identity, np.copy, np.array)


@dataclass(frozen=True, eq=False)
class Tiny(Compound):
    """The elements of an array, in C order. Each is a NumPy scalar of the array's dtype."""

    items: tuple[Any, ...]


def _grid(items: Any, shape: tuple[int, ...]) -> Any:
    """An array of values, which NumPy will rearrange for us."""
    grid = np.empty(len(items), object)
    grid[:] = items
    return grid.reshape(shape)


def _beside_matrices(memory: Memory) -> set[Var]:
    """The longer vectors that a loop multiplies by matrices, and their kin: SIMD suits them."""
    factors: list[Var] = []
    kin: dict[Var, list[Var]] = defaultdict(list)
    for stmt in walk(memory.program.body):
        arrays = [var for var in (*reads(stmt), *assigns(stmt)) if var.is_array]
        long = [var for var in arrays if is_tiny(var.type) and max(var.type.shape, default=0) > 4]
        for var in long:
            kin[var] += long
        is_product = stmt.op and stmt.op.fn in (np.matmul, op.matmul)
        if is_product and memory.flow.loops[stmt] and not all(is_tiny(v.type) for v in arrays):
            factors += long
    return closure(factors, kin)


def _candidates(memory: Memory) -> set[Var]:
    """Tiny arrays whose elements change only through constant indices into the array itself."""
    flow = memory.flow
    found = {var for var, defs in flow.defs.items() if defs and is_tiny(var.type)}
    found = set(itertools.filterfalse(is_complex, found))
    found -= memory.entangled | _beside_matrices(memory)
    for output in flow.outputs:  # the caller can tell a view from a copy
        aliases = memory.aliases(output) - {output}
        if any(var in flow.outputs or not flow.defs[var] for var in aliases):
            found -= closure([output], memory.bases)
    for write in memory.writes:
        _, index, value = write.stmt.op.args
        sources = closure([write.target], memory.bases)
        is_small = all(is_tiny(var.type) for var in variables(value) if var.is_array)
        if any(variables(index)) or not is_small or not sources <= found:
            found -= sources
    return found


class ScalariseTiny(Rerun):
    """`v = a * b` on 3-vectors becomes three products. A real array is made only where needed."""

    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.tiny = _candidates(Memory(program))

    def _as(self, value: Any, var: Var) -> Any:
        return self.s.call(cast, value, var.type.dtype.type)

    def grid(self, operand: Any) -> Any:
        """The elements of an operand of the old program."""
        if isinstance(operand, (list, tuple)):
            return np.stack([self.grid(item) for item in operand])
        value = self.value(operand) if isinstance(operand, Var) else operand
        if not (isinstance(operand, Var) and operand.is_array):
            return _grid([value], ())
        return _grid(self._items(value, operand), operand.type.shape)

    def _items(self, value: Any, var: Var) -> tuple[Any, ...]:
        if isinstance(value, Tiny):
            return value.items
        places = np.ndindex(var.type.shape)
        return tuple([self.s.emit(op.getitem, value, k[0] if len(k) == 1 else k) for k in places])

    def whole(self, var: Var) -> Any:
        value = self.value(var)
        if not isinstance(value, Tiny):
            return value
        nested = _grid(value.items, var.type.shape).tolist()
        return self.s.emit(np.array, nested, var.type.dtype.type)

    def assign(self, var: Var, value: Any) -> None:
        if var in self.tiny:
            value = Tiny(self._items(value, var))
            for k, item in enumerate(value.items):
                if isinstance(item, Var) and var.label:
                    item.label = item.label or f"{var.label}_{k}"
        super().assign(var, value)

    def operation(self, source: Op) -> Any:
        if source.record.writes and source.args[0] in self.tiny:
            return self._store(source)
        if source.fn is require and all(v in self.tiny or not v.is_array for v in source.reads):
            holds = self._fold(np.logical_and, self.grid(source.args[0]), None).item()
            return self.s.branch(holds, lambda: None, lambda: self.s.fail(ValueError))
        if (places := self._picked(source)) is not None:
            return self._at_each(source, places)
        arrays = [var for var in (*source.reads, *source.targets) if var.is_array]
        stays_whole = any(var.is_array and var not in self.tiny for var in source.targets)
        if source.fn in _FILLS and source.target in self.tiny:
            return self._packed(_grid([_FILLS[source.fn]], ()), source.target)
        if source.fn in _PATTERNS and source.target in self.tiny and not source.reads:
            pattern = source.fn(*source.args, **source.keywords)
            return Tiny(tuple(pattern.flat))
        if stays_whole or source.unpacks or not (source.targets and arrays) or has_complex(source):
            return super().operation(source)
        if source.fn is op.getitem and source.args[0] not in self.tiny:
            return super().operation(source)
        is_small = all(is_tiny(var.type) for var in arrays)
        grid = self._computed(source) if is_small else None
        return super().operation(source) if grid is None else self._packed(grid, source.target)

    def _picked(self, source: Op) -> Any:
        """For a few elements that index arrays pick from a large array, the index of each."""
        if source.fn not in (op.getitem, op.setitem, add_at) or has_complex(source):
            return None
        array, index, *stored = source.args
        if array in self.tiny or not is_advanced(typed(index)):
            return None
        picked = indexed(*typed((array, index)))
        others = [var.type for var in variables((index, *stored)) if var.is_array]
        if not all(map(is_tiny, [picked, *others])) or not self.tiny.issuperset(source.targets):
            return None
        if not all(
            isinstance(x, Var) and (x.type.dtype, x.type.shape) == (picked.dtype, picked.shape)
            for x in stored
        ):
            return None
        # NumPy places the elements, given an array whose axes hold the positions along each.
        items, axes = list(items_of(index)), []
        for part in parts_of(typed(index), len(array.type.shape)):
            item = part.item(items_of(index))
            if part.kind in ("int", "array"):
                axes.append((positions := self.grid(item)).ravel())
                items[part.position or 0] = np.arange(positions.size).reshape(positions.shape)
            elif part.kind == "slice" and not any(variables(item)):
                if not isinstance(length := array.type.shape[part.axis], int):
                    return None
                axes.append(_grid(range(length), (length,)))
            elif part.kind != "new":
                return None
        return [grid[tuple(items)] for grid in np.meshgrid(*axes, indexing="ij")]

    def _at_each(self, source: Op, places: list[Any]) -> Any:
        s, array = self.s, self.whole(source.args[0])
        if source.fn is op.getitem:
            found = self._each(lambda *index: s.emit(op.getitem, array, index), *places)
            return self._packed(found, source.target)
        values = self.grid(source.args[2])
        self._each(lambda value, *index: s.emit(source.fn, array, index, value), values, *places)
        return None

    def _packed(self, grid: Any, var: Var) -> Any:
        if not var.is_array and var.type.python is not False:
            return grid.item()
        items = [self._as(item, var) for item in np.broadcast_to(grid, var.type.shape).flat]
        return Tiny(tuple(items)) if var.is_array else items[0]

    def _each(self, fn: Callable[..., Any], *grids: Any) -> Any:
        grids = np.broadcast_arrays(*grids)
        rows = zip(*[grid.flat for grid in grids], strict=True)
        return _grid([fn(*row) for row in rows], grids[0].shape)

    def _fold(self, fn: Any, grid: Any, axis: Any, keepdims: bool = False) -> Any:
        combine = np.frompyfunc(lambda a, b: self.s.call(fn, a, b), 2, 1)
        axes = range(grid.ndim) if axis is None else np.atleast_1d(axis)
        for k in axes:
            grid = combine.reduce(grid, axis=k, keepdims=True)
        return grid if keepdims else grid.squeeze(tuple(axes))

    def _computed(self, source: Op) -> Any:
        """The elements of an operation's result, or None if it needs real arrays."""
        s, fn, (first, *rest) = self.s, source.fn, source.args
        if fn in _KEEPING:
            return self.grid(first)
        if fn is cast or fn is stop_gradient:
            return self._each(lambda item: s.call(fn, item, *rest), self.grid(first))
        if fn is np.where:
            sides = [
                self._each(lambda item: self._as(item, source.target), self.grid(x)) for x in rest
            ]
            return self._each(functools.partial(s.call, select), self.grid(first), *sides)
        if source.record.elementwise:
            return self._each(functools.partial(s.call, fn), *map(self.grid, source.args))
        if fn in _FOLDS:
            widened = self._each(lambda item: self._as(item, source.target), self.grid(first))
            return self._fold(_FOLDS[fn], widened, **source.keywords)
        if fn in _EXTREMES and not source.target.is_array and source.target.type.dtype == float:
            return _grid([self._extreme(_EXTREMES[fn], list(self.grid(first).flat))], ())
        if fn in (np.matmul, op.matmul):
            return self._product(self.grid(first), self.grid(rest[0]))
        options = substitute((tuple(rest), dict(source.keywords)), self.whole)
        if fn not in _REARRANGING or any(variables((options[0], tuple(options[1].values())))):
            return None
        grid = [self.grid(item) for item in first] if fn is np.concatenate else self.grid(first)
        try:
            found = fn(grid, *options[0], **options[1])
        except (IndexError, ValueError):
            return None  # the real operation raises it, if it is reached
        return found if isinstance(found, np.ndarray) else _grid([found], ())

    def _extreme(self, pick: Any, items: list[Any]) -> Any:
        """The items that tie share the derivative equally."""
        s = self.s
        value = best = s.call(
            stop_gradient, functools.reduce(functools.partial(s.call, pick), items)
        )
        wins = [s.call(op.eq, item, best) for item in items]
        counts = [s.call(cast, won, np.float64) for won in wins]
        share = s.call(np.divide, 1.0, functools.reduce(functools.partial(s.call, op.add), counts))
        for won, item in zip(wins, items, strict=True):
            value = s.call(linked, value, share, s.call(select, won, item, best))
        return value

    def _product(self, a: Any, b: Any) -> Any:
        left = a[..., None] if b.ndim > 1 else a
        right = b[..., None, :, :] if a.ndim > 1 and b.ndim > 1 else b
        terms = self._each(functools.partial(self.s.call, op.mul), left, right)
        return self._fold(op.add, terms, -2 if b.ndim > 1 else -1)

    def _store(self, source: Op) -> None:
        array, index, value = source.args
        grid = self.grid(array)
        try:
            new = self.grid(value)
            if source.fn is add_at:
                new = self._each(functools.partial(self.s.call, op.add), grid[_kept(index)], new)
            grid[_kept(index)] = new
        except (IndexError, ValueError) as error:
            self.s.fail(type(error), str(error))
        super().assign(array, self._packed(grid, array))


def _kept(index: Any) -> Any:
    """The same index, giving an array even for one element."""
    return index if ... in items_of(index) else (*items_of(index), ...)
