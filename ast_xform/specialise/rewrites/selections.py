"""Computing on a whole array under a mask, in place of a selection from it that ends in a sum.

    i, j = np.triu_indices(n, 1)            upper = np.arange(n)[:, None] + 1 <= np.arange(n)
    r = np.abs(x[i] - x[j])                 r = np.abs(x[:, None] - x[None])
    energy = np.sum(1 / r)                  energy = np.sum(np.where(upper, 1 / r, 0))

Native code then needs no index arrays, no gathers and no scatters, and it skips the half of a
triangle that is masked. The same goes for `r[mask]`. It is assumed that the arrays have exactly the
extents of the selection.
"""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import raises_on_values
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Op, Program, Var, ops, reads, variables, walk
from ast_xform.core.indexing import items_of
from ast_xform.core.types import FaultyCallError, as_axes, product
from ast_xform.runtime.arithmetic import cast, chain, extent
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_TRIANGLES = (np.triu_indices, np.tril_indices)
_REDUCTIONS = (np.sum, np.max, np.min, np.linalg.norm)
_TOTAL = (np.where, np.round, np.around, cast, chain)  # besides ufuncs and operators
_WIDEST_ROW = 4  # a mask may be sparse, so the work for each of its elements must be small
_WHOLE = slice(None)


class Selection(NamedTuple):
    """A mask, or the row indices of a triangle. It stands for the first axis of *packed* arrays."""

    key: Var
    rank: int


def _is_plain(item: Any) -> bool:
    return not any(var.is_array for var in variables(item))


def _is_total(source: Op) -> bool:
    """Whether it is an elementwise operation that does no harm on the elements left out."""
    fn = source.fn
    is_known = (
        isinstance(fn, np.ufunc) or fn in _TOTAL or getattr(fn, "__module__", "") == "_operator"
    )
    is_odd = source.unpacks or source.keywords or source.record.adjoint
    return source.record.elementwise and is_known and not (is_odd or raises_on_values(source))


class _Survey:
    """Which arrays are packed, and the form that each operation on them takes."""

    def __init__(self, program: Program) -> None:
        self.memory = Memory(program)
        self.packed: dict[Var, Selection] = {}
        self.counters: dict[Var, int] = {}  # the axis that each of a triangle's indices runs along
        self.forms: dict[Op, tuple[str, Selection]] = {}
        self.refused: set[Selection] = set()
        for source in ops(program.body):
            self._visit(source)
        headers = [var for stmt in walk(program.body) if not stmt.op for var in reads(stmt)]
        self.refused.update(self._selections([*variables(program.outputs), *headers]))
        self.forms = {key: form for key, form in self.forms.items() if form[1] not in self.refused}

    def _selections(self, values: Any) -> Iterator[Selection]:
        return (self.packed[var] for var in values if var in self.packed)

    def _visit(self, source: Op) -> None:
        met = set(self._selections(source.reads))
        if not met and source.fn in _TRIANGLES:
            self.counters |= {var: axis for axis, var in enumerate(source.targets)}
            self._enter(source, "triangle", Selection(source.target, 2))
        elif not met and (mask := self._mask(source)):
            self._enter(source, "masked", Selection(mask, len(mask.type.shape)))
        elif len(met) == 1 and (form := self._form(source, *met)):
            self._enter(source, form, *met)
        else:
            self.refused |= met

    def _enter(self, source: Op, form: str, selection: Selection) -> None:
        self.forms[source] = form, selection
        if form not in ("length", "total", "dot"):
            self.packed |= dict.fromkeys(source.targets, selection)

    def _mask(self, source: Op) -> Var | None:
        if source.fn is not op.getitem or not (items := items_of(source.args[1])):
            return None
        mask, *rest = items
        if not (isinstance(mask, Var) and mask.type.dtype == bool and mask.type.shape):
            return None
        width = product(source.target.type.shape[1:])
        is_narrow = isinstance(width, int) and width <= _WIDEST_ROW
        memory, flow = self.memory, self.memory.flow
        is_settled = not flow.is_merge(mask) and not memory.written_after(
            mask, flow.start[flow.defs[source.target][0]]
        )
        return mask if is_narrow and is_settled and all(map(_is_basic, rest)) else None

    def _form(self, source: Op, selection: Selection) -> str | None:
        fn, first = source.fn, source.args[0]
        is_packed = isinstance(first, Var) and first in self.packed
        if fn is extent:
            return "length"
        if fn is op.getitem:
            items = items_of(source.args[1])
            if is_packed:
                return "row" if items[:1] == (_WHOLE,) and all(map(_is_basic, items[1:])) else None
            picks = [item for item in items if not _is_basic(item)]
            is_leading = all(a is b for a, b in zip(picks, items, strict=False))
            axes = {self.counters.get(pick) if isinstance(pick, Var) else None for pick in picks}
            return "picked" if is_leading and len(axes - {None}) == len(picks) else None
        if fn in _REDUCTIONS:
            if 0 not in as_axes(source.keywords["axis"], len(first.type.shape)):
                return "reduced"
            return "total" if fn is np.sum and not source.keywords["keepdims"] else None
        if fn in (np.matmul, op.matmul):
            return "dot" if all(x in self.packed and not _tail(x) for x in source.args) else None
        if not _is_total(source):
            return None
        rank, has_positions = len(source.target.type.shape), selection.key in self.counters
        for var in source.reads:
            if var in self.packed and len(var.type.shape) != rank:
                return None
            if var not in self.packed and _spans(var, rank) and not has_positions:
                return None
        return "each"


def _is_basic(item: Any) -> bool:
    return item is not ... and _is_plain(item) and not isinstance(item, (list, bool))


def _tail(var: Var) -> int:
    return len(var.type.shape) - 1


def _spans(var: Var, rank: int) -> bool:
    """Whether an operand has an element for each of those that are selected."""
    return len(var.type.shape) == rank and var.type.shape[0] != 1


class Unpack(Rerun):
    """A packed array becomes one whose first axes broadcast to those of the mask."""

    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.survey = _Survey(program)

    def operation(self, source: Op) -> Any:
        if source not in self.survey.forms:
            return super().operation(source)
        form, selection = self.survey.forms[source]
        emit: Callable[[Op, Selection], Any] = getattr(self, f"_{form}")
        return emit(source, selection)

    def _mask(self, selection: Selection, tail: int = 0) -> Any:
        key = selection.key
        if key in self.survey.counters:
            source = self.survey.memory.flow.definition(key)
            assert source
            mask = self.s.call(_triangle_mask, source.fn is np.triu_indices, *self._bounds(source))
        else:
            mask = self.whole(key)
        return self.s.call(_with_tail, mask, tail)

    def _bounds(self, source: Op) -> tuple[Any, Any, Any]:
        source = source.with_operands(self.whole)
        given = dict(zip(("n", "k", "m"), source.args, strict=False)) | dict(source.keywords)
        return given["n"], given["n"] if given.get("m") is None else given["m"], given.get("k", 0)

    def _snapshot(self, var: Var) -> Any:
        value = self.whole(var)
        return self.s.call(np.copy, value) if self.survey.memory.is_written(var) else value

    def _triangle(self, source: Op, selection: Selection) -> Any:
        return self.s.call(_grid, *self._bounds(source)[:2])

    def _masked(self, source: Op, selection: Selection) -> Any:
        rest = items_of(source.with_operands(self.whole).args[1])[1:]
        array = self._snapshot(source.args[0])
        self.s.call(_require_extents, array, self.s.shape(self._mask(selection)))
        return self.s.emit(op.getitem, array, (*[_WHOLE] * selection.rank, *rest))

    def _picked(self, source: Op, selection: Selection) -> Any:
        s, items, counters = self.s, items_of(source.args[1]), self.survey.counters
        axes = [counters[item] for item in items if not _is_basic(item)]
        rest = items_of(source.with_operands(self.whole).args[1])[len(axes) :]
        array, shape = self._snapshot(source.args[0]), s.shape(self._mask(selection))
        s.call(_require_extents, array, tuple(shape[axis] for axis in axes))
        if axes == [1, 0]:
            array = s.call(np.swapaxes, array, 0, 1)
        return s.emit(op.getitem, array, (*[_WHOLE if k in axes else None for k in (0, 1)], *rest))

    def _row(self, source: Op, selection: Selection) -> Any:
        array, index = source.with_operands(self.whole).args
        return self.s.emit(op.getitem, array, (*[_WHOLE] * selection.rank, *items_of(index)[1:]))

    def _length(self, source: Op, selection: Selection) -> Any:
        array, axis = source.args
        if axis:
            return self.s.extent(self.whole(array), axis + selection.rank - 1)
        return self.s.call(_how_many, self._mask(selection))

    def _each(self, source: Op, selection: Selection) -> Any:
        rank = len(source.target.type.shape)

        def operand(arg: Any) -> Any:
            if not isinstance(arg, Var):
                return arg
            if arg in self.survey.packed or not _spans(arg, rank):
                return self.whole(arg)
            made = self.survey.memory.flow.definition(selection.key)
            assert made
            is_upper = made.fn is np.triu_indices
            packed, s = self.whole(arg), self.s
            places = s.call(_places, s.extent(packed, 0), is_upper, *self._bounds(made))
            outer, s.repeated = s.repeated, True  # they are in range, so they need no checks
            spread, s.repeated = s.emit(op.getitem, packed, places), outer
            return spread

        return self.s.call(source.fn, *map(operand, source.args))

    def _axes(self, source: Op, selection: Selection) -> tuple[int, ...]:
        axes = as_axes(source.keywords["axis"], len(source.args[0].type.shape))
        return tuple(axis + selection.rank - 1 for axis in axes if axis)

    def _selected(self, var: Var, selection: Selection) -> Any:
        return self.s.call(_or_zero, self._mask(selection, _tail(var)), self.whole(var))

    def _reduced(self, source: Op, selection: Selection) -> Any:
        """Only a sum's derivative keeps a zero whatever the elements that are left out hold."""
        var = source.args[0]
        array = self.whole(var) if source.fn is np.sum else self._selected(var, selection)
        axes, keepdims = self._axes(source, selection), source.keywords["keepdims"]
        return self.s.emit(source.fn, array, axis=axes, keepdims=keepdims)

    def _total(self, source: Op, selection: Selection) -> Any:
        axes = (*range(selection.rank), *self._axes(source, selection))
        return self.s.emit(np.sum, self._selected(source.args[0], selection), axis=axes)

    def _dot(self, source: Op, selection: Selection) -> Any:
        terms = self.s.call(op.mul, *map(self.whole, source.args))
        return self.s.call(_sum_where, self._mask(selection), terms)


def _grid(height: int, width: int) -> Any:
    return np.arange(height)[:, None], np.arange(width)[None]


def _triangle_mask(is_upper: bool, height: int, width: int, k: int) -> Any:
    rows, columns = _grid(height, width)
    return rows + k <= columns if is_upper else rows + k >= columns


def _with_tail(mask: Any, tail: int) -> Any:
    return mask[(..., *[None] * tail)] if tail else mask


def _require_extents(array: Any, extents: tuple[int, ...]) -> None:
    for own, wanted in zip(array.shape, extents):
        if own != wanted:
            raise IndexError


def _how_many(mask: Any) -> int:
    return max(int(np.sum(mask)), 0)


def _or_zero(mask: Any, array: Any) -> Any:
    return np.where(mask, array, array.dtype.type(0))


def _sum_where(mask: Any, array: Any) -> Any:
    return np.sum(_or_zero(mask, array), dtype=array.dtype)


def _places(count: int, is_upper: bool, height: int, width: int, k: int) -> Any:
    """For each element of a matrix, its position among the `count` that are in a triangle."""
    edges = np.arange(height) + k
    firsts = np.clip(edges, 0, width) if is_upper else np.zeros(height, np.intp)
    lengths = width - firsts if is_upper else np.clip(edges + 1, 0, width)
    if count == 0 or count != np.sum(lengths):
        raise IndexError
    starts = np.cumsum(lengths) - lengths - firsts
    return np.clip(starts[:, None] + np.arange(width), 0, count - 1)


def _may_select(source: Op) -> bool:
    has_mask = source.fn is op.getitem and any(v.type.dtype == bool for v in source.reads[1:])
    return has_mask or source.fn in _TRIANGLES


def unpacked(s: Specialiser, program: Program) -> Program:
    """The program without the selections that can go. The caller must be able to give up."""
    if not any(map(_may_select, ops(program.body))):
        return program
    unpacking = Unpack(s, program)
    try:
        return unpacking.result() if unpacking.survey.forms else program
    except FaultyCallError:  # the types already show that the extents differ
        return program
