"""`cmath`, which keeps its own values and exceptions, and takes NumPy's derivatives."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from ast_xform.core.records import definition
from ast_xform.dispatch.solvers import unfollowed, variation


def _like(fn: Any, formula: Any) -> None:
    @definition(fn)
    def scalar(*args: Any) -> Any:
        value = unfollowed(fn, *args)
        return type(value)(value + variation(formula(*map(complex, args))))


for _name in "exp sqrt log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split():  # noqa: SIM905
    _like(getattr(cmath, _name), getattr(np, _name))
_like(cmath.log, lambda z, base=math.e: np.log(z) / np.log(base))
_like(cmath.phase, np.angle)
_like(cmath.rect, lambda r, phi: r * np.exp(1j * phi))


@definition(cmath.polar)
def _polar(z: Any, /) -> Any:
    return abs(complex(z)), cmath.phase(z)
