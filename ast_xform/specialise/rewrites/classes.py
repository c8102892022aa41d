"""Following, at run time, the class of a number that depends on the path taken."""

from __future__ import annotations

import functools
import operator as op
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_xform.analysis.classes import Case, Classes, mixed_outputs, mixes_dtypes, passed_on
from ast_xform.analysis.memory import Memory, closure
from ast_xform.core.form import (
    COPY,
    Op,
    Program,
    Var,
    ops,
    reads,
    substitute,
    typed,
    variables,
    walk,
)
from ast_xform.core.intrinsics import larger, select
from ast_xform.core.tags import class_of, may_be_narrow, of_class
from ast_xform.core.types import PYTHON_NUMBERS, NotStaticError, Scalar, numeric, sample
from ast_xform.passes.dead_code import DropDeadCode
from ast_xform.runtime.arithmetic import cast
from ast_xform.runtime.results import CLASSES
from ast_xform.specialise import calls
from ast_xform.specialise.control import PathEndsError
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Compound


@dataclass(frozen=True, eq=False)
class Tagged(Compound):
    """A number of class `CLASSES[tag]`. `exact` has it for each class that `held` may round."""

    tag: Any
    held: Any
    exact: dict[type, Any]


def converted(s: Specialiser, value: Any, cls: type) -> Any:
    if numeric(typed(value)).dtype.kind == "c" != np.dtype(cls).kind:
        value = s.call(np.real, value)
    return s.call(cls, value) if cls in PYTHON_NUMBERS else s.call(cast, value, cls)


class FollowClasses(Rerun):
    """Tag the numbers that need it, and repeat each unfaithful operation for each of its cases."""

    def __init__(self, s: Specialiser, program: Program, *, for_caller: bool = False) -> None:
        super().__init__(s, program)
        self.classes = classes = Classes(program)
        self.for_caller = for_caller
        self.unfaithful = {x for x in classes.operations if not classes.is_faithful(x)}
        sources: dict[Var, list[Var]] = defaultdict(list)
        for source in classes.operations:
            if source.targets and classes.is_mixed(source.target):
                sources[source.target] += filter(classes.is_mixed, source.reads)
        asked = [var for source in self.unfaithful for var in source.reads if classes.is_mixed(var)]
        outputs = mixed_outputs(classes, program)
        asked += [var for var in outputs if for_caller or classes.lossy(var) or self._reals(var)]
        self.tagged = closure(asked, sources)

    def _reals(self, var: Var) -> list[type]:
        """The classes of a complex variable that are not complex."""
        is_complex = var.type.dtype.kind == "c"
        return [cls for cls in self.classes.of(var) if is_complex and np.dtype(cls).kind != "c"]

    def finish(self) -> tuple[Any, ...]:
        found = {var: self._output(var) for var in mixed_outputs(self.classes, self.program)}
        outputs = self.program.outputs
        return tuple(substitute(outputs, lambda v: found[v] if v in found else self.whole(v)))

    def _output(self, var: Var) -> Any:
        s, value = self.s, self.value(var)
        if not isinstance(value, Tagged):
            return value
        if self.for_caller:
            exact = [(CLASSES.index(cls), x) for cls, x in value.exact.items()]
            return tuple(map(CLASSES.index, self.classes.of(var))), value.tag, value.held, *exact

        def rebuilt(case: Case) -> Any:
            if case[var] in self._reals(var):  # its parts could not tell its class
                s.fail(TypeError)
            return self._as_in(var, case)

        return self._for_cases([var], rebuilt)

    def whole(self, var: Var) -> Any:
        value = self.value(var)
        return value.held if isinstance(value, Tagged) else value

    def assign(self, var: Var, value: Any) -> None:
        if _is_mixed(value) and len(options := self.classes.of(var)) == 1:
            value = converted(self.s, value, *options)
        super().assign(var, value)

    # Tagged values

    def _tagged(self, value: Any, var: Var, source: Any = None) -> Tagged:
        """A value for `var`. If it is tagged already, it is that of the variable `source`."""
        lossy = self.classes.lossy(var)
        if not isinstance(value, Tagged):
            own = type(sample(numeric(typed(value))))
            exact = {cls: value if cls is own else cls(0) for cls in lossy}
            return Tagged(CLASSES.index(own), value, exact)
        exact = {}
        for cls in lossy:
            is_possible = cls in self.classes.of(source)
            exact[cls] = self._as_in(source, {source: cls}) if is_possible else cls(0)
        return Tagged(value.tag, value.held, exact)

    def _as_in(self, var: Var, case: Case) -> Any:
        """A variable's value, with the class that it has in one case."""
        value = self.value(var)
        if var not in case or not isinstance(value, Tagged):
            return self.whole(var)
        cls = case[var]
        if (constant := self.classes.of(var)[cls]) is not None:
            return constant
        return value.exact[cls] if cls in value.exact else converted(self.s, value.held, cls)

    def _for_cases(self, mixed: list[Var], action: Callable[[Case], Any], case: Any = None) -> Any:
        """Branch on the tags of these variables, and merge what `action` gives in each case."""
        s, case = self.s, case or {}
        if not mixed:
            return action(case)
        var, *rest = mixed
        value = self.value(var)
        if not isinstance(value, Tagged):
            return self._for_cases(rest, action, case)

        def among(classes: list[type]) -> Any:
            first = functools.partial(self._for_cases, rest, action, case | {var: classes[0]})
            if len(classes) == 1:
                return first()
            is_first = s.call(op.eq, value.tag, CLASSES.index(classes[0]))
            return s.branch(is_first, first, lambda: among(classes[1:]))

        return among(list(self.classes.of(var)))

    def _mixed(self, source: Op) -> list[Var]:
        return [var for var in dict.fromkeys(source.reads) if self.classes.is_mixed(var)]

    # Operations

    def operation(self, source: Op) -> Any:
        target = source.targets[0] if source.targets else None
        is_tagged = target in self.tagged
        if source.fn is class_of:
            return self._for_cases(self._mixed(source), functools.partial(self._tag, source))
        if source.fn is of_class:
            return self._item(source)
        if passed_on(source) and (is_tagged or source in self.unfaithful):
            return self._choice(source)
        if source in self.unfaithful or (is_tagged and self.classes.lossy(source.target)):
            return self._for_cases(self._mixed(source), functools.partial(self._in_case, source))
        value = super().operation(source)
        if not is_tagged:
            return value
        if not self.classes.follows_classes(source):
            return self._tagged(value, source.target)

        def tag(case: Case) -> int:
            found = self.classes.outcome(source, case)
            return CLASSES.index(found[0]) if found else 0

        return Tagged(self._for_cases(self._mixed(source), tag), value, {})

    def _tag(self, source: Op, case: Case) -> int:
        """The tag of a list's item. A kernel gives up if the list would round it."""
        s, value, dtype = self.s, self._operand(source.args[0], case), source.args[1]
        own = numeric(typed(value))
        if own.dtype.kind in "iu" and dtype.kind not in "iu":
            limit = 2 ** (np.finfo(dtype).nmant + 1)
            is_exact = s.call(op.and_, s.call(op.le, value, limit), s.call(op.ge, value, -limit))
            s.branch(is_exact, lambda: None, lambda: s.fail(OverflowError))
        elif own.dtype.itemsize > dtype.itemsize:
            held = s.call(cast, s.call(cast, value, dtype.type), own.dtype.type)
            s.branch(s.call(op.eq, held, value), lambda: None, lambda: s.fail(OverflowError))
        return CLASSES.index(type(sample(own)))

    def _item(self, source: Op) -> Any:
        s, (held, tag), target = self.s, substitute(source.args[:2], self.whole), source.target

        def among(classes: list[type]) -> Any:
            def first() -> Any:
                return converted(s, held, classes[0])

            if len(classes) == 1:
                return first()
            is_first = s.call(op.eq, tag, CLASSES.index(classes[0]))
            return s.branch(is_first, first, lambda: among(classes[1:]))

        value = among(sorted(self.classes.of(target), key=CLASSES.index))
        if target not in self.tagged:
            return value

        def exact(cls: type) -> Any:
            is_it = s.call(op.eq, tag, CLASSES.index(cls))
            return s.branch(is_it, lambda: converted(s, held, cls), lambda: cls(0))

        return Tagged(s.call(int, tag), value, {c: exact(c) for c in self.classes.lossy(target)})

    def _in_case(self, source: Op, case: Case) -> Any:
        s, new = self.s, source.with_operands(lambda var: self._as_in(var, case))
        is_scalar = bool(source.targets) and isinstance(source.target.type, Scalar)
        try:
            value = calls.typed_call(s, new.record, new.args, new.keywords)
        except NotStaticError:
            value = None
        if source.targets and (value is None or (not is_scalar and self._differs(source, value))):
            s.fail(TypeError)  # later code is typed for another dtype, so Python takes the call
        is_tagged = is_scalar and source.target in self.tagged
        return self._tagged(value, source.target) if is_tagged else value

    def _differs(self, source: Op, value: Any) -> bool:
        pairs = zip(source.targets, value if source.unpacks else [value], strict=True)
        return any(old.type.dtype != numeric(typed(new)).dtype for old, new in pairs)

    def _choice(self, source: Op) -> Any:
        s, target, operands = self.s, source.target, passed_on(source)

        def taken(operand: Any) -> Any:
            value = self.value(operand) if isinstance(operand, Var) else operand
            if target in self.tagged:
                return self._tagged(value, target, operand)
            mixed = [operand] if self.classes.is_mixed(operand) else []
            return self._for_cases(mixed, lambda case: self._operand(operand, case))

        if source.record is COPY:
            return taken(operands[0])
        if source.fn is select:
            test = substitute(source.args[0], self.whole)
        else:
            compare = op.lt if source.fn is larger else op.gt
            is_lossy = any(map(self.classes.lossy, self._mixed(source)))

            def decided(case: Case) -> Any:
                return s.call(compare, *[self._operand(x, case) for x in operands])

            test = self._for_cases(self._mixed(source) if is_lossy else [], decided)
            operands = operands[::-1]
        return s.branch(test, lambda: taken(operands[0]), lambda: taken(operands[1]))

    def _operand(self, operand: Any, case: Case) -> Any:
        return self._as_in(operand, case) if isinstance(operand, Var) else operand


class _SettleNarrowness(Rerun):
    """Most lists have one dtype after all, and then nothing needs their tags."""

    def __init__(self, s: Specialiser, program: Program) -> None:
        super().__init__(s, program)
        self.classes = Classes(program)

    def operation(self, source: Op) -> Any:
        if source.fn is not may_be_narrow:
            return super().operation(source)
        return may_be_narrow(source.args[0], tuple(self.classes.of_items(*source.args)), True)


def with_exact_classes(s: Specialiser, program: Program) -> Program:
    """A program that may hold each of its numbers in one dtype."""
    has_lists = any(x.fn in (class_of, of_class, may_be_narrow) for x in ops(program.body))
    if has_lists:
        program = DropDeadCode.run(_SettleNarrowness(s, program).result())
    elif not mixes_dtypes(program):
        return program
    following = FollowClasses(s, program)
    return following.result() if following.tagged or has_lists else program


def require_firm_dtypes(program: Program) -> None:
    """Generated Python has no tags, so a number's class must not decide how others are rounded.

    It does where an array of it is written, or is made only for its dtype, as in `np.full`.
    """
    made = [source for source in ops(program.body) if source.fn is np.array]
    if not (any(map(_is_mixed, (var for x in made for var in x.reads))) and mixes_dtypes(program)):
        return
    classes, memory = Classes(program), Memory(program)
    used = {var for stmt in walk(program.body) for var in reads(stmt)}
    used.update(variables(program.outputs))
    for source in made:
        lends_dtype = source.target not in used or memory.is_written(source.target)
        if lends_dtype and not classes.is_faithful(source):
            raise NotStaticError("the dtype of an array depends on the path taken")


def with_tagged_outputs(s: Specialiser, program: Program) -> Program:
    """Each output of more than one class becomes `(tags, tag, held, *[(tag, exact), ...])`."""
    types = [var.type for var in program.outputs if isinstance(var, Var)]
    if not any(isinstance(type_, Scalar) and type_.python is None for type_ in types):
        return program
    return DropDeadCode.run(FollowClasses(s, program, for_caller=True).result())


def doubting_constants(s: Specialiser, old: Program, new: Program) -> Program:
    """A vectorised sum that is still at its first value has lost that value's class, so give up."""
    pairs = [(a, b) for a, b in zip(old.outputs, new.outputs, strict=True) if _is_mixed(a)]
    classes = Classes(old) if pairs else None
    with s.nested() as checks:
        for before, after in pairs:
            assert classes
            for value in filter(lambda x: x is not None, classes.of(before).values()):
                try:
                    s.branch(s.call(op.eq, after, value), lambda: s.fail(TypeError), lambda: None)
                except PathEndsError:
                    break
    return Program([*new.body, *checks], new.outputs)


def _is_mixed(value: Any) -> bool:
    return isinstance(value, Var) and getattr(value.type, "python", False) is None
