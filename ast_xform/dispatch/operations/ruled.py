"""The step for a function with a transpose, an adjoint or a tangent rule.

Any one of them serves both modes: the missing direction is the transpose of the stated one, which
a short-lived level of its own works out.
"""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ast_xform.core.records import Record
from ast_xform.dispatch.tape.boxes import Run, bare, call, is_inexact
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.dispatch.tape.places import Place, zeros
from ast_xform.dispatch.tape.steps import conjugate
from ast_xform.errors import UnsupportedError
from ast_xform.frontend.source import function_origin


def covers(record: Record, inputs: list[Any]) -> bool:
    """Whether the record states a derivative for each active argument."""
    return bool(record.adjoint or record.tangent) or _is_linear(record, inputs)


def _is_linear(record: Record, inputs: list[Any]) -> bool:
    if len(record.transposes) == len(inputs):
        return True
    return all(place is None or k in record.transposes for k, place in enumerate(inputs))


class Ruled:
    """`inputs` and `output` are places, None, or lists of those. `values` is `[y, *args]`."""

    __slots__ = ("inputs", "keywords", "output", "record", "unknown", "values")

    def __init__(
        self, record: Record, output: Any, inputs: list[Any], values: list[Any], keywords: Any
    ) -> None:
        self.record, self.output, self.inputs = record, output, inputs
        self.values, self.keywords = values, keywords
        self.unknown = Loss(f"{record.name} has no rule for this active argument")

    def clear(self) -> None:
        for place in _flatten(self.output):
            place.clear()

    def forward(self, run: Run) -> None:
        found = {id(place): place.read(run) for place in _flatten(self.inputs)}
        if all(d is None for d in found.values()):
            return
        record, (y, *args) = self.record, self.values
        if not record.tangent and _is_linear(record, self.inputs):
            for k, places in enumerate(self.inputs):
                if any(found[id(place)] is not None for place in _flatten(places)):
                    varied = [*args[:k], _fill(places, args[k], found), *args[k + 1 :]]
                    self._add(run, self.output, run(record.fn, *varied, **self.keywords))
            return
        tangents = _fill(self.inputs, args, found)
        if record.tangent:
            self._add(run, self.output, self._tangent(tangents))
        else:
            self._add(run, self.output, _transpose(self._adjoint, _fill(None, y, {}), tangents))

    def backward(self, run: Run) -> None:
        record, (y, *args) = self.record, self.values
        if type(self.output) is not list:
            dy = conjugate(run, self.output.take(run))
        else:
            found = {id(p): conjugate(run, p.take(run)) for p in _flatten(self.output)}
            dy = (
                _fill(self.output, y, found) if any(d is not None for d in found.values()) else None
            )
        if dy is None:
            return
        if record.adjoint:
            cotangents = self._adjoint(dy)
        elif _is_linear(record, self.inputs):
            cotangents = [
                None if place is None else run(record.transposes[k], dy, *args, **self.keywords)
                for k, place in enumerate(self.inputs)
            ]
        else:
            cotangents = _transpose(self._tangent, _fill(None, args, {}), dy)
        for places, d in zip(self.inputs, cotangents):
            if places is not None:
                self._add(run, places, d, backward=True)

    def _takes_one(self) -> bool:
        if len(self.inputs) > 1 or self.record.signature is None:
            return False
        return all(p.kind != p.VAR_POSITIONAL for p in self.record.signature.parameters.values())

    def _adjoint(self, dy: Any) -> Any:
        cotangents = call(self.record.adjoint, dy, *self.values, **self.keywords)
        if self._takes_one():
            cotangents = [cotangents]
        if not isinstance(cotangents, (tuple, list)) or len(cotangents) != len(self.inputs):
            raise self._misfit(f"does not give {len(self.inputs)} cotangents")
        self._require_known(self.inputs, cotangents)
        return list(cotangents)

    def _tangent(self, tangents: Any) -> Any:
        given = tangents[0] if self._takes_one() else tuple(tangents)
        tangent = call(self.record.tangent, given, *self.values, **self.keywords)
        self._require_known(self.output, tangent)
        return tangent

    def _require_known(self, places: Any, d: Any) -> None:
        """A transpose would take what is unknown for zero."""
        if d is NotImplemented and _flatten(places):
            raise self.unknown.error()
        if type(places) is list and isinstance(d, (list, tuple)):
            for place, item in zip(places, d):
                self._require_known(place, item)

    def _add(self, run: Run, places: Any, d: Any, backward: bool = False) -> None:
        if places is None or d is None:
            return
        if type(places) is list:
            for k, place in enumerate(places):
                if place is not None:
                    item = run(op.getitem, d, k) if type(d) is np.ndarray else d[k]
                    self._add(run, place, item, backward)
            return
        if d is NotImplemented:
            raise self.unknown.error()
        if type(d) in (list, tuple):
            d = run(np.array, d)
        if (shape := getattr(bare(d), "shape", ())) != places.shape:
            try:
                np.broadcast_shapes(shape, places.shape)
            except ValueError:
                raise self._misfit(f"gives shape {shape} in place of {places.shape}") from None
        places.add(run, conjugate(run, d) if backward and places.dtype.kind == "c" else d)

    def _misfit(self, fault: str) -> UnsupportedError:
        record = self.record
        rule = record.adjoint or record.tangent or next(iter(record.transposes.values()))
        advice = "ast_xform.testing.check_rule tests a rule against finite differences."
        return UnsupportedError(
            f"the rule for {record.name} {fault}", function_origin(rule), advice
        )


def _flatten(places: Any) -> list[Place]:
    if type(places) is list:
        return [place for item in places for place in _flatten(item)]
    return [] if places is None else [places]


def _fill(places: Any, like: Any, found: dict[int, Any]) -> Any:
    """The derivatives found for some places, laid out as `like`, with zeros for the rest."""
    seen = bare(like)
    if places is not None and type(places) is not list:
        d = found[id(places)]
        return zeros(places) if d is None else d
    if isinstance(seen, (list, tuple)):
        items = [_fill(p, item, found) for p, item in zip(places or [None] * len(seen), seen)]
        return items if type(seen) is list else getattr(type(seen), "_make", tuple)(items)
    if isinstance(seen, (np.ndarray, np.number, int, float, complex)):
        return np.zeros(np.shape(seen), np.result_type(seen) if is_inexact(seen) else float)[()]
    return None


def _transpose(linear: Callable[[Any], Any], origin: Any, cotangent: Any) -> Any:
    """Apply the transpose of a linear function, whose argument is laid out as `origin`."""
    from ast_xform.dispatch.tracing import Trace  # which records steps of this kind in turn

    trace = Trace(lambda argument: _arrange(linear(argument), cotangent), (origin,))
    return trace.pull(list(_leaves(cotangent)))[0]


def _leaves(tree: Any) -> Iterator[Any]:
    if type(tree) is list or isinstance(bare(tree), tuple):
        for item in tree:
            yield from _leaves(item)
    else:
        yield tree


def _arrange(result: Any, like: Any) -> list[Any]:
    """One item of a rule's result for each leaf of `like`, in that leaf's shape."""
    if type(like) is list or isinstance(bare(like), tuple):
        missing = result is None or result is NotImplemented
        items = [None if missing else call(op.getitem, result, k) for k in range(len(like))]
        return [leaf for item, model in zip(items, like) for leaf in _arrange(item, model)]
    if result is None or like is None:
        return [None]
    return [call(np.array, result) if type(result) in (list, tuple) else result]
