"""What the rows of a list must be like to hold some items.

An item is given as a *sketch*, which has its lists written out and so outlives the current state.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, typed
from ast_xform.core.intrinsics import larger, smaller
from ast_xform.core.types import (
    PYTHON_NUMBERS,
    Array,
    NotStaticError,
    Scalar,
    as_extent,
    is_number,
    numeric,
    same_shape,
    sample,
)
from ast_xform.runtime.arithmetic import cast
from ast_xform.runtime.results import CLASSES
from ast_xform.specialise.builder import without_symbols_after
from ast_xform.specialise.values import Frozen, Ref, Rows, common_kind, leaves

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

EITHER = object  # among classes, it stands for those of a number that depend on the path taken


@dataclass(frozen=True)
class Layout:
    """`row` is the type of a row, or a layout for each position of a tuple. See `Rows`."""

    row: Array | tuple[Layout, ...]
    kind: str
    classes: tuple[type, ...] = ()
    form: type = tuple

    @property
    def is_tagged(self) -> bool:
        return len(self.classes) > 1 or EITHER in self.classes


@dataclass(frozen=True)
class Owned:
    """The sketch of a list of numbers that nothing else refers to, so a table can take it over."""

    contents: Any


@dataclass(frozen=True)
class Cell:
    """The sketch of a number that is stored in a row of a table."""

    value: Any


@contextmanager
def unchecked(s: Specialiser, applies: bool = True) -> Iterator[None]:
    """What is emitted meanwhile cannot raise, and so is dropped unless its result is needed."""
    outer, s.repeated = s.repeated, s.repeated or applies
    try:
        yield
    finally:
        s.repeated = outer


def is_scalar(value: Any) -> bool:
    return is_number(value) or (isinstance(value, Var) and isinstance(value.type, Scalar))


def python_class(dtype: np.dtype[Any]) -> type:
    return {"b": bool, "f": float, "c": complex}.get(dtype.kind, int)


def columns(rows: Rows) -> list[Rows]:
    return [x if isinstance(x, Rows) else Rows(x, None, "python") for x in rows.array]


def sketch(s: Specialiser, item: Any, *, holders: int | None = None) -> Any:
    """A list is `Owned` if the state refers to it no more often than `holders`."""
    if isinstance(item, (Ref, Frozen)) and item.kind is list:
        contents = item.contents if isinstance(item, Frozen) else s.state.get(item)
        if holders is not None and _can_be_owned(s, item, contents, holders):
            return Owned(contents)
        if isinstance(contents, tuple):
            return [sketch(s, part) for part in contents]
        return contents if isinstance(contents, Rows) else item
    if isinstance(item, tuple) and not _is_record(s, item):
        return tuple([sketch(s, part) for part in item])
    return item


def _is_record(s: Specialiser, item: Any) -> bool:
    """Whether it is a tuple, perhaps a named one, whose positions get rows of their own."""
    is_tuple = s.native and isinstance(item, tuple) and bool(item)
    return is_tuple and all(is_number(x) or isinstance(x, Var) for x in item)


def _can_be_owned(s: Specialiser, item: Any, contents: Any, holders: int) -> bool:
    if isinstance(contents, Rows):
        is_flat = contents.kind != "lists" and bool(contents.classes)
    else:
        is_flat = isinstance(contents, tuple) and bool(contents) and all(map(is_scalar, contents))
    if not (is_flat and s.native and isinstance(item, Ref) and not item.sealed):
        return False
    return sum(x is item for value in s.state.values() for x in leaves(value)) <= holders


def kind_of(s: Specialiser, item: Any) -> str:
    if isinstance(item, (list, tuple, Rows, Owned)):
        return "nested"
    python = getattr(numeric(typed(item)), "python", False)
    if python is not None:
        return "python" if python else "numpy"
    made = s.definitions.get(item)
    if made and made.fn in (larger, smaller):  # perhaps of an int and a float
        return common_kind(*[kind_of(s, operand) for operand in made.args]) or "mixed"
    return "mixed"


def _kind_of_classes(classes: Sequence[type]) -> str:
    if len(classes) > 1 or classes[0] is EITHER:
        return "mixed"
    return "python" if classes[0] in PYTHON_NUMBERS else "numpy"


def element_kind(rows: Rows) -> str:
    return _kind_of_classes(rows.classes) if rows.classes else rows.kind


def _of_rows(s: Specialiser, rows: Rows) -> Layout:
    if rows.kind == "tuples":
        return Layout(tuple(_of_rows(s, part) for part in columns(rows)), "tuples", form=rows.form)
    dtype, shape, classes = rows.array.type.dtype, rows.array.type.shape[1:], rows.classes
    if s.native and not (shape or classes) and rows.kind != "mixed":
        classes = (python_class(dtype) if rows.kind == "python" else dtype.type,)
    return Layout(Array(dtype, shape), rows.kind, classes)


def _of_sketch(s: Specialiser, item: Any, older: int) -> Layout:
    if isinstance(item, Cell):
        return replace(_of_sketch(s, item.value, older), kind="lists")
    if s.native and is_scalar(item):
        type_: Any = numeric(typed(item))
        classes = (EITHER if type_.python is None else type(sample(type_)),)
        return Layout(Array(type_.dtype, ()), _kind_of_classes(classes), classes)
    if _is_record(s, item):
        return Layout(tuple(_of_sketch(s, x, older) for x in item), "tuples", form=type(item))
    contents = item.contents if isinstance(item, Owned) else item
    with s.nested():
        row: Any = without_symbols_after(_type(s, contents), older)
    if not isinstance(item, Owned):
        return Layout(Array(row.dtype, row.shape), kind_of(s, item))
    return Layout(Array(row.dtype, row.shape), "lists", common(s, contents, (), older).classes)


def _type(s: Specialiser, item: Any) -> Any:
    if isinstance(item, Rows) and item.kind != "tuples":
        whole = item.array.type
        count = whole.shape[0] if item.count is None else as_extent(typed(item.count))
        return Array(whole.dtype, (count, *whole.shape[1:]))
    if not all(isinstance(leaf, Var) or is_number(leaf) for leaf in leaves(item)):
        raise NotStaticError("a list of unknown length holds more than numbers")
    return s.emit(np.array, item).type


def _joined(a: Layout, b: Layout) -> Layout:
    if isinstance(a.row, tuple) and isinstance(b.row, tuple):
        if len(a.row) != len(b.row) or a.form is not b.form:
            raise NotStaticError("the items of a list of unknown length are not alike")
        return replace(a, row=tuple(map(_joined, a.row, b.row)))
    kind = common_kind(a.kind, b.kind)
    if not (kind and isinstance(a.row, Array) and isinstance(b.row, Array)):
        raise NotStaticError("the items of a list of unknown length are not alike")
    classes = tuple(cls for cls in (*CLASSES, EITHER) if cls in a.classes + b.classes)
    kinds = {a.row.dtype.kind, b.row.dtype.kind}
    is_odd = len(kinds) > 1 and not kinds <= set("ifc")
    if bool(a.classes) != bool(b.classes) or (classes and is_odd):
        raise NotStaticError("the items of a list of unknown length are not alike")
    is_known = same_shape(a.row.shape, a.row.shape) and (a.row.shape or kind != "lists")
    row = Array(np.result_type(a.row.dtype, b.row.dtype), (a.row if is_known else b.row).shape)
    return Layout(row, _kind_of_classes(classes) if classes and kind != "lists" else kind, classes)


def common(s: Specialiser, contents: Any, more: Sequence[Any], older: int) -> Layout:
    """The layout for a list's contents and more sketches, in terms of variables up to `older`."""
    is_rows = isinstance(contents, Rows)
    sketches = [*(() if is_rows else [sketch(s, x, holders=1) for x in contents]), *more]
    found = [_of_rows(s, contents)] if is_rows else []
    found += [_of_sketch(s, item, older) for item in sketches]
    if not found:
        raise NotStaticError("nothing is known about the items of an empty list")
    layout = functools.reduce(_joined, found)
    if isinstance(layout.row, Array) and not same_shape(layout.row.shape, layout.row.shape):
        raise NotStaticError("the items of a list of unknown length are not alike")
    return layout


def widened(s: Specialiser, rows: Rows, layout: Layout) -> Rows:
    """Rows that hold the same items, and can take others of these classes."""
    if isinstance(layout.row, tuple):
        pairs = zip(columns(rows), layout.row, strict=True)
        return replace(rows, array=tuple(widened(s, part, wanted) for part, wanted in pairs))
    old, array, tags = _of_rows(s, rows), rows.array, rows.tags
    if not layout.classes or (old.classes, old.row) == (layout.classes, layout.row):
        return rows if rows.classes == layout.classes else replace(rows, classes=layout.classes)
    if layout.is_tagged and not tags:
        with unchecked(s):
            tags = s.call(np.full, s.shape(array), CLASSES.index(old.classes[0]), np.int8)
    if array.type.dtype != layout.row.dtype:
        if array.type.dtype.kind in "iu" and layout.row.dtype.kind not in "iu":
            s.call(_require_exact, array, rows.count)
        array = s.call(cast, array, layout.row.dtype.type)
    kind = "lists" if rows.kind == "lists" else _kind_of_classes(layout.classes)
    return Rows(array, rows.count, kind, layout.classes, tags)


def _require_exact(integers: Any, count: int | None) -> None:
    if np.any(np.absolute(integers[:count] * 1.0) >= 2.0**53):
        raise OverflowError
