"""The control-flow graph of a block, and the one dataflow solver over it."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import gast

from ast_xform.core.form import Block, Stmt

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
            case gast.Break():
                return [self.following[loop]]
            case gast.Continue():
                return [loop]
            case gast.Return():
                return [EXIT]
            case gast.Raise():
                return []
        return [after]


class Dataflow(ABC, Generic[F]):
    """Sets of facts that flow along the graph, and are united where paths meet."""

    backward: bool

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
        rank = {stmt: k for k, stmt in enumerate(nodes)}
        queue, queued = list(range(len(nodes))), set(nodes)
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
                self.leaving[stmt] = outgoing
                for sink in sinks[stmt]:
                    if sink not in queued:
                        queued.add(sink)
                        heapq.heappush(queue, rank[sink])
