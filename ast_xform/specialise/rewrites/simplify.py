"""The clean-up that every program gets before it is differentiated or written out."""

from __future__ import annotations

from ast_xform.analysis.lanes import fits_lanes
from ast_xform.core.form import Program, is_loop, ops, walk
from ast_xform.core.pairs import holds_complex
from ast_xform.core.types import is_tiny
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.passes.pivots import HoistPivots
from ast_xform.passes.promises import KeepPromises
from ast_xform.passes.rebinding import RebindArrays
from ast_xform.passes.redundancy import HoistInvariants, ShareResults
from ast_xform.passes.subscripts import with_joined_subscripts, with_merged_updates
from ast_xform.passes.views import SettleViews, is_uncertain
from ast_xform.runtime.arithmetic import unchanged
from ast_xform.specialise.rewrites.classes import (
    doubting_constants,
    require_firm_dtypes,
    with_exact_classes,
)
from ast_xform.specialise.rewrites.complexes.splitting import without_complex
from ast_xform.specialise.rewrites.contractions.tables import with_matrix_products
from ast_xform.specialise.rewrites.opening import with_open_calls
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.rewrites.selections import unpacked
from ast_xform.specialise.rewrites.simd.choosing import Vectorise, VectoriseProducts
from ast_xform.specialise.rewrites.tiny import ScalariseTiny
from ast_xform.specialise.rewrites.traces import without_whole_products
from ast_xform.specialise.rewrites.windows import CarryElements
from ast_xform.specialise.specialiser import Specialiser


def simplified(s: Specialiser, program: Program) -> Program:
    if any(stmt.reverses for stmt in walk(program.body)):  # a tape assigns variables again
        program = Rerun(s, program).result()
    if any(source.fn is unchanged for source in ops(program.body)):
        program = KeepPromises.run(program)
    if s.native:
        program = with_exact_classes(s, program)
        program = without_complex(s, program) if holds_complex(program) else program
    else:
        require_firm_dtypes(program)
    program = DropDeadCode.run(program)
    if any(map(is_uncertain, ops(program.body))):
        program = SettleViews.run(program)
    rebinding = RebindArrays(program)
    program = rebinding.result()
    results = [var for source in ops(program.body) for var in source.targets]
    if s.native and any(is_tiny(var.type) for var in results):
        program = Rerun(s, program).result() if rebinding.changed else program
        program = DropDeadCode.run(ScalariseTiny(s, with_open_calls(s, program)).result())
    elif rebinding.changed:
        program = DropDeadCode.run(Rerun(s, program).result())
    program = ShareResults.run(with_joined_subscripts(program) if s.native else program)
    return HoistInvariants.run(program) if s.native else program


def _hoisted(s: Specialiser, program: Program) -> Program:
    hoisting = HoistInvariants(program, speculates=True)
    program = hoisting.result()
    s.has_speculated |= hoisting.has_speculated
    return program


def _tidied(s: Specialiser, program: Program) -> Program:
    return _hoisted(s, ShareResults.run(DropDeadCode.run(program)))


def vectorised(s: Specialiser, program: Program, *, reorders: bool = False) -> Program:
    """A simplified program, with its independent loops as array operations if it may speculate."""
    if s.native:
        program = without_whole_products(s, program)
    if s.reader.policy.speculates and (dense := unpacked(s, program)) is not program:
        program, s.has_speculated = simplified(s, dense), True
    if not (s.reader.policy.speculates and any(map(is_loop, walk(program.body)))):
        return program
    if s.batches and fits_lanes(program.body):  # the members of a batch will fill the lanes
        return program
    program = _hoisted(s, with_merged_updates(program))
    rounds = [Vectorise]
    if (new := with_matrix_products(s, program, reorders=reorders)) is not program:
        program, s.has_speculated = _tidied(s, new), True
        rounds.append(VectoriseProducts)
    for kind in rounds:
        vectorising = kind(s, program, reorders=reorders)
        new = vectorising.result()
        if vectorising.done:
            s.has_speculated = True
            program = _tidied(s, new if reorders else doubting_constants(s, program, new))
    hoisting = HoistPivots(program)
    new = hoisting.result()
    if hoisting.changed:
        s.has_speculated = True
        program = simplified(s, Rerun(s, new).result())
    if (carrying := CarryElements(s, program)).windows:
        s.has_speculated = True
        program = simplified(s, carrying.result())
    return program
