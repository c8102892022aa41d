"""The base of the converters that turn blocks into functions, and their declarations."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import bound_names, own_nodes
from ast_xform.frontend.quoting import constant, name
from ast_xform.staging.converters.base import Converter, is_parameter, parameters
from ast_xform.staging.converters.jumps import Facts, blocks_of


class BlockConverter(Converter):
    def function(self, hint: str, body: list[Any], facts: Facts, *given: str) -> gast.FunctionDef:
        new = gast.FunctionDef(self.names.fresh(hint), parameters(*given), body, [], None, None, [])
        new.outer = facts.outer
        return new


class Declarations(Converter):
    """Make each block's function assign to the variables of the user's function."""

    def visit_FunctionDef(self, node: Any) -> Any:
        if hasattr(node, "must_declare"):
            self._declare(node)
        self.generic_visit(node)
        return node

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, gast.expr):
            return node
        for block in blocks_of(node)[:1]:
            block[:] = block or [gast.Pass()]
        if isinstance(node, (gast.Try, gast.TryStar)) and not (node.handlers or node.finalbody):
            node.finalbody = [gast.Pass()]
        return super().generic_visit(node)

    def _declare(self, function: Any) -> None:
        """The user's own declarations hold for the whole function, so they move to its top."""
        declared: dict[type, set[str]] = {gast.Global: set(), gast.Nonlocal: set()}
        annotated: set[str] = set()
        for part in _with_blocks(function):
            for holder in [part, *own_nodes(part.body)]:
                if holder is not part and isinstance(holder, (gast.FunctionDef, gast.ClassDef)):
                    continue
                for block in blocks_of(holder) if type(holder) is not gast.AsyncFunctionDef else ():
                    for stmt in list(block):
                        if type(stmt) in declared:
                            declared[type(stmt)].update(stmt.names)
                            block.remove(stmt)
                        elif type(stmt) is gast.AnnAssign and type(stmt.target) is gast.Name:
                            annotated.add(stmt.target.id)
                            block.remove(stmt)
        given = {node.id for node in gast.walk(function.args) if is_parameter(node)}
        needed = (
            _rebound_inside(function, declared[gast.Global]) | function.must_declare | annotated
        )
        _prepend(function, declared[gast.Global], declared[gast.Nonlocal], needed - given)


def _inner_blocks(function: Any) -> list[Any]:
    return [node for node in own_nodes(function.body) if hasattr(node, "outer")]


def _with_blocks(function: Any) -> list[Any]:
    return [function, *(part for inner in _inner_blocks(function) for part in _with_blocks(inner))]


def _rebound_inside(function: Any, globals_: set[str]) -> set[str]:
    """Declare what the function's blocks need, and give the names that they take from it."""
    taken: set[str] = set()
    for block in _inner_blocks(function):
        needed = _rebound_inside(block, globals_)
        assigned = bound_names(block.body) | needed
        given = {parameter.id for parameter in block.args.args}
        nonlocals = (assigned & block.outer) - globals_ - given
        _prepend(block, assigned & globals_, nonlocals, needed - given)
        taken |= nonlocals
    return taken


def _prepend(function: Any, globals_: set[str], nonlocals: set[str], locals_: set[str]) -> None:
    """An annotation with no value makes a variable local, and leaves it unbound."""
    unbound = locals_ - globals_ - nonlocals - bound_names(function.body)
    header = [
        kind(sorted(ids))
        for kind, ids in [(gast.Global, globals_), (gast.Nonlocal, nonlocals)]
        if ids
    ]
    header += [gast.AnnAssign(name(id, True), constant(...), None, 1) for id in sorted(unbound)]
    has_docstring = bool(function.body) and gast.get_docstring(function) is not None
    function.body[has_docstring:has_docstring] = header
