"""Compiling a derivative or a batch whose arrays are CuPy's."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gast

from ast_xform.analysis.memory import Memory
from ast_xform.api.compiling import Compilation
from ast_xform.api.specialisations import Specialisation
from ast_xform.core.form import Program
from ast_xform.core.transforms import Transform
from ast_xform.core.types import NotStaticError
from ast_xform.frontend.quoting import quote_expr
from ast_xform.native.gpu.arrays import on_device
from ast_xform.specialise.policy import Policy


class _DeviceCompilation(Compilation):
    def trace(self) -> tuple[Program, Any]:
        program, result = super().trace()
        if not (self.s.derivatives or self.s.has_speculated):
            raise NotStaticError("CuPy runs this as it is")
        placed, self.launches = on_device(self.s, program)
        renamed = dict(zip(program.outputs, placed.outputs, strict=True))
        self.outputs = {old: renamed[new] for old, new in self.outputs.items()}
        copy, inputs = importlib.import_module("cupy").asarray, self.reader.inputs
        for var in placed.inputs():
            if var.is_array and var not in self.reader.on_device:
                inputs[var] = quote_expr("copy(path)", copy=copy, path=inputs[var])
        return placed, result

    def _keep_apart(self, program: Program) -> None:
        if Memory(program).written_inputs():
            raise NotStaticError("a call on CuPy arrays writes to an array that it was given")
        self.written = []

    def _define(self, body: list[gast.AST], *others: Any) -> tuple[Callable[..., Any], str]:
        function, source = super()._define(body, *others)
        kernels = "".join(f"{launch.source}\n\n" for launch in self.launches)
        return function, kernels + source


def compiled_for_device(
    transform: Transform,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    general: Callable[[NotStaticError], Any],
) -> tuple[Specialisation, Compilation]:
    """Batches are kernels if they can be, and otherwise array operations."""
    policy = Policy(device=True, exact_extents=12)
    with contextlib.suppress(NotStaticError):
        compilation = _DeviceCompilation(transform, args, kwargs, replace(policy, launches=True))
        return compilation.as_python(), compilation
    compilation = _DeviceCompilation(transform, args, kwargs, policy)
    try:
        return compilation.as_python(), compilation
    except NotStaticError as failure:
        return compilation.unspecialised(general(failure), failure), compilation
