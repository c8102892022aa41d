"""Which of a function's variables the passes can follow."""

from __future__ import annotations

import re

import gast

from ast_xform.analysis.scopes import (
    FUNCTIONS,
    bound_names,
    local_names,
    mentioned_names,
    own_nodes,
)
from ast_xform.frontend.trees import walk
from ast_xform.optimise.syntax import DEFERRED, Node, is_load, nodes_under, parameters

_FRAME_READERS = frozenset({"locals", "eval", "exec", "breakpoint"})
_FRAME_ATTRIBUTES = frozenset({"_getframe", "currentframe", "f_locals", "set_trace"})


class Scope:
    """A `tracked` variable is local, and changes only at the end of a plain assignment."""

    def __init__(self, function: Node) -> None:
        self.parameters = [parameter.id for parameter in parameters(function)]
        self.locals = local_names(function)
        self.captors: dict[str, list[Node]] = {}  # the inner functions and generators that use it
        self.comprehended: set[str] = set()  # the variables of comprehensions
        self.quoted: set[str] = set()  # words in strings, by which a callee could find a variable
        self.sees_frame = False
        irregular: set[str] = set()
        for node in own_nodes(function.body):
            if isinstance(node, DEFERRED):
                for variable in mentioned_names([node]):
                    self.captors.setdefault(variable, []).append(node)
            if isinstance(node, gast.comprehension):
                self.comprehended |= mentioned_names([node.target])
            if not isinstance(node, gast.expr) or isinstance(node, gast.Name):
                irregular |= _bound_irregularly(node)
        self.captured = set(self.captors)
        docstring = getattr(function.body[0], "value", None) if function.body else None
        for node in nodes_under(function.body):
            if isinstance(node, gast.Nonlocal):
                irregular.update(node.names)
            elif isinstance(node, gast.NamedExpr):
                irregular.add(node.target.id)
            elif isinstance(node, gast.Constant):
                if type(node.value) is str and node is not docstring:
                    self.quoted.update(re.findall(r"\w+", node.value))
            elif _sees_frame(node):
                self.sees_frame = True
        self.tracked = set() if self.sees_frame else self.locals - irregular - self.comprehended


def sees_variables(node: Node) -> bool:
    """Whether it reads the variables of a frame other than by their names."""
    match node:
        case gast.Call(func=gast.Name(id="vars" | "dir"), args=[]):
            return True
        case gast.Name():
            return node.id in _FRAME_READERS
    if type(node).__name__ == "TemplateStr":  # it keeps, and is printed from, its expressions' text
        return True
    return isinstance(node, gast.Attribute) and node.attr == "f_locals"


def _sees_frame(node: Node) -> bool:
    name = node.id if isinstance(node, gast.Name) else getattr(node, "attr", None)
    return sees_variables(node) or name in _FRAME_ATTRIBUTES


def _bound_irregularly(node: Node) -> set[str]:
    match node:
        case gast.Assign() | gast.For() | gast.AsyncFor():  # as in `i, a[i] = ...`
            targets = getattr(node, "targets", None) or [node.target]
            return bound_names(targets) & {part.id for part in walk(targets) if is_load(part)}
        case gast.Name(ctx=gast.Del()):
            return {node.id}
        case gast.withitem(optional_vars=target) | gast.ExceptHandler(name=target) if target:
            return bound_names([target])
        case gast.ClassDef():
            return {node.name}
        case gast.alias() | gast.match_case():
            return bound_names([getattr(node, "pattern", node)])
        case gast.stmt() if type(node).__name__ == "TypeAlias":
            return {node.name.id}
    if isinstance(node, FUNCTIONS) and getattr(node, "type_params", None):
        return {node.name}
    return set()
