"""Ways for a function to steer its own derivative."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, overload

from ast_xform.api.signatures import F
from ast_xform.api.transformed import Transformed
from ast_xform.core.transforms import Request
from ast_xform.runtime.arithmetic import stop_gradient

__all__ = ["checkpoint", "insert_grad_of", "stop_gradient"]


class Checkpoint(Transformed):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        from ast_xform.dispatch.checkpoints import call_checkpointed

        return call_checkpointed(self.fn, args, kwargs)


@overload
def checkpoint(fn: F) -> F: ...
@overload
def checkpoint(fn: None = None) -> Callable[[F], F]: ...
def checkpoint(fn: Callable[..., Any] | None = None) -> Any:
    """`fn`, which the backward sweep runs again instead of keeping what it computed inside.

    It must give the same result the second time, and leave its arguments alone.
    """
    return checkpoint if fn is None else Checkpoint(fn, Request("checkpoint"))


class _Skip(BaseException):
    """Leaves a block at its first instruction."""


class insert_grad_of:
    """`with insert_grad_of(x) as dx:` runs its block in the backward sweep, and only there.

    The block may read `dx`, the cotangent of `x`, and change or rebind it. Other names that it
    assigns are its own.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __enter__(self) -> Any:
        # Rewritten code never gets here. In a plain call, only a trace function can skip a block.
        frame = sys._getframe(1)
        self._saved = frame, sys.gettrace(), frame.f_trace, frame.f_trace_opcodes
        sys.settrace(lambda *event: None)
        frame.f_trace, frame.f_trace_opcodes = _skip, True

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> bool:
        frame, tracer, frame.f_trace, frame.f_trace_opcodes = self.__dict__.pop("_saved")
        sys.settrace(tracer)
        return kind is _Skip


def _skip(*event: Any) -> None:
    raise _Skip
