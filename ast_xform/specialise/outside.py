"""Reading the arguments and the globals, and keeping the assumptions made about them."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Block, Var
from ast_xform.core.records import lookup, registry
from ast_xform.core.transforms import Transform
from ast_xform.core.types import (
    INT,
    Array,
    Extent,
    FaultyCallError,
    NotStaticError,
    OnDeviceError,
    Size,
    is_number,
    numeric,
)
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, pinned, quote, quote_expr
from ast_xform.runtime.devices import host_twin, is_on_device
from ast_xform.runtime.results import code_points
from ast_xform.specialise.containers import labelled
from ast_xform.specialise.containers.constants import (
    LARGEST_OPENED,
    LONGEST_OF_NUMBERS,
    LONGEST_SEQUENCE,
    containers_of,
    table_guard,
)
from ast_xform.specialise.policy import MISS, Policy, is_library
from ast_xform.specialise.values import (
    Conflict,
    Derived,
    Frozen,
    Method,
    Outside,
    Rows,
    Text,
    Unopened,
)

_MOST_GUARDS = 5000
_MUTABLE = (np.ndarray, list, dict)
_TUPLE_HOOKS = (
    *("__add__", "__radd__", "__iadd__", "__mul__", "__rmul__", "__imul__", "__eq__", "__ne__"),
    *("__bool__", "__contains__", "__getitem__", "__iter__", "__len__", "__array__"),
)
_IMMUTABLE = (
    *(types.NoneType, types.EllipsisType, types.ModuleType, types.CodeType, type, enum.Enum),
    *(bool, np.bool_, np.dtype, np.ufunc),
)


class Reader:
    """Turns real objects into values. `guards` are statements that return `MISS` on a change."""

    def __init__(self, policy: Policy, parameters: Iterable[str] = ()) -> None:
        self.policy = policy
        self.guards: Block = []
        self.inputs: dict[Var, Any] = {}  # the path of each run-time input
        self.held: dict[Var, str] = {}  # the name that the guards give it
        self.arrays: dict[Var, np.ndarray[Any, Any]] = {}
        self.on_device: dict[Var, Any] = {}  # CuPy's arrays
        self.copied: list[Var] = []  # inputs that would be written, had they not been copied
        self.library_reads: dict[tuple[str, str], Any] = {}  # by module and name, with no guard
        self.changed: list[Outside] = []  # objects that a region's caller changes afterwards
        self.withheld: set[str] = set()  # global variables that it assigns afterwards
        self.strings: dict[int, str] = {}  # the label of each that is taken as a constant
        self.reached_twice: set[int] = set()
        self.names = Names(parameters)
        self._axes: dict[str, tuple[str, int]] = {}  # the array and the axis of each named extent
        self._by_key: dict[Any, Any] = {}
        self._by_identity: dict[int, tuple[Any, Any, Any]] = {}  # with its value and its node
        self._sizes: dict[int, tuple[Size, Any]] = {}
        self._open: set[int] = set()
        self._asked: dict[Any, Any] = {}

    @property
    def has_integers(self) -> bool:
        return any(getattr(var.type, "size", None) for var in self.inputs)

    def require(self, template: str, **parts: Any) -> None:
        self.guards += quote(f"if not ({template}): return miss", miss=constant(MISS), **parts)

    def require_once(self, template: str, **parts: Any) -> None:
        key = template, *[id(p.value if type(p) is gast.Constant else p) for p in parts.values()]
        if key not in self._asked:
            self._asked[key] = parts  # which keeps the identities valid
            self.require(template, **parts)

    def _means(self, *fact: Any) -> None:
        """Say what the last guard asks of an array, so that machine code can ask it instead."""
        self.guards[-1].fact = fact

    def hold(self, path: Any) -> str:
        held = self.names.fresh("found")
        self.guards += quote("held = path", held=held, path=path)
        return held

    def cached(self, key: Any, value: Any, path: Any, label: str, *, fold: bool = False) -> Any:
        """`read`, once for each key."""
        if type(key) is tuple and key[1] in self.withheld:
            raise NotStaticError(
                f"{key[1]!r} is assigned by the loop, and also read in another way"
            )
        if key not in self._by_key:
            is_large = type(value) is dict and len(value) > LARGEST_OPENED
            read = self._unopened if is_large and id(value) not in self._by_identity else self.read
            self._by_key[key] = read(value, path, label, fold=fold)
        return self._by_key[key]

    def _unopened(self, value: dict[Any, Any], path: Any, label: str, *, fold: bool) -> Unopened:
        held = self.hold(path)
        self.require("type(held) is dict", held=held, type=type, dict=dict)

        @functools.cache
        def has(key: Any) -> bool:
            test = "key in held" if key in value else "key not in held"
            self.require(test, key=constant(key), held=held)
            return key in value

        def entry(key: Any) -> Any:
            place = quote_expr("path[key]", path=path, key=constant(key))
            return self.cached((found, (key,)), value[key], place, f"{label}_{key}", fold=fold)

        def whole() -> dict[Any, Any]:
            if len(value) > LONGEST_SEQUENCE:
                raise NotStaticError(f"{label!r} has more than {LONGEST_SEQUENCE} items")
            self.require("[*held] == keys", held=held, keys=constant([*value]))
            return {key: entry(key) for key in value}

        found = Unopened(has, entry, whole)
        self._by_identity[id(value)] = value, found, name(held)
        return found

    def read(self, value: Any, path: Any, label: str, *, fold: bool = False) -> Any:
        """The value of an object found at `path`. With `fold`, numbers are constants."""
        twin = host_twin(value)
        if (twin or is_on_device(value)) and not self.policy.device:
            self.require("type(path) is kind", path=path, kind=constant(type(value)), type=type)
            raise OnDeviceError("CuPy is used")
        if twin or isinstance(value, _IMMUTABLE) or _is_known_function(value):
            self.require("path is value", path=path, value=constant(value))
            return twin or value
        if value is sys.float_info or value is sys.version_info:
            self.require("type(path) is kind", path=path, kind=constant(type(value)), type=type)
            return collections.namedtuple("Settings", value.__match_args__)(*value)
        if len(self.guards) > _MOST_GUARDS:
            raise NotStaticError("the call reads too many objects from outside")
        held = self.hold(path)
        if id(value) in self._by_identity:
            _, found, first = self._by_identity[id(value)]
            self.reached_twice.add(id(value))
            self.require("held is first", held=held, first=first)
            return found
        if fold and (containers := containers_of(value)) and self._are_new(containers):
            test, parts = table_guard(containers)
            self.require(test, held=held, **parts)
            return self._table(value, path, label)
        if not isinstance(path, gast.Constant):
            self.require("type(held) is kind", held=held, kind=constant(type(value)), type=type)
            if type(value) is np.ndarray:
                self._means("array", held)
        if type(value) is str:
            if label in (self.policy.texts or ()):
                return self._text(value, path, held, label)
            self.strings[id(value)] = label
        is_fixed = type(value) is int and self.policy.constant_integers
        if type(value) is str or (is_number(value) and (fold or is_fixed) and value == value):
            return self._constant(value, held)
        if is_number(value):
            return self.number(value, path, held, label)
        if id(value) in self._open:
            return Conflict("holds itself")
        self._open.add(id(value))
        self.require_same_members(type(value))
        found = self._object(value, path, held, label, fold)
        self._open.remove(id(value))
        if not isinstance(value, (tuple, types.MethodType)):
            self._by_identity[id(value)] = value, found, name(held)
        return found

    def _are_new(self, containers: list[Any]) -> bool:
        """Whether none has another name so far, and none holds a string that may be data."""
        changing = [id(part) for part in containers if type(part) is not tuple]
        is_tree = len(set(changing) - self._by_identity.keys()) == len(changing)
        return is_tree and not self.policy.texts

    def _table(self, value: Any, path: Any, label: str) -> Any:
        """A part of a table of constants that is guarded as a whole."""
        if type(value) is str:
            self.strings[id(value)] = label
        if type(value) not in (tuple, list, dict):
            return value
        found = _assembled(value, path, label, self._table)
        if type(value) is not tuple:
            self._by_identity[id(value)] = value, found, path
        return found

    def made(self, value: Any) -> bool:
        """Whether a value stands for an object that existed before the call."""
        return any(found is value for _, found, _ in self._by_identity.values())

    def objects(self, only: Any = None) -> list[Outside]:
        """The mutable objects that were read, or that behind one value, by their guards' names."""
        known = [entry for entry in self._by_identity.values() if only is None or entry[1] is only]
        return [Outside(value, node) for value, _, node in known]

    def withhold(self, owner: Outside, attribute: str) -> None:
        """Refuse later reads of an attribute."""
        self._by_key[owner, attribute] = Conflict("is an attribute that the loop also assigns")

    def has_read_cell(self, identifier: str) -> bool:
        keys = [key for key in self._by_key if type(key) is tuple and key[1] == identifier]
        functions = [key[0].value for key in keys if isinstance(key[0], Outside)]
        return any(type(function) is types.FunctionType for function in functions)

    def _constant(self, value: Any, held: str) -> Any:
        self.require("held == value", held=held, value=constant(value))
        if isinstance(value, float) and value == 0:
            self.require("repr(held) == text", held=held, text=constant(repr(value)), repr=repr)
        return value

    def _text(self, value: str, path: Any, held: str, label: str) -> Text:
        codes = quote_expr("codes(path)", codes=code_points, path=path)
        return Text(self._input(Array(np.dtype(np.int32), (Size(),)), codes, held, label))

    def number(self, value: Any, path: Any, held: str, label: str) -> Any:
        type_ = numeric(value)
        if type(value) is not int:
            return self._input(type_, path, held, label)
        if not -(2**63) <= value < 2**63:
            self.require("not -2 ** 63 <= held < 2 ** 63", held=held)
            return Conflict("is an integer of more than 64 bits")
        if value < 2:
            self.require("-2 ** 63 <= held < 2", held=held)
            return self._input(INT, path, held, label)
        self.require("2 <= held < 2 ** 63", held=held)
        known = self._known_size(value, name(held))
        var = self._input(replace(INT, size=known or Size(2)), path, held, label)
        self._sizes.setdefault(value, (var.type.size, name(held)))
        return var

    def _known_size(self, value: int, node: Any) -> Size | None:
        if not self.policy.equal_sizes or value not in self._sizes:
            return None
        size, first = self._sizes[value]
        self.require("node == first", node=node, first=first)
        if node.id in self._axes and first.id in self._axes:
            self._means("same", *self._axes[node.id], *self._axes[first.id])
        return size

    def array(self, value: np.ndarray[Any, Any], path: Any, held: str, label: str) -> Any:
        self.require("held.dtype == dtype", held=held, dtype=constant(value.dtype))
        if value.dtype.kind not in "biufc" or not value.dtype.isnative:
            return Conflict(f"is an array of {value.dtype}")
        self._means("dtype", held, value.dtype.type)
        self.require("held.ndim == rank", held=held, rank=value.ndim)
        self._means("rank", held, value.ndim)
        flags = self.hold(quote_expr("held.flags", held=held))
        self.guards[-1].serves_facts = True
        is_here = not is_on_device(value)
        for flag in ("c_contiguous", *["aligned"] * is_here):
            self.require(f"{'' if getattr(value.flags, flag) else 'not '}flags.{flag}", flags=flags)
            self._means("flag", held, flag, getattr(value.flags, flag))
        if is_here and not value.flags.aligned:  # as one that came over a network may be
            path = quote_expr("copy(path)", copy=np.copy, path=path)
        extents = [self.names.fresh("n") for _ in value.shape]
        self._axes |= {extent: (held, axis) for axis, extent in enumerate(extents)}
        if extents:
            self.guards += quote("extents = held.shape", extents=extents, held=held)
            self.guards[-1].serves_facts = True
        shape = tuple(map(self._extent, value.shape, map(name, extents)))
        var = self._input(Array(value.dtype, shape, value.flags.c_contiguous), path, held, label)
        for length, size, node in zip(value.shape, var.type.shape, extents, strict=True):
            if isinstance(size, Size):
                self._sizes.setdefault(length, (size, name(node)))
        (self.arrays if is_here else self.on_device)[var] = value
        return var

    def _extent(self, length: int, node: Any) -> Extent:
        if length <= self.policy.exact_extents:
            self.require("node == length", node=node, length=length)
            self._means("extent", *self._axes[node.id], length, True)
            return length
        self.require("node > limit", node=node, limit=self.policy.exact_extents)
        self._means("extent", *self._axes[node.id], self.policy.exact_extents + 1, False)
        known = self._known_size(length, node) or Size()
        return replace(known, least=self.policy.exact_extents + 1)

    def _input(self, type_: Any, path: Any, held: str, label: str) -> Var:
        var = Var(type_, label if isinstance(path, gast.Name) else None)
        var.hint = label
        self.inputs[var], self.held[var] = path, held
        return var

    def _object(self, value: Any, path: Any, held: str, label: str, fold: bool) -> Any:
        if type(value) is np.ndarray or is_on_device(value):
            return self.array(value, path, held, label)
        if labelled.is_pandas(value, "Series"):
            return labelled.read(self, value, path, held, label)
        is_long = type(value) is list and len(value) > LONGEST_OF_NUMBERS
        if is_long and (rows := self._rows(value, path, held, label)):
            return Frozen(list, rows)
        if isinstance(value, tuple) or type(value) in (list, dict):
            return self.container(value, path, held, label, functools.partial(self.read, fold=fold))
        if type(value) is types.FunctionType:
            self.require("held.__code__ is code", held=held, code=constant(value.__code__))
            self.require("held.__globals__ is g", held=held, g=constant(value.__globals__))
            for record in registry.custom.values():  # a closure's twin may have a rule
                if (
                    getattr(record.fn, "__code__", None) is value.__code__
                    and record.fn is not value
                ):
                    self.require("held is not twin", held=held, twin=constant(record.fn))
        outside = Outside(value, path)
        if type(value) is types.MethodType:
            return Method(self.field(outside, "__func__"), (self.field(outside, "__self__"),))
        if type(value) is functools.partial:
            keywords = self.field(outside, "keywords").contents
            return Method(self.field(outside, "func"), self.field(outside, "args"), keywords)
        if isinstance(value, Transform):
            same = "held.request is request or held.request == request"
            self.require(same, held=held, request=constant(value.request))
            return Derived(value.request, self.field(outside, "fn"), lambda: value.fn)
        if isinstance(value, types.BuiltinFunctionType):
            self.require("held is value", held=held, value=constant(value))
            return value
        return outside

    def _rows(self, value: list[Any], path: Any, held: str, label: str) -> Rows | None:
        """A long list of numbers, or of tuples of them, which is read as arrays."""
        layout = list_layout(value)
        self.require("layout(held) == found", held=held, layout=list_layout, found=constant(layout))
        if layout is None:
            return None
        size = Size(LONGEST_OF_NUMBERS + 1)
        self.guards[-1].items = held, layout, size.least  # for `native/guards`, as is `column`

        def column(kind: type, k: int = -1) -> Var:
            nonlocal size
            items = "path" if k < 0 else "[row[k] for row in path]"
            array = quote_expr(f"array({items})", array=np.array, k=k, path=path)
            array.column = path, k, kind
            var = self._input(Array(np.dtype(kind), (size,)), array, held, label)
            size = var.type.shape[0]
            return var

        if isinstance(layout, type):
            return Rows(column(layout), None, "python" if layout in (int, float) else "numpy")
        return Rows(tuple(map(column, layout, range(len(layout)))), None, "tuples")

    def container(self, value: Any, path: Any, held: str, label: str, read: Any) -> Any:
        """A tuple, list or dict, with `read(item, path, label)` in place of each item."""
        if len(value) > LONGEST_SEQUENCE:
            self.require("len(held) > limit", held=held, limit=LONGEST_SEQUENCE, len=len)
            return Conflict(f"has more than {LONGEST_SEQUENCE} items")
        if isinstance(value, dict):
            self.require("[*held] == keys", held=held, keys=constant([*value]))
        else:
            self.require("len(held) == length", held=held, length=len(value), len=len)
        return _assembled(value, path, label, read)

    def field(self, owner: Outside, attribute: str, *, fold: bool = False) -> Any:
        path = quote_expr("owner.attribute", owner=owner.path)
        path.attr = attribute
        value = getattr(owner.value, attribute)
        return self.cached((owner, attribute), value, path, attribute.strip("_"), fold=fold)

    def require_inherited(self, owner: Outside, attribute: str) -> None:
        if hasattr(owner.value, "__dict__") and (owner, attribute) not in self._by_key:
            self._by_key[owner, attribute] = None
            self.require("key not in owner.__dict__", key=constant(attribute), owner=owner.path)

    def require_same_members(self, cls: type) -> None:
        """That a class lacks a method, such as `__bool__`, is assumed all over."""
        for owner in cls.__mro__:
            if not is_library(owner.__module__) and (id(owner), "members") not in self._by_key:
                self._by_key[id(owner), "members"] = owner
                parts = {"owner": constant(owner), "count": len(vars(owner)), "len": len}
                self.require("len(owner.__dict__) == count", **parts)

    def member(self, owner: Any, attribute: str) -> Any:
        """An attribute of a module or a class."""
        module = owner.__name__ if inspect.ismodule(owner) else owner.__module__
        if not hasattr(owner, attribute):
            raise NotStaticError(f"{owner.__name__} has no attribute {attribute!r}")
        if is_library(module):
            if inspect.ismodule(owner) and not module.startswith("ast_xform."):
                self.library_reads[module, attribute] = getattr(owner, attribute)
            return self.trusted(getattr(owner, attribute))
        outside = self._by_key.setdefault(id(owner), Outside(owner, constant(owner)))
        return self.field(outside, attribute, fold=self.policy.constant_globals)

    def require_unpatched(self, module: Any, attribute: str) -> None:
        """For a library's function that the user's own code names."""
        value = vars(module).get(attribute)
        if is_library(module.__name__) and _is_known_function(value):
            parts = {"module": constant(module), "value": pinned(value)}
            self.require_once(f"module.{attribute} is value", **parts)

    def accessor(self, cls: type, attribute: str, which: str) -> Any:
        """The `fget` or the `fset` of a property."""
        found = self.member(cls, attribute)
        is_guarded = isinstance(found, Outside)
        return self.field(found, which) if is_guarded else self.fixed(getattr(found, which))

    def fixed(self, value: Any) -> Any:
        """The value of an object that the generated code refers to directly."""
        if type(value) is types.FunctionType and is_library(value.__globals__.get("__name__")):
            return self._by_key.setdefault(id(value), Outside(value, constant(value)))
        return self.cached(id(value), value, constant(value), "table")

    def fixed_array(self, numbers: Sequence[Any]) -> Var:
        """An array of constants, which only the generated code can reach."""
        array = np.array(numbers)
        if (key := (array.dtype, array.tobytes())) not in self._by_key:
            path = constant(array)
            type_ = Array(array.dtype, array.shape, True)
            self._by_key[key] = var = self._input(type_, path, self.hold(path), "table")
            self.arrays[var] = array
        return self._by_key[key]

    def trusted(self, value: Any) -> Any:
        """The value of a library's variable, which nobody rebinds."""
        is_unknown = type(value) is types.FunctionType and not _is_known_function(value)
        return self.fixed(value) if is_unknown or type(value) in _MUTABLE else value

    def default(self, function: Outside, parameter: str) -> Any:
        fn = function.value
        if parameter in (fn.__kwdefaults__ or {}):
            table, key = "__kwdefaults__", parameter
        else:
            position = fn.__code__.co_varnames.index(parameter)
            table, key = "__defaults__", position - fn.__code__.co_argcount
        value = getattr(fn, table)[key]
        if is_library(fn.__module__):
            return self.trusted(value)
        path = quote_expr(f"fn.{table}[key]", fn=function.path, key=constant(key))
        fold = self.policy.constant_globals
        return self.cached((function, table, key), value, path, parameter, fold=fold)

    def variable(self, function: Outside, identifier: str) -> Any:
        """A free variable of a function: one of its cells, a global or a builtin."""
        fn = function.value
        ours = (fn.__globals__.get("__name__") or "").startswith("ast_xform.")
        if identifier in fn.__code__.co_freevars:
            position = fn.__code__.co_freevars.index(identifier)
            try:
                value = fn.__closure__[position].cell_contents
            except ValueError as error:
                raise NotStaticError(f"{identifier!r} has no value") from error
            path = quote_expr("fn.__closure__[k].cell_contents", fn=function.path, k=position)
            cell = (function, identifier)
            is_fixed = ours and type(function.path) is gast.Constant
            return self.trusted(value) if is_fixed else self.cached(cell, value, path, identifier)
        namespace, key = fn.__globals__, (id(fn.__globals__), identifier)
        if identifier not in namespace and identifier not in fn.__builtins__:
            raise FaultyCallError(f"{identifier!r} is not defined")
        value = namespace.get(identifier, fn.__builtins__.get(identifier))
        if ours:
            return self.trusted(value)
        table = constant(namespace)
        table.label = f"{fn.__module__}_globals".strip("_")
        if identifier in namespace:
            path = quote_expr("table[key]", table=table, key=constant(identifier))
            return self.cached(key, value, path, identifier, fold=self.policy.constant_globals)
        if key not in self._by_key:
            self._by_key[key] = self.library_reads["builtins", identifier] = value
            self.require("key not in table", key=constant(identifier), table=table)
            self.require_unpatched(builtins, identifier)
        return value


def _assembled(value: Any, path: Any, label: str, read: Any) -> Any:
    keys = list(value if isinstance(value, dict) else range(len(value)))
    labels = getattr(value, "_fields", None) or [f"{label}_{key}" for key in keys]
    items = [
        read(value[key], quote_expr("path[key]", path=path, key=constant(key)), item_label)
        for key, item_label in zip(keys, labels, strict=True)
    ]
    if isinstance(value, tuple):
        is_plain = is_plain_tuple(type(value))
        return tuple.__new__(type(value), items) if is_plain else Conflict("is odd")
    is_list = isinstance(value, list)
    return Frozen(type(value), tuple(items) if is_list else dict(zip(keys, items, strict=True)))


def list_layout(items: list[Any]) -> Any:
    """The one class of a long list's numbers, or the classes in each of its tuples; or None."""
    kinds = set(map(type, items)) if len(items) > LONGEST_OF_NUMBERS else set()
    if kinds == {tuple} and len(set(map(len, items))) == 1:
        columns = tuple(list_layout(list(column)) for column in zip(*items, strict=True))
        return columns if columns and set(columns) <= {int, float} else None
    kind = kinds.pop() if len(kinds) == 1 else None
    fits = kind is not int or -(2**63) <= min(items) <= max(items) < 2**63
    return kind if fits and kind in (int, float, np.int64, np.float64) else None


def is_plain_tuple(cls: type) -> bool:
    """Whether it is `tuple`, or a named tuple whose operators are those of `tuple`."""
    is_same = (getattr(cls, hook, None) is getattr(tuple, hook, None) for hook in _TUPLE_HOOKS)
    return cls is tuple or (hasattr(cls, "_make") and all(is_same))


def _is_known_function(value: Any) -> bool:
    if not callable(value) or isinstance(value, Transform) or type(value) is functools.partial:
        return False
    from_library = is_library(getattr(value, "__module__", None))
    is_function = inspect.isroutine(value) or hasattr(value, "__wrapped__")
    return bool(lookup(value)) or (from_library and is_function and not inspect.ismethod(value))
