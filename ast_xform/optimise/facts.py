"""What can be known about a value, and about the expression that computes it."""

from __future__ import annotations

import enum
import itertools
import math
import operator as op
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ast_xform.analysis.evaluation import evaluated, exact_key, is_numpy, parts
from ast_xform.core.records import lookup
from ast_xform.core.types import NotStaticError, is_number

Kinds: TypeAlias = frozenset[type]


class Effect(enum.IntEnum):
    INERT = 0  # nobody can tell whether it ran
    PURE = 1  # it may raise or warn
    OVERLOADED = 2  # it applies operators or pure functions to objects of unknown class
    WRITES = 3  # it stores, or calls something unknown


NO_VALUE: Any = type("NoValue", (), {"__repr__": lambda self: "NO_VALUE"})()
NUMPY: Kinds = frozenset({np.ndarray, np.generic})  # numeric data, of a class that is not known
REALS: Kinds = frozenset({bool, int, float})
NUMBERS: Kinds = REALS | {complex}
SCALARS: Kinds = NUMBERS | {str, bytes, type(None)}
_NUMERIC: Kinds = NUMBERS | NUMPY | {np.dtype(code).type for code in "?bhilqBHILQefdgFDG"}
_SAMPLES = {bool: True, int: 2, float: 0.5, complex: 1j, str: "a", bytes: b"a", type(None): None}
_TOTAL = (op.add, op.sub, op.mul, op.neg, op.pos, op.and_, op.or_, op.xor, op.not_, op.truth, bool)
_COMPARISONS = (op.lt, op.le, op.gt, op.ge, op.eq, op.ne)
_DIVISIONS = (op.truediv, op.floordiv, op.mod)


@dataclass(frozen=True, eq=False, slots=True)
class Fact:
    """All of it holds provided that the outside names in `given` mean what they mean now."""

    kinds: Kinds | None = None  # the exact classes that the value may have
    effect: Effect = Effect.INERT
    given: frozenset[str] = frozenset()
    value: Any = NO_VALUE
    path: str | None = None  # how the value is reached, if it is a global or a module's member
    items: Kinds | None = None  # the classes of what iterating over it gives
    shape: tuple[int, ...] | None = None  # of an array; a list has its length here
    dtype: Any = None
    contiguous: bool = False

    @property
    def has_value(self) -> bool:
        return self.value is not NO_VALUE

    @property
    def is_constant(self) -> bool:
        return self.value is not NO_VALUE and self.effect is Effect.INERT

    def within(self, kinds: Iterable[type]) -> bool:
        return self.kinds is not None and self.kinds.issubset(kinds)

    @property
    def is_scalar(self) -> bool:
        """Whether it is a Python number, a string or None."""
        return self.within(SCALARS)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a number or an array of numbers."""
        return self.within(_NUMERIC)

    @property
    def is_plain(self) -> bool:
        """Whether operating on it, or dropping it, runs no code of the user's."""
        if self.is_scalar or self.is_numeric or self.within({range, slice}):
            return True
        return self.within({tuple, list}) and self.items is not None

    def after(self, *others: Fact) -> Fact:
        """This fact, with the effects and the assumptions of the others as well."""
        effect, given = self.effect, self.given
        for other in others:
            effect, given = max(effect, other.effect), given | other.given if other.given else given
        if effect is self.effect and given == self.given:
            return self
        return replace(self, effect=effect, given=given)

    def stored(self) -> Fact:
        """What still holds whenever a variable that was given this value is read."""
        if self.path or self.dtype is not None or self.is_scalar or is_immutable(self.value):
            return replace(self, effect=Effect.INERT) if self.effect else self
        if self.within({list}):
            return Fact(self.kinds, given=self.given)
        return Fact(self.kinds, given=self.given, items=self.items)

    def key(self) -> object:
        """Equal for facts that say the same about the value."""
        layout = self.shape, id(self.dtype), self.contiguous
        return exact_key(self.value), self.kinds, self.path, self.items, layout


UNKNOWN = Fact(effect=Effect.WRITES)
ANYTHING = Fact()
UNBOUND = Fact(frozenset(), Effect.PURE)


def kind(cls: type, effect: Effect = Effect.INERT, items: Kinds | None = None) -> Fact:
    return Fact(frozenset({cls}), effect, items=items)


def is_immutable(value: Any) -> bool:
    simple = (tuple, range, slice, type(...), *SCALARS)
    return all(type(p) in simple or is_number(p) or isinstance(p, np.dtype) for p in parts(value))


def known(value: Any) -> Fact:
    """The fact of a constant. A NaN is left as just a float, since `in` sees its identity."""
    cls = type(value)
    items = None
    if cls in (tuple, list) and all(type(item) in SCALARS for item in value):
        items = frozenset(map(type, value))
    elif cls in (range, str):
        items = frozenset({int if cls is range else str})
    if cls is np.ndarray and value.dtype.kind not in "biufc":
        return ANYTHING
    if any(is_number(part) and part != part for part in parts(value)) or hasattr(cls, "__next__"):
        return kind(cls, items=items)
    return Fact(frozenset({cls}), value=value, items=items)


def join(a: Fact, b: Fact) -> Fact:
    """What holds of a value that may come from either."""
    if a is b:
        return a
    if not (a.kinds is None or a.kinds):
        return b.after(a)
    if not (b.kinds is None or b.kinds):
        return a.after(b)
    if a.key() == b.key():
        return a.after(b)
    if a.kinds is None or b.kinds is None:
        return ANYTHING.after(a, b)
    items = None if a.items is None or b.items is None else a.items | b.items
    return Fact(a.kinds | b.kinds, items=items).after(a, b)


def truth_effect(fact: Fact) -> Effect:
    """The effect of testing a value."""
    if fact.within({*SCALARS, tuple, list, dict, set, range}):
        return Effect.INERT
    return Effect.PURE if fact.is_numeric else Effect.OVERLOADED


def element(fact: Fact) -> Fact:
    """An item of an iterable, with the effect of fetching it."""
    if fact.within({tuple, list, range, str}):
        return Fact(fact.items or None, given=fact.given)
    if fact.is_numeric:
        return Fact(NUMPY, Effect.PURE, fact.given)
    return UNKNOWN


def outcome(fn: Any, operands: Sequence[Fact]) -> Fact:
    """The result of a pure call whose operands are not all constants, without their effects."""
    record = lookup(fn)
    elementwise = bool(record and record.elementwise)
    if elementwise and not is_numpy(fn) and all(fact.is_scalar for fact in operands):
        return _scalar_outcome(fn, operands)
    if (fn is min or fn is max) and operands[1:] and all(f.within(REALS) for f in operands):
        return Fact(frozenset().union(*(fact.kinds or () for fact in operands)) or None)
    effect = Effect.PURE if all(fact.is_plain for fact in operands) else Effect.OVERLOADED
    if fn is len and operands and operands[0].within({tuple, list, dict, str}):
        return kind(int, Effect.INERT if len(operands) == 1 else Effect.PURE)
    if fn is range:
        safe = len(operands) in (1, 2) and all(fact.within({int, bool}) for fact in operands)
        return kind(range, Effect.INERT if safe else effect, frozenset({int}))
    if any(fn is cls for cls in (list, tuple, sorted)) and len(operands) == 1:
        source = operands[0]
        effect = max(effect, element(source).effect)
        return kind(tuple if fn is tuple else list, effect, source.items)
    if any(fn is cls for cls in (len, int, float, bool, op.not_, isinstance)):
        cls = int if fn is len else fn if isinstance(fn, type) else bool
        return kind(cls, effect)
    if record and record.partials and getattr(fn, "__self__", None) is math:
        return kind(float, effect)
    gives_array = elementwise or fn is op.matmul or bool(record and record.result and is_numpy(fn))
    if gives_array and fn is not np.nonzero and all(fact.is_numeric for fact in operands):
        return Fact(NUMPY, effect)
    if not (elementwise or is_numpy(fn)) and any(fact.kinds is None for fact in operands):
        effect = Effect.WRITES  # it may run a generator
    return Fact(effect=effect)


def _scalar_outcome(fn: Any, operands: Sequence[Fact]) -> Fact:
    """Python's own operation on a sample of each class shows the classes of its results."""
    kinds: set[type] = set()
    inert = True
    for classes in itertools.product(*(fact.kinds or () for fact in operands)):
        if fn is op.invert and bool in classes:  # it warns
            return kind(int, Effect.PURE)
        try:
            kinds.add(type(evaluated(fn, [_SAMPLES[cls] for cls in classes])))
        except NotStaticError:
            return Fact(effect=Effect.PURE)
        inert = inert and _cannot_raise(fn, classes, operands)
    if fn is op.pow:
        exponent = operands[1]
        is_count = type(exponent.value) is int and exponent.value >= 0
        if not is_count:
            kinds |= {float} if exponent.within({int, bool}) else {float, complex}
    return Fact(frozenset(kinds) or None, Effect.INERT if inert and kinds else Effect.PURE)


def _cannot_raise(fn: Any, classes: Sequence[type], operands: Sequence[Fact]) -> bool:
    if fn in _COMPARISONS:
        return bytes not in classes
    if fn in (op.not_, op.truth, bool):
        return True
    if not REALS.issuperset(classes):
        return False
    # An integer may be too large to become a float.
    converts = float in classes or fn in (op.truediv, float)
    large = (cls is int and not _is_small(fact) for cls, fact in zip(classes, operands))
    if converts and any(large):
        return False
    if fn in _DIVISIONS:
        return operands[1].has_value and operands[1].value != 0
    return fn in _TOTAL or fn in (abs, float)


def _is_small(fact: Fact) -> bool:
    return fact.has_value and abs(fact.value) < 2**53


def split_points(array: Fact, sections: Fact, axis: Fact) -> tuple[int, ...] | None:
    """Where `np.split` cuts, if it is known to cut the array into consecutive pieces."""
    shape, cuts = array.shape, sections.value
    if not (array.within({np.ndarray}) and shape and sections.is_constant and axis.is_constant):
        return None
    if type(axis.value) is not int or not -len(shape) <= axis.value < len(shape):
        return None
    length = shape[axis.value]
    if type(cuts) is int and 0 < cuts <= 32 and length % cuts == 0:
        return tuple(k * (length // cuts) for k in range(1, cuts))
    if type(cuts) in (tuple, list) and all(type(cut) is int and cut >= 0 for cut in cuts):
        return tuple(cuts) if sorted(cuts) == list(cuts) else None
    return None
