"""Find and parse the source of a function."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import gast

from ast_xform.errors import Origin, SourceNotFoundError, UnsupportedError
from ast_xform.frontend.bytecode import (
    enclosing_class,
    nested_codes,
    quietly,
    recompile,
    same_program,
)
from ast_xform.frontend.origins import (
    SourceMap,
    caller_origin,
    function_origin,
    source_lines,
    source_map_of,
)
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.shells import typed_in
from ast_xform.frontend.trees import copy_tree, node_to_gast, rebuild

__all__ = ["caller_origin", "copy_tree", "function_origin", "parse_function"]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_IDENTIFIER_FIELDS = ("id", "attr", "name", "asname", "rest")

# By identity, because equal code objects can come from different files.
_trees: dict[int, gast.FunctionDef] = {}
_originals: dict[int, types.CodeType] = {}  # of code that was compiled from a rewritten tree
_received: dict[str, None] = {}  # the files of unpickled functions, the latest last


def parse_function(fn: types.FunctionType, coroutines: bool = False) -> gast.FunctionDef:
    """The tree of the function's own code, with an `origin` on every node.

    The tree is shared between callers, so change only a copy. Its defaults are the expressions
    as written; their values are in `fn.__defaults__` and `fn.__kwdefaults__`.
    """
    code = getattr(fn, "__code__", None)
    if not isinstance(code, types.CodeType):
        cause = f"{getattr(fn, '__name__', type(fn).__name__)} is not a function written in Python"
        raise SourceNotFoundError(cause, caller_origin(), "Call it from a `def` or a `lambda`.")
    code = _originals.get(id(code), code)
    tree = _trees.get(id(code))
    if tree is None:
        with deep_recursion():
            file, node = _find(code, fn.__globals__)
        converter = _Converter(file, code, source_map_of(code, fn.__globals__))
        remember_tree(code, tree := converter.function(node))
    if isinstance(tree, gast.AsyncFunctionDef) and not coroutines:
        advice = "Move the computation into a plain `def`."
        raise UnsupportedError(f"{tree.name} is a coroutine function", tree.origin, advice)
    return tree


def remember_tree(code: types.CodeType, tree: gast.FunctionDef) -> None:
    _trees[id(code)] = tree
    weakref.finalize(code, _trees.pop, id(code), None)


def remember_original(code: types.CodeType, original: types.CodeType) -> None:
    """Have a rewritten form of some code parse as that code does."""
    _originals[id(code)] = original
    weakref.finalize(code, _originals.pop, id(code), None)


def receive(file: str, lines: list[str]) -> None:
    """Keep the source of functions that another process has sent."""
    if linecache.getlines(file) != lines:
        file = f"<{file} as received {hash(tuple(lines)):x}>"
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    _received.pop(file, None)
    _received[file] = None


def _find(code: types.CodeType, namespace: dict[str, Any]) -> tuple[str, ast.AST]:
    file = code.co_filename
    if file.startswith("<frozen "):
        file = namespace.get("__file__", file)
    for _ in range(2):
        lines = source_lines(file, namespace)
        for candidates in _candidates(lines, code):
            if node := _best_match(candidates, code):
                return file, node
        linecache.checkcache(file)  # the cached lines may be older than a reloaded module
    if _received or not lines:  # cloudpickle drops the names of files
        others = (*reversed(_received), str(namespace.get("__file__")))
        for other in itertools.chain(typed_in(code, namespace), others):
            for candidates in _candidates(linecache.getlines(other), code):
                if node := _best_match(candidates, code):
                    return other, node
    origin = Origin(file, code.co_name, code.co_firstlineno)
    if lines:
        raise SourceNotFoundError(
            f"the source of {code.co_qualname} is not the code that is running",
            origin,
            "If the file has changed since it was imported, reload the module or restart Python.",
        )
    raise SourceNotFoundError(
        f"the source of {code.co_qualname} cannot be found",
        origin,
        "Define it in a file or a notebook cell: `exec` keeps no source, nor does the prompt "
        "before Python 3.13.",
    )


def _candidates(lines: list[str], code: types.CodeType) -> Iterator[list[Any]]:
    """The definitions that start on the code's first line: in its block, then in the whole file."""
    first = code.co_firstlineno
    if first > len(lines):
        return
    if code.co_name != "<lambda>":
        yield _parse_block(lines, code)
    yield _definitions_by_line("".join(lines)).get(first, [])


def _parse_block(lines: list[str], code: types.CodeType) -> list[Any]:
    """Parse only the indented block at the code's first line, since files can be very long."""
    first = code.co_firstlineno
    end = max(line or first for inner in nested_codes(code) for _, _, line in inner.co_lines())
    margin = lines[first - 1].removesuffix(lines[first - 1].lstrip())
    inside = (margin + " ", margin + "\t", margin + ")")
    while end < len(lines) and (lines[end].startswith(inside) or lines[end].lstrip()[:1] in "#"):
        end += 1
    padding = "if 1:" * bool(margin) + "\n" * (first - 1)
    module = _parse(padding + "".join(lines[first - 1 : end]))
    body = getattr(module.body[0], "body", []) if margin and module.body else module.body
    return [node for node in body[:1] if isinstance(node, _DEFINITIONS)]


@functools.lru_cache(maxsize=16)
def _definitions_by_line(text: str) -> dict[int, list[Any]]:
    found = defaultdict(list)
    for node in ast.walk(_parse(text)):
        if isinstance(node, _DEFINITIONS):
            found[(getattr(node, "decorator_list", None) or [node])[0].lineno].append(node)
    return found


def _parse(text: str) -> ast.Module:
    """The text's tree, which is empty if the text is not Python."""
    try:
        with quietly():
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _best_match(candidates: list[Any], code: types.CodeType) -> ast.AST | None:
    """The candidate that compiles to `code`; among twins, the one at the same columns."""
    matches = {}
    for node in candidates:
        try:
            again = recompile(node, code)
        except RecursionError:  # Python compiles deeper text than it does trees
            raise UnsupportedError(
                f"an expression in {code.co_qualname} is too long for this version of Python",
                Origin(code.co_filename, code.co_name, code.co_firstlineno),
                "Split it into several statements.",
            ) from None
        if again and same_program(code, again, node):
            matches[node] = len(set(again.co_positions()).intersection(code.co_positions()))
    return max(matches, key=matches.__getitem__, default=None)


class _Converter:
    """Turns a definition into gast, giving origins and mangling private names."""

    def __init__(self, file: str, code: types.CodeType, source_map: SourceMap | None) -> None:
        self.file, self.source_map = file, source_map
        # For each new node: its function's name, its class's name, and its own name as written.
        self.scopes: dict[Any, tuple[str, str, str]] = {
            None: (code.co_name, enclosing_class(code), "")
        }

    def function(self, node: Any) -> gast.FunctionDef:
        if isinstance(node, ast.Lambda):
            result = ast.copy_location(ast.Return(node.body), node.body)
            header: Any = ast.parse("def anonymous(): pass").body[0]
            header.args, header.body = node.args, [result]
            node = ast.copy_location(header, node)
        tree = rebuild(node, self.convert)
        tree.name, tree.decorator_list, tree.returns, tree.type_params = node.name, [], None, []
        args = tree.args
        for parameter in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg):
            if parameter:
                parameter.annotation = None
        return tree

    def convert(self, node: Any, parent: Any, field: str) -> gast.AST:
        function, owner, parent_name = self.scopes[parent]
        if field == "body" and parent_name:
            function = parent_name
            owner = parent_name if type(parent) is gast.ClassDef else owner
        new = node_to_gast(node)
        opens_scope = isinstance(node, (*_DEFINITIONS, ast.ClassDef))
        own_name = getattr(node, "name", "<lambda>") if opens_scope and parent else ""
        self.scopes[new] = function, owner, own_name
        new.origin = self.origin(node, function) if hasattr(node, "lineno") else parent.origin
        if owner.lstrip("_"):
            _mangle(new, owner.lstrip("_"))
        return new

    def origin(self, node: Any, function: str) -> Origin:
        line, column = node.lineno, node.col_offset
        end_line, end_column = node.end_lineno, node.end_col_offset
        known = self.source_map and self.source_map.origin_at((line, end_line, column, end_column))
        return known or Origin(self.file, function, line, column, end_line, end_column)


def _mangle(node: Any, owner: str) -> None:
    def mangled(name: str) -> str:
        private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{owner}{name}" if private else name

    if isinstance(node, gast.Global | gast.Nonlocal):
        node.names = [mangled(name) for name in node.names]
    for field in _IDENTIFIER_FIELDS:
        if isinstance(name := getattr(node, field, None), str):
            setattr(node, field, mangled(name))
