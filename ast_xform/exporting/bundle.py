"""A module's text, with a definition of each object that its functions reach, and of no other."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import sys
import textwrap
from collections.abc import Hashable, Sequence, Set
from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Block, Stmt
from ast_xform.core.types import is_number
from ast_xform.errors import Origin, UnsupportedError
from ast_xform.exporting.linking import Variable, docstring, is_available, linked
from ast_xform.exporting.support import COMPILED
from ast_xform.exporting.wrapping import wrapped
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.printing import render
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.references import References, is_member
from ast_xform.frontend.source import parse_function
from ast_xform.frontend.trees import copy_tree

_COMPILER = ("ast_xform.api", "ast_xform.dispatch", "ast_xform.native", "ast_xform.staging")
_SEQUENCES: dict[type, Any] = {tuple: gast.Tuple, list: gast.List}
MUTABLE = (np.ndarray, list, dict, set)
_MOST_ELEMENTS = 1_000_000


def module_text(title: str, body: Block, origin: Origin, apart: Sequence[Any] = ()) -> str:
    """The statements, after the imports, constants and helpers that they need.

    A copy would not do for the objects in `apart`, so it is an error to need one.
    """
    draft = Bundle(origin, *identifiers(body))
    draft.text(body)  # this finds the helpers, whose variables must not hide a global
    if any(id(item) in draft.copied for item in apart):
        raise shared_argument(origin)
    _, inner = identifiers(draft.helpers)
    used, bound = identifiers(body)
    bundle = Bundle(origin, used | inner, bound | inner)
    own = bundle.text(body)
    heading = "\n\n".join([bundle.text([docstring(title, 0)]), *bundle.preamble()])
    return wrapped("\n\n\n".join([heading, *bundle.definitions, own]) + "\n")


class Bundle(References):
    """Imports what belongs to a library, and writes out the rest."""

    def __init__(self, origin: Origin, used: Set[str], bound: Set[str]) -> None:
        super().__init__(used, bound)
        self.origin = origin
        self.helpers: Block = []  # the insides of the functions that have been written out
        self.definitions: list[str] = []  # each after those that it needs
        self.copied: set[int] = set()  # the identities of the mutable data
        self._variables: dict[Hashable, str] = {}

    def header(self) -> str:
        return ""

    def preamble(self) -> list[str]:
        """Imports, the standard library's first, and then plain data."""
        members = [f"from {m} import {', '.join(sorted(n))}" for m, n in self._members.items()]
        groups: tuple[list[str], ...] = ([], [], self._definitions)
        for line in (*sorted(self._imports), *sorted(members)):
            groups[line.split()[1].partition(".")[0] not in sys.stdlib_module_names].append(line)
        return ["\n".join(group) for group in groups if group]

    def text(self, tree: Any) -> str:
        return render(tree, self).text.strip("\n")

    def refusal(self, what: str) -> UnsupportedError:
        advice = "An exported module holds numbers, arrays, containers and plain functions."
        return UnsupportedError(f"{what} cannot be exported", self.origin, advice)

    def expression(self, node: gast.Constant, as_index: bool = False) -> gast.expr:
        value = node.value
        if type(value) is Variable:
            return name(self.variable(value))
        if isinstance(value, np.generic) and is_number(value.item()):
            return quote_expr("kind(x)", kind=type(value), x=value.item())
        if type(value) is range:
            return quote_expr(
                "kind(a, b, c)", kind=range, a=value.start, b=value.stop, c=value.step
            )
        if type(value) is int and value.bit_length() > 64:
            return name(f"({value:#x})")
        return super().expression(node, as_index)

    def variable(self, variable: Variable) -> str:
        value, key = variable.value, (variable.name, _identity(variable.value))
        if key not in self._variables:
            alias = self._variables[key] = self._bind(variable.name, value)
            if type(value) in MUTABLE and id(value) not in self._paths:
                self._paths[id(value)] = value, alias
                self._define_data(alias, self._literal(value))
            else:
                self._define_data(alias, constant(value))
        return self._variables[key]

    def _public_path(self, value: Any) -> str | None:
        is_own = inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value)
        if (is_own or hasattr(value, "__wrapped__")) and not is_available(value):
            return None
        label = getattr(value, "__name__", "") if callable(value) else ""
        home = str(getattr(value, "__module__", ""))
        if home.startswith(("scipy.", "numpy.")) and "._" in home:  # prefer its public home
            public = home.partition("._")[0]
            if is_member(public, label, value):
                return f"{self._path(sys.modules[public])}.{label}"
        return super()._public_path(value) if is_available(value) else None

    def _private_path(self, value: Any, label: str | None) -> str:
        if isinstance(value, np.dtype) and value.isbuiltin == 1 and value.kind in "biufc":
            return super()._private_path(value, label)
        is_function = inspect.isfunction(value) or _is_decorated(value)
        is_named = is_function or inspect.isclass(value)
        hint = value.__name__.replace("<lambda>", "function") if is_named else label or "TABLE"
        alias = self._bind(hint, value)
        self._paths[id(value)] = value, alias  # before its definition, which may mention it
        if is_function:
            self.definitions.append(self.text(self._function(value, alias)))
        elif inspect.isclass(value):
            self.definitions.append(self.text(self._class(value, alias)))
        else:
            self._define_data(alias, self._literal(value))
        return alias

    # Data

    def _define_data(self, alias: str, value: Any) -> None:
        text = f"{alias} = {self.text(value)}"
        # Whatever follows a function or a class may mention it.
        is_plain = not self.definitions or _is_numeric(self.namespace[alias])
        (self._definitions if is_plain else self.definitions).append(text)

    def _literal(self, value: Any) -> Any:
        kind = type(value)
        if kind in MUTABLE:
            self.copied.add(id(value))
        if kind is np.ndarray and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
            return self._array(value)
        if kind in _SEQUENCES:
            return _SEQUENCES[kind]([self._item(item) for item in value], gast.Load())
        if kind is dict:
            return gast.Dict([*map(self._item, value)], [*map(self._item, value.values())])
        if kind in (set, frozenset):
            return quote_expr(
                "kind(items)", kind=kind, items=self._literal(sorted(value, key=repr))
            )
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return quote_expr("kind(items)", kind=kind, items=[*map(self._item, value)])
        if is_number(value) or kind in (str, bytes):
            return constant(value)
        what = f"the module {value.__name__}" if inspect.ismodule(value) else f"a {kind.__name__}"
        raise self.refusal(f"code that needs {what} as it runs")

    def _item(self, value: Any) -> Any:
        is_inline = type(value) in (list, dict) and id(value) not in self._paths
        if is_inline and _is_numeric(value):
            return self._literal(value)
        return constant(value)

    def _array(self, value: Any) -> Any:
        if value.size > _MOST_ELEMENTS:
            advice = "Pass it as an argument."
            cause = f"an array of {value.size} elements is too large to write out"
            raise UnsupportedError(cause, self.origin, advice)
        dtype = value.dtype.type
        if not value.size:
            return quote_expr("make(shape, dtype)", make=np.zeros, shape=value.shape, dtype=dtype)
        items = self._literal(value.tolist())
        template = "make(items)" if dtype is np.float64 else "make(items, dtype)"
        return quote_expr(template, make=np.array, items=items, dtype=dtype)

    # Functions and classes

    def _function(self, fn: Any, alias: str) -> Stmt:
        decorators = []
        if _is_decorated(fn):
            decorators, fn = _decorators(fn.__wrapped__), fn.__wrapped__
            if len(decorators) != 1:
                raise self.refusal(f"the wrapper around {fn.__name__}")
        if str(fn.__globals__.get("__name__")).startswith(_COMPILER):
            raise self.refusal(f"code that calls {fn.__name__} of ast_xform as it runs")
        tree = copy_tree(parse_function(fn, coroutines=True))
        tree.name, tree.decorator_list = alias, decorators
        tree = linked(fn, tree, self.origin)
        if fn in COMPILED:
            tree.decorator_list = [njit()]
        self.helpers += [tree.args, *tree.body]
        return tree

    def _class(self, cls: type, alias: str) -> Block:
        """The class as a holder of data. Its methods have been inlined wherever they are called."""
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            fields = self._literal(list(cls._fields))
            parts = {"make": collections.namedtuple, "title": constant(cls.__name__)}
            return quote("alias = make(title, fields)", alias=alias, fields=fields, **parts)
        if cls.__module__.startswith("ast_xform.runtime."):
            members = [(key, m) for key, m in vars(cls).items() if inspect.isfunction(m)]
            methods = [self._function(method, key) for key, method in members]
            return quote("class alias: methods", alias=alias, methods=methods)
        if dataclasses.is_dataclass(cls):
            (tree,) = quote("@made\nclass alias: pass", alias=alias, made=dataclasses.dataclass)
            for field in dataclasses.fields(cls):
                tree.body += quote("field: kind", field=field.name, kind=object)
            del tree.body[: len(tree.body) > 1]
            return [tree]
        if issubclass(cls, BaseException) and cls.__module__.partition(".")[0] != "ast_xform":
            return quote("class alias(bases): pass", alias=alias, bases=cls.__base__)
        raise self.refusal(f"code that needs the class {cls.__name__} as it runs")


def shared_argument(origin: Origin) -> UnsupportedError:
    cause = "an argument is also reached as a global, of which an exported module has only a copy"
    return UnsupportedError(cause, origin, "Give a copy of it as the example.")


def njit() -> Any:
    import numba

    return quote_expr("numba.njit", numba=numba)


def _is_decorated(value: Any) -> bool:
    """Whether it is a library's wrapper, as `lru_cache` or `np.errstate` makes, of a function."""
    if not inspect.isfunction(getattr(value, "__wrapped__", None)):
        return False
    maker = (
        sys.modules.get(value.__globals__.get("__name__", ""))
        if inspect.isfunction(value)
        else type(value)
    )
    return bool(maker and is_available(maker))


def _decorators(fn: Any) -> list[Any]:
    parse_function(fn, coroutines=True)  # which makes sure that the source is current
    (definition, *_) = gast.parse(textwrap.dedent(inspect.getsource(fn))).body
    return getattr(definition, "decorator_list", [])


def _identity(value: Any) -> Hashable:
    return repr(value) if is_number(value) else id(value)


def _is_numeric(value: Any, depth: int = 0) -> bool:
    """Whether it is plain data, which holds no function, no class and not itself."""
    if type(value) in (tuple, list, dict) and depth < 8:
        items = [*value, *value.values()] if type(value) is dict else value
        return all(type(item) is not np.ndarray and _is_numeric(item, depth + 1) for item in items)
    return is_number(value) or value is None or type(value) in (str, bytes, np.ndarray)
