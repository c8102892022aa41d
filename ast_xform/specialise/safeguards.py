"""Watches solvers that fall back on bisection, whose midpoints have the wrong derivative.

Newton's steps and their kin wash that out. A solver that ends on midpoints is still right if they
have closed in on one end of their bracket. Otherwise the code gives up, and the dispatcher decides.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gast

from ast_xform.analysis.bisection import NEGLIGIBLE, iterates
from ast_xform.core.form import Block, Stmt, Var
from ast_xform.core.types import Scalar, is_number
from ast_xform.frontend.quoting import quote
from ast_xform.passes.jumps import placed_at
from ast_xform.runtime.arithmetic import stop_gradient

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

# Whether the point is a midpoint, and whether it was when this iteration began; that midpoint; and
# the bracket in which the run of midpoints started.
_START = False, False, 0.0, 0.0, 0.0


def _iteration(state: Any) -> Any:
    return state[0], state[0], *state[2:]


def _step(state: Any) -> Any:
    return False, *state[1:]


def _midpoint(state: Any, *points: Any) -> Any:
    _, goes_on, _, low, high = state
    point, new_low, new_high = [stop_gradient(float(value)) for value in points]
    return True, goes_on, point, low if goes_on else new_low, high if goes_on else new_high


def _is_doubtful(state: Any) -> Any:
    is_midpoint, _, point, low, high = state
    scale = max(abs(point), abs(high - low))
    return is_midpoint and min(abs(point - low), abs(point - high)) > NEGLIGIBLE * scale


def _is_real_scalar(value: Any) -> bool:
    if isinstance(value, Var):
        return isinstance(value.type, Scalar) and value.type.dtype.kind != "c"
    return is_number(value) and not isinstance(value, complex)


def note(s: Specialiser, event: Any, state: Any, /, *points: Any) -> Any:
    """The state after an event. Outside a derivative it stays as it is, and no code is emitted."""
    is_watched = s.differentiating and all(map(_is_real_scalar, points))
    return s.call(event, state, *points) if is_watched else state


def check(s: Specialiser, state: Any, /) -> None:
    s.give_up_if(s.truth(s.call(_is_doubtful, state)))


class Watch(gast.NodeTransformer):
    """Adds calls of `note` and `check` to a function whose loops each have one exit."""

    def __init__(self) -> None:
        self.loops = 0
        self.watched: set[Stmt] = set()

    def visit_FunctionDef(self, node: Stmt) -> Stmt:
        return node  # it is watched when it is called

    def visit_While(self, node: Stmt) -> Stmt | Block:
        self.generic_visit(node)
        stores = {store: ends for store, ends in iterates(node) if store not in self.watched}
        if not stores:
            return node
        self.loops += 1
        self.watched |= stores.keys()
        state = f"·watch{self.loops}"
        for holder in list(gast.walk(node)):
            for field in ("body", "orelse"):
                if isinstance(block := getattr(holder, field, None), list):
                    block[:] = [new for old in block for new in _noted(old, stores, state)]
        node.body[:0] = placed_at(_note(_iteration, state), node)
        start = quote("state = start", state=state, start=_START)
        end = quote("check(state)", check=check, state=state)
        return [*placed_at(start, node), node, *placed_at(end, node)]

    visit_For = visit_While


def _note(event: Any, state: str, *points: Any) -> Block:
    parts = {"note": note, "event": event, "state": state, "points": list(points)}
    return quote("state = note(event, state, points)", **parts)


def _noted(stmt: Stmt, stores: dict[Stmt, tuple[str, ...]], state: str) -> Block:
    if stmt not in stores:
        return [stmt]
    ends = stores[stmt]
    call = _note(_midpoint, state, stmt.targets[0], *ends) if ends else _note(_step, state)
    return [stmt, *placed_at(call, stmt)]
