"""A part of a split function, which compiles itself for the real values that reach it."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from ast_xform.api.native import Attempt, Declining
from ast_xform.api.split.boundaries import TooSmallError
from ast_xform.api.split.flat import EQUALITIES, TESTS, Flat, Flattener
from ast_xform.api.split.work import DISPATCHED_CALL, NATIVE_CALL, estimate
from ast_xform.core.types import NotStaticError
from ast_xform.dispatch.refusals.remembered import remembers
from ast_xform.dispatch.regions import call_region
from ast_xform.dispatch.tape.boxes import call, state
from ast_xform.dispatch.tape.level import Level
from ast_xform.frontend.quoting import quote
from ast_xform.optimise.syntax import LOOPS, blocks, holds, nodes_under, placed
from ast_xform.splitting.events import Place
from ast_xform.splitting.flow import read_names
from ast_xform.splitting.loading import function_of
from ast_xform.splitting.pausing import is_pair
from ast_xform.splitting.planning import Part
from ast_xform.splitting.ranking import has_loop, operations

if TYPE_CHECKING:
    from ast_xform.api.split.sessions import Session, Version

_SAMPLE, _REST = 32, 1024  # runs whose work is added up, and those left out if it is too little
_BYTES_AN_OPERATION = 400  # that can be copied in the time of one
_MOST_FAILURES, _MOST_DECLINES = 4, 48  # in a row, before a region sleeps
_FREE_EFFORT, _LEAST_EFFORT = 30_000, 1000  # about two seconds of compiling, and the least of that
# After that, a region first does this much work in Python, and more for each of its operations.
_PRICE, _PRICE_EACH = 20_000, 1000
_MOST_UNSEEN = 32  # calls that it may have slept through, and takes to have been alike
_NOT_YET = TooSmallError("it has not yet done enough work to pay for its compilation")
_FEW_TRIPS = TooSmallError("its loops are too short to pay for a call into native code")
_GAVE_UP = NotStaticError("native code met an error, an overflow or a path that only Python runs")


class Region:
    """Runs a part natively. One that keeps declining sleeps, and then costs next to nothing."""

    def __init__(self, session: Session, version: Version, part: Part) -> None:
        self.session, self.version, self.part = session, version, part
        self.awake = True
        self.has_run = False
        self.failure: NotStaticError | None = None
        self._declines, self._patience = 0, _MOST_DECLINES
        self._most_work = 0.0  # that it has declined
        self._call = self._runs = self._work_done = self._resting = 0
        self._flat: Flat | None = None
        self._is_tried = False
        self._waited = 0.0  # the work that it has done before being tried

    @property
    def place(self) -> Place:
        return "native" if self.has_run else "python" if self.failure else "pending"

    @property
    def kernel_source(self) -> str:
        attempt = self._flat.latest if self._flat else self.attempt
        return next(filter(None, (known.source for known in attempt._known)), "")

    def _load(self, tree: Any) -> types.FunctionType:
        gast.copy_location(placed(tree, first := self.part.outline.run[0]), first)
        return function_of(tree, self.version.fn, self.version.planner.names)

    @functools.cached_property
    def function(self) -> types.FunctionType:
        return self._load(self.part.outline.function("region"))

    @functools.cached_property
    def attempt(self) -> Attempt:
        return Attempt(self.function)

    @functools.cached_property
    def _flattener(self) -> Flattener:
        run, tests = self.part.outline.run, frozenset[Any]()
        if remembers(self.version.fn.__code__):
            is_sweep = holds(run, LOOPS) and not holds(run, (gast.Return, gast.Break))
            tests = EQUALITIES if is_sweep else TESTS
        return Flattener(self.function, tests)

    @functools.cached_property
    def _work(self) -> Callable[..., Any]:
        parts = {"parameters": self.part.outline.parameters, "work": self.part.work}
        return self._load(quote("def f(parameters): return work", **parts)[0])

    @functools.cached_property
    def _written(self) -> list[int]:
        """The positions of the arrays that a kernel must save whole before it writes to them."""
        outline, names = self.part.outline, set()
        for node in nodes_under(outline.run):
            if isinstance(node, gast.Subscript) and isinstance(node.ctx, gast.Store):
                items = getattr(node.slice, "elts", [node.slice])
                if all(read_names([item]) & outline.assigned for item in items):
                    names.add(getattr(node.value, "id", ""))
        return [k for k, variable in enumerate(outline.parameters) if variable in names]

    @functools.cached_property
    def _operations(self) -> int:
        return operations(self.part.outline.run)

    @functools.cached_property
    def _is_loop(self) -> bool:
        """Whether it is a loop or a comprehension, which no smaller region could stand for."""
        first, *rest = run = self.part.outline.run
        is_innermost = isinstance(first, LOOPS) or is_pair(first) or not blocks(first)
        return is_innermost and not rest and has_loop(run)

    def _loops_work(self, values: tuple[Any, ...]) -> float:
        try:
            return self._work(*values) if self.part.work else math.inf
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            return math.inf  # an iterator has no length, and Python will report any real error

    def _must_wait(self, values: tuple[Any, ...]) -> bool:
        """Large code has hundreds of regions, most of which would never repay their compilation."""
        session = self.session
        if session.effort < _FREE_EFFORT:
            return False
        is_counted = self.part.work or self._is_loop
        work = self._loops_work(values) if is_counted else estimate(self._operations, values)
        since = session.calls - self._call if self._call else 1
        self._waited += work * min(max(since, 1), _MOST_UNSEEN)
        session.gains += not since  # a loop around it may be long
        self._call = session.calls
        return self._waited < _PRICE + _PRICE_EACH * self._operations

    def _does_little(self, values: tuple[Any, ...]) -> bool:
        """Whether the loops do less than it costs to enter, with the copies that that takes."""
        work = self._loops_work(values)
        cost = NATIVE_CALL if state.level is None else DISPATCHED_CALL
        if self.part.in_loop:
            cost += sum([len(value) for value in values if type(value) is list])
            for k in self._written if state.level is None else ():
                is_array = type(values[k]) is np.ndarray
                cost += values[k].nbytes // _BYTES_AN_OPERATION if is_array else 0
        if self._most_work < work < cost:  # it may be growing, so it must not sleep
            self._most_work, self._declines = work, -1
            self.session.gains += 1
        return bool(work < cost)

    def run(self, *values: Any) -> tuple[Any, ...] | None:
        """The part's results; or None, and nothing has happened."""
        if self._resting and self._call == self.session.calls:
            self._resting -= 1
            return None
        if self.part.work and self._does_little(values):
            self._decline(_FEW_TRIPS)
            return None
        if not self._is_tried and self._must_wait(values):
            self.failure, self.session.has_idlers = _NOT_YET, True
            return None
        level = state.level
        done = self._natively(values) if level is None else self._follow(level, values)
        if not self._is_tried:
            self.session.effort += _LEAST_EFFORT + sum(each.effort for each in self._tried(level))
            self._is_tried = True
        if done is None:
            self._decline(self._why(level))
            return None
        self.has_run, self._declines, self._patience = True, 0, _MOST_DECLINES
        self.session.gains += 1
        return done

    def _natively(self, values: tuple[Any, ...]) -> Any:
        if (found := self.attempt(*values)) is None:
            return None
        if self._call != self.session.calls or self._runs == _SAMPLE:
            self._call = self.session.calls
            self._runs = self._work_done = self._resting = 0
        self._runs += 1
        self._work_done += found[1]
        if self._runs == _SAMPLE and self._work_done < _SAMPLE * NATIVE_CALL:
            self._resting = _REST
        return found[0]

    def _follow(self, level: Level, values: tuple[Any, ...]) -> Any:
        if (found := self._flattener(*values)) is None:
            return None
        self._flat, inputs = found
        if (outputs := call_region(level, found[0], inputs)) is None:
            return None
        return call(found[0].assemble, inputs, outputs, *values)

    def _tried(self, level: Level | None) -> list[Declining]:
        first = self.attempt if level is None else self._flattener
        return [first, self._flat.latest] if self._flat else [first]

    def _why(self, level: Level | None) -> NotStaticError:
        tried = self._tried(level)
        failure = next(filter(None, (attempt.failure for attempt in tried)), _GAVE_UP)
        for attempt in tried:
            attempt.failure = None
        return failure

    def _decline(self, failure: NotStaticError) -> None:
        is_static = failure is not _FEW_TRIPS and failure is not _GAVE_UP
        is_first = self.failure is None or self.failure is _NOT_YET
        if is_static and is_first and not isinstance(failure, TooSmallError):
            self.version.learn(self.part, failure)
        self.failure, self.session.has_idlers = failure, True
        self._declines += 1
        if self._declines >= (self._patience if failure is _FEW_TRIPS else _MOST_FAILURES):
            self._patience = max(1, self._patience // 2)
            self.session.put_to_sleep(self, for_long=is_static and not self.has_run)
            self._declines = 0
