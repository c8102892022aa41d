"""Primitives of the engine itself. Generated Python spells each of them with plain syntax."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.core.records import adjoint, elementwise, linear, loops, result, tangent
from ast_xform.core.types import (
    BOOL,
    INT,
    NotStaticError,
    Opaque,
    Scalar,
    Size,
    Type,
    join,
    numeric,
)
from ast_xform.runtime.arithmetic import extent

TEXT, TAPE = Opaque(str), Opaque(list)


def _always(*operands: Any, **keywords: Any) -> bool:
    return True


@result(extent, constant=True, safe=_always)
def _extent_type(array: Any, axis: int) -> Type:
    return replace(INT, size=array.shape[axis])


def select(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def larger(a: Any, b: Any) -> Any:
    return max(a, b)


def smaller(a: Any, b: Any) -> Any:
    return min(a, b)


@elementwise(select, singular=False, selects=True)
def _select(y: Any, condition: Any, a: Any, b: Any) -> Any:
    return None, condition, not condition


@elementwise(larger, singular=False, selects=True)
def _larger(y: Any, a: Any, b: Any) -> Any:
    return not b > a, b > a


@elementwise(smaller, singular=False, selects=True)
def _smaller(y: Any, a: Any, b: Any) -> Any:
    return not b < a, b < a


@result(smaller, safe=_always)
def _either_type(a: Any, b: Any) -> Scalar:
    either = join(numeric(a), numeric(b))
    if not isinstance(either, Scalar):
        raise NotStaticError("a choice between values of different kinds")
    floors = [size.least for x in (a, b) if (size := getattr(numeric(x), "size", None))]
    if either.size and None not in floors:
        return replace(either, size=Size(min(floors)))
    return either


@result(select, safe=_always)
def _select_type(condition: Any, a: Any, b: Any) -> Scalar:
    return _either_type(a, b)


@result(larger, safe=_always)
def _larger_type(a: Any, b: Any) -> Scalar:
    either = _either_type(a, b)
    if not either.size:
        return either
    floors = [getattr(numeric(x), "size").least for x in (a, b)]  # noqa: B009
    for number, other, floor in ((a, b, floors[1]), (b, a, floors[0])):
        if type(number) is int and floor is not None and floor >= number:
            return replace(either, size=getattr(numeric(other), "size"))  # noqa: B009
    return replace(either, size=Size(max([f for f in floors if f is not None], default=None)))


# What is left of a loop that has become array operations


def require(holds: Any) -> None:
    if not np.all(holds):
        raise ValueError("a check of a vectorised loop failed")


@result(require, constant=True)
def _require_type(holds: Any) -> None:
    return None


def coincide(a: Any, b: Any) -> bool:
    return a is b


@result(coincide, constant=True, safe=_always)
def _coincide_type(a: Any, b: Any) -> Type:
    return BOOL


def running_total(terms: Any, is_python: bool) -> Any:
    """The first term, plus an element of each other term in turn, as a loop would add them."""
    total = terms[0]
    for k in range(len(terms[1])):
        for term in terms[1:]:
            total = total + (float(term[k]) if is_python else term[k])
    return total


loops(running_total, safe=_always)(running_total)


@linear(running_total)
def _running_total(dy: Any, terms: Any, is_python: bool) -> Any:
    return dy, *[np.broadcast_to(dy, term.shape) for term in terms[1:]]


def ordered_product(start: Any, a: Any, b: Any) -> Any:
    """`start + a @ b`, with each product rounded and added in turn, as a loop would."""
    total, whole = start.copy(), len(b) - len(b) % 4
    rows, factors = (total, a) if a.ndim == 2 else (total[None], a[None])
    for i in range(len(rows)):
        row, x = rows[i], factors[i]
        for k in range(0, whole, 4):  # which spares three loads and stores of the row
            half = row + x[k] * b[k] + x[k + 1] * b[k + 1]
            row[:] = half + x[k + 2] * b[k + 2] + x[k + 3] * b[k + 3]
        for k in range(whole, len(b)):
            row += x[k] * b[k]
    return total


loops(ordered_product, safe=_always)(ordered_product)


@result(ordered_product)
def _ordered_product_type(start: Any, a: Any, b: Any) -> Type:
    return replace(start, contiguous=True)


@adjoint(ordered_product)
def _ordered_product_adjoint(dy: Any, y: Any, start: Any, a: Any, b: Any) -> Any:
    return (dy, dy @ b.T, a.T @ dy) if a.ndim == 2 else (dy, b @ dy, a[:, None] * dy)


@tangent(ordered_product)
def _ordered_product_tangent(dargs: Any, y: Any, start: Any, a: Any, b: Any) -> Any:
    return dargs[0] + dargs[1] @ b + a @ dargs[2]


def independent(index: int) -> None:
    """In the body of a loop, promises that no iteration can tell whether another has run."""


@result(independent, constant=True, effect=True, safe=_always)
def _independent_type(index: Any) -> None:
    return None


def greatest(value: Any) -> Any:
    """A flag or a count: the greatest among the members of a batch that are running together."""
    return value


@result(greatest, constant=True, safe=_always)
def _greatest_type(value: Any) -> Type:
    return BOOL if numeric(value).dtype == bool else INT


class recomputed(nullcontext[None]):
    """Marks a block that the backward sweep runs again, rather than keep what it computes."""


# Text and exceptions


def text(formatter: Any, *args: Any) -> Any:
    """Text made from run-time values. It can be printed or raised, and nothing else."""
    return formatter(*args)


def throw(kind: type[BaseException], *args: Any) -> None:
    raise kind(*args)


@result(text, constant=True)
def _text_type(formatter: Any, *args: Any) -> Type:
    return TEXT


def show(printer: Any, *args: Any, **keywords: Any) -> None:
    printer(*args, **keywords)


@result(throw, show, constant=True, effect=True)
def _no_type(what: Any, *args: Any, **keywords: Any) -> None:
    return None


# The tape. `site` pairs each pop with its push.


def new_tape() -> list[Any]:
    return []


def push(tape: list[Any], value: Any, site: object) -> None:
    tape.append(value)


def pop(tape: list[Any], type_: Type, site: object) -> Any:
    return tape.pop()


@result(new_tape, effect=True, safe=_always)
def _tape_type() -> Type:
    return TAPE


@result(push, effect=True, safe=_always)
def _push_type(tape: Any, value: Any, site: Any) -> None:
    return None


@result(pop, effect=True, safe=_always)
def _pop_type(tape: Any, type_: Type, site: Any) -> Type:
    return type_
