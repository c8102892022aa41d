"""One attempt to match a pattern, which may follow variables back to their assignments."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

import gast
import numpy as np

from ast_xform.analysis.evaluation import exact_key
from ast_xform.core.form import Stmt
from ast_xform.core.records import lookup
from ast_xform.core.types import is_number
from ast_xform.frontend.quoting import constant
from ast_xform.frontend.signatures import signature_of
from ast_xform.frontend.trees import walk
from ast_xform.optimise.chains import Version
from ast_xform.optimise.expressions import as_function
from ast_xform.optimise.facts import Effect, Fact
from ast_xform.optimise.syntax import DEFERRED, Node, children, holds, is_load, preceding
from ast_xform.optimise.values import Values

Captured: TypeAlias = Node | list[Node]
_FARTHEST_USE = 200  # statements
_LABELS = ("attr", "arg", "conversion")


class Match:
    def __init__(
        self,
        values: Values,
        stmt: Stmt,
        stale: set[Any],
        users: int | None,
        wary: bool,
        exact: bool,
    ) -> None:
        self.values, self.flow, self.stmt, self.stale = values, values.chains, stmt, stale
        self.users, self.wary, self.exact = users, wary, exact
        self.barrier = Effect.OVERLOADED if wary else Effect.WRITES
        self.captured: dict[str, Captured] = {}
        self.premises: list[Fact] = []
        self.followed: dict[Stmt, Node] = {}  # assignments, with their right-hand sides
        self.absorbed: set[Stmt] = set()  # those that nothing else reads
        self._reads: dict[Version, set[Node]] = {}  # the followed reads
        self._occurrences: list[Node] = []  # of captures

    def matches(self, pattern: Node, node: Node) -> bool:
        return self._match(pattern, node) and self._has_few_users() and self._crosses_no_write(node)

    def variables(self) -> set[str]:
        return {node.id for node in walk(self._occurrences) if is_load(node)}

    def keeps_effects(self, old: Node, new: Node, copies: dict[Node, Node]) -> bool:
        """Whether each capture that calls or stores still runs just once, and in its turn."""
        writers = [node for node in self._occurrences if self._writes(node)]
        if not writers:
            return True
        if len(writers) > 1 or self.followed:
            return False
        uses = [copy for copy, node in copies.items() if node is writers[0]]
        places = [preceding(old, writers[0]), preceding(new, uses[0]) if len(uses) == 1 else None]
        return all(
            place and place[1] and all(self._is_atom(copies.get(p, p)) for p in place[0])
            for place in places
        )

    def _is_atom(self, node: Node) -> bool:
        known = node in self.flow.version or self.values.unit.outside.resolve(node)
        return bool(known) or isinstance(node, gast.Constant)

    def _writes(self, node: Node) -> bool:
        if node in self.values.facts:
            return self.values[node].effect >= self.barrier
        return holds([node], (gast.Call, gast.NamedExpr, gast.Yield, gast.YieldFrom, gast.Await))

    # Structure

    def _match(self, pattern: Node, node: Node) -> bool:
        if pattern is None or node is None:
            return pattern is node
        if isinstance(node, gast.Starred) or type(getattr(node, "ctx", None)) in (
            gast.Store,
            gast.Del,
        ):
            return False
        if isinstance(pattern, gast.Name):
            return self._capture(pattern.id, node)
        if isinstance(pattern, gast.Constant):
            return self._is_constant(pattern.value, node)
        node = self._followed(pattern, node)
        if isinstance(pattern, gast.Call):
            return isinstance(node, gast.Call) and self._match_call(pattern, node)
        if isinstance(pattern, gast.List | gast.Tuple | gast.ListComp):
            return self._match_display(pattern, node)
        if type(pattern) is not type(node) or isinstance(node, DEFERRED):
            return False
        for field in pattern._fields:
            wanted, found = getattr(pattern, field), getattr(node, field)
            if isinstance(wanted, list):
                same = len(wanted) == len(found) and all(map(self._match, wanted, found))
            else:
                same = wanted == found if field in _LABELS else self._match(wanted, found)
            if not same:
                return False
        return True

    def _capture(self, name: str, part: Captured) -> bool:
        nodes = part if isinstance(part, list) else [part]
        self._occurrences += nodes
        self.premises += [self.values[node] for node in nodes]
        first = self.captured.setdefault(name, part)
        if first is part:
            return True
        firsts = first if isinstance(first, list) else [first]
        return len(firsts) == len(nodes) and all(map(self._is_same, firsts, nodes))

    def _is_same(self, a: Node, b: Node) -> bool:
        if isinstance(a, gast.Constant) or isinstance(b, gast.Constant):
            a, b = (a, b) if isinstance(a, gast.Constant) else (b, a)
            return self._is_constant(a.value, b)
        if type(a) is not type(b) or isinstance(a, DEFERRED):
            return False
        if isinstance(a, gast.Name):
            return a.id == b.id and self.flow.version.get(a) is self.flow.version.get(b)
        labels = all(getattr(a, label, None) == getattr(b, label, None) for label in _LABELS)
        gaps = [[getattr(n, field) is None for field in n._fields] for n in (a, b)]
        left, right = children(a), children(b)
        alike = labels and gaps[0] == gaps[1] and len(left) == len(right)
        return alike and all(map(self._is_same, left, right))

    def _known(self, node: Node) -> Fact:
        """As `values`, but a user's rule also sees globals from generators and inner functions."""
        fact, unit = self.values[node], self.values.unit
        if isinstance(node, gast.Constant):
            return Fact(value=node.value)
        if fact.is_constant or self.wary or not unit.can_be_guarded:
            return fact
        return unit.outside.resolve(node) or fact

    def _is_constant(self, wanted: Any, node: Node) -> bool:
        fact = self._known(node)
        self.premises.append(fact)
        if not fact.is_constant:
            return False
        loosely = not self.exact and is_number(wanted) and is_number(fact.value)
        return bool(wanted == fact.value) if loosely else exact_key(wanted) == exact_key(fact.value)

    def _match_display(self, pattern: Node, node: Node) -> bool:
        if not isinstance(node, gast.List | gast.Tuple):
            return False
        if not isinstance(pattern, gast.ListComp):
            return self._match_items(pattern.elts, node.elts)
        (clause,), found = pattern.generators, []
        for item in node.elts:
            if not self._match(pattern.elt, item) or clause.target.id not in self.captured:
                return False
            found.append(self.captured.pop(clause.target.id))
        self._occurrences = [part for part in self._occurrences if part not in found]
        return bool(found) and self._capture(clause.iter.id, found)

    def _match_items(self, patterns: list[Node], nodes: list[Node]) -> bool:
        stars = [k for k, pattern in enumerate(patterns) if isinstance(pattern, gast.Starred)]
        if not stars:
            return len(patterns) == len(nodes) and all(map(self._match, patterns, nodes))
        at, end = stars[0], len(nodes) - (len(patterns) - stars[0] - 1)
        if end < at or any(isinstance(node, gast.Starred) for node in nodes):
            return False
        if not self._match_items(patterns[:at], nodes[:at]):
            return False
        middle = patterns[at].value
        if isinstance(middle, gast.Name):
            fits = self._capture(middle.id, nodes[at:end])
        else:
            fits = self._match(middle, gast.List(nodes[at:end], gast.Load()))
        return fits and self._match_items(patterns[at + 1 :], nodes[end:])

    # Calls, in any spelling

    def _match_call(self, pattern: Node, node: Node) -> bool:
        if any(keyword.arg is None for keyword in node.keywords):
            return False
        fn, wanted = _callee(pattern.func, pattern.args, getattr(pattern.func, "value", None))
        if fn is None:
            same = self._match(pattern.func, node.func)
            return same and self._match_written(
                pattern.args, pattern.keywords, node.args, node.keywords
            )
        fact = self._known(node.func)
        if isinstance(node.func, gast.Attribute) and not fact.has_value:
            fact = self.values[node.func.value]
            may_be_array = not self.wary and (fact.kinds is None or fact.is_numeric)
            if not (may_be_array or fact.within({np.ndarray})):
                return False
            if self._known(node.func.value).path:
                return False
        other, found = _callee(node.func, node.args, fact.value, fact.has_value and not fact.kinds)
        self.premises.append(fact)
        if other is not fn:
            return False
        sides = _bound(fn, wanted, pattern.keywords), _bound(fn, found, node.keywords)
        if sides[0] is None or sides[1] is None:
            return self._match_written(wanted, pattern.keywords, found, node.keywords)
        return sides[0].keys() == sides[1].keys() and all(
            self._match_items(sides[0][key], sides[1][key]) for key in sides[0]
        )

    def _match_written(self, args: Any, keywords: Any, found: Any, named: Any) -> bool:
        given = {keyword.arg: keyword.value for keyword in named}
        return (
            self._match_items(args, found)
            and given.keys() == {keyword.arg for keyword in keywords}
            and all(self._match(keyword.value, given[keyword.arg]) for keyword in keywords)
        )

    # Dataflow

    def _followed(self, pattern: Node, node: Node) -> Node:
        """The expression behind a variable, or behind a list of all that one unpacking gave."""
        reads = [node]
        unpacked = isinstance(node, gast.List | gast.Tuple) and isinstance(pattern, gast.Call)
        if unpacked:
            reads = node.elts
        versions = [self.flow.version.get(read) for read in reads]
        first = versions[0] if versions else None
        if not first or first.merges is not None or not isinstance(first.stmt, gast.Assign):
            return node
        stmt = first.stmt
        source = first.expression
        if unpacked:
            targets = [getattr(part, "id", None) for part in getattr(stmt.targets[0], "elts", ())]
            in_order = [self.flow.made[stmt].get(target or "") for target in targets] == versions
            fits = not self.wary or self.values[stmt].effect is Effect.INERT
            source = stmt.value if in_order and fits and len(stmt.targets) == 1 else None
        if source is None or stmt in self.stale or any(read.id in self.stale for read in reads):
            return node
        self.followed[stmt] = source
        for read in reads:
            self._reads.setdefault(self.flow.version[read], set()).add(read)
        return self._followed(pattern, source)

    def _has_few_users(self) -> bool:
        others: Counter[Stmt] = Counter()
        for version, reads in self._reads.items():
            hidden = version.is_merged or version.name in self.flow.scope.captured
            others[version.stmt] += len(version.reads) - len(reads) + hidden
        if self.users is not None and any(count >= self.users for count in others.values()):
            return False
        # If one inner node stays, so must all that it reads.
        ends = {self.flow.block_end[stmt] for stmt in (self.stmt, *self.followed)}
        if len(ends) == 1 and not any(others.values()) and not self.wary:
            self.absorbed = set(self.followed)
        return True

    def _crosses_no_write(self, node: Node) -> bool:
        flow, values = self.flow, self.values
        if not self.followed:
            return True
        earlier, certain = preceding(self.stmt, node) or ([self.stmt], False)
        if any(self._writes(part) for part in earlier):
            return False
        self.premises += [values[part] for part in earlier]
        if not certain:
            self.absorbed = set()
        for stmt, source in self.followed.items():
            if not flow.dominates(stmt, self.stmt):
                return False
            if values[source].effect >= self.barrier and stmt not in self.absorbed:
                return False
            span = flow.span(stmt, self.stmt)
            if span[1] - span[0] > _FARTHEST_USE:
                return False
            writers = (flow.statements[k] for k in values.positions(self.barrier, *span))
            if any(writer not in self.followed for writer in writers):
                return False
            for read in flow.reads[stmt]:
                is_inner = read in self._reads.get(flow.version.get(read), ())  # type: ignore[arg-type]
                if not (is_inner or flow.unchanged(read.id, stmt, self.stmt)):
                    return False
            self.premises += [values[between] for between in flow.statements[slice(*span)]]
        return True


def _callee(func: Node, args: list[Node], value: Any, known: bool | None = None) -> tuple[Any, Any]:
    """The function, if it is known, and its arguments: `x.sum(1)` is `np.sum(x, 1)`."""
    if isinstance(func, gast.Constant) if known is None else known:
        return value, args
    if isinstance(func, gast.Attribute) and (function := as_function(func.attr)):
        return function, [func.value, *args]
    return None, args


def _signatures(fn: Any) -> Iterator[inspect.Signature]:
    if (record := lookup(fn)) and record.signature:
        yield record.signature
    with contextlib.suppress(TypeError, ValueError):
        yield signature_of(fn)


def _bound(fn: Any, args: list[Node], keywords: list[Node]) -> dict[str, list[Node]] | None:
    """The nodes for each parameter, with constants for those that are left out."""
    if any(isinstance(arg, gast.Starred) for arg in args):
        return None
    for signature in _signatures(fn):
        try:
            given = signature.bind(*args, **{k.arg: k.value for k in keywords}).arguments
        except TypeError:
            continue
        found: dict[str, list[Node]] = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                found |= {key: [node] for key, node in given.get(name, {}).items()}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                found[name] = list(given.get(name, ()))
            else:
                found[name] = [given.get(name) or constant(parameter.default)]
        return found
    return None
