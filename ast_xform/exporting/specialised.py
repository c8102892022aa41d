"""The tree of an exported derivative, batch or `jit`."""

from __future__ import annotations

import itertools
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.scopes import bound_names
from ast_xform.api.compiling import Compilation
from ast_xform.autodiff.requests import Differentiator
from ast_xform.core.form import Block, Program, Stmt, Var, ops
from ast_xform.core.routines import Routine
from ast_xform.core.transforms import Request, Transform
from ast_xform.core.types import NotStaticError, Opaque, sample
from ast_xform.emit.python import Writer
from ast_xform.errors import UnsupportedError
from ast_xform.exporting.assumptions import ExportReader, Levels, refusal, value_of
from ast_xform.exporting.linking import Variable
from ast_xform.exporting.parameters import Example
from ast_xform.exporting.support import as_float, as_number, check_array
from ast_xform.exporting.tidying import tidy, without_idle_checks
from ast_xform.frontend.naming import Names
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant, quote, quote_expr
from ast_xform.frontend.trees import walk
from ast_xform.passes.describing import describe
from ast_xform.runtime.arithmetic import extent, overlaps_itself
from ast_xform.specialise.policy import Policy
from ast_xform.specialise.values import Outside

_TWINS = {float: np.float64, np.float64: float, int: np.int64, np.int64: int}
_WHOLE = {float: int, np.float64: np.int64}  # what may stand for a float, and promotes alike


class _PlainCall(Transform):
    """A callable that is no transform, as the compiler takes one."""

    def __init__(self, fn: Any) -> None:
        self.fn, self.request = fn, Request("call")

    def dispatched(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


class Export(Compilation):
    """Making one specialises the call, or raises `NotStaticError`."""

    def __init__(
        self, example: Example, title: str, levels: Levels, is_jit: bool, native: bool = False
    ) -> None:
        super().__init__(_PlainCall(example.g), example.args, example.kwargs, Policy())
        self.example, self.name, self.positional = example, title, example.positional
        self.parameters = [parameter.name for parameter in example.parameters]
        self.reader: ExportReader = ExportReader(self.parameters, levels, is_jit, native)
        self.s = Differentiator(self.reader)
        self.s.always_has_routines, self.s.has_fallback = True, False
        self.program, self.result = self.trace()
        if self.s.backward:
            raise NotStaticError("the two halves of a split derivative share a tape")
        if any(use.derived for use in ops(self.program.body)) and not self.s.unhandled:
            self.program = without_idle_checks(self.program)
        self.names = Names([*self.parameters, title])
        self.fixed, _ = self._inputs(self.program.inputs(), self.names)

    def for_kernel(self) -> Export:
        """The call as native code has it, in which batches and recursion are loops."""
        calls = [use.fn for use in ops(self.program.body)]
        if not (self.s.has_speculated or any(isinstance(fn, Routine) for fn in calls)):
            return self
        twin = Export(self.example, self.name, self.reader.levels, is_jit=True, native=True)
        known = {_key(self.reader.inputs[var]): name for var, name in self.fixed.items()}
        keys = {var: _key(twin.reader.inputs[var]) for var in twin.fixed}
        if not known.keys() >= set(keys.values()):
            raise NotStaticError("native code would need other inputs")
        twin.fixed, twin.names = {var: known[key] for var, key in keys.items()}, self.names
        return twin

    def length(self) -> int:
        return sum(use.fn is not extent for use in ops(self.program.body))

    def _keep_apart(self, program: Program) -> None:
        count = len(self.reader.guards)
        super()._keep_apart(program)
        del self.reader.guards[count:]  # `_overlaps` writes these more plainly

    def _result(self, value: Any, spell: Any) -> Any:
        if isinstance(value, Outside) and not self.reader.is_given(value.path):
            return constant(value.value)
        return super()._result(value, spell)

    def returned(self, spell: Any) -> Stmt:
        return gast.Return(self._result(self.result, lambda var: spell(self.outputs[var])))

    def function(self, kernel_call: Block) -> Stmt:
        """The definition: checks, the call of a kernel if there is one, and the NumPy code."""
        routines = [use.fn for use in ops(self.program.body) if isinstance(use.fn, Routine)]
        for program in (self.program, *(routine.program for routine in routines)):
            describe(program)
        writer = Writer(self.program, self.fixed, self.names)
        work = [*kernel_call, *writer.body, self.returned(writer.operand)]
        work[0].spaced = work[len(kernel_call)].spaced = True
        start = [*self.example.checks(self.name), *self.reader.checks(self._typed, self.name)]
        start += self._overlaps()
        constants, assigned = {}, bound_names(work)
        for var, identifier in self.fixed.items():
            path = self.reader.inputs[var]
            if var in self.reader.arguments:
                continue
            if not self.reader.is_given(path):
                path = constant(Variable(var.hint or identifier, value_of(path)))
            if isinstance(path, gast.Constant) and identifier not in assigned:
                constants[identifier] = path
            else:
                start += quote("var = path", var=identifier, path=path)
        body = [_Relink(constants, self.reader.classes).visit(stmt) for stmt in start + work]
        function = gast.FunctionDef(self.name, self.example.arguments(), body, [], None, None, [])
        tidy(function)
        return function

    def _typed(self, var: Var) -> Block:
        """Check an argument's type, and give it its variable."""
        path = self.reader.arguments[var]
        parts = {"x": path, "text": constant(to_source(path)), "var": self.fixed.get(var)}
        is_fetched = var in self.fixed and not isinstance(path, gast.Name)
        if var.is_array:
            parts |= {"check": check_array, "dtype": var.type.dtype.type, "n": len(var.type.shape)}
            return quote("check(x, text, dtype, n)" + "\nvar = x" * is_fetched, **parts)
        kinds = [type(sample(var.type))]
        if kinds[0] in _TWINS and self._is_all_64_bits():
            kinds.append(_TWINS[kinds[0]])
        kinds += [_WHOLE[kind] for kind in kinds if kind in _WHOLE]
        target = "var = " * (var in self.fixed)
        if kinds[:2] == [float, np.float64]:
            return quote(f"{target}convert(x, text)", convert=as_float, **parts)
        return quote(f"{target}convert(x, text, kinds)", convert=as_number, kinds=kinds, **parts)

    def _is_all_64_bits(self) -> bool:
        """Whether Python's numbers and NumPy's promote alike."""
        used = [var for use in ops(self.program.body) for var in (*use.reads, *use.targets)]
        dtypes = {var.type.dtype for var in used if not isinstance(var.type, Opaque)}
        return dtypes <= set(map(np.dtype, (bool, np.int64, np.float64, np.complex128)))

    def _overlaps(self) -> Block:
        reader, block = self.reader, []
        changed = {*self.written, *reader.copied}
        for a, b in itertools.combinations([var for var in reader.arguments if var.is_array], 2):
            if a in changed or b in changed:
                x, y = reader.arguments[a], reader.arguments[b]
                test = quote_expr("overlap(x, y)", overlap=np.may_share_memory, x=x, y=y)
                message = f"{to_source(x)} and {to_source(y)} must not share memory"
                block += refusal(test, ValueError, message)
        for var in filter(reader.arguments.__contains__, self.written):
            test = quote_expr("overlaps(x)", overlaps=overlaps_itself, x=reader.arguments[var])
            message = f"the elements of {to_source(reader.arguments[var])} must not share memory"
            block += refusal(test, ValueError, message)
        return block


def _key(path: Any) -> tuple[Any, ...]:
    """Equal for two paths only if they lead to the same place."""
    held = [node.value for node in walk([path]) if isinstance(node, gast.Constant)]
    return to_source(path), *[id(value) for value in held if not isinstance(value, int | str)]


class _Relink(gast.NodeTransformer):
    """Point at the module's constants, and at the classes of the arguments."""

    def __init__(self, constants: dict[str, Any], classes: dict[type, Any]) -> None:
        self.constants, self.classes = constants, classes

    def visit_Name(self, node: Any) -> Any:
        return self.constants.get(node.id, node)

    def visit_Constant(self, node: Any) -> Any:
        if isinstance(node.value, type) and node.value in self.classes:
            return quote_expr("type(x)", type=type, x=self.classes[node.value])
        return node

    def visit_Raise(self, node: Any) -> Any:
        if getattr(node.exc.func, "value", None) is UnsupportedError:  # a seed of the wrong shape
            node.exc = gast.Call(constant(ValueError), node.exc.args[:1], [])
        return self.generic_visit(node)
