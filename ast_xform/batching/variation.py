"""What differs between the members of a batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import gast

from ast_xform.analysis.effects import reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Block, Stmt, Var, assigns, blocks, is_exit, reads, variables, walk
from ast_xform.core.intrinsics import greatest, pop, push
from ast_xform.core.types import NotStaticError
from ast_xform.runtime.members import agreed


class NotBatchableError(NotStaticError):
    """The members have to run one at a time."""


def is_grouping(stmt: Stmt) -> bool:
    """Whether its block runs for one group of members at a time (see `groups`)."""
    return getattr(stmt, "manager", None) is agreed


def deciders(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that decide whether, and how often, a compound statement's blocks run."""
    if is_grouping(stmt):
        return reads(stmt.body[0])
    exits = filter(is_exit, stmt.body) if isinstance(stmt, gast.For) else ()
    return (*reads(stmt), *(exit_.test.var for exit_ in exits))


def free_variables(block: Block) -> list[Var]:
    """Those that a block reads, in order. Some of them it may assign first."""
    return list(dict.fromkeys(var for stmt in walk(block) for var in reads(stmt)))


def is_shared(memory: Memory, var: Var) -> bool:
    """Whether a write can tell the array from a copy of it."""
    return var in memory.entangled or not memory.roots(var).isdisjoint(memory.written_inputs())


class Variation:
    """Follows `seeds` through data and through control.

    A variable is `varying` if members that read it together may find different values there. A
    branch or a loop is `divergent` if they may part ways at it. The tape's sites that only some
    members reach are `scattered`.
    """

    def __init__(self, memory: Memory, seeds: Iterable[Var], block: Block | None = None) -> None:
        self.memory, self.varying = memory, set(seeds)
        self.divergent: set[Stmt] = set()
        self.scattered: set[object] = set()
        self._writes = {write.stmt: write for write in memory.writes}
        self._varying_sites: set[object] = set()
        self._families = [memory.family(var) for var in {w.target for w in memory.writes}]
        before = -1
        while before < (size := len(self.varying) + len(self._varying_sites)):
            before = size
            self._spread(memory.program.body if block is None else block, None)
            for family in self._families:
                if not self.varying.isdisjoint(family):
                    self.varying |= family

    def varies(self, operand: Any) -> bool:
        return not self.varying.isdisjoint(variables(operand))

    def results(self, stmt: Stmt) -> list[Var]:
        """The variables that a compound statement assigns for the code after it."""
        assigned = dict.fromkeys(var for inner in walk([stmt]) for var in assigns(inner))
        return [var for var in assigned if var in self.memory.live.after(stmt)]

    def _spread(self, block: Block, control: Stmt | None) -> None:
        """`control` is the innermost divergent statement around the block."""
        for stmt in block:
            if stmt.op:
                self._operation(stmt, control)
            elif not (is_exit(stmt) or isinstance(stmt, gast.Break)):
                if stmt not in self.divergent and self.varies(deciders(stmt)):
                    self.divergent.add(stmt)
                    self.varying.update(self.results(stmt))
                if self.varies(reads(stmt)):
                    self.varying.update(assigns(stmt))
                for inner in blocks(stmt):
                    self._spread(inner, stmt if stmt in self.divergent else control)

    def _operation(self, stmt: Stmt, control: Stmt | None) -> None:
        source = stmt.op
        depends = self.varies(source.reads) and not (
            reads_shape_only(source) or source.fn in (agreed, greatest)
        )
        if source.fn is push or source.fn is pop:
            site = source.args[2]
            if control:
                self.scattered.add(site)
            if control or depends:
                self._varying_sites.add(site)
            depends = site in self._varying_sites
        if source.record.writes:
            is_partial = control and self._writes[stmt].birth < self.memory.flow.start[control]
            if depends or is_partial:
                self.varying.add(source.args[0])
        elif depends:
            self.varying.update(source.targets)
