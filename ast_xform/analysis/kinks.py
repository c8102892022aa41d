"""Finding the squares that `runtime/kinks` may take another way."""

from __future__ import annotations

from typing import Any

import gast

_NAMES = frozenset({"abs", "absolute", "fabs", "hypot", "norm", "std"})


def squares_a_size(node: Any) -> bool:
    """Whether a binary operation is spelled like one. Only running it tells for sure."""
    is_square = isinstance(node.op, gast.Pow) and getattr(node.right, "value", None) == 2
    if not (is_square and isinstance(node.left, gast.Call)):
        return False
    return getattr(node.left.func, "id", getattr(node.left.func, "attr", None)) in _NAMES
