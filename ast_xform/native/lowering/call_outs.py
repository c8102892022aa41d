"""Primitives that a kernel runs through Python: those that NumPy and SciPy do best, or alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ast_xform.analysis.effects import is_pure
from ast_xform.core.form import Op, Var, typed
from ast_xform.core.pairs import has_complex, is_complex, part_dtype
from ast_xform.core.types import NotStaticError, Opaque
from ast_xform.native import machine
from ast_xform.native.code import dtype_name
from ast_xform.native.formulas import is_known
from ast_xform.native.loader.callers import Caller
from ast_xform.native.lowering.operations import RULES
from ast_xform.native.nests.arrays import Source, View
from ast_xform.runtime.arithmetic import extent
from ast_xform.runtime.pairs import paired

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering


def prefers_library(source: Op) -> bool:
    """Whether the function itself is faster than its loop form, on operands of these types."""
    rule = source.record.outruns_loops
    return bool(rule and rule(*typed(source.args), **typed(dict(source.keywords))))


def is_call_out(source: Op) -> bool:
    """Running it twice must be harmless, and its operands and results must be numbers."""
    is_numeric = not any(isinstance(v.type, Opaque) for v in (*source.reads, *source.targets))
    is_new = bool(source.targets) and not source.record.view
    is_native = source.fn in RULES or is_known(source.fn)
    is_native = source.fn in (extent, paired) if has_complex(source) else is_native
    return not is_native and is_numeric and is_new and is_pure(source)


def _operand(low: Lowering, var: Var) -> str:
    if not (var.is_array or is_complex(var)):
        return low.scalar(var, var.type.dtype)
    view = low.view(var)
    parts = [view.pointer(low.code), *view.shape, *view.layout(low.code)[1]]
    return f"({', '.join(map(str, parts))},)"


def _result(low: Lowering, position: int, target: Var) -> Any:
    code, type_ = low.code, target.type
    parts, dtype = (2,) * is_complex(target), part_dtype(type_.dtype)
    array = code.assign(f"held({position}, {len(type_.shape + parts)}, {dtype_name(dtype)})")
    if not (target.is_array or parts):
        return code.assign(f"address({array})[0]", target.label)
    found = [code.assign(f"{array}.shape[{k}]", "n") for k in range(len(type_.shape))]
    shape = tuple(map(code.require_equal, low.as_typed(found, type_.shape), found)) + parts
    made = Source(low.buffer(target), shape, dtype)
    low.allocator.allocate(made)
    code.line(f"copy_elements({made.buffer.pointer}, address({array}), {code.product(shape)})")
    return View.of(made)


def call_out(low: Lowering, source: Op) -> None:
    """Make the call, and bind its targets."""
    code, inputs, first = low.code, list(dict.fromkeys(source.reads)), source.target
    if source.record.elementwise and not (low.facts.matters(source) or has_complex(source)):
        shape = low.common_shape([low.view(var) for var in inputs if var.is_array])
        for var in inputs:
            low.converted(var, var.type.dtype, shape)
        blank = low.converted(0, first.type.dtype, shape)
        low.bind(first, blank if first.is_array else low.unwanted(first))
        return
    in_loop = low.facts.flow.loops[low.facts.flow.defs[first][0]]
    if low.is_strict and in_loop and source.record.elementwise and not first.is_array:
        raise NotStaticError(f"{source.record.name} has no native form for scalars in a loop")
    for var in inputs:
        if var.is_array:
            low.schedule.store(low.view(var))
    low.flush()
    callee = code.define(source.record.name, machine.Callee(Caller(source, inputs)))
    operands = ", ".join([callee, *(_operand(low, var) for var in inputs)])
    code.line(f"if not call_out({operands}): return None")
    for position, target in enumerate(source.targets):
        low.bind(target, _result(low, position, target))
