"""The control-flow graph of a block, and the one dataflow solver over it."""

from __future__ import annotations

import ast
import heapq
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import gast

from ast_xform.core.form import Block, Stmt
from ast_xform.core.types import NotStaticError

F = TypeVar("F", bound=Hashable)
EXIT = gast.Pass()


class CFG:
    """Statements are the nodes; a compound statement stands for its header."""

    def __init__(self, body: Block) -> None:
        self.successors: dict[Stmt, list[Stmt]] = {EXIT: []}
        self.following: dict[Stmt, Stmt] = {}  # where control goes when a whole statement ends
        self.entry = self._link(body, EXIT, None)
        self.predecessors: dict[Stmt, list[Stmt]] = defaultdict(list)
        for stmt, successors in self.successors.items():
            for successor in successors:
                self.predecessors[successor].append(stmt)

    def _link(self, block: Block, after: Stmt, loop: Stmt | None) -> Stmt:
        """Add a block, last statement first, and return its entry."""
        for stmt in reversed(block):
            self.following[stmt] = after
            self.successors[stmt] = self._targets(stmt, after, loop)
            after = stmt
        return after

    def _targets(self, stmt: Stmt, after: Stmt, loop: Stmt | None) -> list[Stmt]:
        match stmt:
            case gast.If():
                return [self._link(stmt.body, after, loop), self._link(stmt.orelse, after, loop)]
            case gast.For() | gast.While():
                return [self._link(stmt.orelse, after, loop), self._link(stmt.body, stmt, stmt)]
            case gast.With():
                return [self._link(stmt.body, after, loop)]
            case gast.Try():  # the path on which nothing is raised
                return [self._link([*stmt.body, *stmt.orelse, *stmt.finalbody], after, loop)]
            case gast.Match():
                unmatched = after
                for case in reversed(stmt.cases):
                    self.successors[case] = [self._link(case.body, after, loop), unmatched]
                    unmatched = case
                return [unmatched]
            case gast.Break():
                return [self.following[loop]]
            case gast.Continue():
                return [loop]
            case gast.Return():
                return [EXIT]
            case gast.Raise():
                return []
        return [after]


class Bind(gast.stmt):
    """The step into a `for` loop's body, which alone assigns the loop's target."""

    _fields = ("target",)
    __init__ = ast.AST.__init__


class _Exits(NamedTuple):
    """Where each way of leaving a statement early leads; None is out of the function."""

    raised: Stmt | None = None
    returned: Stmt = EXIT
    broken: Stmt | None = None
    continued: Stmt | None = None


class PythonCFG(CFG):
    """The graph of any Python, with exceptions. Handlers, cases and `Bind`s are nodes too.

    An exception leads to `catchers[stmt]`, the last of the statement's successors. That edge
    carries the facts after the statement; those before it arrive from the statement before.
    """

    def __init__(self, body: Block) -> None:
        self.binds: dict[Stmt, Bind] = {}
        self.catchers: dict[Stmt, Stmt] = {}
        self._exits = _Exits()
        super().__init__(body)

    def _within(self, block: Block, after: Stmt, **exits: Stmt) -> Stmt:
        outer, self._exits = self._exits, self._exits._replace(**exits)
        entry = self._link(block, after, None)
        self._exits = outer
        return entry

    def _add(self, node: Stmt, *targets: Stmt | None) -> Stmt:
        self.successors[node] = self._guarded(node, [target for target in targets if target])
        return node

    def _guarded(self, stmt: Stmt, targets: list[Stmt]) -> list[Stmt]:
        if self._exits.raised is None:
            return targets
        self.catchers[stmt] = self._exits.raised
        return [*targets, self._exits.raised]

    def _targets(self, stmt: Stmt, after: Stmt, loop: Stmt | None) -> list[Stmt]:
        return self._guarded(stmt, self._ordinary(stmt, after))

    def _ordinary(self, stmt: Stmt, after: Stmt) -> list[Stmt]:
        match stmt:
            case gast.For() | gast.AsyncFor() | gast.While():
                body = stmt.body
                if not isinstance(stmt, gast.While):
                    self.binds[stmt] = bind = Bind(stmt.target)
                    bind.loop, body = stmt, [bind, *body]
                done = self._within(stmt.orelse, after)
                return [done, self._within(body, stmt, broken=after, continued=stmt)]
            case gast.With() | gast.AsyncWith():  # the manager may swallow an exception
                swallowed = self._add(gast.Pass(), after)
                return [self._within(stmt.body, after, raised=swallowed), swallowed]
            case gast.Try() | gast.TryStar():
                return self._try(stmt, after)
            case gast.Match():
                unmatched = after
                for case in reversed(stmt.cases):
                    unmatched = self._add(case, self._within(case.body, after), unmatched)
                return [unmatched]
            case gast.Break():
                return [self._exits.broken]
            case gast.Continue():
                return [self._exits.continued]
            case gast.Return():
                return [self._exits.returned]
        return super()._targets(stmt, after, None)

    def _try(self, stmt: Stmt, after: Stmt) -> list[Stmt]:
        outer = self._exits
        if stmt.finalbody:  # one copy serves every way out
            after = self._within(stmt.finalbody, self._add(gast.Pass(), after, *outer[1:]))
            self._exits = _Exits(after, after, after, after)
        caught = None if stmt.handlers else after
        for handler in reversed(stmt.handlers):
            done = after
            if isinstance(stmt, gast.TryStar):  # several handlers may run
                done = self._add(gast.Pass(), after, caught)
            caught = self._add(handler, self._within(handler.body, done), caught)
        entry = self._within(stmt.body, self._within(stmt.orelse, after), raised=caught)
        self._exits = outer
        return [entry, caught]


# A backward sweep reads much of the forward one, so their sets grow as the square of the length.
MOST_TYPED_FACTS = 16_000_000


class Dataflow(ABC, Generic[F]):
    """Sets of facts that flow along the graph, and are united where paths meet."""

    backward: bool
    most_facts = math.inf  # in all the sets together; past that, the code is not specialised

    def __init__(self, cfg: CFG, boundary: frozenset[F] = frozenset()) -> None:
        self.cfg = cfg
        self.entering: dict[Stmt, frozenset[F]] = defaultdict(frozenset)
        self.leaving: dict[Stmt, frozenset[F]] = defaultdict(frozenset)
        self._solve(boundary)

    @abstractmethod
    def transfer(self, stmt: Stmt, facts: frozenset[F]) -> frozenset[F]:
        """The facts on the far side of a statement, in the direction of flow."""

    def _solve(self, boundary: frozenset[F]) -> None:
        cfg = self.cfg
        sources: Any = cfg.successors if self.backward else cfg.predecessors
        sinks: Any = cfg.predecessors if self.backward else cfg.successors
        start = EXIT if self.backward else cfg.entry
        nodes = list(cfg.successors)[:: 1 if self.backward else -1]
        self._rank = {stmt: k for k, stmt in enumerate(nodes)}
        self._queue, self._queued = queue, queued = list(range(len(nodes))), set(nodes)
        held = 0
        while queue:
            stmt = nodes[heapq.heappop(queue)]
            queued.remove(stmt)
            incoming = [self.leaving[source] for source in sources[stmt]]
            if stmt is start:
                incoming.append(boundary)
            facts = incoming[0] if len(incoming) == 1 else frozenset().union(*incoming)
            self.entering[stmt] = facts
            outgoing = facts if stmt is EXIT else self.transfer(stmt, facts)
            if outgoing != self.leaving[stmt]:
                held += len(outgoing) - len(self.leaving[stmt])
                if held > self.most_facts:
                    raise NotStaticError("the code keeps too many values for too long")
                self.leaving[stmt] = outgoing
                for sink in sinks[stmt]:
                    self.revisit(sink)

    def revisit(self, stmt: Stmt) -> None:
        """Have `transfer` called again, as when its answer for a statement has changed."""
        if stmt not in self._queued:
            self._queued.add(stmt)
            heapq.heappush(self._queue, self._rank[stmt])


def updated(facts: frozenset[F], gone: Collection[F], new: Collection[F]) -> frozenset[F]:
    """`facts - gone | new`, with no copy of a large set where nothing changes."""
    facts = facts if facts.isdisjoint(gone) else facts.difference(gone)
    return facts if facts.issuperset(new) else facts.union(new)
