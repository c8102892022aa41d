"""Writing a group of sweeps as one nest of loops, the innermost of them in masked SIMD."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.native.arrays import Index, Node, Position, Source, View
from ast_xform.native.code import Code, Int, literal
from ast_xform.native.formulas import converted
from ast_xform.native.fusion import Group
from ast_xform.native.machine import LANES
from ast_xform.native.tasks import SUM, Rows, Sweep

VECTOR_DTYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32, np.bool_)))
_WIDEST_ROW = 4  # that is moved whole
_AHEAD = 384  # elements that are prefetched


class Body:
    """One iteration. Elements are loaded once, and stored as late as possible."""

    def __init__(self, code: Code, mask: str | None = None, *, streams: bool = False) -> None:
        self.code, self.mask, self.full_mask = code, mask, mask
        self.streams = streams  # whether its arrays are likely to be far from the cache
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
        terms += [spread] * bool(spread) + [str(base)] * bool(base and step != 1)  # type: ignore[list-item]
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
        if key not in self._known:
            is_lazy = isinstance(source, Node) and source.is_lazy
            self._known[key] = source.compute(self, index) if is_lazy else self._load(source, index)  # type: ignore[attr-defined]
        return self._known[key]

    def _look_ahead(self, source: Source, index: Index, address: Position) -> None:
        """Prefetch, once for each row of memory that the iteration runs along."""
        row = source, tuple(position for position in index if not position.step)
        is_stream = address.step in range(1, _WIDEST_ROW + 1) and not address.spread
        if self.streams and is_stream and row not in self._prefetched:
            self._prefetched.add(row)
            for line in range(int(address.step)):
                ahead = self.code.add(address.base, _AHEAD + line * LANES)
                self.code.line(f"prefetch({source.buffer.pointer}, {ahead})")

    def _short_row(self, source: Source, index: Index) -> list[Index]:
        """The indices of the whole row that an element is in, if vectors can move that at once."""
        width = self.code.canonical(source.shape[-1]) if source.shape else 0
        is_short = source.strides is None and source.dtype.kind != "b"
        if not (is_short and width in range(2, _WIDEST_ROW + 1) and self.mask):
            return []
        row = [(*index[:-1], Position(column)) for column in range(int(width))]
        return row if index in row else []

    def _load_row(self, source: Source, row: list[Index]) -> bool:
        pointer, address = source.buffer.pointer, self._address(source, row[0])
        if address.spread:
            text = f"gather_rows({pointer}, {self.number(address)}, {len(row)}, {self.mask})"
        elif address.step == len(row):
            self._look_ahead(source, row[0], address)
            text = f"load_rows({pointer}, {address.base}, {len(row)}, {self.mask})"
        else:
            return False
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
        if self.mask:
            offsets = self.number(address)
            offsets = offsets if offsets in self.vectors else f"splat({offsets})"
            self.code.line(f"scatter{'_add' * adds}({pointer}, {offsets}, {value}, {self.mask})")
        else:
            self.code.line(f"{pointer}[{address.base}] {'+' * adds}= {value}")

    def _store_row(self, source: Source, row: list[Index]) -> bool:
        """Make a row's stores at once, if they are all waiting and nothing else there is."""
        meeting = {key for key in self._unwritten if _may_meet(*key, source, None)}
        if not row or meeting != {(source, index) for index in row}:
            return False
        if (address := self._address(source, row[0])).step != len(row):
            return False
        self._look_ahead(source, row[0], address)
        columns = ", ".join(self._unwritten.pop((source, index)) for index in row)
        place = f"{source.buffer.pointer}, {address.base}"
        self.code.line(f"store_rows({place}, ({columns}), {self.full_mask})")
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
            if step == 1:
                self.code.line(f"store({pointer}, {base}, {value}, {self.full_mask})")
            elif step:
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


@dataclass
class _Total:
    """A reduction that is carried in a register through the loops from `depth` inward."""

    name: str
    task: Sweep
    unrolled: tuple[int, ...]
    dtype: np.dtype[Any]
    depth: int


def _strides(code: Code, group: Group) -> list[list[Int]]:
    """For each access to memory, its stride along each loop."""
    found = []
    for access in group.accesses:
        if access.source and access.pattern is not None:
            strides: list[Int] = [0] * len(group.domain or ())
            for loop, stride in zip(access.pattern, access.source.steps(code), strict=True):
                if loop:
                    strides[loop[0]] = code.add(strides[loop[0]], code.multiply(loop[1], stride))
            found.append(strides)
    return found


def _best_last(order: list[int], strides: list[list[Int]]) -> list[int]:
    """The loops, with the one that is best for vectors moved to the end."""

    def scattered(loop: int) -> int:
        return sum(row[loop] not in (0, 1, -1, 2, 3, 4) for row in strides)

    last = min(reversed(order), key=scattered)
    return [*(loop for loop in order if loop != last), last]


def outermost_loop(code: Code, group: Group, few: int) -> int:
    """The first of a nest's loops, passing over any that is known to have `few` rows at most."""
    domain = group.domain or ()
    order = list(range(len(domain)))
    order = _best_last(order, _strides(code, group)) if len(order) > 1 else order
    return min(order, key=lambda loop: isinstance(n := domain[loop], int) and n <= few)


class Nest:
    def __init__(
        self, code: Code, group: Group, in_registers: set[Node], rows: Rows | None = None
    ) -> None:
        self.code, self.group, self.in_registers, self.rows = code, group, in_registers, rows
        self.tasks: list[Sweep] = group.tasks  # type: ignore[assignment]
        self.extents = list(group.domain or ())
        self.positions = [Position(0)] * len(self.extents)
        self.axes = {task: task.loop_axes(code) for task in self.tasks}
        self.nodes = [node for node, _ in group.nodes]
        self.nodes += [task.defines for task in self.tasks if task.defines]
        self.order = self._order()
        self.totals: dict[tuple[Sweep, Index], _Total] = {}

    def _order(self) -> list[int]:
        """The loops, outermost first. Neighbours that all accesses treat as one are made one."""
        code, order = self.code, list(range(len(self.extents)))
        if len(order) < 2 or any(task.scatters for task in self.tasks):
            return order
        strides = _strides(code, self.group)
        if not any(node.positional for node in self.nodes):
            inner = order[-1]
            for outer in order[-2::-1]:
                length, rows = self.extents[inner], self.rows
                if (rows and rows.loop == inner) or any(
                    row[outer] != code.multiply(row[inner], length) for row in strides
                ):
                    inner = outer
                    continue
                if rows and rows.loop == outer:
                    self.rows = Rows(inner, *(code.multiply(end, length) for end in rows[1:]))
                self.extents[inner] = code.multiply(length, self.extents[outer])
                order.remove(outer)
        return _best_last(order, strides)

    def _is_vector(self) -> bool:
        sources = [access.source for access in self.group.accesses if access.source]
        dtypes = {source.dtype for source in (*sources, *self.nodes)}
        dtypes |= {dtype for node in self.nodes for dtype in node.dtypes}
        if not self.order or not dtypes <= VECTOR_DTYPES:
            return False
        only_moves = sum(node.cost for node in self.nodes if not node.tables) < 8
        return not (only_moves and any(task.scatters for task in self.tasks))

    def _indices(self, task: Sweep) -> Iterator[tuple[tuple[int, ...], Index]]:
        """Each combination of the unrolled axes, with the whole index at the current position."""
        loops = self.axes[task]
        short = [k for k in range(len(task.shape)) if k not in loops]
        for values in itertools.product(
            *[range(int(self.code.canonical(task.shape[k]))) for k in short]
        ):
            at = dict(zip(short, map(Position, values), strict=True))
            at |= dict(zip(loops, self.positions, strict=True))
            yield values, tuple(at[k] for k in range(len(task.shape)))

    def _total_depth(self, task: Sweep) -> int | None:
        """How many loops the target of a reduction moves with, unless it moves with the last."""
        if not task.combiner or task.scatters or not self.order:
            return None
        used = [] if isinstance(task.target, str) else [axis.along for axis in task.target.axes]  # type: ignore[union-attr]
        moving = [d + 1 for d, loop in enumerate(self.order) if self.axes[task][loop] in used]
        depth = max(moving, default=0)
        return depth if depth < len(self.order) else None

    def _slot(self, task: Sweep, index: Index) -> tuple[Sweep, Index]:
        used = [] if isinstance(task.target, str) else [axis.along for axis in task.target.axes]  # type: ignore[union-attr]
        short = [k for k in used if k is not None and k not in self.axes[task]]
        return task, tuple(index[k] for k in short)

    def _start_totals(self, depth: int, is_vector: bool) -> None:
        for task in self.tasks:
            if task.combiner and self._total_depth(task) == depth:
                dtype = task.value.dtype
                dtype = (
                    np.dtype(np.float64) if task.combiner is SUM and dtype.kind == "f" else dtype
                )
                neutral = literal(task.combiner.neutral(dtype), dtype)
                for values, index in self._indices(task):
                    if (slot := self._slot(task, index)) not in self.totals:
                        name = self.code.assign(
                            f"splat({neutral})" if is_vector else neutral, "total"
                        )
                        self.totals[slot] = _Total(name, task, values, dtype, depth)

    def _finish_totals(self, depth: int, is_vector: bool) -> None:
        body = Body(self.code)
        for total in [total for total in self.totals.values() if total.depth == depth]:
            task, value = total.task, total.name
            assert task.combiner
            value = (
                self.code.assign(f"{task.combiner.across_lanes}({value})") if is_vector else value
            )
            index = dict(self._indices(task))[total.unrolled]
            self._put(body, task, index, body.convert(value, total.dtype, task.value.dtype))
        body.write_out()

    def _accumulate(self, body: Body, total: _Total, index: Index) -> None:
        task, source = total.task, total.task.value.source
        assert task.combiner
        neutral = literal(task.combiner.neutral(total.dtype), total.dtype)

        def masked(term: str) -> str:  # masking the total would lengthen its chain of dependences
            return f"select({body.mask}, {term}, {neutral})" if body.mask else term

        is_product = isinstance(source, Node) and source.is_lazy and source.factors
        if is_product and task.combiner is SUM and total.dtype == source.dtype:
            assert isinstance(source, Node)
            inner = body.locate(task.value, index)
            a, b = (masked(body.value(operand, inner)) for operand in source.operands)
            new = f"fma({a}, {b}, {total.name})"
        else:
            value = body.convert(body.value(task.value, index), task.value.dtype, total.dtype)
            new = task.combiner.text.format(total.name, masked(value))
        self.code.line(f"{total.name} = {new}")

    def _put(self, body: Body, task: Sweep, index: Index, value: str) -> None:
        target = task.target
        if isinstance(target, str):
            assert task.combiner
            self.code.line(f"{target} = {task.combiner.text.format(target, value)}")
        elif target and task.scatters:
            place = body.locate(target, task.scatters(body, index))
            body.scatter(target.source, place, value, adds=bool(task.combiner))
        elif target and task.defines in self.in_registers:
            body.hold(target.source, body.locate(target, index), value)
        elif target:
            if task.combiner:
                value = body.let(task.combiner.text, [body.value(target, index), value])
            body.store(target.source, body.locate(target, index), value)

    def _iteration(self, body: Body) -> None:
        for task in self.tasks:
            indices = [index for _, index in self._indices(task)]
            if self._total_depth(task) is not None:
                for index in indices:
                    self._accumulate(body, self.totals[self._slot(task, index)], index)
                continue
            node = task.defines
            values = [node.compute(body, i) if node else body.value(task.value, i) for i in indices]
            for index, value in zip(indices, values, strict=True):
                self._put(body, task, index, value)
        body.write_out()

    def write(self) -> None:
        code, is_vector, mask = self.code, self._is_vector(), None
        with ExitStack() as stack:
            for depth, loop in enumerate(self.order):
                self._start_totals(depth, is_vector)
                stack.callback(self._finish_totals, depth, is_vector)
                stack.callback(self.positions.__setitem__, loop, Position(0))
                rows = self.rows if self.rows and self.rows.loop == loop else None
                i, (_, start, stop) = code.fresh("i"), rows or (loop, 0, self.extents[loop])
                if is_vector and depth + 1 == len(self.order):
                    stack.enter_context(code.block(f"for {i} in range({start}, {stop}, {LANES}):"))
                    mask = code.assign(f"lanes({stop} - {i})", "mask")
                else:
                    stack.enter_context(code.block(f"for {i} in range({start}, {stop}):"))
                self.positions[loop] = Position(i, 1 if mask else 0)
            self._iteration(Body(code, mask, streams=self.rows is not None))
