"""The protocol between staging and a framework, and the frameworks that are registered."""

from __future__ import annotations

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Values: TypeAlias = Sequence[Any]  # flat: each item is one of the framework's arrays
Graph: TypeAlias = Callable[..., Values]


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Backend(ABC):
    """A framework whose immutable arrays have NumPy's `shape`, `ndim` and `dtype`.

    Staging owns NumPy's promotion, views, writes and index checks, and Python's control flow. So a
    back end sees only flat sequences of arrays whose specs agree, and indices that are in range.
    """

    modules: tuple[str, ...] = ()  # packages whose functions take the framework's own arrays
    errors: tuple[type[Exception], ...] = ()  # raised when Python needs a traced array's value
    narrows = False  # whether a float may silently have fewer bits than NumPy would give it
    widening_advice = ""

    @abstractmethod
    def is_tracing(self) -> bool:
        """Whether this thread may hold traced values, in the arguments or anywhere else."""

    @abstractmethod
    def is_traced(self, value: object) -> bool:
        """Whether a value is one of the framework's arrays."""

    @abstractmethod
    def asarray(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """One of the framework's arrays, from another or from a NumPy array that it may keep."""

    @abstractmethod
    def function(self, fn: Any) -> Callable[..., Any] | None:
        """The framework's equivalent, if any, of a NumPy or SciPy function or `stop_gradient`."""

    @abstractmethod
    def getitem(self, array: Any, index: tuple[Any, ...]) -> Any:
        """`array[index]`."""

    @abstractmethod
    def setitem(self, array: Any, index: tuple[Any, ...], value: Any, add: bool = False) -> Any:
        """A copy of the array after `array[index] = value`, or after `np.add.at`."""

    @abstractmethod
    def capture(self, fn: Graph, specs: Sequence[Spec]) -> Graph:
        """Call `fn` once on placeholders, and return what repeats its operations on other arrays.

        The operations, callbacks among them, take effect only when they are repeated.
        """

    @abstractmethod
    def cond(self, test: Any, if_true: Graph, if_false: Graph) -> Values:
        """`if_true() if test else if_false()`."""

    @abstractmethod
    def scan(
        self, step: Callable[[Any, Values], tuple[Values, Values]], state: Values, length: int
    ) -> tuple[Values, Values]:
        """Run `state, row = step(k, state)` for each `k`. Give the state, and the rows stacked."""

    @abstractmethod
    def while_loop(self, step: Graph, state: Values) -> Values:
        """`while state[0]: state = step(*state)`."""

    @abstractmethod
    def callback(self, fn: Callable[..., None], test: Any, values: Values) -> None:
        """When the graph runs, and `test` holds, call `fn` with the values. It may raise."""

    def fail(self, fn: Callable[[Any], None], code: Any) -> None:
        """When the graph runs, call `fn(code)`, which raises, unless the integer `code` is 0."""
        self.callback(fn, self.asarray(code, np.dtype(bool)), [code])

    def known(self, value: Any) -> Any:
        """The array as NumPy's if it is known already, or else None."""
        return None

    def is_weak(self, value: Any) -> bool:
        """Whether the array stands for a Python number."""
        return False

    def dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The dtype in which the framework holds one of NumPy's."""
        return dtype


_backends: list[Backend] = []
_built_in = {"jax": "ast_xform.staging.jax_backend"}  # each loads once its framework is imported


def register_backend(backend: Backend) -> None:
    """Stage into this framework too. It is asked before those registered earlier."""
    _backends.insert(0, backend)


def unregister_backend(backend: Backend) -> None:
    _backends.remove(backend)


def backend_for(args: Sequence[Any]) -> Backend | None:
    """The framework that a call is staged into, or None if it can only meet Python values."""
    if _built_in and not sys.modules.keys().isdisjoint(_built_in):
        _load_built_in()
    for backend in _backends:
        if backend.is_tracing():
            return backend
    for backend in _backends:
        if any(map(backend.is_traced, args)):
            return backend
    return None


def _load_built_in() -> None:
    for framework, module in list(_built_in.items()):
        if framework in sys.modules:
            backend = importlib.import_module(module).BACKEND
            if _built_in.pop(framework, None):
                _backends.append(backend)
