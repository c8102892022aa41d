"""`return`, `break` and `continue` become flags, and each block learns which variables it sets."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import gast

from ast_xform.analysis.cfg import PythonCFG
from ast_xform.analysis.liveness import LiveNames
from ast_xform.analysis.scopes import (
    bound_names,
    header,
    local_names,
    mentioned_names,
    own_nodes,
    shared_names,
)
from ast_xform.frontend.quoting import name
from ast_xform.passes.jumps import RESULT, LowerAllJumps, is_synthetic, without_jumps
from ast_xform.staging.converters.base import DEFINITIONS, Converter, is_parameter
from ast_xform.staging.converters.functions import has_movable_blocks

BRANCHING = (gast.If, gast.For, gast.While)
_FLAGS = {"result": "return_value", "returned": "returned", "skip": "skipping", "stop": "stopped"}


@dataclass(frozen=True)
class Facts:
    """The `facts` of an `if` or a loop whose blocks are to become functions."""

    state: tuple[str, ...]  # local variables that it sets, and that may be read later
    unbound: tuple[str, ...]  # those that the user's function may read before it sets them
    outer: frozenset[str]  # variables that cannot be local to one of its blocks
    stop: str | None  # the flag that ends a loop
    appends: tuple[str, ...]  # lists that a loop does nothing with but append to


class Jumps(Converter):
    def visit_FunctionDef(self, node: Any) -> Any:
        self.generic_visit(node)
        branches = any(isinstance(inner, BRANCHING) for inner in own_nodes(node.body))
        if not (branches and has_movable_blocks(node)):
            return node
        live = LiveNames(PythonCFG(node.body))
        given = {part.id for part in gast.walk(node.args) if is_parameter(part)}
        deleted = mentioned_names(s for s in own_nodes(node.body) if isinstance(s, gast.Delete))
        unbound = (live.before(live.cfg.entry) - given | deleted) & local_names(node)
        node = without_jumps(node, LowerAllJumps)
        node.body.append(gast.Return(name(RESULT)))
        node.body[-1].origin = node.origin
        _drop_unread_flags(node)
        self._name_flags(node)
        _gather_facts(node, unbound)
        return node

    def _name_flags(self, function: Any) -> None:
        chosen: dict[str, str] = {}
        flags = [n for n in own_nodes(function.body) if type(n) is gast.Name and is_synthetic(n.id)]
        for flag in sorted(flags, key=lambda flag: flag.id):
            if flag.id not in chosen:
                chosen[flag.id] = self.names.fresh(_FLAGS[flag.id[1:].rstrip("0123456789")])
            flag.id = chosen[flag.id]
        function.flags = set(chosen.values())


def blocks_of(node: Any) -> list[list[Any]]:
    found = [getattr(node, field, None) for field in ("body", "orelse", "finalbody")]
    return [block for block in found if isinstance(block, list)]


def _flag_set_by(stmt: Any) -> str | None:
    target: Any = stmt.targets[0] if isinstance(stmt, gast.Assign) else None
    return target.id if type(target) is gast.Name and is_synthetic(target.id) else None


def _drop_unread_flags(function: Any) -> None:
    holders = [function, *(n for n in own_nodes(function.body) if not isinstance(n, DEFINITIONS))]
    blocks = [block for holder in holders for block in blocks_of(holder)]
    for block in blocks:  # guards around nothing
        block[:] = [s for s in block if not isinstance(s, gast.If) or s.body or s.orelse]
    live = LiveNames(PythonCFG(function.body))
    for block in blocks:
        block[:] = [
            stmt
            for stmt in block
            if (flag := _flag_set_by(stmt)) in (None, RESULT) or flag in live.entering[stmt]
        ]
    *_, last = function.body[:-1] or [None]
    if _flag_set_by(last) == RESULT:
        function.body[-2:] = [gast.Return(last.value)]
        function.body[-1].origin = last.origin


def _gather_facts(function: Any, unbound: frozenset[str]) -> None:
    live = LiveNames(cfg := PythonCFG(function.body))
    own, shared = local_names(function), shared_names(function)
    for node in own_nodes(function.body):
        if not isinstance(node, BRANCHING):
            continue
        stop, inside = None, [*node.body, *node.orelse]
        later = live.after(node) | shared
        if isinstance(node, gast.If):
            assigned = bound_names(inside)
        else:
            assigned = bound_names([*inside, node.target if hasattr(node, "target") else node.test])
            later |= live.before(node)
            if (stop := _stop_flag(node)) is not None:
                later |= {stop}
        if node in cfg.catchers:  # a handler may read whatever had been set by then
            later |= live.before(cfg.catchers[node])
        state = assigned & own & later
        earlier = live.before(node) | bound_names(header(node))
        outer = frozenset(state | (assigned & earlier) | (assigned - own))
        appends = _only_appended(inside) & own - assigned if isinstance(node, gast.For) else ()
        ordered = [tuple(sorted(names)) for names in (state, state & unbound, appends)]
        node.facts = Facts(ordered[0], ordered[1], outer, stop, ordered[2])
    function.must_declare = unbound
    for node in list(own_nodes(function.body)):
        if isinstance(node, BRANCHING) and hasattr(node, "facts") and node.facts.stop:
            node.body.pop()


def _stop_flag(loop: Any) -> str | None:
    """The flag in the `if flag: break` with which the lowering ends a body."""
    last = loop.body[-1] if loop.body else None
    ends = isinstance(last, gast.If) and last.body and isinstance(last.body[0], gast.Break)
    return last.test.id if ends else None  # type: ignore[union-attr]


def _only_appended(block: list[Any]) -> set[str]:
    uses = Counter(n.id for stmt in block for n in gast.walk(stmt) if type(n) is gast.Name)
    appended = Counter(
        receiver
        for node in own_nodes(block)
        if type(node) is gast.Attribute and node.attr in ("append", "extend")
        for receiver in mentioned_names([node.value])
        if type(node.value) is gast.Name
    )
    return {receiver for receiver, count in appended.items() if uses[receiver] == count}
