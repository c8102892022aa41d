"""What crosses the edges of a run of statements: live variables, and those that may be unbound."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import gast

from ast_xform.analysis.cfg import Bind, Dataflow, PythonCFG
from ast_xform.analysis.scopes import (
    COMPREHENSIONS,
    FUNCTIONS,
    bound_names,
    header,
    local_names,
    own_nodes,
)
from ast_xform.core.form import Block, Stmt
from ast_xform.optimise.syntax import LOOPS, Node, blocks, children, nodes_under, parameters

_CONSUMERS = frozenset({"sum", "min", "max", "any", "all", "list", "tuple", "sorted", "set"})
_EVALUATORS = frozenset({"eval", "query", "evaluate"})  # pandas and numexpr read their caller


def read_names(roots: Iterable[Node]) -> set[str]:
    """The names of the enclosing scope that the nodes may read, now or later."""
    found: set[str] = set()
    pending = list(roots)
    while pending:
        match node := pending.pop():
            case gast.Name(ctx=gast.Load() | gast.Del()):
                found.add(node.id)
            case gast.AugAssign(target=gast.Name()):
                found.add(node.target.id)
                pending.append(node.value)
            case gast.Nonlocal():
                found.update(node.names)
            case gast.Lambda():
                found |= read_names([node.body]) - {name.id for name in parameters(node)}
                pending.append(node.args)
            case gast.FunctionDef() | gast.AsyncFunctionDef():
                found |= read_names(node.body) - local_names(node)
                annotations = [node.returns, *(name.annotation for name in parameters(node))]
                pending += [node.args, *node.decorator_list, *filter(None, annotations)]
            case _ if isinstance(node, COMPREHENSIONS):
                own = bound_names(clause.target for clause in node.generators)
                found |= read_names(children(node)) - own
                pending.append(node.generators[0].iter)
            case _:
                pending += children(node)
    return found


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, handler and case of one scope, in order of the source."""
    for stmt in block:
        yield stmt
        for inner in blocks(stmt):
            yield from statements(inner)


def escaping_jumps(stmt: Stmt) -> Iterator[Stmt]:
    """Each `break` or `continue` in a statement that belongs to a loop around it."""
    if isinstance(stmt, (gast.Break, gast.Continue)):
        yield stmt
    for block in [stmt.orelse] if isinstance(stmt, LOOPS) else blocks(stmt):
        for inner in block:
            yield from escaping_jumps(inner)


def captured_names(body: Block) -> set[str]:
    """The names that an inner function or a generator may use at any later time."""
    nodes = list(own_nodes(body))
    consumed = {
        node.args[0]
        for node in nodes
        if isinstance(node, gast.Call) and node.args and getattr(node.func, "id", "") in _CONSUMERS
    }
    generators = [n for n in nodes if isinstance(n, gast.GeneratorExp) and n not in consumed]
    return read_names([*generators, *(node for node in nodes if isinstance(node, FUNCTIONS))])


def _certainly_bound(stmt: Stmt) -> set[str]:
    match stmt:
        case gast.Assign():
            targets = stmt.targets
        case Bind() | gast.AugAssign():
            targets = [stmt.target]
        case gast.AnnAssign() if stmt.value:
            targets = [stmt.target]
        case gast.With():  # the first manager may swallow what a later one raises
            targets = list(filter(None, [stmt.items[0].optional_vars]))
        case gast.FunctionDef() | gast.ClassDef() | gast.Import() | gast.ImportFrom():
            targets = [stmt]
        case _:
            return set()
    return bound_names(targets)


class _Live(Dataflow[str]):
    backward = True

    def transfer(self, stmt: Stmt, facts: frozenset[str]) -> frozenset[str]:
        return (facts - _certainly_bound(stmt)) | read_names(header(stmt))


class _Unbound(Dataflow[str]):
    backward = False

    def transfer(self, stmt: Stmt, facts: frozenset[str]) -> frozenset[str]:
        return facts - _certainly_bound(stmt)


def live_in(block: Block) -> frozenset[str]:
    """The names that a block may read before it assigns them."""
    cfg = PythonCFG(block)
    return _Live(cfg).leaving[cfg.entry]


def unbound_at(block: Block, stmt: Stmt, names: Iterable[str]) -> frozenset[str]:
    """Which of the names the block may not have assigned when it reaches a statement."""
    return _Unbound(PythonCFG(block), frozenset(names)).entering[stmt] | _deleted(block)


def _deleted(block: Block) -> set[str]:
    found = set()
    for node in nodes_under(block):
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del):
            found.add(node.id)
        elif isinstance(node, gast.ExceptHandler) and node.name:
            found.add(node.name.id)
    return found


def _quoted(body: Block) -> set[str]:
    """The words of the texts that a library may evaluate with this function's variables."""
    return {
        word
        for call in own_nodes(body)
        if isinstance(call, gast.Call) and getattr(call.func, "attr", "") in _EVALUATORS
        for node in nodes_under(call.args)
        if isinstance(node, gast.Constant) and type(node.value) is str
        for word in re.findall(r"\w+", node.value)
    }


class Flow:
    """The facts about one function's variables. Its tree must not change afterwards."""

    def __init__(self, function: Node) -> None:
        self.body, self.locals = function.body, local_names(function)
        self.captured = captured_names(self.body) & self.locals
        self._cfg = cfg = PythonCFG(self.body)
        self._live = _Live(cfg)
        unset = self.locals - {parameter.id for parameter in parameters(function)}
        self._unbound = _Unbound(cfg, frozenset(unset))
        self._deleted = _deleted(self.body)
        finals = [s for stmt in statements(self.body) for s in getattr(stmt, "finalbody", ())]
        # These may be read even after a `return`.
        self.lasting = self.captured | read_names(finals) | _quoted(self.body)

    def live_after(self, stmt: Stmt) -> set[str]:
        cfg, live = self._cfg, self._live.leaving
        handled = live[cfg.catchers[stmt]] if stmt in cfg.catchers else frozenset()
        return self.lasting | live[cfg.following[stmt]] | handled

    def unbound_before(self, stmt: Stmt) -> set[str]:
        """The variables that may have no value when a statement starts."""
        return self._deleted | self._unbound.entering[stmt]
