"""A region under a derivative, as a pure function of numbers and arrays.

The region is specialised and written out as Python, with a parameter for each value that it reads,
wherever that was found. It copies the arrays that it writes and returns them. The usual transforms
then give its native value, pullback and pushforward.
"""

from __future__ import annotations

import functools
import math
import operator as op
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.memory import Memory
from ast_xform.api.compiling import Compilation
from ast_xform.api.derivatives import Derivative, Gradient, Pullback, Pushforward
from ast_xform.api.native import Attempt, Declining
from ast_xform.api.specialisations import Specialisation
from ast_xform.autodiff.requests import Differentiator
from ast_xform.core.form import Block, Program, Var, ops
from ast_xform.core.transforms import Request
from ast_xform.core.types import NotStaticError, is_inexact
from ast_xform.dispatch.regions import Sweep
from ast_xform.dispatch.tape import boxes
from ast_xform.dispatch.tape.boxes import Box, bare
from ast_xform.emit.python import Writer
from ast_xform.frontend.loading import load
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.trees import copy_tree
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.policy import Policy
from ast_xform.specialise.values import Conflict

# How a hand-written cache may test its key.
EQUALITIES = frozenset(
    {op.eq, op.ne, np.equal, np.not_equal, np.array_equal, np.allclose, np.isclose, math.isclose}
)
TESTS = EQUALITIES | {
    *(op.lt, op.le, op.gt, op.ge, np.less, np.less_equal, np.greater, np.greater_equal),
    *(int, round, math.floor, math.ceil, np.round, np.rint, np.floor),
}
_DERIVATIVES: dict[str, tuple[type[Derivative], Request]] = {
    "gradient": (Gradient, Request("grad", has_aux=True, preserve_result=True)),
    "pushforward": (Pushforward, Request("pushforward", has_aux=True, preserve_result=True)),
    "pullback": (Pullback, Request("pullback")),
}


class _BoxReader(Reader):
    """Reads a floating scalar alike, whether or not it is active."""

    def __init__(self, policy: Policy, parameters: Sequence[str]) -> None:
        super().__init__(policy, parameters)
        self.boxed: dict[Var, Any] = {}  # the path of the box, if there is one

    def read(self, value: Any, path: Any, label: str, *, fold: bool = False) -> Any:
        is_box = type(value) is Box
        is_floating = boxes.is_inexact(bare(value)) and type(value) is not np.ndarray
        if is_floating and (is_box or not fold):
            var = super().read(bare(value), quote_expr("bare(v)", bare=bare, v=path), label)
            self.boxed[var] = path
            return var
        if is_box:
            self.require("type(path) is box", path=path, type=type, box=Box)
            return Conflict("comes from code that has no derivative")
        return super().read(value, path, label, fold=fold)


class Flat:
    """`value(*inputs)` gives the outputs, which end with a new array for each of the `written`."""

    def __init__(self, program: Program, inputs: list[Var], written: list[Var], title: str) -> None:
        self.title, self.written = title, [inputs.index(var) for var in written]
        self.inputs, self.outputs = inputs, program.outputs
        names = Names([title])
        fixed = {var: names.fresh(var.label or var.hint or "given") for var in inputs}
        writer = Writer(program, fixed, names)
        copies = [quote("a = copy(a)", a=fixed[var], copy=np.copy)[0] for var in written]
        self._parameters, self._body = list(fixed.values()), [*copies, *writer.body]
        self._results = [writer.operand(var) for var in program.outputs]
        self._dependence = Dependence(Memory(program))
        self._sweeps: list[tuple[str, Sweep]] = []
        self.value = self.latest = Attempt(self._function(gast.Tuple(self._results, gast.Load())))
        self.assemble: Callable[..., Any] = tuple
        self.varying = functools.cache(self._varying)

    def _function(self, result: Any) -> Callable[..., Any]:
        (function,) = quote("def f(parameters): pass", f=self.title, parameters=self._parameters)
        function.body = copy_tree([*self._body, gast.Return(result)])
        return load([function], self.title).namespace[self.title]

    def _varying(self, active: tuple[int, ...]) -> tuple[int, ...]:
        """The outputs that depend on those inputs."""
        reached = self._dependence.downstream(self.inputs[k] for k in active)
        return tuple(k for k, var in enumerate(self.outputs) if var in reached)

    def is_real_scalar(self, output: int) -> bool:
        return not self.outputs[output].is_array and self.outputs[output].type.dtype.kind == "f"

    def sweep(self, kind: str, active: tuple[int, ...]) -> Sweep:
        """A derivative by these inputs, or by more if one has been compiled."""
        for known, sweep in self._sweeps:
            fits = kind == "pullback" or sweep.outputs == self.varying(active)
            if known == kind and fits and set(active) <= set(sweep.inputs):
                return sweep
        chosen = self.varying(active)
        template = {"gradient": "chosen, others", "pushforward": "chosen, others"}.get(
            kind, "chosen"
        )
        results = [self._results[k] for k in chosen]
        others = [result for k, result in enumerate(self._results) if k not in chosen]
        parts = {
            "chosen": results[0] if kind == "gradient" else gast.Tuple(results, gast.Load()),
            "others": gast.Tuple(others, gast.Load()),
        }
        cls, request = _DERIVATIVES[kind]
        derivative = cls(
            self._function(quote_expr(template, **parts)), replace(request, wrt=active)
        )
        self.latest = attempt = Attempt(derivative)
        self._sweeps.append((kind, sweep := Sweep(active, chosen, attempt, derivative)))
        return sweep


class Flattener(Declining):
    """A call gives the `Flat` for a region's arguments and its real inputs, or else None.

    A region that applies one of the `tests` to an active value is left to the dispatcher.
    """

    def __init__(self, fn: Callable[..., Any], tests: frozenset[Any]) -> None:
        super().__init__(fn, Request("call"))
        self.tests = tests

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def _compiled(self, stored: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Only its kernels are kept on disk."""
        return None, self._compile(args, kwargs)[0]

    def _finish(self, compilation: Compilation) -> Specialisation:
        reader = _BoxReader(compilation.reader.policy, compilation.parameters)
        reader.names, compilation.reader = compilation.reader.names, reader
        compilation.s = s = Differentiator(reader)
        s.derivatives = 1
        program, result = compilation.trace()
        if s.derivatives > 1:
            raise NotStaticError("it holds a derivative of its own")
        for step in ops(program.body):
            is_fixed = step.fn in EQUALITIES and len(step.reads) < 2
            if (
                step.fn in self.tests
                and not is_fixed
                and any(is_inexact(v.type) for v in step.reads)
            ):
                raise NotStaticError("it may test the key of a cache")
        inputs, written = program.inputs(), compilation.written
        computed = [v for v in program.outputs if isinstance(v, Var) and v not in inputs]
        outputs = (*dict.fromkeys(computed), *written)
        flat = Flat(Program(program.body, outputs), inputs, written, compilation.name)

        def spelled(var: Var) -> Any:
            value = compilation.outputs[var]
            if not isinstance(value, Var):
                return constant(value)
            table, order = (given, inputs) if value in inputs else (made, outputs)
            return quote_expr("table[k]", table=table, k=order.index(value))

        names = Names(compilation.parameters)
        given, made = names.fresh("inputs"), names.fresh("outputs")
        assembled = [gast.Return(compilation._result(result, spelled))]
        flat.assemble = _defined([given, made, *compilation.parameters], assembled)
        paths = [reader.boxed.get(var) or reader.inputs[var] for var in inputs]
        body = quote("return flat, [paths]", flat=constant(flat), paths=paths)
        fetch = _defined(compilation.parameters, body)
        return Specialisation(compilation.entry(fetch), fetch, "")


def _defined(parameters: list[str], body: Block) -> Callable[..., Any]:
    title = Names(parameters).fresh("edge")
    (function,) = quote("def f(parameters): pass", f=name(title), parameters=parameters)
    function.body = body
    return load([function], "edge of a region").namespace[title]
