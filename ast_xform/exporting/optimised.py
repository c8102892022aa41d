"""The tree of an exported plain function, such as `optimize` returns."""

from __future__ import annotations

import types
from typing import Any

import gast

from ast_xform.analysis.scopes import local_names, mentioned_names
from ast_xform.core.form import Stmt
from ast_xform.exporting.linking import linked
from ast_xform.exporting.parameters import annotation
from ast_xform.frontend.origins import variant_maps
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import quote_expr
from ast_xform.frontend.signatures import signature_of
from ast_xform.frontend.source import function_origin, parse_function
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.syntax import is_docstring, parameters


def plain_function(fn: types.FunctionType, title: str) -> Stmt:
    tree = copy_tree(parse_function(fn, coroutines=True))
    if fn.__code__.co_filename in variant_maps:
        _cut_guard(fn, tree)
    tree = linked(fn, tree, function_origin(fn))
    signature = signature_of(fn)
    hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    for parameter in parameters(tree):
        if parameter.id in hints:
            parameter.annotation = annotation(hints[parameter.id], fn.__globals__)
    tree.name, tree.returns = title, annotation(signature.return_annotation, fn.__globals__)
    return tree


def _cut_guard(fn: types.FunctionType, tree: Stmt) -> None:
    """Nothing rebinds an exported module's globals, so only the tests of hints need remain."""
    at = int(is_docstring(tree.body[0]))
    match tree.body[at:]:
        case [gast.If() as guard, *_] if _calls_original(fn, guard):
            tests = _conjuncts(quote_expr("not fails", fails=guard.test))
        case [gast.Try(body=checks), gast.If() as guard, *_] if _calls_original(fn, guard):
            holds = mentioned_names([guard.test])
            every = [test for check in checks for test in _conjuncts(check.value)]
            tests = [test for test in every if mentioned_names([test]) != holds]
        case _:
            return
    own = local_names(tree)
    hints = [test for test in tests if mentioned_names([test]) & own]
    if hints:
        holding = gast.BoolOp(gast.And(), hints) if hints[1:] else hints[0]
        guard.test = quote_expr("not holding", holding=holding)
    if all(_holds(fn, test) for test in tests if test not in hints):
        tree.body[at : tree.body.index(guard) + 1] = [guard] * bool(hints)
    else:  # a global has changed since, so the original is what runs
        tree.body[at:] = guard.body


def _calls_original(fn: types.FunctionType, guard: Stmt) -> bool:
    cells = mentioned_names(guard.body).intersection(fn.__code__.co_freevars)
    return any(cell.startswith("original_") for cell in cells)


def _conjuncts(test: Any) -> list[Any]:
    match test:
        case gast.UnaryOp(op=gast.Not(), operand=gast.UnaryOp(op=gast.Not(), operand=inner)):
            return _conjuncts(inner)
        case gast.BoolOp(op=gast.And()):
            return [part for value in test.values for part in _conjuncts(value)]
    return [test]


def _holds(fn: types.FunctionType, test: Any) -> bool:
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
    scope = {name: cell.cell_contents for name, cell in cells if name in mentioned_names([test])}
    try:
        return bool(eval(to_source(test), fn.__globals__, scope))
    except (NameError, AttributeError):
        return False
