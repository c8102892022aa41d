"""Finding bands: consecutive groups that can run over any range of the same rows.

What one member writes for a row, the others touch only for that row. So the rows can be divided
among threads, and each thread can take a few rows through all the members while they are in cache.
The one exception is memory that members only add to, of which each chunk gets a private copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ast_xform.native.code import Code, Int
from ast_xform.native.nests.arrays import Buffer
from ast_xform.native.nests.fusion import Access, Footprint, Group, clashes
from ast_xform.native.nests.loops import VECTOR_DTYPES, outermost_loop
from ast_xform.native.nests.tasks import Product, Sweep

_LOOK_AHEAD, _LARGEST_BAND = 12, 24
_FEW_ROWS = 16


class Member(NamedTuple):
    """A group, and which of the loops over `domain` runs along the rows."""

    group: Group
    domain: tuple[Int, ...]
    loop: int
    accesses: list[Access]

    def row_axis(self, access: Access) -> tuple[int, Int, Int] | None:
        """The axis of an access's source that the rows run along, with their step and offset."""
        for axis, found in enumerate(access.pattern or ()):
            if found and found[0] == self.loop and isinstance(found[1], int) and found[1]:
                return axis, found[1], found[2]
        return None

    @property
    def scatters(self) -> bool:
        return any(isinstance(task, Sweep) and task.scatters for task in self.group.tasks)


@dataclass
class Band:
    members: list[Member] = field(default_factory=list)
    private: dict[Buffer, Access] = field(default_factory=dict)

    @property
    def rows(self) -> Int:
        return self.members[0].domain[self.members[0].loop]

    @property
    def groups(self) -> list[Group]:
        return [member.group for member in self.members]

    def touching(self, buffer: Buffer) -> list[tuple[Member, Access]]:
        return [(m, a) for m in self.members for a in m.accesses if a.buffer.may_be(buffer)]

    def _feeds(self, member: Member) -> bool:
        """Whether the band brings into the cache the very rows that the member needs."""
        return any(
            old.source is access.source and owner.row_axis(old) == member.row_axis(access)
            for access in member.accesses
            if member.row_axis(access)
            for owner, old in self.touching(access.buffer)
        )

    def joined(self, member: Member) -> Band | None:
        """The band with one more member, if that is still a band."""
        if self.members and (
            member.domain[member.loop] != self.rows
            or member.group.is_apart
            or self.members[0].group.is_apart
            or member.scatters  # its private copies could be too large for the others to share
            or any(old.scatters or member.group.needs_checks(old.group) for old in self.members)
        ):
            return None
        if self.members and isinstance(member.group.tasks[0], Product) and not self._feeds(member):
            return None
        band = Band([*self.members, member], dict(self.private))
        for buffer in dict.fromkeys(access.buffer for access in member.accesses):
            touching = band.touching(buffer)
            writer = next((access for _, access in touching if access.writes), None)
            if writer is None:
                continue
            if any(access.source is not writer.source for _, access in touching):
                return None
            axes = {owner.row_axis(access) for owner, access in touching}
            if len(axes) > 1 or None in axes:
                if not all(_can_be_private(*pair, writer) for pair in touching):
                    return None
                band.private[buffer] = writer
        return band


def _can_be_private(owner: Member, access: Access, like: Access) -> bool:
    task, source = access.task, access.source
    if not (task and like.task and task.combiner and task.combiner is like.task.combiner):
        return False
    if isinstance(task, Sweep) and task.scatters and not task.commutes:
        return False
    if isinstance(task, Product) and owner.row_axis(access):  # it overwrites its rows
        return False
    return source is None or (source.strides is None and source.dtype in VECTOR_DTYPES)


def _as_members(code: Code, group: Group) -> Iterator[Member]:
    """The ways in which a group could be part of a band."""
    task, domain, accesses = group.tasks[0], group.domain, group.accesses
    if isinstance(task, Product):
        domain = tuple(map(code.canonical, task.shape))
        accesses, loops = Footprint(code, {}).add_product(task).accesses, task.row_loops(code)
    else:
        loops = [outermost_loop(code, group, _FEW_ROWS)] if domain else []
    for loop in loops:
        assert domain
        if not (isinstance(extent := domain[loop], int) and extent <= _FEW_ROWS):
            yield Member(group, domain, loop, accesses)


def _follows(later: Group, earlier: Sequence[Group]) -> bool:
    return any(
        later.needs_checks(group) or clashes(group.accesses, later.accesses, 0)[0]
        for group in earlier
    )


def _grown(code: Code, band: Band, rest: Sequence[Group]) -> tuple[list[Group], Band, list[Group]]:
    """The groups to run before a band, the band with all that can join it, and those for after."""
    before: list[Group] = []
    after: list[Group] = []
    settled = 0
    for position, group in enumerate(rest):
        passed = sum(not other.is_action for other in (*before[settled:], *after))
        if passed > _LOOK_AHEAD or len(band.members) == _LARGEST_BAND:
            return before, band, [*after, *rest[position:]]
        if _follows(group, after):
            after.append(group)
        elif larger := next(filter(None, map(band.joined, _as_members(code, group))), None):
            band, settled = larger, len(before)
        else:
            is_free = not _follows(group, band.groups)
            (before if is_free else after).append(group)
    return before, band, after


def banded(code: Code, groups: Sequence[Group]) -> Iterator[Band | Group]:
    """All the groups in an order that they may run in, most of them within bands."""
    while groups:
        first, *groups = groups
        seeds = filter(None, map(Band().joined, _as_members(code, first)))
        options = [_grown(code, seed, groups) for seed in seeds]
        if not options:
            yield first
            continue
        before, band, after = max(options, key=lambda option: len(option[1].members))
        if len(band.members) > 1:
            yield from banded(code, before)
            groups = after
        yield band
