"""One iteration of a nest: its loads, its stores and the names of its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ast_xform.native.code import Code, Int
from ast_xform.native.formulas import converted
from ast_xform.native.machine import LANES
from ast_xform.native.nests.arrays import Index, Node, Position, Source, View

_WIDEST_ROW, _NARROW_ROW = 16, 4  # that is moved whole; and with one access for all the lanes
_AHEAD = 384  # elements that are prefetched


class Body:
    """One iteration. Elements are loaded once, and stored as late as possible."""

    def __init__(self, code: Code, mask: str | None = None, *, streams: bool = False) -> None:
        self.code, self.mask, self.full_mask = code, mask, mask
        self.streams = streams  # whether its arrays are likely to be far from the cache
        self.whole: tuple[Index, tuple[Int, ...]] | None = None  # if it runs through one vector
        self.short = ""  # in a short loop: how many elements remain, and how many its end has
        self.is_long = False  # whether its loop is likely to run for many vectors
        self.margins: dict[tuple[Position, Int], int] = {}  # from both ends of an axis so long
        self._prefetched: set[tuple[Source, Index]] = set()
        self.vectors: set[str] = set()
        self._known: dict[tuple[Source, Index, str | None], str] = {}
        self._unwritten: dict[tuple[Source, Index], str] = {}

    def let(self, text: str, operands: Sequence[str]) -> str:
        """The name of `text` applied to operands; it is a vector if one of them is."""
        name = operands[0] if text == "{0}" else self.code.let(text.format(*operands))
        if not self.vectors.isdisjoint(operands):
            self.vectors.add(name)
        return name

    def convert(self, value: str, old: np.dtype[Any], new: np.dtype[Any]) -> str:
        return self.let(converted("{0}", old, new), [value])

    def number(self, position: Position) -> str:
        """A position as a scalar or a vector of integers."""
        base, step, spread = position
        if not (step or spread):
            return str(base)
        terms = [f"iota({base})"] if step == 1 else [f"iota(0) * {step}"] * bool(step)
        terms += [str(spread)] * bool(spread) + [str(base)] * bool(base and step != 1)
        self.vectors.add(name := self.code.let(" + ".join(terms)))
        return name

    def position(self, number: str) -> Position:
        return Position(0, 0, number) if number in self.vectors else Position(number)

    def _scaled(self, position: Position, factor: Int, offset: Int = 0) -> Position:
        code, (base, step, spread) = self.code, position
        if spread and factor != 1:
            spread = self.let(f"{{0}} * {factor}", [spread])
        return Position(
            code.add(code.multiply(base, factor), offset), code.multiply(step, factor), spread
        )

    def locate(self, view: View, index: Index) -> Index:
        return tuple(
            Position(axis.offset)
            if axis.along is None
            else self._scaled(index[axis.along], axis.step, axis.offset)
            for axis in view.axes
        )

    def _address(self, source: Source, index: Index) -> Position:
        code, total = self.code, Position(source.offset)
        for position, stride in zip(index, source.steps(code), strict=True):
            base, step, spread = self._scaled(position, stride)
            if spread and total.spread:
                spread = self.let("{0} + {1}", [spread, total.spread])
            total = Position(
                code.add(total.base, base), code.add(total.step, step), spread or total.spread
            )
        return total

    @contextmanager
    def masked(self, mask: str | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def value(self, operand: View | str, index: Index) -> str:
        if isinstance(operand, str):
            return operand
        return self.element(operand.source, self.locate(operand, index))

    def element(self, source: Source, index: Index) -> str:
        key = (source, index, self.mask)
        if key not in self._known and (source, index, self.full_mask) in self._known:
            key = (source, index, self.full_mask)
        if key not in self._known:
            is_lazy = isinstance(source, Node) and source.is_lazy
            self._known[key] = source.compute(self, index) if is_lazy else self._load(source, index)  # type: ignore[attr-defined]
        return self._known[key]

    def _look_ahead(self, source: Source, index: Index, address: Position) -> None:
        """Prefetch, once for each row of memory that the iteration runs along."""
        row = source, tuple(position for position in index if not position.step)
        is_stream = address.step in range(1, _NARROW_ROW + 1) and not address.spread
        is_far = self.streams or (self.is_long and source.buffer.on_tape)
        if is_far and is_stream and row not in self._prefetched:
            self._prefetched.add(row)
            for line in range(int(address.step)):
                ahead = self.code.add(address.base, _AHEAD + line * LANES)
                self.code.line(f"prefetch({source.buffer.pointer}, {ahead})")

    def _short_row(self, source: Source, index: Index) -> list[Index]:
        """The indices of the whole row that an element is in, if vectors can move that at once."""
        if source.strides or source.is_turned or source.dtype.kind == "b" or not self.mask:
            return []
        row: list[Index] = [()]
        for extent, position in zip(source.shape[::-1], index[::-1], strict=True):
            extent = self.code.canonical(extent)
            if (
                not position.is_constant
                or isinstance(extent, str)
                or extent * len(row) > _WIDEST_ROW
            ):
                break
            row = [(Position(k), *rest) for k in range(extent) for rest in row]
        row = [(*index[: len(index) - len(rest)], *rest) for rest in row]
        return row if len(row) > 1 and index in row else []

    def _load_row(self, source: Source, row: list[Index]) -> bool:
        pointer, address = source.buffer.pointer, self._address(source, row[0])
        if not (address.spread or address.step):
            return False
        self._look_ahead(source, row[0], address)
        if not address.spread and address.step == len(row) <= _NARROW_ROW:
            text = f"load_rows({pointer}, {address.base}, {len(row)}, {self.mask})"
        else:
            text = f"gather_rows({pointer}, {self.number(address)}, {len(row)}, {self.mask})"
        columns = self.code.assign(text, "columns")
        for column, index in enumerate(row):
            self.vectors.add(name := self.code.assign(f"{columns}[{column}]"))
            self.hold(source, index, name)
        return True

    def _load(self, source: Source, index: Index) -> str:
        self.write_out(source, index)
        is_current = not any(_may_meet(*key, source, None) for key in self._unwritten)
        if is_current and (row := self._short_row(source, index)) and self._load_row(source, row):
            return self._known[source, index, self.mask]
        pointer, address = source.buffer.pointer, self._address(source, index)
        self._look_ahead(source, index, address)
        if address.spread:
            text = f"gather({pointer}, {self.number(address)}, {self.mask})"
        elif address.step == 1 and self.short and self.mask == self.full_mask:
            text = f"load_short({pointer}, {address.base}, {self.short})"
        elif address.step == 1:
            text = f"load({pointer}, {address.base}, {self.mask})"
        elif address.step:
            text = f"load_strided({pointer}, {address.base}, {address.step}, {self.mask})"
        else:
            return self.code.assign(f"{pointer}[{address.base}]")
        self.vectors.add(name := self.code.assign(text))
        return name

    def hold(self, source: Source, index: Index, value: str) -> None:
        self._known[source, index, self.mask] = value

    def _forget(self, source: Source, index: Index | None) -> None:
        self._known = {
            key: value
            for key, value in self._known.items()
            if key[0].is_lazy or not _may_meet(*key[:2], source, index)
        }

    def store(self, source: Source, index: Index, value: str) -> None:
        self._unwritten.pop((source, index), None)
        self._forget(source, index)
        self.hold(source, index, value)
        self._unwritten[source, index] = value

    def scatter(self, source: Source, index: Index, value: str, *, adds: bool) -> None:
        self.write_out(source)
        self._forget(source, None)
        pointer, address = source.buffer.pointer, self._address(source, index)
        if self.mask and address.step == 1 and not address.spread:
            place = f"{pointer}, {address.base}"
            value = f"load({place}, {self.mask}) + {value}" if adds else value
            self.code.line(f"store({place}, {value}, {self.mask})")
        elif self.mask:
            offsets = self.number(address)
            offsets = offsets if offsets in self.vectors else f"splat({offsets})"
            self.code.line(f"scatter{'_add' * adds}({pointer}, {offsets}, {value}, {self.mask})")
        else:
            self.code.line(f"{pointer}[{address.base}] {'+' * adds}= {value}")

    def add_rows(self, source: Source, places: list[Index], values: Sequence[str]) -> bool:
        """Make a scatter's sums at once, if their places are whole short rows."""
        width = len(self._short_row(source, places[0]))
        rows = [slice(k, k + width) for k in range(0, len(places), width or 1)]
        if not width or any(places[row] != self._short_row(source, places[row][0]) for row in rows):
            return False
        self.write_out(source)
        self._forget(source, None)
        for row in rows:
            offsets = self.number(self._address(source, places[row][0]))
            place = f"{source.buffer.pointer}, splat({offsets})"
            self.code.line(f"scatter_add_rows({place}, ({', '.join(values[row])}), {self.mask})")
        return True

    def _store_row(self, source: Source, row: list[Index]) -> bool:
        """Make a row's stores at once, if they are all waiting and nothing else there is."""
        meeting = {key for key in self._unwritten if _may_meet(*key, source, None)}
        if not row or meeting != {(source, index) for index in row}:
            return False
        if not (address := self._address(source, row[0])).step:
            return False
        self._look_ahead(source, row[0], address)
        columns = ", ".join(self._unwritten.pop((source, index)) for index in row)
        if address.step == len(row) <= _NARROW_ROW:
            start = f"store_rows({source.buffer.pointer}, {address.base}"
        else:
            start = f"scatter_rows({source.buffer.pointer}, {self.number(address)}"
        self.code.line(f"{start}, ({columns}), {self.full_mask})")
        return True

    def write_out(self, touched: Source | None = None, index: Index | None = None) -> None:
        """Make the stores that are waiting: all of them, or all that this access may see."""
        waiting = list(self._unwritten)
        if touched and not any(_may_meet(*key, touched, index) for key in waiting):
            return
        while self._unwritten:
            source, place = next(iter(self._unwritten))
            if self._store_row(source, self._short_row(source, place)):
                continue
            value, pointer = self._unwritten.pop((source, place)), source.buffer.pointer
            base, step, _ = address = self._address(source, place)
            self._look_ahead(source, place, address)
            if step == 1 and source.is_padded and (place, source.shape) == self.whole:
                self.code.line(f"store({pointer}, {base}, {value}, lanes({LANES}))")
            elif step == 1 and self.short:
                self.code.line(f"store_short({pointer}, {base}, {value}, {self.short})")
            elif step == 1:
                self.code.line(f"store({pointer}, {base}, {value}, {self.full_mask})")
            elif step or value in self.vectors:  # an empty array may have a stride of zero
                self.code.line(
                    f"store_strided({pointer}, {base}, {step}, {value}, {self.full_mask})"
                )
            else:
                self.code.line(f"{pointer}[{base}] = {value}")


def _may_meet(a: Source, first: Index, b: Source, second: Index | None) -> bool:
    if a is not b or second is None:
        return a.buffer.may_be(b.buffer)
    constant = [(p, q) for p, q in zip(first, second, strict=True) if p[1:] == q[1:] == (0, None)]
    return not any(type(p.base) is type(q.base) is int and p.base != q.base for p, q in constant)
