"""Forward mode: each active value travels with its tangent, and each write is made to both."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.preparing import named_after
from ast_xform.autodiff.pullback import differentiable, pullback
from ast_xform.autodiff.rules import apply_rule, matched, scaled
from ast_xform.core.form import COPY, Op, Program, Var, make_copies, next_serial, typed, variables
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.types import NotStaticError, numeric, same_shape
from ast_xform.runtime.arithmetic import add_at, cast
from ast_xform.specialise import objects
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Compound


@dataclass(frozen=True, eq=False)
class Dual(Compound):
    value: Any
    tangent: Any


class Forward(Rerun):
    def __init__(self, s: Specialiser, program: Program, seeds: Mapping[Var, Any], count: int):
        super().__init__(s, program)
        self.seeds, self.count, self.memory = seeds, count, Memory(program)
        self.active = Dependence(self.memory).active(seeds, variables(program.outputs[:count]))
        self._statement_serial = next_serial()
        self._pops = {
            made.args[2]: made.target
            for var in self.active
            if (made := self.memory.flow.definition(var)) and made.fn is pop
        }

    def whole(self, var: Var) -> Any:
        found = self.value(var)
        return found.value if isinstance(found, Dual) else found

    def tangent(self, operand: Any) -> Any:
        """The tangent of an operand of the old program, as zeros if it has none."""
        if isinstance(operand, (list, tuple)):
            return type(operand)(map(self.tangent, operand))
        found = self.value(operand) if isinstance(operand, Var) else operand
        return found.tangent if isinstance(found, Dual) else self._zeros(found)

    def start(self) -> None:
        self.s.derived = True
        for var in sorted(self.inputs & self.active, key=hash):
            self._pair(var, var, self.seeds.get(var))

    def finish(self) -> tuple[Any, ...]:
        s, outputs = self.s, self.program.outputs
        s.derived, values = True, super().finish()
        tangents = []
        for old, value in zip(outputs[: self.count], values, strict=False):
            type_, tangent = numeric(typed(value)), self.tangent(old)
            dtype = type_.dtype.type if type_.dtype.kind == "f" else np.float64
            is_python = getattr(type_, "python", False)
            tangents.append(s.call(float, tangent) if is_python else s.emit(cast, tangent, dtype))
        return *values, *tangents

    def _pair(self, var: Var, value: Any, tangent: Any, *, is_mirror: bool = False) -> None:
        """Give a variable its value, and a tangent of the same shape that it may write to."""
        s = self.s
        if tangent is None:
            tangent = self._zeros(value)
        elif var.is_array and not is_mirror:
            if (
                not same_shape(numeric(typed(tangent)).shape, value.type.shape)
                or not var.type.shape
            ):
                tangent = s.emit(np.broadcast_to, tangent, s.shape(value))
            if var in self.memory.entangled:  # its reshapes must be views where the value's are
                laid_out = s.emit(np.empty_like, value)
                s.emit(op.setitem, laid_out, ..., self._real(tangent, var))
                tangent = laid_out
            elif tangent.type.dtype != var.type.dtype or self._may_change(var, tangent):
                tangent = s.emit(cast, self._real(tangent, var), var.type.dtype.type)
        elif not var.is_array:
            tangent = (
                s.emit(op.getitem, tangent, ()) if getattr(tangent, "is_array", 0) else tangent
            )
            tangent = self._real(tangent, var)
        if isinstance(tangent, Var) and tangent.serial > self.frame.serial:
            named_after(tangent, var)
        super().assign(var, value)
        s.state[self.frame, var] = Dual(value, tangent)

    def _may_change(self, var: Var, tangent: Var) -> bool:
        """Whether a tangent may be another's memory, and one of the two is written."""
        made, source = self.s.definitions.get(tangent), self.memory.flow.definition(var)
        if made and not is_view(made) and tangent.serial > self._statement_serial:
            return False
        return any(map(self.memory.is_written, (var, *(source.reads if source else ()))))

    def _zeros(self, like: Any) -> Any:
        return self.s.emit(np.zeros_like, like) if getattr(like, "is_array", False) else 0.0

    def _real(self, tangent: Any, var: Var) -> Any:
        is_complex = numeric(typed(tangent)).dtype.kind == "c"
        return (
            self.s.call(np.real, tangent) if is_complex and var.type.dtype.kind == "f" else tangent
        )

    def statement(self, source: Op) -> None:
        s, value, self._statement_serial = self.s, self.operation(source), next_serial()
        s.derived, mirrored = True, source.with_operands(self.whole)
        if source.record.writes:
            if source.args[0] in self.active and not (
                source.fn is add_at and self._is_zero(source)
            ):
                s.emit(
                    source.fn,
                    self.tangent(source.args[0]),
                    mirrored.args[1],
                    self.tangent(source.args[2]),
                )
        elif source.fn is push and source.args[2] in self._pops:
            s.emit(push, mirrored.args[0], self.tangent(source.args[1]), (source.args[2],))
        if self.active.isdisjoint(source.targets):
            self.results(source, value)
            return
        is_mirror = is_view(source) or source.fn is pop
        tangents = self._tangents(source, mirrored, value)
        values, tangents = (value, tangents) if source.unpacks else ([value], [tangents])
        for k, (var, part) in enumerate(zip(source.targets, values, strict=True)):
            if var in self.active:
                self._pair(var, part, tangents and tangents[k], is_mirror=is_mirror)
            else:
                self.assign(var, part)

    def operation(self, source: Op) -> Any:
        if source.fn is pop and source.target in self.active:  # the tangent was pushed last
            tape, type_, site = source.args
            self._popped = super().operation(Op(source.record, (tape, type_, (site,))))
        return super().operation(source)

    def _is_zero(self, store: Op) -> bool:
        return self.active.isdisjoint(variables(store.args[2]))

    def _tangents(self, source: Op, new: Op, value: Any) -> Any:
        s, record = self.s, source.record
        wanted = [k for k, arg in enumerate(source.args) if self.active & set(variables(arg))]
        if source.fn is pop:
            return self._popped
        if record is COPY:
            return self.tangent(source.args[0])
        if record.constant or not wanted:
            return None
        if not self.active.isdisjoint(variables(tuple(source.keywords.values()))):
            raise NotStaticError(f"an option of {record.name} has a derivative")
        args = objects.from_operand(s, new.args)
        if record.partials:
            partials = apply_rule(s, record.partials, new, value, *args)
            pairs = [(self.tangent(source.args[k]), partials[k]) for k in wanted]
            pairs = [(d, p) for d, p in pairs if p is not None]
            is_sum = len(pairs) > 1  # so the tangent has memory of its own without a product
            terms = [
                d if is_sum and type(p) is int and p == 1 else scaled(s, source, d, p, careful=True)
                for d, p in pairs
            ]
        elif source.fn is op.getitem or record.transposes.keys() >= set(wanted):
            terms = [self._linear(source, new, k) for k in wanted]
        elif record.tangent:
            given = objects.from_operand(s, self.tangent(source.args))
            found = apply_rule(
                s,
                record.tangent,
                new,
                given if len(args) > 1 else given[0],
                value,
                *args,
                each=False,
            )
            return s.items(found) if source.unpacks else found
        elif record.adjoint:
            return self._transposed(source, new, value, wanted)
        else:
            raise NotStaticError(f"{record.name} has no rule for forward mode")
        return functools.reduce(functools.partial(s.call, op.add), terms) if terms else None

    def _linear(self, source: Op, new: Op, k: int) -> Any:
        args = (*new.args[:k], self.tangent(source.args[k]), *new.args[k + 1 :])
        return self.s.call(source.fn, *objects.from_operand(self.s, args), **new.keywords)

    def _transposed(self, source: Op, new: Op, value: Any, wanted: list[int]) -> Any:
        """An adjoint rule is linear in `dy`, and its own adjoint is the tangent."""
        s = self.s
        outputs = value if source.unpacks else (value,)
        zeros = [self._zeros(part) for part in outputs]
        dys = [Var(numeric(typed(zero))) for zero in zeros]
        s.block += make_copies(zip(dys, zeros, strict=True), s.origin)
        with s.nested() as body:
            dy = tuple(dys) if source.unpacks else dys[0]
            found = apply_rule(
                s, source.record.adjoint, new, dy, value, *objects.from_operand(s, new.args)
            )
            pairs = [
                pair for k in wanted for pair in matched(s, source.args[k], found[k], self.active)
            ]
        program = simplified(s, Program(body, tuple(part for _, part in pairs)))
        seeds = [self.tangent(var) for var, _ in pairs]
        sweeps = pullback(s, program, dys, seeds, [False] * len(pairs))
        s.block += sweeps.forward + sweeps.backward
        return sweeps.gradients if source.unpacks else sweeps.gradients[0]


def pushforward(s: Specialiser, program: Program, seeds: Mapping[Var, Any], count: int) -> Program:
    """The program with the tangents of its first `count` outputs after all of its own."""
    program = differentiable(s, program, list(seeds), count)
    return Forward(s, program, seeds, count).result()
