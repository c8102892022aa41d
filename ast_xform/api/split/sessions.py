"""The split versions of the functions that one jitted function runs."""

from __future__ import annotations

import functools
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.bisection import halvings, iterates
from ast_xform.analysis.evaluation import is_scalar_function
from ast_xform.analysis.memos import memos
from ast_xform.analysis.recalls import recalls
from ast_xform.api.derivatives import jvp, jvp_by, vjp, vjp_by
from ast_xform.api.native import Native
from ast_xform.api.split.regions import Region
from ast_xform.api.split.switches import Gate, Site, scale
from ast_xform.api.transformed import Transformed
from ast_xform.core.form import Block
from ast_xform.core.records import lookup
from ast_xform.core.types import NotStaticError
from ast_xform.dispatch.owners import is_followed_module, is_own
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.errors import Error, Origin
from ast_xform.frontend.exclusion import compiling
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.source import parse_function
from ast_xform.frontend.variants import instantiate
from ast_xform.optimise.scope import Scope
from ast_xform.optimise.syntax import LOOPS, holds
from ast_xform.specialise.builtins import HANDLERS
from ast_xform.splitting.events import EventTracker, Placement
from ast_xform.splitting.flow import statements
from ast_xform.splitting.loading import Cells, compiled
from ast_xform.splitting.pausing import is_repeat
from ast_xform.splitting.planning import Makers, Part, Planner, Switch, within
from ast_xform.splitting.ranking import Callee

_PRODUCTS: dict[int, Callable[..., Any]] = {id(jvp): jvp_by, id(vjp): vjp_by}
_FIRST_TRIALS, _TRIAL_PERIOD, _MOST_SCALES = 3, 32, 256
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("purelib", "platlib"))


class Line(NamedTuple):
    """A statement, as a node of an `EventTracker`."""

    name: str
    origin: Origin


class Version:
    """The split form of one code object."""

    def __init__(self, session: Session, fn: types.FunctionType, tree: Any) -> None:
        self.fn = fn
        makers = Makers(functools.partial(Region, session, self))
        if not session.differentiates:
            site, gate = functools.partial(Site, session), functools.partial(Gate, session, self)
            makers = makers._replace(site=site, gate=gate)
        self.planner = Planner(fn, tree, session.judge, makers)
        self._code: tuple[types.CodeType, Cells] | None = None
        self._latest: tuple[Any, Any] = None, None  # a function, and its split form
        self.tree = self.planner.tree()
        self.is_split = bool(self.planner.parts or self.planner.sites)

    def learn(self, part: Part, failure: NotStaticError) -> None:
        """Split again for later calls, if the failure shows a better way."""
        if self.planner.learn(part, failure.reason, failure.origin):
            self._plan_again()

    def leave_whole(self, body: Block) -> None:
        """Have later calls run a loop's body as it was written, if none of it has been native."""
        inside = set(statements(body))
        parts = list(self.planner.parts.items())
        if not any(region.has_run and part.statements[0] in inside for part, region in parts):
            self.planner.plain.add(body[0])
            self._plan_again()

    def reconsider(self) -> None:
        """Offer those bodies again, since their values may now be of other types."""
        if self.planner.plain:
            self.planner.plain.clear()
            self._plan_again()

    def _plan_again(self) -> None:
        with compiling, deep_recursion():
            self.tree, self._code, self._latest = self.planner.tree(), None, (None, None)

    def of(self, fn: types.FunctionType) -> types.FunctionType:
        """The split form of a function that has this code."""
        old, new = self._latest
        if (
            old is fn
            and new.__defaults__ is fn.__defaults__
            and new.__kwdefaults__ is fn.__kwdefaults__
        ):
            return new
        if not self.is_split or not all(map(_is_filled, fn.__closure__ or ())):
            return fn
        with compiling:
            if self._code is None:
                with deep_recursion():
                    self._code = compiled(self.tree, self.fn.__code__, self.planner.names)
            code, cells = self._code
        new = instantiate(
            code, fn, cells | dict(zip(fn.__code__.co_freevars, fn.__closure__ or ()))
        )
        self._latest = fn, new
        return new

    def placements(self) -> Iterator[Placement]:
        around: dict[Any, list[Region]] = {}  # from the innermost out
        for part, region in self.planner.parts.items():
            for stmt in part.statements if part.is_expression else statements(part.statements):
                around.setdefault(stmt, []).append(region)
        written = [s for s in statements(self.planner.function.body) if isinstance(s, gast.stmt)]
        for stmt in sorted(written, key=lambda stmt: (stmt.origin.line, stmt.origin.column)):
            if not is_repeat(stmt):
                yield self._placement(stmt, around.get(stmt, []))

    def _placement(self, stmt: Any, regions: list[Region]) -> Placement:
        for region in reversed(regions):
            if region.place == "native":
                first, last = (region.part.statements[k].origin for k in (0, -1))
                extent = f"the region of lines {first.line} to {last.end_line}"
                what = "its arithmetic is a region" if region.part.is_expression else f"in {extent}"
                return Placement(stmt.origin, "native", what)
        if any(region.place == "pending" for region in regions):
            return Placement(stmt.origin, "pending", "no call has reached its region")
        reason, cause = self.planner.reason(stmt)
        failure = regions[0].failure if regions else None
        if failure and not cause:
            is_cause = not failure.origin or within(failure.origin.chain()[0], stmt.origin)
            if is_cause or regions[0].part.statements == [stmt] or holds([stmt], LOOPS):
                reason, cause = failure.reason, failure.origin
        return Placement(stmt.origin, "python", reason, cause)

    def source(self) -> str:
        parts = [(part, region) for part, region in self.planner.parts.items() if region.has_run]
        kernels = [f"# {part.name}\n{region.kernel_source}" for part, region in parts]
        return "\n\n".join([f"{to_source(self.tree)}\n", *kernels])


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


class Session:
    """With `differentiates`, the dispatcher runs the functions, and enters their callees."""

    def __init__(self, root: Any, differentiates: bool, jit: Callable[[Any], Any]) -> None:
        self.differentiates, self.jit = differentiates, functools.lru_cache(maxsize=16)(jit)
        self.package = str(getattr(root, "__module__", "")).partition(".")[0]
        self.versions: dict[tuple[int, int], Version | None] = {}
        self.calls = 0
        self.has_idlers = False  # whether a site or a region may cost time and gain none
        self.gains = 0  # how often a region has run, or has come nearer to paying
        self.effort = 0  # that compiling has taken, as `Specialisation` counts it
        self.resting: set[Gate] = set()
        self.tracker = EventTracker()
        self._codes: list[Any] = []  # keeps the keys valid
        self._napping: list[Switch] = []  # until the next call
        self._dormant: list[Switch] = []  # until the next kind of call
        self._barren: list[Switch] | None = None  # until the next trial; None during one
        self._scales: set[Any] = set()  # of the calls that have been trials

    # Sleeping

    def put_to_sleep(self, switch: Switch, for_long: bool) -> None:
        if switch.awake:
            switch.awake = False
            (self._dormant if for_long else self._napping).append(switch)

    def start_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.calls += 1
        if self._napping:
            self.wake()
        if self.has_idlers:
            self._rest_or_try((*map(scale, args), *map(scale, kwargs.values())))
        if self.resting:
            gates, self.resting = self.resting, set()
            for gate in list(gates):
                gate.end_rest()

    def _rest_or_try(self, scales: tuple[Any, ...]) -> None:
        """Only a *trial* tries the callees and the regions that have never led to native code.

        A call is one if its arguments are of a new scale, and so is one of every few.
        """
        is_due = self.calls <= _FIRST_TRIALS or self.calls % _TRIAL_PERIOD == 0
        if is_due or scales not in self._scales:
            if len(self._scales) >= _MOST_SCALES:
                self._scales.clear()
            self._scales.add(scales)
            sleepers, self._barren = self._barren, None
            for switch in sleepers or ():
                switch.awake = True
        elif self._barren is None:
            idle = [r for r in self.regions() if r.awake and r.failure and not r.has_run]
            sleepers = [*idle, *self._barren_sites()]
            for switch in sleepers:
                switch.awake = False
            self._barren = sleepers

    def _barren_sites(self) -> list[Site]:
        sites: dict[Any, Version] = {s: v for v in self._versions() for s in v.planner.sites}
        fruitful = {None, *[region.version for region in self.regions() if region.has_run]}
        while found := [site for site in sites if not fruitful.isdisjoint(site.callees)]:
            fruitful.update(map(sites.pop, found))
        return [site for site in sites if site.callees]

    def wake(self, dormant: bool = False) -> None:
        if dormant:
            self._scales.clear()
            self._napping, self._dormant = self._napping + self._dormant, []
            for version in self._versions():
                version.reconsider()
        if self._napping:
            sleepers, self._napping = self._napping, []
            for switch in sleepers:
                switch.awake = True

    # Entering functions

    def is_users(self, fn: types.FunctionType) -> bool:
        """Installed libraries run as they are, except for that of the jitted function."""
        module = fn.__globals__.get("__name__")
        if module is None or is_own(fn.__globals__) or not is_followed_module(module):
            return False
        is_installed = fn.__code__.co_filename.startswith(_INSTALLED)
        return not is_installed or module.partition(".")[0] == self.package

    def judge(self, callee: Any) -> Callee:
        if callee is print or not callable(callee):
            return Callee.UNKNOWN
        if id(callee) in _PRODUCTS:
            return Callee.USERS
        if id(callee) in HANDLERS or lookup(callee) or is_scalar_function(callee):
            return Callee.KNOWN
        if isinstance(callee, type):
            return Callee.KNOWN if issubclass(callee, BaseException) else Callee.FOREIGN
        if isinstance(callee, Transformed | functools.partial):
            return Callee.USERS
        code = python_method(callee, "__call__") or getattr(callee, "__func__", callee)
        if type(code) is not types.FunctionType:
            return Callee.UNKNOWN
        return Callee.USERS if self.is_users(code) else Callee.FOREIGN

    def version(self, fn: types.FunctionType) -> Version | None:
        key = id(fn.__code__), id(fn.__globals__)
        if key not in self.versions:
            with compiling, deep_recursion():
                self._codes.append((fn.__code__, fn.__globals__))
                self.versions[key] = self._split(fn) if self.is_users(fn) else None
        return self.versions[key]

    def _split(self, fn: types.FunctionType) -> Version | None:
        try:
            tree = parse_function(fn)
        except Error:
            return None
        # The dispatcher knows searches and memo tables by their form.
        forms = (halvings, iterates, memos, recalls) if self.differentiates else ()
        is_watched = any(found for form in forms for found in form(tree))
        return None if is_watched or Scope(tree).sees_frame else Version(self, fn, tree)

    def enter(self, callee: Any, seen: set[Version | None] | None = None) -> Any:
        """What to call in place of a function. Its version is added to `seen`."""
        kind, seen = type(callee), set() if seen is None else seen
        if id(callee) in _PRODUCTS or issubclass(kind, Transformed):
            seen.add(None)
        if id(callee) in _PRODUCTS:
            return functools.partial(_PRODUCTS[id(callee)], lambda g, *args: self.jit(g)(*args))
        if kind is types.FunctionType:
            if (version := self.version(callee)) is None:
                return callee
            seen.add(version)
            return version.of(callee)
        if kind is types.MethodType:
            inner, rebuild = callee.__func__, lambda new: types.MethodType(new, callee.__self__)
        elif kind is functools.partial:
            inner, rebuild = callee.func, lambda new: kind(new, *callee.args, **callee.keywords)
        elif issubclass(kind, Transformed):
            return callee if issubclass(kind, Native) else self.jit(callee)
        elif inner := python_method(callee, "__call__"):
            rebuild = lambda new: types.MethodType(new, callee)  # noqa: E731
        else:
            return callee
        entered = self.enter(inner, seen)
        return callee if entered is inner else rebuild(entered)

    # Looking inside

    def _versions(self) -> list[Version]:
        return list(filter(None, list(self.versions.values())))

    def regions(self) -> list[Region]:
        plans = [list(version.planner.parts.values()) for version in self._versions()]
        return [region for plan in plans for region in plan]

    def placements(self) -> list[Placement]:
        return [placement for version in self._versions() for placement in version.placements()]

    def source(self) -> str:
        return "\n\n".join(version.source() for version in self._versions() if version.is_split)

    def track(self) -> None:
        """Add an event for each statement that has moved, and dump them."""
        placements, tracker, count = self.placements(), self.tracker, len(self.tracker.events)
        lines = [Line(f"{p.origin.function}:{p.origin.line}", p.origin) for p in placements]
        for line, (_, place, reason, cause) in zip(lines, placements):
            blamed = [other for other in lines if cause and within(cause, other.origin)][-1:]
            earlier = [event for event in tracker.events if event.node == line]
            if not earlier or earlier[-1].place != place:
                tracker.add(line, place, reason, blamed[0] if blamed not in ([], [line]) else None)
        if len(tracker.events) > count:
            tracker.dump()
