"""Writing primitives with Python's own syntax: operators, subscripts and methods."""

from __future__ import annotations

import operator as op
from collections.abc import Mapping
from typing import Any

import gast
import numpy as np

from ast_xform.core import intrinsics
from ast_xform.core.form import COPY, Block, Op, Program, Stmt, Var, identity, ops, typed
from ast_xform.core.indexing import is_advanced
from ast_xform.core.routines import Routine
from ast_xform.emit.naming import choose_names
from ast_xform.emit.nesting import Nesting
from ast_xform.frontend.naming import Names
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.runtime.arithmetic import add_at, cast, extent
from ast_xform.runtime.members import Stacks, repeated

_SYNTAX = {fn: kind for kind, fn in OPERATORS.items()}
_OPPOSITE = {gast.Eq: gast.NotEq, gast.NotEq: gast.Eq}
_TEMPLATES = {
    identity: "a",
    op.truth: "a",
    intrinsics.select: "b if a else c",
    intrinsics.new_tape: "[]",
    intrinsics.push: "a.append(b)",
    intrinsics.pop: "a.pop()",
}
_RENAMED = {intrinsics.larger: max, intrinsics.smaller: min}


def _is_negated(node: Any) -> bool:
    return isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub)


def _is_inverse(node: Any) -> bool:
    is_division = isinstance(node, gast.BinOp) and isinstance(node.op, gast.Div)
    return is_division and isinstance(node.left, gast.Constant) and node.left.value == 1


def _binary(kind: Any, left: Any, right: Any, derived: bool) -> Any:
    if kind is gast.Add and derived and _is_negated(right):
        return gast.BinOp(left, gast.Sub(), right.operand)
    if kind is gast.Mult and derived and _is_inverse(right):
        return gast.BinOp(left, gast.Div(), right.right)
    return gast.BinOp(left, kind(), right)


def _negation(node: Any) -> Any:
    if isinstance(node, gast.Compare) and type(node.ops[0]) in _OPPOSITE:
        return gast.Compare(node.left, [_OPPOSITE[type(node.ops[0])]()], node.comparators)
    return gast.UnaryOp(gast.Not(), node)


def _is_plain_copy(source: Op) -> bool:
    old, new = typed((source.args[0], source.target))
    return bool(len(old.shape) == 1 and old.dtype == new.dtype)


def _same_tree(a: Any, b: Any) -> bool:
    return bool(gast.dump(a).replace("Store()", "Load()") == gast.dump(b))


class Writer:
    """Gives the statements of a program, and the expression for any operand at its end."""

    def __init__(
        self,
        program: Program,
        fixed: Mapping[Var, str],
        names: Names,
        routines: Mapping[Routine, str] | None = None,
    ) -> None:
        called = dict.fromkeys(use.fn for use in ops(program.body) if isinstance(use.fn, Routine))
        self.routines = routines or {routine: names.fresh(routine.__name__) for routine in called}
        self.nesting = Nesting(program)
        self.names = choose_names(program, self.nesting, fixed, names)
        self._commented: tuple[str, int] | None = None
        self.body = [*([] if routines else map(self._routine, called)), *self.block(program.body)]

    def _routine(self, routine: Routine) -> Stmt:
        names, outputs = Names([self.routines[routine]]), routine.program.outputs
        fixed = {var: names.fresh(var.label or "") for var in routine.parameters}
        writer = Writer(routine.program, fixed, names, self.routines)
        parts = {"f": self.routines[routine], "parameters": [*fixed.values()]}
        (function,) = quote("def f(parameters): pass", **parts)
        result = writer.operand(outputs[0] if len(outputs) == 1 else outputs or None)
        function.body = [*writer.body, gast.Return(result)]
        return function

    # Expressions

    def operand(self, value: Any, user: Stmt | None = None) -> Any:
        if isinstance(value, Var):
            inner = self.nesting.inner.get(user, {}).get(value)
            return self.expression(inner) if inner else name(self.names[value])
        if type(value) in (tuple, list):
            kind = gast.Tuple if isinstance(value, tuple) else gast.List
            return kind([self.operand(item, user) for item in value], gast.Load())
        if isinstance(value, slice):
            return self._call(slice, self.operand((value.start, value.stop, value.step), user).elts)
        if isinstance(value, (np.number, np.bool_)):
            return self._call(type(value), [constant(value.item())])
        return constant(value.type if isinstance(value, np.dtype) else value)

    def _call(self, fn: Any, args: list[Any], keywords: Mapping[str, Any] | None = None) -> Any:
        named = [gast.keyword(key, value) for key, value in (keywords or {}).items()]
        return gast.Call(fn if isinstance(fn, gast.AST) else constant(fn), args, named)

    def _index(self, index: Any, user: Stmt) -> Any:
        if isinstance(index, tuple) and len(index) == 1:
            return self._index(index[0], user)
        if isinstance(index, tuple):
            return gast.Tuple([self._index(item, user) for item in index], gast.Load())
        if isinstance(index, slice):
            bounds = (index.start, index.stop, index.step)
            return gast.Slice(*[None if b is None else self.operand(b, user) for b in bounds])
        return self.operand(index, user)

    def _place(self, stmt: Stmt) -> Any:
        array, index = stmt.op.args[:2]
        return gast.Subscript(self.operand(array, stmt), self._index(index, stmt), gast.Load())

    def expression(self, stmt: Stmt) -> Any:
        node = self._place(stmt) if stmt.op.fn is op.getitem else self._application(stmt)
        if stmt.origin and not hasattr(node, "origin"):
            node.origin = stmt.origin
        return node

    def _application(self, stmt: Stmt) -> Any:
        source: Op = stmt.op
        fn, signature = source.fn, source.record.signature
        if template := _TEMPLATES.get(fn):
            used = [self.operand(arg, stmt) for arg in source.args[: 3 if "c" in template else 2]]
            return quote_expr(template, **dict(zip("abc", used, strict=False)))
        args = [self.operand(arg, stmt) for arg in source.args]
        keywords = {
            key: self.operand(value, stmt)
            for key, value in source.keywords.items()
            if not (signature and key in signature.parameters)
            or value is not signature.parameters[key].default
        }
        return self.call_of(source, args, keywords)

    def call_of(self, source: Op, args: list[Any], keywords: dict[str, Any]) -> Any:
        """The operation, applied to those expressions."""
        fn = source.fn
        if fn in self.routines:
            return self._call(name(self.routines[fn]), args)
        if kind := _SYNTAX.get(fn):
            if issubclass(kind, gast.cmpop):
                return gast.Compare(args[0], [kind()], args[1:])
            if issubclass(kind, gast.unaryop):
                return _negation(args[0]) if kind is gast.Not else gast.UnaryOp(kind(), args[0])
            return _binary(kind, args[0], args[1], source.derived)
        if fn in (intrinsics.text, intrinsics.show, intrinsics.throw):
            return self._call(args[0], args[1:], keywords)
        if fn is extent:
            template = "a.shape[k]" if len(source.args[0].type.shape) > 1 else "len(a)"
            return quote_expr(template, a=args[0], k=args[1], len=len)
        return self._method(source, args, keywords) or self._call(
            _RENAMED.get(fn, fn), args, keywords
        )

    def _method(self, source: Op, args: list[Any], keywords: dict[str, Any]) -> Any:
        """The shorter and quicker spelling of a function of an array, if there is one."""
        fn, first = source.fn, source.args[0] if source.args else None
        is_array = isinstance(first, Var) and first.is_array
        if fn is repeated and not is_array and source.target.type.dtype.kind != "c":
            return self._filled(source, args)
        if fn is cast and is_array and _is_plain_copy(source):
            return quote_expr("a.copy()", a=args[0])
        if fn is cast:
            return quote_expr(
                "a.astype(b)" if is_array else "b(a)",
                a=args[0],
                b=constant(source.args[1]) if is_array else np.dtype(source.args[1]).type,
            )
        if fn in (Stacks.push, Stacks.pop):
            return self._call(gast.Attribute(args[0], fn.__name__, gast.Load()), args[1:])
        if not is_array:
            return None
        if fn is np.transpose and not keywords:
            return quote_expr("a.T", a=args[0])
        keeps_order = first.type.contiguous or len(first.type.shape) < 2 or source.derived  # type: ignore[union-attr]
        if fn in (np.sum, np.max, np.min, np.reshape) or (fn is np.copy and keeps_order):
            return self._call(gast.Attribute(args[0], fn.__name__, gast.Load()), args[1:], keywords)
        return None

    def _filled(self, source: Op, args: list[Any]) -> Any:
        """A number for each member of a batch."""
        value, dtype = source.args[0], source.target.type.dtype
        if isinstance(value, Var) or np.asarray(plain := np.asarray(value).item()).dtype != dtype:
            return self._call(np.full, [args[1], args[0], args[2]])
        return self._call(np.full, [args[1], constant(plain)])

    # Statements

    def block(self, stmts: Block) -> Block:
        written = []
        for stmt in stmts:
            if getattr(stmt, "manager", None) is intrinsics.recomputed:
                written += self.block(stmt.body)
            elif stmt not in self.nesting.absorbed and (node := self.statement(stmt)):
                if stmt.origin:
                    node.origin = stmt.origin
                self._comment(stmt, node, is_first=not written)
                written.append(node)
        return written

    def _comment(self, stmt: Stmt, node: Stmt, *, is_first: bool) -> None:
        """Head each run of backward statements with the line that they differentiate."""
        origin = stmt.origin
        if stmt.reverses and origin and stmt.op.record is not COPY:
            if self._commented != (origin.file, origin.line):
                node.comment, node.spaced = origin.text, not (self._commented or is_first)
            self._commented = origin.file, origin.line

    def statement(self, stmt: Stmt) -> Stmt | None:
        if stmt.op:
            return self._simple(stmt)
        if isinstance(stmt, gast.Break):
            return gast.Break()
        body = self.block(stmt.body)
        if isinstance(stmt, gast.If):
            test, orelse = self.operand(stmt.test.var, stmt), self.block(stmt.orelse)
            return gast.If(test, body, orelse) if body else gast.If(_negation(test), orelse, [])
        if isinstance(stmt, gast.While):
            return gast.While(self.operand(stmt.test.var), body, [])
        if isinstance(stmt, gast.With):
            settings = {key: constant(value) for key, value in stmt.settings.items()}
            node = gast.With(
                [gast.withitem(self._call(stmt.manager, [], settings), None)], body, None
            )
            node.spaced = stmt.origin is None
            return node
        start, stop, step, backwards = stmt.span
        bounds = (start, stop, step) if step != 1 else (start, stop) if start != 0 else (stop,)
        values = self._call(range, self.operand(bounds, stmt).elts)
        index = name(self.names[stmt.target.var], store=True)
        return gast.For(
            index, self._call(reversed, [values]) if backwards else values, body, [], None
        )

    def _simple(self, stmt: Stmt) -> Stmt | None:
        source: Op = stmt.op
        if source.fn is add_at and not is_advanced(typed(source.args[1])):
            whole = source.args[1] is ... and source.args[0] not in self.nesting.inner.get(stmt, ())
            place = self.operand(source.args[0]) if whole else self._place(stmt)
            value = self.operand(source.args[2], stmt)
            place.ctx = gast.Store()
            if _is_negated(value):
                return gast.AugAssign(place, gast.Sub(), value.operand)
            return gast.AugAssign(place, gast.Add(), value)
        if source.fn is op.setitem:
            place, value = self._place(stmt), self.operand(source.args[2], stmt)
            same_dtype = getattr(typed(source.args[2]), "dtype", None) == source.args[0].type.dtype
            return self._assignment(place, value, in_place=same_dtype and _is_element(source))
        value = self.expression(stmt)
        if source.fn is intrinsics.throw:
            return gast.Raise(value, None)
        if not source.targets:
            return gast.Expr(value)
        target = self.operand(source.value)
        if isinstance(value, gast.Name) and _same_tree(target, value):
            return None
        # An array with no axes gives a scalar too, and must not be written.
        is_number = not (source.unpacks or any(v.is_array for v in (source.target, *source.reads)))
        return self._assignment(target, value, in_place=is_number)

    def _assignment(self, target: Any, value: Any, *, in_place: bool) -> Stmt:
        for part in getattr(target, "elts", [target]):  # so that loading sees what is rebound
            part.ctx = gast.Store()
        if in_place and isinstance(value, gast.BinOp) and _same_tree(target, value.left):
            return gast.AugAssign(target, value.op, value.right)
        return gast.Assign([target], value, None)


def _is_element(store: Op) -> bool:
    index = store.args[1] if isinstance(store.args[1], tuple) else (store.args[1],)
    scalars = [item for item in index if type(item) is int or isinstance(item, Var)]
    return len(scalars) == len(store.args[0].type.shape) and not is_advanced(typed(store.args[1]))
