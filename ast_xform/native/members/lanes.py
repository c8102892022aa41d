"""Members in the lanes of a vector: a mask says which of them are at the current statement.

Scalar arithmetic and index checks are lowered as they are anywhere, since the machine's
instructions take vectors and scalars alike. An array is a view for the first lane, and the
distance from there to the next lane's.
"""

from __future__ import annotations

import contextlib
import itertools
import operator as op
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from ast_xform.analysis.lanes import BLANKS, is_independent
from ast_xform.batching.variation import Variation, deciders
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Stmt,
    Var,
    is_exit,
    is_loop,
    ops,
    reads,
    typed,
    walk,
)
from ast_xform.core.indexing import items_of, parts_of
from ast_xform.core.intrinsics import greatest, pop, push, throw
from ast_xform.core.types import NotStaticError, Opaque
from ast_xform.native import formulas
from ast_xform.native.code import Int, dtype_name, literal
from ast_xform.native.lowering import indexing, operations
from ast_xform.native.lowering.scalars import scalar_operation
from ast_xform.native.machine import LANES
from ast_xform.native.nests.arrays import Buffer, Source, View
from ast_xform.native.nests.loops import VECTOR_DTYPES
from ast_xform.runtime.arithmetic import add_at

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

_CHEAP_BRANCH = 12  # a side that costs no more is run without asking whether any lane takes it
_MOST_PUSHED = 20  # in one instruction


def cost_of(block: Block) -> int:
    """Roughly, in vector instructions, with each statement counted once."""
    known = (use for use in ops(block) if formulas.is_known(use.fn))
    return sum(formulas.formula_of(use).cost - 1 for use in known) + len(list(ops(block)))


def is_only_arithmetic(block: Block) -> bool:
    """Whether running it for no lane at all does no harm."""
    uses = (stmt.op for stmt in walk(block) if not isinstance(stmt, (gast.If, gast.Break)))
    return all(use and (use.record.elementwise or use.record is COPY) for use in uses)


def _is_local(source: Op) -> bool:
    return source.fn in (*BLANKS, np.array, np.copy)


class Lanes:
    @classmethod
    def of(cls, low: Lowering, loop: Stmt) -> Lanes | None:
        """For a loop that `fits_lanes`; None if its types or its inner loops do not."""
        found = [var for use in ops(loop.body) for var in (*use.reads, *use.targets)]
        dtypes = {var.type.dtype for var in found if not isinstance(var.type, Opaque)}
        if not dtypes <= VECTOR_DTYPES or not low.facts.widths.keys().isdisjoint(found):
            return None
        lanes = cls(low, loop)
        for stmt in filter(is_loop, lanes.variation.divergent):
            if {push, pop} <= {use.fn for use in ops(stmt.body)}:
                return None  # unless they recurse in lockstep, lanes wait for each other's stacks
        marked = filter(is_independent, walk(loop.body))
        if not all(isinstance(stmt.span.stop, int) for stmt in marked):
            return None  # the inner batch will fill the lanes
        counted = (stmt for stmt in walk(loop.body) if isinstance(stmt, gast.For))
        return None if any(lanes.variation.varies(reads(stmt)) for stmt in counted) else lanes

    def __init__(self, low: Lowering, loop: Stmt) -> None:
        self.low, self.code, self.loop, self.index = low, low.code, loop, loop.target.var
        own = [use.target for use in ops(loop.body) if _is_local(use) or use.fn is pop]
        self.variation = Variation(low.facts.memory, [self.index, *own], loop.body)
        self.first: Int | None = None  # the first lane's member, if the others follow it
        self.steps: dict[Var, Int] = {}  # for each array, from one lane's to the next's
        self.blended: set[Var] = set()  # variables that idle lanes will read later
        self.depth = ""  # of each lane's tape
        self._pushed: list[str] = []

    def write(self, start: Int, stop: Int) -> None:
        with self.vectors(start, stop):
            if any(use.fn is push for use in ops(self.loop.body)):
                self.depth = self.code.assign(
                    "splat(0)" if self.variation.scattered else "0", "depth"
                )
            self.block(self.loop.body)

    @contextlib.contextmanager
    def vectors(self, start: Int, stop: Int) -> Iterator[str]:
        """A loop over consecutive members. Gives the first of the current ones."""
        code = self.code
        with code.block(
            f"for {(first := code.fresh('member'))} in range({start}, {stop}, {LANES}):"
        ):
            self.first, self.low.values[self.index] = (
                first,
                code.assign(f"iota({first})", "members"),
            )
            with self.masked(code.assign(f"lanes({stop} - {first})", "mask")):
                yield first

    @contextlib.contextmanager
    def masked(self, mask: str, results: Sequence[Var] = ()) -> Iterator[None]:
        outer = self.code.mask, self.blended
        self.code.mask, self.blended = mask, self.blended | {*results}
        yield
        self.code.mask, self.blended = outer

    def zeros(self, var: Var) -> str:
        return f"splat({literal(0, var.type.dtype)})"

    def poll(self) -> None:
        self.code.has_clock = True
        self.code.line("if is_interrupted(clock): return None")

    # Statements

    def block(self, stmts: Block) -> None:
        for are_copies, run in itertools.groupby(stmts, lambda s: s.op and s.op.record is COPY):
            if are_copies:
                self._copies([stmt.op for stmt in run])
                continue
            for stmt in run:
                if not (stmt.op and stmt.op.fn is push):
                    self._settle(only_pushes=not (stmt.op and stmt.op.fn is pop) and bool(stmt.op))
                try:
                    self._operation(stmt.op) if stmt.op else self._compound(stmt)
                except NotStaticError as error:
                    error.origin = error.origin or stmt.origin
                    raise
        self._settle()

    def _operation(self, source: Op) -> None:
        low, fn = self.low, source.fn
        if fn is throw:
            self.code.give_up_if("True")
        elif fn is push:
            self._pushed.append(low.scalar(source.args[1], low.tape.dtype_at(source.args[2])))
        elif fn is pop:
            self._pop(source.target)
        elif fn is greatest:
            self._greatest(source)
        elif fn in (op.setitem, add_at):
            self._store(source)
        elif not source.targets or isinstance(source.target.type, Opaque):
            return
        elif fn is op.getitem:
            self._load(source)
        elif _is_local(source):
            self._allocate(source)
        else:
            low.values[source.target] = operations.RULES.get(fn, scalar_operation)(low, source)
            if source.target.is_array:
                self.steps[source.target] = self.steps.get(source.args[0], 0)

    def _greatest(self, source: Op) -> None:
        dtype, mask = source.target.type.dtype, self.code.mask
        own = self.low.scalar(source.args[0], dtype)
        highest = f"reduce_max(select({mask}, {own}, {-(2**62)}))"
        text = f"reduce_any({mask} & {own})" if dtype.kind == "b" else highest
        self.low.values[source.target] = self.code.assign(text)

    def _copies(self, run: Sequence[Op]) -> None:
        low, code, given = self.low, self.code, dict[Var, str]()
        self._settle()
        for source in run:
            (value,), dtype = source.args, source.target.type.dtype
            is_again = isinstance(value, Var) and value in given
            text = formulas.converted(given[value], value.type.dtype, dtype) if is_again else None
            given[source.target] = code.assign(text or low.scalar(value, dtype))
        for var, text in given.items():
            if var in self.blended:
                text = f"select({code.mask}, {text}, {low.values[var]})"
            elif var in self.variation.varying:
                text = f"splat({text})"
            if var not in low.values or not low.facts.flow.is_merge(var):
                low.values[var] = low.variable(var)
            code.line(f"{low.values[var]} = {text}")

    def _compound(self, stmt: Stmt) -> None:
        code, values = self.code, self.low.values
        if is_exit(stmt):
            code.line(f"if {values[stmt.test.var]}: break")
        elif isinstance(stmt, gast.If):
            self._branch(stmt)
        elif stmt in self.variation.divergent:
            self._divergent_loop(stmt)
        else:
            with code.block(self.low.header(stmt)):
                self.block(stmt.body)
                if isinstance(stmt, gast.While) or any(map(is_loop, walk(stmt.body))):
                    self.poll()

    def _branch(self, stmt: Stmt) -> None:
        low, code, results = self.low, self.code, self.variation.results(stmt)
        test = low.scalar(stmt.test.var, np.dtype(bool))
        if not stmt.orelse and stmt.body[-1].op and stmt.body[-1].op.fn is throw:
            code.give_up_if(test)
            return
        for var in results:
            is_vector = var in self.variation.varying
            blank = self.zeros(var) if is_vector else literal(0, var.type.dtype)
            low.values[var] = code.assign(blank, var.label or var.hint)
        if stmt not in self.variation.divergent:
            for header, block in ((f"if {test}:", stmt.body), ("else:", stmt.orelse)):
                with code.block(header):
                    self.block(block)
            return
        masks = [
            code.assign(f"{code.mask} & {flag}", "mask") for flag in (test, f"({test} ^ True)")
        ]
        for mask, block in zip(masks, (stmt.body, stmt.orelse), strict=True):
            with contextlib.ExitStack() as stack:
                if cost_of(block) > _CHEAP_BRANCH or not is_only_arithmetic(block):
                    stack.enter_context(code.block(f"if reduce_any({mask}):"))
                stack.enter_context(self.masked(mask, results))
                self.block(block)

    def _divergent_loop(self, loop: Stmt) -> None:
        code, is_while = self.code, isinstance(loop, gast.While)
        test = f" & {self.low.values[loop.test.var]}" if is_while else ""
        going = code.assign(f"{code.mask}{test}", "going")
        with code.block(f"while reduce_any({going}):" if is_while else self.low.header(loop)):
            self.iteration(loop, going)
            if not is_while:
                code.line(f"if not reduce_any({going}): break")
            self.poll()

    def iteration(self, loop: Stmt, going: str) -> None:
        """One round of a divergent loop, which takes the lanes that leave out of `going`."""
        flow, varying = self.low.facts.flow, self.variation.varying
        assigned = (use.target for use in ops(loop.body) if use.record is COPY)
        carried = [var for var in assigned if var in varying and flow.birth(var) < flow.start[loop]]
        with self.masked(going, carried):
            self.block([stmt for stmt in loop.body if not is_exit(stmt)])
        flag = self.low.scalar(deciders(loop)[-1], np.dtype(bool))
        self.code.line(f"{going} &= {flag}{'' if isinstance(loop, gast.While) else ' ^ True'}")

    # The tape

    def _settle(self, *, only_pushes: bool = False) -> None:
        """Make the pushes that are waiting, unless more may join them."""
        while self._pushed and not (only_pushes and len(self._pushed) < _MOST_PUSHED):
            items, self._pushed = self._pushed[:_MOST_PUSHED], self._pushed[_MOST_PUSHED:]
            operands = ", ".join([self.depth, self.code.mask, *items])
            self.code.line(f"{self.depth} = push_lanes(work, {operands})")

    def _pop(self, target: Var) -> None:
        code, depth = self.code, self.depth
        lower = f"select({code.mask}, {depth} - 1, {depth})"
        code.line(f"{depth} = {lower if self.variation.scattered else f'{depth} - 1'}")
        text = f"top_of_lanes(work, {depth}, {code.mask}, {dtype_name(target.type.dtype)})"
        self.low.values[target] = code.assign(text, target.label)

    # Arrays

    def _place(self, source: Op) -> tuple[View, Int]:
        low, code, (array, index) = self.low, self.code, source.args[:2]
        step, members, items = self.steps.get(array, 0), low.values[self.index], items_of(index)
        parts = parts_of(typed(index), len(array.type.shape))
        axes = [part.axis for part in parts if part.item(items) is self.index]
        if self.first is None or not axes:
            return indexing.place_of(low, source).view, step
        view = low.view(array)
        for axis in axes:
            step = code.add(step, view.layout(code)[1][axis])
            if not source.is_unchecked:
                code.give_up_if(f"({members} < 0) | ({members} >= {view.shape[axis]})")
        low.values[self.index] = self.first
        found = indexing.place_of(low, source).view
        low.values[self.index] = members
        return found, step

    def _address(self, view: View, step: Int, position: Sequence[int] = ()) -> str:
        offset = view.fixed(self.code, dict(enumerate(position))).layout(self.code)[0]
        return f"{view.source.buffer.pointer}, {offset}, {step}"

    def _read(self, view: View, step: Int, position: Sequence[int] = ()) -> str:
        return self.code.assign(
            f"load_lanes({self._address(view, step, position)}, {self.code.mask})"
        )

    def _load(self, source: Op) -> None:
        low, (view, step), target = self.low, self._place(source), source.target
        if target.is_array:
            low.values[target], self.steps[target] = view, step
        else:
            is_wanted = low.facts.matters(source)
            low.values[target] = self._read(view, step) if is_wanted else low.unwanted(target)

    def _elements(self, operand: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[str]:
        """The numbers of an operand that is broadcast to a constant shape, in C order."""
        if isinstance(operand, (list, tuple)):
            return [x for item in operand for x in self._elements(item, shape[1:], dtype)]
        if not (isinstance(operand, Var) and operand.is_array):
            if isinstance(operand, Var) and operand.type.dtype.kind == "f" != dtype.kind:
                self.low.require_whole_numbers(operand, dtype)
            return [self.low.scalar(operand, dtype)] * int(np.prod(shape))
        view, step = self.low.view(operand).broadcast(self.code, shape), self.steps.get(operand, 0)
        found = [self._read(view, step, position) for position in np.ndindex(shape)]
        return [formulas.converted(name, view.dtype, dtype) for name in found]

    def _write(self, view: View, step: Int, values: Sequence[str], mask: str) -> None:
        for position, value in zip(np.ndindex(*map(int, view.shape)), values, strict=True):
            self.code.line(f"store_lanes({self._address(view, step, position)}, {value}, {mask})")

    def _store(self, source: Op) -> None:
        view, step = self._place(source)
        shape = tuple(map(int, view.shape))
        values = self._elements(source.args[2], shape, view.dtype)
        if source.fn is add_at:
            old = [self._read(view, step, position) for position in np.ndindex(shape)]
            values = [f"{a} + {b}" for a, b in zip(old, values, strict=True)]
        if self.low.facts.matters(source):
            self._write(view, step, values, self.code.mask)

    def _allocate(self, source: Op) -> None:
        """An array of a member's own. Those of the lanes are interleaved."""
        code, target = self.code, source.target
        shape, dtype, size = target.type.shape, target.type.dtype, int(np.prod(target.type.shape))
        values = [] if source.fn in BLANKS else self._elements(source.args[0], shape, dtype)
        pointer = code.assign(f"stack_buffer({size * LANES}, {dtype_name(dtype)})", target.label)
        strides = tuple(code.product([*shape[k + 1 :], LANES]) for k in range(len(shape)))
        view = View.of(Source(Buffer(pointer, target), shape, dtype, strides))
        self.low.values[target], self.steps[target] = view, 1
        if values:
            self._write(view, 1, values, f"lanes({LANES})")
        elif source.fn in (np.zeros, np.zeros_like):
            with code.block(f"for {(i := code.fresh('i'))} in range(0, {size * LANES}, {LANES}):"):
                code.line(f"store({pointer}, {i}, {literal(0, dtype)}, lanes({LANES}))")
