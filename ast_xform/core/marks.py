"""Primitives for measuring the tape and cutting it back. Only native code has them."""

from __future__ import annotations

import sys
from typing import Any

from ast_xform.core.records import result
from ast_xform.core.types import INT, Type


def tape_bytes(tape: list[Any]) -> int:
    """A count that grows by the size of whatever is pushed."""
    return sum(map(sys.getsizeof, tape))


def tape_length(tape: list[Any]) -> int:
    return len(tape)


def tape_mark(tape: list[Any]) -> int:
    """How much of the memory for saved arrays is taken."""
    return 0


def cut_tape(tape: list[Any], length: int, mark: int, *spared: Any) -> None:
    """Forget all that was pushed since that length and that mark. `spared` is computed first."""
    del tape[length:]


@result(tape_bytes, tape_length, tape_mark, effect=True, constant=True)
def _measure_type(tape: Any) -> Type:
    return INT


@result(cut_tape, effect=True, constant=True)
def _cut_type(tape: Any, length: Any, mark: Any, *spared: Any) -> None:
    return None
