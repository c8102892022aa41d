"""Keeping the lanes full when members leave a loop at different times.

A strip of members goes through the body in *phases*, which end at each such loop. In the loop,
those that are still running wait in a queue, and are packed together after every few iterations.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import gast
import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.batching.variation import free_variables
from ast_xform.core.form import Block, Stmt, Var, assigns, is_loop, ops, walk
from ast_xform.core.intrinsics import push
from ast_xform.core.types import Scalar
from ast_xform.native.code import Int, dtype_name
from ast_xform.native.machine import LANES
from ast_xform.native.members.lanes import Lanes, cost_of, is_only_arithmetic

_STRIP = 256
_COST_OF_PACKING = 160  # what the iterations between two packings should cost
_MOST_STEPS = 8


def _assigned(block: Block) -> list[Var]:
    return list(dict.fromkeys(var for stmt in walk(block) for var in assigns(stmt)))


class Queues:
    @classmethod
    def of(cls, lanes: Lanes) -> Queues | None:
        """None if there is no such loop, or if members hold more than numbers across one."""
        body, flow = lanes.loop.body, lanes.low.facts.flow

        def is_queued(stmt: Stmt) -> Stmt | None:
            is_plain = not isinstance(stmt, gast.For) or isinstance(stmt.span.step, int)
            return (
                stmt if is_loop(stmt) and stmt in lanes.variation.divergent and is_plain else None
            )

        phases = [list(run) for _, run in itertools.groupby(body, is_queued)]
        if not any(map(is_queued, body)) or any(use.fn is push for use in ops(body)):
            return None
        for phase in phases:
            for var in set(_assigned(body)).intersection(free_variables(phase)) - {
                *_assigned(phase)
            }:
                made = flow.definition(var)
                if var.is_array and not (made and is_view(made)):
                    return None
        queues = cls(lanes, phases, [bool(is_queued(phase[0])) for phase in phases])
        return queues if all(is_view(s.op) for p in phases for s in queues.views(p)) else None

    def __init__(self, lanes: Lanes, phases: list[Block], are_loops: list[bool]) -> None:
        self.lanes, self.low, self.code = lanes, lanes.low, lanes.code
        self.phases, self.are_loops = phases, are_loops
        self.homes: dict[Var, str] = {}  # where each member's value waits for a later phase

    def views(self, phase: Block) -> Block:
        """The statements of earlier phases that make the arrays which this one reads."""
        found: Block = []
        wanted, body = set(free_variables(phase)), self.lanes.loop.body
        for stmt in reversed(body[: body.index(phase[0])]):
            if stmt.op and any(var.is_array and var in wanted for var in stmt.op.targets):
                found.insert(0, stmt)
                wanted.update(stmt.op.reads)
        return found

    def _varying(self, variables: Sequence[Var]) -> list[Var]:
        varying = self.lanes.variation.varying - {self.lanes.index}
        return [var for var in variables if var in varying and isinstance(var.type, Scalar)]

    def _inputs(self, phase: Block) -> list[Var]:
        """The numbers that a phase takes from earlier ones."""
        flow = self.low.facts.flow
        read = self._varying(free_variables([*self.views(phase), *phase]))
        return [var for var in read if flow.birth(var) < flow.start[phase[0]]]

    def _buffer(self, var: Var | None, hint: str) -> str:
        """Flags are kept as integers, which every processor can pack."""
        dtype = var.type.dtype if var and var.type.dtype != bool else np.dtype(np.int64)
        name = f"{var.label}_{hint}" if var and var.label else hint
        return self.code.assign(f"stack_buffer({_STRIP + LANES}, {dtype_name(dtype)})", name)

    def _fetch(self, var: Var, buffer: str, offset: Int) -> None:
        text = f"load({buffer}, {offset}, lanes({LANES})){' != 0' * (var.type.dtype == bool)}"
        self.low.values[var] = self.code.assign(text, var.label)

    def write(self, start: Int, stop: Int) -> None:
        code, lanes = self.code, self.lanes
        results = [
            var
            for phase, is_queued in zip(self.phases, self.are_loops, strict=True)
            for var in (lanes.variation.results(phase[0]) if is_queued else ())
        ]
        crossing = [*(var for phase in self.phases for var in self._inputs(phase)), *results]
        self.homes = {var: self._buffer(var, "home") for var in dict.fromkeys(crossing)}
        with code.block(
            f"for {(strip := code.fresh('strip'))} in range({start}, {stop}, {_STRIP}):"
        ):
            end = code.assign(f"min({strip} + {_STRIP}, {stop})", "end")
            for phase, is_queued in zip(self.phases, self.are_loops, strict=True):
                for var in self._varying(list(self.low.values)):  # the last vector's, by now
                    del self.low.values[var]
                self._loop(phase[0], strip, end) if is_queued else self._straight(phase, strip, end)

    def _straight(self, phase: Block, strip: str, end: str) -> None:
        code, lanes = self.code, self.lanes
        with lanes.vectors(strip, end) as first:
            place = code.subtract(first, strip)
            for var in self._inputs(phase):
                self._fetch(var, self.homes[var], place)
            lanes.block([*self.views(phase), *phase])
            for var in filter(self.homes.__contains__, _assigned(phase)):
                value = self.low.scalar(var, var.type.dtype)
                code.line(f"store({self.homes[var]}, {place}, {value}, lanes({LANES}))")

    def _pack(self, buffers: dict[Var, str], who: tuple[str, str], count: str, mask: str) -> None:
        """Append some lanes to the buffers, with their places in the strip."""
        values = [self.low.values[var] for var in buffers]
        for buffer, value in (who, *zip(buffers.values(), values, strict=True)):
            self.code.line(f"store_packed({buffer}, {count}, {value}, {mask})")
        self.code.line(f"{count} += count_lanes({mask})")

    def _loop(self, loop: Stmt, strip: str, end: str) -> None:
        code, lanes, values = self.code, self.lanes, self.low.values
        results, is_while = lanes.variation.results(loop), isinstance(loop, gast.While)
        read = set(free_variables([*self.views([loop]), *loop.body]))
        queue = {var: self._buffer(var, "queue") for var in self._inputs([loop]) if var in read}
        left = {var: self._buffer(var, "left") for var in results}
        places, left_places = self._buffer(None, "places"), self._buffer(None, "left_places")
        waiting, gone = code.assign("0", "waiting"), code.assign("0", "gone")
        with lanes.vectors(strip, end) as first:
            place = code.subtract(first, strip)
            for var in self._inputs([loop]):
                self._fetch(var, self.homes[var], place)
            entering = (
                code.assign(f"{code.mask} & {values[loop.test.var]}") if is_while else code.mask
            )
            self._pack(queue, (places, f"iota({place})"), waiting, entering)

        lanes.first, flow = None, self.low.facts.flow
        carried = [var for var in _assigned(loop.body) if flow.birth(var) < flow.start[loop]]
        common = {var: values[var] for var in carried if var not in lanes.variation.varying}
        done, trips = code.assign("0", "done"), str(2**62)
        if not is_while:
            index, start, stop, step = self.low.range_of(loop)
            trips = code.assign(f"-(({start} - {stop}) // {step})", "trips")
        most = max(1, min(_MOST_STEPS, _COST_OF_PACKING // cost_of(loop.body)))
        with code.block(f"while ({waiting} > 0) & ({done} < {trips}):"):
            until = code.assign(f"min({done} + min(2 + ({done} >> 1), {most}), {trips})", "until")
            before = {var: code.assign(name) for var, name in common.items()}
            after = {var: code.assign(name) for var, name in common.items()}
            kept, j = code.assign("0", "kept"), code.fresh("j")
            with code.block(f"for {j} in range(0, {waiting}, {LANES}):"):
                mask = code.assign(f"lanes({waiting} - {j})", "mask")
                who = code.assign(f"load({places}, {j}, lanes({LANES}))", "who")
                values[lanes.index] = code.assign(f"{who} + {strip}", "members")
                for var in carried:
                    values[var] = code.assign(before[var] if var in common else lanes.zeros(var))
                for var, buffer in queue.items():
                    self._fetch(var, buffer, j)
                going, trip = code.assign(mask, "going"), code.fresh("trip")
                with lanes.masked(mask):
                    lanes.block(self.views([loop]))
                with code.block(f"for {trip} in range({done}, {until}):"):
                    if not is_while:
                        code.line(f"{index} = {start} + {trip} * {step}")
                    lanes.iteration(loop, going)
                    if not is_only_arithmetic(loop.body):
                        code.line(f"if not reduce_any({going}): break")
                code.line(f"{going} &= {until} < {trips}")
                for var, name in after.items():
                    code.line(f"{name} = select(reduce_any({going}), {values[var]}, {name})")
                self._pack(
                    left, (left_places, who), gone, code.assign(f"{mask} & ({going} ^ True)")
                )
                self._pack(queue, (places, who), kept, going)
            for var, name in common.items():
                code.line(f"{name} = {after[var]}")
            code.line(f"{waiting} = {kept}")
            code.line(f"{done} = {until}")
            lanes.poll()
        with code.block(f"for {(k := code.fresh('k'))} in range({gone}):"):
            for var, buffer in left.items():
                code.line(f"{self.homes[var]}[{left_places}[{k}]] = {buffer}[{k}]")
