"""Names for variables: the user's own, shared between variables that are never live together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ast_xform.analysis.liveness import Live
from ast_xform.core.form import COPY, Program, Stmt, Var, assigns, variables, walk
from ast_xform.emit.nesting import Nesting
from ast_xform.frontend.naming import Names


class _NestedLive(Live):
    def __init__(self, program: Program, nesting: Nesting) -> None:
        self.nesting = nesting
        super().__init__(program)

    def transfer(self, stmt: Stmt, facts: frozenset[Var]) -> frozenset[Var]:
        if stmt in self.nesting.absorbed:
            return facts
        return facts.difference(assigns(stmt)).union(self.nesting.reads(stmt))


class _Group:
    """Variables that will have one name."""

    def __init__(self, var: Var) -> None:
        self.members, self.label, self.hint = {var}, var.label, var.hint
        self.rivals: set[Var] = set()
        self.name: str | None = None

    def absorb(self, other: _Group) -> None:
        self.members |= other.members
        self.rivals |= other.rivals
        self.hint = self.hint or other.hint
        self.label, self.name = self.label or other.label, self.name or other.name


def choose_names(
    program: Program, nesting: Nesting, fixed: Mapping[Var, str], names: Names
) -> dict[Var, str]:
    """A name for each variable that is written out. `fixed` holds those of the inputs."""
    live = _NestedLive(program, nesting)
    stmts = [stmt for stmt in walk(program.body) if stmt not in nesting.absorbed]
    found = [*fixed, *(var for stmt in stmts for var in assigns(stmt))]
    groups = {var: _Group(var) for var in [*found, *variables(program.outputs)]}
    for var, name in fixed.items():
        groups[var].name = name
        groups[var].rivals |= fixed.keys() - {var}

    copies = []
    for stmt in stmts:
        is_copy = stmt.op and stmt.op.record is COPY and not nesting.inner.get(stmt)
        source = stmt.op.args[0] if is_copy and isinstance(stmt.op.args[0], Var) else None
        for var in assigns(stmt):
            rivals = {*live.entering[stmt], *assigns(stmt)} - {var, source}
            groups[var].rivals |= rivals
            for rival in rivals & groups.keys():
                groups[rival].rivals.add(var)
            if source in groups:
                copies.append((var, source))
    for target, source in copies:
        a, b = groups[target], groups[source]
        clashes = (a.name and b.name) or not a.rivals.isdisjoint(b.members)
        if a is not b and not clashes and (not (a.label and b.label) or a.label == b.label):
            a.absorb(b)
            groups.update(dict.fromkeys(b.members, a))

    by_label: dict[str, list[_Group]] = defaultdict(list)
    ordered = list(dict.fromkeys(groups.values()))
    for group in sorted(ordered, key=lambda group: not group.name):
        wanted = group.name or group.label or group.hint or "tmp"
        peers = by_label[wanted]
        host = next((peer for peer in peers if peer.rivals.isdisjoint(group.members)), None)
        if host and not group.name:
            group.name = host.name
            host.absorb(group)
        else:
            group.name = group.name or names.fresh(wanted)
            peers.append(group)
    return {var: group.name or "" for var, group in groups.items()}
