"""Boxes, which stand in for active immutable values, and the level that is running."""

from __future__ import annotations

import contextvars
import operator as op
import threading
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from ast_xform.dispatch.tape.level import Level

Run: TypeAlias = Callable[..., Any]  # `run(fn, *args)` makes a call at some level

NUMBERS = frozenset(
    {bool, int, float, complex}
    | {np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?"}
)
# Values that neither hold anything active nor run the user's code.
ATOMS = frozenset(
    {*NUMBERS, str, bytes, type(None), type(...), range, np.ufunc, np.str_, types.ModuleType}
    | {type(np.dtype(kind)) for kind in NUMBERS}
)
BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


class _State(threading.local):
    level: Level | None = None
    split: Callable[[Any], Any] | None = None  # under `jit`, gives a function with native regions
    coincidences = 0  # how often a box has equalled another object inside compiled code
    has_decided = False  # set when an active value is compared or rounded


state = _State()


_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def quietly(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn` with floating-point errors ignored, at a fraction of the cost of `np.errstate`."""
    return _QUIET.copy().run(fn, *args, **kwargs)


def call(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn` so that every running derivative follows it."""
    level = state.level
    return (fn if level is None else level.callee(fn))(*args, **kwargs)


def found_equal(a: Any, b: Any) -> None:
    """Dispatch this when an active value equals another. `caches` handles it."""


def bare(value: Any) -> Any:
    """The value under all of its boxes."""
    while type(value) is Box:
        value = value.value
    return value


def is_inexact(value: Any) -> bool:
    """Whether a bare value is of a type that has derivatives."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "fc"
    return type(value) in NUMBERS and isinstance(value, (float, complex, np.inexact))


class Box:
    """An immutable value that depends on the inputs of one level.

    Rewritten code hands boxes to the dispatcher. The methods here serve all other code: they pass
    an operation on to the dispatcher, or tell the level that the value has leaked.
    """

    __slots__ = ("level", "place", "value")

    def __init__(self, value: Any, level: Level, place: Any) -> None:
        self.value, self.level, self.place = value, level, place

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(bare(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # NumPy would read the value through `__array_interface__`
            raise AttributeError(name)
        return _pass_on(getattr, self, name)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _pass_on(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(_leak(self), dtype)

    def __float__(self) -> float:
        return float(_leak(self))

    def __complex__(self) -> complex:
        return complex(_leak(self))

    def __reduce__(self) -> Any:
        return op.getitem, ((_leak(self),), 0)

    def __eq__(self, other: object) -> Any:
        equal = bare(self) == bare(other)
        if equal is True or equal is np.True_:
            state.coincidences += 1
            call(found_equal, self, other)
        return equal


def _is_followed(box: Box) -> bool:
    level = state.level
    while level is not None and level is not box.level:
        level = level.outer
    return level is not None


def _leak(box: Box) -> Any:
    box.level.leak("an active value was read by code that is not being differentiated")
    return box.value


def _pass_on(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Dispatch a call, opening the boxes of levels that have ended or are on another thread."""
    opened = [_leak(a) if type(a) is Box and not _is_followed(a) else a for a in args]
    return call(fn, *opened, **kwargs)


def _define_methods() -> None:
    def on_value(fn: Any) -> Any:
        return lambda *args: fn(*map(bare, args))

    def deciding(fn: Any) -> Any:
        def decide(a: Any, b: Any) -> Any:
            state.has_decided = True
            return fn(bare(a), bare(b))

        return decide

    def dispatching(fn: Any, order: int = 1) -> Any:
        return lambda *args: _pass_on(fn, *args[::order])

    for fn in (bool, int, hash, str, repr, format, round):
        setattr(Box, f"__{fn.__name__}__", on_value(fn))
    for name in ("lt", "le", "gt", "ge"):
        setattr(Box, f"__{name}__", deciding(getattr(op, name)))
    for name in ("ne", "index", "contains"):
        setattr(Box, f"__{name}__", on_value(getattr(op, name)))
    for name in ("neg", "pos", "abs", "invert", *BINARY):
        setattr(Box, f"__{name}__", dispatching(getattr(op, f"__{name}__")))
    for name in BINARY:
        setattr(Box, f"__r{name}__", dispatching(getattr(op, f"__{name}__"), -1))


_define_methods()
