"""Regions for native code, which cannot change an object: their callers do that afterwards.

    for v in x:                    total = borrowed(self, "total")
        self.total += v            new = extension(held, "value")
        out.append(v)      ->      for v in x:
                                       total += v
                                       new.append(v)

The specialiser refuses the region if it also reaches that attribute or that list in another way.
"""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import own_nodes
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.optimise.syntax import Node, is_load, nodes_under, placed
from ast_xform.splitting.boundary import Held, borrowed, extension, leaving
from ast_xform.splitting.outlining import Outline

Path = tuple[str, ...]  # a variable, and perhaps one attribute
_ADDING = ("append", "extend")


def _path(node: Node) -> Path | None:
    match node:
        case gast.Name(id=variable):
            return (variable,)
        case gast.Attribute(value=gast.Name(id=variable), attr=attribute):
            return variable, attribute
    return None


def added_to(node: Node) -> Node | None:
    """The list, if this is a statement that adds to the end of one."""
    match node:
        case gast.Expr(value=gast.Call(func=gast.Attribute(value=holder, attr=method))):
            return holder if method in _ADDING else None
    return None


class _Renaming(gast.NodeTransformer):
    def __init__(self, variables: dict[Path, str]) -> None:
        self.variables = variables

    def visit(self, node: Node) -> Any:
        if (path := _path(node)) in self.variables:
            return placed(gast.Name(self.variables[path], node.ctx, None, None), node)
        return node if isinstance(node, gast.Constant) else self.generic_visit(node)


class NativeOutline(Outline):
    def adapt(self) -> None:
        nodes = list(own_nodes(self.body))
        stored = {_path(n) for n in nodes if isinstance(getattr(n, "ctx", None), gast.Store)}
        holders = set(filter(None, map(added_to, nodes)))
        otherwise_used = {_path(node) for node in nodes_under(self.body) if node not in holders}
        unsure = self.flow.unbound_before(self.run[0])
        uses = [node for node in nodes_under(self.body) if isinstance(node, gast.Name)]
        rebound = {use.id for use in uses if not is_load(use)}  # in inner scopes too
        fixed = (self.flow.locals | self.outer) - self.assigned - rebound - unsure
        variables: dict[Path, str] = {}
        start = []
        for path in sorted(filter(None, stored | set(map(_path, holders)) - otherwise_used)):
            if path[0] not in fixed:
                continue
            variables[path] = variable = self.names.fresh("_".join(path))
            spelled = gast.Attribute(name(path[0]), path[1], gast.Load()) if path[1:] else path[0]
            template = "path = v" if path in stored else "path.extend(v)"
            self.stores[variable] = quote(template, path=spelled, v=variable)
            owner, attribute = path if path[1:] else (self.names.fresh("held"), "value")
            if not path[1:]:
                self.passed[owner] = quote_expr("held(v)", held=Held, v=path[0])
            parts = {"take": borrowed if path in stored else extension, "key": constant(attribute)}
            start += quote("v = take(owner, key)", v=variable, owner=owner, **parts)
        self.body = [*placed(start, self.run[0]), *map(_Renaming(variables).visit, self.body)]

    def results(self, values: list[Node]) -> Node:
        captured = constant(tuple(sorted(self.assigned & self.flow.captured)))
        parts = {"leaving": leaving, "values": super().results(values), "captured": captured}
        return quote_expr("leaving(values, captured)", **parts)
