"""Array operations as loops over their elements, which Numba compiles quickly and exactly.

Views stay as they are, and so do calls that only a library can make. The loops raise wherever
NumPy might do something else: on an error, or where an extent turns out to be broadcast.
"""

from __future__ import annotations

import math
import operator as op
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ast_xform.analysis.effects import is_pure
from ast_xform.analysis.memory import Memory
from ast_xform.core import intrinsics, special
from ast_xform.core.form import COPY, Block, Op, Program, Var, typed
from ast_xform.core.indexing import advanced_position, is_advanced, items_of, parts_of
from ast_xform.core.types import NotStaticError, as_axes, numeric
from ast_xform.emit.nesting import Nesting
from ast_xform.native.formulas import is_known
from ast_xform.runtime.arithmetic import add_at, cast, chain, stop_gradient, unbroadcast
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Callback

Index = tuple[Any, ...]
_COMBINERS = {
    np.sum: op.add,
    np.max: np.maximum,
    np.min: np.minimum,
    np.any: op.or_,
    np.all: op.and_,
}
_MAKERS: dict[Any, Any] = {np.empty_like: np.empty, np.zeros_like: np.zeros, np.ones_like: np.ones}
_MAKERS |= {plain: plain for plain in _MAKERS.values()}
_STORES = (op.setitem, add_at)
_OWN = (chain, cast, intrinsics.select, intrinsics.larger, intrinsics.smaller)
_SPECIAL = (special.erf, special.erfc, special.log_gamma)


class Elements(NamedTuple):
    """An array that may never be made: its extents, and code for the element at an index."""

    shape: tuple[Any, ...]
    at: Callable[[Index], Any]


def has_scalar_form(fn: Any) -> bool:
    """Whether a kernel can apply an elementwise function to numbers."""
    homes = (getattr(home, fn.__name__, None) for home in (np, math, op))
    return is_known(fn) and (fn in (*_OWN, *_SPECIAL, abs, bool, float, int, round) or fn in homes)


def _is_pointwise(source: Op) -> bool:
    return source.record.elementwise and has_scalar_form(source.fn) and source.target.is_array


def _each(shape: Any, body: Any, index: Any = ()) -> None:
    if len(index) == len(shape):
        body(index)
    else:
        for i in range(shape[len(index)]):
            _each(shape, body, (*index, i))


def _fold(shape: Any, step: Any, total: Any, index: Any = ()) -> Any:
    if len(index) == len(shape):
        return step(total, index)
    for k in range(shape[len(index)]):
        total = _fold(shape, step, total, (*index, k))
    return total


class Loops(Rerun):
    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.memory, nesting = Memory(program), Nesting(program)
        self.fused = {
            inner.op
            for user, nested in nesting.inner.items()
            for inner in nested.values()
            if user.op and self._fuses(inner.op, nesting.reads(inner), user.op)
        }
        self.waiting: dict[Var, Elements] = {}
        self.compared: list[tuple[Block, set[Any]]] = []  # pairs of extents that are equal

    def _fuses(self, made: Op, operands: list[Var], user: Op) -> bool:
        """Whether its user can compute each of its elements in passing, and only once."""
        if not _is_pointwise(made):
            return False
        if user.fn in _STORES:
            is_value = user.args[2] is made.target
            return is_value and self.memory.aliases(user.args[0]).isdisjoint(operands)
        if user.targets and _is_pointwise(user):
            own, whole = made.target.type.shape, user.target.type.shape
            return len(own) == len(whole) and 1 not in own
        return user.fn in (*_COMBINERS, unbroadcast)

    def statement(self, source: Op) -> None:
        if source in self.fused:
            self.waiting[source.target] = self._pointwise(source)
        else:
            super().statement(source)

    def operation(self, source: Op) -> Any:
        s, fn = self.s, source.fn
        if fn in (intrinsics.throw, intrinsics.show):
            if fn is intrinsics.show and source.args[0] is not warnings.warn:
                raise NotStaticError(f"{source.args[0].__name__} is called")
            return (
                s.emit(intrinsics.throw, ValueError)
                if fn is intrinsics.show
                else s.fail(ValueError)
            )
        if fn in (intrinsics.text, intrinsics.independent):
            return ""
        if fn is stop_gradient:
            return self._given(source.args[0])
        if fn in _STORES:
            return self._store(source)
        if not source.targets or source.record is COPY or fn is intrinsics.new_tape:
            return super().operation(source)
        type_ = source.target.type
        if _is_pointwise(source):
            return self._made(self._pointwise(source), type_.dtype)
        if (
            source.record.elementwise
            and has_scalar_form(fn)
            and any(v.is_array for v in source.reads)
        ):
            return self._pointwise(source).at(())  # of arrays with no axes
        if fn in _MAKERS:
            given = self._given(source.args[0])
            shape = s.shape(given) if fn is not _MAKERS[fn] else self._extents(given)
            return self._new(_MAKERS[fn], shape, type_.dtype)
        is_bare = source.target.is_array and not type_.shape  # Numba would give a number
        if fn is op.getitem and is_bare and not source.args[0].type.shape:
            return self._given(source.args[0])
        if fn is op.getitem and (is_bare or is_advanced(typed(source.args[1]))):
            if is_bare and self.memory.written_after(
                source.target, self.memory.flow.birth(source.target)
            ):
                raise NotStaticError("a view with no axes sees a write")
            array, place = self._place(*self._given(source.args))
            picked = Elements(place.shape, lambda index: self._load(array, place.at(index)))
            return self._made(picked, type_.dtype)
        if fn is np.broadcast_to and not self.memory.is_written(source.target):
            shape = self._extents(self._given(source.args[1]))
            return self._made(self._fitted(self._elements(source.args[0]), shape), type_.dtype)
        is_unsure = fn is np.reshape and not getattr(typed(source.args[0]), "contiguous", True)
        if is_unsure and self.memory.is_written(source.target):
            raise NotStaticError("memory of unknown layout is reshaped and written")
        if fn is np.array:
            return self._array(source)
        if fn in (*_COMBINERS, unbroadcast):
            return self._reduction(source)
        if fn in (np.matmul, op.matmul) and (product := self._product(source)) is not None:
            return product
        if not (is_pure(source) or fn is intrinsics.pop):
            raise NotStaticError(f"{source.record.name} has effects")
        return super().operation(source)

    # Operands

    def _given(self, operand: Any) -> Any:
        return Op(COPY, (operand,)).with_operands(self.whole).args[0]

    def _extents(self, shape: Any) -> tuple[Any, ...]:
        given = shape if isinstance(shape, (tuple, list)) else [shape]
        return tuple(self.s.call(int, extent) for extent in given)

    def _load(self, array: Var, index: Index) -> Any:
        return self.s.emit(op.getitem, array, index)

    def _elements(self, operand: Any) -> Elements:
        """Those of an operand of the old program."""
        if isinstance(operand, Var) and operand in self.waiting:
            return self.waiting[operand]
        return self._of(self._given(operand))

    def _of(self, value: Any) -> Elements:
        if isinstance(value, Var) and value.is_array:
            return Elements(self.s.shape(value), lambda index: self._load(value, index))
        return Elements((), lambda index: value)

    def _as(self, value: Any, dtype: np.dtype[Any]) -> Any:
        return (
            value if numeric(typed(value)).dtype == dtype else self.s.call(cast, value, dtype.type)
        )

    def _refuse(self, test: Any) -> None:
        if test is True:
            raise NotStaticError("extents do not agree")
        self.s.branch(test, lambda: self.s.fail(ValueError), lambda: None)

    def _require_equal(self, a: Any, b: Any) -> None:
        sizes = [n if isinstance(n, int) else n.type.size for n in (a, b)]
        keys = {(getattr(n, "symbol", None), getattr(n, "offset", n)) for n in sizes}
        if not any(block is self.s.block and keys == known for block, known in self.compared):
            self.compared.append((self.s.block, keys))
            self._refuse(self.s.call(op.ne, a, b))

    def _fitted(self, elements: Elements, shape: Sequence[Any]) -> Elements:
        """Broadcast along the axes that are missing, or whose extent is the constant 1."""
        own = elements.shape
        extra = len(own) - len(shape)
        for k, extent in enumerate(own):
            if extent != 1:
                self._require_equal(extent, shape[k - extra] if k >= extra else 1)

        def at(index: Index) -> Any:
            places = [0 if n == 1 or k < extra else index[k - extra] for k, n in enumerate(own)]
            return elements.at(tuple(places))

        return Elements(tuple(shape), at)

    def _together(self, operands: Sequence[Elements]) -> list[Elements]:
        rank = max(len(operand.shape) for operand in operands)
        columns = [[x.shape[k] for x in operands if len(x.shape) >= -k] for k in range(-rank, 0)]
        longest = [[n for n in column if n != 1] or [1] for column in columns]
        shape = [min(column, key=lambda n: isinstance(n, Var)) for column in longest]
        return [self._fitted(operand, shape) for operand in operands]

    # Results

    def _new(self, maker: Any, shape: Sequence[Any], dtype: np.dtype[Any]) -> Var:
        options = {} if dtype == np.float64 else {"dtype": dtype.type}
        return self.s.emit(maker, tuple(shape), **options)

    def _for_each(self, shape: Sequence[Any], body: Callable[[Index], Any]) -> None:
        self.s.call(_each, tuple(shape), Callback(body))

    def _made(self, elements: Elements, dtype: np.dtype[Any]) -> Var:
        out = self._new(np.empty, elements.shape, dtype)
        self._for_each(elements.shape, lambda i: self.s.emit(op.setitem, out, i, elements.at(i)))
        return out

    def _pointwise(self, source: Op) -> Elements:
        s, fn, dtype = self.s, source.fn, source.target.type.dtype
        given = source.args[:1] if fn is cast else source.args
        operands = self._together([self._elements(operand) for operand in given])
        options = self._given(dict(source.keywords))

        def at(index: Index) -> Any:
            values = [operand.at(index) for operand in operands]
            outer, s.derived = s.derived, source.derived
            if fn is np.where:
                sides = [self._as(value, dtype) for value in values[1:]]
                values = [s.call(intrinsics.select, s.truth(values[0]), *sides)]
            elif fn not in (np.copy, cast):
                values = [s.call(fn, *values, **options)]
            s.derived = outer
            return self._as(values[0], dtype)

        return Elements(operands[0].shape, at)

    def _array(self, source: Op) -> Var:
        dtype, items = source.target.type.dtype, self._given(source.args[0])
        leaves: list[tuple[Index, Any]] = [((), items)]
        while leaves and all(isinstance(item, (list, tuple)) for _, item in leaves):
            leaves = [((*at, k), part) for at, item in leaves for k, part in enumerate(item)]
        if not leaves or any(isinstance(item, (list, tuple)) for _, item in leaves):
            raise NotStaticError("an array is made from a mix of arrays and lists")
        inner = self._of(leaves[0][1]).shape
        out = self._new(np.empty, [*source.target.type.shape[: len(leaves[0][0])], *inner], dtype)
        for at, item in leaves:
            part = self._of(item)
            for own, first in zip(part.shape, inner, strict=True):
                self._require_equal(own, first)
            self._for_each(inner, lambda i, at=at, part=part: self._put(out, at + i, part.at(i)))  # type: ignore[misc]
        return out

    def _reduction(self, source: Op) -> Any:
        s, terms, dtype = self.s, self._elements(source.args[0]), source.target.type.dtype
        rank = len(terms.shape)
        if source.fn is unbroadcast:
            shape = self._extents(self._given(source.args[1]))
            kept = list(range(rank - len(shape), rank))
            axes = [k for k in range(rank) if k not in kept or shape[k - rank] == 1]
            for k in set(kept) - set(axes):
                self._require_equal(terms.shape[k], shape[k - rank])
        else:
            axes = sorted(as_axes(source.keywords["axis"], rank))
            kept = [k for k in range(rank) if source.keywords["keepdims"] or k not in axes]
        combine = _COMBINERS.get(source.fn, op.add)
        wide = np.dtype(np.float64) if combine is op.add and dtype.kind == "f" else dtype
        is_extreme = source.fn in (np.max, np.min)  # with no first element, it raises

        def at(outer: Index) -> Any:
            def term(inner: Index) -> Any:
                places = dict(zip(kept, outer, strict=True)) | dict(zip(axes, inner, strict=True))
                return self._as(terms.at(tuple(places[k] for k in range(rank))), wide)

            start = term((0,) * len(axes)) if is_extreme else wide.type(source.fn is np.all)
            step = Callback(lambda total, inner: s.call(combine, total, term(inner)))
            return self._as(s.call(_fold, tuple(terms.shape[k] for k in axes), step, start), dtype)

        totals = Elements(tuple(1 if k in axes else terms.shape[k] for k in kept), at)
        return self._made(totals, dtype) if source.target.is_array else at(())

    def _product(self, source: Op) -> Any:
        """Loops for a product with a vector, or of small matrices. BLAS is better at the rest."""
        s, dtype = self.s, source.target.type.dtype
        shapes = [operand.type.shape for operand in source.args]
        is_small = all(isinstance(n, int) for shape in shapes for n in shape)
        ranks = sorted(map(len, shapes))
        if dtype.kind == "b" or ranks[1] > 2 or (ranks[0] == 2 and not is_small):
            return None
        a, b = map(self._elements, source.args)
        self._require_equal(a.shape[-1], b.shape[0])
        rows = len(a.shape) - 1

        def term(i: Index, k: Index, j: Index) -> Any:
            return s.call(op.mul, a.at(i + k), b.at(k + j))

        def dot(i: Index) -> Any:
            step = Callback(lambda total, k: s.call(op.add, total, term(i, k, ())))
            return s.call(_fold, b.shape, step, dtype.type(0))

        if len(b.shape) == 1:
            return self._made(Elements(a.shape[:1], dot), dtype) if rows else dot(())
        out = self._new(np.zeros, (*a.shape[:-1], b.shape[1]), dtype)

        def add(index: Index) -> None:
            i, k, j = index[:rows], index[rows:-1], index[-1:]
            s.emit(add_at, out, i + j, term(i, k, j))

        self._for_each((*a.shape, b.shape[1]), add)
        return out

    # Indexing

    def _place(self, array: Var, index: Any) -> tuple[Var, Elements]:
        """A view of the array, and for each element that is picked, its index in that view."""
        s, items, parts = self.s, items_of(index), parts_of(typed(index), len(array.type.shape))
        picks = [part for part in parts if part.kind in ("int", "array")]
        slices = [part.item(items) if part.kind == "slice" else slice(None) for part in parts]
        slices = [item for item, part in zip(slices, parts, strict=True) if part.kind != "new"]
        view = array if all(x == slice(None) for x in slices) else self._load(array, tuple(slices))
        chosen = self._together([self._of(part.item(items)) for part in picks]) if picks else []
        picked = chosen[0].shape if chosen else ()
        first = advanced_position(parts, typed(index)) if picked else 0
        others = [part for part in parts if part not in picks]
        rest = [1 if part.kind == "new" else s.extent(view, part.axis) for part in others]

        def at(index: Index) -> Index:
            inner, outer = (
                index[first:][: len(picked)],
                index[:first] + index[first + len(picked) :],
            )
            places = {p.axis: i for p, i in zip(others, outer, strict=True) if p.kind == "slice"}
            places |= {p.axis: own.at(inner) for p, own in zip(picks, chosen, strict=True)}
            return tuple(places[axis] for axis in sorted(places))

        return view, Elements((*rest[:first], *picked, *rest[first:]), at)

    def _put(self, array: Var, index: Index, value: Any, store: Any = op.setitem) -> None:
        given, dtype = numeric(typed(value)), array.type.dtype
        if dtype.kind in "iu" and given.dtype != dtype and given.dtype.kind != "b":
            if dtype != np.int64 and isinstance(value, Var):
                raise NotStaticError(f"a number may not fit in an array of {dtype}")
            value = self.s.call(int, value)
        self.s.emit(store, array, index, self._as(value, dtype) if dtype.kind == "b" else value)

    def _store(self, source: Op) -> None:
        target, index, value = source.args
        aliases = self.memory.aliases(target)
        if any(isinstance(item, Var) and item in aliases for item in items_of(index)):
            raise NotStaticError("an array is written through an index that shares its memory")
        values = self._elements(value)
        if isinstance(value, Var) and value in aliases:
            values = self._of(self._made(values, value.type.dtype))
        view, place = self._place(*self._given((target, index)))
        values = self._fitted(values, place.shape)
        self._for_each(place.shape, lambda i: self._put(view, place.at(i), values.at(i), source.fn))
