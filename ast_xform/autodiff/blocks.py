"""A Jacobian between structures is one matrix between their numbers, cut into blocks."""

from __future__ import annotations

import operator as op
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.autodiff.structures import derivative_like, holds_rows, map_numbers, numbers
from ast_xform.core.form import Var, typed
from ast_xform.core.types import NotStaticError, numeric
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Frozen, Rows

_MOST_BLOCKS = 256


def joined(s: Specialiser, leaves: Sequence[Any]) -> Any:
    """One vector of all their elements. A single leaf stays as it is."""
    if not leaves:
        raise NotStaticError("the function of a Jacobian returns no numbers")
    if len(leaves) == 1:
        return leaves[0]
    if not any(numeric(typed(leaf)).shape for leaf in leaves):
        return s.call(np.array, tuple(leaves))
    return s.call(np.concatenate, tuple([s.call(np.ravel, leaf) for leaf in leaves]))


def parts(s: Specialiser, vector: Any, leaves: Sequence[Any]) -> list[Any]:
    """The inverse of `joined`: a piece of `vector` with the shape of each leaf."""
    if len(leaves) == 1:
        return [vector]
    return [
        s.call(_part, vector, span, s.shape(leaf)) for leaf, span in zip(leaves, _spans(s, leaves))
    ]


def arranged(s: Specialiser, matrix: Any, y: Any, x: Any) -> Any:
    """The structure of `y`, with that of `x` at each leaf, from the Jacobian of both `joined`."""
    inputs, outputs = numbers(x), numbers(y)
    if holds_rows(x) or len(inputs) * len(outputs) > _MOST_BLOCKS:
        raise NotStaticError("a Jacobian is asked for each item of a long list")
    if isinstance(y, Frozen) and isinstance(y.contents, Rows) and isinstance(x, Var) and x.is_array:
        return Frozen(list, replace(y.contents, array=matrix, kind="numpy"))
    if holds_rows(y):
        raise NotStaticError("the function of a Jacobian returns a list of unknown length")
    if len(inputs) == len(outputs) == 1:
        return map_numbers(y, lambda _: derivative_like(x, [matrix]), _refuse)
    rows, columns = _spans(s, outputs), list(_spans(s, inputs))
    matrix = s.call(np.reshape, matrix, (s.call(np.size, joined(s, outputs)), columns[-1].stop))

    def by_inputs(output: Any) -> Any:
        span = next(rows)
        found = [s.call(_block, matrix, span, c, output, leaf) for c, leaf in zip(columns, inputs)]
        return derivative_like(x, found)

    return map_numbers(y, by_inputs, _refuse)


def _refuse(leaf: Any) -> Any:
    raise NotStaticError("the function of a Jacobian returns more than numbers")


def _spans(s: Specialiser, leaves: Sequence[Any]) -> Iterator[slice]:
    stop = 0
    for leaf in leaves:
        start, stop = stop, s.call(op.add, stop, s.call(np.size, leaf))
        yield slice(start, stop)


def _part(vector: Any, span: slice, shape: tuple[int, ...]) -> Any:
    return np.reshape(vector[span], shape) if shape else vector[span.start]


def _block(matrix: Any, rows: slice, columns: slice, y: Any, x: Any) -> Any:
    return np.reshape(np.array(matrix[rows, columns], np.result_type(x)), np.shape(y) + np.shape(x))
