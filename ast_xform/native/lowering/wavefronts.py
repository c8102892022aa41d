"""Running several rows of a recurrence at once, each a little behind the one before.

A sweep over a grid or a table, in which each cell needs its left neighbour, waits on that one value
at every step. Cells of different rows can overlap in the processor. Whatever touches one cell keeps
its order, so the results are the same to the bit.
"""

from __future__ import annotations

import itertools
import operator as op
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Stmt,
    Var,
    assigns,
    is_exit,
    is_loop,
    ops,
    reads,
    walk,
)
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import TAPE, pop, push, throw
from ast_xform.native import formulas
from ast_xform.native.code import Code, Int
from ast_xform.native.lowering.call_outs import is_call_out
from ast_xform.native.nests.loops import VECTOR_DTYPES
from ast_xform.runtime.arithmetic import add_at, stop_gradient

_ROWS, LAG = 8, 2  # in one band, and how many cells each is behind the one before
_WORTH_LANES = 15  # what a cell's divisions and maths cost, in instructions
_IN_LANES = (op.getitem, op.setitem, add_at, push, pop, throw, stop_gradient)


class Nest(NamedTuple):
    outer: Stmt
    inner: Stmt
    cell: Block  # both bodies in one: what each row prepares is cheap enough to repeat
    in_lanes: bool = False  # see `diagonals`


def _nest(outer: Stmt, memory: Memory) -> Nest | None:
    """Two loops over a rectangle, with only scalar work in them."""
    inside = list(walk(outer.body))
    loops = [stmt for stmt in inside if is_loop(stmt)]
    if len(loops) != 1 or loops[0] not in outer.body or any(map(is_exit, inside)):
        return None
    inner, at = loops[0], outer.body.index(loops[0])
    if not all(isinstance(loop, gast.For) and loop.span.step in (1, -1) for loop in (outer, inner)):
        return None
    around = [*outer.body[:at], *outer.body[at + 1 :]]
    is_scalar = not any(
        is_call_out(use)
        or any(var.is_array for var in use.targets)
        or (use.fn not in (op.getitem, op.setitem, add_at) and any(v.is_array for v in use.reads))
        for use in ops(outer.body)
    )
    only_prepares = all(stmt.op for stmt in around)
    if not (is_scalar and only_prepares) or any(
        memory.flow.assigned_in(var, outer) for var in reads(inner)
    ):
        return None
    return Nest(outer, inner, [*outer.body[:at], *inner.body, *outer.body[at + 1 :]])


def _only_sums(nest: Nest, memory: Memory) -> bool:
    """Whether the variables that go round are sums of derivatives, whose order is free."""
    flow, uses = memory.flow, list(ops(nest.cell))
    feeds: dict[Var, list[Var]] = defaultdict(list)
    for use in uses:
        for var in use.reads:
            feeds[var] += use.targets
    copied = [use.target for use in uses if use.record is COPY]
    carried = {var for var in copied if flow.birth(var) < flow.start[nest.inner]}
    sums = closure(carried, feeds)

    def is_of_a_row(var: Var) -> bool:
        """A sum that starts each row at zero, and is added to an array at its end."""
        return closure([var], feeds) & carried == {var} and flow.birth(var) > flow.start[nest.outer]

    def only_adds(stmt: Stmt) -> bool:
        terms = [var for var in reads(stmt) if var in sums]
        if stmt.op and not flow.within(stmt, nest.inner):
            if stmt.op.record.writes:
                return bool(stmt.op.fn is add_at and stmt.op.derived) and len(terms) == 1 == sum(
                    var is stmt.op.args[2] and is_of_a_row(var) for var in terms
                )
            if stmt.op.record is COPY and (terms or is_of_a_row(stmt.op.target)):
                return bool(terms) or stmt.op.args[0] == 0
        if not (stmt.op and len(terms) == 1 and flow.within(stmt, nest.inner)):
            return not terms and sums.isdisjoint(assigns(stmt))
        adds = stmt.op.record is COPY or (stmt.op.fn is op.add and stmt.op.derived)
        return adds and flow.birth(terms[0]) > flow.start[nest.outer]

    # Any other sum has one variable for each of the two loops.
    are_apart = all(is_of_a_row(v) or len(closure([v], feeds) & carried) == 2 for v in carried)
    return are_apart and all(map(only_adds, walk(nest.cell)))


def _offset(access: Op, loop: Stmt) -> tuple[int, int] | None:
    """The axis that a loop runs along, and how many iterations ahead the access is on it."""
    for axis, item in enumerate(items_of(access.args[1])):
        size: Any = getattr(getattr(item, "type", None), "size", None)
        is_along = size and size.symbol and size.symbol[0] is loop.target.var
        if is_along and size.least is not None and size.least >= 0:
            return axis, size.offset * loop.span.stride
    return None


def _distances(nest: Nest, memory: Memory) -> set[tuple[int, int]] | None:
    """How many rows and columns apart two iterations are that depend on one another."""
    accesses: dict[Var, list[Op]] = defaultdict(list)
    for use in ops(nest.cell):
        if use.fn is op.getitem or use.record.writes:
            if len(items_of(use.args[1])) != len(use.args[0].type.shape):
                return None
            accesses[use.args[0]].append(use)
    found = set()
    for array, uses in accesses.items():
        if not any(use.record.writes for use in uses):
            continue
        if len(memory.aliases(array) & accesses.keys()) > 1:
            return None
        if all(use.fn is add_at and use.derived for use in uses):
            continue
        places: list[Any] = [(_offset(use, nest.outer), _offset(use, nest.inner)) for use in uses]
        if not all(map(all, places)) or len({(i[0], j[0]) for i, j in places}) > 1:
            return None
        for (a, (i, j)), (b, (k, m)) in itertools.permutations(zip(uses, places, strict=True), 2):
            if a.record.writes or b.record.writes:
                found.add(max((i[1] - k[1], j[1] - m[1]), (k[1] - i[1], m[1] - j[1])))
    return found


def _fits_lanes(nest: Nest, memory: Memory, vectors: Collection[Var]) -> bool:
    uses = list(ops(nest.cell))
    found = [var for use in uses for var in (*use.reads, *use.targets) if var.type != TAPE]
    return (
        all(use.record.elementwise or use.record is COPY or use.fn in _IN_LANES for use in uses)
        and not {push, pop} <= {use.fn for use in uses}
        and all(getattr(v.type, "dtype", None) in VECTOR_DTYPES and v not in vectors for v in found)
        and all(
            columns + LAG * rows or not rows for rows, columns in _distances(nest, memory) or ()
        )
    )


def _is_costly(nest: Nest) -> bool:
    known = (use for use in ops(nest.cell) if formulas.is_known(use.fn))
    return sum(formulas.formula_of(use).cost - 1 for use in known) >= _WORTH_LANES


def wavefronts(memory: Memory, vectors: Collection[Var]) -> dict[Stmt, Nest]:
    """The nests that may run in bands and gain from it, by their outer loops."""
    found: dict[Stmt, Nest] = {}
    places: dict[object, set[Stmt]] = defaultdict(set)  # where each site is pushed and popped
    for stmt in walk(memory.program.body):
        if is_loop(stmt) and (nest := _nest(stmt, memory)) and _only_sums(nest, memory):
            apart = _distances(nest, memory) or set()
            waits = any(rows == 0 and columns for rows, columns in apart)
            if waits and all(columns + LAG * rows >= 0 for rows, columns in apart):
                found[stmt] = nest
        elif stmt.op and stmt.op.fn in (push, pop):
            around = [loop for loop in memory.flow.loops[stmt] if loop in found]
            places[stmt.op.args[2]].add(around[0] if around else None)
    # The tape is popped in the order it was pushed only if both of its nests are changed.
    pairs = places.values()
    while unmatched := [
        loop for pair in pairs if not pair <= found.keys() for loop in pair if loop in found
    ]:
        del found[unmatched[0]]
    for loop in found:
        partners = {loop}.union(*[pair for pair in pairs if loop in pair])
        nests = [found[other] for other in partners]
        if all(_fits_lanes(nest, memory, vectors) for nest in nests) and any(
            map(_is_costly, nests)
        ):
            found[loop] = found[loop]._replace(in_lanes=True)
    return found


def is_inside(number: str, count: Int) -> str:
    return f"(0 <= {number}) & ({number} < {count})"


@contextmanager
def bands(code: Code, rows: Int, columns: Int, *, backwards: bool) -> Iterator[tuple[str, str]]:
    """Loops that give the number of each cell's row and column. `backwards` mirrors the order."""
    band, step, k = code.fresh("band"), code.fresh("step"), code.fresh("k")
    first = code.let(f"-(-{rows} % {_ROWS})") if backwards else 0
    with code.block(f"for {band} in range({first}, {rows}, {_ROWS}):"):
        with (
            code.block(f"for {step} in range({code.add(columns, LAG * (_ROWS - 1))}):"),
            code.block(f"for {k} in range({_ROWS}):"),
        ):
            row, column = code.assign(f"{band} + {k}"), code.assign(f"{step} - {LAG} * {k}")
            with code.block(f"if {is_inside(row, rows)} & {is_inside(column, columns)}:"):
                yield row, column
        code.has_clock = True
        code.line("if is_interrupted(clock): return None")
