"""Write out short loops whose steps are known."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

import gast

from ast_xform.analysis.scopes import FUNCTIONS
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import constant, quote
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import Fact
from ast_xform.optimise.folding import is_printable
from ast_xform.optimise.syntax import LOOPS, Node, blocks, holds, size
from ast_xform.optimise.values import Values, def_use

_MOST_COPIES, _LARGEST_UNROLLED = 8, 160  # iterations, and nodes in all
_SEQUENCES = frozenset({range, tuple, list, str})


class UnrollLoops(Pass):
    """Write out a short loop over constants, or a `while` that counts between constants.

    >>> UnrollLoops.show('''
    ... def f(x):
    ...     for k in range(2):
    ...         x = x * k
    ... ''')
    def f(x):
        k = 0
        x = x * k
        k = 1
        x = x * k
    """

    needs = def_use, Values
    reports_changes = True

    def visit_For(self, node: Stmt) -> Any:
        source, because = self._items(node.iter)
        self.generic_visit(node)
        items = list(islice(source, _MOST_COPIES + 1))
        if not (_can_repeat(node.body, len(items)) and all(map(is_printable, items))):
            return node
        self.changed(*because)
        steps = (quote("target = item", target=node.target, item=constant(item)) for item in items)
        return [stmt for step in steps for stmt in (*step, *copy_tree(node.body))] + node.orelse

    def visit_While(self, node: Stmt) -> Any:
        count, because = self._count(node)
        self.generic_visit(node)
        if not _can_repeat(node.body, count):
            return node
        self.changed(*because)
        return [stmt for _ in range(count) for stmt in copy_tree(node.body)] + node.orelse

    def _items(self, node: Node) -> tuple[Iterable[Any], list[Fact]]:
        """What a loop goes through, or nothing if that is not known; and the facts that say so."""
        wrapper, parts = None, [node]
        if isinstance(node, gast.Call) and not node.keywords:
            callee = self.values[node.func]
            takes_them = callee.value is zip or len(node.args) == 1
            if (
                takes_them
                and not callee.effect
                and any(callee.value is fn for fn in (enumerate, zip, reversed))
            ):
                wrapper, parts = callee, node.args
        facts = [self.values[part] for part in parts]
        if not all(fact.is_constant and fact.within(_SEQUENCES) for fact in facts):
            return (), []
        if wrapper is None:
            return facts[0].value, facts
        return wrapper.value(*(fact.value for fact in facts)), [wrapper, *facts]

    def _count(self, loop: Stmt) -> tuple[int, list[Fact]]:
        """The steps of `while k < limit: ...; k += step`, or 0; and the facts that say so."""
        flow, values, test, body = self.def_use, self.values, loop.test, loop.body
        version = flow.version.get(getattr(test, "left", None))
        if not (isinstance(test, gast.Compare) and version and version.stmt is loop):
            return 0, []
        sources = [source for _, source in version.merges or ()]
        updates = {source.stmt for source in sources if source.stmt in body}
        entering = {source for source in sources if source.stmt not in updates}
        match [*updates, *entering, *test.ops]:
            case [gast.AugAssign(op=gast.Add() | gast.Sub()) as update, first, compare]:
                is_only_update = flow.version.get(update.target) is version
            case _:
                return 0, []
        if not (is_only_update and first in values.versions and type(compare) in OPERATORS):
            return 0, []
        facts = [values.versions[first], values[test.comparators[0]], values[update.value]]
        if isinstance(compare, gast.Is | gast.IsNot) or not all(
            fact.is_constant and fact.within({int}) for fact in facts
        ):
            return 0, []
        counter, limit, step = (fact.value for fact in facts)
        for count in range(_MOST_COPIES + 1):
            if not OPERATORS[type(compare)](counter, limit):
                return count, facts
            counter = OPERATORS[type(update.op)](counter, step)
        return 0, []


def _can_repeat(body: Block, count: int) -> bool:
    limit = _LARGEST_UNROLLED
    if not 0 < count <= _MOST_COPIES or size(body, limit) * count > limit:
        return False
    return not (_jumps(body) or holds(body, (*FUNCTIONS, gast.Global, gast.Nonlocal)))


def _jumps(block: Block) -> bool:
    """Whether a loop's body breaks out of it, or continues it."""
    return any(
        isinstance(stmt, gast.Break | gast.Continue)
        or any(map(_jumps, blocks(stmt)[isinstance(stmt, LOOPS) :]))
        for stmt in block
    )
