"""The tasks that are waiting to become loops, and the memory for their results."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Var
from ast_xform.native.code import Code, Int, dtype_name
from ast_xform.native.machine import LANES
from ast_xform.native.nests.accumulating import accumulate_products
from ast_xform.native.nests.arrays import Buffer, Node, Source, View
from ast_xform.native.nests.bands import Band, banded
from ast_xform.native.nests.fusion import Footprint, Group, Plan, clashes
from ast_xform.native.nests.sharing import BandWriter, write_group
from ast_xform.native.nests.stencils import widen_overlapping
from ast_xform.native.nests.tasks import Action, Product, Sweep, Task, defining

_LARGEST_ON_STACK = 256
_MOST_WAITING = 80  # tasks
_LONGEST_PADDED = 64


def _padded(count: int) -> int:
    return count + -count % LANES


def _rank(shape: Sequence[Int]) -> int:
    return sum(extent != 1 for extent in shape)


class Allocator:
    """Each place that makes an array has its own memory, which later iterations and calls reuse."""

    def __init__(self, code: Code, memory: Memory, taped: set[Var]) -> None:
        self.code, self.memory = code, memory
        self.taped = {root for var in taped for root in memory.roots(var)}
        self.slots = 0
        self.carried: list[Buffer] = []  # those of the enclosing loops' merge variables
        self.returned: dict[Var | None, str] = {}  # the name of each array that the kernel returns

    def scratch(self, count: Int, dtype: np.dtype[Any]) -> str:
        self.slots += 1
        return self.code.assign(f"buffer(work, {self.slots - 1}, {count}, {dtype_name(dtype)})")

    def allocate_all(self, sources: Sequence[Source]) -> None:
        """Short vectors for the tape share one allocation."""
        code, counts = self.code, {}
        for source in sources:
            root, count = source.buffer.root, code.product(source.shape)
            is_short = (
                len(source.shape) == 1 and isinstance(count, int) and count <= _LONGEST_PADDED
            )
            is_saved = root in self.taped and root not in self.returned
            if is_short and is_saved and source.dtype == np.float64:
                counts[source], source.is_padded = _padded(int(count)), True
            else:
                self.allocate(source)
        if counts:
            block = code.assign(f"keep(work, {sum(counts.values())}, np.float64)", "saved")
            starts = itertools.accumulate(counts.values(), initial=0)
            for source, start in zip(counts, starts, strict=False):
                code.line(f"{source.buffer.pointer} = advance({block}, {start})")

    def allocate(self, source: Source) -> None:
        code, buffer, root = self.code, source.buffer, source.buffer.root
        dtype = dtype_name(source.dtype)
        if root in self.returned:
            shape = "".join(f"{extent}, " for extent in source.shape)
            code.line(f"{self.returned[root]} = new_array(({shape}), {dtype})")
            code.line(f"{buffer.pointer} = address({self.returned[root]})")
            return
        if sum(isinstance(extent, str) for extent in source.shape) > 1:
            code.give_up_if(f"{' * '.join(f'float({n})' for n in source.shape)} > 1e17")
        count = code.product(source.shape)
        if isinstance(count, int) and len(source.shape) == 1 and count <= _LONGEST_PADDED:
            count, source.is_padded = _padded(count), True
        held = [other.pointer for other in self.carried if root in (other.candidates or ())]
        if root in self.taped:
            call, buffer.on_tape = f"keep(work, {count}, {dtype})", True
        elif isinstance(count, int) and count <= _LARGEST_ON_STACK and not held:
            call = f"stack_buffer({max(count, 1)}, {dtype})"
        else:
            apart = "".join(f", {pointer}" for pointer in held)
            call = f"buffer{'_apart' * bool(held)}(work, {self.slots}, {count}, {dtype}{apart})"
            self.slots += 1 + len(held)
        code.line(f"{buffer.pointer} = {call}")


class Schedule:
    """`later()` gives the arrays that statements not yet lowered will read."""

    def __init__(self, code: Code, allocator: Allocator, later: Callable[[], list[View]]) -> None:
        self.code, self.allocator, self.later = code, allocator, later
        self.tasks: list[Task] = []
        self.pending: dict[str, Buffer] = {}  # scalars that a task will assign

    def buffer(self, root: Var | None) -> Buffer:
        return Buffer(self.code.fresh((root and (root.label or root.hint)) or "p"), root)

    def node(
        self, shape: Sequence[Int], dtype: Any, root: Var | None = None, **recipe: Any
    ) -> View:
        return View.of(Node(self.buffer(root), tuple(shape), np.dtype(dtype), **recipe))

    def copy(self, view: View, root: Var | None = None, *, may_turn: bool = False) -> View:
        def compute(body: Any, index: Any) -> Any:
            return body.value(view, index)

        recipe = {"operands": [view], "cost": 0, "may_turn": may_turn}
        return self.node(view.shape, view.dtype, root, compute=compute, **recipe)

    def footprint(self) -> Footprint:
        return Footprint(self.code, self.pending)

    def store(self, view: View) -> View:
        """Have the view's elements in memory from here on."""
        source = view.source
        if isinstance(source, Node) and not source.computed:
            source.stored = True
            if source.is_blank:
                self.allocator.allocate(source)
                source.computed = True
            else:
                self.tasks.append(defining(source))
        return view

    def before_writing(self, is_target: Callable[[Buffer], bool]) -> None:
        """Compute the arrays that are still to be read and whose recipes read that memory."""
        for view in self.later():
            node = view.source
            if isinstance(node, Node) and not node.computed and self._reads(node, is_target):
                self.store(view)

    def write(self, sweep: Sweep) -> None:
        """Add a store into an existing array. Its value is read as it was before."""
        assert isinstance(sweep.target, View)
        buffer = self.store(sweep.target).source.buffer
        self.before_writing(buffer.may_be)
        if self._overlaps(sweep):
            for node, _ in self.footprint().add(sweep).nodes:
                if _rank(node.shape) < _rank(sweep.shape) and self._reads(node, buffer.may_be):
                    self.store(View.of(node))  # such as the factors of an outer product
        if self._overlaps(sweep):
            sweep.value = self.store(self.copy(sweep.value))
        self.tasks.append(sweep)

    def _overlaps(self, sweep: Sweep) -> bool:
        *reads, written = self.footprint().add(sweep).accesses
        return clashes(reads, [written._replace(commutes=False)], len(sweep.loop_axes(self.code)))[
            1
        ]

    def _reads(self, node: Node, is_target: Callable[[Buffer], bool]) -> bool:
        accesses = self.footprint().expand(node, None).accesses
        return any(is_target(access.buffer) for access in accesses)

    def defer(self, name: str, write: Callable[[], None], operands: Sequence[View | str]) -> None:
        self.pending[name] = Buffer(name)
        self.tasks.append(Action(write, operands, [self.pending[name]]))

    def is_worth_waiting(self) -> bool:
        """Whether work on single elements should wait, so that more may join the heavy tasks."""
        return len(self.tasks) < _MOST_WAITING and any(
            isinstance(task, Product)
            or (isinstance(task, Sweep) and len(task.loop_axes(self.code)) > 1)
            for task in self.tasks
        )

    def touches(self, buffer: Buffer, *, writes_only: bool) -> bool:
        accesses = [a for task in self.tasks for a in self.footprint().add(task).accesses]
        return any(a.buffer.may_be(buffer) and (a.writes or not writes_only) for a in accesses)

    def flush(self, needed: Sequence[View] = ()) -> None:
        """Write the loops. `needed` holds arrays that the current statement is yet to read."""
        if not self.tasks:
            return
        widen_overlapping(self)
        accumulate_products(self, later := [*self.later(), *needed])
        plan = Plan(self.code, self.tasks, self.pending, later)
        bands = list(banded(self.code, plan.groups))
        if plan.refine([band.groups for band in bands if isinstance(band, Band)]):
            bands = list(banded(self.code, plan.groups))
        in_registers = plan.in_registers()
        tasks = [task for group in plan.groups for task in group.tasks]
        defined = [task.defines for task in tasks if isinstance(task, Sweep) and task.defines]
        self.allocator.allocate_all([node for node in defined if node not in in_registers])
        for band in bands:
            if isinstance(band, Group):
                write_group(self.code, band, in_registers)
                continue
            groups = band.groups
            temporary = plan.temporaries(groups) if len(groups) > 1 else set()
            temporary -= {node.buffer for node in in_registers}
            BandWriter(self.code, band, in_registers, temporary, self.allocator.scratch).write()
        for node in defined:
            node.computed = True
        self.tasks.clear()
        self.pending.clear()
