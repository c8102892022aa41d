"""Rewrites a function so that each operation calls the dispatcher. Control flow stays as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from ast_xform.analysis.bisection import halvings, iterates
from ast_xform.analysis.memos import memos
from ast_xform.analysis.recalls import recalls
from ast_xform.frontend.trees import walk

HOOKS = "<ast_xform hooks>"  # a constant that loading replaces with the dispatcher's functions
_TEMPORARY = "_ast_xform_value"
_TYPED_RESULTS = ("__repr__", "__str__", "__format__", "__bytes__", "__hash__")
_OPERATORS = {
    "Add": "add",
    "Sub": "sub",
    "Mult": "mul",
    "Div": "truediv",
    "FloorDiv": "floordiv",
    "Mod": "mod",
    "Pow": "pow",
    "MatMult": "matmul",
    "LShift": "lshift",
    "RShift": "rshift",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
    "USub": "neg",
    "UAdd": "pos",
    "Invert": "invert",
    "Lt": "lt",
    "LtE": "le",
    "Gt": "gt",
    "GtE": "ge",
    "Eq": "eq",
    "NotEq": "ne",
    "Is": "is_",
    "IsNot": "is_not",
}


def _constant(value: Any) -> gast.expr:
    return gast.Constant(value, None)


def _name(name: str, context: type = gast.Load) -> gast.expr:
    return gast.Name(name, context(), None, None)


def _hook(name: str, *args: Any) -> gast.expr:
    return gast.Call(gast.Attribute(_constant(HOOKS), name, gast.Load()), list(args), [])


def _parameters(*names: str) -> gast.arguments:
    return gast.arguments([_name(name, gast.Param) for name in names], [], None, [], [], None, [])


def _pattern(target: Any) -> Any:
    """How a target unpacks: None for not at all, "*" for the rest, or a tuple of those."""
    if isinstance(target, (gast.Tuple, gast.List)):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, gast.Starred) else None


class Rewriter(gast.NodeTransformer):
    """`y[i] = f(a.b * c)` becomes `items(y)[i] = callee(f)(mul(attribute(a, "b"), c))`.

    `inserts_gradient` says whether an expression names `insert_grad_of`.
    """

    def __init__(self, inserts_gradient: Callable[[Any], bool]) -> None:
        self.inserts_gradient = inserts_gradient
        self.searches: dict[Any, tuple[str, tuple[str, ...]]] = {}
        self.memo_hooks: dict[Any, tuple[str, tuple[str, ...]]] = {}
        self.is_comparing = False

    def visit(self, node: Any) -> Any:
        if isinstance(node, (gast.While, gast.For)):
            self.searches |= {store: ("iterated", ends) for store, ends in iterates(node)}
            self.searches |= {store: ("bisected", names) for store, names in halvings(node)}
        if isinstance(node, gast.FunctionDef):
            for entry, reads, sources in (*recalls(node), *memos(node)):
                self.memo_hooks |= dict.fromkeys(reads, ("recalled", sources))
                self.memo_hooks[entry] = "memorised", sources
        new = super().visit(node)
        if node in self.searches:
            store = new[0] if isinstance(new, list) else new
            hook, names = self.searches.pop(node)
            store.value = gast.copy_location(_hook(hook, store.value, _constant(names)), node)
        if node in self.memo_hooks:
            name, sources = self.memo_hooks.pop(node)
            new = _hook(name, gast.copy_location(new, node), _constant(sources))
        for made in new if isinstance(new, list) else [new]:
            if made is not node and not hasattr(made, "lineno"):
                gast.copy_location(made, node)
        return new

    def _all(self, nodes: list[Any]) -> list[Any]:
        return self.generic_visit(gast.Module(nodes, [])).body

    # Expressions

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        node.func = _hook("callee", node.func)
        return node

    def visit_BinOp(self, node: Any) -> Any:
        name = _OPERATORS[type(node.op).__name__]
        if name == "sub" and self.is_comparing:
            name = "compared_difference"  # as in `abs(x - last) < tolerance`
        return _hook(name, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: Any) -> Any:
        if isinstance(node.op, gast.Not) or isinstance(node.operand, gast.Constant):
            return self.generic_visit(node)
        return _hook(_OPERATORS[type(node.op).__name__], self.visit(node.operand))

    def visit_Compare(self, node: Any) -> Any:
        """Chains and `in` only decide, which boxes can do by themselves."""
        was_comparing, self.is_comparing = self.is_comparing, True
        self.generic_visit(node)
        self.is_comparing = was_comparing
        name, right = _OPERATORS.get(type(node.ops[0]).__name__), node.comparators[0]
        if isinstance(node.ops[0], (gast.In, gast.NotIn)):
            node.left = _hook("bare", node.left)
        tests_singleton = name in ("is_", "is_not") and isinstance(right, gast.Constant)
        if name is None or len(node.ops) > 1 or tests_singleton:
            return node
        return _hook(name, node.left, right)

    def visit_Attribute(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            return _hook("attribute", node.value, _constant(node.attr))
        node.value = _hook("attributes", node.value)
        return node

    def visit_Subscript(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            return _hook("getitem", node.value, node.slice)
        node.value = _hook("items", node.value)
        return node

    def visit_Slice(self, node: Any) -> Any:
        bounds = (node.lower, node.upper, node.step)
        return _hook("slice", *[self.visit(bound or _constant(None)) for bound in bounds])

    def visit_Starred(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = _hook("iterable", node.value)
        return node

    def visit_keyword(self, node: Any) -> Any:
        value = self.visit(node.value)
        node.value = value if node.arg else _hook("mapping", value)
        return node

    def visit_Dict(self, node: Any) -> Any:
        self.generic_visit(node)
        node.values = [v if key else _hook("mapping", v) for key, v in zip(node.keys, node.values)]
        return node

    def visit_YieldFrom(self, node: Any) -> Any:
        node.value = _hook("iterable", self.visit(node.value))
        return node

    def visit_JoinedStr(self, node: Any) -> Any:
        return _hook("join", *self._all(node.values))

    def visit_FormattedValue(self, node: Any) -> Any:
        spec = self.visit(node.format_spec or _constant(""))
        return _hook("formatted", self.visit(node.value), _constant(node.conversion), spec)

    def visit_Interpolation(self, node: Any) -> Any:
        node.value = self.visit(node.value)
        return node

    # Targets

    def _loop(self, node: Any) -> Any:
        pattern = _pattern(node.target)
        self.generic_visit(node)
        if getattr(node, "is_async", False):
            return node
        source = node.iter
        arguments = [source] if pattern is None else [source, _constant(pattern)]
        node.iter = _hook("iterable" if pattern is None else "unpack_each", *arguments)
        gast.copy_location(node.iter, source)
        return node

    visit_For = visit_comprehension = _loop

    def visit_Assign(self, node: Any) -> Any:
        self.generic_visit(node)
        if all(_pattern(target) is None for target in node.targets):
            return node
        if len(node.targets) == 1:
            return self._assign(node.targets[0], node.value)
        return [
            self._assign(_name(_TEMPORARY, gast.Store), node.value),
            *[self._assign(target, _name(_TEMPORARY)) for target in node.targets],
            gast.Delete([_name(_TEMPORARY, gast.Del)]),
        ]

    def _assign(self, target: Any, value: Any) -> Any:
        pattern = _pattern(target)
        if pattern is not None and (any(pattern) or not isinstance(value, gast.Tuple)):
            value = _hook("unpack", value, _constant(pattern))
        return gast.Assign([target], value, None)

    def visit_AugAssign(self, node: Any) -> Any:
        target, value = node.target, self.visit(node.value)
        if isinstance(target, gast.Name):
            name = "i" + _OPERATORS[type(node.op).__name__]
            return self._assign(target, _hook(name, _name(target.id), value))
        self.generic_visit(target)
        holder = "attributes" if isinstance(target, gast.Attribute) else "items"
        target.value, node.value = _hook(holder, target.value), value
        return node

    def visit_AnnAssign(self, node: Any) -> Any:
        if node.value is not None:
            node.target, node.value = self.visit(node.target), self.visit(node.value)
        return node

    # Statements

    def visit_With(self, node: Any) -> Any:
        if len(node.items) > 1:
            inner = gast.copy_location(gast.With(node.items[1:], node.body, None), node)
            node.items, node.body = node.items[:1], [inner]
        manager, target = node.items[0].context_expr, node.items[0].optional_vars
        if isinstance(manager, gast.Call) and self.inserts_gradient(manager.func):
            return self._gradient_block(manager, target, node.body)
        self.generic_visit(node)
        item = node.items[0]
        item.context_expr = _hook("managed", item.context_expr, _constant(_pattern(target)))
        return node

    def _gradient_block(self, manager: Any, target: Any, body: list[Any]) -> Any:
        """The block becomes a function from a cotangent to a cotangent."""
        name = getattr(target, "id", _TEMPORARY)
        body = [*self._all(body), gast.Return(_name(name))]
        return [
            gast.FunctionDef(_TEMPORARY, _parameters(name), body, [], None, None, []),
            gast.Expr(_hook("on_gradient", _name(_TEMPORARY), *self._all(manager.args))),
            gast.Delete([_name(_TEMPORARY, gast.Del)]),
        ]

    def _declaration(self, node: Any) -> Any:
        """These variables outlive the call, so they must not keep boxes."""
        names = gast.Tuple([_name(name) for name in node.names], gast.Load())
        return [node, gast.Expr(_hook("outlives", gast.Lambda(_parameters(), names)))]

    visit_Global = visit_Nonlocal = _declaration

    def _definition(self, node: Any) -> Any:
        node.decorator_list = [_hook("callee", item) for item in self._all(node.decorator_list)]
        node.body = self._all(node.body)
        if not isinstance(node, gast.ClassDef):
            self.visit(node.args)
            return node
        for method in node.body:
            if isinstance(method, gast.FunctionDef) and method.name in _TYPED_RESULTS:
                method.decorator_list.append(
                    gast.Attribute(_constant(HOOKS), "plain_result", gast.Load())
                )
        return node

    visit_FunctionDef = visit_ClassDef = _definition

    def visit_Match(self, node: Any) -> Any:
        patterns = walk([case.pattern for case in node.cases])
        classes = [pattern for pattern in patterns if isinstance(pattern, gast.MatchClass)]
        self.generic_visit(node)
        if any(pattern.patterns or pattern.kwd_attrs for pattern in classes):
            names = tuple(name for pattern in classes for name in pattern.kwd_attrs)
            node.subject = _hook("subject", node.subject, _constant(names))
        return node

    def visit_match_case(self, node: Any) -> Any:
        node.guard, node.body = node.guard and self.visit(node.guard), self._all(node.body)
        return node

    def _unchanged(self, node: Any) -> Any:
        return node

    visit_Name = visit_Constant = visit_TypeAlias = _unchanged
