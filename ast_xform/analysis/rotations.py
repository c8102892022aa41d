"""Arrays that change places, as in `old, new = new, old`, and so are never the same array."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from ast_xform.analysis.effects import is_view
from ast_xform.core.form import COPY, Block, Stmt, Var, blocks
from ast_xform.core.intrinsics import pop, push

if TYPE_CHECKING:
    from ast_xform.analysis.memory import Memory


class Rotations:
    """Follows pairs of merge variables that are always assigned together."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.flow = memory, memory.flow
        self.given: dict[Var, dict[Stmt, Any]] = defaultdict(dict)  # by the first of some copies
        self.stretches: dict[Stmt, Stmt] = {}  # the first of the simple statements that each is in
        self.pushes: dict[object, list[Stmt]] = defaultdict(list)
        self._note(memory.program.body)

    def _note(self, block: Block) -> None:
        for are_copies, group in itertools.groupby(block, lambda s: s.op and s.op.record is COPY):
            run, given = list(group), {}  # type: ignore[var-annotated]
            for stmt in run:
                if are_copies is None:
                    for inner in blocks(stmt):
                        self._note(inner)
                elif are_copies and stmt.op.target.is_array:
                    given[stmt.op.target] = given.get(stmt.op.args[0], stmt.op.args[0])
                elif stmt.op.fn is push:
                    self.pushes[stmt.op.args[2]].append(stmt)
                self.stretches[stmt] = run[0]
            for var, source in given.items():
                self.given[var][run[0]] = source

    def _owner(self, var: Var) -> Var:
        while (made := self.flow.definition(var)) and made.record is not COPY and is_view(made):
            var = made.args[0]
        return var

    def are_apart(self, a: Var, b: Var) -> bool:
        """Whether two variables, wherever both can be read, refer to different memory."""
        return self._apart(a, b, None, set())

    def _apart(self, a: Var, b: Var, at: Stmt, assumed: set[tuple[Var, Var]]) -> bool:
        a, b = self._owner(a), self._owner(b)
        if (a, b) in assumed or self.memory.roots(a).isdisjoint(self.memory.roots(b)):
            return True
        if a is b:
            return False
        assumed.add((a, b))
        if at and (self._is_newer(a, b, at) or self._is_newer(b, a, at)):
            return True
        if (x := self._push_of(a)) and (y := self._push_of(b)):
            pairs = (x, y), (self.flow.defs[a][0], self.flow.defs[b][0])
            together = all(self.stretches[p] is self.stretches[q] for p, q in pairs)
            return together and self._apart(x.op.args[1], y.op.args[1], x, assumed)
        if not (self._is_merge(a) and self._is_merge(b)):
            return False
        left, right = self.given[a], self.given[b]
        return left.keys() == right.keys() and all(
            self._apart(left[run], right[run], run, assumed) for run in left
        )

    def _is_merge(self, var: Var) -> bool:
        defs = self.flow.defs[var]
        return len(defs) > 1 and all(stmt.op.record is COPY for stmt in defs)

    def _push_of(self, var: Var) -> Stmt | None:
        made = self.flow.definition(var)
        found = self.pushes[made.args[2]] if made and made.fn is pop else []
        return found[0] if len(found) == 1 else None

    def _is_newer(self, new: Var, old: Var, at: Stmt) -> bool:
        """Whether `new` was allocated, on the way to a statement, since `old` was assigned."""
        flow = self.flow
        if not flow.definition(new) or self.memory.roots(new) != {new}:
            return False
        is_since = not any(
            flow.birth(new) <= flow.start[stmt] < flow.start[at] for stmt in flow.defs[old]
        )
        return is_since and flow.loops[flow.defs[new][0]] == flow.loops[at]
