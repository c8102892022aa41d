"""A loop over independent members as a kernel, with a thread for each member.

The body is lowered as it is for the processor. A thread's tape is in its local memory, and the
kernel is compiled again with a longer one if that overflows.
"""

from __future__ import annotations

import importlib
import tempfile
from typing import Any

import numpy as np

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.core.form import Program, Stmt, ops
from ast_xform.core.types import NotStaticError
from ast_xform.native.code import KERNEL_GLOBALS
from ast_xform.native.kernel import argument_type, lowered
from ast_xform.native.lowering.call_outs import is_call_out
from ast_xform.native.lowering.walk import Lowering
from ast_xform.native.machine import ptx
from ast_xform.native.preparing.primitives import prepared
from ast_xform.specialise.specialiser import Specialiser

_THREADS_IN_A_BLOCK = 128
_TAPES = (128, 1024, 8192)  # words. The driver sets that much aside for every resident thread.


class _ThreadLowering(Lowering):
    def __init__(self, program: Program, stretches: bool) -> None:
        super().__init__(program, stretches)
        self.code.is_in_part, self.code.has_vectors = True, False


def _loaded(module: str) -> Any:
    """The kernel of an LLVM module, which takes a grid, a block and a tuple of arguments."""
    cupy = importlib.import_module("cupy")
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/kernel.ptx", "w") as file:
            file.write(ptx.assembly(module))
        kernel = cupy.RawModule(path=path).get_function(ptx.KERNEL)
        return kernel.kernel  # loaded, so that the file can go


class Launch:
    """`run(start, stop, *inputs)` runs those members, or raises `ArithmeticError`."""

    def __init__(self, s: Specialiser, loop: Stmt) -> None:
        outer, s.native = s.native, True
        try:
            member = prepared(s, Program(loop.body, ()))
            if not fits_lanes(member.body) or any(map(is_call_out, ops(member.body))):
                raise NotStaticError("a member does more than arithmetic on numbers", loop.origin)
            low, parameters, _ = lowered(s, member, _ThreadLowering)
        finally:
            s.native = outer
        index = parameters.pop(loop.target.var, None) or low.code.fresh("member")
        self.inputs = list(parameters)
        start = ["    top = work = stack_buffer(TAPE, np.int64)", "    clock = start_clock()"]
        header = f"def member_kernel({', '.join([index, *parameters.values()])}):"
        self.source = "\n".join([header, *start, *low.code.lines, ""])
        self._globals = KERNEL_GLOBALS | low.code.globals
        self._types = [argument_type(var, is_written=True) for var in self.inputs]
        self._tapes = list(_TAPES if low.tape.is_used else [1])
        self._kernel = self._compiled()

    def _compiled(self) -> Any:
        namespace: dict[str, Any] = (
            self._globals | ptx.instructions(self._tapes[0]) | {"TAPE": self._tapes[0]}
        )
        exec(compile(self.source, "<ast_xform member_kernel>", "exec"), namespace)
        return _loaded(ptx.module_of(namespace["member_kernel"], self._types))

    def run(self, start: int, stop: int, *values: Any) -> None:
        if start >= stop:
            return
        status = importlib.import_module("cupy").zeros(1, np.int64)
        words: list[Any] = [np.int64(status.data.ptr), np.int64(start), np.int64(stop)]
        for var, value in zip(self.inputs, values, strict=True):
            if var.is_array:
                words += map(np.int64, (value.data.ptr, *value.shape, *value.strides))
            else:
                words.append(var.type.dtype.type(value))
        blocks = -((start - stop) // _THREADS_IN_A_BLOCK)
        self._kernel((blocks,), (_THREADS_IN_A_BLOCK,), tuple(words))
        (outcome,) = status.get()
        if outcome == ptx.TAPE_IS_FULL and len(self._tapes) > 1:
            del self._tapes[0]
            self._kernel = self._compiled()
            self.run(start, stop, *values)  # members write only their results
        elif outcome:
            raise ArithmeticError("a member gave up")
