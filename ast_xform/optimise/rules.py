"""The built-in rewrite rules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ast_xform.optimise.facts import Effect, Fact, split_points
from ast_xform.optimise.patterns import rewrite


def _is_int(n: Fact) -> bool:
    return n.within({int}) and n.effect is Effect.INERT


def _is_real(x: Fact) -> bool:
    return x.within({int, float})


def _counts_sections(x: Fact, n: Fact, axis: Fact) -> bool:
    return type(n.value) is int and split_points(x, n, axis) is not None


def _rejoins(x: Fact, n: Fact, axis: Fact) -> bool:
    """Joining gives native byte order, and the order in memory that the pieces have."""
    if split_points(x, n, axis) is None or not x.dtype.isnative:
        return False
    return x.contiguous or len(x.shape or ()) == 1


@rewrite(when=_rejoins, wary=True, users=None)
def cancel_split(x: Any, n: Any, axis: Any) -> Any:
    """
    >>> cancel_split.show("def f(x): return np.concatenate(np.split(x, 2))", x=np.ones(4))
    def f(x):
        return x.copy()
    """
    return np.concatenate(np.split(x, n, axis), axis), x.copy()


@rewrite(
    when=_counts_sections, compute={"cuts": lambda x, n, axis: split_points(x, n, axis)}, wary=True
)
def explicit_sections(x: Any, n: Any, axis: Any, cuts: Any) -> Any:
    """
    >>> explicit_sections.show("def f(x): return np.split(x, 3)", x=np.ones(6))
    def f(x):
        return np.split(x, (2, 4), axis=0)
    """
    return np.split(x, n, axis), np.split(x, cuts, axis=axis)


@rewrite(when=_is_int, wary=True)
def add_zero(n: Any) -> Any:
    return n + 0, n


@rewrite(when=_is_real, wary=True)
def times_one(x: Any) -> Any:
    return x * 1, x


@rewrite(when=_is_real, wary=True)
def negate_twice(x: Any) -> Any:
    return -(-x), x  # noqa: B002


@rewrite(exact=False)
def use_log1p(x: Any) -> Any:
    return np.log(1 + x), np.log1p(x)


@rewrite(exact=False)
def use_log1p_reversed(x: Any) -> Any:
    return np.log(x + 1), np.log1p(x)


@rewrite(exact=False)
def use_expm1(x: Any) -> Any:
    return np.exp(x) - 1, np.expm1(x)


@rewrite(exact=False)
def use_scalar_log1p(x: Any) -> Any:
    return math.log(1 + x), math.log1p(x)


@rewrite(exact=False)
def use_scalar_expm1(x: Any) -> Any:
    return math.exp(x) - 1, math.expm1(x)


@rewrite(exact=False)
def use_logaddexp(a: Any, b: Any) -> Any:
    return np.log(np.exp(a) + np.exp(b)), np.logaddexp(a, b)


EXACT = cancel_split + explicit_sections + add_zero + times_one + negate_twice
INEXACT = (
    use_logaddexp + use_log1p + use_log1p_reversed + use_expm1 + use_scalar_log1p + use_scalar_expm1
)
