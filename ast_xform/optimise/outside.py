"""What the names around a function mean now, and the guard that checks it still is so."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Set
from typing import Any

import gast

from ast_xform.core.types import is_number
from ast_xform.frontend.origins import source_lines
from ast_xform.frontend.quoting import quote_expr
from ast_xform.frontend.trees import walk
from ast_xform.optimise.facts import Fact, known
from ast_xform.optimise.syntax import Node, is_docstring

_DECLARATION = re.compile(r"(?:^|[;:])[ \t]*(?:global|nonlocal)[ \t]((?:[\w, \t]|\\\n)+)", re.M)
_WITH_CONSTANTS = ("math", "numpy")


class Outside:
    """Functions, classes and modules are assumed to stay for one call. Data always stays live.

    A path is the text of an expression that, at the function's entry, reaches an object.
    """

    def __init__(self, fn: types.FunctionType, tree: Node, bound: Set[str]) -> None:
        self.fn, self.bound = fn, bound
        self.objects: dict[str, Any] = {}
        self.roots: set[str] = set()  # the names that paths start from, which must not be hidden
        self._touched = _touched_names(tree)
        self._declared: dict[int, set[str]] = {}

    def name(self, name: str) -> Fact | None:
        """The meaning of a global, a builtin or a free variable of the function."""
        return None if name in self.bound else self._read(self.fn, name, name)

    def name_in(self, function: Fact, name: str) -> Fact | None:
        """The meaning of a name to another function, which has a path."""
        fn, free = function.value, function.value.__code__.co_freevars
        if name in free:
            path = f"{function.path}.__closure__[{free.index(name)}].cell_contents"
        elif self.shares(fn, name):
            path = name
        elif name in fn.__globals__:
            path = f"{function.path}.__globals__[{name!r}]"
        else:
            builtin = f"{function.path}.__builtins__[{name!r}]"
            path = f"{function.path}.__globals__.get({name!r}, {builtin})"
        return self._read(fn, name, path)

    def shares(self, fn: types.FunctionType, name: str) -> bool:
        """Whether a name is the same global to `fn` as it would be in this function."""
        free = (*fn.__code__.co_freevars, *self.fn.__code__.co_freevars)
        return fn.__globals__ is self.fn.__globals__ and name not in self.bound and name not in free

    def member(self, owner: Fact, name: str) -> Fact | None:
        module = owner.value
        if not (owner.path and type(module) is types.ModuleType and name in vars(module)):
            return None
        value = vars(module)[name]
        is_constant = is_number(value) and module.__name__ in _WITH_CONSTANTS
        if self._may_change(name, vars(module)) or not (is_constant or _is_code(value)):
            return None
        return self._fact(f"{owner.path}.{name}", value)

    def part(self, function: Fact, attribute: str) -> Fact:
        """The code or the defaults of a function, which can be replaced in place."""
        return self._fact(f"{function.path}.{attribute}", getattr(function.value, attribute))

    def resolve(self, node: Node, function: Fact | None = None) -> Fact | None:
        """The meaning of a dotted name."""
        match node:
            case gast.Name():
                return self.name_in(function, node.id) if function else self.name(node.id)
            case gast.Attribute() if owner := self.resolve(node.value, function):
                return self.member(owner, node.attr)
        return None

    def spelling(self, value: Any) -> Fact | None:
        """A path to a module's member, through a module that the function already reaches."""
        name = getattr(value, "__name__", "")
        for fact in filter(None, map(self.name, self.fn.__code__.co_names)):
            if type(fact.value) is types.ModuleType and vars(fact.value).get(name) is value:
                return self.member(fact, name)
        return None

    def _read(self, fn: types.FunctionType, name: str, path: str) -> Fact | None:
        free = fn.__code__.co_freevars
        try:
            if name in free:
                value = (fn.__closure__ or ())[free.index(name)].cell_contents
            else:
                value = (fn.__globals__ if name in fn.__globals__ else builtins_of(fn))[name]
        except (KeyError, ValueError):
            return None
        if not _is_code(value) or self._may_change(name, fn.__globals__, fn):
            return None
        self.roots.add(name)
        return self._fact(path, value)

    def _fact(self, path: str, value: Any) -> Fact:
        self.objects[path] = value
        given = frozenset({path})
        if is_number(value):
            return known(value).after(Fact(given=given))
        return Fact(given=given, value=value, path=path)

    def _may_change(self, name: str, namespace: dict[str, Any], fn: Any = None) -> bool:
        """Whether this function, or any in that module, looks as if it could rebind the name."""
        if id(namespace) not in self._declared:
            functions = [fn, *(v for v in namespace.values() if type(v) is types.FunctionType)]
            own = {f.__code__.co_filename for f in functions if f and f.__globals__ is namespace}
            texts = ("".join(source_lines(_file(file, namespace), namespace)) for file in own)
            self._declared[id(namespace)] = set().union(*map(_declared_names, texts))
        return name in self._touched or name in self._declared[id(namespace)]


def builtins_of(fn: Any) -> dict[str, Any]:
    return fn.__builtins__


def path_node(path: str) -> Node:
    return quote_expr(path)


def _file(file: str, namespace: dict[str, Any]) -> str:
    return namespace.get("__file__", file) if file.startswith("<frozen ") else file


def _is_code(value: Any) -> bool:
    return callable(value) or type(value) is types.ModuleType


@functools.lru_cache(maxsize=64)
def _declared_names(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", " ".join(_DECLARATION.findall(text))))


def _touched_names(tree: Node) -> set[str]:
    """Attributes that are assigned, and strings that could be given to `setattr` or `patch`."""
    names = set()
    for node in walk([stmt for stmt in tree.body if not is_docstring(stmt)]):
        if isinstance(node, gast.Attribute) and not isinstance(node.ctx, gast.Load):
            names.add(node.attr)
        elif isinstance(node, gast.Constant) and type(node.value) is str:
            names.add(node.value.rpartition(".")[2])
    return names
