"""Reshape long ladders of `elif`, which nest as deep as they are long."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.quoting import quote
from ast_xform.frontend.trees import walk

_LONGEST, _LONGEST_OF_OPTIONS = 16, 128


def flatten_ladders(function: Any, fresh: Callable[[str], str], folds: bool = False) -> None:
    """In place, find which test of a long ladder holds, and then reach its block by halving.

    if a:                    rung = 2
        A                    if rung == 2 and a: rung = 0
    elif b:         ->       if rung == 2 and b: rung = 1
        B                    if rung < 1: A
    else:                    elif rung < 2: B
        C                    else: C

    A caller that `folds` tests of options keeps ladders of them, which hide most of their blocks.
    """
    for holder in walk([function]):  # which looks inside each node after it has changed
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(holder, field, None), list):
                block[:] = [new for stmt in block for new in _flattened(stmt, fresh, folds)]


def _rungs(node: Any) -> list[Stmt]:
    rungs = []
    while type(node) is gast.If:
        rungs.append(node)
        node = node.orelse[0] if len(node.orelse) == 1 else None
    return rungs


def _tests_option(test: Any) -> bool:
    """Whether it compares something with words, as `method == "exact"` does."""
    match test:
        case gast.BoolOp():
            return all(map(_tests_option, test.values))
        case gast.Compare(comparators=[other]):
            words = [getattr(item, "value", None) for item in getattr(other, "elts", [other])]
            return all(type(word) is str and len(word) > 1 for word in words)
    return False


def _flattened(first: Stmt, fresh: Callable[[str], str], folds: bool) -> Block:
    rungs = _rungs(first)
    options = sum(_tests_option(stmt.test) for stmt in rungs) if folds else 0
    if len(rungs) - min(options, _LONGEST_OF_OPTIONS) <= _LONGEST:
        return [first]
    rung, last = fresh("rung"), len(rungs)
    blocks = [*(stmt.body for stmt in rungs), rungs[-1].orelse]

    def quoted(template: str, model: Stmt, **parts: Any) -> Block:
        block = quote(template, rung=rung, **parts)
        for node in walk(block):
            node.origin = getattr(node, "origin", model.origin)
        return block

    def choice(low: int, high: int) -> Block:
        if high - low == 1:
            return blocks[low]
        middle = (low + high) // 2
        (branch,) = quoted(f"if rung < {middle}: pass", rungs[middle - 1])
        branch.body, branch.orelse = choice(low, middle), choice(middle, high)
        return [branch]

    body = quoted(f"rung = {last}", first)
    for k, stmt in enumerate(rungs):
        body += quoted(f"if rung == {last}:\n if test: rung = {k}", stmt, test=stmt.test)
    return [*body, *choice(0, last + 1)]
