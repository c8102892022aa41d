"""Finds tables whose keys are rounded from the values that their entries are computed from.

An entry computed from the key alone, such as a knot of an interpolation, is a true constant.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.bisection import called
from ast_xform.frontend.trees import walk

_ROUNDING = ("int", "round", "floor", "ceil", "trunc", "rint", "fix", "astype", "int32", "int64")
_COUNTING = ("range", "enumerate", "zip", "items", "keys", "values", "sorted", "reversed", "id")
_LAYOUT = ("len", "shape", "size", "ndim", "dtype", "zeros_like", "ones_like", "empty_like")
_FETCHING = ("get", "setdefault", "pop", "lookup", "find", "fetch", "load", "retrieve", "recall")
_MAKING = ("dict", "list", "defaultdict", "OrderedDict", "array", "copy", "full", "full_like")
_MEMBERSHIP = (gast.In, gast.NotIn)


class Memo(NamedTuple):
    entry: Any  # the expression that is stored, if this function stores it
    reads: list[Any]  # the expressions that fetch an entry
    sources: tuple[str, ...]  # the variables that reach both the key and, unrounded, the entry


def memos(function: Any) -> Iterator[Memo]:
    nodes = list(walk(function.body))
    if not any(isinstance(n, (gast.If, gast.Try)) or _is_call(n, "setdefault") for n in nodes):
        return
    flow = _Flow(nodes)
    for table, key, entry, reads in _stores(nodes):
        if not reads or flow.is_made_here(table):
            continue
        sources = flow.rounded_into(key) & flow.unrounded_in(entry, key)
        # A sum for each bin reads its own table, and a record of the values computes nothing.
        accumulates = any(read in reads for read in walk([entry]))
        is_record = isinstance(entry, gast.Name) and entry.id not in flow.values
        sources -= {part.id for part in walk([table]) if isinstance(part, gast.Name)}
        if sources and not accumulates and not is_record:
            yield Memo(entry, reads, tuple(sorted(sources)))


def _is_call(node: Any, *names: str) -> bool:
    return isinstance(node, gast.Call) and called(node) in names


def _rounds(node: Any) -> bool:
    return isinstance(getattr(node, "op", None), gast.FloorDiv) or _is_call(node, *_ROUNDING)


def _may_round(node: Any) -> bool:
    return isinstance(node, gast.Call) and not _is_call(node, *_COUNTING)


class _Flow:
    """Which variables a value is made from, wherever in the function they are assigned."""

    def __init__(self, nodes: list[Any]) -> None:
        self.shared = _shared(nodes)
        self.values: dict[str, list[Any]] = {}
        for node in nodes:
            value = getattr(node, "iter", None) or getattr(node, "value", None)
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            for target in walk([target for target in targets if target and value]):
                if isinstance(target, gast.Name) and isinstance(target.ctx, gast.Store):
                    self.values.setdefault(target.id, []).append(value)

    def _parts(self, start: list[Any], ends: Any) -> list[Any]:
        found, pending = {}, list(start)
        while pending:
            node = pending.pop()
            name = called(node) if isinstance(node, gast.Call) else getattr(node, "attr", "")
            if id(node) not in found and name not in _LAYOUT and not ends(node):
                found[id(node)] = node
                is_name = isinstance(node, gast.Name)
                pending += self.values.get(node.id, []) if is_name else gast.iter_child_nodes(node)
        return list(found.values())

    def _names(self, start: list[Any], ends: Any = lambda node: False) -> set[str]:
        return {node.id for node in self._parts(start, ends) if isinstance(node, gast.Name)}

    def is_made_here(self, table: Any) -> bool:
        """Such a table has no old entries."""
        values = self.values.get(getattr(table, "id", ""), [])
        displays = (gast.Dict, gast.DictComp, gast.List, gast.ListComp, gast.BinOp)
        made = [isinstance(v, displays) or _is_call(v, *_MAKING) for v in values]
        return bool(made) and all(made) and table.id not in self.shared

    def rounded_into(self, key: Any) -> set[str]:
        """Any call that makes a key may round, as a helper's source is not at hand."""
        parts = self._parts([key], lambda node: False)
        return self._names([n for n in parts if _rounds(n) or _may_round(n)])

    def unrounded_in(self, entry: Any, key: Any) -> set[str]:
        spelling = _spelling(key)

        def is_rounded(node: Any) -> bool:
            return _rounds(node) or (type(node) is type(key) and _spelling(node) == spelling)

        return self._names([entry], is_rounded)


def _spelling(node: Any) -> Any:
    """What is equal for equal expressions, whether they are read or assigned."""
    if isinstance(node, list):
        return tuple(map(_spelling, node))
    if isinstance(node, gast.Name):
        return node.id
    if not isinstance(node, gast.AST):
        return repr(node)
    return type(node), *[_spelling(part) for name, part in gast.iter_fields(node) if name != "ctx"]


def _stores(nodes: list[Any]) -> Iterator[tuple[Any, Any, Any, list[Any]]]:
    """Each table that is filled on a miss, with the key, the entry, and the reads of entries."""
    loads = [node for node in nodes if isinstance(getattr(node, "ctx", None), gast.Load)]
    calls = [n for n in nodes if isinstance(n, gast.Call) and isinstance(n.func, gast.Attribute)]
    fetches = [(n.value, n.slice, n) for n in loads if isinstance(n, gast.Subscript)]
    fetches += [(n.func.value, n.args[0], n) for n in calls if n.args and called(n) in _FETCHING]
    guarded = _guarded(nodes)
    # A cache that pops its hits stores them again, along with its misses.
    pops = any(called(n) == "pop" and id(n) in guarded for n in calls)
    assignments = [n for n in nodes if isinstance(n, gast.Assign) and (pops or id(n) in guarded)]
    discarded = {id(n.value) for n in nodes if isinstance(n, gast.Expr) and id(n) in guarded}
    filled = [
        (target.value, target.slice, n.value)
        for n in assignments
        for target in n.targets
        if isinstance(target, gast.Subscript)
    ]
    filled += [
        (n.func.value, *n.args)
        for n in calls
        if len(n.args) == 2 and (id(n) in discarded or called(n) == "setdefault")
    ]
    asked = _asked(nodes) if filled else set()
    for table, key, entry in filled:
        if _spelling(table) in asked:
            wanted = _spelling(table), _spelling(key)
            reads = [n for t, k, n in fetches if (_spelling(t), _spelling(k)) == wanted]
            yield table, key, entry, reads

    # A cache of one entry: `if key != self.key: self.key, self.value = key, f(x)`.
    pairs = [pair for n in assignments for target in n.targets for pair in _pairs(target, n.value)]
    shared = _shared(nodes)
    pairs = [p for p in pairs if isinstance(p[0], gast.Attribute) or p[0].id in shared]
    tests = [n for n in nodes if isinstance(n, gast.Compare)]
    tests = [n for n in tests if pairs and isinstance(n.ops[0], (gast.Eq, gast.NotEq))]
    compared = [{_spelling(n.left), _spelling(n.comparators[0])} for n in tests]
    for holder, key in pairs:
        if not isinstance(key, gast.Constant) and {_spelling(holder), _spelling(key)} in compared:
            for target, entry in pairs:
                if target is not holder:
                    reads = [n for n in loads if _spelling(n) == _spelling(target)]
                    yield target, key, entry, reads


def _asked(nodes: list[Any]) -> set[Any]:
    """The tables in which the code looks for a miss, unlike an array that it edits."""
    tests = [n for n in nodes if isinstance(n, gast.Compare) and isinstance(n.ops[0], _MEMBERSHIP)]
    asked = [test.comparators[0] for test in tests]
    asked += [getattr(n.func, "value", n) for n in nodes if _is_call(n, *_FETCHING)]
    tried = walk([n.body[0] for n in nodes if isinstance(n, gast.Try)])
    asked += [n.value for n in tried if isinstance(n, gast.Subscript)]
    blanks = [n.left for n in nodes if isinstance(getattr(n, "ops", [0])[0], (gast.Is, gast.IsNot))]
    blanks += [n.args[0] for n in nodes if _is_call(n, "isnan") and n.args]
    asked += [n.value for n in blanks if isinstance(n, gast.Subscript)]
    for branch in (n for n in nodes if isinstance(n, gast.If)):
        # As in `if not known[k]: table[k] = f(x); known[k] = True`.
        flag = getattr(branch.test, "operand", branch.test)
        block = [*branch.body, *branch.orelse] if isinstance(flag, gast.Subscript) else []
        stored = [n for n in walk(block) if isinstance(getattr(n, "ctx", None), gast.Store)]
        if stored and _spelling(flag) in map(_spelling, stored):
            asked += [n.value for n in stored if isinstance(n, gast.Subscript)]
    return set(map(_spelling, asked))


def _shared(nodes: list[Any]) -> set[str]:
    return {name for n in nodes if isinstance(n, (gast.Global, gast.Nonlocal)) for name in n.names}


def _pairs(target: Any, value: Any) -> list[tuple[Any, Any]]:
    if isinstance(target, gast.Tuple) and isinstance(value, gast.Tuple):
        return [pair for parts in zip(target.elts, value.elts) for pair in _pairs(*parts)]
    return [(target, value)] if isinstance(target, (gast.Attribute, gast.Name)) else []


def _guarded(nodes: list[Any]) -> set[int]:
    """The statements that a hit can skip: those in a branch, or after one that returns."""
    branches = [node for node in nodes if isinstance(node, (gast.If, gast.Try))]
    inside = list(walk(branches))
    exits = [n.lineno for n in inside if isinstance(n, (gast.Return, gast.Continue))]
    later = [n for n in nodes if exits and getattr(n, "lineno", 0) > min(exits)]
    return set(map(id, inside + later))
