"""Deciding which tasks share a loop, and which arrays are stored rather than recomputed."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ast_xform.native.code import Code, Int
from ast_xform.native.nests.arrays import Buffer, Node, Source, View
from ast_xform.native.nests.layouts import to_turn
from ast_xform.native.nests.tasks import Action, Product, Sweep, Task, defining

# For each axis of a source, the loop that runs along it, with a step and an offset.
Pattern: TypeAlias = tuple[tuple[int, Int, Int] | None, ...] | None

_LARGEST_GROUP, _LOOK_BACK = 32, 16
# The most that recomputing an element may cost, if it is done...
_FOR_EACH_ROW = 2  # ...again for each row that the array is broadcast to
_WITHIN_A_BAND = 8  # ...while a tile of it could stay in the cache
_FROM_LIKE_ARRAYS = 12  # ...from a few arrays as large as itself
_FROM_SMALL_ARRAYS = 40  # ...from smaller arrays, which spares a trip to main memory
_FOR_A_SCATTER = 30  # ...within a scatter, on one thread
_CACHED_ELEMENTS = 2**14
_LATER = "later"


class Access(NamedTuple):
    buffer: Buffer
    source: Source | None
    pattern: Pattern
    writes: bool = False
    commutes: bool = False
    task: Sweep | Product | None = None  # the one that writes


def _pattern(view: View, outer: Pattern, code: Code) -> Pattern:
    if outer is None:
        return None
    found = []
    for axis in view.axes:
        loop = None if axis.along is None else outer[axis.along]
        if loop is None or (axis.step, axis.offset) == (1, 0):
            found.append(loop)
        else:
            offset = code.add(code.multiply(axis.step, loop[2]), axis.offset)
            found.append((loop[0], code.multiply(axis.step, loop[1]), offset))
    return tuple(found)


def _loops_in(pattern: Pattern) -> int:
    return len({loop[0] for loop in pattern or () if loop})


def _own_pattern(rank: int, loops: Sequence[int]) -> Pattern:
    return tuple((loops.index(k), 1, 0) if k in loops else None for k in range(rank))


def own_pattern(code: Code, task: Sweep) -> Pattern:
    return _own_pattern(len(task.shape), task.loop_axes(code))


class Footprint:
    """What evaluating some operands touches: memory, and the lazy nodes on the way to it."""

    def __init__(self, code: Code, pending: dict[str, Buffer]) -> None:
        self.code, self.pending = code, pending
        self.accesses: list[Access] = []
        self.nodes: dict[tuple[Node, Pattern], None] = {}

    def read(self, operand: View | str, outer: Pattern) -> Footprint:
        if isinstance(operand, str):
            if operand in self.pending:
                self.accesses.append(Access(self.pending[operand], None, None))
            return self
        source, pattern = operand.source, _pattern(operand, outer, self.code)
        if not (isinstance(source, Node) and source.is_lazy):
            self.accesses.append(Access(source.buffer, source, pattern))
        elif (source, pattern) not in self.nodes:
            self.nodes[source, pattern] = None
            self.expand(source, pattern)
        return self

    def expand(self, node: Node, pattern: Pattern) -> Footprint:
        for operand in node.operands:
            self.read(operand, pattern)
        for table in node.tables:
            self.read(table, None)
        return self

    def add_product(self, task: Product) -> Footprint:
        """Its accesses in terms of its own loops."""
        for view, loops in task.operands():
            self.read(view, tuple((loop, 1, 0) for loop in loops))
        self.accesses[-1] = self.accesses[-1]._replace(writes=True, task=task)
        return self

    def add(self, task: Task) -> Footprint:
        if isinstance(task, Product):
            self.read(task.a, None).read(task.b, None)
            self.accesses.append(Access(task.c.source.buffer, None, None, writes=True))
            return self
        if isinstance(task, Action):
            for operand in task.reads:
                self.read(operand, None)
            self.accesses += [Access(buffer, None, None, writes=True) for buffer in task.writes]
            return self
        own = own_pattern(self.code, task)
        for operand in task.indices:
            self.read(operand, own)
        if task.defines:
            self.expand(task.defines, own)
        else:
            self.read(task.value, own)
        if isinstance(task.target, str):
            self.accesses.append(Access(self.pending[task.target], None, None, True, task=task))
        elif task.target:
            source = task.target.source
            pattern = None if task.scatters else _pattern(task.target, own, self.code)
            self.accesses.append(Access(source.buffer, source, pattern, True, task.commutes, task))
        return self


def clashes(earlier: Iterable[Access], later: Iterable[Access], loops: int) -> tuple[bool, bool]:
    """Whether two tasks must keep their order, and whether that stops them sharing a loop."""
    ordered = False
    for a in earlier:
        for b in later:
            if (a.writes or b.writes) and a.buffer.may_be(b.buffer):
                ordered = True
                in_step = a.source is b.source and a.pattern == b.pattern and a.pattern is not None
                if not ((in_step and _loops_in(a.pattern) == loops) or (a.commutes and b.commutes)):
                    return True, True
    return ordered, False


@dataclass(eq=False)
class Group:
    """Tasks that run in one nest of loops over `domain`; or one action, if that is None."""

    domain: tuple[Int, ...] | None
    tasks: list[Task] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    nodes: list[tuple[Node, Pattern]] = field(default_factory=list)
    is_apart: bool = False  # it fills sums over rows, so it must keep out of those rows' band

    @property
    def is_action(self) -> bool:
        return isinstance(self.tasks[0], Action)

    @property
    def checks_indices(self) -> bool:
        return any(isinstance(task, Sweep) and task.target is None for task in self.tasks)

    @property
    def only_fills(self) -> bool:
        """Whether it makes new arrays, and reads nothing."""
        makes = all(isinstance(task, Sweep) and task.defines for task in self.tasks)
        return makes and all(access.writes for access in self.accesses)

    def needs_checks(self, earlier: Group) -> bool:
        """Whether it may rely on that group's checks, as a derivative's gathers and scatters do."""
        return (
            self.domain is not None
            and earlier.checks_indices
            and _has_computed_places(self.accesses)
        )


def _has_computed_places(accesses: Iterable[Access]) -> bool:
    return any(access.source and access.pattern is None for access in accesses)


def _is_small(node: Node) -> bool:
    lengths = [n for n in node.shape if isinstance(n, int)]
    return len(lengths) == len(node.shape) and math.prod(lengths) <= _CACHED_ELEMENTS


class Plan:
    """Groups for some tasks. `later` holds the arrays that code after them will read."""

    def __init__(
        self, code: Code, tasks: Sequence[Task], pending: dict[str, Buffer], later: Sequence[View]
    ) -> None:
        self.code, self.tasks, self.pending, self.later = code, tasks, pending, later
        self._alone: set[Task] = set()  # those that join no earlier group
        self._repeated: list[Node] = []  # those stored only because several loops read them
        self._settle()
        self._free_cheap_nodes()
        if turned := to_turn(self.groups, self._footprint):
            for node in turned:
                node.stored = node.is_turned = True
            self._settle()

    def _settle(self) -> None:
        while True:
            self.groups: list[Group] = []
            self._defined: dict[Node, Group] = {}
            for task in self.tasks:
                self._place(task)
            if not self._store_costly_nodes():
                break

    def _free_cheap_nodes(self) -> None:
        """Recompute the nodes that have become cheap, now that what they read is in memory."""
        if len(self._repeated) < 2:
            return
        held, cheap = {node.buffer for node in self.in_registers()}, []
        for node in self._repeated:
            below = self._below(node)
            if not (
                self._is_costly(node, below, None) or held & {a.buffer for a in below.accesses}
            ):
                node.stored = False
                cheap.append(node)
        if cheap:
            self._settle()

    def _below(self, node: Node) -> Footprint:
        rank = len(node.shape)
        return self._footprint().expand(node, _own_pattern(rank, range(rank)))

    def refine(self, bands: Sequence[Sequence[Group]]) -> bool:
        """Store more within each band, where memory is a tile in the cache. Tells if it did."""
        if changed := self._store_costly_nodes([set(band) for band in bands if len(band) > 1]):
            self._settle()
        return changed

    def _footprint(self) -> Footprint:
        return Footprint(self.code, self.pending)

    def _place(self, task: Task) -> None:
        defines = task.defines if isinstance(task, Sweep) else None
        if defines in self._defined or (defines and defines.computed):
            return
        footprint = self._footprint().add(task)
        starts = task.starts if isinstance(task, Sweep) else None
        for access in footprint.accesses:
            source = access.source
            if isinstance(source, Node) and source not in (defines, starts):
                self._place(defining(source))
        group = self._host(task, footprint)
        if starts:
            self._start(starts, footprint.accesses[-1].pattern, group)
        self._add(group, task, footprint)

    def _add(self, group: Group, task: Task, footprint: Footprint) -> None:
        group.tasks.append(task)
        group.accesses += footprint.accesses
        group.nodes += footprint.nodes
        if isinstance(task, Sweep) and task.defines:
            self._defined[task.defines] = group

    def _start(self, result: Node, pattern: Pattern, reducing: Group) -> None:
        """Fill a reduction's result: just before it, or first of all if every row adds to it."""
        fill, loops = defining(result), {loop[0] for loop in pattern or () if loop}
        domain, is_apart = self._domain(fill), bool(loops) and 0 not in loops
        end = 0 if is_apart else self.groups.index(reducing)
        near = (
            itertools.takewhile(lambda g: g.is_apart, self.groups)
            if is_apart
            else self.groups[:end][-1:]
        )
        if not (group := next((g for g in near if g.domain == domain), None)):
            self.groups.insert(end, group := Group(domain, is_apart=is_apart))
        self._add(group, fill, self._footprint().add(fill))

    def _domain(self, task: Sweep) -> tuple[Int, ...]:
        return tuple(self.code.canonical(task.shape[k]) for k in task.loop_axes(self.code))

    def _host(self, task: Task, footprint: Footprint) -> Group:
        domain = None
        if isinstance(task, Sweep):
            domain = self._domain(task)
            passed = 0
            fills: list[Group] = []  # those that it waits for, which can run at any time
            for group in () if task in self._alone else self.groups[::-1]:
                if (passed := passed + (not group.is_action)) > _LOOK_BACK:
                    break
                ordered, apart = clashes(group.accesses, footprint.accesses, len(domain))
                if group.domain == domain and not apart and len(group.tasks) < _LARGEST_GROUP:
                    for fill in fills:
                        self.groups.remove(fill)
                        self.groups.insert(self.groups.index(group), fill)
                    return group
                if ordered and group.only_fills and len(group.domain or ()) < len(domain):
                    fills.append(group)
                elif ordered or (group.checks_indices and _has_computed_places(footprint.accesses)):
                    break
        self.groups.append(Group(domain))
        return self.groups[-1]

    def _read_later(self) -> Footprint:
        footprint = self._footprint()
        for view in self.later:
            footprint.read(view, None)
        return footprint

    def _store_costly_nodes(self, bands: Sequence[set[Group]] = ()) -> bool:
        """Store the outermost of the nodes that cost too much to evaluate as often as they are."""
        evaluations: dict[Node, set[Hashable]] = defaultdict(set)
        limits: dict[Node, int] = {}
        homes: dict[Node, set[Hashable]] = defaultdict(set)
        for group in self.groups:
            for node, pattern in group.nodes:
                evaluations[node] |= {(group, pattern)} if pattern is not None else {0, 1}
                homes[node].add(group)
                if pattern is not None and _loops_in(pattern) < len(group.domain or ()):
                    limits[node] = _FOR_EACH_ROW
        for node, _ in self._read_later().nodes:
            if node in evaluations:
                evaluations[node].add(_LATER)
                homes[node].add(_LATER)
        for node, groups in homes.items():
            is_cached = _is_small(node) or any(groups <= band for band in bands)
            if len(evaluations[node]) == len(groups) > 1 and is_cached:
                limits.setdefault(node, _WITHIN_A_BAND)
        inside: set[Node] = set()
        chosen = []
        for node in sorted(evaluations, key=lambda node: -node.buffer.time):
            if node not in inside and (len(evaluations[node]) > 1 or node in limits):
                below = self._below(node)
                if self._is_costly(node, below, limits.get(node), len(evaluations[node]) - 1):
                    chosen.append(node)
                    self._repeated += [node] * (node not in limits)
                    inside.update(inner for inner, _ in below.nodes)
        chosen += self._costly_scatters()
        for node in chosen:
            node.stored = True
        return bool(chosen)

    def _costly_scatters(self) -> list[Node]:
        """Threads cannot share a scatter into a large table, but they can compute its values."""
        found = []
        for task in (task for group in self.groups for task in group.tasks):
            if isinstance(task, Sweep) and task.scatters and isinstance(task.target, View):
                is_table = sum(isinstance(n, str) for n in task.target.source.shape) > 1
                node, below = task.value.source, self._footprint().read(task.value, None).nodes
                if is_table and sum(inner.cost for inner, _ in below) > _FOR_A_SCATTER:
                    assert isinstance(node, Node)
                    found.append(node)
                    self._alone.add(task)
        return found

    def _is_costly(self, node: Node, below: Footprint, limit: int | None, repeats: int = 1) -> bool:
        cost = node.cost + sum(inner.cost for inner, _ in below.nodes)
        if limit is not None:
            return cost > limit
        rank = sum(extent != 1 for extent in node.shape)
        large = {a.buffer for a in below.accesses if a.source and _loops_in(a.pattern) >= rank}
        if not large and rank > 1:
            return cost > _FROM_SMALL_ARRAYS // min(repeats, 2)
        return cost > _FROM_LIKE_ARRAYS or len(large) > 2

    def temporaries(self, groups: Sequence[Group]) -> set[Buffer]:
        """The buffers that these groups fill, and that no others read."""
        tasks = [task for group in groups for task in group.tasks]
        made = {task.defines.buffer for task in tasks if isinstance(task, Sweep) and task.defines}
        made |= {
            task.c.source.buffer for task in tasks if isinstance(task, Product) and not task.adds
        }
        others = [a for group in self.groups if group not in groups for a in group.accesses]
        read = {access.buffer for access in (*others, *self._read_later().accesses)}
        return {buffer for buffer in made if not any(map(buffer.may_be, read))}

    def in_registers(self) -> set[Node]:
        """The stored nodes that are read only within the loop that computes them."""
        needed = {access.buffer for access in self._read_later().accesses}
        writers: dict[Buffer, int] = defaultdict(int)
        homes = {node.buffer: group for node, group in self._defined.items()}
        for group in self.groups:
            for node in (*(node for node, _ in group.nodes), *self._defined):
                if node.clips and self._defined.get(node, group) is group:
                    needed.update(a.buffer for a in self._footprint().expand(node, None).accesses)
            for access in group.accesses:
                writers[access.buffer] += access.writes
                if homes.get(access.buffer) is not group or writers[access.buffer] > 1:
                    needed.add(access.buffer)
        return {node for node in self._defined if node.buffer not in needed}
