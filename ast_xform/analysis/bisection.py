"""Finds searches by bisection.

Their answer moves with the inputs only through the branches that they take, so the derivative of
their arithmetic is not that of the root.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from ast_xform.frontend.trees import walk


def halvings(tree: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Each assignment that halves such a loop's interval, and the names that the loop reads."""
    for loop in walk([tree]):
        if not isinstance(loop, (gast.While, gast.For)):
            continue
        nodes = list(walk([loop]))
        stores = [node for node in nodes if isinstance(node, (gast.Assign, gast.AugAssign))]
        for store in stores:
            if _is_midpoint(store, stores) or _is_signed_step(store, stores):
                yield store, tuple(sorted(_names(loop)))


def _names(tree: Any) -> set[str]:
    return {node.id for node in walk([tree]) if isinstance(node, gast.Name)}


def _targets(store: Any) -> set[str]:
    targets = store.targets if isinstance(store, gast.Assign) else [store.target]
    return {name for target in targets for name in _names(target)}


def _halves(operator: Any, operand: Any) -> bool:
    half = {gast.Div: 2, gast.Mult: 0.5}.get(type(operator))
    return half is not None and isinstance(operand, gast.Constant) and operand.value == half


def _halved(node: Any) -> Any:
    """`x` in `x / 2`, `x * 0.5` or `0.5 * x`."""
    if not isinstance(node, gast.BinOp):
        return None
    if _halves(node.op, node.right):
        return node.left
    return node.right if isinstance(node.op, gast.Mult) and _halves(node.op, node.left) else None


def _is_midpoint(store: Any, stores: list[Any]) -> bool:
    """`m = (a + b) / 2` or `m = a + (b - a) / 2`, where nothing else gives `m`, nor either end."""
    value = store.value
    if isinstance(value, gast.BinOp) and isinstance(value.op, gast.Add):
        value = value.right
    span = _halved(value)
    if not (isinstance(span, gast.BinOp) and isinstance(span.op, (gast.Add, gast.Sub))):
        return False
    ends, middle = _names(store.value), _targets(store)
    if len(ends) != 2 or len(middle) != 1 or middle <= ends or isinstance(store, gast.AugAssign):
        return False
    for other in stores:
        if _targets(other) & middle and gast.dump(other) != gast.dump(store):
            return False
    moves = [[other for other in stores if end in _targets(other)] for end in ends]
    return all(found and all(_selects(move.value, middle) for move in found) for found in moves)


def _selects(value: Any, names: set[str]) -> bool:
    """Whether an expression can give one of these variables as it is."""
    if isinstance(value, gast.Name):
        return value.id in names
    parts = getattr(value, "elts", [])
    if isinstance(value, gast.IfExp):
        parts = [value.body, value.orelse]
    elif isinstance(value, gast.Call) and _called(value) == "where":
        parts = value.args[1:]
    return any(_selects(part, names) for part in parts)


def _is_signed_step(store: Any, stores: list[Any]) -> bool:
    """`d /= 2`, where `d` is added or subtracted as a test decides."""
    step = _targets(store)
    if isinstance(store, gast.AugAssign):
        shrinks = _halves(store.op, store.value)
    else:
        shrinks = getattr(_halved(store.value), "id", None) in step
    if not shrinks:
        return False
    updates = [other for other in stores if isinstance(other, gast.AugAssign)]
    directions = {type(u.op) for u in updates if getattr(u.value, "id", None) in step}
    signs = {name for other in stores if _is_sign(other.value) for name in _targets(other)}
    products = [u.value for u in updates if isinstance(getattr(u.value, "op", None), gast.Mult)]
    return directions >= {gast.Add, gast.Sub} or any(
        getattr(a, "id", None) in step and (_is_sign(b) or getattr(b, "id", None) in signs)
        for product in products
        for a, b in ((product.left, product.right), (product.right, product.left))
    )


def _is_sign(node: Any) -> bool:
    return isinstance(node, gast.Call) and _called(node) in ("sign", "copysign")


def _called(call: Any) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")
