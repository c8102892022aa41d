"""Letting the members of a batch recurse together, so that they can share one stack.

All of them make each call that any of them makes, and a flag says which are really there:

    if small:                     there, rest = there and small, there and not small
        y = a                     if there: y = a
    else:                         there = rest
        y = f(b)                  if greatest(there): y = f(b)

The work is then the union of their call trees, a vector at a time.
"""

from __future__ import annotations

import itertools
import operator as op
from collections.abc import Callable
from typing import Any

import gast

from ast_xform.core.form import COPY, Block, Stmt, Var, make_call, make_copy, make_if, make_while
from ast_xform.core.intrinsics import greatest
from ast_xform.core.types import BOOL, Scalar, Type


class Lockstep:
    """`there` must hold at the start. `calls` picks the statements that hold a recursive call."""

    def __init__(self, calls: Callable[[Stmt], bool], blank: Callable[[Type], Any]) -> None:
        self.calls, self.blank, self.there = calls, blank, Var(BOOL, "there")

    def block(self, stmts: Block) -> Block:
        block: Block = []
        for has_call, group in itertools.groupby(stmts, self.calls):
            run = list(group)
            if not has_call:
                block += self._guarded(run)
                continue
            for stmt in run:
                block += [stmt] if stmt.op else self._compound(stmt)
        return block

    def _guarded(self, run: Block) -> Block:
        """What the run computes starts blank, so that no call has to save its older value."""
        made = [stmt.op for stmt in run if stmt.op and stmt.op.record is not COPY]
        numbers = [var for use in made for var in use.targets if isinstance(var.type, Scalar)]
        origin = run[0].origin
        blanks = [make_copy(var, self.blank(var.type), origin) for var in numbers]
        return [*blanks, make_if(self.there, run, [], origin)]

    def _compound(self, stmt: Stmt) -> Block:
        if isinstance(stmt, gast.With):
            return self.block(stmt.body)
        there, test, origin = self.there, stmt.test.var, stmt.origin

        def flag(block: Block, fn: Any, *args: Any) -> Var:
            block.append(make_call(fn, args, var := Var(BOOL), origin))
            return var

        def enter(block: Block, members: Var) -> Var:
            block.append(make_copy(there, members, origin))
            return flag(block, greatest, members)

        block = [make_copy(outer := Var(BOOL), there, origin)]
        taking = flag(block, op.and_, outer, flag(block, op.truth, test))
        if isinstance(stmt, gast.While):
            going, body = Var(BOOL, "going"), self.block(stmt.body)
            staying = flag(body, op.and_, there, flag(body, op.truth, test))
            body.append(make_copy(going, enter(body, staying), origin))
            block.append(make_copy(going, enter(block, taking), origin))
            block.append(make_while(going, body, origin))
        else:
            others = flag(block, op.xor, outer, taking)
            for members, side in ((taking, stmt.body), (others, stmt.orelse)):
                is_taken = enter(block, members)
                block.append(make_if(is_taken, self.block(side), [], origin))
        return [*block, make_copy(there, outer, origin)]
