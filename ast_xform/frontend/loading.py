"""Turn trees into a module of live functions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import gast

from ast_xform.frontend.bytecode import quietly
from ast_xform.frontend.listings import forget_with, register
from ast_xform.frontend.origins import SOURCE_MAP
from ast_xform.frontend.printing import render
from ast_xform.frontend.references import References
from ast_xform.frontend.trees import walk


@dataclass(frozen=True, eq=False)
class Module:
    """Generated source, and the globals that running it left."""

    source: str
    namespace: dict[str, Any] = field(repr=False)
    filename: str


def load(functions: list[gast.FunctionDef], title: str = "generated") -> Module:
    """Print, compile and run the definitions, in which a constant may hold any object."""
    references = References(*identifiers(functions))
    source_map = render(functions, references)
    source = source_map.text
    filename = register(source, title)
    with quietly():
        code = compile(source, filename, "exec", dont_inherit=True)

    forget_with(source_map, filename)
    namespace = {**references.namespace, SOURCE_MAP: source_map}
    exec(code, namespace)
    return Module(source, namespace, filename)


def identifiers(functions: list[gast.FunctionDef]) -> tuple[set[str], set[str]]:
    """The identifiers that the trees use in any way, and those that they bind."""
    read: set[str] = set()
    bound: set[str] = set()
    for node in walk(functions):
        kind = type(node)
        if kind is gast.Name:
            (read if type(node.ctx) is gast.Load else bound).add(node.id)
        elif kind is gast.arguments:
            parameters = *node.posonlyargs, *node.args, node.vararg, *node.kwonlyargs, node.kwarg
            bound.update(parameter.id for parameter in parameters if parameter)
        elif kind is gast.alias:
            bound.add(node.asname or node.name.partition(".")[0])
        elif kind in (gast.Global, gast.Nonlocal):
            bound.update(node.names)
        elif isinstance(name := node.__dict__.get("name") or node.__dict__.get("rest"), str):
            bound.add(name)
    return read | bound, bound
