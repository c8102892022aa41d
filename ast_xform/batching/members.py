"""One call of a `vmap`: its members' arguments, and the best way to run them."""

from __future__ import annotations

import contextlib
import dataclasses
import operator as op
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.analysis.memory import Memory
from ast_xform.batching.masking import Masking, tidied
from ast_xform.batching.subscripts import ALL
from ast_xform.batching.variation import Variation, deciders
from ast_xform.core.axes import Layout, MismatchError, map_axes
from ast_xform.core.form import Program, Span, Stmt, Var, is_loop, ops, reads, typed, walk
from ast_xform.core.indexing import indexed
from ast_xform.core.intrinsics import independent, show
from ast_xform.core.types import (
    INT,
    FaultyCallError,
    NotStaticError,
    Opaque,
    is_number,
    is_tiny,
    numeric,
)
from ast_xform.passes.counting import CountInWhile
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.passes.exits import SinkExits
from ast_xform.runtime.arithmetic import cast
from ast_xform.specialise import objects
from ast_xform.specialise.control import PathEndsError, keep_all
from ast_xform.specialise.labelled import unlabelled
from ast_xform.specialise.rerun import Rerun
from ast_xform.specialise.simplify import simplified
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Derived, Frozen, Outside, Range


_STACKED = object()  # stands for a number or an array in the structure of the result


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
            return {name: objects.get_attribute(s, value, name) for name in names}
        return objects.entries(s, value) if cls is dict else None

    def _with_children(self, value: Any, new: Sequence[Any]) -> Any:
        if (cls := objects.kind(value)) is None:
            return tuple.__new__(type(value), new)
        keys = self._children(value) or ()
        return Frozen(cls, tuple(new) if cls is list else dict(zip(keys, new, strict=True)))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        s, (in_axes, out_axes) = self.s, self.derived.request.axes
        try:
            args = map_axes(in_axes, tuple(args), self._argument, self.layout)
            kwargs = {
                key: self._argument(value, 0) if _has_rows(unlabelled(value)) else value
                for key, value in kwargs.items()
            }
            if not self.rows:
                raise FaultyCallError("no argument is batched")
            with self._for_back_end():
                program, result = self._trace(args, kwargs)
                stacked = iter(self._run(program))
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

    # Choosing how to run them

    def _are_independent(self, program: Program) -> bool:
        """Whether no member can tell that another has run."""
        written = Memory(program).written_inputs()
        arrays = [self.sources.get(var, var) for var in program.inputs() if var.is_array]
        are_apart = len(set(arrays)) == len(arrays) and all(
            a in self.s.reader.inputs for a in arrays
        )
        return not written or (set(written) <= self.rows.keys() and (are_apart or len(arrays) == 1))

    def _run(self, program: Program) -> Sequence[Var]:
        s = self.s
        if not s.native and any(source.fn is show for source in ops(program.body)):
            raise NotStaticError("the members print")
        if s.reader.policy.launches and Memory(program).written_inputs():
            raise NotStaticError("the members of a kernel write to their arguments")
        if not self._are_independent(program):
            return self._in_turn(program, is_marked=False)
        variation = Variation(Memory(program := simplified(s, program)), self.rows)
        if (
            variation.divergent
            and not s.reader.policy.launches
            and (not s.native or (fits_lanes(program.body) and not s.differentiating))
        ):
            variation = self._for_masks(variation)
            program = variation.memory.program
        if self._suits_arrays(program, variation):
            with contextlib.suppress(NotStaticError):
                return self._together(variation)
        return self._in_turn(program, is_marked=s.native and not s.differentiating)

    def _for_masks(self, variation: Variation) -> Variation:
        """The same program, with loops that suit members which go round them together."""
        program = SinkExits(variation.memory.program, variation.divergent).result()

        def is_irregular(loop: Stmt) -> bool:
            is_plain = isinstance(loop.span.step, int) and not loop.span.backwards
            return variation.varies(reads(loop) if is_plain else deciders(loop))

        program = CountInWhile(program, is_irregular).result()
        program = DropDeadCode.run(Rerun(self.s, program).result())
        return Variation(Memory(program), self.rows)

    def _suits_arrays(self, program: Program, variation: Variation) -> bool:
        s = self.s
        if (
            variation.divergent
        ):  # an outer batch cannot batch the masks, nor a derivative the stacks
            return not (s.native or s.batches or (variation.scattered and s.differentiating))
        if not s.native:
            return True
        if any(map(is_loop, walk(program.body))) or fits_lanes(program.body):
            return False
        # Products with a matrix that the members share become one large product.
        products = [source for source in ops(program.body) if source.fn in (op.matmul, np.matmul)]
        shared = [var for use in products for var in use.reads if var not in variation.varying]
        has_matrix = any(len(var.type.shape) > 1 and not is_tiny(var.type) for var in shared)
        return has_matrix or bool(s.differentiating)

    def _together(self, variation: Variation) -> Sequence[Var]:
        s = self.s
        batch = tidied(Masking(s, variation, self.rows, self.count).result())
        s.block += batch.body
        memory, taken, results = Memory(batch), set[Var](), []
        for var in batch.outputs:  # each result is an array of its own
            roots = memory.roots(var)
            is_own = all(memory.flow.defs[root] for root in roots) and taken.isdisjoint(roots)
            is_own &= not any(
                source.fn is np.broadcast_to and source.target in memory.aliases(var)
                for source in ops(batch.body)
            )
            results.append(var if is_own else s.emit(cast, var, var.type.dtype.type))
            taken |= roots
        return results

    def _in_turn(self, program: Program, *, is_marked: bool) -> Sequence[Var]:
        s, flow = self.s, Memory(program).flow

        def member(k: Any) -> tuple[Any, ...]:
            outer, s.derived = s.derived, True  # the position is in range
            given = {var: s.emit(op.getitem, rows, k) for var, rows in self.rows.items()}
            s.derived = outer
            run = Rerun(s, program, given=given).result()
            s.block += run.body
            return run.outputs

        def outside(size: Any) -> Any:
            """An extent, if it can be had before any member has run."""
            if isinstance(size, int):
                return size
            owner, axis = size.symbol
            if owner in self.rows and axis is not None:
                return s.extent_of(dataclasses.replace(size, symbol=(self.rows[owner], axis + 1)))
            return None if flow.defs[owner] or owner in self.rows else s.extent_of(size)

        def store(k: Any, values: Sequence[Any]) -> None:
            for rows, value in zip(results, values, strict=True):
                for own, wanted in zip(s.shape(value), s.shape(rows)[1:], strict=True):
                    s.branch(s.call(op.ne, own, wanted), lambda: s.fail(ValueError), lambda: None)
                outer, s.derived = s.derived, True
                s.emit(op.setitem, rows, (k, *[ALL] * len(s.shape(value))), value)
                s.derived = outer

        def iteration(k: Var) -> bool:
            k.hint = "member"
            if is_marked:
                s.emit(independent, k)
            store(k, member(k))
            return False

        types = [numeric(typed(output)) for output in program.outputs]
        shapes, first = [tuple(map(outside, type_.shape)) for type_ in types], None
        if any(None in shape for shape in shapes):  # the first member shows what they are
            s.branch(s.call(op.eq, self.count, 0), lambda: s.fail(ArithmeticError), lambda: None)
            shapes = list(map(s.shape, first := member(0)))
        results = [
            s.emit(np.empty, (self.count, *shape), type_.dtype.type)
            for shape, type_ in zip(shapes, types, strict=True)
        ]
        for rows in results:
            rows.hint = "results"
        if first:
            store(0, first)
        s.count_loop(Span(1 if first else 0, self.count), iteration, keep_all, runs=False)
        return results


def _has_rows(value: Any) -> bool:
    return isinstance(value, Var) and value.is_array and bool(value.type.shape)
