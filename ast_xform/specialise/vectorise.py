"""Turning an innermost loop whose iterations are independent into array operations.

    for i in range(1, n):                     d = x[1:n] - x[:n - 1]
        total += (x[i] - x[i - 1]) ** 2       total = running_total([total, d ** 2])

Fusion then makes SIMD code of the loop and of its derivative. Sums keep their order. Both sides of
a branch run, and a failed check says nothing of its cause, so the result serves only for a kernel
that has a plain one to fall back on.
"""

from __future__ import annotations

import functools
import itertools
import operator as op
from typing import Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.effects import is_view, raises_on_values
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import COPY, Block, Op, Program, Span, Stmt, Var, assigns, typed, walk
from ast_xform.core.indexing import items_of
from ast_xform.core.intrinsics import (
    TEXT,
    coincide,
    larger,
    require,
    running_total,
    select,
    smaller,
    throw,
)
from ast_xform.core.types import NotStaticError, numeric
from ast_xform.runtime.arithmetic import add_at, cast, extent
from ast_xform.specialise import iteration
from ast_xform.specialise.control import PathEndsError, keep_all
from ast_xform.specialise.lanes import (
    Affine,
    DependentError,
    Lanes,
    Part,
    Total,
    floor,
    keep_order,
    varies,
)
from ast_xform.specialise.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Range

_FEWEST_ITERATIONS = 8
_COST_OF_MATHS, _COST_OF_GATHER = 10, 3  # in arithmetic operations
_LARGEST_FACTOR = 1 << 20
_ON_INTEGERS = (op.add, op.sub, op.neg, op.mod, op.floordiv, abs, larger, smaller, select)
_ARRAY_FORMS = {
    select: np.where,
    op.not_: np.logical_not,
    float: lambda x: cast(x, np.float64),
    larger: lambda a, b: np.where(b > a, b, a),
    smaller: lambda a, b: np.where(b < a, b, a),
}


class _Access(NamedTuple):
    array: Var  # of the old program
    place: Part
    store: Op | None = None
    value: Any = None
    mask: Any = True


class Vectorise(Rerun):
    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.memory = Memory(program)
        self.changed = False

    def compound(self, stmt: Stmt) -> None:
        s, body = self.s, list(walk(stmt.body))
        is_flat = all(inner.op or isinstance(inner, gast.If) for inner in body)
        if isinstance(stmt, gast.For) and is_flat and isinstance(stmt.span.step, int):
            try:
                with s.nested() as block:
                    totals = _Loop(self, stmt).emit()
            except (DependentError, NotStaticError, PathEndsError):
                s.origin = stmt.origin
            else:
                s.block += block
                for var, value in totals.items():
                    self.assign(var, value)
                self.changed = True
                return
        super().compound(stmt)


class _Loop:
    def __init__(self, outer: Vectorise, loop: Stmt) -> None:
        self.outer, self.s, self.memory, self.loop = outer, outer.s, outer.memory, loop
        self.values: dict[Var, Any] = {}
        self.mask: Any = True  # the iterations that reach the current statement
        self.accesses: list[_Access] = []
        self.gain = 0

    def emit(self) -> dict[Var, Any]:
        """Emit the array operations, and return the final value of each sum."""
        s, flow, loop = self.s, self.memory.flow, self.loop
        s.derived = False
        start, stop, step = (self.get(bound) for bound in loop.span[:3])
        self.count = iteration.series(s, Range(start, stop, step)).length
        if loop.span.backwards or (isinstance(self.count, int) and self.count < _FEWEST_ITERATIONS):
            raise DependentError
        end = stop if step == 1 else s.call(op.add, start, s.call(op.mul, self.count, step))
        self.values[loop.target.var] = Affine(start, end, step)
        assigned = dict.fromkeys(var for stmt in walk(loop.body) for var in assigns(stmt))
        carried = [var for var in assigned if flow.birth(var) < flow.start[loop]]
        if any(var.is_array for var in carried):
            raise DependentError
        self.values |= {var: Total(var) for var in carried}
        self._find_late_arrays()
        self.block(loop.body)
        self._check_order()
        self._late_stores()
        if self.gain <= 0:
            raise DependentError
        return {var: self._summed(var) for var in carried}

    def _summed(self, var: Var) -> Any:
        total = self.values[var]
        if not (isinstance(total, Total) and total.variable is var):
            raise DependentError
        terms = [self.outer.whole(var), *total.terms]
        return (
            self.s.call(running_total, tuple(terms), total.is_python) if total.terms else terms[0]
        )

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
            return s.call(
                op.add, steps if value.step == 1 else s.call(op.mul, steps, value.step), value.first
            )
        if isinstance(value, (Total, Part)) or getattr(value, "is_array", False):
            raise DependentError
        return value.array if isinstance(value, Lanes) else value

    def full(self, value: Any) -> Var:
        return self.s.emit(np.broadcast_to, self.spread(value), (self.count,))

    def masked(self, value: Any, otherwise: Any) -> Any:
        return value if self.mask is True else self.s.call(np.where, self.mask, value, otherwise)

    def require(self, holds: Any) -> None:
        self.s.emit(require, self.full(Lanes(self.masked(holds, True))))

    # Statements

    def block(self, stmts: Block) -> None:
        for stmt in stmts:
            self.s.origin = stmt.origin
            if stmt.op:
                self.operation(stmt.op)
            else:
                self.branch(stmt)

    def branch(self, stmt: Stmt) -> None:
        s, test, mask, before = self.s, self.spread(self.get(stmt.test.var)), self.mask, self.values
        sides = []
        for taken, block in ((test, stmt.body), (s.call(np.logical_not, test), stmt.orelse)):
            self.values = dict(before)
            self.mask = taken if mask is True else s.call(np.logical_and, mask, taken)
            self.block(block)
            sides.append(self.values)
        self.mask, self.values = mask, dict(before)
        for var in sides[0].keys() & sides[1].keys() - before.keys():
            self.values[var] = self._chosen(test, sides[0][var], sides[1][var], var)

    def _chosen(self, test: Any, a: Any, b: Any, var: Var) -> Any:
        s = self.s
        if not (isinstance(a, Total) and isinstance(b, Total) and a.variable is b.variable):
            if not any(map(varies, (a, b))) and not getattr(test, "is_array", False):
                return s.call(select, test, self.spread(a), self.spread(b))
            return self._lanes(s.call(np.where, test, self.spread(a), self.spread(b)), var)
        pairs = itertools.zip_longest(a.terms, b.terms, fillvalue=-0.0)
        terms: list[Any] = [
            x if x is y else self.full(Lanes(s.call(np.where, test, x, y))) for x, y in pairs
        ]
        return Total(a.variable, tuple(terms), a.is_python and b.is_python)

    def _lanes(self, array: Any, var: Var) -> Lanes:
        if numeric(typed(array)).dtype != var.type.dtype:
            raise DependentError
        array.label = array.label or var.label
        return Lanes(array if array.type.shape else self.full(Lanes(array)))

    def operation(self, source: Op) -> None:
        fn = source.fn
        if fn is throw:
            self.require(False)
        elif fn in (op.getitem, op.setitem, add_at):
            self._subscript(source)
        elif source.record is COPY:
            self.values[source.target] = self.get(source.args[0])
        elif fn is extent and source.args[0] not in self.values:
            self.values[source.target] = self.s.extent(self.get(source.args[0]), source.args[1])
        elif source.record.elementwise and not source.target.is_array and not source.keywords:
            self.values[source.target] = self._arithmetic(source, list(map(self.get, source.args)))
        elif [var.type for var in source.targets] != [TEXT]:
            raise DependentError

    def _arithmetic(self, source: Op, args: list[Any]) -> Any:
        s, fn, type_ = self.s, source.fn, source.target.type
        if any(isinstance(arg, Total) for arg in args):
            return self._term(source, args)
        if not any(map(varies, args)):
            return s.call(fn, *map(self.spread, args))
        if type_.dtype.kind == "i" and type_.python is not False:
            if (shifted := self._affine(fn, args)) is not None:
                return shifted
            if fn not in _ON_INTEGERS:  # it might overflow
                raise DependentError
        operands = [arg if isinstance(arg, type) else self.spread(arg) for arg in args]
        is_maths = getattr(fn, "__module__", None) == "math"
        form = getattr(np, fn.__name__, None) if is_maths else _ARRAY_FORMS.get(fn, fn)
        if form is None or fn in (int, bool, round, op.index, op.truth):
            raise DependentError
        result = self._lanes(s.call(form, *operands), source.target)
        if raises_on_values(source):
            is_division = fn in (op.truediv, op.floordiv, op.mod)
            self.require(
                s.call(op.ne, operands[1], 0) if is_division else s.call(np.isfinite, result.array)
            )
        if type_.dtype.kind == "f":
            self.gain += (
                _COST_OF_MATHS
                if is_maths or (isinstance(fn, np.ufunc) and source.record.singular)
                else 1
            )
        return result

    def _affine(self, fn: Any, args: list[Any]) -> Affine | None:
        s, runs = self.s, [arg for arg in args if isinstance(arg, Affine)]
        if len(runs) != 1 or len(args) != 2 or any(isinstance(arg, Lanes) for arg in args):
            return None
        run, other = runs[0], args[args[0] is runs[0]]
        ends = [[end if arg is run else arg for arg in args] for end in (run.first, run.stop)]
        if fn is op.mul and isinstance(other, int) and 0 < abs(other) < _LARGEST_FACTOR:
            step = run.step * other
        elif fn in (op.add, op.sub):
            step = -run.step if fn is op.sub and args[1] is run else run.step
        else:
            return None
        return Affine(s.call(fn, *ends[0]), s.call(fn, *ends[1]), step)

    def _term(self, source: Op, args: list[Any]) -> Total:
        if len(args) != 2:
            raise DependentError
        total, term = args if isinstance(args[0], Total) else args[::-1]
        old = source.args[args[0] is total]
        is_sum = source.fn is op.add or (source.fn is op.sub and args[0] is total)
        if not is_sum or source.target.type.dtype != np.float64:
            raise DependentError
        values = self.s.call(cast, self.spread(term), np.float64)
        values = self.full(Lanes(self.s.call(op.neg, values) if source.fn is op.sub else values))
        is_python = total.is_python and bool(numeric(typed(old)).python)  # type: ignore[union-attr]
        return Total(total.variable, (*total.terms, values), is_python)

    # Memory

    def _part(self, array: Var) -> Part:
        """An array of the old program as part of the array that it is a view of."""
        made = self.memory.flow.definition(array)
        if isinstance(found := self.get(array), Part):
            return found
        if made and made.fn is op.getitem and is_view(made):
            index = tuple(map(self.get, items_of(made.args[1])))
            if all(isinstance(item, (int, Var)) for item in index):
                return self._part(made.args[0]).indexed(index)
        return Part.of(found)

    def _subscript(self, source: Op) -> None:
        array, index = source.args[0], tuple(map(self.get, items_of(source.args[1])))
        if any(item is None or item is ... or getattr(item, "is_array", False) for item in index):
            raise DependentError
        place = self._part(array).indexed(index)
        if source.fn is op.getitem and source.target.is_array:
            self.values[source.target] = place
        elif not place.is_element:
            raise DependentError
        elif source.fn is op.getitem:
            self.accesses.append(_Access(array, place))
            found = self._load(place, is_written=self.memory.written_in(array, self.loop))
            self.values[source.target] = Lanes(found) if varies(place) else found
        else:
            value = self.spread(self.get(source.args[2]))
            if numeric(typed(value)).dtype.kind == "f" != place.base.type.dtype.kind:
                raise DependentError
            self.accesses.append(_Access(array, place, source, value, self.mask))
            if array not in self.late:
                self._store(place, source.fn, value)

    def _as_slice(self, place: Part) -> tuple[tuple[Any, ...], bool] | None:
        """The index that picks each iteration's element as a view, and whether it is backward."""
        s, moving = self.s, [item for item in place.items if varies(item)]
        if len(moving) != 1 or not isinstance(run := moving[0], Affine):
            return None
        first, stop, step = run.first, run.stop, run.step
        if step < 0:
            first, stop = s.call(op.sub, stop, step), s.call(op.add, first, 1)
        if (floor(first) or 0) < 0 and step > 0:
            return None  # it counts from the end at first
        if self.mask is not True and run is not self.values[self.loop.target.var]:
            raise DependentError  # the branch may be what keeps it in range
        s.branch(s.call(op.lt, first, 0), lambda: s.fail(IndexError), lambda: None)
        cut = slice(first, stop, None if abs(step) == 1 else abs(step))
        return tuple(cut if item is run else item for item in place.items), step < 0

    def _view(self, place: Part) -> tuple[tuple[Any, ...], Var, bool] | None:
        if not (found := self._as_slice(place)):
            return None
        s, (index, is_backward) = self.s, found
        view = s.emit(op.getitem, place.base, index)
        s.branch(
            s.call(op.ne, s.extent(view, 0), self.count), lambda: s.fail(IndexError), lambda: None
        )
        return index, view, is_backward

    def _gathering(self, place: Part) -> tuple[Any, ...]:
        self.gain -= _COST_OF_GATHER
        return tuple(
            self.masked(self.spread(item), 0) if varies(item) else item for item in place.items
        )

    def _flipped(self, array: Any, is_backward: bool) -> Any:
        flips = is_backward and getattr(array, "is_array", False)
        return self.s.emit(op.getitem, array, slice(None, None, -1)) if flips else array

    def _load(self, place: Part, *, is_written: bool) -> Any:
        s = self.s
        if not varies(place):
            return s.emit(op.getitem, place.base, place.items)
        if not (found := self._view(place)):
            return s.emit(op.getitem, place.base, self._gathering(place))
        view = self._flipped(*found[1:])
        return s.emit(np.copy, view) if is_written else view

    def _store(self, place: Part, fn: Any, value: Any) -> None:
        s = self.s
        if not (found := self._view(place)):
            raise DependentError
        index, view, is_backward = found
        if self.mask is not True:
            value = self.masked(value, -0.0 if fn is add_at else self._flipped(view, is_backward))
        s.emit(fn, place.base, index, self._flipped(value, is_backward))
        self.gain += 1

    def _find_late_arrays(self) -> None:
        """The arrays that the loop only writes, at places that iterations may share."""
        flow, memory, index = self.memory.flow, self.memory, self.loop.target.var
        stores = [write.stmt.op for write in memory.writes if flow.within(write.stmt, self.loop)]

        def is_own(store: Op) -> bool:
            return _follows(memory, store.args[1], index) or _follows(memory, store.args[0], index)

        shared = [store.args[0] for store in stores if not is_own(store)]
        self.late = {var for array in shared for var in memory.family(array)}

    def _check_order(self) -> None:
        s, memory = self.s, self.memory
        for a, b in itertools.combinations(self.accesses, 2):
            if not (a.store or b.store) or not memory.may_overlap(a.array, b.array, self.loop):
                continue
            if a.place.base is not b.place.base:
                if not all(_is_whole(memory, access.array) for access in (a, b)):
                    raise DependentError
                s.branch(
                    s.emit(coincide, a.place.base, b.place.base),
                    lambda: s.fail(IndexError),
                    lambda: None,
                )
            elif a.array in self.late:
                if not (a.store and b.store):
                    raise DependentError
            elif not keep_order(s, a.place, b.place, reads_first=not a.store):
                raise DependentError

    def _late_stores(self) -> None:
        """Make the stores that iterations may share, one iteration after another."""
        s, stores = self.s, [a for a in self.accesses if a.store and a.array in self.late]
        if not stores:
            return
        self.gain -= len(stores)
        parts = [(a, [self.spread(item) for item in a.place.items]) for a in stores]

        def at(k: Var, value: Any) -> Any:
            return s.emit(op.getitem, value, k) if getattr(value, "is_array", False) else value

        def store(k: Var, access: _Access, index: list[Any]) -> None:
            position = tuple(at(k, item) for item in index)
            s.emit(access.store.fn, access.place.base, position, at(k, access.value))  # type: ignore[union-attr]

        def iteration_(k: Var) -> bool:
            for access, index in parts:
                s.branch(
                    at(k, access.mask), functools.partial(store, k, access, index), lambda: None
                )
            return False

        s.count_loop(Span(0, self.count), iteration_, keep_all, runs=False)


def _follows(memory: Memory, operand: Any, index: Var) -> bool:
    """Whether an index, or that of a view, holds the loop's index shifted or scaled."""
    for item in items_of(operand):
        made = memory.flow.definition(item)
        if item is index:
            return True
        if made and made.fn in (op.add, op.sub, op.mul) and _follows(memory, made.args, index):
            return True
        if made and made.fn is op.getitem and made.target.is_array:
            return _follows(memory, made.args[1], index) or _follows(memory, made.args[0], index)
    return False


def _is_whole(memory: Memory, array: Var) -> bool:
    """Whether it is certainly all of the array that was allocated."""
    defs = [stmt.op for var in closure([array], memory.bases) for stmt in memory.flow.defs[var]]
    return all(made.record is COPY or not is_view(made) for made in defs)
