"""Which comprehensions a graph can show as loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, own_nodes
from ast_xform.core.records import lookup
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.optimise.syntax import Node, holds, nodes_under

_CONSUMERS = (sum, min, max, list, tuple, set, sorted, math.fsum, math.prod)


def open_comprehensions(tree: Node, resolve: Callable[[Node], Any]) -> dict[Node, set[str]]:
    """Those that may run as loops of the function itself, with new names for their variables.

    A generator counts if all its items are taken at once, and nothing can tell in what order.
    """

    def is_known(call: Node) -> bool:
        callee = resolve(call.func)
        if not callable(callee):
            return hasattr(np.ndarray, getattr(call.func, "attr", ""))
        return bool(lookup(callee)) or callee in (*_CONSUMERS, range, len, zip, enumerate)

    nodes = list(nodes_under(tree.body))
    calls = [node for node in nodes if isinstance(node, gast.Call)]
    consumed = {
        call.args[0]
        for call in calls
        if call.args and any(resolve(call.func) is fn for fn in _CONSUMERS)
        if all(is_known(inner) for inner in nodes_under([call]) if isinstance(inner, gast.Call))
    }

    def is_eager(node: Node) -> bool:
        if isinstance(node, gast.GeneratorExp):
            return node in consumed
        return not isinstance(node, (gast.Lambda, gast.NamedExpr))

    names, opened = Names(identifiers([tree])[0]), {}
    outermost = [node for node in own_nodes(tree.body) if isinstance(node, COMPREHENSIONS)]
    for node in dict.fromkeys(nodes_under(outermost)):
        if not isinstance(node, COMPREHENSIONS) or not all(map(is_eager, nodes_under([node]))):
            continue
        if holds(targets := [clause.target for clause in node.generators], gast.Starred):
            continue
        renamed = {variable: names.fresh(variable) for variable in sorted(bound_names(targets))}
        for use in set(nodes_under([node])) - set(nodes_under([node.generators[0].iter])):
            if isinstance(use, gast.Name):
                use.id = renamed.get(use.id, use.id)
        opened[node] = set(renamed.values())
    return opened
