"""A run of statements as a function of its own, and the statements that call it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

import gast

from ast_xform.analysis.scopes import bound_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import name, quote, quote_expr
from ast_xform.frontend.trees import copy_tree
from ast_xform.optimise.syntax import Node, blocks, placed
from ast_xform.splitting.boundary import Unset, maybe
from ast_xform.splitting.flow import Flow, live_in, statements, unbound_at


def runs(block: Block, belongs: Callable[[Stmt], bool]) -> Iterator[tuple[bool, Block]]:
    """The longest runs of statements that belong in a region, and each other statement alone."""
    for inside, group in itertools.groupby(block, belongs):
        if inside:
            yield True, list(group)
        else:
            yield from ((False, [stmt]) for stmt in group)


def replace_statements(block: Block, change: Callable[[Stmt], Block | None]) -> None:
    """Put what `change` gives in place of each statement. If that is None, look inside it."""
    new = []
    for stmt in block:
        changed = change(stmt)
        new += [stmt] if changed is None else changed
        for inner in blocks(stmt) if changed is None else ():
            replace_statements(inner, change)
    block[:] = new


class Outline:
    """The function takes the variables that the run reads, and returns those that are read later.

    The run must not `yield`, delete a variable, or jump to a loop around it. `outer` lists free
    variables to pass as well. A subclass may change the body and its edges in `adapt`.
    """

    def __init__(self, flow: Flow, run: Block, names: Names, outer: Iterable[str] = ()) -> None:
        self.flow, self.run, self.names, self.outer = flow, run, names, set(outer)
        self.body = copy_tree(run)
        self.assigned = bound_names(run)
        self.ends = isinstance(run[-1], gast.Return)
        self.passed: dict[str, Node] = {}  # other parameters, with their arguments
        self.stores: dict[str, Block] = {}  # other results, with what the caller does with them
        self.adapt()
        self.inputs = sorted(live_in(self.body) & (flow.locals | self.outer))
        self.unsure = [v for v in self.inputs if v in flow.unbound_before(run[0])]
        live = flow.lasting if self.ends else flow.live_after(run[-1])
        self.outputs = [*sorted(self.assigned & live), *self.stores]
        self.optional: set[str] = set()  # the outputs that are pairs from `maybe`
        self.result: str | None = None  # the output that holds what the run returns
        self._finish()

    def adapt(self) -> None:
        """Change the copy of the run, before its inputs and outputs are found."""

    def results(self, values: list[Node]) -> Node:
        return gast.Tuple(values, gast.Load())

    def _finish(self) -> None:
        """Make the body end in a `return` of the outputs."""
        returns = any(isinstance(stmt, gast.Return) for stmt in statements(self.body))
        unset = {*self.outputs} - ({*self.inputs} - {*self.unsure}) - {*self.stores}
        if returns:
            self.result = self.names.fresh("returned")
            self.outputs.append(self.result)
            self.optional = unset | ({self.result} if not self.ends else set())
            self._return_through_variable(self.result)
        else:
            end = gast.Pass()
            self.optional = unset & unbound_at([*self.body, end], end, unset)
        values = [
            quote_expr("maybe(lambda: v)", maybe=maybe, v=v) if v in self.optional else name(v)
            for v in self.outputs
        ]
        self.body.append(gast.Return(self.results(values)))

    def _return_through_variable(self, result: str) -> None:
        """The body becomes an inner function, so that a `return` leaves just that."""

        def stored(stmt: Stmt) -> Block | None:
            if not isinstance(stmt, gast.Return):
                return None
            value = stmt.value or gast.Constant(None, None)
            return placed(quote("result = value; return", result=result, value=value), stmt)

        replace_statements(self.body, stored)
        if self._returns_last_only():
            self.body.pop()
            return
        bound = bound_names(self.body)
        shared = sorted(bound & {*self.inputs, *self.outputs})
        inner, call = quote("def body(): pass\nbody()", body=self.names.fresh("body"))
        inner.body = [gast.Nonlocal(shared), *self.body]
        declared = [quote("v: None", v=v)[0] for v in shared if v not in self.inputs]
        self.body = [*declared, inner, call]

    def _returns_last_only(self) -> bool:
        returns = [stmt for stmt in statements(self.body) if isinstance(stmt, gast.Return)]
        return returns == self.body[-1:]

    @property
    def parameters(self) -> list[str]:
        return [*self.inputs, *self.passed]

    def function(self, title: str) -> Node:
        (tree,) = quote("def f(parameters): pass", f=title, parameters=self.parameters)
        tree.body = [quote("if v is unset: del v", v=v, unset=Unset)[0] for v in self.unsure]
        tree.body += self.body
        return placed(tree, self.run[0])

    def arguments(self) -> tuple[Block, list[Node]]:
        """What must run before the call, and its arguments."""
        given = {v: self.names.fresh(f"{v}_or_unset") for v in self.unsure}
        template = "try: held = v\nexcept unbound: held = unset"
        parts = {"unbound": NameError, "unset": Unset}
        before = [quote(template, held=held, v=v, **parts)[0] for v, held in given.items()]
        return before, [*(name(given.get(v, v)) for v in self.inputs), *self.passed.values()]

    def unpacking(self, value: Node) -> Block:
        """The statements that take the function's result and go on as the run would."""
        pairs = {v: self.names.fresh(f"maybe_{v}") for v in self.outputs if v in self.optional}
        targets = [pairs.get(v, v) for v in self.outputs]
        block = quote("targets = value" if targets else "value", targets=targets, value=value)
        for v in self.outputs:
            if v == self.result:
                template = "if pair[0]: return pair[1]" if v in pairs else "return v"
            else:
                template = "if pair[0]: v = pair[1]" if v in pairs else ""
            block += quote(template, v=v, pair=pairs.get(v)) + self.stores.get(v, [])
        return block
