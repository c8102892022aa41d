"""Explaining a call that can be specialised, by watching the specialiser. Nothing runs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gast

from ast_xform.analysis.activity import Dependence
from ast_xform.analysis.defuse import DefUse
from ast_xform.analysis.effects import reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.api.compiling import Compilation
from ast_xform.api.transformed import Transformed
from ast_xform.autodiff.requests import Differentiator
from ast_xform.autodiff.structures import settled
from ast_xform.core.form import Program, Stmt, Var, identity, walk
from ast_xform.core.intrinsics import pop, push
from ast_xform.core.types import Array, NotStaticError, Opaque, is_number, numeric
from ast_xform.core.wrt import resolve_wrt
from ast_xform.errors import Origin
from ast_xform.explaining.report import Explanation
from ast_xform.frontend.origins import is_own_file
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.passes.jumps import RESULT, is_synthetic
from ast_xform.runtime.arithmetic import extent
from ast_xform.specialise import objects
from ast_xform.specialise.frames import Frame
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.policy import Policy
from ast_xform.specialise.values import (
    Callback,
    Closure,
    Conflict,
    Derived,
    Maybe,
    Method,
    Ref,
    leaves,
)

_SWEEPS = ("grad", "pullback", "pushforward", "split")
_LONGEST_TUPLE = 6


def type_text(type_: Any) -> str:
    if isinstance(type_, Opaque):
        return str(type_.kind.__name__)
    if isinstance(type_, Array):
        extents = [str(n) if isinstance(n, int) else ":" for n in type_.shape]
        return f"{type_.dtype}[{', '.join(extents)}]"
    return type(type_.dtype.type(0).item()).__name__ if type_.python else str(type_.dtype)


def _value_text(value: Any) -> str:
    if isinstance(value, Var) or is_number(value):
        return type_text(value.type if isinstance(value, Var) else numeric(value))
    if type(value) is tuple and 0 < len(value) <= _LONGEST_TUPLE:
        return f"({', '.join(map(_value_text, value))})"
    if isinstance(value, Closure | Derived | Method):
        return "function"
    return "None" if value is None else (objects.kind(value) or type(value)).__name__


def _says(origin: Origin | None, keyword: str) -> bool:
    """Whether the user wrote it there. A region's `def` and `return` are the splitter's."""
    return bool(origin and re.search(rf"\b({keyword}|lambda)\b", origin.text))


class _Watcher(Differentiator):
    """Notes the last value that each place gives each variable, and which values are active."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.reached: dict[Origin, bool] = {}  # for each place, whether it is a statement
        self.values: dict[tuple[Origin, str], tuple[str, list[Var]]] = {}
        self.active: set[Var] = set()

    def _note(self, origin: Origin | None, identifier: str, value: Any) -> None:
        if origin and not self.frame.hidden and not isinstance(value, Conflict | Maybe):
            self.values[origin, identifier] = _value_text(value), self._variables(value)

    def _variables(self, value: Any, depth: int = 3) -> list[Var]:
        found = []
        for leaf in leaves(value):
            if isinstance(leaf, Ref) and depth:
                found += self._variables(self.state.get(leaf), depth - 1)
            found += [leaf] * isinstance(leaf, Var)
        return found

    def visit(self, node: Any) -> Any:
        if self.frame.hidden or not (isinstance(node, gast.stmt) and hasattr(node, "origin")):
            return super().visit(node)
        self.reached.setdefault(node.origin, True)
        value = super().visit(node)
        for target in getattr(
            node, "targets", [node.target] if type(node) is gast.AugAssign else []
        ):
            while isinstance(target, gast.Subscript | gast.Attribute):
                if isinstance(target := target.value, gast.Name):
                    self._note(node.origin, target.id, self.load(target.id))
        return value

    def store(self, identifier: str, value: Any) -> None:
        super().store(identifier, value)
        if identifier == RESULT and value is not None and _says(self.origin, "return"):
            self._note(self.origin, "result", value)
        elif not is_synthetic(identifier):
            self._note(self.origin, identifier, value)

    def activate(self, frame: Frame) -> Any:
        assert frame.code
        if not frame.hidden and _says(origin := getattr(frame.code.tree, "origin", None), "def"):
            assert origin
            self.reached.setdefault(origin, False)
            outer, self.frame = self.frame, frame
            for parameter in frame.code.signature.parameters:
                self._note(
                    replace(origin, caller=frame.caller), parameter, self.state[frame, parameter]
                )
            self.frame = outer
        return super().activate(frame)

    def call_transform(
        self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        def watched(*args: Any, **kwargs: Any) -> Any:
            start, request = len(self.block), derived.request
            given, named, keys = resolve_wrt(derived.model(), request.wrt, args, kwargs)
            wrt = tuple(given[key] if isinstance(key, int) else named[key] for key in keys)
            value = settled(self, self.call(derived.fn, *args, **kwargs))
            results = self._variables(
                value[:1] if request.has_aux and type(value) is tuple else value
            )
            memory = Memory(Program(self.block[start:], tuple(results)))
            self.active |= Dependence(memory).active(self._variables(wrt), results)
            return value

        is_sweep = derived.request.kind in _SWEEPS
        return super().call_transform(
            replace(derived, fn=Callback(watched)) if is_sweep else derived, args, kwargs
        )


def explain_typed(
    report: Explanation, g: Transformed, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> NotStaticError | None:
    """Add a call to the report, or else give the reason why it is not specialised."""
    usual = g._policy()
    if failure := (known := g.specialisation(args, kwargs)).failure:
        return failure
    usual = replace(usual, texts=known.policy.texts if known.policy else None)
    for policy in (usual, replace(usual, constant_integers=True)):
        try:
            with deep_recursion():
                _explain(report, Compilation(g, args, kwargs, policy), policy)
            return None
        except NotStaticError as error:
            failure = failure or error
    return failure


def _explain(report: Explanation, compilation: Compilation, policy: Policy) -> None:
    compilation.s = s = _Watcher(compilation.reader)
    if policy.native:
        from ast_xform.explaining.kernels import native_places

        program, places = native_places(compilation)
    else:
        program, _ = compilation.trace()
        places = [(stmt.origin, "generated Python", None) for stmt in walk(program.body)]
    for origin, is_statement in s.reached.items():
        line = report.at(origin)
        if is_statement and not line.text.lstrip().startswith(('"', "'", "def ")):
            line.add_place("compiled away")
    for (origin, identifier), (kind, held) in s.values.items():
        report.at(origin).add_type(identifier, kind, not s.active.isdisjoint(held))
    for inner, place, reason in places:
        for link in _user_chain(inner):
            report.at(link).add_place(place, reason if link is inner else None)
    _add_tape(report, program)


def _user_chain(origin: Origin | None) -> list[Origin]:
    return [link for link in origin.chain() if not is_own_file(link.file)] if origin else []


def _add_tape(report: Explanation, program: Program) -> None:
    flow = DefUse(program)
    kept: dict[Var, Stmt] = {}
    turn = min([flow.start[stmt] for stmt in walk(program.body) if stmt.reverses], default=0)
    for stmt in walk(program.body):
        if stmt.op and stmt.op.fn is push and (chain := _user_chain(stmt.origin)):
            times = " per pass" if flow.loops[stmt] else ""
            if isinstance(saved := stmt.op.args[1], Var):
                report.at(chain[-1]).tape.append(_saved_text(flow, saved) + times)
        elif stmt.reverses and not reads_shape_only(stmt.op):
            for var in stmt.op.reads:
                made = flow.defs[var]
                if made and all(s.op and s.op.fn is not pop and flow.start[s] < turn for s in made):
                    kept[var] = made[-1]
    for var, made in kept.items():
        line = report.at(chain[-1]) if (chain := _user_chain(made.origin)) else None
        if line and (var.is_array or var.label in line.types):
            line.kept.append(_saved_text(flow, var))
    for line in report.lines:
        line.tape, line.kept = _counted(line.tape), _counted(line.kept)


def _counted(items: list[str]) -> list[str]:
    counts = {item: items.count(item) for item in items}
    return [item if count == 1 else f"{count} x {item}" for item, count in counts.items()]


def _saved_text(flow: DefUse, var: Var) -> str:
    made = flow.definition(var)
    source = made.args[0] if made and made.args and isinstance(made.args[0], Var) else None
    what = var.label or "a temporary"
    if made and source and not var.label:
        relations = {"getitem": "a part of", "copy": "a copy of", extent.__name__: "an extent of"}
        if made.fn is identity:
            return _saved_text(flow, source)
        if relation := relations.get(made.fn.__name__):
            what = f"{relation} {_saved_text(flow, source).rpartition(' (')[0]}"
    return f"{what} ({type_text(var.type)})"
