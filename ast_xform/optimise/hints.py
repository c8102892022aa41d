"""What the caller promises about parameters, and the tests that check it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.evaluation import exact_key
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.frontend.references import is_singleton
from ast_xform.frontend.trees import walk
from ast_xform.optimise.facts import ANYTHING, Fact, is_immutable, kind, known
from ast_xform.optimise.syntax import Node, parameters
from ast_xform.optimise.unit import Unit


class Hint(NamedTuple):
    name: str
    fact: Fact
    test: Node


def hinted(unit: Unit, values: Mapping[str, Any], types: Mapping[str, Any]) -> Iterator[Hint]:
    names = [parameter.id for parameter in parameters(unit.tree)]
    for name in {**types, **values}:
        if name not in names:
            cause = f"{unit.tree.name} has no parameter {name!r}"
            advice = f"Give hints for {', '.join(names) or 'none'}."
            raise UnsupportedError(cause, getattr(unit.tree, "origin", None), advice)
        if name in values:
            yield _of_value(unit, name, values[name])
        elif type(types[name]) is np.ndarray:
            yield _of_array(unit, name, types[name])
        elif isinstance(types[name], type):
            yield _of_class(unit, name, types[name])
        else:
            cause = f"the type given for {name!r} is neither a class nor an example of an array"
            advice = "Write, for example, arg_types={'n': int, 'x': np.empty((3, 4))}."
            raise UnsupportedError(cause, getattr(unit.tree, "origin", None), advice)


def _class(unit: Unit, cls: type) -> Any:
    return cls if cls.__module__ == "builtins" else unit.pin(cls.__name__, cls)


def _of_class(unit: Unit, name: str, cls: type) -> Hint:
    test = "type(x) is cls" + " and x.dtype.kind in 'biufc'" * (cls is np.ndarray)
    return Hint(name, kind(cls), quote_expr(test, type=type, x=name, cls=_class(unit, cls)))


def _of_array(unit: Unit, name: str, example: Any) -> Hint:
    """Any array of that shape and dtype, and in C order if the example is."""
    if example.dtype.kind not in "biufc" or _reshapes_in_place(unit.tree):
        return _of_class(unit, name, np.ndarray)
    contiguous = example.flags.c_contiguous
    fact = replace(kind(np.ndarray), shape=example.shape, dtype=example.dtype)
    test = "type(x) is cls and x.shape == shape and x.dtype == dtype"
    test += " and x.flags.c_contiguous" * contiguous
    parts = {"cls": _class(unit, np.ndarray), "shape": example.shape, "dtype": example.dtype}
    return Hint(
        name, replace(fact, contiguous=contiguous), quote_expr(test, type=type, x=name, **parts)
    )


def _of_value(unit: Unit, name: str, value: Any) -> Hint:
    if type(value) is np.ndarray:  # its contents can change, so only its layout is used
        return _of_array(unit, name, value)
    parts = {"type": type, "x": name, "cls": type(value), "value": constant(value)}
    if is_singleton(value):
        return Hint(name, known(value), quote_expr("x is value", **parts))
    if type(value) in (int, str, bytes) or (type(value) is float and abs(value) > 0):
        return Hint(name, known(value), quote_expr("type(x) is cls and x == value", **parts))
    if is_immutable(value) and known(value).has_value:
        alias = unit.pin(f"key_of_{name}", exact_key(value))
        test = quote_expr("key(x) == value", key=exact_key, x=name, value=alias)
        return Hint(name, known(value), test)
    if not callable(value):
        return _of_class(unit, name, type(value))
    alias = unit.pin(f"known_{name}", value)
    fact = replace(ANYTHING, value=value, path=alias)
    return Hint(name, fact, quote_expr("x is value", x=name, value=alias))


def _reshapes_in_place(tree: Node) -> bool:
    return any(
        node.attr == "resize" or (node.attr in ("shape", "dtype") and type(node.ctx) is gast.Store)
        for node in walk(tree.body)
        if isinstance(node, gast.Attribute)
    )
