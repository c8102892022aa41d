"""Compiling the transformed functions that the specialiser meets into its own code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_pure
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.applying import Backward, Call
from ast_xform.autodiff.structures import derivative_like, numbers
from ast_xform.core.form import Program, make_with, ops, typed
from ast_xform.core.intrinsics import recomputed, throw
from ast_xform.core.transforms import Request
from ast_xform.core.types import FaultyCallError, NotStaticError, numeric
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Callback, Derived

_TAPE = ("new_tape", "push", "pop")


class Differentiator(Specialiser):
    backward: Backward | None = None  # set by a split derivative

    def call_transform(
        self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        request = derived.request
        match request.kind:
            case "call":
                return self.call(derived.fn, *args, **kwargs)
            case "checkpoint":
                with self.nested() as body:
                    value = self.call(derived.fn, *args, **kwargs)
                self.block.append(make_with(recomputed, {}, body, self.origin))
                return value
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
        """A loop of forward or reverse sweeps, for a function that can be run again unseen."""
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
        primals = tuple(probe.primals)
        if len(numbers(y)) != 1 or numbers(y)[0] is not y:
            raise NotStaticError("the function of a Jacobian returns a structure")

        def swept(kind: Any, *seeds: Any) -> Any:
            wrt = request.wrt if isinstance(request.wrt, tuple) else (request.wrt,)
            return self.call(replace(derived, request=Request(kind, wrt)), *args, *seeds, **kwargs)

        def block(k: int, x: Any) -> Any:
            def column(unit: Any) -> Any:
                zeros = [self.call(_zeros_like, leaf) for leaf in numbers(primals)]
                return swept(
                    "pushforward", *derivative_like(primals, [*zeros[:k], unit, *zeros[k + 1 :]])
                )

            def row(unit: Any) -> Any:
                return numbers(swept("pullback", unit))[k]

            if not numeric(typed(y)).shape and request.mode != "forward":
                return self.call(np.asarray, row(1.0))
            return self.call(_matrix, Callback(column), Callback(row), x, y, request.mode)

        blocks = derivative_like(primals, [block(k, x) for k, x in enumerate(numbers(primals))])
        return blocks if isinstance(request.wrt, tuple) else blocks[0]


def _split_off(args: Sequence[Any], count: int) -> tuple[Sequence[Any], Sequence[Any]]:
    if len(args) < count:
        raise FaultyCallError("a tangent or a cotangent is missing")
    return args[: len(args) - count], args[len(args) - count :]


def _zeros_like(x: Any) -> Any:
    return np.zeros_like(x) if isinstance(x, np.ndarray) else 0.0


def _unit(like: Any, k: int) -> Any:
    if np.ndim(like) == 0:
        return np.ones_like(like) if isinstance(like, np.ndarray) else 1.0
    unit = np.zeros(np.size(like), np.result_type(like, 1.0))
    unit[k] = 1
    return np.reshape(unit, np.shape(like))


def _matrix(column: Any, row: Any, x: Any, y: Any, mode: str) -> Any:
    rows, columns = np.size(y), np.size(x)
    out = np.empty((rows, columns), np.result_type(x))
    if mode == "forward" or (mode == "auto" and columns < rows):
        for k in range(columns):
            out[:, k] = np.ravel(column(_unit(x, k)))
    else:
        for k in range(rows):
            out[k] = np.ravel(row(_unit(y, k)))
    return np.reshape(out, np.shape(y) + np.shape(x))
