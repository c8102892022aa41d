"""Primitives for the classes of a list's items. Native code resolves them before all else.

A tag is a position in `CLASSES`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core.records import result
from ast_xform.core.types import BOOL, INT, Scalar, Type
from ast_xform.runtime.results import CLASSES


def class_of(value: Any, dtype: np.dtype[Any]) -> int:
    """The tag of a number that is to be held in that dtype."""
    return CLASSES.index(type(value))


def of_class(value: Any, tag: int, classes: tuple[type, ...]) -> Any:
    return CLASSES[tag](value)


def may_be_narrow(dtype: np.dtype[Any], classes: tuple[type, ...], counts_zero: bool) -> bool:
    """Whether an item of these classes may have another dtype, with or without zeros."""
    return any(np.dtype(cls) != dtype for cls in classes)


def _always(*operands: Any) -> bool:
    return True


@result(class_of, constant=True, safe=_always)
def _tag_type(value: Any, dtype: Any) -> Type:
    return INT


@result(of_class, safe=_always)
def _item_type(value: Any, tag: Any, classes: Any) -> Type:
    return Scalar(value.dtype, python=None)


@result(may_be_narrow, constant=True, safe=_always)
def _flag_type(dtype: Any, classes: Any, counts_zero: Any) -> Type:
    return BOOL
