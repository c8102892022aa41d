"""A maximum loses its derivative only where it cancels."""

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import differences

X = np.random.default_rng(0).normal(size=(5, 5))


def softmax(x):
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return np.sum(x * (terms / terms.sum(axis=1)[:, None]))


def log_sum(x):
    top = np.max(x, axis=0)
    return np.sum((np.log(np.sum(np.exp(x - top), axis=0)) + top) ** 2)


def soft_minimum(x):
    least = x.min()
    return least - np.log(np.sum(np.exp(-(x - least))))


def not_added_back(x):
    return np.sum(np.log(np.sum(np.exp(x - x.max(axis=1, keepdims=True)), axis=1)))


def summed_across(x):
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return np.sum(x * (terms / terms.sum(axis=0, keepdims=True)))


def added_back_crosswise(x):
    top = x.max(axis=1)
    return np.sum((np.log(np.exp(x - top[:, None])) + top) ** 2)


def softened(x):
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return np.sum(terms / (terms.sum(axis=1, keepdims=True) + 0.5))


CANCELLING = [softmax, log_sum, soft_minimum]


@pytest.mark.parametrize(
    "f", [*CANCELLING, not_added_back, summed_across, added_back_crosswise, softened]
)
def test_the_gradient_is_right_either_way(f):
    np.testing.assert_allclose(ax.grad(f)(X), differences(f, X), rtol=1e-5, atol=1e-7)
    assert ("winners" not in ax.source(ax.grad(f), X)) == (f in CANCELLING)
