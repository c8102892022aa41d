"""Divide a function into the parts that a back end supports, and the Python around them."""

from __future__ import annotations

import pkgutil
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Stmt
from ast_xform.frontend.quoting import constant
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.variants import variant
from ast_xform.optimise.syntax import nodes_under, placed
from ast_xform.splitting.events import EventTracker
from ast_xform.splitting.flow import Flow, captured_names
from ast_xform.splitting.graph import Graph, Node, unpack, walk
from ast_xform.splitting.normalising import graph as graph_of
from ast_xform.splitting.outlining import Outline, replace_statements, runs
from ast_xform.splitting.writing import Writing
from ast_xform.toolkit.interpreter import Block, ShapeProp

_CALLS, _LOOPS = ("call_function", "call_method"), ("for", "while")
_NEVER = {"placeholder": "it is a parameter", "opaque": "it is opaque"}
_CATCHING = ("with", "try", "except")
_PLUMBING = (range, tuple, unpack)


class OperatorSupport:
    """Says which nodes a back end can run, and which values can pass to and from it.

    `targets` lists functions, perhaps as "numpy.sin", and methods by name. As a mapping, it gives
    for each the dtypes that its arrays may have, or None. Override the methods for other rules.
    """

    def __init__(
        self,
        targets: Iterable[Any] | Mapping[Any, Collection[Any] | None] = (),
        *,
        control_flow: bool = True,
    ) -> None:
        given = dict(targets) if isinstance(targets, Mapping) else dict.fromkeys(targets)
        self.targets = {
            pkgutil.resolve_name(target) if isinstance(target, str) and "." in target else target: v
            for target, v in given.items()
        }
        self.control_flow = control_flow

    def is_node_supported(self, node: Node) -> bool:
        """Asked of each call, branch and loop, once `ShapeProp` has filled in the `meta`."""
        if node.blocks or any(node.target is fn for fn in _PLUMBING):
            return self.control_flow
        for target, dtypes in self.targets.items():
            if target is node.target or (isinstance(target, str) and target == node.target):
                arrays = [v.meta for v in node.inputs if v.meta.get("shape", True)]
                allowed = [np.dtype(dtype) for dtype in dtypes or ()]
                return dtypes is None or all("dtype" in m and m["dtype"] in allowed for m in arrays)
        return False

    def can_cross(self, value: Any) -> bool:
        """Whether a value may go into a part or come out of one."""
        if isinstance(value, tuple):
            return all(map(self.can_cross, value))
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return value.dtype.kind in "biufc"
        return value is None or type(value) in (bool, int, float, complex, range)


class _Probe(ShapeProp):
    def __init__(self, graph: Graph, support: OperatorSupport) -> None:
        super().__init__(graph)
        self.support = support
        self.confined: dict[Node, str] = {}  # values that cannot cross, with their classes

    def run_node(self, node: Node) -> Any:
        if not self.support.can_cross(value := super().run_node(node)):
            self.confined[node] = type(value).__name__
        return value


class _Placer:
    """A node that is `left` runs in Python, and so do the branches and loops around it."""

    def __init__(self, graph: Graph, confined: dict[Node, str], tracker: EventTracker) -> None:
        self.graph, self.confined, self.tracker = graph, confined, tracker
        self.left: set[Node] = set()
        self.parents = {n: node for node in graph for block in node.blocks for n in block}
        self.captured = captured_names(graph.tree.body)
        declarations = [n for n in nodes_under(graph.tree.body) if isinstance(n, gast.Nonlocal)]
        self.rebound = {variable for node in declarations for variable in node.names}

    def place(self, support: OperatorSupport) -> None:
        reasons = {node: self._objection(node, support) for node in self.graph}
        for node, reason in reasons.items():
            self.tracker.add(node, "python" if reason else "native", reason or "it is supported")
        self.left = {node for node, reason in reasons.items() if reason}
        for node in filter(reasons.get, reasons):
            self._spread(node)

    def _objection(self, node: Node, support: OperatorSupport) -> str | None:
        if node.op in _CATCHING:
            return "it may catch an exception"
        if node.op == "item" and self.parents[node].op in _CATCHING:
            return "its statement runs in Python"
        if node.op in ("store", "output") and self._may_be_interrupted(node):
            return "it must take effect even if a later node raises"
        if node.op in _CALLS or node.blocks:
            return (
                None
                if support.is_node_supported(node)
                else f"{node.label or node.op} is unsupported"
            )
        if node.op == "output" and node not in self.parents:
            return "it is the result"
        if node.op in ("load", "store", "output") and node in self.confined:
            return f"a {self.confined[node]} cannot cross the boundary"
        shared = {"load": self.rebound, "store": self.captured}.get(node.op, set())
        return (
            "an inner function shares the variable"
            if shared and node.target in shared
            else _NEVER.get(node.op)
        )

    def _may_be_interrupted(self, node: Node) -> bool:
        parent = self.parents.get(node)
        return parent is not None and (parent.op in _CATCHING or self._may_be_interrupted(parent))

    def demote(self, node: Node, reason: str, cause: Node | None) -> None:
        if node not in self.left:
            self.left.add(node)
            self.tracker.add(node, "python", reason, cause)
            self._spread(node)

    def _spread(self, node: Node) -> None:
        if node in self.parents:
            self.demote(self.parents[node], "it holds a node that runs in Python", node)
        for inner in _bound_to_loop(node.blocks[0]) if node.op in _LOOPS else ():
            self.demote(inner, "its loop runs in Python", node)

    def regions(self, block: Block) -> Iterator[Block]:
        for inside, run in runs(block, lambda node: node not in self.left):
            if inside:
                yield run
            for inner in () if inside else run[0].blocks:
                yield from self.regions(inner)

    def settle(self, min_size: int) -> list[Block]:
        """The regions, once only values that can cross do so, and without the small ones."""
        count = -1
        while count != len(self.left):
            count = len(self.left)
            for region in list(self.regions(self.graph.nodes)):
                self._check_edges(list(walk(region)))
        for region in list(self.regions(self.graph.nodes)):
            nodes = list(walk(region))
            size = sum(node.op in _CALLS for node in nodes)
            if size < (1 if any(node.op in _LOOPS for node in nodes) else max(min_size, 1)):
                for node in nodes:
                    self.demote(node, f"its region has {size} of the {min_size} calls needed", None)
        return list(self.regions(self.graph.nodes))

    def _check_edges(self, nodes: Block) -> None:
        inside = set(nodes)
        for node in nodes:
            for source in node.inputs:
                if source in self.confined and source not in inside:
                    self.demote(node, f"a {self.confined[source]} cannot enter a part", source)
            for user in node.users if node in self.confined else ():
                if user not in inside:
                    self.demote(node, f"a {self.confined[node]} cannot leave a part", user)


def _bound_to_loop(body: Block) -> Iterator[Node]:
    """A loop's item and its jumps."""
    for node in body:
        if node.op in ("item", "break", "continue"):
            yield node
        for block in node.blocks[node.op in _LOOPS :]:
            yield from _bound_to_loop(block)


def _part(fn: types.FunctionType, tree: Any) -> types.FunctionType:
    part = variant(fn, tree, title=tree.name)
    part.__dict__.clear()
    part.__defaults__ = part.__kwdefaults__ = part.__doc__ = None
    part.__name__ = part.__qualname__ = tree.name
    part.__annotations__ = {}
    return part


def split(
    f: Callable[..., Any],
    support: OperatorSupport,
    /,
    *example_args: Any,
    min_size: int = 2,
    backend: Callable[[Any], Any] | None = None,
    tracker: EventTracker | None = None,
    **example_kwargs: Any,
) -> Any:
    """A function that does what `f` does, and calls a part for each region of supported nodes.

    `f` runs once, on copies of the example arguments. A region needs a loop or `min_size` calls.
    `backend` is given each part, and returns what to call instead. The result has `parts`, `graph`
    and `tracker`, and each node in a part has that part's name as `meta["part"]`.
    """
    if not isinstance(support, OperatorSupport):
        raise TypeError(f"split takes an instance of OperatorSupport, not {support!r}")
    graph, tracker = graph_of(f), tracker or EventTracker()
    probe = _Probe(graph, support)
    probe.propagate(*_copied(example_args), **_copied(example_kwargs))
    with deep_recursion():
        placer = _Placer(graph, probe.confined, tracker)
        placer.place(support)
        regions = placer.settle(min_size)
        writing = Writing(graph)
        parts: list[types.FunctionType] = []
        flow = Flow(writing.tree)
        replacements: dict[Stmt, list[Stmt]] = {}
        for region in regions:
            title = writing.names.fresh(f"part_{len(parts)}")
            for node in walk(region):
                node.meta["part"] = title
            run = [stmt for node in region for stmt in writing.statements[node]]
            outline = Outline(flow, run, writing.names)
            parts.append(_part(graph.fn, outline.function(title)))
            callee = constant(backend(parts[-1]) if backend else parts[-1])
            callee.label = title
            before, arguments = outline.arguments()
            call = outline.unpacking(gast.Call(callee, arguments, []))
            replacements |= {stmt: [] for stmt in run} | {run[0]: placed(before + call, run[0])}
        replace_statements(writing.tree.body, replacements.get)
        new = variant(graph.fn, writing.tree, title="split")
    vars(new).update(parts=parts, graph=graph, tracker=tracker)
    tracker.dump()
    return graph.bound(new)


def _copied(value: Any) -> Any:
    """Arrays and containers are copied. Other objects, such as files, may not allow it."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    return {key: _copied(item) for key, item in value.items()} if type(value) is dict else value
