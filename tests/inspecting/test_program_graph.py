"""Program graphs, against edges worked out from Python's rules and against real runs."""

import itertools
import re
import sys

import gast
import numpy as np
import pytest

import ast_xform as ax
from ast_xform import toolkit


def halve(x, n):
    y = x
    while n > 0:
        if y > 1:
            y = y / 2
        n -= 1
    return y


def names(graph, identifier):
    return [node for node in graph.nodes if type(node) is gast.Name and node.id == identifier]


def lines(graph, node, kind):
    first = graph.tree.lineno
    return sorted(target.lineno - first for target in graph.targets(node, kind))


def test_each_node_has_an_id_and_one_parent():
    graph = toolkit.program_graph(ax.grad(halve))
    nodes = {n for n in gast.walk(graph.tree) if not isinstance(n, gast.expr_context)}
    assert all(graph.nodes[graph.ids[node]] is node for node in nodes)
    children = [edge.target for edge in graph.edges if edge.kind == "syntax"]
    assert sorted(children) == sorted(graph.ids[node] for node in nodes - {graph.tree})


def test_dataflow():
    graph = toolkit.program_graph(halve)
    first, tested, written, halved, returned = names(graph, "y")
    assert graph.targets(returned, "last_write") == [first, written]
    assert graph.targets(returned, "last_read") == [tested, halved]
    assert graph.targets(halved, "last_read") == [tested]
    assert graph.targets(written, "computed_from") == [halved]
    parameter, test, step = names(graph, "n")
    assert graph.targets(test, "last_write") == [parameter, step]
    assert graph.targets(step, "last_read") == [test]


def test_order_and_scopes_within_a_statement():
    graph = toolkit.program_graph(
        """
        def f(a, x):
            b = a or (x := 1)
            c = [x for x in b]
            p, q = x, c
            def g():
                return p
        """
    )
    parameter, walrus, inner_read, inner_write, last = names(graph, "x")
    assert graph.targets(last, "last_write") == [parameter, walrus]
    assert graph.targets(inner_read, "last_write") == [inner_write]
    assert graph.targets(names(graph, "p")[0], "computed_from") == [last]
    assert lines(graph, names(graph, "p")[1], "last_write") == [3]


def tangled(items):
    total = 0
    for item in items:
        try:
            if item is None:
                continue
            total += 1 / item
        except ZeroDivisionError:
            break
        finally:
            total += 1
    else:
        total = -total
    return total


@pytest.mark.parametrize("items", [[], [1, None, 2], [1, 0, 2]])
def test_every_step_of_a_run_is_a_control_edge(items):
    graph, visited = toolkit.program_graph(tangled), []

    def trace(frame, event, argument):
        visited.extend([frame.f_lineno] * (event == "line"))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    tangled(items)
    sys.settrace(previous)
    line = dict(graph.to_networkx().nodes(data="line"))
    edges = {(line[e.source], line[e.target]) for e in graph.edges if e.kind == "control"}
    assert len(visited) > 2 and set(itertools.pairwise(visited)) <= edges


def test_the_exports_agree_and_hold_the_users_edges():
    graph = toolkit.program_graph(halve)
    graph.add_edge(graph.add_node("note"), graph.tree.body[0], "about")
    arrays, network = graph.to_arrays(), graph.to_networkx()
    kinds = [arrays.edge_names[k] for k in arrays.edge_kinds]
    edges = sorted(zip(*arrays.edge_index.tolist(), kinds, strict=True))
    assert edges == sorted(network.edges(data="kind")) == sorted(e[:3] for e in graph.edges)
    assert (graph.ids["note"], graph.ids[graph.tree.body[0]], "about") in edges
    drawn = re.findall(r"n(\d+) -> n(\d+)", graph.to_dot())
    assert sorted((int(a), int(b)) for a, b in drawn) == [edge[:2] for edge in edges]
    assert arrays.node_names[arrays.node_kinds[0]] == "FunctionDef"
    with pytest.raises(KeyError, match="not in the graph"):
        graph.add_edge(gast.Pass(), 0, "about")


def test_the_users_text_stays_text_in_dot():
    graph = toolkit.program_graph("def f():\n    return '\"]; n0 -> n0; \\\\'")
    text = graph.to_dot("control", {2: 'a "group"'})
    assert re.sub(r'"(\\.|[^"\\])*"', "", text).count("->") == 2
    assert r'label="a \"group\""' in text


def test_a_split_has_a_box_for_each_part():
    def f(x):
        return np.exp(np.exp(np.sort(np.sin(np.sin(x)))))

    split = toolkit.split(f, toolkit.OperatorSupport([np.sin, np.exp]), np.ones(3))
    outside, first, second = toolkit.to_dot(split).split("subgraph")
    assert "[sort]" in outside and first.count("[sin]") == second.count("[exp]") == 2
    assert second.count("->") == 6


def test_a_missing_networkx_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(ImportError, match="pip install"):
        toolkit.program_graph(halve).to_networkx()
