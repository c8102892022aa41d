"""What all the converters share."""

from __future__ import annotations

from typing import Any

import gast

from ast_xform.analysis.scopes import own_nodes
from ast_xform.frontend.naming import Names
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant, name

DEFINITIONS = (gast.FunctionDef, gast.AsyncFunctionDef)
SUSPENSIONS = (gast.Yield, gast.YieldFrom, gast.Await, gast.AsyncFor, gast.AsyncWith)
_UNEVALUATED = ("annotation", "returns", "type_params", "pattern")


class Converter(gast.NodeTransformer):
    """Rewrites one construct into calls of the operators, which the code knows as `stage`.

    New nodes take the origin of the node that they replace.
    """

    def __init__(self, stage: str, names: Names) -> None:
        self.stage, self.names = stage, names

    def visit(self, node: Any) -> Any:
        new = super().visit(node)
        if hasattr(node, "origin"):
            for made in new if isinstance(new, list) else [new]:
                _locate(made, node.origin)
        return new

    def generic_visit(self, node: Any) -> Any:
        kept = {field: node.__dict__.pop(field) for field in _UNEVALUATED if field in node.__dict__}
        super().generic_visit(node)
        node.__dict__.update(kept)
        return node

    def visit_Constant(self, node: Any) -> Any:
        return node

    visit_Name = visit_TypeAlias = visit_Constant

    def operator(self, which: str, /, *args: Any, **options: Any) -> gast.Call:
        """`stage.which(*args, **options)`, leaving out the options that are empty."""
        keywords = [gast.keyword(key, constant(value)) for key, value in options.items() if value]
        return gast.Call(gast.Attribute(name(self.stage), which, gast.Load()), list(args), keywords)

    def is_operator(self, node: Any) -> bool:
        owner: Any = getattr(getattr(node, "func", None), "value", None)
        return type(owner) is gast.Name and owner.id == self.stage


def _locate(node: Any, origin: Any) -> None:
    if not hasattr(node, "origin"):
        node.origin = origin
        for child in gast.iter_child_nodes(node):
            _locate(child, origin)


def parameters(*names: str) -> gast.arguments:
    declared = [gast.Name(each, gast.Param(), None, None) for each in names]
    return gast.arguments(declared, [], None, [], [], None, [])


def is_parameter(node: Any) -> bool:
    return type(node) is gast.Name and isinstance(node.ctx, gast.Param)


def thunk(body: Any, *names: str) -> gast.Lambda:
    return gast.Lambda(parameters(*names), body)


def can_defer(*expressions: Any) -> bool:
    """Whether the expressions would mean the same inside a lambda."""
    return not any(
        isinstance(node, (gast.NamedExpr, *SUSPENSIONS)) or is_async_comprehension(node)
        for node in own_nodes(expressions)
    )


def is_async_comprehension(node: Any) -> bool:
    return isinstance(node, gast.comprehension) and bool(node.is_async)


def label(node: Any) -> gast.Constant:
    """How an error names the thing that is written to."""
    while isinstance(node, gast.Subscript):
        node = node.value
    is_path = all(
        isinstance(part, (gast.Name, gast.Attribute, gast.Load)) for part in gast.walk(node)
    )
    return constant(to_source(node) if is_path else "this value")
