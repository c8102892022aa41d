"""The protocols of objects: attributes, construction, iteration, `with` and formatting.

Wherever the interpreter would call a method written in Python, the dispatcher calls it instead.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ast_xform.dispatch import definitions
from ast_xform.dispatch.operations.memory import delitem, getitem, setitem
from ast_xform.dispatch.operations.opaque import opaque
from ast_xform.dispatch.operations.operators import OPERATORS
from ast_xform.dispatch.operations.subclasses import is_simple_subclass
from ast_xform.dispatch.tape.boxes import ATOMS, BINARY, NUMBERS, Box, bare, call, state
from ast_xform.dispatch.tape.operands import python_method
from ast_xform.dispatch.tape.reach import Survey
from ast_xform.frontend.signatures import signature_of

_MISSING: Any = object()
_PLAIN = ATOMS | {list, dict, tuple, set, types.FunctionType}
_PLAIN_ITERABLES = frozenset(
    {list, tuple, range, dict, set, str, zip, map, enumerate, types.GeneratorType}
)
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def _class_entry(classes: Any, name: str) -> Any:
    for base in classes:
        if name in base.__dict__:
            return base.__dict__[name]
    return _MISSING


# Attributes


def attribute(holder: Any, name: str) -> Any:
    kind: Any = type(holder)
    if kind in _PLAIN or (kind is np.ndarray and name != "ctypes"):
        return getattr(holder, name)
    if kind is Box:
        return _box_attribute(holder, name)
    if kind is np.ndarray:
        return opaque(getattr, holder, name)
    if kind is super:
        order = holder.__self_class__.__mro__
        entry = _class_entry(order[order.index(holder.__thisclass__) + 1 :], name)
        return _described(entry, holder.__self__) if _runs_code(entry) else getattr(holder, name)
    if kind.__getattribute__ is object.__getattribute__:  # the usual field or method
        entry = _class_entry(kind.__mro__, name)
        is_plain = entry is _MISSING or type(entry) is types.FunctionType
        if is_plain and not hasattr(kind, "__getattr__"):
            return getattr(holder, name)
    method = _class_entry(kind.__mro__, "__getattr__")
    try:
        if type(reader := _class_entry(kind.__mro__, "__getattribute__")) is types.FunctionType:
            return call(reader, holder, name)
        return own_attribute(holder, name, getattr if method is _MISSING else reader)
    except AttributeError:
        if method is _MISSING:
            raise
    return call(method.__get__(holder, kind) if hasattr(method, "__get__") else method, name)


def own_attribute(holder: Any, name: str, reader: Any = object.__getattribute__) -> Any:
    """`object.__getattribute__`, with descriptors dispatched."""
    entry = _class_entry(type(holder).__mro__, name)
    if _runs_code(entry) and (
        hasattr(type(entry), "__set__") or name not in getattr(holder, "__dict__", ())
    ):
        return _described(entry, holder)
    return reader(holder, name)


def _runs_code(entry: Any) -> bool:
    if entry is _MISSING or type(entry) is types.FunctionType:
        return False
    if isinstance(entry, property):
        return bool(entry.fget)
    return hasattr(type(entry), "__get__") and bool(
        python_method(entry, "__get__") or hasattr(type(entry), "fget")
    )


def _described(entry: Any, holder: Any) -> Any:
    if method := python_method(entry, "__get__"):
        return call(method, entry, holder, type(holder))
    if isinstance(entry, property):
        return call(entry.fget, holder)
    if type(entry).__module__ == "pandas._libs.properties":
        return call(definitions.cached_by_pandas, entry.fget, holder)
    return opaque(type(entry).__get__, entry, holder, type(holder))


def _box_attribute(box: Box, name: str) -> Any:
    value = bare(box)
    found = getattr(value, name)
    if box.level.closed:
        return attribute(box.value, name)
    if isinstance(found, (types.BuiltinMethodType, types.MethodWrapperType, types.MethodType)):
        if found.__self__ is value:
            return types.MethodType(getattr(type(value), name), box)
        return found
    if name in ("T", "numerator") or (name == "real" and not np.iscomplexobj(value)):
        return box
    if name in ("real", "imag") and isinstance(value, (complex, np.complexfloating)):
        return call(definitions.part, box, name)
    if type(value) in NUMBERS and name not in ("flat", "data"):
        return found
    return opaque(getattr, box, name)


def set_attribute(holder: Any, name: str, value: Any) -> None:
    if method := python_method(holder, "__setattr__"):
        call(method, holder, name, value)
    else:
        set_own_attribute(bare(holder), name, value, setattr)


def set_own_attribute(holder: Any, name: str, value: Any, write: Any = object.__setattr__) -> None:
    """`object.__setattr__`, with descriptors dispatched."""
    entry = _class_entry(type(holder).__mro__, name)
    level = state.level
    if isinstance(entry, property) and entry.fset:
        call(entry.fset, holder, value)
    elif entry is not _MISSING and (method := python_method(entry, "__set__")):
        call(method, entry, holder, value)
    elif level is None or type(holder) is not np.ndarray:
        write(holder, bare(name), value)
        if level is not None and type(value) not in ATOMS and type(value) is not np.ndarray:
            is_namespace = isinstance(holder, (type, types.ModuleType))
            level.hold(Named(holder, name) if is_namespace else holder)
    elif name in ("flat", "real", "imag"):
        setitem(getattr(holder, name), slice(None) if name == "flat" else ..., value)
    else:
        _change_layout(holder, name, value)


class Named:
    """An attribute of a class or a module, neither of which is searched for boxes as a whole."""

    def __init__(self, holder: Any, name: str) -> None:
        self.holder, self.name = holder, name


def _change_layout(array: Any, name: str, value: Any) -> None:
    levels = []
    level = state.level
    while level is not None:
        level.before_write(array)
        levels.append(level)
        level = level.outer
    setattr(array, name, value)
    for level in levels:
        if (place := level.places.get(id(array))) is not None:
            level.view(array, place.buffer)


def delete_attribute(holder: Any, name: str) -> None:
    if method := python_method(holder, "__delattr__"):
        call(method, holder, name)
    else:
        delattr(bare(holder), name)


# Targets of assignments


class _Updated:
    """The old value in `target += value`."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


for _name in BINARY:
    setattr(
        _Updated,
        f"__i{_name}__",
        lambda self, other, update=OPERATORS[f"i{_name}"]: update(self.value, other),
    )


class Items:
    """Stands for an object whose items are being assigned, updated or deleted."""

    __slots__ = ("holder",)

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __getitem__(self, index: Any) -> _Updated:
        return _Updated(getitem(self.holder, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        setitem(self.holder, index, value)

    def __delitem__(self, index: Any) -> None:
        delitem(self.holder, index)


class Attributes:
    """Stands for an object whose attributes are being assigned, updated or deleted."""

    __slots__ = ("holder",)

    def __init__(self, holder: Any) -> None:
        object.__setattr__(self, "holder", holder)

    def __getattribute__(self, name: str) -> _Updated:
        return _Updated(attribute(object.__getattribute__(self, "holder"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(object.__getattribute__(self, "holder"), name, value)

    def __delattr__(self, name: str) -> None:
        delete_attribute(object.__getattribute__(self, "holder"), name)


# Construction


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    if cls.__new__ is object.__new__:
        instance = object.__new__(cls)
    else:
        instance = call(cls.__new__, cls, *args, **kwargs)
    initialise = type(instance).__init__
    if (
        type(instance) is not Box
        and isinstance(instance, cls)
        and initialise is not object.__init__
    ):
        call(initialise, instance, *args, **kwargs)
    return instance


def generated(fn: Any, first: Any) -> Any:
    """What to call for a method that `dataclass` or `namedtuple` made, or None for any other."""
    if fn.__name__ == "__new__" and "_tuple_new" in fn.__globals__:
        return fn
    owners = [base for base in type(first).__mro__ if vars(base).get(fn.__name__) is fn]
    if not owners or not dataclasses.is_dataclass(owners[0]):
        return None
    if fn.__name__ == "__init__":
        return functools.partial(_initialise_dataclass, owners[0], fn)
    return fn


def _initialise_dataclass(cls: Any, init: Any, /, *args: Any, **kwargs: Any) -> None:
    try:
        given = _signature(init).bind(*args, **kwargs).arguments
    except TypeError:
        init(*args, **kwargs)  # raises in Python's own words
        raise
    store = set_own_attribute if cls.__dataclass_params__.frozen else set_attribute
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for name, field in fields.items():
        if field.init and name in given:
            store(args[0], name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(args[0], name, call(field.default_factory))
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(cls)):
            store(args[0], name, field.default)
    if hasattr(cls, "__post_init__"):
        parameters = _signature(init).parameters
        extras = [n for n in cls.__dataclass_fields__ if n in parameters and n not in fields]
        call(args[0].__post_init__, *[given.get(n, parameters[n].default) for n in extras])


_signature = functools.lru_cache(maxsize=256)(signature_of)


# Iteration


def iterable(source: Any) -> Any:
    """The source, or a stand-in that the interpreter can iterate without losing anything."""
    kind = type(source)
    if kind in _PLAIN_ITERABLES or (level := state.level) is None:
        return source
    if kind is np.ndarray:
        by_item = source.ndim == 1 and (source.dtype.kind in "fc" or level.follows(source))
        return _by_index(source, len(source)) if by_item else source
    if kind is np.flatiter:
        return _by_index(source, len(source))
    if method := python_method(source, "__iter__"):
        iterator = call(method, source)
        return _Iterator(iterator) if python_method(iterator, "__next__") else iterator
    if python_method(source, "__getitem__") and not hasattr(kind, "__iter__"):
        return _until_index_error(source)
    if kind is Box and type(bare(source)) in NUMBERS:
        return bare(source)
    if is_simple_subclass(source):
        return _by_index(source, len(source))
    is_buffer = isinstance(source, (np.ndarray, np.broadcast, memoryview))
    if kind is Box or is_buffer or id(source) in level.tainted:
        return opaque(list, source)
    return source


def _by_index(source: Any, count: int) -> Iterator[Any]:
    return map(getitem, itertools.repeat(source), range(count))


def _until_index_error(source: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            item = getitem(source, position)
        except (IndexError, StopIteration):
            return
        yield item


class _Iterator:
    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Any:
        return call(self.iterator.__next__)


def unpack(source: Any, pattern: Any) -> Any:
    """A stand-in for a value that is unpacked. See `rewriter._pattern`."""
    if type(pattern) is not tuple:
        return source
    source = iterable(source)
    if tuple not in map(type, pattern):
        return source
    items = list(source if "*" in pattern else itertools.islice(source, len(pattern) + 1))
    if "*" in pattern:
        at = pattern.index("*")
        pattern = (*pattern[:at], *[None] * (len(items) - len(pattern) + 1), *pattern[at + 1 :])
    return list(map(unpack, items, itertools.chain(pattern, itertools.repeat(None))))


def unpack_each(source: Any, pattern: Any) -> Iterator[Any]:
    return map(unpack, iterable(source), itertools.repeat(pattern))


def subject(value: Any, names: tuple[str, ...]) -> Any:
    """The subject of class patterns, which read those attributes without the dispatcher."""
    level = state.level
    if level is None:
        return value
    found = Survey(level, [value])
    if any(map(level.follows, found.arrays)):
        for kind in set(map(type, found.seen.values())):
            read = (*names, *getattr(kind, "__match_args__", ()))
            if any(_runs_code(_class_entry(kind.__mro__, name)) for name in read):
                level.leak(f"a class pattern reads a computed attribute of a {kind.__name__}")
    return value


# Context managers and text


class _Managed:
    def __init__(self, manager: Any, pattern: Any) -> None:
        self.manager, self.pattern = manager, pattern

    def __enter__(self) -> Any:
        return unpack(call(type(self.manager).__enter__, self.manager), self.pattern)

    def __exit__(self, *failure: Any) -> Any:
        return call(type(self.manager).__exit__, self.manager, *failure)


def managed(manager: Any, pattern: Any) -> Any:
    kind = type(manager)
    runs_code = python_method(manager, "__enter__") and hasattr(kind, "__exit__")
    return _Managed(manager, pattern) if runs_code and kind is not np.errstate else bare(manager)


def plain_result(method: Any) -> Any:
    """Decorates a method whose result the interpreter checks the type of."""

    @functools.wraps(method)
    def checked(*args: Any) -> Any:
        return bare(method(*args))

    return checked


def formatted(value: Any, conversion: int, spec: Any) -> Any:
    if conversion in _CONVERSIONS:
        value = call(_CONVERSIONS[conversion], value)
    if type(value) in ATOMS and type(spec) is str:
        return format(value, spec)
    return call(format, value, spec)


def join(*pieces: Any) -> Any:
    return opaque("".join, pieces) if Box in map(type, pieces) else "".join(pieces)
