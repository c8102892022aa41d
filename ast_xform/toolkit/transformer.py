"""Make a new function by running the hooks on stand-ins for values."""

from __future__ import annotations

import operator as op
from collections.abc import Callable
from typing import Any

from ast_xform.errors import UnsupportedError
from ast_xform.frontend.naming import Names
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.origins import caller_origin
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.variants import variant
from ast_xform.splitting.graph import Graph, Node, Op, map_arguments
from ast_xform.splitting.writing import Writing
from ast_xform.toolkit.interpreter import Args, Block, Interpreter, Kwargs


class Proxy:
    """Stands for the value of a new `node`. Operators, methods and NumPy's functions add nodes."""

    def __init__(self, node: Node, transformer: Transformer) -> None:
        self.node, self._transformer = node, transformer

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def _call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Proxy:
        return self._transformer.emit("call_function", fn, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Attribute(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Proxy:
        return self._call(op.call, self, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Proxy:
        return self._call(
            ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, fn: Any, kinds: Any, args: Args, kwargs: Kwargs) -> Proxy:
        return self._call(fn, *args, **kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(
            f"a Transformer runs without inputs, so {self.node.name} has no value",
            caller_origin(),
            "Add a call with super().call_function(fn, args, {}), or use an Interpreter.",
        )

    __bool__ = __float__ = __index__ = __iter__ = __len__ = __array__ = _refuse


class _Attribute(Proxy):
    """Becomes a node of its own only if it is used other than as a method."""

    def __init__(self, owner: Proxy, name: str) -> None:
        self._owner, self._name, self._transformer = owner, name, owner._transformer

    def __getattr__(self, name: str) -> Any:
        if name != "node":
            return super().__getattr__(name)
        self.node = self._call(getattr, self._owner, self._name).node
        return self.node

    def __call__(self, /, *args: Any, **kwargs: Any) -> Proxy:
        return self._transformer.emit("call_method", self._name, (self._owner, *args), kwargs)


def _define_operators() -> None:
    def method(fn: Any, order: int) -> Any:
        return lambda self, *others: self._call(fn, *(self, *others)[::order])

    for fn in {*OPERATORS.values(), op.getitem, op.setitem, op.abs} - {op.not_, op.is_, op.is_not}:
        word = fn.__name__.rstrip("_")
        setattr(Proxy, f"__{word}__", method(fn, 1))
        if hasattr(op, f"i{word}"):
            setattr(Proxy, f"__r{word}__", method(fn, -1))


_define_operators()


class Transformer(Interpreter):
    """Has the hooks of an `Interpreter`. Here they take proxies, and add nodes to `new_graph`.

    Each block is visited once. A hook returns the proxy or the constant that replaces its node.
    """

    new_graph: Graph
    _named: set[Node]  # the old nodes whose names have been passed on

    def transform(self) -> Any:
        """A plain function with the signature, the globals and the cells of the original."""
        old, self.env, self._named = self.graph, {}, set()
        self.new_graph = Graph(old.original, old.tree, old.variables, Names(old.names.taken))
        with deep_recursion():
            self.run_block(old.nodes)
            return old.bound(variant(old.fn, Writing(self.new_graph).tree, title="transformed"))

    def run_block(self, block: Block) -> None:
        for node in block:
            outer, self.node = self.node, node
            self.env[node] = self.run_node(node)
            self.node = outer

    def emit(self, kind: Op, target: Any, args: Args = (), kwargs: Kwargs | None = None) -> Proxy:
        """Add a node. It takes the name of the running one, if it is the same operation."""
        old = self.node
        assert old
        args, kwargs = map_arguments(
            (args, kwargs), lambda v: v.node if isinstance(v, Proxy) else v
        )
        is_same = kind == old.op and target is old.target and old not in self._named
        self._named.update([old] * is_same)
        name = old.name if is_same else None
        return Proxy(self.new_graph.add(kind, target, args, kwargs, old.origin, name), self)

    def _compound(self, kind: Op, blocks: tuple[Block, ...], args: Args) -> None:
        node = self.emit(kind, None, args).node
        for block in blocks:
            with self.new_graph.inside(node):
                self.run_block(block)

    def placeholder(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("placeholder", target)

    def get_attr(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("get_attr", target)

    def call_function(self, target: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        return self.emit("call_function", target, args, kwargs)

    def call_method(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("call_method", target, args, kwargs)

    def load(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("load", target)

    def store(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("store", target, args)

    def output(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("output", None, args)

    def if_(self, target: tuple[Block, Block], args: Args, kwargs: Kwargs) -> Any:
        self._compound("if", target, args)

    def for_(self, target: tuple[Block, Block], args: Args, kwargs: Kwargs) -> Any:
        self._compound("for", target, args)

    def item(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("item", None)

    def while_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        self._compound("while", target, args)

    def with_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        self._compound("with", target, args)

    def try_(self, target: tuple[Block, ...], args: Args, kwargs: Kwargs) -> Any:
        self._compound("try", target, args)

    def except_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        self._compound("except", target, args)

    def break_(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        self.emit("break", None)

    def continue_(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        self.emit("continue", None)

    def opaque(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.emit("opaque", target, args, kwargs)
