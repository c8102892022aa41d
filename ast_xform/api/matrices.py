"""Jacobians, Hessians, and products with the Hessian."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np

from ast_xform.api.derivatives import Derivative, Function, Gradient, Pushforward, Seeded, transform
from ast_xform.api.problems import Problem
from ast_xform.api.signatures import Compiled, KeepsParameters, P
from ast_xform.core.transforms import Request, Wrt
from ast_xform.dispatch.boxes import bare, call, is_inexact
from ast_xform.dispatch.operands import python_method
from ast_xform.dispatch.tracing import Trace
from ast_xform.dispatch.trees import is_numeric, leaves, map_leaves, with_leaves
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import caller_origin

Mode = Literal["auto", "forward", "reverse"]


class Jacobian(Derivative):
    """Runs the function once, then sweeps its tape for each input or for each output."""

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        problem = Problem(self.fn, self.request.wrt, args, kwargs)
        trace = problem.trace(has_aux=self.request.has_aux, finish=_with_arrays)
        if trace.loss is not None:
            raise trace.loss.error()
        blocks = _blocks(problem, trace, self.request.mode)
        if self.request.flat:
            return self._answer(trace, _one_matrix(blocks, problem.primals, trace.value))
        by_output = [problem.select(with_leaves(problem.primals, row)) for row in blocks]
        return self._answer(trace, with_leaves(trace.value, by_output))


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


class Hessian(Derivative):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        request = replace(self.request, kind="jacobian")
        return Jacobian(Jacobian(self.fn, request), request).dispatched(*args, **kwargs)


class HessianProduct(Seeded):
    def dispatched(self, x: Any, v: Any, /, *rest: Any, **kwargs: Any) -> Any:
        gradient = Gradient(self.fn, Request("grad"))
        return Pushforward(gradient, Request("pushforward")).dispatched(x, *rest, v, **kwargs)


@overload
def jacobian(
    fn: Callable[P, Any],
    wrt: Wrt = 0,
    *,
    mode: Mode = "auto",
    has_aux: bool = False,
    flat: bool = False,
) -> Compiled[P, Any]: ...
@overload
def jacobian(
    fn: None = None, wrt: Wrt = 0, *, mode: Mode = "auto", has_aux: bool = False, flat: bool = False
) -> KeepsParameters: ...
def jacobian(
    fn: Function | None = None,
    wrt: Wrt = 0,
    *,
    mode: Mode = "auto",
    has_aux: bool = False,
    flat: bool = False,
) -> Any:
    """The Jacobian, with shape `out.shape + in.shape`.

    `mode` is "forward", "reverse", or "auto" for the one that needs fewer sweeps. A structured
    result gives that structure, with one like the arguments' at each leaf. With `flat` it is
    one matrix instead, with a row for each number in the result and a column for each in the
    arguments, which is what SciPy's `curve_fit` takes.
    """
    if mode not in ("auto", "forward", "reverse"):
        advice = "The mode is 'auto', 'forward' or 'reverse'."
        raise UnsupportedError(f"there is no Jacobian with mode={mode!r}", caller_origin(), advice)
    return transform(Jacobian, fn, Request("jacobian", wrt, has_aux, mode=mode, flat=flat))


@overload
def hessian(
    fn: Callable[P, Any], wrt: Wrt = 0, *, has_aux: bool = False, flat: bool = False
) -> Compiled[P, Any]: ...
@overload
def hessian(
    fn: None = None, wrt: Wrt = 0, *, has_aux: bool = False, flat: bool = False
) -> KeepsParameters: ...
def hessian(
    fn: Function | None = None, wrt: Wrt = 0, *, has_aux: bool = False, flat: bool = False
) -> Any:
    """The Hessian, with shape `out.shape + in.shape + in.shape`, or one matrix with `flat`."""
    return transform(Hessian, fn, Request("hessian", wrt, has_aux, flat=flat))


@overload
def hvp(fn: Function) -> Compiled[..., Any]: ...
@overload
def hvp(fn: None = None) -> Callable[[Function], Compiled[..., Any]]: ...
def hvp(fn: Function | None = None) -> Any:
    """`h(x, v, *rest)`: the Hessian of `fn(x, *rest)` times `v`, as SciPy's `hessp` is called."""
    return transform(HessianProduct, fn, Request("hvp"))
