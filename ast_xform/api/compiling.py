"""Compiling one call: a plain generated function, and an entry that guards it."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gast
import numpy as np

import ast_xform.api.handlers
import ast_xform.specialise.appliers
import ast_xform.specialise.containers.mappings
import ast_xform.specialise.containers.queues
import ast_xform.specialise.generators
import ast_xform.specialise.rewrites.complexes.scalars  # noqa: F401 (these register handlers)
from ast_xform.analysis.keys import keeps_key
from ast_xform.analysis.memory import Memory
from ast_xform.api.specialisations import Entry, Specialisation
from ast_xform.autodiff.applying import Backward
from ast_xform.autodiff.requests import Differentiator
from ast_xform.autodiff.structures import check_named_once, settled
from ast_xform.batching.loops import with_batches
from ast_xform.core.form import Block, Op, Program, Stmt, Var, ops, walk
from ast_xform.core.intrinsics import show
from ast_xform.core.records import registry
from ast_xform.core.transforms import Transform
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.emit.python import Writer
from ast_xform.frontend.loading import load
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.signatures import signature_of
from ast_xform.frontend.source import function_origin
from ast_xform.frontend.warning import ERROR_STATE, USUAL_ERROR_STATE, warning_at_origins
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.runtime.arithmetic import overlaps_itself
from ast_xform.runtime.members import or_in_turn
from ast_xform.runtime.structures import Recording, instance
from ast_xform.specialise.containers import labelled
from ast_xform.specialise.containers.hashing import Table
from ast_xform.specialise.containers.lending import Loans
from ast_xform.specialise.control import PathEndsError
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.policy import MISS, Policy
from ast_xform.specialise.rewrites.results import detached, outputs_of
from ast_xform.specialise.rewrites.simplify import simplified, vectorised
from ast_xform.specialise.values import (
    Afterwards,
    Derived,
    Frozen,
    Labelled,
    Optional,
    Outside,
    Rows,
    is_constant,
)

# They only say when to try again. A call that is split has little to gain from that.
_GUARDS_OF_A_FAILURE, _GUARDS_OF_A_SPLIT = 200, 32


def _positional_names(fn: Any, count: int, taken: Mapping[str, Any]) -> list[str]:
    try:
        parameters = list(signature_of(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = Names(taken)
    return [names.fresh(known[k] if k < len(known) else "arg") for k in range(count)]


def _generated_name(transform: Any) -> str:
    prefix = ""
    while isinstance(transform, Transform):
        request = transform.request
        if request.kind == "split":
            prefix += "forward_"
        elif request.kind not in ("call", "checkpoint"):
            prefix += f"{'value_and_' * request.preserve_result}{request.kind}_"
        transform = transform.fn
    return Names().fresh(prefix + getattr(transform, "__name__", "function").strip("<>"))


def _calls_out(source: Op) -> bool:
    from ast_xform.native.lowering.call_outs import (  # which imports Numba
        is_call_out,
        prefers_library,
    )

    return is_call_out(source) and (not source.record.loops or prefers_library(source))


class Compilation:
    """One attempt to specialise a call under a policy."""

    def __init__(
        self, transform: Transform, args: Sequence[Any], kwargs: Mapping[str, Any], policy: Policy
    ) -> None:
        self.transform, self.args, self.kwargs = transform, args, kwargs
        self.name = _generated_name(transform)
        self.positional = _positional_names(transform.fn, len(args), kwargs)
        if transform.request.kind == "pullback" and args:
            self.positional[-1] = Names([*self.positional[:-1], *kwargs]).fresh("cotangent")
        self.parameters = [*self.positional, *kwargs]
        self.reader = Reader(policy, self.parameters)
        self._kwargs = self.reader.names.fresh("kwargs")
        self.s = Differentiator(self.reader)
        self.s.calls_out = _calls_out
        self._on_arguments = _GUARDS_OF_A_FAILURE  # how many of the guards are about those

    def trace(self) -> tuple[Program, Any]:
        """The call's program, and the structure of its result."""
        s, read = self.s, self.reader.read
        if not all(Names().fresh(key) == key for key in self.kwargs):
            raise NotStaticError("a keyword is not an identifier")
        args = [
            read(arg, name(id_), id_) for arg, id_ in zip(self.args, self.positional, strict=True)
        ]
        kwargs = {key: read(arg, name(key), key) for key, arg in self.kwargs.items()}
        self._on_arguments, loans = len(self.reader.guards), Loans(s)
        if s.native and not isinstance(self.transform.fn, Transform):
            args = list(map(loans.lent, args, self.positional))
            kwargs = {key: loans.lent(value, key) for key, value in kwargs.items()}
        settle = functools.partial(settled, s, lent=loans.paths if s.native else None)
        try:
            result = s.call_transform(self._derived(self.transform), args, kwargs)
            if not isinstance(self.transform.fn, Transform) and s.native:
                check_named_once(s, (result, *loans.paths), loans.paths, set())
            result = loans.returned(settle(result), settle)
        except PathEndsError:
            raise FaultyCallError("the function always raises") from None
        self._result(result, lambda var: name(var.name))
        program, result = detached(s, s.block, result)
        outputs = outputs_of(result)
        is_derivative = s.backward or any(stmt.reverses for stmt in walk(program.body))
        lasting = {var for var, path in self.reader.inputs.items() if type(path) is not gast.Name}
        if keeps_key(program, lasting):
            raise NotStaticError("an array that outlives the call may be the key of a cache")
        if is_derivative:
            plain = DropDeadCode.run(program)
        else:
            plain = simplified(s, program)
            plain = vectorised(s, with_batches(s, plain) if s.native else plain)
        self.outputs = dict(zip(outputs, plain.outputs, strict=True))
        self._keep_apart(plain)
        return plain, result

    def _derived(self, transform: Transform) -> Derived:
        fn = transform.fn
        value = self._derived(fn) if isinstance(fn, Transform) else self.reader.fixed(fn)
        return Derived(transform.request, value, lambda: fn)

    def _keep_apart(self, program: Program) -> None:
        """Guard the assumption that a written input overlaps no other."""
        arrays, held = self.reader.arrays, self.reader.held
        memory = Memory(program)
        self.written = memory.written_inputs()
        returned = [memory.roots(var) for var in program.outputs if isinstance(var, Var)]
        for var in {*self.written}.union(*returned) & arrays.keys():
            if not arrays[var].flags.aligned:
                raise NotStaticError("an array that is not aligned is written or returned")
        for var in self.written:
            self._check(
                arrays[var].flags.writeable,
                "a read-only array is written",
                "a.flags.writeable",
                a=held[var],
            )
            if not arrays[var].flags.c_contiguous:
                self._check(
                    not overlaps_itself(arrays[var]),
                    "an array that is written overlaps itself",
                    "not overlaps(a)",
                    overlaps=overlaps_itself,
                    a=held[var],
                )
        changed = {*self.written, *self.reader.copied}
        for a, b in itertools.combinations(arrays, 2):
            if a in changed or b in changed:
                test = "a is not b and (a.base is b.base is None or not overlap(a, b))"
                parts = {"a": held[a], "b": held[b], "overlap": np.may_share_memory}
                self._check(
                    not np.may_share_memory(arrays[a], arrays[b]),
                    "an array that is written overlaps another",
                    test,
                    **parts,
                )

    def _check(self, holds: bool, otherwise: str, test: str, **parts: Any) -> None:
        self.reader.require(test if holds else f"not ({test})", **parts)
        if not holds:
            raise NotStaticError(otherwise)

    def _result(self, value: Any, spell: Callable[[Any], Any]) -> Any:
        """The expression that rebuilds a result."""
        if isinstance(value, Var):
            return spell(value)
        if isinstance(value, Outside):
            return value.path
        if isinstance(value, Optional):
            parts = {key: self._result(part, spell) for key, part in vars(value).items()}
            return quote_expr("value if present else None", **parts)
        if isinstance(value, Frozen) and (value.kind is deque or isinstance(value.contents, Table)):
            raise NotStaticError(
                f"the result holds a {value.kind.__name__} that depends on the path"
            )
        if isinstance(value, slice):
            value = Afterwards(slice, (value.start, value.stop, value.step), {})
        if isinstance(value, Afterwards):
            named = [gast.keyword(k, self._result(x, spell)) for k, x in value.keywords.items()]
            return gast.Call(constant(value.fn), self._result(value.args, spell).elts, named)
        if isinstance(value, Labelled):
            return labelled.rebuilt(self.reader, value, spell(value.values))
        if isinstance(value, tuple):
            items = [self._result(item, spell) for item in value]
            if type(value) is tuple:
                return gast.Tuple(items, gast.Load())
            return quote_expr("kind._make([items])", kind=constant(type(value)), items=items)
        if isinstance(value, Frozen) and self.reader.made(value):
            raise NotStaticError("a list or a dict that was passed in is returned")
        if isinstance(value, Frozen) and isinstance(rows := value.contents, Rows):
            if rows.count is not None or rows.tags or rows.kind not in ("python", "numpy", "mixed"):
                raise NotStaticError("the result holds a list that differs between paths")
            template = "array.tolist()" if rows.kind == "python" else "[*array]"
            return quote_expr(template, array=spell(rows.array))
        if isinstance(value, Frozen) and value.kind is list:
            return gast.List(self._result(value.contents, spell).elts, gast.Load())
        if isinstance(value, Frozen):
            items = self._result(tuple(value.contents.values()), spell).elts
            if value.kind is dict:
                return gast.Dict(list(map(constant, value.contents)), items)
            fields = list(map(gast.keyword, value.contents, items))
            return gast.Call(constant(instance), [constant(value.kind)], fields)
        if not is_constant(value):
            raise NotStaticError("the result holds an object that cannot be rebuilt")
        return constant(value)

    def _inputs(self, inputs: list[Var], names: Names) -> tuple[dict[Var, str], Block]:
        """A name for each input, and the statements that fetch those that are not parameters."""
        fixed, fetches = {}, []
        for var in inputs:
            path = self.reader.inputs[var]
            fixed[var] = (
                path.id if isinstance(path, gast.Name) else names.fresh(var.label or var.hint or "")
            )
            if not isinstance(path, gast.Name):
                fetches += quote("var = path", var=fixed[var], path=path)
        return fixed, fetches

    def _define(self, body: Block, *others: Stmt) -> tuple[Callable[..., Any], str]:
        (function,) = quote("def f(parameters): pass", f=self.name, parameters=self.parameters)
        function.body, function.origin = body, function_origin(self.transform.fn)
        module = load([function, *others], self.name)
        return module.namespace[self.name], module.source

    def as_python(self) -> Specialisation:
        program, result = self.trace()
        names = Names([*self.parameters, self.name])
        others = [self._backward(self.s.backward, names)] if self.s.backward else []
        fixed, fetches = self._inputs(program.inputs(), names)
        writer = Writer(program, fixed, names)
        returned = self._result(result, lambda var: writer.operand(self.outputs[var]))
        if self.s.backward:
            value, tape = returned.elts
            recorded = value.elts[0] if self.s.backward.has_aux else value
            parts = {"kind": Recording, "backward": others[0].name, "tape": tape, "value": recorded}
            returned.elts[1] = quote_expr("kind(backward, tape, value)", **parts)
        function, source = self._define([*fetches, *writer.body, gast.Return(returned)], *others)
        run = functools.partial(warning_at_origins, function)
        if self.s.has_speculated:  # as a batch does
            if any(use.fn is show for use in ops(program.body)):
                raise NotStaticError("a call that prints cannot be repeated")
            paths = gast.List([self.reader.inputs[var] for var in self.written], gast.Load())
            written, _ = self._define([gast.Return(paths)])
            run = functools.partial(or_in_turn, run, self.transform.dispatched, written)
        return Specialisation(self.entry(run), function, source)

    def _backward(self, sweep: Backward, taken: Names) -> Stmt:
        """The second function of a split derivative."""
        title = taken.fresh(self.name.replace("forward", "backward", 1))
        names, program = Names([title]), DropDeadCode.run(sweep.program)
        fixed = {var: names.fresh(var.label or "") for var in (sweep.tape, *sweep.seeds)}
        body = quote("tape = tape.copy()", tape=fixed[sweep.tape])
        for seed in sweep.seeds:
            template = "seed = convert(seed, dtype)" if seed.is_array else "seed = dtype(seed)"
            body += quote(
                template, seed=fixed[seed], convert=np.asarray, dtype=seed.type.dtype.type
            )
        writer = Writer(program, fixed, names)
        (function,) = quote("def f(parameters): pass", f=title, parameters=[*fixed.values()])
        function.body = [
            *body,
            *writer.body,
            gast.Return(self._result(sweep.gradient, writer.operand)),
        ]
        return function

    @functools.cached_property
    def _native_trace(self) -> tuple[Program, Any]:
        from ast_xform.native.loader.processor import lanes

        self.s.lanes = lanes()
        return self.trace()

    @property
    def native_length(self) -> int:
        return sum(1 for _ in ops(self._native_trace[0].body))

    def as_native(self, plain: Callable[..., Any], wary: Callable[..., Any]) -> Specialisation:
        """If the kernel gives up, `plain` makes the call; or `wary`, if it speculated."""
        program, result = self._native_trace
        test = "state.get() is usual or 'raise' not in settings().values()"
        parts = {"state": ERROR_STATE, "usual": constant(USUAL_ERROR_STATE), "settings": np.geterr}
        holds = "raise" not in np.geterr().values()
        self._check(holds, "NumPy is set to raise floating-point errors", test, **parts)

        # These import Numba, which a call that gets no further does not need.
        from ast_xform.native.guards import quick_guards, quick_input
        from ast_xform.native.kernel import compile_program

        kernel = compile_program(self.s, program, self.name)
        names = Names([*self.parameters, self.name])
        self.reader.inputs |= {var: quick_input(self.reader.inputs[var]) for var in kernel.inputs}
        fixed, fetches = self._inputs(kernel.inputs, names)
        keywords = [gast.keyword(key, name(key)) for key in self.kwargs]
        is_bold = kernel.assumes_shapes or self.s.has_speculated
        again = gast.Call(
            constant(wary if is_bold and self.reader.policy.speculates else plain),
            list(map(name, self.positional)),
            keywords,
        )
        again.func.label = f"general_{self.name}"
        body, values = kernel.call(fixed, self.written, again, names)
        spelled = dict(zip(self.outputs, values, strict=True))
        returned = self._result(result, spelled.__getitem__)
        body = [*fetches, *body, gast.Return(returned)]
        entry = self._entry(quick_guards(self.reader.guards), body)
        function, source = self._define(body)
        return Specialisation(entry, function, f"{kernel.source}\n\n{source}")

    def unspecialised(self, function: Callable[..., Any], why: NotStaticError) -> Specialisation:
        policy = self.reader.policy
        if policy.native and not (policy.strict or self.s.derivatives):
            later = self.reader.guards[self._on_arguments :][:_GUARDS_OF_A_SPLIT]
            quick = [guard for guard in later if not hasattr(guard, "items")]
            self.reader.guards[self._on_arguments :] = quick
        del self.reader.guards[_GUARDS_OF_A_FAILURE:]
        self.reader.require("rules.version == now", rules=constant(registry), now=registry.version)
        why.__traceback__ = why.__cause__ = why.__context__ = None  # its frames hold the arguments
        return Specialisation(self.entry(function), function, None, why)

    def entry(self, function: Callable[..., Any]) -> Entry:
        """`function` behind the guards of all that has been assumed so far."""
        keywords = [gast.keyword(key, name(key)) for key in self.kwargs]
        if not all(Names().fresh(key) == key for key in self.kwargs):
            keywords = [gast.keyword(None, name(self._kwargs))]
        call = gast.Call(constant(function), list(map(name, self.positional)), keywords)
        return self._entry(self.reader.guards, [gast.Return(call)])

    def _entry(self, guards: Block, body: Block) -> Entry:
        args, kwargs = self.reader.names.fresh("args"), self._kwargs
        unpack = quote("positional = args", positional=self.positional, args=args)
        for key in self.kwargs:
            target = key if Names().fresh(key) == key else self.reader.names.fresh("keyword")
            unpack += quote("key = kwargs[text]", key=target, kwargs=kwargs, text=constant(key))
        (definition,) = quote(
            f"""
            def entry(args, kwargs, only_checks=False):
                if {"len(kwargs) != named" if self.kwargs else "kwargs"}:
                    return miss
                try:
                    checks
                except gone:  # an argument, a global, a cell or an attribute is missing
                    return miss
                if only_checks:
                    return True
                body
            """,
            args=args,
            kwargs=kwargs,
            only_checks=self.reader.names.fresh("only_checks"),
            len=len,
            named=len(self.kwargs),
            miss=constant(MISS),
            checks=[*unpack, *guards],
            gone=constant((AttributeError, LookupError, TypeError, ValueError)),
            body=body,
        )
        return load([definition], f"entry of {self.name}").namespace["entry"]
