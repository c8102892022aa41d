"""What is known about a run-time value before it exists.

Type functions receive *operands*: a `Type` for each run-time value, any other value as itself,
and tuples, lists and slices of those.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ast_xform.errors import Origin

PYTHON_NUMBERS = (bool, int, float, complex)


class NotStaticError(Exception):
    """The program cannot be typed ahead of time. Never shown: the caller takes a general path."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        super().__init__(reason)
        self.reason, self.origin = reason, origin


class OnDeviceError(NotStaticError):
    """The call uses CuPy, and is compiled again for that."""


class OutputError(NotStaticError):
    """The code prints or logs, which no other way of typing a loop around it would mend."""


class FaultyCallError(NotStaticError):
    """The code will raise, or be refused, if it gets this far. Running it gives the real error."""


@dataclass(frozen=True, slots=True)
class Size:
    """An integer known only at run time. It equals `symbol + offset` if it has a symbol."""

    least: int | None = 0
    symbol: Any = None  # a variable, and one of its axes or None for the variable itself
    offset: int = 0

    def __add__(self, shift: int) -> Size:
        least = None if self.least is None else self.least + shift
        return Size(least, self.symbol, self.offset + shift if self.symbol else 0)


Extent: TypeAlias = int | Size
Shape: TypeAlias = tuple[Extent, ...]


@dataclass(frozen=True, slots=True)
class Scalar:
    dtype: np.dtype[Any]
    python: bool | None = False  # a Python number, a NumPy one, or (None) depending on the path
    size: Size | None = None  # for Python ints

    @property
    def shape(self) -> Shape:
        return ()


@dataclass(frozen=True, slots=True)
class Array:
    dtype: np.dtype[Any]
    shape: Shape
    contiguous: bool = True  # known to be C-contiguous


@dataclass(frozen=True, slots=True)
class Opaque:
    """A value that is only passed along: text, an exception, a tape."""

    kind: type


Numeric: TypeAlias = Scalar | Array
Type: TypeAlias = Scalar | Array | Opaque

BOOL = Scalar(np.dtype(bool), python=True)
INT = Scalar(np.dtype(np.int64), python=True, size=Size(None))
FLOAT = Scalar(np.dtype(np.float64), python=True)


def is_number(value: object) -> bool:
    return type(value) in PYTHON_NUMBERS or isinstance(value, (np.number, np.bool_))


def numeric(operand: Any) -> Numeric:
    """The type of an operand that must be a number or an array."""
    if isinstance(operand, (Scalar, Array)):
        return operand
    if type(operand) is int:
        return replace(INT, size=Size(operand))
    if is_number(operand):
        return Scalar(np.dtype(type(operand)), type(operand) in PYTHON_NUMBERS)
    raise NotStaticError(f"a {type(operand).__name__} is used as a number or an array")


def is_inexact(type_: Type) -> bool:
    """Whether values of this type can carry a derivative."""
    return not isinstance(type_, Opaque) and type_.dtype.kind in "fc"


def value_of(dtype: Any, shape: Iterable[Extent], contiguous: bool = True) -> Numeric:
    """The type of a computed result: NumPy gives a scalar where no axis is left."""
    shape = tuple(shape)
    return Array(np.dtype(dtype), shape, contiguous) if shape else Scalar(np.dtype(dtype))


def sample(operand: Any) -> Any:
    """A small value that promotes as the operand does, for asking NumPy about a result's dtype."""
    if isinstance(operand, Array):
        return np.ones((1,) * len(operand.shape), operand.dtype)
    if isinstance(operand, Scalar):
        one = operand.dtype.type(1)
        return one.item() if operand.python else one
    return operand


def least(extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent.least or 0


def is_positive(operand: Any) -> bool:
    """Whether an operand is certainly a Python int above zero."""
    size = getattr(numeric(operand), "size", None)
    return bool(size and size.least is not None and size.least > 0)


def same_extent(a: Extent, b: Extent) -> bool:
    """Whether two extents are certainly equal."""
    if isinstance(a, int) or isinstance(b, int):
        return a == b
    return a.symbol is not None and (a.symbol, a.offset) == (b.symbol, b.offset)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same_extent, a, b))


def as_extent(operand: Any) -> Extent:
    """An integer operand used as the length of an axis."""
    if isinstance(operand, Scalar) and operand.dtype.kind in "iu":
        size = operand.size or Size()
        return replace(size, least=max(size.least or 0, 0))
    if isinstance(operand, (int, np.integer)) and operand >= 0:
        return int(operand)
    raise NotStaticError("an extent is not a non-negative integer")


def as_shape(operand: Any) -> Shape:
    return tuple(map(as_extent, operand if isinstance(operand, (tuple, list)) else [operand]))


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """A constant `axis` argument as non-negative positions."""
    if axis is None:
        return tuple(range(ndim))
    axes = axis if isinstance(axis, (tuple, list)) else [axis]
    if not all(isinstance(k, (int, np.integer)) and -ndim <= k < ndim for k in axes):
        raise NotStaticError("an axis is out of range or not a constant")
    positions = tuple(int(k) % ndim for k in axes)
    if len(set(positions)) < len(positions):
        raise FaultyCallError("an axis is repeated")
    return positions


def product(extents: Iterable[Extent]) -> Extent:
    factors = [extent for extent in extents if extent != 1]
    if len(factors) == 1:
        return factors[0]
    bound = 1
    for factor in factors:
        bound *= least(factor)
    return bound if all(isinstance(factor, int) for factor in factors) else Size(bound)


def is_tiny(type_: Type) -> bool:
    """Whether it is an array of a few elements, which native code keeps in registers."""
    size = product(type_.shape) if isinstance(type_, Array) else None
    return isinstance(size, int) and 0 < size <= 12


def aligned(shapes: Sequence[Shape]) -> list[list[Extent]]:
    """For each axis of the broadcast result, the extents other than 1 that meet there."""
    rank = max(map(len, shapes), default=0)
    return [
        [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        for axis in range(-rank, 0)
    ]


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result: list[Extent] = []
    for extents in aligned(shapes):
        exact = {extent for extent in extents if isinstance(extent, int)}
        if len(exact) > 1:
            raise FaultyCallError("shapes cannot be broadcast together")
        if exact or not extents:
            result.append(exact.pop() if exact else 1)
            continue
        longest = max(extents, key=least)
        certain = least(longest) > 1 or all(same_extent(longest, e) for e in extents)
        result.append(longest if certain or len(extents) == 1 else Size())
    return tuple(result)


def always_broadcast(shapes: Sequence[Shape]) -> bool:
    """Whether broadcasting these shapes cannot fail."""
    return all(same_extent(extents[0], e) for extents in aligned(shapes) for e in extents[1:])


def _join_sizes(old: Extent, new: Extent, floor: int | None) -> Size:
    a, b = (Size(size) if isinstance(size, int) else size for size in (old, new))
    # A bound that falls is given up at once, so that loops reach their fixed point quickly.
    holds = a.least is not None and b.least is not None and b.least >= a.least
    bound = a.least if holds else floor
    return replace(a, least=bound) if same_extent(a, b) else Size(bound)


def join(old: Type, new: Type) -> Type | None:
    """A type that covers both, if there is one."""
    if isinstance(old, Array) and isinstance(new, Array):
        if old.dtype != new.dtype or len(old.shape) != len(new.shape):
            return None
        pairs = zip(old.shape, new.shape, strict=True)
        shape = tuple(a if a == b else _join_sizes(a, b, 0) for a, b in pairs)
        return Array(old.dtype, shape, old.contiguous and new.contiguous)
    if isinstance(old, Scalar) and isinstance(new, Scalar):
        if old.size and new.size:
            return replace(old, size=_join_sizes(old.size, new.size, None))
        if (old.dtype, old.python) == (new.dtype, new.python):
            return old
        if (old.dtype.kind == "b") != (new.dtype.kind == "b"):
            return None
        return Scalar(np.result_type(sample(old), sample(new)), python=None)
    return old if old == new else None


def with_symbols(type_: Type, owner: Hashable | None) -> Type:
    """Name each anonymous size after its owner; with no owner, make every size anonymous."""

    def named(size: Any, axis: int | None) -> Any:
        if not isinstance(size, Size) or (owner and size.symbol):
            return size
        return Size(size.least, owner and (owner, axis))

    if isinstance(type_, Array):
        return replace(type_, shape=tuple(named(e, k) for k, e in enumerate(type_.shape)))
    if isinstance(type_, Scalar) and type_.size:
        return replace(type_, size=named(type_.size, None))
    return type_
