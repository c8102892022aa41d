"""Run a graph node by node."""

from __future__ import annotations

import builtins
import functools
import keyword
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gast
import numpy as np

from ast_xform.analysis.scopes import bound_names, own_nodes
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.naming import Names
from ast_xform.frontend.origins import caller_origin
from ast_xform.frontend.quoting import quote
from ast_xform.frontend.signatures import signature_of
from ast_xform.optimise.syntax import placed
from ast_xform.splitting.flow import captured_names, read_names
from ast_xform.splitting.graph import Graph, Node, map_arguments, walk
from ast_xform.splitting.loading import compiled
from ast_xform.splitting.normalising import graph as graph_of

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
Block: TypeAlias = list[Node]
_DECLARATIONS = (gast.Global, gast.Nonlocal)
_ENDED, _BROKEN, _CONTINUED = object(), object(), object()  # what an opaque statement may give


class Interpreter:
    """Calls one hook for each node, which a subclass may override.

    A hook takes the node's target, and the values of its `args` and `kwargs`. The target of a
    branch or a loop is its blocks. `env` holds the value of each node until its last use.
    """

    def __init__(self, f: Graph | Callable[..., Any], garbage_collect_values: bool = True) -> None:
        self.graph = f if isinstance(f, Graph) else graph_of(f)
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}
        self.variables: dict[str, types.CellType] = {}
        self.node: Node | None = None  # the innermost one that is running
        self._given: set[Node] = set()
        self._arguments: dict[str, Any] = {}
        self._jump: str | None = None  # the op that is leaving the running block
        self._result: Any = None
        self._item: Any = None
        self._codes: dict[Any, tuple[types.CodeType, dict[str, types.CellType]]] = {}
        self._last_uses: dict[Node, list[Node]] = {}
        self._note_last_uses(self.graph.nodes)
        self._last_mentions = _last_mentions(self.graph)

    def _note_last_uses(self, block: Block) -> None:
        last = {node: node for node in block}
        for node in block:
            for inner in node.blocks:
                self._note_last_uses(inner)
            last |= {v: node for user in walk([node]) for v in user.inputs if v in last}
        for value, node in last.items():
            self._last_uses.setdefault(node, []).append(value)

    def run(
        self, /, *args: Any, initial_env: Mapping[Any, Any] | None = None, **kwargs: Any
    ) -> Any:
        """The function's result. Nodes in `initial_env` do not run, and take no argument."""
        self.env = {self._own(key): value for key, value in (initial_env or {}).items()}
        self._given, self.variables, self._jump, self._result = set(self.env), {}, None, None
        self._arguments = self.graph.bound(self._bind)(*args, **kwargs)
        self.run_block(self.graph.nodes)
        result, self._result, self._item, self._arguments = self._result, None, None, {}
        return result

    def _own(self, key: Any) -> Node:
        """The node that a name means, or a node of any graph of the same function."""
        for node in self.graph:
            is_twin = isinstance(key, Node) and (key.name, key.origin) == (node.name, node.origin)
            if is_twin or key == node.name:
                return node
        cause = f"initial_env has the key {key!r}, which is not a node of this graph"
        raise UnsupportedError(cause, caller_origin(), "Take them from the interpreter's graph.")

    def _bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        given = {node.target for node in self._given if node.op == "placeholder"}
        signature = signature_of(self.graph.fn, follow_wrapped=False)
        wanted = [p for p in signature.parameters.values() if p.name not in given]
        bound = signature.replace(parameters=wanted).bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def run_block(self, block: Block) -> None:
        """Run nodes until the last one, or until a jump."""
        for node in block:
            if node not in self._given:
                outer, self.node = self.node, node
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    self._jump = None
                    if node.origin and not node.blocks:
                        error.add_note(f"While running {node.format()}\n{node.origin.show()}")
                    raise
                finally:
                    self.node = outer
            if node.op == "output":
                self._jump, self._result = "output", self.env[node]
            if self.garbage_collect_values:
                for dead in block if self._jump else self._last_uses.get(node, ()):
                    if dead not in self._given:
                        self.env.pop(dead, None)
                for variable in self._last_mentions.get(node, ()):
                    self.variables.pop(variable, None)
            if self._jump:
                return

    def run_node(self, node: Node) -> Any:
        """The node's value."""
        hook = getattr(self, node.op + "_" * keyword.iskeyword(node.op))
        return hook(node.blocks or node.target, *self.fetch_args_kwargs_from_env(node))

    def fetch_args_kwargs_from_env(self, node: Node) -> tuple[Args, Kwargs]:
        def value(leaf: Any) -> Any:
            return self.env[leaf] if isinstance(leaf, Node) else leaf

        return map_arguments((node.args, node.kwargs), value)

    # Values

    def placeholder(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        """The argument for a parameter."""
        return self._arguments.pop(target)

    def get_attr(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        """A global or a variable of an enclosing function, perhaps followed by attributes."""
        fn, (root, *attributes) = self.graph.fn, target.split(".")
        if root in fn.__code__.co_freevars:
            value = _contents(self._free_cells()[root], root, NameError)
        elif root in fn.__globals__ or hasattr(builtins, root):
            value = fn.__globals__.get(root, getattr(builtins, root, None))
        else:
            raise NameError(f"name {root!r} is not defined", name=root)
        return functools.reduce(getattr, attributes, value)

    def call_function(self, target: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        """`args[0]` is the object."""
        return getattr(args[0], target)(*args[1:], **kwargs)

    def load(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        return _contents(self._cell(target), target, UnboundLocalError)

    def store(self, target: str, args: Args, kwargs: Kwargs) -> Any:
        self._cell(target).cell_contents = args[0]
        return args[0]

    def _cell(self, variable: str) -> types.CellType:
        return self.variables.setdefault(variable, types.CellType())

    def _free_cells(self) -> dict[str, types.CellType]:
        return dict(zip(self.graph.fn.__code__.co_freevars, self.graph.fn.__closure__ or ()))

    # Control

    def output(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        """A `return`. The function's result is what `run_node` gives for it."""
        return args[0]

    def if_(self, target: tuple[Block, Block], args: Args, kwargs: Kwargs) -> Any:
        self.run_block(target[0] if args[0] else target[1])

    def for_(self, target: tuple[Block, Block], args: Args, kwargs: Kwargs) -> Any:
        """The blocks are the body, which starts with an `item`, and the `else` clause."""
        for self._item in args[0]:
            if not self._goes_round(target[0]):
                return
        self.run_block(target[1])

    def item(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        return self._item

    def while_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        """The block holds the test, and a `break`."""
        while self._goes_round(target[0]):
            pass

    def _goes_round(self, body: Block) -> bool:
        self.run_block(body)
        jump, self._jump = self._jump, "output" if self._jump == "output" else None
        return jump in (None, "continue")

    def with_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        """The block starts with an `item`, which is what the manager gives."""
        with args[0] as self._item:
            self.run_block(target[0])

    def try_(self, target: tuple[Block, ...], args: Args, kwargs: Kwargs) -> Any:
        """The blocks are the body, the `except` nodes, the `else` clause and `finally`."""
        *attempt, final = target
        try:
            self._attempt(*attempt)
        except BaseException:
            self.run_block(final)
            if not self._jump:
                raise
        else:
            pending, self._jump = (self._jump, self._result), None
            self.run_block(final)
            if not self._jump:
                self._jump, self._result = pending

    def _attempt(self, body: Block, handlers: Block, otherwise: Block) -> None:
        try:
            self.run_block(body)
        except BaseException as error:
            if not (fitting := [node for node in handlers if isinstance(error, node.args[0])]):
                raise
            self.run_block(fitting[:1])
        else:
            self.run_block([] if self._jump else otherwise)

    def except_(self, target: tuple[Block], args: Args, kwargs: Kwargs) -> Any:
        """Runs for an exception of the class `args[0]`, which is the block's `item`."""
        self._item = sys.exception()
        self.run_block(target[0])

    def break_(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        self._jump = "break"

    def continue_(self, target: None, args: Args, kwargs: Kwargs) -> Any:
        self._jump = "continue"

    def opaque(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        """Run a tree as it is. `kwargs` has the values of the names that are nodes."""
        if isinstance(target, _DECLARATIONS):
            return None
        if target not in self._codes:
            self._codes[target] = _compile_opaque(self.graph, target, list(kwargs))
        code, cells = self._codes[target]
        cells = cells | self._free_cells()
        closure = tuple(cells[v] if v in cells else self._cell(v) for v in code.co_freevars)
        try:
            value = types.FunctionType(code, self.graph.fn.__globals__, None, None, closure)(
                **kwargs
            )
        except NameError as error:
            inner: Any = error.__traceback__
            if error.name in self.graph.variables and inner.tb_next.tb_next is None:
                raise _unbound(error.name, UnboundLocalError) from None
            raise
        if isinstance(target, gast.expr):
            return value
        if value is _BROKEN or value is _CONTINUED:
            self._jump = "break" if value is _BROKEN else "continue"
        elif value is not _ENDED:
            self._jump, self._result = "output", value
        return None


def _unbound(variable: str, error: type[NameError]) -> NameError:
    return error(f"cannot access variable {variable!r} where it is not associated with a value")


def _contents(cell: types.CellType, variable: str, error: type[NameError]) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise _unbound(variable, error) from None


def _last_mentions(graph: Graph) -> dict[Node, list[str]]:
    """The variables that each outermost node is the last to use."""
    last = {}
    for outer in graph.nodes:
        for node in walk([outer]):
            if node.op in ("load", "store"):
                last[node.target] = outer
            elif node.op == "opaque":
                last |= dict.fromkeys(read_names([node.target]) | bound_names([node.target]), outer)
    found: dict[Node, list[str]] = {}
    for variable in last.keys() - captured_names(graph.tree.body):
        found.setdefault(last[variable], []).append(variable)
    return found


def _compile_opaque(graph: Graph, tree: Any, given: list[str]) -> Any:
    """A function that shares the variables, and tells how a statement was left."""
    names = Names({*graph.names.taken, *given})
    template = """
        for _ in (None,):
            tree
            return ended
        else:
            return continued
        return broken
    """
    parts = {"ended": _ENDED, "continued": _CONTINUED, "broken": _BROKEN, "_": names.fresh("_")}
    (function,) = quote("def f(given): pass", given=given)
    function.body = quote(
        template if isinstance(tree, gast.stmt) else "return tree", tree=tree, **parts
    )
    assigned = bound_names([tree]) - {
        v for node in own_nodes([tree]) if isinstance(node, _DECLARATIONS) for v in node.names
    }
    shared = assigned & {*graph.variables, *graph.fn.__code__.co_freevars}
    for kind, declared in zip(_DECLARATIONS, (assigned - shared, shared)):
        function.body[:0] = [kind(sorted(declared))] if declared else []
    gast.copy_location(placed(function, tree), tree)
    return compiled(function, graph.fn.__code__, names, graph.variables)


class ShapeProp(Interpreter):
    """Records in each node's `meta` the `type` of its value, and any `shape` and `dtype`.

    In a loop, the type and the dtype are the last ones, and an extent that varies is None.
    """

    def propagate(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function, and return its result."""
        for node in self.graph:
            for key in ("type", "shape", "dtype"):
                node.meta.pop(key, None)
        return self.run(*args, **kwargs)

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        meta, earlier = node.meta, node.meta.pop("shape", None)
        meta["type"] = type(value)
        meta.pop("dtype", None)
        if isinstance(value, np.ndarray | np.generic) or type(value) in (bool, int, float, complex):
            shape: Any = getattr(value, "shape", ())
            if earlier and len(earlier) == len(shape):
                shape = tuple(new if new == old else None for new, old in zip(shape, earlier))
            meta["shape"], meta["dtype"] = shape, getattr(value, "dtype", np.dtype(type(value)))
        return value
