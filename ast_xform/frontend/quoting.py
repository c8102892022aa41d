"""Build trees from templates written as Python."""

from __future__ import annotations

import ast
import functools
import textwrap
from typing import Any

import gast

from ast_xform.frontend.trees import copy_tree, node_to_gast, rebuild

_SPLICED_FIELDS = frozenset({"args", "posonlyargs", "kwonlyargs", "elts", "values"})


def name(id: str, store: bool = False) -> gast.Name:
    return gast.Name(id, gast.Store() if store else gast.Load(), None, None)


def constant(value: object) -> gast.Constant:
    """A node that holds `value`, which may be any object."""
    return gast.Constant(value, None)


def pinned(value: object) -> gast.Constant:
    """A constant that is never spelled as `np.sin` is, since that name may be rebound."""
    node = constant(value)
    node.is_pinned = True
    return node


def quote(template: str, /, **parts: Any) -> list[gast.stmt]:
    """The template's statements, with each name in `parts` replaced by a copy of its part.

    A part is a node, a string (an identifier), a list of those, or else a constant's value.
    A list is spliced among statements, arguments, parameters or items, and is a tuple elsewhere.
    """
    return _fill_list(_parse(template, "exec"), parts, False)


def quote_expr(template: str, /, **parts: Any) -> gast.expr:
    """As `quote`, for one expression."""
    return _fill(_parse(template, "eval"), parts)


@functools.lru_cache(maxsize=4096)
def _parse(template: str, mode: str) -> Any:
    tree: Any = ast.parse(textwrap.dedent(template).strip(), "<template>", mode)
    return rebuild(tree.body, node_to_gast)


def _fill(node: Any, parts: dict[str, Any]) -> Any:
    kind: Any = type(node)
    if kind is gast.Name and node.id in parts:
        return _expression(parts[node.id], type(node.ctx))
    new = kind.__new__(kind)
    for field in kind._fields:
        child = getattr(node, field)
        if type(child) is list:
            child = _fill_list(child, parts, field in _SPLICED_FIELDS or kind is gast.Delete)
        elif isinstance(child, ast.AST):
            child = _fill(child, parts)
        setattr(new, field, child)
    if kind in (gast.FunctionDef, gast.ClassDef):
        new.name = _identifier(new.name, parts)
    elif kind in (gast.Global, gast.Nonlocal):
        new.names = [_identifier(id, parts) for id in new.names]
    return new


def _fill_list(nodes: list[Any], parts: dict[str, Any], splice: bool) -> list[Any]:
    filled: list[Any] = []
    for node in nodes:
        kind = type(node)
        if kind is gast.Expr and type(node.value) is gast.Name and node.value.id in parts:
            part = parts[node.value.id]
            filled += map(_statement, part if isinstance(part, list) else [part])
        elif splice and kind is gast.Name and isinstance(parts.get(node.id), list):
            filled += [_expression(item, type(node.ctx)) for item in parts[node.id]]
        else:
            filled.append(_fill(node, parts) if isinstance(node, ast.AST) else node)
    return filled


def _identifier(id: str, parts: dict[str, Any]) -> str:
    part = parts.get(id, id)
    return part if isinstance(part, str) else part.id


def _statement(part: Any) -> gast.stmt:
    if isinstance(part, gast.stmt):
        return copy_tree(part)
    return gast.Expr(_expression(part, gast.Load))


def _expression(part: Any, context: type) -> gast.expr:
    if isinstance(part, str):
        return gast.Name(part, context(), None, None)
    if isinstance(part, list):
        return gast.Tuple([_expression(item, context) for item in part], context())
    if not isinstance(part, ast.AST):
        return constant(part)
    node = copy_tree(part)
    _set_context(node, context)
    return node


def _set_context(node: Any, context: type) -> None:
    if "ctx" in node._fields and type(node.ctx) is not context:
        node.ctx = context()
        for child in [node.value] if type(node) is gast.Starred else getattr(node, "elts", ()):
            _set_context(child, context)
