"""The derivative of a batch as a batch of derivatives.

Each member then has a short tape of its own, so both sweeps can run in lanes and on threads.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.forward import pushforward
from ast_xform.autodiff.pullback import pullback
from ast_xform.batching.members import Batch
from ast_xform.batching.running import Members
from ast_xform.core.form import Program, Var, is_loop, ops, typed, walk
from ast_xform.core.indexing import indexed
from ast_xform.core.intrinsics import pop
from ast_xform.core.records import Record
from ast_xform.core.types import INT, Array, Opaque, is_inexact, is_tiny, numeric
from ast_xform.specialise.rewrites.rerun import Rerun, closed
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Callback


class DifferentiatedBatch(Batch):
    def run(self, members: Members, program: Program) -> Sequence[Var]:
        s, shared = self.s, [var for var in program.inputs() if var not in members.rows]
        shapes = [numeric(typed(output)).shape for output in program.outputs]
        suits = (
            s.native
            and any(map(is_loop, walk(program.body)))
            and fits_lanes(program.body)
            and not Memory(program).written_inputs()
            and not any(source.fn is pop for source in ops(program.body))
            and all(isinstance(n, int) for shape in shapes for n in shape)
            and all(map(_has_small_derivative, [*members.rows, *shared]))
        )
        if not (s.differentiating and suits):
            return super().run(members, program)
        primitive = _Primitive(s, *closed(s, program, [*members.rows, *shared]), len(members.rows))
        return s.primitive(primitive.record, (*members.rows.values(), *shared), {})


def _has_small_derivative(var: Var) -> bool:
    """Each member will give a whole one."""
    if isinstance(var.type, Opaque):
        return False
    return not (var.is_array and is_inexact(var.type)) or is_tiny(var.type)


class _Primitive:
    """A batch as one operation. The first `batched` of its operands have rows."""

    __name__ = "batch"

    def __init__(
        self, s: Specialiser, program: Program, parameters: Sequence[Var], batched: int
    ) -> None:
        self.s, self.program, self.parameters, self.batched = s, program, parameters, batched
        self.types = [numeric(typed(output)) for output in program.outputs]
        self.record = Record(
            self,
            result=self._result,
            loops=Callback(lambda *operands: tuple(self._run(program, operands, {}, depth=0))),  # type: ignore[arg-type]
            adjoint=Callback(self._adjoint),  # type: ignore[arg-type]
            tangent=Callback(self._tangent),  # type: ignore[arg-type]
        )

    def _result(self, first: Array, *rest: Any) -> tuple[Array, ...]:
        return tuple(Array(type_.dtype, (first.shape[0], *type_.shape)) for type_ in self.types)

    def _run(
        self, program: Program, operands: Sequence[Any], more: Mapping[Var, Any], depth: int = 1
    ) -> Sequence[Var]:
        """`more` holds the rows of other inputs. `depth` counts the derivatives that are done."""
        s, given = self.s, dict(zip(self.parameters, operands, strict=True))
        rows = {}
        for var, array in [*list(given.items())[: self.batched], *more.items()]:
            given[var] = Var(indexed(array.type, INT), var.label)
            rows[given[var]] = array
        program = simplified(s, Rerun(s, program, given=given).result())
        members = Members(s, rows, s.extent(operands[0], 0))
        return members.run(program, is_final=s.differentiating == depth)

    def _adjoint(self, dys: Sequence[Var], ys: Any, *operands: Any) -> Any:
        s, wrt = self.s, [var for var in self.parameters if is_inexact(var.type)]
        seeded = [k for k, type_ in enumerate(self.types) if is_inexact(type_)]
        seeds = {Var(indexed(dys[k].type, INT)): dys[k] for k in seeded}
        program = Program(self.program.body, tuple(self.program.outputs[k] for k in seeded))
        s.batches += 1
        try:
            sweeps = pullback(s, program, wrt, list(seeds), [False] * len(seeds))
        finally:
            s.batches -= 1
        both = Program(sweeps.forward + sweeps.backward, sweeps.gradients)
        found = dict(zip(wrt, self._run(both, operands, seeds), strict=True))
        for var in set(wrt) - {*self.parameters[: self.batched]}:
            found[var] = s.call(np.sum, found[var], 0)
        gradients = tuple(map(found.get, self.parameters))
        return gradients if len(gradients) > 1 else gradients[0]

    def _tangent(self, given: Any, ys: Any, *operands: Any) -> tuple[Var, ...]:
        seeds, rows = dict[Var, Any](), dict[Var, Any]()
        for k, (var, tangent) in enumerate(zip(self.parameters, _each(given), strict=True)):
            if is_inexact(var.type):
                seeds[var] = Var(indexed(tangent.type, INT)) if k < self.batched else tangent
                rows |= {seeds[var]: tangent} if k < self.batched else {}
        count = len(self.types)
        both = pushforward(self.s, self.program, seeds, count)
        return tuple(self._run(Program(both.body, both.outputs[count:]), operands, rows))


def _each(given: Any) -> tuple[Any, ...]:
    return given if isinstance(given, tuple) else (given,)
