"""`jit`: native code for a function or a derivative."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from ast_xform.api.inspecting import source
from ast_xform.api.signatures import Compiled, KeepsSignature, P, R
from ast_xform.api.transformed import Transformed
from ast_xform.core.transforms import Request, Transform
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.errors import NotNativeError
from ast_xform.frontend.origins import function_origin
from ast_xform.specialise.policy import Policy

if TYPE_CHECKING:
    from ast_xform.api.compiling import Compilation, Specialisation


class Jitted(Transformed):
    def __init__(self, fn: Callable[..., Any], strict: bool) -> None:
        super().__init__(fn, Request("call"))
        self.strict, self._may_fall_back = strict, not strict
        self._speculates = True
        self._wary: Jitted | None = None

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def general_source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if isinstance(self.fn, Transformed) and (args or kwargs or self.fn.has_been_called):
            return source(self.fn, *args, **kwargs)
        return "# The function runs as it is.\n"

    def _new_relay(self) -> Transformed:
        return Jitted(op.call, self.strict)

    @property
    def _relayed(self) -> Callable[..., Any]:
        return self.fn

    def _policy(self) -> Policy:
        """At first, short axes such as a camera's 11 parameters have constant extents too."""
        policy = replace(
            super()._policy(),
            native=True,
            strict=self.strict,
            speculates=self._speculates,
            equal_sizes=self._compilations < 4,
        )
        return replace(policy, exact_extents=16) if self._compilations < 2 else policy

    def _finish(self, compilation: Compilation) -> Specialisation:
        return compilation.as_native(self.fn, self._call_warily)

    def _call_warily(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call through kernels that do not speculate, and keep to them if that works."""
        if self._wary is None:
            self._wary = Jitted(self.fn, self.strict)
            self._wary._speculates = False
        known = self._wary.specialisation(args, kwargs)
        result = known.function(*args, **kwargs)
        self._speculates = False
        self._remember(known)
        return result

    def _general(self, failure: NotStaticError) -> Callable[..., Any]:
        if not self.strict:
            return self.fn

        def refuse(*args: Any, **kwargs: Any) -> Any:
            fn = args[0] if self.fn is op.call else self.fn
            while isinstance(fn, Transform):
                fn = fn.fn
            if isinstance(failure, FaultyCallError):
                self.fn(*args, **kwargs)  # which raises the user's own exception
            raise NotNativeError(
                f"this cannot run as native code: {failure.reason}",
                failure.origin or function_origin(fn),
                "Change that line, or leave out strict=True to run the call in Python.",
            )

        return refuse


@overload
def jit(f: Callable[P, R], *, strict: bool = False) -> Compiled[P, R]: ...
@overload
def jit(f: None = None, *, strict: bool = False) -> KeepsSignature: ...
def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """`f` in native code where that is possible, with Python's results and exceptions.

    `jit(grad(f))` is the fast gradient. With `strict`, a call that cannot be compiled raises
    `NotNativeError` rather than run in Python.
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    if not callable(f):
        raise TypeError(f"jit takes a function, not a {type(f).__name__}")
    return Jitted(f, strict)
