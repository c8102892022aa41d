"""Running a loop's body once, on values that hold all of its iterations."""

from __future__ import annotations

import itertools
import math
import operator as op
from collections import Counter
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_view, raises_on_values, reads_shape_only
from ast_xform.analysis.sums import carried_by
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Span,
    Stmt,
    Var,
    assigns,
    blocks,
    is_exit,
    is_loop,
    ops,
    reads,
    typed,
    walk,
)
from ast_xform.core.intrinsics import TEXT, larger, require, running_total, select, smaller, throw
from ast_xform.core.types import FLOAT, numeric, same_shape
from ast_xform.runtime.arithmetic import add_at, cast
from ast_xform.specialise.control import keep_all
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.rewrites.simd.accesses import Accesses
from ast_xform.specialise.rewrites.simd.arrays import Arrays
from ast_xform.specialise.rewrites.simd.lanes import (
    Affine,
    DependentError,
    Lanes,
    Part,
    Total,
    array_form,
    is_array,
    succeeds,
    varies,
)

if TYPE_CHECKING:
    from ast_xform.specialise.rewrites.simd.choosing import Vectorise

_COST_OF_MATHS = 10  # in arithmetic operations
_TRIPS = 8  # of an inner loop, to weigh what is in it
_LARGEST_FACTOR, _LARGEST_INTEGER = 1 << 20, 2.0**62
_SAFE_ON_INTEGERS = (op.add, op.sub, op.neg, op.mod, op.floordiv, abs, larger, smaller, select)
_ROUNDINGS: dict[Any, Any] = {
    int: np.trunc,
    op.index: np.trunc,
    round: np.rint,
    math.floor: np.floor,
    math.ceil: np.ceil,
}


class Body:
    """`span` ends at the value that the index would have after its last iteration."""

    def __init__(self, outer: Vectorise, loop: Stmt, span: Span, count: Any) -> None:
        self.outer, self.s, self.memory, self.loop = outer, outer.s, outer.memory, loop
        self.count = count
        self.values: dict[Var, Any] = {loop.target.var: Affine(*span[:3], is_index=True)}
        self.mask: Any = True  # the iterations that reach the current statement
        # Arithmetic that becomes SIMD, less the cost of moving data for it, by its depth in loops.
        self._gains: Counter[int] = Counter()
        self.is_nested = any(map(is_loop, walk(loop.body)))
        self.accesses, self.arrays = Accesses(self), Arrays(self)
        self.around: list[Stmt] = []  # the inner loops that the current statement is in

    def earn(self, gain: int, *, is_long: bool = False) -> None:
        """An operation on a long array is a loop itself, which no work around it can pay for."""
        if gain:
            depth = len(self.around)
            self._gains[depth + is_long] += gain * _TRIPS**depth

    def emit(self) -> dict[Var, Any]:
        """Emit the array operations, and return the final value of each sum."""
        carried = carried_by(self.memory, self.loop)
        if any(var.is_array for var in carried):
            raise DependentError
        self.values |= {var: Total(var) for var in carried}
        made = [var for use in ops(self.loop.body) if not is_view(use) for var in use.targets]
        written = filter(self.arrays.is_written, made)
        self.varying = varying_in(self.loop, {self.loop.target.var, *carried, *written})
        self.block(self.loop.body)
        self.accesses.finish()
        if self._gains.total() <= 0 or self._gains[max(self._gains)] <= 0:
            raise DependentError
        return {var: self._summed(var) for var in carried}

    def _terms(self, var: Var) -> Total:
        total = self.values[var]
        if not (isinstance(total, Total) and total.variable is var):
            raise DependentError
        return total

    def _summed(self, var: Var) -> Any:
        s, total, value = self.s, self._terms(var), self.outer.whole(var)
        if total.terms and not self.outer.reorders:
            return s.call(running_total, (value, *total.terms), total.is_python)
        for term in total.terms:
            value = s.call(op.add, value, s.call(np.sum, term))
        # A Python float leaves a float32 that it meets narrow, and NumPy's sum would not.
        return s.call(float, value) if var.type == FLOAT else value

    # Values

    def get(self, operand: Any) -> Any:
        if isinstance(operand, slice):
            return slice(*map(self.get, (operand.start, operand.stop, operand.step)))
        if not isinstance(operand, Var):
            return operand
        return self.values[operand] if operand in self.values else self.outer.whole(operand)

    def spread(self, value: Any) -> Any:
        """An array with a number for each iteration, or the one number that they share."""
        s = self.s
        if isinstance(value, Affine):
            steps = s.emit(np.arange, self.count)
            steps = steps if value.step == 1 else s.call(op.mul, steps, value.step)
            return s.call(op.add, steps, value.first)
        if isinstance(value, (Total, Part)) or is_array(value):
            raise DependentError
        return value.array if isinstance(value, Lanes) else value

    def _full(self, numbers: Any) -> Any:
        return self.s.emit(np.broadcast_to, numbers, (self.count,))

    def masked(self, numbers: Any, otherwise: Any) -> Any:
        return (
            numbers if self.mask is True else self.s.call(np.where, self.mask, numbers, otherwise)
        )

    def _narrowed(self, mask: Any, test: Any) -> Any:
        return test if mask is True else self.s.call(np.logical_and, mask, test)

    def require(self, holds: Any) -> None:
        self.s.emit(require, self._full(self.masked(holds, True)))

    def lanes(self, numbers: Any, var: Var) -> Lanes:
        if numeric(typed(numbers)).dtype != var.type.dtype:
            raise DependentError
        array = numbers if numeric(typed(numbers)).shape else self._full(numbers)
        if len(array.type.shape) != len(var.type.shape) + 1:
            raise DependentError
        array.label = array.label or var.label
        return Lanes(array)

    # Statements

    def block(self, stmts: Block) -> None:
        for stmt in stmts:
            self.s.origin = stmt.origin
            if stmt.op:
                self._operation(stmt.op)
            elif isinstance(stmt, gast.If):
                self._branch(stmt)
            elif is_loop(stmt):
                self._inner_loop(stmt)
            else:
                raise DependentError

    def _branch(self, stmt: Stmt) -> None:
        s, test = self.s, self.spread(self.get(stmt.test.var))
        mask, before, sides = self.mask, self.values, []
        for taken, block in ((test, stmt.body), (s.call(np.logical_not, test), stmt.orelse)):
            self.values, self.mask = dict(before), self._narrowed(mask, taken)
            self.block(block)
            sides.append(self.values)
        self.mask, self.values = mask, dict(before)
        for var in sorted(sides[0].keys() & sides[1].keys() - before.keys(), key=hash):
            self.values[var] = self._chosen(test, sides[0][var], sides[1][var], var)

    def _chosen(self, test: Any, a: Any, b: Any, var: Var) -> Any:
        s = self.s
        if isinstance(a, Total) and isinstance(b, Total) and a.variable is b.variable:
            pairs: Any = itertools.zip_longest(a.terms, b.terms, fillvalue=-0.0)
            terms = [x if x is y else self._full(s.call(np.where, test, x, y)) for x, y in pairs]
            return Total(a.variable, tuple(terms), a.is_python and b.is_python)
        if var.is_array:
            sources = [stmt.op.args[0] for stmt in self.memory.flow.defs[var] if stmt.op]
            if self.arrays.is_written(var) or not same_shape(*[x.type.shape for x in sources[-2:]]):
                raise DependentError
            sides = [self.arrays.held(var, side) for side in (a, b)]
            chosen = s.call(np.where, test, *sides)
            return self.lanes(chosen, var) if var in self.varying else chosen
        if varies(a) or varies(b) or is_array(test):
            return self.lanes(s.call(np.where, test, self.spread(a), self.spread(b)), var)
        return s.call(select, test, self.spread(a), self.spread(b))

    def _inner_loop(self, loop: Stmt) -> None:
        """All lanes go round together. One that has finished keeps its values."""
        s, carried, frame, mask = self.s, carried_by(self.memory, loop), Frame(set()), self.mask
        test = _test_of(loop)
        totals = {var: start for var in carried if isinstance(start := self.values[var], Total)}
        if totals and not self.outer.reorders:
            raise DependentError
        for var in carried:
            s.state[frame, var] = self._held(var, 0.0 if var in totals else self.values[var])
        diverges, going = test in self.varying, (frame, "going")
        span, counts = self._shared_span(loop) if isinstance(loop, gast.For) else (None, None)
        is_uneven = diverges or counts is not None
        if is_uneven and not all(map(self._may_be_chosen, carried)):
            raise DependentError
        if diverges:
            first = self.spread(self.get(test)) if isinstance(loop, gast.While) else True
            s.state[going] = s.emit(np.copy, self._full(self._narrowed(mask, first)))
        before = self.values

        def enter() -> None:
            held = {var: s.state[frame, var] for var in carried}
            self.values = before | {
                v: Lanes(x) if v in self.varying else x for v, x in held.items()
            }

        def iteration(index: Any = None) -> Any:
            """Returns the loop's test, as one flag for all the lanes."""
            enter()
            self.mask = s.state[going] if diverges else mask
            if counts is not None:
                self.mask = self._narrowed(self.mask, s.call(op.lt, index, counts))
                index = self._own_index(loop, index)
            self.values |= {var: Total(var) for var in totals} | dict.fromkeys(assigns(loop), index)
            self.block([stmt for stmt in loop.body if not is_exit(stmt)])
            for var in carried:
                old = new = s.state[frame, var]
                for term in self._terms(var).terms if var in totals else ():
                    new = s.call(op.add, new, term)
                new = new if var in totals else self._held(var, self.values[var])
                s.state[frame, var] = self.masked(new, old) if is_uneven else new
            flag = test and self.spread(self.get(test))
            if not diverges:
                return flag or False
            goes_on = flag if isinstance(loop, gast.While) else s.call(np.logical_not, flag)
            s.state[going] = self._narrowed(self.mask, goes_on)
            any_left = s.call(np.any, s.state[going])
            return any_left if isinstance(loop, gast.While) else s.call(op.not_, any_left)

        self.around.append(loop)
        if span:
            s.count_loop(span, iteration, keep_all, runs=False)
        else:
            s.while_loop(
                s.call(np.any, s.state[going]) if diverges else self.get(test), iteration, keep_all
            )
        self.around.pop()
        enter()
        self.mask = mask
        for var, start in totals.items():
            self.values[var] = Total(start.variable, (*start.terms, s.state[frame, var]), False)

    def _shared_span(self, loop: Stmt) -> tuple[Span, Any]:
        """A range for all the lanes, and where each one's own ends, if they differ."""
        s, span = self.s, Span(*map(self.get, loop.span))
        if not any(map(varies, span)):
            return span, None
        if span[2:] != (1, False):
            raise DependentError
        start, stops = span.start, self.spread(span.stop)
        if varies(start):
            start, stops = 0, s.call(op.sub, stops, self.spread(start))
        return Span(start, s.call(int, s.call(np.max, self.masked(stops, start)))), stops

    def _own_index(self, loop: Stmt, shared: Var) -> Any:
        start = self.get(loop.span.start)
        return Lanes(self.s.call(op.add, self.spread(start), shared)) if varies(start) else shared

    def _may_be_chosen(self, var: Var) -> bool:
        """Whether some lanes can keep their old value of it while others take a new one."""
        is_fixed = all(isinstance(n, int) for n in var.type.shape)
        return is_fixed and not (var.is_array and self.arrays.is_written(var))

    def _held(self, var: Var, value: Any) -> Any:
        """A value as an inner loop carries it: in an array, if lanes may come to differ."""
        if var.is_array:
            return self.arrays.held(var, value)
        if var not in self.varying:
            return self.spread(value)
        return self.s.emit(cast, self._full(self.spread(value)), var.type.dtype.type)

    def _operation(self, source: Op) -> None:
        fn, value = source.fn, None
        if fn is throw:
            self.require(False)
        elif fn in (op.getitem, op.setitem, add_at) and (place := self.accesses.place(source)):
            value = self.accesses.subscript(source, place)
        elif source.record is COPY:
            value = self.get(source.args[0])
        elif any(var.is_array for var in (*source.reads, *source.targets)):
            value = self.arrays.operation(source)
        elif source.record.elementwise and not source.keywords:
            value = self._arithmetic(source, list(map(self.get, source.args)))
        elif [var.type for var in source.targets] != [TEXT]:
            raise DependentError
        self.values |= dict.fromkeys(source.targets, value)

    def _arithmetic(self, source: Op, args: list[Any]) -> Any:
        s, fn, type_ = self.s, source.fn, source.target.type
        if any(isinstance(arg, Total) for arg in args):
            return self._term(source, args)
        if not any(map(varies, args)):
            return s.call(fn, *map(self.spread, args))
        if type_.dtype.kind == "i" and type_.python is not False:
            if shifted := self._affine(fn, args):
                return shifted
            if fn not in _SAFE_ON_INTEGERS:
                return self.lanes(
                    self._bounded(source, list(map(self.spread, args))), source.target
                )
        if not (form := array_form(fn)):
            raise DependentError
        operands = list(map(self.spread, args))
        result = self.lanes(s.call(form, *operands), source.target)
        if raises_on_values(source):
            self.require(succeeds(s, fn, operands, result.array))
        if type_.dtype.kind == "f":
            self.earn(_COST_OF_MATHS if is_costly(source) else 1)
        return result

    def _bounded(self, source: Op, operands: list[Any]) -> Any:
        """A product of Python's integers, or a rounding to one, that is checked to fit."""
        s, fn = self.s, source.fn
        if fn is not op.mul and not (fn in _ROUNDINGS and len(operands) == 1):
            raise DependentError
        floats = [s.call(cast, operand, np.float64) for operand in operands]
        estimate = s.call(_ROUNDINGS.get(fn, fn), *floats)
        self.require(s.call(op.lt, s.call(np.absolute, estimate), _LARGEST_INTEGER))
        if fn is op.mul:
            return s.call(op.mul, *operands)
        is_whole = source.args[0].type.dtype.kind != "f"
        return s.call(cast, operands[0] if is_whole else self.masked(estimate, 0.0), np.int64)

    def _affine(self, fn: Any, args: list[Any]) -> Affine | None:
        s, runs = self.s, [arg for arg in args if isinstance(arg, Affine)]
        if len(runs) != 1 or len(args) != 2 or any(isinstance(arg, Lanes) for arg in args):
            return None
        run, other = runs[0], args[args[0] is runs[0]]
        if fn is op.mul and isinstance(other, int) and 0 < abs(other) < _LARGEST_FACTOR:
            step = run.step * other
        elif fn in (op.add, op.sub):
            step = -run.step if fn is op.sub and args[1] is run else run.step
        else:
            return None
        ends = [[end if arg is run else arg for arg in args] for end in (run.first, run.stop)]
        return Affine(s.call(fn, *ends[0]), s.call(fn, *ends[1]), step)

    def _term(self, source: Op, args: list[Any]) -> Total:
        s, is_first = self.s, isinstance(args[0], Total)
        keeps_value = source.fn in (cast, float) and source.target.type.dtype == np.float64
        if keeps_value and self.outer.reorders:  # its class will not be seen either
            return args[0]
        is_sum = source.fn is op.add or (source.fn is op.sub and is_first)
        if not is_sum or source.target.type.dtype != np.float64:
            raise DependentError
        total, term = args if is_first else args[::-1]
        values = s.call(cast, self.spread(term), np.float64)
        values = self._full(s.call(op.neg, values) if source.fn is op.sub else values)
        is_python = bool(getattr(numeric(typed(source.args[is_first])), "python", False))
        return Total(total.variable, (*total.terms, values), total.is_python and is_python)


def is_costly(source: Op) -> bool:
    """Whether it is an elementwise function such as `exp`, rather than arithmetic."""
    is_maths = getattr(source.fn, "__module__", None) == "math"
    if not (source.record.elementwise and (is_maths or source.record.singular)):
        return False
    return isinstance(array_form(source.fn), np.ufunc)


def _test_of(loop: Stmt) -> Any:
    """The flag that ends a loop before its range does."""
    deciding = [loop] if isinstance(loop, gast.While) else filter(is_exit, loop.body)
    return next((stmt.test.var for stmt in deciding), None)


def varying_in(loop: Stmt, found: set[Var]) -> set[Var]:
    """The variables that may differ between iterations, through data or through control."""

    def spread(block: Block, is_controlled: bool) -> None:
        for stmt in block:
            test = _test_of(stmt) if is_loop(stmt) else None
            depends = test in found or not found.isdisjoint(reads(stmt))
            if stmt.op and reads_shape_only(stmt.op):
                continue
            if stmt.op and (depends or (is_controlled and stmt.op.record is COPY)):
                found.update(stmt.op.targets)
            if isinstance(stmt, gast.For) and stmt.span.start in found:
                found.add(stmt.target.var)
            for inner in blocks(stmt):
                spread(inner, depends)

    count = 0
    while count < len(found):
        count = len(found)
        spread(loop.body, is_controlled=False)
    return found
