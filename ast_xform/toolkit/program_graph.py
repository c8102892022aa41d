"""A function as one graph of its syntax, its control flow and its data flow."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.cfg import EXIT, PythonCFG
from ast_xform.core.form import Stmt
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.trees import recast, walk
from ast_xform.optimise.syntax import LOOPS, Node, is_load
from ast_xform.toolkit.accesses import Facts, LastAccesses
from ast_xform.toolkit.dot import digraph
from ast_xform.toolkit.trees import tree_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_COLOURS = {
    "syntax": "gray60",
    "next_sibling": "gray80",
    "control": "black",
    "last_read": "royalblue",
    "last_write": "firebrick",
    "computed_from": "forestgreen",
}
_UNLABELLED = ("control", "next_sibling")
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases", "decorator_list")


class Edge(NamedTuple):
    source: int
    target: int
    kind: str
    label: str = ""  # a child's field, or the outcome that a control edge stands for


class Arrays(NamedTuple):
    """A graph for machine learning. Kinds are positions in the two tuples of names."""

    edge_index: NDArray[np.int64]  # sources in its first row, and targets in its second
    edge_kinds: NDArray[np.int64]
    node_kinds: NDArray[np.int64]
    edge_names: tuple[str, ...]
    node_names: tuple[str, ...]


class ProgramGraph:
    """`nodes[ids[node]] is node`. The root has id 0, and parents come before their children."""

    def __init__(self, tree: Node) -> None:
        self.tree = tree
        self.nodes: list[Any] = []
        self.ids: dict[Any, int] = {}
        self.edges: list[Edge] = []
        self._add_syntax()
        self._add_flow(tree, frozenset())
        for node in list(self.nodes):
            for target, value in _assignments(node):
                for written, read in itertools.product(_written(target), _read(value)):
                    self.add_edge(written, read, "computed_from")
        self.edges = list(dict.fromkeys(self.edges))

    def add_node(self, node: Any) -> int:
        """The id of any hashable object, which is added if it is new."""
        if node not in self.ids:
            self.ids[node] = len(self.nodes)
            self.nodes.append(node)
        return self.ids[node]

    def add_edge(self, source: Any, target: Any, kind: str, label: str = "") -> None:
        """Join two nodes, or two ids, with an edge of any kind."""
        self.edges.append(Edge(self._id(source), self._id(target), kind, label))

    def targets(self, node: Any, kind: str) -> list[Any]:
        """The nodes that the edges of one kind lead to from a node."""
        start = self._id(node), kind
        return [self.nodes[e.target] for e in self.edges if (e.source, e.kind) == start]

    def _id(self, node: Any) -> int:
        if isinstance(node, int | np.integer) and 0 <= node < len(self.nodes):
            return int(node)
        if node not in self.ids:
            raise KeyError(f"{node!r} is not in the graph: take it from graph.tree, or add_node it")
        return self.ids[node]

    @property
    def kinds(self) -> tuple[str, ...]:
        """The built-in kinds of edge, and then the user's."""
        return tuple(dict.fromkeys([*_COLOURS, *(edge.kind for edge in self.edges)]))

    # Building

    def _add_syntax(self) -> None:
        pending: list[tuple[Node, Node, str, Node]] = [(self.tree, None, "", None)]
        while pending:
            node, parent, field, previous = pending.pop()
            self.add_node(node)
            if parent:
                self.add_edge(parent, node, "syntax", field)
            if previous:
                self.add_edge(previous, node, "next_sibling")
            found = []
            for field, value in () if type(node) is gast.Constant else gast.iter_fields(node):
                items = value if isinstance(value, list) else [value]
                items = [item for item in items if isinstance(item, gast.AST) and field != "ctx"]
                found += [(item, node, field, last) for last, item in zip([None, *items], items)]
            pending += reversed(found)

    def _add_flow(self, function: Node, outer: Facts) -> None:
        flow = LastAccesses(function, outer)
        cfg: Any = flow.cfg
        self.add_node(end := Exit())
        ends = {EXIT: end}
        for target in self._reached(cfg, cfg.entry):
            self.add_edge(function, ends.get(target, target), "control", "entry")
        for stmt in sorted(filter(self.ids.__contains__, cfg.successors), key=self.ids.__getitem__):
            for successor, label in zip(cfg.successors[stmt], _outcomes(cfg, stmt)):
                for target in self._reached(cfg, successor):
                    self.add_edge(stmt, ends.get(target, target), "control", label)
        for node in sorted(flow.before, key=self.ids.__getitem__):
            for access in sorted(flow.before[node], key=lambda a: (self.ids[a.node], a.writes)):
                self.add_edge(node, access.node, "last_write" if access.writes else "last_read")
        for inner in sorted(flow.inner, key=self.ids.__getitem__):
            self._add_flow(inner, flow.inner[inner])

    def _reached(self, cfg: PythonCFG, node: Stmt) -> list[Stmt]:
        """The node, or if the tree lacks it, the first ones after it that the tree has."""
        if node in self.ids or node is EXIT:
            return [node]
        following = cfg.successors[node][: -1 if node in cfg.catchers else None]
        return [target for successor in following for target in self._reached(cfg, successor)]

    # Exporting

    def to_networkx(self) -> Any:
        """A `MultiDiGraph` over the ids. Nodes have a `kind`, `label` and `line`."""
        try:
            import networkx
        except ImportError:
            raise ImportError(
                "to_networkx needs NetworkX: pip install 'ast_xform[networkx]'"
            ) from None
        graph = networkx.MultiDiGraph()
        for k, node in enumerate(self.nodes):
            graph.add_node(k, kind=type(node).__name__, label=_label(node), line=_line(node))
        for edge in self.edges:
            graph.add_edge(edge.source, edge.target, kind=edge.kind, label=edge.label)
        return graph

    def to_arrays(self) -> Arrays:
        """Built-in kinds have the same numbers in every graph."""
        classes = [
            n for n, c in vars(gast).items() if inspect.isclass(c) and issubclass(c, gast.AST)
        ]
        own = [type(node).__name__ for node in self.nodes]
        node_names, edge_names = tuple(dict.fromkeys([*sorted(classes), "Exit", *own])), self.kinds
        return Arrays(
            np.array([[e.source for e in self.edges], [e.target for e in self.edges]], np.int64),
            np.array([edge_names.index(edge.kind) for edge in self.edges], np.int64),
            np.array([node_names.index(kind) for kind in own], np.int64),
            edge_names,
            node_names,
        )

    def to_dot(
        self, kinds: str | Iterable[str] | None = None, groups: Mapping[int, str] | None = None
    ) -> str:
        """Graphviz text for the edges of those kinds, or of all, and for the nodes that they join.

        `groups` names line numbers. The nodes on lines of one name share a colour and a box.
        """
        wanted = set([kinds] if isinstance(kinds, str) else self.kinds if kinds is None else kinds)
        if unknown := wanted.difference(self.kinds):
            raise ValueError(f"{min(unknown)!r} is not a kind of edge: {', '.join(self.kinds)}")
        edges = [edge for edge in self.edges if edge.kind in wanted]
        nodes = {}
        for k in sorted({end for edge in edges for end in edge[:2]}):
            line, label = _line(self.nodes[k]), _label(self.nodes[k])
            nodes[k] = f"{line}: {label}" if line else label, (groups or {}).get(line)
        arrows = [
            (a, b, _COLOURS.get(kind, "purple"), label or ("" if kind in _UNLABELLED else kind))
            for a, b, kind, label in edges
        ]
        return digraph(getattr(self.tree, "name", "module"), nodes, arrows)


class Exit:
    """The node at which a function ends."""


def program_graph(source: Any) -> ProgramGraph:
    """The graph of a function, of a transformed one's original, of text, or of a tree."""
    if callable(source):
        source = inspect.unwrap(source, stop=inspect.isfunction)
    return ProgramGraph(tree_of(getattr(source, "__func__", source)))


def _outcomes(cfg: PythonCFG, stmt: Stmt) -> list[str]:
    """A label for each of a statement's successors."""
    labels = [""] * len(cfg.successors[stmt])
    if isinstance(stmt, (gast.If, gast.match_case, gast.ExceptHandler)):
        labels[:2] = "true", "false"
    elif isinstance(stmt, LOOPS):
        labels[:2] = "done", "next"
    elif isinstance(stmt, (gast.With, gast.AsyncWith, gast.Try, gast.TryStar)):
        labels[:2] = "", "exception"
    if stmt in cfg.catchers:
        labels[len(cfg.successors[stmt]) - 1] = "exception"
    return labels


def _assignments(node: Any) -> Iterator[tuple[Node, Node]]:
    """Each target of a node, with what it is computed from."""
    match node:
        case gast.Assign():
            for target in node.targets:
                yield from _paired(target, node.value)
        case gast.AugAssign() | gast.AnnAssign() | gast.NamedExpr() if node.value:
            yield node.target, node.value
        case gast.For() | gast.AsyncFor() | gast.comprehension():
            yield node.target, node.iter
        case gast.withitem() if node.optional_vars:
            yield node.optional_vars, node.context_expr


def _paired(target: Node, value: Node) -> Iterator[tuple[Node, Node]]:
    parts, values = getattr(target, "elts", []), getattr(value, "elts", [])
    has_star = any(isinstance(item, gast.Starred) for item in (*parts, *values))
    if parts and len(parts) == len(values) and not (has_star or isinstance(value, gast.Set)):
        for pair in zip(parts, values):
            yield from _paired(*pair)
    else:
        yield target, value


def _written(target: Node) -> list[Node]:
    """The names that a target binds, or whose objects it writes into."""
    if isinstance(target, gast.Subscript | gast.Attribute | gast.Starred):
        return _written(target.value)
    parts = getattr(target, "elts", ())
    return [target] if type(target) is gast.Name else [n for part in parts for n in _written(part)]


def _read(value: Node) -> list[Node]:
    return [node for node in walk([value]) if is_load(node)][::-1]


def _line(node: Any) -> int:
    """0 if it has none."""
    if not isinstance(node, gast.AST) or not (hasattr(node, "lineno") or hasattr(node, "pattern")):
        return 0
    node = getattr(node, "pattern", node) or node
    return int(node.origin.line if hasattr(node, "origin") else node.lineno)


def _label(node: Any) -> str:
    if isinstance(node, Exit):
        return "exit"
    if not isinstance(node, gast.AST):
        return str(node)
    if isinstance(node, gast.ExceptHandler):
        return f"except {to_source(node.type)}:" if node.type else "except:"
    if not isinstance(node, gast.stmt | gast.match_case | gast.Name | gast.Constant):
        return f".{node.attr}" if isinstance(node, gast.Attribute) else type(node).__name__
    heading = recast(node, type(node))
    vars(heading).update({field: [] for field in _BLOCKS if field in node._fields})
    return to_source(heading).strip().partition("\n")[0]
