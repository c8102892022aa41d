"""Spell the live objects that constants hold as source."""

from __future__ import annotations

import builtins
import inspect
import math
import sys
import types
from collections.abc import Set
from typing import Any

import gast
import numpy as np

from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name

# Modules whose members read best with a prefix.
_LIBRARIES = (
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "math", "cmath", "operator"),
    *("scipy.special", "scipy.linalg", "numba", "functools", "itertools"),
)
_NAMED_FLOATS = {math.inf: "inf", math.pi: "pi", math.e: "e"}
_LONGEST_TUPLE = 32
_WIDEST_INT = 1024  # bits


def is_singleton(value: object) -> bool:
    return value is None or value is ... or value is True or value is False


def is_literal(value: object) -> bool:
    """Whether one token spells the value exactly."""
    if type(value) is int:
        return value >= 0 and value.bit_length() <= _WIDEST_INT
    if type(value) is float:
        return value >= 0 and math.copysign(1, value) > 0
    if type(value) is complex:
        return repr(value.real) == "0.0" and is_literal(value.imag)
    return type(value) in (str, bytes) or is_singleton(value)


class References:
    """The globals of one generated module.

    `used` holds every identifier in its trees, and `bound` those that the trees assign.
    """

    def __init__(self, used: Set[str] = frozenset(), bound: Set[str] = frozenset()) -> None:
        self.namespace: dict[str, Any] = {}
        self._bound = bound
        self._names = Names([*used, *vars(builtins)])
        self._paths: dict[int, tuple[object, str]] = {}  # holding the object keeps its id valid
        self._imports: set[str] = set()
        self._members: dict[str, list[str]] = {}
        self._definitions: list[str] = []

    def header(self) -> str:
        """The lines that define the references, where source can."""
        members = [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self._members.items())
        ]
        groups = (sorted(self._imports), members, self._definitions)
        return "\n\n".join("\n".join(lines) for lines in groups if lines)

    def expression(self, node: gast.Constant, as_index: bool = False) -> gast.expr:
        """An expression for the constant's value. Its parts may be constants to spell in turn."""
        value = node.value
        if type(value) is float and (value in _NAMED_FLOATS or math.isnan(value)):
            return _dotted(f"{self._path(np)}.{_NAMED_FLOATS.get(value, 'nan')}")
        if is_literal(value):
            return node
        if type(value) in (int, float) and is_literal(-value):
            return gast.UnaryOp(gast.USub(), constant(-value))
        if type(value) is complex:
            return gast.Call(constant(complex), [constant(value.real), constant(value.imag)], [])
        if type(value) is tuple and len(value) <= _LONGEST_TUPLE:
            return gast.Tuple([constant(item) for item in value], gast.Load())
        if type(value) is slice:
            bounds = value.start, value.stop, value.step
            if as_index:
                return gast.Slice(*(None if part is None else constant(part) for part in bounds))
            return gast.Call(constant(slice), [constant(part) for part in bounds], [])
        return self.reference(value, getattr(node, "label", None))

    def reference(self, value: object, label: str | None = None) -> gast.expr:
        """A global, or an attribute of one, that is this very object."""
        return _dotted(self._path(value, label))

    def pinned(self, value: object) -> gast.expr:
        """A global of its own for the object."""
        return name(self._bind(f"known_{_own_name(value)}", value))

    def _path(self, value: object, label: str | None = None) -> str:
        if id(value) not in self._paths:
            path = self._public_path(value) or self._private_path(value, label)
            self._paths[id(value)] = value, path
        return self._paths[id(value)][1]

    def _public_path(self, value: Any) -> str | None:
        own_name = _own_name(value)
        if own_name is None:
            return None
        if isinstance(value, types.ModuleType):
            return self._import(value) if sys.modules.get(own_name) is value else None
        if is_member("builtins", own_name, value):
            return f"{self._path(builtins)}.{own_name}" if own_name in self._bound else own_name
        for library in _LIBRARIES:
            if is_member(library, own_name, value):
                return f"{self._path(sys.modules[library])}.{own_name}"
        if type(value) is types.BuiltinMethodType and isinstance(value.__self__, np.ufunc):
            return f"{self._path(value.__self__)}.{own_name}"
        if type(value) is types.MethodDescriptorType:
            return f"{self._path(value.__objclass__)}.{own_name}"
        module = getattr(value, "__module__", None)
        if isinstance(module, str) and is_member(module, own_name, value) and _importable(module):
            alias = self._bind(own_name, value)
            entry = own_name if alias == own_name else f"{own_name} as {alias}"
            self._members.setdefault(module, []).append(entry)
            return alias
        return None

    def _private_path(self, value: Any, label: str | None) -> str:
        if isinstance(value, np.dtype) and value.isbuiltin == 1 and value.kind in "biufc":
            alias = self._bind(label or value.name, value)
            self._definitions.append(f'{alias} = {self._path(np)}.dtype("{value.name}")')
            return alias
        return self._bind(label or _own_name(value) or type(value).__name__.lower(), value)

    def _import(self, module: types.ModuleType) -> str | None:
        path = module.__name__
        root, _, rest = path.partition(".")
        if not _importable(path) or not _reachable(path):
            return None
        if root == "numpy" and rest in ("linalg", "fft", "random"):
            return f"{self._path(np)}.{rest}"
        if root == "scipy" and path in _LIBRARIES and self._path(sys.modules[root]) == root:
            self._imports.discard("import scipy")
            self._imports.add(f"import {path}")
            return path
        alias = self._bind("np" if module is np else path.rpartition(".")[2], module)
        self._imports.add(f"import {path}" if alias == path else f"import {path} as {alias}")
        return alias

    def _bind(self, hint: str, value: object) -> str:
        # Two leading underscores would be mangled inside a class.
        alias = self._names.fresh(hint.lstrip("_") if hint.startswith("__") else hint)
        self.namespace[alias] = value
        return alias


def _own_name(value: Any) -> str | None:
    """The name that an object goes by, found without running a user's `__getattr__`."""
    kind = type(value)
    if issubclass(kind, type | types.ModuleType | np.ufunc | type(np.sum)) or (
        callable(value) and inspect.isroutine(value)
    ):
        found = getattr(value, "__name__", None)
    else:
        found = inspect.getattr_static(value, "__name__", None)
    if found is None and str(kind.__module__).startswith("ast_xform.runtime."):
        members = vars(sys.modules[kind.__module__]).items()
        found = next((key for key, member in members if member is value), None)
    return found if isinstance(found, str) else None


def is_member(module: str, member: str, value: object) -> bool:
    members = getattr(sys.modules.get(module), "__dict__", {})
    return member.isidentifier() and members.get(member) is value


def found_by_name(value: Any) -> bool:
    """Whether its `__module__` and `__qualname__` lead to this very object."""
    found = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is value and value is not None


def _importable(module: str) -> bool:
    return all(part.isidentifier() for part in module.split("."))


def _reachable(module: str) -> bool:
    """Whether `import a.b as c` gives the module, which it does not if `a.b` was rebound."""
    parent, _, child = module.rpartition(".")
    return not parent or (is_member(parent, child, sys.modules.get(module)) and _reachable(parent))


def _dotted(path: str) -> gast.expr:
    root, *attributes = path.split(".")
    node = name(root)
    for attribute in attributes:
        node = gast.Attribute(node, attribute, gast.Load())
    return node
