"""The loads and stores of a loop, each made for all of its iterations at once."""

from __future__ import annotations

import functools
import itertools
import operator as op
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.analysis.sums import is_only_summed
from ast_xform.core.form import COPY, Op, Span, Var, assigns, typed
from ast_xform.core.indexing import advanced_position, items_of, parts_of
from ast_xform.core.intrinsics import coincide
from ast_xform.core.types import numeric
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.control import keep_all
from ast_xform.specialise.rewrites.simd.lanes import (
    ALL,
    Affine,
    DependentError,
    Lanes,
    Part,
    floor,
    is_array,
    is_axis,
    keep_order,
    varies,
)

if TYPE_CHECKING:
    from ast_xform.specialise.rewrites.simd.body import Body

# In arithmetic operations. Neighbouring columns together are contiguous, as one alone is not.
_COST_OF_GATHER, _GAIN_OF_COLUMNS = 3, 12


class _Access(NamedTuple):
    array: Var  # of the old program
    place: Part
    store: Any = None  # `setitem` or `add_at`
    value: Any = None
    mask: Any = True


class _Cut(NamedTuple):
    """A slice that holds one element for each iteration."""

    items: tuple[Any, ...]
    view: Var
    is_backward: bool
    axis: int  # of the view, along which the iterations run


class Accesses:
    def __init__(self, body: Body) -> None:
        self.body, self.s, self.memory = body, body.s, body.memory
        self.made: list[_Access] = []
        memory, index = self.memory, body.loop.target.var
        inside = [w for w in memory.writes if memory.flow.within(w.stmt, body.loop)]
        stores = [w.stmt.op for w in inside if w.birth < memory.flow.start[body.loop]]
        shared = [
            store.args[0]
            for store in stores
            if not follows(memory, (store.args[0], *items_of(store.args[1])), index)
        ]
        # Iterations may write the same element of these, so a plain loop does that afterwards.
        self.late = {var for array in shared for var in memory.family(array)}
        # If they only add to them, and in any order, it need not wait.
        candidates = self.late if body.outer.reorders else ()
        self.sums = {var for var in candidates if is_only_summed(memory, var, body.loop)}
        self.late -= self.sums
        if self.late and body.is_nested:
            raise DependentError

    def _give_up_if(self, test: Any) -> None:
        self.s.branch(test, lambda: self.s.fail(IndexError), lambda: None)

    def _part(self, array: Var) -> Part:
        """An array of the old program as part of the array that it is a view of."""
        made, found = self.memory.flow.definition(array), self.body.get(array)
        if isinstance(found, Part):
            return found
        if made and made.fn is op.getitem and is_view(made) and array not in self.body.values:
            index = tuple(map(self.body.get, items_of(made.args[1])))
            if all(isinstance(item, (int, Var)) for item in index):
                return self._part(made.args[0]).indexed(index)
        return Part.of(found)

    def place(self, source: Op) -> Part | None:
        """What a subscript picks, if that is a plain part of an array that iterations share."""
        body, array, items = self.body, source.args[0], items_of(source.args[1])
        items = items[:-1] if items[-1:] == (...,) and is_array(source.value or array) else items
        if isinstance(body.get(array), Lanes) or any(
            item is None or item is ... or is_array(item) for item in items
        ):
            return None
        index = tuple(map(body.get, items))
        if any(is_axis(item) and varies(item) for item in index):
            raise DependentError
        return self._part(array).indexed(index)

    def load(self, array: Var, place: Part | None = None) -> Any:
        """The elements of an array, or of a part of it."""
        self.made.append(_Access(array, place := place or self._part(array)))
        if self._is_read_again(array, place) and (cut := self._cut(place)):
            return Lanes(self._from_columns(place, cut))
        found = self._load(place, is_written=self.memory.written_in(array, self.body.loop))
        return Lanes(found) if varies(place) else found

    def subscript(self, source: Op, place: Part) -> Any:
        """Emit a load and return its value, or emit a store."""
        body, array = self.body, source.args[0]
        if source.fn is op.getitem:
            if source.target.is_array and place.is_element:
                raise DependentError
            return place if source.target.is_array else self.load(array, place)
        stored = source.args[2]
        if isinstance(stored, (list, tuple)) or (array in self.late and not place.is_element):
            raise DependentError
        value = body.spread(body.get(stored)) if place.is_element else body.arrays.aligned(stored)
        if place.is_element and is_array(stored):
            raise DependentError
        if numeric(typed(value)).dtype.kind == "f" != place.base.type.dtype.kind:
            raise DependentError
        if array in self.sums:
            return self._add(place, body.masked(body.arrays.full(stored), -0.0))
        self.made.append(_Access(array, place, source.fn, value, body.mask))
        return None if array in self.late else self._store(place, source.fn, value)

    def _cut(self, place: Part) -> _Cut | None:
        s, body, moving = self.s, self.body, [item for item in place.items if varies(item)]
        if len(moving) != 1 or not isinstance(run := moving[0], Affine):
            return None
        first, stop, step = run.first, run.stop, run.step
        if step < 0:
            first, stop = s.call(op.sub, stop, step), s.call(op.add, first, 1)
        elif (floor(first) or 0) < 0:
            return None  # at first it counts from the end
        if body.mask is not True and not run.is_index:
            raise DependentError  # the branch may be what keeps it in range
        self._give_up_if(s.call(op.lt, first, 0))
        cut = slice(first, stop, None if abs(step) == 1 else abs(step))
        index = tuple(cut if item is run else item for item in place.index)
        axis = sum(map(is_axis, place.items[: place.items.index(run)]))
        view = s.emit(op.getitem, place.base, index)
        self._give_up_if(s.call(op.ne, s.extent(view, axis), body.count))
        body.earn(_GAIN_OF_COLUMNS * (0 < axis == len(view.type.shape) - 1), is_long=True)
        return _Cut(index, view, step < 0, axis)

    def _in_order(self, array: Any, cut: _Cut) -> Any:
        flips = cut.is_backward and is_array(array)
        return self.s.emit(op.getitem, array, (..., slice(None, None, -1))) if flips else array

    def _moved(self, array: Any, source: int, destination: int) -> Any:
        is_there = source == destination or len(array.type.shape) == 1
        return array if is_there else self.s.call(np.moveaxis, array, source, destination)

    def _elements(self, cut: _Cut) -> Any:
        return self._in_order(self._moved(cut.view, cut.axis, len(cut.view.type.shape) - 1), cut)

    def _load(self, place: Part, *, is_written: bool) -> Any:
        s = self.s
        if not varies(place):
            found = s.emit(op.getitem, place.base, place.index)
            return s.emit(np.copy, found) if is_written and found.is_array else found
        if cut := self._cut(place):
            return s.emit(np.copy, self._elements(cut)) if is_written else self._elements(cut)
        index, axis = self._scattered(place)
        return self._moved(s.emit(op.getitem, place.base, index), axis, -1)

    def _is_read_again(self, array: Var, place: Part) -> bool:
        """Whether inner loops run through the iterations' own rows, and more than once."""
        memory, around, (first, *rest) = self.memory, self.body.around, place.index
        indices = [self.body.get(var) for loop in around for var in assigns(loop)]
        walked = [item for item in rest if item != ALL]
        if not (rest and isinstance(first, Affine) and first.step > 0) or len(walked) >= len(
            around
        ):
            return False
        is_fixed = not (memory.is_written(array) or memory.aliases(array) & memory.flow.outputs)
        return is_fixed and all(item in indices and not varies(item) for item in walked)

    def _from_columns(self, place: Part, cut: _Cut) -> Any:
        """Through a copy in which the iterations are contiguous, which will leave those loops."""
        s = self.s
        rows = s.emit(op.getitem, place.base, cut.items[0])
        return s.emit(op.getitem, s.emit(np.copy, self._moved(rows, 0, -1)), cut.items[1:])

    def _scattered(self, place: Part) -> tuple[tuple[Any, ...], int]:
        """An index with arrays in it, and the axis along which it puts the iterations."""
        body = self.body
        body.earn(-_COST_OF_GATHER)
        index = tuple(body.masked(body.spread(x), 0) if varies(x) else x for x in place.index)
        return index, advanced_position(parts_of(typed(index), len(index)), typed(index))

    def _add(self, place: Part, terms: Var) -> None:
        s = self.s
        if not varies(place):
            self.body.earn(-1)
            s.emit(add_at, place.base, place.index, s.call(np.sum, terms, -1))
        elif self._cut(place):
            self._store(place, add_at, terms)
        elif len(terms.type.shape) == 1 + sum(map(is_axis, place.items)):
            index, axis = self._scattered(place)
            s.emit(add_at, place.base, index, self._moved(terms, -1, axis))
        else:
            raise DependentError

    def _store(self, place: Part, fn: Any, value: Any) -> None:
        if not (cut := self._cut(place)):
            raise DependentError
        if self.body.mask is not True:
            value = self.body.masked(value, -0.0 if fn is add_at else self._elements(cut))
        value, rank = self._in_order(value, cut), len(cut.view.type.shape)
        if is_array(value) and cut.axis < rank - 1:
            missing = [None] * (rank - len(value.type.shape))
            value = self._moved(self.s.emit(op.getitem, value, (*missing, ALL)), -1, cut.axis)
        self.s.emit(fn, place.base, cut.items, value)
        self.body.earn(1)

    def finish(self) -> None:
        self._check_order()
        self._late_stores()

    def _check_order(self) -> None:
        s, memory, body = self.s, self.memory, self.body
        for a, b in itertools.combinations(self.made, 2):
            if not (a.store or b.store) or not memory.may_overlap(a.array, b.array, body.loop):
                continue
            if a.place.base is not b.place.base:
                if not all(_is_whole(memory, access.array) for access in (a, b)):
                    raise DependentError
                self._give_up_if(s.emit(coincide, a.place.base, b.place.base))
            elif a.array in self.late:
                if not (a.store and b.store):
                    raise DependentError
            elif not keep_order(s, a.place, b.place, not a.store, repeats=body.is_nested):
                raise DependentError

    def _late_stores(self) -> None:
        s, body = self.s, self.body
        stores = [access for access in self.made if access.store and access.array in self.late]
        indices = [[body.spread(item) for item in access.place.items] for access in stores]
        body.earn(-len(stores))

        def at(k: Var, value: Any) -> Any:
            return s.emit(op.getitem, value, k) if is_array(value) else value

        def store(k: Var, access: _Access, index: list[Any]) -> None:
            position = tuple(at(k, item) for item in index)
            s.emit(access.store, access.place.base, position, at(k, access.value))

        def iteration(k: Var) -> bool:
            for access, index in zip(stores, indices, strict=True):
                s.branch(
                    at(k, access.mask), functools.partial(store, k, access, index), lambda: None
                )
            return False

        if stores:
            s.count_loop(Span(0, body.count), iteration, keep_all, runs=False)


def follows(memory: Memory, operands: tuple[Any, ...], index: Var) -> bool:
    """Whether some of these positions, or those of these views, are the index shifted or scaled."""
    for operand in operands:
        made = memory.flow.definition(operand)
        is_shift = made and made.fn in (op.add, op.sub, op.mul)
        if operand is index or (made and is_shift and follows(memory, made.args, index)):
            return True
        if made and made.fn is op.getitem and made.target.is_array:
            return follows(memory, (made.args[0], *items_of(made.args[1]), *operands[1:]), index)
    return False


def _is_whole(memory: Memory, array: Var) -> bool:
    """Whether it is certainly all of the array that was allocated."""
    defs = [stmt.op for var in closure([array], memory.bases) for stmt in memory.flow.defs[var]]
    return all(made.record is COPY or not is_view(made) for made in defs)
