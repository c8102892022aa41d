"""The calls of a jitted function that no single kernel can make."""

from __future__ import annotations

import functools
import operator as op
import types
from collections.abc import Callable
from typing import Any

from ast_xform.api.derivatives import Derivative
from ast_xform.api.split.sessions import Session
from ast_xform.api.transformed import Transformed
from ast_xform.api.vmap import Batched
from ast_xform.core.transforms import Transform
from ast_xform.core.types import NotStaticError
from ast_xform.dispatch.tape.boxes import state
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.errors import Error, NotNativeError
from ast_xform.frontend.origins import function_origin
from ast_xform.frontend.source import parse_function
from ast_xform.optimise.syntax import LOOPS
from ast_xform.splitting.planning import holders

_FIRST_ORDER = ("grad", "pullback", "pushforward", "split", "jacobian")


def _innermost(fn: Any) -> Any:
    """The function under all transforms, partials and bindings."""
    if isinstance(fn, Transform):
        return _innermost(fn.fn)
    if isinstance(fn, functools.partial):
        return _innermost(fn.func)
    return (
        _innermost(fn.__func__)
        if isinstance(fn, types.MethodType)
        else (python_method(fn, "__call__") or fn)
    )


class SplitCalls:
    """If `fn` is `operator.call`, each call brings its function as the first argument."""

    def __init__(
        self, fn: Callable[..., Any], jit: Callable[[Any], Any], effort: Callable[[], int]
    ) -> None:
        self.fn, self.jit, self.effort = fn, jit, effort  # spent on compiling it whole
        self._session: Session | None = None
        self._dispatches = True  # whether a derivative gains from regions, as far as is known
        self._failure: NotStaticError | None = None
        self._by_member = functools.lru_cache(1)(lambda fn: Batched(jit(fn.fn), fn.request))

    def after(self, failure: NotStaticError) -> Callable[..., Any]:
        """What makes a new kind of call, in which regions that have failed may work."""
        if failure.origin or not self._failure:
            self._failure, self._dispatches = failure, True
            if self._session:
                self._session.wake(dormant=True)
        return self._call if self.fn is op.call else functools.partial(self._call, self.fn)

    def session(self, fn: Any) -> Session:
        if self._session is None:
            root = _innermost(fn)
            self._session = Session(root, isinstance(fn, Transformed), self.jit)
            self._session.effort = self.effort()
            if type(root) is types.FunctionType:
                self._session.version(root)
        return self._session

    def source(self, fn: Any) -> str:
        is_split = not isinstance(fn, Transformed) or self._is_dispatched(fn)
        return self.session(fn).source() if is_split else ""

    def _call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(fn, Batched):
            return self._by_member(fn)(*args, **kwargs)
        session = self._session or self.session(fn)
        session.start_call(args, kwargs)
        try:
            if not session.differentiates:
                return session.enter(fn)(*args, **kwargs)
            return self._differentiate(session, fn, args, kwargs)
        finally:
            if session.tracker.mode:
                session.track()

    def _is_dispatched(self, fn: Any) -> bool:
        """Whether regions under the dispatcher should beat the derivative's generated Python."""
        is_first = isinstance(fn, Derivative) and not isinstance(fn.fn, Derivative)
        if not (self._dispatches and is_first and fn.request.kind in _FIRST_ORDER):
            return False
        session, cause = self.session(fn), self._failure and self._failure.origin
        if session.gains or type(root := _innermost(fn)) is not types.FunctionType:
            return True
        version = session.version(root)
        return not (version and cause and version.planner.is_hopeless(cause))

    def _differentiate(self, session: Session, fn: Any, args: Any, kwargs: Any) -> Any:
        previous, state.split = state.split, session.enter
        try:
            result = (fn.dispatched if self._is_dispatched(fn) else fn)(*args, **kwargs)
        finally:
            state.split = previous
        self._dispatches = bool(session.gains)
        return result


def refusal(fn: Any, failure: NotStaticError) -> NotNativeError:
    """The cause, the calls that lead to it, and the loops that it would keep in Python."""
    root = _innermost(fn)
    origin = failure.origin or function_origin(root)
    try:
        around = holders(parse_function(root).body, origin.chain()[0])
    except Error:
        around = []
    steps = [f"the call at line {place.line}" for place in origin.chain()[-2::-1]]
    steps += [f"the loop at line {s.origin.line}" for s in around[::-1] if isinstance(s, LOOPS)]
    chain = f"That keeps {', and so '.join(steps)} in Python.\n" if steps else ""
    advice = "Change that line, or leave out strict=True to compile the code around it."
    return NotNativeError(
        f"this cannot run as native code: {failure.reason}", origin, chain + advice
    )
