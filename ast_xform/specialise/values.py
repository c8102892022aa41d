"""What an expression evaluates to while specialising.

A constant is itself, a run-time value is a `Var`, and tuples and slices hold values. The classes
here cover the rest.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, TypeGuard

from ast_xform.core.form import Var, next_serial
from ast_xform.core.transforms import Request
from ast_xform.core.types import NotStaticError, sample


class Compound:
    """A value that is only the sum of its fields, so that two can be merged field by field."""


@dataclass(frozen=True, eq=False)
class Range(Compound):
    start: Any
    stop: Any
    step: Any


@dataclass(frozen=True, eq=False)
class Method(Compound):
    """A function with some arguments given: a bound method or a partial."""

    fn: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Super(Compound):
    cls: type
    instance: Any


@dataclass(frozen=True, eq=False)
class Closure(Compound):
    """A function defined by the code that is being specialised."""

    code: Any
    frame: Any
    defaults: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Derived(Compound):
    """A transformed function. `model()` is a real callable with the parameters of `fn`."""

    request: Request
    fn: Any
    model: Callable[[], Any]


@dataclass(frozen=True)
class Callback:
    """A function of values, which the compiler hands to code that it is specialising."""

    run: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Frozen(Compound):
    """A list (`contents` is a tuple), a dict or an instance (a dict) that must not be changed."""

    kind: type
    contents: Any


class Unopened(Frozen):
    """A large dict from outside, whose entries are read, and so guarded, as they are asked for."""

    has: Callable[[Any], bool]
    entry: Callable[[Any], Any]
    _whole: Callable[[], Any]

    def __init__(self, has: Any, entry: Any, whole: Callable[[], Any]) -> None:
        vars(self).update(kind=dict, has=has, entry=entry, _whole=whole)

    @functools.cached_property
    def contents(self) -> Any:
        return self._whole()


def is_looked_up(holder: Any, key: Any) -> TypeGuard[Unopened]:
    """Whether a dict can answer for a key without being read whole."""
    return isinstance(holder, Unopened) and type(key) in (str, int)


@dataclass(frozen=True, eq=False)
class Rows(Compound):
    """The contents of a list: the first `count` rows of `array`, or all of them if that is None."""

    array: Any
    count: Any
    # The items are "python" or "numpy" values, a "mixed" lot, or "nested" sequences of them. For
    # "tuples", `array` has the contents of each position. "lists" are the rows of a table.
    kind: str
    classes: tuple[type, ...] = ()  # of the numbers, in native code
    tags: Any = None  # the class of each, if there are several
    form: type = tuple  # the class of the items, if they are tuples


@dataclass(frozen=True, eq=False)
class Row(Compound):
    """One of the lists in a table."""

    table: Any
    position: Any


@dataclass(frozen=True, eq=False)
class Flat(Compound):
    """The `flat` of an array."""

    array: Var


@dataclass(frozen=True, eq=False)
class Text(Compound):
    """A string that is known only at run time."""

    codes: Var


@dataclass(frozen=True, eq=False)
class Character(Compound):
    """One item of a `Text`."""

    code: Any


@dataclass(frozen=True, eq=False)
class Afterwards(Compound):
    """A call that Python makes once the kernel has returned."""

    fn: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Optional(Compound):
    """A number or an array if `present` is true at run time, and otherwise None."""

    value: Any
    present: Any


def common_kind(*kinds: str) -> str | None:
    """The kind of rows that holds items of all these kinds, if there is one."""
    if len(set(kinds)) == 1:
        return kinds[0]
    return "mixed" if set(kinds) <= {"python", "numpy", "mixed"} else None


@dataclass(eq=False)
class Ref:
    """A list, dict, instance or iterator made by the code. The state holds its contents."""

    kind: type
    sealed: bool = False  # a merge took a copy of the contents, so they must not change
    serial: int = dataclasses.field(default_factory=next_serial)
    most: Any = None  # the `maxlen` of a deque


@dataclass(eq=False)
class Outside:
    """An object that exists already. `path` is the expression that reaches it at each call."""

    value: Any
    path: Any


@dataclass(frozen=True, eq=False)
class Labels:
    """The index of a Series from outside, or of the part that `choice` picks from a `whole`."""

    index: Any = None
    path: Any = None
    held: str = ""  # what the guards call that Series
    whole: Labels | None = None
    choice: Any = None


@dataclass(frozen=True, eq=False)
class Labelled(Compound):
    """A pandas Series."""

    values: Var
    labels: Labels
    name: str | None


@dataclass(frozen=True, eq=False)
class Positions(Compound):
    """The `iloc` of a Series."""

    series: Labelled


@dataclass(frozen=True, eq=False)
class Maybe(Compound):
    """A variable that has a value only if `bound` is true at run time."""

    value: Any
    bound: Any


@dataclass(frozen=True)
class Conflict:
    """Paths gave values that cannot be merged. It matters only if the variable is read."""

    reason: str


class _Nothing:
    def __repr__(self) -> str:
        return "NOTHING"


NOTHING = _Nothing()
UNBOUND = Maybe(NOTHING, False)


def children(value: Any) -> Sequence[Any] | None:
    """The values inside a structured value; None for any other."""
    if isinstance(value, (tuple, list)):
        return value
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, Frozen):
        return value.kind, value.contents
    if isinstance(value, Compound):
        return list(vars(value).values())
    return None


def with_children(value: Any, parts: Sequence[Any]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts)
    if isinstance(value, list):
        return list(parts)
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return form_of(value)(*parts)


def form_of(value: Any) -> type:
    return Frozen if isinstance(value, Frozen) else type(value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to each leaf."""
    parts = children(value)
    if parts is None:
        return change(value)
    return with_children(value, [mapped(part, change) for part in parts])


def leaves(value: Any) -> list[Any]:
    parts = children(value)
    return [value] if parts is None else [leaf for part in parts for leaf in leaves(part)]


def is_constant(value: Any) -> bool:
    if isinstance(value, (Var, Ref, Outside, Compound, Conflict)):
        return False
    return all(map(is_constant, children(value) or ()))


def specimens(value: Any) -> list[Any]:
    """Real objects of each class that the value may have, for answering questions about types."""
    if isinstance(value, Var):
        if hasattr(value.type, "kind"):
            return [value.type.kind()]
        if getattr(value.type, "python", False) is None:
            return [sample(value.type), sample(value.type).item(), 1]
        return [sample(value.type)]
    if isinstance(value, (Ref, Frozen)):
        return [value.kind() if value.kind in (list, dict) else _blank(value.kind)]
    if isinstance(value, Outside):
        return [value.value]
    if isinstance(value, (Closure, Derived)):
        return [lambda: None]
    if isinstance(value, (Range, Text, Character)):
        return [range(0) if isinstance(value, Range) else ""]
    if isinstance(value, (Compound, Conflict)):
        raise NotStaticError("the class of a value is not known")
    return [value]


def _blank(kind: Any) -> Any:
    if kind.__new__ is not object.__new__ or kind is GeneratorType:
        raise NotStaticError(f"the class of a {kind.__name__} is asked for")
    return object.__new__(kind)
