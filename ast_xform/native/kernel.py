"""Compiling a program, and the Python that calls the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.core.form import Block, Program, Var, variables
from ast_xform.core.pairs import is_complex, part_dtype
from ast_xform.core.types import NotStaticError, Opaque
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.native import machine
from ast_xform.native.backups import Part, spelled_part, written_parts
from ast_xform.native.classes import by_class
from ast_xform.native.code import KERNEL_GLOBALS
from ast_xform.native.loader.workspace import Workspace
from ast_xform.native.lowering.walk import Lowering
from ast_xform.native.nests.arrays import Buffer, Source, View
from ast_xform.native.preparing.primitives import check_dtype, prepared
from ast_xform.runtime.pairs import complex_from_row, from_row, from_rows
from ast_xform.specialise.rewrites.classes import with_tagged_outputs
from ast_xform.specialise.specialiser import Specialiser


@dataclass(frozen=True)
class Kernel:
    """`function(state, *inputs)` returns the values of `computed`, or None if it gives up."""

    function: Callable[..., Any]
    source: str
    slots: int
    inputs: list[Var]
    outputs: tuple[Any, ...]
    computed: list[Var]
    assumes_shapes: bool  # it also gives up if an extent turns out to be broadcast
    parts: Mapping[Var, list[Part]]  # of the inputs that it writes

    def call(
        self, fixed: Mapping[Var, str], written: Sequence[Var], again: Any, names: Names
    ) -> tuple[Block, list[Any]]:
        """Statements that run the kernel, or else return `again`; and each output's expression."""
        body, restore = [], []
        for var in written:
            places = [spelled_part(part, fixed) for part in self.parts.get(var, ())]
            for place in places or [...]:
                parts = {"old": names.fresh(f"old_{fixed[var]}"), "a": fixed[var], "place": place}
                body += quote("old = a[place].copy()" if places else "old = a.copy()", **parts)
                restore += quote("a[place] = old", **parts)
        results = {var: names.fresh(var.label or "result") for var in self.computed}
        idle, kernel = constant([]), constant(self.function)
        idle.label, kernel.label = "idle_workspaces", "kernel"
        body += quote(
            """
            try:
                workspace = idle.pop()
            except empty:
                workspace = new(slots)
            results = kernel(workspace.state, inputs)
            idle.append(workspace)
            if results is None:
                restore
                return again
            unpack
            """,
            workspace=names.fresh("workspace"),
            results=(packed := names.fresh("results")),
            idle=idle,
            empty=IndexError,
            new=Workspace,
            slots=self.slots,
            kernel=kernel,
            inputs=[_argument(var, fixed[var]) for var in self.inputs],
            restore=restore,
            again=again,
            unpack=quote("each = packed", each=[*results.values()], packed=packed)
            if results
            else [],
        )

        def spelled(output: Any) -> Any:
            if isinstance(output, tuple):
                return by_class(output, spelled)
            if not isinstance(output, Var):
                return constant(output)
            if output not in results:
                return name(fixed[output])
            if is_complex(output):
                number = complex_from_row if getattr(output.type, "python", False) else from_row
                joined = from_rows if output.is_array else number
                return quote_expr("joined(x)", joined=joined, x=results[output])
            if output.is_array or output.type.python:
                return name(results[output])
            return quote_expr("kind(x)", kind=output.type.dtype.type, x=results[output])

        return body, [spelled(output) for output in self.outputs]


def _is_in_memory(var: Var) -> bool:
    return var.is_array or is_complex(var)


def _argument(var: Var, identifier: str) -> Any:
    is_boxed = _is_in_memory(var) and not var.is_array
    return quote_expr("array(x)", array=np.array, x=identifier) if is_boxed else name(identifier)


def _receive(low: Lowering, var: Var) -> str:
    """Bind an input, and return the name of its parameter."""
    code, parameter = low.code, low.code.fresh(var.label)
    check_dtype(var)
    if not _is_in_memory(var):
        low.values[var] = parameter
        return parameter
    shape = []
    for k, size in enumerate(var.type.shape):
        known = low.known_extent(size)
        shape.append(code.assign(f"{parameter}.shape[{k}]", "n") if known is None else known)
    strides: list[Any] = [
        code.assign(f"stride({parameter}, {k})", "s")
        for k in range(len(shape))
        if not var.type.contiguous
    ]
    if is_complex(var):
        shape, strides = [*shape, 2], strides and [*strides, 1]
    buffer = Buffer(code.assign(f"address({parameter})", f"{parameter}_data"), var)
    source = Source(buffer, tuple(shape), part_dtype(var.type.dtype), tuple(strides) or None)
    low.bind(var, View.of(source))
    return parameter


def _check_results(low: Lowering, computed: Sequence[Var]) -> None:
    memory, seen = low.facts.memory, set()  # type: ignore[var-annotated]
    for var in computed:
        if isinstance(var.type, Opaque):
            raise NotStaticError("text is returned")
        roots = memory.roots(var)
        if roots & seen or any(not memory.flow.defs[root] for root in roots):
            raise NotStaticError("a result may share memory with an argument or another result")
        seen |= roots


def lowered(
    s: Specialiser, program: Program, kind: type[Lowering] = Lowering
) -> tuple[Lowering, dict[Var, str], list[Var]]:
    """The kernel's body, the parameter for each input, and the variables that it returns."""
    program = with_tagged_outputs(s, prepared(s, program))
    low = kind(program, not s.reader.policy.speculates)
    low.is_strict = s.reader.policy.strict
    code, flow = low.code, low.facts.flow
    parameters = {var: _receive(low, var) for var in sorted(program.inputs(), key=hash)}
    computed = [var for var in dict.fromkeys(variables(program.outputs)) if flow.defs[var]]
    _check_results(low, computed)
    low.allocator.returned = {
        var: code.fresh(var.label or "result") for var in computed if _is_in_memory(var)
    }
    low.block(program.body)

    returned = []
    for var in computed:
        if not _is_in_memory(var):
            returned.append(low.scalar(var, var.type.dtype))
            continue
        view = low.view(var)
        if view.source.buffer.root is not var:
            view = low.schedule.copy(view, var)
        low.schedule.flush([low.schedule.store(view)])
        returned.append(low.allocator.returned[var])
    code.line(f"return ({''.join(f'{item}, ' for item in returned or ['0'])})")
    return low, parameters, computed


def argument_type(var: Var, is_written: bool) -> tuple[Any, int | None, bool, bool]:
    rank = len(var.type.shape) if _is_in_memory(var) else None
    return part_dtype(var.type.dtype).type, rank, getattr(var.type, "contiguous", True), is_written


def compile_program(s: Specialiser, program: Program, title: str) -> Kernel:
    low, parameters, computed = lowered(s, program)
    code, inputs = low.code, list(parameters)
    outputs = low.facts.memory.program.outputs
    function_name = code.fresh(f"{title}_kernel")
    start = ["    work = begin(state)"] + ["    top = tape_start(work)"] * low.tape.is_used
    start += ["    clock = start_clock()"] * code.has_clock
    header = f"def {function_name}({', '.join(['state', *parameters.values()])}):"
    source = "\n".join([header, *start, *code.lines, ""])
    source = "\n\n".join([source, *code.parts.values()])
    namespace = KERNEL_GLOBALS | code.globals
    exec(compile(source, f"<ast_xform {function_name}>", "exec"), namespace)
    namespace |= {part: machine.Part(namespace[part]) for part in code.parts}
    written = low.facts.memory.written_inputs()
    types = [(np.int64, 1, True, True), *(argument_type(var, var in written) for var in inputs)]
    function = machine.compile_kernel(namespace[function_name], types)
    return Kernel(
        function,
        source,
        low.allocator.slots,
        inputs,
        outputs,
        computed,
        code.has_assumed,
        {var: written_parts(low.facts.memory, var) for var in written},
    )
