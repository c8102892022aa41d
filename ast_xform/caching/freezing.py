"""Pickling generated functions, with the user's objects left as numbers (see `assumptions`)."""

from __future__ import annotations

import functools
import importlib
import io
import marshal
import pickle
import sys
import types
from typing import Any

import numpy as np

from ast_xform.caching.assumptions import Objects
from ast_xform.caching.descriptions import NotStorableError, found_at, is_shared, shared_name
from ast_xform.core.transforms import Transform
from ast_xform.frontend.listings import reloaded
from ast_xform.frontend.origins import SOURCE_MAP, SourceMap

_DATA = (
    *(np.ndarray, np.generic, np.dtype, slice, range, complex, functools.partial),
    *(types.EllipsisType, types.MethodType, types.BuiltinMethodType, types.SimpleNamespace),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType),
)
_SIMPLEST = (types.NoneType, bool, int, float, str, bytes, list)


def frozen(value: Any, objects: Objects) -> bytes:
    """Raises `NotStorableError` rather than copy anything whose identity could matter."""
    try:
        _Freezer(file := io.BytesIO(), objects).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise NotStorableError(str(error)) from error
    return file.getvalue()


def thawed(contents: bytes, objects: Objects) -> Any:
    return _Thawer(io.BytesIO(contents), objects).load()


class _Freezer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: Objects) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.objects = objects
        self.modules: dict[int, _Generated] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _SIMPLEST:
            return None
        if id(value) in self.objects.numbers or type(value) is tuple:
            return self.objects.numbers.get(id(value))
        if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
            return value.__name__, ""
        if type(value) is dict and "__builtins__" in value:
            name = value.get("__name__", "")
            if not (is_shared(name) and getattr(sys.modules.get(name), "__dict__", 0) is value):
                raise NotStorableError("no guard says where a function's globals are")
            return name, "__dict__"
        return shared_name(value) or _own_variable(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType) and SOURCE_MAP in value.__globals__:
            namespace, name = value.__globals__, value.__name__
            if namespace.get(name) is value:
                module = self.modules.setdefault(id(namespace), _Generated(namespace))
                return _member, (module, name)
        if type(value) is SourceMap and not self.objects.with_place:
            return SourceMap, (value.text, [])
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return np.dtype, (value.char,)  # NumPy's own recipe makes a copy
        if isinstance(value, types.BuiltinMethodType) and _is_own(value.__self__):
            return value.__self__.remade()  # type: ignore[attr-defined]
        if type(value) in _DATA or isinstance(value, (np.generic, np.dtype)) or _is_own(value):
            return NotImplemented
        raise NotStorableError(f"another process cannot find this {type(value).__name__}")


def _is_own(value: Any) -> bool:
    return type(value).__module__.startswith("ast_xform.") and not isinstance(value, Transform)


def _own_variable(value: Any) -> tuple[str, str] | None:
    """The place of the one instance of one of the compiler's classes."""
    module = type(value).__module__
    members = vars(sys.modules[module]).items() if _is_own(value) else ()
    return next(((module, name) for name, member in members if member is value), None)


class _Generated:
    """The namespace of a generated module."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace

    def __reduce__(self) -> tuple[Any, ...]:
        others, codes = dict(self.namespace), {}
        del others["__builtins__"]
        for name, member in self.namespace.items():
            if type(member) is types.FunctionType and member.__globals__ is self.namespace:
                codes[name] = marshal.dumps(others.pop(name).__code__), member.__defaults__
        return _namespace, (codes, others)


def _namespace(codes: dict[str, tuple[bytes, Any]], others: dict[str, Any]) -> dict[str, Any]:
    functions = {name: (marshal.loads(code), defaults) for name, (code, defaults) in codes.items()}
    return reloaded(functions, others)


def _member(namespace: dict[str, Any], name: str) -> Any:
    return namespace[name]


class _Thawer(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: Objects) -> None:
        super().__init__(file)
        self.objects = objects

    def persistent_load(self, place: Any) -> Any:
        if isinstance(place, int):
            return self.objects.found[place]
        title, name = place
        if not (is_shared(title) or title in sys.modules):
            raise NotStorableError(f"{title} has not been imported")
        module = importlib.import_module(title)
        return found_at(module, name) if name else module
