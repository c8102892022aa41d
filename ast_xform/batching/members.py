"""One call of a `vmap`: its members' arguments, their program and their results."""

from __future__ import annotations

import contextlib
import dataclasses
import operator as op
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.effects import is_pure, is_view
from ast_xform.analysis.memory import Memory
from ast_xform.batching.running import Members
from ast_xform.core.axes import Layout, MismatchError, batched_arguments, map_axes
from ast_xform.core.form import Program, Var, ops, typed
from ast_xform.core.indexing import indexed
from ast_xform.core.intrinsics import show
from ast_xform.core.types import (
    INT,
    FaultyCallError,
    NotStaticError,
    Opaque,
    Scalar,
    is_number,
)
from ast_xform.specialise import attributes, objects
from ast_xform.specialise.containers.labelled import unlabelled
from ast_xform.specialise.control import PathEndsError
from ast_xform.specialise.rewrites.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Derived, Frozen, Outside, Range

_STACKED = object()  # stands for a number or an array in the structure of the result
_COMPLEX_ON_SOME_PATHS = Scalar(np.dtype(complex), None)


class Batch:
    def __init__(self, s: Specialiser, derived: Derived) -> None:
        self.s, self.derived = s, derived
        self.rows: dict[Var, Var] = {}  # for each of a member's values, those of all the members
        self.sources: dict[Var, Var] = {}  # and the argument that they are a view of
        self.count: Any = None
        self.layout = Layout(self._children, self._with_children)

    def _children(self, value: Any) -> dict[Any, Any] | None:
        s, cls = self.s, objects.kind(value)
        if objects.rows_of(s, value):
            raise NotStaticError("a long list is an argument or a result of a batch")
        if isinstance(value, tuple) or cls is list:
            return dict(enumerate(s.items(value)))
        if cls and dataclasses.is_dataclass(cls):
            names = [field.name for field in dataclasses.fields(cls)]
            return {name: attributes.get_attribute(s, value, name) for name in names}
        return objects.entries(s, value) if cls is dict else None

    def _with_children(self, value: Any, new: Sequence[Any]) -> Any:
        if (cls := objects.kind(value)) is None:
            return tuple.__new__(type(value), new)
        keys = self._children(value) or ()
        return Frozen(cls, tuple(new) if cls is list else dict(zip(keys, new, strict=True)))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        s, (in_axes, out_axes) = self.s, self.derived.request.axes
        try:
            if any(map(self._is_listed, batched_arguments(in_axes, args))):
                raise FaultyCallError("a batched argument is a list without arrays")
            args = map_axes(in_axes, tuple(args), self._argument, self.layout)
            kwargs = {
                key: self._argument(value, 0) if _has_rows(unlabelled(value)) else value
                for key, value in kwargs.items()
            }
            if not self.rows:
                raise FaultyCallError("no argument is batched")
            with self._for_back_end():
                program, result = self._trace(args, kwargs)
                results = self._run(program)
            for output, rows in zip(program.outputs, results, strict=True):
                if typed(output) == _COMPLEX_ON_SOME_PATHS:
                    s.give_up_if(s.truth(s.call(_is_all_real, rows)))
            stacked = iter(results)
            # The first failure is then found, and explained, by running the members in turn.
            s.has_speculated |= not s.native

            def placed(leaf: Any, axis: int | None) -> Any:
                return leaf if leaf is None else self._placed(next(stacked), axis)

            return map_axes(out_axes, result, placed, self.layout)
        except MismatchError:
            raise FaultyCallError("the axes do not have the structure of the values") from None

    @contextlib.contextmanager
    def _for_back_end(self) -> Iterator[None]:
        """The members are native code if they will be a GPU's threads."""
        s, outer = self.s, self.s.native
        s.native |= s.reader.policy.launches and not s.differentiating
        try:
            yield
        finally:
            s.native = outer

    def _is_listed(self, value: Any) -> bool:
        """Whether it is a list that holds no array to batch."""
        found = self._leaves(value) if objects.kind(value) is list else []
        return bool(found) and not any(_has_rows(unlabelled(leaf)) for leaf in found)

    def _leaves(self, value: Any) -> list[Any]:
        if (parts := self._children(value)) is None:
            return [value]
        return [leaf for part in parts.values() for leaf in self._leaves(part)]

    def _argument(self, value: Any, axis: int | None) -> Any:
        s, array = self.s, unlabelled(value)
        if axis is None:
            return value
        if not _has_rows(array):
            is_numeric = isinstance(array, (Var, Range)) or is_number(array)
            if is_numeric or (isinstance(array, Outside) and hasattr(array.value, "__array__")):
                raise FaultyCallError("a batched argument is not an array")
            return objects.usable(value)
        if not -len(array.type.shape) <= axis < len(array.type.shape):
            raise FaultyCallError("a batched argument has no such axis")
        rows = s.call(np.moveaxis, array, axis, 0) if axis else array
        count = s.extent(rows, 0)
        self.count = count if self.count is None else self.count
        differs = s.call(op.ne, count, self.count)
        if differs is True:
            raise FaultyCallError("the batched arguments differ in length")
        s.branch(differs, lambda: s.fail(ValueError, "the batches differ in length"), lambda: None)
        member = Var(indexed(rows.type, INT), array.label)
        member.hint = array.hint
        self.rows[member], self.sources[member] = rows, array
        return member

    def _trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Program, Any]:
        """A member's program, and the structure of its result."""
        s, before = self.s, dict(self.s.state)
        outputs: list[Any] = []

        def output(leaf: Any, axis: int | None) -> Any:
            leaf = objects.present(s, leaf)
            is_numeric = is_number(leaf) or (
                isinstance(leaf, Var) and not isinstance(leaf.type, Opaque)
            )
            if leaf is not None and (axis is None or not is_numeric):
                raise NotStaticError("a result of the members is not a number or an array to stack")
            outputs.extend([leaf] * is_numeric)
            return _STACKED if is_numeric else None

        s.batches += 1
        try:
            with s.nested() as body:
                value = unlabelled(s.call(self.derived.fn, *args, **kwargs))
                result = map_axes(self.derived.request.axes[1], value, output, self.layout)
        except PathEndsError:
            raise FaultyCallError("every member raises") from None
        finally:
            s.batches -= 1
        if any(s.state.get(key) is not old for key, old in before.items()):
            raise NotStaticError("the members change a variable or an object that they share")
        s.state = before
        return Program(body, tuple(outputs)), result

    def _placed(self, rows: Var, axis: Any) -> Var:
        if not -len(rows.type.shape) <= axis < len(rows.type.shape):
            raise FaultyCallError("a result has no such axis")
        return self.s.call(np.moveaxis, rows, 0, axis) if axis else rows

    def _are_independent(self, program: Program) -> bool:
        """Whether no member can tell that another has run."""
        arrays = {var: self.sources.get(var, var) for var in program.inputs()}
        owners = {var: self._owner(array) for var, array in arrays.items() if array.is_array}

        def are_apart(a: Var | None, b: Var | None) -> bool:
            return bool(a and b and a is not b)

        return all(
            var in self.rows
            and all(are_apart(owners[var], owners[o]) for o in owners.keys() - {var})
            for var in Memory(program).written_inputs()
        )

    def _owner(self, array: Var) -> Var | None:
        """The input, or the new array, whose memory that is; None if it is not known."""
        while (made := self.s.definitions.get(array)) and is_view(made):
            if not isinstance(array := made.args[0], Var):
                return None
        return array if array in self.s.reader.inputs or (made and is_pure(made)) else None

    def _run(self, program: Program) -> Sequence[Var]:
        s, members = self.s, Members(self.s, self.rows, self.count)
        if not s.native and any(source.fn is show for source in ops(program.body)):
            raise NotStaticError("the members print")
        if s.reader.policy.launches and Memory(program).written_inputs():
            raise NotStaticError("the members of a kernel write to their arguments")
        if not self._are_independent(program):
            return members.in_turn(program, is_marked=False)
        return self.run(members, simplified(s, program))

    def run(self, members: Members, program: Program) -> Sequence[Var]:
        return members.run(program, is_final=not self.s.differentiating)


def _is_all_real(rows: Any) -> Any:
    """Then every member may have given a float."""
    return not np.any(np.imag(rows) != 0)


def _has_rows(value: Any) -> bool:
    return isinstance(value, Var) and value.is_array and bool(value.type.shape)
