"""NumPy functions as differentiable operations of other frameworks."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from ast_xform.api.derivatives import Function
from ast_xform.bridges.operation import Family


def _bridge(extra: str, fn: Function | None, **options: Any) -> Callable[..., Any]:
    if importlib.util.find_spec(extra) is None:
        advice = f'Install it with: pip install "ast_xform[{extra}]"'
        raise ModuleNotFoundError(f"to_{extra} needs {extra}. {advice}", name=extra)
    if fn is None:
        return functools.partial(_bridge, extra, **options)
    if not callable(fn):
        raise TypeError(f"to_{extra} takes a function, not a {type(fn).__name__}")
    call, family = importlib.import_module(f"{__name__}.{extra}_op").call, Family(fn)

    @functools.wraps(fn, updated=())
    def operation(*args: Any, **kwargs: Any) -> Any:
        return call(family, args, kwargs, **options)

    return operation


def to_torch(fn: Function | None = None) -> Callable[..., Any]:
    """`fn` as a PyTorch operation, which has derivatives in both modes and to any order.

    Tensors among the arguments reach `fn` as NumPy's values, and its numbers come back as tensors.
    If `fn` is jitted, so are its derivatives.
    """
    return _bridge("torch", fn)


def to_jax(fn: Function | None = None, *, returns: Function | None = None) -> Callable[..., Any]:
    """`fn` as a JAX operation that runs on the host, with derivatives as for `to_torch`.

    Under `jax.jit` the shapes of the result are needed before the arguments are known, so `fn` is
    tried once on made-up numbers. `returns(*args, **kwargs)` replaces that trial: it gives anything
    with the result's structure, shapes and dtypes.
    """
    return _bridge("jax", fn, returns=returns)
