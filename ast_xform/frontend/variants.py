"""Compile a changed tree of a function, to run with that function's globals, cells and defaults."""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gast
import numpy as np

from ast_xform.errors import UnsupportedError
from ast_xform.frontend.bytecode import nested_codes, quietly
from ast_xform.frontend.listings import register
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.origins import SourceMap, function_origin, variant_maps
from ast_xform.frontend.printing import render
from ast_xform.frontend.references import References, is_member
from ast_xform.frontend.signatures import ANNOTATIONS

_SCOPE, _FUNCTION = "<scope>", "<function>"
_INHERITED_FLAGS = inspect.CO_NESTED | inspect.CO_ITERABLE_COROUTINE
_METADATA = ("__module__", "__qualname__", "__doc__", ANNOTATIONS, "__type_params__")


def variant(
    fn: types.FunctionType,
    tree: gast.FunctionDef,
    helpers: Sequence[gast.FunctionDef] = (),
    pinned: Mapping[str, Any] | None = None,
    title: str = "variant",
) -> types.FunctionType:
    """A plain function that runs `tree`, a changed copy of `parse_function(fn)`, in place of `fn`.

    It has the real globals and cells of `fn`, and its name, docstring, defaults and attributes.
    Its source is a generated module, which `inspect` and `parse_function` can read: imports for
    the objects that constants hold, then `helpers`, then `tree`. `pinned` gives names to objects.
    The module's own names live in cells, so the module of `fn` is never written to. The names of
    `helpers` and `pinned` must be fresh, and the defaults of a helper must be literals.
    """
    like, pinned = fn.__code__, pinned or {}
    used, bound = identifiers([*helpers, tree])
    outer = {*like.co_freevars, *pinned}
    references = _Cells(used | outer, bound | outer | fn.__globals__.keys(), pinned)
    source_map = render([*helpers, tree], references)
    filename = register(source_map.text, f"{title} {fn.__name__}")
    *others, own = _parsed(source_map.text, fn).body[-1 - len(helpers) :]

    reachable = {name: fn.__globals__.get(name) for name in used - bound} | references.namespace
    modules = [name for name, value in reachable.items() if type(value) is types.ModuleType]
    cells = {name: types.CellType(value) for name, value in references.namespace.items()}
    cells |= {helper.name: types.CellType() for helper in helpers}
    codes = [compile_like(own, like, filename, list(cells), modules=modules)]
    cells |= dict(zip(like.co_freevars, fn.__closure__ or ()))
    for helper, definition in zip(helpers, others):
        defaults = tuple(map(ast.literal_eval, definition.args.defaults))  # type: ignore[attr-defined]
        mentioned = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
        named = like.replace(co_name=helper.name, co_qualname=helper.name)
        visible = [name for name in mentioned if name in cells and name not in like.co_freevars]
        codes.append(code := compile_like(definition, named, filename, visible, modules=modules))
        closure = tuple(cells[name] for name in code.co_freevars)
        lifted = types.FunctionType(code, fn.__globals__, None, defaults or None, closure)
        cells[helper.name].cell_contents = lifted
    _keep_source(source_map, filename, [inner for code in codes for inner in nested_codes(code)])

    new = instantiate(codes[0], fn, cells)
    for attribute in _METADATA:
        if hasattr(fn, attribute):
            setattr(new, attribute, getattr(fn, attribute))
    new.__dict__.update(fn.__dict__)
    return new


def _parsed(text: str, fn: types.FunctionType) -> ast.Module:
    try:
        with quietly():
            return ast.parse(text)
    except (SyntaxError, MemoryError) as error:  # the parser's stack overflows as the latter
        if isinstance(error, SyntaxError) and not error.msg.startswith("too many"):
            raise
        cause = f"once rewritten, {fn.__qualname__} is nested too deeply for Python to compile"
        advice = "Split its deepest expression or block into several statements or functions."
        raise UnsupportedError(cause, function_origin(fn), advice) from None


def compile_like(
    definition: Any,
    like: types.CodeType,
    filename: str | None = None,
    cells: Sequence[str] = (),
    link: Callable[[Any], Any] = lambda constant: constant,
    modules: Sequence[str] = (),
) -> types.CodeType:
    """The code of an `ast` definition, with the names and free variables of `like`, and `cells`.

    The definition is used up. `link` may replace each constant of the code. CPython calls the
    members of a module faster if it sees the import, so `modules` lists the names that are modules.
    """
    definition.name = _FUNCTION  # under its own name it would hide a global of that name
    arguments = definition.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    module: Any = ast.parse(f"def scope({', '.join([*like.co_freevars, *cells])}): pass")
    module.body[0].name, module.body[0].body = _SCOPE, [definition]
    module.body += ast.parse("".join(f"import {name}\n" for name in modules)).body
    flags = like.co_flags & __future__.annotations.compiler_flag
    with quietly():
        code = compile(module, filename or like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        (code,) = [item for item in code.co_consts if isinstance(item, types.CodeType)]

    def linked(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            constants = tuple(map(linked, constant.co_consts))
            return constant.replace(co_consts=constants, co_qualname=linked(constant.co_qualname))
        if type(constant) is str and constant.startswith(_SCOPE):
            return constant.replace(f"{_SCOPE}.<locals>.{_FUNCTION}", like.co_qualname)
        return link(constant)

    flags = code.co_flags & ~_INHERITED_FLAGS | like.co_flags & _INHERITED_FLAGS
    return linked(code).replace(co_name=like.co_name, co_flags=flags)


def instantiate(
    code: types.CodeType, fn: types.FunctionType, cells: Mapping[str, Any] | None = None
) -> types.FunctionType:
    """A function of that code, with the globals, defaults and (unless given) cells of `fn`."""
    closure = fn.__closure__
    if code.co_freevars != fn.__code__.co_freevars:
        cells = cells or dict(zip(fn.__code__.co_freevars, closure or ()))
        closure = tuple([cells[name] for name in code.co_freevars])
    new = types.FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, closure)
    new.__kwdefaults__ = fn.__kwdefaults__
    return new


def _keep_source(source_map: SourceMap, filename: str, codes: list[types.CodeType]) -> None:
    """Keep the lines and their origins for as long as any of the code lives."""
    variant_maps[filename] = source_map
    weakref.finalize(source_map, linecache.cache.pop, filename, None).atexit = False
    for code in codes:
        weakref.finalize(code, id, source_map).atexit = False


class _Cells(References):
    """The names of a variant's module."""

    def __init__(self, used: set[str], bound: set[str], pinned: Mapping[str, Any]) -> None:
        super().__init__(used, bound)
        self.namespace |= pinned
        for alias, value in pinned.items():
            module = getattr(value, "__module__", None) if callable(value) else None
            if isinstance(module, str) and is_member(module, getattr(value, "__name__", ""), value):
                entry = alias if alias == value.__name__ else f"{value.__name__} as {alias}"
                self._members.setdefault(module, []).append(entry)

    def _private_path(self, value: Any, label: str | None) -> str:
        alias = super()._private_path(value, label)
        if isinstance(value, np.number | np.bool_) and np.isfinite(value):
            self._definitions.append(f"{alias} = {self._path(type(value))}({value.item()!r})")
        return alias
