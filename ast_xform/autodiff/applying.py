"""Calls of derivatives, wherever the specialiser meets them."""

from __future__ import annotations

import dataclasses
import operator as op
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.effects import reads_shape_only
from ast_xform.analysis.memory import Memory
from ast_xform.autodiff.pullback import pullback
from ast_xform.core.form import Block, Program, Stmt, Var, make_call, make_copy, make_op, ops, typed
from ast_xform.core.transforms import Request
from ast_xform.core.types import FaultyCallError, NotStaticError, Opaque, is_number, numeric
from ast_xform.core.wrt import resolve_wrt
from ast_xform.errors import UnsupportedError
from ast_xform.passes.base import Pass
from ast_xform.runtime.arithmetic import cast
from ast_xform.specialise import lists, objects
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Frozen, Outside, Ref, Rows, leaves, mapped


class Differentiator(Specialiser):
    """A specialiser that compiles the transformed functions that it meets into its own code."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.copied: list[Var] = []  # inputs that would be written, had they not been copied

    def call_transform(self, transform: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        request, fn = transform.value.request, self.reader.fixed(transform.value.fn)
        if request.kind == "call":
            return self.call(fn, *args, **kwargs)
        if request.kind not in ("grad", "pullback"):
            raise NotStaticError(f"a {request.kind} is not specialised")
        return _Call(self, request, transform.value.fn, args, kwargs).reverse(fn)


def settled(s: Specialiser, value: Any) -> Any:
    """A structure whose lists, dicts and dataclasses are `Frozen`, so that it can be mapped."""

    def settle(leaf: Any) -> Any:
        cls = objects.kind(objects.usable(leaf))
        if isinstance(leaf, Outside) and dataclasses.is_dataclass(cls):
            names = [field.name for field in dataclasses.fields(cls)]
            fields = {name: objects.get_attribute(s, leaf, name) for name in names}
            return Frozen(cls, settled(s, fields))
        if isinstance(leaf, Ref) and (rows := objects.rows_of(s, leaf)):
            if rows.kind == "nested" or len(rows.array.type.shape) > 1:
                raise NotStaticError("a list of unknown length holds more than numbers")
            return Frozen(list, Rows(s.emit(np.copy, lists.used(s, rows)), None, rows.kind))
        if isinstance(leaf, Ref) and (cls in (list, dict) or dataclasses.is_dataclass(cls)):
            return Frozen(leaf.kind, settled(s, objects.contents(s, leaf)))
        return leaf

    return mapped(value, settle)


def _is_numeric(leaf: Any) -> bool:
    is_value = is_number(leaf) or (isinstance(leaf, Var) and not isinstance(leaf.type, Opaque))
    return is_value and numeric(typed(leaf)).dtype != bool


def _map_numbers(value: Any, change: Callable[[Any], Any], other: Callable[[Any], Any]) -> Any:
    """Map the leaves of a settled structure."""
    if isinstance(value, Frozen):
        return dataclasses.replace(value, contents=_map_numbers(value.contents, change, other))
    if isinstance(value, Rows):
        return dataclasses.replace(value, array=change(value.array))
    if isinstance(value, dict):
        return {key: _map_numbers(item, change, other) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_map_numbers(item, change, other) for item in value])
    return change(value) if _is_numeric(value) else other(value)


def _skeleton(value: Any) -> Any:
    def plain(part: Any) -> Any:
        if isinstance(part, Frozen):
            return part.kind, plain(part.contents)
        if isinstance(part, Rows):
            return Rows
        if isinstance(part, dict):
            return [(key, plain(item)) for key, item in part.items()]
        return tuple(map(plain, part)) if isinstance(part, tuple) else _is_numeric(part)

    return plain(value)


def _numbers(value: Any) -> list[Any]:
    found: list[Any] = []
    _map_numbers(value, found.append, _inert)
    return found


def _require_real(*values: Any) -> None:
    if any(numeric(typed(value)).dtype.kind == "c" for value in values):
        raise NotStaticError("a derivative is asked of, or for, a complex value")


def _inert(leaf: Any) -> Any:
    if not isinstance(leaf, (str, bool, type(None))):
        raise NotStaticError("a derivative is asked of, or for, something that is not a number")
    return leaf


class _Call:
    """One call of a derivative."""

    def __init__(
        self,
        s: Differentiator,
        request: Request,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.s, self.request = s, request
        if request.kind == "pullback" and not args:
            raise FaultyCallError("the cotangent is missing")
        own, self.cotangent = (args[:-1], args[-1]) if request.kind == "pullback" else (args, None)
        try:
            self.args, self.kwargs, self.places = resolve_wrt(function, request.wrt, own, kwargs)
        except UnsupportedError as error:
            raise FaultyCallError(error.cause) from error
        defaults = [*self.args[len(own) :], *(v for k, v in self.kwargs.items() if k not in kwargs)]
        if not all(map(is_number, defaults)):
            raise NotStaticError("a wrt argument is left to a default that is not a number")
        self.sources: dict[Var, Any] = {}  # what each independent variable is a copy of
        self.converted: set[Var] = set()  # the sources that were made from integers

    def _independent(self, leaf: Any) -> Var:
        s = self.s
        _require_real(leaf)
        if numeric(typed(leaf)).dtype.kind in "iu":
            is_python = getattr(numeric(typed(leaf)), "python", False)
            label = getattr(leaf, "label", None)
            leaf = s.call(float, leaf) if is_python else s.call(cast, leaf, np.float64)
            if isinstance(leaf, Var):
                leaf.label = label
                self.converted.add(leaf)
        var = Var(numeric(typed(leaf)), getattr(leaf, "label", None))
        self.sources[var] = leaf
        return var

    def _arguments(self) -> list[Any]:
        """Put independent variables in place of the `wrt` arguments, and return those."""
        found = []
        for place in self.places:
            holder: Any = self.args if isinstance(place, int) else self.kwargs
            holder[place] = _map_numbers(settled(self.s, holder[place]), self._independent, _inert)
            if not _numbers(holder[place]):
                raise FaultyCallError("a wrt argument holds no numbers")
            found.append(holder[place])
        return found

    def _seeds(self, value: Any) -> list[Any]:
        s = self.s
        if self.request.kind == "grad":
            type_ = numeric(typed(value)) if _is_numeric(value) else None
            if type_ is None or type_.shape or type_.dtype.kind != "f":
                raise FaultyCallError("the result is not a real scalar")
            return [1.0]
        cotangent = settled(s, self.cotangent)
        if _skeleton(cotangent) != _skeleton(value):
            raise FaultyCallError("the cotangent's structure is not the result's")
        for seed, output in zip(_numbers(cotangent), _numbers(value), strict=True):
            _require_real(seed, output)
            if len(s.shape(seed)) != len(s.shape(output)):
                raise FaultyCallError("the cotangent's shape is not the result's")
        return _numbers(cotangent)

    def _check_shapes(self, seeds: list[Any], outputs: list[Any]) -> None:
        s = self.s
        cause, advice = "the cotangent's shape is not the result's", "Give one of that shape."
        for seed, output in zip(seeds, outputs, strict=True):
            for given, wanted in zip(s.shape(seed), s.shape(output), strict=True):
                differs = s.call(op.ne, given, wanted)
                if differs is True:
                    raise FaultyCallError(cause)
                s.branch(
                    differs, lambda: s.fail(UnsupportedError, cause, s.origin, advice), lambda: None
                )

    def _entry(self, program: Program) -> Block:
        """Make the independent variables, copying the arrays that the function writes."""
        s, written = self.s, Memory(program).written_inputs()
        read = {var for op_ in ops(program.body) if not reads_shape_only(op_) for var in op_.reads}
        used = [self.sources.get(var, var) for var in program.inputs() if var in read]
        arrays = [var for var in used if isinstance(var, Var) and var.is_array]
        if written and not all(var in s.reader.arrays or var in self.converted for var in arrays):
            raise NotStaticError("an inner derivative writes to its caller's arrays")
        block = []
        for var, source in self.sources.items():
            if var not in written or source in self.converted:
                block.append(make_copy(var, source, s.origin))
                continue
            if arrays.count(source) > 1:
                raise FaultyCallError("a wrt argument shares written memory with another input")
            s.copied.append(source)
            block.append(make_call(np.copy, (source,), var, s.origin))
        if any(source in written for source in self.sources.values() if isinstance(source, Var)):
            raise FaultyCallError("a wrt argument shares written memory with another input")
        return block

    def _traced(self, fn: Any) -> tuple[Block, Any, Any, list[Any]]:
        """The function's body, its result and its auxiliary result, and the seeds."""
        s, request, before = self.s, self.request, dict(self.s.state)
        with s.nested() as body:
            value = settled(s, s.call(fn, *self.args, **self.kwargs))
            if request.has_aux and not (type(value) is tuple and len(value) == 2):
                raise FaultyCallError("has_aux needs a result that is a pair")
            value, aux = value if request.has_aux else (value, None)
            seeds = self._seeds(value)
            self._check_shapes(seeds, _numbers(value))
        if any(s.state.get(key) is not old for key, old in before.items()):
            raise NotStaticError("an inner derivative changes its caller's variables")
        s.state = before
        return body, value, aux, seeds

    def reverse(self, fn: Any) -> Any:
        s, request = self.s, self.request
        arguments = self._arguments()
        body, value, aux, seeds = self._traced(fn)
        results = _numbers(value)
        extras = [leaf for leaf in leaves(aux) if isinstance(leaf, Var)]
        program = simplified(s, Program(body, (*results, *extras)))
        s.block += self._entry(program)
        keeps = [request.preserve_result] * len(results) + [True] * len(extras)
        sweeps = pullback(s, program, list(self.sources), seeds, keeps=keeps)
        s.block += _OwnExtents(sweeps.forward + sweeps.backward, self.sources).result().body

        by_variable = dict(zip(self.sources, sweeps.gradients, strict=True))
        gradients = [_map_numbers(tree, by_variable.get, lambda _: None) for tree in arguments]
        gradient = tuple(gradients) if isinstance(request.wrt, tuple) else gradients[0]
        values = iter(sweeps.values)
        value = _map_numbers(value, lambda _: next(values), _inert)
        aux = mapped(aux, lambda leaf: next(values) if isinstance(leaf, Var) else leaf)
        if not request.preserve_result:
            return (gradient, aux) if request.has_aux else gradient
        return (value, aux) if request.has_aux else value, gradient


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
