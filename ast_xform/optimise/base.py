"""The base of passes over any function."""

from __future__ import annotations

import ast
import builtins
import math
import re
import textwrap
import types
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.scopes import local_names
from ast_xform.core.form import Block, Stmt
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import name, quote
from ast_xform.frontend.trees import node_to_gast, rebuild, walk
from ast_xform.optimise.chains import Chains
from ast_xform.optimise.facts import Fact
from ast_xform.optimise.hints import hinted
from ast_xform.optimise.syntax import CATCHING, Node, placed
from ast_xform.optimise.unit import Unit
from ast_xform.optimise.values import Values, def_use
from ast_xform.passes.base import Rewriter


class Pass(Rewriter):
    """A `NodeTransformer` over the body of one function, which it changes in place.

    The visit of a statement returns a statement, a list of them, or None. Each analysis in `needs`
    becomes an attribute, named as it is in snake case, which describes the tree as it was before.
    Inner functions get a run of their own. Classes, lambdas and f-strings are not entered.
    """

    needs: tuple[Callable[[Unit], Any], ...] = ()
    reports_changes = False  # whether it calls `changed`, so that analyses may outlive a run
    values: Values
    def_use: Chains

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.count = 0
        self.stmt: Stmt = None  # the innermost one that is being visited
        self.in_try = 0  # how many statements around it could catch an exception
        for analysis in self.needs:
            snake_case = re.sub(r"(?<!^)(?=[A-Z])", "_", analysis.__name__).lower()
            setattr(self, snake_case, unit.analysis(analysis))

    @classmethod
    def run(cls, unit: Unit) -> int:
        """Apply the pass, and return the number of changes that it reports."""
        return cls(unit).result()

    @classmethod
    def show(cls, source: str, **arg_types: Any) -> None:
        """Print what the pass makes of a `def`, which may use `math` and `np`."""
        show(cls, source, arg_types)

    def result(self) -> int:
        unit, tree = self.unit, self.unit.tree
        before = unit.analysis(def_use).scope.locals
        self.prepare()
        tree.body = self.block(tree.body) or [gast.Pass()]
        if self.count:
            unit.changes[self.title] += self.count
            if Values in self.needs:
                unit.assume(self.values.premises)
        if self.count or not self.reports_changes:
            _keep_local(tree, before - local_names(tree))
            unit.invalidate()
        return self.count

    @property
    def title(self) -> str:
        return type(self).__name__

    def prepare(self) -> None:
        """Look at the whole function before any visit."""

    def changed(self, *because: Fact) -> None:
        """Count a change, and have the guard check whatever these facts assume."""
        self.count += 1
        self.unit.assume(because)

    def statement(self, stmt: Stmt) -> Block:
        outer, self.stmt = self.stmt, stmt
        self.in_try += isinstance(stmt, CATCHING)
        new = self.visit(stmt)
        self.in_try -= isinstance(stmt, CATCHING)
        self.stmt = outer
        return placed([] if new is None else new if isinstance(new, list) else [new], stmt)

    def generic_visit(self, node: Node) -> Node:
        for field in node._fields:
            old = getattr(node, field, None)
            if isinstance(old, ast.AST) and old._fields and field not in ("annotation", "pattern"):
                setattr(node, field, self._expression(old))
            elif not (type(old) is list and old):
                continue
            elif isinstance(old[0], gast.stmt | gast.ExceptHandler | gast.match_case):
                setattr(node, field, self.block(old) or [gast.Pass()] * (field != "orelse"))
            else:
                old[:] = [self._expression(x) if isinstance(x, ast.AST) else x for x in old]
        return node

    def _expression(self, old: Node) -> Node:
        new = self.visit(old)
        return new if new is old else placed(new, old)

    def visit_Constant(self, node: Node) -> Node:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Constant
    visit_Lambda = visit_JoinedStr = visit_Constant


def _keep_local(tree: Node, unassigned: set[str]) -> None:
    """Declare each variable that is still mentioned, but has lost its last assignment."""
    mentioned: set[Any] = set()
    for node in walk(tree.body) if unassigned else ():
        mentioned.update(node.names if isinstance(node, gast.Nonlocal) else [vars(node).get("id")])
    for id_ in sorted(unassigned & mentioned):
        tree.body += placed(quote("variable: object", variable=name(id_)), tree)


def show(step: Any, source: str, arg_types: dict[str, Any]) -> None:
    definition = ast.parse(textwrap.dedent(source)).body[0]
    namespace = {"__builtins__": builtins, "math": math, "np": np}
    fn = types.FunctionType((lambda: None).__code__, namespace)
    unit = Unit(fn, rebuild(definition, node_to_gast))
    unit.hints = {hint.name: hint.fact for hint in hinted(unit, {}, arg_types)}
    step.run(unit)
    print(to_source([*unit.helpers, unit.tree]))
