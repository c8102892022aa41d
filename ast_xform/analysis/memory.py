"""Which arrays share memory, and when that memory is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import is_view
from ast_xform.analysis.liveness import Live
from ast_xform.analysis.rotations import Rotations
from ast_xform.core.form import Program, Stmt, Var, variables, walk
from ast_xform.core.intrinsics import pop, push
from ast_xform.runtime.arithmetic import unbroadcast


@dataclass(frozen=True)
class Write:
    """A store. Its target's memory exists from `birth`, and is stored to again until `reach`."""

    stmt: Stmt
    target: Var
    roots: frozenset[Var]
    birth: int
    reach: int


def closure(start: Iterable[Var], edges: dict[Var, list[Var]]) -> set[Var]:
    """All the variables that can be reached along the edges."""
    found = set(start)
    stack = list(found)
    while stack:
        fresh = [var for var in edges.get(stack.pop(), ()) if var not in found]
        found.update(fresh)
        stack += fresh
    return found


class Memory:
    """Points-to facts. A *root* is an input or the result of an operation that allocates.

    Distinct inputs are taken not to overlap where one is written; the entry guards check that.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, DefUse(program)
        self.bases: dict[Var, list[Var]] = defaultdict(list)  # what each is a view or a copy of
        self.views: dict[Var, list[Var]] = defaultdict(list)
        self._roots: dict[Var, frozenset[Var]] = {}
        self._allocated: set[Var] = set()
        stores, pushed = [], defaultdict[object, list[Var]](list)
        for stmt in walk(program.body):
            if not (op := stmt.op):
                continue
            if op.record.writes:
                stores.append(stmt)
            elif op.fn is push:
                pushed[op.args[2]] += variables(op.args[1])
            elif op.fn is pop and op.target.is_array:
                for saved in pushed[op.args[2]]:
                    self._link(op.target, saved)
            elif is_view(op):
                self._link(op.target, op.args[0])
                self._allocated.update(op.targets if op.fn is unbroadcast else ())  # if it sums
            else:
                self._allocated.update(op.targets)
        self._taped = frozenset(variables(list(pushed.values())))
        self.writes = [self._write(stmt) for stmt in stores]
        self._writes_to: dict[Var, list[Write]] = defaultdict(list)
        for write in self.writes:
            for root in write.roots:
                self._writes_to[root].append(write)

    def _link(self, view: Var, base: object) -> None:
        if isinstance(base, Var) and base.is_array:
            self.bases[view].append(base)
            self.views[base].append(view)

    def _write(self, stmt: Stmt) -> Write:
        flow, target = self.flow, stmt.op.args[0]
        birth = min(map(flow.birth, closure([target], self.bases)))
        spanned = [loop for loop in flow.loops[stmt] if birth < flow.start[loop]]
        return Write(stmt, target, self.roots(target), birth, flow.end[(*spanned, stmt)[0]])

    def roots(self, var: Var) -> frozenset[Var]:
        if var not in self._roots:
            sources = closure([var], self.bases) if var.is_array else ()
            self._roots[var] = frozenset(
                v for v in sources if v in self._allocated or not self.bases.get(v)
            )
        return self._roots[var]

    def aliases(self, var: Var) -> set[Var]:
        """Every variable that may share memory with this one."""
        return closure(self.roots(var), self.views)

    def family(self, var: Var) -> set[Var]:
        """Its aliases, their aliases, and so on."""
        return closure([var], self._neighbours)

    @cached_property
    def _neighbours(self) -> dict[Var, list[Var]]:
        return {var: self.bases[var] + self.views[var] for var in [*self.bases, *self.views]}

    def writes_to(self, var: Var) -> list[Write]:
        """The writes that may change what a variable refers to, while it does."""
        writes = [write for root in self.roots(var) for write in self._writes_to.get(root, ())]
        return [write for write in writes if self._may_see(var, write)]

    def is_written(self, var: Var) -> bool:
        return any(root in self._writes_to for root in self.roots(var))

    def written_after(self, var: Var, position: int) -> bool:
        """Whether the memory that `var` refers to at `position` may be written later."""
        return any(write.birth <= position < write.reach for write in self.writes_to(var))

    def written_between(self, var: Var, first: int, last: int) -> bool:
        return any(first < self.flow.start[w.stmt] <= last for w in self.writes_to(var))

    def written_in(self, var: Var, stmt: Stmt) -> bool:
        return self.written_between(var, self.flow.start[stmt], self.flow.end[stmt])

    def written_inputs(self) -> list[Var]:
        return [root for root in self._writes_to if not self.flow.defs[root]]

    @cached_property
    def live(self) -> Live:
        return Live(self.program)

    @cached_property
    def rotations(self) -> Rotations:
        return Rotations(self)

    def _may_see(self, var: Var, write: Write) -> bool:
        """A variable that was assigned before the written memory existed cannot refer to it."""
        while len(self.bases.get(var, ())) == 1 == len(self.flow.defs[var]):
            var = self.bases[var][0]
        positions = [self.flow.start[stmt] for stmt in self.flow.defs[var]] or [-1]
        same_generation = any(write.birth <= p <= write.reach for p in positions)
        return same_generation and not self.roots(var).isdisjoint(write.roots)

    def may_overlap(self, a: Var, b: Var, stmt: Stmt) -> bool:
        """Whether a statement's write through one of two arrays may be seen through the other."""
        shared = set(self.writes_to(a)) & set(self.writes_to(b))
        return any(
            write.target in (a, b) and self.flow.within(write.stmt, stmt) for write in shared
        )

    def witnesses(self, write: Write) -> list[Var]:
        """The other variables through which a write may later be seen."""
        live = self.live.after(write.stmt)
        others = (live - {write.target}) | self._taped
        found = [var for var in others if var.is_array and self._may_see(var, write)]
        return [
            var
            for var in found
            if var in self._taped or not self.rotations.are_apart(var, write.target)
        ]

    @cached_property
    def entangled(self) -> set[Var]:
        """Arrays whose family has a write through one variable that another one sees."""
        found: set[Var] = set()
        for write in self.writes:
            if write.target not in found and self.witnesses(write):
                found |= self.family(write.target)
        return found
