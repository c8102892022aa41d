"""The live objects that guards refer to, as data: where each is found, and what it is like.

A guard such as `f.__code__ is code` names an object that only this process has. Another process
follows the same path from its own function, and takes the object that it finds there if that has
the same description. All the guards then run as usual, on those objects.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import gast

from ast_xform.caching.descriptions import NotStorableError, description, outline, shared_name
from ast_xform.caching.digests import digest

Step: TypeAlias = tuple[str, Any]
Path: TypeAlias = tuple[Step, ...]
LibraryReads: TypeAlias = Mapping[tuple[str, str], Any]  # by module and name


class Objects:
    """The objects of one call, numbered in the order in which they are found."""

    def __init__(self, roots: Iterable[Any], arguments: Sequence[Any], with_place: bool) -> None:
        self.arguments, self.with_place = arguments, with_place
        self.found = list(roots)
        self.numbers = {id(root): number for number, root in enumerate(self.found)}

    def take(self, path: Path) -> int | str:
        """The number of the object at a path, or its description if it is new."""
        value = self.follow(path)
        if id(value) in self.numbers:
            return self.numbers[id(value)]
        described = digest(description(value, self.with_place))
        self.numbers[id(value)] = len(self.found)
        self.found.append(value)
        return described

    def follow(self, path: Path) -> Any:
        value: Any = None
        for kind, key in path:
            if kind == "attribute":
                value = getattr(value, key)
            elif kind == "type":
                value = type(value)
            else:
                tables = {"object": self.found, "argument": self.arguments, "module": sys.modules}
                value = tables.get(kind, value)[key]
        return value


@dataclass(frozen=True)
class Assumptions:
    identities: tuple[tuple[Path, int | str], ...]
    libraries: tuple[tuple[str, str, str], ...]  # no guard checks that these are not patched

    def hold(self, objects: Objects) -> bool:
        """Find this process's objects, and tell whether they are alike."""
        for module, name, described in self.libraries:
            members = getattr(sys.modules.get(module), "__dict__", {})
            if name in members and _library_member(members[name]) != described:
                return False
        try:
            return all(objects.take(path) == outcome for path, outcome in self.identities)
        except (AttributeError, LookupError, TypeError, ValueError, NotStorableError):
            return False


def _library_member(value: Any) -> str:
    is_number = isinstance(value, (int, float, complex))
    return digest(repr(value) if is_number else shared_name(value) or outline(value, 0))


def assumptions_of(
    guards: Sequence[Any], parameters: Sequence[str], reads: LibraryReads, objects: Objects
) -> Assumptions:
    """Also numbers the objects."""
    paths: dict[str, Path | None] = {name: (("argument", k),) for k, name in enumerate(parameters)}
    identities: list[tuple[Path, int | str]] = []

    def assume(path: Path) -> None:
        identities.append((path, outcome := objects.take(path)))
        if isinstance(outcome, str) and isinstance(cls := objects.found[-1], type):
            order = ("object", len(objects.found) - 1), ("attribute", "__mro__")
            for position in range(1, len(cls.__mro__) - 1):  # `super()` reads from these
                assume((*order, ("item", position)))

    for number in range(len(objects.found)):
        assume((("object", number), ("type", None)))
    for guard in guards:
        match guard:
            case gast.Assign(targets=[gast.Name(id=held)], value=value):
                paths[held] = _path(value, paths, objects)
            case gast.If(test=gast.UnaryOp(operand=gast.Compare(ops=[gast.Is()]) as test)):
                (expected,), path = test.comparators, _path(test.left, paths, objects)
                if path and type(expected) is gast.Constant:
                    if objects.follow(path) is not expected.value:
                        raise NotStorableError("an object changed while it was being compiled")
                    assume(path)
    libraries = [(*place, _library_member(value)) for place, value in reads.items()]
    return Assumptions(tuple(identities), tuple(libraries))


def _path(node: Any, paths: Mapping[str, Path | None], objects: Objects) -> Path | None:
    """The path that an expression follows, if it is a plain one."""
    step: Step
    match node:
        case gast.Name():
            return paths.get(node.id)
        case gast.Constant(value=value) if id(value) in objects.numbers:
            return (("object", objects.numbers[id(value)]),)
        case gast.Constant(value=types.ModuleType(__name__=name) as module):
            return (("module", name),) if sys.modules.get(name) is module else None
        case gast.Attribute(value=start):
            step = "attribute", node.attr
        case gast.Subscript(value=start, slice=gast.Constant(value=key)) if type(key) in (str, int):
            step = "item", key
        case gast.Call(func=gast.Constant(value=function), args=[start]) if function is type:
            step = "type", None
        case _:
            return None
    before = _path(start, paths, objects)
    return (*before, step) if before else None
