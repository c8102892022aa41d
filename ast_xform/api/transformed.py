"""The callable that every transform returns."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from ast_xform.core.transforms import Request, Transform


class Transformed(Transform):
    """Keeps the function's name, docstring and signature, and binds as a method does."""

    def __init__(self, fn: Callable[..., Any], request: Request) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.request = fn, request

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.dispatched(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)
