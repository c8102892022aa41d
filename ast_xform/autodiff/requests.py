"""Compiling the transformed functions that the specialiser meets into its own code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_pure
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff import blocks
from ast_xform.autodiff.applying import Backward, Call
from ast_xform.autodiff.batches import DifferentiatedBatch
from ast_xform.autodiff.directions import Directions
from ast_xform.autodiff.structures import derivative_like, numbers, with_numbers
from ast_xform.batching.variation import NotBatchableError
from ast_xform.core.form import Program, Var, assigns, make_copy, make_with, ops, typed, walk
from ast_xform.core.intrinsics import recomputed, throw
from ast_xform.core.transforms import Request
from ast_xform.core.types import Array, FaultyCallError, NotStaticError, numeric, product
from ast_xform.specialise.containers.labelled import unlabelled
from ast_xform.specialise.recursion import Recursive
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.values import Callback, Derived

_TAPE = ("new_tape", "push", "pop")
_MOST_DIRECTIONS, _FEW_DIRECTIONS = 256, 8  # in one sweep; and as a constant, for registers
_CACHED_ELEMENTS, _MOST_ELEMENTS = 1 << 15, 1 << 22  # in one of its arrays


class Differentiator(Recursive):
    backward: Backward | None = None  # set by a split derivative

    def call_transform(
        self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        match derived.request.kind:
            case "call":
                return self.call(derived.fn, *args, **kwargs)
            case "checkpoint":
                with self.nested() as body:
                    value = self.call(derived.fn, *args, **kwargs)
                self.block.append(make_with(recomputed, {}, body, self.origin))
                return value
            case "vmap":
                return DifferentiatedBatch(self, derived).call(args, kwargs)
        self.derivatives += 1
        self.differentiating += 1
        try:
            return self._derivative(derived, args, kwargs)
        finally:
            self.differentiating -= 1

    def _derivative(self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        request = derived.request
        match request.kind:
            case "grad":
                return Call(self, derived, args, kwargs).reverse()
            case "pullback":
                own, seeds = _split_off(args, 1)
                return Call(self, derived, own, kwargs).reverse(*seeds)
            case "pushforward":
                own, seeds = _split_off(
                    args, len(request.wrt) if isinstance(request.wrt, tuple) else 1
                )
                return Call(self, derived, own, kwargs).forward(seeds)
            case "hvp":
                (x, v), rest = _split_off(args[:2], 2)[1], args[2:]
                gradient = replace(derived, request=Request("grad"))
                return self.call(
                    Derived(Request("pushforward"), gradient, derived.model), x, *rest, v, **kwargs
                )
            case "hessian":
                first = replace(derived, request=replace(request, kind="jacobian", mode="reverse"))
                second = Derived(
                    replace(request, kind="jacobian", mode="forward"), first, derived.model
                )
                return self.call(second, *args, **kwargs)
            case "jacobian":
                return self._jacobian(derived, args, kwargs)
        if self.active_code or self.native:
            raise NotStaticError("a tape is kept for later")
        value, self.backward = Call(self, derived, args, kwargs).split()
        return value

    def _jacobian(self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Forward or reverse sweeps, for a function that can be run again unseen."""
        fn = derived.fn
        derived = replace(derived, fn=Callback(lambda *a, **k: unlabelled(self.call(fn, *a, **k))))
        request, probe = derived.request, Call(self, derived, args, kwargs)
        start = len(self.block)
        y = probe.plain()
        body = self.block[start:]
        has_effects = any(
            not (is_pure(use) or use.fn is throw or use.fn.__name__ in _TAPE or use.record.writes)
            for use in ops(body)
        )
        if has_effects or Memory(Program(body, ())).written_inputs() or request.has_aux:
            raise NotStaticError("the function of a Jacobian does more than return its value")
        primals, is_many = tuple(probe.primals), isinstance(request.wrt, tuple)
        inputs = numbers(primals)
        y = self._without_running(y, start, inputs)
        outputs = numbers(y)

        def swept(kind: Any, *seeds: Any) -> Any:
            wrt = request.wrt if isinstance(request.wrt, tuple) else (request.wrt,)
            found = self.call(replace(derived, request=Request(kind, wrt)), *args, *seeds, **kwargs)
            return blocks.joined(self, numbers(found))

        def column(unit: Any) -> Any:
            return swept("pushforward", *derivative_like(primals, blocks.parts(self, unit, inputs)))

        def row(unit: Any) -> Any:
            return swept("pullback", derivative_like(y, blocks.parts(self, unit, outputs)))

        start, end = blocks.joined(self, inputs), blocks.joined(self, outputs)
        if not numeric(typed(end)).shape and request.mode != "forward":
            matrix = self.call(np.asarray, row(1.0))
        else:
            by_columns = Callback(lambda: self._sweeps(column, start, end))
            by_rows = Callback(lambda: self._sweeps(row, end, start))
            mode = _settled_mode(start, end) if request.mode == "auto" else request.mode
            matrix = self.call(_matrix, by_columns, by_rows, start, end, mode)
        if request.flat:
            return self.call(
                np.reshape, matrix, (self.call(np.size, end), self.call(np.size, start))
            )
        return blocks.arranged(self, matrix, y, primals if is_many else primals[0])

    def _without_running(self, y: Any, start: int, inputs: Sequence[Any]) -> Any:
        """Zeros like `y` in place of its code, if its shapes are known. Each sweep repeats it."""
        body, types = self.block[start:], [numeric(typed(leaf)) for leaf in numbers(y)]
        made = {var for stmt in walk(body) for var in assigns(stmt)}
        sizes = [n for type_ in types for n in type_.shape if not isinstance(n, int)]
        if any(not n.symbol or n.symbol[0] in made for n in sizes):
            return y
        self.block[start:] = [stmt for stmt in body if set(assigns(stmt)) & set(inputs)]
        zeros = [
            self.emit(np.zeros, tuple(map(self.extent_of, type_.shape)), type_.dtype.type)
            if isinstance(type_, Array)
            else self.placeholder(type_)
            for type_ in types
        ]
        return with_numbers(y, zeros)

    def _sweeps(self, sweep: Callable[[Any], Any], start: Any, end: Any) -> Any:
        """What a sweep gives for each unit seed like `start`, in the rows of a matrix."""
        zero = self.call(_zeros_like, start)
        seed = Var(numeric(typed(zero)))
        self.block.append(make_copy(seed, zero, self.origin))
        with self.nested() as body:
            found = sweep(seed)
        try:
            with self.nested() as together:
                directions = Directions(self, simplified(self, Program(body, (found,))), seed)

                def swept(seeds: Var) -> Any:
                    program = directions.over(seeds)
                    self.block += program.body
                    return program.outputs[0]

                longest = self.call(max, 1, 1, *self.shape(start), *self.shape(end))
                size = product(seed.type.shape)
                if self.native and isinstance(size, int) and 0 < size <= _FEW_DIRECTIONS:
                    rows = self.call(_at_once, Callback(swept), zero)
                else:
                    sizes = directions.largest(longest)
                    rows = self.call(_together, Callback(swept), zero, end, *sizes)
        except NotBatchableError:
            return self.call(_in_turn, Callback(sweep), zero, end)
        self.block += together
        return rows


def _split_off(args: Sequence[Any], count: int) -> tuple[Sequence[Any], Sequence[Any]]:
    if len(args) < count:
        raise FaultyCallError("a tangent or a cotangent is missing")
    return args[: len(args) - count], args[len(args) - count :]


def _settled_mode(start: Any, end: Any) -> str:
    """If only one side's size is known, and one sweep covers it, the other mode is not compiled."""
    inputs, outputs = (product(numeric(typed(side)).shape) for side in (start, end))
    for mode, known, other in (("forward", inputs, outputs), ("reverse", outputs, inputs)):
        if isinstance(known, int) and known <= _FEW_DIRECTIONS and not isinstance(other, int):
            return mode
    return "auto"


def _zeros_like(x: Any) -> Any:
    return np.zeros(x.shape, np.result_type(x, 1.0)) if isinstance(x, np.ndarray) else 0.0


def _units(zero: Any, first: int, count: int) -> Any:
    units = np.zeros((count, np.size(zero)), np.result_type(zero))
    positions = np.arange(count)
    units[positions, first + positions] = 1
    return np.reshape(units, (count, *np.shape(zero)))


def _at_once(sweep: Any, zero: Any) -> Any:
    count = np.size(zero)
    return np.reshape(sweep(_units(zero, 0, count)), (count, -1))


def _together(sweep: Any, zero: Any, end: Any, own: int, common: int) -> Any:
    """Each sweep repeats the common work, so if that is large the directions may be too."""
    room = min(max(_CACHED_ELEMENTS, 4 * common), _MOST_ELEMENTS)
    total, width = np.size(zero), max(1, min(_MOST_DIRECTIONS, room // own))
    rows = np.empty((total, np.size(end)), np.result_type(zero, end))
    for k in range((total + width - 1) // width):
        first = k * width
        count = min(width, total - first)
        rows[first : first + count] = np.reshape(sweep(_units(zero, first, count)), (count, -1))
    return rows


def _in_turn(sweep: Any, zero: Any, end: Any) -> Any:
    rows = np.empty((np.size(zero), np.size(end)), np.result_type(zero, end))
    for k in range(np.size(zero)):
        rows[k] = np.ravel(sweep(_units(zero, k, 1)[0]))
    return rows


def _matrix(by_columns: Any, by_rows: Any, x: Any, y: Any, mode: str) -> Any:
    out = np.empty((np.size(y), np.size(x)), np.result_type(x))
    if mode == "forward" or (mode == "auto" and np.size(x) < np.size(y)):
        out[...] = by_columns().T
    else:
        out[...] = by_rows()
    return np.reshape(out, np.shape(y) + np.shape(x))
