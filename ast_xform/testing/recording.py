"""A small back end for `to_graph` that records a graph, and runs it with NumPy."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.staging.backend import (
    Backend,
    Graph,
    Spec,
    Values,
    register_backend,
    unregister_backend,
)
from ast_xform.staging.values import mapped


@dataclass(eq=False)
class Symbol:
    """An array in a graph. Its `sample` has the right shape and dtype, and no meaning."""

    sample: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sample.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sample.dtype


@dataclass(eq=False)
class Operation:
    name: str
    run: Callable[..., Sequence[Any]]  # takes the values of all symbols so far, then the arguments
    args: Any
    results: Sequence[Symbol]
    programs: Sequence[Program] = ()


@dataclass(eq=False)
class Program:
    inputs: Sequence[Symbol]
    operations: list[Operation]
    outputs: Any = ()

    def __call__(self, *args: Any) -> Any:
        return self.run({}, *map(np.asarray, args))

    def run(self, values: dict[Symbol, Any], *args: Any) -> Any:
        def value(item: Any) -> Any:
            return values[item] if type(item) is Symbol else item

        values.update(zip(self.inputs, args))
        for operation in self.operations:
            results = operation.run(values, *mapped(value, operation.args))
            values.update(zip(operation.results, results))
        return mapped(value, self.outputs)

    def names(self) -> list[str]:
        """The names of the operations, with those inside control flow."""
        return [
            name
            for operation in self.operations
            for name in (
                operation.name,
                *(n for inner in operation.programs for n in inner.names()),
            )
        ]


class RecordingBackend(Backend):
    """`RecordingBackend().record(to_graph(f), *args)` gives a `Program` that does what `f` does."""

    def __init__(self) -> None:
        self._open: list[Program] = []

    @contextlib.contextmanager
    def registered(self) -> Iterator[None]:
        """In here converted code is staged, even if it meets only Python values."""
        register_backend(self)
        try:
            yield
        finally:
            unregister_backend(self)

    def record(self, fn: Callable[..., Any], *args: Any) -> Program:
        with self.registered():
            return self._program(fn, list(map(np.asarray, args)))

    def _program(self, fn: Callable[..., Any], like: Sequence[Any]) -> Program:
        program = Program([_symbol(item) for item in like], [])
        self._open.append(program)
        try:
            program.outputs = fn(*program.inputs)
        finally:
            self._open.pop()
        return program

    def _add(self, name: str, run: Any, args: Any, like: Any, *programs: Program) -> list[Symbol]:
        results = [_symbol(item) for item in like]
        self._open[-1].operations.append(Operation(name, run, args, results, programs))
        return results

    def _apply(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._open:
            return fn(*args, **kwargs)
        samples = mapped(lambda x: x.sample if type(x) is Symbol else x, (args, kwargs))
        with np.errstate(all="ignore"):
            like = fn(*samples[0], **samples[1])
        many = isinstance(like, (tuple, list))

        def run(values: Any, args: Any, kwargs: Any) -> Any:
            return fn(*args, **kwargs) if many else [fn(*args, **kwargs)]

        results = self._add(name, run, (args, kwargs), map(np.asarray, like if many else [like]))
        if not many:
            return results[0]
        return tuple(item if type(item) is bool else new for item, new in zip(like, results))

    def is_tracing(self) -> bool:
        return True

    def is_traced(self, value: object) -> bool:
        return type(value) is Symbol

    def asarray(self, value: Any, dtype: np.dtype[Any]) -> Any:
        if type(value) is Symbol and value.dtype == dtype:
            return value
        return self._apply("asarray", lambda value: np.asarray(value).astype(dtype), value)

    def function(self, fn: Any) -> Callable[..., Any] | None:
        if getattr(fn, "__module__", None) in ("math", "cmath"):
            return None
        return lambda *args, **kwargs: self._apply(fn.__name__, fn, *args, **kwargs)

    def getitem(self, array: Any, index: tuple[Any, ...]) -> Any:
        return self._apply("getitem", lambda array, index: array[index], array, index)

    def setitem(self, array: Any, index: tuple[Any, ...], value: Any, add: bool = False) -> Any:
        def updated(array: Any, index: Any, value: Any) -> Any:
            store: Any = np.add.at if add else operator.setitem
            store(array := np.array(array), index, value)
            return array

        return self._apply("setitem", updated, array, index, value)

    def capture(self, fn: Graph, specs: Sequence[Spec]) -> Graph:
        program = self._program(fn, specs)
        return lambda *args: self._add("call", program.run, args, program.outputs, program)

    def cond(self, test: Any, if_true: Graph, if_false: Graph) -> Values:
        sides = self._program(if_false, ()), self._program(if_true, ())

        def run(values: Any, test: Any) -> Any:
            return sides[bool(test)].run(values)

        return self._add("cond", run, [test], sides[0].outputs, *sides)

    def scan(
        self, step: Callable[[Any, Values], tuple[Values, Values]], state: Values, length: int
    ) -> tuple[Values, Values]:
        body = self._program(lambda k, *state: step(k, state), [np.array(0), *state])

        def run(values: Any, *state: Any) -> Any:
            rows = []
            for k in np.arange(length):
                state, row = body.run(values, k, *state)
                rows.append(row)
            return [*state, *map(np.stack, zip(*rows))]

        stacks = [Spec((length, *row.shape), row.dtype) for row in body.outputs[1]]
        results = self._add("scan", run, state, [*state, *stacks], body)
        return results[: len(state)], results[len(state) :]

    def while_loop(self, step: Graph, state: Values) -> Values:
        body = self._program(step, state)

        def run(values: Any, *state: Any) -> Any:
            while state[0]:
                state = body.run(values, *state)
            return state

        return self._add("while", run, state, state, body)

    def callback(self, fn: Callable[..., None], test: Any, values: Values) -> None:
        def run(known: Any, test: Any, *values: Any) -> Any:
            if test:
                fn(*values)
            return ()

        if self._open:
            self._add("callback", run, [test, *values], ())
        else:
            run({}, test, *values)


def _symbol(like: Any) -> Symbol:
    """Zero is a valid index, and the identity a valid matrix."""
    is_matrix = len(like.shape) == 2 and like.dtype.kind in "fc"
    return Symbol(
        np.eye(*like.shape, dtype=like.dtype) if is_matrix else np.zeros(like.shape, like.dtype)
    )
