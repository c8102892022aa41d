"""What an object can reach: searching it for active values, and taking boxes out of it."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import io
import os
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ast_xform.dispatch.owners import is_engine, is_library, is_library_module
from ast_xform.dispatch.tape.boxes import ATOMS, Box
from ast_xform.dispatch.tape.level import Level
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.trees import remake_tuple
from ast_xform.frontend.bytecode import nested_codes

_DEAD_ENDS = (types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, Level)


class Survey:
    """All that can be reached from some values, short of modules and classes.

    `runs_code` says that the user's code is within reach, and with it any global. A `quick` survey
    stops as soon as it finds that, or anything active. `names_file` says that one of the values
    is the path of a file that active values were written to.
    """

    def __init__(self, level: Level, values: list[Any], quick: bool = False) -> None:
        self.active = self.runs_code = self.names_file = False
        self.loss: Loss | None = None
        self.arrays: list[Any] = []
        self.seen: dict[int, Any] = {}
        seen = self.seen
        pending = values
        if level.files:
            for path in [
                value for value in values if type(value) is str or isinstance(value, Path)
            ]:
                self._note(loss := level.files.get(os.path.abspath(path)))
                self.names_file |= loss is not None
        while pending and not (quick and (self.active or self.runs_code)):
            value = pending.pop()
            kind = type(value)
            if kind in ATOMS or id(value) in seen:
                continue
            seen[id(value)] = value
            if kind is Box:
                self._note(value.place if value.level is level else None)
                pending.append(value.value)
            elif kind is tuple or kind is list:
                if not ATOMS.issuperset(map(type, value)):
                    pending += value
            elif issubclass(kind, np.ndarray):
                self.arrays.append(value)
                self._note(level.place_of(value))
                if value.dtype.kind == "O":
                    pending += np.asarray(value).flat
                pending += getattr(value, "__dict__", {}).values()
            else:
                self._note(level.tainted.get(id(value), (None, None))[1])
                pending += self._inside(value)

    def _note(self, place: Any) -> None:
        self.active |= place is not None
        if type(place) is Loss:
            self.loss = place

    def _inside(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is types.FunctionType:
            held = [value.__closure__, value.__defaults__, value.__kwdefaults__]
            if is_library(value.__globals__):
                return held
            self.runs_code = True
            if is_engine(value.__globals__):
                return held
            names = {name for code in nested_codes(value.__code__) for name in code.co_names}
            read = [value.__globals__.get(name) for name in names]
            spaces = [vars(item) for item in read if _is_users_namespace(item)]
            return held + read + [space.get(name) for space in spaces for name in names]
        if issubclass(kind, type):
            self.runs_code |= not is_library_module(value.__module__)
            return []
        if issubclass(kind, _DEAD_ENDS):
            return []
        if kind is io.TextIOWrapper:  # its list of pending writes must hold no box
            return [held for held in gc.get_referents(value) if isinstance(held, io.IOBase)]
        if kind is np.flatiter:
            return [value.base]
        if kind is np.broadcast:
            return list(value.iters)
        if kind.__name__ == "cython_function_or_method":
            return []  # it refers to its module's globals
        self.runs_code |= not is_library_module(kind.__module__)
        return gc.get_referents(value)


def _is_users_namespace(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return not is_library(vars(value))
    return issubclass(type(value), type) and not is_library_module(value.__module__)


def peel(level: Level, value: Any) -> Any:
    """The value without the level's boxes. Lists, tuples and dicts are copied if they hold any."""
    kind: Any = type(value)
    if kind is Box:
        return value.value if value.level is level else value
    if kind is list or kind is dict or issubclass(kind, tuple):
        old = list(value.values()) if kind is dict else value
        if ATOMS.issuperset(map(type, old)):
            return value
        new = [peel(level, item) for item in old]
        if any(a is not b for a, b in zip(old, new)):
            if kind is dict:
                return dict(zip(value, new))
            return new if kind is list else remake_tuple(value, new)
    return value


class Release:
    """Takes a level's boxes out of objects, in place."""

    def __init__(self, level: Level) -> None:
        self.level = level
        self._seen: dict[int, Any] = {}
        self._pending: list[Any] = []

    def __call__(self, value: Any) -> Any:
        value = self._opened(value)
        while self._pending:
            self._visit(self._pending.pop())
        return value

    def _opened(self, value: Any) -> Any:
        """What should stand in the value's place. A mutable one is visited later."""
        kind = type(value)
        if kind in ATOMS:
            return value
        if kind is Box:
            return value.value if value.level is self.level else value
        if issubclass(kind, tuple):
            items = [self._opened(item) for item in value]
            changed = any(a is not b for a, b in zip(value, items))
            value = remake_tuple(value, items) if changed else value
            self._opened(getattr(value, "__dict__", None))
            return value
        if id(value) not in self._seen and not issubclass(kind, (type, *_DEAD_ENDS)):
            self._seen[id(value)] = value
            self._pending.append(value)
        return value

    def _changes(self, items: Any) -> list[tuple[Any, Any]]:
        return [(key, new) for key, old in items if (new := self._opened(old)) is not old]

    def _visit(self, holder: Any) -> None:
        kind: Any = type(holder)
        if issubclass(kind, dict):
            for key, new in self._changes(dict.items(holder)):
                dict.__setitem__(holder, key, new)
            if self._changes(enumerate(dict.keys(holder))):
                entries = [(self._opened(key), item) for key, item in holder.items()]
                holder.clear()
                for key, item in entries:
                    holder[key] = item
        elif issubclass(kind, (list, collections.deque)):
            base: Any = list if issubclass(kind, list) else collections.deque
            if not ATOMS.issuperset(map(type, base.__iter__(holder))):
                for position, new in self._changes(enumerate(base.__iter__(holder))):
                    base.__setitem__(holder, position, new)
        elif issubclass(kind, set):
            for old, new in self._changes(zip(holder, holder)):
                holder.remove(old)
                holder.add(new)
        elif issubclass(kind, np.ndarray):
            if holder.dtype.kind == "O":
                for index, new in self._changes(np.ndenumerate(holder)):
                    holder[index] = new
        elif kind is types.MethodType:
            self._opened(holder.__self__)
        elif kind is types.FunctionType:
            self._opened(holder.__closure__)
        for descriptor in _fields(kind):
            # A field may be unset, or read-only; a box that stays acts as its value.
            with contextlib.suppress(AttributeError, ValueError):
                if (new := self._opened(old := descriptor.__get__(holder))) is not old:
                    descriptor.__set__(holder, new)

    def variables(self, reader: Any) -> None:
        """Release the globals and cells that a function reads."""
        namespace = reader.__globals__
        for name in reader.__code__.co_names:
            if name in namespace:
                namespace[name] = self(namespace[name])
        self(reader)


@functools.lru_cache(maxsize=1024)
def _fields(kind: type) -> list[Any]:
    """Descriptors for the instance dictionary and the slots of a class."""

    def descriptors() -> Iterator[Any]:
        known = ("__dict__", "cell_contents", "__defaults__", "__kwdefaults__", "args", "keywords")
        for base in kind.__mro__:
            for name, entry in vars(base).items():
                is_field = type(entry) in (types.MemberDescriptorType, types.GetSetDescriptorType)
                if is_field and (name in known or ("__slots__" in vars(base) and name[:2] != "__")):
                    yield entry

    return list(descriptors())
