"""Trace a block once, undo what it changed, and repeat it inside the framework's control flow."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ast_xform.staging.backend import Graph, Spec
from ast_xform.staging.joining import Join, Slot, filled, parts_of, subject
from ast_xform.staging.session import (
    MISSING,
    Place,
    Region,
    Session,
    now,
    raised_at,
    refuse,
    refuse_error,
    running,
    variables,
)
from ast_xform.staging.values import Buffer, Staged, Stale, is_traced, lift, read

_DEEPEST = 32  # regions within regions
_RAISE = dis.opmap["RAISE_VARARGS"]


class Scope:
    """The variables that some blocks can rebind.

    Only the `state` is read afterwards. Of that, only `unbound` may be read before it is assigned.
    """

    def __init__(
        self, blocks: Sequence[Any], state: Sequence[str] = (), unbound: Sequence[str] = ()
    ) -> None:
        self.variables = variables(*filter(None, blocks))
        self.state = [self.variables[name] for name in state]
        self._safe = {self.variables[name] for name in state if name not in unbound}

    def require_bound(self, place: Place, values: Sequence[Any], cause: str) -> None:
        if place not in self._safe and len({value is MISSING for value in values}) > 1:
            refuse(f"{subject(place.name)} {cause}", "Give it a value before this statement.")

    def assign(self, values: dict[Place, Any]) -> None:
        session = running.session
        for place, value in values.items():
            if type(place.holder) is Buffer:
                place.holder.store(value)
                continue
            if place not in self.state:
                session.journal(place)
            place.set(value)


@dataclass(eq=False)
class Outcome:
    """What a block did when it was traced."""

    graph: Graph = list
    result: Any = MISSING
    after: dict[Place, Any] = field(default_factory=dict)  # each place that it changed
    raised: bool = False
    outputs: dict[int, int] = field(default_factory=dict)  # by the identity of a value

    def value(self, place: Place) -> Any:
        if place in self.after:
            return self.after[place]
        return MISSING if self.raised and not isinstance(place.holder, Session) else place.get()

    def repeat(self, inputs: Sequence[Any], slots: Sequence[Slot], side: int) -> list[Any]:
        """Stage the block again, and give what it leaves in the slots."""
        session, outputs = running.session, self.graph(*inputs)

        def current(value: Any) -> Any:
            if id(value) in self.outputs:
                return outputs[self.outputs[id(value)]]
            if type(value) is Staged:
                contents = self.after.get(Place(value.buffer, "contents", ""))
                return value.read(current(contents))
            return value

        return [
            session.call(np.broadcast_to, session.constant(0, slot.spec.dtype), slot.spec.shape)
            if slot.sources[side] is MISSING
            else lift(current(slot.sources[side]), slot.spec.dtype, slot.kind == "number")
            for slot in slots
        ]


def trace(
    block: Callable[..., Any],
    scope: Scope,
    specs: Sequence[Spec] = (),
    test: Any = None,
    can_unroll: bool = False,
) -> Outcome:
    """Run `block` on placeholders, leaving everything as it was."""
    session, outcome = running.session, Outcome()
    parent = session.region
    if parent is not None and parent.depth >= _DEEPEST:
        refuse(
            "this recursion, or nest of conditions, goes as deep as a traced value says",
            "A graph has no recursion. Bound the depth with a Python value, or use a loop.",
        )
    reached = session.reached if test is None else session.both(session.reached, test)
    region = Region(parent, reached, can_unroll or bool(parent and parent.can_unroll))
    saved = {place: place.get() for place in scope.variables.values()}

    def traced(*inputs: Any) -> list[Any]:
        try:
            outcome.result = block(*inputs)
        except Exception as error:
            _defer(error)
            outcome.raised = True
        places = [place for place in scope.state if place.get() is not saved[place]]
        for place in (*places, *region.before):
            if not outcome.raised or isinstance(place.holder, Session):
                outcome.after[place] = place.get()
        inner = {id(v): v for v in _inner_values([outcome.result, *outcome.after.values()], region)}
        outcome.outputs = {key: position for position, key in enumerate(inner)}
        return [lift(value) for value in inner.values()]

    session.region, frozen = region, len(session.frozen)
    try:
        outcome.graph = session.backend.capture(traced, specs)
    finally:
        session.region = parent
        session.thaw(frozen)
        for place, value in (region.before | saved).items():
            place.set(value)
        for buffer in region.linked:
            if buffer.birth < region.start:
                buffer.partners = {b for b in buffer.partners if b.birth < region.start}
    return outcome


def _inner_values(values: Any, region: Region) -> Iterator[Any]:
    """The traced values that would not outlive the region."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if type(value) is Staged:
            if value.birth > region.start:
                yield value
        elif is_traced(value):
            yield value
        elif type(value) is not Stale and id(value) not in seen:
            seen.add(id(value))
            pending += (parts_of(value) or {}).values()


def _defer(error: Exception) -> None:
    """The user's own `raise` happens when the graph reaches it. Any other error is a refusal."""
    session, entry = running.session, error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    assert entry is not None
    code = entry.tb_frame.f_code
    if error is session.handled:
        cause = "this exception is raised under a traced condition, and caught outside it"
        refuse(cause, "A graph cannot catch exceptions. Use `if` and `else`.", raised_at(error))
    if code.co_filename.startswith("<ast_xform") and code.co_code[entry.tb_lasti] == _RAISE:
        error.add_note(raised_at(error).show())
        session.fail(None, error)
    else:
        refuse_error(error, "this cannot be staged under a traced condition or loop")


def branch(
    test: Staged, if_true: Callable[[], Any], if_false: Callable[[], Any], scope: Scope
) -> Any:
    """Stage a choice between two blocks, and give the result of the one that is chosen."""
    session, flag = running.session, read(test)
    join = Join(now(), "a traced condition")
    sides = [
        trace(if_true, scope, test=flag),
        trace(if_false, scope, test=session.call(np.logical_not, flag)),
    ]
    if all(side.raised for side in sides):
        refuse("every branch of this traced condition raises", "Raise before the condition.")
    for place in sides[0].after | sides[1].after:
        values = [side.value(place) for side in sides]
        cause = "is defined on only one branch of a traced condition"
        scope.require_bound(place, [v for v, s in zip(values, sides) if not s.raised], cause)
        join.add(place, values)
    result = join.template("this expression", [side.result for side in sides])
    arrays = session.backend.cond(
        flag, lambda: sides[0].repeat((), join.slots, 0), lambda: sides[1].repeat((), join.slots, 1)
    )
    made = join.wrap(arrays)
    scope.assign(join.values(made))
    return filled(result, made)
