"""Recursive functions in the core form."""

from __future__ import annotations

from typing import Any

from ast_xform.core.form import Program, Var
from ast_xform.core.records import Record
from ast_xform.core.types import Type


class Routine:
    """The `fn` of a call of a function that cannot be inlined. `program` may call it again.

    Native code has none: `specialise.rewrites.unwinding` makes a loop of each.
    """

    parameters: tuple[Var, ...]
    program: Program

    def __init__(self, name: str, results: tuple[Type, ...]) -> None:
        self.__name__, self.results = name, results
        self.record = Record(self, result=self._result, effect=True)

    def _result(self, *operands: Any) -> Any:
        return self.results[0] if len(self.results) == 1 else self.results or None


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The results of a call of a routine."""
    return value if isinstance(value, tuple) else () if value is None else (value,)
