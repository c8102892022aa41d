"""Which variables carry a derivative: those that vary with the inputs and reach the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import Op, Var, ops, variables
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.types import is_inexact


def _carriers(found: Iterable[Var]) -> list[Var]:
    return [var for var in found if is_inexact(var.type)]


class Dependence:
    """The graph of which floating-point variable is computed from which."""

    def __init__(self, memory: Memory) -> None:
        self.feeds: dict[Var, list[Var]] = defaultdict(list)
        self.fed_by: dict[Var, list[Var]] = defaultdict(list)
        self._pushed: dict[object, list[Var]] = defaultdict(list)
        for op in ops(memory.program.body):
            self._add(op)
        # What is stored through one variable can be read through its whole family.
        seen: set[Var] = set()
        for write in memory.writes:
            if write.target not in seen:
                seen |= (family := memory.family(write.target))
                self._connect([write.target], family)
                self._connect(family, [write.target])

    def _add(self, op: Op) -> None:
        if op.record.writes:
            self._connect(variables(op.args[2]), [op.args[0]])
        elif op.fn is push:
            self._pushed[op.args[2]] += variables(op.args[1])
        elif op.fn is pop:
            self._connect(self._pushed[op.args[2]], op.targets)
        elif not op.record.constant:
            self._connect(op.reads, op.targets)

    def _connect(self, sources: Iterable[Var], targets: Iterable[Var]) -> None:
        sources, targets = _carriers(sources), _carriers(targets)
        for source in sources:
            self.feeds[source] += targets
        for target in targets:
            self.fed_by[target] += sources

    def downstream(self, start: Iterable[Var]) -> set[Var]:
        return closure(_carriers(start), self.feeds)

    def upstream(self, start: Iterable[Var]) -> set[Var]:
        return closure(_carriers(start), self.fed_by)

    def active(self, inputs: Iterable[Var], outputs: Iterable[Var]) -> set[Var]:
        return self.downstream(inputs) & self.upstream(outputs)
