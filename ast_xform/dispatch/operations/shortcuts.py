"""Common calls on plain arrays, made in one step where their definitions would take several.

Each takes the outermost level, the function and its arguments, and may decline.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.core.records import Record, lookup
from ast_xform.dispatch.operations.recording import DECLINED
from ast_xform.dispatch.owners import is_own
from ast_xform.dispatch.tape.boxes import ATOMS, Run
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.places import Place
from ast_xform.dispatch.tape.steps import Elementwise

_BOUNDS = (int, float, np.float64)


def _view(level: Level, fn: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A view needs no step."""
    for value in (*args, *kwargs.values()):
        if not ATOMS.issuperset(map(type, value if type(value) is tuple else (value,))):
            return DECLINED
    y = fn(a, *args, **kwargs)
    is_view = type(y) is np.ndarray and y.base is (a if a.base is None else a.base)
    return y if is_view or y is a or level.place_of(a) is None else DECLINED


class _Total:
    """`output = scale * sum(source, axis)`, for real arrays."""

    __slots__ = ("axis", "output", "scale", "source")

    def __init__(self, output: Place, source: Place, axis: int | None, scale: float) -> None:
        self.output, self.source, self.axis, self.scale = output, source, axis, scale

    def clear(self) -> None:
        self.output.clear()

    def forward(self, run: Run) -> None:
        if (d := self.source.read(run)) is not None:
            total = run(np.reshape, run(np.sum, d, self.axis), self.output.shape)
            self.output.add(run, run(np.multiply, total, self.scale))

    def backward(self, run: Run) -> None:
        if (d := self.output.take(run)) is None:
            return
        shape = self.source.shape
        if self.axis is not None and self.output.shape:
            d = run(np.ndarray.reshape, d, (*shape[: self.axis], 1, *shape[self.axis + 1 :]))
        self.source.add(run, run(np.multiply, d, np.full(shape, self.scale)))


def _total(level: Level, fn: Any, a: Any, /, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Large arrays are left to the rule, which broadcasts rather than fills."""
    keepdims = kwargs.pop("keepdims", False)
    is_usual = not (args or kwargs) and type(keepdims) is bool and a.dtype == np.float64
    if not (is_usual and a.ndim and 0 < a.size < 4096 and (axis is None or type(axis) is int)):
        return DECLINED
    if type(source := level.place_of(a)) is Loss:
        return DECLINED
    y = np.add.reduce(a, axis, keepdims=keepdims)
    count = a.size // y.size if fn.__name__ == "mean" else 1
    y = y if count == 1 else y / count
    if source is None:
        return y
    y, output = level.activate(y)
    level.record(_Total(output, source, axis and axis % a.ndim, 1 / count))  # type: ignore[arg-type]
    return y


def _clip(level: Level, fn: Any, a: Any, /, *bounds: Any, **kwargs: Any) -> Any:
    if kwargs or len(bounds) != 2 or not a.ndim or a.dtype != np.float64:
        return DECLINED
    low, high = bounds
    source: Any = level.place_of(a)
    if type(low) not in _BOUNDS or type(high) not in _BOUNDS or type(source) is Loss:
        return DECLINED
    y = np.minimum(np.maximum(a, low), high)
    if source is None:
        return y
    inside = (a > low) & (a < high)
    if np.count_nonzero(inside) != np.count_nonzero(y == a) or np.count_nonzero(y != y):
        return DECLINED  # ties and NaNs are the rules' business
    y, output = level.activate(y)
    level.record(Elementwise(output, [source], [inside]))
    return y


_VIEWS = "ravel reshape transpose squeeze swapaxes expand_dims moveaxis atleast_1d atleast_2d"
_BY_NAME: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_VIEWS.split(), _view),
    "sum": _total,
    "mean": _total,
    "clip": _clip,
}
SHORTCUTS = {
    id(getattr(owner, name)): shortcut
    for name, shortcut in _BY_NAME.items()
    for owner in (np, np.ndarray)
    if hasattr(owner, name)
}


@functools.lru_cache(maxsize=256)
def has_own_rules(record: Record, version: int) -> bool:
    """Whether the user has left the record as it was, at that version of the registry."""
    function = lookup(getattr(np, record.name))  # by which a method is defined
    if function not in (None, record) and not has_own_rules(function, version):
        return False
    rules = (record.partials, record.adjoint, record.tangent, record.definition)
    stated = filter(None, (*rules, *record.transposes.values()))
    return all(is_own(getattr(rule, "__globals__", {})) for rule in stated)
