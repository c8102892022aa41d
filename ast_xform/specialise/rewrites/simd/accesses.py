"""The loads and stores of a loop, each made for all of its iterations at once."""

from __future__ import annotations

import functools
import itertools
import operator as op
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import COPY, Op, Span, Var, typed
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import coincide
from ast_xform.core.types import numeric
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.control import keep_all
from ast_xform.specialise.rewrites.simd.lanes import (
    Affine,
    DependentError,
    Lanes,
    Part,
    floor,
    is_array,
    keep_order,
    varies,
)

if TYPE_CHECKING:
    from ast_xform.specialise.rewrites.simd.body import Body

_COST_OF_GATHER = 3  # in arithmetic operations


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


class Accesses:
    def __init__(self, body: Body) -> None:
        self.body, self.s, self.memory = body, body.s, body.memory
        self.made: list[_Access] = []
        memory, index = self.memory, body.loop.target.var
        stores = [w.stmt.op for w in memory.writes if memory.flow.within(w.stmt, body.loop)]
        shared = [
            store.args[0]
            for store in stores
            if not follows(memory, (store.args[0], *items_of(store.args[1])), index)
        ]
        # Iterations may write the same element of these, so a plain loop does that afterwards.
        self.late = {var for array in shared for var in memory.family(array)}
        if self.late and body.is_nested:
            raise DependentError

    def _give_up_if(self, test: Any) -> None:
        self.s.branch(test, lambda: self.s.fail(IndexError), lambda: None)

    def _part(self, array: Var) -> Part:
        """An array of the old program as part of the array that it is a view of."""
        made, found = self.memory.flow.definition(array), self.body.get(array)
        if isinstance(found, Part):
            return found
        if made and made.fn is op.getitem and is_view(made):
            index = tuple(map(self.body.get, items_of(made.args[1])))
            if all(isinstance(item, (int, Var)) for item in index):
                return self._part(made.args[0]).indexed(index)
        return Part.of(found)

    def subscript(self, source: Op) -> Any:
        """Emit a load and return its value, or emit a store."""
        body, array = self.body, source.args[0]
        index = tuple(map(body.get, items_of(source.args[1])))
        if any(item is None or item is ... or is_array(item) for item in index):
            raise DependentError
        place = self._part(array).indexed(index)
        if source.fn is op.getitem and source.target.is_array:
            return place
        if not place.is_element:
            raise DependentError
        if source.fn is op.getitem:
            self.made.append(_Access(array, place))
            found = self._load(place, is_written=self.memory.written_in(array, body.loop))
            return Lanes(found) if varies(place) else found
        value = body.spread(body.get(source.args[2]))
        if numeric(typed(value)).dtype.kind == "f" != place.base.type.dtype.kind:
            raise DependentError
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
        index = tuple(cut if item is run else item for item in place.items)
        view = s.emit(op.getitem, place.base, index)
        self._give_up_if(s.call(op.ne, s.extent(view, 0), body.count))
        return _Cut(index, view, step < 0)

    def _in_order(self, array: Any, cut: _Cut) -> Any:
        flips = cut.is_backward and is_array(array)
        return self.s.emit(op.getitem, array, slice(None, None, -1)) if flips else array

    def _load(self, place: Part, *, is_written: bool) -> Any:
        s, body = self.s, self.body
        if not varies(place):
            return s.emit(op.getitem, place.base, place.items)
        if cut := self._cut(place):
            view = self._in_order(cut.view, cut)
            return s.emit(np.copy, view) if is_written else view
        body.gain -= _COST_OF_GATHER
        index = [body.masked(body.spread(x), 0) if varies(x) else x for x in place.items]
        return s.emit(op.getitem, place.base, tuple(index))

    def _store(self, place: Part, fn: Any, value: Any) -> None:
        if not (cut := self._cut(place)):
            raise DependentError
        if self.body.mask is not True:
            value = self.body.masked(value, -0.0 if fn is add_at else self._in_order(cut.view, cut))
        self.s.emit(fn, place.base, cut.items, self._in_order(value, cut))
        self.body.gain += 1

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
        body.gain -= len(stores)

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
