"""What editors and type checkers know about transformed functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])


class Compiled(Protocol[P, R_co]):
    """A transformed function with parameters `P`. In a class, it binds as a method does."""

    __name__: str

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def specialize(self, /, *args: P.args, **kwargs: P.kwargs) -> Callable[P, R_co]: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
    ) -> Callable[Q, R]: ...


class KeepsSignature(Protocol):
    """A decorator that changes neither the parameters nor the result."""

    def __call__(self, fn: Callable[P, R], /) -> Compiled[P, R]: ...


class KeepsParameters(Protocol):
    """A decorator that gives another result for the same parameters."""

    def __call__(self, fn: Callable[P, Any], /) -> Compiled[P, Any]: ...


class AddsDerivative(Protocol):
    """A decorator that pairs the result with its derivative."""

    def __call__(self, fn: Callable[P, R], /) -> Compiled[P, tuple[R, Any]]: ...
