"""Emitting typed statements, folding what is constant on the way."""

from __future__ import annotations

import operator as op
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.evaluation import evaluated
from ast_xform.core.form import Block, Op, Var, make_op, typed, variables
from ast_xform.core.records import Record, lookup
from ast_xform.core.types import (
    PYTHON_NUMBERS,
    Array,
    NotStaticError,
    Scalar,
    Size,
    Type,
    broadcast,
    is_number,
    numeric,
    sample,
    value_of,
)
from ast_xform.errors import Origin
from ast_xform.runtime.arithmetic import cast, extent

_DEEPEST_BLOCK = 64  # Python indents at most 100 levels
_MOST_OPERATIONS = 100_000  # counting those that are tried and thrown away
_ORDERINGS = (op.lt, op.le, op.gt, op.ge, op.eq, op.ne)


def _elementwise_type(fn: Any, operands: Sequence[Any]) -> Type:
    types = [numeric(operand) for operand in operands]
    shape = broadcast([type_.shape for type_ in types])
    found = evaluated(fn, [sample(operand) for operand in operands])
    if not (is_number(found) or isinstance(found, np.ndarray)):
        raise NotStaticError(f"{fn.__name__} does not give a number")
    dtype = found.dtype if isinstance(found, np.ndarray) else np.dtype(type(found))
    python: bool | None = type(found) in PYTHON_NUMBERS
    if any(getattr(type_, "python", False) is None for type_ in types):
        as_python = [
            sample(x).item() if getattr(x, "python", False) is None else sample(x) for x in operands
        ]
        other = evaluated(fn, as_python)
        is_counted = dtype.kind == "b" and type(other) is int  # as in `True + True`
        if is_counted or (type(other) not in PYTHON_NUMBERS and other.dtype != dtype):
            raise NotStaticError("the dtype of a result depends on the path taken")
        python = python or (None if type(other) in PYTHON_NUMBERS else False)
    if shape:
        ordered = all(t.contiguous for t in types if isinstance(t, Array) and len(t.shape) > 1)
        return value_of(dtype, shape, ordered)
    if type(found) is int:
        if fn is op.pow and ((size := _size(operands[1])).least is None or size.least < 0):
            raise NotStaticError("an integer power is a float if its exponent is negative")
        return Scalar(dtype, True, _integer_size(fn, operands))
    return Scalar(dtype, python)


def _size(operand: Any) -> Size:
    return getattr(numeric(operand), "size", None) or Size(None)


def _integer_size(fn: Any, operands: Sequence[Any]) -> Size:
    if len(operands) != 2:
        keeps = fn in (int, op.index, op.pos)
        return _size(operands[0]) if keeps else Size(0 if fn is abs else None)
    a, b = operands
    if fn in (op.add, op.sub) and type(b) is int:
        return _size(a) + fn(0, b)
    if fn is op.add and type(a) is int:
        return _size(b) + a
    low, high = _size(a).least, _size(b).least
    if fn is op.mod and high is not None and high >= 0:
        return Size(0)
    if low is None or high is None or (fn is not op.add and min(low, high) < 0):
        return Size(None)
    if fn in (op.add, op.mul) or (fn is op.floordiv and type(b) is int and b):
        return Size(fn(low, high))
    return Size(0 if fn in (op.floordiv, op.pow) else None)


def _decided(fn: Any, a: Any, b: Any) -> bool | None:
    """The outcome of comparing two integers, if their sizes settle it."""
    x, y = _size(a), _size(b)
    if x.symbol and x.symbol == y.symbol:
        return bool(fn(x.offset, y.offset))
    if type(b) is int and x.least is not None and fn(x.least, b) == fn(x.least + 1, b):
        return bool(fn(x.least, b)) if x.least >= b else None
    return None


def _converts_to_itself(fn: Any, operands: Sequence[Any]) -> bool:
    if fn not in (bool, int, float, op.index, cast) or not isinstance(operands[0], Scalar):
        return False
    wanted = np.dtype(operands[1]).type if fn is cast else int if fn is op.index else fn
    return operands[0].python is not None and type(sample(operands[0])) is wanted


def _integer_identity(fn: Any, args: Sequence[Any]) -> Var | None:
    """The operand that `n + 0` or `1 * n` gives back."""
    if fn is op.add or fn is op.mul or fn is op.sub:
        for value, other in (args,) if fn is op.sub else (args, args[::-1]):
            is_neutral = type(other) is int and other == (fn is op.mul)
            if is_neutral and isinstance(value, Var) and getattr(value.type, "size", None):
                return value
    return None


def _has_singles(args: Sequence[Any]) -> bool:
    return any(getattr(var.type, "dtype", None) == np.float32 for var in variables(tuple(args)))


def _is_unsure_double(operand: Any) -> bool:
    """Whether it may be a Python float or a NumPy one, which promote a float32 differently."""
    return isinstance(operand, Var) and operand.type == Scalar(np.dtype(np.float64), None)


def _is_faithful(size: Any) -> bool:
    """Whether the variable that a size is known by has as good a bound."""
    if isinstance(size, int) or size.symbol[1] is not None:
        return True
    floor = size.symbol[0].type.size.least
    return floor is not None and bool(floor + size.offset >= size.least)


class Builder:
    """Appends statements to `block`."""

    def __init__(self) -> None:
        self.block: Block = []
        self.origin: Origin | None = None
        self.derived = False  # whether derivative arithmetic is being emitted
        self._depth = 0
        self.repeated = False  # whether an operation is being emitted that has run before
        self.definitions: dict[Var, Op] = {}
        self.writes = 0  # how many stores have been emitted

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        if self._depth >= _DEEPEST_BLOCK:
            raise NotStaticError("the code is nested too deeply")
        outer, self.block = self.block, [] if block is None else block
        self._depth += 1
        try:
            yield self.block
        finally:
            self._depth -= 1
            self.block = outer

    def emit(self, fn: Any, *args: Any, **keywords: Any) -> Any:
        record = lookup(fn)
        bound = record and record.bind(args, keywords)
        assert record, fn
        assert bound, fn
        return self.primitive(record, *bound)

    def primitive(self, record: Record, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        if self.derived and record.elementwise and _has_singles(args):
            args = tuple(
                self.emit(cast, x, np.float64) if _is_unsure_double(x) else x for x in args
            )
        operands = typed(args)
        if _converts_to_itself(record.fn, operands):
            return args[0]
        folds = record.elementwise and not keywords and not any(variables(args))
        if folds and all(map(is_number, args[:1])):
            found = evaluated(record.fn, args)
            if is_number(found):
                return found
        if (same := _integer_identity(record.fn, args)) is not None:
            return same
        if record.fn in _ORDERINGS and (outcome := _decided(record.fn, *operands)) is not None:
            return outcome
        if record.result:
            type_ = record.result(*operands, **typed(dict(keywords)))
        elif record.elementwise:
            type_ = _elementwise_type(record.fn, operands)
        else:
            raise NotStaticError(f"the type of {record.name}'s result is not known")
        return self.append(record, args, keywords, type_)

    def append(
        self, record: Record, args: tuple[Any, ...], keywords: Mapping[str, Any], type_: Any
    ) -> Any:
        """Emit a call whose result has that type, or that tuple of types, or none."""
        if len(self.definitions) > _MOST_OPERATIONS:
            raise NotStaticError("the code is too large to specialise")
        unpacks = isinstance(type_, tuple)
        targets = tuple(map(Var, type_ if unpacks else filter(None, [type_])))
        operation = Op(
            record, args, keywords, targets, unpacks, self.is_derived(record), self.repeated
        )
        self.block.append(make_op(operation, self.origin))
        self.definitions |= dict.fromkeys(targets, operation)
        self.writes += record.writes
        return type_._make(targets) if hasattr(type_, "_fields") else operation.value

    def is_derived(self, record: Record) -> bool:
        return self.derived

    def extent(self, array: Var, axis: int) -> Any:
        """An axis's length, computed from the variable that its size is known by."""
        size = array.type.shape[axis]
        return self.extent_of(size) if _is_faithful(size) else self.emit(extent, array, axis)

    def extent_of(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        owner, axis = size.symbol
        base = owner if axis is None else self.emit(extent, owner, axis)
        if not size.offset:
            return base
        return self.emit(op.add if size.offset > 0 else op.sub, base, abs(size.offset))

    def shape(self, value: Any) -> tuple[Any, ...]:
        rank = len(numeric(typed(value)).shape)
        return tuple(self.extent(value, axis) for axis in range(rank))

    def placeholder(self, type_: Type) -> Any:
        """A value for a merge variable on a path that never reads it."""
        if isinstance(type_, Array):
            shape = tuple(n if isinstance(n, int) else 0 for n in type_.shape)
            return self.emit(np.zeros, shape, type_.dtype.type)
        return type(sample(type_))(0) if isinstance(type_, Scalar) else type_.kind()


def without_symbols_after(type_: Any, serial: int) -> Any:
    """The type without the symbols of variables newer than `serial`, which are thrown away."""

    def cleared(size: Any) -> Any:
        symbol: Any = getattr(size, "symbol", None)
        return Size(size.least) if symbol and symbol[0].serial > serial else size

    if isinstance(type_, Array):
        return replace(type_, shape=tuple(map(cleared, type_.shape)))
    return replace(type_, size=cleared(type_.size))
