"""Python's operators and protocols, with the user's special methods converted.

A framework's own arrays become staged values here, so that they follow NumPy's rules.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.staging.arithmetic import not_, truth
from ast_xform.staging.masks import Selection
from ast_xform.staging.objects import (
    bound,
    class_member,
    compared,
    is_users,
    is_users_object,
    special,
)
from ast_xform.staging.purity import require_pure, vouched
from ast_xform.staging.session import running
from ast_xform.staging.values import NUMBERS, Staged, adopted, is_traced, refuse_write

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_ORDINARY = NUMBERS | {Staged, Selection, np.float64, np.ndarray, str}
_PLAIN = {name: getattr(operator, f"__{name}__") for name in (*ARITHMETIC, *_MIRRORED)}
_SEQUENCES = (list, tuple, str, bytes)


def _operand(value: Any) -> Any:
    return adopted(value) if type(value) is not Staged and is_traced(value) else value


def binary(left: Any, name: str, right: Any) -> Any:
    """`left + right`, and the other arithmetic operators and comparisons."""
    if (type(left) in _ORDINARY and type(right) in _ORDINARY) or running.session is None:
        return _PLAIN[name](left, right)
    left, right = _operand(left), _operand(right)
    if name in ("eq", "ne") and left is not right and type(left) is type(right):
        compared((left, right))
    forward, backward = f"__{name}__", f"__{_MIRRORED.get(name, f'r{name}')}__"
    if name == "ne" and special(left, "__eq__") and not special(left, forward):
        return not_(binary(left, "eq", right))
    is_elementwise = issubclass(type(left), np.ndarray | np.generic)
    if isinstance(left, np.generic) and not hasattr(right, "__len__"):
        is_elementwise = hasattr(right, "__array__") or hasattr(right, "__array_ufunc__")
    if is_elementwise or not (special(left, forward) or special(right, backward)):
        return _PLAIN[name](vouched(left), vouched(right))

    attempts = [(left, forward, right), (right, backward, left)]
    if type(left) is type(right):
        attempts = attempts if name in _MIRRORED else attempts[:1]
    elif type(left) in _SEQUENCES or isinstance(left, np.generic):
        attempts = attempts if name == "mod" else attempts[::-1]
    elif issubclass(type(right), type(left)):
        overrides = class_member(type(right), backward) is not class_member(type(left), backward)
        attempts = attempts[::-1] if overrides or name in _MIRRORED else attempts
    for holder, method, other in attempts:
        if (result := _attempt(holder, method, other)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (left is right) == (name == "eq")
    kinds = f"{left.__class__.__name__!r} and {right.__class__.__name__!r}"
    raise TypeError(f"unsupported operand type(s) for {name}: {kinds}")


class Chain:
    """The left operand of a long run of operators, each of which is `binary`."""

    def __init__(self, value: Any) -> None:
        self.value = value


for _name in ARITHMETIC:
    setattr(Chain, f"__{_name}__", lambda a, b, name=_name: Chain(binary(a.value, name, b)))


def _attempt(holder: Any, name: str, other: Any) -> Any:
    if method := special(holder, name):
        return method(other)
    if class_member(type(holder), name) is None:
        return NotImplemented
    return getattr(vouched(holder), name)(other)


def unary(name: str, value: Any) -> Any:
    if method := special(value, f"__{name}__"):
        return method()
    return getattr(operator, name)(_operand(value))


def in_place(target: Any, name: str, value: Any, label: str) -> Any:
    """What `target += value` assigns. A mutable target changes in place."""
    session, method = running.session, f"__i{name}__"
    if type(target) in NUMBERS:
        return binary(target, name, value)
    if session is not None:
        session.subject = f"`{label}`"
        if own := special(target, method):
            result = own(_operand(value))
            return binary(target, name, value) if result is NotImplemented else result
        if type(target) is not Staged and is_traced(target) and target.shape:
            refuse_write()
        if type(target) not in (Staged, Selection) and hasattr(type(target), method):
            session.changing(target, f"updating `{label}` in place")
    if session is None or hasattr(type(target), method):
        return getattr(operator, method)(target, _operand(value))
    return binary(target, name, value)


class Updated:
    """An item or an attribute that an augmented assignment has read."""

    def __init__(self, target: Any, label: str) -> None:
        self.target, self.label = target, label


def _updating(name: str) -> Callable[[Updated, Any], Any]:
    return lambda self, value: in_place(self.target, name, value, self.label)


for _name in ARITHMETIC:
    setattr(Updated, f"__i{_name}__", _updating(_name))


def contains(item: Any, holder: Any) -> Any:
    """`item in holder`."""
    if method := special(holder, "__contains__"):
        return truth(method(item))
    if type(holder) in (list, tuple) and is_traced(item) and NUMBERS.issuperset(map(type, holder)):
        return truth(functools.reduce(operator.or_, (_operand(item) == x for x in holder), False))
    if is_traced(holder):
        return truth((adopted(holder) == item).any())
    return compared(vouched(item)) in compared(vouched(holder))


def length(value: Any, /) -> Any:
    if type(value) is Selection:
        return value.count
    method = special(value, "__len__")
    return len(value) if method is None else method()


def iterable(value: Any) -> Any:
    """What a loop, an unpacking or a `*` takes its items from."""
    if method := special(value, "__iter__"):
        return method()
    return vouched(value) if type(value) not in _SEQUENCES else value


def fields(holder: Any) -> Any:
    """What an attribute is read from."""
    if type(holder) in _ORDINARY or running.session is None:
        return holder
    return _Fields(holder) if type(holder) is super or is_users_object(holder) else holder


class _Fields:
    __slots__ = ("holder",)

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __getattribute__(self, name: str) -> Any:
        return attribute(object.__getattribute__(self, "holder"), name)


def attribute(holder: Any, name: str, /, *default: Any) -> Any:
    """`getattr`."""
    try:
        return _looked_up(holder, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _looked_up(holder: Any, name: str) -> Any:
    if type(holder) is super:
        return _inherited(holder, name)
    if not is_users_object(holder):
        return getattr(holder, name)
    try:
        lookup = special(holder, "__getattribute__")
        return lookup(name) if lookup else _described(holder, name)
    except AttributeError:
        if fallback := special(holder, "__getattr__"):
            return fallback(name)
        if (inherited := class_member(type(holder), "__getattr__")) is None:
            raise
        return inherited(holder, name)


def _described(holder: Any, name: str) -> Any:
    member = class_member(type(holder), name)
    if type(member) is property and is_users(member.fget):
        return bound(member.fget, holder)()
    if type(member) is functools.cached_property and name not in vars(holder):
        running.session.changing(holder, f"caching `{name}`")
        return vars(holder).setdefault(name, bound(member.func, holder)())
    if getter := special(member, "__get__"):
        if hasattr(member, "__set__") or name not in getattr(holder, "__dict__", ()):
            return getter(holder, type(holder))
    elif isinstance(member, property) and is_users(member.fget):
        require_pure(member.fget, holder)
    return class_member(type(holder), "__getattribute__")(holder, name)


def _inherited(parent: Any, name: str) -> Any:
    order = parent.__self_class__.__mro__ if parent.__self__ is not None else [parent.__thisclass__]
    later = order[order.index(parent.__thisclass__) + 1 :]
    member = next((vars(base)[name] for base in later if name in vars(base)), None)
    if type(member) is property and not isinstance(parent.__self__, type):
        return bound(member.fget, parent.__self__)()
    return getattr(parent, name)


def managing(manager: Any) -> Any:
    """What a `with` statement enters."""
    if (session := running.session) is None:
        return manager
    if special(manager, "__enter__") or special(manager, "__exit__"):
        return _Managed(manager)
    is_setting = type(manager).__module__.startswith(("numpy", *session.backend.modules))
    is_inert = type(manager) in (contextlib.nullcontext, contextlib.suppress)
    if session.predates_region(manager) and not (is_setting or is_inert):
        session.changing(manager, "entering {}")
    return manager


class _Managed:
    def __init__(self, manager: Any) -> None:
        self.enter, self.leave = (
            special(manager, name) or getattr(manager, name) for name in ("__enter__", "__exit__")
        )

    def __enter__(self) -> Any:
        return self.enter()

    def __exit__(self, *raised: Any) -> Any:
        return self.leave(*raised)
