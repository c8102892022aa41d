"""The arrays of a loop's body, held for all of its iterations at once.

    for x in samples:                 h = np.tanh(w @ samples.T)
        h = np.tanh(w @ x)

The iterations run along a last axis. So one element is a contiguous vector, for an inner loop to
work on in SIMD, and a product with a shared matrix becomes one product of two matrices.
"""

from __future__ import annotations

import math
import operator as op
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.analysis.effects import is_alias, is_pure, is_view, raises_on_values
from ast_xform.core.form import Op, Var, substitute, typed, variables
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import require
from ast_xform.core.types import Shape, as_axes, numeric
from ast_xform.runtime.arithmetic import add_at, cast, extent
from ast_xform.specialise import calls, objects
from ast_xform.specialise.rewrites.simd.lanes import (
    ALL,
    DependentError,
    Lanes,
    Part,
    is_array,
    varies,
)

if TYPE_CHECKING:
    from ast_xform.specialise.rewrites.simd.body import Body

_LIKE: dict[Any, Any] = {np.zeros_like: np.zeros, np.empty_like: np.empty, np.ones_like: np.ones}
_REDUCTIONS = (np.sum, np.prod, np.max, np.min, np.any, np.all)
_DTYPES = frozenset(map(np.dtype, (np.float64, np.int64, np.bool_)))  # which promote as numbers do
_SHORT = 16  # elements, too few for an operation on them to make good use of SIMD
# In arithmetic operations. Long arrays fill their vectors already, and would leave the cache.
_GAIN_IF_SHORT, _LOSS_IF_LONG, _GAIN_OF_A_SHARED_MATRIX = 2, 3, 80


def _is_short(shape: Shape) -> bool:
    return all(isinstance(n, int) for n in shape) and math.prod(shape) <= _SHORT  # type: ignore[arg-type]


class Arrays:
    def __init__(self, body: Body) -> None:
        self.body, self.s, self.memory = body, body.s, body.memory

    # Values

    def is_written(self, var: Var) -> bool:
        return self.memory.written_in(var, self.body.loop)

    def _value(self, operand: Any) -> Any:
        """An operand's `Lanes`, or the value that all iterations share."""
        found = self.body.get(operand)
        if isinstance(found, Lanes):
            return found
        if is_array(operand):
            is_plain = not (isinstance(found, Part) or self.is_written(operand))
            return found if is_plain else self.body.accesses.load(operand)
        return Lanes(self.body.spread(found)) if varies(found) else found

    def _varies(self, operand: Any) -> bool:
        return any(varies(self.body.get(var)) for var in variables(operand))

    def shared(self, operand: Any) -> Any:
        if self._varies(operand):
            raise DependentError
        return substitute(operand, self._value)

    def aligned(self, operand: Any) -> Any:
        """An operand that broadcasts against the iterations."""
        found = self._value(operand)
        if isinstance(found, Lanes):
            return found.array
        return self.s.emit(op.getitem, found, (..., None)) if is_array(found) else found

    def full(self, operand: Any) -> Any:
        """An operand, or a nest of them, with an entry for each iteration."""
        if isinstance(operand, (list, tuple)):
            return [self.full(item) for item in operand]
        found = self.aligned(operand)
        if self._varies(operand):
            return found
        return self.s.emit(np.broadcast_to, found, (*self.s.shape(found)[:-1], self.body.count))

    def _shape(self, array: Var) -> tuple[Any, ...]:
        found = self.body.get(array)
        if isinstance(found, Part):
            return found.shape(self.s)
        return self.s.shape(found.array)[:-1] if isinstance(found, Lanes) else self.s.shape(found)

    def held(self, var: Var, value: Any) -> Any:
        """An array as an inner loop carries it. One that is written keeps its memory."""
        if self.is_written(var):
            if not isinstance(value, Lanes):
                raise DependentError
            return value.array
        self.body.values[var] = value
        return (
            self.s.emit(np.copy, self.full(var)) if var in self.body.varying else self.shared(var)
        )

    # Operations

    def operation(self, source: Op) -> Any:
        """Emit an operation that takes or makes an array, and return its value."""
        s, fn, first = self.s, source.fn, source.args[0]
        if fn is extent:
            return self._shape(first)[source.args[1]]
        if fn is require:
            return s.emit(require, self.body.masked(self.aligned(first), True))
        if fn in (op.getitem, op.setitem, add_at) and self._varies(source.args[1]):
            return self._at_own_position(source)
        if fn in (op.setitem, add_at):
            return self._store(source)
        if len(source.targets) != 1 or source.unpacks or not is_pure(source):
            raise DependentError
        target, is_written = source.target, self.is_written(source.target)
        is_local = is_alias(source) and isinstance(self.body.get(first), Lanes)
        if is_view(source) and is_written and not is_local:
            raise DependentError
        if fn in _LIKE or fn in _LIKE.values():
            shape = self._shape(first) if fn in _LIKE else self.shared(first)
            shape = (*(shape if isinstance(shape, (tuple, list)) else [shape]),)
            shape += (self.body.count,) * is_written
            found = s.emit(_LIKE.get(fn, fn), shape, target.type.dtype.type)
        elif self._varies(source.reads):
            found = self._for_all(source)
        else:
            found = calls.typed_call(s, source.record, *self.shared((source.args, source.keywords)))
            if is_written:
                self.body.values[target] = found
                found = s.emit(np.copy, self.full(target))
        if not (is_written or (self._varies(source.reads) and fn not in _LIKE)):
            return found
        self._weigh(source)
        return self.body.lanes(found, target)

    def _weigh(self, source: Op) -> None:
        own = [var for var in source.reads if varies(self.body.get(var))]
        shapes = [var.type.shape for var in (*own, *source.targets)]
        if any(var.type.dtype not in _DTYPES for var in (*source.reads, *source.targets)):
            raise DependentError
        if any(sum(not _is_short((n,)) for n in shape) > 1 for shape in shapes):
            raise DependentError
        if is_view(source):
            return
        if source.fn is op.getitem or source.record.writes:
            shapes = [
                numeric(typed(source.args[2] if source.record.writes else source.target)).shape
            ]
        is_long = not all(map(_is_short, shapes))
        self.body.earn(-_LOSS_IF_LONG if is_long else _GAIN_IF_SHORT, is_long=is_long)

    def _index(self, index: Any) -> tuple[Any, ...]:
        items = self.shared(items_of(index))
        return (*items, *[ALL] * any(item is ... for item in items))

    def _store(self, source: Op) -> None:
        s, body, (array, index, value) = self.s, self.body, source.args
        target, dtype = body.get(array), array.type.dtype
        if not isinstance(target, Lanes) or isinstance(value, (list, tuple)):
            raise DependentError
        if dtype.kind != "f" and (source.fn is add_at or numeric(typed(value)).dtype != dtype):
            raise DependentError
        items, new = self._index(index), self.aligned(value)
        if body.mask is not True:
            old = -0.0 if source.fn is add_at else s.emit(op.getitem, target.array, items)
            new = body.masked(new, old)
        s.emit(source.fn, target.array, items, new)
        self._weigh(source)

    def _at_own_position(self, source: Op) -> Any:
        """An element of a short vector, which each iteration finds by comparing with them all."""
        s, body, (array, index, *stored) = self.s, self.body, source.args
        vectors, (position, *others) = body.get(array), items_of(index)
        shape = array.type.shape
        if not (isinstance(vectors, Lanes) and len(shape) == 1 and _is_short(shape)) or others:
            raise DependentError
        if array.type.dtype != np.float64 or not isinstance(position, Var) or 0 in shape:
            raise DependentError
        positions, values = body.spread(body.get(position)), map(body.spread, map(body.get, stored))
        picked = body.masked(s.call(_picked, positions, shape[0]), False)
        body.require(s.call(np.any, picked, 0))
        if source.fn is op.getitem:
            found = s.emit(np.copy, s.emit(op.getitem, vectors.array, 0))
            for k in range(1, shape[0]):
                found = s.call(
                    np.where, *[s.emit(op.getitem, x, k) for x in (picked, vectors.array)], found
                )
            return body.lanes(found, source.target)
        rest = -0.0 if source.fn is add_at else vectors.array
        return s.emit(source.fn, vectors.array, ..., s.call(np.where, picked, *values, rest))

    def _for_all(self, source: Op) -> Any:
        s, fn, (first, *rest) = self.s, source.fn, source.args
        rank, options = len(getattr(typed(first), "shape", ())), self.shared(source.keywords)
        if self._varies(tuple(source.keywords.values())):
            raise DependentError
        if fn is op.getitem:
            found = s.emit(op.getitem, self.full(first), self._index(rest[0]))
            is_seen = not source.target.is_array and self.is_written(first)
            return s.emit(np.copy, found) if is_seen else found
        if source.record.elementwise and source.target.is_array:
            if raises_on_values(source) or any(isinstance(x, (list, tuple)) for x in source.args):
                raise DependentError
            return s.primitive(source.record, tuple(map(self.aligned, source.args)), options)
        if fn in _REDUCTIONS and rank:
            axes = tuple(as_axes(options["axis"], rank))
            return s.emit(fn, self.full(first), axis=axes, keepdims=options["keepdims"])
        if fn is np.array:
            return s.emit(np.array, self.full(first), source.target.type.dtype.type)
        if fn is np.concatenate and (axis := (rest or [options.get("axis")])[0]) is not None:
            return s.emit(fn, self.full(first), axis % len(source.target.type.shape))
        if fn is np.reshape:
            shape = self.shared(rest[0] if isinstance(rest[0], (tuple, list)) else rest)
            return s.emit(fn, self.full(first), (*shape, self.body.count))
        if fn in (np.matmul, op.matmul) and all(len(x.type.shape) <= 2 for x in source.args):
            return self._product(*source.args)
        return self._by_rule(source, options)

    def _product(self, a: Var, b: Var) -> Any:
        s, body = self.s, self.body
        matrix, vector = (b, a) if self._varies(a) else (a, b)
        is_shared = not self._varies(matrix) and len(matrix.type.shape) == 2
        is_vector = len(vector.type.shape) == 1 or vector.type.shape[vector is b] == 1
        if is_shared and is_vector and body.mask is True and not _is_short(matrix.type.shape):
            body.earn(_GAIN_OF_A_SHARED_MATRIX, is_long=True)
            return s.call(_through_matrix, self.shared(matrix), self.full(vector), vector is b)
        if not (_is_short(matrix.type.shape[1:]) and _is_short(vector.type.shape[1:])):
            raise DependentError
        return s.call(_by_terms, self.aligned(a), self.aligned(b))

    def _by_rule(self, source: Op, options: Any) -> Any:
        """Through the rule for a batch, whose members run along a first axis."""
        s, record = self.s, source.record
        if not record.batched or not (self.body.mask is True or is_alias(source)):
            raise DependentError  # an idle iteration may hold anything
        if source.fn is np.searchsorted or source.record.outruns_loops:
            raise DependentError  # it would take the iterations one at a time
        flags = tuple(map(self._varies, source.args))
        if any(flag and not isinstance(x, Var) for flag, x in zip(flags, source.args, strict=True)):
            raise DependentError
        args = [
            s.call(np.moveaxis, self.full(x), -1, 0) if flag else self.shared(x)
            for flag, x in zip(flags, source.args, strict=True)
        ]
        given = objects.from_operand(s, tuple(args))
        found = calls.call_rule(s, record.batched, source.fn, flags, *given, **options)
        if not is_array(found):
            raise DependentError
        found = s.call(np.moveaxis, found, 0, -1)
        return found if is_view(source) else s.emit(cast, found, source.target.type.dtype.type)


def _picked(positions: Any, length: int) -> Any:
    return np.arange(length)[:, None] == np.where(positions < 0, positions + length, positions)


def _through_matrix(matrix: Any, vectors: Any, is_on_the_left: bool) -> Any:
    """The vectors may be matrices of one column, or else of one row."""
    if not is_on_the_left:
        return matrix.T @ vectors if vectors.ndim == 2 else (matrix.T @ vectors[0])[None]
    return matrix @ vectors if vectors.ndim == 2 else (matrix @ vectors[:, 0])[:, None]


def _by_terms(a: Any, b: Any) -> Any:
    if a.shape[-2] != len(b):
        raise ValueError("the inner extents of a matrix product differ")
    return np.sum(a * b if b.ndim == 2 else a[..., None, :] * b, a.ndim - 2)
