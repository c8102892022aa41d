"""Writing a group of sweeps as one nest of loops, the innermost of them in masked SIMD."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.native.code import Code, Int, literal
from ast_xform.native.machine import HAS_CHEAP_MASKS, LANES
from ast_xform.native.nests.arrays import Index, Node, Position, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.fusion import Group, own_pattern
from ast_xform.native.nests.tasks import SUM, Rows, Sweep
from ast_xform.native.nests.triangles import narrowed, shared_support

VECTOR_DTYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32, np.bool_)))
_GATHER_WEIGHT = 2  # in strided accesses
_MOST_MASKED = 32  # elements in a loop
_LIGHT_BODY, _COSTLY_BODY = 10, 80  # operations


@dataclass
class _Total:
    """A reduction that is carried in a register through the loops from `depth` inward."""

    name: str
    task: Sweep
    unrolled: tuple[int, ...]
    dtype: np.dtype[Any]
    depth: int
    relief: str | None = None  # a second sum, which takes turns with it to halve the waiting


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


def _gathers(code: Code, group: Group) -> list[list[Int]]:
    """The same for each gather, which is contiguous only along an axis that no index has."""
    found: list[list[Int]] = []
    defined = [
        (task.defines, own_pattern(code, task)) for task in group.tasks if isinstance(task, Sweep)
    ]
    for node, pattern in (*group.nodes, *defined):
        if node and node.tables and pattern:
            strides: list[Int] = [0] * len(group.domain or ())
            picked = {axis.along for view in node.operands for axis in view.axes}  # type: ignore[union-attr]
            for k, loop in enumerate(pattern):
                if loop and (k in picked or k < len(pattern) - 1):
                    strides[loop[0]] = "any"
            found += [strides] * _GATHER_WEIGHT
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
    order = (
        _best_last(order, _strides(code, group) + _gathers(code, group))
        if len(order) > 1
        else order
    )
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
        self._cost = sum(node.cost for node in self.nodes)
        self.order = self._order()
        self.totals: dict[tuple[Sweep, Index], _Total] = {}

    def _order(self) -> list[int]:
        """The loops, outermost first. Neighbours that all accesses treat as one are made one."""
        code, order = self.code, list(range(len(self.extents)))
        if len(order) < 2 or any(task.scatters for task in self.tasks):
            return order
        strides = _strides(code, self.group)
        written = {
            (access.buffer, access.pattern) for access in self.group.accesses if access.writes
        }
        overlaps = len(written) > len(dict(written))  # in one loop, a vector could span both rows
        if not (overlaps or any(node.positional for node in self.nodes)):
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
        return _best_last(order, strides + _gathers(code, self.group))

    def is_vector(self) -> bool:
        sources = [access.source for access in self.group.accesses if access.source]
        dtypes = {source.dtype for source in (*sources, *self.nodes)}
        dtypes |= {dtype for node in self.nodes for dtype in node.dtypes}
        if not (self.order and self.code.has_vectors and dtypes <= VECTOR_DTYPES):
            return False
        only_moves = sum(node.cost for node in self.nodes if not node.tables) < 8
        return not (only_moves and any(map(self._scatters_elements, self.tasks)))

    def _scatters_elements(self, task: Sweep) -> bool:
        return bool(task.scatters) and not (task.scatters_rows and task.indices)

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
                        self.totals[slot] = total = _Total(name, task, values, dtype, depth)
                        if is_vector and self._waits_for_its_sum(total):
                            total.relief = self.code.assign(name, "relief")

    def _waits_for_its_sum(self, total: _Total) -> bool:
        """Whether the nest may be long, and does little else than add to that total."""
        is_sum = total.task.combiner is SUM and total.dtype.kind == "f"
        is_alone = len(self.tasks) == len(self.totals) == 1
        return (
            is_sum and is_alone and self._cost < _LIGHT_BODY and not self._is_short(self.order[-1])
        )

    def _is_short(self, loop: int) -> bool:
        extent = self.code.canonical(self.extents[loop])
        return isinstance(extent, int) and extent <= _MOST_MASKED

    def _finish_totals(self, depth: int, is_vector: bool) -> None:
        body = Body(self.code)
        for total in [total for total in self.totals.values() if total.depth == depth]:
            task, value = total.task, total.name
            assert task.combiner
            value = f"{value} + {total.relief}" if total.relief else value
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
        if total.relief:
            new = self.code.assign(new)
            self.code.line(f"{total.name} = {total.relief}")
        self.code.line(f"{total.relief or total.name} = {new}")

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
            if task.scatters and task.combiner and isinstance(task.target, View):
                places = [body.locate(task.target, task.scatters(body, i)) for i in indices]
                if body.add_rows(task.target.source, places, values):
                    continue
            for index, value in zip(indices, values, strict=True):
                self._put(body, task, index, value)
        body.write_out()

    def _innermost_span(self, start: Int, stop: Int) -> tuple[Int, Int]:
        needed = [task for task in self.tasks if task.defines not in self.in_registers]
        if len(self.order) < len(self.extents) or not (form := shared_support(self.code, needed)):
            return start, stop
        outer = [position.base for position in self.positions]
        return narrowed(self.code, form, self.order[-1], outer, (start, stop), LANES)

    def _is_worth_splitting(self, loop: int, is_repeated: bool) -> bool:
        """Masks cost time, and keep the processor from fetching ahead. But it doubles the code."""
        is_bound_by_memory = self._cost < _COSTLY_BODY and not self._is_short(loop)
        return is_bound_by_memory and (is_repeated or not HAS_CHEAP_MASKS)

    def _write_with_scalar_end(self) -> None:
        """A vector access waits long for a recent store of one of its elements, and so does a
        scalar load for a masked store. A substitution would meet one of those at every step.
        """
        code, (loop,), i = self.code, self.order, self.code.fresh("i")
        self._start_totals(0, is_vector=True)
        end = self._whole_vectors(loop, 0, self.extents[loop])
        self._finish_totals(0, is_vector=True)
        self.totals.clear()
        self._start_totals(0, is_vector=False)
        with code.block(f"for {i} in range({end}, {self.extents[loop]}):"):
            self.positions[loop] = Position(i)
            self._iteration(Body(code))
        self._finish_totals(0, is_vector=False)

    def _whole_vectors(self, loop: int, start: Int, stop: Int, border: int = 0) -> str:
        """Write a loop without masks, and give the position at which it ends."""
        code, i = self.code, self.code.fresh("i")
        end = code.assign(f"{stop} - ({stop} - {start} & {LANES - 1})", "end")
        with code.block(f"for {i} in range({start}, {end}, {LANES}):"):
            self.positions[loop] = Position(i, 1)
            mask = code.assign(f"lanes({LANES})", "mask")
            body = Body(code, mask, streams=self.rows is not None and not HAS_CHEAP_MASKS)
            body.is_long = True
            body.margins[self.positions[loop], code.canonical(self.extents[loop])] = border
            self._iteration(body)
        return end

    def _border(self) -> int:
        """The elements at each end of a row that are worth leaving to the masked iterations."""
        widest = max((node.border for node in self.nodes), default=0)
        return 0 if HAS_CHEAP_MASKS or widest > LANES else widest

    @contextmanager
    def _edges(self, loop: int, start: Int, stop: Int) -> Iterator[str]:
        """Masked iterations at both ends of a stencil's row, around a loop that tests nothing."""
        code, border = self.code, self._border()
        i = code.assign(str(start), "i")
        with code.block(f"while {i} < {stop}:"):
            yield code.assign(i, "edge")
            after = code.assign(f"{i} + {LANES}")
            last = code.assign(f"max({after}, min({stop}, {self.extents[loop]} - {border}))")
            code.line(f"{i} = {self._whole_vectors(loop, after, last, border)}")

    def write(self) -> None:
        code, is_vector, mask = self.code, self.is_vector(), None
        is_repeated = code.loop_depth > 0
        is_light = self._cost < _LIGHT_BODY
        if code.is_triangular and is_vector and is_light and len(self.order) == 1 and not self.rows:
            self._write_with_scalar_end()
            return
        with ExitStack() as stack:
            for depth, loop in enumerate(self.order):
                self._start_totals(depth, is_vector)
                stack.callback(self._finish_totals, depth, is_vector)
                stack.callback(self.positions.__setitem__, loop, Position(0))
                rows = self.rows if self.rows and self.rows.loop == loop else None
                i, (_, start, stop) = code.fresh("i"), rows or (loop, 0, self.extents[loop])
                if depth + 1 == len(self.order):
                    start, stop = self._innermost_span(start, stop)
                if is_vector and depth + 1 == len(self.order):
                    if not self._is_worth_splitting(loop, is_repeated):
                        header = f"for {i} in range({start}, {stop}, {LANES}):"
                        stack.enter_context(code.block(header))
                    elif self._border():
                        i = stack.enter_context(self._edges(loop, start, stop))
                    else:
                        i = self._whole_vectors(loop, start, stop)
                        stack.enter_context(code.block(f"if {i} < {stop}:"))
                    mask = code.assign(f"lanes({stop} - {i})", "mask")
                else:
                    stack.enter_context(code.block(f"for {i} in range({start}, {stop}):"))
                self.positions[loop] = Position(i, 1 if mask else 0)
            body = Body(code, mask, streams=self.rows is not None)
            if len(self.extents) == 1 and not self.rows:
                body.whole = tuple(self.positions), tuple(self.extents)
            if mask and is_repeated and start == 0 and stop in range(_MOST_MASKED) and stop % LANES:
                body.short = f"{code.let(f'{stop} - {i}')}, {stop % LANES}"
            self._iteration(body)
