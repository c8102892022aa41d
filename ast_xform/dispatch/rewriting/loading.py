"""Compiles changed versions of a function, to run with its own globals, cells and defaults."""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import gast

from ast_xform.dispatch.rewriting.rewriter import HOOKS, Rewriter
from ast_xform.errors import Error
from ast_xform.frontend.bytecode import nested_codes
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.source import copy_tree, parse_function, remember_original
from ast_xform.frontend.trees import located, rebuild
from ast_xform.frontend.variants import compile_like, instantiate

hooks: Any = types.ModuleType("hooks")  # what rewritten code calls; `calls` fills it in

# By the identity of the original. A rewritten code object has None: it is its own version.
_versions: dict[int, types.CodeType | Error | None] = {}


def rewritten(fn: types.FunctionType) -> types.FunctionType | Error:
    """The function with each operation dispatched, or the reason why there is none."""
    key = id(fn.__code__)
    if key not in _versions:
        _remember(fn.__code__, _rewrite(fn))
    code = _versions[key]
    if code is None:
        return fn
    return instantiate(code, fn) if isinstance(code, types.CodeType) else code


def is_rewritten(code: types.CodeType) -> bool:
    return _versions.get(id(code), code) is None


def _rewrite(fn: types.FunctionType) -> types.CodeType | Error:
    try:
        tree = copy_tree(parse_function(fn))
    except Error as error:
        return error.with_traceback(None)
    with deep_recursion():
        code = _compile(Rewriter(functools.partial(_inserts_gradient, fn)).visit(tree), fn.__code__)
    for inner in nested_codes(code):
        _remember(inner, None)
    originals = _inner_functions(fn.__code__)
    for key, versions in _inner_functions(code).items():
        if len(versions) == len(originals[key]):
            for version, original in zip(versions, originals[key]):
                remember_original(version, original)  # so that native regions can call it
    return code


def _inner_functions(code: types.CodeType) -> dict[Any, list[types.CodeType]]:
    found = collections.defaultdict(list)
    for inner in nested_codes(code):
        if inner is not code:
            found[inner.co_name, inner.co_firstlineno, inner.co_freevars].append(inner)
    return found


def _remember(code: types.CodeType, version: types.CodeType | Error | None) -> None:
    _versions[id(code)] = version
    weakref.finalize(code, _versions.pop, id(code), None)


def _inserts_gradient(fn: types.FunctionType, node: Any) -> bool:
    """Whether an expression spells `insert_grad_of`, or a global alias of it."""
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    return getattr(fn.__globals__.get(name), "__name__", name) == "insert_grad_of"


@functools.lru_cache(maxsize=4096)
def only_partials(rule: Any, wanted: tuple[bool, ...]) -> Callable[..., Any]:
    """An elementwise rule that leaves the unwanted items of its final tuple uncomputed."""
    if all(wanted) or type(rule) is not types.FunctionType:
        return rule
    try:
        tree = copy_tree(parse_function(rule))
    except Error:
        return rule
    last = tree.body[-1]
    items = getattr(last.value, "elts", []) if isinstance(last, gast.Return) else []
    if len(items) != len(wanted) or any(isinstance(item, gast.Starred) for item in items):
        return rule
    items[:] = [item if keep else gast.Constant(None, None) for item, keep in zip(items, wanted)]
    plain = instantiate(_compile(copy_tree(tree), rule.__code__), rule)
    code = _compile(Rewriter(lambda node: False).visit(tree), rule.__code__)
    _remember(plain.__code__, code)
    for inner in nested_codes(code):
        _remember(inner, None)
    return plain


def _compile(tree: gast.FunctionDef, like: types.CodeType) -> types.CodeType:
    return compile_like(rebuild(tree, located), like, link=_with_hooks)


def _with_hooks(constant: Any) -> Any:
    return hooks if type(constant) is str and constant == HOOKS else constant
