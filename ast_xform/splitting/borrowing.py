"""Regions for native code, which cannot change an object: their callers do that afterwards.

    for v in x:                    total = borrowed(self, "total")
        self.total += v            new = extension(held, "value")
        out.append(v)      ->      for v in x:
                                       total += v
                                       new.append(v)

So it is with global variables, and with the items of a dict that have strings for keys. The
specialiser refuses the region if it also reaches what is borrowed in another way.
"""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import own_nodes
from ast_xform.core.form import Block
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.optimise.syntax import Node, is_load, nodes_under, placed
from ast_xform.splitting.boundary import Held, borrowed, entry, extension, leaving, shared
from ast_xform.splitting.outlining import Outline

Path = tuple[str, ...]  # a variable, and perhaps one attribute, or "[]" and a key
_ADDING = ("append", "extend")


def _path(node: Node) -> Path | None:
    match node:
        case gast.Name(id=variable):
            return (variable,)
        case gast.Attribute(value=gast.Name(id=variable), attr=attribute):
            return variable, attribute
        case gast.Subscript(value=gast.Name(id=variable), slice=gast.Constant(value=str(key))):
            return variable, "[]", key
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
            if path in stored and not path[1:] and path[0] not in self.flow.locals:
                start += self._borrow_global(path[0], variables)
            elif path[2:] and path in stored and path[0] in fixed:
                start += self._borrow_item(path, variables)
            if path[2:] or path[0] not in fixed:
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

    def _borrow_global(self, identifier: str, variables: dict[Path, str]) -> Block:
        if identifier not in self.assigned:  # it belongs to a comprehension
            return []
        variables[identifier,] = variable = self.names.fresh(identifier)
        self.assigned = self.assigned - {identifier}
        self.passed[variable] = name(identifier)
        self.stores[variable] = quote("g = v", g=identifier, v=variable)
        return quote("v = shared(v, key)", v=variable, shared=shared, key=constant(identifier))

    def _borrow_item(self, path: Path, variables: dict[Path, str]) -> Block:
        table, _, key = path
        nodes = list(nodes_under(self.body))
        by_key = {node.value for node in nodes if (_path(node) or ())[2:]}
        if any(_path(node) == (table,) and node not in by_key for node in nodes):
            return []
        variables[path] = variable = self.names.fresh(f"{table}_item")
        parts = {"table": table, "key": constant(key), "v": variable}
        self.stores[variable] = quote("table[key] = v", **parts)
        return quote("v = entry(table, key)", entry=entry, **parts)

    def results(self, values: list[Node]) -> Node:
        captured = constant(tuple(sorted(self.assigned & self.flow.captured)))
        parts = {"leaving": leaving, "values": super().results(values), "captured": captured}
        return quote_expr("leaving(values, captured)", **parts)
