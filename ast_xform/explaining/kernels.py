"""How a kernel runs each of the user's lines. It is written, but not compiled."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ast_xform.api.compiling import Compilation
from ast_xform.core.form import Op, Program, Stmt, ops, walk
from ast_xform.core.intrinsics import independent
from ast_xform.errors import Origin
from ast_xform.native.kernel import lowered
from ast_xform.native.loader.processor import lanes
from ast_xform.native.lowering.call_outs import is_call_out, prefers_library
from ast_xform.native.lowering.walk import Lowering
from ast_xform.native.nests.fusion import Group
from ast_xform.native.nests.tasks import Sweep

Placed = tuple[Origin | None, str, str | None]  # a place in the source, where it runs, and why


class _Watcher(Lowering):
    """Notes which operation asked for each task."""

    def __init__(self, program: Program, *options: Any) -> None:
        super().__init__(program, *options)
        self.origins = {stmt.op: stmt.origin for stmt in walk(program.body) if stmt.op}
        self.askers: dict[Any, Origin | None] = {}
        self.singly: set[Op] = set()  # the operations that were not written for lanes of members
        self.shared: list[Stmt] = []  # the loops whose members threads share

    def _operation(self, source: Op) -> None:
        self.singly.add(source)
        count = len(self.code.groups)
        super()._operation(source)
        written = [task for group, _ in self.code.groups[count:] for task in group.tasks]
        for task in (*written, *self.schedule.tasks):
            self.askers.setdefault(task, self.origins.get(source))

    def _compound(self, stmt: Stmt) -> None:
        count = len(self.code.parts)
        super()._compound(stmt)
        is_batch = any(inner.op and inner.op.fn is independent for inner in stmt.body)
        self.shared += [stmt] * (is_batch and len(self.code.parts) > count)

    def _served(self, group: Group) -> Iterator[Origin | None]:
        """The places whose work a group of loops does."""
        nodes = [node for node, _ in group.nodes]
        for task in group.tasks:
            if isinstance(task, Sweep) and task.defines:
                nodes.append(task.defines)
            else:
                yield self.askers.get(task)
        for root in filter(None, (node.buffer.root for node in nodes)):
            yield from (stmt.origin for stmt in self.facts.flow.defs[root])

    def places(self) -> Iterator[Placed]:
        for stmt in walk(self.facts.memory.program.body):
            yield stmt.origin, "native", None
            source = stmt.op
            if source and source.targets and source.target in self.facts.widths:
                yield stmt.origin, "SIMD", "it carries a derivative in each lane"
            if source and is_call_out(source) and self.facts.matters(source):
                why = (
                    "is faster in the library" if prefers_library(source) else "has no native form"
                )
                yield stmt.origin, "call-out", f"{source.record.name} {why}"
        for loop in self.shared:
            in_lanes = all(use not in self.singly for use in ops(loop.body))
            for stmt, manner in itertools.product(walk([loop]), ["threads", *["SIMD"] * in_lanes]):
                yield stmt.origin, manner, None
        for group, manners in self.code.groups:
            for origin in self._served(group):
                yield from ((origin, manner, None) for manner in manners)


def native_places(compilation: Compilation) -> tuple[Program, list[Placed]]:
    """The program before it is lowered, and where its lines run."""
    compilation.s.lanes = lanes()
    program, _ = compilation.trace()
    low: Any = lowered(compilation.s, program, _Watcher)[0]
    return program, list(low.places())
