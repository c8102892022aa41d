"""A function's tree, with the objects that its free names stand for."""

from __future__ import annotations

import builtins
import collections
import inspect
import sys
import types
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.scopes import COMPREHENSIONS, bound_names, local_names
from ast_xform.core.form import Stmt
from ast_xform.errors import Origin, UnsupportedError
from ast_xform.frontend.quoting import constant, name
from ast_xform.optimise.syntax import is_docstring, parameters

_LIBRARIES = frozenset({"numpy", "scipy", "numba", *sys.stdlib_module_names})


class Variable(NamedTuple):
    """A variable of the exported module."""

    name: str
    value: Any


def is_available(value: Any) -> bool:
    """Whether a module, or the home of a function or a class, may be imported."""
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home or "numpy").partition(".")[0] in _LIBRARIES  # a ufunc may have no module


def docstring(text: str, indent: int = 4) -> Stmt:
    """A statement that prints the text between triple quotes."""
    escaped = "".join(
        c if c == "\n" or (c.isprintable() and c not in '"\\') else repr(c)[1:-1] for c in text
    )
    first, *rest = escaped.replace('"', '\\"').split("\n")
    lines = [first, *(line and " " * indent + line for line in rest), *[" " * indent] * bool(rest)]
    return gast.Expr(name('"""' + "\n".join(lines) + '"""'))  # a name is printed as it is


def linked(fn: Any, tree: Any, origin: Origin) -> Any:
    """The tree of a function, with its defaults, globals and cells as the objects that they are."""
    tree.args.defaults = [constant(value) for value in fn.__defaults__ or ()]
    given = fn.__kwdefaults__ or {}
    tree.args.kw_defaults = [
        constant(given[p.id]) if p.id in given else None for p in tree.args.kwonlyargs
    ]
    if is_docstring(tree.body[0]):
        tree.body[0] = docstring(inspect.cleandoc(tree.body[0].value.value))
    return _Link(fn, origin).visit(tree)


class _Link(gast.NodeTransformer):
    def __init__(self, fn: types.FunctionType, origin: Origin) -> None:
        self.fn, self.origin = fn, origin
        self.cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        self.scopes: list[set[str]] = []

    def _refusal(self, cause: str, node: Any) -> UnsupportedError:
        return UnsupportedError(f"{cause} cannot be exported", getattr(node, "origin", self.origin))

    def visit(self, node: Any) -> Any:
        if isinstance(node, gast.Constant):
            return node
        if isinstance(node, (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)):
            return self._function(node)
        if isinstance(node, COMPREHENSIONS):
            first = node.generators[0]
            items, first.iter = self.visit(first.iter), constant(None)
            self._within(bound_names(clause.target for clause in node.generators), node)
            first.iter = items
            return node
        return super().visit(node)

    def _within(self, names: set[str], node: Any) -> Any:
        self.scopes.append(names)
        self.generic_visit(node)
        self.scopes.pop()
        return node

    def _function(self, node: Any) -> Any:
        body = node.body if isinstance(node.body, list) else [node.body]
        names = local_names(types.SimpleNamespace(args=node.args, body=body))
        args = node.args
        if self.scopes and not isinstance(node, gast.Lambda):  # as `parse_function` does outermost
            node.returns = None
            for parameter in parameters(node):
                parameter.annotation = None
        args.defaults = [self.visit(default) for default in args.defaults]
        args.kw_defaults = [default and self.visit(default) for default in args.kw_defaults]
        return self._within(names, node)

    def visit_ClassDef(self, node: Any) -> Any:
        raise self._refusal("a class that is defined inside a function", node)

    def visit_Global(self, node: Any) -> Any:
        raise self._refusal("a change to a global variable", node)

    def visit_Nonlocal(self, node: Any) -> Any:
        if not all(any(id_ in scope for scope in self.scopes) for id_ in node.names):
            raise self._refusal("a change to a variable of an enclosing function", node)
        return node

    def visit_Import(self, node: Any) -> Any:
        is_member = isinstance(node, gast.ImportFrom)
        homes = (
            ["." * node.level + (node.module or "")] if is_member else [a.name for a in node.names]
        )
        if others := [home for home in homes if home.partition(".")[0] not in _LIBRARIES]:
            raise self._refusal(f"code that imports {others[0]}", node)
        return node

    visit_ImportFrom = visit_Import

    def visit_Name(self, node: Any) -> Any:
        if type(node.ctx) is not gast.Load or any(node.id in scope for scope in self.scopes):
            return node
        if node.id == "super":
            raise self._refusal("a call of super()", node)
        if node.id in self.cells:
            return self._global(node, node.id, self.cells[node.id].cell_contents)
        if node.id in self.fn.__globals__:
            return self._global(node, node.id, self.fn.__globals__[node.id])
        return constant(getattr(builtins, node.id)) if hasattr(builtins, node.id) else node

    def visit_Call(self, node: Any) -> Any:
        node.func.is_called = True
        return self.generic_visit(node)

    def visit_Attribute(self, node: Any) -> Any:
        """A member of the user's own module is copied, as a global is."""
        owner = getattr(self.generic_visit(node).value, "value", None)
        is_copied = inspect.ismodule(owner) and not is_available(owner)
        if is_copied and type(node.ctx) is gast.Load and hasattr(owner, node.attr):
            return self._global(node, node.attr, getattr(owner, node.attr))
        return node

    def _global(self, node: Any, identifier: str, value: Any) -> Any:
        if inspect.isclass(value) and not is_available(value):
            is_made = hasattr(node, "is_called") or issubclass(value, BaseException)
            if not (is_made and _is_bare(value)):
                raise self._refusal(f"code that needs the class {value.__name__} as it runs", node)
        if callable(value) or inspect.ismodule(value):
            return constant(value)
        return constant(Variable(identifier, value))


def _is_bare(cls: type) -> bool:
    """Whether it is an exception or a named tuple, with no methods or defaults of the user's."""
    is_tuple = cls.__base__ is tuple and getattr(cls, "_field_defaults", None) == {}
    usual = vars(collections.namedtuple("Usual", cls._fields)) if is_tuple else {}  # type: ignore[attr-defined]
    own = {
        key: m for base in cls.__mro__ if not is_available(base) for key, m in vars(base).items()
    }
    added = [m for key, m in own.items() if key not in usual and not key.startswith("__annotate")]
    has_code = any(callable(m) or isinstance(m, property | classmethod) for m in added)
    return (is_tuple or issubclass(cls, BaseException)) and not has_code
