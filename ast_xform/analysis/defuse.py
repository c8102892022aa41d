"""Where each variable is assigned and read, and where each statement stands."""

from __future__ import annotations

from collections import defaultdict

from ast_xform.core.form import (
    Block,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    blocks,
    is_loop,
    reads,
    variables,
)


class DefUse:
    """Statements are numbered in source order; a compound one spans `start` to `end`."""

    def __init__(self, program: Program) -> None:
        self.defs: dict[Var, list[Stmt]] = defaultdict(list)
        self.uses: dict[Var, list[Stmt]] = defaultdict(list)
        self.start: dict[Stmt, int] = {}
        self.end: dict[Stmt, int] = {}
        self.loops: dict[Stmt, tuple[Stmt, ...]] = {}  # those around it, outermost first
        self.outputs = set(variables(program.outputs))
        self.last = self._number(program.body, 0, ())

    def _number(self, block: Block, position: int, loops: tuple[Stmt, ...]) -> int:
        for stmt in block:
            self.start[stmt], self.loops[stmt] = position, loops
            for var in assigns(stmt):
                self.defs[var].append(stmt)
            for var in reads(stmt):
                self.uses[var].append(stmt)
            if not stmt.op:
                for inner in blocks(stmt):
                    inside = (*loops, stmt) if is_loop(stmt) else loops
                    position = self._number(inner, position + 1, inside)
            self.end[stmt] = position
            position += 1
        return position

    def birth(self, var: Var) -> int:
        """The position of the first assignment; inputs come before everything."""
        return self.start[self.defs[var][0]] if self.defs[var] else -1

    def definition(self, var: object) -> Op | None:
        """The operation that alone assigns a variable."""
        defs = self.defs[var] if isinstance(var, Var) else []
        return defs[0].op if len(defs) == 1 else None

    def is_merge(self, var: Var) -> bool:
        return len(self.defs[var]) > 1

    def within(self, stmt: Stmt, outer: Stmt) -> bool:
        return self.start[outer] <= self.start[stmt] <= self.end[outer]

    def assigned_in(self, var: Var, outer: Stmt) -> bool:
        return any(self.within(stmt, outer) for stmt in self.defs[var])

    def used_once(self, var: Var) -> bool:
        return len(self.uses[var]) == 1 and var not in self.outputs
