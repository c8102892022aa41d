"""Optimise and load LLVM modules, in Numba's engine but with lighter settings than its own."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import binding
from numba.core import codegen


class _Library(codegen.JITCodeLibrary):
    """One run of the O2 pipeline, without vectorisers. Numba's own makes three runs."""

    unroll = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = self.unroll
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


@functools.cache
def engine() -> Any:
    return codegen.JITCPUCodegen("ast_xform")


def address_of(symbol: str) -> int:
    return int(engine()._engine.get_global_value_address(symbol))


def new_library(name: str, unroll: bool = True) -> Any:
    library = _Library(engine(), name)
    library.unroll = unroll
    return library
