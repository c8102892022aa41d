"""`jit`: native code for a function or a derivative."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from ast_xform.api.inspecting import source
from ast_xform.api.native import Native
from ast_xform.api.signatures import Compiled, KeepsSignature, P, R
from ast_xform.api.transformed import Transformed
from ast_xform.core.types import FaultyCallError, NotStaticError

if TYPE_CHECKING:
    from ast_xform.api.split.calls import SplitCalls
    from ast_xform.splitting.events import Placement


class Jitted(Native):
    """One kernel makes the call if that is possible. Otherwise the function is split."""

    def __init__(self, fn: Callable[..., Any], strict: bool) -> None:
        super().__init__(fn)
        self.strict, self._may_fall_back = strict, not strict
        self._split: SplitCalls | None = None
        self._has_detour = False  # whether a kernel has given up on a call that does not raise

    @property
    def _behind(self) -> Callable[..., Any]:
        return self.fn if self.strict else self._call_again

    def _call_again(self, /, *args: Any, **kwargs: Any) -> Any:
        """An error is not worth compiling regions for. A warning at each call is."""
        if self._has_detour:
            return self._general(NotStaticError("its kernel gives up"))(*args, **kwargs)
        result = self.fn(*args, **kwargs)
        self._has_detour = True
        return result

    def _new_relay(self) -> Transformed:
        return Jitted(op.call, self.strict)

    @property
    def _relayed(self) -> Callable[..., Any]:
        return self.fn

    def _general(self, failure: NotStaticError) -> Callable[..., Any]:
        if self.strict:
            return functools.partial(self._refuse, failure)
        from ast_xform.api.split.calls import SplitCalls

        self._split = self._split or SplitCalls(self.fn, jit, lambda: self.effort)
        return self._split.after(failure)

    def _refuse(self, failure: NotStaticError, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.api.split.calls import refusal

        if isinstance(failure, FaultyCallError):
            self.fn(*args, **kwargs)  # which raises the user's own exception
        raise refusal(args[0] if self.fn is op.call else self.fn, failure)

    def _split_calls(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SplitCalls | None:
        """What has made such calls, if they are split."""
        if self.specialisation(args, kwargs).failure is None:
            return None
        return getattr(self._relay, "_split", None) or self._split

    def placements(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Placement]:
        """Where each statement of a split call runs, as far as the calls so far have shown."""
        split = self._split_calls(args, kwargs)
        return split.session(self.fn).placements() if split else []

    def general_source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        split = self._split_calls(args, kwargs)
        if text := split and split.source(self.fn):
            return text
        if isinstance(self.fn, Transformed) and (args or kwargs or self.fn.has_been_called):
            return source(self.fn, *args, **kwargs)
        return "# The function runs as it is.\n"


@overload
def jit(f: Callable[P, R], *, strict: bool = False) -> Compiled[P, R]: ...
@overload
def jit(f: None = None, *, strict: bool = False) -> KeepsSignature: ...
def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """`f` in native code where that is possible, with Python's results and exceptions.

    `jit(grad(f))` is the fast gradient. What cannot be compiled stays in Python, in order, around
    regions that are. With `strict`, a call that is not wholly native raises `NotNativeError`.
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    if not callable(f):
        raise TypeError(f"jit takes a function, not a {type(f).__name__}")
    return Jitted(f, strict)
