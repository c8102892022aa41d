"""Compare derivatives with finite differences. A failed check raises `AssertionError`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ast_xform.api.derivatives import jvp, vjp
from ast_xform.core.records import Record, lookup
from ast_xform.dispatch.operations.primitives import accepts
from ast_xform.dispatch.tape.boxes import bare, call, is_inexact
from ast_xform.dispatch.tape.trees import leaves, with_leaves

Flat = Callable[..., list[Any]]  # from floating leaves to floating leaves
_MODES = ("forward", "reverse")


def check_grads(
    fn: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Iterable[str] = _MODES,
    *,
    wrt: int | Sequence[int] | None = None,
    kwargs: dict[str, Any] | None = None,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-6,
) -> None:
    """Check the derivatives of `fn(*args, **kwargs)` along random directions.

    Every nesting of `modes` is checked, up to `order` deep. The floats and floating arrays in
    `args` are varied, or only those at the positions in `wrt`. They are taken in double precision.
    """
    if not isinstance(args, (tuple, list)):
        raise TypeError("check_grads takes the arguments as a tuple: write check_grads(f, (x,))")
    modes = tuple(modes)
    if not set(modes) <= set(_MODES):
        raise ValueError(f"the modes are {_MODES}, not {modes}")
    flat, primals = _flatten(fn, args, kwargs or {}, wrt)
    _Checker(modes, step, rtol, atol).check(flat, _in_precision(primals, np.float64), order, "")


def check_rule(
    fn: Callable[..., Any], /, *args: Any, wrt: int | Sequence[int] | None = None, **kwargs: Any
) -> None:
    """Check all that is registered for `fn`, on one example call.

    That is both modes to second order, float32, broadcasting if it is elementwise, and that a
    definition or a loop form gives the function's own value.
    """
    record = lookup(fn)
    if record is None:
        raise AssertionError(f"nothing is registered for {fn!r}")
    _check_stand_ins(record, args, kwargs)
    if record.constant or not _positions(args, wrt):
        return
    check_grads(fn, args, wrt=wrt, kwargs=kwargs)
    _check_single_precision(*_flatten(fn, args, kwargs, wrt))
    takes_arrays = isinstance(fn, np.ufunc) or any(isinstance(a, np.ndarray) for a in args)
    if record.elementwise and takes_arrays:
        for position in _positions(args, wrt):
            wider = list(args)
            extra = max(np.ndim(a) for a in args) - np.ndim(args[position])
            wider[position] = np.stack([np.asarray(args[position])[(None,) * extra]] * 2)
            check_grads(fn, wider, 1, wrt=wrt, kwargs=kwargs)


def _is_floating(leaf: Any) -> bool:
    return is_inexact(bare(leaf))


def _positions(args: Sequence[Any], wrt: int | Sequence[int] | None) -> list[int]:
    named = range(len(args)) if wrt is None else [wrt] if isinstance(wrt, int) else wrt
    return [k % len(args) for k in named if any(map(_is_floating, leaves(args[k])))]


def _flatten(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], wrt: Any
) -> tuple[Flat, list[Any]]:
    positions = _positions(args, wrt)
    if not positions:
        raise ValueError("there is no float or floating array to vary")
    parts = [(leaf, k in positions) for k, arg in enumerate(args) for leaf in leaves(arg)]
    is_varied = [is_named and _is_floating(leaf) for leaf, is_named in parts]

    def flat(*varied: Any) -> list[Any]:
        given = iter(varied)
        values = [next(given) if flag else leaf for (leaf, _), flag in zip(parts, is_varied)]
        fresh = [call(np.copy, v) if type(v) is np.ndarray else v for v in values]
        result = call(fn, *with_leaves(tuple(args), fresh), **copy.deepcopy(kwargs))
        # A procedure's result is what it leaves in its arguments.
        return list(filter(_is_floating, fresh if result is None else leaves(result)))

    return flat, [leaf for (leaf, _), flag in zip(parts, is_varied) if flag]


def _in_precision(values: list[Any], real: type) -> list[Any]:
    def converted(value: Any) -> Any:
        if not isinstance(value, (np.ndarray, np.generic)):
            return value
        return value.astype(np.result_type(real, np.complex64) if np.iscomplexobj(value) else real)

    return list(map(converted, values))


def _random_like(random: np.random.Generator, values: list[Any]) -> list[Any]:
    def direction(value: Any) -> Any:
        real, imaginary = random.normal(size=(2, *np.shape(value)))
        drawn = np.array(real + 1j * imaginary if np.iscomplexobj(value) else real)
        return drawn if isinstance(value, np.ndarray) else type(value)(drawn)

    return list(map(direction, values))


def _inner(first: Sequence[Any], second: Sequence[Any]) -> float:
    return sum(float(np.sum(a * b).real) for a, b in zip(first, second, strict=True))


def _compare(got: Sequence[Any], want: Sequence[Any], rtol: float, atol: float, what: str) -> None:
    if [np.shape(value) for value in got] != [np.shape(value) for value in want]:
        raise AssertionError(f"{what} has the wrong shape: {got} in place of {want}")
    for actual, desired in zip(got, want):
        size = np.max(np.abs(desired), initial=1.0, where=np.isfinite(desired))
        np.testing.assert_allclose(actual, desired, rtol, atol * size, err_msg=f"{what} is wrong")


class _Checker:
    def __init__(self, modes: tuple[str, ...], step: float, rtol: float, atol: float) -> None:
        self.modes, self.step, self.rtol, self.atol = modes, step, rtol, atol
        self.random = np.random.default_rng(0)

    def check(self, fn: Flat, primals: list[Any], order: int, inside: str) -> None:
        value, direction = fn(*primals), _random_like(self.random, primals)
        ahead, behind = (
            fn(*[_moved(x, sign * self.step * dx) for x, dx in zip(primals, direction)])
            for sign in (1, -1)
        )
        slopes = [(a - b) / (2 * self.step) for a, b in zip(ahead, behind)]
        weights = _random_like(self.random, value)
        # The differences are no more exact than the values that they come from.
        sizes = [np.max(np.abs(y), initial=0, where=np.isfinite(y)) for y in value]
        atol = self.atol + 32 * np.finfo(float).eps * max(sizes, default=0) / self.step

        def pushed(*point: Any) -> list[Any]:
            return jvp(fn, point[: len(primals)], point[len(primals) :])[1]

        def pulled(*point: Any) -> list[Any]:
            return list(vjp(fn, *point[: len(primals)])[1](list(point[len(primals) :])))

        for mode in self.modes:
            name = f"{mode} mode{inside}"
            if mode == "forward":
                traced, tangent = jvp(fn, primals, direction)
                _compare(tangent, slopes, self.rtol, atol, name)
            else:
                traced, pullback = vjp(fn, *primals)
                got, want = _inner(pullback(weights), direction), _inner(weights, slopes)
                scale = _inner(list(map(np.abs, weights)), list(map(np.abs, slopes)))
                _compare([got], [want], 0, (atol + self.rtol * scale) / max(abs(want), 1), name)
            _compare(traced, value, 1e-9, 1e-11, f"the value under {name}")
            if order > 1:
                derivative, seeds = (pushed, direction) if mode == "forward" else (pulled, weights)
                self.check(derivative, [*primals, *seeds], order - 1, f" over {name}")


def _moved(value: Any, offset: Any) -> Any:
    return np.array(value + offset) if isinstance(value, np.ndarray) else value + offset


def _check_stand_ins(record: Record, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    def outcome(fn: Any) -> list[Any]:
        fresh = copy.deepcopy(args)
        result = fn(*fresh, **copy.deepcopy(kwargs))
        return [np.asarray(leaf) for leaf in leaves(fresh if result is None else result)]

    for name, stand_in in (("definition", record.definition), ("loop form", record.loops)):
        if stand_in is None or not accepts(stand_in, args, kwargs):
            continue
        if (
            name == "definition"
            and record.bind(args, kwargs)
            and (record.has_rule or record.constant)
        ):
            continue  # it stands in only for the calls that the rule does not cover
        got, want = outcome(stand_in), outcome(record.fn)
        if [a.dtype for a in got] != [a.dtype for a in want]:
            raise AssertionError(f"the {name} has the wrong dtype: {got} in place of {want}")
        pairs = [(a + 0.0, b + 0.0) for a, b in zip(got, want) if b.dtype.kind in "biufc"]
        _compare([a for a, _ in pairs], [b for _, b in pairs], 1e-9, 1e-11, f"the {name}")


def _check_single_precision(fn: Flat, primals: list[Any]) -> None:
    random = np.random.default_rng(0)
    doubles, singles = _in_precision(primals, np.float64), _in_precision(primals, np.float32)
    try:
        plain = fn(*singles)
    except TypeError:  # the function itself takes no float32
        return
    direction, weights = _random_like(random, doubles), _random_like(random, fn(*doubles))

    def derivatives(point: list[Any]) -> list[Any]:
        return [*jvp(fn, point, direction)[1], *vjp(fn, *point)[1](weights)]

    got = derivatives(singles)
    if list(map(np.result_type, got)) != list(map(np.result_type, [*plain, *singles])):
        raise AssertionError(f"float32 arguments give derivatives of the wrong dtype: {got}")
    _compare(got, derivatives(doubles), 1e-2, 1e-3, "the derivative in float32")
