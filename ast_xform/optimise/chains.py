"""Def-use chains of any function: the version of a variable that each read sees."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

import gast

from ast_xform.analysis.cfg import CFG, EXIT, Bind, Dataflow, PythonCFG
from ast_xform.analysis.liveness import LiveNames
from ast_xform.analysis.scopes import bound_names, header
from ast_xform.core.form import Block, Stmt
from ast_xform.optimise.scope import Scope
from ast_xform.optimise.syntax import LOOPS, Node, blocks, eager_nodes, is_load
from ast_xform.passes.redundancy import horizon

_MOST_LIVE = 64  # reassigned variables, on average over the statements


@dataclass(eq=False)
class Version:
    """One value of a variable: from a statement, from the caller, or from paths that meet."""

    name: str
    stmt: Stmt | None = None  # None for a parameter, or for a variable that is not yet bound
    merges: list[tuple[Stmt | None, Version]] | None = None  # each with the node it comes from
    reads: list[Node] = field(default_factory=list, repr=False)
    is_merged: bool = False  # whether it flows into another version

    @property
    def expression(self) -> Node | None:
        """The right-hand side, if this version comes from a plain `name = ...`."""
        match self.stmt:
            case gast.Assign(targets=[gast.Name()]) if self.merges is None:
                return self.stmt.value
        return None


class Chains:
    """Statements are numbered in source order; a compound one spans `start` to `end`.

    Only `scope.tracked` variables have versions, and only outside inner functions and generators.
    """

    def __init__(self, function: Node) -> None:
        self.scope = scope = Scope(function)
        self.cfg = PythonCFG(function.body)
        self.statements: list[Stmt] = []
        self.start: dict[Stmt, int] = {}
        self.end: dict[Stmt, int] = {}
        self.loops: dict[Stmt, tuple[Stmt, ...]] = {}  # those that repeat it, outermost first
        self.block_end: dict[Stmt, int] = {}
        self.reads: dict[Stmt, list[Node]] = defaultdict(list)
        self.made: dict[Stmt, dict[str, Version]] = defaultdict(dict)
        self.merged: dict[Stmt, list[Version]] = defaultdict(list)
        self.initial = {name: Version(name) for name in scope.tracked}
        self.assignments: dict[str, list[Stmt]] = defaultdict(list)
        self.version: dict[Node, Version] = {}  # for each read
        self.owner: dict[Node, Stmt] = {}
        self._number(function.body, ())
        self._connect()

    def definitions(self, read: Node) -> list[Stmt | None]:
        """The statements whose value a name may hold where it is read. None stands for entry."""
        found, pending = set(), [self.version[read]]
        while pending:
            if (version := pending.pop()) not in found:
                found.add(version)
                pending += [source for _, source in version.merges or ()]
        sources = [version.stmt for version in found if version.merges is None]
        return sorted(sources, key=lambda stmt: self.start.get(stmt, -1))

    def dominates(self, first: Stmt, second: Stmt) -> bool:
        """Whether `second` is under a later statement of the block of `first`."""
        return self.end[first] < self.start[second] <= self.block_end[first]

    def assigned_between(self, name: str, low: int, high: int) -> bool:
        """Whether a statement at `low`, or after it and before `high`, assigns the variable."""
        found = self.assignments[name]
        index = bisect_left(found, low, key=self.start.__getitem__)
        return index < len(found) and self.start[found[index]] < high

    def span(self, first: Stmt, second: Stmt) -> tuple[int, int]:
        """The positions that can run from the start of `first` until `second` starts."""
        repeats = any(loop not in self.loops[first] for loop in self.loops[second])
        return self.start[first], horizon(self, first, second) + repeats

    def unchanged(self, name: str, first: Stmt, second: Stmt) -> bool:
        tracked = name in self.scope.tracked
        return tracked and not self.assigned_between(name, *self.span(first, second))

    def is_bound(self, name: str, stmt: Stmt) -> bool:
        if name not in self.scope.tracked:
            return False
        earlier = self.assignments[name][:8]
        return name in self.scope.parameters or any(self.dominates(s, stmt) for s in earlier)

    def is_assigned_once(self, name: str) -> bool:
        found = self.assignments[name]
        once = len(found) + (name in self.scope.parameters) == 1
        return once and name in self.scope.tracked and not any(self.loops[s] for s in found)

    def _number(self, block: Block, loops: tuple[Stmt, ...]) -> None:
        for stmt in block:
            self.start[stmt] = len(self.statements)
            self.statements.append(stmt)
            inside = (*loops, stmt) if isinstance(stmt, LOOPS) else loops
            self.loops[stmt] = inside if isinstance(stmt, gast.While) else loops
            self._note_names(stmt)
            for index, inner in enumerate(blocks(stmt)):
                if index == 0 and stmt in self.cfg.binds:
                    inner = [self.cfg.binds[stmt], *inner]
                self._number(inner, loops if index else inside)
            self.end[stmt] = len(self.statements) - 1
        for stmt in block:
            self.block_end[stmt] = len(self.statements) - 1

    def _note_names(self, stmt: Stmt) -> None:
        tracked = self.scope.tracked
        reads = [node for root in header(stmt) for node in eager_nodes(root) if is_load(node)]
        bound: set[str] = set()
        match stmt:
            case gast.Assign():
                bound = bound_names(stmt.targets)
            case gast.AugAssign(target=gast.Name()):
                bound, reads = {stmt.target.id}, [stmt.target, *reads]
            case Bind() | gast.AnnAssign(value=gast.expr()):
                bound = bound_names([stmt.target])
            case gast.FunctionDef() | gast.AsyncFunctionDef():
                bound = {stmt.name}
        self.reads[stmt] = [node for node in reads if node.id in tracked]
        for name in sorted(bound & tracked):
            self.made[stmt][name] = Version(name, stmt)
            self.assignments[name].append(stmt)

    def _connect(self) -> None:
        """Only the variables that can have several versions go through the solver."""
        flowing = {
            node.id
            for stmt in self.statements
            for node in self.reads[stmt]
            if self._only_version(node.id, stmt) is None
        }
        flowing -= self._give_up(flowing)
        reaching = _Reaching(self, flowing) if flowing else None
        for stmt in self.statements:
            for node in self.reads[stmt]:
                if reaching and node.id in flowing:
                    version = reaching.seen(stmt, node.id)
                else:
                    version = self._only_version(node.id, stmt)
                if version:  # there is none in code that cannot be reached
                    self.version[node], self.owner[node] = version, stmt
                    version.reads.append(node)

    def _give_up(self, flowing: set[str]) -> set[str]:
        """Stop tracking the longest-lived variables, if following all would take quadratic time."""
        places: dict[str, list[int]] = defaultdict(list)
        for position, stmt in enumerate(self.statements):
            for name in (*self.made[stmt], *(node.id for node in self.reads[stmt])):
                places[name].append(position)
        cost = {name: (places[name][-1] - places[name][0]) / len(places[name]) for name in flowing}
        allowed, dropped = _MOST_LIVE * len(self.statements), set()
        for name in sorted(flowing, key=lambda name: (cost[name], name)):
            allowed -= places[name][-1] - places[name][0]
            if allowed < 0:
                dropped.add(name)
        self.scope.tracked -= dropped
        for stmt in self.statements if dropped else ():
            self.reads[stmt] = [node for node in self.reads[stmt] if node.id not in dropped]
            self.made[stmt] = {n: made for n, made in self.made[stmt].items() if n not in dropped}
        self.initial = {name: self.initial[name] for name in self.scope.tracked}
        return dropped

    def _only_version(self, name: str, reader: Stmt) -> Version | None:
        found = self.assignments[name]
        if not found:
            return self.initial[name]
        if len(found) == 1 and self.dominates(found[0], reader):
            return self.made[found[0]][name]
        return None


class _Live(LiveNames):
    def __init__(self, chains: Chains, names: set[str]) -> None:
        self.chains, self.names = chains, names
        super().__init__(chains.cfg)

    def transfer(self, stmt: Stmt, facts: frozenset[str]) -> frozenset[str]:
        read = self.names.intersection(node.id for node in self.chains.reads[stmt])
        rebound = facts.intersection(self.chains.made[stmt])
        return facts if read <= facts and rebound <= read else (facts - rebound) | read


class _Reaching(Dataflow[Version]):
    """The one version of each live variable. Where several arrive, a new one merges them."""

    backward = False

    def __init__(self, chains: Chains, names: set[str]) -> None:
        self.chains, self.names = chains, names
        self.live = _Live(chains, names)
        self.merges: dict[Stmt, dict[str, Version]] = defaultdict(dict)
        self.read: dict[Stmt, dict[str, Version]] = {}
        self.same: dict[Version, Version] = {}  # merges that turned out to have one source
        cfg: CFG = chains.cfg
        super().__init__(cfg, frozenset(chains.initial[name] for name in names))
        self._find_sources()

    def transfer(self, stmt: Stmt, facts: frozenset[Version]) -> frozenset[Version]:
        live, merges = self.live.before(stmt), self.merges[stmt]
        current = {version.name: version for version in facts if version.name in live}
        if len(current) < len(facts):
            for version in facts:
                if current.get(version.name, version) is not version and version.name not in merges:
                    merges[version.name] = Version(version.name, stmt, [])
        current |= merges
        reads = self.chains.reads[stmt]
        self.read[stmt] = {node.id: current[node.id] for node in reads if node.id in current}
        current |= {n: made for n, made in self.chains.made[stmt].items() if n in self.names}
        return frozenset(current.values())

    def seen(self, stmt: Stmt, name: str) -> Version | None:
        version = self.read[stmt].get(name)
        return version and self._canonical(version)

    def _canonical(self, version: Version) -> Version:
        while version in self.same:
            version = self.same[version]
        return version

    def _find_sources(self) -> None:
        sources: dict[Version, list[tuple[Stmt | None, Version]]] = defaultdict(list)
        for stmt in reversed(self.cfg.successors):
            if stmt is EXIT or not (merges := self.merges[stmt]):
                continue
            for merge in merges.values() if stmt is self.cfg.entry else ():
                sources[merge].append((None, self.chains.initial[merge.name]))
            for before in self.cfg.predecessors[stmt]:
                for version in self.leaving[before]:
                    if version.name in merges:
                        sources[merges[version.name]].append((before, version))
        for merge in [*reversed(sources), *sources]:
            distinct = {self._canonical(version) for _, version in sources[merge]} - {merge}
            if len(distinct) == 1 and merge not in self.same:
                self.same[merge] = distinct.pop()
        for merge, found in sources.items():
            if merge not in self.same:
                merge.merges = [(before, self._canonical(version)) for before, version in found]
                self.chains.merged[merge.stmt].append(merge)
                for _, version in merge.merges:
                    version.is_merged = True
