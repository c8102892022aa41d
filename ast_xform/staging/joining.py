"""Join the values that a place may hold after a traced branch, or on any pass through a loop."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, NoReturn

import numpy as np

from ast_xform.dispatch.tape.trees import children, remake_tuple
from ast_xform.staging.backend import Spec
from ast_xform.staging.objects import is_users_object
from ast_xform.staging.session import MISSING, Place, Session, refuse, running
from ast_xform.staging.values import (
    NUMBERS,
    Buffer,
    Kind,
    Staged,
    Stale,
    Unsized,
    dtype_of,
    is_plain_array,
    is_traced,
    kind_of,
    staged,
)


@dataclass(eq=False)
class Slot:
    """One array that the graph passes on, and where it comes from on each path."""

    sources: Sequence[Any]  # MISSING where nothing will read it
    spec: Spec
    kind: Kind
    is_bare: bool  # it is the contents of a buffer or a session, so it has no aliases


@dataclass(eq=False)
class _Structure:
    like: Any
    parts: dict[Any, Any]
    name: str
    originals: Sequence[Any]
    join: Join


def parts_of(value: Any) -> dict[Any, Any] | None:
    if type(value) is Staged:
        return None
    parts = children(value)
    return vars(value) if parts is None and _is_record(value) else parts


def _is_record(value: Any) -> bool:
    """An object that this call has made, and that holds nothing but numbers and arrays."""
    session = running.session
    if session.birth(value) < session.start and id(value) not in session.merged:
        return False
    if not is_users_object(value) or any("__slots__" in vars(c) for c in type(value).__mro__):
        return False
    return all(_is_numeric(part) or type(part) in (str, NoneType) for part in vars(value).values())


def _is_numeric(value: Any) -> bool:
    if type(value) is Staged or type(value) in NUMBERS or is_traced(value):
        return True
    return is_plain_array(value) or isinstance(value, (np.number, np.bool))


def _describe(value: Any) -> str:
    if value is None:
        return "None"
    if not _is_numeric(value):
        parts = parts_of(value)
        size = "" if parts is None else f" of {len(parts)} items"
        return repr(value) if type(value) is str else f"a {type(value).__name__}{size}"
    if kind_of(value) == "array":
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return f"a Python {value.__class__.__name__}" if type(value) in NUMBERS else str(value.dtype)


class Join:
    """The slots for some places, and a template of each place's value that refers to them.

    Values that are born after `since` exist only inside the statement that is being staged.
    """

    def __init__(self, since: int, paths: str) -> None:
        self.since, self.paths = since, paths
        self.slots: list[Slot] = []
        self.templates: dict[Place, Any] = {}
        self.uses: Counter[int] = Counter()  # how often each container is among the values
        self.taken = slice(None)  # the paths that the values may have come by

    def is_private(self, containers: Sequence[Any]) -> bool:
        """Whether each was made inside the statement, and is held in one place only."""
        birth = running.session.birth
        return all(birth(c) > self.since and self.uses[id(c)] == 1 for c in containers[self.taken])

    def add(self, place: Place, values: Sequence[Any]) -> None:
        bare = isinstance(place.holder, (Buffer, Session))
        self.templates[place] = self.template(place.name, values, bare)

    def template(self, name: str, values: Sequence[Any], bare: bool = False) -> Any:
        present = [value for value in values if value is not MISSING]
        if not present:
            return MISSING
        first = present[0]
        if stale := [value for value in present if type(value) is Stale]:
            return stale[0]
        same = all(value is first or _are_equal(value, first) for value in present)
        if same and (len(present) > 1 or not self._may_be_inner(first)):
            return first
        for value in present:
            if isinstance(value, Unsized):
                value.refuse()
        if all(map(_is_numeric, present)):
            spec, kind = self._common_type(name, present)
            self.slots.append(Slot(values, spec, kind, bare))
            return self.slots[-1]
        parts: list[Any] = [parts_of(value) for value in present]
        for value, own in zip(present, parts):
            if own is None or type(value) is not type(first) or list(own) != list(parts[0]):
                self._mismatch(name, present)
        self.uses.update(map(id, present))
        found = iter(parts)
        sides = [None if value is MISSING else next(found) for value in values]
        joined = {
            key: self.template(name, [MISSING if side is None else side[key] for side in sides])
            for key in parts[0]
        }
        return _Structure(first, joined, name, present, self)

    def _may_be_inner(self, value: Any) -> bool:
        if type(value) is Staged or isinstance(value, Unsized):
            return value.birth > self.since
        return is_traced(value) or any(map(self._may_be_inner, (parts_of(value) or {}).values()))

    def _common_type(self, name: str, values: list[Any]) -> tuple[Spec, Kind]:
        """Only a Python number gives way to another dtype, as in `total = 0`."""
        strong = [value for value in values if kind_of(value) != "number"]
        shapes = {np.shape(value) for value in values}
        held = running.session.backend.dtype
        if len(shapes) > 1 or len({held(value.dtype) for value in strong}) > 1:
            self._mismatch(name, values)
        dtypes = [dtype_of(value) for value in values]
        dtype = np.result_type(*dtypes)
        if strong:
            weak = [
                np.zeros((), d).item() for v, d in zip(values, dtypes) if kind_of(v) == "number"
            ]
            dtype = np.result_type(*(value.dtype for value in strong), *weak)
        kinds = {kind_of(value) for value in values}
        kind: Kind = "array" if kinds == {"array"} else "scalar" if strong else "number"
        return Spec(shapes.pop(), dtype if strong else held(dtype)), kind

    def _mismatch(self, name: str, values: list[Any]) -> NoReturn:
        seen = list(dict.fromkeys(map(_describe, values)))
        other = seen[1] if len(seen) > 1 else "another"
        refuse(
            f"{subject(name)} is {seen[0]} or {other}, depending on {self.paths}",
            "A graph needs one structure, shape and dtype for each value, and only numbers can "
            "differ between paths.",
        )

    def aliasing(self) -> list[tuple[Any, ...]]:
        """For each slot: may it be foreign, is it packed, and what may share its memory."""
        buffers = [list(map(_buffer, slot.sources)) for slot in self.slots]
        plan = []
        for position, (slot, own) in enumerate(zip(self.slots, buffers)):
            arrays = [s for s in slot.sources if s is not MISSING and slot.kind == "array"]
            foreign = any(type(array) is not Staged or array.buffer.foreign for array in arrays)
            packed = all(getattr(array, "is_packed", False) for array in arrays)
            near = {other for buffer in own if buffer for other in (buffer, *buffer.partners)}
            peers = [
                k
                for k, others in enumerate(buffers[:position])
                if any(a and b and a.may_share(b) for a, b in zip(own, others))
            ]
            outside = frozenset(buffer for buffer in near if buffer.birth < self.since)
            plan.append((foreign, packed, outside, peers) if not slot.is_bare else ())
        return plan

    def signature(self) -> Any:
        """Equal for two joins if one can stand for the other."""
        types = [(slot.spec, slot.kind) for slot in self.slots]
        forms = [(place, _form(template)) for place, template in self.templates.items()]
        return forms, types, self.aliasing()

    def wrap(self, arrays: Sequence[Any]) -> dict[Slot, Any]:
        """A value for each slot, from the framework's arrays."""
        made: list[Any] = []
        for slot, array, plan in zip(self.slots, arrays, self.aliasing()):
            made.append(array if slot.is_bare else staged(array, slot.kind))
            if plan:
                new = made[-1]
                new.buffer.foreign, new.is_packed, outside, peers = plan
                for other in (*outside, *(made[k].buffer for k in peers)):
                    new.buffer.link(other)
        return dict(zip(self.slots, made))

    def values(self, made: dict[Slot, Any]) -> dict[Place, Any]:
        return {place: filled(template, made) for place, template in self.templates.items()}


def subject(name: str) -> str:
    """A variable in quotes, or a phrase as it is."""
    if name.rstrip("_0123456789") == "return_value":
        return "the result"
    return name if " " in name else f"`{name}`"


def _are_equal(a: Any, b: Any) -> bool:
    simple = type(a) in NUMBERS or type(a) in (str, bytes)
    return simple and type(a) is type(b) and repr(a) == repr(b)


def _buffer(value: Any) -> Buffer | None:
    return value.buffer if type(value) is Staged and value.kind == "array" else None


def _form(template: Any) -> Any:
    if type(template) is _Structure:
        return [(key, _form(part)) for key, part in template.parts.items()]
    return type(template) if type(template) in (Slot, Stale) else template is MISSING


def filled(template: Any, made: dict[Slot, Any]) -> Any:
    if type(template) is Slot:
        return made[template]
    if type(template) is not _Structure:
        return template
    parts = {key: filled(part, made) for key, part in template.parts.items()}
    if isinstance(template.like, tuple):
        return remake_tuple(template.like, parts.values())
    new = copy.copy(template.like)
    for key, part in parts.items():
        (type(new).__setitem__ if isinstance(new, (list, dict)) else object.__setattr__)(
            new, key, part
        )
    if template.join.is_private(template.originals):
        return running.session.own(new)
    for container in (new, *template.originals):
        running.session.merged[id(container)] = container, template.name
    return new
