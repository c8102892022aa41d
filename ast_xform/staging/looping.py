"""Stage a loop: find what it carries, then hand it to the framework as a scan or a while loop."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ast_xform.staging.arithmetic import counter
from ast_xform.staging.backend import Spec
from ast_xform.staging.indexing import subscript
from ast_xform.staging.joining import Join, Slot, filled
from ast_xform.staging.regions import Outcome, Scope, trace
from ast_xform.staging.session import MISSING, Place, now, refuse, running
from ast_xform.staging.values import Buffer, Staged, lift, read

_MOST_ROUNDS = 12
_FIRST, _LAST = 0, 2  # among a slot's sources: before the loop, at its head, and after a pass


class Collector:
    """Stands in for a list while a scan is traced, and takes what one pass appends."""

    def __init__(self, name: str) -> None:
        self.name, self.items = name, list[Any]()
        self.region = running.session.region

    def append(self, item: Any) -> None:
        if running.session.region is not self.region:
            running.session.effect(f"appending to `{self.name}`")
        self.items.append(item)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def _refuse(self, *args: Any) -> Any:
        refuse(f"`{self.name}` is read in the staged loop that appends to it")

    __getattr__ = __len__ = __iter__ = __getitem__ = __eq__ = __repr__ = _refuse
    __class__ = property(_refuse)


@dataclass(eq=False)
class _Pass:
    """The last tracing of a loop's body, whose inputs are what it gives out."""

    outcome: Outcome
    join: Join
    appended: Join
    rows: dict[str, list[Any]] = field(default_factory=dict)  # templates, by list

    def start(self) -> list[Any]:
        return Outcome().repeat((), self.join.slots, _FIRST)


def _settle(
    body: Callable[..., Any], scope: Scope, leading: Spec, lists: Sequence[str], is_scan: bool
) -> _Pass:
    """Trace the body until the state that it leaves has the form of the state that it is given."""
    since = now()
    join = Join(since, "the pass through a staged loop")
    for _ in range(_MOST_ROUNDS):
        heads: dict[Place, Any] = {}
        placeholders: list[tuple[Buffer, Any]] = []

        def one_pass(lead: Any, *arrays: Any, join: Join = join, heads: Any = heads) -> Any:
            made = join.wrap(arrays)
            heads |= join.values(made)
            scope.assign(heads)
            placeholders[:] = [  # noqa: B023
                (value.buffer, value.buffer.contents)
                for value in made.values()
                if type(value) is Staged
            ]
            collectors = {name: Collector(name) for name in lists}
            for name, collector in collectors.items():
                scope.variables[name].set(collector)
            body(lead)
            return {name: collector.items for name, collector in collectors.items()}

        specs = [leading, *(slot.spec for slot in join.slots)]
        outcome = trace(one_pass, scope, specs, can_unroll=is_scan)
        if outcome.raised:
            refuse("every pass through this staged loop raises")
        previous, join = join, Join(since, join.paths)
        for place in heads | outcome.after:
            first, last = place.get(), outcome.value(place)
            cause = "is defined only inside a loop that a traced value may skip"
            if not is_scan or last is MISSING:
                scope.require_bound(place, [first, last], cause)
            join.add(place, [first, heads.get(place, MISSING), last])
        if join.signature() == previous.signature():
            break
    else:
        refuse("the types of the variables of this loop keep changing from pass to pass")

    done = _Pass(outcome, join, Join(since, join.paths))
    done.appended.uses = join.uses
    for name, items in outcome.result.items():
        done.rows[name] = [done.appended.template(name, [MISSING, MISSING, i]) for i in items]
    written = {place.holder for place in outcome.after if type(place.holder) is Buffer}
    written |= {buffer for buffer, contents in placeholders if buffer.contents is not contents}
    _require_distinct_rows(done, written, any(b.contents is not c for b, c in placeholders))
    return done


def _require_distinct_rows(done: _Pass, written: set[Buffer], carried_is_written: bool) -> None:
    """A list holds an array itself, so a later pass that writes to the array changes the list."""
    carried = [slot.sources[_LAST] for slot in done.join.slots if carried_is_written]
    changing = written | {value.buffer for value in carried if type(value) is Staged}
    for slot in done.appended.slots:
        item = slot.sources[_LAST]
        if type(item) is Staged and any(map(item.buffer.may_share, changing)):
            refuse("an array is appended to a list in a loop that writes to it", "Append a copy.")


def collectable(scope: Scope, names: Sequence[str]) -> list[str]:
    """The lists that only these variables refer to, so that nothing else can read them."""
    session, found = running.session, []
    for name in names:
        place = scope.variables[name]
        if type(place.get()) is Collector:
            found.append(name)
        elif type(place.get()) is list and session.birth(place.get()) > session.start:
            holders = 3  # the variable, the session, and the argument
            found += [name] * (sys.getrefcount(place.get()) == holders)
    return found


def scan(body: Callable[[Any], None], length: int, scope: Scope, lists: Sequence[str]) -> None:
    """Stage `for k in range(length): body(k)`."""
    session = running.session
    index = Spec((), session.backend.dtype(np.dtype(int)))
    done = _settle(lambda k: body(counter(k, 0, length - 1)), scope, index, lists, is_scan=True)
    carried, appended = done.join.slots, done.appended.slots
    for name in lists:
        target = scope.variables[name].get()
        if type(target) is list:
            session.changing(target, f"appending to `{name}`")

    def step(k: Any, state: Any) -> tuple[Any, Any]:
        arrays = done.outcome.repeat((k, *state), carried + appended, _LAST)
        return arrays[: len(carried)], arrays[len(carried) :]

    state, stacks = session.backend.scan(step, done.start(), length)
    done.join.slots = carried + appended  # so that the last rows are linked to the state
    done.join.taken = slice(-1, None)
    made = done.join.wrap([*state, *stacks])
    scope.assign(done.join.values(made))
    for name, templates in done.rows.items():
        extend = scope.variables[name].get().extend
        for k in range(length if templates else 0):
            rows = {slot: _row(made[slot], slot, k) for slot in appended}
            extend([filled(template, rows) for template in templates])


def _row(stack: Staged, slot: Slot, k: int) -> Staged:
    """A row that is not staged unless something reads it apart from the others."""
    return Staged(stack.buffer, slot.spec, slot.kind, (subscript(stack.shape, k),))


def while_loop(test: Any, body: Callable[[], Any], scope: Scope) -> None:
    """Stage `while test: test = body()`."""
    session = running.session
    fault = Place(session, "fault", "")
    going = Place(Buffer(None), "contents", "the loop's test")

    def live(flag: Any) -> Any:
        """A loop must not go on after a failure, nor run where batching only pretends to be."""
        flag = session.both(session.reached, lift(flag, bool))
        if type(fault.get()) is int:
            return flag
        return session.both(flag, session.call(np.equal, fault.get(), session.constant(0)))

    def one_pass(flag: Any) -> None:
        session.region.reached = session.both(session.region.reached, flag)
        going.holder.store(live(body()))

    going.set(live(read(test)))
    done = _settle(one_pass, scope, Spec((), np.dtype(bool)), (), is_scan=False)
    slots = [done.join.templates[going], *done.join.slots]
    state = session.backend.while_loop(
        lambda *state: done.outcome.repeat(state, slots, _LAST), [going.get(), *done.start()]
    )
    scope.assign(done.join.values(done.join.wrap(state[1:])))
