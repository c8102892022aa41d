"""Reading the assumptions about objects off a call's guards."""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import gast

from ast_xform.caching.assumptions import Assumptions, Objects, Path, Step, library_member
from ast_xform.caching.descriptions import NotStorableError
from ast_xform.specialise.outside import Reader


def assumptions_of(reader: Reader, parameters: Sequence[str], objects: Objects) -> Assumptions:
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
    for guard in reader.guards:
        match guard:
            case gast.Assign(targets=[gast.Name(id=held)], value=value):
                paths[held] = _path(value, paths, objects)
            case gast.If(test=gast.UnaryOp(operand=gast.Compare(ops=[gast.Is()]) as test)):
                (expected,), path = test.comparators, _path(test.left, paths, objects)
                if path and type(expected) is gast.Constant:
                    if objects.follow(path) is not expected.value:
                        raise NotStorableError("an object changed while it was being compiled")
                    assume(path)
    libraries = [(*place, library_member(value)) for place, value in reader.library_reads.items()]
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
