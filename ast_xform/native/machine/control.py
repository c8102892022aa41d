"""Branches, loops and subroutines for instructions that need more than a straight line."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from numba.core import cgutils, types

from ast_xform.native.loader.linking import Need, Unit

from .datatypes import Type, llvm_type
from .library import EXPORTED, symbol_of, unit_of
from .values import Emitter, Operand, Value, builder, call, emitter, emitting, value


class Variable:
    """A value that changes. LLVM keeps it in a register."""

    def __init__(self, initial: Operand) -> None:
        initial = value(initial)
        self.type, self.slot = initial.type, stack_slot(initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(builder().load(self.slot), self.type)

    def set(self, new: Operand) -> None:
        builder().store(value(new).ir, self.slot)


def stack_slot(type_: ir.Type, count: int | None = None) -> ir.AllocaInstr:
    with builder().goto_entry_block():
        return builder().alloca(type_, count)


@contextlib.contextmanager
def when(condition: Value, likely: bool | None = None) -> Iterator[None]:
    """Run the body if the condition holds."""
    emit = builder()
    body, after = emit.append_basic_block("then"), emit.append_basic_block("after")
    _branch(condition, body, after, likely)
    emit.position_at_end(body)
    yield
    if not emit.block.is_terminated:
        emit.branch(after)
    emit.position_at_end(after)


def _branch(condition: Value, yes: ir.Block, no: ir.Block, likely: bool | None) -> None:
    branch = builder().cbranch(condition.ir, yes, no)
    if likely is not None:
        branch.set_weights([2000, 1] if likely else [1, 2000])


def either(
    condition: Value,
    yes: Callable[[], Value | None],
    no: Callable[[], Value | None],
    likely: bool | None = None,
) -> Value:
    """Run one of two pieces of code, and give its result if both have one."""
    emit = builder()
    *arms, after = (emit.append_basic_block(name) for name in ("yes", "no", "after"))
    _branch(condition, arms[0], arms[1], likely)
    results = []
    for block, arm in zip(arms, (yes, no), strict=True):
        emit.position_at_end(block)
        if (result := arm()) is not None:
            results.append((result, emit.block))
        emit.branch(after)
    emit.position_at_end(after)
    if not results:
        return Value(None, types.none)
    merged = emit.phi(results[0][0].ir.type)
    for result, block in results:
        merged.add_incoming(result.ir, block)
    return Value(merged, results[0][0].type)


@contextlib.contextmanager
def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """Run the body over a range with a positive step."""
    bounds = (value(x).ir for x in (start, stop, step))
    with cgutils.for_range_slice(builder(), *bounds) as (index, _):
        yield Value(index, types.int64)


def require_memory(allocated: Value) -> None:
    """Leave the function, to raise `MemoryError`, unless the allocation succeeded."""
    target = emitter()
    if target.out_of_memory is None:
        target.out_of_memory = target.builder.append_basic_block("out_of_memory")
    after = target.builder.append_basic_block("allocated")
    _branch(allocated, after, target.out_of_memory, likely=True)
    target.builder.position_at_end(after)


def give(result: Operand) -> None:
    """Return from a subroutine."""
    builder().ret(value(result).ir)


def add_attributes(function: ir.Function, *names: str) -> None:
    set.update(function.attributes, names)  # llvmlite's `add` knows only the older attributes


def define(function: ir.Function, parameters: Sequence[Type], body: Callable[..., Operand]) -> None:
    """Give `function` a body. It returns zero if memory runs out."""
    entry, start = function.append_basic_block("entry"), function.append_basic_block("start")
    ir.IRBuilder(entry).branch(start)
    with emitting(Emitter(ir.IRBuilder(start))) as target:
        give(body(*map(Value, function.args, parameters)))
        if target.out_of_memory is not None:
            ir.IRBuilder(target.out_of_memory).ret(function.ftype.return_type(None))


def add_subroutine(
    module: ir.Module, name: str, parameters: Sequence[Type], body: Callable[..., Operand]
) -> None:
    prototype = ir.FunctionType(llvm_type(types.int64), [llvm_type(t) for t in parameters])
    define(ir.Function(module, prototype, name), parameters, body)


@functools.cache
def compile_subroutine(body: Callable[..., Operand], *parameters: Type) -> Unit:
    """`body`, which returns an int64, compiled for these argument types."""
    add_subroutine(module := ir.Module(body.__name__), EXPORTED, parameters, body)
    return unit_of(module, unroll=False)


def address_of(need: Need) -> Value:
    """The address that the linker gives something, as a word."""
    module, name = builder().module, symbol_of(need)
    unsized = ir.ArrayType(llvm_type(types.int64), 0)
    item = module.globals.get(name) or ir.GlobalVariable(module, unsized, name)
    return Value(builder().ptrtoint(item, llvm_type(types.int64)), types.int64)


def subroutine(body: Callable[..., Operand]) -> Callable[..., Value]:
    """Compile `body`, which returns an int64, once per process and argument types."""

    @functools.wraps(body)
    def invoke(*operands: Operand) -> Value:
        values = [value(x) for x in operands]
        name = symbol_of(compile_subroutine(body, *(x.type for x in values)))
        return Value(call(name, llvm_type(types.int64), *(x.ir for x in values)), types.int64)

    return invoke
