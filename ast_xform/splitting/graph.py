"""A function as nodes of one operation each, with nested blocks for branches and loops."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ast_xform.core.transforms import Transform
from ast_xform.errors import Origin, UnsupportedError
from ast_xform.frontend.naming import Names
from ast_xform.frontend.origins import caller_origin
from ast_xform.frontend.printing import to_source

Op = Literal[
    "placeholder",
    "get_attr",
    "call_function",
    "call_method",
    "output",
    "load",
    "store",
    "if",
    "for",
    "item",
    "while",
    "break",
    "continue",
    "with",
    "try",
    "except",
    "opaque",
]


def map_arguments(value: Any, change: Callable[[Any], Any]) -> Any:
    """Tuples, lists, dicts and slices, with `change` applied to all else that they hold."""
    if type(value) in (tuple, list):
        return type(value)([map_arguments(item, change) for item in value])
    if type(value) is dict:
        return {key: map_arguments(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*map_arguments((value.start, value.stop, value.step), change))
    return change(value)


def unpack(value: Any, count: int) -> tuple[Any, ...]:
    """The items that an assignment to `count` targets takes."""
    items = tuple(itertools.islice(value, count + 1))
    if len(items) != count:
        amount = "too many" if len(items) > count else "not enough"
        raise ValueError(f"{amount} values to unpack (expected {count})")
    return items


@dataclass(eq=False, repr=False)
class Node:
    """One operation. `args` and `kwargs` hold constants and earlier nodes."""

    name: str
    op: Op
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    origin: Origin | None
    blocks: tuple[list[Node], ...] = ()
    users: dict[Node, None] = field(default_factory=dict)  # an ordered set
    meta: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.name

    @property
    def inputs(self) -> list[Node]:
        found: list[Any] = []
        map_arguments((self.args, self.kwargs), found.append)
        return list(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Node)))

    @property
    def label(self) -> str:
        """The target, as text."""
        if self.op == "opaque":
            return to_source(self.target).partition("\n")[0]
        return str(getattr(self.target, "__name__", self.target or ""))

    def format(self) -> str:
        given = [*map(repr, self.args), *(f"{key}={arg!r}" for key, arg in self.kwargs.items())]
        target = f"[{self.label}]" if self.label else ""
        return f"{self.name} = {self.op}{target}({', '.join(given)})"


def walk(block: list[Node]) -> Iterator[Node]:
    for node in block:
        yield node
        for inner in node.blocks:
            yield from walk(inner)


def _held(f: Any) -> Any:
    """The callable that a method, a partial, a jitted function or an object passes its call to."""
    if isinstance(f, Transform):
        if f.request.kind != "call":
            advice = "Take the graph of its generated function, `g.specialize(*args)`."
            raise UnsupportedError("a transform has no graph of its own", caller_origin(), advice)
        return f.fn
    if isinstance(f, functools.partial):
        return f.func
    if isinstance(f, types.MethodType):
        return f.__func__
    method = inspect.getattr_static(type(f), "__call__", None)
    return types.MethodType(method, f) if isinstance(method, types.FunctionType) else None


def function_under(f: Any) -> types.FunctionType:
    return f if (inner := _held(f)) is None else function_under(inner)


def _rebound(f: Any, function: Callable[..., Any]) -> Any:
    new = function if (inner := _held(f)) is None else _rebound(inner, function)
    if isinstance(f, functools.partial):
        partial = functools.partial(new, *f.args, **f.keywords)
        vars(partial).update(getattr(function, "__dict__", {}))
        return partial
    return types.MethodType(new, f.__self__) if isinstance(f, types.MethodType) else new


class Graph:
    """`nodes` is the outermost block, and iterating gives every node in order of the source.

    `variables` are those that `load`, `store` and opaque nodes use by name.
    """

    def __init__(self, fn: Any, tree: Any, variables: set[str], names: Names) -> None:
        self.original, self.tree, self.variables, self.names = fn, tree, variables, names
        self.fn = function_under(fn)
        self.nodes: list[Node] = []
        self._block = self.nodes

    def __iter__(self) -> Iterator[Node]:
        return walk(self.nodes)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Node:
        return {node.name: node for node in self}[name]

    def __contains__(self, wanted: object) -> bool:
        return any(wanted is node or wanted == node.name for node in self)

    def __repr__(self) -> str:
        return f"<graph of {self.fn.__qualname__}, {len(self)} nodes>"

    def __str__(self) -> str:
        def lines(block: list[Node], margin: str) -> Iterator[str]:
            for node in block:
                yield margin + node.format()
                for position, inner in enumerate(node.blocks):
                    titles = ("", "except", "else", "finally") if node.op == "try" else ("", "else")
                    yield from [margin + titles[position]] * bool(position and inner)
                    yield from lines(inner, margin + "    ")

        return "\n".join(lines(self.nodes, ""))

    def bound(self, function: Callable[..., Any]) -> Any:
        """A new form of the function, with the object and the arguments that the original had."""
        return _rebound(self.original, function)

    def add(
        self,
        op: Op,
        target: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
        origin: Origin | None = None,
        name: str | None = None,
    ) -> Node:
        """Put a node at the end of the block that is being built."""
        if name is None:
            hint = op if op == "opaque" else getattr(target, "__name__", target) or op
            name = self.names.fresh(f"{op}_{hint}" if op in ("load", "store") else str(hint))
        self._block.append(node := Node(name, op, target, tuple(args), kwargs or {}, origin))
        for source in node.inputs:
            source.users[node] = None
        return node

    @contextlib.contextmanager
    def inside(self, node: Node) -> Iterator[None]:
        """Build the node's next block."""
        outer, self._block = self._block, []
        node.blocks += (self._block,)
        try:
            yield
        finally:
            self._block = outer
