"""Turn a function into its graph.

A variable is just the node that it was given, if each read can only follow an assignment in the
same block or in one around it. Any other variable is loaded and stored by name.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator as op
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

import gast

from ast_xform.analysis.scopes import bound_names, local_names, own_nodes
from ast_xform.core.form import Block, Stmt
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import name
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.source import parse_function
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.scope import sees_variables
from ast_xform.optimise.syntax import SUSPENSIONS, holds, parameters, placed
from ast_xform.splitting.comprehensions import open_comprehensions
from ast_xform.splitting.flow import captured_names, read_names
from ast_xform.splitting.graph import Graph, Node, Op, function_under, unpack
from ast_xform.splitting.outlining import replace_statements
from ast_xform.splitting.ranking import resolved

IN_PLACE = {
    kind: getattr(op, f"i{fn.__name__.rstrip('_')}")
    for kind, fn in OPERATORS.items()
    if issubclass(kind, gast.operator)
}


def graph(f: Any) -> Graph:
    """The nodes of a function or a method. What has no node of its own kind is `opaque`."""
    tree = _prepared(copy_tree(parse_function(fn := function_under(f))))
    variables = captured_names(tree.body) & local_names(tree)
    assigned = identifiers([tree])[1] - {tree.name}
    with deep_recursion():
        loops = open_comprehensions(tree, lambda node: resolved(node, fn, assigned))
        _Builder(f, tree, variables, loops).function()  # which finds the other variables
        return _Builder(f, tree, variables, loops).function()


def _prepared(tree: Any) -> Any:
    """Without what ties a statement to its frame."""
    for node in own_nodes(tree.body):
        if isinstance(node, SUSPENSIONS) or sees_variables(node):
            what = "a generator" if isinstance(node, SUSPENSIONS) else "code that reads its frame"
            advice = "Take the graph of a function that it calls."
            raise UnsupportedError(f"{what} has no graph", node.origin, advice)
        match node, parameters(tree):
            case gast.Call(func=gast.Name(id="super"), args=[]), [first, *_]:
                node.args = placed([name("__class__"), name(first.id)], node)

    def unannotated(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, gast.AnnAssign):
            return None
        plain = gast.Assign([stmt.target], stmt.value, None) if stmt.value else gast.Pass()
        return [gast.copy_location(placed(plain, stmt), stmt)]

    replace_statements(tree.body, unannotated)
    return tree


class _Builder:
    def __init__(self, fn: Any, tree: Any, variables: set[str], loops: dict[Any, set[str]]) -> None:
        self.locals, self.variables = local_names(tree).union(*loops.values()), variables
        self.loops = loops  # the comprehensions that become loops
        self.assigned = bound_names(tree.body) | self.locals
        self.parameters = [parameter.id for parameter in parameters(tree)]
        reserved = identifiers([tree.args, *tree.body])[0] - self.locals
        names = Names({*reserved, *vars(builtins), *variables, *self.parameters})
        self.graph = Graph(fn, tree, variables, names)
        self.values: ChainMap[str, Any] = ChainMap()
        self.origin = tree.origin

    def function(self) -> Graph:
        given = [self.add("placeholder", v, name=v) for v in self.parameters]
        for node in given:
            self.store(node.name, node)
        self.block(self.graph.tree.body)
        if not self.graph.nodes or self.graph.nodes[-1].op != "output":
            self.add("output", None, None)
        return self.graph

    def add(self, kind: Op, target: Any, /, *args: Any, **options: Any) -> Node:
        return self.graph.add(kind, target, args, origin=self.origin, **options)

    def call(self, fn: Any, *args: Any) -> Node:
        return self.add("call_function", fn, *args)

    @contextlib.contextmanager
    def inside(self, node: Node) -> Iterator[None]:
        self.values = self.values.new_child()
        with self.graph.inside(node):
            yield
        self.values = self.values.parents

    def visit(self, node: Any) -> Any:
        outer, self.origin = self.origin, node.origin
        visitor = getattr(self, f"visit_{type(node).__name__}", self.opaque)
        value = visitor(node)
        self.origin = outer
        return value

    def block(self, block: Block) -> None:
        for stmt in block:
            self.visit(stmt)

    def opaque(self, node: Any) -> Node:
        self.variables |= bound_names([node]) & self.locals
        read = read_names([node]) & self.locals
        self.variables |= read - self.values.keys()
        given = {v: self.values[v] for v in sorted(read - self.variables)}
        return self.add("opaque", node, kwargs=given)

    # Variables

    def load(self, variable: str) -> Any:
        if variable not in self.values:
            self.variables.add(variable)
        return self.add("load", variable) if variable in self.variables else self.values[variable]

    def store(self, variable: str, value: Any) -> None:
        if type(value) in (tuple, slice):  # one object, however often it is read
            value = self.call(tuple, value)
        if variable in self.values.parents:
            self.variables.add(variable)
        if variable in self.variables:
            self.add("store", variable, value)
            return
        self.values[variable] = value
        if isinstance(value, Node) and value.op != "placeholder" and not value.users:
            value.name = self.graph.names.fresh(variable)

    def assign(self, target: Any, value: Any) -> None:
        match target:
            case gast.Name():
                self.store(target.id, value)
            case gast.Attribute():
                self.call(setattr, self.visit(target.value), target.attr, value)
            case gast.Subscript():
                self.call(op.setitem, self.visit(target.value), self.visit(target.slice), value)
            case _:
                count = len(target.elts)
                if type(value) is not tuple or len(value) != count:
                    items = self.call(unpack, value, count)
                    value = [self.call(op.getitem, items, k) for k in range(count)]
                for part, item in zip(target.elts, value):
                    self.assign(part, item)

    def is_plain(self, *targets: Any) -> bool:
        return not holds([*targets], gast.Starred) and bound_names(targets) <= self.locals

    def temporary(self, hint: str) -> str:
        return self.graph.names.fresh(hint)

    # Statements

    def visit_Pass(self, node: Stmt) -> None:
        pass

    def visit_Expr(self, node: Stmt) -> None:
        self.visit(node.value)

    def visit_Return(self, node: Stmt) -> None:
        self.add("output", None, node.value and self.visit(node.value))

    def visit_Break(self, node: Stmt) -> None:
        self.add("break", None)

    def visit_Continue(self, node: Stmt) -> None:
        self.add("continue", None)

    def visit_Assign(self, node: Stmt) -> Any:
        if not self.is_plain(*node.targets):
            return self.opaque(node)
        value = self.visit(node.value)
        if type(value) is tuple and len(node.targets) > 1:
            value = self.call(tuple, value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AugAssign(self, node: Stmt) -> Any:
        target, fn = node.target, IN_PLACE[type(node.op)]
        if not self.is_plain(target):
            return self.opaque(node)
        if isinstance(target, gast.Name):
            return self.store(
                target.id, self.call(fn, self.load(target.id), self.visit(node.value))
            )
        holder, is_item = self.visit(target.value), isinstance(target, gast.Subscript)
        key = self.visit(target.slice) if is_item else target.attr
        old = self.call(op.getitem if is_item else getattr, holder, key)
        new = self.call(fn, old, self.visit(node.value))
        return self.call(op.setitem if is_item else setattr, holder, key, new)

    def branch(self, test: Any, *sides: Callable[[], Any]) -> None:
        node = self.add("if", None, test)
        for side in sides:
            with self.inside(node):
                side()

    def visit_If(self, node: Stmt) -> None:
        sides = [functools.partial(self.block, block) for block in (node.body, node.orelse)]
        self.branch(self.visit(node.test), *sides)

    def visit_For(self, node: Stmt) -> Any:
        if not self.is_plain(node.target):
            return self.opaque(node)
        loop = self.add("for", None, self.visit(node.iter))
        with self.inside(loop):
            self.take_item(node.target)
            self.block(node.body)
        with self.inside(loop):
            self.block(node.orelse)

    def visit_While(self, node: Stmt) -> None:
        """The node repeats its block until a `break`, so the test is part of the block."""
        ended = self.temporary("ended") if node.orelse else None

        def end() -> None:
            if ended:
                self.add("store", ended, True)
            self.add("break", None)

        if ended:
            self.add("store", ended, False)
        with self.inside(self.add("while", None)):
            self.branch(self.visit(node.test), lambda: None, end)
            self.block(node.body)
        if ended:
            self.branch(self.add("load", ended), lambda: self.block(node.orelse), lambda: None)

    def visit_With(self, node: Stmt, start: int = 0) -> Any:
        if not self.is_plain(*filter(None, [item.optional_vars for item in node.items])):
            return self.opaque(node)
        if start == len(node.items):
            return self.block(node.body)
        with self.inside(self.add("with", None, self.visit(node.items[start].context_expr))):
            self.take_item(node.items[start].optional_vars)
            self.visit_With(node, start + 1)

    def take_item(self, target: Any) -> None:
        item = self.add("item", None)
        if target:
            self.assign(target, item)

    def caught(self, node: Any) -> Any:
        """The classes that a handler names, or None if only a run can tell."""
        if isinstance(node, gast.Tuple):
            classes = tuple(map(self.caught, node.elts))
            return classes if all(classes) else None
        cls = resolved(node, self.graph.fn, self.assigned) if node else BaseException
        return cls if isinstance(cls, type) and issubclass(cls, BaseException) else None

    def visit_Try(self, node: Stmt) -> Any:
        """Its blocks are the body, an `except` node for each handler, `else` and `finally`."""
        named = [handler.name for handler in node.handlers if handler.name]
        if not (self.is_plain(*named) and all(self.caught(h.type) for h in node.handlers)):
            return self.opaque(node)
        attempt = self.add("try", None)
        for block in (node.body, node.handlers, node.orelse, node.finalbody):
            with self.inside(attempt):
                self.block(block)

    def visit_ExceptHandler(self, node: Stmt) -> None:
        with self.inside(self.add("except", None, self.caught(node.type))):
            self.take_item(node.name)
            self.block(node.body)

    # Expressions

    def visit_ListComp(self, node: Any) -> Any:
        if node not in self.loops:
            return self.opaque(node)
        kind = {gast.SetComp: set, gast.DictComp: dict}.get(type(node), list)
        items = self.call(kind, ())
        with contextlib.ExitStack() as blocks:
            elses = []
            for clause in node.generators:
                elses.append(self.add("for", None, self.visit(clause.iter)))
                blocks.enter_context(self.inside(elses[-1]))
                self.take_item(clause.target)
                for test in clause.ifs:
                    elses.append(self.add("if", None, self.visit(test)))
                    blocks.enter_context(self.inside(elses[-1]))
            if kind is dict:
                self.call(op.setitem, items, self.visit(node.key), self.visit(node.value))
            else:
                self.add(
                    "call_method", "add" if kind is set else "append", items, self.visit(node.elt)
                )
        for compound in elses:
            compound.blocks += ([],)
        return items

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Constant(self, node: Any) -> Any:
        return node.value

    def visit_Name(self, node: Any) -> Any:
        return self.load(node.id) if node.id in self.locals else self.add("get_attr", node.id)

    def visit_NamedExpr(self, node: Any) -> Any:
        if not self.is_plain(node.target):
            return self.opaque(node)
        self.store(node.target.id, self.visit(node.value))
        return self.load(node.target.id)

    def visit_Attribute(self, node: Any) -> Any:
        path: list[str] = []
        root = node
        while isinstance(root, gast.Attribute):
            path, root = [root.attr, *path], root.value
        if isinstance(root, gast.Name) and root.id not in self.locals:
            return self.add("get_attr", ".".join([root.id, *path]))
        return self.call(getattr, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: Any) -> Any:
        return self.call(op.getitem, self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: Any) -> Any:
        return slice(*[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def visit_Tuple(self, node: Any) -> Any:
        if any(isinstance(item, gast.Starred) for item in node.elts):
            if holds(node.elts, gast.Slice):  # which cannot stand outside of its brackets
                return self._joined(node.elts)
            return self.opaque(node)
        return tuple([self.visit(item) for item in node.elts])

    def _joined(self, items: list[Any]) -> Any:
        total: Any = ()
        for item in items:
            is_many = isinstance(item, gast.Starred)
            more = self.call(tuple, self.visit(item.value)) if is_many else (self.visit(item),)
            total = self.call(op.add, total, more)
        return total

    def visit_List(self, node: Any) -> Any:
        items = self.visit_Tuple(node)
        return self.call(list, items) if type(items) is tuple else items

    def visit_Dict(self, node: Any) -> Any:
        if None in node.keys:
            return self.opaque(node)
        pairs = [(self.visit(key), self.visit(value)) for key, value in zip(node.keys, node.values)]
        return self.call(dict, tuple(pairs))

    def visit_Call(self, node: Any) -> Any:
        is_spread = any(isinstance(arg, gast.Starred) for arg in node.args)
        if is_spread or any(keyword.arg is None for keyword in node.keywords):
            return self.opaque(node)
        kind: Op = "call_function"
        if callable(target := resolved(node.func, self.graph.fn, self.assigned)):
            first = []
        elif isinstance(node.func, gast.Attribute):
            kind, target, first = "call_method", node.func.attr, [self.visit(node.func.value)]
        else:
            target, first = op.call, [self.visit(node.func)]
        args = [self.visit(arg) for arg in node.args]
        kwargs = {keyword.arg: self.visit(keyword.value) for keyword in node.keywords}
        return self.add(kind, target, *first, *args, kwargs=kwargs)

    def visit_BinOp(self, node: Any) -> Any:
        return self.call(OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: Any) -> Any:
        operand = self.visit(node.operand)
        if isinstance(node.op, gast.USub) and type(operand) in (int, float):
            return -operand
        return self.call(OPERATORS[type(node.op)], operand)

    def chosen(self, test: Any, *sides: Callable[[], Any]) -> Node:
        """The value of one side or the other."""
        variable = self.temporary("chosen")
        self.branch(
            test, *[lambda side=side: self.add("store", variable, side()) for side in sides]
        )
        return self.add("load", variable)

    def visit_IfExp(self, node: Any) -> Any:
        sides = [functools.partial(self.visit, side) for side in (node.body, node.orelse)]
        return self.chosen(self.visit(node.test), *sides)

    def visit_BoolOp(self, node: Any, start: int = 0) -> Any:
        value = self.visit(node.values[start])
        if start + 1 == len(node.values):
            return value
        sides = [lambda: self.visit_BoolOp(node, start + 1), lambda: value]
        return self.chosen(value, *sides[:: 1 if isinstance(node.op, gast.And) else -1])

    def visit_Compare(self, node: Any) -> Any:
        def link(left: Any, k: int) -> Any:
            right, kind = self.visit(node.comparators[k]), type(node.ops[k])
            if kind in OPERATORS:
                outcome = self.call(OPERATORS[kind], left, right)
            else:
                outcome = self.call(op.contains, right, left)
                outcome = self.call(op.not_, outcome) if kind is gast.NotIn else outcome
            if k + 1 == len(node.ops):
                return outcome
            return self.chosen(outcome, lambda: link(right, k + 1), lambda: outcome)

        return link(self.visit(node.left), 0)
