"""The live objects that guards refer to, as data: where each is found, and what it is like.

A guard such as `f.__code__ is code` names an object that only this process has. Another process
follows the same path from its own function, and takes the object that it finds there if that has
the same description. All the guards then run as usual, on those objects.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ast_xform.caching.descriptions import NotStorableError, description, outline, shared_name
from ast_xform.caching.digests import digest

Step: TypeAlias = tuple[str, Any]
Path: TypeAlias = tuple[Step, ...]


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
                tables: dict[str, Any] = {
                    "object": self.found,
                    "argument": self.arguments,
                    "module": sys.modules,
                }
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
            if name in members and library_member(members[name]) != described:
                return False
        try:
            return all(objects.take(path) == outcome for path, outcome in self.identities)
        except (AttributeError, LookupError, TypeError, ValueError, NotStorableError):
            return False


def library_member(value: Any) -> str:
    is_number = isinstance(value, (int, float, complex))
    return digest(repr(value) if is_number else shared_name(value) or outline(value, 0))
