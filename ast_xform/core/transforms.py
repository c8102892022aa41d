"""How one transform recognises another, so that they compose."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ast_xform.core.axes import Axes

Wrt: TypeAlias = int | str | tuple[int | str, ...]


@dataclass(frozen=True)
class Request:
    """What is asked of a function.

    `pullback` is `autodiff` in reverse mode with joint motion: a cotangent follows the arguments.
    `pushforward` is `autodiff` in forward mode: the tangents follow them. `preserve_result`
    returns `(value, derivative)`, so `value_and_grad` is `grad` with that set. `split` is the
    forward sweep alone, with a tape in place of the derivative.
    """

    kind: Literal[
        "call",
        "checkpoint",
        "grad",
        "pullback",
        "split",
        "pushforward",
        "jacobian",
        "hessian",
        "hvp",
        "vmap",
    ]
    wrt: Wrt = 0
    has_aux: bool = False
    preserve_result: bool = False
    mode: str = "auto"  # of a Jacobian
    flat: bool = False  # a Jacobian or a Hessian is one matrix, whatever the structures
    axes: tuple[Axes, Axes] = (0, 0)  # of the arguments and the result of a `vmap`


class Transform(ABC):
    """A callable that does `request` to `fn`."""

    fn: Callable[..., Any]
    request: Request

    @abstractmethod
    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make the call without specialising. This works on any arguments, active ones too."""
