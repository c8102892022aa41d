"""The tape in native code: a stack of words. An array is saved as its address and its shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Op, Var
from ast_xform.core.intrinsics import pop
from ast_xform.core.marks import tape_bytes, tape_length, tape_mark
from ast_xform.native.code import dtype_name
from ast_xform.native.nests.tasks import Action

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

MEASURES = {
    tape_bytes: "as_word(top) - as_word(tape_start(work)) + kept_bytes(work)",
    tape_length: "as_word(top) - as_word(tape_start(work)) >> 3",
    tape_mark: "mark(work)",
}


class Tape:
    """Neighbouring pushes, and neighbouring pops, move the top once."""

    def __init__(self, low: Lowering) -> None:
        self.low = low
        self.is_used = False
        self._waiting: list[tuple[Any, Var]] = []  # a value, and the variable it is popped into
        self._popped = 0
        pops = [stmt.op for defs in low.facts.flow.defs.values() for stmt in defs if stmt.op]
        self._targets = {source.args[2]: source.target for source in pops if source.fn is pop}

    def dtype_at(self, site: object) -> Any:
        return self._targets[site].type.dtype

    def push(self, source: Op) -> None:
        low, (_, value, site) = self.low, source.args
        if self._popped:
            self.settle()
        self.is_used, target = True, self._targets[site]
        if target.is_array:
            view = low.schedule.store(low.view(value))
            low.schedule.tasks.append(Action(lambda: None, [view]))  # it must be in memory
            self._waiting.append((view, target))
        else:
            self._waiting.append((low.scalar(value, target.type.dtype, may_wait=True), target))

    def pop(self, source: Op) -> Any:
        low, target = self.low, source.target
        if self._waiting:
            low.flush()
            self.settle()
        value, dtype = low.variable(target), dtype_name(target.type.dtype)
        words = [(value, f"peek(top, {{}}, {dtype})")]
        if target.is_array:
            value.source.buffer.on_tape = True
            pointer, *numbers = low.description(target, value, value.source.buffer.pointer)
            words = [(pointer, f"peek_pointer(top, {{}}, {dtype})")]
            words += [(name, "peek(top, {}, np.int64)") for name in numbers]
        if width := low.facts.widths.get(target):
            self._popped += width
            low.code.line(f"{value} = peek_lanes(top, {-self._popped}, {width})")
            return value
        self._popped += len(words)
        for k, (name, text) in enumerate(words):
            low.code.line(f"{name} = {text.format(k - self._popped)}")
        return value

    def measure(self, source: Op) -> str:
        self.low.flush()
        self.settle()
        return self.low.code.assign(MEASURES[source.fn])

    def cut(self, source: Op) -> None:
        low, (_, length, mark, *spared) = self.low, source.args
        for array in spared:
            low.schedule.store(low.view(array))
        low.flush()
        self.settle()
        low.code.line(f"top = advance(tape_start(work), {low.integer(length)})")
        low.code.line(f"release(work, {low.integer(mark)})")

    def settle(self) -> None:
        """Bring the top up to date. The schedule must have been flushed."""
        code = self.low.code
        words: list[str] = []
        for value, target in self._waiting:
            if target.is_array:
                words += self.low.description(target, value, value.pointer(code))
            elif width := self.low.facts.widths.get(target):
                words += [f"lane_of({value}, {k})" for k in range(width)]
            else:
                words.append(value)
        for start in range(0, len(words), 24):
            code.line(f"top = push(work, top, {', '.join(map(str, words[start : start + 24]))})")
        if self._popped:
            code.line(f"top = rewind(top, {self._popped})")
        self._waiting, self._popped = [], 0
