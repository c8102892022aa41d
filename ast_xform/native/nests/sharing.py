"""Writing a band: as it is for small sizes, and as a part that threads share for large ones.

A part is compiled only once a call is large enough to need it.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from ast_xform.native.code import Code, Int
from ast_xform.native.machine import LANES, LEAST_SHARED_COST, STEPS_TO_POLL
from ast_xform.native.nests.arrays import Buffer, Node
from ast_xform.native.nests.bands import Band, Member, banded
from ast_xform.native.nests.fusion import Access, Group
from ast_xform.native.nests.loops import Nest
from ast_xform.native.nests.privates import Private, moved
from ast_xform.native.nests.tasks import Action, Product, Rows, Sweep

_TILE = 2**15  # elements that go through all the members before the next ones do
_TILE_STEP = 24  # rows; it suits both vectors and the tiles of a product
_THICKEST_FACTOR = 192  # a product whose shared factor is larger both ways divides itself better
# Cheap nests count as this much, so that they are shared when their costlier neighbours are.
# Otherwise the rows would move between the cores' caches from one nest to the next.
_LEAST_WEIGHT = 40


def write_group(
    code: Code, group: Group, in_registers: set[Node], rows: Rows | None = None
) -> None:
    task = group.tasks[0]
    if isinstance(task, Product):
        task.write(code, rows)
        is_shared = code.is_in_part or not task.has_vector  # a large product divides itself
        code.groups.append((group, ["SIMD", *["threads"] * is_shared]))
    elif isinstance(task, Action):
        task.write()
    else:
        (nest := Nest(code, group, in_registers, rows)).write()
        code.groups.append((group, ["SIMD"] * nest.is_vector() + ["threads"] * code.is_in_part))


class BandWriter:
    """`temporary` holds the buffers that the band fills and that nothing else reads."""

    def __init__(
        self,
        code: Code,
        band: Band,
        in_registers: set[Node],
        temporary: set[Buffer],
        allocate: Callable[[Int, np.dtype[Any]], str],
    ) -> None:
        self.code, self.band, self.in_registers = code, band, in_registers
        self.temporary, self.allocate = temporary, allocate
        self.products = [
            (member, task)
            for member in band.members
            if isinstance(task := member.group.tasks[0], Product)
            and not (task.has_vector or task.is_batched)
        ]

    def write(self) -> None:
        code, members = self.code, self.band.members
        # Within two of the user's loops, a nest of one loop is all but certain to be short.
        is_short = code.loop_depth > 1 and all(len(member.domain) < 2 for member in members)
        divides_itself = len(members) == len(self.products) == 1
        cost = 0 if is_short or divides_itself or code.is_in_part else self._cost()
        if isinstance(cost, int) and cost < LEAST_SHARED_COST:
            self._write_members()
            return
        if tests := self._thick_factors():
            cost = f"select({' | '.join(tests)}, 0, {cost})"
        chunks = code.assign(f"chunk_count({self.band.rows}, {cost}, {self._overhead()})", "chunks")
        with code.block(f"if {chunks}:"):
            self._share(chunks)
        with code.block("else:"):
            self._write_between_products() if self._thick_factors() else self._write_members()

    def _write_between_products(self) -> None:
        """Where products divide themselves, the nests between them form bands of their own."""
        products = [member.group for member, _ in self.products]
        for are_products, run in itertools.groupby(self.band.groups, products.__contains__):
            for piece in run if are_products else banded(self.code, list(run)):
                if isinstance(piece, Band):
                    BandWriter(self.code, piece, self.in_registers, set(), self.allocate).write()
                else:
                    write_group(self.code, piece, self.in_registers)

    def _write_members(self, start: Int | None = None, stop: Int = 0) -> None:
        for member in self.band.members:
            rows = None if start is None else Rows(member.loop, start, stop)
            write_group(self.code, member.group, self.in_registers, rows)

    def _sum(self, terms: list[Int]) -> Int:
        total: Int = 0
        for term in terms:
            total = self.code.add(total, term)
        return total

    def _cost(self) -> Int:
        weights: Counter[tuple[Int, ...]] = Counter()
        for member in self.band.members:
            weights[member.domain] += _weight(self.code, member)
        return self._sum([self.code.product([*domain, n]) for domain, n in weights.items()])

    def _size(self, access: Access) -> Int:
        return self.code.product(access.source.shape if access.source else ())

    def _thick_factors(self) -> list[str]:
        """For each product that may be better off outside the band, the test of that."""
        tests = []
        for member, _ in self.products:
            extents = _other_extents(member)[-2:]
            if all(isinstance(n, str) or n > _THICKEST_FACTOR for n in extents):
                tests.append(f"(min({extents[0]}, {extents[1]}) > {_THICKEST_FACTOR})")
        return tests

    def _overhead(self) -> Int:
        """The elements that each chunk copies for itself."""
        sizes = [self._size(access) for access in self.band.private.values()]
        for member, product in self.products:
            if product.c.source.buffer not in self.band.private:
                sizes.append(self.code.product(_other_extents(member)))
            else:  # on its own, it would be divided without any copies
                sizes.append(self.code.product([3, *_other_extents(member)]))
        return self._sum(sizes)

    def _private(self, access: Access, chunks: str) -> Private:
        task = access.task
        assert task
        assert task.combiner
        dtype = task.value.dtype if isinstance(task, Sweep) else task.c.dtype
        overwrites = isinstance(task, Product) and not task.adds
        private = Private(self.code, access.buffer, access.source, task.combiner, dtype, overwrites)
        private.allocate(chunks, self.allocate)
        return private

    def _share(self, chunks: str) -> None:
        code = self.code
        privates = [self._private(access, chunks) for access in self.band.private.values()]
        with code.part(chunks) as (chunk, call):
            with code.block(f"if {chunk} == {chunks}:"):
                for private in privates:
                    private.merge()
                code.line("return 1")
            self._write_chunk(chunk, chunks, privates)
            code.line("return 1")
        code.spend(STEPS_TO_POLL)
        code.line(f"if not share({', '.join(call)}): return None")
        for private in privates:
            private.collect()

    def _write_chunk(self, chunk: str, chunks: str, privates: list[Private]) -> None:
        code, rows = self.code, self.band.rows
        first = code.assign(f"chunk_start({rows}, {chunks}, {chunk})", "first")
        last = code.assign(f"chunk_start({rows}, {chunks}, {chunk} + 1)", "last")
        with ExitStack() as stack:
            for private in privates:
                stack.enter_context(private.used_by(chunk))
            if len(self.band.members) == 1:
                self._write_members(first, last)
                return
            start, tile = code.fresh("start"), self._tile()
            stack.enter_context(code.block(f"for {start} in range({first}, {last}, {tile}):"))
            for buffer, stride in self._reused():
                shift = f"({first} - {start}) * {stride}"
                pointer = code.assign(f"advance({buffer.pointer}, {shift})", "tile")
                stack.enter_context(moved(buffer, pointer))
            self._write_members(start, code.assign(f"min({start} + {tile}, {last})", "stop"))

    def _tile(self) -> str:
        """How many rows fit in the cache together."""
        code, widths = self.code, {}
        for member in self.band.members:
            for access in member.accesses:
                source, axis = access.source, member.row_axis(access)
                if source and axis and source not in self.in_registers:
                    others = [n for k, n in enumerate(source.shape) if k != axis[0]]
                    widths[access.buffer] = code.product(others)
        fitting = code.let(f"{_TILE} // max({self._sum([*widths.values()])}, 1)")
        has_product = any(isinstance(m.group.tasks[0], Product) for m in self.band.members)
        least = 2 * _TILE_STEP if self.products else LANES if has_product else 1
        rounded = f"{fitting} - {fitting} % select({fitting} < {_TILE_STEP}, 1, {_TILE_STEP})"
        return code.assign(f"max({rounded}, {least})", "rows")

    def _reused(self) -> Iterator[tuple[Buffer, Int]]:
        """The arrays of which each tile can use the rows that the first did, and their strides."""
        for buffer in sorted(self.temporary, key=lambda buffer: buffer.time):
            touching = self.band.touching(buffer)
            source = touching[0][1].source
            if source and all(member.row_axis(a) == (0, 1, 0) for member, a in touching):
                yield buffer, source.steps(self.code)[0]


def _other_extents(member: Member) -> list[Int]:
    return [extent for loop, extent in enumerate(member.domain) if loop != member.loop]


def _weight(code: Code, member: Member) -> int:
    """What one iteration of a member's loops costs."""
    group, task = member.group, member.group.tasks[0]
    if isinstance(task, Product):
        return 8 if task.has_vector else 4
    assert isinstance(task, Sweep)
    loops = task.loop_axes(code)
    unrolled = int(code.product(n for k, n in enumerate(task.shape) if k not in loops))
    defined = [t.defines for t in group.tasks if isinstance(t, Sweep) and t.defines]
    cost = sum(node.cost for node in {*defined, *(node for node, _ in group.nodes)})
    moves = len({(access.buffer, access.pattern, access.writes) for access in group.accesses})
    return max(cost + 2 * moves + 30 * member.scatters, _LEAST_WEIGHT) * unrolled
