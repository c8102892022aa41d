"""Python's builtins on traced values."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.staging import library, stores
from ast_xform.staging.arithmetic import apply_ufunc, to_float, to_int, truth
from ast_xform.staging.joining import Join, filled
from ast_xform.staging.regions import Scope, branch
from ast_xform.staging.sequences import TracedRange, enumerate_, reversed_, zip_
from ast_xform.staging.session import now, refuse, running
from ast_xform.staging.values import (
    Staged,
    adopted,
    arrays_in,
    concrete,
    holds_traced,
    is_traced,
    kind_of,
    lift,
    mapped,
    read,
    staged,
)


def _converter(plain: Callable[..., Any], traced: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        return traced(args[0]) if len(args) == 1 and is_traced(args[0]) else plain(*args, **kwargs)

    return convert


def _complex(*parts: Any) -> Any:
    if not any(map(is_traced, parts)):
        return complex(*parts)
    return staged(
        lift(parts[0] + 1j * parts[1] if parts[1:] else parts[0], complex, True), "number"
    )


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and (type(args[0]) is Staged or is_traced(args[0])):
        return adopted(args[0]).__class__
    return type(*args, **kwargs)


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or (is_traced(value) and isinstance(adopted(value), kinds))


def _range(*bounds: Any) -> Any:
    if not any(map(is_traced, bounds)):
        return range(*bounds)
    range(*(np.ones(np.shape(b), b.dtype)[()] if is_traced(b) else b for b in bounds))  # validates
    backend = running.session.backend
    if all(backend.known(read(bound)) is not None for bound in bounds if is_traced(bound)):
        return range(*(concrete(bound, "range") for bound in bounds))
    given = [to_int(bound) for bound in bounds]
    return TracedRange(*([0, *given, 1] if len(given) == 1 else [*given, 1][:3]))


def extreme(plain: Any, /, *args: Any, key: Any = None, **default: Any) -> Any:
    """`min` or `max`: the first of the best items, so NaNs and ties go as they do in Python."""
    items = list(args[0]) if len(args) == 1 else args
    if not holds_traced(items) and key is None:
        return plain(items, **default)
    ranks = items if key is None else list(map(key, items))
    if not holds_traced(ranks):
        return (
            items[plain(range(len(items)), key=ranks.__getitem__)]
            if items
            else plain((), **default)
        )
    best = ranks[0], items[0]
    for candidate in zip(ranks[1:], items[1:]):
        better = truth((operator.lt if plain is min else operator.gt)(candidate[0], best[0]))
        best = _selected(better, candidate, best)
    return best[1]


def _selected(test: Any, if_true: Any, if_false: Any) -> Any:
    """One of two values that both exist already."""

    if type(test) is bool:
        return if_true if test else if_false
    session, join = running.session, Join(now(), "which is the least or greatest")
    template = join.template("this expression", [if_true, if_false])
    arrays = [
        session.call(np.where, read(test), *(lift(s, slot.spec.dtype, True) for s in slot.sources))
        for slot in join.slots
    ]
    return filled(template, join.wrap(arrays))


def _sum(items: Any, /, start: Any = 0) -> Any:
    if is_traced(items) and len(items) and items.dtype.kind in "fc":
        return start + library.call(np.sum, items, axis=0)
    return sum(items, start)


def _quantifier(decisive: bool, items: Any) -> Any:
    """`any` or `all`. A traced item cannot stop the iteration, so it must have no effects."""
    if is_traced(items) and items.ndim == 1:
        return truth(library.call(np.any if decisive else np.all, items))

    iterator = iter(items)
    for item in iterator:
        if (result := truth(item)) is decisive:
            return decisive
        if type(result) is Staged:
            rest = functools.partial(_fold, decisive, iterator)
            sides = (lambda: True, rest) if decisive else (rest, lambda: False)
            return branch(result, *sides, Scope(()))
    return not decisive


def _fold(decisive: bool, items: Any) -> Any:
    result: Any = not decisive
    combine = np.logical_or if decisive else np.logical_and
    region = running.session.region
    for item in items:
        if any(place.key != "fault" for place in region.before):
            refuse("any() or all() of traced values cannot stop early, so its items must not write")
        if (item := truth(item)) is decisive:
            return decisive
        if type(item) is Staged:
            result = apply_ufunc(combine, result, item, as_number=True)
    return result


class Text:
    """An f-string for `print` or an exception, whose traced fields are filled in later."""

    def __init__(self, render: Callable[..., str], fields: tuple[Any, ...]) -> None:
        self.render, self.fields = render, fields

    def __str__(self) -> str:
        return self.render(*mapped(lambda v: _Unknown() if is_traced(v) else v, self.fields))

    __repr__ = __str__


class _Unknown:
    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<traced>"


def text(render: Callable[..., str], *fields: Any) -> Any:
    return Text(render, fields) if holds_traced(fields) else render(*fields)


def _print(*args: Any, **options: Any) -> None:
    """Print each time that the graph gets here. What is not traced is turned to text now."""
    session = running.session
    parts = [arg.fields if type(arg) is Text else (arg,) for arg in args]
    traced = [value for value in arrays_in(parts) if is_traced(value)]
    frozen = [mapped(_frozen, part) if holds_traced(part) else (str(*part),) for part in parts]
    positions = {id(value): (k, kind_of(value)) for k, value in enumerate(traced)}

    def show(*arrays: Any, kept: Any = traced) -> None:
        def actual(value: Any) -> Any:
            if id(value) not in positions:
                return value
            position, kind = positions[id(value)]
            array = np.asarray(arrays[position])
            return array if kind == "array" else array.item() if kind == "number" else array[()]

        fields = mapped(actual, frozen)
        texts = (a.render(*f) if type(a) is Text else f[0] for a, f in zip(args, fields))
        print(*texts, **options)

    reached = session.constant(True) if session.reached is None else session.reached
    session.backend.callback(show, reached, [lift(value) for value in traced])


def _frozen(value: Any) -> Any:
    return value if is_traced(value) or not isinstance(value, np.ndarray) else np.array(value)


def _changing_first(fn: Callable[..., Any]) -> Callable[..., Any]:
    def change(holder: Any, /, *args: Any) -> Any:
        running.session.changing(holder, f"calling {fn.__name__}")
        return fn(holder, *args)

    return change


OVERLOADS: dict[Any, Callable[..., Any]] = {
    float: _converter(float, to_float),
    int: _converter(int, to_int),
    bool: _converter(bool, truth),
    complex: _complex,
    type: _type,
    isinstance: _isinstance,
    range: _range,
    enumerate: enumerate_,
    zip: zip_,
    reversed: reversed_,
    min: functools.partial(extreme, min),
    max: functools.partial(extreme, max),
    sum: _sum,
    any: functools.partial(_quantifier, True),
    all: functools.partial(_quantifier, False),
    print: _print,
    operator.getitem: lambda holder, index: stores.items(holder)[index],
    **{fn: _changing_first(fn) for fn in (setattr, delattr, operator.setitem, operator.delitem)},
}
STATEFUL = (builtins.open, builtins.input, builtins.exec, builtins.eval, builtins.breakpoint)
