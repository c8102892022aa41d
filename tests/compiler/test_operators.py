"""Operators on objects choose the method that Python chooses."""

from typing import NamedTuple

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same

X = np.linspace(0.5, 2.0, 7)


class Level(NamedTuple):
    number: int
    energy: float

    def __eq__(self, other):
        return self.number == other.number

    def __hash__(self):
        return self.number


class Quantity:
    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return self.value + other.value


class Factor(Quantity):
    def __radd__(self, other):
        return self.value * other.value


def own_equality(x):
    return x[0] if Level(1, x[1]) == Level(1, x[2]) else x[1]


def subclass_on_the_right(x):
    return Quantity(x[0]) + Factor(x[1])


def array_added_to_a_list(x):
    offsets = [x[0]]
    offsets += x[:2]
    return offsets


def nan_is_found_by_identity(x):
    missing = x[0] * np.nan
    return x[0] if missing in (missing, 1.0) else x[1]


@pytest.mark.parametrize(
    "f", [own_equality, subclass_on_the_right, array_added_to_a_list, nan_is_found_by_identity]
)
def test_the_method_that_runs(f):
    assert_same(ax.jit(f)(X), f(X))


@pytest.mark.parametrize("fixed", [set(), {1}, frozenset(), range(0), range(2), b""], ids=repr)
def test_the_truth_of_a_collection(fixed):
    def f(x, fixed):
        return x[0] if fixed else x[1]

    assert_same(ax.jit(f)(X, fixed), f(X, fixed))
    assert_same(ax.grad(f)(X, fixed), np.eye(len(X))[0 if fixed else 1])
