"""The function that `numba.njit` compiles in an exported module, and the call of it.

A kernel raises wherever Python would raise or would give another result. Its caller then restores
the arrays that it wrote, and runs the NumPy code.
"""

from __future__ import annotations

import math
import operator as op
from collections.abc import Mapping
from typing import Any

import gast
import numba
import numpy as np

from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import is_view, raises_on_values
from ast_xform.core import intrinsics, special
from ast_xform.core.form import (
    COPY,
    Block,
    Op,
    Program,
    Stmt,
    Var,
    assigns,
    make_op,
    ops,
    typed,
    variables,
    walk,
)
from ast_xform.core.indexing import items_of, parts_of
from ast_xform.core.types import NotStaticError, Opaque, as_axes, is_number, numeric
from ast_xform.emit.python import Writer
from ast_xform.exporting import support
from ast_xform.exporting.bundle import njit
from ast_xform.exporting.loops import Loops, has_scalar_form
from ast_xform.exporting.specialised import Export
from ast_xform.exporting.tidying import tidy
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.native.classes import by_class
from ast_xform.native.formulas import formula_of
from ast_xform.native.lowering.scalars import bits
from ast_xform.native.preparing.primitives import prepared
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.passes.describing import describe
from ast_xform.passes.redundancy import ShareResults
from ast_xform.runtime.arithmetic import cast, chain, extent
from ast_xform.specialise.rewrites.classes import with_tagged_outputs

_PLAIN = (np.empty, np.zeros, np.ones, np.arange, op.setitem, extent)
_WIDE = (np.dtype(np.float64), np.dtype(np.int64))
_STAND_INS = {
    chain: support.scaled,
    np.round: np.rint,
    np.around: np.rint,
    special.erf: math.erf,
    special.erfc: math.erfc,
    special.log_gamma: math.lgamma,
    op.index: int,
    op.abs: abs,
    op.truth: bool,
    **{getattr(math, title): getattr(np, title) for title in ("cbrt", "exp2", "fmod", "log2")},
}
_ROUNDINGS = (np.floor, np.ceil, np.trunc, np.rint, np.round, np.around)
_TO_INTEGER = (int, op.index, round, math.floor, math.ceil, math.trunc)
_CONVERTING = (bool, op.truth, op.not_, op.truediv, float, cast, *_TO_INTEGER)
_SHIFTS = (op.lshift, op.rshift, np.left_shift, np.right_shift)
_WORD, _STEP = 62, 2**12  # bits of a bounded integer; a constant that can be added to it unchecked


def kernel_of(made: Export) -> tuple[Block, Block]:
    """The definitions, and the statements that return the kernel's result if there is one."""
    s = made.s
    if any(isinstance(var.type, Opaque) for var in variables(made.program.outputs)):
        raise NotStaticError("text is returned")
    program = Loops(s, prepared(s, made.program)).result()
    program = with_tagged_outputs(s, DropDeadCode.run(ShareResults.run(program)))
    inputs = sorted(program.inputs(), key=hash)
    title, names = made.names.fresh(f"{made.name}_kernel"), Names(made.fixed.values())
    _name_by_type(program, made.fixed)
    writer = _KernelWriter(program, {var: made.fixed[var] for var in inputs}, names, made.names)
    outputs = [var for var in dict.fromkeys(variables(program.outputs)) if var not in inputs]
    parameters = [made.fixed[var] for var in inputs]
    (kernel,) = quote(
        "@njit(boundscheck=True)\ndef kernel(parameters):\n tapes\n work\n return results",
        njit=njit(),
        kernel=title,
        parameters=parameters,
        tapes=[s for tape in writer.tapes.values() for s in quote("tape = []", tape=tape)],
        work=writer.body,
        results=_one_or_many([writer.operand(var) for var in outputs]),
    )

    taken = Names([*made.parameters, *made.fixed.values(), title, made.name])
    results = {var: taken.fresh(var.label or "result") for var in outputs}

    def spelled(output: Any) -> Any:
        if isinstance(output, tuple):
            return by_class(output, spelled)
        if not isinstance(output, Var):
            return constant(output)
        value = name(results.get(output) or made.fixed[output])
        is_ready = output.is_array or output.type.python or output not in results
        return value if is_ready else _converted(value, output.type.dtype)

    values = dict(zip(made.program.outputs, map(spelled, program.outputs), strict=True))
    backups = {made.fixed[v]: taken.fresh(f"old_{made.fixed[v]}") for v in made.written}
    operands = [
        _call(support.bounded, name(made.fixed[v])) if _is_integer(v) else name(made.fixed[v])
        for v in inputs
    ]
    call = [s for a, old in backups.items() for s in quote("old = a.copy()", old=old, a=a)]
    restores = [s for a, old in backups.items() for s in quote("a[...] = old", old=old, a=a)]
    restores = restores or [gast.Pass()]
    restores[0].comment = "The code below gives Python's own result, or its exception."
    call += quote(
        f"""
        try:
            {"results = " * bool(results)}kernel(operands)
            finish
        except errors:
            restores
        """,
        results=_one_or_many([name(result) for result in results.values()]),
        kernel=title,
        operands=operands,
        finish=made.returned(values.__getitem__),
        errors=(ArithmeticError, IndexError, ValueError),
        restores=restores,
    )
    tidy(kernel)
    return [*writer.call_outs, kernel], call


def _one_or_many(nodes: list[Any]) -> Any:
    return nodes[0] if len(nodes) == 1 else gast.Tuple(nodes, gast.Load())


def _call(fn: Any, *args: Any) -> Any:
    return gast.Call(constant(fn), list(args), [])


def _less_one(node: Any) -> Any:
    match node:
        case gast.Constant(value=n):
            return constant(n - 1)
        case gast.BinOp(op=gast.Sub(), right=gast.Constant(value=n)):
            return gast.BinOp(node.left, node.op, constant(n + 1))
        case gast.BinOp(op=gast.Add(), right=gast.Constant(value=1)):
            return node.left
    return gast.BinOp(node, gast.Sub(), constant(1))


def _converted(node: Any, dtype: np.dtype[Any]) -> Any:
    return quote_expr(
        "np.kind(x)".replace("kind", dtype.name.replace("bool", "bool_")), np=np, x=node
    )


def _is_integer(var: Var) -> bool:
    """Whether it may be a Python integer, which never wraps."""
    return not var.is_array and var.type.dtype.kind == "i" and var.type.python is not False


def _kind(type_: Any) -> Any:
    return type_ if isinstance(type_, Opaque) else (type(type_), type_.dtype, len(type_.shape))


def _name_by_type(program: Program, fixed: Mapping[Var, str]) -> None:
    """Let only variables of one type share a name, since Numba gives a name one type."""
    names, chosen = Names(fixed.values()), {(n, _kind(var.type)): n for var, n in fixed.items()}
    for loop, outer in DefUse(program).loops.items():
        if isinstance(loop, gast.For) and not loop.target.var.label:
            loop.target.var.hint = "ijklmn"[len(outer) % 6]
    describe(program)
    for var in dict.fromkeys(var for stmt in walk(program.body) for var in assigns(stmt)):
        if not isinstance(var.type, Opaque) and (
            var.type.dtype.kind == "c" or var.type.dtype.char in "eg"
        ):
            raise NotStaticError(f"{var.type.dtype} has no native form")
        key = var.label or var.hint or "value", _kind(var.type)
        if isinstance(var.type, Opaque):  # the tape, which is written as other lists
            key = "_", None
        var.hint = chosen[key] = chosen.get(key) or names.fresh(key[0])
        var.label = var.label and var.hint


class _KernelWriter(Writer):
    """`outer` gives the names of the module's own functions."""

    def __init__(
        self, program: Program, fixed: Mapping[Var, str], names: Names, outer: Names
    ) -> None:
        self.flow = DefUse(program)
        self.fresh, self.outer = names.fresh, outer
        self.tapes: dict[Any, str] = {}  # a list holds one type, so there are several
        self.popped = {
            o.args[2]: o.target.type for o in ops(program.body) if o.fn is intrinsics.pop
        }
        self.call_outs: Block = []
        super().__init__(program, fixed, names)

    def operand(self, value: Any, user: Stmt | None = None) -> Any:
        if type(value) is int and value.bit_length() > _WORD:
            raise NotStaticError("an integer does not fit in 64 bits")
        if isinstance(value, (np.float64, np.int64)):
            return constant(value.item())
        if isinstance(value, np.bool_):
            return constant(bool(value))
        return super().operand(value, user)

    def _as(self, value: Any, dtype: np.dtype[Any], user: Stmt) -> Any:
        if is_number(value) and dtype in _WIDE:
            return self.operand(dtype.type(value))
        node = self.operand(value, user)
        return node if numeric(typed(value)).dtype == dtype else _converted(node, dtype)

    def _tape(self, site: Any) -> str:
        type_ = self.popped[site]
        key = _kind(type_) if not getattr(type_, "shape", None) else site
        if key not in self.tapes:
            self.tapes[key] = self.fresh("tape")
        return self.tapes[key]

    def statement(self, stmt: Stmt) -> Stmt | None:
        source = stmt.op
        if source and source.fn is intrinsics.new_tape:
            return None
        if source and source.fn is intrinsics.throw:
            return gast.Raise(constant(ValueError), None)
        if source and source.fn is intrinsics.push:
            if (type_ := self.popped.get(source.args[2])) is None:
                return None
            value = self._as(source.args[1], type_.dtype, stmt)
            return quote("tape.append(x)", tape=self._tape(source.args[2]), x=value)[0]
        node = super().statement(stmt)
        if node and isinstance(stmt, gast.For) and stmt.span.backwards:
            node.iter = self._backwards(stmt)
        return node

    def _backwards(self, loop: Stmt) -> Any:
        start, stop, step = (self.operand(bound, loop) for bound in loop.span[:3])
        template = "range(a + (len(range(a, b, c)) - 1) * c, a - c, -c)"
        if loop.span.step == 1:
            return _call(range, _less_one(stop), _less_one(start), constant(-1))
        return quote_expr(template, range=range, len=len, a=start, b=stop, c=step)

    def _place(self, stmt: Stmt) -> Any:
        """With the ellipsis written out."""
        array, index = stmt.op.args[:2]
        parts = parts_of(typed(index), len(array.type.shape))
        items = [part.item(items_of(index)) for part in parts]
        while items[1:] and items[-1] == slice(None):
            items.pop()
        place = self._index(tuple(items), stmt)
        return gast.Subscript(self.operand(array, stmt), place, gast.Load())

    def _application(self, stmt: Stmt) -> Any:
        source: Op = stmt.op
        fn = source.fn
        if fn is intrinsics.pop:
            return quote_expr("tape.pop()", tape=self._tape(source.args[2]))
        if source.record is COPY and not isinstance(source.target.type, Opaque):
            return self._as(source.args[0], source.target.type.dtype, stmt)
        if fn in _PLAIN or source.record is COPY:
            return super()._application(stmt)
        if fn in (np.transpose, np.reshape):
            return self._view(stmt)
        if source.record.elementwise and has_scalar_form(fn):
            return self._arithmetic(stmt)
        if is_view(source) or not source.targets:
            raise NotStaticError(f"{source.record.name} has no native form", stmt.origin)
        return self._call_out(stmt)

    def _view(self, stmt: Stmt) -> Any:
        source, array = stmt.op, stmt.op.args[0]
        node = self.operand(array, stmt)
        if not (isinstance(array, Var) and array.is_array):
            raise NotStaticError("a number is reshaped", stmt.origin)
        if source.fn is np.transpose:
            if source.keywords["axes"] is None:
                return quote_expr("a.T", a=node)
            axes = as_axes(source.keywords["axes"], len(array.type.shape))
            return quote_expr("a.transpose(axes)", a=node, axes=axes)
        shape = source.args[1] if isinstance(source.args[1], (tuple, list)) else [source.args[1]]
        extents = [self._as(extent, np.dtype(np.int64), stmt) for extent in shape]
        parts = {"a": node, "shape": gast.Tuple(extents, gast.Load())}
        return quote_expr("ordered(a).reshape(shape)", ordered=np.ascontiguousarray, **parts)

    def _arithmetic(self, stmt: Stmt) -> Any:
        """Numba widens narrow types, so their conversions are written out."""
        source: Op = stmt.op
        fn, dtype, formula = source.fn, source.target.type.dtype, formula_of(source)
        if fn in _SHIFTS and not (type(source.args[1]) is int and 0 <= source.args[1] < _WORD):
            raise NotStaticError("a shift has a variable count", stmt.origin)
        args, wide = [], {numeric(typed(x)).dtype for x in formula.operands}.intersection(_WIDE)
        for k, arg in enumerate(source.args[:1] if fn is cast else source.args):
            own, wanted = numeric(typed(arg)).dtype, formula.dtypes[min(k, len(formula.dtypes) - 1)]
            if isinstance(arg, Var) and _is_integer(arg) and wanted.kind in "iu" and wanted != own:
                raise NotStaticError(f"an integer may not fit in {wanted}", stmt.origin)
            converts = fn in _CONVERTING and (wanted in _WIDE or wanted.kind == "b")
            is_exact = own in _WIDE and (own == wanted or wanted in wide or converts)
            args.append(self.operand(arg, stmt) if is_exact else self._as(arg, wanted, stmt))
        first = numeric(typed(source.args[0])).dtype
        if fn is cast or fn is np.copy or (fn in _ROUNDINGS and dtype.kind != "f"):
            return _converted(args[0], dtype) if first != dtype and first in _WIDE else args[0]
        if fn in (bool, op.truth) and first.kind == "b":
            return args[0]
        node = self._checked(stmt, args)
        is_logical = dtype.kind == "b" and fn not in (op.add, op.mul)
        return node if dtype in _WIDE or is_logical else _converted(node, dtype)

    def _checked(self, stmt: Stmt, args: list[Any]) -> Any:
        source: Op = stmt.op
        fn, target = source.fn, source.target
        is_whole, is_checked = target.type.dtype.kind in "iu", not source.is_unchecked
        if is_whole and fn in (op.pow, np.power) and is_checked:
            return _call(support.power, *args)
        if _is_integer(target) and is_checked and bits(self.flow, target) > _WORD:
            if fn is op.mul:
                return _call(support.times, *args)
            if fn is op.lshift:
                return _call(support.times, args[0], constant(1 << source.args[1]))
            is_step = any(type(arg) is int and abs(arg) <= _STEP for arg in source.args)
            if fn in (op.add, op.sub) and not is_step:
                return _call(support.bounded, self._spelt(source, args))
            if fn in _TO_INTEGER and not _is_integer(source.args[0]):
                is_flag = source.args[0].type.dtype.kind == "b"
                return self._spelt(source, args if is_flag else [_call(support.bounded, *args)])
        node = self._spelt(source, args)
        is_division = fn in (op.truediv, op.floordiv, op.mod)  # Numba raises for those itself
        may_fail = raises_on_values(source) and not (is_whole or is_division)
        return _call(support.finite, node) if may_fail else node

    def _spelt(self, source: Op, args: list[Any]) -> Any:
        fn = source.fn
        if fn in (intrinsics.larger, intrinsics.smaller) and source.target.type.dtype.kind == "f":
            return _call(getattr(support, fn.__name__), *args)  # Numba's treat NaN otherwise
        if fn in (intrinsics.select, np.where):
            return gast.IfExp(*args)
        return _call(_STAND_INS[fn], *args) if fn in _STAND_INS else self.call_of(source, args, {})

    def _call_out(self, stmt: Stmt) -> Any:
        """A call of a function in which Numba hands the operation to Python."""
        source: Op = stmt.op
        title = self.fresh(self.outer.fresh(f"call_{source.record.name}"))
        if any(isinstance(var.type, Opaque) for var in (*source.reads, *source.targets)):
            raise NotStaticError(f"{source.record.name} has no native form", stmt.origin)
        names, inputs = Names(), list(dict.fromkeys(source.reads))
        own = {var: names.fresh(var.label or var.hint or "a") for var in inputs}
        outer, self.names = self.names, own
        value = Writer._application(self, make_op(source, None))
        self.names = outer
        types = [_numba_type(var) for var in source.targets]
        (function,) = quote(
            "@wrap(returns)\ndef f(parameters): return x",
            wrap=in_python,
            returns=quote_expr(
                "numba.types.Tuple(types)", numba=numba, types=gast.List(types, gast.Load())
            )
            if source.unpacks
            else types[0],
            f=title,
            parameters=[*own.values()],
            x=_call(tuple, value) if source.unpacks else value,
        )
        self.call_outs.append(function)
        return gast.Call(name(title), [self.operand(var, stmt) for var in inputs], [])


def _numba_type(var: Var) -> Any:
    axes = f"[{', '.join(':' * len(var.type.shape))}]" if var.type.shape else ""
    return quote_expr(f"numba.{var.type.dtype.name.replace('bool', 'boolean')}{axes}", numba=numba)


def in_python(returns: Any) -> Any:
    """Let a kernel call a function that Numba cannot compile, and whose result has that type."""

    def wrap(function: Any) -> Any:
        @numba.njit
        def call(*args: Any) -> Any:
            with numba.objmode(result=returns):
                result = function(*args)
            return result

        return call

    return wrap
