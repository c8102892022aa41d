"""Where each node was placed, why, and which other node caused it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from ast_xform.errors import Origin, UnsupportedError
from ast_xform.frontend.origins import caller_origin

Place = Literal["native", "python", "pending"]


class Placement(NamedTuple):
    """Where a statement of a jitted function runs. It is pending until a call reaches it."""

    origin: Origin
    place: Place
    reason: str
    cause: Origin | None = None


class Dump(IntEnum):
    """What a tracker writes."""

    NOTHING = 0
    EVENTS = 1  # every event
    NAMED = 2  # also the chain of causes of each named node
    CHANGED = 3  # also the chain of causes of each node whose placement changed


@dataclass(frozen=True)
class Event:
    """`node` was put in a part (`place` is "native") or left out of one, because of `cause`."""

    node: Any
    place: Place
    reason: str
    cause: Any = None

    def __str__(self) -> str:
        origin = self.node.origin
        where = f" ({os.path.basename(origin.file)}:{origin.line})" if origin else ""
        blamed = f" [{self.cause.name}]" if self.cause else ""
        return f"{self.node.name}{where}: {self.place}: {self.reason}{blamed}"


def _mode(given: int | str) -> Dump:
    for mode in Dump:
        if str(given).lower() in (str(mode.value), mode.name.lower()):
            return mode
    advice = (
        f"The modes are {', '.join(f'{mode.value} or {mode.name.lower()!r}' for mode in Dump)}."
    )
    raise UnsupportedError(f"there is no dump mode {given!r}", caller_origin(), advice)


class EventTracker:
    """Every placement and demotion of a split, in order. A node has a `name` and an `origin`.

    `mode`, `path` and `nodes` say what `dump` writes. They default to the environment variables
    `AST_XFORM_SPLIT_DUMP`, `AST_XFORM_SPLIT_DUMP_PATH` and `AST_XFORM_SPLIT_DUMP_NODES`.
    """

    def __init__(
        self,
        mode: int | str | None = None,
        path: str | os.PathLike[str] | None = None,
        nodes: Iterable[str] | None = None,
    ) -> None:
        setting = os.environ.get
        self.mode = _mode(setting("AST_XFORM_SPLIT_DUMP") or 0 if mode is None else mode)
        self.path = path or setting("AST_XFORM_SPLIT_DUMP_PATH") or "ast_xform_split.txt"
        named = setting("AST_XFORM_SPLIT_DUMP_NODES", "") if nodes is None else nodes
        self.nodes = named.replace(",", " ").split() if isinstance(named, str) else list(named)
        self.events: list[Event] = []
        self._by_name: dict[str, list[Event]] = {}

    def add(self, node: Any, place: Place, reason: str, cause: Any = None) -> None:
        self.events.append(event := Event(node, place, reason, cause))
        self._by_name.setdefault(node.name, []).append(event)

    def __getitem__(self, node: Any) -> list[Event]:
        """The events of a node, or of the node with that name. The last one holds."""
        return list(self._by_name[node if isinstance(node, str) else node.name])

    def __contains__(self, node: Any) -> bool:
        return (node if isinstance(node, str) else node.name) in self._by_name

    def causes(self, node: Any) -> list[Event]:
        """The event that placed a node, then that which placed its cause, and so on."""
        chain: list[Event] = []
        while node is not None and (event := self[node][-1]) not in chain:
            chain.append(event)
            node = event.cause if event.cause and event.cause in self else None
        return chain

    def changed(self) -> list[Any]:
        """The nodes that did not stay where they were first placed."""
        histories = self._by_name.values()
        return [events[0].node for events in histories if events[0].place != events[-1].place]

    def explain(self, node: Any) -> str:
        return "\n".join(f"{'  ' * k}{event}" for k, event in enumerate(self.causes(node)))

    def report(self, mode: int | str | None = None) -> str:
        """The text of a dump."""
        mode = self.mode if mode is None else _mode(mode)
        sections = ["\n".join(map(str, self.events))] * (mode >= Dump.EVENTS)
        names = self.nodes * (mode >= Dump.NAMED)
        names += [node.name for node in self.changed() if mode >= Dump.CHANGED]
        for name in dict.fromkeys(names):
            chain = self.explain(name) if name in self else "there is no such node"
            sections.append(f"Causes of {name}:\n{chain}")
        return "\n\n".join(sections)

    def dump(self) -> None:
        """Add the report to the file, unless the mode is to write nothing."""
        if self.mode:
            with open(self.path, "a", encoding="utf-8") as file:
                file.write(f"{self.report()}\n\n")
