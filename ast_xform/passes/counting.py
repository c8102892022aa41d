"""Spelling out the counting that a `for` loop does."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import Any

import gast

from ast_xform.core.form import (
    Block,
    Program,
    Stmt,
    Var,
    is_exit,
    make_call,
    make_copy,
    make_if,
    make_while,
)
from ast_xform.core.intrinsics import select, throw
from ast_xform.core.types import BOOL, INT, Type
from ast_xform.passes.base import Pass


class CountInWhile(Pass):
    """Make a `while` loop of each `for` loop that `picks` holds for.

    for i in range(a, b):             place = a
        ...                           while place < b:
        if done: break                    i = place; ...; place = place + 1, and go on unless done
    """

    def __init__(self, program: Program, picks: Callable[[Stmt], bool]) -> None:
        super().__init__(program)
        self.picks = picks

    def compound(self, stmt: Stmt) -> Block:
        (loop,) = super().compound(stmt)
        if not (isinstance(stmt, gast.For) and self.picks(stmt)):
            return [loop]
        block: Block = []
        origin, (start, stop, step, backwards) = loop.origin, loop.span

        def emit(type_: Type, fn: Any, *args: Any) -> Any:
            if not any(isinstance(arg, Var) for arg in args):
                return fn(*args)
            block.append(make_call(fn, args, var := Var(type_), origin))
            return var

        def is_inside(place: Any) -> Any:
            if isinstance(step, int):
                return emit(BOOL, op.lt if step > 0 else op.gt, place, stop)
            sides = [emit(BOOL, compare, place, stop) for compare in (op.lt, op.gt)]
            return emit(BOOL, select, emit(BOOL, op.gt, step, 0), *sides)

        if isinstance(step, Var):
            refusal = make_call(throw, (ValueError, "range() arg 3 must not be zero"), None, origin)
            block.append(make_if(emit(BOOL, op.eq, step, 0), [refusal], [], origin))
        if backwards:
            last = stop
            if step != 1:  # the first position past the end
                count = emit(INT, op.floordiv, emit(INT, op.sub, start, stop), step)
                last = emit(INT, op.sub, start, emit(INT, op.mul, count, step))
            start, stop = emit(INT, op.sub, last, step), emit(INT, op.sub, start, step)
            step = emit(INT, op.neg, step)
        place, going = Var(INT, loop.target.var.label), Var(BOOL, "going")
        block += [make_copy(place, start, origin), make_copy(going, is_inside(start), origin)]
        entry = block
        block = [make_copy(loop.target.var, place, origin)]
        block += [inner for inner in loop.body if not is_exit(inner)]
        flag = is_inside(after := emit(INT, op.add, place, step))
        for exit_ in filter(is_exit, loop.body):
            flag = emit(BOOL, op.and_, flag, emit(BOOL, op.not_, exit_.test.var))
        block += [make_copy(place, after, origin), make_copy(going, flag, origin)]
        return [*entry, make_while(going, block, origin)]
