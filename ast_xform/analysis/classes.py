"""The classes that a number may have, where that depends on the path taken.

Native code holds such a number in one dtype: after `total = 0` and `total += x[i]`, as a float64.
This finds the operations for which that would not give Python's result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ast_xform.analysis.evaluation import evaluated
from ast_xform.core.form import COPY, Op, Program, Var, ops, substitute, typed, variables
from ast_xform.core.intrinsics import larger, pop, push, select, smaller
from ast_xform.core.tags import class_of, of_class
from ast_xform.core.types import (
    PYTHON_NUMBERS,
    NotStaticError,
    Scalar,
    is_number,
    numeric,
    sample,
)

# For each class, the one value that it has, or None. A case picks one class for each variable.
Options: TypeAlias = dict[type, Any]
Case: TypeAlias = dict[Var, type]
_MOST_CASES = 64


def passed_on(source: Op) -> tuple[Any, ...]:
    """The operands of which the result is one."""
    if source.fn is select:
        return source.args[1:]
    is_choice = source.record is COPY or source.fn in (larger, smaller)
    return source.args if is_choice and isinstance(source.target.type, Scalar) else ()


def mixes_dtypes(program: Program) -> bool:
    return any(
        numeric(typed(operand)).dtype != source.target.type.dtype
        for source in ops(program.body)
        for operand in passed_on(source)
    )


def _survives(value: Any, dtype: np.dtype[Any]) -> bool:
    """Whether a dtype holds exactly this number."""
    with np.errstate(all="ignore"):
        held = np.array(value).astype(dtype).item()
    exact = np.array(value).item() if isinstance(value, np.generic) else value
    return bool(held == exact or exact != exact)


class Classes:
    def __init__(self, program: Program) -> None:
        self.operations = list(ops(program.body))
        self._found: dict[Var, Options] = {}
        self._listed = [source.args[0] for source in self.operations if source.fn is class_of]
        scalar = [
            x for x in self.operations if x.targets and _is_scalar(x.target) and not x.unpacks
        ]
        self._assigned = {source.target for source in scalar}
        while any([self._update(source) for source in scalar]):  # noqa: C419 (each must run)
            pass

    def of(self, operand: Any) -> Options:
        if not isinstance(operand, Var):
            return {type(operand): operand}
        return self._found.get(operand, {}) if operand in self._assigned else _by_type(operand)

    def is_mixed(self, operand: Any) -> bool:
        return _is_scalar(operand) and len(self.of(operand)) > 1

    def lossy(self, var: Var) -> list[type]:
        """The classes whose values the variable's dtype may round."""
        dtype = var.type.dtype

        def fits(cls: type, value: Any) -> bool:
            own = np.dtype(cls)
            if own == dtype or (cls is int and dtype.kind in "iu"):  # a kernel checks the range
                return True
            is_wider = np.can_cast(own, dtype) and (own.kind not in "iu" or own.itemsize < 8)
            return bool(is_wider) or (value is not None and _survives(value, dtype))

        return [cls for cls, value in self.of(var).items() if not fits(cls, value)]

    def of_items(
        self, dtype: np.dtype[Any], classes: tuple[type, ...], counts_zero: bool = True
    ) -> list[type]:
        """The classes in a list's rows. `object` stands for any that the program puts in a list."""
        found = [cls for cls in classes if cls is not object]
        if object in classes:
            options = [option for value in self._listed for option in self.of(value).items()]
            listed = [cls for cls, value in options if counts_zero or value != 0]
            fitting = [c for c in listed if np.can_cast(c, dtype) or _is_weaker(c, dtype)]
            found += [*fitting, dtype.type]
        return list(dict.fromkeys(found))

    def cases(self, source: Op) -> Iterator[Case]:
        mixed = [var for var in dict.fromkeys(source.reads) if self.is_mixed(var)]
        choices = itertools.product(*map(self.of, mixed))
        return (dict(zip(mixed, choice, strict=True)) for choice in choices)

    def outcome(self, source: Op, case: Case) -> tuple[type, Any] | None:
        """An elementwise result's class and, if it is constant, its value; None if it raises."""
        known = substitute(source.args, lambda var: self._constant_in(var, case))
        is_constant = None not in known
        try:
            found = evaluated(source.fn, known if is_constant else self._samples(source, case))
        except NotStaticError:
            return None if is_constant else (type(sample(source.target.type)), None)
        return type(found), found if is_constant else None

    def _constant_in(self, var: Var, case: Case) -> Any:
        options = self.of(var) if _is_scalar(var) else {}
        return options[case[var]] if var in case else next(iter(options.values()), None)

    def _samples(self, source: Op, case: Case) -> Any:
        def one(var: Var) -> Any:
            options = [case[var]] if var in case else self.of(var) if _is_scalar(var) else ()
            return next(iter(options))(1) if options else sample(var.type)

        return substitute(source.args, one)

    def follows_classes(self, source: Op) -> bool:
        """Whether its result's class is worked out from those of its operands."""
        is_open = source.target.type.python is None or any(map(self.is_mixed, source.reads))
        return is_open and source.record.elementwise and not source.keywords

    def _update(self, source: Op) -> bool:
        if operands := passed_on(source):
            results = [item for operand in operands for item in self.of(operand).items()]
        elif source.fn is of_class:
            results = [(c, None) for c in self.of_items(source.target.type.dtype, source.args[2])]
        elif not all(self.of(var) for var in source.reads if _is_scalar(var)):
            return False
        elif self.follows_classes(source):
            results = [x for case in self.cases(source) if (x := self.outcome(source, case))]
            results = results or list(_by_type(source.target).items())
        else:
            results = list(_by_type(source.target).items())
        options, changed = self._found.setdefault(source.target, {}), False
        for cls, value in results:
            if cls not in options or not (
                options[cls] is None or repr(options[cls]) == repr(value)
            ):
                options[cls], changed = None if cls in options else value, True
        return changed

    def is_faithful(self, source: Op) -> bool:
        """Whether the operands, in the dtypes that hold them, give Python's result."""
        if source.fn is class_of:
            return False
        if source.derived or source.fn in (push, pop):
            return True
        if operands := passed_on(source):
            mixed = filter(self.is_mixed, operands)
            return all(x.type.dtype == source.target.type.dtype or not self.lossy(x) for x in mixed)
        cases = list(itertools.islice(self.cases(source), _MOST_CASES + 1))
        return all(self._agrees(source, case) for case in self._extremes(source, cases))

    def _extremes(self, source: Op, cases: list[Case]) -> list[Case]:
        """Of very many cases, the one in which every operand is as narrow as it can be."""
        if len(cases) <= _MOST_CASES:
            return cases
        return [
            {
                var: min(self.of(var), key=lambda c: np.dtype(c) == var.type.dtype)
                for var in cases[0]
            }
        ]

    def _agrees(self, source: Op, case: Case) -> bool:
        narrow = [var for var, cls in case.items() if np.dtype(cls) != var.type.dtype]
        lossy = [var for var in narrow if case[var] in self.lossy(var)]
        if not narrow or not (source.targets or source.record.writes):
            return True
        if source.record.writes:
            return all(var.type.dtype == source.args[0].type.dtype for var in lossy)
        if not hasattr(source.target.type, "dtype"):
            return True
        if not source.record.elementwise or source.record.result:
            dtype = self.dtype_in(source, case)
            return dtype == source.target.type.dtype and all(v.type.dtype == dtype for v in lossy)
        found = self.outcome(source, case)
        if found is None:  # Python's checks are made on a float64 that may be Python's
            return all(var.type.dtype == np.float64 for var in narrow)
        if found[1] is not None:
            return not lossy and self._gives(source, case, found[1])
        return self._computes_alike(source, case, narrow, lossy)

    def dtype_in(self, source: Op, case: Case) -> Any:
        """The dtype of the result in one case."""
        if source.record.result and not source.unpacks:
            args = substitute(source.args, lambda v: numeric(case[v](1)) if v in case else v.type)
            try:
                return source.record.result(*args, **typed(dict(source.keywords))).dtype
            except NotStaticError:
                return None
        if not source.record.elementwise:
            return source.target.type.dtype
        try:
            return np.asarray(evaluated(source.fn, self._samples(source, case))).dtype
        except NotStaticError:
            return None

    def _gives(self, source: Op, case: Case, wanted: Any) -> bool:
        """Whether constants, as they are held, give exactly this result."""
        held = substitute(
            source.args, lambda var: var.type.dtype.type(self._constant_in(var, case))
        )
        try:
            found = evaluated(source.fn, held)
        except NotStaticError:
            return False
        dtype = source.target.type.dtype
        return _survives(wanted, dtype) and repr(dtype.type(found)) == repr(dtype.type(wanted))

    def _computes_alike(self, source: Op, case: Case, narrow: list[Var], lossy: list[Var]) -> bool:
        dtype = source.target.type.dtype
        if self.dtype_in(source, case) != dtype:
            return False
        given, held = (
            [x for x in samples if is_number(x) or isinstance(x, np.ndarray)]
            for samples in (self._samples(source, case), substitute(source.args, _held_sample))
        )
        common = np.result_type(*given)
        is_exact_test = dtype.kind == "b" and all(type(x) in PYTHON_NUMBERS for x in given)
        if common == np.result_type(*held) and not (is_exact_test and lossy):
            return all(var.type.dtype == common for var in lossy)
        if len(given) == 1 and not lossy:
            return True
        are_whole = all(
            v.type.dtype == np.float64 and np.dtype(case[v]).kind in "iu" for v in narrow
        )
        return are_whole and (dtype == np.float64 or not lossy)


def _is_weaker(cls: type, dtype: np.dtype[Any]) -> bool:
    """Whether it is a class of Python's that gives way to this dtype."""
    return cls in PYTHON_NUMBERS and np.result_type(cls(1), dtype) == dtype


def _held_sample(var: Var) -> Any:
    return sample(var.type)


def _is_scalar(operand: Any) -> bool:
    return isinstance(operand, Var) and isinstance(operand.type, Scalar)


def _by_type(var: Var) -> Options:
    """The classes of a variable of which only the type is known."""
    one = sample(var.type)
    is_either = var.type.python is None and np.dtype(type(one.item())) == var.type.dtype
    return dict.fromkeys([type(one.item()), type(one)] if is_either else [type(one)])


def mixed_outputs(classes: Classes, program: Program) -> list[Var]:
    return [var for var in dict.fromkeys(variables(program.outputs)) if classes.is_mixed(var)]
