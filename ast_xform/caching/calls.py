"""What was compiled for a call, on disk: found again without running a pass."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import pickle
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ast_xform.caching import folder
from ast_xform.caching.assumptions import Assumptions, Objects
from ast_xform.caching.descriptions import NotStorableError, description, outline, shared_name
from ast_xform.caching.digests import digest
from ast_xform.caching.freezing import frozen, thawed
from ast_xform.core.records import registry
from ast_xform.core.transforms import Transform
from ast_xform.frontend.origins import is_own_file
from ast_xform.specialise.policy import is_library

if TYPE_CHECKING:
    from ast_xform.specialise.outside import Reader

_MOST_VERSIONS = 16  # under one key; they differ in what only their guards tell apart
_EVALUATED_RULES = ("result", "safe", "view", "outruns_loops")  # the others are inlined


class StoredCall:
    """The disk's entries for calls like one, which is compiled with these `settings`.

    `constants` are the compiler's own nameless objects. With `with_place`, the code maps its lines
    to the user's, so a function that has moved is another function.
    """

    def __init__(
        self,
        transform: Transform,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        settings: Any,
        constants: Sequence[Any],
        with_place: bool,
    ) -> None:
        chain: list[Any] = [transform]
        while isinstance(chain[-1], Transform):
            chain.append(chain[-1].fn)
        arguments = [*args, *kwargs.values()]
        self.key: str | None = None
        with contextlib.suppress(NotStorableError):
            rules, described_rules = _custom_rules(registry.revision)
            roots = [*chain, *rules]
            first = {id(root): number for number, root in enumerate(roots)}
            self.key = digest(
                (settings, [outline(link, 1) for link in chain], _unguarded(chain[-1])),
                (described_rules, [first[id(root)] for root in roots]),
                (list(kwargs), list(map(outline, arguments))),
            )
            self._objects = functools.partial(Objects, [*roots, *constants], arguments, with_place)

    def candidates(self) -> Iterator[tuple[str, Any]]:
        """A name and a live copy of each stored result that fits. Its guards have yet to run."""
        for name, assumptions, contents in self._versions():
            if assumptions.hold(objects := self._objects()):
                try:
                    found = thawed(contents, objects)
                except NotStorableError:
                    continue
                yield name, found

    def keep(
        self, compiled: Any, text: str, reader: Reader, parameters: Sequence[str]
    ) -> str | None:
        """Store the result of a compilation if that is possible, and name it after its text."""
        from ast_xform.caching.guards import assumptions_of

        if self.key is None:
            return None
        objects = self._objects()
        try:
            assumptions = assumptions_of(reader, parameters, objects)
            contents = frozen(compiled, objects)
        except NotStorableError:
            return None
        name = digest(self.key, assumptions, text)  # as another process would
        versions = [(name, assumptions, contents), *self._versions()]
        folder.write(self.key, pickle.dumps(versions[:_MOST_VERSIONS]))
        return name

    def _versions(self) -> list[tuple[str, Assumptions, bytes]]:
        contents = self.key and folder.read(self.key)
        return pickle.loads(contents) if contents else []


def _unguarded(fn: Any) -> Any:
    """What no guard checks about the function that is transformed."""
    if isinstance(fn, type):
        return description(fn, False)
    if isinstance(fn, types.FunctionType) and not shared_name(fn):
        if is_library(fn.__module__) or is_library(fn.__globals__.get("__name__")):
            raise NotStorableError("the cells and the defaults of a library's function are trusted")
        return None
    is_nameless = isinstance(fn, types.BuiltinFunctionType) or is_library(type(fn).__module__)
    is_guarded = isinstance(fn, (functools.partial, types.MethodType)) or not is_nameless
    return None if is_guarded else description(fn, False)


@functools.lru_cache(maxsize=1)
def _custom_rules(revision: int) -> tuple[list[Any], str]:
    """The functions and the rules that the program has registered, and a digest of them."""
    objects, described = [], []
    for record in registry.custom.values():
        for field in dataclasses.fields(record):
            value = getattr(record, field.name)
            is_users = isinstance(value, types.FunctionType) and not is_own_file(
                value.__code__.co_filename
            )
            if is_users and field.name in _EVALUATED_RULES:
                raise NotStorableError("the compiler runs a rule, which may read anything")
            for key, item in value.items() if isinstance(value, dict) else [(None, value)]:
                objects += [item] * callable(item)
                named = (shared_name(item), outline(item)) if callable(item) else repr(item)
                described.append((key, named))
    return objects, digest(described)
