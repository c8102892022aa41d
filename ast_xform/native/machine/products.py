"""Matrix products."""

from __future__ import annotations

from numba.core import types

from . import blas
from .blas import Matrix
from .control import give, loop, require_memory, subroutine, when
from .datatypes import is_float
from .values import Operand, Value, cast, value


@subroutine
def _matmul(work: Value, m: Value, n: Value, k: Value, *rest: Value) -> Operand:
    a, b, c, accumulate = (
        Matrix(*rest[:3]),
        Matrix(*rest[3:6]),
        Matrix(*rest[6:8], value(1)),
        rest[8] != 0,
    )
    with when(k == 0):
        with when(~accumulate), loop(0, m) as i, loop(0, n) as j:
            c.at(i, j).start[0] = 0
        give(1)
    blas.multiply(work, m, n, k, a, b, c, accumulate)
    return 1


def matmul(work: Value, *operands: Value) -> None:
    """`c = a @ b`, or `c += a @ b`. `c` overlaps neither."""
    a, b, c = operands[3], operands[6], operands[9]
    if len(operands) != 12 or not (a.type == b.type == c.type and is_float(a.dtype)):
        raise TypeError("matmul takes 13 arguments, and matrices of one float dtype")
    arguments = (x if x.type == a.type else cast(x, types.int64) for x in operands)
    require_memory(_matmul(work, *arguments) != 0)
