"""The walk over a program's statements that writes its kernel."""

from __future__ import annotations

import itertools
import operator as op
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import may_raise
from ast_xform.analysis.lanes import is_independent
from ast_xform.core import intrinsics, marks
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    is_exit,
    is_loop,
    reads,
    variables,
    walk,
)
from ast_xform.core.types import NotStaticError, Opaque, Shape, Size, is_positive, least
from ast_xform.native.code import Code, Int, dtype_name, literal
from ast_xform.native.formulas import converted
from ast_xform.native.lowering import operations
from ast_xform.native.lowering.call_outs import call_out, is_call_out
from ast_xform.native.lowering.diagonals import Diagonals
from ast_xform.native.lowering.facts import Facts
from ast_xform.native.lowering.scalars import is_python_int, scalar_operation
from ast_xform.native.lowering.tape import MEASURES, Tape
from ast_xform.native.lowering.wavefronts import Nest, bands, wavefronts
from ast_xform.native.members.threads import lower_loop, lower_members
from ast_xform.native.nests.arrays import Buffer, Index, Node, Source, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.layouts import is_reused_table
from ast_xform.native.nests.schedule import Allocator, Schedule
from ast_xform.native.nests.tasks import Action, Sweep
from ast_xform.native.nests.updates import updated
from ast_xform.native.preparing.primitives import check_dtype

_INT = np.dtype(np.int64)


class Lowering:
    """`values` holds a name or a constant for each scalar, and a `View` for each array."""

    def __init__(self, program: Program, stretches: bool) -> None:
        self.code, self.facts = Code(stretches), Facts(program)
        taped = set(variables(list(self.facts.pushed.values())))
        self.allocator = Allocator(self.code, self.facts.memory, taped)
        self.schedule = Schedule(self.code, self.allocator, self._later)
        self.tape = Tape(self)
        self._wavefronts = wavefronts(self.facts.memory, self.facts.widths)
        self.is_strict = False
        self.values: dict[Var, Any] = {}
        self._arrays: list[Var] = []  # those of the current block that may still be read
        self._holders: dict[Var, Buffer] = {}  # of the arrays known only by their types
        self._unknown: dict[Var, set[int]] = {}
        self._position = self._open_branches = 0
        self._trivial: set[Node] = set()  # single numbers, which enter blocks without memory
        self._current: Sequence[Var] = ()

    # Operands

    def view(self, var: Var) -> View:
        return self.values[var]

    def scalar(self, operand: Any, dtype: np.dtype[Any], *, may_wait: bool = False) -> str:
        """The name of a scalar in that dtype. With `may_wait`, a task may be yet to assign it."""
        if not isinstance(operand, Var):
            limits = np.iinfo(dtype) if dtype.kind in "iu" else None
            if limits and not limits.min <= operand <= limits.max:
                raise NotStaticError(f"{operand} does not fit in {dtype}")
            return literal(operand, dtype)
        value, own = self.values[operand], operand.type.dtype
        if isinstance(value, View):
            value = self.element(value, operand)
        if isinstance(value, int):
            return literal(value, dtype)
        if value in self.schedule.pending and not (may_wait and own == dtype):
            self.flush()
        if dtype.kind in "iu" and dtype != _INT and getattr(operand.type, "size", None):
            limits = np.iinfo(dtype)
            self.code.give_up_if(
                f"({value} < {limits.min}) | ({value} > {min(limits.max, 2**63 - 1)})"
            )
        return str(value) if own == dtype else self.code.let(converted(value, own, dtype))

    def integer(self, operand: Any) -> Int:
        if not isinstance(operand, Var):
            return int(operand)
        known = self.values[operand]
        return self.code.canonical(known if isinstance(known, int) else self.scalar(operand, _INT))

    def unwanted(self, var: Var) -> str:
        return literal(0, var.type.dtype)

    def converted(self, operand: Any, dtype: np.dtype[Any], shape: Sequence[Int]) -> View:
        """An operand of that dtype, broadcast to that shape."""
        if not (isinstance(operand, Var) and operand.is_array):
            name = self.scalar(operand, dtype, may_wait=True)
            node = self.schedule.node((), dtype, compute=lambda *_: name, operands=[name], cost=0)
            return node.broadcast(self.code, shape)
        view = source = self.view(operand)

        def compute(body: Body, index: Index) -> str:
            return body.convert(body.value(source, index), source.dtype, dtype)

        if view.dtype != dtype:
            view = self.schedule.node(view.shape, dtype, compute=compute, operands=[source])
        is_spread = sum(n != 1 for n in view.shape) == 1 < sum(n != 1 for n in shape)
        if is_reused_table(self.code, view.shape, shape):
            view = self.schedule.copy(view, may_turn=True)
        elif is_spread and self.facts.memory.is_written(operand):
            view = self.schedule.copy(view)  # a write can then save it, not its product
        return view.broadcast(self.code, shape)

    def common_shape(self, views: Sequence[View]) -> list[Int]:
        """The shape that arrays broadcast to."""
        columns = itertools.zip_longest(*[view.shape[::-1] for view in views], fillvalue=1)
        shape: list[Int] = []
        for column in columns:
            first, *rest = [extent for extent in column if extent != 1] or [1]
            for extent in rest:
                first = self.code.common_extent(first, extent)
            shape.append(first)
        return shape[::-1]

    def known_extent(self, size: int | Size) -> Int | None:
        if isinstance(size, int):
            return size
        symbol = size.symbol
        if not symbol or symbol[0] not in self.values:
            return None
        owner, axis = symbol
        base = self.integer(owner) if axis is None else self.view(owner).shape[axis]
        return self.code.add(base, size.offset)

    def as_typed(self, shape: Sequence[Int], sizes: Shape) -> list[Int]:
        """A shape with the extents that types know it by, so that equal ones look equal."""
        known = map(self.known_extent, sizes)
        return [own if other is None else other for own, other in zip(shape, known, strict=True)]

    def buffer(self, root: Var) -> Buffer:
        return self.schedule.buffer(root)

    def write(self, sweep: Sweep) -> Source:
        """Store into an array, and give the source that its variables have from now on."""
        assert isinstance(sweep.target, View)
        old = sweep.target.source
        if not (new := updated(self.schedule, sweep)):
            self.schedule.write(sweep)
            return old
        for var in self._arrays:
            if self.values[var].source is old:
                self.values[var] = replace(self.values[var], source=new)
        return new

    @contextmanager
    def provisionally(self) -> Iterator[None]:
        """The statements that are lowered meanwhile may be lowered again."""
        before = dict(self.values), dict(self._holders), dict(self._unknown), list(self._arrays)
        yield
        self.values, self._holders, self._unknown, self._arrays = before

    # Single elements

    def element(self, view: View, target: Var) -> str:
        accesses = self.schedule.footprint().read(view, None).accesses
        code, schedule = self.code, self.schedule
        if any(schedule.touches(access.buffer, writes_only=True) for access in accesses):
            if view.dtype.kind == "f" and schedule.is_worth_waiting():
                name = code.fresh(target.label)
                schedule.defer(
                    name, lambda: code.line(f"{name} = {Body(code).value(view, ())}"), [view]
                )
                return name
            schedule.flush([view, *self._reading()])
        return Body(code).value(view, ())

    def store_element(self, view: View, value: Any, *, adds: bool) -> None:
        buffer, schedule = view.source.buffer, self.schedule
        schedule.store(view)
        schedule.before_writing(buffer.may_be)
        stored = self.scalar(value, view.dtype, may_wait=True)

        def write() -> None:
            offset = view.layout(self.code)[0]
            self.code.line(f"{buffer.pointer}[{offset}] {'+' * adds}= {stored}")

        if stored in schedule.pending or schedule.touches(buffer, writes_only=False):
            if schedule.is_worth_waiting():
                schedule.tasks.append(Action(write, [stored], [buffer]))
                return
            schedule.flush([view, *self._reading()])
        write()

    def require_whole_numbers(self, value: Var, dtype: np.dtype[Any]) -> None:
        """Storing one float in an array of integers raises if it is not finite."""
        if not value.is_array and dtype.kind != "b":
            number = self.scalar(value, np.dtype(np.float64))
            self.code.give_up_if(f"not absolute({number}) < {float(np.iinfo(dtype).max)}")

    def relaid(self, view: View, source: Op) -> View:
        """A copy in C order, for a reshape that NumPy may do without one."""
        if source.args[0].type.contiguous and self.facts.memory.is_written(source.target):
            raise NotStaticError("memory of unknown layout is reshaped and written")
        return self.schedule.copy(view, min(self.facts.memory.roots(source.target), key=hash))

    # What is still to be read

    def _later(self) -> list[View]:
        last_read = self.facts.last_read
        self._arrays[:] = [var for var in self._arrays if last_read.get(var, -1) > self._position]
        return [self.values[var] for var in self._arrays]

    def _reading(self) -> list[View]:
        return [self.values[var] for var in self._current if var.is_array]

    def flush(self) -> None:
        self.schedule.flush(self._reading())

    def bind(self, var: Var, value: Any) -> None:
        check_dtype(var)
        if var.type.dtype.kind == "c":  # see `pairs`
            self.values[var] = value
            return
        if isinstance(value, View) and not var.is_array:
            value = self.element(value, var)
        self.values[var] = value
        if isinstance(value, View):  # plain memory too: a reshape reads a node's buffer that way
            self._arrays.append(var)
            pairs = zip(value.shape, var.type.shape, strict=True)
            self.code.long.update(extent for extent, size in pairs if least(size) > 1)

    # Statements

    def block(self, stmts: Block) -> None:
        flow, unstored = self.facts.flow, [node for node in self._trivial if not node.computed]
        for are_copies, group in itertools.groupby(stmts, lambda s: s.op and s.op.record is COPY):
            run = list(group)
            for stmt in run[-1:] if are_copies else run:
                self._position, self._current = flow.start[stmt], reads(stmt)
                try:
                    if are_copies:
                        self._copies(run)
                    elif stmt.op:
                        self._operation(stmt.op)
                    elif _only_raises(stmt):
                        self._guard(stmt.test.var)
                    else:
                        self._compound(stmt)
                except NotStaticError as error:
                    error.origin = error.origin or stmt.origin
                    raise
        self._current = ()
        self.flush()
        self.tape.settle()
        for node in unstored:  # any memory that they got here is not there on other paths
            node.stored = node.computed = False

    def _operation(self, source: Op) -> None:
        fn = source.fn
        if fn is intrinsics.throw:
            self.schedule.tasks.clear()
            self.code.line("return None")
        elif fn is intrinsics.show:
            if not (source.args[0] is warnings.warn and self._open_branches):
                raise NotStaticError(f"{source.args[0].__name__} is called")
            self.code.give_up_if("True")  # Python gives the warning, on a path that is rare
        elif fn is intrinsics.push:
            self.tape.push(source)
        elif fn is marks.cut_tape:
            self.tape.cut(source)
        elif fn in MEASURES:
            self.bind(source.target, self.tape.measure(source))
        elif fn is intrinsics.pop:
            self.bind(source.target, self.tape.pop(source))
        elif fn is intrinsics.independent:
            return
        elif not source.targets or not isinstance(source.target.type, Opaque):
            for var in (*source.reads, *source.targets):
                check_dtype(var)
            if is_call_out(source):
                call_out(self, source)
                return
            value = self._rule(source)(self, source)
            if source.targets:
                self.bind(source.target, value)

    def _rule(self, source: Op) -> operations.Rule:
        if source.fn in operations.RULES:
            return operations.RULES[source.fn]
        if not source.record.elementwise:
            raise NotStaticError(f"{source.record.name} has no native form")
        return operations.elementwise if source.target.is_array else scalar_operation

    def _known_extents(self, var: Var) -> list[Int | None]:
        """The extents that need not be kept with an array. The first answer stands."""
        if var not in self._unknown:
            sizes = enumerate(var.type.shape)
            self._unknown[var] = {k for k, size in sizes if self.known_extent(size) is None}
        unknown = self._unknown[var]
        return [
            None if k in unknown else self.known_extent(n) for k, n in enumerate(var.type.shape)
        ]

    def variable(self, var: Var) -> Any:
        """Names for a value that is known only by its type: a merge variable, or a popped one."""
        code = self.code
        if not var.is_array:
            return code.fresh(var.label or var.hint)
        known = self._known_extents(var)
        shape = tuple(code.fresh("n") if extent is None else extent for extent in known)
        strides = None if self.facts.is_dense(var) else tuple(code.fresh("s") for _ in shape)
        buffer = Buffer(code.fresh(var.label or "p"), None, self.facts.memory.roots(var))
        are_apart = self.facts.memory.rotations.are_apart
        buffer.apart = {held for other, held in self._holders.items() if are_apart(var, other)}
        self._holders[var] = buffer
        return View.of(Source(buffer, shape, var.type.dtype, strides))

    def description(self, var: Var, view: View, pointer: str) -> list[str]:
        """What must be kept of an array for `var`: an address, and what its type does not tell."""
        own = [k for k, extent in enumerate(self._known_extents(var)) if extent is None]
        strides = [] if self.facts.is_dense(var) else view.layout(self.code)[1]
        return [pointer, *(str(view.shape[k]) for k in own), *map(str, strides)]

    def _copies(self, run: Block) -> None:
        """Copies that stand together act at once, since their targets may describe a view."""
        given: dict[Var, Any] = {}
        for stmt in run:
            source = stmt.op.args[0]
            given[stmt.op.target] = given.get(source, source) if isinstance(source, Var) else source
        self._current = [source for source in given.values() if isinstance(source, Var)]
        merges = {var: x for var, x in given.items() if self.facts.flow.is_merge(var)}
        for var, source in merges.items():
            if var.is_array and var in self.facts.wanted:
                self.schedule.store(self.view(source))
        self.flush()
        self.tape.settle()
        pairs: list[tuple[str, str]] = []
        declared: dict[Var, Any] = {}
        for var, source in given.items():
            check_dtype(var)
            if var not in merges:
                declared[var] = self.view(source) if var.is_array else self._held(source, var)
            elif not isinstance(var.type, Opaque):
                declared[var] = model = self.values.get(var) or self.variable(var)
                pairs += self._merge_parts(var, model, source)
        targets = {name for name, _ in pairs}
        pairs = [(a, self.code.assign(b) if b in targets else b) for a, b in pairs if a != b]
        for name, text in pairs:
            self.code.line(f"{name} = {text}")
        for var, value in declared.items():
            self.bind(var, value)

    def _held(self, source: Any, var: Var) -> str:
        return self.code.assign(self.scalar(source, var.type.dtype))

    def _merge_parts(self, var: Var, model: Any, source: Any) -> list[tuple[str, str]]:
        if not var.is_array:
            value = self.scalar(source, var.type.dtype)
            is_vector = var in self.facts.widths  # it is read now, before any copy beside it
            return [(model, self.code.assign(f"splat({value})") if is_vector else value)]
        given, code = self.view(source), self.code
        is_read = var in self.facts.wanted
        pointer = given.pointer(code) if is_read else f"null({dtype_name(var.type.dtype)})"
        names = self.description(var, model, model.source.buffer.pointer)
        return list(zip(names, self.description(var, given, pointer), strict=True))

    def _renew(self, merges: Sequence[Var]) -> None:
        """Merge variables may now hold any memory allocated so far."""
        for var in merges:
            if var.is_array and var in self.values:
                self.view(var).source.buffer.renew()

    def _guard(self, test: Var) -> None:
        """A check needs no branch, so the loops on either side of it can still be fused."""
        made = self.facts.flow.definition(test)
        if made and made.fn is op.ne and all(map(is_python_int, made.args)):
            self.code.require_equal(*map(self.integer, made.args))
        else:
            self.code.give_up_if(self.scalar(test, test.type.dtype))

    def _compound(self, stmt: Stmt) -> None:
        code, facts, inside = self.code, self.facts, list(walk([stmt]))
        used = {
            var
            for inner in inside
            if inner.op
            for var in inner.op.reads
            if facts.uses_value(inner.op, var)
        }
        has_lanes = any(map(is_independent, inside))  # they read even a constant from memory
        for var in list(self._arrays):
            node, is_fixed = self.view(var).source, not (has_lanes or facts.memory.is_written(var))
            if is_fixed and isinstance(node, Node) and node.cost == 0 and not node.shape:
                self._trivial.add(node)
            elif var in used:
                self.schedule.store(self.view(var))
        written = {
            root for w in facts.memory.writes if facts.flow.within(w.stmt, stmt) for root in w.roots
        }
        self.schedule.before_writing(
            lambda b: b.root in written or bool(written & (b.candidates or set()))
        )
        self.flush()
        self.tape.settle()
        merges = [
            v
            for v in dict.fromkeys(v for s in inside for v in assigns(s))
            if facts.flow.is_merge(v)
        ]
        outer, self._arrays = self._arrays, []
        if is_exit(stmt):
            code.line(f"if {self.values[stmt.test.var]}: break")
        elif isinstance(stmt, gast.If):
            self._open_branches += 1
            self._branches(stmt, merges)
            self._open_branches -= 1
        elif is_independent(stmt):
            lower_members(self, stmt)
        elif stmt in self._wavefronts:
            self._wavefront(self._wavefronts[stmt])
        else:
            lower_loop(self, stmt, [var for var in merges if var in self.values])
        self._renew(merges)
        self._arrays, self._position = outer, facts.flow.end[stmt]

    def _branches(self, stmt: Stmt, merges: Sequence[Var]) -> None:
        flow = self.facts.flow
        for var in merges:  # their extents must be named outside both branches
            if any(not flow.within(use, stmt) for use in flow.uses[var]) or var in flow.outputs:
                self.values[var] = self.variable(var)
        with self.code.block(f"if {self.values[stmt.test.var]}:"):
            self.block(stmt.body)
        if stmt.orelse:
            self._arrays = []
            with self.code.block("else:"):
                self.block(stmt.orelse)

    def range_of(self, loop: Stmt) -> tuple[str, Int, Int, Int]:
        """A name for a loop's index, and the arguments of the `range` that it runs through."""
        code, (start, stop, step) = self.code, map(self.integer, loop.span[:3])
        if isinstance(step, str):
            code.give_up_if(f"{step} == 0")
        index = self.values[loop.target.var] = self.variable(loop.target.var)
        if isinstance(step, int):
            code.limits[index] = stop if step > 0 else code.add(start, 1)
        elif is_positive(loop.span.step.type):
            code.limits[index] = stop
        if loop.span.backwards:
            last = code.add(stop, -1)
            if step != 1:
                last = code.let(f"{start} + (-(({start} - {stop}) // {step}) - 1) * {step}")
            start, stop, step = last, code.subtract(start, step), code.subtract(0, step)
        return index, start, stop, step

    def _wavefront(self, nest: Nest) -> None:
        code, ranges = self.code, [self.range_of(nest.outer), self.range_of(nest.inner)]
        rows, columns = (
            code.subtract(stop, start) if step == 1 else code.subtract(start, stop)
            for _, start, stop, step in ranges
        )
        if any(may_raise(stmt.op) for stmt in nest.outer.body if stmt.op):
            code.give_up_if(f"({rows} > 0) & ({columns} <= 0)")
        if nest.in_lanes and code.has_vectors and not code.is_in_part:
            Diagonals(self, nest).sweep(ranges, rows, columns)
            return
        with bands(code, rows, columns, backwards=nest.outer.span.backwards) as numbers:
            for (index, start, _, step), number in zip(ranges, numbers, strict=True):
                code.line(f"{index} = {start} {'+' if step == 1 else '-'} {number}")
            self.block(nest.cell)

    def header(self, loop: Stmt, *bounds: Int) -> str:
        """A loop's first line. `bounds` hold it to a part of its range."""
        if isinstance(loop, gast.While):
            return f"while {self.values[loop.test.var]}:"
        index, start, stop, step = self.range_of(loop)
        return f"for {index} in range({', '.join(map(str, bounds or (start, stop)))}, {step}):"

    def loop(self, stmt: Stmt, carried: Sequence[Var], *bounds: Int) -> None:
        code, allocator, header = self.code, self.allocator, self.header(stmt, *bounds)
        self._renew(carried)
        outer = allocator.carried
        allocator.carried = [
            *outer,
            *(self.view(var).source.buffer for var in carried if var.is_array),
        ]
        is_innermost = not any(map(is_loop, walk(stmt.body)))
        with code.block(header):
            is_polled = isinstance(stmt, gast.While) or code.loop_depth == 1 or not is_innermost
            code.has_clock |= is_polled
            mark = self.facts.owns_its_tape(stmt) and code.assign("mark(work)")
            code.is_triangular = is_innermost and self.facts.is_triangular(stmt)
            self.block(stmt.body)
            code.is_triangular = False
            if mark:
                code.line(f"release(work, {mark})")
            if is_polled:  # last, where it does not stop LLVM hoisting from the loop
                code.line("if is_interrupted(clock): return None")
        allocator.carried = outer


def _only_raises(stmt: Stmt) -> bool:
    if not isinstance(stmt, gast.If) or stmt.orelse or not stmt.body or not stmt.body[-1].op:
        return False
    return stmt.body[-1].op.fn is intrinsics.throw
