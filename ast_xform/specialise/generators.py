"""Generator functions and `itertools`. The loop that consumes one runs at each of its `yield`s."""

from __future__ import annotations

import functools
import itertools
import operator as op
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.types import NotStaticError
from ast_xform.specialise import iteration, objects
from ast_xform.specialise.builtins import handles
from ast_xform.specialise.values import Range

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _pool(s: Specialiser, iterable: Any) -> Any:
    """The items as they are now, which is when `itertools` reads them."""
    return iterable if isinstance(iterable, (Range, tuple)) else iteration.collected(s, iterable)


def _count(value: Any) -> int:
    if type(count := objects.key(value)) is not int or count < 0:
        raise NotStaticError("a count is not a whole number")
    return count


def _products(pools: Any) -> Iterator[Any]:
    if pools:
        for first in pools[0]:
            for rest in _products(pools[1:]):
                yield first, *rest
    else:
        yield ()


@handles(itertools.product)
def _product(s: Specialiser, /, *iterables: Any, repeat: Any = 1) -> Any:
    return s.call(_products, tuple([_pool(s, each) for each in iterables]) * _count(repeat))


def _item(pool: Any, k: int) -> Any:
    return pool.start + k * pool.step if isinstance(pool, range) else pool[k]


def _choices(pool: Any, count: int, start: int, gap: int) -> Iterator[Any]:
    if count:
        for k in range(start, len(pool)):
            first = _item(pool, k)
            for rest in _choices(pool, count - 1, k + gap, gap):
                yield first, *rest
    else:
        yield ()


@handles(itertools.combinations)
def _combinations(s: Specialiser, iterable: Any, r: Any) -> Any:
    return s.call(_choices, _pool(s, iterable), _count(r), 0, 1)


@handles(itertools.combinations_with_replacement)
def _combinations_with_replacement(s: Specialiser, iterable: Any, r: Any) -> Any:
    return s.call(_choices, _pool(s, iterable), _count(r), 0, 0)


def _arrangements(pool: Any, count: int, taken: Any) -> Iterator[Any]:
    if count:
        for k in range(len(pool)):
            if k not in taken:
                first = _item(pool, k)
                for rest in _arrangements(pool, count - 1, (*taken, k)):
                    yield first, *rest
    else:
        yield ()


@handles(itertools.permutations)
def _permutations(s: Specialiser, iterable: Any, r: Any = None) -> Any:
    pool = _pool(s, iterable)
    return s.call(_arrangements, pool, _count(s.call(len, pool) if r is None else r), ())


def _chained(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@handles(itertools.chain)
def _chain(s: Specialiser, /, *iterables: Any) -> Any:
    return s.call(_chained, iterables)


def _pairs(iterable: Any) -> Iterator[Any]:
    previous, started = None, False
    for item in iterable:
        if started:
            yield previous, item
        previous, started = item, True


@handles(itertools.pairwise)
def _pairwise(s: Specialiser, iterable: Any, /) -> Any:
    return s.call(_pairs, iterable)


def _totals(iterable: Any, func: Any, initial: Any) -> Iterator[Any]:
    total, started = initial, initial is not None
    if started:
        yield total
    for item in iterable:
        total, started = func(total, item) if started else item, True
        yield total


@handles(itertools.accumulate)
def _accumulate(s: Specialiser, iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return s.call(_totals, iterable, op.add if func is None else func, initial)


def _indices(shape: Any) -> Any:
    for extent in shape:
        if extent < 0:
            raise ValueError("negative dimensions are not allowed")
    return _products(tuple([range(extent) for extent in shape]))


@handles(np.ndindex)
def _ndindex(s: Specialiser, /, *shape: Any) -> Any:
    return s.call(_indices, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)


def _elements(array: Any) -> Iterator[Any]:
    for index in np.ndindex(array.shape):
        yield index, array[index]


@handles(np.ndenumerate)
def _ndenumerate(s: Specialiser, arr: Any) -> Any:
    return s.call(_elements, s.call(np.asarray, arr))


def _reduced(function: Any, iterable: Any, *initial: Any) -> Any:
    started = len(initial) > 0
    if started:
        total = initial[0]
    for item in iterable:
        total, started = function(total, item) if started else item, True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@handles(functools.reduce)
def _reduce(s: Specialiser, function: Any, iterable: Any, /, *initial: Any) -> Any:
    return s.call(_reduced, function, iterable, *initial)
