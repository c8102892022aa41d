"""Convert a function, once for each piece of code."""

from __future__ import annotations

import importlib
import types
import weakref
from collections.abc import Callable
from typing import Any

import gast

from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.source import copy_tree, parse_function
from ast_xform.frontend.variants import instantiate, variant
from ast_xform.optimise.scope import sees_variables
from ast_xform.passes.ladders import flatten_ladders
from ast_xform.staging.converters import CONVERTERS

_TITLE, _UNCHANGED = "to_graph", "unconverted"

OWN = object()  # pinned in a version, for a value that differs between the functions that share it


class Versions:
    """One changed version of each piece of code, for all the functions that have that code."""

    def __init__(self, make: Callable[[types.FunctionType], types.FunctionType]) -> None:
        self._make = make
        self._known: dict[int, tuple[types.CodeType, dict[str, Any]]] = {}  # with the cells it adds

    def instance(self, fn: types.FunctionType, own: Any = None) -> types.FunctionType:
        original = fn.__code__
        if (known := self._known.get(id(original))) is None:
            with deep_recursion():
                new = self._make(fn)
            cells = zip(new.__code__.co_freevars, new.__closure__ or ())
            added = {name: cell for name, cell in cells if name not in original.co_freevars}
            known = self._known[id(original)] = new.__code__, added
            weakref.finalize(original, self._known.pop, id(original), None)
        code, added = known
        if own is not None:
            added = {
                n: types.CellType(own) if c.cell_contents is OWN else c for n, c in added.items()
            }
        return instantiate(code, fn, added | dict(zip(original.co_freevars, fn.__closure__ or ())))


def is_converted(fn: types.FunctionType) -> bool:
    return fn.__code__.co_filename.startswith(f"<ast_xform {_TITLE} ")


def converted(fn: types.FunctionType) -> types.FunctionType:
    """The function with operators in place of its constructs, on its own globals and cells.

    One that looks at its own frame keeps its code, and `is_converted` is false for it.
    """
    return fn if is_converted(fn) else _conversions.instance(fn)


def _convert(fn: types.FunctionType) -> types.FunctionType:
    tree = copy_tree(parse_function(fn, coroutines=True))
    variables = {*fn.__code__.co_varnames, *fn.__code__.co_cellvars, *fn.__code__.co_freevars}
    others = (node for node in gast.walk(tree) if getattr(node, "id", None) not in variables)
    if any(map(sees_variables, others)):  # it would see the converter's, and miss its own
        return variant(fn, tree, title=_UNCHANGED)
    names = Names([*identifiers([tree])[0], *fn.__code__.co_freevars])
    stage = names.fresh("stage")
    written = tree.args
    defaults = copy_tree(written.defaults), copy_tree(written.kw_defaults)
    flatten_ladders(tree, names.fresh)
    for converter in CONVERTERS:
        tree = converter(stage, names).visit(tree)
    tree.args.defaults, tree.args.kw_defaults = defaults
    operators = importlib.import_module("ast_xform.staging.operators")
    return variant(fn, tree, pinned={stage: operators}, title=_TITLE)


_conversions = Versions(_convert)
