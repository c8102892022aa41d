"""Whole-number arithmetic and binning, as loops. A kernel gives up past 64 bits."""

from __future__ import annotations

import math
import operator as op
from typing import Any

import numpy as np

from ast_xform.core.records import loops

from .support import unwrapped


def _euclid(a: Any, b: Any) -> Any:
    a, b = abs(a), abs(b)
    while b != 0:
        a, b = b, a % b
    return a


def _least_multiple(a: Any, b: Any) -> Any:
    return abs(a) // _euclid(a, b) * abs(b) if b != 0 else b


def _of_many(fn: Any, step: Any, neutral: int) -> None:
    @loops(fn, constant=True)
    def folded(*integers: Any) -> Any:
        total = neutral
        for value in integers:
            total = step(total, op.index(value))
        return total


def _of_arrays(fn: Any, step: Any) -> None:
    @loops(fn, constant=True)
    def each(x1: Any, x2: Any, /) -> Any:
        zeros = np.asarray(np.bitwise_and(np.bitwise_and(x1, x2), 0))
        first, second = np.ravel(zeros + x1), np.ravel(zeros + x2)
        found = np.empty(len(first), zeros.dtype)
        for k in range(len(first)):
            found[k] = step(first[k], second[k])
        return unwrapped(np.reshape(found, zeros.shape))


_of_many(math.gcd, _euclid, 0)
_of_many(math.lcm, _least_multiple, 1)
_of_arrays(np.gcd, _euclid)
_of_arrays(np.lcm, _least_multiple)


def _natural(n: Any) -> int:
    if op.index(n) < 0:
        raise ValueError("a non-negative integer is needed")
    return op.index(n)


@loops(math.isqrt, constant=True)
def _isqrt(n: Any, /) -> Any:
    n = _natural(n)
    root = int(math.sqrt(n))
    return root - 1 if root * root > n else root


@loops(math.perm, constant=True)
def _perm(n: Any, k: Any, /) -> Any:
    n, k = _natural(n), _natural(k)
    count = int(k <= n)
    for taken in range(k * count):
        count *= n - taken
    return count


@loops(math.factorial, constant=True)
def _factorial(n: Any, /) -> Any:
    return _perm(n, n)


@loops(math.comb, constant=True)
def _comb(n: Any, k: Any, /) -> Any:
    n, k = _natural(n), _natural(k)
    count = int(k <= n)
    for taken in range(min(k, n - k)):
        count = count * (n - taken) // (taken + 1)
    return count


@loops(int.bit_length, constant=True)
def _bit_length(self: int, /) -> Any:
    rest, count = abs(self), 0
    for width in (32, 16, 8, 4, 2, 1):
        if rest >> width:
            rest, count = rest >> width, count + width
    return count + rest


@loops(int.bit_count, constant=True)
def _bit_count(self: int, /) -> Any:
    rest, count = abs(self), 0
    while rest:
        rest, count = rest & (rest - 1), count + 1
    return count


def modular_power(base: Any, exp: Any, mod: Any) -> Any:
    return pow(base, exp, mod)


@loops(modular_power, constant=True)
def _modular_power(base: Any, exp: Any, mod: Any) -> Any:
    if not (type(base) is type(exp) is type(mod) is int) or exp < 0:
        raise TypeError("pow() with a modulus is compiled for Python's non-negative powers")
    total, base = 1 % mod, base % mod
    while exp:
        total = total * base % mod if exp & 1 else total
        base, exp = base * base % mod, exp >> 1
    return total


# Positions and bins


@loops(np.argwhere, constant=True)
def _argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1)


@loops(np.digitize, constant=True)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = np.asarray(bins)
    side: Any = "left" if right else "right"
    if np.all(bins[1:] >= bins[:-1]):
        return np.searchsorted(bins, x, side)
    if not np.all(bins[1:] <= bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - np.searchsorted(bins[::-1], x, side)


@loops(np.isin, constant=True)
def _isin(element: Any, test_elements: Any) -> Any:
    known, sought = np.sort(np.ravel(test_elements)), np.ravel(element)
    found, places = np.zeros(len(sought), bool), np.searchsorted(known, sought)
    for k in range(len(sought)):
        if places[k] < len(known):
            found[k] = known[places[k]] == sought[k]
    return np.reshape(found, np.shape(element))


@loops(np.lexsort, constant=True)
def _lexsort(keys: Any) -> Any:
    order = np.arange(len(keys[0]))
    for key in keys:
        if np.shape(key) != order.shape:
            raise ValueError("the keys must be vectors of one length")
        order = order[np.argsort(key[order], kind="stable")]
    return order
