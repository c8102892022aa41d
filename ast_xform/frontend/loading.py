"""Turn trees into a module of live functions."""

from __future__ import annotations

import builtins
import itertools
import linecache
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import gast

from ast_xform.frontend.bytecode import quietly
from ast_xform.frontend.origins import SOURCE_MAP, SourceMap
from ast_xform.frontend.printing import render
from ast_xform.frontend.references import References
from ast_xform.frontend.trees import walk

_serial_numbers = itertools.count(1)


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

    _forget_with(source_map, filename)
    namespace = {**references.namespace, SOURCE_MAP: source_map}
    exec(code, namespace)
    return Module(source, namespace, filename)


def reloaded(
    functions: Mapping[str, tuple[CodeType, Any]], namespace: dict[str, Any]
) -> dict[str, Any]:
    """Add their code and defaults to the other globals of a module that another process loaded."""
    source_map = namespace[SOURCE_MAP]
    _forget_with(source_map, filename := register(source_map.text, next(iter(functions))))
    namespace["__builtins__"] = vars(builtins)

    def moved(code: Any) -> Any:
        if not isinstance(code, CodeType):
            return code
        return code.replace(co_filename=filename, co_consts=tuple(map(moved, code.co_consts)))

    for name, (code, defaults) in functions.items():
        namespace[name] = FunctionType(moved(code), namespace, None, defaults)
    return namespace


def _forget_with(source_map: SourceMap, filename: str) -> None:
    """The functions' globals keep the source map alive, and it keeps the lines in the cache."""
    weakref.finalize(source_map, linecache.cache.pop, filename, None).atexit = False


def register(source: str, title: str) -> str:
    """A new file name, under which `linecache` has the source."""
    filename = f"<ast_xform {title} {next(_serial_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return filename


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
