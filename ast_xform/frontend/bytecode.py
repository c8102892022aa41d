"""Decide whether a piece of source is the code that is running, by compiling it again."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import inspect
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from ast_xform.frontend.exclusion import compiling

# How a call is prepared depends on what else the module imports, so it is not compared.
_PADDING = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL"})
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR"}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
_CLASS_LOCATION = ("__qualname__", "__firstlineno__")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide the parser's warnings, which the user saw when the code was first compiled."""
    with compiling, warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def enclosing_class(code: CodeType) -> str:
    """The name of the innermost class whose body holds the code, or ''."""
    scopes = reversed(list(pairwise(code.co_qualname.split("."))))
    return next((name for name, inner in scopes if inner != "<locals>" and name[0] != "<"), "")


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in _inner_codes(code):
        yield from nested_codes(inner)


def recompile(node: Any, like: CodeType) -> CodeType | None:
    """The code of a `def` or `lambda` in surroundings like those of `like`, if it compiles."""
    node = copy.copy(node)
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        statement: Any = ast.copy_location(ast.Expr(node), node)
    else:
        # Under its own name it would take a recursive call for a closure's.
        node.name, node.decorator_list, node.type_params = "<lambda>", [], []
        statement = node
    owner = enclosing_class(like)
    # Leading underscores leave mangling alone, and keep the class from capturing its own name.
    inside = f"class ________{owner}: pass" if owner else "pass"
    module: Any = ast.parse(f"def scope({', '.join(like.co_freevars)}):\n {inside}")
    (module.body[0].body[0] if owner else module.body[0]).body = [statement]
    flags = like.co_flags & __future__.annotations.compiler_flag
    try:
        with quietly():
            code = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    for _ in range(3 if owner else 2):
        code = _inner_codes(code)[-1]
    return code


def same_program(running: CodeType, compiled: CodeType, node: ast.AST) -> bool:
    """Whether two code objects do the same. `compiled` was made from `node`."""
    if _signature(running) != _signature(compiled):
        return False
    if any("@pytest_ar" in code.co_names for code in nested_codes(running)):
        asserts = [child for child in ast.walk(node) if isinstance(child, ast.Assert)]
        skipped = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
        return _placed_operations(running, skipped) == _placed_operations(compiled, skipped)
    return _verbatim(running) == _verbatim(compiled) or _program(running) == _program(compiled)


def _inner_codes(code: CodeType) -> list[CodeType]:
    return [value for value in code.co_consts if isinstance(value, CodeType)]


def _signature(code: CodeType) -> object:
    flags = code.co_flags & _SIGNATURE_FLAGS
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(flags & inspect.CO_VARARGS) + bool(flags & inspect.CO_VARKEYWORDS)
    return flags, code.co_argcount, code.co_posonlyargcount, code.co_varnames[:count]


def _key(value: object) -> object:
    """A stand-in for an operand that tells 1 from 1.0 and 0.0 from -0.0."""
    if isinstance(value, CodeType):
        return "code"
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_key, value))
    return value if type(value) is int else repr(value)


def _verbatim(code: CodeType) -> object:
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    inner = [(_signature(child), _verbatim(child)) for child in _inner_codes(code)]
    return code.co_code, code.co_exceptiontable, names, _key(code.co_consts), inner


def _operations(code: CodeType) -> list[dis.Instruction]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    kept = [
        step
        for step, following in pairwise(steps)
        if following.opname != "STORE_NAME" or following.argval not in _CLASS_LOCATION
    ]
    return kept + steps[-1:]


def _operation(step: dis.Instruction) -> tuple[str, object]:
    return _SYNONYMS.get(step.opname, step.opname), _key(step.argval)


def _program(code: CodeType) -> object:
    steps = _operations(code)
    offsets = [step.offset for step in steps]
    body = [
        (step.opname, bisect_left(offsets, step.argval))
        if step.opcode in _JUMPS
        else _operation(step)
        for step in steps
    ]
    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    return _signature(code), body, handlers, [_program(child) for child in _inner_codes(code)]


def _placed_operations(code: CodeType, skipped_lines: set[int]) -> object:
    """The loads, stores and arithmetic outside some lines, each with its place in the file."""
    return {
        (step.positions, _operation(step)[1])
        for inner in nested_codes(code)
        for step in _operations(inner)
        if step.positions and step.positions.lineno not in skipped_lines
        if step.opname.startswith(("LOAD", "STORE", "BINARY", "UNARY", "COMPARE", "IS", "CONT"))
        if step.argval is not None or not step.opname.startswith("LOAD")
    }
