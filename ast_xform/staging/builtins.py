"""Python's builtins on traced values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ast_xform.staging import library, masks, protocols, stores
from ast_xform.staging.arithmetic import apply_ufunc, to_float, to_int, truth
from ast_xform.staging.extremes import extreme
from ast_xform.staging.objects import bound, require_identity, special
from ast_xform.staging.printing import print_
from ast_xform.staging.purity import vouched
from ast_xform.staging.regions import Scope, branch
from ast_xform.staging.sequences import TracedRange, enumerate_, reversed_, zip_
from ast_xform.staging.session import MISSING, refuse, running
from ast_xform.staging.values import (
    NUMBERS,
    Staged,
    adopted,
    concrete,
    is_traced,
    kind_of,
    lift,
    read,
    staged,
)


def _converter(plain: Callable[..., Any], traced: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (method := special(args[0], f"__{plain.__name__}__")):
            return method()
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


def _id(value: Any, /) -> int:
    require_identity(value)
    return id(value)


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


def _sum(items: Any, /, start: Any = 0) -> Any:
    if is_traced(items) and len(items) and items.dtype.kind in "fc":
        return start + library.call(np.sum, items, axis=0)
    if type(items) is masks.Selection:
        return start + masks.call(np.sum, items, 0)
    items = protocols.iterable(items)
    if running.session.region is not None and isinstance(items, Iterator):
        running.session.changing(items, "advancing the iterator {}")
    terms = [start, *items]
    if all(type(term) in NUMBERS for term in terms) or isinstance(start, str | bytes):
        return sum(terms[1:], start)  # which compensates for rounding
    return functools.reduce(lambda total, term: protocols.binary(total, "add", term), terms)


def _extreme(plain: Any, /, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and type(args[0]) is masks.Selection and args[0].ndim == 1 and not options:
        return masks.call(getattr(np, plain.__name__), *args)
    if options.get("key") is not None:
        options["key"] = functools.partial(_called, options["key"])
    return extreme(plain, *args, **options)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    session, items = running.session, list(protocols.iterable(items))
    ranks = vouched(items if key is None else [_called(key, item) for item in items])
    kinds = {rank.__class__ for rank in ranks}
    are_scalars = len(kinds) == 1 and issubclass(kinds.pop(), (int, float, np.integer, np.floating))
    if key is None and are_scalars and any(map(masks.is_unknown, items)):
        ordered = library.call(np.sort, items)
        bad = read(library.call(np.isnan, ordered[-1]))
        session.check(bad, ValueError, "sorted() is given a NaN, which has no place in the order")
        items = ordered.tolist() if kind_of(items[0]) == "number" else list(ordered)
        return session.own(items[::-1] if reverse else items)
    order = sorted(range(len(items)), key=ranks.__getitem__, reverse=reverse)
    return session.own([items[k] for k in order])


def _called(fn: Any, item: Any) -> Any:
    return bound(fn, item)()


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
            return branch(result, sides[0], sides[1], Scope(()))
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


def _changing_first(fn: Callable[..., Any]) -> Callable[..., Any]:
    def change(holder: Any, /, *args: Any) -> Any:
        running.session.changing(holder, f"calling {fn.__name__}")
        return fn(holder, *args)

    return change


# These call no special method of the user's unconverted.
DISPATCHERS: dict[Any, Callable[..., Any]] = {
    type: _type,
    isinstance: _isinstance,
    len: protocols.length,
    abs: functools.partial(protocols.unary, "abs"),
    getattr: protocols.attribute,
    hasattr: lambda holder, name: protocols.attribute(holder, name, MISSING) is not MISSING,
    setattr: lambda holder, name, value: setattr(stores.attributes(holder, "object"), name, value),
    sum: _sum,
    super: super,
    id: _id,
}
OVERLOADS: dict[Any, Callable[..., Any]] = {
    float: _converter(float, to_float),
    int: _converter(int, to_int),
    bool: _converter(bool, truth),
    complex: _complex,
    range: _range,
    enumerate: enumerate_,
    sorted: _sorted,
    zip: zip_,
    reversed: reversed_,
    min: functools.partial(_extreme, min),
    max: functools.partial(_extreme, max),
    any: functools.partial(_quantifier, True),
    all: functools.partial(_quantifier, False),
    print: print_,
    operator.getitem: lambda holder, index: stores.items(holder)[index],
    **{fn: _changing_first(fn) for fn in (delattr, operator.setitem, operator.delitem)},
}
