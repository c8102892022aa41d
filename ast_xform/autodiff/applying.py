"""One call of a derivative: its independent variables, its seeds and its results."""

from __future__ import annotations

import operator as op
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ast_xform.analysis.effects import reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.forward import pushforward
from ast_xform.autodiff.pullback import pullback
from ast_xform.autodiff.shifts import with_constant_shifts
from ast_xform.autodiff.structures import (
    derivative_like,
    is_numeric,
    map_numbers,
    numbers,
    settled,
    skeleton,
    with_numbers,
)
from ast_xform.core.form import (
    Block,
    Program,
    Stmt,
    Var,
    make_call,
    make_copy,
    make_op,
    ops,
    typed,
)
from ast_xform.core.pairs import is_complex
from ast_xform.core.types import FaultyCallError, NotStaticError, Scalar, numeric, with_symbols
from ast_xform.core.wrt import resolve_wrt
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import function_origin
from ast_xform.passes.base import Pass
from ast_xform.passes.describing import describe
from ast_xform.runtime.arithmetic import cast
from ast_xform.specialise.rewrites.simplify import simplified, vectorised
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Derived, leaves, mapped


@dataclass(frozen=True)
class Backward:
    """The backward sweep of a split derivative: `program` takes the tape and the seeds."""

    program: Program
    tape: Var
    seeds: list[Var]
    gradient: Any
    has_aux: bool


class Call:
    """`args` are the function's own, without seeds."""

    def __init__(
        self, s: Specialiser, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.s, self.request, self.fn = s, derived.request, derived.fn
        self.origin = function_origin(derived.model())
        try:
            found = resolve_wrt(derived.model(), self.request.wrt, args, kwargs)
        except UnsupportedError as error:
            raise FaultyCallError(error.cause) from error
        self.args, self.kwargs, places = found
        if len(self.args) + len(self.kwargs) > len(args) + len(kwargs):
            raise NotStaticError("a wrt argument is left to its default")
        self.sources: dict[Var, Any] = {}  # what each independent variable is a copy of
        self.value: Any = None
        self.aux: Any = None
        self.converted: set[Var] = set()  # the sources that were made from integers
        self.primals = [self._substitute(place) for place in places]

    def _independent(self, leaf: Any) -> Var:
        s, label, hint = self.s, getattr(leaf, "label", None), getattr(leaf, "hint", None)
        if (type_ := numeric(typed(leaf))).dtype.kind in "iu":
            is_python = getattr(type_, "python", False)
            leaf = s.call(float, leaf) if is_python else s.call(cast, leaf, np.float64)
            self.converted |= {leaf} if isinstance(leaf, Var) else set()
        var = Var(numeric(typed(leaf)), label)
        self.sources[var], var.hint = leaf, hint
        return var

    def _substitute(self, place: int | str) -> Any:
        holder: Any = self.args if isinstance(place, int) else self.kwargs
        if not numbers(given := settled(self.s, holder[place])):
            raise FaultyCallError("a wrt argument holds no numbers")
        holder[place] = map_numbers(given, self._independent)
        return holder[place]

    def _seeds(self, given: Any, like: Any, what: str) -> list[Any]:
        """The numbers of a tangent or a cotangent, checked against what it belongs to."""
        s, given = self.s, settled(self.s, given)
        cause = f"the {what} does not have the structure and the shapes of its value"
        if skeleton(given) != skeleton(like):
            raise FaultyCallError(cause)
        origin = s.origin or self.origin

        def refuse() -> None:
            s.fail(UnsupportedError, cause, origin)

        for seed, value in zip(numbers(given), numbers(like), strict=True):
            for own, wanted in zip(s.shape(seed), s.shape(value), strict=True):
                if (differs := s.call(op.ne, own, wanted)) is True:
                    raise FaultyCallError(cause)
                s.branch(differs, refuse, lambda: None)
        return numbers(given)

    def _enter(self, program: Program) -> None:
        """Make the independent variables, copying the arrays that the function writes."""
        s, written = self.s, Memory(program).written_inputs()
        read = {var for use in ops(program.body) if not reads_shape_only(use) for var in use.reads}
        used = [self.sources.get(var, var) for var in program.inputs() if var in read]
        arrays = [var for var in used if isinstance(var, Var) and var.is_array]
        if written and not all(var in s.reader.inputs or var in self.converted for var in arrays):
            others = [var for var in arrays if var not in self.converted]
            is_alone = len(others) == 1 and all(var in self.sources for var in written)
            if not is_alone:
                raise NotStaticError("an inner derivative writes to its caller's arrays")
        for var, source in self.sources.items():
            is_copied = var in written and source not in self.converted
            if (is_copied and arrays.count(source) > 1) or any(source is w for w in written):
                raise FaultyCallError("a wrt argument shares written memory with another input")
            s.reader.copied += [source] * is_copied
            copy = make_call(np.copy, (source,), var, s.origin) if is_copied else None
            s.block.append(copy or make_copy(var, source, s.origin))

    def _trace(self, cotangent: Any = None) -> tuple[Program, list[Any]]:
        """The function's program, with `value`'s numbers and then `aux`'s as outputs; and seeds."""
        s, request, before = self.s, self.request, dict(self.s.state)
        with s.nested() as body:
            value = settled(s, s.call(self.fn, *self.args, **self.kwargs))
            if request.has_aux and not (type(value) is tuple and len(value) == 2):
                raise FaultyCallError("has_aux needs a result that is a pair")
            self.value, self.aux = value if request.has_aux else (value, None)
            seeds = (
                self._seeds(cotangent, self.value, "cotangent")
                if request.kind == "pullback"
                else []
            )
        if any(s.state.get(key) is not old for key, old in before.items()):
            raise NotStaticError("an inner derivative changes its caller's variables")
        s.state = before
        extras = [leaf for leaf in leaves(self.aux) if isinstance(leaf, Var)]
        self._check_complex(Program(body, ()))
        program = simplified(s, Program(body, (*numbers(self.value), *extras)))
        is_unseen = not (request.preserve_result or extras or Memory(program).written_inputs())
        program = vectorised(s, with_constant_shifts(program), reorders=is_unseen)
        if s.reader.policy.describes:  # now, so that derivatives take these names too
            describe(program)
        self._enter(program)
        return program, seeds

    def _check_complex(self, program: Program) -> None:
        """Native gradients take complex arguments that are only read. The rest is dispatched."""
        given = list(filter(is_complex, self.sources))
        is_covered = self.s.native and self.request.kind == "grad"
        if given and is_covered:
            is_covered = set(given).isdisjoint(Memory(program).written_inputs())
        if is_complex(numbers(self.value)) or (given and not is_covered):
            raise NotStaticError("a derivative is asked of, or for, a complex value")

    def _splice(self, block: Block) -> None:
        self.s.block += _OwnExtents(block, self.sources).result().body

    def _answer(self, outputs: Sequence[Any], derivative: Any) -> Any:
        remaining = iter(outputs)
        value = with_numbers(self.value, remaining)
        aux = mapped(self.aux, lambda leaf: next(remaining) if isinstance(leaf, Var) else leaf)
        if self.request.preserve_result:
            return (value, aux) if self.request.has_aux else value, derivative
        return (derivative, aux) if self.request.has_aux else derivative

    def _gradient(self, parts: Sequence[Any]) -> Any:
        gradients = derivative_like(tuple(self.primals), parts)
        return gradients if isinstance(self.request.wrt, tuple) else gradients[0]

    def _keeps(self, program: Program) -> list[bool]:
        count = len(numbers(self.value))
        return [self.request.preserve_result or k >= count for k in range(len(program.outputs))]

    def plain(self) -> Any:
        """The function's value, with no derivative."""
        program, _ = self._trace()
        self._splice(program.body)
        return with_numbers(self.value, program.outputs)

    def reverse(self, cotangent: Any = None) -> Any:
        program, seeds = self._trace(cotangent)
        if self.request.kind == "grad":
            type_ = numeric(typed(self.value)) if is_numeric(self.value) else None
            if type_ is None or any(n != 1 for n in type_.shape) or type_.dtype.kind != "f":
                raise FaultyCallError("the result is not a real scalar")
            seeds = [self.s.call(np.ones, type_.shape, type_.dtype) if type_.shape else 1.0]
        sweeps = pullback(self.s, program, list(self.sources), seeds, self._keeps(program))
        self._splice(sweeps.forward + sweeps.backward)
        return self._answer(sweeps.values, self._gradient(sweeps.gradients))

    def split(self) -> tuple[Any, Backward]:
        """The value and the tape, and the sweep that reads them."""
        program, _ = self._trace()
        if not all(map(is_numeric, _plain_leaves(self.value))):
            raise NotStaticError("a result holds more than numbers and arrays")
        types = [numeric(typed(leaf)) for leaf in numbers(self.value)]
        seeds = [Var(with_symbols(_floating(type_), None), "cotangent") for type_ in types]
        sweeps = pullback(
            self.s, program, list(self.sources), seeds, self._keeps(program), split=True
        )
        self._splice(sweeps.forward)
        backward = Program(sweeps.backward, sweeps.gradients)
        gradient = self._gradient(sweeps.gradients)
        return self._answer(sweeps.values, sweeps.tape), Backward(
            backward, sweeps.tape, seeds, gradient, self.request.has_aux
        )

    def forward(self, tangents: Sequence[Any]) -> Any:
        seeds = self._seeds(tuple(tangents), tuple(self.primals), "tangent")
        program, _ = self._trace()
        count = len(program.outputs)
        seeded = dict(zip(self.sources, seeds, strict=True))
        program = pushforward(self.s, program, seeded, len(numbers(self.value)))
        self._splice(program.body)
        tangent = derivative_like(self.value, program.outputs[count:])
        return self._answer(program.outputs[:count], tangent)


def _plain_leaves(value: Any) -> list[Any]:
    """The leaves, but for the classes of containers."""
    return [leaf for leaf in leaves(value) if not isinstance(leaf, type)]


def _floating(type_: Any) -> Any:
    if type_.dtype.kind != "f":
        raise NotStaticError("a result is not of floating-point numbers")
    return replace(type_, contiguous=False) if type_.shape else Scalar(type_.dtype)


class _OwnExtents(Pass):
    """Measure each independent array rather than its source, so that both can have one name."""

    def __init__(self, body: Block, sources: Mapping[Var, Any]) -> None:
        super().__init__(Program(body, ()))
        self.copies = {source: var for var, source in sources.items() if var.is_array}

    def operation(self, stmt: Stmt) -> Block:
        if not (reads_shape_only(stmt.op) and stmt.op.args[0] in self.copies):
            return [stmt]
        new = make_op(stmt.op.with_operands(self.copies.get), stmt.origin)
        new.reverses = stmt.reverses
        return [new]
