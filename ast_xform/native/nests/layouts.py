"""Holding a table of short rows by columns, for a nest that runs through it many times.

In `x[:, None] - y`, each row of `x` meets all of `y`. If `y` is held with each coordinate
contiguous, the loop over its rows is plain SIMD, with no shuffles and no sums across lanes. The
same goes for a sum over the rows of `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ast_xform.native.code import Code, Int
from ast_xform.native.machine import LANES
from ast_xform.native.nests.arrays import Node, Source
from ast_xform.native.nests.tasks import is_unrolled

if TYPE_CHECKING:
    from ast_xform.native.nests.fusion import Footprint, Group, Pattern

_WIDEST_ROW = 12


def is_reused_table(code: Code, own: Sequence[Int], whole: Sequence[Int]) -> bool:
    """Whether an array of shape `own` has short rows, and repeats within the shape `whole`."""
    own, whole = ([code.canonical(n) for n in shape] for shape in (own, whole))
    if len(own) < 2 or own[-2:] != whole[-2:] or is_unrolled(own[-2]):
        return False
    rows, width = own[-2:]
    if isinstance(width, str) or not 1 < width <= min(_WIDEST_ROW, _most(rows)):
        return False
    if not is_unrolled(width) and width % LANES == 0:  # its rows fill whole vectors
        return False
    padded = [1] * (len(whole) - len(own)) + own
    return any(n == 1 and isinstance(m, str) for n, m in zip(padded, whole, strict=True))


def _most(extent: Int) -> int:
    return extent if isinstance(extent, int) else _WIDEST_ROW


def _uses(group: Group, footprint: Callable[[], Footprint]) -> Iterator[tuple[Source, Pattern]]:
    """The tables that a nest reads, and the memory that it reaches by other ways."""
    tables = [(node, pattern) for node, pattern in group.nodes if node.may_turn]
    yield from tables
    beneath = {a[1:3] for table in tables for a in footprint().expand(*table).accesses}
    yield from ((a.source, a.pattern) for a in group.accesses if a.source and a[1:3] not in beneath)


def _loops(pattern: Pattern) -> set[int]:
    return {loop[0] for loop in pattern or () if loop}


def to_turn(groups: Sequence[Group], footprint: Callable[[], Footprint]) -> set[Node]:
    """The tables that every nest which reuses them would rather have by columns."""
    uses = [(group, *use) for group in groups for use in _uses(group, footprint)]
    reuses = [
        (group, source, pattern)
        for group, source, pattern in uses
        if isinstance(source, Node) and source.may_turn and not source.computed
        if pattern and len(_loops(pattern)) < len(group.domain or ())
    ]
    chosen = {node for _, node, pattern in reuses if pattern[-2]}

    def is_held_to_rows(group: Group, loops: set[int]) -> bool:
        """Whether memory that will not be turned has the nest's vectors run along the rows."""
        return len(loops) > 1 and any(
            owner is group and loops <= _loops(pattern)
            for owner, source, pattern in uses
            if source not in chosen and not source.is_turned
        )

    while refused := {
        node
        for group, node, pattern in reuses
        if node in chosen and is_held_to_rows(group, _loops(pattern[-2:]))
    }:
        chosen -= refused
    return chosen
