"""Turn a graph back into a function, with one statement or a few for each node."""

from __future__ import annotations

import operator as op
from typing import Any

import gast

from ast_xform.core.form import Block
from ast_xform.frontend.naming import Names
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.syntax import placed
from ast_xform.splitting.graph import Graph, Node, unpack
from ast_xform.splitting.normalising import IN_PLACE

_SYNTAX = {id(fn): kind for kind, fn in OPERATORS.items()}
_UPDATES = {id(fn): kind for kind, fn in IN_PLACE.items()}


class Writing:
    """`tree` is the function, and `statements` has those of each node."""

    def __init__(self, graph: Graph) -> None:
        self.names = Names(graph.names.taken)
        self.statements: dict[Node, Block] = {}
        # An opaque node reads variables by name, so no other node may be living under that name.
        passed = [pair for node in graph if node.op == "opaque" for pair in node.kwargs.items()]
        contested = {v for v, value in passed if not (isinstance(value, Node) and value.name == v)}
        self._renamed = {n: self.names.fresh(n.name) for n in graph if n.name in contested}
        self.tree = copy_tree(graph.tree)
        self.tree.body = self._block(graph.nodes)

    def _name(self, node: Node) -> str:
        return self._renamed.get(node, node.name)

    def _block(self, block: list[Node]) -> Block:
        for node in block:
            self.statements[node] = placed(self._node(node), node)
        return [stmt for node in block for stmt in self.statements[node]] or [gast.Pass()]

    def _operand(self, value: Any, is_index: bool = False) -> Any:
        if isinstance(value, Node):
            return name(self._name(value))
        if type(value) in (tuple, list):
            is_tuple = type(value) is tuple
            items = [self._operand(v, is_index and is_tuple and type(v) is slice) for v in value]
            return (gast.Tuple if is_tuple else gast.List)(items, gast.Load())
        if type(value) is dict:
            return gast.Dict([*map(constant, value)], [*map(self._operand, value.values())])
        if type(value) is not slice:
            return constant(value)
        bounds = value.start, value.stop, value.step
        if is_index:
            return gast.Slice(*[None if part is None else self._operand(part) for part in bounds])
        return gast.Call(constant(slice), [*map(self._operand, bounds)], [])

    def _assigned(self, node: Node, value: Any) -> Block:
        return quote("v = value" if node.users else "value", v=self._name(node), value=value)

    def _item(self, body: list[Node]) -> Any:
        return name(self._name(body[0]), store=True) if body[0].users else None

    def _node(self, node: Node) -> Block:
        args = [self._operand(arg) for arg in node.args]
        keywords = [gast.keyword(key, self._operand(arg)) for key, arg in node.kwargs.items()]
        body, orelse = [*node.blocks, [], []][:2]
        match node.op:
            case "placeholder":
                return _copy(self._name(node), name(node.target))
            case "store":
                return _copy(node.target, args[0])
            case "get_attr" | "load":
                return self._assigned(node, quote_expr(node.target))
            case "call_function":
                return self._syntax(node, args) or self._assigned(
                    node, gast.Call(constant(node.target), args, keywords)
                )
            case "call_method":
                method = gast.Attribute(args[0], node.target, gast.Load())
                return self._assigned(node, gast.Call(method, args[1:], keywords))
            case "output":
                return [gast.Return(args[0])]
            case "if":
                return [gast.If(args[0], self._block(body), orelse and self._block(orelse))]
            case "for":
                item = name(self._name(body[0]), store=True)
                blocks = self._block(body), orelse and self._block(orelse)
                return [gast.For(item, args[0], *blocks, None)]
            case "while":
                return [gast.While(constant(True), self._block(body), [])]
            case "with":
                entered = self._item(body)
                return [gast.With([gast.withitem(args[0], entered)], self._block(body), None)]
            case "try":
                return [gast.Try(*[block and self._block(block) for block in node.blocks])]
            case "except":
                return [gast.ExceptHandler(args[0], self._item(body), self._block(body))]
            case "item":
                return []
            case "opaque":
                given = [stmt for word in keywords for stmt in _copy(word.arg, word.value)]
                if isinstance(node.target, gast.stmt):
                    return [*given, copy_tree(node.target)]
                return [*given, *self._assigned(node, node.target)]
        return quote(node.op)

    def _syntax(self, node: Node, args: list[Any]) -> Block | None:
        """The call as an operator, a subscript or a display, if it is one."""
        fn, count = node.target, -1 if node.kwargs else len(args)
        kind: Any = _SYNTAX.get(id(fn), type(None))
        if count == 2 and id(fn) in _UPDATES:
            target = name(self._name(node), store=True)
            return [*_copy(target.id, args[0]), gast.AugAssign(target, _UPDATES[id(fn)](), args[1])]
        if count == 2 and fn is unpack:
            items = [self.names.fresh("part") for _ in range(node.args[1])]
            taken = quote("[items] = value", items=items, value=args[0])
            return taken + self._assigned(node, quote_expr("items", items=items))
        if count == 1 and issubclass(kind, gast.unaryop):
            return self._assigned(node, gast.UnaryOp(kind(), args[0]))
        if count == 2 and issubclass(kind, gast.operator):
            return self._assigned(node, gast.BinOp(args[0], kind(), args[1]))
        if count == 2 and issubclass(kind, gast.cmpop):
            return self._assigned(node, gast.Compare(args[0], [kind()], args[1:]))
        if count == 1 and (fn is list or fn is tuple) and type(node.args[0]) is tuple:
            return self._assigned(node, self._operand(fn(node.args[0])))
        if count == (3 if fn is op.setitem or fn is setattr else 2):
            key = node.args[1]
            if fn is op.getitem or fn is op.setitem:
                place = gast.Subscript(args[0], self._operand(key, is_index=True), gast.Load())
            elif (fn is getattr or fn is setattr) and type(key) is str and _is_word(key):
                place = gast.Attribute(args[0], key, gast.Load())
            else:
                return None
            stored = args[2:] and quote("place = value", place=place, value=args[2])
            return stored or self._assigned(node, place)
        return None


def _is_word(text: str) -> bool:
    return Names().fresh(text) == text


def _copy(variable: str, value: Any) -> Block:
    is_same = isinstance(value, gast.Name) and value.id == variable
    return [] if is_same else quote("v = value", v=variable, value=value)
