"""Graphs as Graphviz's DOT text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ast_xform.splitting.graph import Graph

_FILLS = ("#cfe8ff", "#ffe3b3", "#d5f0d0", "#f3d4f0", "#fff6b3", "#e0e0e0")


def digraph(
    title: str,
    nodes: Mapping[int, tuple[str, str | None]],
    edges: Iterable[tuple[int, int, str, str]],
) -> str:
    """A node has a label, and perhaps a box. An edge has two ends, a colour and a label."""
    members: dict[str | None, list[str]] = defaultdict(list)
    for k, (label, box) in nodes.items():
        members[box].append(f"n{k} [label={_quoted(label)}];")
    lines = ['node [shape=box, fontname="monospace"];', *members.pop(None, ())]
    for k, (box, inside) in enumerate(members.items()):
        style = f'label={_quoted(str(box))}; style=filled; color="{_FILLS[k % len(_FILLS)]}";'
        lines += [f"subgraph cluster_{k} {{", *(f"  {line}" for line in (style, *inside)), "}"]
    for source, target, colour, label in edges:
        lines.append(f"n{source} -> n{target} [color={colour}, label={_quoted(label)}];")
    return "".join([f"digraph {_quoted(title)} {{\n", *(f"  {line}\n" for line in lines), "}\n"])


def _quoted(text: str) -> str:
    text = "".join(c if c.isprintable() else " " for c in text)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def to_dot(source: Any) -> str:
    """A drawing of what `graph` or `split` returned, with a box around each part."""
    graph = getattr(source, "graph", source)
    if not isinstance(graph, Graph):
        advice = "for a function, write program_graph(f).to_dot()"
        raise TypeError(f"to_dot takes what graph or split returned; {advice}")
    ids = {node: k for k, node in enumerate(graph)}
    nodes = {k: (node.format(), node.meta.get("part")) for node, k in ids.items()}
    edges = [(ids[operand], k, "black", "") for node, k in ids.items() for operand in node.inputs]
    for node, k in ids.items():
        for block, label in zip(node.blocks, ("body", "else")):
            edges += [(k, ids[inner], "gray60", label) for inner in block]
    return digraph(graph.fn.__name__, nodes, edges)
