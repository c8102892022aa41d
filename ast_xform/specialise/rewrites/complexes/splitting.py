"""Splitting each complex value into two real ones.

Whole values remain only at the edges: `component` takes apart the inputs and the results of library
calls, and `paired` makes the outputs and the operands of those calls.
"""

from __future__ import annotations

import functools
import operator as op
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_view
from ast_xform.analysis.memory import Memory
from ast_xform.core.form import (
    COPY,
    Op,
    Program,
    Var,
    next_serial,
    substitute,
    typed,
    variables,
)
from ast_xform.core.intrinsics import pop, push, select, text, throw
from ast_xform.core.pairs import has_complex, is_complex, part_dtype
from ast_xform.core.types import Array, NotStaticError, Scalar, is_number, numeric, same_shape
from ast_xform.runtime.arithmetic import add_at, cast, extent, stop_gradient
from ast_xform.runtime.pairs import classed, component, paired
from ast_xform.specialise import calls
from ast_xform.specialise.rewrites.complexes import formulas
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Compound

_BLANKS = (np.empty, np.zeros, np.ones, np.empty_like, np.zeros_like, np.ones_like)
_ZEROS = {np.ones: np.zeros, np.ones_like: np.zeros_like}
_PARTWISE = (op.getitem, np.sum, np.copy, stop_gradient)
_BY_LOOP_FORM = (np.prod, np.cumprod, np.nonzero, np.linspace, np.linalg.norm)
# Their formulas keep Python's floats as they are, so each part has the class of the whole.
_PLAIN = (op.add, op.sub, op.mul, op.neg, op.pos, op.eq, op.ne, bool)


@dataclass(frozen=True, eq=False)
class Pair(Compound):
    real: Any
    imag: Any


def _item(operand: Any) -> Any:
    return operand[()] if isinstance(operand, np.ndarray) and operand.ndim == 0 else operand


class SplitComplex(Rerun):
    """`w = z * z` becomes `w_real = z_real * z_real - z_imag * z_imag`, and so on."""

    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.memory = Memory(program)
        self.wholes: dict[Any, Var] = {}  # by real part, of the values that are never written
        self.expanded = False  # whether a loop form has brought in more complex operations

    def start(self) -> None:
        for var in sorted(filter(is_complex, self.inputs), key=hash):
            self.assign(var, self._apart(var, var))

    def finish(self) -> tuple[Any, ...]:
        memory, outputs = self.memory, list(dict.fromkeys(variables(self.program.outputs)))
        computed = [var for var in outputs if var not in self.inputs]
        for var in filter(is_complex, computed):
            others = self.inputs.union(*[memory.roots(x) for x in computed if x is not var])
            if memory.roots(var) & others:
                raise NotStaticError("a complex result may share memory with another array")
        found = {var: self.whole(var) if var in computed else var for var in outputs}
        return tuple(substitute(self.program.outputs, found.__getitem__))

    # Whole values and their parts

    def _apart(self, whole: Any, old: Var) -> Pair:
        s = self.s
        if is_number(whole):
            return Pair(whole.real, whole.imag)
        parts = [s.emit(component, whole, k) for k in (0, 1)]
        if not self.memory.is_written(old):
            self.wholes[parts[0]] = whole
        elif old not in self.inputs:
            parts = [s.emit(np.copy, part) for part in parts]
        return Pair(*parts)

    def whole(self, var: Var) -> Any:
        value = self.value(var)
        if not isinstance(value, Pair):
            return value
        whole = self.wholes.get(value.real) if isinstance(value.real, Var) else None
        made = self.s.definitions.get(value.imag) if isinstance(value.imag, Var) else None
        is_intact = whole and made and made.fn is component and made.args[0] is whole
        return whole if is_intact else self.s.emit(paired, value.real, value.imag)

    def assign(self, var: Var, value: Any) -> None:
        if is_complex(var) and not isinstance(value, Pair):
            value = self._apart(value, var)
        for name, part in vars(value).items() if isinstance(value, Pair) else ():
            if isinstance(part, Var) and var.label:
                part.label = part.label or f"{var.label}_{name}"
        super().assign(var, value)

    def part(self, operand: Any, k: int) -> Any:
        """A part of an operand of the old program. That of a real one is itself, or zero."""
        if isinstance(operand, (list, tuple)):
            return type(operand)([self.part(item, k) for item in operand])
        value = self.value(operand) if isinstance(operand, Var) else operand
        if is_complex(operand):
            value = value if isinstance(value, Pair) else self._apart(value, operand)
            return value.imag if k else value.real
        return self._zero_like(value) if k else value

    def _zero_like(self, value: Any) -> Any:
        type_ = numeric(typed(value))
        if isinstance(type_, Array):
            return self.s.emit(np.zeros_like, value)
        if type_.python is None:
            return self.s.emit(classed, 0.0, self.s.call(op.mul, value, 1.0))
        return 0.0 if type_.python else type_.dtype.type(0)

    def _rest(self, source: Op, start: int) -> tuple[Any, dict[str, Any]]:
        found: tuple[Any, dict[str, Any]] = substitute(
            (source.args[start:], dict(source.keywords)), self.whole
        )
        return found

    def _on_part(self, source: Op, k: int) -> Any:
        """The operation, on one part of its first operand."""
        rest, keywords = self._rest(source, 1)
        operands = (self.part(source.args[0], k), *rest)
        return calls.typed_call(self.s, source.record, operands, keywords)

    def _each(self, action: Any) -> Pair:
        return Pair(action(0), action(1))

    # Operations

    def operation(self, source: Op) -> Any:
        if source.fn is pop:
            return self._popped(source)
        if not has_complex(source):
            return super().operation(source)
        s, fn, first = self.s, source.fn, source.args[0]
        if source.record is COPY:
            return self._each(functools.partial(self.part, first))
        if fn is extent:
            return s.extent(self.part(first, 0), source.args[1])
        if fn in (np.real, np.imag, component):
            return self.part(first, source.args[1] if fn is component else fn is np.imag)
        if fn is paired:
            return self._fitted(source, next_serial(), *[self.part(x, 0) for x in source.args])
        if fn in (op.setitem, add_at, push):
            return self._store(source)
        if fn in (text, throw):  # a kernel gives up before it would make the text
            return super().operation(replace(source, args=(first,)))
        if fn in (cast, np.array, *_BLANKS):
            return self._made(source)
        if fn in (select, np.where):
            test = self.part(first, 0) if not is_complex(first) else self._nonzero(first)
            start, (_, a, b) = next_serial(), source.args
            parts = [s.emit(fn, test, self.part(a, k), self.part(b, k)) for k in (0, 1)]
            return self._fitted(source, start, *parts)
        if fn in formulas.FORMULAS:
            return self._elementwise(source)
        return self._other(source)

    def _other(self, source: Op) -> Any:
        record, fn = source.record, source.fn
        is_built_in = record.view or record.loops or fn in (np.matmul, op.matmul)
        is_linear = is_built_in and is_complex(source.targets) and not record.elementwise
        if is_linear and set(record.transposes) == {0, 1}:
            return self._bilinear(source)
        if fn in _PARTWISE or (is_linear and set(record.transposes) == {0}):
            return self._each(functools.partial(self._on_part, source))
        if fn in _BY_LOOP_FORM:
            self.expanded, new = True, source.with_operands(self.whole)
            return calls.expanded(self.s, record, new.args, new.keywords)
        if is_view(source) or record.writes:
            raise NotStaticError(f"{record.name} has no native form for complex values")
        return super().operation(source)

    def _popped(self, source: Op) -> Any:
        (tape, type_, site), s = source.args, self.s
        if not is_complex(source.target):
            return super().operation(source)
        part = replace(self._translated(type_), dtype=part_dtype(type_.dtype))
        part = replace(part, contiguous=False) if isinstance(part, Array) else part
        imag, real = (s.emit(pop, self.whole(tape), part, (site, k)) for k in (1, 0))
        return Pair(real, imag)

    def _store(self, source: Op) -> None:
        holder, middle, last = source.args
        for k in (0, 1) if source.fn is push else ():
            self.s.emit(push, self.whole(holder), self.part(middle, k), (last, k))
        if source.fn is not push:
            index, parts = substitute(middle, self.whole), [self.part(last, k) for k in (0, 1)]
            if isinstance(last, Var) and self.memory.roots(last) & self.memory.roots(holder):
                parts = parts if is_complex(last) else [self.s.emit(np.copy, x) for x in parts]
            for k in (0, 1):
                self.s.emit(source.fn, self.part(holder, k), index, parts[k])

    def _nonzero(self, operand: Any) -> Any:
        return self.s.call(formulas.is_nonzero, (self.part(operand, 0), self.part(operand, 1)))

    def _made(self, source: Op) -> Any:
        """A new array, or a conversion."""
        s, fn, first, type_ = self.s, source.fn, source.args[0], source.target.type
        dtype, is_whole = part_dtype(type_.dtype).type, is_complex(source.target)
        if fn in _BLANKS:
            takes_shape = not fn.__name__.endswith("_like")
            model = substitute(first, self.whole) if takes_shape else self.part(first, 0)
            real = s.emit(fn, model, dtype)
            return Pair(real, s.emit(_ZEROS.get(fn, fn), model, dtype)) if is_whole else real
        if is_whole:
            return self._each(lambda k: s.emit(fn, self.part(first, k), dtype))
        if fn is cast and dtype is np.bool_:
            return s.emit(cast, self._nonzero(first), dtype)
        raise NotStaticError("an imaginary part is discarded, of which NumPy warns")

    def _bilinear(self, source: Op) -> Pair:
        s, (a, b), (rest, keywords) = self.s, source.args[:2], self._rest(source, 2)
        dtype = part_dtype(source.target.type.dtype)

        def product(i: int, j: int) -> Any:
            factors = [self._as(x, dtype) for x in (self.part(a, i), self.part(b, j))]
            return calls.typed_call(s, source.record, (*factors, *rest), keywords)

        if not (is_complex(a) and is_complex(b)):
            return Pair(product(0, 0), product(1, 0) if is_complex(a) else product(0, 1))
        real = s.emit(op.sub, product(0, 0), product(1, 1))
        return Pair(real, s.emit(op.add, product(0, 1), product(1, 0)))

    # Elementwise functions

    def _as(self, value: Any, dtype: np.dtype[Any]) -> Any:
        is_ready = isinstance(value, Var) and value.is_array and value.type.dtype == dtype
        return value if is_ready else self.s.call(cast, value, dtype.type)

    def _elementwise(self, source: Op) -> Any:
        s, fn, target, start = self.s, source.fn, source.target, next_serial()
        pairs = [[s.call(_item, self.part(x, k)) for k in (0, 1)] for x in source.args]
        python = getattr(target.type, "python", False)
        if fn in _PLAIN and python is not False:
            if len(pairs) == 2 and is_complex(source.args[0]) and not is_complex(source.args[1]):
                pairs[1] = [s.call(float, x) if _is_float(x) else x for x in pairs[1]]
            found = s.call(formulas.FORMULAS[fn], *map(tuple, pairs))
            return self._fitted(source, start, *found) if isinstance(found, tuple) else found
        dtype = part_dtype(s.call(np.result_type, *source.args))
        operands = [tuple([self._as(part, dtype) for part in pair]) for pair in pairs]
        found = self._formula(source, operands, pairs[-1][0])
        parts = list(found) if isinstance(found, tuple) else [found]
        if python is not False and not source.is_unchecked:
            self._check(source, operands, parts)
        if python is None:
            model = functools.reduce(functools.partial(s.call, op.mul), [p[0] for p in pairs], 1.0)
            parts = [s.emit(classed, part, model) for part in parts]
        found = self._fitted(source, start, *parts)
        return found if is_complex(target) else found.real

    def _formula(self, source: Op, operands: list[Any], exponent: Any) -> Any:
        s, fn, last = self.s, source.fn, source.args[-1]
        if fn is op.truediv and getattr(source.target.type, "python", False):
            return s.call(formulas.divide_as_python, *operands)
        if fn in (op.pow, np.power) and not is_complex(last):
            is_small = is_number(exponent) and abs(exponent) < formulas.LARGEST_WHOLE_POWER
            if is_small and exponent == int(exponent):
                return s.call(formulas.constant_power, operands[0], int(exponent))
            if is_small and exponent == 0.5 and source.target.is_array:
                return s.call(formulas.sqrt, operands[0])
            if numeric(typed(exponent)).dtype.kind in "iu":
                return s.call(formulas.whole_power, operands[0], exponent)
        return s.call(formulas.FORMULAS[fn], *operands)

    def _check(self, source: Op, operands: list[Any], parts: list[Any]) -> None:
        """Give up wherever Python's complex numbers may raise."""
        s = self.s
        if source.fn is op.truediv:
            holds = s.call(formulas.is_nonzero, operands[1])
        elif source.fn is op.pow and len(parts) == 2:
            holds = s.call(formulas.isfinite, tuple(parts))
        elif source.fn in (abs, op.abs):
            holds = s.call(op.ne, parts[0], np.inf)
        else:
            return
        s.branch(holds, lambda: None, lambda: s.fail(ArithmeticError))

    def _fitted(self, source: Op, start: int, *parts: Any) -> Pair:
        """Parts of the target's class and dtype, each in new memory."""
        s, type_ = self.s, source.target.type
        dtype, found = part_dtype(type_.dtype), []
        for part in parts:
            own = numeric(typed(part))
            if isinstance(type_, Scalar) and type_.python is not False:
                is_float = dtype.kind == "f" and (type_.python or own.dtype.kind != "f")
                found.append(s.call(float, part) if is_float else part)
            elif isinstance(type_, Scalar):
                found.append(s.call(cast, s.call(_item, part), dtype.type))
            else:
                made = s.definitions.get(part) if isinstance(own, Array) else None
                is_new = made and part.serial > start and not is_view(made) and part not in found
                fits = is_new and own.dtype == dtype
                found.append(part if fits else s.emit(np.array, part, dtype.type))
        if isinstance(type_, Array) and not same_shape(*[found[k].type.shape for k in (0, -1)]):
            found = list(s.call(_alike, *found))
        return Pair(found[0], found[-1])


def _alike(real: Any, imag: Any) -> Any:
    """Both in the shape that they broadcast to, of which their types then know."""
    shape = np.shape(real + imag)
    return np.copy(np.broadcast_to(real, shape)), np.copy(np.broadcast_to(imag, shape))


def _is_float(value: Any) -> bool:
    """Python's complex numbers take NumPy's float64 for the float that it is."""
    return bool(numeric(typed(value)).dtype == np.float64)


def without_complex(s: Specialiser, program: Program) -> Program:
    splitting = SplitComplex(s, program)
    program = splitting.result()
    return without_complex(s, program) if splitting.expanded else program
