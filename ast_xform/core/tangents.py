"""Primitives for carrying several tangents at once, in the lanes of one vector register.

Such a value has the type of a float and goes through the same arithmetic, in native code only.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import elementwise, linear, result
from ast_xform.core.types import Scalar, Type

TANGENTS = Scalar(np.dtype(np.float64))
_MOST_LANES = 8


def _always(*operands: Any) -> bool:
    return True


def direction(lane: int) -> Any:
    """One in a lane, and zero in the others."""
    return np.eye(_MOST_LANES)[lane]


def component(tangents: Any, lane: int) -> Any:
    return np.broadcast_to(tangents, _MOST_LANES)[lane]


def finite(tangents: Any) -> Any:
    """Forward and reverse mode may disagree on infinities, so a kernel gives up at one."""
    return np.asarray_chkfinite(tangents)


def bundle(sources: Any) -> Any:
    """Stands for some numbers. Its derivative has a lane for each."""
    return 0.0


def linked(value: Any, slopes: Any, bundled: Any) -> Any:
    """`value`, whose derivative by each of the bundled numbers is in a lane of `slopes`.

    `bundled` may also be one ordinary number, with one slope.
    """
    return value


def _tangents_type(*operands: Any) -> Type:
    return TANGENTS


result(direction, component, finite, constant=True, safe=_always)(_tangents_type)
result(bundle, safe=_always, selects=True)(_tangents_type)


@linear(bundle)
def _bundle(dy: Any, sources: Any) -> Any:
    checked = finite(dy)
    return tuple([component(checked, lane) for lane in range(len(sources))])


@elementwise(linked)
def _linked(y: Any, value: Any, slopes: Any, bundled: Any) -> Any:
    return 1.0, None, slopes
