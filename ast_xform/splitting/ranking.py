"""Guesses, from the text alone, at what can be native and at what is worth it.

A wrong guess costs only time: the specialiser judges each region on its real values.
"""

from __future__ import annotations

import builtins
import inspect
import types
from collections.abc import Callable, Iterator
from enum import Enum, IntEnum
from typing import Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, header
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.optimise.syntax import (
    LOOPS,
    SUSPENSIONS,
    Node,
    blocks,
    children,
    is_docstring,
    nodes_under,
    substituted,
)
from ast_xform.splitting.borrowing import added_to
from ast_xform.splitting.flow import escaping_jumps, read_names

_UNRESOLVED = object()
_OPERATIONS = (gast.BinOp, gast.UnaryOp, gast.Compare, gast.Call, gast.Subscript, gast.AugAssign)
_DECLARATIONS = (gast.Global, gast.Nonlocal, gast.Delete, gast.ClassDef, gast.AsyncFunctionDef)
_DEFINITIONS = (gast.FunctionDef, gast.Import, gast.ImportFrom)
_ARITHMETIC = (gast.Add, gast.Sub, gast.Mult, gast.FloorDiv)


class Callee(Enum):
    """What is known of a function. Each value is the rank of a call of it."""

    KNOWN = 0
    USERS = 1
    FOREIGN = 2  # a library's Python, which the specialiser may be able to inline
    UNKNOWN = 3


class Rank(IntEnum):
    """Regions are tried from the boldest down: each holds statements up to some rank."""

    PLAIN = 0  # operators and known functions
    HEAVY = 1  # a loop, or a call of the user's code
    DOUBTFUL = 2  # a method of some object, or something unsupported that may not be reached
    BARRED = 3


class Verdict(NamedTuple):
    rank: Rank
    reason: str = ""
    cause: Node = None  # the node to blame


def resolved(node: Node, fn: types.FunctionType, variables: set[str]) -> Any:
    """What a global that is not among the variables, or a member of a global module, is now."""
    match node:
        case gast.Name() if node.id not in variables and node.id not in fn.__code__.co_freevars:
            return fn.__globals__.get(node.id, getattr(builtins, node.id, _UNRESOLVED))
        case gast.Attribute() if inspect.ismodule(module := resolved(node.value, fn, variables)):
            return getattr(module, node.attr, _UNRESOLVED)
    return _UNRESOLVED


def operations(nodes: list[Node]) -> int:
    return sum(isinstance(node, _OPERATIONS) for node in nodes_under(nodes))


def has_loop(nodes: list[Node]) -> bool:
    return any(isinstance(node, (*LOOPS, *COMPREHENSIONS)) for node in nodes_under(nodes))


def _eager(roots: list[Node]) -> Iterator[Node]:
    """The nodes outside of inner functions, in order of the source."""
    for node in roots:
        yield node
        if not isinstance(node, (gast.Lambda, gast.FunctionDef)):
            yield from _eager(children(node))


class Ranking:
    """The verdicts on the statements of one function."""

    def __init__(
        self, fn: types.FunctionType, variables: set[str], judge: Callable[[Any], Callee]
    ) -> None:
        self.fn, self.variables, self.judge = fn, variables, judge
        self._verdicts: dict[Stmt, Verdict] = {}

    def resolved(self, node: Node) -> Any:
        return resolved(node, self.fn, self.variables)

    def call(self, node: Node) -> Verdict:
        if (callee := self.resolved(node.func)) is not _UNRESOLVED:
            if (kind := self.judge(callee)) is not Callee.UNKNOWN:
                return Verdict(Rank(kind.value))
            title = getattr(node.func, "attr", None) or node.func.id
            return Verdict(Rank.BARRED, f"{title} has no native form", node)
        if not isinstance(node.func, gast.Attribute):
            return Verdict(Rank.HEAVY)
        is_own = getattr(node.func.value, "id", "") == "self"
        is_usual = hasattr(np.ndarray, node.func.attr) or node.func.attr == "append"
        return Verdict(Rank.HEAVY if is_own else Rank.PLAIN if is_usual else Rank.DOUBTFUL)

    def may_be_users(self, call: Node) -> bool:
        if (callee := self.resolved(call.func)) is not _UNRESOLVED:
            return self.judge(callee) is Callee.USERS
        return self.call(call).rank is not Rank.PLAIN

    def expressions(self, roots: list[Node]) -> Verdict:
        """The verdict on the worst part of some expressions, or of a simple statement."""
        verdicts = [Verdict(Rank.PLAIN)]
        for node in _eager(roots):
            if isinstance(node, gast.Call):
                verdicts.append(self.call(node))
            elif isinstance(node, COMPREHENSIONS):
                verdicts.append(Verdict(Rank.HEAVY))
        return max(verdicts, key=lambda verdict: verdict.rank)

    def _contents(self, stmt: Stmt) -> Verdict:
        """The verdict on a statement with all that it holds, wherever it stands."""
        if stmt not in self._verdicts:
            verdicts = [self.expressions(header(stmt))]
            verdicts.append(Verdict(Rank.HEAVY if isinstance(stmt, LOOPS) else Rank.PLAIN))
            for block in blocks(stmt):
                is_certain = isinstance(stmt, (*LOOPS, gast.With, gast.Try)) and block is stmt.body
                for verdict in map(self._contents, block):
                    is_capped = verdict.rank is Rank.BARRED and not is_certain
                    verdicts.append(Verdict(Rank.DOUBTFUL) if is_capped else verdict)
            self._verdicts[stmt] = max(verdicts, key=lambda verdict: verdict.rank)
        return self._verdicts[stmt]

    def tied_to_frame(self, root: Node) -> Verdict | None:
        """Why a node would mean something else in another function."""
        for node in nodes_under([root]):
            if isinstance(node, SUSPENSIONS):
                return Verdict(Rank.BARRED, "it suspends the function", node)
            if isinstance(node, _DECLARATIONS):
                return Verdict(Rank.BARRED, "it declares or deletes a name", node)
            if isinstance(node, gast.Name) and node.id == "super":
                return Verdict(Rank.BARRED, "`super` reads the frame", node)
        return None

    def statement(self, stmt: Stmt) -> Verdict:
        """The verdict on a statement as one of a region's own."""
        if tied := self.tied_to_frame(stmt):
            return tied
        if jump := next(escaping_jumps(stmt), None):
            return Verdict(Rank.BARRED, "it jumps to a loop that runs in Python", jump)
        outer = sorted(bound_names([stmt]) - self.variables)
        if outer and not (isinstance(stmt, LOOPS) and all(map(self._is_global, outer))):
            return Verdict(Rank.BARRED, f"it assigns {outer[0]!r}, which outlives the call", stmt)
        if isinstance(stmt, _DEFINITIONS) or is_docstring(stmt):
            return Verdict(Rank.BARRED, "it computes nothing", stmt)
        verdict = self._contents(stmt)
        if verdict.rank is not Rank.BARRED and (store := _lone_store(stmt)):
            # A kernel that writes to an array must first save all of it.
            return Verdict(Rank.BARRED, "a single store is quicker in Python", store)
        return verdict

    def _is_global(self, identifier: str) -> bool:
        return identifier in self.fn.__globals__ and identifier not in self.fn.__code__.co_freevars

    def work(self, run: Block) -> Node | None:
        """An expression for about how many operations a run does, if its inputs tell."""
        return self._work(run, {}, set())

    def _work(self, block: Block, known: dict[str, Node], changed: set[str]) -> Node | None:
        count, total, known = 0, None, dict(known)
        for stmt in block:
            if self.expressions(header(stmt)).rank is not Rank.PLAIN:
                return None
            count += operations(header(stmt))
            bound, term = bound_names([stmt]), None
            if isinstance(stmt, gast.For):
                trips = self._trips(stmt.iter, known, changed)
                inside = {v: value for v, value in known.items() if v not in bound}
                if not (trips and (each := self._work(stmt.body, inside, changed | bound))):
                    return None
                term = quote_expr("trips * (each + 1)", trips=trips, each=each)
            elif isinstance(stmt, gast.While):
                return None
            elif blocks(stmt):
                inner = [item for part in blocks(stmt) for item in part]
                if not (term := self._work(inner, {}, changed | bound)):
                    return None
            value = self._size(stmt.value, known, changed) if type(stmt) is gast.Assign else None
            known = {v: size for v, size in known.items() if v not in bound}
            if value and isinstance(stmt.targets[0], gast.Name):
                known[stmt.targets[0].id] = value
            changed = changed | bound
            total = gast.BinOp(total, gast.Add(), term) if total and term else total or term
        return gast.BinOp(total, gast.Add(), constant(count)) if total else constant(count)

    def _trips(self, source: Node, known: dict[str, Node], changed: set[str]) -> Node | None:
        if isinstance(source, (gast.Tuple, gast.List)):
            return constant(len(source.elts))
        callee = self.resolved(source.func) if isinstance(source, gast.Call) else None
        if callee is range:
            sizes = [self._size(arg, known, changed) for arg in source.args]
            parts = {"len": len, "range": range, "sizes": sizes}
            return quote_expr("len(range(sizes))", **parts) if all(sizes) else None
        if (callee is enumerate or callee is zip) and source.args:
            return self._trips(source.args[0], known, changed)
        sequence = self._size(source, known, changed) if isinstance(source, gast.Name) else None
        return sequence and quote_expr("len(sequence)", len=len, sequence=sequence)

    def _size(self, node: Node, known: dict[str, Node], changed: set[str]) -> Node | None:
        """The expression in terms of the run's inputs, if it only measures and counts."""

        def is_simple(part: Node) -> bool:
            match part:
                case gast.Name() | gast.Constant():
                    return True
                case gast.BinOp() if isinstance(part.op, _ARITHMETIC):
                    return is_simple(part.left) and is_simple(part.right)
                case gast.Call(args=[gast.Name()]):
                    return self.resolved(part.func) is len
                case gast.Subscript(value=gast.Attribute(value=gast.Name(), attr="shape")):
                    return isinstance(part.slice, gast.Constant)
            return False

        if not is_simple(node) or read_names([node]) & changed - known.keys():
            return None
        return substituted(node, known)


def _lone_store(stmt: Stmt) -> Node | None:
    """A change to an array or an object that is not inside one of the statement's loops."""
    if isinstance(stmt, LOOPS):
        return None
    for node in _eager(header(stmt)):
        is_part = isinstance(node, (gast.Subscript, gast.Attribute))
        if (is_part and isinstance(node.ctx, gast.Store)) or added_to(node):
            return node
    return next(filter(None, (_lone_store(s) for block in blocks(stmt) for s in block)), None)
