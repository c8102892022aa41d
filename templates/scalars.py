"""Builtins and `math` functions that are not elementwise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import cast


@definition(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@definition(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    total = start
    for item in iterable:
        total = total * item
    return total


@definition(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return a // b, a % b


@definition(pow)
def _pow(base: Any, exp: Any) -> Any:
    return base**exp


def _scalar_type(kind: type) -> None:
    @definition(kind)
    def convert(value: Any, /) -> Any:
        return cast(np.array(value) if isinstance(value, (list, tuple)) else value, kind)


for _kind in (np.float64, np.float32, np.int64, np.int32, np.complex128, np.complex64, np.bool_):
    _scalar_type(_kind)
