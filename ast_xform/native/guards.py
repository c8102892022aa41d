"""Machine code in place of the guards and the conversions that are slowest in Python."""

from __future__ import annotations

from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Block
from ast_xform.frontend.quoting import constant, quote, quote_expr
from ast_xform.frontend.trees import walk
from ast_xform.native.machine import checks
from ast_xform.specialise.policy import MISS


def quick_guards(guards: Block) -> Block:
    """The same tests. One call stands for all that `Reader` has put as facts about arrays."""
    guards = [_list_guard(*guard.items) if hasattr(guard, "items") else guard for guard in guards]
    places = [k for k, guard in enumerate(guards) if hasattr(guard, "fact")]
    if not places:
        return guards
    arrays = {held: k for k, held in enumerate(dict.fromkeys(guards[k].fact[1] for k in places))}
    facts: list[tuple[Any, ...]] = [("array", position) for position in arrays.values()]
    for kind, *operands in (guards[k].fact for k in places):
        if kind != "array":
            facts.append((kind, *[arrays.get(operand, operand) for operand in operands]))
    call = _guard("has_layouts", checks.array_check(facts), list(arrays))
    kept: Block = []
    read: set[str] = set()
    for guard in reversed([*guards[: places[-1]], call, *guards[places[-1] + 1 :]]):
        names = {node.id for node in walk([guard]) if type(node) is gast.Name}
        is_unread = hasattr(guard, "serves_facts") and read.isdisjoint(names - set(arrays))
        if not (hasattr(guard, "fact") or is_unread):
            kept.append(guard)
            read |= names
    return kept[::-1]


def _list_guard(held: str, layout: Any, least: int) -> Any:
    return _guard("has_items", checks.list_check(), [held, constant(layout), least])


def _guard(label: str, function: Any, operands: list[Any]) -> Any:
    check = constant(function)
    check.label = label
    parts = {"check": check, "operands": operands, "miss": constant(MISS)}
    return quote("if not check(operands): return miss", **parts)[0]


def quick_input(path: Any) -> Any:
    """The expression for an input, which may be an array made of a long list's numbers."""
    if not hasattr(path, "column"):
        return path
    items, position, kind = path.column
    fill = constant(checks.column_filler(np.dtype(kind).kind == "f"))
    fill.label = "filled"
    parts = {"fill": fill, "empty": np.empty, "len": len, "kind": constant(kind), "k": position}
    return quote_expr("fill(empty(len(items), kind), items, k)", items=items, **parts)
