"""A second form for a loop that is unsupported only now and then, as when it reports progress.

    for i in range(n):               start, stop = 0, n
        s += x[i]                    while True:
        if i % 100 == 0:                 paused = 0
            print(s)         ->          for i in range(start, stop):  # this can be native
        s *= 0.5                             s += x[i]
                                             if i % 100 == 0: paused = 1; break
                                             s *= 0.5
                                         if not paused: break
                                         start = i + 1
                                         print(s)
                                         s *= 0.5

Both go in the tree, as `if True: first else: second`. So a region that holds the pair compiles the
first, and the planner turns to the second when that has failed.
"""

from __future__ import annotations

import gast

from ast_xform.analysis.scopes import bound_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, quote
from ast_xform.frontend.trees import copy_tree, recast
from ast_xform.optimise.syntax import SUSPENSIONS, blocks, holds, nodes_under, placed
from ast_xform.splitting.borrowing import added_to
from ast_xform.splitting.flow import read_names, statements
from ast_xform.splitting.outlining import replace_statements
from ast_xform.splitting.ranking import Rank, Ranking

_MOST_PAUSES = 3


def is_pair(stmt: Stmt) -> bool:
    return getattr(stmt, "is_pair", False)


def is_repeat(stmt: Stmt) -> bool:
    """Whether the user did not write it, or it is a second copy."""
    return getattr(stmt, "is_repeat", False)


def add_second_forms(block: Block, ranking: Ranking, names: Names) -> None:
    def paired(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, (gast.For, gast.While)):
            return None
        for inner in blocks(stmt):
            add_second_forms(inner, ranking, names)
        if not stmt.orelse or ranking.expressions(stmt.orelse).rank <= Rank.HEAVY:
            return with_pauses(stmt)
        # An `else` clause that is unsupported comes after the loop, so as not to hold it back.
        flag = {"ended": names.fresh("ended")}
        start, end, after = quote("ended = False\nended = True\nif ended: pass", **flag)
        after.body, stmt.orelse = stmt.orelse, _made([end], stmt)
        return [*_made([start], stmt), *with_pauses(stmt), *_made([after], stmt)]

    def with_pauses(stmt: Stmt) -> Block:
        if not (_can_resume(stmt, ranking) and (pauses := _pauses(stmt, ranking))):
            return [stmt]
        second = _second_form(copy_tree(stmt), pauses, names)
        (pair,) = _made([gast.If(constant(True), _repeated([stmt]), second)], stmt)
        pair.is_pair = True
        return [pair]

    replace_statements(block, paired)


def _can_resume(loop: Stmt, ranking: Ranking) -> bool:
    if holds(loop.orelse, (gast.Break, gast.Continue)) or holds(
        [loop], (gast.Global, gast.Nonlocal)
    ):
        return False
    match loop:
        case gast.For(target=gast.Name(id=index), iter=gast.Call(func=callee, args=args)):
            is_own = index in ranking.variables - bound_names(loop.body)
            is_even = not holds(args, gast.Starred) and (len(args) < 3 or _step(args) != 0)
            return ranking.resolved(callee) is range and is_own and is_even
    return isinstance(loop, gast.While)


def _step(args: Block) -> int:
    """The step of a range, or zero if it is not a literal."""
    match args[2:]:
        case [gast.Constant(value=int(step))]:
            return step
        case [gast.UnaryOp(op=gast.USub(), operand=gast.Constant(value=int(step)))]:
            return -step
    return 0 if args[2:] else 1


def _pauses(loop: Stmt, ranking: Ranking) -> list[int]:
    """The positions of the branches to leave to Python, if all the rest may be native."""

    def doubt(roots: Block) -> Rank:
        if holds(roots, SUSPENSIONS):
            return Rank.DOUBTFUL
        rank = min(ranking.expressions(roots).rank, Rank.DOUBTFUL)
        return max(rank, Rank.HEAVY) if any(map(added_to, nodes_under(roots))) else rank

    changing = bound_names([loop])
    branches = {
        k: doubt(stmt.body)
        for k, stmt in enumerate(loop.body)
        if isinstance(stmt, gast.If) and read_names([stmt.test]) & changing
    }
    worst = max([Rank.HEAVY, *branches.values()])
    found = [k for k, rank in branches.items() if rank is worst]
    rest = [stmt for k, stmt in enumerate(loop.body) if k not in found]
    rest += [part for k in found for part in (loop.body[k].test, *loop.body[k].orelse)]
    return found if len(found) <= _MOST_PAUSES and doubt(rest) <= Rank.HEAVY else []


def _made(block: Block, model: Stmt) -> Block:
    """New statements, at the place of one of the user's."""
    for stmt in statements(block):
        if not hasattr(stmt, "origin"):
            gast.copy_location(stmt, model).is_repeat = True
    return placed(block, model)


def _repeated(block: Block) -> Block:
    for stmt in statements(block):
        stmt.is_repeat = True
    return block


def _second_form(loop: Stmt, pauses: list[int], names: Names) -> Block:
    parts = {hint: names.fresh(hint) for hint in ("paused", "span", "start", "stop")}
    body, loop.body, rests = loop.body, loop.body.copy(), []
    for number, k in enumerate(pauses, 1):
        loop.body[k] = branch = recast(body[k], gast.If)
        branch.body = _made(quote("paused = number; break", number=number, **parts), branch)
        (rest,) = quote("if paused == number: pass", number=number, **parts)
        rest.body = [*body[k].body, *_repeated(copy_tree(body[k + 1 :]))]
        rests.append(rest)
    before, resuming = [], []
    if isinstance(loop, gast.For):
        step = _step(loop.iter.args)
        before = quote("span = it; start, stop = span.start, span.stop", it=loop.iter, **parts)
        resuming = quote("start = i + step", i=loop.target.id, step=step, **parts)
        (bounds,) = quote("range(start, stop, step)", range=loop.iter.func, step=step, **parts)
        loop.iter = placed(bounds.value, loop.iter)
    (outer,) = quote("while True:\n paused = 0\n pass\n if not paused: break", **parts)
    outer.body[1] = loop
    outer.body += [*resuming, *(rests if rests[1:] else rests[0].body)]
    return _made([*before, outer], loop)
