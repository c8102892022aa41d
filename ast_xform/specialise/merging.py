"""Merging the values that reach one place along different paths.

`widen` makes a *pattern*: a value with a `Slot` wherever the paths differ. `instantiate` gives each
slot a merge variable, and `assignments` lists the copies that one path must make into them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ast_xform.core.form import Var
from ast_xform.core.types import Type, is_number, join, numeric, with_symbols
from ast_xform.specialise.values import (
    NOTHING,
    Conflict,
    Frozen,
    Maybe,
    Optional,
    Ref,
    Rows,
    children,
    common_kind,
    form_of,
    mapped,
    with_children,
)

State: TypeAlias = dict[Any, Any]


@dataclass(frozen=True)
class Slot:
    type: Type


def _alike(a: Any, b: Any) -> bool:
    """Whether two structured values have the same form."""
    if form_of(a) is not form_of(b) or (isinstance(a, dict) and list(a) != list(b)):
        return False
    left, right = children(a), children(b)
    return left is not None and right is not None and len(left) == len(right)


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if _alike(a, b):
        return all(map(same, children(a) or (), children(b) or ()))
    if type(a) is not type(b):
        return False
    if is_number(a):
        return repr(a) == repr(b)  # tells -0.0 from 0.0, and NaN from nothing else
    return isinstance(a, Conflict) or (isinstance(a, (Slot, str)) and a == b)


def _type(value: Any) -> Type | None:
    if isinstance(value, (Var, Slot)):
        return value.type
    return numeric(value) if is_number(value) else None


def _outline(rows: Rows) -> Any:
    return rows.count is None, rows.classes


def _is_optional(value: Any) -> bool:
    return value is None or isinstance(value, Optional)


def as_optional(value: Any) -> Optional:
    if isinstance(value, Optional):
        return value
    return Optional(NOTHING, False) if value is None else Optional(value, True)


def frozen(value: Any, state: State) -> Any:
    """A copy of a mutable object's contents, which may then not be changed."""
    if not isinstance(value, Ref) or value not in state:
        return value
    value.sealed = True
    return Frozen(value.kind, state[value])


@dataclass
class Paths:
    """Two states that meet. `is_local` tells variables that only one of them can see."""

    left: State
    right: State
    is_local: Callable[[Var], bool]

    def widen(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if isinstance(a, Conflict) or isinstance(b, Conflict):
            return a if isinstance(a, Conflict) else b
        if a is NOTHING or b is NOTHING:
            return self._alone(b, self.right) if a is NOTHING else self._alone(a, self.left)
        if isinstance(a, Maybe) != isinstance(b, Maybe):
            a, b = (value if isinstance(value, Maybe) else Maybe(value, True) for value in (a, b))
        if any(map(_is_optional, (a, b))) and all(_is_optional(x) or _type(x) for x in (a, b)):
            a, b = as_optional(a), as_optional(b)
        a, b = frozen(a, self.left), frozen(b, self.right)
        if isinstance(a, Rows) and isinstance(b, Rows) and _outline(a) != _outline(b):
            return Conflict("is a list whose items differ between paths")
        if isinstance(a, Rows) and isinstance(b, Rows) and (kind := common_kind(a.kind, b.kind)):
            a, b = replace(a, kind=kind), replace(b, kind=kind)
        if _alike(a, b):
            parts = list(map(self.widen, children(a) or (), children(b) or ()))
            clash = [part for part in parts if isinstance(part, Conflict)]
            return clash[0] if clash else with_children(a, parts)
        if same(a, b):
            return a
        left, right = _type(a), _type(b)
        if left and right and (both := join(left, right)):
            return Slot(both)
        return Conflict("has different types, ranks or lengths on different paths")

    def _alone(self, value: Any, state: State) -> Any:
        """The pattern of a value that the other path does not have, and so never reads."""

        def loosened(leaf: Any) -> Any:
            if isinstance(leaf, Var) and self.is_local(leaf):
                return Slot(with_symbols(leaf.type, None))
            return leaf

        return mapped(value, loosened)


def instantiate(pattern: Any, label: str | None) -> Any:
    return mapped(pattern, lambda leaf: Var(leaf.type, label) if isinstance(leaf, Slot) else leaf)


def assignments(pattern: Any, merged: Any, value: Any, state: State) -> Iterator[tuple[Var, Any]]:
    """For each merge variable, its value on one path; `NOTHING` if it has none there."""
    if isinstance(pattern, Slot):
        yield merged, value
    elif (parts := children(pattern)) is not None:
        if isinstance(pattern, Maybe) and not isinstance(value, Maybe):
            value = Maybe(value, value is not NOTHING)
        if isinstance(pattern, Optional) and value is not NOTHING:
            value = as_optional(value)
        given = [NOTHING] * len(parts) if value is NOTHING else children(frozen(value, state))
        for part, var, item in zip(parts, children(merged) or (), given or (), strict=True):
            yield from assignments(part, var, item, state)
