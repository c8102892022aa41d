"""Functions that compile each kind of call to one kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ast_xform.api.transformed import Transformed
from ast_xform.core.transforms import Request
from ast_xform.core.types import NotStaticError
from ast_xform.specialise.policy import Policy

if TYPE_CHECKING:
    from ast_xform.api.compiling import Compilation
    from ast_xform.api.specialisations import Specialisation

_LARGE = 1000  # operations, which take about a second to compile


class Native(Transformed):
    strict = False

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(fn, Request("call"))
        self._speculates = True
        self._wary: Native | None = None

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    @property
    def _behind(self) -> Callable[..., Any]:
        """What makes the call when a kernel gives up."""
        return self.fn

    @property
    def effort(self) -> int:
        """Kernels that do not speculate come after as many that did."""
        return super().effort * (1 if self._speculates else 2)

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

    def _leanest(self, compilation: Compilation) -> Compilation:
        """Integers may be options, which as constants leave out most of a large program."""
        reader, length = compilation.reader, compilation.native_length
        if length > _LARGE and reader.has_integers and reader.policy.constant_globals:
            policy = replace(reader.policy, constant_integers=True)
            exact = type(compilation)(self, compilation.args, compilation.kwargs, policy)
            with contextlib.suppress(NotStaticError, RecursionError):
                return exact if 2 * exact.native_length < length else compilation
        return compilation

    def _finish(self, compilation: Compilation) -> Specialisation:
        return compilation.as_native(self._behind, self._call_warily)

    def _call_warily(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call through kernels that do not speculate, and keep to them if that works."""
        if self._wary is None:
            self._wary = type(self)(*self._recipe[0], **self._recipe[1])
            self._wary._speculates = False
        known = self._wary.specialisation(args, kwargs)
        result = known.function(*args, **kwargs)
        self._speculates = False
        self._remember(known)
        return result


def decline(*args: Any) -> None:
    return None


class Declining(Transformed):
    """Gives None for a call that it cannot compile, and keeps the reason in `failure`."""

    failure: NotStaticError | None = None

    def _is_made_anew(self) -> bool:
        return False

    def _general(self, failure: NotStaticError) -> Callable[..., Any]:
        def fail(*args: Any) -> None:
            self.failure = failure

        return fail


class Attempt(Declining, Native):
    """Makes a call natively, or gives None and leaves no trace."""

    @property
    def _behind(self) -> Callable[..., Any]:
        return decline
