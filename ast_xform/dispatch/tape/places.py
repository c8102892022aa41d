"""Where derivatives are kept: a slot for a scalar, a shadow for a buffer, and views of shadows.

A place holds a tangent or a cotangent, or None for zero. A complex cotangent is kept as a pair of
reals, so that `z.imag` is a view like any other. Arithmetic goes through `run`, which lets an
enclosing level follow it. Views of a shadow need no such care: they share its buffer.
"""

from __future__ import annotations

import operator as op
import weakref
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ast_xform.dispatch.tape.boxes import Run, bare
from ast_xform.runtime.arithmetic import add_at, cast, overlaps_itself, unbroadcast


def root_of(array: Any) -> Any:
    """The array that owns an array's memory, or the last one on the way to its owner."""
    holder = array.base
    while holder is not None:
        if isinstance(holder, np.ndarray):
            array = holder
        elif type(holder) is np.nditer:
            holder = next((a for a in holder.operands if np.may_share_memory(a, array)), None)
            continue
        owner = holder.obj if type(holder) is memoryview else getattr(holder, "base", None)
        holder = None if owner is holder else owner  # Cython's arrays are their own base
    return array


def fit(run: Run, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """A derivative, summed or broadcast to a shape, and cast. No axes give a scalar."""
    if type(value) is float and not shape:
        return dtype.type(value)
    seen = bare(value)
    if not isinstance(seen, (np.ndarray, np.generic)):
        value = seen = run(np.array, value)
    if not shape and seen.shape and run is op.call:
        value = np.add.reduce(seen, None)
    elif seen.shape != shape:
        is_within = not shape or seen.shape[-len(shape) :] == shape
        joint = seen.shape if is_within else np.broadcast_shapes(seen.shape, shape)
        if joint != seen.shape:
            value = run(np.broadcast_to, value, joint)
        if joint != shape:
            value = run(unbroadcast, value, shape)
    if seen.dtype != dtype:
        if seen.dtype.kind == "c" != dtype.kind:
            value = run(getattr, value, "real")
        value = run(cast, value, dtype)
    return run(op.getitem, value, ()) if not shape and type(value) is np.ndarray else value


class Slot:
    """The derivative of one scalar."""

    __slots__ = ("d", "dtype")
    shape = ()

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.d: Any = None
        self.dtype = dtype

    def clear(self) -> None:
        self.d = None

    def read(self, run: Run) -> Any:
        return self.d

    def take(self, run: Run) -> Any:
        d, self.d = self.d, None
        return d

    def add(self, run: Run, value: Any) -> None:
        if type(value) is not self.dtype.type:
            value = fit(run, value, (), self.dtype)
        self.d = value if self.d is None else run(op.add, self.d, value)


class _Memory(weakref.ref[Any]):
    """The layout of an array. Its entry in a level's table goes when the array does."""

    __slots__ = ("dtype", "key", "shape", "strides")

    def __init__(self, array: Any, forget: Any) -> None:
        self.key = id(array)
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype


class Buffer(_Memory):
    """The shadow of an array that owns its memory.

    `d` is borrowed, in any layout, until a part of it must be addressed. From then on it lies in
    `flat`, laid out as the array is.
    """

    __slots__ = ("d", "flat", "loss", "offset", "size", "written")

    def __init__(self, array: Any, forget: Any) -> None:
        _Memory.__init__(self, array, forget)
        self.d: Any = None
        self.flat: Any = None
        self.loss: Any = None  # set if the array is poisoned but not floating
        self.written = False
        self.offset, self.size = 0, array.size
        if array.base is not None:
            low, high = byte_bounds(array)
            self.offset, self.size = _address(array) - low, -((low - high) // array.itemsize)

    @property
    def buffer(self) -> Buffer:
        return self

    def clear(self) -> None:
        self.d = self.flat = None

    def dense(self, run: Run) -> Any:
        """The shadow, as an array that may be written."""
        if self.flat is None:
            borrowed, self.flat = self.d, np.zeros(self.size, self.dtype)
            self.d = np.ndarray(self.shape, self.dtype, self.flat, self.offset, self.strides)
            if borrowed is not None:
                run(op.setitem, self.d, ..., borrowed)
        return self.d

    def read(self, run: Run) -> Any:
        self.flat = None  # the reader may keep it, so it is borrowed from now on
        return self.d

    def take(self, run: Run) -> Any:
        d, self.d, self.flat = self.d, None, None
        return d

    def add(self, run: Run, value: Any) -> None:
        shape, dtype = self.shape, self.dtype
        if type(value) is not np.ndarray or value.shape != shape or value.dtype != dtype:
            value = fit(run, value, shape, dtype)
        if self.flat is not None:
            run(add_at, self.d, ..., value)
        else:
            self.d = value if self.d is None else run(op.add, self.d, value)


class View(_Memory):
    """The part of a shadow that matches a view of its buffer."""

    __slots__ = ("buffer", "is_contiguous", "offset")
    buffer: Buffer
    offset: int

    def attach(self, buffer: Buffer) -> View:
        array: Any = self()
        self.is_contiguous = array.flags.forc
        is_whole = self.is_contiguous and array.nbytes == buffer.size * buffer.dtype.itemsize
        start = 0 if is_whole else _address(array) - _address(buffer()) + buffer.offset
        self.buffer, self.offset = buffer, start if 0 not in self.shape else 0
        return self

    def clear(self) -> None:
        self.buffer.clear()

    def dense(self, run: Run) -> Any:
        self.buffer.dense(run)
        return np.ndarray(self.shape, self.dtype, self.buffer.flat, self.offset, self.strides)

    def read(self, run: Run) -> Any:
        return None if self.buffer.d is None else run(np.copy, self.dense(run))

    def take(self, run: Run) -> Any:
        if (d := self.read(run)) is not None:
            run(op.setitem, self.dense(run), ..., 0)
        return d

    def add(self, run: Run, value: Any) -> None:
        shadow = self.dense(run)
        if type(value) is not np.ndarray or value.shape != self.shape or value.dtype != self.dtype:
            value = fit(run, value, self.shape, self.dtype)
        if self.is_contiguous or not overlaps_itself(self):
            run(add_at, shadow, ..., value)
        elif 0 in self.strides and not overlaps_itself(self, skip_broadcast=True):
            once = shadow[tuple(slice(None if stride else 1) for stride in self.strides)]
            run(add_at, once, ..., run(unbroadcast, value, once.shape))
        else:
            run(add_at, shadow, tuple(np.indices(self.shape, sparse=True)), value)


Place: TypeAlias = Slot | Buffer | View


def zeros(place: Place) -> Any:
    return np.zeros(place.shape, place.dtype)[()]


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]
