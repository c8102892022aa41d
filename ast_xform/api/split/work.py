"""Whether a region pays for its call, which for some loops only a run can tell."""

from __future__ import annotations

import operator as op
from collections.abc import Collection
from itertools import islice
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_view, reads_shape_only
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Var,
    blocks,
    is_loop,
    make_call,
    make_copy,
    ops,
    rebuilt,
    walk,
)
from ast_xform.core.routines import Routine
from ast_xform.core.types import INT

# In units of one scalar operation of Python's: a NumPy call, and a call into native code.
_ARRAY_OPERATION, NATIVE_CALL = 15, 60
DISPATCHED_CALL = 12  # as many operations as cost what a region's step on the tape does
_ELEMENTS_AN_OPERATION = 40  # that NumPy goes through in the time of one
_MOST_ITEMS = 16


def items_of(value: Any) -> Collection[Any] | None:
    """What a container or a plain object holds, found without running the user's code."""
    kind: Any = type(value)
    if kind is list or kind is tuple:
        return value
    is_plain = kind.__dictoffset__ and kind.__getattribute__ is object.__getattribute__
    return value.values() if kind is dict else vars(value).values() if is_plain else None


def estimate(operations: int, values: tuple[Any, ...]) -> int:
    """The work of straight code, were each of its operations on the largest of its inputs."""
    inner = [item for value in values for item in islice(items_of(value) or (), _MOST_ITEMS)]
    sizes = [value.size for value in (*values, *inner) if type(value) is np.ndarray]
    return operations * (_ARRAY_OPERATION + max(sizes) // _ELEMENTS_AN_OPERATION if sizes else 1)


def _is_on_arrays(step: Op) -> bool:
    if step.fn is op.getitem or is_view(step):
        return False
    return any(var.is_array for var in (*step.reads[step.record.writes :], *step.targets))


def _steps(block: Block) -> list[Op]:
    return [step for step in ops(block) if step.record is not COPY and not reads_shape_only(step)]


def may_pay(block: Block, is_native: bool) -> bool:
    if any(map(is_loop, walk(block))):
        return True
    steps = _steps(block)
    on_arrays = sum(map(_is_on_arrays, steps))
    if not is_native:
        return len(steps) + 2 * on_arrays >= DISPATCHED_CALL
    return len(steps) + _ARRAY_OPERATION * on_arrays >= NATIVE_CALL


def count_work(block: Block) -> Any:
    """Have a block of scalar loops count its operations. Gives the count, or else a constant.

    Nothing is added inside a `for` loop, whose iterations may be independent.
    """
    loops = [stmt for stmt in walk(block) if isinstance(stmt, gast.For)]
    is_nested = any(loop.span.step != 1 or any(map(is_loop, walk(loop.body))) for loop in loops)
    is_open = any(_is_on_arrays(step) or isinstance(step.fn, Routine) for step in ops(block))
    if is_nested or is_open or not any(map(is_loop, walk(block))):
        return NATIVE_CALL
    count = Var(INT)

    def counted(body: Block) -> Block:
        new: Block = []

        def computed(fn: Any, *args: Any) -> Var:
            new.append(make_call(fn, args, result := Var(INT), None))
            return result

        def add(amount: Any) -> None:
            new.append(make_copy(count, computed(op.add, count, amount), None))

        add(len(_steps([stmt for stmt in body if stmt.op])))
        for stmt in body:
            if isinstance(stmt, gast.For):
                trips = computed(op.sub, stmt.span.stop, stmt.span.start)
                add(computed(op.mul, trips, len(_steps(stmt.body)) + 1))
            is_opened = not isinstance(stmt, gast.For) and any(map(is_loop, walk([stmt])))
            new.append(rebuilt(stmt, *map(counted, blocks(stmt))) if is_opened else stmt)
        return new

    block[:] = [make_copy(count, 0, None), *counted(block)]
    return count
