"""What a person would leave out of an exported function."""

from __future__ import annotations

import operator as op
from collections import Counter
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.core.form import Block, Op, Program, Stmt, ops
from ast_xform.frontend.naming import Names
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.trees import walk
from ast_xform.passes.base import Pass
from ast_xform.passes.dead_code import DropDeadCode


def _is_idle(source: Op) -> bool:
    """Whether it could at worst overflow, which does not concern a derivative that ignores it."""
    if source.fn is np.concatenate:
        return len(source.target.type.shape) == 1
    return source.fn is op.pow and type(source.args[1]) is int and source.args[1] > 0


class _DropIdleChecks(Pass):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.flow = DefUse(program)

    def operation(self, stmt: Stmt) -> Block:
        is_read = any(self.flow.uses[var] or var in self.flow.outputs for var in stmt.op.targets)
        return [stmt] if is_read or not _is_idle(stmt.op) else []


def without_idle_checks(program: Program) -> Program:
    while True:
        shorter = DropDeadCode.run(_DropIdleChecks.run(program))
        if len(list(ops(shorter.body))) == len(list(ops(program.body))):
            return shorter
        program = shorter


def tidy(function: Stmt) -> None:
    """Rewrite a generated function in place."""
    nodes = list(walk(function.body))
    names = [node for node in nodes if isinstance(node, gast.Name)]
    uses = Counter(node.id for node in names)
    for block in [function.body, *(getattr(n, f, None) for n in nodes for f in ("body", "orelse"))]:
        if isinstance(block, list):
            _test_in_headers(block, uses)
    _convert_in_return(function.body)
    taken = Names([*uses, *(node.id for node in walk([function.args]) if hasattr(node, "id"))])
    blank = taken.fresh("_") if "_" in _reads(function.body) else "_"
    _blank_unread(function.body, set(), set(), blank)


def _read_from_outside(stmt: Stmt) -> set[str]:
    """What a statement may read, except for the indices that its own loops set."""
    if not isinstance(stmt, (gast.For, gast.While, gast.If, gast.With)):
        return _reads([stmt])
    found = set().union(*map(_read_from_outside, [*stmt.body, *getattr(stmt, "orelse", ())]))
    if isinstance(stmt, gast.For):
        return (found - {stmt.target.id}) | _reads([stmt.iter])
    return found | _reads(stmt.items if isinstance(stmt, gast.With) else [stmt.test])


def _reads(nodes: list[Any]) -> set[str]:
    found = set()
    for node in walk(nodes):
        if isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            found.add(node.target.id)
        elif isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Store):
            found.add(node.id)
    return found


def _assigned(stmt: Stmt) -> str | None:
    return getattr(stmt.targets[0], "id", None) if isinstance(stmt, gast.Assign) else None


def _test_in_headers(block: Block, uses: Counter[str]) -> None:
    """`going = t > 0` before a loop and at its end becomes `while t > 0`."""
    for loop in [stmt for stmt in block if isinstance(stmt, gast.While)]:
        flag = getattr(loop.test, "id", "")
        before = block[: block.index(loop)]
        first, last = _latest(flag, before), _latest(flag, loop.body)
        if uses[flag] == 3 and first and last and to_source(first) == to_source(last):
            if getattr(first, "spaced", False):
                block[block.index(first) + 1].spaced = True
            loop.test = first.value
            block.remove(first)
            loop.body.remove(last)


def _latest(flag: str, block: Block) -> Stmt | None:
    """The assignment of a flag, if only numbers that it does not read are set after it."""
    changed: set[str] = set()
    for stmt in reversed(block):
        if _assigned(stmt) == flag:
            pops = any(getattr(node, "attr", None) == "pop" for node in walk([stmt]))
            return None if pops or changed & _reads([stmt.value]) else stmt
        step = getattr(stmt.target, "id", "") if isinstance(stmt, gast.AugAssign) else ""
        target = step if step.startswith("trips") else _assigned(stmt)
        if not (target and isinstance(stmt.value, gast.Constant)):
            return None
        changed.add(target)
    return None


def _convert_in_return(block: Block) -> None:
    """`result = float(dx)` and `return result` become `return float(dx)`."""
    *before, returned = block
    holder = before[-1].body if before and isinstance(before[-1], gast.With) else before
    while len(holder) > 1 and (target := _assigned(last := holder[-1])):
        call = last.value
        is_conversion = isinstance(call, gast.Call) and getattr(call.func, "value", None) is float
        places = [node for node in walk([returned]) if getattr(node, "id", None) == target]
        if not (is_conversion and isinstance(call.args[0], gast.Name) and len(places) == 1):
            break
        _Replace(places[0], holder.pop().value).visit(returned)
    if before and (target := _assigned(before[-1])) and getattr(returned.value, "id", "") == target:
        returned.value = before.pop().value
    block[:] = [*before, returned]


class _Replace(gast.NodeTransformer):
    def __init__(self, old: Any, new: Any) -> None:
        self.old, self.new = old, new

    def visit_Name(self, node: Any) -> Any:
        return self.new if node is self.old else node


def _blank_unread(block: Block, live: set[str], escaping: set[str], blank: str) -> set[str]:
    """Rename each target that is not read afterwards, and give the names that the block reads.

    A `break` or an exception leads to code that reads `escaping`.
    """
    for stmt in reversed(block):
        live = live | escaping
        if isinstance(stmt, gast.If):
            sides = [
                _blank_unread(side, live, escaping, blank) for side in (stmt.body, stmt.orelse)
            ]
            live = _reads([stmt.test]).union(*sides)
        elif isinstance(stmt, gast.With):
            live = _blank_unread(stmt.body, live, escaping, blank)
        elif isinstance(stmt, (gast.For, gast.While)):
            after, live = live, live | _read_from_outside(stmt)
            inside = _blank_unread(stmt.body, live, after, blank)
            if isinstance(stmt, gast.For) and stmt.target.id not in inside | after:
                stmt.target.id = blank
        elif isinstance(stmt, gast.Assign):
            targets = getattr(stmt.targets[0], "elts", stmt.targets)
            names = [target for target in targets if isinstance(target, gast.Name)]
            kept = live - {target.id for target in names}
            for target in names:
                target.id = target.id if target.id in live else blank
            is_check = _assigned(stmt) == blank and not hasattr(stmt, "comment")
            if is_check and ".pop(" not in to_source(stmt):
                stmt.comment = "Not needed, but it raises where the function would."
            live = kept | _reads([stmt])
        else:
            live |= _reads([stmt])
    return live
