"""Make one array from nested lists of traced values."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ast_xform.staging.session import running
from ast_xform.staging.values import (
    Staged,
    adopted,
    dtype_of,
    holds_traced,
    is_traced,
    lift,
    mapped,
    read,
    staged,
)


def as_array(value: Any, dtype: Any = None) -> Staged:
    """`np.array(value)`."""
    session = running.session
    if not holds_traced(value):
        return staged(np.array(mapped(read, value), dtype))
    if not isinstance(value, (list, tuple)):
        new = staged(lift(value, dtype), "array")
        new.is_packed |= adopted(value).is_packed
        return new
    items = [as_array(item) if isinstance(item, (list, tuple)) else item for item in value]
    if len({np.shape(item) for item in items}) > 1:
        raise ValueError("setting an array element with a sequence of another shape")
    dtype = dtype or np.result_type(*{dtype_of(item) for item in items})
    blocks = []
    for stack, group in itertools.groupby(items, _stack_of):
        rows: list[Any] = list(group)
        positions = stack and [row.steps[0].written for row in rows]
        if positions and positions == list(range(stack.contents.shape[0])):
            blocks.append(lift(stack.contents, dtype))
        else:
            blocks.append(session.call(np.stack, [lift(row, dtype) for row in rows]))
    new = staged(blocks[0] if len(blocks) == 1 else session.call(np.concatenate, blocks))
    new.is_packed = True
    return new


def _stack_of(item: Any) -> Any:
    """The buffer of which an item is a whole row, as the items that a staged loop appended are."""
    if type(item) is Staged and len(item.steps) == 1 and is_traced(item.buffer.contents):
        return item.buffer if type(getattr(item.steps[0], "written", None)) is int else None
    return None
