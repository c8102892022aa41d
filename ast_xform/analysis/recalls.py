"""Finds code that answers from stored state when a value equals a stored key.

    if np.array_equal(x, self.x):
        return self.y

Whoever stored the answer, it stands for something that moves with `x`, and its slope is not there.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from ast_xform.analysis.bisection import called
from ast_xform.analysis.memos import Memo
from ast_xform.analysis.scopes import local_names, own_nodes
from ast_xform.frontend.trees import walk

_EQUALITIES = ("array_equal", "array_equiv", "allclose", "isclose")
_CONVERSIONS = ("tuple", "list", "float", "array", "asarray")
_CONSTANTS = ("inf", "nan", "pi")


def recalls(function: Any) -> Iterator[Memo]:
    nodes = [function, *own_nodes(function.body)]
    if not (branches := [node for node in nodes if isinstance(node, (gast.If, gast.IfExp))]):
        return
    own = local_names(function)
    for branch in branches:
        for holds in (True, False):
            if not (sources := set(_matched(branch.test, holds, own))):
                continue
            side = _side(branch, holds, nodes)
            if not any(getattr(node, "id", None) in sources for node in walk(side)):
                reads = [read for value in _values(side) for read in _stored_in(value, own)]
                if reads:
                    yield Memo(None, reads, tuple(sorted(sources)))


def _matched(test: Any, holds: bool, own: set[str]) -> Iterator[str]:
    """The variables that equal something stored, if the test has that outcome."""
    operands = []
    if isinstance(test, gast.UnaryOp) and isinstance(test.op, gast.Not):
        yield from _matched(test.operand, not holds, own)
    elif isinstance(test, gast.BoolOp) and isinstance(test.op, gast.And) == holds:
        yield from (name for part in test.values for name in _matched(part, holds, own))
    elif isinstance(test, gast.Call) and called(test) == ("all" if holds else "any"):
        yield from _matched((test.args or [getattr(test.func, "value", None)])[0], holds, own)
    elif isinstance(test, gast.Call) and holds and called(test) in _EQUALITIES:
        operands = test.args[:2]
    elif isinstance(test, gast.Compare) and type(test.ops[0]) is (gast.Eq if holds else gast.NotEq):
        operands = [test.left, test.comparators[0]]
    for value, key in zip(operands, operands[::-1]):
        if _is_stored(key, own) and not _is_stored(value, own):
            yield from _variables(value)


def _variables(node: Any) -> Iterator[str]:
    if isinstance(node, gast.Name):
        yield node.id
    elif isinstance(node, gast.Subscript):
        yield from _variables(node.value)
    elif isinstance(node, gast.Call) and called(node) in _CONVERSIONS and node.args:
        yield from _variables(node.args[0])
    else:
        yield from (name for part in getattr(node, "elts", ()) for name in _variables(part))


def _is_stored(node: Any, own: set[str]) -> bool:
    if isinstance(node, gast.Subscript):
        return isinstance(getattr(node.slice, "value", None), str) or _is_stored(node.value, own)
    if isinstance(node, gast.Attribute):
        return node.attr not in _CONSTANTS
    return isinstance(node, gast.Name) and node.id not in own


def _side(branch: Any, holds: bool, nodes: list[Any]) -> list[Any]:
    """What runs only if the test has that outcome."""
    side = branch.body if holds else branch.orelse
    if isinstance(branch, gast.IfExp):
        return [gast.Return(side)]
    if not side and isinstance(branch.body[-1], gast.Return):
        for block in (getattr(node, field, None) for node in nodes for field in ("body", "orelse")):
            if isinstance(block, list) and branch in block:
                return block[block.index(branch) + 1 :]
    return side


def _values(side: list[Any]) -> list[Any]:
    return [stmt.value for stmt in side if isinstance(stmt, (gast.Return, gast.Assign))]


def _stored_in(node: Any, own: set[str]) -> Iterator[Any]:
    if _is_stored(node, own):
        yield node
    elif isinstance(node, gast.Call):
        holder = getattr(node.func, "value", None)
        for part in (*node.args, *[holder] * isinstance(holder, (gast.Attribute, gast.Subscript))):
            yield from _stored_in(part, own)
    elif isinstance(node, (gast.Tuple, gast.BinOp, gast.UnaryOp)):
        for part in gast.iter_child_nodes(node):
            yield from _stored_in(part, own)
