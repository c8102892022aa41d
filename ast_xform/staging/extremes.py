"""`min` and `max` of traced values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ast_xform.staging.arithmetic import truth
from ast_xform.staging.joining import Join, filled
from ast_xform.staging.purity import vouched
from ast_xform.staging.session import now, running
from ast_xform.staging.values import holds_traced, lift, read


def extreme(plain: Any, /, *args: Any, key: Any = None, **default: Any) -> Any:
    """`min` or `max`: the first of the best items, so NaNs and ties go as they do in Python."""
    items = vouched(list(args[0]) if len(args) == 1 else args)
    if not holds_traced(items) and key is None:
        return plain(items, **default)
    ranks = items if key is None else list(map(key, items))
    if not holds_traced(ranks):
        return (
            items[plain(range(len(items)), key=ranks.__getitem__)]
            if items
            else plain((), **default)
        )
    best = ranks[0], items[0]
    for candidate in zip(ranks[1:], items[1:]):
        better = truth((operator.lt if plain is min else operator.gt)(candidate[0], best[0]))
        best = _selected(better, candidate, best)
    return best[1]


def _selected(test: Any, if_true: Any, if_false: Any) -> Any:
    """One of two values that both exist already."""

    if type(test) is bool:
        return if_true if test else if_false
    session, join = running.session, Join(now(), "which is the least or greatest")
    template = join.template("this expression", [if_true, if_false])
    arrays = [
        session.call(np.where, read(test), *(lift(s, slot.spec.dtype, True) for s in slot.sources))
        for slot in join.slots
    ]
    return filled(template, join.wrap(arrays))
