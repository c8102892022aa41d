"""Gradients, and products with the Jacobian in both modes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from ast_xform.api.signatures import AddsDerivative, Compiled, KeepsParameters, P, R
from ast_xform.api.transformed import Transformed
from ast_xform.core.transforms import Request, Wrt
from ast_xform.core.wrt import check_wrt
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.origins import caller_origin
from ast_xform.runtime.structures import Recording

# The dispatcher is imported where it is used, since compiled code that is on disk needs none of it.
if TYPE_CHECKING:
    from ast_xform.api.problems import Problem
    from ast_xform.dispatch.tracing import Trace

Function = Callable[..., Any]


class Derivative(Transformed):
    """A transformed function whose `wrt` is checked as soon as it is made."""

    def __init__(self, fn: Function, request: Request) -> None:
        if not callable(fn):
            from ast_xform.api.problems import describe

            raise UnsupportedError(
                f"only a function can be differentiated, and this is {describe(fn)}",
                caller_origin(),
                "As a decorator, give the options by keyword: @ax.grad(wrt=1).",
            )
        super().__init__(fn, replace(request, wrt=check_wrt(fn, request.wrt)))

    def _problem(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Problem:
        from ast_xform.api.problems import Problem

        return Problem(self.fn, self.request.wrt, args, kwargs)

    def _answer(self, trace: Trace, derivative: Any) -> Any:
        """The derivative, with the value and the auxiliary data that were asked for."""
        if self.request.preserve_result:
            return ((trace.value, trace.aux) if self.request.has_aux else trace.value), derivative
        return (derivative, trace.aux) if self.request.has_aux else derivative

    def _split_off(self, args: Sequence[Any], count: int, what: str) -> tuple[Any, Any]:
        """The function's own arguments, and the `count` that follow them."""
        if len(args) < count:
            cause = f"this call needs {count} {what} after the function's own arguments"
            raise UnsupportedError(cause, caller_origin())
        return args[: len(args) - count], args[len(args) - count :]


class Gradient(Derivative):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        problem = self._problem(args, kwargs)
        trace = problem.trace(has_aux=self.request.has_aux)
        return self._answer(trace, problem.select(trace.pull([problem.unit_seed(trace)])))


class Seeded(Derivative):
    """A derivative that takes more arguments than its function does."""

    def __init__(self, fn: Function, request: Request) -> None:
        super().__init__(fn, request)
        self.__signature__ = inspect.signature(self.dispatched)


class Pullback(Seeded):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.api.problems import seeds

        args, (cotangent,) = self._split_off(args, 1, "cotangent")
        problem = self._problem(args, kwargs)
        trace = problem.trace(has_aux=self.request.has_aux)
        return self._answer(
            trace, problem.select(trace.pull(seeds(cotangent, trace.value, "cotangent")))
        )


class Pushforward(Seeded):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.api.problems import seeds

        wrt = self.request.wrt
        args, tangents = self._split_off(
            args, len(wrt) if isinstance(wrt, tuple) else 1, "tangents"
        )
        problem = self._problem(args, kwargs)
        trace = problem.trace(seeds(tangents, problem.primals, "tangent"), self.request.has_aux)
        return self._answer(trace, trace.push())


class ForwardSweep(Derivative):
    """Gives the value and a `Recording`."""

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        problem = self._problem(args, kwargs)
        trace = problem.trace(None, self.request.has_aux, lasting=True)

        def backward(tape: Trace, *given: Any) -> Any:
            return problem.select(tape.pull(list(given)))

        return self._answer(trace, Recording(backward, trace, trace.value))


def _pull(recording: Recording, cotangent: Any) -> Any:
    from ast_xform.api.problems import seeds
    from ast_xform.dispatch.tape.boxes import call

    return call(recording.backward, recording.tape, *seeds(cotangent, recording.value, "cotangent"))


def _once(derivative: Derivative, *args: Any) -> Any:
    from ast_xform.dispatch.tape.boxes import state

    return (derivative.once if state.level is None else derivative.dispatched)(*args)


def transform(kind: type[Derivative], fn: Function | None, request: Request) -> Any:
    """The transformed function, or a decorator if there is no function yet."""
    return functools.partial(kind, request=request) if fn is None else kind(fn, request)


@overload
def grad(fn: Callable[P, Any], wrt: Wrt = 0, *, has_aux: bool = False) -> Compiled[P, Any]: ...
@overload
def grad(fn: None = None, wrt: Wrt = 0, *, has_aux: bool = False) -> KeepsParameters: ...
def grad(fn: Function | None = None, wrt: Wrt = 0, *, has_aux: bool = False) -> Any:
    """The gradient of a function that returns a real scalar, or an array of one real number.

    `wrt` is a position, a parameter's name, or a tuple of them, which gives a tuple. With
    `has_aux`, `fn` returns `(value, aux)` and the gradient returns `(gradient, aux)`.
    """
    return transform(Gradient, fn, Request("grad", wrt, has_aux))


@overload
def value_and_grad(
    fn: Callable[P, R], wrt: Wrt = 0, *, has_aux: bool = False
) -> Compiled[P, tuple[R, Any]]: ...
@overload
def value_and_grad(fn: None = None, wrt: Wrt = 0, *, has_aux: bool = False) -> AddsDerivative: ...
def value_and_grad(fn: Function | None = None, wrt: Wrt = 0, *, has_aux: bool = False) -> Any:
    """As `grad`, returning `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return transform(Gradient, fn, Request("grad", wrt, has_aux, preserve_result=True))


def jvp(
    fn: Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`(value, tangent)` by forward mode, followed by `aux` with `has_aux`."""
    return jvp_by(_once, fn, primals, tangents, has_aux=has_aux)


def jvp_by(
    run: Function, /, fn: Function, primals: Any, tangents: Any, *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`jvp`, with the derivative called as `run(derivative, *args)`."""
    from ast_xform.api.problems import seeds

    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        cause = "jvp takes its primals and its tangents as tuples"
        raise UnsupportedError(cause, caller_origin(), "Write jvp(f, (x,), (dx,)).")
    seeds(tangents, primals, "tangent")
    request = Request("pushforward", tuple(range(len(primals))), has_aux, preserve_result=True)
    value, tangent = run(Pushforward(fn, request), *primals, *tangents)
    return (value[0], tangent, value[1]) if has_aux else (value, tangent)


def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(value, pullback)`, followed by `aux` with `has_aux`.

    `pullback(cotangent)` gives a tuple with a cotangent for each primal, as often as it is called.
    """
    return vjp_by(_once, fn, *primals, has_aux=has_aux)


def vjp_by(run: Function, /, fn: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    request = Request("split", tuple(range(len(primals))), has_aux, preserve_result=True)
    value, recording = run(ForwardSweep(fn, request), *primals)

    def pullback(cotangent: Any) -> Any:
        return _pull(recording, cotangent)

    return (value[0], pullback, value[1]) if has_aux else (value, pullback)


def autodiff(
    fn: Function | None = None,
    wrt: Wrt = 0,
    *,
    mode: str = "reverse",
    motion: str = "joint",
    preserve_result: bool = False,
    has_aux: bool = False,
) -> Any:
    """The general form of a derivative.

    Reverse mode with joint motion gives `g(*args, cotangent)`, and forward mode gives
    `g(*args, *tangents)`; `preserve_result` makes either return `(value, derivative)`. Split motion
    gives `(forward, backward)`, with `forward(*args) -> (value, tape)` and
    `backward(tape, cotangent)`.
    """
    if (mode, motion) not in (("reverse", "joint"), ("reverse", "split"), ("forward", "joint")):
        raise UnsupportedError(
            f"there is no derivative with mode={mode!r} and motion={motion!r}",
            caller_origin(),
            "The mode is 'reverse' or 'forward'. Only reverse mode has motion='split'.",
        )
    if mode == "forward":
        return transform(Pushforward, fn, Request("pushforward", wrt, has_aux, preserve_result))
    request = Request("pullback", wrt, has_aux, preserve_result)
    if motion == "joint":
        return transform(Pullback, fn, request)
    return functools.partial(_split, request=request) if fn is None else _split(fn, request)


def _split(fn: Function, request: Request) -> tuple[Function, Function]:
    def backward(tape: Any, cotangent: Any) -> Any:
        if not isinstance(tape, Recording):
            from ast_xform.api.problems import describe

            cause = f"backward takes the tape that forward returned, and this is {describe(tape)}"
            raise UnsupportedError(cause, caller_origin())
        derivative = _pull(tape, cotangent)
        return (tape.value, derivative) if request.preserve_result else derivative

    return ForwardSweep(fn, replace(request, kind="split", preserve_result=True)), backward
