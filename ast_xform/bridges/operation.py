"""A call as a framework sees it: some arrays in, and some arrays out.

The derivative of an operation is another operation, which gives every order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ast_xform.api.derivatives import Function, autodiff
from ast_xform.api.jit import Jitted, jit
from ast_xform.api.problems import describe
from ast_xform.core.transforms import Wrt
from ast_xform.dispatch.tape.trees import is_numeric, leaves, map_leaves
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import function_origin

Shape = tuple[int, ...]
_RETURNS = "Under jax.jit, to_jax(f, returns=...) can state them."


class Family:
    """A function, and those of its derivatives that have been asked for."""

    def __init__(self, fn: Function) -> None:
        self.fn = fn
        self.derivative = functools.cache(self._derivative)

    def _derivative(self, wrt: Wrt, mode: str, preserve_result: bool) -> Family:
        plain = self.fn.fn if isinstance(self.fn, Jitted) else self.fn
        derivative = autodiff(plain, wrt, mode=mode, preserve_result=preserve_result)
        return Family(derivative if plain is self.fn else jit(derivative))


class Slot:
    """The place in a structure of an array that the framework holds."""

    def __init__(self, shape: Iterable[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.is_inexact = self.dtype.kind in "fc"


def slots(tree: Any) -> list[Slot]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Slot)]


def filled(tree: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Slot) else leaf, tree)


def _derivative_of(tree: Any, active: Sequence[Slot]) -> Any:
    """The layout of a derivative: the active slots, and zeros for the other numbers."""

    def derivative(leaf: Any) -> Any:
        if isinstance(leaf, Slot):
            if leaf in active:
                return Slot(leaf.shape, leaf.dtype)
            leaf = np.empty(leaf.shape, leaf.dtype)
        if not is_numeric(leaf):
            return None
        return np.zeros(np.shape(leaf), np.result_type(leaf, 1.0))[()]

    return map_leaves(derivative, tree)


class Operation:
    """`given` is `(kwargs, args)`, so that the slots of a derivative's seeds come last.

    `result` is None until the function has run, or until the framework needs it sooner.
    """

    def __init__(self, family: Family, given: Any, result: Any = None) -> None:
        self.family, self.given, self.result = family, given, result
        self.remembered: list[Any] | None = None  # what a derivative must find when it runs again
        self.repeats: Operation | None = None  # whose remembered value comes first in the result

    def refusal(self, cause: str, advice: str) -> UnsupportedError:
        return UnsupportedError(cause, function_origin(self.family.fn), advice)

    def call(self, fn: Function, arrays: Iterable[Any]) -> Any:
        """Call `fn` with copies, which it may write to. An array with no axes is a scalar."""
        copies = map(np.array, arrays)
        kwargs, args = filled(self.given, [array if array.ndim else array[()] for array in copies])
        return fn(*args, **kwargs)

    def expect(self, result: Any) -> None:
        """Take the layout of the result from an example of it."""

        def slot(leaf: Any) -> Any:
            if leaf is None or isinstance(leaf, str):
                return leaf
            if not (is_numeric(leaf) or isinstance(leaf, (bool, np.bool_, np.ndarray))):
                advice = "Return numbers and arrays, in tuples, lists, dicts or dataclasses."
                raise self.refusal(f"the result holds {describe(leaf)}", advice)
            return Slot(np.shape(leaf), np.result_type(leaf))

        self.result = map_leaves(slot, result)

    def guess(self, returns: Function | None = None) -> None:
        """Find the layout of the result from made-up arguments."""
        random = np.random.default_rng(0)
        arrays = [
            (random.uniform(0.25, 0.75, slot.shape) * slot.is_inexact).astype(slot.dtype)
            for slot in slots(self.given)
        ]
        try:
            with np.errstate(all="ignore"):
                self.expect(self.call(returns or self.family.fn, arrays))
        except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError) as error:
            cause = f"a trial on made-up numbers, to find the result's shapes, raised {error!r}"
            raise self.refusal(cause, _RETURNS) from error

    def run(self, arrays: Sequence[Any], batch: Shape = ()) -> list[Any]:
        """The arrays of the result. Those given, and those returned, have `batch` as first axes."""
        if not batch:
            return self._run_one(arrays)
        arrays = list(map(np.asarray, arrays))
        members = [self._run_one([array[k] for array in arrays]) for k in np.ndindex(batch)]
        if self.result is None:  # the batch is empty
            self.guess()
        return [
            np.array([member[k] for member in members], slot.dtype).reshape(batch + slot.shape)
            for k, slot in enumerate(slots(self.result))
        ]

    def _run_one(self, arrays: Sequence[Any]) -> list[Any]:
        result = self.call(self.family.fn, arrays)
        if self.result is None:
            self.expect(result)
        if self.repeats:
            self.repeats._require_repeat(result[0], arrays)
        return self._arrays(result)

    def _arrays(self, result: Any) -> list[Any]:
        found, expected = leaves(result), leaves(self.result)
        pairs = [(leaf, slot) for leaf, slot in zip(found, expected) if isinstance(slot, Slot)]
        if len(found) != len(expected) or not all(_fits(*pair) for pair in pairs):
            cause = "the shapes or the dtypes of the result depend on the values of the arguments"
            raise self.refusal(cause, f"Make them the same on every path. {_RETURNS}")
        return [np.array(leaf, slot.dtype, order="C") for leaf, slot in pairs]

    def _require_repeat(self, value: Any, arrays: Sequence[Any]) -> None:
        """A derivative may round otherwise, so where it differs the function itself is asked."""

        def agrees(found: list[Any], rtol: float) -> bool:
            pairs = zip(found, self.remembered or ())
            return all(np.allclose(a, b, rtol, atol=0, equal_nan=True) for a, b in pairs)

        if not (agrees(self._arrays(value), 1e-10) or agrees(self._run_one(arrays), 0)):
            raise self.refusal(
                "the function gave another result when its derivative ran it again",
                "Pass random numbers, and whatever else changes, as arguments.",
            )

    # Derivatives. `active` has a flag for each array that goes in.

    def _derivatives(self, active: Sequence[bool]) -> tuple[Wrt, tuple[Any, ...], Any]:
        """Which arguments are active, and the layouts of their derivatives and the result's."""
        kwargs, args = self.given
        chosen = [slot for slot, flag in zip(slots(self.given), active, strict=True) if flag]
        arguments = {**kwargs, **dict(enumerate(args))}
        wrt = tuple(key for key, arg in arguments.items() if any(s in chosen for s in slots(arg)))
        inputs = tuple(_derivative_of(arguments[key], chosen) for key in wrt)
        outputs = [slot for slot in slots(self.result) if slot.is_inexact]
        return wrt, inputs, _derivative_of(self.result, outputs)

    def _derived(self, wrt: Wrt, mode: str, seeds: Sequence[Any], result: Any) -> Operation:
        kwargs, args = self.given
        checks = self.remembered is not None
        family = self.family.derivative(wrt, mode, checks)
        if checks:
            result = _derivative_of(self.result, ()), result
        derived = Operation(family, (kwargs, (*args, *seeds)), result)
        derived.repeats = self if checks else None
        return derived

    def pushforward(self, active: Sequence[bool]) -> Operation:
        """Takes the arrays and the tangents of the active ones; gives those of inexact results."""
        wrt, inputs, outputs = self._derivatives(active)
        return self._derived(wrt, "forward", inputs, outputs)

    def pullback(self, active: Sequence[bool]) -> Operation:
        """Takes the arrays and the cotangents of inexact results; gives those of the active."""
        wrt, inputs, outputs = self._derivatives(active)
        return self._derived(wrt, "reverse", [outputs], inputs)

    @property
    def inexact(self) -> list[bool]:
        """Which of the arrays that come out have derivatives."""
        return [slot.is_inexact for slot in slots(self.result)]


def _fits(leaf: Any, slot: Slot) -> bool:
    is_number = isinstance(leaf, (int, float, complex, np.ndarray, np.generic))
    return (
        is_number
        and np.shape(leaf) == slot.shape
        and np.can_cast(np.result_type(leaf), slot.dtype, "same_kind")
    )


def operation_for(
    family: Family, args: Any, kwargs: Any, slot_of: Callable[[Any], Slot | None]
) -> tuple[Operation, list[Any]]:
    """The operation that makes a call, and the framework's arrays among the arguments."""
    arrays = []

    def opened(leaf: Any) -> Any:
        if (slot := slot_of(leaf)) is None:
            return leaf
        arrays.append(leaf)
        return slot

    return Operation(family, map_leaves(opened, (kwargs, args))), arrays


def spread(flags: Iterable[bool], values: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    """The next of `values` where a flag is set, and the item of `others` elsewhere."""
    remaining = iter(values)
    return [next(remaining) if flag else other for flag, other in zip(flags, others)]
