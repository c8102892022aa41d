"""Python's operators, on every kind of value."""

from __future__ import annotations

import functools
import operator as op
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from ast_xform.analysis.effects import is_alias
from ast_xform.core.form import Var, typed
from ast_xform.core.indexing import is_advanced
from ast_xform.core.intrinsics import TEXT, text
from ast_xform.core.types import NotStaticError, Scalar, is_number, numeric
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.quoting import constant
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise import attributes, calls, iterables, objects, subscripts
from ast_xform.specialise.containers import hashing, layouts, lists, texts
from ast_xform.specialise.values import (
    Callback,
    Character,
    Closure,
    Frozen,
    Labelled,
    Method,
    Optional,
    Outside,
    Range,
    Ref,
    Text,
    is_constant,
    is_looked_up,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


_SHORT_LIST = 32  # native code keeps the items of a longer one in memory
_SETS = (set, frozenset)


def _is_numeric(value: Any) -> bool:
    return is_number(value) or (isinstance(value, Var) and value.type != TEXT)


def _is_array(value: Any) -> bool:
    return isinstance(value, Var) and value.is_array


def _stem(fn: Any) -> str:
    return str(fn.__name__).rstrip("_")


def truth(s: Specialiser, value: Any) -> Any:
    if isinstance(value, Optional):
        return s.branch(value.present, lambda: truth(s, value.value), lambda: False)
    if isinstance(value, Var):
        if value.is_array:
            value = s.call(np.ndarray.item, value)
        is_flag = numeric(value.type).dtype == bool
        return value if is_flag else s.call(op.ne, value, 0)
    if objects.kind(value) in (list, dict) or isinstance(value, Text) or hashing.table_of(s, value):
        return truth(s, s.call(len, value))
    if objects.is_instance(value) or isinstance(value, Outside):
        if any(hasattr(objects.kind(value), hook) for hook in ("__bool__", "__len__")):
            raise NotStaticError("an object is tested for truth")
        return True
    if isinstance(value, (tuple, Closure, Method)) or is_constant(value):
        return bool(value)
    raise NotStaticError("a value is tested for truth")


def unary(s: Specialiser, fn: Any, value: Any) -> Any:
    if objects.is_instance(value) and fn is not op.not_:
        return s.call(attributes.special_method(s, value, f"__{_stem(fn)}__"))
    return s.call(fn, truth(s, value) if fn is op.not_ else value)


def _is_reflected_first(fn: Any, left: Any, right: Any) -> bool:
    """Whether the right operand is of a subclass that has a reflected method of its own."""
    base, cls, hook = objects.kind(left), objects.kind(right), f"__r{_stem(fn)}__"
    is_subclass = base is not None and cls is not None and issubclass(cls, base)
    return is_subclass and getattr(cls, hook, None) is not getattr(base, hook, None)


def _ordered(fn: Any, left: Any, right: Any) -> Any:
    """Tuples are ordered by their first items that differ."""
    if not (left and right):
        return fn(len(left), len(right))
    return _ordered(fn, left[1:], right[1:]) if left[0] == right[0] else fn(left[0], right[0])


def _may_be_fraction(base: Any, exponent: Any) -> bool:
    """Whether they are Python's integers, and the exponent may be negative."""
    size = getattr(getattr(exponent, "type", None), "size", None)
    is_whole = type(base) is int or getattr(getattr(base, "type", None), "size", None)
    return bool(is_whole and size and (size.least is None or size.least < 0))


def _integer_power(base: int, exponent: int, is_likely_negative: bool) -> Any:
    if exponent >= 0:
        return base ** max(exponent, 0)
    if not is_likely_negative:  # a kernel gives up, so that the power can serve as an index
        raise ArithmeticError
    return float(base) ** exponent


def _joined(first: Any, second: Any) -> Any:
    both = list(first)
    both.extend(second)
    return both


def _compared_with_optional(s: Specialiser, fn: Any, left: Any, right: Any) -> Any:
    maybe, other = (left, right) if isinstance(left, Optional) else (right, left)
    for value in (maybe.value, other.value if isinstance(other, Optional) else other):
        if _is_array(value) or not (value is None or _is_numeric(value)):
            raise NotStaticError("a value that may be None is compared with more than a number")

    def outcome(value: Any) -> Any:
        if isinstance(other, Optional) or (value is not None and other is not None):
            return binary(s, fn, value, other)
        return fn(value is None, other is None)

    return s.branch(maybe.present, lambda: outcome(maybe.value), lambda: outcome(None))


def binary(s: Specialiser, fn: Any, left: Any, right: Any) -> Any:
    if fn in (op.eq, op.ne) and Optional in (type(left), type(right)):
        return _compared_with_optional(s, fn, left, right)
    left, right = objects.present(s, left), objects.present(s, right)
    are_tuples = isinstance(left, tuple) and isinstance(right, tuple)
    if fn in (op.lt, op.le, op.gt, op.ge) and are_tuples and not is_constant((left, right)):
        return s.call(_ordered, Callback(functools.partial(binary, s, fn)), left, right)
    if Character in (type(left), type(right)):
        return texts.compared(s, fn, left, right)
    if Labelled in (type(left), type(right)):
        return s.call(fn, left, right)
    sides = [(left, right, "__{}__"), (right, left, "__r{}__")]
    for own, other, hook in sides[::-1] if _is_reflected_first(fn, left, right) else sides:
        if objects.is_instance(own) and not _is_array(left):
            value = s.call(attributes.special_method(s, own, hook.format(_stem(fn))), other)
            if value is NotImplemented:
                raise NotStaticError("an operator gives NotImplemented")
            return value
    is_text = isinstance(left, str) or getattr(left, "type", None) == TEXT
    if is_text and not is_constant((left, right)):
        return s.emit(text, fn, left, objects.printable(s, right))
    if fn is op.pow and s.native and _may_be_fraction(left, right):
        made = s.definitions.get(right)
        return s.call(_integer_power, left, right, bool(made and made.fn in (op.neg, op.sub)))
    if (_is_numeric(left) and _is_numeric(right)) or _is_array(left) or _is_array(right):
        return s.call(fn, left, right)
    kinds = objects.kind(left), objects.kind(right)
    if fn is op.or_ and kinds == (dict, dict):
        s.call(dict.update, both := s.call(dict, left), right)
        return both
    if objects.is_deque(left) or objects.is_deque(right):
        raise NotStaticError("an operator is applied to a deque")
    if fn is op.mul and list in kinds:
        items, count = (left, right) if kinds[0] is list else (right, left)
        is_long = isinstance(count, Var) or (
            s.native and type(count) is int and count > _SHORT_LIST
        )
        if is_long and len(found := s.items(items)) == 1 and layouts.is_scalar(found[0]):
            return s.new(list, lists.filled(s, found[0], s.call(op.index, count)))
    if fn is op.add and kinds == (list, list) and any(objects.rows_of(s, x) for x in (left, right)):
        return s.call(_joined, left, right)
    if list in kinds and fn in (op.add, op.mul) and (fn is op.mul or kinds[0] is kinds[1]):
        parts = [tuple(s.items(x)) if objects.kind(x) is list else x for x in (left, right)]
        return s.new(list, binary(s, fn, *parts))
    joins = fn is op.add and isinstance(left, tuple) and isinstance(right, tuple)
    repeats = fn is op.mul and {type(left), type(right)} == {tuple, int}
    if joins or repeats or is_constant((left, right)):
        return calls.evaluated(fn, (left, right), {})
    raise NotStaticError(f"`{_stem(fn)}` is applied to values that are not numbers")


def _identical(left: Any, right: Any) -> bool:
    for known, other in ((left, right), (right, left)):
        if isinstance(known, bool) and getattr(getattr(other, "type", None), "python", 0) != 0:
            if other.type.dtype == bool:
                raise NotStaticError("a run-time flag is compared with `is`")
            return False
        if is_constant(known) and not isinstance(known, (tuple, float, str)):
            return known is other
    if left is right and isinstance(left, (Ref, Outside)):
        return True
    raise NotStaticError("objects are compared with `is`")


def _all(s: Specialiser, tests: list[Any], fn: Any, neutral: bool) -> Any:
    """`and` or `or` over tests that have no effects."""
    pending = [test for test in tests if isinstance(test, Var)]
    if any(bool(test) is not neutral for test in tests if not isinstance(test, Var)):
        return not neutral
    outcome = pending[0] if pending else neutral
    for test in pending[1:]:
        outcome = s.call(fn, outcome, test)
    return outcome


def _equal(s: Specialiser, left: Any, right: Any) -> Any:
    if objects.is_deque(left) != objects.is_deque(right):
        raise NotStaticError("a deque is compared with something else")
    if objects.kind(left) is list is objects.kind(right):
        left, right = tuple(s.items(left)), tuple(s.items(right))
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = zip(left, right, strict=False)
        tests = [len(left) == len(right), *[truth(s, _equal(s, a, b)) for a, b in pairs]]
        return _all(s, tests, op.and_, neutral=True)
    for scalar, other in ((left, right), (right, left)):
        if isinstance(getattr(scalar, "type", None), Scalar) and type(other) in (str, type(None)):
            return False
    return binary(s, op.eq, left, right)


def _in_array(array: Any, item: Any) -> bool:
    return bool(np.any(array == item))


def _in_range(numbers: range, item: int) -> bool:
    steps, rest = divmod(int(item) - numbers.start, numbers.step)
    return rest == 0 and 0 <= steps < len(numbers)


def _in_list(items: Any, item: Any) -> bool:
    if item != item:  # whether a NaN is found depends on its identity
        raise ValueError
    return any(other == item for other in items)


def _contains(s: Specialiser, holder: Any, item: Any) -> Any:
    if isinstance(holder, Labelled):
        raise NotStaticError("`in` is applied to a Series")
    if isinstance(holder, (str, Text)) and not isinstance(item, Character):
        texts.code_of(item)  # a longer string would be looked for as a whole
    if isinstance(holder, Text):
        return s.call(_in_array, holder.codes, texts.code_of(item))
    if is_looked_up(holder, item):
        return holder.has(item)
    if isinstance(holder, Ref) and (table := hashing.for_key(s, holder, item)):
        return hashing.has(s, table, item)
    if isinstance(holder, Outside) and objects.kind(holder) in _SETS and type(item) in (str, int):
        is_in = item in holder.value
        s.reader.require(f"(item in path) is {is_in}", item=constant(item), path=holder.path)
        return is_in
    if _is_array(holder):
        return s.call(_in_array, holder, item)
    if isinstance(holder, Range) and _is_numeric(item) and numeric(typed(item)).dtype.kind == "i":
        return s.call(_in_range, holder, item)
    if s.native and objects.rows_of(s, holder):
        return s.call(_in_list, holder, item)
    if iterables.runs_code(s, holder):
        raise NotStaticError("`in` may leave a generator or a `map` part of the way through")
    tests = [other is item or truth(s, _equal(s, item, other)) for other in s.items(holder)]
    return _all(s, tests, op.or_, neutral=False)


def compare(s: Specialiser, operator: Any, left: Any, right: Any) -> Any:
    negated = isinstance(operator, (gast.IsNot, gast.NotIn, gast.NotEq))
    if isinstance(operator, (gast.Is, gast.IsNot)):
        if isinstance(left, Optional) and right is None:
            return left.present if negated else unary(s, op.not_, left.present)
        if Optional in (type(left), type(right)):
            raise NotStaticError("objects are compared with `is`")
        return _identical(left, right) is not negated
    if isinstance(operator, (gast.In, gast.NotIn)):
        if is_constant((left, right)):
            return calls.evaluated(op.contains, (right, left), {}) is not negated
        outcome = _contains(s, right, left)
    elif isinstance(operator, (gast.Eq, gast.NotEq)) and not (
        (_is_numeric(left) and _is_numeric(right)) or _is_array(left) or _is_array(right)
    ):
        outcome = _equal(s, left, right)
    else:
        return binary(s, OPERATORS[type(operator)], left, right)
    return unary(s, op.not_, outcome) if negated else outcome


def update(s: Specialiser, fn: Any, old: Any, operand: Any) -> Any:
    """`old op= operand`: an array or a list changes, and anything else gives a new value."""
    if isinstance(old, Labelled) or (isinstance(operand, Labelled) and not _is_numeric(old)):
        raise NotStaticError("an update in place involves a Series")
    if _is_array(old) and (made := s.definitions.get(old)) and is_alias(made) and old.type.shape:
        update_item(s, fn, old, ..., lambda: operand)  # a view cannot be rebound
        return old
    old = objects.present(s, old)
    if _is_array(old):
        s.emit(op.setitem, old, ..., _in_place(s, fn, old, operand))
        return old
    if objects.kind(old) is list and fn is op.add:
        if isinstance(operand, Var):  # NumPy's reflected sum comes before the list's own
            return binary(s, fn, old, operand)
        s.call(attributes.get_attribute(s, old, "extend"), operand)
        return old
    if objects.kind(old) is dict and fn is op.or_:
        s.call(dict.update, old, operand)
        return old
    if isinstance(old, (Ref, Frozen, Outside)):
        hook = f"__i{_stem(fn)}__"
        if hasattr(objects.kind(old), hook):
            return s.call(attributes.special_method(s, old, hook), operand)
    return binary(s, fn, old, operand)


def _in_place(s: Specialiser, fn: Any, old: Any, operand: Any) -> Any:
    new = binary(s, fn, old, operand)
    if isinstance(new, Labelled):
        raise NotStaticError("an update in place involves a Series")
    if old.is_array and not np.can_cast(new.type.dtype, old.type.dtype, "same_kind"):
        raise NotStaticError(f"{new.type.dtype} cannot be stored in place in {old.type.dtype}")
    return new


def update_item(
    s: Specialiser, fn: Any, holder: Any, index: Any, evaluate: Callable[[], Any]
) -> None:
    """`holder[index] op= evaluate()`."""
    if not _is_array(holder):
        old = subscripts.get_item(s, holder, index)
        new = update(s, fn, old, evaluate())
        if new is not old or objects.kind(holder) not in (list, dict):
            subscripts.set_item(s, holder, index, new)
        return
    index = subscripts.array_index(s, index)
    old, load, writes = s.emit(op.getitem, holder, index), s.block[-1], s.writes
    operand = evaluate()
    with s.nested() as arithmetic:
        new = _in_place(s, fn, old, operand)
    plain = s.writes == writes and not is_advanced(typed(index)) and _is_numeric(operand)
    if fn in (op.add, op.sub) and plain and holder.type.dtype == new.type.dtype:
        given = numeric(typed(operand))
        if holder.type.dtype.kind in "fc" and given.dtype.kind in "ifc":
            s.block.remove(load)
            s.emit(add_at, holder, index, operand if fn is op.add else s.call(op.neg, operand))
            return
    s.block += arithmetic
    s.emit(op.setitem, holder, index, new)
