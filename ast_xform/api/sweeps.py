"""A dispatched Jacobian: one run of the function, and a sweep for each input or output."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.api.problems import Problem
from ast_xform.core.transforms import Request
from ast_xform.dispatch.tape.boxes import bare, call, is_inexact
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.trees import is_numeric, leaves, map_leaves, with_leaves
from ast_xform.dispatch.tracing import Trace


def swept(problem: Problem, request: Request) -> tuple[Trace, Any]:
    trace = problem.trace(has_aux=request.has_aux, finish=_with_arrays)
    if trace.loss is not None:
        raise trace.loss.error()
    blocks = _blocks(problem, trace, request.mode)
    if request.flat:
        return trace, _one_matrix(blocks, problem.primals, trace.value)
    by_output = [problem.select(with_leaves(problem.primals, row)) for row in blocks]
    return trace, with_leaves(trace.value, by_output)


def _with_arrays(value: Any) -> Any:
    """A result such as a pandas Series counts as its array, as it does for SciPy."""
    return map_leaves(lambda y: call(np.asarray, y) if python_method(y, "__array__") else y, value)


def _one_matrix(blocks: list[list[Any]], primals: Any, value: Any) -> Any:
    rows = [
        [
            call(np.reshape, block, (_size([y]), _size([x])))
            for block, x in zip(row, leaves(primals))
            if block is not None
        ]
        for row, y in zip(blocks, leaves(value))
    ]
    if not any(rows):
        return np.zeros((_size(leaves(value)), _size(leaves(primals))))
    return call(np.concatenate, [call(np.concatenate, row, 1) for row in rows if row])


def _blocks(problem: Problem, trace: Trace, mode: str) -> list[list[Any]]:
    """The derivative of each leaf of the result by each leaf of the arguments."""
    inputs, outputs = leaves(problem.primals), leaves(trace.value)
    has_complex_output = any(np.iscomplexobj(bare(leaf)) for leaf in outputs)
    if (
        has_complex_output
        or mode == "forward"
        or (mode == "auto" and _size(inputs) < _size(outputs))
    ):
        columns = _sweep_each(trace.push, inputs)
        return [
            [
                _block([found[o] for found in column], y, x, True)
                for x, column in zip(inputs, columns)
            ]
            for o, y in enumerate(outputs)
        ]
    return [
        [_block([found[i] for found in row], y, x, False) for i, x in enumerate(inputs)]
        for y, row in zip(outputs, _sweep_each(trace.pull, outputs))
    ]


def _shape(leaf: Any) -> tuple[int, ...]:
    return np.shape(bare(leaf))


def _size(parts: list[Any]) -> int:
    return sum(math.prod(_shape(leaf)) for leaf in parts if is_numeric(leaf))


def _sweep_each(sweep: Callable[[list[Any]], Any], parts: list[Any]) -> list[list[list[Any]]]:
    """For each element of each leaf, the leaves that a unit seed there gives."""
    found: list[list[list[Any]]] = [[] for _ in parts]
    for position, leaf in enumerate(parts):
        for index in np.ndindex(_shape(leaf)) if is_numeric(leaf) else ():
            units: list[Any] = [None] * len(parts)
            units[position] = np.zeros(_shape(leaf))
            units[position][index] = 1
            found[position].append(leaves(sweep(units)))
    return found


def _block(slices: list[Any], y: Any, x: Any, by_input: bool) -> Any:
    """The derivative of one leaf by another, from its rows or its columns."""
    if not (is_numeric(y) and is_numeric(x)):
        return None
    kinds = [bare(x), *[bare(y)] * np.iscomplexobj(bare(y))]
    dtype = np.result_type(*[np.result_type(v) if is_inexact(v) else float for v in kinds])
    stacked = call(np.array, slices, dtype)
    if by_input:
        stacked = call(np.transpose, stacked, (*range(1, stacked.ndim), 0))
    return call(np.array, call(np.reshape, stacked, _shape(y) + _shape(x)))
