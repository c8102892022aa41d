"""Jacobians, Hessians, and products with the Hessian."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, overload

from ast_xform.api.derivatives import Derivative, Function, Gradient, Pushforward, Seeded, transform
from ast_xform.api.signatures import Compiled, KeepsParameters, P
from ast_xform.core.transforms import Request, Wrt
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.origins import caller_origin

Mode = Literal["auto", "forward", "reverse"]


class Jacobian(Derivative):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.api.sweeps import swept

        return self._answer(*swept(self._problem(args, kwargs), self.request))


class Hessian(Derivative):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        request = replace(self.request, kind="jacobian")
        return Jacobian(Jacobian(self.fn, request), request).dispatched(*args, **kwargs)


class HessianProduct(Seeded):
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 2:
            cause = "a Hessian product takes a point and a vector, both by position"
            raise UnsupportedError(cause, caller_origin(), "Write hvp(f)(x, v, *rest).")
        x, v, *rest = args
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
