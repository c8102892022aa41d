"""From an LLVM module to a unit of object code, with lighter settings than Numba's own."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import binding, ir
from numba.core import codegen

from ast_xform.caching.digests import digest
from ast_xform.native.loader import linking
from ast_xform.native.loader.linking import Need, Unit

EXPORTED = "ast_xform.exported"  # stands for a unit's symbol until its contents are known
_needs: dict[str, Need] = {}


@functools.cache
def engine() -> Any:
    return codegen.JITCPUCodegen("ast_xform")


def symbol_of(need: Need) -> str:
    """The name under which a module declares something, which its unit will then bring along."""
    _needs[need.symbol] = need
    return need.symbol


def unit_of(module: ir.Module, unroll: bool = True) -> Unit:
    """The code of a module that defines `EXPORTED`."""
    text = str(module)
    symbol = f"ast_xform.{digest(text, unroll)}"
    needs = tuple(_needs[name] for name in module.globals if name in _needs)
    text = text.replace(f'@"{EXPORTED}"', f'@"{symbol}"')
    return linking.cached(symbol, lambda: Unit(symbol, _object_code(text, symbol, unroll), needs))


def _object_code(text: str, symbol: str, unroll: bool) -> bytes:
    """One run of the O2 pipeline, without vectorisers. Numba's own makes three runs."""
    module, target = binding.parse_assembly(text), engine()._tm
    module.verify()
    module.triple, module.data_layout = target.triple, engine()._data_layout
    for item in (*module.functions, *module.global_variables):
        if not (item.is_declaration or item.name == symbol):
            item.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = unroll
    passes = binding.create_pass_builder(target, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(target.emit_object(module))
