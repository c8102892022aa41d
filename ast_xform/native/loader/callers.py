"""The Python side of a call out of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Var, substitute
from ast_xform.runtime.pairs import as_rows, complex_from_row, from_row, from_rows


class Caller:
    """Takes the values of `inputs`, and gives the results as arrays, or None if the call fails."""

    def __init__(self, source: Op, inputs: Sequence[Var]) -> None:
        self.fn: Callable[..., Any] = source.fn
        self.unpacks = source.unpacks
        self.results = [(target.type.dtype, len(target.type.shape)) for target in source.targets]
        self.classes = list(map(_converter, inputs))
        self.is_flat = source.args == tuple(inputs) == source.reads and not any(self.classes)
        slots = {var: _Slot(position) for position, var in enumerate(inputs)}
        self.operands = substitute((source.args, dict(source.keywords)), slots.__getitem__)

    def __call__(self, *values: Any) -> Any:
        try:
            return self._evaluate(values)
        except Exception:  # the call runs again in Python, which raises this at the user's line
            return None
        except BaseException as interruption:
            del values  # they borrow the kernel's memory, so no traceback may keep them
            raise interruption.with_traceback(None) from None

    @np.errstate(all="ignore")  # as in the rest of the kernel
    def _evaluate(self, values: Sequence[Any]) -> Any:
        args, keywords = values, self.operands[1]
        if not self.is_flat:
            given = [kind(x) if kind else x for kind, x in zip(self.classes, values, strict=True)]
            args, keywords = substitute(self.operands, lambda slot: given[slot.serial])
        found, arrays = self.fn(*args, **keywords), []
        for part, (dtype, rank) in zip(
            found if self.unpacks else [found], self.results, strict=True
        ):
            array = np.asarray(part, order="C")
            if array.dtype != dtype or array.ndim != rank:
                return None
            arrays.append(as_rows(array) if dtype.kind == "c" else array)
        return tuple(arrays)


def _converter(var: Var) -> Callable[[Any], Any] | None:
    """What turns the kernel's form of a value into Python's."""
    if var.type.dtype.kind == "c":
        return from_rows if var.is_array else complex_from_row if var.type.python else from_row
    return None if var.is_array or var.type.python else var.type.dtype.type


class _Slot(Var):
    """Stands for the input whose position is its serial number."""

    def __init__(self, position: int) -> None:
        self.serial = position
